"""Node means in two halves, some of them missing: the form that shares and squared distances start from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from icgeom.arrays import as_float, as_rows
from icgeom.errors import InputError
from icgeom.geometry.points import Points, check_graph, check_rows, refuse_where
from icgeom.graphs import Graph

Kept = Bool[np.ndarray, "*batch n"]


class Halves(NamedTuple):
    """A and B, centred on the kept nodes and zero on the others. Whole means are both halves at once."""

    first: Float[np.ndarray, "*batch n d"]
    second: Float[np.ndarray, "*batch n d"]
    kept: Kept

    @property
    def trace(self) -> Float[np.ndarray, "*batch"]:
        """tr(G), or NaN where the halves have no variance in common."""
        total = inner(self.first, self.second)
        rounding = 1e-12 * np.sqrt(inner(self.first, self.first)) * np.sqrt(inner(self.second, self.second))
        return np.where(total > rounding, total, np.nan)

    def over_trace(self, parts: Float[np.ndarray, "*batch k"], strict: bool, what: str) -> np.ndarray:
        trace = self.trace
        cause = f"The {what}{{where}} are identical, or their halves have no variance in common. Use more samples."
        refuse_where(strict & np.isnan(trace), cause)
        return parts / trace[..., None]

    @property
    def gram(self) -> Float[np.ndarray, "*batch n n"]:
        product = self.first @ self.second.mT
        return (product + product.mT) / 2


def inner(first: Float[np.ndarray, "*batch n d"], second: Float[np.ndarray, "*batch n d"]) -> np.ndarray:
    return np.einsum("...nd,...nd->...", first, second)


def centered_on(rows: Float[np.ndarray, "*batch n d"], kept: Kept) -> Float[np.ndarray, "*batch n d"]:
    """Centred on the kept rows, with zeros for the others."""
    mask = kept[..., None]
    rows = np.where(mask, rows, 0.0)
    rows -= rows.sum(axis=-2, keepdims=True) / np.maximum(mask.sum(axis=-2, keepdims=True), 1)
    rows *= mask
    return rows


def as_halves(means: Points, halves: bool, graph: Graph | None = None) -> Halves:
    return _on(*_checked(means, halves, "means", graph))


def paired_halves(task: Points, control: Points, halves: bool, graph: Graph) -> tuple[Halves, Halves]:
    """A task and its control, each on the nodes that both have."""
    check_graph(graph)
    ours, in_task = _checked(task, halves, "task's means", graph)
    theirs, in_control = _checked(control, halves, "control's means", graph)
    if in_task.shape != in_control.shape:
        raise InputError(
            f"The task has batch axes {list(in_task.shape[:-1])}, but the control has {list(in_control.shape[:-1])}."
        )
    return _on(ours, in_task & in_control), _on(theirs, in_task & in_control)


def _checked(
    means: Points, halves: bool, what: str, graph: Graph | None
) -> tuple[Float[np.ndarray, "*batch half n d"], Kept]:
    array = as_float(means, what)
    if halves and array.shape[-3:-2] != (2,):
        raise InputError(f"With halves=True the {what} need shape [..., 2, node, d], not {list(array.shape)}.")
    missing = np.asarray(np.isnan(array).all(axis=-1, keepdims=True))
    array = as_rows(np.where(missing, 0.0, array), what)
    check_rows(array, what, graph)
    if not halves:
        array, missing = array[..., None, :, :], missing[..., None, :, :]
    return array, np.asarray(~missing.any(axis=(-3, -1)))


def _on(array: Float[np.ndarray, "*batch half n d"], kept: Kept) -> Halves:
    # Taking off one of the points first removes a large offset without rounding.
    origin = np.take_along_axis(array, kept.argmax(axis=-1)[..., None, None, None], axis=-2)
    points = centered_on(array - origin, kept[..., None, :])
    return Halves(points[..., 0, :, :], points[..., -1, :, :], kept)
