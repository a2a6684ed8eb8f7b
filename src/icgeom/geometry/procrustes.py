"""Comparing a layout with a graph's positions, up to shift, scale, rotation and reflection."""

import numpy as np
from jaxtyping import Float

from icgeom.geometry.points import PerBatch, Points, centered, on_graph, unit_norm
from icgeom.geometry.scorers import Orders, Scorer, observed, scored_by
from icgeom.graphs import Graph


def _fit_scorer(layout: Points, graph: Graph) -> Scorer:
    points = unit_norm(on_graph(layout, graph))
    target = unit_norm(centered(graph.positions, "graph's positions"))
    *batch, n, k = points.shape
    columns = points.swapaxes(-1, -2).reshape(-1, n)

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        # Moving the positions in place of the points lets one matrix product serve the whole batch.
        moved = target[np.argsort(orders, axis=-1).T].swapaxes(-1, -2).reshape(n, -1)
        cross = (columns @ moved).reshape(*batch, k, -1, len(orders))
        return np.minimum(_squared_nuclear_norm(np.moveaxis(cross, -1, -3)), 1.0)

    return score


def _squared_nuclear_norm(matrix: Float[np.ndarray, "*batch k m"]) -> Float[np.ndarray, "*batch"]:
    if matrix.shape[-2:] != (2, 2):
        return np.linalg.svd(matrix, compute_uv=False).sum(axis=-1) ** 2
    # In the plane (σ₁ + σ₂)² = ‖M‖² + 2 |det M|, which spares an SVD for each permutation.
    a, b, c, d = (matrix[..., row, column] for row in (0, 1) for column in (0, 1))
    return a * a + b * b + c * c + d * d + 2 * np.abs(a * d - b * c)


@scored_by(_fit_scorer)
def procrustes_fit(layout: Points, graph: Graph) -> PerBatch:
    """The share of a layout's variance that the graph's positions explain, after the best similarity map.

    Formula: (Σ σᵢ(XᵀY))², where the layout X and the positions Y are centred and have unit Frobenius norm.
    If they differ in dimension, the narrower is padded with zeros.
    Range: 0 to 1, and 1 for the same shape. Random layouts average 0.10 on a 4×4 grid and 0.25 on a 7-ring.
    Source: 1 − the disparity of `scipy.spatial.procrustes`.

    Args:
        layout: [..., node, k], such as `pca(means).layout(1, 2)`.
        graph: The graph whose node i is row i.

    Returns:
        The fit, [...].

    Raises:
        ValueError: If the rows do not match the nodes, are not finite, or are all identical.

    >>> from icgeom import graphs
    >>> ring = graphs.ring(10)
    >>> round(procrustes_fit(3 * ring.positions[:, ::-1] + 1, ring), 2)  # scaled, mirrored and shifted
    1.0
    """
    return observed(_fit_scorer(layout, graph), graph)


def align(layout: Points, graph: Graph) -> Float[np.ndarray, "*batch n d"]:
    """The layout, turned or mirrored onto the graph's centred positions, and scaled to their size.

    The result keeps the layout's shape and dimension, so every metric gives the same value for it. Positions
    with more dimensions than the layout are reduced to their leading principal axes.

    Args:
        layout: [..., node, k], such as `pca(means).layout(1, 2)`.
        graph: The graph whose node i is row i.

    Returns:
        [..., node, k], centred.

    Raises:
        ValueError: If the rows do not match the nodes, are not finite, or are all identical.
    """
    points = unit_norm(on_graph(layout, graph))
    target = centered(graph.positions, "graph's positions")
    missing = points.shape[-1] - target.shape[-1]
    if missing < 0:
        target = target @ np.linalg.svd(target, full_matrices=False)[2][: points.shape[-1]].T
    target = np.pad(target, [(0, 0), (0, points.shape[-1] - target.shape[-1])])
    left, _, right = np.linalg.svd(points.swapaxes(-1, -2) @ target)
    return points @ left @ right * np.linalg.norm(target)
