"""Many short continuations of one prefix, by the fastest way that is exact for the model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int

from icgeom.model import _packing
from icgeom.model._interface import Probe
from icgeom.model._lens import Past
from icgeom.model._patches import lay_out, untouched_blocks
from icgeom.model._runner import Runner
from icgeom.model._tensors import packed_keywords

# Some probes' numbers, and at the last token of each every block's output, then the pass's `final`.
Answer = tuple[list[int], list[Float[torch.Tensor, "probe d"]]]


def probe_logits(
    runner: Runner,
    prefix: Int[np.ndarray, " token"],
    probes: Sequence[Probe],
    candidates: Int[np.ndarray, " candidate"],
    chunk: int,
) -> tuple[Float[torch.Tensor, "probe candidate"], Bool[np.ndarray, " layer"]]:
    """The candidates' logits after each probe, and which layers stayed finite."""
    logits = torch.empty(len(probes), len(candidates), dtype=torch.float32)
    finite = np.ones(runner.n_layers, dtype=bool)
    for numbers, (*residuals, final) in _answers(runner, prefix, probes, chunk):
        logits[numbers] = runner.logits(final, candidates).cpu()
        if not residuals[-1].isfinite().all():
            finite &= [bool(residual.isfinite().all()) for residual in residuals]
    return logits, finite


def _answers(
    runner: Runner, prefix: Int[np.ndarray, " token"], probes: Sequence[Probe], chunk: int
) -> Iterator[Answer]:
    for prefix_edits, group in _packing.by_prefix_edits(probes):
        length = len(prefix) + max(len(probe.ids) for probe in group.values())
        if not len(prefix) or not runner.can_cache(length):
            yield from _one_by_one(runner, prefix, group, chunk)
            continue
        past = runner.past(prefix, prefix_edits, chunk)
        # The chunk halves when memory runs out, and takes packs and batches down with it.
        if not runner.paths.packed or length > runner.lens.limits.attention_window:
            copy_bytes = sum(keys.nbytes + values.nbytes for keys, values in past)
            size = max(1, min(_packing.EXPANDED_CACHE_BYTES // copy_bytes, chunk // 16))
            for numbers in _packing.batches(group, size):
                yield numbers, _run(runner, past, _packing.batched([group[number] for number in numbers]))
            continue
        size = min(chunk, _packing.PACKED_TOKENS)
        repeated = 2 * len({probe.ids for probe in group.values()}) <= len(group)
        if runner.paths.replay and repeated and not prefix_edits:
            yield from _sharing_lower_blocks(runner, past, group, size)
        else:
            for numbers in _packing.packs(group, size):
                yield numbers, _run(runner, past, _packing.packed([group[number] for number in numbers]))


def _one_by_one(
    runner: Runner, prefix: Int[np.ndarray, " token"], probes: dict[int, Probe], chunk: int
) -> Iterator[Answer]:
    for number, probe in probes.items():
        for _, done in runner.run_in_chunks([(np.concatenate([prefix, probe.ids]), probe.edits)], chunk):
            last = [residual[:, -1].clone() for residual in (*done.residuals, done.final)]
        yield [number], last


def _sharing_lower_blocks(runner: Runner, past: Past, probes: dict[int, Probe], size: int) -> Iterator[Answer]:
    """Below its first edit a probe is like any other with its tokens, so those blocks run once for all."""
    by_ids: dict[tuple[int, ...], dict[int, Probe]] = defaultdict(dict)
    for number, probe in probes.items():
        by_ids[probe.ids][number] = probe
    distinct = dict(enumerate(Probe(ids) for ids in by_ids))
    for indices in _packing.packs(distinct, size):
        arrangement = _packing.packed([distinct[index] for index in indices])
        unedited = _run(runner, past, arrangement, every_token=True)
        rows = {distinct[index].ids: span.rows for index, span in zip(indices, arrangement.spans, strict=True)}
        finite = bool(unedited[-1].isfinite().all())  # If not, run every block to find where it starts.
        by_depth: dict[int, dict[int, Probe]] = defaultdict(dict)
        for ids in rows:
            for number, probe in by_ids[ids].items():
                by_depth[untouched_blocks(probe.edits, runner.n_layers) if finite else 0][number] = probe
        for depth, members in by_depth.items():
            for numbers in _packing.packs(members, size):
                chosen = [members[number] for number in numbers]
                source = [row for probe in chosen for row in rows[probe.ids]]
                # Only the last replayed block's output is read, so it stands in for those below.
                replay = [unedited[depth - 1][None, source]] * depth
                yield numbers, _run(runner, past, _packing.packed(chosen), replay)


def _run(
    runner: Runner,
    past: Past,
    arrangement: _packing.Arrangement,
    replay: Sequence[Float[torch.Tensor, "1 token d"]] = (),
    every_token: bool = False,
) -> list[Float[torch.Tensor, "row d"]]:
    """Every block's output and then `final`, at each probe's last token or at every token."""
    ids, spans, hidden, offsets = arrangement
    keywords = {} if hidden is None or offsets is None else packed_keywords(hidden, offsets, past)
    done = runner.run(ids, lay_out(spans), runner.lens.new_cache(len(ids), past), replay, **keywords)
    flat = [rearrange(each, "batch token d -> (batch token) d") for each in (*done.residuals, done.final)]
    if every_token or len(spans) == ids.numel():
        return flat
    last_rows = torch.tensor(arrangement.last_rows)
    return [residual[last_rows] for residual in flat]
