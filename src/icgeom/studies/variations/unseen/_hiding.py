"""Which edges a prompt leaves out, and the non-neighbours that each is compared with."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int
from scipy.sparse.csgraph import connected_components

from icgeom.graphs import Graph
from icgeom.samplers import generator
from icgeom.studies import InputError
from icgeom.studies.common import Altered, with_loops

Edges = list[tuple[int, int]]

_TRIES = 50


def without(graph: Graph, edges: Edges) -> Graph:
    weights, ends = with_loops(graph), np.array(edges)
    weights[ends, ends[:, ::-1]] = 0
    return Graph(weights, graph.positions, graph.name, graph.labels, directed=True)


def matches(graph: Graph, hidden: Edges) -> Iterator[tuple[int, int, Int[np.ndarray, " match"]]]:
    """Each hidden step, with the non-neighbours that have its end's distance and degree on the graph as seen."""
    seen = without(graph, hidden)
    for start, end in (step for edge in hidden for step in (edge, edge[::-1]) if graph.weights[tuple(step)]):
        is_alike = (seen.hop_distances[start] == seen.hop_distances[start, end]) & (seen.degrees == seen.degrees[end])
        if len(alike := np.flatnonzero(is_alike & (graph.adjacency[start] == 0))):
            yield start, end, alike


@dataclass(frozen=True)
class Hiding(Altered):
    """The task's sampler, on the graph less the edges `hidden[index]`."""

    hidden: list[Edges]

    change = "hidden edges"

    def for_prompt(self, index: int) -> "Hiding":
        return Hiding(self.sampler, self.hidden[index : index + 1])

    def sample(self, graph: Graph, length: int, rng: np.random.Generator) -> Int[np.ndarray, " word"]:
        return self.sampler.sample(without(graph, self.hidden[0]), length, rng)


def choose_hidden(graph: Graph, sampler: Any, count: int, seed: int, index: int) -> Edges:
    if count > (spare := len(graph.edges) - graph.n_nodes + 1):
        raise InputError(f"{graph.name} can lose {spare} of its edges and stay connected, so it cannot hide {count}.")
    rng, could_hide = generator(seed, "hidden edges", index), False
    for _ in range(_TRIES):
        hidden = _removable(graph, sampler, count, rng)
        could_hide |= len(hidden) == count
        if len(hidden) == count and any(matches(graph, hidden)):
            return hidden
    if not could_hide:
        raise InputError(f"No {count} edges were found without which {graph.name} can still be sampled. Hide fewer.")
    raise InputError(
        f"With {count} hidden, no non-neighbour in {graph.name} matches a hidden neighbour in distance and degree, so "
        "there is nothing to compare it with. Try another number, or a graph with more cycles, such as grid:4x4."
    )


def _removable(graph: Graph, sampler: Any, count: int, rng: np.random.Generator) -> Edges:
    hidden: Edges = []
    for first, second in rng.permutation(graph.edges).tolist():
        with suppress(InputError):
            rest = without(graph, [*hidden, (first, second)])
            sampler.sample(rest, 2, rng)  # It raises for a dead end, or a node with no way out.
            hidden += [(first, second)] * (connected_components(rest.adjacency)[0] == 1)
        if len(hidden) == count:
            break
    return hidden
