"""Requests as the passes that `_remote.run_job` takes, and its results as recordings."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from jaxtyping import Int

from icgeom.model import packing as _packing
from icgeom.model.info import ModelInfo
from icgeom.model.layout import Layout
from icgeom.model.patches import Span, Text, lay_out
from icgeom.model.recordings import Recording
from icgeom.model.tally import Tally

Sharing = Literal["packed", "batched", "none"]
Work = dict[str, Any]
# A plan, the numbers of its lines that a pass answers (None for the prompt itself), and the pass.
Step = tuple["Plan", list[int] | None, Work]

_PASSES_PER_JOB = 64  # The server limits a job's time.
_LARGEST_BATCH = 128


class Plan(Tally):
    """One request's passes: the prompt's, and then its lines'."""

    def __init__(self, layout: Layout, info: ModelInfo, limits: _packing.Limits, sharing: Sharing, dtype: str) -> None:
        super().__init__(layout, info.n_layers, info.d_model)
        prompt = layout.prompt
        length = max(len(prompt.ids), _packing.longest(layout.lines) if layout.lines else 0)
        shares = sharing != "none" and length <= limits.rescaling
        lines = {number: line for number, line in enumerate(layout.lines) if shares and line.at}
        self.opening = self._whole(prompt) | {"cache": "fill" if lines else None, "reference": layout.reference}
        sums = (layout.layers, layout.n_sums, layout.rows, layout.slots, layout.spares)
        self.steps: list[Step] = [(self, None, self.opening | {"rows": torch.tensor(layout.scored), "sums": sums})]
        for number, line in enumerate(layout.lines):
            if number not in lines:
                self._follow([number], [line.at + len(line.ids) - 1], self._whole(line.after(prompt)))
        if lines and sharing == "packed" and length <= limits.attention_window:
            arrangements = _packing.packs(lines, _packing.pack_size(torch.device("cpu")), prompt.everywhere)
        else:
            size = _packing.EXPANDED_CACHE_BYTES // max(1, info._cache_bytes(length, dtype))
            arrangements = _packing.batches(lines, min(max(1, size), _LARGEST_BATCH), prompt.everywhere)
        for each in arrangements:
            after = {"cache": each.at, "packing": each.packing and tuple(each.packing)}
            self._follow(each.numbers, each.last_rows, self._pass(each.ids, each.spans) | after)

    def add(self, numbers: list[int] | None, work: Work, result: dict[str, Any]) -> None:
        for place, layer in enumerate(self.layout.layers if result["sums"] else ()):
            self._sums[place] += result["sums"][layer]
        scored = len(self.layout.scored)
        if numbers is None:
            self._norms = result["norms"].numpy()
            self._scores[:scored] = result["scores"]
        else:
            self._line_norms[:, numbers] = result["norms"][:, work["rows"]].numpy()
            self._scores[scored + torch.tensor(numbers, dtype=torch.long)] = result["scores"]

    def finish(self, dtype: str) -> Recording:
        self.steps.clear()  # They refer to this plan, which would then wait for the collector.
        return super().finish(dtype)

    def _follow(self, numbers: list[int], last_rows: list[int], work: Work) -> None:
        layout, rows = self.layout, torch.tensor(last_rows)
        slots = layout.line_slots[numbers]
        sums = (layout.layers, layout.n_sums, rows[slots >= 0], slots[slots >= 0], layout.spares)
        self.steps.append((self, numbers, work | {"rows": rows, "sums": sums}))

    def _whole(self, text: Text) -> Work:
        return self._pass(torch.tensor(text.ids)[None], text.spans(0, len(text.ids)))

    def _pass(self, ids: Int[torch.Tensor, "batch token"], spans: list[Span]) -> Work:
        """A pass that reads nothing yet."""
        nothing, spelling = torch.empty(0, dtype=torch.long), self.layout.spelling
        return {
            "ids": ids,
            "patches": lay_out(spans).patches,
            "cache": None,
            "packing": None,
            "site": self.layout.site,
            "sums": ((), 0, nothing, nothing, nothing),
            "reference": None,
            "rows": nothing,
            "candidates": torch.tensor(spelling.tokens, dtype=torch.long),
            "normalised": spelling.normalised,
        }


def jobs(plans: Sequence[Plan]) -> Iterator[list[Step]]:
    """The plans' steps, a job at a time. In each new job a plan runs its prompt again, for its cache and norms."""
    job: list[Step] = []
    for plan in plans:
        for step in plan.steps:
            if len(job) >= _PASSES_PER_JOB:
                yield job
                job = [(plan, [], plan.opening)] if step[1] is not None else []
            job.append(step)
    yield job
