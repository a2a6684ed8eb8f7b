"""The form in which a metric scores many assignments of points to nodes at once.

A metric prepares a scorer from a layout and a graph. Its own value is the score of the identity order, and
its permutation null the scores of shuffled orders, so the two cannot drift apart.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from jaxtyping import Float, Int

from icgeom.arrays import as_float
from icgeom.errors import InputError
from icgeom.geometry.points import PerBatch, on_graph, per_batch
from icgeom.graphs import Graph

Metric: TypeAlias = Callable[[Any, Graph], Any]
# orders[p, i] is the row of the layout that node i gets.
Orders: TypeAlias = Int[np.ndarray, "order n"]
Scorer: TypeAlias = Callable[[Orders], Float[np.ndarray, "*batch order"]]

# Relabellings are scored in chunks of about this many numbers, which bounds memory.
CHUNK = 2_000_000

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _BuiltIn(NamedTuple):
    prepare: Callable[..., Scorer]
    higher_is_better: bool


_BUILT_IN: dict[Callable[..., Any], _BuiltIn] = {}


def scored_by(prepare: Callable[..., Scorer], higher_is_better: bool = True) -> Callable[[_Function], _Function]:
    """Decorate a public metric with the function that prepares its scorer, from the same arguments as the metric."""

    def register(metric: _Function) -> _Function:
        _BUILT_IN[metric] = _BuiltIn(prepare, higher_is_better)
        return metric

    return register


def observed(scorer: Scorer, graph: Graph) -> PerBatch:
    """The score with row i at node i."""
    identity = np.arange(graph.n_nodes)
    return per_batch(scorer(identity[None])[..., 0])


def node_of_each_row(orders: Orders) -> Int[np.ndarray, "order n"]:
    """The inverse of each order. A scorer can then move the graph, and leave a whole batch of layouts as it is."""
    return np.argsort(orders, axis=-1)


def direction(metric: Metric, higher_is_better: bool | None) -> int:
    """+1 if a higher score means more structure, else −1. Unknown metrics count as +1."""
    if higher_is_better is None:
        function, _ = function_and_options(metric)
        higher_is_better = _BUILT_IN[function].higher_is_better if function in _BUILT_IN else True
    return 1 if higher_is_better else -1


def scorer_for(metric: Metric, layout: Float[np.ndarray, "*batch n d"], graph: Graph) -> Scorer:
    """A built-in metric's own scorer, or else one that calls the metric for each order."""
    function, options = function_and_options(metric)
    if function in _BUILT_IN:
        return _BUILT_IN[function].prepare(layout, graph, **options)
    on_graph(layout, graph)  # A caller's own metric may check nothing.
    return partial(_one_at_a_time, metric, layout, graph)


def function_and_options(metric: Metric) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function inside a `functools.partial`, and its keyword arguments. Any other metric is its own function."""
    if isinstance(metric, partial) and not metric.args:
        return metric.func, metric.keywords
    return metric, {}


def _one_at_a_time(
    metric: Metric, layout: Float[np.ndarray, "*batch n d"], graph: Graph, orders: Orders
) -> Float[np.ndarray, "*batch order"]:
    """A caller's own metric need not take batch axes."""
    *batch, n, d = layout.shape
    by_layout = []
    for points in layout.reshape(-1, n, d):
        by_layout.append([metric(points[order], graph) for order in orders])
    scores = as_float(by_layout, "scores")
    if scores.ndim != 2 or not np.isfinite(scores).all():
        raise InputError("A metric must return one finite number for a layout.")
    return scores.reshape(*batch, len(orders))
