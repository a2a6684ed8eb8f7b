"""Recording several prompts in one pass."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int

from icgeom.model._info import FULLY_CACHED, ModelInfo
from icgeom.model._interface import Recording, Request
from icgeom.model._patches import untouched_blocks
from icgeom.model._runner import Pass, Runner
from icgeom.model._tally import Tally


class LastPrompt:
    """The last lone prompt's unedited residuals, so that its ablations share its lower blocks."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._ids: bytes | None = None
        self._unedited: list[Float[torch.Tensor, "1 position d"]] = []

    def turn_to(self, request: Request | None) -> list[Float[torch.Tensor, "1 position d"]]:
        """The outputs of the blocks below the request's edits, if known. Any other prompt's are freed."""
        ids = None if request is None else request.ids.tobytes()
        if ids != self._ids:
            self._ids, self._unedited = ids, []
        if request is None or not request.edits:
            return []
        return self._unedited[: untouched_blocks(request.edits, len(self._unedited))]

    def learn(self, done: Pass) -> None:
        if self._ids is not None and len(done.unedited) > len(self._unedited):
            self._unedited = done.unedited


def record_batch(
    runner: Runner, info: ModelInfo, requests: Sequence[Request], chunk: int, last: LastPrompt, few_rows: bool = True
) -> list[Recording]:
    tallies = [Tally(request, info.n_layers) for request in requests]
    longest = max(len(request.ids) for request in requests)
    kept = _averaged_tokens(tallies) if few_rows and runner.paths.few_rows and longest > FULLY_CACHED else None
    replay = last.turn_to(requests[0] if len(requests) == 1 and runner.paths.replay else None)
    prompts = [(request.ids, request.edits) for request in requests]
    for start, done in runner.run_in_chunks(prompts, chunk, replay=replay, kept=kept):
        if kept is not None and not done.final.isfinite().all():
            return record_batch(runner, info, requests, chunk, last, few_rows=False)  # To name the first bad layer.
        _tally_chunk(runner, tallies, start, done, np.arange(longest) if kept is None else kept)
        if done.final.shape[1] == longest:
            last.learn(done)
        del done  # Or this chunk's residuals would live through the next.
    return [tally.finish(runner.dtype) for tally in tallies]


def _averaged_tokens(tallies: Sequence[Tally]) -> Int[np.ndarray, " token"]:
    return np.unique(np.concatenate([tally.averaged_tokens for tally in tallies]))


def _tally_chunk(
    runner: Runner, tallies: Sequence[Tally], start: int, done: Pass, tokens: Int[np.ndarray, " token"]
) -> None:
    """Hand each prompt its own row of the pass, less the padding. `tokens` are those that passes keep."""
    for row, tally in enumerate(tallies):
        end = min(len(tally.request.ids), start + done.final.shape[1])
        if start < end:
            own = torch.from_numpy(tokens[(tokens >= start) & (tokens < end)])
            tally.add_residuals(own, [residual[row, : len(own)] for residual in done.residuals])
            unembed = partial(runner.logits, candidates=tally.request.candidates)
            tally.add_logits(start, done.final[row, : end - start], unembed)
