"""The user's own sequences, as a sampler."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Int

from icgeom._engine.config import TaskOptions
from icgeom._engine.config.options import LEAST_WORDS, MAX_PROMPTS
from icgeom._engine.tasks.formats import Format
from icgeom._engine.tasks.vocabulary import Vocabulary
from icgeom._errors import InputError, did_you_mean
from icgeom._word_sets import LABELS
from icgeom.files.rows import as_number
from icgeom.files.sequences import read_sequences
from icgeom.graphs import Graph
from icgeom.graphs._matching import in_node_order, match_rows


@dataclass(frozen=True, eq=False)
class Given:
    graph: Graph
    sequences: Sequence[Int[np.ndarray, " word"]]

    name = "sequences"
    description = "the given sequences"

    @property
    def length(self) -> int:
        return max(map(len, self.sequences))

    def for_prompt(self, index: int) -> "Given":
        """A study that teaches the sequences on other placements may need more prompts, and takes them in turn."""
        return replace(self, sequences=[self.sequences[index % len(self.sequences)]])

    def sample(self, graph: Graph, length: int, rng: np.random.Generator) -> Int[np.ndarray, " word"]:
        if graph != self.graph:
            raise InputError(f"The `sequences` are fixed, so they cannot teach {graph.name} too. Remove that option.")
        return self.sequences[0]


def given_sequences(
    options: TaskOptions, graph: Graph, pool: Sequence[str], vocabulary: Vocabulary, form: Format, context: int
) -> Given:
    """`prompts` and `length`, if they are set, keep the first sequences and the first words of each."""
    if isinstance(options.sequences, str):
        lines = read_sequences(os.path.expanduser(options.sequences))
    else:
        lines = {f"Sequence {number}": each for number, each in enumerate(options.sequences or (), 1)}
    count = options.prompts if "prompts" in options.model_fields_set else len(lines)
    if count > len(lines):
        raise InputError(f"`prompts` is {count}, but there are only {len(lines)} sequences. Leave it unset.")
    if not 2 <= count <= MAX_PROMPTS:
        raise InputError(f"Intervals are taken over sequences, so give 2 to {MAX_PROMPTS:,}, not {count:,}.")

    words = in_node_order(pool, graph)
    nodes, sequences = {word: node for node, word in enumerate(words)}, []
    used = sorted({word.strip() for line in lines.values() for word in line})
    if options.words != LABELS and all(as_number(word) is not None and word not in nodes for word in used):
        nodes = dict(zip(used, match_rows(len(used), used, pool, graph).nodes, strict=True))
    sizes, room = np.array([len(vocabulary.word(word)) for word in words]), context - vocabulary.lookahead(words)
    for where, line in list(lines.items())[:count]:
        spelt = [unicodedata.normalize("NFC", word).strip() for word in line[: options.length]]
        if unknown := [word for word in spelt if word not in nodes]:
            raise InputError(
                f"{where}: {unknown[0]!r} is not one of the task's words. {did_you_mean(unknown[0], words)}"
            )
        if len(spelt) < LEAST_WORDS:
            raise InputError(f"{where}: a sequence needs {LEAST_WORDS} words at least, and this has {len(spelt)}.")
        sequences.append(np.array([nodes[word] for word in spelt]))
        if (tokens := sizes[sequences[-1]].sum() + form.overhead(len(spelt))) > room:
            raise InputError(
                f"{where}: its {len(spelt):,} words take {tokens:,} tokens, and the model's context has room for "
                f"{room:,}. Set `length` to read only the first words of each sequence."
            )
    given = Given(graph, sequences)
    if (options.length or 0) > given.length:
        raise InputError(f"`length` is {options.length:,}, but the longest sequence has {given.length:,} words.")
    return given
