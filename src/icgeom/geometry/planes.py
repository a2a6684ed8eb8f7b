"""The search for the pair of principal components that best holds a graph."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from jaxtyping import Float, Int

from icgeom.errors import InputError, check_whole
from icgeom.geometry.components import PCA, pca
from icgeom.geometry.points import PerBatch, Points, per_batch
from icgeom.geometry.procrustes import procrustes_fit
from icgeom.geometry.scorers import Metric, direction, observed, scorer_for
from icgeom.graphs import Graph


@dataclass(frozen=True, eq=False)
class BestPlane:
    """The result of `best_plane`.

    Attributes:
        components: [..., 2]: the best pair, numbered from 1.
        score: Its score, [...].
        candidates: [..., plane, node, 2]: every layout that was tried.
    """

    components: Int[np.ndarray, "*batch 2"]
    score: PerBatch
    candidates: Float[np.ndarray, "*batch plane n 2"]


def best_plane(
    means: Points | PCA,
    graph: Graph,
    metric: Metric = procrustes_fit,
    *,
    n_components: int = 6,
    higher_is_better: bool | None = None,
) -> BestPlane:
    """Score every pair of the first `n_components` principal components, and keep the best.

    Formula: the best `metric(pca(means).layout(i, j), graph)` over i < j. `means` may be a finished PCA.
    Range: the metric's. A search raises chance, so test the result with
    `permutation_test(metric, result.candidates, graph, seed=0, search=True)`.
    Source: automates reading a second shape off later components, as with weekdays in PC3–4.

    Args:
        means: [..., node, d], or their `PCA`.
        graph: The graph whose node i is row i.
        metric: A function of a layout and a graph.
        n_components: How many components to pair, at least 2.
        higher_is_better: The default is a built-in metric's own direction, and true for any other.

    Returns:
        The best pair and its score for each batch entry, and all the layouts.

    Raises:
        ValueError: As `pca` and the metric do, or if the points have only one component.
    """
    check_whole("n_components", n_components, least=2)
    scores = (means if isinstance(means, PCA) else pca(means)).scores
    if scores.shape[-1] < 2:
        raise InputError("A plane needs two components, but these points have only one.")
    # Components past the points' rank are all zero, and two of them make no layout.
    rank = max(2, int(scores.any(axis=-2).sum(axis=-1).min()))
    pairs = np.array(list(combinations(range(min(n_components, rank)), 2)))
    candidates = np.moveaxis(scores[..., pairs], -2, -3)
    values = observed(scorer_for(metric, candidates, graph), graph)
    sign = direction(metric, higher_is_better)
    best = np.argmax(sign * values, axis=-1)
    return BestPlane(pairs[best] + 1, per_batch(sign * np.max(sign * values, axis=-1)), candidates)
