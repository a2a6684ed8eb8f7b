"""The share of the variance that lies in a graph's shape, and its gain over a control."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from icgeom.geometry.halves import Halves, Kept, as_halves, centered_on, inner, paired_halves
from icgeom.geometry.points import PerBatch, Points, check_graph, per_batch, refuse_where
from icgeom.geometry.scorers import Orders, Scorer, scored_by
from icgeom.graphs import Graph


@dataclass(frozen=True, eq=False)
class ShareGain:
    """A task's share beside its control's, both on the same nodes.

    Attributes:
        task: The task's share, [...], or [..., eigenspace].
        control: The control's share, in the same shape.
        gain: `task - control`.
        kept: [..., node]. Whether a node is in every half of both. Its mean is the fraction of nodes kept.
    """

    task: PerBatch
    control: PerBatch
    gain: PerBatch
    kept: Bool[np.ndarray, "*batch n"]


def _bases(graph: Graph, by_eigenspace: bool) -> list[Float[np.ndarray, "n _"]]:
    return graph._spectrum.eigenspaces if by_eigenspace else [graph.shape_basis]


def _cut(basis: Float[np.ndarray, "n k"], kept: Kept) -> Float[np.ndarray, "*batch n k"]:
    """The basis on the kept nodes, centred and orthonormal again. A dimension that is lost becomes zero."""
    if kept.all():
        return basis
    vectors, lengths, _ = np.linalg.svd(centered_on(basis, kept), full_matrices=False)
    return vectors * (lengths > 1e-8)[..., None, :]


def _shares(points: Halves, graph: Graph, by_eigenspace: bool, strict: bool, what: str = "means") -> PerBatch:
    inside = []
    for basis in _bases(graph, by_eigenspace):
        vectors = _cut(basis, points.kept)
        spans_all = vectors.any(axis=-2).sum(axis=-1) >= points.kept.sum(axis=-1) - 1
        refuse_where(
            strict & spans_all,
            f"The shape of the graph {graph.name} spans every arrangement of the nodes that the {what}{{where}} "
            "have, so the share says nothing. It needs more nodes.",
        )
        inside.append(np.where(spans_all, np.nan, inner(vectors.mT @ points.first, vectors.mT @ points.second)))
    shares = points.over_trace(np.stack(inside, axis=-1), strict, what)
    return shares if by_eigenspace else per_batch(shares[..., 0])


def _share_scorer(
    means: Points, graph: Graph, *, halves: bool = False, by_eigenspace: bool = False, strict: bool = True
) -> Scorer:
    check_graph(graph)
    points = as_halves(means, halves, graph)
    shape = np.shape(_shares(points, graph, by_eigenspace, strict=True))  # A test cannot count a NaN.
    n, d = points.first.shape[-2:]
    # Only G = sym(ABᵀ) matters, so wide means give way to A = G and B = I.
    first, second = (points.gram, np.broadcast_to(np.eye(n), (*points.kept.shape, n))) if d > n else points[:2]
    first, second = (each.reshape(-1, n, min(n, d)) for each in (first / points.trace[..., None, None], second))
    masks, group = np.unique(points.kept.reshape(-1, n), axis=0, return_inverse=True)
    bases = _bases(graph, by_eigenspace)
    parts = []
    for index, mask in enumerate(masks):
        entries = group.ravel() == index
        cut = [_cut(basis, mask)[mask] for basis in bases]
        parts.append((entries, mask, first[entries][:, mask].mT.copy(), second[entries][:, mask].mT.copy(), cut))

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        scores = np.empty((len(group), len(bases), len(orders)))
        for entries, mask, left, right, cut in parts:
            # The kept rows go to the kept nodes in the order in which they come, which is as random as the whole.
            node_of_row = np.argsort(orders[mask[orders]].reshape(len(orders), -1), axis=-1)
            for index, basis in enumerate(cut):
                moved = basis[node_of_row.T]
                ours, theirs = np.tensordot(left, moved, axes=1), np.tensordot(right, moved, axes=1)
                scores[entries, index] = np.einsum("edok,edok->eo", ours, theirs)
        return scores.reshape(*shape, len(orders))

    return score


@scored_by(_share_scorer)
def share(
    means: Points, graph: Graph, *, halves: bool = False, by_eigenspace: bool = False, strict: bool = True
) -> PerBatch:
    """The share of the variance of node means that lies in the graph's shape. It needs no choice of plane.

    It is tr(PG) / tr(G). G is the centred Gram matrix of the means, which is never built. P projects onto
    eigenspaces of the graph's Laplacian: for each independent axis of the graph's positions, the whole
    eigenspace that holds most of it.

    Args:
        means: [..., node, d], with all dimensions. A row of NaN is a missing node. The share is then taken on
            the others, with P's basis cut to them, centred and made orthonormal again.
        graph: The graph whose node i is row i.
        halves: If true, `means` is [..., 2, node, d]: the means A and B of a window's two halves. Then
            G = (ABᵀ + BAᵀ) / 2, in which sampling noise and drift with position cancel.
        by_eigenspace: If true, each eigenspace is P in turn, smoothest first, along a new last axis.
        strict: If false, a share that cannot be known is NaN and no error.

    Returns:
        The share, [...], from 0 to 1. Across halves, noise can take it outside. Chance is `chance_share(graph)`.

    Raises:
        ValueError: If the rows do not match the nodes. With `strict`, also if P spans all that the kept nodes
            can show, or the halves have no variance in common.

    >>> from icgeom import graphs
    >>> ring = graphs.ring(10)
    >>> round(share(ring.positions, ring), 2)
    1.0
    >>> round(share(np.eye(10), ring), 2)  # ten unrelated words
    0.22
    """
    check_graph(graph)
    return _shares(as_halves(means, halves, graph), graph, by_eigenspace, strict)


def share_gain(
    task: Points,
    control: Points,
    graph: Graph,
    *,
    halves: bool = False,
    by_eigenspace: bool = False,
    strict: bool = True,
) -> ShareGain:
    """The task's `share` minus its control's, both on the nodes that both have.

    Args:
        task: [..., node, d], or [..., 2, node, d] with `halves`. A row of NaN is a missing node.
        control: The same for the control, with the same batch axes.
        graph: The graph whose node i is row i.
        halves: As in `share`.
        by_eigenspace: As in `share`.
        strict: As in `share`.

    Returns:
        Both shares, the gain and the kept nodes. With draws on axis 0, `mean_interval(result.gain)` is the
        interval to set beside `gain_bar(graph)`.

    Raises:
        ValueError: As `share` does, or if the batch axes differ.

    >>> from icgeom import graphs
    >>> ring = graphs.ring(10)
    >>> round(share_gain(ring.positions, np.eye(10), ring).gain, 2)
    0.78
    """
    ours, theirs = paired_halves(task, control, halves, graph)
    first = _shares(ours, graph, by_eigenspace, strict, "task's means")
    second = _shares(theirs, graph, by_eigenspace, strict, "control's means")
    return ShareGain(first, second, first - second, ours.kept)


def chance_share(graph: Graph, *, by_eigenspace: bool = False) -> PerBatch:
    """The mean `share` over all assignments of points to nodes: rank(P) / (nodes − 1).

    Args:
        graph: Any graph.
        by_eigenspace: If true, one value for each eigenspace, smoothest first.

    Returns:
        A number above 0, or an array [eigenspace]. It is 1 where P spans everything, and the share then says nothing.

    Raises:
        ValueError: If `graph` is no `Graph`.
    """
    check_graph(graph)
    chance = np.array([basis.shape[1] for basis in _bases(graph, by_eigenspace)]) / (graph.n_nodes - 1)
    return chance if by_eigenspace else float(chance[0])


def gain_bar(graph: Graph) -> float:
    """The gain in share that counts as structure: 0.05, or 3/8 of `chance_share` if that is less.

    Args:
        graph: Any graph. The same mechanism gains less on a larger one, so the bar shrinks with chance.

    Returns:
        The bar, at most 0.05.

    Raises:
        ValueError: If `graph` is no `Graph`.
    """
    return min(0.05, 3 / 8 * chance_share(graph))
