import pickle

import numpy as np
import pytest
import torch

from icgeom import causal
from icgeom.causal import Subspace

_NUMBERS = np.random.default_rng(0).standard_normal((11, 8))
A, B, CENTER = _NUMBERS[:3]
X = _NUMBERS[5:].reshape(2, 3, 8)
PLANE = Subspace(_NUMBERS[3:5], CENTER)
OTHER = Subspace.random(8, 2, seed=1)
PROJECTOR = np.linalg.pinv(_NUMBERS[3:5]) @ _NUMBERS[3:5]

# Each edit, and its textbook formula.
EDITS = {
    "swap": (lambda **k: causal.swap(PLANE, A, B, **k), X + (B - A) @ PROJECTOR),
    "interchange": (lambda **k: causal.interchange(PLANE, A, **k), X + (A - X) @ PROJECTOR),
    "ablate": (lambda **k: causal.ablate(PLANE, **k), X - (X - CENTER) @ PROJECTOR),
    "keep_only": (lambda **k: causal.keep_only(PLANE, **k), CENTER + (X - CENTER) @ PROJECTOR),
    "rotate": (lambda **k: causal.rotate(PLANE, np.pi, **k), X - 2 * (X - CENTER) @ PROJECTOR),
    "shift": (lambda **k: causal.shift(A, **k), X + A),
}


def applied(edit, x=X):
    return edit.apply(torch.tensor(x)).numpy()


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize("strength", [1, -0.3])
def test_each_edit_equals_its_formula_scaled_by_the_strength(name, strength):
    make, expected = EDITS[name]
    edit = make(layers=0, strength=strength, at="all")
    np.testing.assert_allclose(applied(edit), X + strength * (expected - X), atol=1e-12)
    np.testing.assert_allclose(applied(edit, X[0, 0]), applied(edit)[0, 0], atol=1e-12)
    np.testing.assert_allclose(edit.change(X), strength * (expected - X), atol=1e-12, strict=True)


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_at_the_probe_changes_only_the_last_position(name):
    make, everywhere = EDITS[name]
    edit, expected = make(layers=0, at="probe"), X.copy()
    expected[:, -1] = everywhere[:, -1]
    np.testing.assert_allclose(applied(edit), expected, atol=1e-12)
    np.testing.assert_allclose(applied(edit, X[0]), expected[0], atol=1e-12)
    np.testing.assert_allclose(applied(edit, X[0, -1]), expected[0, -1], atol=1e-12)


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_edits_are_pure_keep_the_dtype_and_do_nothing_at_strength_zero(name, dtype):
    make, x = EDITS[name][0], torch.tensor(X, dtype=dtype)
    assert make(layers=0).apply(x).dtype == dtype
    assert torch.equal(make(layers=0, strength=0).apply(x), torch.tensor(X, dtype=dtype))


@pytest.mark.parametrize("name", ["swap", "interchange", "ablate", "rotate"])
def test_the_complement_is_untouched_and_a_placebo_matches_the_norm_elsewhere(name):
    edit = EDITS[name][0](layers=0, strength=0.7, at="all")
    change, sham = applied(edit) - X, applied(causal.placebo(edit, OTHER)) - X
    np.testing.assert_allclose(change @ PROJECTOR, change, atol=1e-12)
    np.testing.assert_allclose(sham @ OTHER.basis.T @ OTHER.basis, sham, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(sham, axis=-1), np.linalg.norm(change, axis=-1))


def test_a_quarter_turn_takes_the_first_direction_to_the_second():
    first, second = CENTER + PLANE.basis
    np.testing.assert_allclose(applied(causal.rotate(PLANE, np.pi / 2, layers=0), first), second)
    np.testing.assert_allclose(applied(causal.rotate(PLANE, 2 * np.pi, layers=0, at="all")), X)


def test_a_full_rank_interchange_is_replacement_and_a_zero_shift_is_nothing():
    everything = Subspace(_NUMBERS[:8])
    np.testing.assert_allclose(applied(causal.interchange(everything, A, layers=0), B), A)
    assert np.array_equal(applied(causal.shift(np.zeros(8), layers=0)), X)


def test_fingerprints_differ_in_all_that_matters_and_in_nothing_else():
    edits = [make(layers=0) for make, _ in EDITS.values()]
    edits += [causal.ablate(PLANE, **{"layers": 0} | k) for k in ({"layers": 1}, {"at": "all"}, {"strength": 2})]
    edits += [causal.ablate(Subspace(PLANE.basis), layers=0), causal.placebo(edits[0], OTHER)]
    edits += [causal.ablate_heads([(0, 1)]), causal.ablate_heads([(1, 0)])]
    assert len({edit.fingerprint for edit in edits}) == len(edits)
    one = causal.ablate(PLANE, layers=range(2), strength=1)
    same = pickle.loads(pickle.dumps(causal.ablate(PLANE, layers=np.array([1, 0, 1]))))
    assert one.fingerprint == same.fingerprint
    assert causal.ablate_heads(np.array([[1, 2], [0, 3]])).heads == ((0, 3), (1, 2))


def test_fingerprints_stay_the_same_because_stored_runs_are_keyed_by_them():
    assert causal.shift([3, 4], layers=2).fingerprint[:16] == "2986c0942fc80afa"
    assert causal.ablate_heads([(1, 2)]).fingerprint[:16] == "2c0f0647d776501e"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: causal.ablate(PLANE, layers=-1), "counted from 0"),
        (lambda: causal.ablate(PLANE, layers=[]), "one or more layers"),
        (lambda: causal.ablate(PLANE, layers=1.5), "whole numbers"),
        (lambda: causal.ablate(PLANE, layers=0, at="last"), '"probe" or at "all"'),
        (lambda: causal.ablate(PLANE, layers=0, strength=np.nan), "strength must be finite"),
        (lambda: causal.swap(PLANE, A, B[:4], layers=0), "target mean has width 4"),
        (lambda: causal.interchange(PLANE, A * np.nan, layers=0), "donor must be finite"),
        (lambda: causal.rotate(Subspace(X[0]), 1, layers=0), "rank 3"),
        (lambda: causal.placebo(causal.shift(A, layers=0), OTHER), "rank and width"),
        (lambda: causal.placebo(causal.keep_only(PLANE, layers=0), OTHER), "no placebo"),
        (lambda: causal.ablate(PLANE, layers=0).apply(torch.ones(3)), "width 8"),
        (lambda: causal.ablate_heads([1, 2]), r"\(layer, head\)"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
