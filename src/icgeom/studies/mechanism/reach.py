"""Does the shape go beyond one step of counting pairs? One step cannot relate words with no neighbour in common."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement
from icgeom.plots import Canvas, Chart
from icgeom.studies.common import ADDED_TO, claim_of, shares_words
from icgeom.studies.drawing import BLUE, INK, Figures
from icgeom.studies.paper.learning import learns

report_rank, left_out = 3.5, shares_words
terms = {
    "far gain": "The gain among words three or more edges apart, which one step of counting cannot relate.",
    "two-step counter": "A bigram counter that applies its counts twice, to find the words two steps on.",
}

_MOST_NODES_ON_A_WALK = 16
_SLOW_WALK = 'on a walk round so many nodes, a tally of recent visits can have a far gain: use `sampler = "pairs"`'


def _why_undefined(task: Measurements) -> str | None:
    words = np.eye(task.graph.n_nodes)
    if np.isnan(geometry.far_gain(words, words, task.graph, strict=False).gain):
        return "too few nodes of this graph are three or more hops apart: a ring needs 9, and a grid 3×4"
    if not (task.entry.halves and (task.entry.in_pairs or task.conditions[task.judged].has_context_alone)):
        return "it needs halves, and on a walk context alone: repeat the run, with `context_alone` unset or true"
    return None


def _gains(task: Measurements) -> Float[np.ndarray, "3 sample"]:
    """Each sample's gain, far gain and shuffled far share, at the layer that earlier samples' gains chose."""
    found = np.full((3, task.pool(task.judged).n_samples), np.nan)
    if task.once(_why_undefined):
        return found
    window: Any = "last" if task.entry.in_pairs else "context_alone"
    shares, names = task.shares(task.judged, window), (task.judged, task[task.judged].control.name)
    for sample in [] if shares.obstacle else np.flatnonzero(np.isfinite(shares.gains)).tolist():
        layer = task.entry.layers[shares.layers[sample]]
        own, control = (task.means(name, sample, layer, window=window, halves=True) for name in names)
        far = geometry.far_gain(own, control, task.graph, halves=True, strict=False)
        found[:, sample] = shares.gains[sample], far.gain, far.control
    return found


def numbers(task: Measurements) -> dict[str, Any]:
    return {"far_gain": Estimate.of(task.once(_gains)[1])}


def claims(task: Measurements) -> Iterator[Claim]:
    if not task.entry.has_predictions or (task.overrides_prior and task.judged == "task"):
        return
    (_, far, control), is_slow = (
        task.once(_gains),
        not task.entry.in_pairs and task.graph.n_nodes > _MOST_NODES_ON_A_WALK,
    )
    obstacle = (
        task.once(_why_undefined)
        or task.shares(task.judged, "last" if task.entry.in_pairs else "context_alone").obstacle
    )
    otherwise = "teaching does little or nothing to place far words as the graph has them"
    yield claim_of(
        "reach",
        f"The shape of {task.title} goes beyond one step of counting pairs",
        [Requirement("far gain", Estimate.of(far), geometry.gain_bar(task.graph), otherwise)],
        (ADDED_TO.format("share among far words"), Estimate.of(control).value),
        figure=next(iter(figures(task)), ""),
        n_samples=len(far) if obstacle else int(np.isfinite(far).sum()),
        obstacle=obstacle or (_SLOW_WALK if is_slow else None),
        needs=(learns(task),),
    )


def findings(task: Measurements) -> Iterator[str]:
    for claim in claims(task):
        if claim.verdict == "holds":
            yield (
                f"On {task.title}, the shape goes beyond one step of counting pairs: the far gain is {claim.value}. "
                "That does not show a map, since counting over two steps can give a far gain."
            )


def figures(task: Measurements) -> Figures:
    return {"reach": reach_chart} if np.isfinite(task.once(_gains)[1]).any() else {}


def reach_chart(task: Measurements) -> Chart:
    (gains, far, _), canvas = task.once(_gains), Canvas(size=(400, 300), right=175, top=12)
    panel = canvas.panel().axes("gain" if task.entry.in_pairs else "gain from context alone", "far gain")
    ends = [np.nanmin([0, *gains]), np.nanmax([0.1, *gains])]
    panel.line(ends, ends, "a true map", INK, "dashdot", 1)
    panel.level(ends, 0, "a bigram counter")
    panel.level(ends, geometry.gain_bar(task.graph), "the bar", "dash")
    panel.add("one sample, held out", x=gains, y=far, mode="markers", marker={"color": INK, "symbol": "circle-open"})
    panel.points([np.nanmean(gains)], np.transpose([Estimate.of(far)]), "their mean", BLUE)
    caption = (
        "Words three or more hops apart have no neighbour in common, so one step of counting pairs cannot relate "
        "them, and a bigram counter's far gain is 0. Counting over two steps does relate them. A true map's far gain "
        f"equals its gain, which here is {Estimate.of(gains)}."
    )
    return canvas.chart(f"How far the shape of {task.title} reaches", caption)
