"""Each sample's own numbers, as one long table."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis._measurements import Measurements
from icgeom.analysis._measures import View
from icgeom.analysis._pooling import Totals
from icgeom.graphs import Graph


def sample_table(tasks: Iterable[Measurements]) -> pd.DataFrame:
    blocks = [block for task in tasks for name in task.conditions for block in _blocks(task, name)]
    return pd.DataFrame({key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]})


def _blocks(task: Measurements, condition: str) -> Iterator[dict[str, np.ndarray]]:
    """The rows of each sample and context. Of two windows that end together, the later one is the context's."""
    entry, pool, graph = task.conditions[condition], task.pool(condition), task.taught(condition)
    layers, chosen = np.array(task.entry.layers), task._usual_layers(condition, -1)
    for window in sorted({end: window for window, (_, end) in enumerate(entry.windows)}.values()):
        (start, end), gains = entry.windows[window], _gains(task, condition, window)
        accuracies = task.by_sample(_accuracies(task, condition, start, end), condition)
        for sample in range(pool.n_samples):
            batches = map(partial(pool.totals, sample, window), task._layer_batches)
            shares, fits = np.hstack([_share_and_fit(totals, graph, task.components) for totals in batches])
            columns = {
                "task": task.name,
                "condition": condition,
                "sample": sample,
                "context": end,
                "layer": layers,
                "held_out": layers == layers[chosen[sample]],
                "window": end - start,
                "accuracy": accuracies[sample],
                "share": shares,
                "share_gain": gains[sample],
                "procrustes_fit": fits,
            }
            yield {key: np.broadcast_to(value, layers.shape) for key, value in columns.items()}


def _share_and_fit(totals: Totals, graph: Graph, components: Sequence[int]) -> Float[np.ndarray, "2 layer"]:
    """Both depend on the means only through G = sym(ABᵀ), so the wide arrays are passed over once."""
    kept, n_layers, n_nodes = np.flatnonzero(totals.counts.all(axis=0)), len(totals.sums), graph.n_nodes
    if len(kept) < 2:
        return np.full((2, n_layers), np.nan)
    means = totals.sums[:, :, kept] / totals.counts[:, kept, None]
    means -= means[:, :, :1].copy()  # So that equal means leave no rounding behind.
    means -= means.mean(axis=2, keepdims=True)
    product, grams = means[:, 0] @ means[:, -1].mT, np.full((n_layers, n_nodes, n_nodes), np.nan)
    grams[:, kept[:, None], kept] = (product + product.mT) / 2
    halves = np.full((n_layers, 2, n_nodes, len(kept)), np.nan)  # A = G and B = I give the same G.
    halves[:, 0, kept], halves[:, 1, kept] = grams[:, kept[:, None], kept], np.eye(len(kept))
    shares = geometry.share(halves, graph, halves=True, strict=False)
    has_a_layout = (np.trace(product, axis1=1, axis2=2) > 0) & (2 * len(kept) > n_nodes)
    return np.stack([shares, np.where(has_a_layout, View.of(grams, graph, components).fit, np.nan)])


def _accuracies(task: Measurements, condition: str, start: int, end: int) -> np.ndarray:
    """Each prompt's mean in the window, which moves back to the end of a shorter prompt."""
    behaviour, means = task.behaviour(condition), []
    for (nodes, places), curve in zip(behaviour.prompts(), behaviour.accuracy, strict=True):
        moved = places + max(0, end - len(nodes))
        means.append(curve[: len(places)][(start <= moved) & (moved < end)].mean())
    return np.array(means)


def _gains(task: Measurements, condition: str, window: int) -> np.ndarray:
    """[sample, layer]. NaN unless the condition's own control has the same window, which is one of the task's."""
    own, control = task.conditions[condition], task.conditions[task.control_of(condition)]
    span, windows = own.windows[window], task.conditions["task"].windows
    if control.controls != condition or span not in control.windows or span not in windows:
        return np.full((task.pool(condition).n_samples, 1), np.nan)
    return task.shares(condition, -1 if span == windows[-1] else windows.index(span)).gains_by_layer
