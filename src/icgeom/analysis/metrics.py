"""What a comparison must know of a metric: the range of its values, and which end of it is better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis.estimates import UNIT_RANGE, Bounds
from icgeom.geometry.scorers import _unwrap, direction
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


def range_of(metric: Metric) -> Bounds:
    """The least and greatest value of a built-in metric. None for a user's own."""
    function, _ = _unwrap(metric)
    return next((bounds for known, bounds in _RANGES.items() if known is function), None)


def range_of_differences(bounds: Bounds) -> Bounds:
    """Where the difference of two values within `bounds` can lie."""
    if bounds is None:
        return None
    width = bounds[1] - bounds[0]
    return -width, width


@dataclass(frozen=True)
class MetricOnGraph:
    """A metric, with the graph against which it scores."""

    metric: Metric
    graph: Graph

    def higher_is_better(self) -> bool | None:
        """None if only its author can tell: a user's metric that falls as the words take the graph's shape."""
        if range_of(self.metric) is not None:
            return direction(self.metric, None) > 0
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
