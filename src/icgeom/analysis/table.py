"""Each sample's own numbers, as one long table."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from icgeom import geometry
from icgeom.analysis.measurements import Measurements
from icgeom.analysis.shares import possible
from icgeom.views import Leading, View


def sample_table(tasks: Iterable[Measurements]) -> pd.DataFrame:
    blocks = [block for task in tasks for name in task.conditions for block in _blocks(task, name)]
    return pd.DataFrame({key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]})


def _blocks(task: Measurements, condition: str) -> Iterator[dict[str, np.ndarray]]:
    """The rows of each sample and context. Of two windows that end together, the later one is the context's."""
    entry, pool, graph = task.conditions[condition], task.pool(condition), task.taught(condition)
    layers, chosen = np.array(task.entry.layers), task._gain_layers(condition, -1)
    for window in sorted({end: window for window, (_, end) in enumerate(entry.windows)}.values()):
        (start, end), (shares, gains) = entry.windows[window], _shares_and_gains(task, condition, window)
        accuracies = task.by_sample(_accuracies(task, condition, start, end), condition)
        for sample in range(pool.n_samples):
            own = -1 if window == len(entry.windows) - 1 else window
            grams = (pool.grams(own, batch, slice(sample, sample + 1)) for batch in task._layer_batches)
            columns = {
                "task": task.name,
                "condition": condition,
                "sample": sample,
                "context": end,
                "layer": layers,
                "held_out": layers == layers[chosen[sample]],
                "window": end - start,
                "accuracy": accuracies[sample],
                "share": shares[sample],
                "share_gain": gains[sample],
                "procrustes_fit": View(Leading.of(grams, max(task.components)), graph, task.components).fit,
            }
            yield {key: np.broadcast_to(value, layers.shape) for key, value in columns.items()}


def _shares_and_gains(task: Measurements, condition: str, window: int) -> tuple[np.ndarray, np.ndarray]:
    """Each [sample, layer]. Where a condition and its control both have the window, they are those of `shares`."""
    own, pool = task.conditions[condition], task.pool(condition)
    span, windows, no_gains = own.windows[window], task.conditions["task"].windows, np.full(pool.n_samples, np.nan)
    pair = [own.controls or condition, condition if own.controls else task.control_of(condition)]
    is_last = all(span == task.conditions[name].windows[-1] for name in pair)
    is_in_both = is_last or all(span in task.conditions[name].windows for name in (*pair, "task"))
    if is_in_both and all(task.pool(name).n_samples == pool.n_samples for name in pair):
        shares = task.shares(pair[0], -1 if is_last else windows.index(span), pair[1])
        return (shares.control_by_layer, no_gains) if own.controls else (shares.task_by_layer, shares.gains_by_layer)

    def alone(sample: int, layers: slice) -> np.ndarray:
        points, halves = pool._turned(sample, window, layers).points
        return possible(np.asarray(geometry.share(points, task.taught(condition), halves=halves, strict=False)))

    rows = [np.concatenate([alone(sample, each) for each in task._layer_batches]) for sample in range(pool.n_samples)]
    return np.array(rows), no_gains


def _accuracies(task: Measurements, condition: str, start: int, end: int) -> np.ndarray:
    """Each prompt's mean in the window, which moves back to the end of a shorter prompt."""
    behaviour, means = task.behaviour(condition), []
    for (nodes, places), curve in zip(behaviour.prompts(), behaviour.accuracy, strict=True):
        moved = places + max(0, end - len(nodes))
        means.append(curve[: len(places)][(start <= moved) & (moved < end)].mean())
    return np.array(means)
