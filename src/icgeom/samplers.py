"""How a prompt's sequence of nodes is drawn."""

from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float, Int

from icgeom._errors import InputError
from icgeom.graphs import Graph

__all__ = ["Balanced", "Pairs", "Sampler", "Walk"]


@runtime_checkable
class Sampler(Protocol):
    """Anything with a `sample` method can be a task's `sampler`.

    It may also have these, which otherwise have defaults:

    - `name`: labels the results, and seeds `rng`. Default: the class's name.
    - `in_pairs`: whether the nodes come as pairs, with a separator between them. Default: false.
    - `visits(graph)`: how often each node is read before a prediction, [node], which sets the chance
      level of accuracy. Default: as often as in the recorded prompts.

    Example:
        >>> class Clockwise:
        ...     def sample(self, graph, length, rng):
        ...         return (rng.integers(graph.n_nodes) + np.arange(length)) % graph.n_nodes
        >>> isinstance(Clockwise(), Sampler)
        True
    """

    def sample(self, graph: Graph, length: int, rng: np.random.Generator) -> Int[np.ndarray, " word"]:
        """Draw one prompt's nodes.

        Args:
            graph: The task's graph.
            length: How many nodes to draw.
            rng: The only source of randomness, so that a run can be resumed.

        Returns:
            Node numbers, [length].
        """


@dataclass(frozen=True)
class Walk:
    """A random walk from a uniformly chosen node: `sampler = "walk"`.

    Example:
        >>> from icgeom import graphs
        >>> nodes = Walk().sample(graphs.ring(6), 50, np.random.default_rng(0))
        >>> set((np.diff(nodes) % 6).tolist())
        {1, 5}
    """

    name: ClassVar[str] = "walk"
    description: ClassVar[str] = "a random walk"
    in_pairs: ClassVar[bool] = False

    def _weights(self, graph: Graph) -> Float[np.ndarray, "node node"]:
        return graph.adjacency

    def transitions(self, graph: Graph) -> Float[np.ndarray, "node node"]:
        """The chance of each next node (column) after each node (row) of `graph`.

        Raises:
            ValueError: The graph cannot be sampled in this way.
        """
        if not graph.degrees.all():
            raise InputError(f"Node {graph.degrees.argmin()} of {graph.name} has no edge, so it cannot be sampled.")
        weights = self._weights(graph)
        return weights / weights.sum(axis=1, keepdims=True)

    def visits(self, graph: Graph) -> Float[np.ndarray, " node"]:
        """How often each node of `graph` is read before a prediction, up to a factor."""
        return graph.degrees * 1.0

    def sample(self, graph: Graph, length: int, rng: np.random.Generator) -> Int[np.ndarray, " word"]:
        """Draw `length` nodes of `graph` with `rng`, as `Sampler.sample` says."""
        cumulative = self.transitions(graph).cumsum(axis=1)
        nodes = np.empty(length, dtype=np.int64)
        for place, chance in enumerate(rng.random(length)):
            if place == 0 or (self.in_pairs and place % 2 == 0):
                nodes[place] = int(chance * graph.n_nodes)
            else:
                row = cumulative[nodes[place - 1]]
                nodes[place] = row.searchsorted(chance * row[-1], side="right")
        return nodes


class Pairs(Walk):
    """A uniformly chosen node and one of its neighbours, over and over: `sampler = "pairs"`."""

    name, description, in_pairs = "pairs", "neighbour pairs", True

    def visits(self, graph: Graph) -> Float[np.ndarray, " node"]:
        """The same for every node of `graph`."""
        return np.ones(graph.n_nodes)


class Balanced(Walk):
    """A walk whose steps are weighted so that it visits all nodes equally: `sampler = "balanced"`."""

    name, description, visits = "balanced", "a walk with equal visits", Pairs.visits

    def _weights(self, graph: Graph) -> Float[np.ndarray, "node node"]:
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


BUILT_IN = {sampler.name: sampler for sampler in (Walk(), Pairs(), Balanced())}
