"""Distances between all pairs of points, and their ranks and correlations."""

import numpy as np
from jaxtyping import Float, Int

from icgeom.geometry._points import refuse_where

# Distances closer than this share of the largest are ties. Otherwise turning a lattice would rank its equal
# distances by their rounding errors.
_TIE = 1e-9


def distance_matrix(points: Float[np.ndarray, "*batch n d"]) -> Float[np.ndarray, "*batch n n"]:
    n, d = points.shape[-2:]
    if d > n:
        points = np.swapaxes(np.linalg.qr(points.swapaxes(-1, -2), mode="r"), -1, -2)
    # Differences keep small distances exact, as inner products would not. One axis at a time bounds memory.
    squared = np.zeros((*points.shape[:-1], n))
    for axis in np.moveaxis(points, -1, 0):
        squared += (axis[..., :, None] - axis[..., None, :]) ** 2
    return np.sqrt(squared, out=squared)


def upper_triangle(matrix: Float[np.ndarray, "*batch n n"]) -> Float[np.ndarray, "*batch pair"]:
    first, second = np.triu_indices(matrix.shape[-1], k=1)
    return matrix[..., first, second]


def smaller_and_tied(
    values: Float[np.ndarray, "*batch m"],
) -> tuple[Int[np.ndarray, "*batch m"], Int[np.ndarray, "*batch m"]]:
    """For each value, how many along the last axis are smaller, and how many tie, itself included."""
    m = values.shape[-1]
    order = np.argsort(values, axis=-1)
    ascending = np.take_along_axis(values, order, axis=-1)
    opens = np.diff(ascending, axis=-1, prepend=-np.inf) > _TIE * ascending[..., -1:]
    closes = np.roll(opens, -1, axis=-1)
    start = np.maximum.accumulate(np.where(opens, np.arange(m), 0), axis=-1)
    stop = np.minimum.accumulate(np.where(closes, np.arange(1, m + 1), m)[..., ::-1], axis=-1)[..., ::-1]
    smaller, tied = np.empty_like(order), np.empty_like(order)
    np.put_along_axis(smaller, order, start, axis=-1)
    np.put_along_axis(tied, order, stop - start, axis=-1)
    return smaller, tied


def average_ranks(values: Float[np.ndarray, "*batch m"]) -> Float[np.ndarray, "*batch m"]:
    smaller, tied = smaller_and_tied(values)
    return smaller + (tied + 1) / 2


def standardized(distances: Float[np.ndarray, "*batch pair"]) -> Float[np.ndarray, "*batch pair"]:
    """Centred and of unit length, so that an inner product is a Pearson correlation."""
    refuse_where(
        np.ptp(distances, axis=-1) <= _TIE * distances.max(axis=-1),
        "All points{where} are equally far apart, so their distances have no variance to correlate.",
    )
    deviations = distances - distances.mean(axis=-1, keepdims=True)
    return deviations / np.linalg.norm(deviations, axis=-1, keepdims=True)
