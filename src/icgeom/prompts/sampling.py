"""What the engine asks of any sampler."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from icgeom.config import sampler_name
from icgeom.errors import InputError
from icgeom.graphs import Graph
from icgeom.samplers import Sampler


def chance(sampler: Sampler, graph: Graph) -> float | None:
    """The share of nodes that a step may lead to, weighted by how often the sampler is at each node, if it knows."""
    if (visits := sampler.visits(graph) if hasattr(sampler, "visits") else None) is None:
        return None
    return float(np.average(np.count_nonzero(graph.weights, axis=1), weights=visits) / graph.n_nodes)


def stated_transitions(sampler: Sampler, graph: Graph) -> Float[np.ndarray, "node node"] | None:
    """The sampler's own table. One that it inherits says nothing of a `sample` that it has changed since."""
    lineage = [vars(kind) for kind in type(sampler).__mro__]
    if "transitions" not in next((own for own in lineage if own.keys() & {"sample", "transitions"}), {}):
        return None
    table = np.asarray(sampler.transitions(graph), dtype=np.float64)  # type: ignore[attr-defined]
    if table.shape != graph.weights.shape or (table < 0).any() or not np.allclose(table.sum(axis=1), 1):
        raise InputError("A sampler's `transitions` must be a table [from, to] of chances, whose rows add up to 1.")
    return table


def drawn_nodes(
    sampler: Any, index: int, graph: Graph, length: int, rng: np.random.Generator
) -> Int[np.ndarray, " word"]:
    """A sampler with `for_prompt` is another one for each prompt, which may have a `length` of its own."""
    name = sampler_name(sampler)
    if hasattr(sampler, "for_prompt"):
        sampler = sampler.for_prompt(index)
        length = getattr(sampler, "length", length)
    array = np.asarray(sampler.sample(graph, length, rng))
    if array.shape != (length,) or array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= graph.n_nodes:
        raise InputError(f"The sampler {name} must give {length} node numbers from 0 to {graph.n_nodes - 1}.")
    return array.astype(np.int64)


def averaged_words(average: str, length: int) -> Bool[np.ndarray, " word"]:
    return (np.arange(length) % 2 == (average == "second")) | (average == "both")
