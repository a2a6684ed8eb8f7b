"""A swap's effect and the lookup's prediction, against a naive loop and a planted lookup model."""

import itertools

import numpy as np
import pytest

from icgeom import causal, geometry, graphs
from icgeom.causal import Effect, Subspace, lookup_effect, swap_effect

GRID = graphs.grid(3, 3)
N_PROMPTS = 6
PAIRS = list(itertools.permutations(range(9), 2))


def noisy_predictions(seed):
    """Patched and unpatched probabilities of a model that has half learnt the grid, with other pairs in each prompt."""
    rng = np.random.default_rng(seed)
    pairs = np.array([rng.permutation(PAIRS)[:10] for _ in range(N_PROMPTS)])
    unpatched = (GRID.transitions + rng.dirichlet(np.ones(9), size=(N_PROMPTS, 9))) / 2
    return rng.dirichlet(np.ones(9), size=(N_PROMPTS, 10)), unpatched, pairs


def naive_effect(patched, unpatched, pairs, prompts):
    moved = needed = 0.0
    for prompt in prompts:
        for index, (source, target) in enumerate(pairs[prompt]):
            for node in range(9):
                sign = int(GRID.adjacency[target, node]) - int(GRID.adjacency[source, node])
                moved += sign * (patched[prompt, index, node] - unpatched[prompt, source, node])
                needed += sign * (unpatched[prompt, target, node] - unpatched[prompt, source, node])
    return moved / needed


def naive_jackknife(statistic):
    everyone = set(range(N_PROMPTS))
    value = statistic(everyone)
    left_out = [statistic(everyone - {prompt}) for prompt in everyone]
    interval = geometry.jackknife_interval(value, left_out)
    return pytest.approx((value, interval.low, interval.high))


def test_an_effect_and_its_difference_from_a_placebo_equal_a_naive_loop():
    patched, unpatched, pairs = noisy_predictions(0)
    in_placebo = noisy_predictions(1)[0]
    effect = swap_effect(patched, unpatched, pairs, GRID)
    placebo = swap_effect(in_placebo, unpatched, pairs, GRID)

    def own(prompts):
        return naive_effect(patched, unpatched, pairs, prompts)

    def of_placebo(prompts):
        return naive_effect(in_placebo, unpatched, pairs, prompts)

    assert effect.estimate == naive_jackknife(own)
    assert (effect - placebo).estimate == naive_jackknife(lambda prompts: own(prompts) - of_placebo(prompts))
    assert effect.relative_to(placebo).estimate == naive_jackknife(lambda prompts: own(prompts) / of_placebo(prompts))


def test_a_planted_lookup_model_does_just_what_the_lookup_predicts():
    means = np.random.default_rng(0).normal(size=(9, 20))
    # It reads the word off linearly. The uniform part keeps every probability positive.
    predictions = 0.1 * GRID.transitions + 0.9 / 9
    weights = np.linalg.lstsq(means - means.mean(axis=0), predictions - predictions.mean(axis=0))[0]
    plane = Subspace.from_means(means, components=(3, 4))
    moves, patched = [], []
    for source, target in PAIRS:
        moves.append(causal.swap(plane, means[source], means[target], layers=0).change(means[source]))
        patched.append(predictions[source] + moves[-1] @ weights)

    effect = swap_effect([patched], [predictions], PAIRS, GRID)
    assert 0.05 < effect.value < 0.95
    assert effect.value == pytest.approx(lookup_effect(moves, PAIRS, means, GRID))


@pytest.mark.parametrize("graph", [graphs.ring(7, step=3), graphs.grid(3, 3)])
def test_lookup_prediction_equals_the_trace_formula(graph):
    n, adjacency = graph.n_nodes, graph.adjacency
    means = np.random.default_rng(0).normal(size=(n, 20))
    scores, _, directions = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)
    pairs = list(itertools.permutations(range(n), 2))
    moves = np.array([(means[b] - means[a]) @ directions[2:4].T @ directions[2:4] for a, b in pairs])
    core, centring = adjacency @ adjacency / graph.degrees, np.eye(n) - 1 / n
    expected = np.trace(core @ scores[:, 2:4] @ scores[:, 2:4].T @ centring) / np.trace(core @ centring)
    assert lookup_effect(moves, pairs, means, graph) == pytest.approx(expected)


def test_an_effect_is_undefined_with_its_reason_if_the_model_has_not_learnt():
    patched, unpatched, pairs = noisy_predictions(0)
    defined = swap_effect(patched, unpatched, pairs, GRID)
    effect = swap_effect(patched, np.full_like(unpatched, 1 / 9), pairs, GRID)
    assert defined.undefined is None
    for derived in effect, defined - effect, effect.relative_to(defined), defined.relative_to(effect):
        assert np.isnan(derived.value)
        assert "has not learnt enough" in str(derived)


def test_bad_input_is_refused_with_its_cause():
    patched, unpatched, pairs = noisy_predictions(0)
    means = np.eye(9)
    refusals = {
        "take their softmax": lambda: swap_effect(np.log(patched), unpatched, pairs, GRID),
        "must be finite": lambda: swap_effect(patched * np.nan, unpatched, pairs, GRID),
        r"pair, node\] = \[6, 72, 9\]": lambda: swap_effect(patched, unpatched, PAIRS, GRID),
        "unpatched probabilities must have shape": lambda: swap_effect(patched, unpatched[:1], pairs, GRID),
        "pairs for 2 prompts": lambda: swap_effect(patched, unpatched, pairs[:2], GRID),
        "A pair holds -1": lambda: swap_effect(patched, unpatched, pairs - 1, GRID),
        "The moves must be": lambda: lookup_effect(means, PAIRS, means, GRID),
        "word means must have shape": lambda: lookup_effect(means[:1], [(0, 1)], means[:5], GRID),
        "one has 2 prompts and the other 3": lambda: Effect.mean_of([1, 2]) - Effect.mean_of([1, 2, 3]),
    }
    for message, call in refusals.items():
        with pytest.raises(ValueError, match=message):
            call()
