"""Units of work: small values that a model turns into labelled arrays."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import xarray as xr
from jaxtyping import Int

from icgeom._engine.tasks import Condition, Task
from icgeom.model import Recording, Request
from icgeom.model._interface import Backend

# Raise this whenever the same unit would give other numbers, so that older files are not reused.
METHOD = 1


def request_content(request: Request) -> Iterator[object]:
    yield from (request.ids, request.positions, request.labels, request.n_classes, request.windows)
    yield from (request.candidates, request.layers or (), [edit.fingerprint for edit in request.edits])
    yield from filter(None, [request.additions])


class Unit(Protocol):
    def run(self, model: Backend) -> xr.Dataset: ...


@dataclass(frozen=True)
class Reading:
    """One prompt: its word sums per window, and the probabilities of the task's words."""

    request: Request
    nodes: Int[np.ndarray, " word"]

    def content(self) -> Iterator[object]:
        yield self.nodes
        yield from request_content(self.request)

    def labelled(self, recording: Recording) -> xr.Dataset:
        return xr.Dataset(
            {
                "token_ids": ("token", np.asarray(self.request.ids, dtype=np.int32)),
                "nodes": ("word", self.nodes.astype(np.int32)),
                "sums": (("window", "layer", "node", "d_model"), recording.sums),
                "counts": (("window", "node"), recording.counts),
                "outsized": (("window", "layer"), recording.outsized),
                "probabilities": (("word", "node"), recording.probabilities),
                **({} if recording.mass is None else {"mass": ("word", recording.mass)}),
            },
            coords={
                "layer": list(self.request.layers or ()),
                "start": ("window", [start for start, _ in self.request.windows]),
                "end": ("window", [end for _, end in self.request.windows]),
            },
        )

    def run(self, model: Backend) -> xr.Dataset:
        return self.labelled(model.record([self.request])[0])


@dataclass(frozen=True)
class Job:
    """A unit that is made again when needed, so that a plan of any size takes little memory."""

    key: str
    make: Callable[[], Unit]
    label: str


def unit_key(model_key: str, kind: str, content: Iterable[object]) -> str:
    digest = hashlib.sha256(f"{METHOD}|{model_key}|{kind}".encode())
    for part in content:
        digest.update(f"|{np.asarray(part).tolist()}".encode())
    return digest.hexdigest()[:32]


def run_units(model: Backend, units: Sequence[Unit]) -> list[xr.Dataset]:
    readings = [unit for unit in units if isinstance(unit, Reading)]
    if len(readings) < len(units):
        return [unit.run(model) for unit in units]
    recordings = model.record([reading.request for reading in readings])
    return [reading.labelled(recording) for reading, recording in zip(readings, recordings, strict=True)]


def reading(task: Task, condition: Condition, index: int) -> Reading:
    prompt = task.prompt(condition, index)
    request = Request(
        ids=prompt.ids,
        positions=prompt.positions,
        labels=prompt.labels,
        n_classes=task.graph.n_nodes,
        windows=condition.windows,
        candidates=prompt.word_ids,
        layers=task.layers,
        edits=condition.edits(index),
        site=task.options.site,
        whole_vocabulary=task.options.whole_vocabulary,
        predictions=prompt.predictions,
    )
    return Reading(request, prompt.nodes)
