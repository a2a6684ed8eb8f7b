"""Requests from text: whole texts to be read at their last token, and prompts of a graph's words."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool

from icgeom.errors import InputError, shown
from icgeom.model.info import ModelInfo
from icgeom.model.requests import Cut, Integers, Probe, Request, Tokens, as_integers
from icgeom.model.vocabulary import Vocabulary, joined


def last_tokens_request(texts: Iterable[str], vocabulary: Vocabulary, info: ModelInfo) -> Request:
    """Each text is a probe after the start token, in a class of its own. So texts that begin alike share that work."""
    start = vocabulary.start
    probes = []
    for number, text in enumerate(_strings(texts, "texts")):
        ids = vocabulary.as_text(text)
        if not ids:
            raise InputError(f"Text {number} is {shown(text)}, which has no token to be read at. Remove it.")
        if len(start) + len(ids) > info.context:
            raise InputError(
                f"Text {number} takes {len(start) + len(ids):,} tokens, and the context of {info.name} holds "
                f"{info.context:,}. Shorten it."
            )
        probes.append(Probe(ids))
    prompt = start or probes[0].ids[:1]  # A prompt needs a token, which a cut at 0 leaves out.
    return Request(prompt, cuts=[Cut(len(start), probes, labels=range(len(probes)))])


def word_ids(words: Iterable[str], vocabulary: Vocabulary) -> list[Tokens]:
    """Each word's tokens, once it is known that the model can tell them all apart."""
    given = _strings(words, "words")
    vocabulary.check(given)
    return [vocabulary.word(word) for word in given]


def words_request(
    words: Sequence[Tokens],
    nodes: Integers,
    vocabulary: Vocabulary,
    *,
    separator: str | None,
    average: str | None,
    windows: Iterable[tuple[int, int]] | None,
) -> Request:
    """The prompt of these nodes' words, with each node as a class and each word as a candidate."""
    order = as_integers(nodes, "Nodes")
    if not len(order) or order.min() < 0 or order.max() >= len(words):
        raise InputError(f"A prompt of {len(words)} words needs one or more nodes, each from 0 to {len(words) - 1}.")
    if average is None:
        average = "both" if separator is None else "first"
    if average not in ("first", "second", "both"):
        raise InputError(f'`average` is "first", "second" or "both", not {average!r}.')
    between_pairs = vocabulary.joint(separator or "")
    if separator and not between_pairs:
        raise InputError(f"The separator {separator!r} adds no token, so the pairs would run together. Choose another.")

    joints = [between_pairs if place > 0 and place % 2 == 0 else () for place in range(len(order))]
    prompt = joined(vocabulary.start, joints, [words[node] for node in order])
    labels = np.where(averaged_words(average, len(order)), order, -1)
    return Request(prompt.ids, prompt.ends, labels=labels, n_classes=len(words), windows=windows, candidates=words)


def averaged_words(average: str, length: int) -> Bool[np.ndarray, " word"]:
    """Which of a prompt's words are averaged: the "first" of each pair, the "second", or "both", as in a walk."""
    if average == "both":
        return np.ones(length, dtype=bool)
    is_second = np.arange(length) % 2 == 1
    return is_second if average == "second" else ~is_second


def _strings(values: Iterable[str], what: str) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"`{what}` takes a list of strings, not {type(values).__name__}. Put a single one in a list.")
    strings = list(values)
    if not strings:
        raise InputError(f"There are no {what}: give at least one.")
    for number, value in enumerate(strings):
        if not isinstance(value, str):
            raise InputError(
                f"`{what}` takes a list of strings, but number {number} is of type {type(value).__name__}."
            )
    return [str(value) for value in strings]
