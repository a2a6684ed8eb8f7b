"""Does the model use what the context taught? Keep the word, and transplant what another placement would teach."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from icgeom.analysis import Claim, Measurements, Task
from icgeom.claims import number
from icgeom.plots import Canvas, Chart
from icgeom.studies import Lab
from icgeom.studies.causal_options import PatchingOptions, patchable, patched_layers
from icgeom.studies.drawing import BLUE, GREY, ORANGE, Figures
from icgeom.studies.mechanism.transplant._effects import MOST_WORDS, PARTS, transplant_of
from icgeom.studies.paper.learning import learns
from icgeom.studies.remedies import samples_to_ask_for, set_flags

options = PatchingOptions
report_rank = 5
terms = {
    "placebo": "The same edit, made in another subspace of the words or taken from another word.",
    "placement": "One way to put the same words on the graph's nodes.",
}


def _pairs(task: Task) -> int:
    return task.options.causal.placements if task.options.causal else 0


def extra_work(task: Task) -> Iterator[tuple[int, int, int]]:
    if pairs := _pairs(task):
        n_nodes, layers = task.graph.n_nodes, patched_layers(task, patchable(task)[-1])
        patched = min(n_nodes, MOST_WORDS) * 2 * len(PARTS) * len(layers)
        yield 3 * pairs, 0, pairs * (2 * len(task.first_words()) * n_nodes + patched)


def interventions(lab: Lab) -> None:
    if _pairs(lab.task):
        from icgeom.studies.mechanism.transplant._work import record_transplant

        own = lab.measurements.best_layer(patchable(lab.task))
        layers = patched_layers(lab.task, patchable(lab.task)[-1] if own is None else own)
        lab.note("transplant", record_transplant(lab, layers).model_dump())


def left_out(task: Measurements) -> bool:
    return "transplant" not in task.notes


def numbers(task: Measurements) -> dict[str, Any]:
    study = task.once(transplant_of)
    parts = {
        part: {
            "effect": study.held_out(part),
            "placebo": study.held_out(part, placebo=True),
            "norm_share": study.held_out_norm_share(part),
            "effects_by_layer": study.by_layer(part)[0],
            "placebos_by_layer": study.by_layer(part, placebo=True)[0],
            "norm_shares_by_layer": study.norm_shares(part).mean(axis=0),
        }
        for part in study.parts
    }
    found = {
        "layers": study.layers,
        "held_out_layers": np.take(study.layers, study.chosen),
        "prediction_change": study.change,
        "undefined": study.obstacle,
        "placebo_kind": study.placebo_kind,
        "parts": parts,
    }
    return {"transplant": found}


def claims(task: Measurements) -> list[Claim]:
    claim = task.once(transplant_of).claim(task.title)
    flags = set_flags(task.name, {"causal.placements": samples_to_ask_for(claim)})
    return [replace(claim, needs=(learns(task),), more_samples=f"add {flags}")]


def findings(task: Measurements) -> Iterator[str]:
    study = task.once(transplant_of)
    if study.obstacle:
        return
    claim = study.claim(task.title)
    outcomes = {
        "holds": "so what counts is what the prompt adds to that very word",
        "fails": "so the word's own difference does no more than another's",
        "inconclusive": "and the word's own difference is not shown to do more",
    }
    if claim.obstacle:
        beside = f"That is not judged, because {claim.obstacle}."
    else:
        beside = (
            f"Another word's difference, of equal norm, moves it {number(claim.control)}, {outcomes[claim.verdict]}."
        )
    yield (
        f"Put the same words on {task.title} in two placements, and transplant into a word what the other placement "
        f"does to its activation. The prediction then moves {claim.value} of the way to the other placement's. {beside}"
    )


def figures(task: Measurements) -> Figures:
    return {"transplant": transplant_chart}


def transplant_chart(task: Measurements) -> Chart:
    study = task.once(transplant_of)
    canvas, whole = Canvas(1, len(study.parts), size=(190, 220), gap=(42, 0), right=215), study.by_layer("full")[0]
    seen = np.nan_to_num([study.by_layer(part, placebo) for part in study.parts for placebo in (False, True)])
    limits = (max(-0.5, min(0, seen.min()) - 0.05), min(1.5, max(1, seen.max()) + 0.05))
    for column, part in enumerate(study.parts):
        panel = canvas.panel(0, column, PARTS[part]).axes("layer", "" if column else "effect", y_range=limits)
        panel.level(study.layers, 0, "no effect")
        if part != "full":
            share = study.norm_shares(part).mean(axis=0)
            panel.line(study.layers, share * whole, "expected from its size", ORANGE, "dash", 2)
        panel.points(study.layers, study.by_layer(part, placebo=True), study.placebo_kind, GREY, joined=True, size=6)
        panel.points(study.layers, study.by_layer(part), "transplant", BLUE, joined=True, size=6)
    caption = (
        f"The same words get two placements, {len(study.chosen)} times over. After a prompt of one, a probe is given "
        "all or part of the difference between its activations in the two. An effect of 1 gives the other "
        f"placement's prediction. In grey, the probe is given {study.placebo_kind} instead, at the same norm. The "
        "dashed line is the whole effect times the part's fraction of the squared norm."
    )
    return canvas.chart(f"Transplanting the context on {task.title}", caption)
