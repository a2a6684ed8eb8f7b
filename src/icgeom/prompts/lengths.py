"""How many words a prompt and its windows hold."""

from collections.abc import Sequence

import numpy as np

from icgeom.config import TaskOptions
from icgeom.errors import InputError
from icgeom.graphs import Graph
from icgeom.prompts.formats import Format
from icgeom.prompts.vocabulary import Vocabulary

DEFAULT_TOKENS = 1400


def prompt_length(
    options: TaskOptions, word_lists: Sequence[Sequence[str]], vocabulary: Vocabulary, form: Format, context: int
) -> int:
    pairs = options.in_pairs
    costs = [np.array([len(vocabulary.word(word)) for word in words]) for words in word_lists]
    lookahead = max(map(vocabulary.lookahead, word_lists))

    def tokens(length: int) -> float:
        # With words of unequal size, prompts vary: allow far more than chance will add.
        words = max(min(length * cost.max(), length * cost.mean() + 4 * np.ptp(cost) * length**0.5) for cost in costs)
        return words + form.overhead(length) + lookahead

    def longest(budget: int) -> int:
        return next((n for n in range(budget, 0, -1) if not (pairs and n % 2) and tokens(n) <= budget), 0)

    if options.length is None:
        length = longest(min(DEFAULT_TOKENS, context))
        if length < 4:
            raise InputError("Fewer than four words fit in a prompt. Shorten the words, or the text round them.")
        return length
    if pairs and options.length % 2:
        raise InputError(f"`length` counts words, so with pairs it must be even, not {options.length}.")
    if options.length > context or tokens(options.length) > context:
        raise InputError(
            f"{options.length:,} words do not fit in the model's context of {context:,} tokens. "
            f"Set `length` to {longest(context):,} or less, or leave it unset."
        )
    return options.length


def window_width(options: TaskOptions, graph: Graph, length: int) -> int:
    if options.window is None:
        return min(length, max(100 if options.in_pairs else 200, 12 * graph.n_nodes))
    if options.window > length:
        raise InputError(
            f"The window ({options.window:,} words) is longer than the prompt ({length:,}). "
            "Lower `window` or raise `length`."
        )
    return options.window


def window_ends(options: TaskOptions, window: int, length: int) -> tuple[int, ...]:
    if options.contexts is None:
        ends = np.geomspace(max(2, min(window, length // 7)), length, 5)[:-1]
        step = 10 if ends[0] >= 20 else 2
        return tuple(sorted({min(length, round(end / step) * step) for end in ends} | {length}))
    if max(options.contexts, default=0) > length:
        raise InputError(
            f"The context {max(options.contexts):,} lies past the prompt's {length:,} words. "
            "Remove it from `contexts` or raise `length`."
        )
    return tuple(sorted({*options.contexts, length}))


def halves_of(start: int, end: int) -> tuple[tuple[int, int], tuple[int, int]]:
    return (start, (start + end) // 2), ((start + end) // 2, end)
