"""`merges` follows the rule for halves that barely agree."""

import numpy as np
from synthetic import dull_run

from icgeom import dull
from icgeom.studies.variations import merges


def forgets_the_word(texts, candidates):
    """Its activations depend on the position, so that two cuts have little in common."""
    positions = (texts >= 0).sum(axis=1)
    return 0.3 * dull.vectors(texts[:, -1]) + dull.vectors(texts[:, -1] * 1000 + positions), texts[:, -1:] == candidates


def test_cuts_that_barely_agree_give_no_fraction(tiny_info, tmp_path):
    options = {"graph": "ring:4", "emissions": 2, "length": 200, "contexts": [], "prompts": 5, "layers": [1]}
    task = dull_run(forgets_the_word, tiny_info, tmp_path, **options).tasks["it"]
    (claim,) = merges.claims(task)
    assert np.isnan(claim.value.value)
    assert "barely agree" in claim.reason
