"""Graphs, judged by networkx."""

import dataclasses
import pickle
import warnings
from random import Random

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.spatial.distance import pdist, squareform

from icgeom import geometry, graphs
from icgeom.errors import InputError


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("grid:3x5", nx.grid_2d_graph(3, 5)),
        (" Grid: 2 × 3 ", nx.grid_2d_graph(2, 3)),
        ("ring:10", nx.cycle_graph(10)),
        ("ring:7:3", nx.circulant_graph(7, [3])),
        ("ring:0,2,1,3", nx.cycle_graph([0, 2, 1, 3])),
        ("line:8", nx.path_graph(8)),
        ("torus:3x4", nx.grid_2d_graph(3, 4, periodic=True)),
        ("tree:2x3", nx.balanced_tree(2, 3)),
        ("tree:3x2", nx.balanced_tree(3, 2)),
    ],
)
def test_families_match_networkx(spec, expected):
    graph, nodes = graphs.parse(spec), sorted(expected)
    np.testing.assert_array_equal(graph.adjacency, nx.to_numpy_array(expected, nodes))
    np.testing.assert_array_equal(graph.hop_distances, nx.floyd_warshall_numpy(expected, nodes))
    assert graph.degrees.tolist() == [expected.degree[node] for node in nodes]
    assert len(graph.edges) == expected.number_of_edges()
    assert graph.adjacency[tuple(graph.edges.T)].all()
    assert graphs.parse(graph.name) == graph


@pytest.mark.parametrize("spec", ["grid:3x4", "ring:7:3", "ring:0,2,4,1,3", "line:5", "hex:4x5", "torus:4x5"])
def test_neighbours_are_exactly_the_closest_positions(spec):
    graph = graphs.parse(spec)
    distances = pdist(graph.positions)
    np.testing.assert_array_equal(squareform(np.isclose(distances, distances.min())), graph.adjacency)


def test_a_honeycomb_is_connected_and_made_of_hexagons():
    honeycomb = nx.from_numpy_array(graphs.hexagonal(4, 5).adjacency)
    assert len(honeycomb) == 20
    assert nx.is_connected(honeycomb)
    assert {len(cycle) for cycle in nx.minimum_cycle_basis(honeycomb)} == {6}


def test_a_step_is_an_order():
    assert graphs.ring(7, step=3) == graphs.ring(7, order=[0, 3, 6, 2, 5, 1, 4]) != graphs.ring(7)
    assert len({graphs.ring(7, step=3), graphs.ring(7, step=10), graphs.ring(7)}) == 2


def test_a_graph_is_frozen_also_after_a_trip_to_a_worker():
    source = graphs.ring(5).adjacency.copy()
    graph = graphs.from_adjacency(source)
    source[:] = 0
    for copy in (graph, pickle.loads(pickle.dumps(graph))):
        assert copy.adjacency.sum() == 10
        for array in (copy.adjacency, copy.positions, copy.edges, copy.degrees, copy.hop_distances):
            assert not array.flags.writeable
        with pytest.raises(dataclasses.FrozenInstanceError):
            copy.name = "other"


def test_without_positions_a_graph_gets_its_spectral_embedding():
    source = nx.grid_2d_graph(3, 4)
    layout = nx.spectral_layout(source)
    expected = np.array([layout[node] for node in source])
    assert subspace_angles(graphs.from_networkx(source).positions, expected).max() < 1e-8
    # The Petersen graph's first eigenspace is fivefold, and no two of its axes are special.
    assert graphs.from_networkx(nx.petersen_graph()).positions.shape == (10, 5)


def test_networkx_names_and_positions_are_kept():
    source = nx.MultiGraph([("b", "a"), ("a", "c"), ("a", "b")])
    nx.set_node_attributes(source, {"a": (0, 0, 1), "b": (1, 0, 0), "c": (0, 2, 0)}, "pos")
    graph = graphs.from_networkx(source)
    assert graph.labels == ("b", "a", "c")
    assert graph.positions.tolist() == [[1, 0, 0], [0, 0, 1], [0, 2, 0]]
    assert graph.edges.tolist() == [[0, 1], [1, 2]]
    assert graphs.from_adjacency(nx.adjacency_matrix(nx.path_graph(3)), graph.positions) == graph


def test_weights_set_the_walk_and_the_laplacian_but_not_the_hops():
    source = nx.karate_club_graph()
    graph, plain = graphs.from_networkx(source), graphs.from_networkx(source, ignore_weights=True)
    assert (graph.is_plain, graph.directed, plain.is_plain) == (False, False, True)
    assert graph != graphs.Graph(graph.adjacency, graph.positions)
    np.testing.assert_array_equal(graph.adjacency, plain.weights)
    np.testing.assert_array_equal(graph.hop_distances, nx.floyd_warshall_numpy(source, weight=None))
    np.testing.assert_allclose(graph.transitions, nx.google_matrix(source, alpha=1))
    expected = np.array(list(nx.spectral_layout(source).values()))
    for scale in (1, 1e-15, 1e15):
        assert subspace_angles(graphs.Graph(scale * graph.weights).positions, expected).max() < 1e-8
    points = np.random.default_rng(0).normal(size=(34, 3))
    energy = 2 * np.trace(points.T @ nx.laplacian_matrix(source) @ points)
    assert geometry.dirichlet_energy(points, graph, normalize=False) == pytest.approx(energy)
    assert geometry.permutation_test(geometry.dirichlet_energy, points, graph).null_mean == pytest.approx(1, abs=0.01)


def test_a_one_way_ring_has_the_shape_of_a_ring():
    source, ring = nx.cycle_graph(6, nx.DiGraph), graphs.ring(6)
    graph = pickle.loads(pickle.dumps(graphs.from_networkx(source)))
    assert graph.directed
    np.testing.assert_array_equal(graph.transitions, np.roll(np.eye(6), 1, axis=1))
    np.testing.assert_array_equal(graph.hop_distances, ring.hop_distances)
    assert geometry.share(ring.positions, graph) == pytest.approx(1)
    source.add_edge(2, 2)
    assert graphs.from_networkx(source, ring.positions, directed=False, drop_self_loops=True) == ring


def test_numbered_nodes_out_of_order_are_kept_with_a_warning_or_sorted():
    source = nx.path_graph([2, 10, -1, 0])
    with pytest.warns(UserWarning, match='order="sorted"'):
        assert graphs.from_networkx(source).labels == ("2", "10", "-1", "0")
    with warnings.catch_warnings(action="error"):
        assert graphs.from_networkx(source, order="given").labels == ("2", "10", "-1", "0")
        graph = graphs.from_networkx(source, order="sorted")
    assert (graph.labels, graph.edges.tolist()) == (("-1", "0", "2", "10"), [[0, 1], [0, 3], [2, 3]])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: graphs.from_networkx(nx.DiGraph(["ab", "bc"])).transitions, "Node 'c' .* no way out"),
        (lambda: graphs.from_networkx(nx.path_graph(3), directed=True), "says that it is undirected"),
        (lambda: graphs.from_networkx(nx.path_graph(3), order="sort"), "Did you mean 'sorted'"),
        (lambda: graphs.from_networkx(nx.Graph([(0, 1, {"weight": "far"})])), "must be numbers"),
        (lambda: graphs.from_networkx(nx.path_graph(2001)), "2,000"),
        (lambda: graphs.from_networkx(nx.path_graph(3), {0: (0, 0)}), "Node 1 has no position"),
        (
            lambda: graphs.from_adjacency([[0, 1, 0], [0, 0, 1], [1, 0, 0]]),
            "node 0 to node 1 but none leads back.*`directed`",
        ),
        (lambda: graphs.from_adjacency([[0, 2], [-2, 0]]), "node 1 to node 0 has weight -2"),
        (lambda: graphs.from_adjacency([[0, 1], [1, 1]]), "Node 1 has an edge to itself"),
        (lambda: graphs.from_adjacency([[0, np.inf], [1, 0]], labels="ab"), "'a' to node 'b' has weight inf"),
        (lambda: graphs.from_adjacency(np.zeros((3, 3))), "no edges"),
        (lambda: graphs.from_adjacency(np.zeros((3, 2))), "square"),
        (lambda: graphs.from_adjacency(np.broadcast_to(0, (10**6, 10**6))), "2,000"),
        (lambda: graphs.from_adjacency(graphs.ring(4).adjacency, np.eye(3)), "4 nodes"),
        (lambda: graphs.from_adjacency(graphs.ring(4).adjacency, np.ones((4, 2))), "identical"),
        (lambda: graphs.from_networkx(nx.Graph([(0, 1), (2, 3)])).hop_distances, "disconnected"),
        (lambda: graphs.grid(2.5, 4), "whole number"),
        (lambda: graphs.parse("grid:100000x100000"), "2,000"),
        (lambda: graphs.parse("ring:999999999999"), "2,000"),
        (lambda: graphs.parse("tree:9x999999999"), "2,000"),
        (lambda: graphs.parse("grid:0x4"), "at least 1"),
        (lambda: graphs.parse("line:2"), "at least three"),
        (lambda: graphs.parse("ring:10:5"), "shares no factor"),
        (lambda: graphs.parse("ring:1,2,3"), "0 to 2"),
        (lambda: graphs.parse("gird:4x4"), "Did you mean 'grid'"),
        (lambda: graphs.parse("grid:4"), "like grid:4x4"),
        (lambda: graphs.parse("no/such/edges.csv"), "does not exist"),
    ],
)
def test_bad_graphs_are_refused_with_the_cause(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


def test_any_spec_gives_a_graph_or_a_clear_error():
    for rng in map(Random, range(150)):
        family = rng.choice(["grid", "ring", "line", "hex", "torus", "tree", "", "x"])
        noise = "".join(rng.choices("0123x:,-. \0é", k=rng.randint(0, 3)))
        two_sizes = f"{rng.randint(0, 5)}{rng.choice('x:,')}{rng.randint(0, 3)}"
        try:
            graph = graphs.parse(f"{family}:{rng.choice([noise, two_sizes])}")
        except InputError:
            continue
        assert nx.is_connected(nx.from_numpy_array(graph.adjacency))
        assert graph.name.startswith(family)
