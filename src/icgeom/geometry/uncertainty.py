"""How sure a score is: intervals over samples, and one-sided tests against relabelled data.

Samples are independent: prompts or draws, never tokens.
"""

from collections.abc import Callable, Iterable, Iterator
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
_SIGNS = (1.0, -1.0)


@dataclass(frozen=True)
class Interval:
    """An estimate and the ends of its confidence interval.

    Attributes:
        estimate: A float, or an array [...].
        low: The lower end, in the same shape.
        high: The upper end.
    """

    estimate: PerBatch
    low: PerBatch
    high: PerBatch


def mean_interval(values: Float[Any, " sample *batch"], *, confidence: float = 0.95) -> Interval:
    """The mean over axis 0 with Student's interval: mean ± t · s / √n.

    Args:
        values: [sample, ...], one for each prompt or draw.
        confidence: The interval's level, between 0 and 1.

    Returns:
        The mean and its ends, each [...].

    Raises:
        ValueError: If there are fewer than two samples, a value is not finite, or `confidence` is out of range.

    >>> interval = mean_interval([0.2, 0.3, 0.4])
    >>> round(interval.low, 2), round(interval.high, 2)
    (0.05, 0.55)
    """
    samples = as_samples(values, "values", least=2)
    n = len(samples)
    mean = samples.mean(axis=0)
    margin = _t_quantile(confidence, n) * samples.std(axis=0, ddof=1) / np.sqrt(n)
    return Interval(per_batch(mean), per_batch(mean - margin), per_batch(mean + margin))


def jackknife_interval(
    estimate: PerBatch,
    leave_one_out: Float[Any, " sample *batch"],
    bounds: tuple[float, float] | None = None,
    *,
    confidence: float = 0.95,
) -> Interval:
    """An interval for a statistic, from its value on all n samples and its values with each left out.

    The margin is t · √((n − 1) / n · Σ (θᵢ − θ̄)²). A fit of pooled samples is biased low, so the margin is
    laid round both the estimate θ and its bias-corrected value θ + (n − 1)(θ − θ̄). The interval therefore
    always holds the estimate. It is cut to `bounds`, such as (0, 1) for a fit.

    Where the fit is still climbing steeply with n, no interval from n samples reaches its limit. Read this
    one as the uncertainty at the present n.

    Args:
        estimate: [...], the statistic of all samples.
        leave_one_out: [sample, ...], the statistic without each.
        bounds: The lowest and highest value that the statistic can take.
        confidence: The interval's level, between 0 and 1.

    Returns:
        The estimate and its ends, each [...].

    Raises:
        ValueError: As `mean_interval` does, or if the shapes differ or the estimate is outside `bounds`.
    """
    left_out = as_samples(leave_one_out, "leave-one-out values", least=2)
    center = as_float(estimate, "estimate")
    if center.shape != left_out.shape[1:] or not np.isfinite(center).all():
        raise InputError(
            f"The estimate must be finite and have the shape of one leave-one-out value, "
            f"{list(left_out.shape[1:])}, but it is {center!r}."
        )
    lowest, highest = bounds or (-np.inf, np.inf)
    if (center < lowest).any() or (center > highest).any():
        raise InputError(f"The estimate lies outside its bounds, {bounds}.")

    n = len(left_out)
    margin = _t_quantile(confidence, n) * np.sqrt((n - 1) * left_out.var(axis=0))
    corrected = center + (n - 1) * (center - left_out.mean(axis=0))
    low = np.maximum(np.minimum(center, corrected) - margin, lowest)
    high = np.minimum(np.maximum(center, corrected) + margin, highest)
    return Interval(per_batch(center), per_batch(low), per_batch(high))


def jackknife(
    statistic: Callable[[np.ndarray], Any],
    samples: Float[Any, "sample ..."],
    bounds: tuple[float, float] | None = None,
    *,
    confidence: float = 0.95,
) -> Interval:
    """A statistic of pooled samples, with its `jackknife_interval`.

    Args:
        statistic: From an array [sample, ...] to a number or an array. It is called n + 1 times.
        samples: [sample, ...], one for each prompt or draw.
        bounds: The lowest and highest value that the statistic can take.
        confidence: The interval's level, between 0 and 1.

    Returns:
        `statistic(samples)` and its ends.

    Raises:
        ValueError: As `jackknife_interval` does.
    """
    array = as_samples(samples, "samples", least=2)
    leave_one_out = [statistic(np.delete(array, index, axis=0)) for index in range(len(array))]
    return jackknife_interval(statistic(array), leave_one_out, bounds, confidence=confidence)


def _t_quantile(confidence: float, n_samples: int) -> float:
    """How many standard errors Student's interval reaches to either side."""
    from scipy.special import stdtrit

    if not 0 < confidence < 1:
        raise InputError(f"The confidence must lie between 0 and 1, such as 0.95, not {confidence!r}.")
    return float(stdtrit(n_samples - 1, (1 + confidence) / 2))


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

    numbers_per_layout = max(2 * len(graph.edges), max(n, points.shape[-1]) * graph.positions.shape[-1])
    n_layouts = prod(points.shape[:-2])
    chunk_size = max(1, CHUNK // (n_layouts * numbers_per_layout))
    identity = np.arange(n)
    exact = n <= _EXACT_NODES or factorial(n) <= n_permutations
    if exact:
        chunks = _in_chunks(permutations(range(n)), chunk_size)
    else:
        rng = np.random.default_rng(seed)
        counts = _chunk_sizes(n_permutations, chunk_size)
        chunks = (rng.permuted(np.tile(identity, (count, 1)), axis=1) for count in counts)

    statistic = score(identity[None])[..., 0]
    null = (score(orders) for orders in chunks)
    return _compare(statistic, null, exact=exact, sign=sign)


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
    first = as_samples(a, "values of a", least=1)
    second = as_samples(b, "values of b", least=1)
    if first.shape != second.shape:
        raise InputError(f"Paired values need equal shapes, not {list(first.shape)} and {list(second.shape)}.")
    differences = np.moveaxis(first - second, 0, -1)
    n = len(first)

    chunk_size = max(1, CHUNK // differences.size)
    exact = n <= _EXACT_PAIRS or 2**n <= n_permutations
    if exact:
        chunks = _in_chunks(product(_SIGNS, repeat=n), chunk_size)
    else:
        rng = np.random.default_rng(seed)
        chunks = (rng.choice(_SIGNS, (count, n)) for count in _chunk_sizes(n_permutations, chunk_size))

    null = (differences @ signs.T / n for signs in chunks)
    return _compare(differences.mean(axis=-1), null, exact=exact)


def _in_chunks(rows: Iterator[tuple[Any, ...]], size: int) -> Iterator[np.ndarray]:
    """Arrays of `size` rows each. The last may have fewer."""
    while True:
        chunk = list(islice(rows, size))
        if not chunk:
            return
        yield np.array(chunk)


def _chunk_sizes(total: int, size: int) -> Iterator[int]:
    return (min(size, total - start) for start in range(0, total, size))


def _compare(
    statistic: Float[np.ndarray, "*batch"],
    null: Iterable[Float[np.ndarray, "*batch chunk"]],
    *,
    exact: bool,
    sign: int = 1,
) -> Significance:
    """Count the null scores that reach the statistic. Both come multiplied by `sign`."""
    n_tried = 0
    n_as_good = np.zeros(np.shape(statistic))
    total = np.zeros(np.shape(statistic))
    for scores in null:
        slack = _TIE * np.maximum(np.abs(statistic), np.abs(scores).mean(axis=-1))
        n_as_good += (scores >= np.expand_dims(statistic - slack, -1)).sum(axis=-1)
        total += scores.sum(axis=-1)
        n_tried += scores.shape[-1]

    # A full listing already holds the observed labelling. A sample must have it added.
    p_value = n_as_good / n_tried if exact else (n_as_good + 1) / (n_tried + 1)
    return Significance(
        p_value=per_batch(p_value),
        statistic=per_batch(sign * statistic),
        null_mean=per_batch(sign * total / n_tried),
        n_permutations=n_tried,
        exact=exact,
    )
