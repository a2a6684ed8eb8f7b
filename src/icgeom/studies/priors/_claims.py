"""The claims about an order that is taught against a prior."""

import numpy as np

from icgeom.analysis import Claim, Estimate, Measurements, Requirement, plane_label
from icgeom.studies._common import MARGIN, UNIT_RANGE, above, appears, early
from icgeom.studies.priors import _imprint
from icgeom.studies.priors._measures import Contrast, irregular_contrasts, prior_fits
from icgeom.studies.shape._claims import fit_claim

_FIT_MARGIN, _SHARE_MARGIN = 0.1, 0.02
_ONLY_THE_PRIOR = "new orders that the prior cannot mimic do not appear there, so a ring there may be the prior's own"


def claims(task: Measurements) -> list[Claim]:
    if not task.overrides_prior:
        return []
    return [*_imprint.claims(task), _calendar_stays(task), _ring_beside_prior(task), _semantic_accuracy_falls(task)]


def _calendar_stays(task: Measurements) -> Claim:
    text, label = f"The prior of {task.name} stays in PC1–2", "taught order there"
    own, taught = prior_fits(task), task.fits(components=(1, 2))
    rule = appears(own), above(f"fit − {label}", own - taught, _FIT_MARGIN)
    return fit_claim(task, "calendar", text, "layout", own, label, taught, *rule)


def _ring_beside_prior(task: Measurements) -> Claim:
    contrasts = irregular_contrasts(task)
    fit, share = contrasts or (Contrast(*np.full((3, 1), np.nan)),) * 2
    return Claim(
        id="taught_plane",
        text=f"An order taught on {task.name} is in {plane_label(task.components)}, beyond its controls",
        figure="orders",
        measure="fit of irregular orders",
        value=Estimate.jackknife(fit.taught, UNIT_RANGE),
        control_label="shuffled",
        control=fit.shuffled[0],
        requirements=(
            appears(fit.taught, _ONLY_THE_PRIOR),
            above("eigenspace share − shuffled", share.taught - share.shuffled, _SHARE_MARGIN),
            above("eigenspace share − other orders", share.taught - share.other, _SHARE_MARGIN),
        ),
        n_samples=task.n_samples,
        obstacle=None if contrasts else "it takes an irregular order and one more: set `irregular_orders`",
    )


def _semantic_accuracy_falls(task: Measurements) -> Claim:
    own, shuffled = task.behaviour(), task.behaviour("control")
    assert own.semantic is not None
    assert shuffled.semantic is not None
    falls, control = (task.by_sample(early(curves)) - task.late(curves) for curves in (own.semantic, shuffled.semantic))
    fall, beyond = Estimate.of(falls), task.late(shuffled.semantic - own.semantic)
    return Claim(
        id="semantic",
        text=f"On {task.name}, semantic accuracy falls as in-context accuracy rises",
        figure="accuracy",
        measure="semantic fall",
        value=fall,
        control_label="shuffled",
        control=float(control.mean()),
        requirements=(
            Requirement("semantic fall", fall, MARGIN),
            # Both start alike, so their ends compare the falls, without the noise of the first few words.
            Requirement("semantic fall − shuffled", Estimate.of(beyond), MARGIN),
            Requirement(
                "in-context rise", Estimate.of(task.accuracies() - task.by_sample(early(own.accuracy))), MARGIN
            ),
        ),
        n_samples=len(falls),
    )
