"""Principal components of node means, for one draw of words or pooled over many."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom.arrays import as_rows
from icgeom.errors import InputError, check_whole
from icgeom.geometry.points import EPSILON, Points, centered, refuse_where, unit_norm
from icgeom.graphs.spectrum import leading_signs


@dataclass(frozen=True, eq=False)
class PCA:
    """Principal components, largest first, each signed so that its largest score is positive.

    `scores @ directions + mean[..., None, :]` gives the points back. A PCA of a Gram matrix has neither
    directions nor a mean. A component that holds nothing but rounding error has scores of exactly zero.

    Attributes:
        scores: [..., node, component].
        explained_variance_ratio: [..., component]. It sums to 1.
        directions: [..., component, d], orthonormal rows, or None.
        mean: [..., d], or None.
    """

    scores: Float[np.ndarray, "*batch n rank"]
    explained_variance_ratio: Float[np.ndarray, "*batch rank"]
    directions: Float[np.ndarray, "*batch rank d"] | None = None
    mean: Float[np.ndarray, "*batch d"] | None = None

    def layout(self, *components: int) -> Float[np.ndarray, "*batch n component"]:
        """The scores on some components.

        Args:
            components: Numbered from 1. The default is `layout(1, 2)`.

        Returns:
            [..., node, component], in the order asked for.

        Raises:
            ValueError: If a component does not exist or is repeated.
        """
        components = components or (1, 2)
        rank = self.scores.shape[-1]
        for component in components:
            check_whole("Components are numbered from 1: each", component, least=1)
            if component > rank:
                raise InputError(f"There is no component {component}: these points have only {rank}.")
        if len(set(components)) < len(components):
            raise InputError(f"The components {components} must all differ.")
        return self.scores[..., [component - 1 for component in components]]


def pca(means: Points) -> PCA:
    """The min(n − 1, d) principal components of n points, from the SVD of the centred points.

    Args:
        means: [..., node, d].

    Returns:
        A `PCA` for all batch entries at once.

    Raises:
        ValueError: If there are fewer than three points, or they are not finite or all identical.

    >>> pca([[2, 0], [-2, 0], [0, 1], [0, -1]]).explained_variance_ratio.round(2).tolist()
    [0.8, 0.2]
    """
    array = as_rows(means, "means")
    points = centered(array, "means")
    n, d = points.shape[-2:]
    rank = min(n - 1, d)
    left, singular, right = np.linalg.svd(points, full_matrices=False)
    left = left[..., :rank]
    singular = singular[..., :rank]
    right = right[..., :rank, :]

    rounding = max(n, d) * EPSILON * singular[..., :1]
    singular = np.where(singular > rounding, singular, 0)
    signs = leading_signs(left)
    return PCA(
        scores=left * signs * singular[..., None, :],
        explained_variance_ratio=_variance_ratio(singular),
        directions=right * signs.mT,
        mean=array.mean(axis=-2),
    )


def gram(means: Points, normalize: bool = True) -> Float[np.ndarray, "*batch n n"]:
    """The inner products X Xᵀ of the centred points X.

    Args:
        means: [..., node, d].
        normalize: If true, they are divided by their trace.

    Returns:
        [..., node, node].

    Raises:
        ValueError: If there are fewer than three points, or they are not finite or all identical.
    """
    points = centered(means, "means")
    if normalize:
        points = unit_norm(points)
    return points @ points.mT


def pca_from_gram(gram: Float[Any, "*batch n n"]) -> PCA:
    """The principal components of points that are known only by their inner products.

    Args:
        gram: [..., node, node], centred or not.

    Returns:
        A `PCA` of n − 1 components, with no directions and no mean.

    Raises:
        ValueError: If the matrix is not square, finite and symmetric, or has clearly negative eigenvalues.
    """
    matrix = as_rows(gram, "Gram matrix")
    n = matrix.shape[-1]
    if matrix.shape[-2] != n:
        raise InputError(f"A Gram matrix must be square, but this one has shape {list(matrix.shape)}.")
    asymmetry = np.abs(matrix - matrix.mT).max(axis=(-2, -1))
    largest = np.abs(matrix).max(axis=(-2, -1))
    refuse_where(asymmetry > 1e-4 * largest, "The Gram matrix{where} is not symmetric.")

    columns_centered = centered(matrix, "Gram matrix")
    both_centered = columns_centered - columns_centered.mean(axis=-1, keepdims=True)
    values, vectors = np.linalg.eigh(both_centered)
    # The margin lets through a matrix that was stored in a short float type.
    refuse_where(
        (values[..., -1] <= 0) | (values[..., 0] < -1e-2 * values[..., -1]),
        "The Gram matrix{where} has negative eigenvalues, so it does not hold inner products.",
    )

    # Largest first, and without the least, since n centred points span at most n − 1 dimensions.
    values = values[..., :0:-1]
    vectors = vectors[..., :0:-1]
    rounding = 4 * n * EPSILON * values[..., :1]
    singular = np.sqrt(np.where(values > rounding, values, 0))
    return PCA(
        scores=vectors * leading_signs(vectors) * singular[..., None, :],
        explained_variance_ratio=_variance_ratio(singular),
    )


def pooled_pca(means: Float[Any, "draw *batch n d"]) -> PCA:
    """The principal components of the mean over draws of each draw's normalised Gram matrix.

    Draws with different words write the graph in different directions, so their vectors would cancel in a
    mean. Their inner products do not.

    Args:
        means: [draw, ..., node, d].

    Returns:
        A `PCA` with scores [..., node, n − 1], and no directions and no mean.

    Raises:
        ValueError: As `pca` does for any draw, or if there is no axis of draws.

    >>> draws = np.random.default_rng(0).normal(size=(12, 16, 64))
    >>> pooled_pca(draws).layout(1, 2).shape
    (16, 2)
    """
    grams = gram(means)
    if grams.ndim < 3:
        raise InputError("Pooling needs means of shape [draw, ..., node, d]. For one draw, use pca().")
    return pca_from_gram(grams.mean(axis=0))


def _variance_ratio(singular: Float[np.ndarray, "*batch rank"]) -> Float[np.ndarray, "*batch rank"]:
    variance = (singular / singular[..., :1]) ** 2
    return variance / variance.sum(axis=-1, keepdims=True)
