"""Held-out decoding, judged by nested loops over a ridge fit in closed form."""

import numpy as np
import pytest
from scipy.stats import ortho_group

from icgeom import geometry, graphs
from icgeom.geometry.decoders import _PENALTIES

GRID = graphs.grid(3, 4)


def planted(graph, d, strength, seed=0):
    rng = np.random.default_rng(seed)
    signal = graph.positions @ rng.normal(size=(graph.positions.shape[1], d))
    return strength * signal + rng.normal(size=(graph.n_nodes, d))


def error_on(node, x, y, penalty):
    others_x, others_y = np.delete(x, node, 0), np.delete(y, node, 0)
    centred = others_x - others_x.mean(0)
    slopes = np.linalg.solve(centred.T @ centred + penalty * np.eye(x.shape[1]), centred.T @ others_y)
    return np.sum(((x[node] - others_x.mean(0)) @ slopes + others_y.mean(0) - y[node]) ** 2)


def naive(x, y):
    error = 0
    for node in range(len(x)):
        seen_x, seen_y = np.delete(x, node, 0), np.delete(y, node, 0)
        penalties = _PENALTIES * seen_x.var(0).sum()
        best = min(penalties, key=lambda p: sum(error_on(i, seen_x, seen_y, p) for i in range(len(seen_x))))
        error += error_on(node, x, y, best)
    return 1 - error / np.sum((y - y.mean(0)) ** 2)


@pytest.mark.parametrize(("graph", "d"), [(GRID, 3), (GRID, 30), (graphs.Graph(GRID.adjacency, np.arange(12)), 11)])
def test_it_equals_nested_leave_one_out_for_each_batch_entry(graph, d):
    means = np.stack([planted(graph, d, strength) for strength in (0, 0.5)])
    expected = [naive(each, graph.positions) for each in means]
    np.testing.assert_allclose(geometry.held_out_decoding(means, graph), expected, atol=1e-6)


def test_scale_shift_and_rotation_change_nothing():
    means = planted(GRID, 20, 0.5)
    moved = 1e6 * means @ ortho_group.rvs(20, random_state=0) + 3e6
    turned = graphs.Graph(GRID.adjacency, 5 * GRID.positions @ ortho_group.rvs(2, random_state=1))
    assert geometry.held_out_decoding(moved, turned) == pytest.approx(geometry.held_out_decoding(means, GRID))


def test_it_finds_a_shape_below_the_leading_components_and_not_in_noise():
    grid, rng = graphs.grid(6, 6), np.random.default_rng(0)
    means = planted(grid, 40, 0.4) + 5 * rng.normal(size=(36, 3)) @ rng.normal(size=(3, 40))
    assert geometry.procrustes_fit(geometry.pca(means).layout(1, 2), grid) < 0.2
    both = np.stack([means, planted(grid, 40, 0)])
    test = geometry.permutation_test(geometry.held_out_decoding, both, grid, n_permutations=99)
    assert test.statistic[0] > 0.8
    assert test.p_value[0] == 0.01 < 0.05 < test.p_value[1]
    assert (test.null_mean < 0).all()


def test_each_permutation_chooses_its_own_penalty():
    means = planted(GRID, 8, 0.3)
    fast, slow = (
        geometry.permutation_test(metric, means, GRID, n_permutations=5)
        for metric in (geometry.held_out_decoding, lambda points, graph: geometry.held_out_decoding(points, graph))
    )
    assert (fast.null_mean, fast.p_value) == pytest.approx((slow.null_mean, slow.p_value))


def test_bad_input_is_refused():
    for means, cause in ((np.ones((12, 3)), "identical"), (np.eye(5), "12 nodes")):
        with pytest.raises(ValueError, match=cause):
            geometry.held_out_decoding(means, GRID)


def test_decoding_matches_a_nested_search():
    from sklearn.linear_model import Ridge
    from sklearn.metrics import r2_score
    from sklearn.model_selection import GridSearchCV, GroupKFold

    rng, halves = np.random.default_rng(0), GroupKFold(2, shuffle=True, random_state=0)
    groups, targets = np.arange(80) // 10, rng.normal(size=(80, 2)) * [1, 3]
    points = 50 * (targets @ rng.normal(size=(2, 30)) + 4 * rng.normal(size=(80, 30)))
    expected = np.empty_like(targets)
    for seen, unseen in halves.split(points, groups=groups):
        grid = {"alpha": np.logspace(-6, 4, 11) * points[seen].var(axis=0).sum()}
        search = GridSearchCV(Ridge(), grid, scoring="neg_mean_squared_error", cv=halves)
        expected[unseen] = search.fit(points[seen], targets[seen], groups=groups[seen]).predict(points[unseen])
    assert geometry.decoded(points, targets, groups) == pytest.approx(expected)
    r2 = r2_score(targets, expected, multioutput="variance_weighted")
    assert geometry.decoding([points, points / 1e6], targets, groups) == pytest.approx([r2, r2])


def test_decoding_earns_nothing_from_knowing_a_tokens_group():
    rng, groups = np.random.default_rng(0), np.arange(200) // 10
    points, targets = rng.normal(size=(20, 40))[groups], rng.normal(size=20)[groups]
    assert geometry.decoding(points, targets, [f"prompt {each}" for each in groups]) < 0.1
    assert geometry.decoding(points, targets, np.arange(200)) > 0.9


@pytest.mark.parametrize(
    ("targets", "groups", "message"),
    [
        (range(7), range(8), "8 tokens, 7 targets"),
        (range(8), [0, 1, 2, 2] * 2, "four groups"),
        ([1] * 8, range(8), "targets that vary"),
        ([np.nan] * 8, range(8), "NaN"),
    ],
)
def test_decoding_refuses(targets, groups, message):
    with pytest.raises(ValueError, match=message):
        geometry.decoding(np.eye(8), list(targets), list(groups))
