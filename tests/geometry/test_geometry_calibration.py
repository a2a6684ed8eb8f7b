"""False-positive rates, power and coverage over 1,000 seeded data sets. `pytest -s` prints the rates."""

from functools import partial

import numpy as np
import pytest

from icgeom import geometry, graphs

pytestmark = pytest.mark.slow

N_SETS = 1000
GRID = graphs.grid(4, 4)
fit = geometry.procrustes_fit
METRICS = {
    "Procrustes fit": fit,
    "Pearson": geometry.neighbor_distance_correlation,
    "Spearman": partial(geometry.neighbor_distance_correlation, method="spearman"),
    "distance ratio": geometry.neighbor_distance_ratio,
    "Dirichlet energy": geometry.dirichlet_energy,
    "edge recovery": geometry.edge_recovery,
}


def rate(what, outcomes):
    share = float(np.mean(outcomes))
    print(f"\n{what}: {share:.1%}", end=" ")
    return share


def rejects(metric, data_sets, graph=GRID, **options):
    """Each data set gets its own permutations, so that the outcomes are independent."""
    return [
        geometry.permutation_test(metric, layout, graph, seed=seed, n_permutations=199, **options).p_value <= 0.05
        for seed, layout in enumerate(data_sets)
    ]


@pytest.mark.parametrize("name", METRICS)
def test_each_metric_rejects_one_null_in_twenty_and_finds_a_planted_grid(name):
    noise = np.random.default_rng(0).normal(size=(N_SETS, 16, 2))
    assert 0.03 <= rate(f"{name}, null", rejects(METRICS[name], noise)) <= 0.07
    assert rate(f"{name}, planted", rejects(METRICS[name], GRID.positions + 0.5 * noise[:200])) > 0.95


def test_the_exact_test_is_calibrated():
    ring, noise = graphs.ring(7), np.random.default_rng(0).normal(size=(N_SETS, 7, 2))
    null, planted = (geometry.permutation_test(fit, x, ring).p_value for x in (noise, ring.positions + 0.2 * noise))
    assert 0.03 <= rate("exact, null", null <= 0.05) <= 0.07
    assert rate("exact, planted", planted <= 0.05) > 0.95


def test_the_best_of_30_layers_is_corrected_for_the_search():
    # Each layer adds to the one before, as in a residual stream.
    layers = np.random.default_rng(0).normal(size=(N_SETS, 30, 16, 2)).cumsum(axis=1)
    layers /= np.sqrt(np.arange(1, 31))[:, None, None]
    assert 0.03 <= rate("30 layers, null", rejects(fit, layers, search=True)) <= 0.07
    best = layers[np.arange(N_SETS), fit(layers, GRID).argmax(axis=1)]
    assert rate("30 layers, null, uncorrected", rejects(fit, best)) > 0.15
    layers[:, 20] = GRID.positions + 0.5 * layers[:, 20]
    assert rate("30 layers, planted", rejects(fit, layers[:200], search=True)) > 0.95


def test_the_best_plane_is_corrected_for_the_search():
    means = np.random.default_rng(0).normal(size=(N_SETS, 16, 20))
    candidates = geometry.best_plane(means, GRID).candidates
    assert 0.03 <= rate("15 planes, null", rejects(fit, candidates, search=True)) <= 0.07
    means[..., :2] += 2 * GRID.positions
    candidates = geometry.best_plane(means[:200], GRID).candidates
    assert rate("15 planes, planted", rejects(fit, candidates, search=True)) > 0.95


@pytest.mark.parametrize("n", [8, 16, 24])
def test_the_paired_test_is_calibrated(n):
    a, b = np.random.default_rng(0).normal(size=(2, n, N_SETS))
    assert 0.03 <= rate(f"{n} pairs, null", geometry.paired_test(a, b).p_value <= 0.05) <= 0.07
    assert rate(f"{n} pairs, planted", geometry.paired_test(a[:, :200] + 2.5, b[:, :200]).p_value <= 0.05) > 0.95


def covers(interval, truth):
    return (interval.low <= truth) & (truth <= interval.high)


@pytest.mark.parametrize("n", [6, 8, 16])
def test_mean_intervals_cover_a_skewed_accuracy(n):
    accuracies = np.random.default_rng(0).beta(8, 2, size=(n, N_SETS))
    assert rate(f"mean of {n}", covers(geometry.mean_interval(accuracies), 0.8)) >= 0.9


def gram_fit(gram, graph):
    return fit(geometry.pca_from_gram(gram).layout(1, 2), graph)


def distorted(graph, rng):
    """The graph's positions at unit radius, bent so that the true fit is not 1."""
    positions = graph.positions - graph.positions.mean(axis=0)
    return positions / np.sqrt(positions.var(axis=0).sum()) + 0.2 * rng.normal(size=positions.shape)


def draws_of_words(shape, strength, rng, *batch):
    """Gram matrices of means in which each word's own vector, of length 1, outweighs the shape."""
    means = rng.normal(size=(*batch, len(shape), 24)) / np.sqrt(24)
    means[..., :2] += strength * shape * rng.lognormal(sigma=0.3, size=(*batch, 1, 1))
    return geometry.gram(means)


def pooled_interval(grams, graph):
    total = grams.sum(axis=0)
    return geometry.jackknife_interval(gram_fit(total, graph), gram_fit(total - grams, graph), bounds=(0, 1))


@pytest.mark.parametrize("strength", [0.3, 0.6])
@pytest.mark.parametrize("spec", ["grid:4x4", "ring:10"])
def test_jackknife_covers_the_fit_of_unlimited_draws(spec, strength):
    graph, rng = graphs.parse(spec), np.random.default_rng(0)
    shape = distorted(graph, rng)
    grams = draws_of_words(shape, strength, rng, 16, N_SETS)
    truth = gram_fit(draws_of_words(shape, strength, rng, 20_000).mean(axis=0), graph)
    for n in (8, 16):
        interval = pooled_interval(grams[:n], graph)
        what = f"{spec}, {n} draws, mean fit {interval.estimate.mean():.2f} of {truth:.2f}"
        assert rate(what, covers(interval, truth)) >= 0.9


def test_with_a_faint_shape_the_jackknife_covers_only_the_fit_at_this_many_draws():
    rng = np.random.default_rng(0)
    shape = distorted(GRID, rng)
    truth = gram_fit(draws_of_words(shape, 0.15, rng, 20_000).mean(axis=0), GRID)
    for n in (8, 16):
        interval = pooled_interval(draws_of_words(shape, 0.15, rng, n, N_SETS), GRID)
        typical = interval.estimate.mean()
        assert rate(f"faint, {n} draws, their mean fit {typical:.2f}", covers(interval, typical)) >= 0.9
        assert rate(f"faint, {n} draws, the limit {truth:.2f}", covers(interval, truth)) < 0.9


@pytest.mark.parametrize("strength", [0.25, 0.6])
@pytest.mark.parametrize("spec", ["grid:4x4", "ring:10"])
def test_jackknife_covers_the_fit_of_unlimited_prompts(spec, strength):
    graph, rng = graphs.parse(spec), np.random.default_rng(0)
    true_means = rng.normal(size=(graph.n_nodes, 24)) / np.sqrt(24)
    true_means[:, :2] += strength * distorted(graph, rng)
    truth = gram_fit(geometry.gram(true_means), graph)
    prompts = true_means + rng.normal(size=(8, N_SETS, *true_means.shape)) / np.sqrt(24)
    for n in (6, 8):
        interval = geometry.jackknife(lambda x: gram_fit(geometry.gram(x.mean(axis=0)), graph), prompts[:n], (0, 1))
        assert rate(f"{spec}, {n} prompts, true fit {truth:.2f}", covers(interval, truth)) >= 0.9
