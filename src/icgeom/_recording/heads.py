"""The mechanism study's work: score attention heads, then repeat the task with some ablated."""

from dataclasses import replace
from functools import partial

import numpy as np

from icgeom import causal
from icgeom._analysis import HEAD_KINDS, head_scores, top_heads
from icgeom._recording.plan import Plan
from icgeom._recording.units import HeadScoring
from icgeom._store import ConditionEntry, MechanismEntry, RunFolder
from icgeom._tasks import Task, generator
from icgeom._word_sets import UNRELATED

_SEQUENCES = 8
_PERIOD = 50


def plan_head_scores(plan: Plan, task: Task, context: int) -> MechanismEntry:
    assert task.options.mechanism is not None
    period = min(_PERIOD, (context - 1) // 2)
    return MechanismEntry(
        score_units=[
            plan.add(f"{task.name}: head scores", partial(_repeated_words, task, period, index))
            for index in range(_SEQUENCES)
        ],
        counts=sorted(set(task.options.mechanism.heads)),
    )


def _repeated_words(task: Task, period: int, index: int) -> HeadScoring:
    tokens = sorted({task.vocabulary.word(word)[0] for word in UNRELATED["objects"]})
    once = tuple(generator(task.seed, "heads", index).permutation(tokens)[:period].tolist())
    return HeadScoring((task.vocabulary.start or once[-1:]) + once + once, len(once))


def plan_head_ablations(
    plan: Plan, folder: RunFolder, task: Task, mechanism: MechanismEntry
) -> dict[str, ConditionEntry]:
    scores = head_scores(folder, mechanism)
    condition = replace(task.conditions["task"], windows=task.conditions["task"].windows[-1:])
    entries = {}
    for count in mechanism.counts:
        top = {kind: top_heads(each, count) for kind, each in zip(HEAD_KINDS, scores, strict=True)}
        others = [head for head in np.ndindex(scores[0].shape) if not any(head in h for h in top.values())]
        for kind, heads in (*top.items(), ("random", others)):
            name = f"{kind}-{count}"
            entries[name] = plan.add_condition(task, name, condition, partial(_ablation, task, heads, count))
    return entries


def _ablation(task: Task, heads: list[tuple[int, ...]], count: int, index: int) -> tuple:
    """Of more heads than `count`, each prompt draws its own, so no lucky set stands for "random"."""
    chosen = generator(task.seed, "random heads", count, index).permutation(len(heads))[:count]
    return (causal.ablate_heads(sorted(heads[number] for number in chosen)),)
