"""The passes that record a batch of requests: their prompts side by side, and then the branches off each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from icgeom.model import packing
from icgeom.model.info import FULLY_CACHED, ModelInfo
from icgeom.model.layout import Branch, EditedText, Layout, longest
from icgeom.model.network import Past
from icgeom.model.packing import Arrangement, untouched_blocks
from icgeom.model.parts import PartSums
from icgeom.model.requests import Recording, Request
from icgeom.model.runner import Pass, Runner
from icgeom.model.tally import Rows, Tally
from icgeom.model.tensors import first_tokens, packed_keywords

_CHUNK_PER_BRANCH = 16  # A batch has at most one branch for this many tokens of a chunk.

BlockOutputs = Sequence[Float[torch.Tensor, "1 position d"]]
Answer = tuple[list[int], Rows]  # Some branches' numbers, and the last token of each.


class LastPrompt:
    """The unedited residuals of the last prompt that ran alone, so that its ablations share its lower blocks."""

    def __init__(self) -> None:
        self._ids: bytes | None = None
        self._unedited: BlockOutputs = []

    def forget(self) -> None:
        self._ids = None
        self._unedited = []

    def turn_to(self, request: Request) -> BlockOutputs:
        """The outputs of the blocks below the request's edits, if known. Any other prompt's are freed."""
        ids = request.ids.tobytes()
        if ids != self._ids:
            self._ids = ids
            self._unedited = []
        if not request.edits:
            return []
        return self._unedited[: untouched_blocks(request.edits, len(self._unedited))]

    def learn(self, done: Pass) -> None:
        """From a pass over the whole of the prompt that it was turned to."""
        if self._ids is not None and len(done.unedited) > len(self._unedited):
            self._unedited = done.unedited


def record_batch(
    runner: Runner, info: ModelInfo, layouts: Sequence[Layout], chunk: int, last_prompt: LastPrompt
) -> list[Recording]:
    """The layouts share their site and their ablated heads. One that asks for parts comes alone."""
    tallies = [Tally(layout, info, runner.device) for layout in layouts]
    runner.parts = None if layouts[0].request.parts is None else PartSums(runner.network, tallies[0])

    has_branches = any(layout.branches for layout in layouts)
    length = max(max(len(layout.prompt.ids), longest(layout.branches)) for layout in layouts)
    cache = runner.network.new_cache(len(layouts)) if has_branches and runner.can_cache(length) else None

    has_words = any(len(layout.request.positions) for layout in layouts)
    if has_words or cache is not None or runner.parts:
        _run_prompts(runner, tallies, chunk, cache, last_prompt)

    for row, tally in enumerate(tallies):
        layout = tally.layout
        past = None if cache is None else runner.network.past_of(cache, row)
        branch_runner = BranchRunner(runner, layout.prompt, past, site=layout.site, chunk=chunk)
        for numbers, last_tokens in branch_runner.answers(layout.branches):
            tally.add_branches(numbers, last_tokens, runner.scores)

    recordings = [tally.totals.recording(runner.dtype) for tally in tallies]
    if runner.parts:
        return [runner.parts.added_to(recordings[0], runner.dtype)]
    return recordings


def _run_prompts(runner: Runner, tallies: Sequence[Tally], chunk: int, cache: Any, last_prompt: LastPrompt) -> None:
    layouts = [tally.layout for tally in tallies]
    prompts = [layout.prompt for layout in layouts]
    site = layouts[0].site
    length = max(len(prompt.ids) for prompt in prompts)

    kept = None
    if runner.paths.few_rows and length > FULLY_CACHED:
        kept = np.unique(np.concatenate([layout.rows.numpy() for layout in layouts]))

    # Replayed blocks fill no cache, and show nothing of their insides.
    replay: BlockOutputs = []
    if runner.paths.replay and len(prompts) == 1 and cache is None and site == "resid_post":
        replay = last_prompt.turn_to(layouts[0].request)
    else:
        last_prompt.forget()

    for start, done in runner.run_in_chunks(prompts, chunk, cache=cache, replay=replay, kept=kept, site=site):
        _tally_chunk(runner, tallies, start, done, kept=np.arange(length) if kept is None else kept)
        if done.final.shape[1] == length:
            last_prompt.learn(done)
        del done  # Or this chunk's activations would live through the next.


def _tally_chunk(
    runner: Runner, tallies: Sequence[Tally], start: int, done: Pass, kept: Int[np.ndarray, " kept"]
) -> None:
    """Hand each prompt its own row of the pass, less the padding. `kept` are the tokens that have activations."""
    norms = done.norms.cpu().numpy()
    for row, tally in enumerate(tallies):
        end = min(len(tally.layout.prompt.ids), start + done.final.shape[1])
        if end <= start:
            continue
        tokens = torch.from_numpy(kept[(kept >= start) & (kept < end)])
        activations = [layer[row, : len(tokens)] for layer in done.activations]
        tally.add_chunk(start, tokens, activations, norms[row, : end - start])
        tally.score_chunk(start, done.final[row, : end - start], runner.scores)


class BranchRunner:
    """Runs the branches off one prompt, by the fastest way that is exact for the model.

    `past` is the prompt's keys and values, or None if they cannot be kept.
    """

    def __init__(self, runner: Runner, prompt: EditedText, past: Past | None, *, site: str, chunk: int) -> None:
        self._runner = runner
        self._prompt = prompt
        self._past = past or []
        self._site = site
        # The chunk halves when memory runs out, and takes packs and batches down with it.
        self._chunk = chunk
        self._pack_size = min(chunk, packing.pack_size(runner.device))

    def answers(self, branches: Sequence[Branch]) -> Iterator[Answer]:
        """Every branch's last token, a pass at a time and in any order."""
        after_past = {}
        for number, branch in enumerate(branches):
            if self._past and branch.at:
                after_past[number] = branch
            else:
                yield self._run_whole(number, branch)
        if after_past:
            yield from self._run_after_past(after_past)

    def _run_whole(self, number: int, branch: Branch) -> Answer:
        """With its part of the prompt run again."""
        if self._runner.parts:
            self._runner.parts.expect_branches([number], [branch.end - 1])
        for _, done in self._runner.run_in_chunks([branch.after(self._prompt)], self._chunk, site=self._site):
            last_token = _as_rows(done).at(torch.tensor([done.final.shape[1] - 1]))
        return [number], last_token

    def _run_after_past(self, branches: dict[int, Branch]) -> Iterator[Answer]:
        runner = self._runner
        everywhere = self._prompt.everywhere
        can_pack = runner.paths.packed and longest(branches.values()) <= runner.network.limits.attention_window
        if not can_pack:
            yield from map(self._answer, packing.batches(branches, self._batch_size(), everywhere))
        elif self._gains_by_replay(branches):
            yield from self._sharing_lower_blocks(branches)
        else:
            yield from map(self._answer, packing.packs(branches, self._pack_size, everywhere))

    def _batch_size(self) -> int:
        copy_bytes = sum(keys.nbytes + values.nbytes for keys, values in self._past)
        fitting = min(packing.EXPANDED_CACHE_BYTES // copy_bytes, self._chunk // _CHUNK_PER_BRANCH)
        return max(1, fitting)

    def _gains_by_replay(self, branches: dict[int, Branch]) -> bool:
        """Whether blocks can be replayed, and at least half of the branches repeat another's tokens."""
        looks_inside_blocks = self._site != "resid_post" or self._runner.parts
        if not self._runner.paths.replay or self._prompt.everywhere or looks_inside_blocks:
            return False
        distinct = {(branch.at, branch.ids) for branch in branches.values()}
        return 2 * len(distinct) <= len(branches)

    def _sharing_lower_blocks(self, branches: dict[int, Branch]) -> Iterator[Answer]:
        """Below its first edit a branch is like any other with its tokens, so those blocks run once for all."""
        versions_of: dict[Branch, dict[int, Branch]] = defaultdict(dict)
        for number, branch in branches.items():
            without_edits = Branch(branch.at, branch.ids)
            versions_of[without_edits][number] = branch
        unedited = list(versions_of)

        for plain_pack in packing.packs(dict(enumerate(unedited)), self._pack_size):
            by_depth: dict[int, dict[int, Branch]] = defaultdict(dict)
            in_pack = [unedited[index] for index in plain_pack.numbers]
            for plain in in_pack:
                for number, version in versions_of[plain].items():
                    depth = untouched_blocks(version.edits, self._runner.n_layers)
                    by_depth[depth][number] = version
            yield from self._replaying(plain_pack, by_depth)

    def _replaying(self, plain_pack: Arrangement, by_depth: dict[int, dict[int, Branch]]) -> Iterator[Answer]:
        """Run a pack of unedited branches, and then their edited versions, each from the depth of its first edit."""
        outputs = self._run(plain_pack).activations
        row_of = {token: row for row, token in enumerate(plain_pack.tokens)}
        for depth, branches in by_depth.items():
            for pack in packing.packs(branches, self._pack_size):
                rows = torch.tensor([[row_of[token] for token in pack.tokens]]).to(self._runner.device)
                yield self._answer(pack, replay=[output[rows.to(output.device)] for output in outputs[:depth]])

    def _answer(self, arrangement: Arrangement, replay: BlockOutputs = ()) -> Answer:
        if self._runner.parts:
            self._runner.parts.expect_branches(arrangement.numbers, arrangement.last_rows)
        rows = self._run(arrangement, replay)
        every_row = list(range(len(rows.final)))
        if arrangement.last_rows != every_row:  # Else there is no need for a copy.
            rows = rows.at(torch.tensor(arrangement.last_rows).to(self._runner.device))
        return arrangement.numbers, rows

    def _run(self, arrangement: Arrangement, replay: BlockOutputs = ()) -> Rows:
        ids = arrangement.ids
        past = first_tokens(self._past, arrangement.at)
        cache = self._runner.network.new_cache(len(ids), past)
        mask = {} if arrangement.packing is None else packed_keywords(*arrangement.packing, past)
        done = self._runner.run(ids, arrangement.interventions, cache=cache, replay=replay, site=self._site, **mask)
        return _as_rows(done)


def _as_rows(done: Pass) -> Rows:
    """With one row for each token of the batch."""
    activations = [layer.flatten(0, 1) for layer in done.activations]
    return Rows(activations, done.norms.flatten(0, 1), done.final.flatten(0, 1))
