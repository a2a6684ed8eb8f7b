"""Checks and normal forms that all metrics share."""

from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from icgeom.arrays import as_float, as_rows, batch_note
from icgeom.errors import InputError
from icgeom.graphs import Graph

# A list, a NumPy array or a torch tensor.
Points: TypeAlias = Float[Any, "*batch n d"]
# A float where there are no batch axes, else a NumPy array.
PerBatch: TypeAlias = Float[Any, "*batch"]

EPSILON = float(np.finfo(np.float64).eps)
_LARGEST = 1e150


def per_batch(values: Any) -> PerBatch:
    """A plain float where there are no batch axes, and otherwise the array."""
    return float(values) if np.ndim(values) == 0 else values


def refuse_where(fault: Any, message: str) -> None:
    """Raise if any batch entry is at fault. `{where}` in the message becomes its index."""
    if np.any(fault):
        raise InputError(message.replace("{where}", batch_note(np.argwhere(fault)[0])))


def check_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise InputError(
            f"Expected a graph from icgeom.graphs, not {type(graph).__name__}. "
            "Convert it with graphs.from_networkx, graphs.from_adjacency or graphs.parse."
        )


def check_rows(array: Float[np.ndarray, "*batch n d"], what: str, graph: Graph | None) -> None:
    """There must be three rows or more, one for each node of `graph`, with values that can be squared."""
    n = array.shape[-2]
    if n < 3:
        raise InputError(f"A shape needs at least three points, but there are only {n} rows in the {what}.")
    if graph is not None and n != graph.n_nodes:
        raise InputError(
            f"There are {n} rows in the {what}, but the graph {graph.name} has {graph.n_nodes} nodes. "
            "Give one row for each node, in node order."
        )
    refuse_where(
        np.abs(array).max(axis=(-2, -1)) > _LARGEST,
        f"Values of the {what}{{where}} exceed {_LARGEST:g}, too large to square. Scale them down.",
    )


def centered(points: Points, what: str, graph: Graph | None = None) -> Float[np.ndarray, "*batch n d"]:
    """Three or more finite points that do not all coincide, less their mean."""
    array = as_rows(points, what)
    check_rows(array, what, graph)
    # Taking off one of the points first removes a large offset without rounding.
    origin = array[..., :1, :]
    shifted = array - origin
    within_rounding = np.abs(shifted) <= 2 * EPSILON * np.abs(origin)
    refuse_where(
        within_rounding.all(axis=(-2, -1)),
        f"All points of the {what}{{where}} are identical, so they have no shape.",
    )
    return shifted - shifted.mean(axis=-2, keepdims=True)


def unit_norm(points: Float[np.ndarray, "*batch n d"]) -> Float[np.ndarray, "*batch n d"]:
    """The points, scaled so that their squares sum to 1."""
    # Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    points = points / np.abs(points).max(axis=(-2, -1), keepdims=True)
    return points / np.linalg.norm(points, axis=(-2, -1), keepdims=True)


def on_graph(layout: Points, graph: Graph) -> Float[np.ndarray, "*batch n d"]:
    """A centred layout with one row for each node."""
    check_graph(graph)
    return centered(layout, "layout", graph)


def as_samples(values: Any, what: str, least: int) -> Float[np.ndarray, " sample *batch"]:
    """Finite values with one prompt or draw in each row."""
    array = as_float(values, what)
    if array.ndim == 0 or len(array) < least or array.size == 0:
        raise InputError(f"The {what} need at least {least} samples along axis 0, but have shape {list(array.shape)}.")
    as_rows(array.reshape(len(array), -1), what)  # Its error names the sample that is not finite.
    return array
