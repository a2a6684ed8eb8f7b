"""One request's running sums and scores, and the recording that they end as."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int

from icgeom.model.layout import Layout
from icgeom.model.recordings import Probed, Recording
from icgeom.model.spelling import Spelling
from icgeom.model.tensors import add_to_sums, screened
from icgeom.model.validate import check_finite
from icgeom.outsized import norm_limits

Unembed = Callable[[Float[torch.Tensor, "row d"], Spelling], Float[torch.Tensor, "row token"]]


class Rows(NamedTuple):
    """Some tokens' activations at every layer, the norms of their residual stream, and the pass's `final`."""

    residuals: Sequence[Float[torch.Tensor, "row d"]]
    norms: Float[torch.Tensor, "row layer"]
    final: Float[torch.Tensor, "row d"]

    def at(self, rows: Int[torch.Tensor, " chosen"]) -> "Rows":
        residuals = [residual[rows.to(residual.device)] for residual in self.residuals]
        return Rows(residuals, self.norms[rows.to(self.norms.device)], self.final[rows.to(self.final.device)])


class _Held(NamedTuple):
    """Row `rows[i]` of `values` is due to `sums`, in the slot that entry `entries[i]` will be given."""

    sums: Float[torch.Tensor, "slot d"]
    values: Float[torch.Tensor, "row d"]
    rows: Int[torch.Tensor, " due"]
    entries: Int[torch.Tensor, " due"]


class Tally:
    """Takes a prompt chunk by chunk, and its lines pass by pass.

    Sums and scores stay on their device until `finish`. Only norms leave it, once a pass, to decide which tokens are
    outsized. An entry is a place in the layout's `rows` while the prompt runs, and then among the lines of a pass.
    """

    def __init__(self, layout: Layout, n_layers: int, d_model: int, device: torch.device | str = "cpu") -> None:
        self.layout = layout
        self._scored = torch.from_numpy(layout.scored)
        self._sums = torch.zeros(len(layout.layers), layout.n_sums, d_model, dtype=torch.float32, device=device)
        self._scores = self._sums.new_zeros(len(layout.scored) + len(layout.lines), len(layout.spelling.tokens))
        self._norms = np.zeros((n_layers, len(layout.request.ids)), dtype=np.float32)
        self._line_norms = np.zeros((n_layers, len(layout.lines)), dtype=np.float32)
        self._held: list[_Held] = []
        self._seen = 0  # Tokens of the prompt.

    def add_norms(self, start: int, norms: Float[np.ndarray, "token layer"]) -> None:
        """Of the residual stream from token `start` on. A chunk's come before its residuals."""
        self._seen = start + len(norms)
        self._norms[:, start : self._seen] = norms.T

    def add_residuals(
        self, tokens: Int[torch.Tensor, " token"], residuals: Sequence[Float[torch.Tensor, "token d"]]
    ) -> None:
        """`tokens` says, in rising order, where in the prompt each row of the residuals lies."""
        layout = self.layout
        entries = torch.nonzero(torch.isin(layout.rows, tokens))[:, 0]
        rows = torch.searchsorted(tokens, layout.rows[entries])
        if (layout.reference >= self._seen).any():  # No word can be judged until all that set the median have come.
            for sums, layer in zip(self._sums, layout.layers, strict=True):
                self.hold(sums, residuals[layer], rows, entries)
            return
        slots = self._word_slots()
        self._release(slots)
        self._add(residuals, rows, slots[entries])

    def add_scores(self, start: int, final: Float[torch.Tensor, "token d"], unembed: Unembed) -> None:
        """`final` is the last block's output from token `start` on."""
        inside = torch.nonzero((self._scored >= start) & (self._scored < start + len(final)))[:, 0]
        self._scores[inside] = unembed(final[self._scored[inside] - start], self.layout.spelling).to(self._scores)

    def add_lines(self, numbers: list[int], last: Rows, unembed: Unembed) -> None:
        """`last` has the last token of each of these lines."""
        scores = unembed(last.final, self.layout.spelling)
        self._scores[len(self._scored) + torch.tensor(numbers)] = scores.to(self._scores)
        self._line_norms[:, numbers] = last.norms.cpu().numpy().T
        slots = self._line_slots(numbers)
        self._release(slots)
        self._add(last.residuals, torch.nonzero(slots >= 0)[:, 0], slots[slots >= 0])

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

    def _add(self, residuals: Sequence[torch.Tensor], rows: torch.Tensor, slots: torch.Tensor) -> None:
        if len(rows):
            rows = rows.to(self._sums.device)
            slots = slots.to(self._sums.device)
            for sums, layer in zip(self._sums, self.layout.layers, strict=True):
                add_to_sums(sums, residuals[layer], rows, slots)

    def _limits(self) -> Float[np.ndarray, " layer"]:
        return norm_limits(self._norms[:, self.layout.reference.numpy()])

    def _word_slots(self) -> Int[torch.Tensor, " entry"]:
        """Where each of the layout's `rows` goes. It is only right for tokens that have come."""
        layout = self.layout
        return screened(layout.slots, layout.spares, self._norms[:, layout.rows.numpy()], self._limits())

    def _line_slots(self, numbers: list[int]) -> Int[torch.Tensor, " line"]:
        """Where the last token of each of these lines goes, or −1 for nowhere."""
        layout = self.layout
        return screened(layout.line_slots[numbers], layout.spares, self._line_norms[:, numbers], self._limits())

    def kept(self) -> Int[np.ndarray, " slot"]:
        """How many tokens have gone to each of the layout's slots, and not to a spare."""
        slots = torch.cat([self._word_slots(), self._line_slots(list(range(len(self.layout.lines))))])
        return np.bincount(slots[slots >= 0].numpy(), minlength=self.layout.n_sums)[: self.layout.n_slots]

    def settle(self, sums: Float[torch.Tensor, "*layer sum d"], kept: Int[np.ndarray, " slot"]) -> torch.Tensor:
        """The sums less the spares, made in place. A cut's class counts as whole, at the mean of the probes kept.

        If all of a class's probes are outsized, it keeps them all: it has no other mean.
        """
        layout = self.layout
        for slot in np.flatnonzero(kept < layout.counts).tolist():
            if slot < layout.ends[0]:
                continue
            if kept[slot]:
                sums[..., slot, :] *= float(layout.counts[slot] / kept[slot])
            else:
                sums[..., slot, :] = sums[..., int(layout.spares[slot]), :]
        return sums[..., : layout.n_slots, :]

    def finish(self, dtype: str) -> Recording:
        layout = self.layout
        request = layout.request
        scores = self._scores.cpu()
        finite = np.isfinite(self._norms).all(axis=1) & np.isfinite(self._line_norms).all(axis=1)
        check_finite(np.asarray(finite), bool(scores.isfinite().all()), dtype)
        ends = np.cumsum([len(request.positions), *(len(cut.probes) for cut in request.cuts)])[:-1]
        probabilities, masses = (np.split(each, ends) for each in layout.spelling.probabilities(scores[layout.places]))
        mass = [each if request.whole_vocabulary else None for each in masses]
        kept = self.kept()
        dropped = layout.counts - kept
        sums = self.settle(self._sums, kept)
        cuts = []
        for number, cut in enumerate(request.cuts, start=1):
            own = slice(layout.ends[number - 1], layout.ends[number])
            means = sums[:, own] / torch.tensor(cut.counts)[:, None].to(sums)
            left_out = np.where(kept[own] > 0, dropped[own], 0)
            cuts.append(Probed(means.cpu().numpy(), probabilities[number], mass[number], left_out))
        in_windows = slice(layout.ends[0])
        axes = {"window": len(request.windows), "label": request.n_classes}
        windows = rearrange(sums[:, in_windows], "layer (window label) d -> window layer label d", **axes)
        return Recording(
            sums=windows.contiguous().cpu().numpy(),
            counts=rearrange(kept[in_windows], "(window label) -> window label", **axes),
            dropped=rearrange(dropped[in_windows], "(window label) -> window label", **axes),
            probabilities=probabilities[0],
            outsized=self._outsized_by_layer(),
            mass=mass[0],
            cuts=tuple(cuts),
        )

    def _outsized_by_layer(self) -> Int[np.ndarray, "window layer"]:
        layout = self.layout
        outsized = (self._norms > self._limits()[:, None])[list(layout.layers)]
        counts = np.zeros((len(layout.words), len(layout.layers)), dtype=np.int64)
        for window, words in enumerate(layout.words):
            counts[window] = outsized[:, layout.request.positions[words]].sum(axis=1)
        return counts
