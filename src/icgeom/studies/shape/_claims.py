"""The claims about a task's shape."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import stats

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement, plane_label
from icgeom.studies._common import EARLIEST, FIT_BAR, LATE_MATCH, UNIT_RANGE, Replicates, appears
from icgeom.studies.structure import has_structure, resting_on_the_gain


def fit_claim(
    task: Measurements,
    kind: str,
    text: str,
    figure: str,
    fits: Replicates,
    label: str,
    control: Replicates,
    *rule: Requirement,
) -> Claim:
    """It shows two fits, whatever its rule is."""
    return Claim(
        kind, text, figure, "fit", Estimate.jackknife(fits, UNIT_RANGE), label, control[0], rule, task.n_samples
    )


def claims(task: Measurements) -> list[Claim]:
    return [] if task.overrides_prior else [resting_on_the_gain(task, claim) for claim in _claims(task)]


def _claims(task: Measurements) -> Iterator[Claim]:
    name, entry, fits, shares, structure = task.name, task.entry, task.fits(), task.shares(), has_structure(task)
    subject = f"The shape of {name} appears in {plane_label(task.components)}"
    pooled = ", pooled over draws" if task.pool().over_draws else ""
    yield fit_claim(
        task, "shape", subject + pooled, "layout", fits, "shuffled", task.fits("control"), structure, appears(fits)
    )
    if pooled:
        share = share_of_draws(task)
        yield Claim(
            id="single_draws",
            text=f"{subject} in most single draws",
            figure="layout",
            measure=f"share of draws with fit > {FIT_BAR}",
            value=share,
            control_label="shuffled",
            control=share_of_draws(task, "control").value,
            requirements=(structure, Requirement("share of draws", share, 0.5)),
            n_samples=int(np.isfinite(task.single_fits()).sum()),
        )
    if len(entry.layers) > 1:
        first, at = task.fits(layers=0 * task.held_out_layers()), f"at layer {entry.layers[0]}"
        rises = shares.gains - shares.gains_by_layer[:, 0]
        rise = Requirement(f"gain − gain {at}", Estimate.of(rises), structure.bar)
        text = f"The shape of {name} sharpens with depth"
        claim = fit_claim(task, "depth", text, "heatmap", fits, f"fit {at}", first, rise)
        yield replace(claim, n_samples=int(np.isfinite(rises).sum()))
    if len(entry.contexts) > 1:
        windows, at = (LATE_MATCH, EARLIEST), f"at {entry.contexts[0]} words"
        late, early = (task.shares(window=window).gains for window in windows)
        rise = Requirement(f"gain − gain {at}", Estimate.of(late - early), structure.bar)
        text, (end, start) = f"The shape of {name} sharpens with context", (task.fits(window=each) for each in windows)
        claim = fit_claim(task, "context", text, "heatmap", end, f"fit {at}", start, rise)
        yield replace(claim, n_samples=int(np.isfinite(late - early).sum()))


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
