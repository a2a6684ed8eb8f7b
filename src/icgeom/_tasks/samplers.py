"""Sequences of nodes, and the seeded generators that they are drawn with."""

import hashlib

import numpy as np
from jaxtyping import Bool, Float, Int

from icgeom._errors import InputError
from icgeom.graphs import Graph


def generator(seed: int, *purpose: object) -> np.random.Generator:
    """A stream of its own for each purpose, so that adding one thing to a config moves no other."""
    digest = hashlib.sha256("|".join(map(str, (seed, *purpose))).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def transitions(graph: Graph, sampler: str) -> Float[np.ndarray, "node node"]:
    if not graph.degrees.all():
        raise InputError(f"Node {graph.degrees.argmin()} of {graph.name} has no edge, so it cannot be sampled.")
    weights = _equal_visit_weights(graph) if sampler == "balanced" else graph.adjacency
    return weights / weights.sum(axis=1, keepdims=True)


def _equal_visit_weights(graph: Graph) -> Float[np.ndarray, "node node"]:
    """Sinkhorn scaling: a doubly stochastic walk visits all nodes equally, and needs no self-loops."""
    columns = np.ones(graph.n_nodes)
    for _ in range(2000):
        rows = 1 / (graph.adjacency @ columns)
        arrivals = graph.adjacency @ rows
        if np.abs(arrivals * columns - 1).max() < 1e-6:
            return graph.adjacency * columns
        columns = 1 / arrivals
        if columns.max() > 1e100 * columns.min():
            break
    raise InputError(
        f"No walk along all the edges of {graph.name} visits its nodes equally. "
        "Use the `walk` sampler without `equal_visits`, or another graph: a grid needs an even side."
    )


def sample_nodes(
    moves: Float[np.ndarray, "node node"], pairs: bool, length: int, rng: np.random.Generator
) -> Int[np.ndarray, " word"]:
    cumulative = moves.cumsum(axis=1)
    nodes = np.empty(length, dtype=np.int64)
    for place, chance in enumerate(rng.random(length)):
        if place == 0 or (pairs and place % 2 == 0):
            nodes[place] = int(chance * len(moves))
        else:
            row = cumulative[nodes[place - 1]]
            nodes[place] = row.searchsorted(chance * row[-1], side="right")
    return nodes


def scored_words(sampler: str, length: int) -> Bool[np.ndarray, " word"]:
    """The words whose successor follows the graph: all of a walk, and the first of each pair."""
    return averaged_words(sampler, "first", length)


def averaged_words(sampler: str, average: str, length: int) -> Bool[np.ndarray, " word"]:
    if sampler != "pairs" or average == "both":
        return np.ones(length, dtype=bool)
    return np.arange(length) % 2 == (0 if average == "first" else 1)
