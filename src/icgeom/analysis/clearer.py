"""Layers are chosen by the gain, which is not always where the picture is clearest."""

from typing import TYPE_CHECKING

import numpy as np

from icgeom.analysis.estimates import UNIT_RANGE, Estimate, number
from icgeom.analysis.pooling import Layers
from icgeom.analysis.shares import best_of
from icgeom.views import Leading, View

if TYPE_CHECKING:
    from icgeom.analysis.measurements import Measurements

# A picture is clearer if its fit is higher by this much, and is high enough for the graph to be seen at all.
_LEAST_RISE = 0.1
_LEAST_FIT = 0.5
# Samples are dealt to at most this many groups, since each group costs a picture at every layer.
_MOST_GROUPS = 6


def _chosen_by_fit(task: "Measurements") -> Layers:
    """For each sample, the layer at which the samples outside its group have the best pooled fit."""
    pool = task.pool()
    n_groups = min(pool.n_samples, _MOST_GROUPS)
    fits = []
    for layers in task._layer_batches:
        leading = Leading.of(pool._grams_without_each_group(-1, layers, n_groups), max(task.components))
        fits.append(View(leading, task.graph, task.components).fit.reshape(n_groups, -1))
    choices = best_of(np.nan_to_num(np.hstack(fits), nan=-np.inf))
    return np.resize(choices, pool.n_samples)


def clearer_picture(task: "Measurements") -> str:
    """A sentence on the layer that other samples would choose by its fit, if its picture is clearer. Or else ""."""
    # Against a prior, the clearest picture is often the prior's own, with nothing taught.
    if task.pool().n_samples < 2 or task.overrides_prior:
        return ""
    fit_to_beat = np.fmax(task.fit().value + _LEAST_RISE, _LEAST_FIT)
    if fit_to_beat >= 1:
        return ""

    layers = _chosen_by_fit(task)
    fit = Estimate.jackknife(task.fits(layers=layers), UNIT_RANGE)
    if not fit.value > fit_to_beat:
        return ""
    commonest = task.entry.layers[np.bincount(layers).argmax()]
    choose = "mostly choose" if np.ptp(layers) else "choose"
    control = task.fits("control", layers=layers)[0]
    return (
        f"Going by the fit and not the gain, other samples would {choose} layer {commonest}, where the picture is "
        f"clearer: its fit is {fit}, against {number(control)} with shuffled words."
    )
