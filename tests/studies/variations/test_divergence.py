import numpy as np
import pytest
from scipy import stats
from synthetic import World, no_learner, resolved

from icgeom import graphs
from icgeom.samplers import Walk
from icgeom.studies.common import bigram_counter
from icgeom.studies.variations import divergence

CLOCKWISE = np.roll(np.eye(6), 1, axis=1)
BIASED = graphs.Graph(3 * CLOCKWISE + CLOCKWISE.T)
SMALL = {"length": 200, "window": 100, "contexts": [], "prompts": 3}


def knows(table):
    return lambda case, nodes: no_learner(case, nodes) if case.shuffled else table[nodes]


@pytest.mark.parametrize(("forwards", "sentence"), [(0.75, "gives them 0.75"), (0.5, "gives them 0.50")])
def test_a_model_that_knows_only_the_edges_is_accurate_but_diverges(tiny_info, tmp_path, forwards, sentence):
    table = forwards * CLOCKWISE + (1 - forwards) * CLOCKWISE.T
    run = World(tiny_info, predict=knows(table)).record(tmp_path, graph=BIASED, **SMALL)
    task = run.tasks["it"]
    found = divergence.numbers(task)
    assert task.graph == BIASED
    assert task.main.predictions.late_accuracy.value == pytest.approx(1)
    assert found["divergence"].value == pytest.approx(stats.entropy([3, 1], [forwards, 1 - forwards]), abs=1e-6)
    assert found["control"]["divergence"].value == pytest.approx(np.log(6) - stats.entropy([3, 1]))
    assert found["rivals"]["uniform"]["divergence"].value == pytest.approx(found["control"]["divergence"].value)
    assert 0 < found["rivals"]["bigram"]["divergence"].value < 0.1
    assert sentence in list(divergence.findings(task))[1]
    points = divergence.divergence_chart(task).spec["data"][-1]
    assert (points["x"], points["y"]) == ([0, 0.25, 0.75], [0, 1 - forwards, forwards])


def test_accuracy_and_chance_count_only_the_ways_that_edges_lead(tiny_info, tmp_path):
    task = World(tiny_info).record(tmp_path, graph=graphs.Graph(CLOCKWISE, directed=True), **SMALL).tasks["it"]
    assert (task.main.predictions.late_accuracy.value, task.chance) == pytest.approx((0.5, 1 / 6))


def test_a_first_order_model_diverges_from_a_non_backtracking_walk(tiny_info, tmp_path):
    task = World(tiny_info).record(tmp_path, graph="ring:6", sampler="non-backtracking", **SMALL).tasks["it"]
    assert divergence.numbers(task)["divergence"].value == pytest.approx(np.log(2))


def test_an_outside_sampler_has_a_divergence_only_if_it_states_its_own_rule(tiny_info, tmp_path):
    class Turning(Walk):
        def sample(self, graph, length, rng):
            return (rng.integers(6) + np.arange(length)) % 6

    class Stated(Turning):
        def transitions(self, graph):
            return CLOCKWISE

    silent, stated = (
        divergence.numbers(World(tiny_info).record(tmp_path, graph="ring:6", sampler=kind(), **SMALL).tasks["it"])
        for kind in (Turning, Stated)
    )
    assert silent == {}
    assert stated["divergence"].value == pytest.approx(np.log(2))


@pytest.mark.parametrize("stride", [1, 2])
def test_the_bigram_counter_equals_a_naive_loop(stride):
    nodes, counts, expected = np.random.default_rng(0).integers(4, size=61), np.full((4, 4), 0.25), []
    for place in range(0, 61, stride):
        expected.append(counts[nodes[place]] / counts[nodes[place]].sum())
        counts[nodes[place], nodes[place + 1 : place + 2]] += 1
    assert bigram_counter(nodes, np.arange(0, 61, stride), 4) == pytest.approx(np.array(expected))


def one_way(*steps):
    weights = np.zeros((4, 4))
    weights[tuple(np.transpose(steps))] = 1
    return graphs.Graph(weights, directed=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": one_way((0, 1), (1, 2), (2, 3))}, "Node 3 of graph has no way out"),
        ({"graph": one_way((0, 1), (1, 2), (2, 3), (3, 1))}, "no path leads back from node 1 to node 0"),
        ({"graph": "line:5", "sampler": "non-backtracking"}, "Node 0 of .* is a dead end"),
    ],
)
def test_a_graph_that_cannot_be_walked_is_refused(tiny_info, options, message):
    with pytest.raises(ValueError, match=message):
        resolved(tiny_info, **options)
