"""Each metric against an independent judge, and what it must ignore and detect."""

from functools import partial
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import subspace_angles
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import NearestNeighbors

from icgeom import geometry, graphs
from icgeom.errors import InputError

GRID = graphs.grid(4, 4)
SPECS = ["grid:4x4", "ring:7:3", "hex:3x4", "torus:4x4", "tree:2x3", "line:6"]
seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def slow_fit(layout, graph):
    width = max(layout.shape[1], graph.positions.shape[1])
    padded = [np.pad(x, [(0, 0), (0, width - x.shape[1])]) for x in (graph.positions, layout)]
    return 1 - procrustes(*padded)[2]


def slow_correlation(correlate, layout, graph):
    hops = nx.floyd_warshall_numpy(nx.from_numpy_array(graph.adjacency))
    return correlate(pdist(layout), squareform(hops)).statistic


def slow_ratio(layout, graph):
    is_edge = squareform(graph.adjacency) == 1
    return pdist(layout)[is_edge].mean() / pdist(layout)[~is_edge].mean()


def slow_recovery(layout, graph):
    nearest = NearestNeighbors(n_neighbors=graph.n_nodes - 1).fit(layout).kneighbors(return_distance=False)
    found = sum(graph.adjacency[node, nearest[node, :degree]].sum() for node, degree in enumerate(graph.degrees))
    return found / graph.degrees.sum()


def slow_energy(points, graph):
    pairs = np.ndindex(graph.adjacency.shape)
    return sum(graph.adjacency[i, j] * ((points[i] - points[j]) ** 2).sum() for i, j in pairs)


def slow_normalized_energy(points, graph):
    return slow_energy(points, graph) / (graph.adjacency.sum() * pdist(points, "sqeuclidean").mean())


def first_share(points, graph):
    return geometry.eigenspace_variance(points, graph).share[..., 0]


def widest_angle(layout, graph):
    return geometry.principal_angles(layout, graph)[..., -1]


spearman = partial(geometry.neighbor_distance_correlation, method="spearman")
JUDGES = {
    "fit": (geometry.procrustes_fit, slow_fit),
    "pearson": (geometry.neighbor_distance_correlation, partial(slow_correlation, stats.pearsonr)),
    "spearman": (spearman, partial(slow_correlation, stats.spearmanr)),
    "ratio": (geometry.neighbor_distance_ratio, slow_ratio),
    "recovery": (geometry.edge_recovery, slow_recovery),
    "raw energy": (partial(geometry.dirichlet_energy, normalize=False), slow_energy),
    "energy": (geometry.dirichlet_energy, slow_normalized_energy),
}
NORMALIZED = {name: pair[0] for name, pair in JUDGES.items() if name != "raw energy"}
NORMALIZED |= {"share": first_share, "angle": widest_angle}
LOWER_IS_BETTER = {"ratio", "energy", "angle"}


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("name", JUDGES)
def test_metrics_match_their_judges_over_batch_axes(name, spec):
    (metric, judge), graph = JUDGES[name], graphs.parse(spec)
    for d in (1, 2, 3, 25):
        layouts = random(2, 2, graph.n_nodes, d, seed=d)
        expected = [[judge(layout, graph) for layout in row] for row in layouts]
        np.testing.assert_allclose(metric(layouts, graph), expected, atol=1e-10)
        assert type(metric(layouts[0, 0].tolist(), graph)) is float


@pytest.mark.parametrize("name", NORMALIZED)
@seeded
@given(seed=st.integers(0, 999), exponent=st.integers(-20, 20), noise=st.sampled_from([0, 0.3, 5]))
def test_metrics_ignore_rotation_reflection_scale_and_shift(name, seed, exponent, noise):
    metric, layout = NORMALIZED[name], GRID.positions + noise * random(16, 2, seed=seed)
    orthogonal = stats.ortho_group.rvs(2, random_state=seed)
    moved = (layout @ orthogonal + 100 * random(2, seed=seed)) * 10.0**exponent
    assert metric(moved, GRID) == pytest.approx(metric(layout, GRID), abs=1e-9)


@pytest.mark.parametrize("name", NORMALIZED)
def test_pipeline_ignores_a_huge_offset_and_extreme_scales(name):
    # Whole numbers, so that the offset itself rounds nothing away.
    activations, labels = np.round(50 * random(64, 12)), np.arange(64) % 16

    def score(values):
        return NORMALIZED[name](geometry.pca(geometry.class_means(values, labels)).layout(1, 2), GRID)

    for changed in (activations + 1e14, activations * 1e-20, activations * 1e20):
        assert score(changed) == pytest.approx(score(activations), abs=1e-9)


@pytest.mark.parametrize("name", NORMALIZED)
@seeded
@given(seed=st.integers(0, 999))
def test_metrics_detect_misplaced_nodes_but_ignore_symmetries(name, seed):
    metric, sign = NORMALIZED[name], -1 if name in LOWER_IS_BETTER else 1
    layout = GRID.positions + 0.05 * random(16, 2, seed=seed)
    transposed = np.arange(16).reshape(4, 4).T.ravel()
    corners_swapped = [15, *range(1, 15), 0]
    assert metric(layout[transposed], GRID) == pytest.approx(metric(layout, GRID))
    assert sign * metric(layout[corners_swapped], GRID) < sign * metric(layout, GRID) - 0.05


def test_stretching_lowers_the_fit_but_not_the_angles():
    ring = graphs.ring(10)
    assert geometry.procrustes_fit(ring.positions * [3, 1], ring) == pytest.approx(0.8)
    assert geometry.principal_angles(ring.positions * [3, 1], ring).max() < 1e-12


def test_tied_distances_get_average_ranks_and_shared_places():
    assert spearman(GRID.positions, GRID) == pytest.approx(slow_correlation(stats.spearmanr, GRID.positions, GRID))
    # In a regular simplex all points tie, so recovery is exactly at chance.
    chance = (GRID.degrees**2).sum() / (15 * GRID.degrees.sum())
    assert geometry.edge_recovery(np.eye(16), GRID) == pytest.approx(chance)


@pytest.mark.parametrize("spec", SPECS)
def test_spectral_metrics_match_networkx_and_scipy(spec):
    graph = graphs.parse(spec)
    values, vectors = np.linalg.eigh(nx.laplacian_matrix(nx.from_numpy_array(graph.adjacency)).toarray())
    distinct = np.unique(values.round(8))[1:]
    points = random(3, graph.n_nodes, 5)
    result = geometry.eigenspace_variance(points, graph)
    np.testing.assert_allclose(result.eigenvalues, distinct, atol=1e-7)
    for index, value in enumerate(distinct):
        basis = vectors[:, np.isclose(values, value)]
        expected = (basis @ basis.T @ points).var(axis=1, ddof=1).sum(axis=1)
        assert result.dimensions[index] == basis.shape[1]
        np.testing.assert_allclose(result.variance[:, index], expected)
        np.testing.assert_allclose(result.share[:, index], expected / points.var(axis=1, ddof=1).sum(axis=1))
    harmonics = vectors[:, (values > 1e-8) & (values < values[2] + 1e-8)]
    angles = [subspace_angles(x - x.mean(axis=0), harmonics)[::-1] for x in points[..., :2]]
    np.testing.assert_allclose(geometry.principal_angles(points[..., :2], graph), angles)


def test_the_weekday_order_is_a_harmonic_of_the_calendar():
    share = geometry.eigenspace_variance(graphs.ring(7, step=3).positions, graphs.ring(7)).share
    np.testing.assert_allclose(share, [0, 1, 0], atol=1e-12)


def test_two_separate_parts_put_their_variance_at_eigenvalue_zero():
    parts = graphs.from_networkx(nx.Graph([(0, 1), (2, 3)]))
    result = geometry.eigenspace_variance([[0], [0], [1], [1]], parts)
    np.testing.assert_allclose([result.eigenvalues, result.share], [[0, 2], [1, 0]], atol=1e-12)
    with pytest.raises(InputError, match="disconnected"):
        geometry.neighbor_distance_correlation(random(4, 2), parts)


def test_best_plane_finds_a_ring_behind_a_larger_one():
    calendar, taught = graphs.ring(7), graphs.ring(7, step=3)
    sizes = np.array([3, 0.3])[:, None, None]
    means = np.concatenate([sizes * calendar.positions, np.stack([taught.positions] * 2)], axis=-1)
    means = np.pad(means, [(0, 0), (0, 0), (0, 6)]) + 0.01 * random(2, 7, 10)
    found = geometry.best_plane(means, taught)
    assert found.components.tolist() == [[3, 4], [1, 2]]
    pca = geometry.pca(means[0])
    assert found.score[0] == pytest.approx(
        max(slow_fit(pca.layout(*pair), taught) for pair in combinations(range(1, 7), 2))
    )
    assert geometry.best_plane(pca, taught, geometry.dirichlet_energy).components.tolist() == [3, 4]
    assert geometry.best_plane(np.pad(taught.positions, [(0, 0), (0, 6)]), taught).score == pytest.approx(1)


def test_align_undoes_a_similarity_map_and_never_distorts():
    moved = 7 * GRID.positions @ stats.ortho_group.rvs(2, 4, random_state=0) + 3
    for aligned in geometry.align(moved, GRID):
        np.testing.assert_allclose(aligned, GRID.positions - GRID.positions.mean(axis=0), atol=1e-10)
    for d in (2, 5):
        aligned = geometry.align(random(16, d), graphs.torus(4, 4))
        assert aligned.shape == (16, d)
        assert np.ptp(pdist(aligned) / pdist(random(16, d))) < 1e-10


def test_spectral_ceilings():
    long_grid = graphs.grid(3, 7)
    harmonics = np.cos(np.pi * np.outer(np.arange(21) % 7 + 0.5, [1, 2]) / 7)
    ceiling = partial(geometry.spectral_ceiling, geometry.procrustes_fit)
    assert ceiling(long_grid) == pytest.approx(slow_fit(harmonics, long_grid))
    assert ceiling(graphs.ring(10)) == pytest.approx(1)
    assert ceiling(graphs.torus(4, 4)) == pytest.approx(0.5)
    assert ceiling(graphs.torus(4, 4), n_components=4) == pytest.approx(1)


def with_row(value):
    layouts = random(3, 16, 2)
    layouts[2, 5, 1] = value
    return layouts


@pytest.mark.parametrize("metric", [*NORMALIZED.values(), geometry.align, JUDGES["raw energy"][0]])
@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (np.full((16, 2), 0.1), "identical"),
        (np.zeros((16, 2)), "identical"),
        (np.stack([random(16, 2), np.ones((16, 2))]), r"batch index \[1\] are identical"),
        (random(2, 2), "at least three"),
        (1e200 * random(16, 2), "too large"),
        (with_row(np.nan), r"row 5 .* batch index \[2\]"),
        (with_row(-np.inf)[2], "row 5"),
        (random(15, 2), "15 rows .* 16 nodes"),
    ],
)
def test_bad_layouts_are_refused_with_the_cause(metric, layout, cause):
    with pytest.raises(InputError, match=cause):
        metric(layout, GRID)


@pytest.mark.parametrize("name", ["pearson", "spearman", "ratio", "recovery", "energy"])
def test_a_complete_graph_is_refused(name):
    with pytest.raises(InputError, match="complete"):
        NORMALIZED[name](random(5, 2), graphs.from_networkx(nx.complete_graph(5)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: geometry.neighbor_distance_correlation(np.eye(16), GRID), "equally far apart"),
        (lambda: spearman(np.eye(16), GRID), "equally far apart"),
        (lambda: geometry.neighbor_distance_correlation(random(16, 2), GRID, "pearsen"), "Did you mean"),
        (lambda: geometry.principal_angles(random(16, 1) * [1, 2], GRID), "fewer than its 2 dimensions"),
        (lambda: geometry.principal_angles(random(16, 50), GRID), "a few components"),
        (lambda: geometry.procrustes_fit(random(16, 2), nx.path_graph(16)), "from_networkx"),
    ],
)
def test_undefined_scores_raise_and_are_never_nan(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
