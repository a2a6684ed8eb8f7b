"""The part of `Measurements` that chooses layers. No sample is scored at one that it helped to choose."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom._errors import InputError
from icgeom.analysis._measures import Leading, View
from icgeom.analysis._pooling import CROSSED, Layers, Window
from icgeom.analysis._recorded import _Recorded
from icgeom.analysis._shares import Shares, best_of, possible
from icgeom.analysis._verdicts import LEAST_SAMPLES

LayerChoice = Layers | int | Literal["own"] | None

# If the halves disagree in more of the samples, those that are left are the lucky ones.
_MOST_DISAGREEING = 0.25


class _HeldOut(_Recorded):
    def shares(
        self, condition: str = "task", window: Window = -1, against: str | None = None, *, layers: LayerChoice = None
    ) -> Shares:
        """The share of the variance that lies in the taught graph's shape, and its gain over a control.

        Args:
            condition: What to score.
            window: An index into the task's windows, or `"crossed"` for the crossed probes.
            against: The condition to compare it with. Default: its shuffled control.
            layers: Where to score: an index into the recorded layers, one for each sample, or `"own"` for those
                where earlier samples of this very comparison gained most. Default: the task's `held_out_layers`.

        Returns:
            Each sample's shares by layer, with the held-out `gain`, `task` and `control`.

        Raises:
            ValueError: The two conditions have different numbers of samples, or `layers` were not recorded.
        """
        found = self.once(_HeldOut._shares, condition, window, self._paired(condition, against), False)
        if layers is None:
            found = replace(found, given_layers=self._gain_layers(condition, window))
        elif not (isinstance(layers, str) and layers == "own"):
            found = replace(found, given_layers=self._checked(layers, len(found.kept)))
        return replace(found, obstacle=self._obstacle(found, condition))

    def _checked(self, layers: Layers | int | str, n_samples: int) -> Layers:
        given, n_layers = np.asarray(layers), len(self.entry.layers)
        if (
            given.dtype.kind not in "iu"
            or given.shape not in ((), (n_samples,))
            or not np.isin(given, range(n_layers)).all()
        ):
            raise InputError(
                f'`layers` takes "own", an index from 0 to {n_layers - 1} into the recorded layers, or one such index '
                f"for each of the {n_samples} samples. It got {layers!r}."
            )
        return np.broadcast_to(given, n_samples)

    def _lost_samples(self, shares: Shares, condition: str) -> tuple[int, str]:
        """How many samples have no gain because their halves disagree, and why any has none."""
        graph, lost = self.taught(condition), np.isnan(shares.gains)
        has_enough_words = shares.kept * graph.n_nodes - 1.5 > geometry.chance_share(graph) * (graph.n_nodes - 1)
        disagreeing, lacking = int(np.sum(lost & has_enough_words)), int(np.sum(lost & ~has_enough_words))
        causes = [
            f"in {count} of {len(lost)} samples {cause}"
            for count, cause in (
                (disagreeing, "the word means of the window's two halves barely agree"),
                (lacking, "too many words are missing from the window"),
            )
            if count
        ]
        return disagreeing, f"{' and '.join(causes)}, so they have no gain: {self._more_words}" if causes else ""

    def _obstacle(self, shares: Shares, condition: str) -> str | None:
        if geometry.chance_share(graph := self.taught(condition)) >= 1:
            return f"the shape of {graph.name} spans every arrangement of its nodes, so the share says nothing"
        disagreeing, cause = self._lost_samples(shares, condition)
        is_decisive = shares.n_samples < LEAST_SAMPLES or disagreeing > _MOST_DISAGREEING * len(shares.kept)
        return cause if cause and is_decisive else None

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
            rows.append((possible(own), possible(control), gains[-1].kept.mean()))
        own, control, kept = map(np.array, zip(*rows, strict=True))
        return Shares(own, control, kept)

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
        """For each sample of the condition, the index of a layer that other samples chose for it.

        A control is scored where its condition is, and a variant where the task is.
        """
        if self.entry.halves:
            return self._gain_layers(condition, window)
        return np.resize(self.once(_HeldOut._chosen_by_the_other_half, condition), self.pool(condition).n_samples)

    def _gain_layers(self, condition: str, window: Window) -> Layers:
        own, control, n_samples = self._recorded(condition), self.control_of(condition), self.pool(condition).n_samples
        if own.controls:
            return self._gain_layers(own.controls, window)
        if own.role == "variant":
            layers = self._gain_layers("task", window if self.conditions["task"].crossed else -1)
            return np.append(layers, np.full(n_samples, self.layer_index))[:n_samples]
        chooses = condition == self.judged or (own.role == "order" and self.judged == "task")
        if chooses and self.pool(control).n_samples == n_samples:
            return self.once(_HeldOut._shares, condition, CROSSED if window == CROSSED else -1, control, False).layers
        return np.full(n_samples, self.layer_index)

    def _chosen_by_the_other_half(self, condition: str) -> list[int]:
        return [int(self._fits_by_layer(condition, slice(other, None, 2)).argmax()) for other in (1, 0)]

    def _fits_by_layer(self, condition: str, samples: slice) -> Float[np.ndarray, " layer"]:
        """Format 1 chooses its layers by these."""
        grams = (self.pool(condition).grams(-1, layers, samples) for layers in self._layer_batches)
        view = View(Leading.of(grams, max(self.components)), self.taught(condition), self.components)
        return np.nan_to_num(view.fit, nan=-np.inf)

    def _usual_layers(self, condition: str, window: Window) -> Layers:
        if not self.entry.halves:
            return np.resize(self.held_out_layers()[:2], self.pool(condition).n_samples)
        return self.held_out_layers(condition, window)

    @property
    def where(self) -> str:
        """The layers at which the task is pooled, for a caption."""
        layers = self.held_out_layers()
        if not self.entry.halves or np.ptp(layers) == 0:
            return f"layer {self.entry.layers[layers[0]] if self.entry.halves else self.layer}"
        sample, commonest = "draw" if self.pool().over_draws else "prompt", np.bincount(layers).argmax()
        return f"each {sample} at the layer that earlier ones chose (most often {self.entry.layers[commonest]})"
