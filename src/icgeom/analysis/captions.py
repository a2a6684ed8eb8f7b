"""A task in words, for titles and captions: its graph, how it was taught, and the layers of its picture."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from icgeom.analysis.pooling import Layers
from icgeom.analysis.shares import best_of
from icgeom.claims import number
from icgeom.graphs.kinds import family_and_rows
from icgeom.prompts import overrides
from icgeom.store import TaskEntry
from icgeom.views import Grams, View
from icgeom.word_sets import CALENDARS, known_cycle

if TYPE_CHECKING:
    from icgeom.analysis.measurements import Measurements

_NOUNS = {"hex": "hexagonal lattice", None: "graph"}
_SEPARATORS = {"": "with no separator", "\n": "one pair a line"}

# A picture is clearer if its fit is higher by this much, and is high enough for the graph to be seen at all.
_LEAST_RISE = 0.1
_LEAST_FIT = 0.5
# Samples are dealt to at most this many groups, since each group costs a picture at every layer.
_MOST_GROUPS = 6


def title_of(entry: TaskEntry) -> str:
    """Such as "the 4×4 grid" or "the ring of reordered weekdays"."""
    graph = entry.graph
    family, rows = family_and_rows(graph)
    cycle = known_cycle(entry.conditions["task"].draws[0])
    has_edge = graph.weights > 0

    words = ["the"]
    if (has_edge != has_edge.T).any():
        words.append("directed")
    elif np.ptp(graph.weights[has_edge]):
        words.append("weighted")
    if rows:
        words.append(f"{rows}×{graph.n_nodes // rows}")
    elif not cycle:
        words.append(f"{graph.n_nodes}-node")
    words.append(_NOUNS.get(family) or str(family))
    if cycle:
        calendar = next(name for name, own in CALENDARS.items() if len(own) == len(cycle))
        words.append(f"of reordered {calendar}" if overrides(graph, entry.prior) else f"of {calendar}")
    return " ".join(words)


def told_apart(titles: Mapping[str, str]) -> dict[str, str]:
    """Tasks that have the same title get their names beside it."""
    counts = Counter(titles.values())
    return {name: title if counts[title] == 1 else f"{title} ({name})" for name, title in titles.items()}


def describe_protocol(task: "Measurements") -> str:
    """How `task` was taught and averaged, as the start of a caption."""
    entry = task.entry
    parts = [entry.sampling]
    if entry.in_pairs:
        parts.append(_SEPARATORS.get(entry.separator, f"separated by {entry.separator!r}"))
        parts.append(f"{entry.average} words averaged")
    unusual = entry.model_dump(include={"template", "between", "chat", "site"}, exclude_defaults=True)
    for key, value in unusual.items():
        parts.append(f"{key} = {json.dumps(value, ensure_ascii=False)}")
    return f"Mean activations on {task.title} ({', '.join(parts)}), over words {task.main.windows[-1]}"


def describe_layers(task: "Measurements", layer_indices: Layers | None = None) -> str:
    """Where a picture of `task` is pooled, from one of `layer_indices` for each sample: by default, the held-out."""
    layers = task.main.held_out_layers() if layer_indices is None else layer_indices
    commonest = _commonest_layer(task, layers)
    if np.ptp(layers) == 0:
        return f"at layer {commonest}"
    sample = "draw" if task.main.pool.over_draws else "prompt"
    return f"with each {sample} at the layer that earlier ones chose (most often {commonest})"


def _commonest_layer(task: "Measurements", layers: Layers) -> int:
    return task.entry.layers[np.bincount(layers).argmax()]


def clearer_picture(task: "Measurements") -> str:
    """A sentence on the layer that other samples of `task` would choose by its fit, if it is clearer. Or else "".

    Layers are chosen by the gain, which is not always where the picture is clearest.
    """
    # Against a prior, the clearest picture is often the prior's own, with nothing taught.
    if task.main.pool.n_samples < 2 or task.overrides_prior:
        return ""
    fit_to_beat = np.fmax(task.main.pooled().fit.value + _LEAST_RISE, _LEAST_FIT)
    if fit_to_beat >= 1:
        return ""

    layers = task.once(_chosen_by_fit)
    fit = task.main.pooled(layer_indices=layers).fit
    if not fit.value > fit_to_beat:
        return ""
    choose = "mostly choose" if np.ptp(layers) else "choose"
    control = task["control"].pooled(layer_indices=layers).fit
    return (
        f"Going by the fit and not the gain, other samples would {choose} layer {_commonest_layer(task, layers)}, "
        f"where the picture is clearer: its fit is {fit}, against {number(control.value)} with shuffled words."
    )


def _chosen_by_fit(task: "Measurements") -> Layers:
    """For each sample, the layer at which the samples outside its group have the best pooled fit."""
    n_samples = task.main.pool.n_samples
    n_groups = min(n_samples, _MOST_GROUPS)

    def without_each_group(layers: slice) -> Iterator[Grams]:
        groups = [task.main._distances(range(first, n_samples, n_groups), "last", layers) for first in range(n_groups)]
        whole = reduce(add, groups)
        for group in groups:
            yield (whole - group).grams()

    fits = []
    for layers in task._layer_batches:
        view = View.of_batches(without_each_group(layers), task.graph, task.components)
        fits.append(view.fit.reshape(n_groups, -1))
    choices = best_of(np.nan_to_num(np.hstack(fits), nan=-np.inf))
    return np.resize(choices, n_samples)
