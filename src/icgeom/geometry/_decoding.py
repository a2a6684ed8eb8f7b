"""Reading a node's position off its mean, with a decoder that never saw that node."""

import numpy as np
from jaxtyping import Float

from icgeom.geometry._pca import pca
from icgeom.geometry._points import PerBatch, Points, on_graph, unit_norm
from icgeom.geometry._scorers import Orders, Scorer, observed, scored_by
from icgeom.graphs import Graph

# In units of the points' mean squared distance from their centre.
_PENALTIES = np.logspace(-3, 3, 13)
_MAX_FOLDS = 32


def _decoding_scorer(means: Points, graph: Graph) -> Scorer:
    # Ridge regression ignores rotation, so n − 1 components stand for any number of dimensions.
    points = pca(unit_norm(on_graph(means, graph))).scores
    positions = unit_norm(graph.positions - graph.positions.mean(axis=0))

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        # Each order is a set of targets for the same points, so one fit serves them all.
        targets = positions[np.argsort(orders, axis=-1).T]
        errors = [_held_out_error(points[index], targets) for index in np.ndindex(points.shape[:-2])]
        return 1 - np.reshape(errors, (*points.shape[:-2], len(orders)))

    return score


def _held_out_error(
    points: Float[np.ndarray, "n d"], targets: Float[np.ndarray, "n order k"]
) -> Float[np.ndarray, " order"]:
    from einops import rearrange, reduce
    from sklearn.linear_model import Ridge, RidgeCV
    from sklearn.model_selection import KFold

    n, n_orders, k = targets.shape
    flat, errors = rearrange(targets, "n order k -> n (order k)"), np.zeros(n_orders)
    for seen, unseen in KFold(min(n, _MAX_FOLDS), shuffle=True, random_state=0).split(points):
        scaled = points / (np.sqrt(points[seen].var(axis=0).sum()) or 1.0)
        inner = RidgeCV(_PENALTIES, store_cv_results=True).fit(scaled[seen], flat[seen]).cv_results_
        # One penalty for all axes of a position, so that turning the positions changes nothing.
        best = reduce(inner, "n (order k) penalty -> order penalty", "sum", k=k).argmin(axis=-1)
        decoder = Ridge(np.repeat(_PENALTIES[best], k), solver="svd").fit(scaled[seen], flat[seen])
        predicted = decoder.predict(scaled[unseen]).reshape(targets[unseen].shape)
        errors += ((predicted - targets[unseen]) ** 2).sum(axis=(0, 2))
    return errors


@scored_by(_decoding_scorer)
def held_out_decoding(means: Points, graph: Graph) -> PerBatch:
    """How well a linear map predicts the positions of nodes that it never saw. It needs no choice of plane.

    Formula: R² = 1 − Σ ‖ŷᵢ − yᵢ‖² / Σ ‖yᵢ − ȳ‖², where ŷᵢ comes from a ridge regression of the other nodes'
    positions on their means. The scale of the means and the penalty are set from those other nodes alone, the
    penalty by leave-one-out. Up to 32 nodes are held out one at a time, and more in 32 fixed folds.

    Args:
        means: [..., node, d], with all dimensions.
        graph: The graph whose node i is row i.

    Returns:
        R², [...], at most 1. Chance is below 0: `permutation_test(held_out_decoding, means, graph)` gives it as
        `null_mean`, with a p-value.

    Raises:
        ValueError: If the rows do not match the nodes, are not finite, or are all identical.
        ImportError: If scikit-learn or einops is not installed.

    >>> from icgeom import graphs
    >>> grid = graphs.grid(4, 4)
    >>> round(held_out_decoding(grid.positions, grid), 2)
    1.0
    >>> round(held_out_decoding(np.eye(16), grid), 2)  # sixteen unrelated words
    -0.14
    """
    return observed(_decoding_scorer(means, graph), graph)
