"""Probes arranged into forward passes, for either back end."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Int

from icgeom.model._interface import AnyEdit, Probe
from icgeom.model._patches import Span, everywhere

# Packed tokens attend over each other too, masked or not, so a longer pack wastes work.
PACKED_TOKENS = 384
EXPANDED_CACHE_BYTES = 2**29


class Limits(NamedTuple):
    """Lengths past which a shortcut is no longer exact, which a short trial cannot show."""

    attention_window: float = float("inf")  # A packed mask would replace the model's sliding one.
    rescaling: float = float("inf")  # Earlier tokens' positions are encoded anew, so a cache is stale.

    @classmethod
    def of(cls, config: Any) -> "Limits":
        """From a transformers config."""
        spans = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size", "window_size"))
        limits = cls(min((span for span in spans if span), default=float("inf")))
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return limits._replace(rescaling=rope.get("original_max_position_embeddings", 0))
        return limits


class Arrangement(NamedTuple):
    """Probes in one pass. When packed, `hidden[i, j]` says that token i must not see token j."""

    ids: Int[torch.Tensor, "batch token"]
    spans: list[Span]
    hidden: Bool[torch.Tensor, "token token"] | None = None
    offsets: Int[torch.Tensor, "1 token"] | None = None  # Each packed token's place after the prefix.

    @property
    def last_rows(self) -> list[int]:
        return [span.rows[-1] for span in self.spans]


def by_prefix_edits(probes: Sequence[Probe]) -> Iterator[tuple[tuple[AnyEdit, ...], dict[int, Probe]]]:
    """An edit at all positions changes the prefix, so only probes with the same such edits share one."""
    groups: dict[tuple[str, ...], dict[int, Probe]] = defaultdict(dict)
    for number, probe in enumerate(probes):
        groups[tuple(edit.fingerprint for edit in everywhere(probe.edits))][number] = probe
    for group in groups.values():
        yield everywhere(next(iter(group.values())).edits), group


def packs(probes: dict[int, Probe], size: int) -> Iterator[list[int]]:
    """The probes' numbers, in packs of about equal length and about `size` tokens at most."""
    total = sum(len(probe.ids) for probe in probes.values())
    target = total / -(-total // size)
    pack: list[int] = []
    filled = 0
    for number, probe in probes.items():
        pack.append(number)
        filled += len(probe.ids)
        if filled >= target:
            yield pack
            pack, filled = [], 0
    if pack:
        yield pack


def batches(probes: dict[int, Probe], size: int) -> Iterator[list[int]]:
    """The probes' numbers, in batches of equally long probes."""
    by_length = defaultdict(list)
    for number, probe in probes.items():
        by_length[len(probe.ids)].append(number)
    for numbers in by_length.values():
        for start in range(0, len(numbers), size):
            yield numbers[start : start + size]


def packed(probes: Sequence[Probe]) -> Arrangement:
    """End to end in one row, with a mask that lets each see only the prefix and itself."""
    lengths = torch.tensor([len(probe.ids) for probe in probes])
    own_start = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
    token = torch.arange(len(own_start))
    hidden = (token[None] < own_start[:, None]) | (token[None] > token[:, None])
    ids = torch.tensor([[token_id for probe in probes for token_id in probe.ids]])
    return Arrangement(ids, _spans(probes), hidden, (token - own_start)[None])


def batched(probes: Sequence[Probe]) -> Arrangement:
    """One row each, so each needs its own copy of the prefix's keys and values."""
    return Arrangement(torch.tensor([probe.ids for probe in probes]), _spans(probes))


def _spans(probes: Sequence[Probe]) -> list[Span]:
    spans, start = [], 0
    for probe in probes:
        spans.append(Span(probe.edits, range(start, start + len(probe.ids))))
        start += len(probe.ids)
    return spans
