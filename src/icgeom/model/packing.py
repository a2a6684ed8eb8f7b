"""Short continuations of a prompt, arranged into forward passes for either back end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Int

from icgeom.model.patches import Span, Text
from icgeom.model.requests import AnyEdit

EXPANDED_CACHE_BYTES = 2**29

Token = tuple[int, tuple[int, ...]]  # Where a line leaves the prompt, and its ids up to this one.


def pack_size(device: torch.device) -> int:
    """Packed tokens attend over each other too, masked or not. But a GPU idles through a short pass."""
    return 2048 if device.type == "cuda" else 384


class Limits(NamedTuple):
    """Lengths past which a shortcut is no longer exact, which a short trial cannot show."""

    attention_window: float = float("inf")  # A packed mask would replace the model's sliding one.
    rescaling: float = float("inf")  # Earlier tokens' positions are encoded anew, so a cache is stale.

    @classmethod
    def of(cls, config: Any) -> "Limits":
        """From a transformers config."""
        spans = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size"))
        limits = cls(min((span for span in spans if span), default=float("inf")))
        if getattr(config, "window_size", None):  # GPT-Neo's window counts a pass's rows, and a pack adds many.
            limits = cls(0)
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return limits._replace(rescaling=rope.get("original_max_position_embeddings", 0))
        return limits


class Line(NamedTuple):
    """Tokens that follow the prompt's first `at`, read at the last of them and added to sum `slot`, if any.

    Token number `edited` gets `edits`, if there are any, in place of those that every token gets.
    """

    at: int
    ids: tuple[int, ...]
    edits: tuple[AnyEdit, ...] = ()
    edited: int = 0
    slot: int = -1

    def after(self, prompt: Text) -> Text:
        local = {token: edits for token, edits in prompt.local.items() if token < self.at}
        local |= {self.at + self.edited: self.edits} if self.edits else {}
        return Text(np.concatenate([prompt.ids[: self.at], self.ids]), prompt.everywhere, local)


class Packing(NamedTuple):
    """The arguments of `packed_keywords`. `hidden[i, j]` says that token i must not see token j."""

    hidden: Bool[torch.Tensor, "token token"]
    at: Int[torch.Tensor, " token"]
    positions: Int[torch.Tensor, " token"]


class Arrangement(NamedTuple):
    """Some lines in one pass, after the prompt's first `at` tokens. Line `numbers[i]` ends in `last_rows[i]`."""

    numbers: list[int]
    last_rows: list[int]
    at: int
    ids: Int[torch.Tensor, "batch token"]
    spans: list[Span]
    packing: Packing | None = None
    tokens: Sequence[Token] = ()


def longest(lines: Iterable[Line]) -> int:
    return max(line.at + len(line.ids) for line in lines)


def packs(lines: dict[int, Line], size: int, everywhere: tuple[AnyEdit, ...] = ()) -> Iterator[Arrangement]:
    """Trees of about `size` tokens at most, and of about equal size."""
    ordered = sorted(lines, key=lambda number: lines[number][:2])
    whole = _Tree()
    for number in ordered:
        whole.add(number, lines[number])
    target, tree = len(whole.tokens) / ceil(len(whole.tokens) / size), _Tree()
    for number in ordered:
        tree.add(number, lines[number])
        if len(tree.tokens) > target or number == ordered[-1]:
            yield tree.arranged(everywhere)
            tree = _Tree()


def batches(lines: dict[int, Line], size: int, everywhere: tuple[AnyEdit, ...]) -> Iterator[Arrangement]:
    """One row each, so each needs its own copy of the prompt's keys and values."""
    alike = defaultdict(list)
    for number, line in lines.items():
        alike[line.at, len(line.ids)].append(number)
    for (at, width), members in alike.items():
        for start in range(0, len(members), size):
            numbers = members[start : start + size]
            texts = [lines[number]._replace(at=0).after(Text(np.empty(0, int), everywhere, {})) for number in numbers]
            spans = [span for row, text in enumerate(texts) for span in text.spans(0, width, row * width)]
            ids = torch.tensor([lines[number].ids for number in numbers])
            yield Arrangement(numbers, list(range(width - 1, ids.numel(), width)), at, ids, spans)


class _Tree:
    """Lines in one row. Those that start alike share those tokens, and each sees only its own and the prompt's."""

    def __init__(self) -> None:
        self.tokens: list[Token] = []
        self._rows: dict[tuple[int, Token, tuple[AnyEdit, ...]], int] = {}  # By parent's row, token and edits.
        self._last_rows: dict[int, int] = {}

    def add(self, number: int, line: Line) -> None:
        row = -1
        for depth in range(len(line.ids)):
            token = (line.at, line.ids[: depth + 1])
            row = self._rows.setdefault((row, token, line.edits if depth == line.edited else ()), len(self._rows))
            if row == len(self.tokens):
                self.tokens.append(token)
        self._last_rows[number] = row

    def arranged(self, everywhere: tuple[AnyEdit, ...]) -> Arrangement:
        seen, spans = np.eye(len(self.tokens), dtype=bool), []
        for (parent, _, edits), row in self._rows.items():
            if parent >= 0:
                seen[row] |= seen[parent]
            spans.append(Span(edits or everywhere, [row]))
        at, depths, ids = torch.tensor([(at, len(ids) - 1, ids[-1]) for at, ids in self.tokens]).T.contiguous()
        packing = Packing(torch.from_numpy(~seen), at, at + depths)
        numbers, last_rows = list(self._last_rows), list(self._last_rows.values())
        return Arrangement(numbers, last_rows, int(at.max()), ids[None], spans, packing, self.tokens)
