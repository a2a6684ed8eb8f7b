"""The metrics take arrays and labels by the rules of `from_activations` and `score`."""

import numpy as np
import pytest

from icgeom import geometry

RNG = np.random.default_rng(0)
LABELS = RNG.permutation(np.arange(40) % 4)
LAYERS = RNG.normal(size=(2, 40, 16))
MEANS = np.stack([LAYERS[:, node == LABELS].mean(axis=1) for node in range(4)], axis=1)
GROUPS = np.arange(40) // 5
TARGETS = LAYERS[0, :, :3] + 0.1 * RNG.normal(size=(40, 3))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("activations", "labels", "options"),
    [
        (LAYERS, LABELS[None], {}),
        (LAYERS, LABELS[:, None].astype(float), {}),
        (LAYERS[:, None], LABELS[None], {}),
        (LAYERS.reshape(2, 8, 5, 16), LABELS.reshape(8, 5), {}),
        (LAYERS, LABELS + 1, {"n_classes": 4}),
        (LAYERS, LABELS + 1990, {"words": ["1990", "1991", "1992", "1993"]}),
        (np.insert(LAYERS, 0, np.nan, axis=1), [-100, *LABELS], {}),
        (np.insert(LAYERS, 0, 900, axis=1), [-100, *np.take(list("abcd"), LABELS)], {"words": list("abcd")}),
        ({"hidden_states": (LAYERS[1], *LAYERS)}, LABELS, {}),
    ],
)
def test_class_means_reads_each_form(activations, labels, options):
    np.testing.assert_allclose(geometry.class_means(activations, labels, **options), MEANS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: geometry.class_means(LAYERS.swapaxes(0, 1), LABELS), "swap the axes"),
        (lambda: geometry.class_means(LAYERS.astype(np.int16), LABELS), "bfloat16"),
        (lambda: geometry.pca(np.zeros((4, 3), "V2")), "bfloat16"),
        (lambda: geometry.pca(dict(enumerate(MEANS))), "Stack"),
        (lambda: geometry.decoding(LAYERS[0].reshape(8, 5, 16), TARGETS.reshape(8, 5, 3), range(8)), "reshape"),
        # With as many prompts as places, the lengths alone would agree.
        (lambda: geometry.decoding(LAYERS[0, :25].reshape(5, 5, 16), TARGETS[:25].reshape(5, 5, 3), range(5)), "resh"),
    ],
)
def test_what_cannot_be_read_gets_its_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_decoding_drops_a_batch_of_one():
    expected = geometry.decoding(LAYERS[0], TARGETS, GROUPS)
    assert geometry.decoding(LAYERS[0], TARGETS[None], GROUPS[:, None]) == expected


def test_plain_arithmetic_keeps_an_outsized_row_and_warns():
    layers = LAYERS.copy()
    layers[1, 7] *= 300
    with pytest.warns(UserWarning, match="outsized in 1 of 40 rows"):
        means = geometry.class_means(layers, LABELS)
    np.testing.assert_allclose(means[1, LABELS[7]], layers[1, LABELS[7] == LABELS].mean(axis=0))
    with pytest.warns(UserWarning, match="outsized in 1 of 40 rows"):
        geometry.decoding(layers[1], TARGETS, GROUPS)
