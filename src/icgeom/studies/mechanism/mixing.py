"""Is the shape more than the mixing of neighbouring words? Read every word after the same words, and see what stays."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from icgeom.analysis import Claim, Estimate, Measurements, describe_layers
from icgeom.claims import number
from icgeom.plots import Canvas, Chart, draw_view
from icgeom.studies.common import shares_words
from icgeom.studies.drawing import BLUE, VERMILION, Figures
from icgeom.studies.paper.learning import learns
from icgeom.studies.paper.structure import gain_claim, gain_panel

report_rank, left_out = 3, shares_words
terms = {
    "context alone": "Of words added after the prompt, all after the same words, so copying the last gains nothing.",
    "mixing": "Blending a word with the one before. In a walk that is a neighbour, so this alone can draw the graph.",
}


def _is_recorded(task: Measurements) -> bool:
    return task.conditions[task.judged].has_context_alone


def numbers(task: Measurements) -> dict[str, Any]:
    if not _is_recorded(task):
        return {"context_alone_gain": Estimate(np.nan)}
    fits = {"procrustes_fit": task[task.judged].pooled("context_alone").fit}
    control = {"procrustes_fit": task[task.judged].control.pooled("context_alone").fit}
    return {
        "context_alone_gain": task.shares(task.judged, "context_alone").gain,
        "context_alone": fits | {"control": control},
    }


def claims(task: Measurements) -> Iterator[Claim]:
    if _is_recorded(task):
        text = f"The shape of {task.title} is more than each word mixing with the one before"
        shares = task.shares(task.judged, "context_alone")
        claim = gain_claim(task, "beyond_mixing", text, "context_alone", shares, "gain from context alone")
        # Both cuts share which words were visited lately, so a model that only counts those would gain too.
        yield replace(claim, needs=(learns(task),))


def findings(task: Measurements) -> Iterator[str]:
    for claim in claims(task):
        yield (
            f"The shape of {task.title} {'is' if claim.verdict == 'holds' else 'is not shown to be'} more than each "
            f"word mixing with the one before. Its gain is {number(task.shares(task.judged).gain.value)} within the "
            f"prompt, and {claim.value} from context alone, where mixing cannot count."
            + (f" Here, {claim.reason}." if claim.reason else "")
        )


def figures(task: Measurements) -> Figures:
    return {"context_alone": context_alone_chart} if _is_recorded(task) else {}


def context_alone_chart(task: Measurements) -> Chart:
    own, control = task.judged, task[task.judged].control.name
    read, alone = task.shares(own), task.shares(own, "context_alone")
    canvas = Canvas(2, 2, size=(320, 320), gap=(75, 80), left=35, right=160, top=45)
    draw_view(canvas, 0, 0, "within the prompt", task[own].pooled().view, task[own].words)
    draw_view(canvas, 0, 1, "context alone", task[own].pooled("context_alone").view, task[own].words)
    draw_view(canvas, 1, 0, "context alone, shuffled", task[control].pooled("context_alone").view, task[own].words)
    panel = gain_panel(canvas.panel(1, 1), task)
    panel.band(task.entry.layers, Estimate.band(read.gains_by_layer), "within the prompt", BLUE)
    panel.band(task.entry.layers, Estimate.band(alone.gains_by_layer), "context alone", VERMILION)
    caption = (
        "In a walk, the word before is always a neighbour, and mixing with it can draw the graph. From context alone, "
        "every word is read after the same words, so any shape that is left comes from earlier in the prompt. "
        f"The first picture is taken {describe_layers(task, read.layers)}, and those from context alone "
        f"{describe_layers(task, alone.layers)}."
    )
    return canvas.chart(f"The shape of {task.title} from context alone", caption)
