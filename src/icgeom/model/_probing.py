"""Many short continuations of one prefix, by the fastest way that is exact for the model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from icgeom.model._interface import Probe
from icgeom.model._lens import Past
from icgeom.model._patches import Span, everywhere, lay_out, untouched_blocks
from icgeom.model._runner import Runner

# Packed tokens attend over each other too, masked or not, so a longer pack wastes work.
_PACKED_TOKENS = 384
_EXPANDED_CACHE_BYTES = 2**29

# Some probes' numbers, and every block's output at the last token of each.
Answer = tuple[list[int], list[Float[torch.Tensor, "probe d"]]]


def probe_logits(
    runner: Runner,
    prefix: Int[np.ndarray, " token"],
    probes: Sequence[Probe],
    candidates: Int[np.ndarray, " candidate"],
    chunk: int,
) -> tuple[Float[torch.Tensor, "probe candidate"], Bool[np.ndarray, " layer"]]:
    """The candidates' logits after each probe, and which layers stayed finite."""
    logits = torch.empty(len(probes), len(candidates))
    finite = np.ones(runner.n_layers, dtype=bool)
    for numbers, residuals in _answers(runner, prefix, probes, chunk):
        logits[numbers] = runner.logits(residuals[-1], candidates).cpu()
        if not residuals[-1].isfinite().all():
            finite &= [bool(residual.isfinite().all()) for residual in residuals]
    return logits, finite


def _answers(
    runner: Runner, prefix: Int[np.ndarray, " token"], probes: Sequence[Probe], chunk: int
) -> Iterator[Answer]:
    # An edit at all positions changes the prefix, so only probes with the same such edits share one.
    groups: dict[tuple[str, ...], dict[int, Probe]] = defaultdict(dict)
    for number, probe in enumerate(probes):
        groups[tuple(edit.fingerprint for edit in everywhere(probe.edits))][number] = probe
    for group in groups.values():
        length = len(prefix) + max(len(probe.ids) for probe in group.values())
        if not len(prefix) or not runner.can_cache(length):
            yield from _one_by_one(runner, prefix, group, chunk)
            continue
        past = runner.past(prefix, everywhere(next(iter(group.values())).edits), chunk)
        # A packed mask replaces the model's own, which is exact only while no window cuts in.
        if runner.paths.packed and length <= (runner.lens.attention_window or length):
            yield from _packed(runner, past, len(prefix), group, min(chunk, _PACKED_TOKENS))
        else:
            yield from _batched(runner, past, group, chunk)


def _one_by_one(
    runner: Runner, prefix: Int[np.ndarray, " token"], probes: dict[int, Probe], chunk: int
) -> Iterator[Answer]:
    for number, probe in probes.items():
        for _, done in runner.run_in_chunks([(np.concatenate([prefix, probe.ids]), probe.edits)], chunk):
            last = [residual[:, -1].clone() for residual in done.residuals]
        yield [number], last


def _batched(runner: Runner, past: Past, probes: dict[int, Probe], chunk: int) -> Iterator[Answer]:
    """Each probe is a row of a batch, with its own copy of the prefix's keys and values."""
    copy_bytes = sum(keys.nbytes + values.nbytes for keys, values in past)
    # The chunk halves when memory runs out, and takes the batch down with it.
    size = max(1, min(_EXPANDED_CACHE_BYTES // copy_bytes, chunk // 16))
    by_length = defaultdict(list)
    for number, probe in probes.items():
        by_length[len(probe.ids)].append(number)
    for length, numbers in by_length.items():
        for start in range(0, len(numbers), size):
            batch = numbers[start : start + size]
            spans = [
                Span(probes[n].edits, range(row * length, (row + 1) * length)) for row, n in enumerate(batch)
            ]
            ids = torch.tensor([probes[number].ids for number in batch])
            done = runner.run(ids, lay_out(spans), runner.lens.new_cache(len(batch), past))
            yield batch, [residual[:, -1] for residual in done.residuals]


def _packed(
    runner: Runner, past: Past, prefix_length: int, probes: dict[int, Probe], size: int
) -> Iterator[Answer]:
    """Probes lie end to end in one row, and a mask lets each see only the prefix and itself.

    Below its first edit a probe is like any other with its tokens, so those blocks are run once
    for each distinct probe and replayed for the rest.
    """
    # Under an edit at all positions the prefix differs from the start, and little could be shared.
    shareable = runner.paths.replay and not everywhere(next(iter(probes.values())).edits)
    by_ids: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for number, probe in probes.items():
        by_ids[probe.ids].append(number)
    if not shareable or len(by_ids) * 2 > len(probes):
        for pack in _packs([(number, len(probe.ids)) for number, probe in probes.items()], size):
            yield pack, _last_tokens(*_run_pack(runner, past, prefix_length, [probes[n] for n in pack]))
        return
    distinct = list(by_ids)
    for pack in _packs([(index, len(ids)) for index, ids in enumerate(distinct)], size):
        unedited, spans = _run_pack(runner, past, prefix_length, [Probe(distinct[index]) for index in pack])
        rows = {distinct[index]: span.rows for index, span in zip(pack, spans, strict=True)}
        finite = bool(unedited[-1].isfinite().all())  # If not, run every block to find where it starts.
        by_depth = defaultdict(list)
        for ids in rows:
            for number in by_ids[ids]:
                depth = untouched_blocks(probes[number].edits, runner.n_layers) if finite else 0
                by_depth[depth].append((number, len(ids)))
        for depth, members in by_depth.items():
            for numbers in _packs(members, size):
                chosen = [probes[number] for number in numbers]
                source = [row for probe in chosen for row in rows[probe.ids]]
                # Only the last replayed block's output is read, so it stands in for those below.
                replay = [unedited[depth - 1][:, source]] * depth
                yield numbers, _last_tokens(*_run_pack(runner, past, prefix_length, chosen, replay))


def _packs(members: list[tuple[int, int]], size: int) -> Iterator[list[int]]:
    """Splits (number, tokens) pairs into packs of about equal length, each of about `size` at most."""
    total = sum(tokens for _, tokens in members)
    target = total / -(-total // size)
    pack: list[int] = []
    filled = 0
    for number, tokens in members:
        pack.append(number)
        filled += tokens
        if filled >= target:
            yield pack
            pack, filled = [], 0
    if pack:
        yield pack


def _run_pack(
    runner: Runner,
    past: Past,
    prefix_length: int,
    probes: Sequence[Probe],
    replay: Sequence[Float[torch.Tensor, "1 token d"]] = (),
) -> tuple[list[Float[torch.Tensor, "1 token d"]], list[Span]]:
    lengths = torch.tensor([len(probe.ids) for probe in probes])
    starts = lengths.cumsum(0) - lengths
    own_start = starts.repeat_interleave(lengths)
    token = torch.arange(len(own_start))
    hidden = (token[None] < own_start[:, None]) | (token[None] > token[:, None])
    dtype = past[0][0].dtype
    # Additive, because some architectures misread a boolean mask without complaint.
    mask = torch.zeros(len(token), prefix_length + len(token), dtype=dtype, device=runner.device)
    mask[:, prefix_length:].masked_fill_(hidden.to(runner.device), torch.finfo(dtype).min)
    spans = [Span(p.edits, range(s, s + len(p.ids))) for p, s in zip(probes, starts.tolist(), strict=True)]
    done = runner.run(
        torch.tensor([[token_id for probe in probes for token_id in probe.ids]]),
        lay_out(spans),
        runner.lens.new_cache(1, past),
        replay,
        attention_mask=mask[None, None],
        position_ids=(prefix_length + token - own_start)[None].to(runner.device),
    )
    return done.residuals, spans


def _last_tokens(
    residuals: list[Float[torch.Tensor, "1 token d"]], spans: list[Span]
) -> list[Float[torch.Tensor, "probe d"]]:
    ends = [span.rows[-1] for span in spans]
    if len(ends) == residuals[-1].shape[1]:
        return [residual[0] for residual in residuals]
    return [residual[0, ends] for residual in residuals]
