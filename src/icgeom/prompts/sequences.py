"""The user's own sequences, as a sampler."""

import os
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from jaxtyping import Int

from icgeom.config import TaskOptions
from icgeom.config.options import LEAST_WORDS, MAX_PROMPTS
from icgeom.errors import InputError, did_you_mean, shown
from icgeom.files.rows import as_name, is_number
from icgeom.files.sequences import Sequences, read_sequences
from icgeom.graphs import Graph
from icgeom.graphs.matching import in_node_order, match_rows
from icgeom.model.vocabulary import Vocabulary
from icgeom.prompts.formats import Format
from icgeom.word_sets import LABELS

Nodes = Int[np.ndarray, " word"]

# What fills up the short rows of an array.
_PADDING = ("", "-100", "-100.0")


@dataclass(frozen=True, eq=False)
class Given:
    """A sampler that draws nothing: each prompt is one of the user's sequences."""

    graph: Graph
    sequences: Sequence[Nodes]

    name = "sequences"
    description = "the given sequences"

    @property
    def length(self) -> int:
        """The words in the longest sequence."""
        return max(map(len, self.sequences))

    def for_prompt(self, index: int) -> "Given":
        """A study that teaches the sequences on other placements may need more prompts, and takes them in turn."""
        return replace(self, sequences=[self.sequences[index % len(self.sequences)]])

    def sample(self, graph: Graph, length: int, rng: np.random.Generator) -> Nodes:
        """The one sequence that `for_prompt` left."""
        if graph != self.graph:
            raise InputError(f"The `sequences` are fixed, so they cannot teach {graph.name} too. Remove that option.")
        return self.sequences[0]


def given_sequences(
    options: TaskOptions, graph: Graph, pool: Sequence[str], vocabulary: Vocabulary, form: Format, context: int
) -> Given:
    """The task's `sequences` as nodes. `prompts` and `length`, if set, keep the first ones and their first words."""
    words = in_node_order(pool, graph)
    source = _read(options, words)
    lines = {where: _without_padding(line) for where, line in source.by_place.items()}
    count = _how_many(options, len(lines))

    used = set(chain.from_iterable(lines.values()))
    node_of = _nodes_by_entry(used, words, pool, graph, may_be_numbers=options.words != LABELS)
    sizes = vocabulary.sizes(words)
    room = context - vocabulary.lookahead(words)

    sequences = []
    for where, line in list(lines.items())[:count]:
        nodes = _as_nodes(line[: options.length], node_of, words, where)
        tokens = sizes[nodes].sum() + form.overhead(len(nodes))
        if tokens > room:
            raise InputError(
                f"{where}: its {len(nodes):,} words take {tokens:,} tokens, and the model's context has room for "
                f"{room:,}. Set `length` to read only the first words of each sequence."
            )
        sequences.append(nodes)

    if source.may_have_index:
        first_steps = np.array([nodes[:2] for nodes in sequences])
        _settle_by_steps(first_steps, graph, f"The first column of {options.sequences}", "a saved index")
    if source.may_have_header:
        steps = np.column_stack([sequences[0][:-1], sequences[0][1:]])
        _settle_by_steps(steps, graph, f"The first line of {options.sequences}", "a header")

    given = Given(graph, sequences)
    if options.length is not None and options.length > given.length:
        raise InputError(f"`length` is {options.length:,}, but the longest sequence has {given.length:,} words.")
    return given


def _read(options: TaskOptions, words: Sequence[str]) -> Sequences:
    if isinstance(options.sequences, str):
        return read_sequences(os.path.expanduser(options.sequences), words)
    lines = options.sequences or []
    return Sequences({f"Sequence {number}": line for number, line in enumerate(lines, start=1)})


def _without_padding(line: list[str]) -> list[str]:
    end = len(line)
    while end and line[end - 1] in _PADDING:
        end -= 1
    return line[:end]


def _how_many(options: TaskOptions, available: int) -> int:
    count = options.prompts if "prompts" in options.model_fields_set else available
    if count > available:
        raise InputError(f"`prompts` is {count}, but there are only {available} sequences. Leave it unset.")
    if not 2 <= count <= MAX_PROMPTS:
        raise InputError(f"Intervals are taken over sequences, so give 2 to {MAX_PROMPTS:,}, not {count:,}.")
    return count


def _nodes_by_entry(
    used: set[str], words: Sequence[str], pool: Sequence[str], graph: Graph, may_be_numbers: bool
) -> dict[str, int]:
    """The node of each entry that has one: by its word or, if all entries are numbers and no words, as labels go."""
    node_of_word = {word: node for node, word in enumerate(words)}
    node_of = {}
    for entry in used:
        spelt = unicodedata.normalize("NFC", entry).strip()
        word = spelt if spelt in node_of_word else as_name(spelt)
        if word in node_of_word:
            node_of[entry] = node_of_word[word]
    if node_of or not may_be_numbers or not all(map(is_number, used)):
        return node_of
    entries = sorted(used)
    numbers = [entry.strip() for entry in entries]
    return dict(zip(entries, match_rows(len(numbers), numbers, pool, graph).nodes, strict=True))


def _as_nodes(line: list[str], node_of: dict[str, int], words: Sequence[str], where: str) -> Nodes:
    for entry in line:
        if entry not in node_of:
            raise InputError(f"{where}: {shown(entry)} is not one of the task's words. {did_you_mean(entry, words)}")
    if len(line) < LEAST_WORDS:
        raise InputError(f"{where}: a sequence needs {LEAST_WORDS} words at least, and this has {len(line)}.")
    return np.array([node_of[entry] for entry in line])


def _settle_by_steps(steps: Int[np.ndarray, "step 2"], graph: Graph, part: str, rival: str) -> None:
    """Numbers that count up are taken for nodes only if every step that they make is one of the graph's."""
    doubt = f"{part} counts up, so it could be nodes or {rival}."
    remedy = "Save walks with `header=False, index=False`, or as JSON or an array, which have neither."
    if not graph._matrix[steps[:, 0], steps[:, 1]].all():
        raise InputError(f"{doubt} {remedy}")
    warnings.warn(f"{doubt} It is read as nodes, since its steps are edges. {remedy}", stacklevel=2)
