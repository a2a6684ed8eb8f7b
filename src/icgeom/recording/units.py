"""Units of work: small values that a model turns into labelled arrays."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from einops import rearrange
from jaxtyping import Int

from icgeom.model import Cut, Probe, Recording, Request
from icgeom.model.backend import Backend
from icgeom.prompts import Condition, Prompt, Task
from icgeom.prompts.emissions import Emissions
from icgeom.prompts.lengths import halves_of
from icgeom.store.recordings import recording_arrays

# Raise this whenever the same unit would give other numbers, so that older files are not reused.
METHOD = 3
_MOST_SHARED = 64


@dataclass(frozen=True)
class Unit:
    """A study's own request, whose recording is stored as it is."""

    request: Request

    def content(self) -> Iterator[object]:
        request = self.request
        yield from (request.ids, request.positions, request.labels, request.n_classes, request.windows)
        yield request.candidates
        yield "all layers" if request.layers is None else request.layers
        yield [edit.fingerprint for edit in request.edits]
        yield from filter(None, [request.additions])

    def labelled(self, recording: Recording) -> xr.Dataset:
        return recording_arrays(recording)


@dataclass(frozen=True)
class Reading(Unit):
    """One prompt: its word sums in each half of each window, and the probabilities of the task's words."""

    nodes: Int[np.ndarray, " word"]
    # At each cut, the words that the crossed probes begin with.
    first_words: Sequence[Sequence[int]] = ()
    # Where a word is not simply its node: each place's word, and each node's chance of each word.
    emitted: Int[np.ndarray, " word"] | None = None
    emissions: Emissions | None = None

    def content(self) -> Iterator[object]:
        yield self.nodes
        yield from super().content()
        yield from self.first_words
        if self.emissions is not None:
            yield self.emissions

    def labelled(self, recording: Recording) -> xr.Dataset:
        halved = partial(rearrange, pattern="(window half) ... -> window half ...", half=2)
        dropped = np.zeros_like(recording.counts) if recording.dropped is None else recording.dropped
        return xr.Dataset(
            {
                "token_ids": ("token", np.asarray(self.request.ids, dtype=np.int32)),
                "nodes": ("word", self.nodes.astype(np.int32)),
                "sums": (("window", "half", "layer", "node", "d_model"), halved(recording.sums)),
                "counts": (("window", "half", "node"), halved(recording.counts)),
                "dropped": (("window", "half", "node"), halved(dropped)),
                "outsized": (("window", "layer"), halved(recording.outsized).sum(axis=1)),
                **self._crossed(recording),
                "probabilities": (("word", "node" if self.emitted is None else "candidate"), recording.probabilities),
                **({} if self.emitted is None else {"emitted": ("word", self.emitted.astype(np.int32))}),
                **({} if recording.mass is None else {"mass": ("word", recording.mass)}),
            },
            coords={
                "layer": list(self.request.layers or ()),
                "start": ("window", [start for start, _ in self.request.windows[::2]]),
                "end": ("window", [end for _, end in self.request.windows[1::2]]),
            },
        )

    def _crossed(self, recording: Recording) -> dict[str, tuple]:
        if not recording.cuts:
            return {}
        means = np.array([cut.means for cut in recording.cuts])
        if self.emissions is not None:
            return {
                "crossed": (("cut", "layer", "node", "d_model"), self.emissions.astype(np.float32) @ means),
                "crossed_words": (("cut", "layer", "candidate", "d_model"), means),
            }
        shape = (len(self.first_words[0]), self.request.n_classes, self.request.n_classes)
        predictions = [cut.probabilities[-shape[0] * shape[1] :].reshape(shape) for cut in recording.cuts]
        return {
            "crossed": (("cut", "layer", "node", "d_model"), means),
            "first_words": (("cut", "first"), np.array(self.first_words)),
            "crossed_probabilities": (("cut", "first", "second", "node"), predictions),
        }


@dataclass(frozen=True)
class Job:
    """A unit that is made again when needed, so that a plan of any size takes little memory."""

    key: str
    make: Callable[[], Unit]
    label: str


def run_units(model: Backend, units: Sequence[Unit]) -> list[xr.Dataset]:
    recordings = model.record([unit.request for unit in units])
    return [unit.labelled(recording) for unit, recording in zip(units, recordings, strict=True)]


def _crossed_cut(task: Task, prompt: Prompt, place: int, firsts: Sequence[int]) -> Cut:
    pairs = list(itertools.product(firsts, range(task.n_words)))
    probes, labels = [Probe(task.continuation(prompt, place, pair)) for pair in pairs], [word for _, word in pairs]
    if between := task.format.between.ids:
        # A word is read at its own last token, and the next is predicted after the text between them.
        probes += [Probe(probe.ids + between) for probe in probes]
        labels += [-1] * len(pairs)
    return Cut(prompt.starts[place], probes, labels)


def reading(task: Task, condition: Condition, index: int) -> Reading:
    if task._readings and (id(condition), index) in task._readings:
        return task._readings[id(condition), index][0]
    prompt = task.prompt(condition, index)
    places = task.cut_places(prompt) if condition.crossed else ()
    firsts = [task.first_words(index, number) for number in range(len(places))]
    request = Request(
        ids=prompt.ids,
        positions=prompt.positions,
        labels=prompt.labels,
        n_classes=task.graph.n_nodes,
        windows=[half for window in condition.windows for half in halves_of(*prompt.window(*window))],
        candidates=prompt.word_ids,
        layers=task.layers,
        edits=condition.edits(index),
        site=task.options.site,
        whole_vocabulary=task.options.whole_vocabulary,
        predictions=prompt.predictions,
        cuts=map(partial(_crossed_cut, task, prompt), places, firsts),
    )
    made = Reading(request, prompt.nodes, firsts, None if task.emissions is None else prompt.emitted, task.emissions)
    if task._readings is not None and index < _MOST_SHARED:
        task._readings[id(condition), index] = made, condition  # Kept, so that its id stays its own.
    return made
