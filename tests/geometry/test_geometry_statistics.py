"""Tests, intervals and reliability, judged by SciPy and plain loops."""

import tracemalloc
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist

from icgeom import geometry, graphs
from icgeom.errors import InputError

GRID = graphs.grid(4, 4)
fit = geometry.procrustes_fit
METRICS = [
    (fit, True),
    (geometry.neighbor_distance_correlation, True),
    (partial(geometry.neighbor_distance_correlation, method="spearman"), True),
    (geometry.edge_recovery, True),
    (geometry.neighbor_distance_ratio, False),
    (geometry.dirichlet_energy, False),
    (partial(geometry.dirichlet_energy, normalize=False), False),
]


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_exact_search_matches_a_loop_over_scipy():
    graph, layouts = graphs.ring(5, order=[0, 2, 1, 3, 4]), random(3, 5, 2)
    null = np.array(
        [[1 - procrustes(graph.positions, x[list(order)])[2] for order in permutations(range(5))] for x in layouts]
    )
    each = geometry.permutation_test(fit, layouts, graph, seed=0)
    np.testing.assert_allclose(each.p_value, (null >= null[:, :1] - 1e-9).mean(axis=1))
    np.testing.assert_allclose(each.null_mean, null.mean(axis=1))
    best, searched = null.max(axis=0), geometry.permutation_test(fit, layouts, graph, seed=0, search=True)
    assert (searched.exact, searched.n_permutations) == (True, 120)
    assert searched.p_value == pytest.approx((best >= best[0] - 1e-9).mean())
    assert searched.statistic == pytest.approx(best[0])


@pytest.mark.parametrize("search", [False, True])
@pytest.mark.parametrize(("metric", "higher_is_better"), METRICS)
def test_fast_nulls_match_calling_the_metric_on_each_permutation(metric, higher_is_better, search):
    run = partial(geometry.permutation_test, layout=random(2, 16, 3), graph=GRID, n_permutations=60, search=search)
    fast, slow = run(metric), run(lambda x, graph: metric(x, graph), higher_is_better=higher_is_better)
    np.testing.assert_array_equal(fast.p_value, slow.p_value)
    np.testing.assert_allclose([fast.statistic, fast.null_mean], [slow.statistic, slow.null_mean], atol=1e-12)


@pytest.mark.parametrize("metric", [metric for metric, _ in METRICS])
def test_a_perfect_layout_gets_the_smallest_p_and_never_zero(metric):
    ring = graphs.ring(7, step=3)
    for scale in (1e-20, 1e20):
        turned = scale * ring.positions @ stats.ortho_group.rvs(2, random_state=1)
        assert geometry.permutation_test(metric, turned, ring, seed=0).p_value == pytest.approx(1 / 360)
    assert geometry.permutation_test(metric, GRID.positions, GRID, seed=0, n_permutations=99).p_value == 0.01


def test_documented_chance_levels_are_exact():
    graph, layout = graphs.grid(2, 3), random(6, 4)

    def chance(metric):
        return geometry.permutation_test(metric, layout, graph).null_mean

    assert chance(geometry.neighbor_distance_correlation) == pytest.approx(0, abs=1e-12)
    assert chance(geometry.dirichlet_energy) == pytest.approx(1)
    assert chance(geometry.edge_recovery) == pytest.approx((graph.degrees**2).sum() / 5 / graph.degrees.sum())


def test_p_depends_on_the_seed_and_not_on_the_batch():
    layouts = random(60, 16, 2)
    run = partial(geometry.permutation_test, fit, graph=GRID, n_permutations=3000)
    assert run(layouts, seed=1).p_value[7] == run(layouts[7], seed=1).p_value != run(layouts[7], seed=2).p_value


@pytest.mark.parametrize("metric", [geometry.neighbor_distance_correlation, geometry.edge_recovery])
def test_memory_is_bounded_at_400_nodes(metric):
    graph = graphs.grid(20, 20)
    tracemalloc.start()
    try:
        geometry.permutation_test(metric, random(4, 400, 2), graph, n_permutations=1000, search=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6  # Scoring all permutations in one go would take 200 MB or more.


@pytest.mark.parametrize("n", [2, 5, 11])
def test_paired_test_matches_scipy(n):
    a, b = np.round(random(n, 3) + 0.5, 1), np.round(random(n, 3, seed=1), 1)
    judge = stats.permutation_test(
        (a - b,), np.mean, permutation_type="samples", alternative="greater", n_resamples=np.inf
    )
    result = geometry.paired_test(a, b)
    np.testing.assert_allclose(result.p_value, judge.pvalue)
    np.testing.assert_allclose(result.statistic, judge.statistic)


def test_paired_test_limits():
    assert geometry.paired_test([1] * 5, [0] * 5).p_value == 1 / 32
    assert geometry.paired_test([0] * 5, [1] * 5).p_value == 1
    assert geometry.paired_test([1] * 5, [1] * 5).p_value == 1
    assert geometry.paired_test([1] * 40, [0] * 40, n_permutations=999).p_value == 0.001
    signs = np.repeat([1, -1], [25, 15])
    expected = stats.binomtest(25, 40, alternative="greater").pvalue
    assert geometry.paired_test(signs, 0 * signs).p_value == pytest.approx(expected, abs=0.01)


def test_mean_interval_matches_scipy_and_the_jackknife_of_a_mean():
    values = random(7, 3)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    for interval in (
        geometry.mean_interval(values, confidence=0.9),
        geometry.jackknife(partial(np.mean, axis=0), values, confidence=0.9),
    ):
        np.testing.assert_allclose([interval.low, interval.high], expected)
        np.testing.assert_allclose(interval.estimate, values.mean(axis=0))
    assert type(geometry.mean_interval([1, 2, 4]).low) is float


def test_jackknife_reaches_out_on_the_side_of_the_bias_and_respects_bounds():
    values = random(8)
    interval = geometry.jackknife(np.var, values)
    # The jackknife's correction of the plain variance is exactly Bessel's.
    assert (interval.low + interval.high) / 2 == pytest.approx((values.var() + values.var(ddof=1)) / 2)
    bounded = geometry.jackknife_interval(0.9, [0.2, 0.95, 0.8], bounds=(0, 1))
    assert (bounded.low, bounded.estimate, bounded.high) == (0, 0.9, 1)


def test_split_half_reliability_matches_a_loop_and_falls_with_noise():
    noise = np.array([0.1, 2, 100])[:, None, None]
    samples = np.pad(GRID.positions, [(0, 0), (0, 18)]) + noise * random(8, 3, 16, 20)
    reliability = geometry.split_half_reliability(samples)
    r = stats.pearsonr(pdist(samples[::2, 1].mean(axis=0)), pdist(samples[1::2, 1].mean(axis=0))).statistic
    assert reliability[1] == pytest.approx(2 * r / (1 + r))
    assert reliability[0] > 0.99 > reliability[1] > reliability[2] >= 0


def test_reliability_of_draws_ignores_each_draws_directions():
    samples = random(16, 5) + 0.3 * random(6, 16, 5, seed=1)
    turned = samples @ stats.ortho_group.rvs(5, 6, random_state=0)
    by_grams = partial(geometry.split_half_reliability, pool="grams")
    assert by_grams(turned) == pytest.approx(by_grams(samples))
    assert by_grams(turned) > 0.9 > geometry.split_half_reliability(turned)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: geometry.mean_interval([1.0]), "at least 2 samples"),
        (lambda: geometry.mean_interval([1.0, np.nan, 2.0]), "row 1"),
        (lambda: geometry.mean_interval([1, 2], confidence=95), "between 0 and 1"),
        (lambda: geometry.jackknife_interval([1, 2], [1, 2, 3]), "shape"),
        (lambda: geometry.jackknife_interval(2, [1, 2, 3], (0, 1)), "bounds"),
        (lambda: geometry.paired_test([1, 2], [1, 2, 3]), "equal shapes"),
        (lambda: geometry.split_half_reliability(random(1, 5, 2)), "two samples"),
        (lambda: geometry.permutation_test(fit, random(16, 2), GRID, n_permutations=0), "n_permutations"),
        (lambda: geometry.permutation_test(lambda *_: np.nan, random(16, 2), GRID), "finite"),
    ],
)
def test_bad_samples_are_refused_with_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
