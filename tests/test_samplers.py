import numpy as np
import pytest
from scipy import stats

from icgeom import graphs
from icgeom.prompts import chance
from icgeom.samplers import Balanced, NonBacktracking, Pairs, Walk

WEIGHTS = np.array([[0, 3, 1, 0, 0], [1, 0, 2, 1, 0], [0, 0, 0, 4, 1], [1, 2, 0, 0, 1], [5, 0, 1, 0, 0]])
ONE_WAY = graphs.Graph(WEIGHTS, directed=True)
STEPS = WEIGHTS / WEIGHTS.sum(axis=1, keepdims=True)


def drawn(sampler, graph=ONE_WAY):
    return sampler.sample(graph, 20_000, np.random.default_rng(0))


def assert_follows(following, chances):
    counts = np.bincount(following, minlength=len(chances))
    assert not counts[chances == 0].any()
    if np.count_nonzero(chances) > 1:
        assert stats.chisquare(counts[chances > 0], chances[chances > 0] * len(following)).pvalue > 1e-3


@pytest.mark.parametrize("kind", [Walk, Pairs])
@pytest.mark.parametrize(("stay", "teleport"), [(0, 0), (0.2, 0), (0.2, 0.1)])
def test_steps_follow_the_weights_stay_and_teleport(kind, stay, teleport):
    sampler, expected = kind(stay, teleport), (1 - stay - teleport) * STEPS + stay * np.eye(5) + teleport / 5
    nodes, stride = drawn(sampler), 1 + sampler.in_pairs
    assert sampler.next_chances(ONE_WAY, nodes[:9]) == pytest.approx(expected[nodes[:9]])
    for node in range(5):
        assert_follows(nodes[1::stride][nodes[:-1:stride] == node], expected[node])


def test_a_balanced_walk_steps_as_it_states_and_visits_equally():
    nodes, stated = drawn(Balanced(stay=0.1)), Balanced(stay=0.1).transitions(ONE_WAY)
    assert np.array_equal(stated > 0, WEIGHTS + np.eye(5) > 0)
    assert np.bincount(nodes) / len(nodes) == pytest.approx(0.2, abs=0.01)
    for node in range(5):
        assert_follows(nodes[1:][nodes[:-1] == node], stated[node])


def test_a_non_backtracking_walk_shares_the_step_back_among_the_others():
    nodes = drawn(NonBacktracking())
    stated = NonBacktracking().next_chances(ONE_WAY, nodes)
    for before, node in np.argwhere(WEIGHTS):
        weights = np.where(np.arange(5) == before, 0, WEIGHTS[node])
        places = 1 + np.flatnonzero((nodes[:-2] == before) & (nodes[1:-1] == node))
        assert np.allclose(stated[places], weights / weights.sum())
        assert_follows(nodes[places + 1], weights / weights.sum())


@pytest.mark.parametrize(
    ("sampler", "graph"),
    [
        (Walk(), ONE_WAY),
        (Walk(stay=0.3), graphs.Graph(WEIGHTS + WEIGHTS.T)),
        (Walk(teleport=0.5), graphs.grid(3, 3)),
        (NonBacktracking(), graphs.grid(3, 3)),
    ],
)
def test_visits_and_chance_are_those_of_a_long_walk(sampler, graph):
    nodes, visits = drawn(sampler, graph), sampler.visits(graph)
    assert np.bincount(nodes) / len(nodes) == pytest.approx(visits / visits.sum(), abs=0.012)
    assert chance(sampler, graph) == pytest.approx((graph.weights[nodes] > 0).mean(), abs=0.003)
