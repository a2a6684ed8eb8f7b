"""Which words a task uses, where they stand, and the order that they have already."""

import os
import unicodedata
from pathlib import Path

from icgeom.config import TaskOptions
from icgeom.errors import InputError, did_you_mean, shown
from icgeom.files import read_words
from icgeom.graphs import Graph
from icgeom.graphs.matching import in_node_order
from icgeom.prompts.vocabulary import Vocabulary
from icgeom.word_sets import BUILT_IN, CALENDARS, LABELS, UNRELATED, known_cycle


def has_unrelated_words(options: TaskOptions) -> bool:
    """Whether the words are a built-in set with no order, from which a task draws."""
    return isinstance(options.words, str) and options.words in UNRELATED


def word_pool(options: TaskOptions, graph: Graph, vocabulary: Vocabulary) -> tuple[list[str], set[str]]:
    """The words that a task may draw from, in their own order, and those of them that this model can use."""
    is_drawn_from = has_unrelated_words(options) or (options.draws or 1) > 1
    if options.words == LABELS:
        pool = _labels_of(graph, options)
    else:
        pool = _word_list(options.words, any_number=is_drawn_from)
    if options.words in list(CALENDARS) and not is_drawn_from:
        pool = pool[: graph.n_nodes]
    usable = list(filter(vocabulary.is_single_token, pool)) if has_unrelated_words(options) else pool

    # The words are counted first, since a long list takes long to tokenize.
    if len(usable) < graph.n_nodes:
        raise InputError(
            f"{graph.name} needs {graph.n_nodes} words, but there are only {len(usable)} usable words. "
            "Give more words or a smaller graph."
        )
    if len(usable) > graph.n_nodes and not is_drawn_from:
        raise InputError(
            f"There are {len(usable):,} words, but {graph.name} needs {graph.n_nodes}. "
            "Give just so many, or set `draws` to 2 or more to draw from them."
        )
    vocabulary.check(usable)
    return pool, set(usable)


def example_words(
    options: TaskOptions, graph: Graph, first_draw: tuple[str, ...], vocabulary: Vocabulary
) -> tuple[str, ...] | None:
    """The one draw that a task of several draws also records, if it is given or a study needs one."""
    if options.example is None:
        return first_draw if options.needs_one_draw else None
    words = _word_list(options.example)
    if len(words) != graph.n_nodes:
        raise InputError(f"`example` has {len(words):,} words, but {graph.name} has {graph.n_nodes} nodes.")
    vocabulary.check(words)
    return in_node_order(words, graph)


def prior_order(options: TaskOptions, words: tuple[str, ...] | None) -> tuple[int, ...] | None:
    """The nodes in the words' own cyclic order."""
    cycle = known_cycle(list(words or ())) if options.prior is None else _word_list(options.prior)
    if not cycle:
        return None
    if words is None or sorted(cycle) != sorted(words):
        raise InputError("`prior` must list exactly the task's words, and the task must have one draw.")
    return tuple(words.index(word) for word in cycle)


def _labels_of(graph: Graph, options: TaskOptions) -> list[str]:
    if graph.labels is None:
        needs = '`words = "labels"` needs' if options.sequences is None else "`sequences` need `words`, or"
        raise InputError(f"{needs} names for the words, and {graph.name} has none.")
    return list(graph.labels)


def _word_list(source: str | list[str], any_number: bool = False) -> list[str]:
    """The words of a list, a built-in set or a file."""
    if isinstance(source, list):
        return [unicodedata.normalize("NFC", word).strip() for word in source]
    if source in BUILT_IN:
        return BUILT_IN[source]
    if not os.path.exists(source) and not Path(source).suffix:
        raise InputError(f"{shown(source)} is neither a built-in word set nor a file. {did_you_mean(source, BUILT_IN)}")
    return read_words(Path(source), any_number=any_number)
