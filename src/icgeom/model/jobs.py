"""Requests as the passes that `remote.run_job` takes, grouped into jobs, and its results as totals."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import torch
from jaxtyping import Int

from icgeom.model import packing
from icgeom.model.architecture import Limits
from icgeom.model.info import ModelInfo
from icgeom.model.layout import NO_SLOT, Branch, EditedText, Layout, longest
from icgeom.model.packing import Arrangement, Interventions, interventions_for
from icgeom.model.remote import Result, Work
from icgeom.model.tally import RequestTotals

# How branches share their prompt's keys and values: in packs, in batches, or not at all.
Sharing = Literal["packed", "batched", "none"]

_PASSES_PER_JOB = 64  # The server limits a job's time.
_LARGEST_BATCH = 128


class Step(NamedTuple):
    """A pass, and what to do with its result."""

    work: Work
    store: Callable[[Result], None]


class Plan:
    """One request's passes.

    Attributes:
        steps: The prompt's pass, and then its branches'.
        totals: Where the steps store their results.
        rerun: The prompt again, with nothing read, for a later job that needs its keys, values and norms.
    """

    def __init__(self, layout: Layout, info: ModelInfo, limits: Limits, *, sharing: Sharing, dtype: str) -> None:
        self._layout = layout
        self.totals = RequestTotals(layout, info)
        length = max(len(layout.prompt.ids), longest(layout.branches))
        can_share = sharing != "none" and length <= limits.rescaling

        whole_steps = []
        after_past = {}
        for number, branch in enumerate(layout.branches):
            if can_share and branch.at:
                after_past[number] = branch
            else:
                whole_steps.append(self._whole_branch_step(number, branch))

        everywhere = layout.prompt.everywhere
        if after_past and sharing == "packed" and length <= limits.attention_window:
            arrangements = packing.packs(after_past, packing.pack_size(torch.device("cpu")), everywhere)
        else:
            fitting = packing.EXPANDED_CACHE_BYTES // max(1, info._cache_bytes(length, dtype))
            arrangements = packing.batches(after_past, min(max(1, fitting), _LARGEST_BATCH), everywhere)

        prompt = self._whole_text(layout.prompt)
        prompt["cache"] = "fill" if after_past else None
        prompt["reference"] = layout.reference
        self.rerun = Step(prompt, store=lambda result: None)
        self.steps = [self._prompt_step(prompt), *whole_steps, *map(self._arranged_step, arrangements)]

    def _prompt_step(self, unread: Work) -> Step:
        work = unread.copy()
        work["scored_rows"] = torch.tensor(self._layout.scored)
        work["summed_rows"] = self._layout.rows
        work["slots"] = self._layout.slots
        return Step(work, partial(_store_prompt, self.totals))

    def _whole_branch_step(self, number: int, branch: Branch) -> Step:
        work = self._whole_text(branch.after(self._layout.prompt))
        return self._reading_branches(work, [number], last_rows=[branch.end - 1])

    def _arranged_step(self, arrangement: Arrangement) -> Step:
        work = self._pass(arrangement.ids, arrangement.interventions)
        work["cache"] = arrangement.at
        if arrangement.packing is not None:
            work["packing"] = tuple(arrangement.packing)
        return self._reading_branches(work, arrangement.numbers, arrangement.last_rows)

    def _reading_branches(self, work: Work, numbers: list[int], last_rows: list[int]) -> Step:
        rows = torch.tensor(last_rows)
        slots = self._layout.branch_slots[numbers]
        work["scored_rows"] = rows
        work["summed_rows"] = rows[slots != NO_SLOT]
        work["slots"] = slots[slots != NO_SLOT]
        return Step(work, partial(_store_branches, self.totals, numbers, rows))

    def _whole_text(self, text: EditedText) -> Work:
        return self._pass(torch.tensor(text.ids)[None], interventions_for([text], width=len(text.ids)))

    def _pass(self, ids: Int[torch.Tensor, "batch token"], interventions: Interventions) -> Work:
        """A pass that reads no row yet."""
        layout = self._layout
        no_rows = torch.empty(0, dtype=torch.long)
        return Work(
            ids=ids,
            patches=interventions.patches,
            cache=None,
            packing=None,
            site=layout.site,
            layers=layout.layers,
            summed_rows=no_rows,
            slots=no_rows,
            spares=layout.spares,
            n_sums=layout.n_sums,
            reference=None,
            scored_rows=no_rows,
            candidates=torch.tensor(layout.scoring.tokens, dtype=torch.long),
            normalised=layout.scoring.normalised,
        )


def _store_prompt(totals: RequestTotals, result: Result) -> None:
    _add_sums(totals, result)
    totals.prompt_norms = result["norms"].numpy()
    totals.scores[: len(totals.layout.scored)] = result["scores"]


def _store_branches(
    totals: RequestTotals, numbers: list[int], rows: Int[torch.Tensor, " branch"], result: Result
) -> None:
    _add_sums(totals, result)
    totals.set_branches(numbers, result["scores"], result["norms"][:, rows].numpy())


def _add_sums(totals: RequestTotals, result: Result) -> None:
    if result["sums"]:
        for sums, layer in zip(totals.sums, totals.layout.layers, strict=True):
            sums.add_(result["sums"][layer])


def jobs(plans: Sequence[Plan]) -> Iterator[list[Step]]:
    """The plans' steps, a job at a time. A job remembers nothing of the one before."""
    job: list[Step] = []
    for plan in plans:
        for number, step in enumerate(plan.steps):
            if len(job) >= _PASSES_PER_JOB:
                yield job
                job = [plan.rerun] if number > 0 else []
            job.append(step)
    yield job
