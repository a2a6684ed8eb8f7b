"""Prompts that were recorded elsewhere, each reduced at once to the sums that a run would store."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icgeom import _outsized
from icgeom._engine.config.options import LEAST_WORDS
from icgeom._engine.tasks.lengths import halves_of
from icgeom._errors import InputError
from icgeom._layers import Layers, read_layers
from icgeom.graphs._matching import Label, Nodes, as_labels


@dataclass(frozen=True, eq=False)
class PromptSums:
    """All that is kept of one prompt. It shares no memory with the caller's arrays.

    Attributes:
        labels: The prompt's distinct labels. Which nodes they are may show only in a later prompt.
        order: Each word of the prompt, as an index into `labels`.
        sums, counts, dropped: Of each half of the window. Outsized words count only in `dropped`.
        outsized: How many of the window's words were outsized at each layer.
        marks: A number for each word, which is the same wherever the activations are.
        layers: Each layer's number.
        notices: What a reader should know of how the axes were read.
    """

    labels: list[Label]
    order: Int[np.ndarray, " word"]
    sums: Float[np.ndarray, "half layer label d"]
    counts: Int[np.ndarray, "half label"]
    dropped: Int[np.ndarray, "half label"]
    outsized: Int[np.ndarray, " layer"]
    marks: Float[np.ndarray, " word"]
    layers: list[int]
    notices: list[str]


def summed_prompts(prompts: Iterable[Any], nodes: Nodes, window: int | None) -> Iterator[PromptSums]:
    """The sums of each prompt or batch. None is asked for until the one before is summed, as they may share memory."""
    if isinstance(prompts, tuple) and len(prompts) == 2 and not _is_pair(prompts[0]):
        prompts = [prompts]  # One batch, by itself.
    for pair in prompts:
        if not _is_pair(pair):
            raise InputError("Give each prompt as a pair (activations, nodes).")
        activations, given = pair
        labels = as_labels(given)
        counted = f"{labels.size} nodes" if len(labels) == 1 else f"nodes of shape {list(labels.shape)}"
        layers = read_layers(activations, labels.shape, counted)
        batch = []
        for index, row in enumerate(labels):
            try:
                batch.append(summed(layers.prompt(index), row.tolist(), nodes, window))
            except InputError as error:
                raise InputError(f"In row {index} of its batch: {error}" if len(labels) > 1 else error) from None
        del pair, activations, layers  # The caller can free these before it makes the next.
        yield from batch


def _is_pair(item: Any) -> bool:
    return isinstance(item, Sequence) and len(item) == 2 and np.iterable(item[1])


def summed(
    layers: Layers, given: list[Label], nodes: Nodes, window: int | None, drops_outsized: bool = True
) -> PromptSums:
    """One prompt's sums over the last `window` of its words. Only one layer is held in float64 at a time."""
    positions = np.flatnonzero([not nodes.is_ignored(label) for label in given])
    least = max(LEAST_WORDS, window or 0)
    if len(positions) < least:
        raise InputError(f"It has {len(positions)} positions that are nodes, and needs {least}.")
    index_of: dict[Label, int] = {}
    order = np.array([index_of.setdefault(given[position], len(index_of)) for position in positions])

    is_outsized = _outsized.outsized_in_prompt(layers.norms(positions)) & drops_outsized
    is_dropped = is_outsized.any(axis=0)
    has_label = order == np.arange(len(index_of))[:, None]
    is_summed = has_label & ~is_dropped
    start = len(order) - (window or len(order))
    halves = [slice(first, end) for first, end in halves_of(start, len(order))]

    width = layers.shape[-1]
    sums = np.empty((2, len(layers.numbers), len(index_of), width), np.float32)
    marks = np.zeros(len(order))
    directions = np.random.default_rng(0).normal(size=(len(layers.numbers), width))
    for index, direction in enumerate(directions):
        rows = layers.rows(index)
        marks += np.einsum("rd,d->r", rows, direction)[positions]
        for half, words in enumerate(halves):
            sums[half, index] = is_summed[:, words] @ rows[positions[words]]

    return PromptSums(
        labels=list(index_of),
        order=order,
        sums=sums,
        counts=np.array([is_summed[:, words].sum(axis=1) for words in halves]),
        dropped=np.array([(has_label & is_dropped)[:, words].sum(axis=1) for words in halves]),
        outsized=is_outsized[:, start:].sum(axis=1),
        marks=marks.astype(np.float32),  # The last digits may depend on where a row lies in memory.
        layers=layers.numbers,
        notices=[notice for notice in (layers.numbering, layers.doubt) if notice],
    )


@dataclass(frozen=True)
class _Seen:
    """A prompt that came earlier, with a digest of its marks in the order read."""

    condition: str
    number: int
    marks: bytes
    words: int
    varies_within_a_node: bool


class Repeats:
    """Refuses activations that come twice, where they should have come from two passes of a model."""

    def __init__(self) -> None:
        self._by_content: dict[bytes, list[_Seen]] = {}

    def check(self, condition: str, number: int, prompt: PromptSums) -> None:
        new = _Seen(
            condition,
            number,
            marks=_digest(prompt.marks),
            words=hash(prompt.order.tobytes()),
            varies_within_a_node=len(set(zip(prompt.order, prompt.marks, strict=True))) > len(prompt.labels),
        )
        alike = self._by_content.setdefault(_digest(np.sort(prompt.marks)), [])
        for old in alike:
            _refuse_repeat(old, new)
        alike.append(new)


def _refuse_repeat(old: _Seen, new: _Seen) -> None:
    """Of two prompts that hold the same vectors, in some order."""
    in_same_order = old.marks == new.marks
    # Where each node has one vector, as in an embedding, a real shuffled prompt only reorders them.
    is_honest_shuffle = not (in_same_order or old.varies_within_a_node or new.varies_within_a_node)
    if old.condition != new.condition and not is_honest_shuffle:
        raise InputError(
            f"The control has the same activations as the task: these are those of prompt {old.number} of "
            f"`{old.condition}`. Shuffle each prompt's words and run the model again. Shuffling the nodes or the "
            "activations is no control, since it also takes away any shape that the words had before."
        )
    if in_same_order and old.words != new.words:
        raise InputError(
            f"It has the same activations as prompt {old.number}, with other nodes. If they were written to one "
            "buffer, copy each, or give the prompts by a generator."
        )


def _digest(marks: Float[np.ndarray, " word"]) -> bytes:
    return hashlib.sha256(marks.tobytes()).digest()
