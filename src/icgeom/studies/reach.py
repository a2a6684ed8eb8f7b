"""Does the shape reach beyond each word's neighbours? Only a map relates words that share no neighbour."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement
from icgeom.plots import Canvas, Chart
from icgeom.studies._common import CROSSED, shares_words
from icgeom.studies._drawing import BLUE, INK, Figures
from icgeom.studies.learning import learns

report_rank, left_out = 3.5, shares_words
terms = {"far gain": "The gain, told only from words three or more hops apart. A bigram counter has none."}

_MOST_NODES_ON_A_WALK = 16
_SLOW_WALK = 'on a walk round so many nodes, a tally of recent visits can have a far gain: use `sampler = "pairs"`'


def _why_undefined(task: Measurements) -> str | None:
    words = np.eye(task.graph.n_nodes)
    if np.isnan(geometry.far_gain(words, words, task.graph, strict=False).gain):
        return f"too few nodes of {task.graph.name} are three or more hops apart: a ring needs 9, and a grid 3×4"
    if not (task.entry.halves and (task.entry.in_pairs or task.conditions[task.judged].crossed)):
        return "it needs halves, and on a walk context alone: repeat the run, with `context_alone` unset or true"
    return None


def _gains(task: Measurements) -> Float[np.ndarray, "3 sample"]:
    """Each sample's gain, far gain and shuffled far share, at the layer that earlier samples' gains chose."""
    found = np.full((3, task.pool(task.judged).n_samples), np.nan)
    if task.once(_why_undefined):
        return found
    window: Any = -1 if task.entry.in_pairs else CROSSED
    shares, names = task.shares(task.judged, window), (task.judged, task.control_of(task.judged))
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
    obstacle = task.once(_why_undefined) or task.shares(task.judged, -1 if task.entry.in_pairs else CROSSED).obstacle
    yield Claim(
        id="reach",
        text=f"The shape of {task.name} reaches beyond each word's neighbours",
        figure=next(iter(figures(task)), ""),
        measure="far gain",
        value=Estimate.of(far),
        control_label="the shuffled far share itself",
        control=Estimate.of(control).value,
        requirements=(Requirement("far gain", Estimate.of(far), geometry.gain_bar(task.graph)),),
        n_samples=len(far) if obstacle else int(np.isfinite(far).sum()),
        obstacle=obstacle or (_SLOW_WALK if is_slow else None),
        needs=(learns(task),),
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
        "Words three or more hops apart share no neighbour, so a bigram counter cannot relate them, and its far gain "
        f"is 0. A true map's equals its gain. Here it is {Estimate.of(far)}, and the gain is {Estimate.of(gains)}."
    )
    return canvas.chart(f"{task.name}: how far the shape reaches", caption)
