"""How runs differ: in what they were asked, and, on the same prompts, in what they found."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom.analysis.measurements import Measurements
from icgeom.analysis.sweep import Cell
from icgeom.claims import UNIT_RANGE, Estimate, range_of_differences

BySample = Float[np.ndarray, " sample"]

SAME_PROMPTS = (
    "Prompts are the same if the task's name, graph, sampler, words, length, number of prompts and seed are, and the "
    "text round the words. Models that share a tokenizer must also start from the same token."
)
_RECORDED_OPTIONS = {"seed", "sampler", "length", "template", "between", "chat", "site", "start_token"}
_TEXT_ROUND_WORDS = {"template", "between", "chat", "separator"}


def settings(cell: Cell) -> dict[str, Any]:
    """A task's options. An older folder's config lacks some, so those that were recorded are added."""
    given = cell.run.manifest.config.get("tasks", {}).get(cell.task, {})
    recorded = cell.measured.entry.model_dump(include=_RECORDED_OPTIONS)
    return {"graph": cell.measured.graph.name} | given | recorded


@dataclass(frozen=True)
class Difference:
    """A `measure` of a `task`: one run's `value`, the `other`'s, and their `difference`, paired by sample."""

    task: str
    measure: str
    value: float
    other: float
    difference: Estimate


@dataclass(frozen=True)
class Pairing:
    """One run beside another.

    Attributes:
        differences: Those of the tasks that have the same name and read the same prompts in both.
        unpaired: Why each of the first run's other tasks has none, by its name.
    """

    differences: list[Difference]
    unpaired: dict[str, str]


def pair_tasks(tasks: Mapping[str, Measurements], others: Mapping[str, Measurements]) -> Pairing:
    """Each of one run's `tasks`, less that of the same name among the `others`."""
    differences = []
    unpaired = {}
    for name, task in tasks.items():
        reason = _why_unpaired(task, others[name]) if name in others else SAME_PROMPTS
        if reason:
            unpaired[name] = reason
        else:
            differences += _differences(task, others[name])
    return Pairing(differences, unpaired)


def _differences(one: Measurements, other: Measurements) -> list[Difference]:
    def of_samples(measure: str, values: BySample, other_values: BySample) -> Difference:
        in_both = np.isfinite(values) & np.isfinite(other_values)
        return Difference(
            task=one.name,
            measure=measure,
            value=Estimate.of(np.where(in_both, values, np.nan)).value,
            other=Estimate.of(np.where(in_both, other_values, np.nan)).value,
            difference=Estimate.of(values - other_values),
        )

    accuracy = of_samples("accuracy", one.main.predictions.late_accuracies, other.main.predictions.late_accuracies)
    gain = of_samples("share_gain", one.shares(one.judged).gains, other.shares(other.judged).gains)

    # The first replicate is the fit of all samples.
    fits = one.main.pooled().replicates.fit
    other_fits = other.main.pooled().replicates.fit
    fit = Difference(
        task=one.name,
        measure="procrustes_fit",
        value=fits[0],
        other=other_fits[0],
        difference=Estimate.jackknife(fits - other_fits, range_of_differences(UNIT_RANGE)),
    )
    return [accuracy, gain, fit]


def _why_unpaired(one: Measurements, other: Measurements) -> str:
    """How the two tasks' prompts differ, or "" if they are the same."""
    if _words_read(one) != _words_read(other):
        return SAME_PROMPTS
    own_ids = _token_ids(one)
    other_ids = _token_ids(other)
    if own_ids == other_ids:
        return ""
    if one.entry.model_dump(include=_TEXT_ROUND_WORDS) != other.entry.model_dump(include=_TEXT_ROUND_WORDS):
        return "The runs put other tokens round the same words: see `template`, `between`, `separator` and `chat`."

    # A prompt ends on a word, and the words are the same, so only another tokenizer gives other last tokens.
    # Then no ids can agree, and the text is all that can be compared.
    share_a_tokenizer = [ids[-1] for ids in own_ids] == [ids[-1] for ids in other_ids]
    if not share_a_tokenizer:
        return ""

    own_start = one.entry.start_token
    other_start = other.entry.start_token
    if own_start is None or other_start is None or own_start == other_start:
        return "The runs put other tokens round the same words, as another start token or chat template does."
    return f"Their prompts start with {own_start!r} and {other_start!r}. Set `model.start_token` to make them alike."


def _words_read(task: Measurements) -> list[tuple[list[list[str]], list[list[int]]]]:
    """For each condition that is compared: the words of each draw, and the nodes of each prompt."""
    read = []
    for condition in (task.main, task[task.judged]):
        walks = [nodes.tolist() for nodes, _ in condition.predictions.prompts()]
        read.append((condition.draws, walks))
    return read


def _token_ids(task: Measurements) -> list[list[int]]:
    """Of each prompt. Activations that a user brought have none."""
    if not task.entry.has_predictions:
        return []
    return [task.folder.read(key, "token_ids")["token_ids"].tolist() for key in task.main.entry.units]
