"""The explorer's data: leading principal components, from which the page works out any plane and its fit."""

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from icgeom.analysis import Measurements
from icgeom.graphs import Graph
from icgeom.plots.layouts import MOST_LABELS, node_colours

_COMPONENTS = 6
# Past this, the components of each sample alone would take longer than the rest of the report.
_MOST_NODES_ALONE = 150
# Of two bytes each, for the whole page. Single samples give way first, and then layers.
MOST_VALUES = 1_200_000


def explorer_data(tasks: Sequence[Measurements]) -> dict[str, Any]:
    shown = [
        (task, condition)
        for task in tasks
        for condition in task.conditions
        if task[condition].role in ("task", "example")
    ]
    sources: list[dict[str, Any]] = []
    views, rooms, left = [], {}, MOST_VALUES
    # What a small task does not need goes to the larger ones.
    needs = {pair: _per_layer(pair[0]) * len(pair[0].entry.layers) * (_single_samples(*pair) + 1) for pair in shown}
    for place, pair in enumerate(sorted(shown, key=needs.__getitem__)):
        rooms[pair] = min(needs[pair], left // (len(shown) - place))
        left -= rooms[pair]
    for task, condition in shown:
        name = task.name if condition == "task" else f"{task.name}: the {condition}"
        views.append(_view(name, len(sources), task[condition].graph, task.components))
        if condition == "task" and task.prior and task.overrides_prior:
            views.append(_view(f"{name}: the prior's edges", len(sources), task.prior, [1, 2]))
        sources.append(_source(task, condition, rooms[task, condition]))
    return {"sources": sources, "views": views, "mostLabels": MOST_LABELS}


def _components(task: Measurements) -> list[int]:
    return sorted({*range(1, min(_COMPONENTS, task.graph.n_nodes - 1) + 1), *task.components})


def _single_samples(task: Measurements, condition: str) -> int:
    return task.pool(condition).n_samples if task.graph.n_nodes <= _MOST_NODES_ALONE else 0


def _per_layer(task: Measurements) -> int:
    """Values of one sample at one layer: each context, and the control's first and last."""
    return (len(task.entry.contexts) + 2) * task.graph.n_nodes * len(_components(task))


def _view(name: str, source: int, graph: Graph, components: Sequence[int]) -> dict[str, Any]:
    centred = graph.positions - graph.positions.mean(axis=0)
    if centred.shape[1] > 2:  # A layout is turned to match the first two axes.
        centred = centred @ np.linalg.svd(centred, full_matrices=False)[2].T
    axes = np.pad(centred / np.linalg.norm(centred), [(0, 0), (0, max(0, 2 - centred.shape[1]))]).T
    return {
        "name": name,
        "source": source,
        "plane": list(components[:2]),
        "edges": graph.edges.tolist(),
        "axes": axes.round(6).tolist(),
    }


def _source(task: Measurements, condition: str, room: int) -> dict[str, Any]:
    entry, pool, n_nodes = task.entry, task.pool(condition), task.graph.n_nodes
    components, per_layer = _components(task), _per_layer(task)
    step = math.ceil(per_layer * len(entry.layers) / room)
    layers = slice(task.layer_index % len(entry.layers) % step, None, step)
    n_samples = max(0, min(_single_samples(task, condition), room // (per_layer * len(entry.layers)) - 1))

    def packed(name: str, contexts: list[int]) -> str:
        """[pooled and each sample, context, layer, component, node], with a total variance of 1, in float16."""
        windows = [task.main.windows[1:][entry.contexts.index(context)] for context in contexts]
        views = [
            task[name].by_layer(window, sample).at(layers).looking_for(components=components)
            for sample in (None, *range(n_samples))
            for window in windows
        ]
        scores = np.stack([view.layout for view in views])
        explained = np.stack([view.explained.sum(axis=-1) for view in views])
        scores *= np.sqrt(explained / np.nansum(scores**2, axis=(-2, -1)))[..., None, None]
        return base64.b64encode(scores.swapaxes(-1, -2).astype("<f2").tobytes()).decode()

    control, ends = task[condition].control.name, dict.fromkeys((entry.contexts[0], entry.contexts[-1]))
    contexts = {
        "task": _contexts(task, condition),
        "control": [each for each in _contexts(task, control) if each in ends],
    }
    draws, kind = task.conditions[condition].draws, "draw" if pool.over_draws else "prompt"
    return {
        "samples": [f"all {pool.n_samples} {kind}s", *(f"{kind} {each + 1}" for each in range(n_samples))],
        "words": [task[condition].words, *(draws[:n_samples] if pool.over_draws else ())],
        "colours": node_colours(n_nodes),
        "layers": entry.layers[layers],
        "layer": entry.layers[task.layer_index],
        "contexts": contexts,
        "components": components,
        "isThinned": step > 1 or n_samples < pool.n_samples,
        "task": packed(condition, contexts["task"]),
        "control": packed(control, contexts["control"]),
    }


def _contexts(task: Measurements, condition: str) -> list[int]:
    """Those at which the condition was recorded."""
    windows, own = task.conditions["task"].windows[1:], task.conditions[condition].windows
    *earlier, last = task.entry.contexts
    return [*(context for context, window in zip(earlier, windows, strict=False) if window in own), last]
