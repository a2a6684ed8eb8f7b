"""What teaching does to words that have a shape already: to that shape, to fixed orders, and to random ones."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis import Curves, Measurements, Pooled, Predictions, Shares, View, chosen_earlier
from icgeom.claims import Replicates
from icgeom.graphs import Graph
from icgeom.studies.common import context_windows
from icgeom.studies.paper.priors.orders import irregular_orders, order_label, taught_orders
from icgeom.views import Grams, Values

# The components in which the prior is looked for.
PRIOR_PLANE = (1, 2)
# So many scored words make the start of a prompt.
_EARLY_WORDS = 5


# The prior


def prior_fits(task: Measurements, condition: str = "task") -> Replicates:
    """How well the prior's ring fits PC1–2 of a condition's pooled picture."""
    pictures = task[condition].pooled().replicates
    return pictures.looking_for(task.prior, PRIOR_PLANE).fit


def no_task_grams(task: Measurements) -> Float[np.ndarray, "layer node node"]:
    """The Gram matrices of the words as read at the end of neutral sentences, with nothing taught."""
    by_sentence = [recording.cuts[0].means for recording in task.recorded("no task")]
    means = np.mean(by_sentence, axis=0, dtype=float)
    centred = means - means.mean(axis=1, keepdims=True)
    return centred @ centred.mT


def semantic_accuracy(predictions: Predictions) -> Curves:
    """The probability of the word that follows in the prior."""
    assert predictions.semantic is not None
    return predictions.semantic


def early(predictions: Predictions, curves: Curves) -> Float[np.ndarray, " sample"]:
    """As `Predictions.late`, but over the first few scored words."""
    by_prompt = np.nanmean(curves[:, :_EARLY_WORDS], axis=-1)
    return predictions.pool.by_sample(by_prompt)


# Fixed orders. One is `sought` in the picture of the condition that was `taught`, which may be the same.


def eigenspace_shares(grams: Grams, graph: Graph) -> Float[np.ndarray, "*batch eigenspace"]:
    """The share of the variance in each eigenspace of the graph's Laplacian. NaN where a word is missing."""
    # Taken as two halves, a Gram matrix and the identity have that Gram matrix for their product.
    halves = np.stack(np.broadcast_arrays(np.nan_to_num(grams), np.eye(graph.n_nodes)), axis=-3)
    shares = geometry.share(halves, graph, halves=True, by_eigenspace=True, strict=False)
    lacks_a_word = np.isnan(grams).any(axis=(-2, -1))
    return np.where(lacks_a_word[..., None], np.nan, shares)


def first_eigenspace_share(grams: Grams, graph: Graph) -> Values:
    """The share of the variance in the graph's smoothest eigenspace, which for a ring is its own shape."""
    return eigenspace_shares(grams, graph)[..., 0]


def _picture(task: Measurements, *, sought: str, taught: str) -> Pooled:
    """The picture of `taught`, at the layers that were chosen for `sought`."""
    return task[taught].pooled(layer_indices=task[sought].held_out_layers())


def order_matrix(task: Measurements) -> Float[np.ndarray, "taught sought"]:
    """Each order's held-out fit in the task's plane when each is taught. The last row is the shuffled control's."""
    orders = taught_orders(task)
    fits = np.empty((len(orders) + 1, len(orders)))
    for row, taught in enumerate([*orders, "control"]):
        for column, sought in enumerate(orders):
            view = _picture(task, sought=sought, taught=taught).view
            fits[row, column] = view.looking_for(task[sought].graph).fit
    return fits


def spectrum(task: Measurements, *, sought: str, taught: str) -> Float[np.ndarray, "replicate eigenspace"]:
    """The held-out variance in each eigenspace of the order that is `sought`."""

    def variances(grams: Grams) -> Float[np.ndarray, "*batch eigenspace"]:
        total = np.trace(grams, axis1=-2, axis2=-1) / (task.graph.n_nodes - 1)
        return total[..., None] * eigenspace_shares(grams, task[sought].graph)

    return _picture(task, sought=sought, taught=taught).measure(variances)


class OrderScores(NamedTuple):
    """How strongly an order shows: by its fit in the task's plane, and by the share in its first eigenspace.

    Attributes:
        fit, share: When it is taught.
        shuffled_fit, shuffled_share: In the shuffled control.
        share_under_others: When the other orders are taught, on average.
    """

    fit: Replicates
    shuffled_fit: Replicates
    share: Replicates
    shuffled_share: Replicates
    share_under_others: Replicates

    @classmethod
    def unknown(cls) -> "OrderScores":
        return cls._make(np.full((len(cls._fields), 1), np.nan))


def irregular_scores(task: Measurements) -> OrderScores | None:
    """The mean scores of the irregular orders. None unless there is one, and another order to compare it with."""
    irregular = irregular_orders(task)
    if not irregular or len(taught_orders(task)) < 2:
        return None
    by_order = [_scores_of(task, order) for order in irregular]
    return OrderScores._make(np.mean(by_order, axis=0))


def _scores_of(task: Measurements, sought: str) -> OrderScores:
    graph = task[sought].graph

    def fit_under(taught: str) -> Replicates:
        return _picture(task, sought=sought, taught=taught).replicates.looking_for(graph).fit

    def share_under(taught: str) -> Replicates:
        return _picture(task, sought=sought, taught=taught).measure(partial(first_eigenspace_share, graph=graph))

    others = [order for order in taught_orders(task) if order != sought]
    return OrderScores(
        fit=fit_under(sought),
        shuffled_fit=fit_under("control"),
        share=share_under(sought),
        shuffled_share=share_under("control"),
        share_under_others=np.mean([share_under(other) for other in others], axis=0),
    )


# The pair of principal components that holds each order


@dataclass(frozen=True)
class Plane:
    """Two principal components, counted from 1, and an order's fit in them."""

    components: tuple[int, ...]
    fit: float


@dataclass(frozen=True)
class BestPlanes:
    """An order's best plane by the number of words read, and in the shuffled control."""

    label: str
    by_context: dict[int, Plane]
    control: Plane


def best_planes(task: Measurements) -> dict[str, BestPlanes]:
    """Those of the prior in the task's own prompts, and of each fixed order when it is taught."""
    assert task.prior is not None
    found = {"prior": _best_planes_of(task, task.prior, condition="task", label="the prior")}
    for order in taught_orders(task):
        found[order] = _best_planes_of(task, task[order].graph, condition=order, label=order_label(task, order))
    return found


def _best_planes_of(task: Measurements, graph: Graph, condition: str, label: str) -> BestPlanes:
    by_context = {}
    for window in context_windows(task):
        if window in task[condition].windows:
            by_context[window.end] = _best_plane(task[condition].pooled(window).view, graph)
    control = _best_plane(task["control"].pooled().view, graph)
    return BestPlanes(label, by_context, control)


def _best_plane(view: View, graph: Graph) -> Plane:
    n_components = view.scores.shape[-1]
    pairs = list(itertools.combinations(range(1, n_components + 1), 2))
    fits = np.array([view.looking_for(graph, pair).fit for pair in pairs])
    best = int(np.nan_to_num(fits).argmax())
    return Plane(pairs[best], float(fits[best]))


# Random orders. Each prompt teaches a fresh one, so the prior averages out.


@dataclass(frozen=True)
class Imprint:
    """What teaching a random order leaves in the activations, in whichever of the order's eigenspaces.

    Attributes:
        gains: Each sample's gain, at every layer and in every eigenspace.
        held_out: Each sample's shares in the layer and eigenspace that earlier samples chose.
        eigenspace: The one that was chosen most often, counted from 1.
    """

    gains: Float[np.ndarray, "sample layer eigenspace"]
    held_out: Shares
    eigenspace: int


def imprint_of(task: Measurements) -> Imprint:
    shares = task.shares(task.judged, by_eigenspace=True)
    held_out = in_the_best_eigenspace(shares)
    n_eigenspaces = shares.task_by_layer.shape[-1]
    times_chosen = np.bincount(held_out.layers % n_eigenspaces)
    return Imprint(shares.gains_by_layer, held_out, eigenspace=int(times_chosen.argmax()) + 1)


def in_the_best_eigenspace(shares: Shares) -> Shares:
    """Shares in which each "layer" is a pair of a layer and an eigenspace, so that both are chosen at once.

    No sample chooses for the first, which is left out.
    """
    n_samples = len(shares.task_by_layer)
    taught = shares.task_by_layer.reshape(n_samples, -1)
    shuffled = shares.control_by_layer.reshape(n_samples, -1)
    chosen = chosen_earlier(taught - shuffled)
    return Shares(
        task_by_layer=taught[1:],
        control_by_layer=shuffled[1:],
        kept=shares.kept[1:],
        given_layers=chosen[1:],
        bounds=shares.bounds,
    )
