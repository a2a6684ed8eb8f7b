"""Crossed probes: every word read after the same words, so that what stands just before it cannot count."""

from collections.abc import Sequence

import numpy as np

from icgeom._engine.tasks.prompts import Prompt, Task
from icgeom._engine.tasks.sampling import generator

_WORDS_BETWEEN_CUTS = 100
_MOST_PAIRS = 400
_LEAST_FIRST_WORDS = 4


def first_words(task: Task, *purpose: object) -> list[int]:
    """All nodes, or on a large graph a sample."""
    n_nodes = task.graph.n_nodes
    order = generator(task.seed, "first words", *purpose).permutation(n_nodes)
    return sorted(order[: max(_LEAST_FIRST_WORDS, _MOST_PAIRS // n_nodes)].tolist())


def cut_places(task: Task, prompt: Prompt) -> tuple[int, int]:
    """Two words at which a probe may replace the rest of the prompt. In pairs, its second word opens a pair."""
    longest = int(np.argmax([len(ids) for ids in prompt.word_ids]))
    room = task.model.context - task.vocabulary.lookahead(prompt.words) - len(task.format.between.ids)
    places = range(len(prompt.nodes) - 1)[1 :: 1 + task.options.in_pairs]
    fitting = (
        at for at in places[::-1] if prompt.starts[at] + len(task.continuation(prompt, at, [longest] * 2)) <= room
    )
    last = next(fitting, 1)
    return last - 2 * (min(_WORDS_BETWEEN_CUTS, last // 2) // 2), last


def crossed_pairs(firsts: Sequence[int], n_nodes: int) -> list[tuple[int, int]]:
    return [(first, node) for first in firsts for node in range(n_nodes)]
