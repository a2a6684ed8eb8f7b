"""What a claim tells of its own verdict."""

import pytest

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
