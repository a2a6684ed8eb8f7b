"""Node means in two halves, some of them missing: the form that shares and squared distances start from."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from icgeom.arrays import as_float, as_rows
from icgeom.errors import InputError
from icgeom.geometry.points import Points, check_graph, check_rows, refuse_where
from icgeom.graphs import Graph

# Which nodes are not missing.
Kept = Bool[np.ndarray, "*batch n"]


@dataclass(frozen=True, eq=False)
class Halves:
    """The means A and B of two halves, centred on the kept nodes and zero on the others.

    Means that were not split are both halves at once.
    """

    first: Float[np.ndarray, "*batch n d"]
    second: Float[np.ndarray, "*batch n d"]
    kept: Kept

    def at(self, index: tuple[int, ...]) -> "Halves":
        """One entry of the batch."""
        return Halves(self.first[index], self.second[index], self.kept[index])

    @property
    def gram(self) -> Float[np.ndarray, "*batch n n"]:
        """G = (ABᵀ + BAᵀ) / 2."""
        product = self.first @ self.second.mT
        return (product + product.mT) / 2

    @property
    def trace(self) -> Float[np.ndarray, "*batch"]:
        """tr(G), or NaN where the halves have no variance in common."""
        total = inner(self.first, self.second)
        rounding = 1e-12 * np.sqrt(inner(self.first, self.first)) * np.sqrt(inner(self.second, self.second))
        return np.where(total > rounding, total, np.nan)

    def over_trace(
        self, parts: Float[np.ndarray, "*batch k"], *, strict: bool, what: str
    ) -> Float[np.ndarray, "*batch k"]:
        """Parts of the variance as shares of it. With `strict`, a trace that is NaN is an error."""
        trace = self.trace
        refuse_where(
            strict & np.isnan(trace),
            f"The {what}{{where}} are identical, or their halves have no variance in common. Use more samples.",
        )
        return parts / trace[..., None]

    def squared_distances(self) -> Float[np.ndarray, "*batch n n"]:
        """Those of G, in units of their mean over the pairs. NaN for a missing node."""
        gram = self.gram
        squared_lengths = np.diagonal(gram, axis1=-2, axis2=-1)
        squared = squared_lengths[..., :, None] + squared_lengths[..., None, :] - 2 * gram
        mean = 2 * self.trace / np.maximum(self.kept.sum(axis=-1) - 1, 1)
        return np.where(kept_pairs(self.kept), squared / mean[..., None, None], np.nan)


def inner(first: Float[np.ndarray, "*batch n d"], second: Float[np.ndarray, "*batch n d"]) -> np.ndarray:
    """tr(first secondᵀ), without that product."""
    return np.einsum("...nd,...nd->...", first, second)


def kept_pairs(kept: Kept) -> Bool[np.ndarray, "*batch n n"]:
    """Whether both nodes of a pair are kept."""
    return kept[..., :, None] & kept[..., None, :]


def centered_on(rows: Float[np.ndarray, "*batch n d"], kept: Kept) -> Float[np.ndarray, "*batch n d"]:
    """Centred on the kept rows, with zeros for the others."""
    mask = kept[..., None]
    rows = np.where(mask, rows, 0.0)
    rows -= rows.sum(axis=-2, keepdims=True) / np.maximum(mask.sum(axis=-2, keepdims=True), 1)
    rows *= mask
    return rows


def as_halves(means: Points, halves: bool, graph: Graph | None = None) -> Halves:
    """A caller's means, checked and centred. With `halves` they are [..., 2, node, d]. A row of NaN is missing."""
    array, kept = _checked(means, halves, "means", graph)
    return _centered_halves(array, kept)


def paired_halves(task: Points, control: Points, halves: bool, graph: Graph) -> tuple[Halves, Halves]:
    """A task and its control, each on the nodes that both have."""
    check_graph(graph)
    task_means, in_task = _checked(task, halves, "task's means", graph)
    control_means, in_control = _checked(control, halves, "control's means", graph)
    if in_task.shape != in_control.shape:
        raise InputError(
            f"The task has batch axes {list(in_task.shape[:-1])}, but the control has {list(in_control.shape[:-1])}."
        )
    in_both = in_task & in_control
    return _centered_halves(task_means, in_both), _centered_halves(control_means, in_both)


def _checked(
    means: Points, halves: bool, what: str, graph: Graph | None
) -> tuple[Float[np.ndarray, "*batch half n d"], Kept]:
    """The means with an axis of one or two halves and zeros for missing rows, and the nodes that every half has."""
    array = as_float(means, what)
    if halves and array.shape[-3:-2] != (2,):
        raise InputError(f"With halves=True the {what} need shape [..., 2, node, d], not {list(array.shape)}.")
    missing = np.asarray(np.isnan(array).all(axis=-1, keepdims=True))
    array = as_rows(np.where(missing, 0.0, array), what)
    check_rows(array, what, graph)
    if not halves:
        array = array[..., None, :, :]
        missing = missing[..., None, :, :]
    return array, np.asarray(~missing.any(axis=(-3, -1)))


def _centered_halves(array: Float[np.ndarray, "*batch half n d"], kept: Kept) -> Halves:
    # Taking off one of the points first removes a large offset without rounding.
    first_kept = kept.argmax(axis=-1)
    origin = np.take_along_axis(array, first_kept[..., None, None, None], axis=-2)
    points = centered_on(array - origin, kept[..., None, :])
    return Halves(first=points[..., 0, :, :], second=points[..., -1, :, :], kept=kept)
