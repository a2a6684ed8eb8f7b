"""Edits laid out as tensors for the rows of one forward pass."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from icgeom.causal import Edit, HeadAblation
from icgeom.model._interface import AnyEdit

# Above this rank, a copy of the basis for every row costs more than applying edits one by one.
_STACKED_RANK = 16


class Span(NamedTuple):
    """The flat rows (batch × position) that one prompt or probe has in a pass."""

    edits: Sequence[AnyEdit]
    rows: range
    has_last_token: bool = True


@dataclass(frozen=True)
class Interventions:
    """By layer: the arguments of `apply_patches`, and the heads to zero in the whole batch."""

    patches: dict[int, list[tuple[Any, ...]]] = field(default_factory=dict)
    heads: dict[int, list[int]] = field(default_factory=dict)


def lay_out(spans: Sequence[Span]) -> Interventions:
    """Each span's edits keep their order. Like edits of single rows are stacked, to run as one."""
    groups: dict[tuple[Any, ...], list[tuple[Edit, range]]] = defaultdict(list)
    for number, span in enumerate(spans):
        for step, edit in enumerate(span.edits):
            if isinstance(edit, HeadAblation) or not span.rows:
                continue
            if edit.at == "all" or span.has_last_token:
                rows = span.rows if edit.at == "all" else span.rows[-1:]
                rank = len(edit._offset)
                alone = number if len(rows) > 1 or rank > _STACKED_RANK else -1
                form = (rank, edit._read is None, edit._anchor is None)
                groups[step, alone, edit.layers, form].append((edit, rows))
    patches = defaultdict(list)
    for (_, _, layers, _), members in sorted(groups.items()):
        patch = _stack(members)
        for layer in layers:
            patches[layer].append(patch)
    heads = defaultdict(list)
    for layer, head in sorted(ablated_heads(edit for span in spans for edit in span.edits)):
        heads[layer].append(head)
    return Interventions(dict(patches), dict(heads))


def ablated_heads(edits: Iterable[AnyEdit]) -> frozenset[tuple[int, int]]:
    return frozenset(head for edit in edits if isinstance(edit, HeadAblation) for head in edit.heads)


def everywhere(edits: Iterable[AnyEdit]) -> tuple[AnyEdit, ...]:
    """The edits that reach a probe's prefix too."""
    return tuple(edit for edit in edits if isinstance(edit, HeadAblation) or edit.at == "all")


def untouched_blocks(edits: Iterable[AnyEdit], n_layers: int) -> int:
    """How many leading blocks compute what they would without the edits, which come after a block."""
    counts = [n_layers]
    for edit in edits:
        if isinstance(edit, HeadAblation):
            counts += [layer for layer, _ in edit.heads]
        else:
            counts.append(edit.layers[0] + 1)
    return min(counts)


def _stack(members: list[tuple[Edit, range]]) -> tuple[Any, ...]:
    def stacked(terms: list[Any], *shape: int) -> torch.Tensor | None:
        if terms[0] is None:
            return None
        # With one member there is no leading axis, so that its rows share one matrix product.
        leading = [len(terms)] if len(terms) > 1 else []
        return torch.from_numpy(np.array(terms, dtype=np.float32)).view(*leading, *shape)

    edits = [edit for edit, _ in members]
    rank, width = edits[0]._write.shape
    return (
        torch.tensor([row for _, rows in members for row in rows]),
        stacked([edit._read for edit in edits], rank, width),
        stacked([edit._offset for edit in edits], 1, rank),
        stacked([edit._write for edit in edits], rank, width),
        stacked([edit._anchor for edit in edits], 1, width),
        stacked([edit.strength for edit in edits], 1, 1),
    )
