"""Which words a task uses, which node each stands on, and the order that they have already."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from icgeom.config import TaskOptions
from icgeom.errors import InputError, did_you_mean, shown
from icgeom.files import read_words
from icgeom.graphs import Graph, ring
from icgeom.graphs.matching import in_node_order
from icgeom.model.vocabulary import Vocabulary
from icgeom.samplers import generator
from icgeom.word_sets import BUILT_IN, CALENDARS, LABELS, UNRELATED, known_cycle

# One word for each node, in the nodes' order.
Draw = tuple[str, ...]


@dataclass(frozen=True)
class Words:
    """A task's words.

    Attributes:
        pool: All that it may draw from, in their own order.
        usable: Those of the pool that this model can use.
        only_draw: The draw that every prompt uses. None if there are several.
        example: The one draw that a task of several also records, if it is given or a study needs one.
    """

    pool: list[str]
    usable: set[str]
    only_draw: Draw | None = None
    example: Draw | None = None

    @property
    def lists(self) -> list[Sequence[str]]:
        """Each prompt takes its words from one of these."""
        lists: list[Sequence[str]] = [self.only_draw or sorted(self.usable)]
        if self.example:
            lists.append(self.example)
        return lists


def choose_words(options: TaskOptions, graph: Graph, slots: Graph, vocabulary: Vocabulary, seed: int) -> Words:
    """The words that `words`, `draws` and `example` ask for. `slots` is a graph with a node for each word."""
    pool = _pool(options, slots)
    usable = _usable(pool, options, slots, vocabulary)
    first_draw = draw_words(pool, usable, slots.n_nodes, seed, draw=0)

    has_several_draws = has_unrelated_words(options) if options.draws is None else options.draws > 1
    if has_several_draws:
        return Words(pool, usable, example=_example(options, graph, first_draw, vocabulary))
    if options.example is not None:
        raise InputError("`example` goes with several draws. With one draw, give those words as `words`.")
    only_draw = first_draw if has_unrelated_words(options) else in_node_order(pool, slots)
    return Words(pool, usable, only_draw=only_draw)


def draw_words(pool: list[str], usable: set[str], n_nodes: int, seed: int, draw: int) -> Draw:
    """Draw number `draw` from the `usable` words of the `pool`."""
    # Shuffling before filtering gives models with different tokenizers nearly the same words.
    order = generator(seed, "words", n_nodes, draw).permutation(len(pool))
    shuffled = [pool[index] for index in order]
    return tuple(word for word in shuffled if word in usable)[:n_nodes]


def has_unrelated_words(options: TaskOptions) -> bool:
    """Whether the words are a built-in set with no order, from which a task draws."""
    return isinstance(options.words, str) and options.words in UNRELATED


def _is_drawn_from(options: TaskOptions) -> bool:
    """Whether the words are a pool to draw from, which may hold more than the graph needs."""
    return has_unrelated_words(options) or options.draws not in (None, 1)


def _pool(options: TaskOptions, graph: Graph) -> list[str]:
    if options.words == LABELS:
        if graph.labels is None:
            needs = '`words = "labels"` needs' if options.sequences is None else "`sequences` need `words`, or"
            raise InputError(f"{needs} names for the words, and {graph.name} has none.")
        return list(graph.labels)

    pool = _word_list(options.words, any_number=_is_drawn_from(options))
    is_calendar = isinstance(options.words, str) and options.words in CALENDARS
    if is_calendar and not _is_drawn_from(options):
        return pool[: graph.n_nodes]
    return pool


def _usable(pool: list[str], options: TaskOptions, graph: Graph, vocabulary: Vocabulary) -> set[str]:
    """Of a built-in set with no order, the words of one token. All other words must be usable as they are."""
    usable = pool
    if has_unrelated_words(options):
        usable = [word for word in pool if vocabulary.is_single_token(word)]

    # The words are counted first, since a long list takes long to tokenize.
    if len(usable) < graph.n_nodes:
        raise InputError(
            f"{graph.name} needs {graph.n_nodes} words, but there are only {len(usable)} usable words. "
            "Give more words or a smaller graph."
        )
    if len(usable) > graph.n_nodes and not _is_drawn_from(options):
        raise InputError(
            f"There are {len(usable):,} words, but {graph.name} needs {graph.n_nodes}. "
            "Give just so many, or set `draws` to 2 or more to draw from them."
        )
    vocabulary.check(usable)
    return set(usable)


def _example(options: TaskOptions, graph: Graph, first_draw: Draw, vocabulary: Vocabulary) -> Draw | None:
    if options.example is None:
        return first_draw if options.needs_one_draw else None
    words = _word_list(options.example)
    if len(words) != graph.n_nodes:
        raise InputError(f"`example` has {len(words):,} words, but {graph.name} has {graph.n_nodes} nodes.")
    vocabulary.check(words)
    return in_node_order(words, graph)


def _word_list(source: str | list[str], any_number: bool = False) -> list[str]:
    """The words of a list, a built-in set or a file."""
    if isinstance(source, list):
        return [unicodedata.normalize("NFC", word).strip() for word in source]
    if source in BUILT_IN:
        return BUILT_IN[source]
    if not os.path.exists(source) and not Path(source).suffix:
        raise InputError(f"{shown(source)} is neither a built-in word set nor a file. {did_you_mean(source, BUILT_IN)}")
    return read_words(Path(source), any_number=any_number)


def on_the_words(graph: Graph, words: Sequence[str] | None) -> Graph:
    """A further graph, with word i at node i. One that names the words is renumbered, and any other stays as it is."""
    if words is None or len(words) != graph.n_nodes:
        return graph
    word_of_node = in_node_order(words, graph)
    if word_of_node == tuple(words):
        return graph
    nodes = [word_of_node.index(word) for word in words]
    matrix = graph._matrix[np.ix_(nodes, nodes)]
    return Graph(matrix, graph.positions[nodes], graph.name, words, graph.directed)


def prior_order(options: TaskOptions, graph: Graph, words: Draw | None) -> tuple[int, ...] | None:
    """The nodes in their words' own cyclic order, such as the weekdays', if they have one."""
    cycle = known_cycle(list(words or ())) if options.prior is None else _word_list(options.prior)
    if not cycle:
        return None
    if words is None or sorted(cycle) != sorted(words):
        raise InputError("`prior` must list exactly the task's words, and the task must have one draw.")
    if graph._is_complete:
        raise InputError(f"All nodes of {graph.name} are neighbours, so it has no order to compare. Set `prior = []`.")
    return tuple(words.index(word) for word in cycle)


def overrides(graph: Graph, prior: Sequence[int] | None) -> bool:
    """Whether the words have an order of their own, the `prior`, and the `graph` is another."""
    if prior is None:
        return False
    own_ring = ring(len(prior), order=prior)
    return not np.array_equal(graph.adjacency, own_ring.adjacency)
