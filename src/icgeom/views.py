"""The metrics of `geometry`, on Gram matrices that may be undefined because a word was missing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg

from icgeom import geometry
from icgeom.geometry.halves import centered_on
from icgeom.graphs import Graph

Grams = Float[np.ndarray, "*batch node node"]
Values = Float[np.ndarray, "*batch"]
Statistic = Callable[[Grams], Values]

# Below this share of the variance, a component is rounding noise.
_LEAST_SHARE = 1e-12
# Up to this many nodes, all eigenvectors of a whole batch come sooner than a few of each matrix.
_SOLVED_WHOLE = 32
# How many numbers one array of a batch may hold, which bounds the memory of the analysis.
AT_ONCE = 2**22


def plane_name(components: Sequence[int]) -> str:
    return "pc" + ("" if max(components) < 10 else "_").join(map(str, components))


def plane_label(components: Sequence[int]) -> str:
    """Principal `components`, counted from 1, as a reader knows them: "PC3–4"."""
    is_run = list(components) == list(range(components[0], components[-1] + 1))
    return f"PC{components[0]}–{components[-1]}" if is_run else "PC" + ",".join(map(str, components))


def where_defined(function: Callable[[np.ndarray], np.ndarray], matrices: np.ndarray) -> np.ndarray:
    """Apply a batched function to the matrices that are finite and not all zero. The rest give NaN."""
    defined = np.isfinite(matrices).all(axis=(-2, -1)) & matrices.any(axis=(-2, -1))
    if not defined.any():
        rows, columns = matrices.shape[-2:]
        shape = np.shape(function(np.eye(rows, columns)[None]))[1:]
        return np.full(defined.shape + shape, np.nan)
    some, step = matrices[defined], max(1, AT_ONCE // matrices.shape[-2] ** 2)  # A metric may compare all pairs.
    values = np.concatenate([function(some[start : start + step]) for start in range(0, len(some), step)])
    result = np.full(defined.shape + values.shape[1:], np.nan)
    result[defined] = values
    return result


def scores_of(grams: Grams, count: int | None = None) -> Float[np.ndarray, "*batch node component"]:
    """The first `count` principal components, or all. A missing node's are NaN."""
    n_nodes = grams.shape[-1]
    first = n_nodes - (count or n_nodes - 1)
    if n_nodes <= _SOLVED_WHOLE:
        values, vectors = (each[..., first:] for each in np.linalg.eigh(np.nan_to_num(grams)))
        is_kept = np.isfinite(grams.diagonal(0, -2, -1))[..., None]
        return np.where(is_kept, vectors * np.sqrt(np.maximum(values, 0))[..., None, :], np.nan)[..., ::-1]
    scores = np.full((*grams.shape[:-1], n_nodes - first), np.nan)
    for entry in np.ndindex(grams.shape[:-2]):
        if (kept := np.isfinite(grams[entry].diagonal())).any():
            values, vectors = linalg.eigh(np.nan_to_num(grams[entry]), subset_by_index=(first, n_nodes - 1))
            if len(values) < n_nodes - first:  # LAPACK can miss part of a repeated eigenvalue.
                values, vectors = (each[..., first:] for each in np.linalg.eigh(np.nan_to_num(grams[entry])))
            scores[entry][kept] = (vectors * np.sqrt(np.maximum(values, 0)))[kept, ::-1]
    return scores


class Leading(NamedTuple):
    """The first principal components, and the variance of all."""

    scores: Float[np.ndarray, "*batch node component"]
    total: Float[np.ndarray, "*batch"]

    @classmethod
    def of(cls, batches: Iterable[Grams], count: int) -> "Leading":
        each = [(scores_of(grams, count), np.nansum(grams.diagonal(0, -2, -1), axis=-1)) for grams in batches]
        return cls(*map(np.concatenate, zip(*each, strict=True)))

    def at(self, index: int | slice) -> "Leading":
        return Leading(self.scores[index], self.total[index])


@dataclass(frozen=True)
class View:
    """Principal components of word means, and the graph to look for in them, as `Measurements.view` gives them.

    `icgeom.plots.draw_view` draws one, and `dataclasses.replace` looks for another graph or in other components.

    Attributes:
        leading: The first components' scores, and the total variance.
        graph: What is looked for.
        components: Where, counted from 1.
    """

    leading: Leading
    graph: Graph
    components: Sequence[int]

    @classmethod
    def of(cls, grams: Grams, graph: Graph, components: Sequence[int]) -> "View":
        """From centred Gram matrices `grams` [..., node, node], to look for `graph` in `components`."""
        return cls(Leading.of([grams[None]], max(components)).at(0), graph, components)

    @property
    def scores(self) -> Float[np.ndarray, "*batch node component"]:
        """The words' coordinates in the first components."""
        return self.leading.scores

    @property
    def explained(self) -> Float[np.ndarray, "*batch shown"]:
        """The part of the variance in each of `components`."""
        variance = np.nansum(self.scores**2, axis=-2)
        # Across halves, noise makes some variances negative.
        total = np.maximum(self.leading.total, variance.sum(axis=-1))[..., None]
        return variance[..., np.array(self.components) - 1] / np.where(total > 0, total, np.nan)

    @property
    def layout(self) -> Float[np.ndarray, "*batch node shown"]:
        """The words' coordinates in `components`."""
        has_spread = self.explained.sum(axis=-1)[..., None, None] > _LEAST_SHARE
        return np.where(has_spread, self.scores[..., np.array(self.components) - 1], np.nan)

    def measure(self, metric: Callable[..., np.ndarray]) -> np.ndarray:
        """A `metric` of the layout and the graph. NaN where a node is missing."""
        return where_defined(lambda layouts: metric(layouts, self.graph), self.layout)

    @property
    def fit(self) -> Values:
        """The layout's Procrustes fit to the graph, on the nodes that are there."""
        # A node at the centre adds only its own position's variance to the fit's terms.
        layout, positions = self.layout, self.graph.positions
        fit = where_defined(lambda some: geometry.procrustes_fit(some, self.graph), np.nan_to_num(layout))
        there = (centered_on(positions, np.isfinite(layout[..., 0])) ** 2).sum(axis=(-2, -1))
        return np.minimum(fit * positions.var(axis=0).sum() * len(positions) / np.where(there > 0, there, np.nan), 1)

    @property
    def correlation(self) -> Values:
        """Of the layout's distances with those on the graph."""
        if self.graph._is_complete:
            return np.full(self.layout.shape[:-2], np.nan)
        return self.measure(geometry.neighbor_distance_correlation)

    @property
    def aligned(self) -> Float[np.ndarray, "*batch node shown"]:
        """The layout, turned and scaled to match the graph's positions."""
        aligned = where_defined(lambda some: geometry.align(some, self.graph), np.nan_to_num(self.layout))
        return np.where(np.isfinite(self.layout[..., :1]), aligned, np.nan)


def dirichlet_energy(grams: Grams, graph: Graph) -> Values:
    """`geometry.dirichlet_energy`, straight from the Gram matrix."""
    (rows, columns), weights = graph.edges.T, graph.weights + graph.weights.T
    squared = grams[..., rows, rows] + grams[..., columns, columns] - 2 * grams[..., rows, columns]
    along_edges = np.average(squared, axis=-1, weights=weights[rows, columns])
    return along_edges * (graph.n_nodes - 1) / (2 * np.trace(grams, axis1=-2, axis2=-1))
