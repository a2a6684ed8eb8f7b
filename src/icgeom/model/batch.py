"""Recording several prompts in one pass, and then the lines that branch off each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from icgeom.model.fast_paths import tolerance
from icgeom.model.info import FULLY_CACHED, ModelInfo
from icgeom.model.layout import Layout
from icgeom.model.packing import longest
from icgeom.model.parts import PartSums
from icgeom.model.patches import untouched_blocks
from icgeom.model.probing import Branches
from icgeom.model.recordings import Recording
from icgeom.model.requests import Request
from icgeom.model.runner import Pass, Runner
from icgeom.model.tally import Tally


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
    runner: Runner, info: ModelInfo, layouts: Sequence[Layout], chunk: int, last: LastPrompt
) -> list[Recording]:
    """The layouts share their site and their ablated heads. One that asks for parts comes alone."""
    tallies = [Tally(layout, info.n_layers, info.d_model, runner.device) for layout in layouts]
    runner.parts = None if layouts[0].request.parts is None else PartSums(runner.lens, tallies[0])
    length = max(len(layout.request.ids) for layout in layouts)
    lines = [line for layout in layouts for line in layout.lines]
    cache = runner.lens.new_cache(len(layouts)) if lines and runner.can_cache(max(length, longest(lines))) else None
    keeps_few = runner.paths.few_rows and length > FULLY_CACHED
    kept = np.unique(np.concatenate([layout.rows.numpy() for layout in layouts])) if keeps_few else None
    needed = cache is not None or runner.parts or any(len(layout.request.positions) for layout in layouts)
    if needed:
        _run_prompts(runner, tallies, chunk, cache, kept, last)
    for row, tally in enumerate(tallies):
        layout, past = tally.layout, None if cache is None else runner.lens.past_of(cache, row)
        for numbers, read in Branches(runner, layout.prompt, past, layout.site, chunk).answers(layout.lines):
            tally.add_lines(numbers, read, runner.scores)
    recordings = [tally.finish(runner.dtype) for tally in tallies]
    if runner.parts:
        return [replace(recordings[0], **runner.parts.finish(runner.dtype, tolerance(runner.dtype)))]
    return recordings


def _run_prompts(
    runner: Runner,
    tallies: Sequence[Tally],
    chunk: int,
    cache: Any,
    kept: Int[np.ndarray, " kept"] | None,
    last: LastPrompt,
) -> None:
    prompts, first = [tally.layout.prompt for tally in tallies], tallies[0].layout
    length = max(len(prompt.ids) for prompt in prompts)
    # Replayed blocks fill no cache, and show nothing of their insides.
    replays = len(prompts) == 1 and runner.paths.replay and cache is None and first.site == "resid_post"
    replay = last.turn_to(first.request if replays else None)
    for start, done in runner.run_in_chunks(prompts, chunk, cache, replay, kept, first.site):
        _tally_chunk(runner, tallies, start, done, np.arange(length) if kept is None else kept)
        if done.final.shape[1] == length:
            last.learn(done)
        del done  # Or this chunk's residuals would live through the next.


def _tally_chunk(
    runner: Runner, tallies: Sequence[Tally], start: int, done: Pass, tokens: Int[np.ndarray, " token"]
) -> None:
    """Hand each prompt its own row of the pass, less the padding. `tokens` are those that passes keep."""
    norms = done.norms.cpu().numpy()
    for row, tally in enumerate(tallies):
        end = min(len(tally.layout.request.ids), start + done.final.shape[1])
        if start < end:
            own = torch.from_numpy(tokens[(tokens >= start) & (tokens < end)])
            tally.add_norms(start, norms[row, : end - start])
            tally.add_residuals(own, [residual[row, : len(own)] for residual in done.residuals])
            tally.add_scores(start, done.final[row, : end - start], runner.scores)
