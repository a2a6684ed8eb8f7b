"""Prompts whose words are placed afresh part of the way through."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Int

from icgeom.graphs import Graph
from icgeom.samplers import generator
from icgeom.studies import InputError
from icgeom.studies.common import Altered, with_loops

_TRIES = 100


def placed(graph: Graph, places: Sequence[int]) -> Graph:
    """The graph as the task's nodes see it, when node i stands at its node `places[i]`."""
    return Graph(with_loops(graph)[np.ix_(places, places)], graph.positions[list(places)], graph.name, directed=True)


def own_steps(first: Graph, second: Graph) -> Bool[np.ndarray, "2 node next"]:
    """The steps that only the first allows, and those that only the second does."""
    allowed = np.stack([first.weights, second.weights]) > 0
    return allowed & ~allowed[::-1]


def choose_places(first: Graph, second: Graph, seed: int, index: int) -> list[int]:
    rng = generator(seed, "switch", index)
    for _ in range(_TRIES):
        places = rng.permutation(second.n_nodes).tolist()
        if own_steps(first, placed(second, places)).any(axis=(1, 2)).all():
            return places
    raise InputError(
        f"However the words are placed, one of {first.name} and {second.name} holds all the other's edges."
    )


@dataclass(frozen=True)
class Switching(Altered):
    """The task's sampler, which from word `at` on teaches `second` with the words at `places[index]`."""

    at: int
    second: Graph
    places: list[list[int]]

    change = "a switch"

    def for_prompt(self, index: int) -> "Switching":
        return replace(self, places=self.places[index : index + 1])

    def sample(self, graph: Graph, length: int, rng: np.random.Generator) -> Int[np.ndarray, " word"]:
        before, after = (
            self.sampler.sample(graph, self.at, rng),
            self.sampler.sample(self.second, length - self.at, rng),
        )
        return np.concatenate([before, np.argsort(self.places[0])[after]])
