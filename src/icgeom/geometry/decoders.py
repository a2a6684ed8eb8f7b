"""Linear decoders, scored on what they never saw: of nodes' positions, and of any targets from single tokens."""

import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike

from icgeom.arrays import as_array, as_float, as_rows
from icgeom.errors import InputError
from icgeom.geometry.components import pca
from icgeom.geometry.means import warn_of_outsized
from icgeom.geometry.points import PerBatch, Points, as_samples, on_graph, per_batch, unit_norm
from icgeom.geometry.scorers import Orders, Scorer, node_of_each_row, observed, scored_by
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
        targets = positions[node_of_each_row(orders).T]
        batch = points.shape[:-2]
        errors = [_held_out_error(points[index], targets) for index in np.ndindex(batch)]
        # The positions' squares sum to 1, so this is R².
        return 1 - np.reshape(errors, (*batch, len(orders)))

    return score


def _held_out_error(
    points: Float[np.ndarray, "n d"], targets: Float[np.ndarray, "n order k"]
) -> Float[np.ndarray, " order"]:
    """For each order, the squared error summed over the nodes, each predicted by a decoder that did not see it."""
    from einops import rearrange, reduce
    from sklearn.linear_model import Ridge, RidgeCV
    from sklearn.model_selection import KFold

    n, n_orders, k = targets.shape
    columns = rearrange(targets, "n order k -> n (order k)")
    folds = KFold(min(n, _MAX_FOLDS), shuffle=True, random_state=0)
    errors = np.zeros(n_orders)
    for seen, unseen in folds.split(points):
        scaled = _scaled_by(points, seen)
        search = RidgeCV(_PENALTIES, store_cv_results=True).fit(scaled[seen], columns[seen])
        # One penalty for all axes of a position, so that turning the positions changes nothing.
        by_penalty = reduce(search.cv_results_, "n (order k) penalty -> order penalty", "sum", k=k)
        penalties = _PENALTIES[by_penalty.argmin(axis=-1)]

        decoder = Ridge(np.repeat(penalties, k), solver="svd").fit(scaled[seen], columns[seen])
        predicted = decoder.predict(scaled[unseen]).reshape(targets[unseen].shape)
        errors += ((predicted - targets[unseen]) ** 2).sum(axis=(0, 2))
    return errors


def _scaled_by(points: Float[np.ndarray, "n d"], seen: Int[np.ndarray, " seen"]) -> Float[np.ndarray, "n d"]:
    """The points, scaled so that the seen ones have a mean squared distance of 1 from their centre."""
    spread = np.sqrt(points[seen].var(axis=0).sum())
    return points / (spread or 1.0)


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
    error = ((predicted - truth) ** 2).mean(axis=-2).sum(axis=-1)
    variance = truth.var(axis=0).sum()
    return per_batch(1 - error / variance)


def decoded(activations: Points, targets: ArrayLike, groups: ArrayLike) -> Float[np.ndarray, "*batch token k"]:
    """Each token's `targets`, as a ridge regression on the other half of the `groups` reads them off its `activations`.

    The scale and the penalty are set from that half alone, the penalty by halving its groups again.

    Args:
        activations: [..., token, d].
        targets: [token] or [token, k].
        groups: [token]. Tokens with the same label are held out together.

    Returns:
        [..., token, k].

    Raises:
        ValueError: If the lengths differ, a value is not finite, the targets are all the same, or there are fewer
            than four groups.
        ImportError: If scikit-learn is not installed.
    """
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GroupKFold

    points, truth, labels = _tokens(activations, targets, groups)
    if len(set(labels.tolist())) < 4 or (truth == truth[0]).all():
        raise InputError("Decoding needs targets that vary, and four groups at least, as it halves them twice.")

    halving = GroupKFold(2, shuffle=True, random_state=0)  # Shuffled halves have equal numbers of groups.
    predicted = np.empty((*points.shape[:-1], truth.shape[1]))
    for seen, unseen in halving.split(truth, groups=labels):
        quarters = list(halving.split(truth[seen], groups=labels[seen]))
        for index in np.ndindex(points.shape[:-2]):
            scaled = _scaled_by(points[index], seen)
            penalty = _best_token_penalty(scaled[seen], truth[seen], quarters)
            decoder = Ridge(penalty).fit(scaled[seen], truth[seen])
            predicted[index][unseen] = decoder.predict(scaled[unseen]).reshape(len(unseen), -1)
    return predicted


def _best_token_penalty(
    points: Float[np.ndarray, "token d"],
    truth: Float[np.ndarray, "token k"],
    folds: list[tuple[np.ndarray, np.ndarray]],
) -> float:
    """The ridge penalty with the least squared error on the tokens that `folds` hold out."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import cross_val_predict

    # With a copy of the targets for each penalty, one fit serves all.
    n_tokens, k = truth.shape
    copies = np.tile(truth, len(_TOKEN_PENALTIES))
    decoder = Ridge(np.repeat(_TOKEN_PENALTIES, k), solver="svd")
    errors = cross_val_predict(decoder, points, copies, cv=folds) - copies
    by_penalty = np.square(errors).reshape(n_tokens, len(_TOKEN_PENALTIES), k).sum(axis=(0, 2))
    return _TOKEN_PENALTIES[by_penalty.argmin()]


def _tokens(
    activations: Points, targets: ArrayLike, groups: ArrayLike
) -> tuple[Float[np.ndarray, "*batch token d"], Float[np.ndarray, "token k"], Shaped[np.ndarray, " token"]]:
    """The activations, targets and groups, checked to have one entry for each token."""
    points = as_rows(activations, "activations")
    truth = as_float(targets, "targets")
    if truth.ndim > 1 and len(truth) == 1:  # A batch of one.
        truth = truth[0]
    truth = as_samples(truth, "targets", least=4)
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
