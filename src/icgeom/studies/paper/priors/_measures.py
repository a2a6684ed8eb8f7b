"""What each taught order does to words that have a shape already."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis import Measurements, Pooled
from icgeom.claims import Replicates
from icgeom.graphs import Graph
from icgeom.studies.paper.priors._orders import is_irregular
from icgeom.views import Grams


def taught_orders(task: Measurements) -> list[str]:
    return [name for name, each in task.conditions.items() if each.role in ("task", "order")]


def irregular_orders(task: Measurements) -> list[str]:
    return [
        name for name in taught_orders(task) if task.entry.prior and is_irregular(task[name].graph, task.entry.prior)
    ]


def order_label(task: Measurements, condition: str) -> str:
    if label := task.conditions[condition].label:
        return label
    graph, prior = task[condition].graph, task.entry.prior or []
    places = np.argsort(prior)[graph.edges]
    steps = {int(min(gap, len(prior) - gap)) for gap in np.abs(places[:, 0] - places[:, 1])}
    other = "the task's order" if condition == "task" else condition.replace("order", "other order ")
    return f"+{steps.pop()} ring" if len(steps) == 1 and (graph.degrees == 2).all() else other


def no_task_grams(task: Measurements) -> Float[np.ndarray, "layer node node"]:
    """Of the words read at the end of neutral sentences."""
    means = np.mean([recording.cuts[0].means for recording in task.recorded("no task")], axis=0, dtype=float)
    centred = means - means.mean(axis=1, keepdims=True)
    return centred @ centred.mT


def eigenspace_shares(grams: Grams, graph: Graph) -> Float[np.ndarray, "*batch eigenspace"]:
    """NaN where a word is missing."""
    halves = np.stack(np.broadcast_arrays(np.nan_to_num(grams), np.eye(graph.n_nodes)), axis=-3)  # G and I give G.
    shares = geometry.share(halves, graph, halves=True, by_eigenspace=True, strict=False)
    return np.where(np.isnan(grams).any(axis=(-2, -1))[..., None], np.nan, shares)


def first_eigenspace_share(graph: Graph) -> Callable[[Grams], np.ndarray]:
    return lambda grams: eigenspace_shares(grams, graph)[..., 0]


def _at_layers_of(task: Measurements, sought: str, taught: str) -> Pooled:
    return task[taught].pooled(layer_indices=task[sought].held_out_layers())


def order_matrix(task: Measurements) -> Float[np.ndarray, "taught looked_for"]:
    """Held-out fits in the task's plane. The last row is the shuffled control's.

    A column is scored at the layers chosen for the order that it looks for.
    """
    orders = taught_orders(task)
    columns = []
    for sought in orders:
        pictures = [_at_layers_of(task, sought, taught).view for taught in (*orders, "control")]
        columns.append([picture.looking_for(task[sought].graph).fit for picture in pictures])
    return np.array(columns).T


def spectrum(task: Measurements, sought: str, taught: str) -> Float[np.ndarray, "replicate eigenspace"]:
    """Held-out variance in each Laplacian eigenspace of one order, when another (or it) is taught."""

    def variance(grams: Grams) -> np.ndarray:
        total = np.trace(grams, axis1=-2, axis2=-1)[..., None] / (task.graph.n_nodes - 1)
        return total * eigenspace_shares(grams, task[sought].graph)

    return _at_layers_of(task, sought, taught).measure(variance)


def irregular_contrasts(task: Measurements) -> Float[np.ndarray, "fit_or_share case replicate"] | None:
    """The fit, and the first eigenspace's share of the variance, averaged over the irregular orders.

    The three cases are: that order taught, the words shuffled, and the other orders taught.
    """
    orders = taught_orders(task)
    if not irregular_orders(task) or len(orders) < 2:
        return None
    rows = []
    for sought in irregular_orders(task):
        graph = task[sought].graph
        pooled = {name: _at_layers_of(task, sought, name) for name in (*orders, "control")}
        fits = {name: each.replicates.looking_for(graph).fit for name, each in pooled.items()}
        shares = {name: each.measure(first_eigenspace_share(graph)) for name, each in pooled.items()}
        for by_order in (fits, shares):
            others = np.mean([by_order[name] for name in orders if name != sought], axis=0)
            rows.append([by_order[sought], by_order["control"], others])
    return np.mean([rows[0::2], rows[1::2]], axis=1)


def prior_fits(task: Measurements, condition: str = "task") -> Replicates:
    assert task.prior is not None
    return task[condition].pooled().replicates.looking_for(task.prior, (1, 2)).fit
