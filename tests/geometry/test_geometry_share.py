"""The share and its gain, against a naive loop."""

import tracemalloc
from functools import partial
from itertools import permutations

import numpy as np
import pytest
import scipy.linalg

from icgeom import geometry, graphs

GRAPHS = ["grid:4x4", "grid:3x7", "ring:10", "ring:7:3", "line:8", "hex:3x4", "torus:4x4", "torus:3x5", "tree:2x3"]
across_halves = partial(geometry.share, halves=True)


def naive_eigenspaces(graph):
    values, vectors = np.linalg.eigh(np.diag(graph.degrees) - graph.adjacency)
    return [vectors[:, np.isclose(values, value)] for value in np.unique(values.round(8))[1:]]


def naive_basis(graph):
    spaces = naive_eigenspaces(graph)
    axes = [axis - axis.mean() for axis in graph.positions.T if np.ptp(axis)]
    chosen = {int(np.argmax([np.linalg.norm(space.T @ axis) for space in spaces])) for axis in axes}
    return np.hstack([spaces[index] for index in chosen])


def naive_share(a, b, graph, nodes=None, basis=None):
    if nodes is None:
        nodes = [node for node in range(graph.n_nodes) if not np.isnan(a[node, 0] + b[node, 0])]
    a, b, basis = (
        each[nodes] - each[nodes].mean(axis=0) for each in (a, b, naive_basis(graph) if basis is None else basis)
    )
    basis = scipy.linalg.orth(basis, rcond=1e-8)
    gram = (a @ b.T + b @ a.T) / 2
    return np.trace(basis @ basis.T @ gram) / np.trace(gram)


def noisy_halves(graph, *batch, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    halves = rng.normal(size=(*batch, 1, graph.n_nodes, 30)) + 0.3 * rng.normal(size=(*batch, 2, graph.n_nodes, 30))
    halves[rng.random(halves.shape[:-1]) < missing] = np.nan
    return halves + 100


@pytest.mark.parametrize("spec", GRAPHS)
def test_shares_and_gains_match_a_naive_loop(spec):
    graph = graphs.parse(spec)
    task, control = (noisy_halves(graph, 4, seed=seed, missing=0.04) for seed in (0, 1))
    assert across_halves(task, graph) == pytest.approx([naive_share(a, b, graph) for a, b in task])
    assert geometry.share(task[:, 0], graph) == pytest.approx([naive_share(a, a, graph) for a, _ in task])
    both = [np.flatnonzero(~np.isnan(draw).any(axis=(0, 2))) for draw in task + control]
    gains = [
        naive_share(*one, graph, nodes) - naive_share(*other, graph, nodes)
        for one, other, nodes in zip(task, control, both, strict=True)
    ]
    result = geometry.share_gain(task, control, graph, halves=True)
    assert result.gain == pytest.approx(gains)
    assert result.kept.sum(axis=1).tolist() == [len(nodes) for nodes in both]


@pytest.mark.parametrize("spec", GRAPHS)
@pytest.mark.parametrize("with_positions", [True, False])
def test_neither_numbering_nor_a_turn_of_the_positions_matters(spec, with_positions):
    built, rng = graphs.parse(spec), np.random.default_rng(2)
    order, halves = rng.permutation(built.n_nodes), noisy_halves(built, missing=0.05)
    turn = np.linalg.qr(rng.normal(size=(built.positions.shape[1],) * 2))[0]
    graph = graphs.Graph(built.adjacency, built.positions if with_positions else None)
    renumbered = graphs.Graph(
        built.adjacency[order][:, order], built.positions[order] @ turn if with_positions else None
    )
    assert across_halves(halves[:, order], renumbered) == pytest.approx(across_halves(halves, graph))


def test_a_long_grid_gets_one_eigenspace_for_each_side():
    graph = graphs.grid(3, 7)
    assert geometry.share(graph.positions, graph) > 0.98
    assert geometry.share(graph._spectrum.vectors[:, 1:2], graph) == pytest.approx(0)


@pytest.mark.parametrize(
    ("spec", "chance", "bar"),
    [("grid:4x4", 2 / 15, 0.05), ("line:8", 1 / 7, 0.05), ("torus:4x4", 4 / 15, 0.05), ("grid:10x10", 2 / 99, 1 / 132)],
)
def test_chance_and_the_bar(spec, chance, bar):
    graph = graphs.parse(spec)
    assert (geometry.chance_share(graph), geometry.gain_bar(graph)) == pytest.approx((chance, bar))


@pytest.mark.parametrize("width", [4, 30])
def test_the_permutation_test_shuffles_only_the_nodes_that_are_there(width):
    graph = graphs.ring(7)
    halves = noisy_halves(graph, 2)[..., :width]
    halves[0, 1, [2, 3]] = np.nan
    result = geometry.permutation_test(across_halves, halves, graph)
    assert result.null_mean == pytest.approx([2 / 4, 2 / 6])
    nodes, null = [0, 1, 4, 5, 6], []
    for order in permutations(nodes):
        moved = halves[0].copy()
        moved[:, nodes] = moved[:, order]
        null.append(naive_share(*moved, graph))
    assert result.p_value[0] == pytest.approx(np.mean(np.array(null) >= null[0] - 1e-12))


def test_a_drift_that_the_halves_do_not_share_cancels():
    graph = graphs.ring(10)
    words = np.pad(np.eye(10), [(0, 0), (0, 4)])
    first, second = words.copy(), words.copy()
    first[:, 10:12] = second[:, 12:14] = 3 * graph.positions
    assert geometry.share((first + second) / 2, graph) > 0.8
    assert across_halves([first, second], graph) == pytest.approx(geometry.chance_share(graph))


def test_each_eigenspace_has_a_share_also_with_missing_nodes():
    graph = graphs.grid(3, 4)
    halves = noisy_halves(graph, 3, missing=0.05)
    expected = [[naive_share(a, b, graph, basis=space) for space in naive_eigenspaces(graph)] for a, b in halves]
    assert across_halves(halves, graph, by_eigenspace=True) == pytest.approx(np.array(expected))
    test = geometry.permutation_test(partial(across_halves, by_eigenspace=True), halves, graph, n_permutations=9)
    assert test.statistic == pytest.approx(np.array(expected))
    assert geometry.chance_share(graphs.ring(6), by_eigenspace=True) == pytest.approx([0.4, 0.4, 0.2])


def test_a_share_builds_no_matrix_of_nodes_by_nodes():
    graph = graphs.grid(25, 25)
    halves = noisy_halves(graph, missing=0.05)[..., :8]
    geometry.chance_share(graph)
    tracemalloc.start()
    across_halves(halves, graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < graph.adjacency.nbytes / 4


def naive_distances(a, b):
    squared = ((a[:, None] - a[None]) * (b[:, None] - b[None])).sum(axis=-1)
    return squared / np.nanmean(squared[~np.eye(len(a), dtype=bool)])


def test_pooling_averages_squared_distances_pair_by_pair():
    halves = noisy_halves(graphs.grid(3, 3), 5)
    whole = geometry.pooled_gram(geometry.squared_distances(halves[:, 0]))
    assert whole == pytest.approx(geometry.gram(halves[:, 0]).mean(axis=0))
    halves[0, 0, 2] = halves[1, 1, 3] = halves[:, 1, 8] = np.nan
    mean = np.nanmean([naive_distances(a[:8], b[:8]) for a, b in halves], axis=0)
    expected = -(np.eye(8) - 1 / 8) @ mean @ (np.eye(8) - 1 / 8)
    pooled = geometry.pooled_gram(geometry.squared_distances(halves, halves=True))
    assert pooled[:8, :8] == pytest.approx(expected / np.trace(expected))
    assert np.isnan(pooled[8]).all()


def test_a_gram_matrix_across_halves_can_be_negative_and_a_pooled_one_cannot():
    vectors = graphs.line(4)._spectrum.vectors
    halves = np.array([vectors * [3, 1, -2], vectors])
    assert geometry.cross_gram(halves + 5) == pytest.approx(vectors * [3, 1, -2] @ vectors.T)
    pooled = geometry.pooled_gram(geometry.squared_distances([halves], halves=True))
    assert pooled == pytest.approx(vectors * [0.75, 0.25, 0] @ vectors.T)


def test_the_hop_profile_matches_a_naive_loop():
    graph = graphs.grid(3, 3)
    task, control = (noisy_halves(graph, 2, seed=seed) for seed in (0, 1))
    task[1, 0, 0] = control[1, 1, 2] = np.nan  # No pair of the other nodes is four hops apart.
    profile = geometry.hop_profile(task, control, graph, halves=True)
    for draw, nodes in enumerate([np.arange(9), np.array([1, 3, 4, 5, 6, 7, 8])]):
        difference = naive_distances(*task[draw][:, nodes]) - naive_distances(*control[draw][:, nodes])
        hops = graph.hop_distances[nodes][:, nodes]
        expected = [difference[hops == hop].mean() if hop in hops else np.nan for hop in (1, 2, 3, 4)]
        assert profile[draw] == pytest.approx(expected, nan_ok=True)
    assert np.isnan(profile).sum() == 1


def test_what_cannot_be_known_is_an_error_or_on_request_nan():
    graph, words = graphs.ring(6), np.eye(6)
    few, holed = words.copy(), words.copy()
    few[3:] = holed[1, 1] = np.nan
    for call, message in [
        (lambda: geometry.share(few, graph), "says nothing"),
        (lambda: geometry.share(np.eye(3), graphs.ring(3)), "says nothing"),
        (lambda: geometry.share(holed, graph, strict=False), "NaN or infinity in row 1"),
        (lambda: geometry.share(np.full((6, 2), 0.1), graph), "identical"),
        (lambda: geometry.share(words[:5], graph), "5 rows"),
        (lambda: geometry.share(1.0, graph), "must have shape"),
        (lambda: across_halves([words, -words], graph), "no variance in common"),
        (lambda: across_halves(words, graph), "2, node, d"),
        (lambda: geometry.share_gain([words], words, graph), "batch axes"),
        (lambda: geometry.pooled_gram(words), "draw"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    stack = [[few, words], [words, -words], [words * np.nan, words], [words, words]]
    assert np.isnan(across_halves(stack, graph, strict=False)).tolist() == [True, True, True, False]
