"""Edits laid out as tensors for the rows of one forward pass."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int

from icgeom.causal import Edit, HeadAblation
from icgeom.model.requests import AnyEdit, everywhere

# Past these, a copy of the basis for every row costs more than applying edits one by one.
_STACKED_RANK = 16
_STACKED_ROWS = 32


class Span(NamedTuple):
    """Edits, in order, of some flat rows (batch × position) of a pass."""

    edits: Sequence[AnyEdit]
    rows: Sequence[int]


class Text(NamedTuple):
    """Tokens and their edits. A token in `local` gets the edits listed there, and any other those of `everywhere`."""

    ids: Int[np.ndarray, " token"]
    everywhere: tuple[AnyEdit, ...]
    local: dict[int, tuple[AnyEdit, ...]]

    @classmethod
    def of(cls, ids: Int[np.ndarray, " token"], edits: Sequence[AnyEdit] = ()) -> "Text":
        shared = everywhere(edits)
        return cls(ids, shared, {len(ids) - 1: tuple(edits)} if len(edits) > len(shared) else {})

    def spans(self, start: int, width: int, first_row: int = 0) -> list[Span]:
        """For a pass that holds up to `width` tokens from `start` on."""
        tokens, shift = range(start, min(start + width, len(self.ids))), first_row - start
        rest = [token + shift for token in tokens if token not in self.local] if self.everywhere else []
        local = [Span(edits, [token + shift]) for token, edits in self.local.items() if token in tokens]
        return [Span(self.everywhere, rest), *local]


@dataclass(frozen=True)
class Interventions:
    """By site and layer the arguments of `apply_patches`, and by layer and head its output in the whole batch."""

    patches: dict[tuple[str, int], list[tuple[Any, ...]]] = field(default_factory=dict)
    heads: dict[int, dict[int, tuple[float, ...]]] = field(default_factory=dict)


def lay_out(spans: Sequence[Span]) -> Interventions:
    """Each row's edits keep their order. Like edits of a few rows are stacked, to run as one."""
    rows_of: dict[tuple[int, Edit], list[int]] = defaultdict(list)
    for span in spans:
        for step, edit in enumerate(span.edits):
            if isinstance(edit, Edit) and span.rows:
                rows_of[step, edit] += span.rows
    groups: dict[tuple[Any, ...], list[tuple[Edit, list[int]]]] = defaultdict(list)
    for number, ((step, edit), rows) in enumerate(rows_of.items()):
        rank = len(edit._offset)
        alone = number if len(rows) > _STACKED_ROWS or rank > _STACKED_RANK else -1
        form = (rank, edit._read is None, edit._anchor is None)
        groups[step, alone, edit.site, edit.layers, form].append((edit, rows))
    patches = defaultdict(list)
    for (_, _, site, layers, _), members in sorted(groups.items()):
        patch = _stack(members)
        for layer in layers:
            patches[site, layer].append(patch)
    heads: dict[int, dict[int, tuple[float, ...]]] = defaultdict(dict)
    for (layer, head), output in ablated_heads(edit for span in spans for edit in span.edits).items():
        heads[layer][head] = output
    return Interventions(dict(patches), dict(heads))


def ablated_heads(edits: Iterable[AnyEdit]) -> dict[tuple[int, int], tuple[float, ...]]:
    """Each head's new output. A single zero stands for all of its dimensions."""
    ablations = (edit for edit in edits if isinstance(edit, HeadAblation))
    return {head: edit.means[at] if edit.means else (0.0,) for edit in ablations for at, head in enumerate(edit.heads)}


def local_edits(shared: tuple[AnyEdit, ...], own: tuple[AnyEdit, ...]) -> tuple[AnyEdit, ...]:
    """All that a probe's last token gets, or nothing if it gets no more than every token does."""
    named = everywhere(own)
    return () if len(own) == len(named) else own if named else shared + own


def untouched_blocks(edits: Iterable[AnyEdit], n_layers: int) -> int:
    """How many leading blocks compute what they would without the edits. One at resid_post comes after its block."""
    counts = [n_layers]
    for edit in edits:
        if isinstance(edit, HeadAblation):
            counts += [layer for layer, _ in edit.heads]
        else:
            counts.append(edit.layers[0] + (edit.site == "resid_post"))
    return min(counts)


def _stack(members: list[tuple[Edit, list[int]]]) -> tuple[Any, ...]:
    def stacked(terms: list[Any], *shape: int) -> torch.Tensor | None:
        if terms[0] is None:
            return None
        # With one member there is no leading axis, so that its rows share one matrix product.
        leading = [len(terms)] if len(terms) > 1 else []
        return torch.from_numpy(np.array(terms, dtype=np.float32)).view(*leading, *shape)

    edits = [edit for edit, rows in members for _ in rows] if len(members) > 1 else [members[0][0]]
    rank, width = edits[0]._write.shape
    return (
        torch.tensor([row for _, rows in members for row in rows]),
        stacked([edit._read for edit in edits], rank, width),
        stacked([edit._offset for edit in edits], 1, rank),
        stacked([edit._write for edit in edits], rank, width),
        stacked([edit._anchor for edit in edits], 1, width),
        stacked([edit.strength for edit in edits], 1, 1),
    )
