"""The work that is still to be done."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from icgeom.config import sampler_name
from icgeom.errors import InputError
from icgeom.model import Cut, Probe, Request
from icgeom.prompts import Condition, Task, chance
from icgeom.recording.units import METHOD, Job, Unit, reading
from icgeom.store import ConditionEntry, GraphEntry, RuleEntry, TaskEntry


class Plan:
    """Jobs by key, and a way to complete them."""

    def __init__(self, model_key: str, context: int, complete: Callable[[list[Job]], None]) -> None:
        self.jobs: dict[str, Job] = {}
        self._model_key = model_key
        self._context = context
        self._complete = complete

    def run(self) -> None:
        jobs, self.jobs = list(self.jobs.values()), {}
        self._complete(jobs)

    def add(self, label: str, make: Callable[[], Unit], content: Iterable[object] = ()) -> str:
        """The key of the unit, which its own content decides unless another is given."""
        unit = make()
        if len(unit.request.ids) > self._context:
            raise InputError(
                f"A prompt of {label} takes {len(unit.request.ids):,} tokens, and the model's context "
                f"is {self._context:,}. Lower `length`."
            )
        digest = hashlib.sha256(f"{METHOD}|{self._model_key}|{type(unit).__name__}".encode())
        for part in content or unit.content():
            digest.update(f"|{np.asarray(part).tolist()}".encode())
        key = digest.hexdigest()[:32]
        self.jobs.setdefault(key, Job(key, make, label))
        return key

    def add_request(self, label: str, request: Request, edits_key: str | None) -> str:
        """`edits_key` stands in for the edits, whose last bits may vary with the BLAS and its threads."""
        if not isinstance(request, Request):
            raise InputError(f"`lab.record` takes values of `icgeom.model.Request`, not {type(request).__name__}.")
        if edits_key is None:
            return self.add(label, partial(Unit, request))
        cuts = [Cut(cut.at, [Probe(probe.ids) for probe in cut.probes], cut.labels) for cut in request.cuts]
        unedited = Unit(replace(request, edits=(), cuts=tuple(cuts)))
        return self.add(label, partial(Unit, request), (edits_key, *unedited.content()))

    def request(self, task: Task, condition: Condition, index: int) -> Request:
        return reading(task, condition, index).request

    def add_condition(self, task: Task, name: str, condition: Condition) -> ConditionEntry:
        indices = range(condition.prompts)
        label = f"{task.name}: {name}"
        n_draws = 1 + max(task.draw(condition, index) for index in indices)
        draws = [list(task.words(condition, index)) for index in range(n_draws)]
        likeliest = [] if task.emissions is None else [(row == row.max()).nonzero()[0] for row in task.emissions]
        return ConditionEntry(
            graph=GraphEntry.of(condition.graph),
            windows=list(condition.windows),
            draws=[["/".join(words[at] for at in own[:3]) for own in likeliest] or words for words in draws],
            emitted_words=draws if likeliest else [],
            units=[self.add(label, partial(reading, task, condition, index)) for index in indices],
            role=condition.role,
            controls=condition.controls,
            label=condition.label,
            rule=RuleEntry.of(condition.sampler, condition.graph),
            crossed=condition.crossed,
            crossed_predictions=condition.crossed and task.emissions is None,
        )


def plan_task(plan: Plan, task: Task) -> TaskEntry:
    own = {name: each for name, each in task.conditions.items() if name not in task._outside_authors}
    conditions = {name: plan.add_condition(task, name, each) for name, each in own.items()}
    words = {word for each in conditions.values() for draw in each.emitted_words or each.draws for word in draw}
    sampler = task.conditions["task"].sampler
    sampling = getattr(sampler, "description", f"the sampler {sampler_name(sampler)}")
    return TaskEntry(
        seed=task.seed,
        sampler=sampler_name(sampler),
        sampling=sampling if task.emissions is None else f"{sampling} whose nodes emit {task.n_words} different words",
        emissions=None if task.emissions is None else task.emissions.tolist(),
        in_pairs=task.options.in_pairs,
        chance=chance(sampler, task.graph) if task.emissions is None else None,
        separator=task.separator,
        average=task.average,
        length=task.length,
        contexts=list(task.contexts),
        layers=list(task.layers),
        components=list(task.components),
        prior=list(task.prior) if task.prior else None,
        split_words=sorted(word for word in words if len(task.vocabulary.word(word)) > 1),
        conditions=conditions,
        **task.options.model_dump(include={"template", "between", "chat", "site", "whole_vocabulary"}),
        halves=True,
        drops_outsized=True,
        start_token=task.start_token,
    )
