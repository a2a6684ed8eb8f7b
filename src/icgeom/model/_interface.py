"""What a model is asked, and what it answers: data, never hooks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from jaxtyping import Float32, Int
from numpy.typing import ArrayLike

from icgeom._errors import InputError
from icgeom.causal import Edit, HeadAblation
from icgeom.causal._arrays import frozen, whole_numbers
from icgeom.model._info import ModelInfo

Integers = ArrayLike | torch.Tensor
AnyEdit = Edit | HeadAblation


@dataclass(frozen=True, eq=False, init=False)
class Request:
    """One prompt to record.

    `ids` are run as given, with no BOS added. Word w ends at token `positions[w]` and belongs to
    class `labels[w]`, or is not averaged if that is −1. `windows` are half-open (start, end) ranges
    of word indices, and may overlap. `candidates` are the token ids whose probabilities are read.
    `layers` are kept in the order given; None means all.
    """

    ids: Int[np.ndarray, " token"]
    positions: Int[np.ndarray, " word"]
    labels: Int[np.ndarray, " word"]
    n_classes: int
    windows: tuple[tuple[int, int], ...]
    candidates: Int[np.ndarray, " candidate"]
    layers: tuple[int, ...] | None
    edits: tuple[AnyEdit, ...]

    def __init__(
        self,
        ids: Integers,
        positions: Integers,
        labels: Integers,
        n_classes: int,
        windows: Iterable[tuple[int, int]],
        candidates: Integers,
        layers: Iterable[int] | None = None,
        edits: Iterable[AnyEdit] = (),
    ) -> None:
        vars(self).update(
            ids=as_token_ids(ids, "A prompt"),
            positions=as_integers(positions, "Positions"),
            labels=as_integers(labels, "Labels"),
            n_classes=whole_numbers([n_classes], "The number of classes")[0],
            windows=tuple(whole_numbers(window, "A window's ends") for window in windows),
            candidates=as_integers(candidates, "Candidates"),
            layers=None if layers is None else whole_numbers(layers, "Layers"),
            edits=as_edits(edits),
        )
        n_words = len(self.positions)
        if len(self.labels) != n_words:
            raise InputError(f"There are {n_words} positions but {len(self.labels)} labels: give one per word.")
        if ((self.positions < 0) | (self.positions >= len(self.ids))).any():
            raise InputError(f"Positions must lie in the prompt, from 0 to {len(self.ids) - 1}.")
        if self.n_classes < 1 or ((self.labels < -1) | (self.labels >= self.n_classes)).any():
            raise InputError(f"Labels must be −1 or one of {self.n_classes} classes, counted from 0.")
        for window in self.windows:
            if len(window) != 2 or not 0 <= window[0] < window[1] <= n_words:
                raise InputError(f"Window {window} is not a (start, end) range of the prompt's {n_words} words.")


@dataclass(frozen=True, eq=False)
class Recording:
    """What one pass over a prompt yields.

    `probabilities` are the next token's, renormalised over the candidates, at each word's position.
    `outsized` counts the averaged positions whose norm is over five times the median of those in
    their window.
    """

    sums: Float32[np.ndarray, "window layer class d"]
    counts: Int[np.ndarray, "window class"]
    probabilities: Float32[np.ndarray, "word candidate"]
    outsized: Int[np.ndarray, "window layer"]


@dataclass(frozen=True, eq=False, init=False)
class Probe:
    """One or more tokens that follow a shared prefix, and the edits that they are read under."""

    ids: tuple[int, ...]
    edits: tuple[AnyEdit, ...]

    def __init__(self, ids: Integers, edits: Iterable[AnyEdit] = ()) -> None:
        vars(self).update(ids=whole_numbers(ids, "A probe's token ids"), edits=as_edits(edits))
        if not self.ids:
            raise InputError("A probe needs at least one token.")


class Backend(Protocol):
    """What the pipeline needs of a model, wherever it runs."""

    info: ModelInfo
    batch: int
    notices: list[str]

    @property
    def dtype(self) -> str: ...

    @property
    def owned(self) -> bool: ...

    def record(self, requests: Sequence[Request]) -> list[Recording]: ...

    def probe(
        self, prefix_ids: Integers, probes: Sequence[Probe], candidates: Integers
    ) -> Float32[np.ndarray, "probe candidate"]: ...


def as_integers(values: Integers, what: str) -> Int[np.ndarray, " n"]:
    try:
        array = np.array(values.tolist() if isinstance(values, torch.Tensor) else values)
    except ValueError as error:
        raise InputError(f"{what} must be a flat sequence of whole numbers.") from error
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"{what} must be a flat sequence of whole numbers, not {array.dtype} of shape {array.shape}.")
    return frozen(array.astype(np.int64))


def as_token_ids(values: Integers, what: str) -> Int[np.ndarray, " token"]:
    if isinstance(values, torch.Tensor | np.ndarray) and values.ndim == 2 and len(values) == 1:
        values = values[0]  # One prompt, as tokenizers and `to_tokens` return it.
    ids = as_integers(values, f"{what}'s token ids")
    if not len(ids):
        raise InputError(f"{what} needs at least one token.")
    return ids


def as_edits(edits: Iterable[AnyEdit]) -> tuple[AnyEdit, ...]:
    given = tuple(edits) if isinstance(edits, Iterable) else (edits,)
    for edit in given:
        if not isinstance(edit, AnyEdit):
            raise InputError(f"Edits come from icgeom.causal, such as swap or ablate; got {type(edit).__name__}.")
    return given
