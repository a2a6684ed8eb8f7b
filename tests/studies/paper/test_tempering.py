"""On fresh text, `learns` needs better predictions, and not merely less confident ones."""

import numpy as np
import pytest
from scipy import stats
from synthetic import dull_run

from icgeom import dull
from icgeom.studies import fresh_text as _fresh_text
from icgeom.studies.paper import learning

HIDDEN = {"graph": "ring:6", "emissions": 2, "length": 200, "contexts": [], "prompts": 6}


def grows_less_confident(texts, candidates):
    """It always bets on the first word, but less so where few different pairs have occurred, as on a graph."""
    pairs = np.sort(texts[:, :-1].astype(int) * 2**31 + texts[:, 1:], axis=1)
    different_pairs = np.count_nonzero(np.diff(pairs, axis=1), axis=1)
    weights = np.ones((len(texts), len(candidates)))
    weights[:, 0] = np.where(different_pairs < 70, 2, 100)
    return dull.vectors(texts[:, -1]), weights


def overconfident_counter(texts, candidates):
    held, weights = dull.counter(texts, candidates)
    return held, (weights + 0.1) ** 20 * 1e15


@pytest.mark.parametrize(("model", "verdict"), [(grows_less_confident, "fails"), (overconfident_counter, "holds")])
def test_confidence_does_not_decide_whether_a_model_learns(tiny_info, tmp_path, model, verdict):
    task = dull_run(model, tiny_info, tmp_path, **HIDDEN).tasks["it"]
    found = learning.numbers(task)["fresh_text_divergence"]
    assert found["fall"].low > 0.05, "as predicted, both seem to learn"
    assert found["taught"].value > found["uniform"].value, "and both do worse than a uniform guess"
    assert learning.learns(task).verdict == verdict


@pytest.mark.parametrize("sharpness", [-1, 0.5, 1, 4])
def test_the_tempered_divergence_is_the_least_over_a_fine_grid_of_powers(sharpness):
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(5), size=30)
    predicted = (truth + 0.2 * rng.random(truth.shape)) ** sharpness
    least = min(stats.entropy(truth, predicted**power, axis=1).mean() for power in np.linspace(0, 1, 301))
    assert _fresh_text.tempered_divergence(truth, predicted) == pytest.approx(least, abs=1e-4)
