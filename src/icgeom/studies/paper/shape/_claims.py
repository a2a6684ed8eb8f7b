"""The claims about a task's shape."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy import stats

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement, plane_label
from icgeom.studies.common import EARLIEST, FIT_BAR, LATE_MATCH, SHUFFLED, UNIT_RANGE, Replicates, appears, claim_of
from icgeom.studies.drawing import picture_note
from icgeom.studies.paper.structure import has_structure, resting_on_the_gain


def _fit_claim(task: Measurements, kind: str, text: str, fits: dict[str, Replicates], *rule: Requirement) -> Claim:
    """It shows two `fits`, each under its label, whatever its rule is."""
    (measure, own), (label, control) = fits.items()
    figure, value = "layout" if kind == "shape" else "heatmap", Estimate.jackknife(own, UNIT_RANGE)
    return Claim(kind, text, figure, measure, value, label, control[0], rule, task.n_samples)


def claims(task: Measurements) -> list[Claim]:
    return [] if task.overrides_prior else [resting_on_the_gain(task, claim) for claim in _claims(task)]


def _claims(task: Measurements) -> Iterator[Claim]:
    name, entry, fits, shares, structure = task.title, task.entry, task.fits(), task.shares(), has_structure(task)
    subject = f"The shape of {name} appears in {plane_label(task.components)}"
    pooled = ", pooled over draws" if task.pool().over_draws else ""
    shown = {"fit": fits, SHUFFLED: task.fits("control")}
    claim = _fit_claim(task, "shape", subject + pooled, shown, structure, appears(fits))
    yield replace(claim, note=picture_note(task))
    if pooled:
        measure, text = f"fraction of draws with a fit above {FIT_BAR}", f"{subject} in most single draws"
        most = Requirement(measure, share_of_draws(task), 0.5, "most choices of words give a picture unlike the graph")
        control, n_samples = share_of_draws(task, "control").value, int(np.isfinite(task.single_fits()).sum())
        claim = claim_of("single_draws", text, [most], (SHUFFLED, control), figure="layout", n_samples=n_samples)
        yield replace(claim, requirements=(structure, most), note=picture_note(task))
    if len(entry.layers) > 1:
        first, at = task.fits(layers=0 * task.held_out_layers()), f"at layer {entry.layers[0]}"
        rises = shares.gains - shares.gains_by_layer[:, 0]
        measure = f"rise in gain from layer {entry.layers[0]} to the best layer"
        rise = Requirement(measure, Estimate.of(rises), structure.bar, "deeper layers add little or nothing")
        claim = _fit_claim(task, "depth", f"The shape of {name} sharpens with depth", {"fit": fits, at: first}, rise)
        yield replace(claim, n_samples=int(np.isfinite(rises).sum()))
    if len(entry.contexts) > 1:
        last, at = (f"over words {start + 1:,}–{end:,}" for start, end in task.conditions["task"].windows[:2])
        what, rises = _rises_with_context(task)
        measure = f"rise in {what} from word {entry.contexts[0]:,} to the prompt's end"
        rise = Requirement(measure, Estimate.of(rises), structure.bar, "more words add little or nothing")
        shown = {f"fit {last}": task.fits(window=LATE_MATCH), at: task.fits(window=EARLIEST)}
        claim = _fit_claim(task, "context", f"The shape of {name} sharpens with context", shown, rise)
        yield replace(claim, n_samples=int(np.isfinite(rises).sum()))


def _rises_with_context(task: Measurements) -> tuple[str, Float[np.ndarray, " sample"]]:
    """What is measured, and by how much it rises in each sample from the first window to as wide a one at the end."""
    if task.conditions["task"].windows[EARLIEST] in task.conditions["control"].windows:
        return "gain", task.shares(window=LATE_MATCH).gains - task.shares(window=EARLIEST).gains
    # A control of format 1 has only its last window, so there is no early gain.
    late, early = (task.shares(window=window, against="task") for window in (LATE_MATCH, EARLIEST))
    return "share", late.at(late.task_by_layer) - early.at(early.task_by_layer)


def best_layer_p_value(task: Measurements) -> float:
    """For the best layer's fit on all samples, corrected for having searched the layers."""
    layouts = task.view(layer_index=slice(None)).layout
    layouts = layouts[np.isfinite(layouts).all(axis=(1, 2))]
    if not len(layouts):
        return np.nan
    test = geometry.permutation_test(geometry.procrustes_fit, layouts, task.graph, seed=task.entry.seed, search=True)
    return float(test.p_value)


def share_of_draws(task: Measurements, condition: str = "task") -> Estimate:
    fits = task.single_fits(condition)
    fits = fits[np.isfinite(fits)]
    if not len(fits):
        return Estimate(np.nan)
    test = stats.binomtest(int((fits > FIT_BAR).sum()), len(fits))
    return Estimate(test.statistic, *test.proportion_ci())
