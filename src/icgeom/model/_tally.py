"""One request's running sums, and the recording that they end as."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int

from icgeom.model import _tensors
from icgeom.model._interface import Recording, Request
from icgeom.model._validate import check_finite

_OUTSIZED = 5.0  # Times the window's median norm.


class Layout:
    """Which token is added to which of a request's window × class sums."""

    def __init__(self, request: Request, n_layers: int) -> None:
        self.request = request
        self.layers = tuple(range(n_layers)) if request.layers is None else request.layers
        self.n_slots = len(request.windows) * request.n_classes
        self._words = [start + np.flatnonzero(request.labels[start:end] >= 0) for start, end in request.windows]
        words = np.concatenate([np.empty(0, dtype=np.int64), *self._words])
        windows = np.repeat(np.arange(len(self._words)), [len(chosen) for chosen in self._words])
        self.rows = torch.from_numpy(request.positions[words])
        self.slots = torch.from_numpy(windows * request.n_classes + request.labels[words])

    def recording(
        self,
        sums: Float[torch.Tensor, "layer slot d"],
        norms: Float[torch.Tensor, "every_layer token"],
        logits: Float[torch.Tensor, "word candidate"],
        dtype: str,
    ) -> Recording:
        request, lengths, logits = self.request, norms.cpu().numpy(), logits.cpu()
        check_finite(np.isfinite(lengths).all(axis=1), bool(logits.isfinite().all()), dtype)
        axes = {"window": len(request.windows), "label": request.n_classes}
        counts = np.bincount(self.slots.numpy(), minlength=self.n_slots)
        return Recording(
            sums=rearrange(sums, "layer (window label) d -> window layer label d", **axes).contiguous().cpu().numpy(),
            counts=rearrange(counts, "(window label) -> window label", **axes),
            probabilities=logits.float().softmax(dim=-1).numpy(),
            outsized=self._outsized(lengths[list(self.layers)]),
        )

    def _outsized(self, lengths: Float[np.ndarray, "layer token"]) -> Int[np.ndarray, "window layer"]:
        counts = np.zeros((len(self._words), len(self.layers)), dtype=np.int64)
        for window, words in enumerate(self._words):
            inside = lengths[:, self.request.positions[words]]
            if inside.size:
                counts[window] = (inside > _OUTSIZED * np.median(inside, axis=1, keepdims=True)).sum(axis=1)
        return counts


class Tally:
    """Takes a prompt's residuals chunk by chunk. Everything stays on its device until `finish`."""

    def __init__(self, request: Request, n_layers: int) -> None:
        self.request, self._layout = request, Layout(request, n_layers)
        self._sums: Float[torch.Tensor, "layer slot d"] | None = None
        self._tokens: list[torch.Tensor] = []
        self._norms: list[torch.Tensor] = []
        self._words: list[torch.Tensor] = []
        self._logits: list[torch.Tensor] = []
        self._positions = torch.tensor(request.positions)

    @property
    def averaged_tokens(self) -> Int[np.ndarray, " token"]:
        return self._layout.rows.numpy()

    def add_residuals(
        self, tokens: Int[torch.Tensor, " token"], residuals: Sequence[Float[torch.Tensor, "token d"]]
    ) -> None:
        """`tokens` says, in rising order, where in the prompt each row of the residuals lies."""
        layout, device = self._layout, residuals[-1].device
        inside = torch.isin(layout.rows, tokens)
        rows, slots = torch.searchsorted(tokens, layout.rows[inside]).to(device), layout.slots[inside].to(device)
        if self._sums is None:
            shape = (len(layout.layers), layout.n_slots, residuals[-1].shape[-1])
            self._sums = torch.zeros(shape, dtype=torch.float32, device=device)
        for sums, layer in zip(self._sums, layout.layers, strict=True):
            _tensors.add_to_sums(sums, residuals[layer], rows, slots)
        self._norms.append(torch.stack([_tensors.norms(residual).to(device) for residual in residuals]))
        self._tokens.append(tokens)

    def add_logits(
        self, start: int, final: Float[torch.Tensor, "token d"], unembed: Callable[[torch.Tensor], torch.Tensor]
    ) -> None:
        """`final` is the last block's output from token `start` on."""
        words = torch.nonzero((self._positions >= start) & (self._positions < start + len(final)))[:, 0]
        self._words.append(words)
        self._logits.append(unembed(final[self._positions[words] - start]))

    def finish(self, dtype: str) -> Recording:
        assert self._sums is not None, "every prompt has a token"
        logits = torch.cat(self._logits).cpu()[torch.cat(self._words).argsort()]
        norms = torch.zeros(len(self._norms[0]), len(self._layout.request.ids))
        norms[:, torch.cat(self._tokens)] = torch.cat(self._norms, dim=1).cpu()
        return self._layout.recording(self._sums, norms, logits, dtype)
