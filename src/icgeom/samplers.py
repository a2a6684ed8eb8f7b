"""How a prompt's sequence of nodes is drawn."""

import hashlib
from bisect import bisect_right
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from icgeom.arrays import as_float
from icgeom.errors import InputError
from icgeom.files.chances import as_chances
from icgeom.graphs import Graph
from icgeom.graphs.graph import node_name

__all__ = ["Balanced", "NonBacktracking", "Pairs", "Sampler", "Walk", "beliefs", "generator"]


def generator(seed: int, *purpose: object) -> np.random.Generator:
    """Random numbers for one `purpose` under a run's `seed`, so that adding one thing to a config moves no other.

    Example:
        >>> bool(generator(0, "placebo", 3).random() == generator(0, "placebo", 3).random())
        True
    """
    text = "|".join(str(part) for part in (seed, *purpose))
    digest = hashlib.sha256(text.encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def beliefs(transitions: ArrayLike, emissions: ArrayLike, words: ArrayLike) -> Float[np.ndarray, "*batch place node"]:
    """The exact filter of a hidden Markov process: after each word, the chance that each node emitted it.

    Formula: after the word w, b′ ∝ (b M) ⊙ E[:, w]. The first node is uniformly chosen.

    Args:
        transitions: M [from, to], the chance or count of each step. Lists, arrays and tensors all do.
        emissions: E [node, word], each node's chance or count of each word.
        words: [..., place], as columns of `emissions`, from 0.

    Raises:
        ValueError: The shapes do not fit, a table's rows are neither chances nor counts, or a word is no column.

    Example:
        >>> mess3 = 0.05 + 0.85 * np.eye(3), 0.075 + 0.775 * np.eye(3)
        >>> beliefs(*mess3, [0, 0, 1]).round(3).tolist()
        [[0.85, 0.075, 0.075], [0.975, 0.013, 0.013], [0.54, 0.423, 0.037]]
    """
    steps, emits = _hidden_process(transitions, emissions)
    likelihoods = emits.T[_word_numbers(words, emits)]
    found = np.empty_like(likelihoods)
    expected = 1.0
    for place in range(found.shape[-2]):
        # Shuffled words can be impossible. The filter then starts afresh.
        belief = likelihoods[..., place, :] * (expected + 1e-12)
        belief /= belief.sum(axis=-1, keepdims=True)
        found[..., place, :] = belief
        expected = belief @ steps
    return found


def _hidden_process(
    transitions: ArrayLike, emissions: ArrayLike
) -> tuple[Float[np.ndarray, "node node"], Float[np.ndarray, "node word"]]:
    """Both tables as chances, checked as a file's are."""
    steps = as_float(transitions, "`transitions`")
    emits = as_float(emissions, "`emissions`")
    if emits.ndim != 2 or emits.size == 0 or steps.shape != (len(emits), len(emits)):
        raise InputError(
            "`transitions` must have shape [node, node] and `emissions` [node, word], "
            f"but they have {list(steps.shape)} and {list(emits.shape)}."
        )
    return as_chances(steps, "`transitions`"), as_chances(emits, "`emissions`")


def _word_numbers(words: ArrayLike, emits: Float[np.ndarray, "node word"]) -> Int[np.ndarray, "*batch place"]:
    """`words` as columns of `emits`, each of which some node can emit."""
    numbers = as_float(words, "`words`")
    if numbers.ndim == 0:
        raise InputError("`words` must have shape [..., place], and not be a single number.")
    if numbers.ndim > 1 and numbers.shape[-1] == 1 and numbers.shape[-2] > 1:
        length = numbers.shape[-2]
        raise InputError(
            f"`words` has shape {list(numbers.shape)}, which could be one prompt of {length} words, or {length} "
            "prompts of one word. Pass `words[..., 0]` for the first, or `words[..., None]` for the second."
        )
    n_words = emits.shape[1]
    strange = numbers[~np.isin(numbers, np.arange(n_words))]
    if strange.size:
        raise InputError(
            f"`words` holds {strange[0]:g}, but the words of `emissions` are 0 to {n_words - 1}. "
            "Leave out any padding or start token."
        )
    columns = numbers.astype(int)
    never_emitted = columns[emits.sum(axis=0)[columns] == 0]
    if never_emitted.size:
        raise InputError(f"`words` holds {never_emitted[0]}, which no node emits.")
    return columns


@runtime_checkable
class Sampler(Protocol):
    """Anything with a `sample` method can be a task's `sampler`.

    It may also have these, which otherwise have defaults:

    - `name`: labels the results, and seeds `rng`. Default: the class's name.
    - `in_pairs`: whether the nodes come as pairs, with a separator between them. Default: false.
    - `visits(graph)`: how often each node is read before a prediction, [node], which sets the chance
      level of accuracy. Default: as often as in the recorded prompts.
    - `transitions(graph)`: the chance of each next node after each node, [from, to], from which the model's
      divergence is measured. Default: unknown, and no divergence is reported.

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
    """A random walk from a uniformly chosen node, whose steps follow the graph's weights: `sampler = "walk"`.

    Args:
        stay: The chance of repeating the node.
        teleport: The chance of a jump to a uniformly chosen node, which may be the same one.

    Raises:
        ValueError: A chance is negative, or the two leave none for the graph's steps.

    Example:
        >>> from icgeom import graphs
        >>> nodes = Walk().sample(graphs.ring(6), 50, np.random.default_rng(0))
        >>> set((np.diff(nodes) % 6).tolist())
        {1, 5}
        >>> Walk(stay=0.5).transitions(graphs.ring(4))[0].tolist()
        [0.5, 0.25, 0.0, 0.25]
    """

    stay: float = 0.0
    teleport: float = 0.0

    name: ClassVar[str] = "walk"
    in_pairs: ClassVar[bool] = False
    _kind: ClassVar[str] = "a random walk"
    _memory: ClassVar[int] = 1  # How many of the last nodes `_weights_after` reads.

    def __post_init__(self) -> None:
        if not (self.stay >= 0 and self.teleport >= 0 and self.stay + self.teleport < 1):
            raise InputError("`stay` and `teleport` are chances, and must add up to less than 1.")

    @property
    def description(self) -> str:
        """The sampler in words, for a caption."""
        parts = [self._kind]
        if self.stay:
            parts.append(f"stay = {self.stay:g}")
        if self.teleport:
            parts.append(f"teleport = {self.teleport:g}")
        return ", ".join(parts)

    def _steps(self, graph: Graph) -> Float[np.ndarray, "node node"]:
        """The chance of each step along the graph, before staying and teleporting are mixed in."""
        return graph.transitions

    def transitions(self, graph: Graph) -> Float[np.ndarray, "node node"]:
        """The chance of each next node (column) after each node (row) of `graph`.

        Raises:
            ValueError: The graph cannot be sampled in this way.
        """
        if not graph.degrees.all():
            raise InputError(f"Node {graph.degrees.argmin()} of {graph.name} has no edge, so it cannot be sampled.")
        steps = self._steps(graph)
        if graph.directed and not (self.in_pairs or self.teleport):
            _require_a_way_back(graph)
        if not (self.stay or self.teleport):
            return steps
        stepping = 1 - self.stay - self.teleport
        return stepping * steps + self.stay * np.eye(graph.n_nodes) + self.teleport / graph.n_nodes

    def next_chances(self, graph: Graph, nodes: Int[np.ndarray, " word"]) -> Float[np.ndarray, "word node"]:
        """The true distribution of the node that follows each of `nodes`, drawn on `graph` in this order."""
        return self.transitions(graph)[nodes]

    def visits(self, graph: Graph) -> Float[np.ndarray, " node"] | None:
        """How often each node of `graph` is read before a prediction, up to a factor. None if that is not known."""
        if not self.teleport and np.array_equal(graph.weights, graph.weights.T):
            return graph._matrix.sum(axis=1)
        # The stationary distribution: adding ones makes the balance equations say that it sums to 1.
        balance = np.eye(graph.n_nodes) - self.transitions(graph).T
        return np.linalg.solve(balance + 1, np.ones(graph.n_nodes))

    def sample(self, graph: Graph, length: int, rng: np.random.Generator) -> Int[np.ndarray, " word"]:
        """Draw `length` nodes of `graph` with `rng`, as `Sampler.sample` says."""
        transitions = self.transitions(graph)
        nodes: list[int] = []
        running_sums = {}  # By the last nodes, on which alone a step depends.
        for place, chance in enumerate(rng.random(length).tolist()):
            starts_afresh = place == 0 or (self.in_pairs and place % 2 == 0)
            if starts_afresh:
                nodes.append(int(chance * graph.n_nodes))
                continue
            recent = tuple(nodes[-self._memory :])
            if recent not in running_sums:
                weights = self._weights_after(transitions, np.array(recent))
                running_sums[recent] = weights.cumsum().data  # A memoryview, which `bisect` reads quickly.
            row = running_sums[recent]
            nodes.append(bisect_right(row, chance * row[-1]))
        return np.array(nodes, dtype=np.int64)

    def _weights_after(
        self, transitions: Float[np.ndarray, "node node"], nodes: Int[np.ndarray, " word"]
    ) -> Float[np.ndarray, " node"]:
        """The chance of each next node after the last `nodes`, up to a factor."""
        return transitions[nodes[-1]]


class Pairs(Walk):
    """A uniformly chosen node and one step from it, over and over: `sampler = "pairs"`."""

    name = "pairs"
    in_pairs = True
    _kind = "neighbour pairs"

    def visits(self, graph: Graph) -> Float[np.ndarray, " node"]:
        """The same for every node of `graph`."""
        return np.ones(graph.n_nodes)


class Balanced(Walk):
    """A walk whose steps are scaled so that it visits all nodes equally: `sampler = "balanced"`."""

    name = "balanced"
    visits = Pairs.visits
    _kind = "a walk with equal visits"

    def _steps(self, graph: Graph) -> Float[np.ndarray, "node node"]:
        """Sinkhorn scaling: a doubly stochastic walk visits all nodes equally, and needs no self-loops."""
        steps = graph.transitions
        column_scales = np.ones(graph.n_nodes)
        for _ in range(2000):
            row_scales = 1 / (steps @ column_scales)
            arrivals = row_scales @ steps
            if np.abs(arrivals * column_scales - 1).max() < 1e-6:
                return row_scales[:, None] * steps * column_scales
            column_scales = 1 / arrivals
            if column_scales.max() > 1e100 * column_scales.min():  # Diverging, and soon to overflow.
                break
        raise InputError(
            f"No walk along all the edges of {graph.name} visits its nodes equally. "
            "Use the `walk` sampler without `equal_visits`, or another graph: a grid needs an even side."
        )


class NonBacktracking(Walk):
    """A walk that never steps straight back: `sampler = "non-backtracking"`. It can neither stay nor teleport.

    Example:
        >>> from icgeom import graphs
        >>> NonBacktracking().next_chances(graphs.ring(4), np.array([0, 1])).tolist()
        [[0.0, 0.5, 0.0, 0.5], [0.0, 0.0, 1.0, 0.0]]
    """

    name = "non-backtracking"
    _kind = "a walk that never steps straight back"
    _memory = 2

    def __post_init__(self) -> None:
        if self.stay or self.teleport:
            raise InputError("A `non-backtracking` walk can neither `stay` nor `teleport`: either could lead it back.")

    def _steps(self, graph: Graph) -> Float[np.ndarray, "node node"]:
        if graph.loops.any():
            raise InputError(f"A `non-backtracking` walk cannot stay, as {graph.name} does. Set `drop_self_loops`.")
        leads = graph.transitions > 0
        has_one_way_on = leads.sum(axis=1) == 1
        has_a_way_back = (leads & leads.T).any(axis=1)
        is_dead_end = has_one_way_on & has_a_way_back
        if is_dead_end.any():
            node = node_name(is_dead_end.argmax(), graph.labels)
            raise InputError(
                f"Node {node} of {graph.name} is a dead end: the only way on is "
                "back. Use the `walk` sampler, or give it another edge."
            )
        return graph.transitions

    def next_chances(self, graph: Graph, nodes: Int[np.ndarray, " word"]) -> Float[np.ndarray, "word node"]:
        """As `Walk.next_chances` for `graph` and `nodes`, less the step back. `transitions` are the first step's."""
        chances = self.transitions(graph)[nodes]
        # Shuffled words need not follow an edge, and then there is no step back.
        stepped = np.flatnonzero(graph.weights[nodes[:-1], nodes[1:]])
        chances[stepped + 1, nodes[stepped]] = 0
        return chances / chances.sum(axis=1, keepdims=True)

    def visits(self, graph: Graph) -> Float[np.ndarray, " node"] | None:
        """As for `Walk` on a plain graph, and otherwise None."""
        return super().visits(graph) if graph.is_plain else None

    def _weights_after(
        self, transitions: Float[np.ndarray, "node node"], nodes: Int[np.ndarray, " word"]
    ) -> Float[np.ndarray, " node"]:
        weights = transitions[nodes[-1]].copy()
        if len(nodes) > 1:
            weights[nodes[-2]] = 0
        return weights


def _require_a_way_back(graph: Graph) -> None:
    """Refuse a directed graph with an edge after which a walk can never return."""
    from scipy.sparse.csgraph import connected_components

    leads = graph.weights > 0
    _, parts = connected_components(leads, connection="strong")
    between_parts = np.argwhere(leads & (parts[:, None] != parts))
    if len(between_parts):
        start, end = (node_name(node, graph.labels) for node in between_parts[0])
        raise InputError(
            f"In {graph.name} no path leads back from node {end} to node {start}, "
            "so a walk would leave words behind. Add an edge, or use `teleport` or the `pairs` sampler."
        )


BUILT_IN = {sampler.name: sampler for sampler in (Walk(), Pairs(), Balanced(), NonBacktracking())}
