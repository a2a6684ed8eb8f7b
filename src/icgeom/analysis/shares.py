"""Each sample's share beside its control's, at a layer that it had no part in choosing."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icgeom import geometry
from icgeom.analysis.estimates import UNIT_RANGE, Bounds, Estimate
from icgeom.analysis.metrics import range_of_differences
from icgeom.analysis.pooling import where_halves_agree
from icgeom.claims import LEAST_SAMPLES
from icgeom.graphs import Graph

# A share is a part of a whole. One that lies this far outside 0 to 1 is only the noise of its denominator.
_FARTHEST_OUTSIDE = 0.1
# If the halves disagree in more of the samples, those that are left are the lucky ones.
_MOST_DISAGREEING = 0.25


def possible(shares: Float[np.ndarray, "*batch"]) -> Float[np.ndarray, "*batch"]:
    return np.where(np.abs(shares - 0.5) <= 0.5 + _FARTHEST_OUTSIDE, shares, np.nan)


def best_of(merits: Float[np.ndarray, "*batch choice"]) -> Any:
    """The last of equals. They are rounded, so that the last bits of a sum do not decide."""
    return merits.shape[-1] - 1 - merits[..., ::-1].round(9).argmax(axis=-1)


def chosen_earlier(merits: Float[np.ndarray, "sample choice"]) -> Int[np.ndarray, " sample"]:
    """For each sample, the choice (a layer, say) whose `merits` are best on the samples before it.

    The first sample gets the last choice. If all the other samples chose, the scores would depend on each other, and
    a t interval would be too narrow.

    Example:
        >>> chosen_earlier(np.array([[0.9, 0.1], [0.8, 0.2], [0.0, 0.3]])).tolist()
        [1, 0, 0]
    """
    counts = np.isfinite(merits).cumsum(axis=0)
    so_far = np.where(counts > 0, np.nancumsum(merits, axis=0) / np.maximum(counts, 1), -np.inf)
    return np.append(merits.shape[1] - 1, best_of(so_far[:-1]))


@dataclass(frozen=True)
class Shares:
    """Each sample's share of the variance in a graph's shape, as `Measurements.shares` gives it.

    Attributes:
        task_by_layer: The condition's share, [sample, layer]. NaN where it cannot be known.
        control_by_layer: Its control's, on the same nodes.
        kept: The fraction of the nodes that each sample has in both halves of both.
        given_layers: Each sample's layer, as an index. None lets these gains choose.
        obstacle: Why no claim can rest on the gain, if so.
        bounds: The range to which the intervals of `task` and `control` are cut, if the measure has one.
    """

    task_by_layer: Float[np.ndarray, "sample layer ..."]
    control_by_layer: Float[np.ndarray, "sample layer ..."]
    kept: Float[np.ndarray, " sample"]
    given_layers: Int[np.ndarray, " sample"] | None = None
    obstacle: str | None = None
    bounds: Bounds = None

    @classmethod
    def from_halves(
        cls,
        means: Iterable[Float[np.ndarray, "layer half node d_model"]],
        control: Iterable[Float[np.ndarray, "layer half node d_model"]],
        graph: Graph,
        remedy: str = "average more words",
    ) -> "Shares":
        """The shares of `graph` in each sample's `means` and `control`, both [layer, half, node, d_model].

        As in `Measurements.shares`, halves that barely agree give no share. If that leaves too little to judge, the
        `obstacle` says so, and ends in the `remedy`.
        """
        own_shares, control_shares, kept = [], [], []
        for own, shuffled in zip(means, control, strict=True):
            points = where_halves_agree(own), where_halves_agree(shuffled)
            gain = geometry.share_gain(*points, graph, halves=True, strict=False)
            own_shares.append(gain.task)
            control_shares.append(gain.control)
            kept.append(gain.kept.mean())
        found = cls(possible(np.array(own_shares)), possible(np.array(control_shares)), np.array(kept))
        cause, is_decisive = lost_samples(found, graph, remedy)
        return replace(found, obstacle=cause if is_decisive else None, bounds=UNIT_RANGE)

    @property
    def gains_by_layer(self) -> Float[np.ndarray, "sample layer ..."]:
        """The condition's share minus its control's."""
        return self.task_by_layer - self.control_by_layer

    @property
    def layers(self) -> Int[np.ndarray, " sample"]:
        """For each sample, the index of the layer at which it is scored."""
        return chosen_earlier(self.gains_by_layer) if self.given_layers is None else self.given_layers

    def at(self, by_layer: Float[np.ndarray, "sample layer"]) -> Float[np.ndarray, " sample"]:
        """Each sample's entry of `by_layer` at its own one of `layers`."""
        return by_layer[np.arange(len(by_layer)), self.layers]

    @property
    def gains(self) -> Float[np.ndarray, " sample"]:
        """Each sample's held-out gain."""
        return self.at(self.gains_by_layer)

    @property
    def n_samples(self) -> int:
        """How many samples have a gain."""
        return int(np.isfinite(self.gains).sum())

    @property
    def gain(self) -> Estimate:
        """The held-out gain."""
        return Estimate.of(self.gains, range_of_differences(self.bounds))

    @property
    def task(self) -> Estimate:
        """The condition's held-out share."""
        return Estimate.of(np.where(np.isfinite(self.gains), self.at(self.task_by_layer), np.nan), self.bounds)

    @property
    def control(self) -> Estimate:
        """The control's share, at the same layers."""
        return Estimate.of(np.where(np.isfinite(self.gains), self.at(self.control_by_layer), np.nan), self.bounds)


def lost_samples(shares: Shares, graph: Graph, advice: str) -> tuple[str, bool]:
    """Why some samples have no gain, if any has none, and whether that leaves too little to judge."""
    if (chance := geometry.chance_share(graph)) >= 1:
        return "this graph's shape spans every arrangement of its nodes, so the share says nothing", True
    lost, has_enough_words = np.isnan(shares.gains), shares.kept * graph.n_nodes - 1.5 > chance * (graph.n_nodes - 1)
    disagreeing, lacking = np.sum(lost & has_enough_words), np.sum(lost & ~has_enough_words)
    causes = [
        f"in {count} of {len(lost)} samples {cause}"
        for count, cause in (
            (disagreeing, "the two halves of the word means barely agree"),
            (lacking, "too many words are missing from the window"),
        )
        if count
    ]
    if not causes:
        return "", False
    is_decisive = shares.n_samples < LEAST_SAMPLES or disagreeing > _MOST_DISAGREEING * len(lost)
    return f"{' and '.join(causes)}, so they have no gain: {advice}", is_decisive
