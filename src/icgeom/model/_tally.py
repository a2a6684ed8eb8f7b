"""One request's running sums and scores, and the recording that they end as."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int

from icgeom._recordings import Probed, Recording
from icgeom.model import _tensors
from icgeom.model._layout import Layout
from icgeom.model._spelling import Spelling
from icgeom.model._validate import check_finite

Unembed = Callable[[Float[torch.Tensor, "row d"], Spelling], Float[torch.Tensor, "row token"]]

_OUTSIZED = 5.0  # Times the window's median norm.


class Tally:
    """Takes a prompt chunk by chunk, and its lines pass by pass. Everything stays on its device until `finish`."""

    def __init__(self, layout: Layout, n_layers: int, d_model: int, device: torch.device | str = "cpu") -> None:
        self.layout, self._scored = layout, torch.from_numpy(layout.scored)
        self._sums = torch.zeros(len(layout.layers), layout.n_slots, d_model, dtype=torch.float32, device=device)
        self._norms = self._sums.new_zeros(n_layers, len(layout.request.ids))
        self._scores = self._sums.new_zeros(len(layout.scored) + len(layout.lines), len(layout.spelling.tokens))
        self._finite_lines = self._sums.new_ones(n_layers, dtype=torch.bool)

    def add_residuals(
        self, tokens: Int[torch.Tensor, " token"], residuals: Sequence[Float[torch.Tensor, "token d"]]
    ) -> None:
        """`tokens` says, in rising order, where in the prompt each row of the residuals lies."""
        inside = torch.isin(self.layout.rows, tokens)
        self._add(residuals, torch.searchsorted(tokens, self.layout.rows[inside]), self.layout.slots[inside])
        self._norms[:, tokens] = self._norms_of(residuals)

    def add_scores(self, start: int, final: Float[torch.Tensor, "token d"], unembed: Unembed) -> None:
        """`final` is the last block's output from token `start` on."""
        inside = torch.nonzero((self._scored >= start) & (self._scored < start + len(final)))[:, 0]
        self._scores[inside] = unembed(final[self._scored[inside] - start], self.layout.spelling).to(self._scores)

    def add_lines(self, numbers: list[int], read: Sequence[Float[torch.Tensor, "line d"]], unembed: Unembed) -> None:
        """`read` has every layer's activations, and then the last block's output."""
        *residuals, final = read
        slots = torch.tensor([self.layout.lines[number].slot for number in numbers])
        self._add(residuals, torch.nonzero(slots >= 0)[:, 0], slots[slots >= 0])
        self._finite_lines &= self._norms_of(residuals).isfinite().all(dim=1)
        self._scores[len(self._scored) + torch.tensor(numbers)] = unembed(final, self.layout.spelling).to(self._scores)

    def _add(self, residuals: Sequence[torch.Tensor], rows: torch.Tensor, slots: torch.Tensor) -> None:
        if len(rows):
            rows, slots = rows.to(self._sums.device), slots.to(self._sums.device)
            for sums, layer in zip(self._sums, self.layout.layers, strict=True):
                _tensors.add_to_sums(sums, residuals[layer], rows, slots)

    def _norms_of(self, residuals: Sequence[torch.Tensor]) -> Float[torch.Tensor, "layer row"]:
        return torch.stack([_tensors.norms(residual).to(self._sums.device) for residual in residuals])

    def finish(self, dtype: str) -> Recording:
        layout, request = self.layout, self.layout.request
        lengths, scores = self._norms.cpu().numpy(), self._scores.cpu()
        finite = np.isfinite(lengths).all(axis=1) & self._finite_lines.cpu().numpy()
        check_finite(finite, bool(scores.isfinite().all()), dtype)
        ends = np.cumsum([len(request.positions), *(len(cut.probes) for cut in request.cuts)])[:-1]
        probabilities, masses = (np.split(each, ends) for each in layout.spelling.probabilities(scores[layout.places]))
        mass = [each if request.whole_vocabulary else None for each in masses]
        cuts = []
        for number, cut in enumerate(request.cuts, start=1):
            own = self._sums[:, layout.ends[number - 1] : layout.ends[number]]
            means = own / torch.tensor(cut.counts)[:, None].to(own)
            cuts.append(Probed(means.cpu().numpy(), probabilities[number], mass[number]))
        axes = {"window": len(request.windows), "label": request.n_classes}
        windows = rearrange(self._sums[:, : layout.ends[0]], "layer (window label) d -> window layer label d", **axes)
        return Recording(
            sums=windows.contiguous().cpu().numpy(),
            counts=rearrange(layout.counts[: layout.ends[0]], "(window label) -> window label", **axes),
            probabilities=probabilities[0],
            outsized=self._outsized(lengths[list(layout.layers)]),
            mass=mass[0],
            cuts=tuple(cuts),
        )

    def _outsized(self, lengths: Float[np.ndarray, "layer token"]) -> Int[np.ndarray, "window layer"]:
        counts = np.zeros((len(self.layout.words), len(lengths)), dtype=np.int64)
        for window, words in enumerate(self.layout.words):
            inside = lengths[:, self.layout.request.positions[words]]
            if inside.size:
                counts[window] = (inside > _OUTSIZED * np.median(inside, axis=1, keepdims=True)).sum(axis=1)
        return counts
