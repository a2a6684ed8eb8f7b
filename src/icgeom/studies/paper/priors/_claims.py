"""The claims about an order that is taught against a prior."""

import numpy as np

from icgeom.analysis import Claim, Estimate, Measurements, Requirement, plane_label, untaught_edges
from icgeom.claims import MARGIN, number
from icgeom.studies.common import FIT_BAR, SHUFFLED, above, appears, claim_of, early
from icgeom.studies.drawing import picture_note
from icgeom.studies.paper.priors import _imprint
from icgeom.studies.paper.priors._measures import irregular_contrasts, irregular_orders, prior_fits

_FIT_MARGIN, _SHARE_MARGIN = 0.1, 0.02
# The range of a change in a probability.
_CHANGE_RANGE = (-1.0, 1.0)


def claims(task: Measurements) -> list[Claim]:
    if not task.overrides_prior:
        return []
    return [*_imprint.claims(task), _calendar_stays(task), _ring_beside_prior(task), _semantic_accuracy_falls(task)]


def _calendar_stays(task: Measurements) -> Claim:
    text = f"While {task.title} is taught, PC1–2 keeps the words' usual order"
    own, taught = prior_fits(task), task.main.pooled().replicates.looking_for(components=(1, 2)).fit
    rules = (
        appears(own, "fit of the usual order", "PC1–2 does not show the usual order"),
        above("lead of its fit over the taught order's", own - taught, _FIT_MARGIN, "the taught order rivals it there"),
    )
    control = "of the taught order", taught[0]
    return claim_of(
        "calendar", text, rules, control, figure="layout", n_samples=task.main.pooled().n_known, note=picture_note(task)
    )


def _only_the_prior(task: Measurements) -> str:
    fair = "irregular orders, which only teaching could draw, do not appear there"
    if "task" in irregular_orders(task) or not task.main.pooled().fit.value > FIT_BAR:
        return fair
    return (
        f"the task's own {task.family or 'graph'} does appear there "
        f"(fit {number(task.main.pooled().fit.value)}), but that proves "
        "little: it goes round the words' usual order in even steps, and such a pattern can show with nothing taught "
        f"(with shuffled words, its fit is {number(task['control'].pooled().fit.value)}). {fair.capitalize()}"
    )


def _ring_beside_prior(task: Measurements) -> Claim:
    contrasts = irregular_contrasts(task)
    (fit, control_fit, _), (taught, shuffled, other) = np.full((2, 3, 1), np.nan) if contrasts is None else contrasts
    text = f"On {task.title}, teaching puts a new order into {plane_label(task.components)}"
    untaught = "an order's shape is about as strong, or stronger, when that order is not taught"
    rules = (
        appears(fit, "fit of irregular orders", _only_the_prior(task)),
        above("gain of irregular orders", taught - shuffled, _SHARE_MARGIN, untaught),
        above("share that they lose when others are taught", taught - other, _SHARE_MARGIN, untaught),
    )
    obstacle = task.once(untaught_edges)
    if contrasts is None:
        obstacle = "it takes an irregular order and one more: set `irregular_orders`"
    return claim_of(
        "taught_plane",
        text,
        rules,
        (SHUFFLED, control_fit[0]),
        figure="orders",
        n_samples=task.main.pooled().n_known,
        obstacle=obstacle,
        note=picture_note(task),
    )


def _semantic_accuracy_falls(task: Measurements) -> Claim:
    own, shuffled = task.main.predictions, task["control"].predictions
    assert own.semantic is not None
    assert shuffled.semantic is not None
    falls, control = (
        task.main.pool.by_sample(early(curves)) - task.main.predictions.late(curves)
        for curves in (own.semantic, shuffled.semantic)
    )
    fall = Estimate.of(falls, _CHANGE_RANGE)
    beyond = Estimate.of(task.main.predictions.late(shuffled.semantic - own.semantic), _CHANGE_RANGE)
    rise = Estimate.of(
        task.main.predictions.late_accuracies - task.main.pool.by_sample(early(own.accuracy)), _CHANGE_RANGE
    )
    # Both start alike, so their ends compare the falls, without the noise of the first few words.
    extra = "gap to the shuffled prompt at the last words (the first words, where both falls start, only add noise)"
    rules = (
        Requirement("fall in semantic accuracy", fall, MARGIN, "the usual next word loses little or no probability"),
        Requirement(extra, beyond, MARGIN, "shuffled words lower it about as much, or more"),
        Requirement("rise in accuracy", rise, MARGIN, "the model learns little or nothing of the new order"),
    )
    text = f"As the model learns {task.title}, it expects the words' usual order less"
    return claim_of("semantic", text, rules, (SHUFFLED, control.mean()), figure="accuracy", n_samples=len(falls))
