"""Prompts that were recorded elsewhere, each reduced at once to the sums that a run would store."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icgeom import outsized as _outsized
from icgeom.activations import Layers, read_layers
from icgeom.config.options import LEAST_WORDS
from icgeom.errors import InputError
from icgeom.graphs.matching import Label, Nodes, as_labels
from icgeom.prompts.lengths import halves_of


@dataclass(frozen=True)
class Fingerprint:
    """Digests by which a prompt's activations and words are known again."""

    in_order: bytes
    in_any_order: bytes
    words: bytes
    varies_within_a_node: bool


@dataclass(frozen=True, eq=False)
class PromptSums:
    """All that is kept of one prompt. It shares no memory with the caller's arrays.

    Attributes:
        labels: The prompt's distinct labels. Which nodes they are may show only in a later prompt.
        order: Each word of the prompt, as an index into `labels`.
        sums, counts, dropped: Of each half of the window. Outsized words count only in `dropped`.
        outsized: How many of the window's words were outsized at each layer.
        fingerprint: To tell whether the activations come twice.
        layers: Each layer's number.
        notices: What a reader should know of how the axes were read.
    """

    labels: list[Label]
    order: Int[np.ndarray, " word"]
    sums: Float[np.ndarray, "half layer label d"]
    counts: Int[np.ndarray, "half label"]
    dropped: Int[np.ndarray, "half label"]
    outsized: Int[np.ndarray, " layer"]
    fingerprint: Fingerprint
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
    marks = np.zeros(len(given))
    directions = np.random.default_rng(0).normal(size=(len(layers.numbers), width))
    for index, direction in enumerate(directions):
        rows = layers.rows(index)
        marks += np.einsum("rd,d->r", rows, direction)
        for half, words in enumerate(halves):
            sums[half, index] = is_summed[:, words] @ rows[positions[words]]

    return PromptSums(
        labels=list(index_of),
        order=order,
        sums=sums,
        counts=np.array([is_summed[:, words].sum(axis=1) for words in halves]),
        dropped=np.array([(has_label & is_dropped)[:, words].sum(axis=1) for words in halves]),
        outsized=is_outsized[:, start:].sum(axis=1),
        fingerprint=_fingerprint(marks, positions, order),
        layers=layers.numbers,
        notices=[notice for notice in (layers.numbering, layers.doubt) if notice],
    )


def _fingerprint(
    marks: Float[np.ndarray, " position"], positions: Int[np.ndarray, " word"], order: Int[np.ndarray, " word"]
) -> Fingerprint:
    """`marks` has a number for each position, which is the same wherever the activations are."""
    marks = marks.astype(np.float32)  # The last digits may depend on where a row lies in memory.
    of_words = marks[positions]
    # Prompts that are packed into one pass may share it, but only one of them can take most of it.
    takes_most = 2 * len(positions) > len(marks)
    return Fingerprint(
        in_order=_digest(marks if takes_most else of_words),
        in_any_order=_digest(np.sort(of_words)),
        words=_digest(order),
        varies_within_a_node=len(set(zip(order, of_words, strict=True))) > len(set(order)),
    )


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()


class Repeats:
    """Refuses activations that come twice, where they should have come from two passes of a model."""

    def __init__(self) -> None:
        self._seen: list[tuple[str, int, Fingerprint]] = []

    def check(self, condition: str, number: int, new: Fingerprint) -> None:
        for old_condition, old_number, old in self._seen:
            is_same = old.in_order == new.in_order
            # Where each node has one vector, as in an embedding, a real shuffled prompt only reorders them.
            may_be_reordered = not (old.varies_within_a_node or new.varies_within_a_node)
            is_reordered = old.in_any_order == new.in_any_order and not may_be_reordered
            if old_condition != condition and (is_same or is_reordered):
                raise InputError(
                    f"The control has the same activations as the task: these are those of prompt {old_number} of "
                    f"`{old_condition}`. Shuffle each prompt's words and run the model again. Shuffling the nodes or "
                    "the activations is no control, since it also takes away any shape that the words had before."
                )
            if is_same and old.words != new.words:
                raise InputError(
                    f"It has the same activations as prompt {old_number}, with other nodes. If they were written to "
                    "one buffer, copy each, or give the prompts by a generator."
                )
        self._seen.append((condition, number, new))
