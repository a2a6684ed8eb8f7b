"""Reading the words at the end of neutral sentences, with nothing taught."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from icgeom._engine.recording.lab import Lab
from icgeom._engine.recording.units import request_content
from icgeom._word_sets import NEUTRAL_SENTENCES
from icgeom.analysis import Task
from icgeom.model import Request
from icgeom.model._interface import Backend


@dataclass(frozen=True)
class Sentences:
    """One neutral sentence, ended by each of the task's words in turn."""

    requests: tuple[Request, ...]

    def content(self) -> Iterator[object]:
        for request in self.requests:
            yield from request_content(request)

    def run(self, model: Backend) -> xr.Dataset:
        residuals = np.stack([recording.sums[0, :, 0] for recording in model.record(self.requests)], axis=1)
        return xr.Dataset({"residuals": (("layer", "node", "d_model"), residuals)})


def _sentences(task: Task, text: str) -> Sentences:
    opening = task.vocabulary.sentence(text)
    sentences = [opening + task.vocabulary.word(word) for word in task.words(task.conditions["task"], 0)]
    read = partial(Request, layers=task.layers, site=task.options.site)
    return Sentences(tuple(read(ids, [len(ids) - 1], [0], 1, ((0, 1),), []) for ids in sentences))


def plan_sentences(lab: Lab) -> list[str]:
    return [
        lab.plan.add(f"{lab.task.name}: no task", partial(_sentences, lab.task, text)) for text in NEUTRAL_SENTENCES
    ]
