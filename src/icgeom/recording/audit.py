"""A dull model that answers requests as a real one does, and a task as it is put to one."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from icgeom import dull
from icgeom.errors import InputError
from icgeom.model import Cut, ModelInfo, Probed, Recording, Request
from icgeom.model.requests import everywhere
from icgeom.model.validate import check_request
from icgeom.prompts import Task
from icgeom.prompts.formats import Piece
from icgeom.prompts.vocabulary import Vocabulary
from icgeom.recording.engines import Engine
from icgeom.recording.units import Job, Reading

# Ids above any tokenizer's, for the words that it splits.
_SPARE_IDS = 2**30
# Keeps every chance above zero, so that its logarithm is finite.
_LEAST_WEIGHT = 1e-3


class _WholeWords(Vocabulary):
    """Every word is one token. Otherwise a counter would count a word's own pieces, and be no rival."""

    def word(self, word: str) -> tuple[int, ...]:
        ids = super().word(word)
        return ids if len(ids) == 1 else (_SPARE_IDS + zlib.crc32(word.encode()) % _SPARE_IDS,)


def for_dull_models(task: Task) -> Task:
    """The same words in the same order, with nothing `between` them, which would hide each from the next."""
    return replace(
        task,
        model=replace(task.model, revision="dull", n_layers=3, n_heads=0, d_model=dull.WIDTH, _vocabulary=2**31),
        layers=(0, 1),
        options=task.options.for_dull_models(),
        vocabulary=_WholeWords(task.model.tokenizer, task.model._bos, task.vocabulary.chosen_start),
        format=replace(task.format, between=Piece("", ())),
        _readings={},
    )


def has_fixed_words(task: Task) -> bool:
    """Whether all samples have the same words, so that one set of random vectors would decide its claims."""
    return task.conditions["task"].words is not None


def _fingerprint(model: dull.DullModel, tokens: Sequence[int], length: int) -> list[str]:
    """Numbers that depend on all that the model makes of a fixed text of these tokens."""
    rng = np.random.default_rng(0)
    answers = dull.read(model, dull.every_start(rng.choice(tokens, length)), np.array(tokens))
    return [f"{np.sum(each * rng.normal(size=each.shape)):.4g}" for each in answers]


def _word_sets(tasks: Sequence[Task]) -> list[tuple[int, ...]]:
    """The token ids of each set of words that a prompt has."""
    found = set()
    for task in tasks:
        for condition in task.conditions.values():
            for index in range(condition.prompts):
                tokens = [task.vocabulary.word(word)[0] for word in task.words(condition, index)]
                found.add(tuple(sorted(tokens)))
    return sorted(found)


class DullEngine(Engine):
    """A dull model with one set of random vectors. It is known by its answers, so an edited one is recorded afresh."""

    dtype, backend, device = "float32", "dull", "cpu"

    def __init__(self, model: dull.DullModel, info: ModelInfo, vector_set: int = 0, tasks: Sequence[Task] = ()) -> None:
        self._model = model
        self._vector_set = vector_set
        self.info = replace(info, name=model.__name__)
        with dull.using_vector_set(vector_set):
            answers = _fingerprint(model, range(12), length=1000)
            if model.__name__ not in dull.LABELS:
                # A user's model may treat particular words in a way of their own.
                for tokens in _word_sets(tasks):
                    answers += _fingerprint(model, tokens, length=10 * len(tokens))
        self.label = f"{model.__name__} {zlib.crc32(str(answers).encode()):08x}"

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, xr.Dataset]]:
        for job in jobs:
            arrays = (unit := job.make()).labelled(*self.record([unit.request]))
            for variable in arrays.variables.values() if isinstance(unit, Reading) else ():
                # Three digits decide a verdict as well as seven, in half the space.
                if variable.dtype == np.float32 and 0.01 < np.abs(variable.data).max() < 60_000:
                    variable.data = variable.data.astype(np.float16)
            yield job, arrays.assign_attrs(bare=True)

    def record(self, requests: Sequence[Request]) -> list[Recording]:
        with dull.using_vector_set(self._vector_set):
            return [self._recording(request) for request in requests]

    def _recording(self, request: Request) -> Recording:
        check_request(self.info, request)
        if request.head_scores is not None or request.parts is not None or request.candidates.ndim > 1:
            raise InputError("A dull model has no heads, and predicts only single tokens.")
        edits = [(slice(None) if edit.at == "all" else -1, edit) for edit in request.edits]  # type: ignore[union-attr]
        layers, weights = dull.read(self._model, dull.every_start(request.ids), request.candidates)
        layers, chances = _edited(layers, weights, edits, request)
        members = np.zeros((len(request.windows), request.n_classes, len(request.labels)), np.float32)
        for window, (start, end) in enumerate(request.windows):
            members[window, :, start:end] = np.equal.outer(range(request.n_classes), request.labels[start:end])
        sums, counts = members[:, None] @ layers[:, request.positions], members.sum(axis=-1, dtype=int)
        mass = np.ones(len(request.labels)) if request.whole_vocabulary else None
        cuts = tuple(self._probed(request, cut) for cut in request.cuts)
        return Recording(sums, counts, chances[request._predicted_after], np.zeros(sums.shape[:2], int), mass, cuts)

    def _probed(self, request: Request, cut: Cut) -> Probed:
        # Many probes differ only in their edits.
        distinct = {ids: row for row, ids in enumerate(dict.fromkeys(probe.ids for probe in cut.probes))}
        texts = np.full((len(distinct), cut.at + max(map(len, distinct), default=1)), -1, np.int32)
        for ids, row in distinct.items():
            texts[row, -len(ids) - cut.at :] = np.append(request.ids[: cut.at], ids)
        layers, weights = dull.read(self._model, texts, request.candidates)
        edits: list[Any] = [(slice(None), edit) for edit in everywhere(request.edits)]
        edits += [(row, edit) for row, probe in enumerate(cut.probes) for edit in probe.edits if edit.at == "probe"]  # type: ignore[union-attr]
        rows = [distinct[probe.ids] for probe in cut.probes]
        layers, chances = _edited(layers[:, rows], weights[rows], edits, request)
        members = np.equal.outer(range(cut.n_classes), [-1] * len(rows) if cut.labels is None else cut.labels)
        means = (members @ layers / cut.counts[:, None]).astype(np.float32)
        return Probed(means, chances, np.ones(len(rows)) if request.whole_vocabulary else None)


def _edited(layers: np.ndarray, weights: np.ndarray, edits: list[Any], request: Request) -> tuple[np.ndarray, ...]:
    """The request's layers [layer, row, d] and the chances [row, candidate], after each (rows, edit).

    A change stays in the stream from its layer on. Its part along each candidate's vector adds to that one's weight,
    but only where the model predicts at all.
    """
    intact = layers[-1].copy()
    for layer in range(len(layers)):
        for rows, edit in (each for each in edits if layer in each[1].layers):
            # `Edit.apply` in NumPy, which is many times faster on one short vector.
            before = layers[layer, rows]
            change = (edit._offset if edit._read is None else edit._offset + before @ edit._read.T) @ edit._write
            layers[layer:, rows] += edit.strength * (change if edit._anchor is None else change + edit._anchor - before)
    if edits:
        added = (layers[-1] - intact) @ np.linalg.pinv(dull.vectors(request.candidates))
        predicts = weights.any(axis=1, keepdims=True)
        weights = weights + added * predicts
    weights = np.maximum(weights, _LEAST_WEIGHT)
    kept = slice(None) if request.layers is None else list(request.layers)
    return layers[kept], weights / weights.sum(axis=1, keepdims=True)
