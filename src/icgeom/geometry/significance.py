"""One-sided tests that compare a score with the scores of relabelled data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, permutations, product
from math import factorial, prod
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom.arrays import as_float
from icgeom.errors import InputError, check_whole
from icgeom.geometry.points import PerBatch, Points, as_samples, per_batch
from icgeom.geometry.scorers import CHUNK, Metric, Orders, direction, scorer_for
from icgeom.graphs import Graph

# Up to these sizes, listing every relabelling costs too little to sample them.
_EXACT_NODES = 7
_EXACT_PAIRS = 16
# A symmetry of the graph gives the observed score up to rounding, and must count as a tie.
_TIE = 1e-10


@dataclass(frozen=True)
class Significance:
    """A test's result.

    Attributes:
        p_value: One-sided. A float, or an array [...].
        statistic: The observed score, in the same shape.
        null_mean: The statistic's chance level, in the same shape.
        n_permutations: How many relabellings were tried.
        exact: Whether those were all that there are.
    """

    p_value: PerBatch
    statistic: PerBatch
    null_mean: PerBatch
    n_permutations: int
    exact: bool


def permutation_test(
    metric: Metric,
    layout: Points,
    graph: Graph,
    *,
    seed: int = 0,
    n_permutations: int = 10_000,
    search: bool = False,
    higher_is_better: bool | None = None,
) -> Significance:
    """How often the layout's points, assigned to nodes at random, score at least as well.

    With b of m random assignments as good, p = (b + 1) / (m + 1). With at most 7 nodes, or n! ≤ m, all n!
    are tried and p is exact. Symmetries of the graph tie with the observed score, so p is never 0: on a
    7-ring it is at least 1/360.

    Args:
        metric: One of this package's, a `functools.partial` of one, or any function of a layout and a graph. The
            last is slower.
        layout: [..., node, k]: what the metric takes.
        graph: The graph whose node i is row i.
        seed: Seeds the sampled relabellings.
        n_permutations: How many to sample.
        search: If true, the statistic is the best score over all batch axes. Each assignment is given the same
            search, so the one p is corrected for choosing a layer or a plane.
        higher_is_better: The default is a built-in metric's own direction, and true for any other.

    Returns:
        A `Significance` of shape [...], or of floats with `search`.

    Raises:
        ValueError: As the metric does, or if it gives no finite number, `seed` is negative or `n_permutations` is
            below 1.

    >>> from icgeom import geometry, graphs
    >>> ring = graphs.ring(7)
    >>> permutation_test(geometry.procrustes_fit, ring.positions, ring).p_value == 1 / 360
    True
    """
    check_whole("n_permutations", n_permutations, least=1)
    check_whole("The seed", seed, least=0)
    points = as_float(layout, "layout")
    scorer = scorer_for(metric, points, graph)
    sign = direction(metric, higher_is_better)
    n = graph.n_nodes

    def score(orders: Orders) -> Float[np.ndarray, "*batch order"]:
        scores = sign * scorer(orders)
        return scores.reshape(-1, len(orders)).max(axis=0) if search else scores

    per_layout = max(2 * len(graph.edges), max(n, points.shape[-1]) * graph.positions.shape[-1])
    size = max(1, CHUNK // (prod(points.shape[:-2]) * per_layout))
    exact = n <= _EXACT_NODES or factorial(n) <= n_permutations
    if exact:
        chunks = _in_chunks(permutations(range(n)), size)
    else:
        rng = np.random.default_rng(seed)
        chunks = (
            rng.permuted(np.tile(np.arange(n), (count, 1)), axis=1) for count in _chunk_sizes(n_permutations, size)
        )
    return _compare(score(np.arange(n)[None])[..., 0], map(score, chunks), exact, sign)


def paired_test(
    a: Float[Any, " sample *batch"],
    b: Float[Any, " sample *batch"],
    *,
    seed: int = 0,
    n_permutations: int = 10_000,
) -> Significance:
    """Whether `a` exceeds `b` on average, as a task should exceed its control. Pairs lie along axis 0.

    The statistic is the mean of a − b, and the null flips the sign of each difference. With at most 16 pairs,
    or 2ⁿ ≤ `n_permutations`, p is exact. It is at least 2⁻ⁿ, so p < 0.05 takes five pairs.

    Args:
        a: [sample, ...], one for each prompt or draw.
        b: The values paired with them, in the same shape.
        seed: Seeds the sampled relabellings.
        n_permutations: How many to sample.

    Returns:
        A `Significance` of shape [...].

    Raises:
        ValueError: If the shapes differ, a value is not finite, `seed` is negative or `n_permutations` is below 1.

    >>> paired_test([0.9, 0.8, 0.7, 0.9, 0.6], [0.1, 0.2, 0.3, 0.2, 0.1]).p_value
    0.03125
    """
    check_whole("n_permutations", n_permutations, least=1)
    check_whole("The seed", seed, least=0)
    first, second = as_samples(a, "values of a", least=1), as_samples(b, "values of b", least=1)
    if first.shape != second.shape:
        raise InputError(f"Paired values need equal shapes, not {list(first.shape)} and {list(second.shape)}.")
    differences = np.moveaxis(first - second, 0, -1)
    n = len(first)
    size = max(1, CHUNK // differences.size)
    exact = n <= _EXACT_PAIRS or 2**n <= n_permutations
    if exact:
        chunks = _in_chunks(product((1.0, -1.0), repeat=n), size)
    else:
        rng = np.random.default_rng(seed)
        chunks = (rng.choice((1.0, -1.0), (count, n)) for count in _chunk_sizes(n_permutations, size))
    return _compare(differences.mean(axis=-1), (differences @ signs.T / n for signs in chunks), exact)


def _in_chunks(rows: Iterator[tuple[Any, ...]], size: int) -> Iterator[np.ndarray]:
    while chunk := list(islice(rows, size)):
        yield np.array(chunk)


def _chunk_sizes(total: int, size: int) -> Iterator[int]:
    return (min(size, total - start) for start in range(0, total, size))


def _compare(
    statistic: Float[np.ndarray, "*batch"],
    null: Iterable[Float[np.ndarray, "*batch chunk"]],
    exact: bool,
    sign: int = 1,
) -> Significance:
    """Count the null scores that reach the statistic. Both come multiplied by `sign`."""
    count = 0
    as_good, total = np.zeros(np.shape(statistic)), np.zeros(np.shape(statistic))
    for scores in null:
        slack = _TIE * np.maximum(np.abs(statistic), np.abs(scores).mean(axis=-1))
        as_good += (scores >= np.expand_dims(statistic - slack, -1)).sum(axis=-1)
        total += scores.sum(axis=-1)
        count += scores.shape[-1]
    # A full listing already holds the observed labelling. A sample must have it added.
    p_value = as_good / count if exact else (as_good + 1) / (count + 1)
    return Significance(per_batch(p_value), per_batch(sign * statistic), per_batch(sign * total / count), count, exact)
