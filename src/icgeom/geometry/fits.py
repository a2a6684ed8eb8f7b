"""How well a layout, such as two principal components, draws a graph: by its positions, or by its harmonics."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Float, Int

from icgeom.errors import InputError, check_whole
from icgeom.geometry.components import PCA, pca
from icgeom.geometry.points import PerBatch, Points, centered, check_graph, on_graph, per_batch, refuse_where, unit_norm
from icgeom.geometry.scorers import Metric, Orders, Scorer, direction, node_of_each_row, observed, scored_by, scorer_for
from icgeom.graphs import Graph


def _fit_scorer(layout: Points, graph: Graph) -> Scorer:
    points = unit_norm(on_graph(layout, graph))
    target = unit_norm(centered(graph.positions, "graph's positions"))
    *batch, n, k = points.shape
    columns = points.mT.reshape(-1, n)

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        # Moving the positions in place of the points lets one matrix product serve the whole batch.
        moved = target[node_of_each_row(orders).T]  # [n, order, axis]
        products = columns @ moved.mT.reshape(n, -1)
        cross = products.reshape(*batch, k, -1, len(orders))
        cross_by_order = np.moveaxis(cross, -1, -3)  # XᵀY, [..., order, k, axis]
        return np.minimum(_squared_nuclear_norm(cross_by_order), 1.0)

    return score


def _squared_nuclear_norm(matrix: Float[np.ndarray, "*batch k m"]) -> Float[np.ndarray, "*batch"]:
    """The square of the sum of the singular values."""
    if matrix.shape[-2:] != (2, 2):
        return np.linalg.svd(matrix, compute_uv=False).sum(axis=-1) ** 2
    # In the plane (σ₁ + σ₂)² = ‖M‖² + 2 |det M|, which spares an SVD for each permutation.
    (a, b), (c, d) = np.moveaxis(matrix, (-2, -1), (0, 1))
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
    k = points.shape[-1]
    if target.shape[-1] > k:
        principal_axes = np.linalg.svd(target, full_matrices=False).Vh
        target = target @ principal_axes[:k].T
    target = np.pad(target, [(0, 0), (0, k - target.shape[-1])])
    left, _, right = np.linalg.svd(points.mT @ target)
    return points @ left @ right * np.linalg.norm(target)


@dataclass(frozen=True, eq=False)
class BestPlane:
    """The result of `best_plane`.

    Attributes:
        components: [..., 2]: the best pair, numbered from 1.
        score: Its score, [...].
        candidates: [..., plane, node, 2]: every layout that was tried.
    """

    components: Int[np.ndarray, "*batch 2"]
    score: PerBatch
    candidates: Float[np.ndarray, "*batch plane n 2"]


def best_plane(
    means: Points | PCA,
    graph: Graph,
    metric: Metric = procrustes_fit,
    *,
    n_components: int = 6,
    higher_is_better: bool | None = None,
) -> BestPlane:
    """Score every pair of the first `n_components` principal components, and keep the best.

    Formula: the best `metric(pca(means).layout(i, j), graph)` over i < j. `means` may be a finished PCA.
    Range: the metric's. A search raises chance, so test the result with
    `permutation_test(metric, result.candidates, graph, seed=0, search=True)`.
    Source: automates reading a second shape off later components, as with weekdays in PC3–4.

    Args:
        means: [..., node, d], or their `PCA`.
        graph: The graph whose node i is row i.
        metric: A function of a layout and a graph.
        n_components: How many components to pair, at least 2.
        higher_is_better: The default is a built-in metric's own direction, and true for any other.

    Returns:
        The best pair and its score for each batch entry, and all the layouts.

    Raises:
        ValueError: As `pca` and the metric do, or if the points have only one component.
    """
    check_whole("n_components", n_components, least=2)
    scores = means.scores if isinstance(means, PCA) else pca(means).scores
    if scores.shape[-1] < 2:
        raise InputError("A plane needs two components, but these points have only one.")

    # Components past the points' rank are all zero, and two of them make no layout.
    least_rank = int(scores.any(axis=-2).sum(axis=-1).min())
    n_usable = min(n_components, max(2, least_rank))
    pairs = np.array(list(combinations(range(n_usable), 2)))
    candidates = np.moveaxis(scores[..., pairs], -2, -3)

    sign = direction(metric, higher_is_better)
    merits = sign * observed(scorer_for(metric, candidates, graph), graph)
    return BestPlane(
        components=pairs[np.argmax(merits, axis=-1)] + 1,
        score=per_batch(sign * np.max(merits, axis=-1)),
        candidates=candidates,
    )


def spectral_ceiling(metric: Metric, graph: Graph, n_components: int = 2) -> float:
    """The score of the graph's own spectral layout: its smoothest Laplacian eigenvectors, at unit length.

    Points that are as smooth on the graph as they can be have this layout as their leading components, so it
    is the score to hope for: a Procrustes fit of only 0.42 on a 3×7 grid. It is not a bound, as other layouts
    can score higher. Where an eigenspace must be cut, the part nearest the graph's positions is kept.

    Args:
        metric: A function of a layout and a graph.
        graph: Any graph.
        n_components: The layout's dimensions.

    Returns:
        The metric's value, a float.

    Raises:
        ValueError: If `n_components` is below 1, or as the metric does.

    >>> from icgeom import geometry, graphs
    >>> round(spectral_ceiling(geometry.procrustes_fit, graphs.grid(3, 7)), 2)
    0.42
    """
    check_graph(graph)
    check_whole("n_components", n_components, least=1)
    spectrum = graph._spectrum
    layout = spectrum.embedding(n_components).copy()

    # Turn the last eigenspace so that its first columns, which are kept, lie nearest the positions.
    last_start = spectrum.starts[spectrum.starts < n_components][-1]
    last = layout[:, last_start:]
    turn = np.linalg.svd(last.T @ graph.positions).U
    layout[:, last_start:] = last @ turn
    return float(metric(layout[:, :n_components], graph))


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
