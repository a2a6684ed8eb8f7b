"""Each sample's own numbers, as one long table."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from icgeom import geometry
from icgeom.analysis._measurements import Measurements
from icgeom.analysis._measures import View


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
            shares, fits = [], []
            for totals in map(partial(pool.totals, sample, window), task._layer_batches):
                points, halves = totals.points
                shares.append(geometry.share(points, graph, halves=halves, strict=False))
                fits.append(View.of(pool.rule.gram(*pool.rule.parts(totals)), graph, task.components).fit)
            columns = {
                "task": task.name,
                "condition": condition,
                "sample": sample,
                "context": end,
                "layer": layers,
                "held_out": layers == layers[chosen[sample]],
                "window": end - start,
                "accuracy": accuracies[sample],
                "share": np.concatenate(shares),
                "share_gain": gains[sample],
                "procrustes_fit": np.concatenate(fits),
            }
            yield {key: np.broadcast_to(value, layers.shape) for key, value in columns.items()}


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
