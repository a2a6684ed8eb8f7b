"""What a fresh random order in each prompt leaves, in whichever eigenspace. The prior then averages out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement, Shares, chosen_earlier
from icgeom.plots import COLOURS, Canvas, Chart
from icgeom.studies.common import ADDED_TO, claim_of
from icgeom.studies.paper.structure import gain_panel
from icgeom.studies.remedies import samples_to_ask_for, set_flags


def in_the_best_eigenspace(found: Shares) -> Shares:
    """Each "layer" is a pair of a layer and an eigenspace. No sample chooses for the first, which is left out."""
    own, control = (each.reshape(len(each), -1) for each in (found.task_by_layer, found.control_by_layer))
    return Shares(own[1:], control[1:], found.kept[1:], chosen_earlier(own - control)[1:], bounds=found.bounds)


def imprint_of(task: Measurements) -> tuple[Shares, int]:
    """With the eigenspace that was chosen most often, counted from 1."""
    shares = in_the_best_eigenspace(found := task.shares(task.judged, by_eigenspace=True))
    return shares, int(np.bincount(shares.layers % found.task_by_layer.shape[-1]).argmax()) + 1


def claims(task: Measurements) -> Iterator[Claim]:
    if task.judged == "task":
        return
    (shares, _), bar = imprint_of(task), geometry.gain_bar(task.graph)
    text = f"On {task.title}, teaching a random order leaves a trace in the activations, in some form"
    rule = Requirement("gain in the best eigenspace", shares.gain, bar, "no pattern gains enough to count")
    control, obstacle = (
        (ADDED_TO.format("fraction of variance"), shares.control.value),
        task.shares(task.judged).obstacle,
    )
    claim = claim_of("imprint", text, [rule], control, n_samples=shares.n_samples, obstacle=obstacle)
    # The first prompt only chooses, so it takes one prompt more than samples.
    flags = set_flags(task.name, {"random_orders": samples_to_ask_for(claim) + 1})
    yield replace(claim, more_samples=f"add {flags}")


def numbers(task: Measurements) -> dict[str, Any]:
    if task.judged == "task":
        return {}
    (imprint, eigenspace), gains = imprint_of(task), task.shares(task.judged, by_eigenspace=True).gains_by_layer
    found = {"gain": imprint.gain, "eigenspace": eigenspace, "accuracy": task[task.judged].predictions.late_accuracy}
    return {"imprint": found | {"gains_at_layer": Estimate.band(gains[:, task.layer_index])[0]}}


def imprint_chart(task: Measurements) -> Chart:
    (_, commonest), gains = imprint_of(task), task.shares(task.judged, by_eigenspace=True).gains_by_layer
    canvas = Canvas(size=(520, 300), right=175, top=12)
    panel, bands = gain_panel(canvas.panel(), task), Estimate.band(gains)
    strongest = np.argsort(-np.nan_to_num(np.abs(bands[0])).max(axis=0), kind="stable")[: len(COLOURS) - 1]
    for eigenspace, colour in zip(sorted(strongest), COLOURS, strict=False):
        panel.band(task.entry.layers, bands[..., eigenspace], f"eigenspace {eigenspace + 1}", colour)
    caption = (
        f"Each of {len(gains)} prompts teaches a fresh random order. The first eigenspace is the graph's own shape, "
        f"and later ones are rougher. Each prompt is scored in the eigenspace and layer that were best for those "
        f"before it, most often eigenspace {commonest}."
    )
    return canvas.chart(f"The trace of a random order, on {task.title}", caption)
