"""A condition beside its control by any metric, and what must be known of the metric: its range and direction."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.claims import MARGIN, UNIT_RANGE, Bounds, Claim, Estimate, Requirement
from icgeom.geometry.scorers import direction, function_and_options
from icgeom.graphs import Graph
from icgeom.views import scores_of

Metric = Callable[[Float[np.ndarray, "node dimension"], Graph], float]

_RANGES: dict[Callable[..., object], tuple[float, float]] = {
    geometry.procrustes_fit: UNIT_RANGE,
    geometry.share: UNIT_RANGE,
    geometry.edge_recovery: UNIT_RANGE,
    geometry.neighbor_distance_correlation: (-1.0, 1.0),
    geometry.neighbor_distance_ratio: (0.0, np.inf),
    geometry.dirichlet_energy: (0.0, np.inf),
    geometry.held_out_decoding: (-np.inf, 1.0),
}
_SCRAMBLES = 20
_WHICH_WAY = (
    "its metric is lower on the graph's own shape than on a scrambled one, so say which way is better: "
    "give `claim` the argument `higher_is_better`"
)


def range_of(metric: Metric) -> Bounds:
    """The least and greatest value of a built-in metric. None for a user's own."""
    function, _ = function_and_options(metric)
    return next((bounds for known, bounds in _RANGES.items() if known is function), None)


@dataclass(frozen=True)
class MetricOnGraph:
    """A metric, with the graph against which it scores."""

    metric: Metric
    graph: Graph

    def higher_is_better(self) -> bool | None:
        """None if only its author can tell: a user's metric that falls as the words take the graph's shape."""
        if direction(self.metric, None) < 0:
            return False
        return None if self._is_low_on_the_shape() else True

    def _is_low_on_the_shape(self) -> bool:
        """Whether the graph's own layout scores below nine in ten scrambles of it."""
        n_nodes = self.graph.n_nodes
        shape = geometry.gram(self.graph.positions)
        # Real means have every dimension, and a metric may count on that.
        identities = geometry.gram(np.eye(n_nodes))
        points = scores_of(shape + 0.1 * identities)
        rng = np.random.default_rng(0)
        own = self.metric(points, self.graph)
        scrambled = np.array([self.metric(rng.permutation(points), self.graph) for _ in range(_SCRAMBLES)])
        is_higher = (scrambled > own) & ~np.isclose(scrambled, own)
        return bool(is_higher.mean() >= 0.9)


@dataclass(frozen=True)
class Comparison:
    """A held-out measure beside its control, as `Measurements.compare` gives it.

    Attributes:
        value: The measure of the condition.
        control: The measure of what it is compared with.
        difference: `value` − `control`, paired by sample.
        control_label: What it is compared with, in words.
        n_samples: How many independent samples had a value.
        obstacle: Why no claim can rest on it, if so.
    """

    value: Estimate
    control: Estimate
    difference: Estimate
    control_label: str
    n_samples: int
    obstacle: str | None = None
    _scored_by: MetricOnGraph | None = field(default=None, repr=False, compare=False)

    def claim(
        self,
        id: str,
        text: str,
        measure: str,
        *,
        bar: float = MARGIN,
        figure: str = "",
        otherwise: str = "",
        higher_is_better: bool | None = None,
    ) -> Claim:
        """The `Claim` that the value is better than its control's by more than `bar`.

        `id`, `text`, `measure` and `figure` are its fields, and `otherwise` says what it means if the claim fails.

        `higher_is_better` is known for the metrics of `geometry`. For your own it is taken to be true, unless the
        metric is lower on the graph's own shape than on a scrambled one. The claim is then open until you say.
        """
        if higher_is_better is None:
            higher_is_better = self._scored_by.higher_is_better() if self._scored_by else True
        if higher_is_better:
            rule = Requirement(f"{measure} minus its control's", self.difference, bar, otherwise)
        else:
            fall = Estimate(-self.difference.value, -self.difference.high, -self.difference.low)
            rule = Requirement(f"fall in {measure} from its control's", fall, bar, otherwise)
        return Claim(
            id=id,
            text=text,
            figure=figure,
            measure=measure,
            value=self.value,
            control_label=self.control_label,
            control=self.control.value,
            requirements=(rule,),
            n_samples=self.n_samples,
            obstacle=self.obstacle or (_WHICH_WAY if higher_is_better is None else None),
        )
