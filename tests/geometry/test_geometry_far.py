"""The far gain, against a plain regression and against models whose reach is known."""

import itertools

import numpy as np
import pytest

from icgeom import geometry, graphs

RING = graphs.ring(10)


def regressed(halves, graph):
    """The far share from one row of a regression for each far pair of the nodes that are there."""
    kept = np.flatnonzero(np.isfinite(halves).all(axis=(0, 2)))
    first, second = halves[:, kept] - halves[:, kept].mean(axis=1, keepdims=True)
    gram = (first @ second.T + second @ first.T) / 2
    basis = np.linalg.qr(graph.shape_basis[kept] - graph.shape_basis[kept].mean(axis=0))[0]
    rows, targets, each = [], [], np.eye(len(kept))
    for i, j in itertools.combinations(range(len(kept)), 2):
        if graph.hop_distances[kept[i], kept[j]] >= 3:
            rows.append([basis[i] @ basis[j], *(each[i] + each[j])])
            targets.append(gram[i, j] / np.trace(gram))
    rank = basis.shape[1]
    return np.linalg.lstsq(np.array(rows), targets)[0][0] * rank * (1 - rank / (len(kept) - 1))


@pytest.mark.parametrize("name", ["ring:12", "grid:4x4", "line:12", "tree:2x4"])
def test_it_equals_a_plain_regression_whichever_nodes_are_missing(name):
    graph, rng = graphs.parse(name), np.random.default_rng(0)
    task, control = rng.normal(size=(2, 3, 1, graph.n_nodes, 8)) + 0.3 * rng.normal(size=(2, 3, 2, graph.n_nodes, 8))
    task[1, 0, 4] = control[1, 0, 4] = np.nan
    found = geometry.far_gain(task, control, graph, halves=True)
    assert found.task == pytest.approx([regressed(each, graph) for each in task])
    assert found.gain == pytest.approx(found.task - [regressed(each, graph) for each in control])
    assert found.kept.sum(axis=1).tolist() == [graph.n_nodes, graph.n_nodes - 1, graph.n_nodes]


@pytest.mark.parametrize("name", ["ring:9", "ring:10", "grid:3x4", "line:9", "tree:2x4"])
def test_one_step_has_none_and_a_map_has_its_whole_gain(name):
    graph = graphs.parse(name)
    words = np.diag(np.random.default_rng(0).uniform(0.5, 2, graph.n_nodes))
    counter = words + graph.transitions @ words
    assert geometry.share_gain(counter, words, graph).gain > 0.05
    assert geometry.far_gain(counter, words, graph).gain == pytest.approx(0, abs=1e-9)
    unrelated = np.eye(graph.n_nodes)
    a_map = np.hstack([unrelated, 2 * graph.shape_basis])
    assert geometry.far_gain(a_map, unrelated, graph).gain == pytest.approx(
        geometry.share_gain(a_map, unrelated, graph).gain
    )


def test_by_eigenspace_the_first_of_a_ring_is_its_shape():
    task, control = np.random.default_rng(0).normal(size=(2, 10, 8))
    each = geometry.far_gain(task, control, RING, by_eigenspace=True, strict=False).gain
    assert each.shape == (5,)
    assert each[0] == pytest.approx(geometry.far_gain(task, control, RING).gain)


@pytest.mark.parametrize("name", ["ring:5", "ring:7", "ring:8", "grid:3x3", "line:6", "line:8", "hex:3x3", "tree:2x3"])
def test_a_small_graph_has_none(name):
    graph = graphs.parse(name)
    words = np.eye(graph.n_nodes)
    with pytest.raises(ValueError, match=f"Too few nodes of {name} are 3 or more hops apart"):
        geometry.far_gain(words, words, graph)
    assert np.isnan(geometry.far_gain(words, words, graph, strict=False).gain)


def test_means_without_variance_have_none():
    with pytest.raises(ValueError, match="control's means are identical"):
        geometry.far_gain(np.eye(10), np.ones((10, 3)), RING)
    assert np.isnan(geometry.far_gain(np.eye(10), np.full((10, 3), np.nan), RING, strict=False).gain)
