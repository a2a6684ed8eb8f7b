"""The part of `Measurements` that chooses layers. No sample is scored at one that it helped to choose."""

from functools import cached_property

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis._measures import (
    Leading,
    View,
)
from icgeom.analysis._pooling import CROSSED, Layers, Window
from icgeom.analysis._recorded import _Recorded
from icgeom.analysis._shares import Shares, best_of, chosen_earlier_of_any


class _HeldOut(_Recorded):
    def shares(self, condition: str = "task", window: Window = -1, against: str | None = None) -> Shares:
        """The share of the variance that lies in the taught graph's shape, and its gain over a control.

        Args:
            condition: What to score.
            window: An index into the task's windows, or `"crossed"` for the crossed probes.
            against: The condition to compare it with. Default: its shuffled control.

        Returns:
            Each sample's shares by layer, with the held-out `gain`, `task` and `control`.

        Raises:
            ValueError: The two conditions have different numbers of samples, so they do not pair.
        """
        return self.once(_HeldOut._shares, condition, window, self._paired(condition, against), False)

    def _eigenspace_shares(self, condition: str) -> Shares:
        return self.once(_HeldOut._shares, condition, -1, self.control_of(condition), True)

    def _shares(self, condition: str, window: Window, other: str, by_eigenspace: bool) -> Shares:
        def gain(sample: int, layers: slice) -> geometry.ShareGain:
            (own, halves), (control, _) = (self._totals(name, sample, window, layers).points for name in names)
            return geometry.share_gain(own, control, graph, halves=halves, by_eigenspace=by_eigenspace, strict=False)

        rows, names, graph = [], (condition, other), self.taught(condition)
        for sample in range(self.pool(condition).n_samples):
            gains = [gain(sample, layers) for layers in self._layer_batches]
            own, control = (np.concatenate([getattr(each, side) for each in gains]) for side in ("task", "control"))
            rows.append((own, control, gains[-1].kept.mean()))
        return Shares(*map(np.array, zip(*rows, strict=True)))

    @cached_property
    def _layer_merits(self) -> Float[np.ndarray, " layer"]:
        """How much teaching does at each layer, on all samples. Against a prior, in whichever eigenspace."""
        if not self.entry.halves:
            return self._fits_by_layer("task", slice(None))
        shares = self.shares() if self.judged == "task" else self._eigenspace_shares(self.judged)
        gains = np.ma.masked_invalid(shares.gains_by_layer).mean(axis=0)
        return gains.reshape(len(gains), -1).max(axis=1).filled(-np.inf)

    @property
    def layer(self) -> int | None:
        """The layer with the best gain on all samples, or None if none has one."""
        return self.entry.layers[self.layer_index] if np.isfinite(self._layer_merits).any() else None

    @property
    def layer_index(self) -> int:
        """Where `layer` stands among the recorded layers."""
        return int(best_of(self._layer_merits))

    def held_out_layers(self, condition: str = "task", window: Window = -1) -> Layers:
        """For each sample of the condition, the index of a layer that other samples chose for it."""
        pool = self.pool(condition)
        if not self.entry.halves:
            return np.resize(self.once(_HeldOut._chosen_by_the_other_half, condition), pool.n_samples)
        is_paired = self.pool(self.control_of(condition)).n_samples == pool.n_samples
        if self.judged == "task" and is_paired and self.conditions[condition].role != "example":
            return self.shares(condition, window).layers
        if condition == self.judged:
            return chosen_earlier_of_any(self._eigenspace_shares(condition).gains_by_layer)[0]
        return np.full(pool.n_samples, self.layer_index)

    def _chosen_by_the_other_half(self, condition: str) -> list[int]:
        return [int(self._fits_by_layer(condition, slice(other, None, 2)).argmax()) for other in (1, 0)]

    def _fits_by_layer(self, condition: str, samples: slice) -> Float[np.ndarray, " layer"]:
        """Format 1 chooses its layers by these."""
        grams = (self.pool(condition).grams(-1, layers, samples) for layers in self._layer_batches)
        view = View(Leading.of(grams, max(self.components)), self.taught(condition), self.components)
        return np.nan_to_num(view.fit, nan=-np.inf)

    def _usual_layers(self, condition: str, window: Window) -> Layers:
        """A control is scored where its condition is, and a variant where the task is."""
        own, n_samples = self._recorded(condition), self.pool(condition).n_samples
        if not self.entry.halves:
            return np.resize(self.held_out_layers()[:2], n_samples)
        if own.controls:
            return self._usual_layers(own.controls, window)
        follows_task = own.role == "variant" and n_samples == self.pool().n_samples
        return self.held_out_layers("task" if follows_task else condition, CROSSED if window == CROSSED else -1)

    @property
    def where(self) -> str:
        """The layers at which the task is pooled, for a caption."""
        layers = self.held_out_layers()
        if not self.entry.halves or np.ptp(layers) == 0:
            return f"layer {self.entry.layers[layers[0]] if self.entry.halves else self.layer}"
        sample, commonest = "draw" if self.pool().over_draws else "prompt", np.bincount(layers).argmax()
        return f"each {sample} at the layer that earlier ones chose (most often {self.entry.layers[commonest]})"
