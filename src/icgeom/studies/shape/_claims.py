"""The claims about a task's shape."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from icgeom.analysis import Claim, Measurements, Requirement
from icgeom.analysis._estimates import UNIT_RANGE, Estimate, Replicates, jackknife
from icgeom.analysis._measurements import EARLIEST, LATE_MATCH
from icgeom.analysis._measures import fit_in, plane_label
from icgeom.analysis._verdicts import FIT_BAR, FIT_MARGIN, MARGIN, above, appears


def fit_claim(
    task: Measurements, kind: str, text: str, figure: str, fits: Replicates, label: str, control: Replicates
) -> Claim:
    """That a fit exceeds another, and for the shape itself that it appears at all."""
    gain = above(f"fit − {label}", fits - control, MARGIN if kind == "context" else FIT_MARGIN)
    return Claim(
        id=kind,
        text=text,
        figure=figure,
        measure="fit",
        value=jackknife(fits, UNIT_RANGE),
        control_label=label,
        control=control[0],
        requirements=(appears(fits), gain) if kind in ("shape", "calendar") else (gain,),
        n_samples=task.n_samples,
    )


def claims(task: Measurements) -> Iterator[Claim]:
    if task.overrides_prior:
        return
    name, entry, fits = task.name, task.entry, task.fits()
    appears = f"{name} appears in {plane_label(task.components)}"
    pooled = ", pooled over draws" if task.pool().over_draws else ""
    layout, heatmap = "layout", "heatmap"
    yield fit_claim(task, "shape", f"The shape of {appears}{pooled}", layout, fits, "shuffled", task.fits("control"))
    if pooled:
        share = share_of_draws(task)
        yield Claim(
            id="single_draws",
            text=f"The shape of {appears} in most single draws",
            figure=layout,
            measure=f"share of draws with fit > {FIT_BAR}",
            value=share,
            control_label="shuffled",
            control=share_of_draws(task, "control").value,
            requirements=(Requirement("share of draws", share, 0.5),),
            n_samples=task.n_samples,
        )
    if len(entry.layers) > 1:
        first = task.held_out(fit_in(task.graph, task.components), layers=np.zeros(2, dtype=int))
        text = f"The shape of {name} sharpens with depth"
        yield fit_claim(task, "depth", text, heatmap, fits, f"fit at layer {entry.layers[0]}", first)
    if len(entry.contexts) > 1:
        text, label = f"The shape of {name} sharpens with context", f"fit at {entry.contexts[0]} words"
        end, start = task.fits(window=LATE_MATCH), task.fits(window=EARLIEST)
        yield fit_claim(task, "context", text, heatmap, end, label, start)


def share_of_draws(task: Measurements, condition: str = "task") -> Estimate:
    fits = task.single_fits(condition)
    fits = fits[np.isfinite(fits)]
    if not len(fits):
        return Estimate(np.nan)
    test = stats.binomtest(int((fits > FIT_BAR).sum()), len(fits))
    return Estimate(test.statistic, *test.proportion_ci())
