"""Does the model expect edges that it was never shown? Hidden neighbours, beside matched non-neighbours."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from icgeom.analysis import Claim, Condition, Estimate, Measurements, Requirement, Task
from icgeom.claims import MARGIN
from icgeom.plots import Canvas, Chart
from icgeom.studies import InputError, Lab, Options, option
from icgeom.studies.common import claim_of
from icgeom.studies.drawing import BLUE, GREEN, GREY, VERMILION, Figures
from icgeom.studies.variations.unseen._advantage import log_chances
from icgeom.studies.variations.unseen._hiding import Hiding, choose_hidden

report_rank = 0
terms = {
    "advantage": "The log ratio of the probabilities of a neighbour that was never shown and of a like non-neighbour.",
    "diffusion": "Probability that spreads, step by step, along the pairs that the prompt showed.",
}


class UnseenOptions(Options):
    hidden_edges: NonNegativeInt = option(
        0, "Adds prompts that each leave out so many edges, to test whether they are inferred.", 3
    )


options = UnseenOptions


def conditions(task: Task) -> dict[str, Condition]:
    if not (count := task.options.hidden_edges):
        return {}
    if task.options.teleport:
        raise InputError("A `teleport` could show a hidden edge, so it cannot go with `hidden_edges`.")
    if task.emissions is not None:
        raise InputError("`hidden_edges` takes each word for a node, so it cannot go with `emissions`.")
    if task.options.sequences is not None:
        raise InputError("The `sequences` are fixed, so they cannot go with `hidden_edges`.")
    main = task.conditions["task"]
    hidden = [choose_hidden(task.graph, main.sampler, count, task.seed, index) for index in range(main.prompts)]
    return task.variant("hidden", sampler=Hiding(main.sampler, hidden))


def interventions(lab: Lab) -> None:
    if lab.task.options.hidden_edges:
        lab.note("hidden_edges", lab.task.conditions["hidden"].sampler.hidden)  # type: ignore[attr-defined]


def _by_sample(task: Measurements) -> dict[str, np.ndarray]:
    own, shuffled = (task.once(log_chances, name) for name in ("hidden", "hidden-control"))
    return {
        "advantage": own.advantage,
        "control_advantage": shuffled.advantage,
        "diffusion_advantage": own.diffusion,
        "excess": own.advantage - own.diffusion,
    }


def _estimates(task: Measurements) -> dict[str, Estimate]:
    return {name: Estimate.of(values) for name, values in _by_sample(task).items()}


def numbers(task: Measurements) -> dict[str, Any]:
    return {"unseen_edges": _estimates(task)} if "hidden_edges" in task.notes else {}


def claims(task: Measurements) -> Iterator[Claim]:
    if "hidden_edges" not in task.notes:
        return
    found = _estimates(task)
    text = f"The model expects edges of {task.title} that it never saw, more than diffusion would"
    rules = (
        Requirement("advantage", found["advantage"], MARGIN, "a hidden neighbour is hardly favoured, if at all"),
        Requirement("excess over diffusion", found["excess"], MARGIN, "the edges that were shown explain it"),
    )
    diffusion, n_samples = found["diffusion_advantage"].value, int(np.isfinite(_by_sample(task)["excess"]).sum())
    yield claim_of("unseen_edges", text, rules, ("by diffusion", diffusion), n_samples=n_samples)


def figures(task: Measurements) -> Figures:
    return {"unseen_edges": unseen_chart} if "hidden_edges" in task.notes else {}


def unseen_chart(task: Measurements) -> Chart:
    canvas = Canvas(1, 2, size=(330, 290), right=140)
    left = canvas.panel(0, 0, "after a word with a hidden edge").axes("", "adjusted probability")
    left.categories("x", ["seen neighbour", "hidden neighbour", "its matches"])
    left.y.update(type="log", dtick="D2", tickformat="~g")
    for name, label, colour, shift in (
        ("hidden", "the model", BLUE, -0.08),
        ("hidden-control", "shuffled", GREY, 0.08),
    ):
        logs = np.transpose(task.once(log_chances, name)[:3])
        left.points(np.arange(3) + shift, np.exp(Estimate.band(logs)), label, colour)

    right = canvas.panel(0, 1, "hidden neighbour against its matches").axes("", "advantage (log ratio)")
    labels, found = ["the model", "shuffled", "diffusion", "excess"], _estimates(task)
    right.categories("x", labels)
    right.level([-0.5, 3.5], 0, "")
    for place, (each, colour) in enumerate(zip(found.values(), (BLUE, GREY, GREEN, VERMILION), strict=True)):
        right.points([place], np.transpose([each]), labels[place], colour)
    caption = (
        f"Each prompt leaves out {len(task.notes['hidden_edges'][0])} of the edges. A match is a non-neighbour with "
        "the hidden neighbour's distance and degree on the graph as seen. Probabilities are geometric means, adjusted "
        "for how much the model likes each word anywhere. Diffusion is fitted to the model's "
        f"predictions for non-neighbours, and the excess over it is {found['excess']}. Bars are 95% intervals."
    )
    return canvas.chart(f"Unseen edges of {task.title}", caption)
