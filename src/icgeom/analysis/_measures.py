"""The metrics of `geometry`, on Gram matrices that may be undefined because a word was missing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.graphs import Graph

Grams = Float[np.ndarray, "*batch node node"]
Values = Float[np.ndarray, "*batch"]
Statistic = Callable[[Grams], Values]

# Below this share of the variance, a component is rounding noise.
_LEAST_SHARE = 1e-12
_SPACED = 5


def plane_name(components: Sequence[int]) -> str:
    return "pc" + ("" if max(components) < 10 else "_").join(map(str, components))


def plane_label(components: Sequence[int]) -> str:
    is_run = list(components) == list(range(components[0], components[-1] + 1))
    return f"PC{components[0]}–{components[-1]}" if is_run else "PC" + ",".join(map(str, components))


def spaced(count: int, including: int) -> list[int]:
    """A few evenly spaced indices from 0, with the nearest later one giving way to `including`."""
    indices = np.unique(np.linspace(0, count - 1, _SPACED).round().astype(int))
    movable = np.abs(indices - including % count) + np.where((indices == 0) & (including != 0), count, 0)
    indices[movable.argmin()] = including % count
    return sorted(set(indices.tolist()))


def where_defined(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    """Apply a batched function to the matrices that are finite and not all zero. The rest give NaN."""
    defined = np.isfinite(matrices).all(axis=(-2, -1)) & matrices.any(axis=(-2, -1))
    if not defined.any():
        rows, columns = matrices.shape[-2:]
        shape = np.shape(function(np.eye(rows, columns)[None]))[1:]
        return np.full(defined.shape + shape, np.nan)
    values = np.asarray(function(matrices[defined]))
    result = np.full(defined.shape + values.shape[1:], np.nan)
    result[defined] = values
    return result


def gram_of(means: Float[np.ndarray, "*batch node d_model"]) -> Grams:
    def varied(some: np.ndarray) -> np.ndarray:
        return geometry.gram(some, normalize=False)

    return where_defined(varied, means - means[..., :1, :])


def scores_of(grams: Grams) -> Float[np.ndarray, "*batch node component"]:
    return where_defined(lambda some: geometry.pca_from_gram(some).scores, grams)


@dataclass(frozen=True)
class View:
    """Principal components of word means, and the graph to look for in them."""

    scores: Float[np.ndarray, "*batch node component"]
    graph: Graph
    components: Sequence[int]

    @classmethod
    def of(cls, grams: Grams, graph: Graph, components: Sequence[int]) -> "View":
        return cls(scores_of(grams), graph, components)

    @property
    def explained(self) -> Float[np.ndarray, "*batch shown"]:
        variance = (self.scores**2).sum(axis=-2)
        return variance[..., np.array(self.components) - 1] / variance.sum(axis=-1, keepdims=True)

    @property
    def layout(self) -> Float[np.ndarray, "*batch node shown"]:
        has_spread = self.explained.sum(axis=-1)[..., None, None] > _LEAST_SHARE
        return np.where(has_spread, self.scores[..., np.array(self.components) - 1], np.nan)

    def measure(self, metric: Callable[..., np.ndarray]) -> np.ndarray:
        return where_defined(lambda layouts: metric(layouts, self.graph), self.layout)

    @property
    def fit(self) -> Values:
        return self.measure(geometry.procrustes_fit)

    @property
    def correlation(self) -> Values:
        return self.measure(geometry.neighbor_distance_correlation)

    @property
    def aligned(self) -> Float[np.ndarray, "*batch node shown"]:
        return self.measure(geometry.align)


def fit_in(graph: Graph, components: Sequence[int]) -> Statistic:
    return lambda grams: View.of(grams, graph, components).fit


def energy_on(graph: Graph) -> Statistic:
    return lambda grams: where_defined(lambda some: geometry.dirichlet_energy(some, graph), scores_of(grams))


def eigenspace_variance(grams: Grams, graph: Graph) -> Float[np.ndarray, "*batch eigenspace"]:
    return where_defined(lambda some: geometry.eigenspace_variance(some, graph).variance, scores_of(grams))


def first_eigenspace_share(graph: Graph) -> Statistic:
    def share(grams: Grams) -> Values:
        variance = eigenspace_variance(grams, graph)
        return variance[..., 0] / variance.sum(axis=-1)

    return share
