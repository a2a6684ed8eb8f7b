"""How runs differ: in what they were asked, and, on the same prompts, in what they found."""

from collections.abc import Iterator
from typing import Any

from icgeom.analysis._estimates import Estimate
from icgeom.analysis._measurements import Measurements
from icgeom.analysis._run import RunResult
from icgeom.analysis._sweep import Cell

SAME_PROMPTS = "Prompts are the same if the task's name, graph, sampler, words, length, number of prompts and seed are."
_RECORDED = {"seed", "sampler", "length", "template", "between", "chat", "site"}


def settings(cell: Cell) -> dict[str, Any]:
    """A task's options. An older folder's config lacks some, so those that were recorded are added."""
    options = cell.run.manifest.config.get("tasks", {}).get(cell.task, {})
    return {"graph": cell.measured.graph.name} | options | cell.measured.entry.model_dump(include=_RECORDED)


def _prompts(task: Measurements) -> list[Any]:
    return [
        (task.conditions[name].draws, [nodes.tolist() for nodes, _ in task.behaviour(name).prompts()])
        for name in ("task", task.judged)
    ]


def _paired(one: Measurements, other: Measurements) -> Iterator[tuple[str, float, float, Estimate]]:
    for measure, own, others in (
        ("accuracy", one.accuracies(), other.accuracies()),
        ("share_gain", one.shares(one.judged).gains, other.shares(other.judged).gains),
    ):
        lost = 0 * (own + others)  # NaN where either has no value.
        yield measure, Estimate.of(own + lost).value, Estimate.of(others + lost).value, Estimate.of(own - others)
    own, others = one.fits(), other.fits()
    yield "procrustes_fit", own[0], others[0], Estimate.jackknife(own - others, (-1, 1))


def paired_differences(one: RunResult, other: RunResult) -> list[dict[str, Any]]:
    """Of the tasks that have the same name and read the same words in the same order."""
    return [
        {"task": name, "measure": measure, "value": own, "other": others, "difference": difference}
        for name, task in one.tasks.items()
        if name in other.tasks and _prompts(task) == _prompts(other.tasks[name])
        for measure, own, others, difference in _paired(task, other.tasks[name])
    ]
