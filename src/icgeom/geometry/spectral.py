"""Metrics that compare points with the harmonics of a graph: the eigenspaces of its Laplacian."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from icgeom.errors import InputError
from icgeom.geometry.points import Points, on_graph, refuse_where, unit_norm
from icgeom.graphs import Graph


@dataclass(frozen=True, eq=False)
class EigenspaceVariance:
    """Variance by eigenspace, smoothest first. Index 0 is the first harmonic, not the constant vector.

    Attributes:
        eigenvalues: [eigenspace], of the Laplacian.
        dimensions: [eigenspace].
        variance: [..., eigenspace]. It sums to the total variance.
        share: [..., eigenspace]. It sums to 1.
    """

    eigenvalues: Float[np.ndarray, " eigenspace"]
    dimensions: Int[np.ndarray, " eigenspace"]
    variance: Float[np.ndarray, "*batch eigenspace"]
    share: Float[np.ndarray, "*batch eigenspace"]


def eigenspace_variance(points: Points, graph: Graph) -> EigenspaceVariance:
    """The variance of the points in each eigenspace of the Laplacian L = D − A.

    Formula: ‖UᵀX‖² / (n − 1) for the centred points X and an orthonormal basis U of the eigenspace. These sum
    to the total variance, and `share` divides by it. Pass all dimensions, not a plane.
    Range: a share lies between 0 and 1, and chance is the eigenspace's dimension / (n − 1).
    Source: the power spectrum of the graph Fourier transform.

    Args:
        points: [..., node, d], with all dimensions.
        graph: The graph whose node i is row i.

    Returns:
        Each eigenspace's variance and share, [..., eigenspace], with its eigenvalue and dimension.

    Raises:
        ValueError: If the rows do not match the nodes, are not finite, or are all identical.

    >>> from icgeom import graphs
    >>> ring = graphs.ring(10)
    >>> eigenspace_variance(ring.positions, ring).share.round(2).tolist()
    [1.0, 0.0, 0.0, 0.0, 0.0]
    """
    signal = on_graph(points, graph)
    spectrum = graph._spectrum
    power = ((spectrum.vectors.T @ unit_norm(signal)) ** 2).sum(axis=-1)
    share = np.add.reduceat(power, spectrum.starts, axis=-1)
    total = (signal**2).sum(axis=(-2, -1))[..., None] / (graph.n_nodes - 1)
    return EigenspaceVariance(spectrum.eigenvalues.copy(), spectrum.dimensions.copy(), share * total, share)


def principal_angles(layout: Points, graph: Graph) -> Float[np.ndarray, "*batch d"]:
    """The angles, in radians and ascending, between a layout's d axes and the graph's spectral embedding.

    Formula: arccos σᵢ(QᵀU). Q is an orthonormal basis of the centred layout's columns. U holds the d
    smoothest non-constant eigenvectors of the Laplacian, and any more that share the last one's eigenvalue.
    Range: 0 (the same subspace) to π/2. Unlike the Procrustes fit, the angles ignore stretching and shear.
    Source: Björck and Golub's principal angles, as in `scipy.linalg.subspace_angles`.

    Args:
        layout: [..., node, d], with d below the number of nodes.
        graph: The graph whose node i is row i.

    Returns:
        The angles, [..., d].

    Raises:
        ValueError: If the rows do not match the nodes, are not finite, or are all identical, or the layout spans
            fewer than d dimensions.
    """
    points = unit_norm(on_graph(layout, graph))
    d = points.shape[-1]
    if d >= graph.n_nodes:
        raise InputError(f"Principal angles need a few components, not {d} dimensions. Use pca().layout().")
    basis, singular, _ = np.linalg.svd(points, full_matrices=False)
    refuse_where(
        singular[..., -1] < 1e-12,
        f"The layout{{where}} spans fewer than its {d} dimensions. Use fewer components.",
    )
    harmonics = graph._spectrum.embedding(d)
    inside = harmonics.T @ basis
    # A cosine alone cannot resolve angles near 0, nor a sine those near π/2.
    cosines = np.linalg.svd(inside, compute_uv=False)
    sines = np.linalg.svd(basis - harmonics @ inside, compute_uv=False)
    return np.arctan2(sines[..., ::-1], cosines)
