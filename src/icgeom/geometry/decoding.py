"""Linear decoders, scored on what they never saw: of nodes' positions, and of any targets from single tokens."""

from itertools import product

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from icgeom.arrays import as_array, as_float, as_rows
from icgeom.errors import InputError
from icgeom.geometry.components import pca
from icgeom.geometry.means import warn_of_outsized
from icgeom.geometry.points import PerBatch, Points, as_samples, on_graph, per_batch, unit_norm
from icgeom.geometry.scorers import Orders, Scorer, observed, scored_by
from icgeom.graphs import Graph

# In units of the points' mean squared distance from their centre.
_PENALTIES = np.logspace(-3, 3, 13)
_TOKEN_PENALTIES = np.logspace(-6, 4, 11)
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


def decoding(activations: Points, targets: ArrayLike, groups: ArrayLike) -> PerBatch:
    """How well a linear map reads `targets` off single tokens' activations, in groups that it never saw.

    Formula: R² = 1 − Σ ‖ŷᵢ − yᵢ‖² / Σ ‖yᵢ − ȳ‖², where ŷ is `decoded`. A high R² alone proves little, since most
    targets are nearly a function of the last few words. Compare it with a control's, and with those words' own.

    Args:
        activations: [..., token, d]. A few that are far longer than the rest decide the result, and get a warning.
        targets: [token] or [token, k], such as `icgeom.samplers.beliefs`.
        groups: [token]. Tokens with the same label, such as those of one prompt, are held out together.

    Returns:
        R², [...], at most 1. Chance is 0 or a little less.

    Raises:
        ValueError: As `decoded` does.

    >>> targets = np.random.default_rng(0).normal(size=(60, 2))
    >>> round(decoding(targets @ [[1, 2, 0], [0, 1, 3]], targets, np.arange(60) // 10), 2)
    1.0
    """
    predicted = decoded(activations, targets, groups)
    truth = as_float(targets, "targets").reshape(predicted.shape[-2:])
    return per_batch(1 - ((predicted - truth) ** 2).mean(axis=-2).sum(axis=-1) / truth.var(axis=0).sum())


def decoded(activations: Points, targets: ArrayLike, groups: ArrayLike) -> Float[np.ndarray, "*batch token k"]:
    """Each token's `targets`, as a ridge regression on the other half of the `groups` reads them off its `activations`.

    The scale and the penalty are set from that half alone, the penalty by halving its groups again.

    Args:
        activations, targets, groups: As in `decoding`.

    Returns:
        [..., token, k].

    Raises:
        ValueError: If the lengths differ, a value is not finite, the targets are all the same, or there are fewer
            than four groups.
        ImportError: If scikit-learn is not installed.
    """
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GroupKFold, cross_val_predict

    points, truth, labels = _tokens(activations, targets, groups)
    if len(set(labels.tolist())) < 4 or (truth == truth[0]).all():
        raise InputError("Decoding needs targets that vary, and four groups at least, as it halves them twice.")
    # Shuffled halves have equal numbers of groups. With a copy of the targets for each penalty, one fit serves all.
    halves, copies = GroupKFold(2, shuffle=True, random_state=0), np.tile(truth, len(_TOKEN_PENALTIES))
    every = Ridge(np.repeat(_TOKEN_PENALTIES, truth.shape[1]), solver="svd")
    predicted = np.empty((*points.shape[:-1], truth.shape[1]))
    for index, (seen, unseen) in product(np.ndindex(points.shape[:-2]), halves.split(truth, groups=labels)):
        scaled = points[index] / (np.sqrt(points[index][seen].var(axis=0).sum()) or 1.0)
        errors = cross_val_predict(every, scaled[seen], copies[seen], groups=labels[seen], cv=halves) - copies[seen]
        best = np.square(errors).reshape(len(seen), len(_TOKEN_PENALTIES), -1).sum(axis=(0, 2)).argmin()
        decoder = Ridge(_TOKEN_PENALTIES[best]).fit(scaled[seen], truth[seen])
        predicted[index][unseen] = decoder.predict(scaled[unseen]).reshape(len(unseen), -1)
    return predicted


def _tokens(
    activations: Points, targets: ArrayLike, groups: ArrayLike
) -> tuple[Float[np.ndarray, "*batch token d"], Float[np.ndarray, "token k"], Shaped[np.ndarray, " token"]]:
    """The activations, targets and groups, checked to have one entry for each token."""
    points = as_rows(activations, "activations")
    truth = as_float(targets, "targets")
    if truth.ndim > 1 and len(truth) == 1:  # A batch of one.
        truth = truth[0]
    truth = as_samples(truth, "targets", 4)
    labels = as_array(groups, "groups").squeeze()
    n_tokens = points.shape[-2]
    if truth.ndim > 2 or len(truth) != n_tokens or labels.shape != (n_tokens,):
        raise InputError(
            f"There are {n_tokens} tokens, {len(truth)} targets and {labels.size} group labels, with the shapes "
            f"{list(points.shape)}, {list(truth.shape)} and {list(labels.shape)}. If these are by prompt and place, "
            "reshape them to [..., token, d], [token, k] and [token], with each token's prompt as its group."
        )
    warn_of_outsized(points, "Leave those tokens out, or scale each to length 1.")
    return points, truth.reshape(n_tokens, -1), labels
