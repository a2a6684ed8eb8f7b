"""The first stage's work: each condition's prompts, and the words read with no task."""

from collections.abc import Callable, Iterable
from functools import partial

from icgeom._errors import InputError
from icgeom._recording.units import HeadScoring, Job, Reading, Sentences, Unit, reading, unit_key
from icgeom._store import ConditionEntry, GraphEntry, TaskEntry
from icgeom._tasks import Condition, Task
from icgeom._word_sets import NEUTRAL_SENTENCES
from icgeom.model import Request


class Plan:
    """The jobs of one stage, by key."""

    def __init__(self, model_key: str, context: int) -> None:
        self.jobs: dict[str, Job] = {}
        self._model_key = model_key
        self._context = context

    def add(self, label: str, make: Callable[[], Reading | Sentences | HeadScoring]) -> str:
        unit = make()
        if isinstance(unit, Reading) and len(unit.request.ids) > self._context:
            raise InputError(
                f"A prompt of {label} takes {len(unit.request.ids):,} tokens, and the model's context "
                f"is {self._context:,}. Lower `length`."
            )
        return self.add_recipe(label, make, type(unit).__name__, unit.content())

    def add_recipe(self, label: str, make: Callable[[], Unit], kind: str, content: Iterable[object]) -> str:
        """`content` must hold everything that decides the unit's numbers."""
        key = unit_key(self._model_key, kind, content)
        self.jobs.setdefault(key, Job(key, make, label))
        return key

    def add_condition(
        self, task: Task, name: str, condition: Condition, edits: Callable[[int], tuple] = lambda _: ()
    ) -> ConditionEntry:
        indices = range(condition.prompts)
        label = f"{task.name}: {name}"
        n_draws = 1 + max(task.draw(condition, index) for index in indices)
        return ConditionEntry(
            graph=GraphEntry.of(condition.graph),
            windows=list(condition.windows),
            draws=[list(task.words(condition, index)) for index in range(n_draws)],
            units=[self.add(label, partial(reading, task, condition, i, edits(i))) for i in indices],
        )


def plan_task(plan: Plan, task: Task) -> TaskEntry:
    conditions = {name: plan.add_condition(task, name, each) for name, each in task.conditions.items()}
    words = {word for condition in conditions.values() for draw in condition.draws for word in draw}
    sentences = NEUTRAL_SENTENCES if task.prior else ()
    return TaskEntry(
        seed=task.seed,
        sampler=task.options.sampler,
        separator=task.separator,
        average=task.options.average if task.options.sampler == "pairs" else "both",
        length=task.length,
        contexts=list(task.contexts),
        layers=list(task.layers),
        components=list(task.components),
        prior=list(task.prior) if task.prior else None,
        irregular=list(task.irregular),
        split_words=sorted(word for word in words if len(task.vocabulary.word(word)) > 1),
        conditions=conditions,
        no_task_units=[plan.add(f"{task.name}: no task", partial(_sentences, task, text)) for text in sentences],
    )


def _sentences(task: Task, text: str) -> Sentences:
    opening = task.vocabulary.sentence(text)
    sentences = [opening + task.vocabulary.word(word) for word in task.words(task.conditions["task"], 0)]
    return Sentences(
        tuple(Request(ids, [len(ids) - 1], [0], 1, ((0, 1),), [], layers=task.layers) for ids in sentences)
    )
