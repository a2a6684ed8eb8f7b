"""Metrics that compare distances between points with a graph's edges. They need no positions."""

from typing import Literal

import numpy as np
from jaxtyping import Float

from icgeom.errors import InputError, did_you_mean
from icgeom.geometry.pairs import distance_matrix, ranks, standardized, upper_triangle
from icgeom.geometry.points import PerBatch, Points, check_graph, on_graph, unit_norm
from icgeom.geometry.scorers import CHUNK, Orders, Scorer, observed, scored_by
from icgeom.graphs import Graph


def _distances(layout: Points, graph: Graph) -> Float[np.ndarray, "*batch n n"]:
    """Distances in a layout of unit size, for the metrics that set neighbours against other nodes."""
    points = on_graph(layout, graph)
    if graph._is_complete:
        raise InputError(
            f"The graph {graph.name} is complete: all nodes are neighbours, so distances have no variance."
        )
    return distance_matrix(unit_norm(points))


def _sum_over_edges(
    matrix: Float[np.ndarray, "*batch n n"], graph: Graph, orders: Orders, weights: Float[np.ndarray, " edge"] | int = 1
) -> Float[np.ndarray, "*batch order"]:
    first, second = graph.edges.T
    return (weights * matrix[..., orders[:, first], orders[:, second]]).sum(axis=-1)


def _correlation_scorer(layout: Points, graph: Graph, method: str = "pearson") -> Scorer:
    if method not in (methods := ("pearson", "spearman")):
        raise InputError(f"Unknown correlation method {method!r}. {did_you_mean(str(method), methods)}")
    distances = upper_triangle(_distances(layout, graph))
    hops = upper_triangle(graph.hop_distances)
    if method == "spearman":
        distances, hops = ranks(distances), ranks(hops)
    distances = standardized(distances)
    first, second = np.triu_indices(graph.n_nodes, k=1)
    target = np.zeros_like(graph.adjacency)
    target[first, second] = target[second, first] = standardized(hops)

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        chunks = np.array_split(np.argsort(orders, axis=-1), 1 + len(orders) * target.size // CHUNK)
        scores = [distances @ target[node[:, first], node[:, second]].T for node in chunks]
        return np.clip(np.concatenate(scores, axis=-1), -1.0, 1.0)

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
    distances = _distances(layout, graph)
    total = distances.sum(axis=(-2, -1))[..., None] / 2
    n_edges = len(graph.edges)
    n_others = graph.n_nodes * (graph.n_nodes - 1) // 2 - n_edges

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        near = _sum_over_edges(distances, graph, orders)
        # Where all non-neighbours coincide, the floor makes the ratio huge and not infinite.
        return (near / n_edges) / (np.maximum(total - near, 1e-15 * total) / n_others)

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
    distances = _distances(layout, graph)
    # A point is not its own neighbour. No two points of a unit layout are as far apart as this.
    distances[..., np.arange(graph.n_nodes), np.arange(graph.n_nodes)] = 2.0
    smaller = ranks(distances, "min") - 1
    tied = ranks(distances, "max") - smaller
    node, neighbor = np.nonzero(graph.adjacency)

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        rows, columns = orders[:, node], orders[:, neighbor]
        places_left = graph.degrees[node] - smaller[..., rows, columns]
        return np.clip(places_left / tied[..., rows, columns], 0.0, 1.0).mean(axis=-1)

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
    weights = (graph.weights + graph.weights.T)[tuple(graph.edges.T)] / 2
    if normalize:
        squared = _distances(points, graph) ** 2
        factor = 1 / (weights.sum() * upper_triangle(squared).mean(axis=-1, keepdims=True))
    else:
        squared = distance_matrix(on_graph(points, graph)) ** 2
        factor = 2.0
    return lambda orders: factor * _sum_over_edges(squared, graph, orders, weights)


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
