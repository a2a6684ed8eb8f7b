"""Metrics on the distances between points: how they follow a graph's edges, and how well they repeat.

None of them needs the graph's positions.
"""

from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from icgeom.arrays import as_rows
from icgeom.errors import InputError, did_you_mean
from icgeom.geometry.components import pooled_pca
from icgeom.geometry.points import PerBatch, Points, centered, check_graph, on_graph, per_batch, refuse_where, unit_norm
from icgeom.geometry.scorers import CHUNK, Orders, Scorer, node_of_each_row, observed, scored_by
from icgeom.graphs import Graph

_METHODS = ("pearson", "spearman")
_POOLS = ("means", "grams")
# Distances closer than this share of the largest are ties. Otherwise turning a lattice would rank its equal
# distances by their rounding errors.
_TIE = 1e-9


def _correlation_scorer(layout: Points, graph: Graph, method: str = "pearson") -> Scorer:
    if method not in _METHODS:
        raise InputError(f"Unknown correlation method {method!r}. {did_you_mean(str(method), _METHODS)}")
    distances = _upper_triangle(_unit_distances(layout, graph))
    hops = _upper_triangle(graph.hop_distances)
    if method == "spearman":
        distances = _ranks(distances)
        hops = _ranks(hops)
    distances = _standardized(distances)

    # As a matrix, so that the hops between any two nodes can be looked up.
    first, second = np.triu_indices(graph.n_nodes, k=1)
    hop_matrix = np.zeros_like(graph.adjacency)
    hop_matrix[first, second] = hop_matrix[second, first] = _standardized(hops)

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        n_chunks = 1 + len(orders) * hop_matrix.size // CHUNK
        correlations = []
        for nodes in np.array_split(node_of_each_row(orders), n_chunks):
            moved_hops = hop_matrix[nodes[:, first], nodes[:, second]]
            correlations.append(distances @ moved_hops.T)
        return np.clip(np.concatenate(correlations, axis=-1), -1.0, 1.0)

    return score


@scored_by(_correlation_scorer)
def neighbor_distance_correlation(
    layout: Points, graph: Graph, method: Literal["pearson", "spearman"] = "pearson"
) -> PerBatch:
    """How closely distances in the layout follow distances in the graph.

    Formula: the correlation, over pairs i < j, of ‖xᵢ − xⱼ‖ with the number of hops from i to j.
    Range: −1 to 1, and chance is 0. The graph must be connected and not complete.
    Source: Mantel's statistic, the comparison of representational similarity analysis.

    Args:
        layout: [..., node, k], such as `pca(means).layout(1, 2)`.
        graph: The graph whose node i is row i.
        method: "pearson", or "spearman" to correlate ranks.

    Returns:
        The correlation, [...].

    Raises:
        ValueError: If the rows do not match the nodes, are not finite, or are all identical, the graph is complete
            or disconnected, or `method` is unknown.

    >>> from icgeom import graphs
    >>> line = graphs.line(5)
    >>> round(neighbor_distance_correlation(line.positions, line), 2)
    1.0
    """
    return observed(_correlation_scorer(layout, graph, method), graph)


def _ratio_scorer(layout: Points, graph: Graph) -> Scorer:
    distances = _unit_distances(layout, graph)
    total = distances.sum(axis=(-2, -1))[..., None] / 2
    n_edges = len(graph.edges)
    n_others = graph.n_nodes * (graph.n_nodes - 1) // 2 - n_edges

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        between_neighbors = _sum_over_edges(distances, graph, orders)
        # Where all non-neighbours coincide, the floor makes the ratio huge and not infinite.
        between_others = np.maximum(total - between_neighbors, 1e-15 * total)
        return (between_neighbors / n_edges) / (between_others / n_others)

    return score


@scored_by(_ratio_scorer, higher_is_better=False)
def neighbor_distance_ratio(layout: Points, graph: Graph) -> PerBatch:
    """How much closer neighbours lie than other nodes. Lower is better.

    Formula: the mean of ‖xᵢ − xⱼ‖ over edges, divided by its mean over all other pairs.
    Range: 0 and up, and chance is about 1.
    Source: the within-to-between distance ratio of cluster analysis, with edges in place of clusters.

    Args:
        layout: [..., node, k], such as `pca(means).layout(1, 2)`.
        graph: The graph whose node i is row i.

    Returns:
        The ratio, [...].

    Raises:
        ValueError: If the rows do not match the nodes, are not finite, or are all identical, or the graph is
            complete.
    """
    return observed(_ratio_scorer(layout, graph), graph)


def _recovery_scorer(layout: Points, graph: Graph) -> Scorer:
    distances = _unit_distances(layout, graph)
    # A point is not its own neighbour. No two points of a unit layout are as far apart as this.
    diagonal = np.arange(graph.n_nodes)
    distances[..., diagonal, diagonal] = 2.0
    n_nearer = _ranks(distances, "min") - 1
    n_tied = _ranks(distances, "max") - n_nearer
    node, neighbor = np.nonzero(graph.adjacency)

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        rows = orders[:, node]
        columns = orders[:, neighbor]
        places_left = graph.degrees[node] - n_nearer[..., rows, columns]
        recovered = np.clip(places_left / n_tied[..., rows, columns], 0.0, 1.0)
        return recovered.mean(axis=-1)

    return score


@scored_by(_recovery_scorer)
def edge_recovery(layout: Points, graph: Graph) -> PerBatch:
    """The share of edges that can be read off the layout from nearest neighbours.

    Formula: Σᵢ |Nᵢ ∩ Kᵢ| / Σᵢ |Nᵢ|, where Nᵢ are node i's neighbours and Kᵢ the |Nᵢ| points nearest to its
    own. Points that tie for the last places share them equally.
    Range: 0 to 1. Chance is Σᵢ |Nᵢ|² / ((n − 1) Σᵢ |Nᵢ|).
    Source: R-precision from information retrieval, pooled over nodes.

    Args:
        layout: [..., node, k], such as `pca(means).layout(1, 2)`.
        graph: The graph whose node i is row i.

    Returns:
        The share of edges, [...].

    Raises:
        ValueError: If the rows do not match the nodes, are not finite, or are all identical, or the graph is
            complete.
    """
    return observed(_recovery_scorer(layout, graph), graph)


def _energy_scorer(points: Points, graph: Graph, normalize: bool = True) -> Scorer:
    check_graph(graph)
    first, second = graph.edges.T
    weights = (graph.weights[first, second] + graph.weights[second, first]) / 2
    if normalize:
        squared = _unit_distances(points, graph) ** 2
        energy_by_chance = weights.sum() * _upper_triangle(squared).mean(axis=-1, keepdims=True)
        factor = 1 / energy_by_chance
    else:
        squared = _distance_matrix(on_graph(points, graph)) ** 2
        factor = 2.0  # Each edge counts in both directions.

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        return factor * _sum_over_edges(squared, graph, orders, weights)

    return score


@scored_by(_energy_scorer, higher_is_better=False)
def dirichlet_energy(points: Points, graph: Graph, normalize: bool = True) -> PerBatch:
    """How much the points change along the graph's edges. Lower is smoother.

    Formula: the raw energy is Σᵢⱼ Aᵢⱼ ‖xᵢ − xⱼ‖², which counts each edge in both directions and equals
    2 tr(XᵀLX). It grows with the square of the activations' size. The normalised energy divides it by its
    mean over all assignments of points to nodes.
    Range: 0 and up. Normalised, chance is exactly 1.
    Source: Park et al., "ICLR: In-Context Learning of Representations", 2025 (arXiv 2501.00070).

    Args:
        points: [..., node, d], with all dimensions.
        graph: The graph whose node i is row i. A is the mean of its weights and their transpose.
        normalize: If false, the raw energy.

    Returns:
        The energy, [...].

    Raises:
        ValueError: If the rows do not match the nodes, are not finite, or are all identical. With `normalize`, also
            if the graph is complete.

    >>> from icgeom import graphs
    >>> ring = graphs.ring(10)
    >>> round(dirichlet_energy(ring.positions, ring), 2), round(dirichlet_energy(np.eye(10), ring), 2)
    (0.17, 1.0)
    """
    return observed(_energy_scorer(points, graph, normalize), graph)


def split_half_reliability(
    samples: Float[Any, "sample *batch n d"], pool: Literal["means", "grams"] = "means"
) -> PerBatch:
    """How well the distances between nodes repeat from the even samples to the odd ones.

    Formula: 2r / (1 + r), where r is the Pearson correlation between the two halves' pairwise distances.
    Prompts with the same words are pooled by their `"means"`, draws with different words by their `"grams"`.
    Range: 0 (also where r is negative) to 1. Its square root estimates the highest correlation that these
    distances can have with any fixed target, such as hop distances.
    Source: the Spearman–Brown correction, used as a noise ceiling in representational similarity analysis.

    Args:
        samples: [sample, ..., node, d]: the means of each prompt or draw.
        pool: "means" or "grams".

    Returns:
        The reliability, [...].

    Raises:
        ValueError: If there are fewer than two samples or three nodes, values are not finite, a half's points are
            all identical, or `pool` is unknown.
    """
    if pool not in _POOLS:
        raise InputError(f"Unknown way to pool, {pool!r}. {did_you_mean(str(pool), _POOLS)}")
    means = as_rows(samples, "samples")
    if means.ndim < 3 or len(means) < 2:
        raise InputError(f"Halves need shape [sample, ..., node, d] with two samples or more, not {list(means.shape)}.")

    def distances(half: np.ndarray) -> Float[np.ndarray, "*batch pair"]:
        points = half.mean(axis=0) if pool == "means" else pooled_pca(half).scores
        matrix = _distance_matrix(unit_norm(centered(points, "samples")))
        return _standardized(_upper_triangle(matrix))

    even = distances(means[::2])
    odd = distances(means[1::2])
    correlation = np.clip((even * odd).sum(axis=-1), 0.0, 1.0)
    return per_batch(2 * correlation / (1 + correlation))


def _unit_distances(layout: Points, graph: Graph) -> Float[np.ndarray, "*batch n n"]:
    """Distances in a layout of unit size, for the metrics that set neighbours against other nodes."""
    points = on_graph(layout, graph)
    if graph._is_complete:
        raise InputError(
            f"The graph {graph.name} is complete: all nodes are neighbours, so distances have no variance."
        )
    return _distance_matrix(unit_norm(points))


def _sum_over_edges(
    matrix: Float[np.ndarray, "*batch n n"], graph: Graph, orders: Orders, weights: Float[np.ndarray, " edge"] | int = 1
) -> Float[np.ndarray, "*batch order"]:
    """For each order, the weighted sum of the matrix over the pairs of rows that it makes neighbours."""
    first, second = graph.edges.T
    return (weights * matrix[..., orders[:, first], orders[:, second]]).sum(axis=-1)


def _distance_matrix(points: Float[np.ndarray, "*batch n d"]) -> Float[np.ndarray, "*batch n n"]:
    from scipy.spatial.distance import cdist

    # Differences keep small distances exact, as inner products would not.
    return np.vectorize(cdist, signature="(n,d),(n,d)->(n,n)")(points, points)


def _upper_triangle(matrix: Float[np.ndarray, "*batch n n"]) -> Float[np.ndarray, "*batch pair"]:
    first, second = np.triu_indices(matrix.shape[-1], k=1)
    return matrix[..., first, second]


def _ranks(values: Float[np.ndarray, "*batch m"], method: str = "average") -> Float[np.ndarray, "*batch m"]:
    """As `scipy.stats.rankdata` along the last axis, but values that differ only by rounding tie."""
    from scipy.stats import rankdata

    order = np.argsort(values, axis=-1)
    ascending = np.take_along_axis(values, order, axis=-1)
    steps = np.diff(ascending, axis=-1, prepend=-np.inf)
    rises = steps > _TIE * ascending[..., -1:]
    levels = np.empty_like(order)
    np.put_along_axis(levels, order, rises.cumsum(axis=-1), axis=-1)
    return rankdata(levels, method, axis=-1)


def _standardized(distances: Float[np.ndarray, "*batch pair"]) -> Float[np.ndarray, "*batch pair"]:
    """Centred and of unit length, so that an inner product is a Pearson correlation."""
    refuse_where(
        np.ptp(distances, axis=-1) <= _TIE * distances.max(axis=-1),
        "All points{where} are equally far apart, so their distances have no variance to correlate.",
    )
    deviations = distances - distances.mean(axis=-1, keepdims=True)
    return deviations / np.linalg.norm(deviations, axis=-1, keepdims=True)
