"""Is the shape more than the mixing of neighbouring words? Read every word after the same words, and see what stays."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from icgeom.analysis import Claim, Estimate, Measurements
from icgeom.plots import Canvas, Chart, draw_view
from icgeom.studies._common import CROSSED, number, shares_words
from icgeom.studies._drawing import BLUE, VERMILION, Figures
from icgeom.studies.learning import learns
from icgeom.studies.structure import gain_claim, gain_panel

report_rank, left_out = 3, shares_words
terms = {
    "context alone": "Each word's mean when every word is read after the same words, so that mixing cannot count.",
    "mixing": "Taking in the word before. In a walk that is a neighbour, so this alone can draw the graph.",
}


def _is_recorded(task: Measurements) -> bool:
    return task.conditions[task.judged].crossed


def numbers(task: Measurements) -> dict[str, Any]:
    if not _is_recorded(task):
        return {"context_alone_gain": Estimate(np.nan)}
    fits = {"procrustes_fit": task.fit(task.judged, CROSSED)}
    control = {"procrustes_fit": task.fit(task.control_of(task.judged), CROSSED)}
    return {"context_alone_gain": task.shares(task.judged, CROSSED).gain, "context_alone": fits | {"control": control}}


def claims(task: Measurements) -> Iterator[Claim]:
    if _is_recorded(task):
        text = f"The structure of {task.name} is more than mixing with the word before"
        claim = gain_claim(task, "beyond_mixing", text, "context_alone", task.shares(task.judged, CROSSED))
        # Both cuts share which words were visited lately, so a model that only counts those would gain too.
        yield replace(claim, needs=(learns(task),))


def findings(task: Measurements) -> Iterator[str]:
    for claim in claims(task):
        outcome = "is" if claim.verdict == "holds" else "is not shown to be"
        yield (
            f"On {task.name}, the graph's shape {outcome} more than mixing: from context alone the gain over the "
            f"shuffled control is {claim.value}, and as read it is {number(task.shares(task.judged).gain.value)}."
            + (f" Here, {claim.reason}." if claim.reason else "")
        )


def figures(task: Measurements) -> Figures:
    return {"context_alone": context_alone_chart} if _is_recorded(task) else {}


def context_alone_chart(task: Measurements) -> Chart:
    own, control = task.judged, task.control_of(task.judged)
    read, alone = task.shares(own), task.shares(own, CROSSED)
    canvas = Canvas(2, 2, size=(320, 320), gap=(75, 80), left=35, right=130, top=45)
    draw_view(canvas, 0, 0, "as read", task.view(own), task.words(own))
    draw_view(canvas, 0, 1, "context alone", task.view(own, window=CROSSED), task.words(own))
    draw_view(canvas, 1, 0, "context alone, shuffled", task.view(control, window=CROSSED), task.words(own))
    panel = gain_panel(canvas.panel(1, 1), task)
    panel.band(task.entry.layers, Estimate.band(read.gains_by_layer), "as read", BLUE)
    panel.band(task.entry.layers, Estimate.band(alone.gains_by_layer), "context alone", VERMILION)
    caption = (
        "In a walk, the word before is always a neighbour, and mixing with it can draw the graph. For context alone, "
        f"every word is read after the same words, at two cuts of each prompt. Held out, the gain is {read.gain} as "
        f"read and {alone.gain} from context alone. That picture fits {task.fit(own, CROSSED)}, against "
        f"{number(task.fit(control, CROSSED).value)} when shuffled."
    )
    return canvas.chart(f"{task.name} from context alone", caption)
