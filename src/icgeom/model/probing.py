"""The lines that branch off a prompt, by the fastest way that is exact for the model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float

from icgeom.model import packing as _packing
from icgeom.model.lens import Past
from icgeom.model.packing import Arrangement, Line
from icgeom.model.patches import Text, lay_out, untouched_blocks
from icgeom.model.runner import Pass, Runner
from icgeom.model.tally import Rows
from icgeom.model.tensors import packed_keywords

# Some lines' numbers, and the last token of each.
Answer = tuple[list[int], Rows]


class Branches:
    """Runs lines off one prompt. `past` is the prompt's keys and values, or None if they cannot be kept."""

    def __init__(self, runner: Runner, prompt: Text, past: Past | None, site: str, chunk: int) -> None:
        self._runner, self._prompt, self._past, self._site, self._chunk = runner, prompt, past, site, chunk
        # The chunk halves when memory runs out, and takes packs and batches down with it.
        self._pack = min(chunk, _packing.pack_size(runner.device))

    def answers(self, every_line: Sequence[Line]) -> Iterator[Answer]:
        runner = self._runner
        lines = {number: line for number, line in enumerate(every_line) if self._past and line.at}
        for number, line in enumerate(every_line):
            if number not in lines:
                if runner.parts:
                    runner.parts.expect_lines([number], [line.at + len(line.ids) - 1])
                yield [number], self._whole(line)
        if not self._past or not lines:
            return
        if not runner.paths.packed or _packing.longest(lines.values()) > runner.lens.limits.attention_window:
            copy_bytes = sum(keys.nbytes + values.nbytes for keys, values in self._past)
            size = max(1, min(_packing.EXPANDED_CACHE_BYTES // copy_bytes, self._chunk // 16))
            arrangements = _packing.batches(lines, size, self._prompt.everywhere)
        elif self._can_replay and 2 * len({(line.at, line.ids) for line in lines.values()}) <= len(lines):
            yield from self._sharing_lower_blocks(lines)
            return
        else:
            arrangements = _packing.packs(lines, self._pack, self._prompt.everywhere)
        for arrangement in arrangements:
            yield self._answer(arrangement)

    @property
    def _can_replay(self) -> bool:
        looks_inside = self._site != "resid_post" or self._runner.parts
        return self._runner.paths.replay and not self._prompt.everywhere and not looks_inside

    def _whole(self, line: Line) -> Rows:
        for _, done in self._runner.run_in_chunks([line.after(self._prompt)], self._chunk, site=self._site):
            last = _flat(done).at(torch.tensor([done.final.shape[1] - 1]))
        return last

    def _sharing_lower_blocks(self, lines: dict[int, Line]) -> Iterator[Answer]:
        """Below its first edit a line is like any other with its tokens, so those blocks run once for all."""
        alike: dict[Line, list[int]] = defaultdict(list)
        for number, line in lines.items():
            alike[Line(line.at, line.ids)].append(number)
        distinct = list(alike)
        for plain in _packing.packs(dict(enumerate(distinct)), self._pack):
            unedited = self._run(plain).residuals
            row_of = {token: row for row, token in enumerate(plain.tokens)}
            by_depth: dict[int, dict[int, Line]] = defaultdict(dict)
            for number in (number for index in plain.numbers for number in alike[distinct[index]]):
                by_depth[untouched_blocks(lines[number].edits, self._runner.n_layers)][number] = lines[number]
            for depth, members in by_depth.items():
                for edited in _packing.packs(members, self._pack):
                    source = torch.tensor([[row_of[token] for token in edited.tokens]]).to(self._runner.device)
                    yield self._answer(edited, [each[source.to(each.device)] for each in unedited[:depth]])

    def _answer(self, arrangement: Arrangement, replay: Sequence[Float[torch.Tensor, "1 token d"]] = ()) -> Answer:
        if self._runner.parts:
            self._runner.parts.expect_lines(arrangement.numbers, arrangement.last_rows)
        flat = self._run(arrangement, replay)
        if arrangement.last_rows != list(range(len(flat.final))):
            flat = flat.at(torch.tensor(arrangement.last_rows).to(self._runner.device))
        return arrangement.numbers, flat

    def _run(self, arrangement: Arrangement, replay: Sequence[Float[torch.Tensor, "1 token d"]] = ()) -> Rows:
        assert self._past is not None
        lens, ids = self._runner.lens, arrangement.ids
        past = lens.first_tokens(self._past, arrangement.at)
        keywords = {} if arrangement.packing is None else packed_keywords(*arrangement.packing, past)
        cache = lens.new_cache(len(ids), past)
        done = self._runner.run(ids, lay_out(arrangement.spans), cache, replay, site=self._site, **keywords)
        return _flat(done)


def _flat(done: Pass) -> Rows:
    """With one row for each token of the batch."""
    residuals = [residual.flatten(0, 1) for residual in done.residuals]
    return Rows(residuals, done.norms.flatten(0, 1), done.final.flatten(0, 1))
