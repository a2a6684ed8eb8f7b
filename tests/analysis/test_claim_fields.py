"""What a claim tells of its own verdict."""

import numpy as np
import pytest
from scipy import stats

from icgeom.analysis import Claim, Estimate, Requirement


def claim_on(gain: Estimate, n_samples: int = 12, **fields) -> Claim:
    requirement = Requirement("gain", gain, 0.05)
    return Claim("up", "It rises", "", "fit", Estimate(0.9), "before", 0.8, (requirement,), n_samples, **fields)


@pytest.mark.parametrize(
    ("gain", "names"),
    [(Estimate(0.3, 0.2, 0.4), ["counter"]), (Estimate(0.0, -0.01, 0.01), []), (Estimate(0.1, 0.0, 0.2), [])],
)
def test_dull_models_earn_only_a_claim_that_holds(gain, names):
    audit = {"counter": "holds", "bag": "fails"}
    claim = claim_on(gain, audit=audit)
    assert claim.earned_by == claim.summary()["earned_by"] == names
    assert claim.audit == audit


def test_the_effect_is_the_number_that_was_judged():
    gain = Estimate(0.3, 0.2, 0.4)
    claim = claim_on(gain)
    assert (claim.effect, claim.value.value) == (gain, 0.9)
    stored = claim.summary()
    assert (stored["effect_measure"], stored["effect"], stored["effect_interval"]) == ("gain", 0.3, [0.2, 0.4])
    assert np.isnan(claim_on(gain, n_samples=4).effect.value)


def open_claim(mean: float, n_samples: int) -> Claim:
    interval = stats.t.interval(0.95, n_samples - 1, mean, 0.1 / n_samples**0.5)
    return claim_on(Estimate(mean, *interval), n_samples)


@pytest.mark.parametrize("mean", [0.11, -0.01])
def test_an_open_verdict_gives_a_round_count_of_samples_that_would_settle_it(mean):
    claim = open_claim(mean, 8)
    assert claim.samples_needed == 20
    assert "roughly 20 samples may settle it, and this has 8: use more `prompts`" in claim.reason
    assert open_claim(mean, 10).verdict == "inconclusive" != open_claim(mean, 20).verdict


@pytest.mark.parametrize("mean", [0.08, 0.051, 0.02])
def test_a_value_within_a_standard_error_of_its_bar_gives_no_count(mean):
    claim = open_claim(mean, 8)
    assert claim.samples_needed is None
    assert "it may take many more samples to settle, and this has 8: use more `prompts`" in claim.reason


def test_a_sign_flip_test_gives_no_count():
    claim = claim_on(Estimate(0.3, 0.2, 0.4), p_value=0.06)
    assert (claim.verdict, claim.samples_needed) == ("inconclusive", None)
