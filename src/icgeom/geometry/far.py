"""The share of a graph's shape that shows between nodes which have no neighbour in common."""

import numpy as np
from jaxtyping import Bool, Float

from icgeom.geometry.halves import Halves, paired_halves
from icgeom.geometry.points import PerBatch, Points, per_batch, refuse_where
from icgeom.geometry.shares import ShareGain, _bases, _cut
from icgeom.graphs import Graph

_LEAST_HOPS = 3
# Noise grows with the length of an estimate's weights. Beyond this many times the share's, nothing can be told.
_MOST_TIMES_AS_NOISY = 5


def _far_weights(
    graph: Graph, basis: Float[np.ndarray, "n k"], kept: Bool[np.ndarray, " n"]
) -> Float[np.ndarray, "n n"]:
    """The far share is the sum of these times the Gram matrix over its trace. NaN if the far pairs cannot tell it."""
    is_far = (graph.hop_distances >= _LEAST_HOPS) & np.outer(kept, kept)
    vectors = _cut(basis, kept)
    shape, rank = is_far * (vectors @ vectors.T), vectors.any(axis=0).sum()
    # Least squares: take from P whatever a term for each node, u[i] + u[j], can explain. The ridge settles ties.
    own = np.linalg.solve(np.diag(is_far.sum(axis=1) + 1e-10) + is_far, shape.sum(axis=1))
    rest = shape - is_far * np.add.outer(own, own)
    scale, length = rank * (1 - rank / max(1, kept.sum() - 1)), np.linalg.norm(rest)
    if not 0 < scale < _MOST_TIMES_AS_NOISY * np.sqrt(rank) * length:
        return np.full_like(rest, np.nan)
    return scale * rest / length**2


def far_gain(
    task: Points,
    control: Points,
    graph: Graph,
    *,
    halves: bool = False,
    by_eigenspace: bool = False,
    strict: bool = True,
) -> ShareGain:
    """The gain in share, estimated only from nodes three or more hops apart.

    A model that knows each word's neighbours and no more can draw the graph, but cannot relate such nodes. So the
    Gram matrix of `share`, divided by its trace, is fitted on those pairs as G[i, j] ≈ u[i] + u[j] + s · P[i, j].
    The free terms u absorb the centring, and the far share is s · rank(P) · (1 − chance share). It is 0 for any
    model of one step, and for a true map it is the share less chance.

    Args:
        task: [..., node, d], or [..., 2, node, d] with `halves`. A row of NaN is a missing node.
        control: The same for the control, with the same batch axes.
        graph: The graph whose node i is row i.
        halves: As in `share`.
        by_eigenspace: As in `share`.
        strict: As in `share`.

    Returns:
        Both far shares, the far gain and the kept nodes.

    Raises:
        ValueError: As `share_gain` does. With `strict`, also if too few nodes are far apart, as on `ring:7`: that
            is, if the estimate's weights on G are over five times as long as the share's.

    >>> from icgeom import graphs
    >>> ring, words = graphs.ring(10), np.eye(10)
    >>> round(far_gain(ring.positions, words, ring).gain, 2)
    0.78
    >>> abs(round(far_gain(words + ring.adjacency, words, ring).gain, 2))  # each word and its neighbours
    0.0
    """
    ours, theirs = paired_halves(task, control, halves, graph)
    masks, group = np.unique(ours.kept.reshape(-1, graph.n_nodes), axis=0, return_inverse=True)
    by_mask = np.array([[_far_weights(graph, basis, mask) for basis in _bases(graph, by_eigenspace)] for mask in masks])
    weights = by_mask[group.reshape(ours.kept.shape[:-1])]
    refuse_where(
        strict & np.isnan(weights).any(axis=(-3, -2, -1)),
        f"Too few nodes of {graph.name}{{where}} are {_LEAST_HOPS} or more hops apart for a far gain.",
    )

    def far_share(points: Halves, what: str) -> PerBatch:
        shares = points.over_trace(np.einsum("...eij,...ij->...e", weights, points.gram), strict, what)
        return shares if by_eigenspace else per_batch(shares[..., 0])

    first, second = far_share(ours, "task's means"), far_share(theirs, "control's means")
    return ShareGain(first, second, first - second, ours.kept)
