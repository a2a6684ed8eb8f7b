"""How runs differ: in what they were asked, and, on the same prompts, in what they found."""

from collections.abc import Iterator
from typing import Any

from icgeom.analysis.measurements import Measurements
from icgeom.analysis.stage import RunResult
from icgeom.analysis.sweep import Cell
from icgeom.claims import Estimate

SAME_PROMPTS = (
    "Prompts are the same if the task's name, graph, sampler, words, length, number of prompts and seed are, and the "
    "text round the words. Models that share a tokenizer must also start from the same token."
)
_RECORDED = {"seed", "sampler", "length", "template", "between", "chat", "site", "start_token"}
_TEXT_ROUND_WORDS = {"template", "between", "chat", "separator"}


def settings(cell: Cell) -> dict[str, Any]:
    """A task's options. An older folder's config lacks some, so those that were recorded are added."""
    options = cell.run.manifest.config.get("tasks", {}).get(cell.task, {})
    return {"graph": cell.measured.graph.name} | options | cell.measured.entry.model_dump(include=_RECORDED)


def _words(task: Measurements) -> list[Any]:
    return [
        (task.conditions[name].draws, [nodes.tolist() for nodes, _ in task[name].predictions.prompts()])
        for name in ("task", task.judged)
    ]


def _token_ids(task: Measurements) -> list[list[int]]:
    """Of each prompt. Activations that a user brought have none."""
    units = task.conditions["task"].entry.units if task.entry.has_predictions else []
    return [task.folder.read(key, "token_ids")["token_ids"].tolist() for key in units]


def _why_unpaired(one: Measurements, other: Measurements) -> str:
    """How the two tasks' prompts differ, or "" if they are the same."""
    if _words(one) != _words(other):
        return SAME_PROMPTS
    own_ids = _token_ids(one)
    other_ids = _token_ids(other)
    if own_ids == other_ids:
        return ""

    # A prompt ends on a word, and the words are the same, so only another tokenizer gives other last tokens.
    # Then no ids can agree, and the text is all that can be compared.
    share_a_tokenizer = [ids[-1] for ids in own_ids] == [ids[-1] for ids in other_ids]
    texts = [task.entry.model_dump(include=_TEXT_ROUND_WORDS) for task in (one, other)]
    if texts[0] != texts[1]:
        return "The runs put other tokens round the same words: see `template`, `between`, `separator` and `chat`."
    if not share_a_tokenizer:
        return ""
    starts = [task.entry.start_token for task in (one, other)]
    if None in starts or starts[0] == starts[1]:
        return "The runs put other tokens round the same words, as another start token or chat template does."
    return f"Their prompts start with {starts[0]!r} and {starts[1]!r}. Set `model.start_token` to make them alike."


def unpaired_tasks(one: RunResult, other: RunResult) -> dict[str, str]:
    """Each task of the first run whose prompts the other did not read, with the reason."""
    reasons = {}
    for name, task in one.tasks.items():
        reasons[name] = _why_unpaired(task, other.tasks[name]) if name in other.tasks else SAME_PROMPTS
    return {name: reason for name, reason in reasons.items() if reason}


def _paired(one: Measurements, other: Measurements) -> Iterator[tuple[str, float, float, Estimate]]:
    for measure, own, others in (
        ("accuracy", one.main.predictions.late_accuracies, other.main.predictions.late_accuracies),
        ("share_gain", one.shares(one.judged).gains, other.shares(other.judged).gains),
    ):
        lost = 0 * (own + others)  # NaN where either has no value.
        yield measure, Estimate.of(own + lost).value, Estimate.of(others + lost).value, Estimate.of(own - others)
    own, others = one.main.pooled().replicates.fit, other.main.pooled().replicates.fit
    yield "procrustes_fit", own[0], others[0], Estimate.jackknife(own - others, (-1, 1))


def paired_differences(one: RunResult, other: RunResult) -> list[dict[str, Any]]:
    """Of the tasks that have the same name and read the same prompts."""
    unpaired = unpaired_tasks(one, other)
    return [
        {"task": name, "measure": measure, "value": own, "other": others, "difference": difference}
        for name, task in one.tasks.items()
        if name not in unpaired
        for measure, own, others, difference in _paired(task, other.tasks[name])
    ]
