"""Means, PCA and pooling, judged by scikit-learn and plain loops."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.decomposition import PCA

from icgeom import geometry, graphs
from icgeom.errors import InputError

WORDS = ["null", "b", "a"]


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_class_means_match_a_loop_for_numbers_and_words():
    activations, labels = random(2, 30, 5), np.random.default_rng(1).integers(3, size=30)
    expected = np.stack([activations[:, labels == node].mean(axis=1) for node in range(3)], axis=1)
    before = activations.copy()
    np.testing.assert_allclose(geometry.class_means(activations, labels, n_classes=3), expected)
    np.testing.assert_allclose(geometry.class_means(activations.tolist(), labels.tolist()), expected)
    np.testing.assert_allclose(geometry.class_means(activations, np.take(WORDS, labels), words=WORDS), expected)
    np.testing.assert_array_equal(activations, before)


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ([0, 0, 2, 2], {"n_classes": 3}, "Class 1 has no samples"),
        ([0, 1, 2, 2], {"n_classes": 4}, "Class 3 has no samples"),
        (["a", "a", "null", "a"], {"words": WORDS}, r"Class 1 \('b'\) has no samples"),
        ([0, 1, 2, 3], {"n_classes": 3}, "label 3 in row 3"),
        ([0, 1, -1, 2], {}, "label -1 in row 2"),
        ([1, 2, 3, 3], {}, "count from 1, give `n_classes`"),
        ([0, 1, 2, 10**12], {}, "only 4 rows"),
        ([0, 1, 2, 2], {"words": ["2", "0", "1"]}, "name or its place"),
        ([0, 1, 1.5, 2], {}, "row 2"),
        ([0, 1, np.nan, 2], {}, "row 2"),
        ([0, 1, 2], {}, "4 rows"),
        (["a", "b", "a", "b"], {}, "`words`"),
        (["a", "b", "nul", "b"], {"words": WORDS}, "Did you mean 'null'"),
        (["a", "b", "a", "b"], {"words": ["a", "b", "a"]}, "more than one node"),
    ],
)
def test_bad_labels_are_named(labels, options, cause):
    with pytest.raises(InputError, match=cause):
        geometry.class_means(random(4, 2), labels, **options)


def test_means_of_identical_activations_have_no_shape():
    means = geometry.class_means(np.full((40, 3), 0.1), np.repeat(range(4), [3, 7, 11, 19]))
    with pytest.raises(InputError, match="identical"):
        geometry.pca(means)


@pytest.mark.parametrize("d", [3, 40])
def test_pca_matches_scikit_learn(d):
    means = random(2, 3, 9, d)
    result, rank = geometry.pca(means), min(8, d)
    for index in np.ndindex(2, 3):
        judge = PCA(rank, svd_solver="full").fit(means[index])
        scores = judge.transform(means[index])
        signs = np.sign(scores[np.abs(scores).argmax(axis=0), range(rank)])
        np.testing.assert_allclose(result.scores[index], scores * signs, atol=1e-10)
        np.testing.assert_allclose(result.directions[index], judge.components_ * signs[:, None], atol=1e-10)
        np.testing.assert_allclose(result.explained_variance_ratio[index], judge.explained_variance_ratio_)
    np.testing.assert_allclose(result.scores @ result.directions + result.mean[..., None, :], means)
    np.testing.assert_array_equal(result.layout(3, 1), result.scores[..., [2, 0]])


def test_signs_survive_mirroring_even_when_entries_tie():
    points = graphs.grid(3, 5).positions
    for seed in range(5):
        turned = points @ np.linalg.qr(random(6, 2, seed=seed))[0].T
        np.testing.assert_allclose(geometry.pca(turned).layout(1, 2), geometry.pca(points).scores, atol=1e-10)


@pytest.mark.parametrize("d", [3, 40])
def test_a_gram_matrix_gives_the_same_components(d):
    means = random(4, 9, d)
    direct, indirect = geometry.pca(means), geometry.pca_from_gram(geometry.gram(means, normalize=False))
    assert indirect.scores.shape == (4, 9, 8)
    np.testing.assert_allclose(indirect.scores[..., :d], direct.scores, atol=1e-9)
    assert not indirect.scores[..., d:].any()
    np.testing.assert_allclose(np.trace(geometry.gram(means), axis1=1, axis2=2), 1)


def test_pooling_finds_a_shape_that_each_draw_writes_in_its_own_directions():
    ring = graphs.ring(10)
    directions = np.linalg.qr(random(24, 200, 2))[0].swapaxes(1, 2)
    directions[1::2] = -directions[::2]  # So that a mean of vectors cancels the ring exactly.
    draws = ring.positions @ directions + 0.25 * random(24, 10, 200, seed=1)
    pooled = geometry.pooled_pca(draws).layout(1, 2)
    assert geometry.procrustes_fit(pooled, ring) > 0.85
    assert geometry.procrustes_fit(geometry.pca(draws.mean(axis=0)).layout(1, 2), ring) < 0.7
    draws[0] *= 1e6
    np.testing.assert_allclose(geometry.pooled_pca(draws).layout(1, 2), pooled, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: geometry.pca(random(5, 9)).layout(0, 1), "numbered from 1"),
        (lambda: geometry.pca(random(5, 9)).layout(4, 5), "no component 5"),
        (lambda: geometry.pca(random(5, 9)).layout(2, 2), "differ"),
        (lambda: geometry.pca(random(2, 9)), "at least three"),
        (lambda: geometry.pca(random(9)), "shape"),
        (lambda: geometry.pca([[1, 2], [3], [4, 5]]), "rectangular"),
        (lambda: geometry.pca(random(4, 2) * 1j), "real numbers"),
        (lambda: geometry.pca(np.ma.masked_equal([[1, 2], [3, 0], [4, 5]], 0)), "row 1"),
        (lambda: geometry.pooled_pca(random(5, 9)), "draw"),
        (lambda: geometry.pca_from_gram(random(5, 5)), "not symmetric"),
        (lambda: geometry.pca_from_gram(np.zeros((5, 5))), "identical"),
        (lambda: geometry.pca_from_gram(graphs.ring(5).hop_distances), "negative eigenvalues"),
    ],
)
def test_bad_points_are_refused_with_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_tensors_of_any_float_type_with_gradients(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(random(12, 4), dtype=getattr(torch, dtype), requires_grad=True)
    labels = torch.arange(12) % 4
    expected = np.array(tensor.tolist()).reshape(3, 4, 4).mean(axis=0)
    np.testing.assert_allclose(geometry.class_means(tensor, labels), expected, atol=1e-12)
    np.testing.assert_allclose(geometry.class_means(list(tensor), list(labels)), expected, atol=1e-12)


def test_the_metrics_load_only_the_light_install():
    code = (
        "import sys; from icgeom import geometry, graphs; grid = graphs.grid(3, 3);"
        "geometry.neighbor_distance_correlation(grid.positions, grid);"
        "print(sorted({'torch', 'plotly', 'xarray', 'pydantic', 'sklearn', 'pandas', 'einops'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
