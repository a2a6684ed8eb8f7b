"""Adding up one request's activations as its passes run, and turning the totals into a `Recording`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int

from icgeom.model.info import ModelInfo
from icgeom.model.layout import NO_SLOT, Layout, Scoring
from icgeom.model.requests import Probed, Recording
from icgeom.model.tensors import add_to_sums, screened
from icgeom.model.validate import check_finite
from icgeom.outsized import norm_limits

Unembed = Callable[[Float[torch.Tensor, "row d"], Scoring], Float[torch.Tensor, "row token"]]


class RequestTotals:
    """All that is kept of one request's passes. Either back end fills it in, and `recording` makes the answer.

    Attributes:
        sums: For each of the layout's layers, its slots and their spares.
        scores: After the prompt's scored tokens, and then after each branch.
        prompt_norms, branch_norms: Of the residual stream, at each token of the prompt and the last of each branch.
    """

    def __init__(self, layout: Layout, info: ModelInfo, device: torch.device | str = "cpu") -> None:
        self.layout = layout
        self.sums = torch.zeros(len(layout.layers), layout.n_sums, info.d_model, dtype=torch.float32, device=device)
        self.scores = self.sums.new_zeros(len(layout.scored) + len(layout.branches), len(layout.scoring.tokens))
        self.prompt_norms = np.zeros((info.n_layers, len(layout.prompt.ids)), dtype=np.float32)
        self.branch_norms = np.zeros((info.n_layers, len(layout.branches)), dtype=np.float32)

    def set_branches(
        self, numbers: list[int], scores: Float[torch.Tensor, "branch token"], norms: Float[np.ndarray, "layer branch"]
    ) -> None:
        """Keep what was read at the last token of these branches."""
        rows = len(self.layout.scored) + torch.tensor(numbers)
        self.scores[rows] = scores.to(self.scores)
        self.branch_norms[:, numbers] = norms

    def word_slots(self) -> Int[torch.Tensor, " row"]:
        """Where each of the layout's `rows` goes: to its slot, or to the spare. It needs those tokens' norms."""
        layout = self.layout
        return screened(layout.slots, layout.spares, self.prompt_norms[:, layout.rows.numpy()], self._norm_limits())

    def branch_slots(self, numbers: list[int]) -> Int[torch.Tensor, " branch"]:
        """The same for the last token of each of these branches, or `NO_SLOT`."""
        layout = self.layout
        return screened(layout.branch_slots[numbers], layout.spares, self.branch_norms[:, numbers], self._norm_limits())

    def _norm_limits(self) -> Float[np.ndarray, " layer"]:
        return norm_limits(self.prompt_norms[:, self.layout.reference.numpy()])

    def kept(self) -> Int[np.ndarray, " slot"]:
        """How many tokens have gone to each slot, and not to its spare."""
        layout = self.layout
        every_branch = list(range(len(layout.branches)))
        slots = torch.cat([self.word_slots(), self.branch_slots(every_branch)])
        counts = np.bincount(slots[slots != NO_SLOT].numpy(), minlength=layout.n_sums)
        return counts[: layout.n_slots]

    def without_spares(
        self, sums: Float[torch.Tensor, "*layer sum d"], kept: Int[np.ndarray, " slot"]
    ) -> Float[torch.Tensor, "*layer slot d"]:
        """The slots' final sums, made in place. A cut's class counts as whole, at the mean of the probes kept.

        If all of a class's probes are outsized, it keeps them all: it has no other mean.
        """
        layout = self.layout
        for slot in np.flatnonzero(kept < layout.counts).tolist():
            if slot < layout.window_slots.stop:
                continue
            if kept[slot]:
                sums[..., slot, :] *= float(layout.counts[slot] / kept[slot])
            else:
                sums[..., slot, :] = sums[..., int(layout.spares[slot]), :]
        return sums[..., : layout.n_slots, :]

    def recording(self, dtype: str) -> Recording:
        """The answer to the request. It can be made only once. `dtype` is the model's, for an error's advice."""
        layout = self.layout
        request = layout.request
        scores = self.scores.cpu()
        norms = np.concatenate([self.prompt_norms, self.branch_norms], axis=1)
        check_finite(np.asarray(np.isfinite(norms).all(axis=1)), dtype, finite_logits=bool(scores.isfinite().all()))

        probabilities, masses = layout.scoring.probabilities(scores[layout.score_rows])
        kept = self.kept()
        dropped = layout.counts - kept
        sums = self.without_spares(self.sums, kept)

        words = slice(0, len(request.positions))
        cuts = []
        first_probe = words.stop
        for cut, slots in zip(request.cuts, layout.cut_slots, strict=True):
            probes = slice(first_probe, first_probe + len(cut.probes))
            first_probe = probes.stop
            means = sums[:, slots] / torch.tensor(cut.counts)[:, None].to(sums)
            probed = Probed(
                means=means.cpu().numpy(),
                probabilities=probabilities[probes],
                mass=masses[probes] if request.whole_vocabulary else None,
                dropped=np.where(kept[slots] > 0, dropped[slots], 0),
            )
            cuts.append(probed)

        slots = layout.window_slots
        axes = {"window": len(request.windows), "label": request.n_classes}
        window_sums = rearrange(sums[:, slots], "layer (window label) d -> window layer label d", **axes)
        return Recording(
            sums=window_sums.contiguous().cpu().numpy(),
            counts=rearrange(kept[slots], "(window label) -> window label", **axes),
            dropped=rearrange(dropped[slots], "(window label) -> window label", **axes),
            probabilities=probabilities[words],
            outsized=self._outsized_by_layer(),
            mass=masses[words] if request.whole_vocabulary else None,
            cuts=tuple(cuts),
        )

    def _outsized_by_layer(self) -> Int[np.ndarray, "window layer"]:
        layout = self.layout
        is_outsized = self.prompt_norms > self._norm_limits()[:, None]
        in_read_layers = is_outsized[list(layout.layers)]
        counts = np.zeros((len(layout.window_tokens), len(layout.layers)), dtype=np.int64)
        for window, tokens in enumerate(layout.window_tokens):
            counts[window] = in_read_layers[:, tokens].sum(axis=1)
        return counts


class Rows(NamedTuple):
    """Some tokens' activations at every layer, the norms of their residual stream, and the pass's `final`."""

    activations: Sequence[Float[torch.Tensor, "row d"]]
    norms: Float[torch.Tensor, "row layer"]
    final: Float[torch.Tensor, "row d"]

    def at(self, rows: Int[torch.Tensor, " chosen"]) -> "Rows":
        return Rows(
            activations=[layer[rows.to(layer.device)] for layer in self.activations],
            norms=self.norms[rows.to(self.norms.device)],
            final=self.final[rows.to(self.final.device)],
        )


class _Held(NamedTuple):
    """Row `rows[i]` of `values` is due to `sums`, in the slot that entry `entries[i]` will be given."""

    sums: Float[torch.Tensor, "slot d"]
    values: Float[torch.Tensor, "row d"]
    rows: Int[torch.Tensor, " due"]
    entries: Int[torch.Tensor, " due"]


class Tally:
    """Fills in `totals` from passes that run here: the prompt chunk by chunk, and then the branches pass by pass.

    Sums and scores stay on their device. Only norms leave it, once a pass, to decide which tokens are outsized.
    An entry is something to add up: an index of the layout's `rows`, and later of the branches in a pass.
    """

    def __init__(self, layout: Layout, info: ModelInfo, device: torch.device) -> None:
        self.layout = layout
        self.totals = RequestTotals(layout, info, device)
        self._held: list[_Held] = []

    def add_chunk(
        self,
        start: int,
        tokens: Int[torch.Tensor, " kept"],
        activations: Sequence[Float[torch.Tensor, "kept d"]],
        norms: Float[np.ndarray, "token layer"],
    ) -> None:
        """Take the prompt from token `start` on: the norms of every token, and the activations of some.

        `tokens` says, in rising order, where in the prompt each row of the activations lies.
        """
        layout = self.layout
        end = start + len(norms)
        self.totals.prompt_norms[:, start:end] = norms.T
        entries = indices_where(torch.isin(layout.rows, tokens))
        rows = torch.searchsorted(tokens, layout.rows[entries])
        if (layout.reference >= end).any():  # No word can be judged until all that set the median have come.
            for sums, layer in zip(self.totals.sums, layout.layers, strict=True):
                self.hold(sums, activations[layer], rows, entries)
            return
        slots = self.totals.word_slots()
        self._release(slots)
        self._add(activations, rows, slots[entries])

    def score_chunk(self, start: int, final: Float[torch.Tensor, "token d"], unembed: Unembed) -> None:
        """`final` is the last block's output from token `start` on."""
        scored = torch.from_numpy(self.layout.scored)
        in_chunk = indices_where((scored >= start) & (scored < start + len(final)))
        scores = unembed(final[scored[in_chunk] - start], self.layout.scoring)
        self.totals.scores[in_chunk] = scores.to(self.totals.scores)

    def add_branches(self, numbers: list[int], last_tokens: Rows, unembed: Unembed) -> None:
        scores = unembed(last_tokens.final, self.layout.scoring)
        self.totals.set_branches(numbers, scores, last_tokens.norms.cpu().numpy().T)
        slots = self.totals.branch_slots(numbers)
        self._release(slots)
        averaged = indices_where(slots != NO_SLOT)
        self._add(last_tokens.activations, averaged, slots[averaged])

    def hold(
        self,
        sums: Float[torch.Tensor, "slot d"],
        values: Float[torch.Tensor, "row d"],
        rows: Int[torch.Tensor, " due"],
        entries: Int[torch.Tensor, " due"],
    ) -> None:
        """Keep a copy of these entries' rows, and add them to `sums` once it is known which are outsized."""
        if len(rows):
            distinct, places = rows.unique(return_inverse=True)
            self._held.append(_Held(sums, values[distinct.to(values.device)], places, entries))

    def _release(self, slots: Int[torch.Tensor, " entry"]) -> None:
        for held in self._held:
            add_to_sums(held.sums, held.values, held.rows, slots[held.entries])
        self._held.clear()

    def _add(
        self,
        activations: Sequence[Float[torch.Tensor, "row d"]],
        rows: Int[torch.Tensor, " due"],
        slots: Int[torch.Tensor, " due"],
    ) -> None:
        if not len(rows):
            return
        # Moved once, and not for each layer.
        rows = rows.to(self.totals.sums.device)
        slots = slots.to(self.totals.sums.device)
        for sums, layer in zip(self.totals.sums, self.layout.layers, strict=True):
            add_to_sums(sums, activations[layer], rows, slots)


def indices_where(is_chosen: torch.Tensor) -> Int[torch.Tensor, " chosen"]:
    return torch.nonzero(is_chosen)[:, 0]
