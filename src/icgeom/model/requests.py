"""What a model is asked, and what it answers: data, never hooks."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from icgeom.arrays import frozen
from icgeom.causal import Edit, HeadAblation
from icgeom.causal.arrays import finite_array, whole_numbers
from icgeom.causal.edits import known_site
from icgeom.errors import InputError
from icgeom.model.spelling import telling_tokens

Integers = ArrayLike | torch.Tensor
Candidates = Integers | Sequence[Sequence[int]]
AnyEdit = Edit | HeadAblation


@dataclass(frozen=True, eq=False, init=False)
class Probe:
    """One or more tokens that follow a shared prefix, and the edits that they are read under.

    Args:
        ids: The token ids. The probe is read at the last.
        edits: From `icgeom.causal`. One at "probe" acts on the last token, and one at "all" on the prefix too.

    Raises:
        ValueError: There is no token, or an edit is not from `icgeom.causal`.
    """

    ids: tuple[int, ...]
    edits: tuple[AnyEdit, ...]

    def __init__(self, ids: Integers, edits: Iterable[AnyEdit] = ()) -> None:
        vars(self).update(ids=whole_numbers(ids, "A probe's token ids"), edits=as_edits(edits))
        if not self.ids:
            raise InputError("A probe needs at least one token.")


@dataclass(frozen=True, eq=False, init=False)
class Cut:
    """Probes that each follow the first tokens of a request's prompt, which runs only once.

    Probes that start alike share those tokens' computation, and edits of one probe the blocks below them.

    Args:
        at: How many of the prompt's tokens come before each probe.
        probes: They run under the request's edits at "all" positions, and may add edits at "probe".
        labels: For each probe, the class whose mean its last token goes into, or −1 for none.
            With no labels, only probabilities are read.

    Raises:
        ValueError: There is not one label for each probe, or a class has no probe.

    Example:
        Each of two words after each of the two, averaged over the word before it:

        >>> cut = Cut(100, [Probe([a, b]) for a in (7, 8) for b in (7, 8)], labels=[0, 1, 0, 1])
        >>> cut.counts.tolist()
        [2, 2]
    """

    at: int
    probes: tuple[Probe, ...]
    labels: Int[np.ndarray, " probe"] | None

    def __init__(self, at: int, probes: Iterable[Probe], labels: Integers | None = None) -> None:
        vars(self).update(
            at=whole_numbers([at], "A cut's place")[0],
            probes=tuple(probes),
            labels=None if labels is None else as_integers(labels, "A cut's labels"),
        )
        if not all(isinstance(probe, Probe) for probe in self.probes):
            raise InputError("A cut takes probes, each made by Probe(ids, edits).")
        if self.labels is not None and len(self.labels) != len(self.probes):
            raise InputError(f"A cut has {len(self.probes)} probes but {len(self.labels)} labels: give one per probe.")
        if self.labels is not None and ((self.labels < -1).any() or not self.counts.all()):
            raise InputError("A cut's labels must be −1 or classes counted from 0, with a probe in every class.")

    @property
    def counts(self) -> Int[np.ndarray, " class"]:
        """The probes in each class."""
        return np.bincount(np.empty(0, dtype=int) if self.labels is None else self.labels[self.labels >= 0])

    @property
    def n_classes(self) -> int:
        """How many means the cut gives at each layer."""
        return len(self.counts)


@dataclass(frozen=True, eq=False, init=False)
class Request:
    """One prompt to record.

    Args:
        ids: Run as given, with no BOS added.
        positions: The token at which each word ends.
        labels: Each word's class, or −1 if it is not averaged.
        n_classes: How many classes there are.
        windows: Half-open (start, end) ranges of word indices. They may overlap.
        candidates: What may come next: token ids, or each candidate's sequence of ids. A sequence is
            scored up to the first token that tells it from the others, given the tokens that it shares.
        layers: Kept in the order given. None means all.
        edits: From `icgeom.causal`.
        site: Where activations are read: "resid_post", "resid_mid", "attn_out" or "mlp_out".
        whole_vocabulary: Whether to unembed every token, so as to give the candidates' total probability.
        cuts: Probes that branch off the prompt.
        predictions: For each word, the token after which the next is predicted. Default: `positions`.
        head_scores: To score every head, as `Model.head_scores` does: how many tokens `ids` repeats after its BOS.
        parts: To sum what the embedding, each head and each MLP add to the stream: the directions along which each
            sum is read, [sum, direction, d_model]. See `Recording.parts`. A first axis of 1 serves all sums, and
            `np.eye(d_model)[None]` gives them whole.

    Raises:
        ValueError: A position, label, window or cut does not fit the prompt, or a candidate begins another.

    Example:
        >>> request = Request([0, 7, 8, 7], [1, 2, 3], [0, 1, 0], 2, windows=[(0, 3)], candidates=[[7], [8, 5]])
        >>> request.candidates.tolist()
        [7, 8]
    """

    ids: Int[np.ndarray, " token"]
    positions: Int[np.ndarray, " word"]
    labels: Int[np.ndarray, " word"]
    n_classes: int
    windows: tuple[tuple[int, int], ...]
    candidates: Int[np.ndarray, " candidate *token"]
    layers: tuple[int, ...] | None
    edits: tuple[AnyEdit, ...]
    site: str
    whole_vocabulary: bool
    cuts: tuple[Cut, ...]
    predictions: Int[np.ndarray, " word"] | None
    head_scores: int | None
    parts: Float[np.ndarray, "sum direction d"] | None

    def __init__(
        self,
        ids: Integers,
        positions: Integers,
        labels: Integers,
        n_classes: int,
        windows: Iterable[tuple[int, int]],
        candidates: Candidates,
        layers: Iterable[int] | None = None,
        edits: Iterable[AnyEdit] = (),
        *,
        site: str = "resid_post",
        whole_vocabulary: bool = False,
        cuts: Iterable[Cut] = (),
        predictions: Integers | None = None,
        head_scores: int | None = None,
        parts: ArrayLike | None = None,
    ) -> None:
        vars(self).update(
            ids=as_token_ids(ids, "A prompt"),
            positions=as_integers(positions, "Positions"),
            labels=as_integers(labels, "Labels"),
            n_classes=whole_numbers([n_classes], "The number of classes")[0],
            windows=tuple(whole_numbers(window, "A window's ends") for window in windows),
            candidates=as_candidates(candidates),
            layers=None if layers is None else whole_numbers(layers, "Layers"),
            edits=as_edits(edits),
            site=known_site(site),
            whole_vocabulary=bool(whole_vocabulary),
            cuts=tuple(cuts),
            predictions=None if predictions is None else as_integers(predictions, "Predictions"),
            head_scores=None if head_scores is None else whole_numbers([head_scores], "The repeated length")[0],
            parts=None if parts is None else finite_array(parts, "parts", ("sum", "direction", "d_model")),
        )
        if (self.head_scores is not None and self.edits) or (self.parts is not None and every_edit(self)):
            raise InputError("`head_scores` and `parts` describe the intact model, so they cannot go with `edits`.")
        n_words = len(self.positions)
        if len(self.labels) != n_words:
            raise InputError(f"There are {n_words} positions but {len(self.labels)} labels: give one per word.")
        if len(self._predicted_after) != n_words:
            raise InputError(f"There are {n_words} positions but {len(self._predicted_after)} predictions.")
        if any(((each < 0) | (each >= len(self.ids))).any() for each in (self.positions, self._predicted_after)):
            raise InputError(f"Positions must lie in the prompt, from 0 to {len(self.ids) - 1}.")
        if self.n_classes < 1 or ((self.labels < -1) | (self.labels >= self.n_classes)).any():
            raise InputError(f"Labels must be −1 or one of {self.n_classes} classes, counted from 0.")
        for window in self.windows:
            if len(window) != 2 or not 0 <= window[0] < window[1] <= n_words:
                raise InputError(f"Window {window} is not a (start, end) range of the prompt's {n_words} words.")
        for cut in self.cuts:
            if not 0 <= cut.at <= len(self.ids):
                raise InputError(f"A cut at token {cut.at} lies outside the prompt's {len(self.ids)} tokens.")
            if {reach_of(probe.edits) for probe in cut.probes} - {(), reach_of(self.edits)}:
                raise InputError('An edit at "all" positions changes the prompt: give it to the request, not a probe.')

    @property
    def _predicted_after(self) -> Int[np.ndarray, " word"]:
        return self.positions if self.predictions is None else self.predictions

    @property
    def additions(self) -> str:
        """A hex digest of the keyword-only arguments, or "" if none of them is used."""
        cuts = [
            (cut.at, np.asarray(cut.labels).tolist(), [(each.ids, _fingerprints(each.edits)) for each in cut.probes])
            for cut in self.cuts
        ]
        moved = () if np.array_equal(self._predicted_after, self.positions) else self._predicted_after.tolist()
        scored = [] if self.head_scores is None else [f"head scores {self.head_scores}"]
        parts = [] if self.parts is None else [self.parts.shape, self.parts.astype("<f4").tobytes()]
        content = (self.site, self.whole_vocabulary, cuts, *moved, *scored, *parts)
        return "" if content == ("resid_post", False, []) else hashlib.sha256(repr(content).encode()).hexdigest()


def every_edit(request: Request) -> list[AnyEdit]:
    return [*request.edits, *(edit for cut in request.cuts for probe in cut.probes for edit in probe.edits)]


def everywhere(edits: Iterable[AnyEdit]) -> tuple[AnyEdit, ...]:
    """The edits that reach a probe's prefix too."""
    return tuple(edit for edit in edits if isinstance(edit, HeadAblation) or edit.at == "all")


def _fingerprints(edits: Iterable[AnyEdit]) -> tuple[str, ...]:
    return tuple(edit.fingerprint for edit in edits)


def reach_of(edits: Iterable[AnyEdit]) -> tuple[str, ...]:
    return _fingerprints(everywhere(edits))


def as_candidates(values: Candidates) -> Int[np.ndarray, " candidate *token"]:
    rows = values.tolist() if isinstance(values, torch.Tensor | np.ndarray) else values
    if not isinstance(rows, Sequence) or not any(np.ndim(row) for row in rows):
        return as_integers(values, "Candidates")
    words = [tuple(token for token in whole_numbers(row, "Candidates") if token != -1) for row in rows]
    if not all(words):
        raise InputError("A candidate needs at least one token.")
    return frozen(telling_tokens(words))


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
