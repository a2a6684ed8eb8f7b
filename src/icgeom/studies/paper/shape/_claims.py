"""The claims about a task's shape."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy import stats

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement, plane_label
from icgeom.claims import UNIT_RANGE, Replicates
from icgeom.studies.common import FIT_BAR, SHUFFLED, appears, claim_of
from icgeom.studies.drawing import picture_note
from icgeom.studies.paper.structure import has_structure, resting_on_the_gain


def _fit_claim(task: Measurements, kind: str, text: str, fits: dict[str, Replicates], *rule: Requirement) -> Claim:
    """It shows two `fits`, each under its label, whatever its rule is."""
    (measure, own), (label, control) = fits.items()
    figure, value = "layout" if kind == "shape" else "heatmap", Estimate.jackknife(own, UNIT_RANGE)
    return Claim(kind, text, figure, measure, value, label, control[0], rule, task.main.pooled().n_known)


def claims(task: Measurements) -> list[Claim]:
    return [] if task.overrides_prior else [resting_on_the_gain(task, claim) for claim in _claims(task)]


def _claims(task: Measurements) -> Iterator[Claim]:
    name, entry, fits, shares, structure = (
        task.title,
        task.entry,
        task.main.pooled().replicates.fit,
        task.shares(),
        has_structure(task),
    )
    subject = f"The shape of {name} appears in {plane_label(task.components)}"
    pooled = ", pooled over draws" if task.pool().over_draws else ""
    shown = {"fit": fits, SHUFFLED: task["control"].pooled().replicates.fit}
    claim = _fit_claim(task, "shape", subject + pooled, shown, structure, appears(fits))
    yield replace(claim, note=picture_note(task))
    if pooled:
        measure, text = f"fraction of draws with a fit above {FIT_BAR}", f"{subject} in most single draws"
        most = Requirement(measure, share_of_draws(task), 0.5, "most choices of words give a picture unlike the graph")
        control, n_samples = (
            share_of_draws(task, "control").value,
            int(np.isfinite(task.main.pooled().singles.fit).sum()),
        )
        claim = claim_of("single_draws", text, [most], (SHUFFLED, control), figure="layout", n_samples=n_samples)
        yield replace(claim, requirements=(structure, most), note=picture_note(task))
    if len(entry.layers) > 1:
        first, at = (
            task.main.pooled(layer_indices=0 * task.main.held_out_layers()).replicates.fit,
            f"at layer {entry.layers[0]}",
        )
        rises = shares.gains - shares.gains_by_layer[:, 0]
        measure = f"rise in gain from layer {entry.layers[0]} to the best layer"
        rise = Requirement(measure, Estimate.of(rises), structure.bar, "deeper layers add little or nothing")
        claim = _fit_claim(task, "depth", f"The shape of {name} sharpens with depth", {"fit": fits, at: first}, rise)
        yield replace(claim, n_samples=int(np.isfinite(rises).sum()))
    if len(entry.contexts) > 1:
        late, early = task.main.windows[:2]
        what, rises = _rises_with_context(task)
        measure = f"rise in {what} from word {entry.contexts[0]:,} to the prompt's end"
        rise = Requirement(measure, Estimate.of(rises), structure.bar, "more words add little or nothing")
        shown = {
            f"fit over words {late}": task.main.pooled(late).replicates.fit,
            f"over words {early}": task.main.pooled(early).replicates.fit,
        }
        claim = _fit_claim(task, "context", f"The shape of {name} sharpens with context", shown, rise)
        yield replace(claim, n_samples=int(np.isfinite(rises).sum()))


def _rises_with_context(task: Measurements) -> tuple[str, Float[np.ndarray, " sample"]]:
    """What is measured, and by how much it rises in each sample from the first window to as wide a one at the end."""
    late_window, early_window = task.main.windows[:2]
    if early_window in task["control"].windows:
        return "gain", task.shares(window=late_window).gains - task.shares(window=early_window).gains
    # A control of format 1 has only its last window, so there is no early gain.
    late, early = (task.shares(window=window, against="task") for window in (late_window, early_window))
    return "share", late.at(late.task_by_layer) - early.at(early.task_by_layer)


def best_layer_p_value(task: Measurements) -> float:
    """For the best layer's fit on all samples, corrected for having searched the layers."""
    layouts = task.main.by_layer().layout
    layouts = layouts[np.isfinite(layouts).all(axis=(1, 2))]
    if not len(layouts):
        return np.nan
    test = geometry.permutation_test(geometry.procrustes_fit, layouts, task.graph, seed=task.entry.seed, search=True)
    return float(test.p_value)


def share_of_draws(task: Measurements, condition: str = "task") -> Estimate:
    fits = task[condition].pooled().singles.fit
    fits = fits[np.isfinite(fits)]
    if not len(fits):
        return Estimate(np.nan)
    test = stats.binomtest(int((fits > FIT_BAR).sum()), len(fits))
    return Estimate(test.statistic, *test.proportion_ci())
