"""What a run asks of any sampler. Only `sample` is required of one, so all else is looked for."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icgeom.config import sampler_name
from icgeom.errors import InputError
from icgeom.graphs import Graph
from icgeom.samplers import Sampler


def drawn_nodes(
    sampler: Any, index: int, graph: Graph, length: int, rng: np.random.Generator
) -> Int[np.ndarray, " word"]:
    """The nodes of prompt `index`, checked.

    A sampler with `for_prompt` is another one for each prompt, which may have a `length` of its own.
    """
    name = sampler_name(sampler)
    if hasattr(sampler, "for_prompt"):
        sampler = sampler.for_prompt(index)
        length = getattr(sampler, "length", length)

    nodes = np.asarray(sampler.sample(graph, length, rng))
    is_a_number_for_each_word = nodes.shape == (length,) and nodes.dtype.kind in "iu"
    if not is_a_number_for_each_word or nodes.min() < 0 or nodes.max() >= graph.n_nodes:
        raise InputError(f"The sampler {name} must give {length} node numbers from 0 to {graph.n_nodes - 1}.")
    return nodes.astype(np.int64)


def chance(sampler: Sampler, graph: Graph) -> float | None:
    """The share of nodes that a step may lead to, weighted by how often the sampler is at each node, if it knows."""
    visits = sampler.visits(graph) if hasattr(sampler, "visits") else None
    if visits is None:
        return None
    n_neighbours = np.count_nonzero(graph.weights, axis=1)
    return float(np.average(n_neighbours, weights=visits) / graph.n_nodes)


def stated_transitions(sampler: Any, graph: Graph) -> Float[np.ndarray, "node node"] | None:
    """The chance of each step [from, to], if the sampler states it."""
    if not _has_own_transitions(sampler):
        return None
    table = np.asarray(sampler.transitions(graph), dtype=np.float64)
    if table.shape != graph.weights.shape or (table < 0).any() or not np.allclose(table.sum(axis=1), 1):
        raise InputError("A sampler's `transitions` must be a table [from, to] of chances, whose rows add up to 1.")
    return table


def _has_own_transitions(sampler: Sampler) -> bool:
    """Inherited `transitions` say nothing of a `sample` that a subclass has changed since."""
    for kind in type(sampler).__mro__:
        if "transitions" in vars(kind):
            return True
        if "sample" in vars(kind):
            return False
    return False
