"""One request's running sums and scores."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float, Int

from icgeom._recordings import Recording
from icgeom.model import _tensors
from icgeom.model._layout import Layout

Unembed = Callable[[Float[torch.Tensor, "row d"]], Float[torch.Tensor, "row token"]]


class Tally:
    """Takes a prompt chunk by chunk, and its lines pass by pass. Everything stays on its device until `finish`."""

    def __init__(self, layout: Layout, unembed: Unembed, n_layers: int, d_model: int, device: torch.device) -> None:
        self.layout, self._unembed = layout, unembed
        self._scored = torch.from_numpy(layout.scored)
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

    def add_scores(self, start: int, final: Float[torch.Tensor, "token d"]) -> None:
        """`final` is the last block's output from token `start` on."""
        inside = torch.nonzero((self._scored >= start) & (self._scored < start + len(final)))[:, 0]
        self._scores[inside] = self._unembed(final[self._scored[inside] - start]).to(self._scores)

    def add_lines(
        self,
        numbers: list[int],
        residuals: Sequence[Float[torch.Tensor, "line d"]],
        final: Float[torch.Tensor, "line d"],
    ) -> None:
        slots = torch.tensor([self.layout.lines[number].slot for number in numbers])
        self._add(residuals, torch.nonzero(slots >= 0)[:, 0], slots[slots >= 0])
        self._finite_lines &= self._norms_of(residuals).isfinite().all(dim=1)
        self._scores[len(self._scored) + torch.tensor(numbers)] = self._unembed(final).to(self._scores)

    def finish(self, dtype: str) -> Recording:
        return self.layout.recording(self._sums, self._norms, self._scores, self._finite_lines, dtype)

    def _add(self, residuals: Sequence[torch.Tensor], rows: torch.Tensor, slots: torch.Tensor) -> None:
        if len(rows):
            rows, slots = rows.to(self._sums.device), slots.to(self._sums.device)
            for sums, layer in zip(self._sums, self.layout.layers, strict=True):
                _tensors.add_to_sums(sums, residuals[layer], rows, slots)

    def _norms_of(self, residuals: Sequence[torch.Tensor]) -> Float[torch.Tensor, "layer row"]:
        return torch.stack([_tensors.norms(residual).to(self._sums.device) for residual in residuals])
