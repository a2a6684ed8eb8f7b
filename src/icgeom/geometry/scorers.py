"""The form in which a metric scores many assignments of points to nodes at once.

A metric prepares a scorer from a layout and a graph. Its own value is the score of the identity order, and
its permutation null the scores of shuffled orders, so the two cannot drift apart.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from jaxtyping import Float, Int

from icgeom.arrays import as_float
from icgeom.errors import InputError
from icgeom.geometry.points import PerBatch, Points, on_graph, per_batch
from icgeom.graphs import Graph

Metric: TypeAlias = Callable[[Any, Graph], Any]
# orders[p, i] is the row of the layout that node i gets.
Orders: TypeAlias = Int[np.ndarray, "order n"]
Scorer: TypeAlias = Callable[[Orders], Float[np.ndarray, "*batch order"]]

# Relabellings are scored in chunks of about this many numbers, which bounds memory.
CHUNK = 2_000_000

_Function = TypeVar("_Function", bound=Callable[..., Any])
_BUILT_IN: dict[Callable[..., Any], tuple[Callable[..., Scorer], bool]] = {}


def scored_by(prepare: Callable[..., Scorer], higher_is_better: bool = True) -> Callable[[_Function], _Function]:
    """Record a public metric's scorer, which takes the same arguments as the metric."""

    def register(metric: _Function) -> _Function:
        _BUILT_IN[metric] = (prepare, higher_is_better)
        return metric

    return register


def observed(scorer: Scorer, graph: Graph) -> PerBatch:
    return per_batch(scorer(np.arange(graph.n_nodes)[None])[..., 0])


def direction(metric: Metric, higher_is_better: bool | None) -> int:
    """+1 if a higher score means more structure, else −1. Unknown metrics count as +1."""
    if higher_is_better is None:
        function, _ = _unwrap(metric)
        higher_is_better = _BUILT_IN[function][1] if function in _BUILT_IN else True
    return 1 if higher_is_better else -1


def scorer_for(metric: Metric, layout: Float[np.ndarray, "*batch n d"], graph: Graph) -> Scorer:
    function, options = _unwrap(metric)
    if function in _BUILT_IN:
        return _BUILT_IN[function][0](layout, graph, **options)
    on_graph(layout, graph)
    return partial(_one_at_a_time, metric, layout, graph)


def _unwrap(metric: Metric) -> tuple[Callable[..., Any], dict[str, Any]]:
    if isinstance(metric, partial) and not metric.args:
        return metric.func, metric.keywords
    return metric, {}


def _one_at_a_time(metric: Metric, layout: Points, graph: Graph, orders: Orders) -> Float[np.ndarray, "*batch order"]:
    """A caller's own metric need not take batch axes."""
    layouts = layout.reshape(-1, *layout.shape[-2:])
    scores = as_float([[metric(points[order], graph) for order in orders] for points in layouts], "scores")
    if scores.ndim != 2 or not np.isfinite(scores).all():
        raise InputError("A metric must return one finite number for a layout.")
    return scores.reshape(*layout.shape[:-2], len(orders))
