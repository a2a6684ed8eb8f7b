"""Whether a grid's corners are drawn inwards, and how often they are visited."""

import numpy as np
from jaxtyping import Bool, Float

from icgeom import geometry
from icgeom._analysis.estimates import Replicates
from icgeom._analysis.measures import Grams, Values, View
from icgeom._analysis.task import TaskResult
from icgeom.graphs import Graph


def corners(task: TaskResult) -> Bool[np.ndarray, " node"]:
    is_two_way_grid = task.family == "grid" and task.graph.degrees.max() == 4
    return (task.graph.degrees == 2) & is_two_way_grid


def collapse(view: View, corner: Bool[np.ndarray, " node"]) -> Values:
    """1 − how far out the corners reach, relative to the other nodes. A true grid gives 0.

    Reach is measured along each node's true direction, so noise alone does not look like collapse.
    """
    positions = view.graph.positions - view.graph.positions.mean(axis=0)
    along = (view.aligned[..., : positions.shape[1]] * positions).sum(axis=-1)

    def reach(nodes: Bool[np.ndarray, " node"]) -> Values:
        return along[..., nodes].sum(axis=-1) / (positions[nodes] ** 2).sum()

    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 - reach(corner) / reach(~corner)


def collapses(task: TaskResult, condition: str = "task") -> Replicates:
    def statistic(grams: Grams) -> Values:
        return collapse(View.of(grams, task.graph, task.components), corners(task))

    return task.held_out(statistic, condition)


def spectral_collapse(graph: Graph, corner: Bool[np.ndarray, " node"]) -> float:
    """The collapse of the Laplacian's own layout, which knows nothing of visits."""
    return geometry.spectral_ceiling(lambda layout, _: collapse(View(layout, graph, (1, 2)), corner), graph)


def visits(task: TaskResult, condition: str = "task") -> Float[np.ndarray, "prompt node"]:
    counts = [np.bincount(nodes, minlength=task.graph.n_nodes) for nodes in task.behaviour(condition).nodes]
    return np.array(counts, dtype=float)
