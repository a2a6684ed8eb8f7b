"""Distances between all pairs of points, and their ranks and correlations."""

import numpy as np
from jaxtyping import Float

from icgeom.geometry.points import refuse_where

# Distances closer than this share of the largest are ties. Otherwise turning a lattice would rank its equal
# distances by their rounding errors.
_TIE = 1e-9


def distance_matrix(points: Float[np.ndarray, "*batch n d"]) -> Float[np.ndarray, "*batch n n"]:
    from scipy.spatial.distance import cdist

    # Differences keep small distances exact, as inner products would not.
    return np.vectorize(cdist, signature="(n,d),(n,d)->(n,n)")(points, points)


def upper_triangle(matrix: Float[np.ndarray, "*batch n n"]) -> Float[np.ndarray, "*batch pair"]:
    first, second = np.triu_indices(matrix.shape[-1], k=1)
    return matrix[..., first, second]


def ranks(values: Float[np.ndarray, "*batch m"], method: str = "average") -> Float[np.ndarray, "*batch m"]:
    """As `scipy.stats.rankdata` along the last axis, but values that differ only by rounding tie."""
    from scipy.stats import rankdata

    order = np.argsort(values, axis=-1)
    ascending = np.take_along_axis(values, order, axis=-1)
    rises = np.diff(ascending, axis=-1, prepend=-np.inf) > _TIE * ascending[..., -1:]
    levels = np.empty_like(order)
    np.put_along_axis(levels, order, rises.cumsum(axis=-1), axis=-1)
    return rankdata(levels, method, axis=-1)


def standardized(distances: Float[np.ndarray, "*batch pair"]) -> Float[np.ndarray, "*batch pair"]:
    """Centred and of unit length, so that an inner product is a Pearson correlation."""
    refuse_where(
        np.ptp(distances, axis=-1) <= _TIE * distances.max(axis=-1),
        "All points{where} are equally far apart, so their distances have no variance to correlate.",
    )
    deviations = distances - distances.mean(axis=-1, keepdims=True)
    return deviations / np.linalg.norm(deviations, axis=-1, keepdims=True)
