import pickle

import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA

from icgeom import graphs
from icgeom.causal import Subspace

MEANS = np.random.default_rng(0).standard_normal((7, 12)) + 3


def assert_same_span(subspace, rows):
    assert subspace.basis.shape == np.shape(rows)
    assert subspace_angles(subspace.basis.T, np.transpose(rows)).max() < 1e-6


def test_a_basis_is_orthonormalised_in_order_whatever_its_scale():
    rows = MEANS[:3] * [[1e-9], [1], [1e9]]
    subspace = Subspace(rows)
    np.testing.assert_allclose(subspace.basis @ subspace.basis.T, np.eye(3), atol=1e-12)
    np.testing.assert_allclose(subspace.basis[0], MEANS[0] / np.linalg.norm(MEANS[0]))
    assert_same_span(subspace, MEANS[:3])
    np.testing.assert_allclose(Subspace(-subspace.basis).basis, -subspace.basis, atol=1e-12)


def test_it_is_a_frozen_copy_of_lists_or_tensors_and_survives_pickling():
    center = np.ones(3)
    basis = torch.tensor([[0, 2, 0]], dtype=torch.bfloat16, requires_grad=True)
    subspace = Subspace(basis, center, "m@1")
    center[0] = 5
    copy = pickle.loads(pickle.dumps(subspace))
    assert (copy.basis.tolist(), copy.center.tolist(), copy.model) == ([[0, 1, 0]], [1, 1, 1], "m@1")
    with pytest.raises(AttributeError):
        subspace.model = None
    with pytest.raises(ValueError, match="read-only"):
        subspace.basis[0, 0] = 1


def test_components_of_means_agree_with_scikit_learn():
    subspace, judge = Subspace.from_means(MEANS), PCA().fit(MEANS)
    np.testing.assert_allclose(abs(subspace.basis @ judge.components_[2:4].T), np.eye(2), atol=1e-9)
    np.testing.assert_allclose(subspace.center, judge.mean_)
    assert_same_span(Subspace.from_means(MEANS, range(1, 7)), judge.components_[:6])


def test_regression_finds_a_planted_plane_under_larger_structure():
    ring, angles = graphs.ring(7), 2 * np.pi * np.arange(7) / 7
    harmonic = np.stack([np.cos(2 * angles), np.sin(2 * angles)], axis=1)
    means = ring.positions @ MEANS[:2] + 10 * harmonic @ MEANS[2:4] + MEANS[4]
    assert_same_span(Subspace.from_positions(means, ring), MEANS[:2])


def test_nodes_on_a_line_give_one_direction():
    line = graphs.grid(1, 7)
    assert_same_span(Subspace.from_positions(np.arange(7)[:, None] * MEANS[0], line), MEANS[:1])


def test_random_subspaces_are_seeded_and_can_lie_within_another():
    first, again, other = (Subspace.random(12, 2, seed).basis for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    span = Subspace.from_means(MEANS, range(1, 7), model="m@1")
    inside = Subspace.random(12, 2, 0, within=span)
    np.testing.assert_allclose(inside.basis @ span.basis.T @ span.basis, inside.basis, atol=1e-12)
    assert inside.model == "m@1"
    assert np.array_equal(inside.center, span.center)


def test_a_placebo_lies_in_the_span_of_the_centred_means_and_favours_no_direction():
    span = PCA(6).fit(MEANS).components_
    assert_same_span(Subspace.span_of(MEANS), span)
    drawn = [Subspace.random_in_span(MEANS, 2, seed, model="m@1") for seed in range(200)]
    projectors = [each.basis.T @ each.basis for each in drawn]
    np.testing.assert_allclose(projectors[0] @ span.T @ span, projectors[0], atol=1e-12)
    np.testing.assert_allclose(span @ np.mean(projectors, axis=0) @ span.T, np.eye(6) / 3, atol=0.06)
    np.testing.assert_allclose(drawn[0].center, MEANS.mean(axis=0))
    assert drawn[0].model == "m@1"


def test_a_scrambled_graph_has_the_plane_of_another_placement_and_never_its_own():
    ring, means = graphs.ring(4), MEANS[:4]
    # Four words can stand on a ring in three ways.
    own, *others = (Subspace.from_positions(means[order], ring) for order in ([0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2]))
    for seed in range(12):
        drawn = Subspace.scrambled(means, ring, seed)
        angles = [subspace_angles(drawn.basis.T, each.basis.T).max() for each in (own, *others)]
        assert angles[0] > 0.1
        assert min(angles) < 1e-6


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Subspace.from_means(MEANS, (6, 7)), "no component 7.*7 words have 6"),
        (lambda: Subspace.from_means(MEANS[[0, 1, 2, 0, 1, 2]]), "no component 4.*have 2"),
        (lambda: Subspace.from_means(MEANS, (0, 1)), "numbered from 1"),
        (lambda: Subspace.from_means(MEANS, (1, 1)), "distinct"),
        (lambda: Subspace.from_means(MEANS * np.nan), "finite"),
        (lambda: Subspace.from_positions(MEANS, graphs.ring(8)), "7 word means.*8 nodes"),
        (lambda: Subspace([[1, 2, 3], [2, 4, 6]]), "rank-deficient: row 1"),
        (lambda: Subspace([[0, 0, 0]]), "rank-deficient: row 0"),
        (lambda: Subspace([[1, np.inf]]), "finite"),
        (lambda: Subspace(MEANS.T), "one row per direction"),
        (lambda: Subspace(MEANS[0]), r"shape \[rank, d_model\]"),
        (lambda: Subspace([["a"]]), "numbers"),
        (lambda: Subspace(MEANS, center=[1, 2]), "width 2.*width 12"),
        (lambda: Subspace.random(12, 3, 0, within=Subspace(MEANS[:2])), "rank 1 to 2"),
        (lambda: Subspace.random_in_span(MEANS, 6, 0), "span only 6 dimensions"),
        (lambda: Subspace.span_of(MEANS[[0, 0, 0]]), "all the same"),
        (lambda: Subspace.scrambled(MEANS, graphs.ring(8), 0), "7 word means.*8 nodes"),
        (lambda: Subspace.random(8, 1, 0, within=Subspace(MEANS)), "width 12"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
