"""Score attention heads, then repeat the task with some ablated."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from icgeom import causal
from icgeom._engine.recording.lab import Lab
from icgeom._engine.tasks import generator
from icgeom._word_sets import UNRELATED
from icgeom.analysis import Task
from icgeom.model import Model
from icgeom.model._interface import Backend
from icgeom.studies.heads._scores import HEAD_KINDS, head_scores, top_heads

_SEQUENCES = 8
_PERIOD = 50


@dataclass(frozen=True)
class HeadScoring:
    """Unrelated words read twice over, to see what each head attends to."""

    ids: tuple[int, ...]
    period: int

    def content(self) -> Iterator[object]:
        yield from (self.ids, self.period)

    def run(self, model: Backend) -> xr.Dataset:
        assert isinstance(model, Model), "only the TransformerLens back end is given heads to score"
        scores = model.head_scores(self.ids, self.period)
        return xr.Dataset({"scores": (("kind", "layer", "head"), scores)})


def plan_ablations(lab: Lab) -> None:
    """Ablating `count` heads of a kind is the condition `<kind>-<count>`."""
    task, counts = lab.task, sorted(set(lab.task.options.mechanism.heads))
    period = min(_PERIOD, (task.model.context - 1) // 2)
    sequences = [partial(_repeated_words, task, period, index) for index in range(_SEQUENCES)]
    units = [lab.plan.add(f"{task.name}: head scores", each) for each in sequences]
    lab.note("mechanism", {"score_units": units, "counts": counts})
    lab.plan.run()
    scores = head_scores(lab.measurements)
    for count in counts:
        top = {kind: top_heads(each, count) for kind, each in zip(HEAD_KINDS, scores, strict=True)}
        others = [head for head in np.ndindex(scores[0].shape) if not any(head in h for h in top.values())]
        for kind, heads in (*top.items(), ("random", others)):
            lab.add(task.variant(f"{kind}-{count}", controlled=False, edits=partial(_ablation, task, heads, count)))


def _repeated_words(task: Task, period: int, index: int) -> HeadScoring:
    tokens = sorted({task.vocabulary.word(word)[0] for word in UNRELATED["objects"]})
    once = tuple(generator(task.seed, "heads", index).permutation(tokens)[:period].tolist())
    return HeadScoring((task.vocabulary.start or once[-1:]) + once + once, len(once))


def _ablation(task: Task, heads: list[tuple[int, ...]], count: int, index: int) -> tuple:
    """Of more heads than `count`, each prompt draws its own, so no lucky set stands for "random"."""
    chosen = generator(task.seed, "random heads", count, index).permutation(len(heads))[:count]
    return (causal.ablate_heads(sorted(heads[number] for number in chosen)),)
