"""The fit at every context, layer and plane."""

import itertools

import numpy as np
import xarray as xr

from icgeom import geometry
from icgeom.analysis.measurements import COMPONENTS_SEARCHED, EARLIEST, Measurements
from icgeom.graphs import Graph
from icgeom.views import View, plane_name

_PERMUTATIONS_PER_CELL = 999


def metric_arrays(task: Measurements) -> xr.Dataset:
    """Every context × layer × pair of components, on all samples, with no correction for searching."""
    every = slice(None)
    numbers = range(1, min(task.graph.n_nodes - 1, COMPONENTS_SEARCHED) + 1)
    planes = list(dict.fromkeys([*itertools.combinations(numbers, 2), tuple(task.components)]))
    scores, control = task.view("task", every, slice(EARLIEST, None)).leading, task.view("control", every).leading
    views = [View(scores, task.graph, plane) for plane in planes]

    def p_values(layouts: np.ndarray, graph: Graph) -> np.ndarray:
        test = geometry.permutation_test(
            geometry.procrustes_fit,
            layouts,
            graph,
            seed=task.entry.seed,
            n_permutations=_PERMUTATIONS_PER_CELL,
        )
        return np.asarray(test.p_value)

    axes, behaviour = ("plane", "context", "layer"), task.behaviour()
    return xr.Dataset(
        {
            "procrustes_fit": (axes, np.stack([view.fit for view in views])),
            "neighbor_distance_correlation": (axes, np.stack([view.correlation for view in views])),
            "p_value": (axes, np.stack([view.measure(p_values) for view in views])),
            "explained_variance": (axes, np.stack([view.explained.sum(axis=-1) for view in views])),
            "control_procrustes_fit": (
                ("plane", "layer"),
                np.stack([View(control, task.graph, plane).fit for plane in planes]),
            ),
            "accuracy": (("prompt", "words_read"), behaviour.accuracy),
            "control_accuracy": (("prompt", "words_read"), task.behaviour("control").accuracy),
        },
        coords={
            "plane": [plane_name(plane) for plane in planes],
            "context": task.entry.contexts,
            "layer": task.entry.layers,
            "words_read": behaviour.places + 1,
        },
    )
