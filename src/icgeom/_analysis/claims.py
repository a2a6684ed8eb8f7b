"""The published claims, each as requirements on measured intervals."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import stats

from icgeom import geometry
from icgeom._analysis.behaviour import early, late
from icgeom._analysis.corners import collapses, corners, spectral_collapse
from icgeom._analysis.estimates import UNIT_RANGE, Estimate, Replicates, jackknife, mean
from icgeom._analysis.measures import fit_in, plane_label
from icgeom._analysis.patching import Patching
from icgeom._analysis.priors import Contrast, irregular_contrasts
from icgeom._analysis.task import EARLIEST, LATE_MATCH, TaskResult
from icgeom._analysis.verdicts import FIT_BAR, FIT_MARGIN, MARGIN, SHARE_MARGIN, Claim, Requirement

# A task's name and a kind of figure, to that figure's name.
FigureNames = Callable[[str, str], str]


def task_claims(task: TaskResult, studies: Sequence[Patching], figure: FigureNames) -> Iterator[Claim]:
    yield _learns(task, figure)
    if task.overrides_prior:
        yield _calendar_stays(task, figure)
        yield _ring_beside_prior(task, figure)
        yield _semantic_accuracy_falls(task, figure)
    else:
        yield from _shape_claims(task, figure)
        if corners(task).any():
            yield from _corner_claims(task, figure)
    for study in studies:
        yield from _causal_claims(study, figure(study.name, "patching"))


def _above(measure: str, difference: Replicates, bar: float) -> Requirement:
    return Requirement(measure, jackknife(difference), bar)


def _appears(fits: Replicates, measure: str = "fit") -> Requirement:
    return Requirement(measure, jackknife(fits, UNIT_RANGE), FIT_BAR)


def _n_samples(task: TaskResult) -> int:
    """Draws that miss a word are left out of the pool, so they are no evidence."""
    pool = task.pool()
    return int(np.isfinite(task.single_fits()).sum()) if pool.over_draws else pool.n_samples


def _learns(task: TaskResult, figure: FigureNames) -> Claim:
    own, shuffled = (task.accuracies(name) for name in ("task", "control"))
    return Claim(
        id=f"learns.{task.name}",
        text=f"The model learns {task.name}",
        figure=figure(task.name, "accuracy"),
        measure="accuracy",
        value=task.accuracy(),
        control_label="shuffled",
        control=float(shuffled.mean()),
        requirements=(
            Requirement("accuracy − shuffled", mean(own - shuffled), MARGIN),
            Requirement("accuracy − chance", mean(own - task.chance), MARGIN),
        ),
        n_samples=len(own),
        p_value=float(geometry.paired_test(own, shuffled).p_value),
    )


def _fit_claim(
    task: TaskResult, kind: str, text: str, figure: str, fits: Replicates, label: str, control: Replicates
) -> Claim:
    """That a fit exceeds another, and for the shape itself that it appears at all."""
    gain = _above(f"fit − {label}", fits - control, MARGIN if kind == "context" else FIT_MARGIN)
    return Claim(
        id=f"{kind}.{task.name}",
        text=text,
        figure=figure,
        measure="fit",
        value=jackknife(fits, UNIT_RANGE),
        control_label=label,
        control=control[0],
        requirements=(_appears(fits), gain) if kind in ("shape", "calendar") else (gain,),
        n_samples=_n_samples(task),
    )


def _shape_claims(task: TaskResult, figure: FigureNames) -> Iterator[Claim]:
    name, entry, fits = task.name, task.entry, task.fits()
    appears = f"{name} appears in {plane_label(task.components)}"
    pooled = ", pooled over draws" if task.pool().over_draws else ""
    layout, heatmap = figure(name, "layout"), figure(name, "heatmap")
    yield _fit_claim(task, "shape", f"The shape of {appears}{pooled}", layout, fits, "shuffled", task.fits("control"))
    if pooled:
        share = share_of_draws(task)
        yield Claim(
            id=f"single_draws.{name}",
            text=f"The shape of {appears} in most single draws",
            figure=layout,
            measure=f"share of draws with fit > {FIT_BAR}",
            value=share,
            control_label="shuffled",
            control=share_of_draws(task, "control").value,
            requirements=(Requirement("share of draws", share, 0.5),),
            n_samples=_n_samples(task),
        )
    if len(entry.layers) > 1:
        first = task.held_out(fit_in(task.graph, task.components), layers=np.zeros(2, dtype=int))
        text = f"The shape of {name} sharpens with depth"
        yield _fit_claim(task, "depth", text, heatmap, fits, f"fit at layer {entry.layers[0]}", first)
    if len(entry.contexts) > 1:
        text, label = f"The shape of {name} sharpens with context", f"fit at {entry.contexts[0]} words"
        end, start = task.fits(window=LATE_MATCH), task.fits(window=EARLIEST)
        yield _fit_claim(task, "context", text, heatmap, end, label, start)


def share_of_draws(task: TaskResult, condition: str = "task") -> Estimate:
    fits = task.single_fits(condition)
    fits = fits[np.isfinite(fits)]
    if not len(fits):
        return Estimate(np.nan)
    test = stats.binomtest(int((fits > FIT_BAR).sum()), len(fits))
    return Estimate(test.statistic, *test.proportion_ci())


def _corner_claims(task: TaskResult, figure: FigureNames) -> Iterator[Claim]:
    walked, fit = collapses(task), _appears(task.fits())

    def claim(kind: str, text: str, label: str, control: float, *requirements: Requirement) -> Claim:
        return Claim(
            id=f"{kind}.{task.name}",
            text=text,
            figure=figure(task.name, "visits"),
            measure="collapse",
            value=jackknife(walked),
            control_label=label,
            control=control,
            requirements=(fit, *requirements),
            n_samples=_n_samples(task),
        )

    text, spectral = (
        f"The corners of {task.name} collapse inwards",
        spectral_collapse(task.graph, corners(task)),
    )
    yield claim("corners", text, "spectral layout", spectral, _above("collapse", walked, MARGIN))
    if "balanced" in task.entry.conditions:
        equal = collapses(task, "balanced")
        yield claim(
            "corner_visits",
            f"The corners of {task.name} collapse because they are visited less",
            "equal visits",
            equal[0],
            _above("collapse", walked, MARGIN),
            _above("collapse − equal visits", walked - equal, MARGIN),
        )


def _calendar_stays(task: TaskResult, figure: FigureNames) -> Claim:
    text, taught = f"The prior of {task.name} stays in PC1–2", task.held_out(fit_in(task.graph, (1, 2)))
    layout = figure(task.name, "layout")
    return _fit_claim(task, "calendar", text, layout, task.prior_fits(), "taught order there", taught)


def _ring_beside_prior(task: TaskResult, figure: FigureNames) -> Claim:
    contrasts = irregular_contrasts(task)
    fit, share = contrasts or (Contrast(*np.full((3, 1), np.nan)),) * 2
    return Claim(
        id=f"taught_plane.{task.name}",
        text=f"An order taught on {task.name} is in {plane_label(task.components)}, beyond its controls",
        figure=figure(task.name, "orders"),
        measure="fit of irregular orders",
        value=jackknife(fit.taught, UNIT_RANGE),
        control_label="shuffled",
        control=fit.shuffled[0],
        requirements=(
            _appears(fit.taught),
            _above("fit − shuffled", fit.taught - fit.shuffled, FIT_MARGIN),
            _above("fit − other orders", fit.taught - fit.other, FIT_MARGIN),
            _above("eigenspace share − shuffled", share.taught - share.shuffled, SHARE_MARGIN),
            _above("eigenspace share − other orders", share.taught - share.other, SHARE_MARGIN),
        ),
        n_samples=_n_samples(task),
        obstacle=None if contrasts else "it takes an irregular order and one more: set `irregular_orders`",
    )


def _semantic_accuracy_falls(task: TaskResult, figure: FigureNames) -> Claim:
    own, shuffled = task.behaviour(), task.behaviour("control")
    assert own.semantic is not None
    assert shuffled.semantic is not None
    fall = mean(early(own.semantic) - late(own.semantic))
    return Claim(
        id=f"semantic.{task.name}",
        text=f"On {task.name}, semantic accuracy falls as in-context accuracy rises",
        figure=figure(task.name, "accuracy"),
        measure="semantic fall",
        value=fall,
        control_label="shuffled",
        control=float((early(shuffled.semantic) - late(shuffled.semantic)).mean()),
        requirements=(
            Requirement("semantic fall", fall, MARGIN),
            Requirement("in-context rise", mean(late(own.accuracy) - early(own.accuracy)), MARGIN),
        ),
        n_samples=len(own.accuracy),
    )


def _causal_claims(study: Patching, figure: str) -> Iterator[Claim]:
    plane = study.label(study.plane)
    tests = (
        (
            "placebo",
            "a placebo",
            "effect",
            study.effects(study.plane),
            "random plane",
            study.effects("random"),
        ),
        (
            "lookup",
            "a lookup table",
            "share of the whole effect",
            study.relative,
            "lookup",
            study.lookup(study.plane),
        ),
    )
    for kind, rival, measure, own, label, control in tests:
        too_weak = "the whole difference has no effect to take a share of" if np.isnan(own[0]) else None
        yield Claim(
            id=f"causal_{kind}.{study.name}",
            text=f"{plane} of {study.name} is causal beyond {rival}",
            figure=figure,
            measure=measure,
            value=jackknife(own),
            control_label=label,
            control=control[0],
            requirements=(_above(f"{measure} − {label}", own - control, MARGIN),),
            n_samples=study.n_prompts,
            obstacle=study.undefined or too_weak,
        )
