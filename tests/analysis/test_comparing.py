"""A condition is scored in the window, against the graph and in the direction that were meant."""

from functools import partial

import numpy as np
import pytest
from synthetic import World

import icgeom
from icgeom import geometry, graphs
from icgeom.analysis import standard_scores

OTHER_RING = graphs.ring(9, step=4)


class Reordered:
    def conditions(self, task):
        return task.variant("reordered", graph=OTHER_RING)


@pytest.fixture(scope="module")
def task(tiny_info, tmp_path_factory):
    """Each condition has the shape of the graph that it teaches."""
    options = {"graph": "ring:9", "length": 600, "contexts": [100, 400], "prompts": 6, "context_alone": False}
    return World(tiny_info).record(tmp_path_factory.mktemp("run"), studies=[Reordered()], **options).tasks["it"]


def own_energy(means, graph):
    return sum(np.sum((means[one] - means[other]) ** 2) for one, other in graph.edges) / np.sum(means**2)


@pytest.mark.parametrize(
    "metric",
    [
        geometry.dirichlet_energy,
        geometry.neighbor_distance_ratio,
        partial(geometry.dirichlet_energy, normalize=True),
        geometry.share,
        lambda means, graph: -own_energy(means, graph),
    ],
)
def test_a_taught_shape_is_better_than_its_control_whichever_way_the_metric_points(task, metric):
    found = task.compare(metric)
    claim = found.claim("it", "It has the shape", "score")
    assert claim.verdict == "holds"
    assert claim.value == found.value
    assert claim.deciding.estimate.value == pytest.approx(abs(found.value.value - found.control.value))
    assert task.compare(metric, "control", against="task").claim("it", "It has the shape", "score").verdict == "fails"


def test_a_users_metric_that_falls_with_the_shape_is_judged_once_its_direction_is_given(task):
    claim = partial(task.compare(own_energy).claim, "it", "It is smooth", "energy")
    assert claim().verdict == "inconclusive"
    assert "`higher_is_better`" in claim().reason
    assert claim(higher_is_better=False).verdict == "holds"
    assert claim(higher_is_better=True).verdict == "fails"


def test_a_users_metric_that_ignores_the_graph_is_judged_as_it_stands(task):
    assert task.compare(lambda means, _: np.linalg.norm(means)).claim("it", "It grows", "size").verdict == "holds"


def test_a_variant_is_scored_against_its_own_graph(task):
    planted = np.hstack([np.sqrt(2) * OTHER_RING.positions / np.linalg.norm(OTHER_RING.positions[0]), np.eye(9) / 2])
    assert task["reordered"].pooled().fit.value > 0.95
    assert task["reordered"].pooled().singles.fit.min() > 0.95
    scores = standard_scores(task["reordered"])
    assert scores["neighbor_distance_correlation"].value > 0.9
    assert scores["dirichlet_energy"].value == pytest.approx(geometry.dirichlet_energy(planted, OTHER_RING), abs=0.03)


def test_a_window_that_a_condition_lacks_is_refused(task):
    _, first, middle, last = task.main.windows
    control = task["control"]
    for read in (
        lambda window: task.means("control", window=window),
        control.by_layer,
        lambda at: control.pooled(at).fit,
    ):
        with pytest.raises(ValueError, match=r"not recorded over words 201–400, only over 501–600, 1–100, 401–600"):
            read(middle)
    with pytest.raises(ValueError, match="'control' of it was not recorded over words 201–400"):
        task.shares(window=middle)
    with pytest.raises(ValueError, match="one of a condition's `windows`, not 4"):
        task.means(window=4)
    assert np.array_equal(task.means("control", window=last), task.means("control"))
    assert not np.array_equal(task.means("control", window=first), task.means("control"))


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Three prompts whose shapes differ so much in strength that intervals are wide."""
    ring = graphs.ring(9)
    nodes = np.arange(36) % 9
    words = np.random.default_rng(0).normal(size=(3, 9, 2))
    task = [((words[at] + size * ring.positions)[None, nodes], nodes) for at, size in enumerate((0.1, 1, 30))]
    control = [(each[None, nodes], nodes) for each in words]
    return icgeom.from_activations(ring, task, control, out=tmp_path_factory.mktemp("uneven") / "out")


@pytest.mark.parametrize(
    ("metric", "lowest", "highest"),
    [
        (geometry.neighbor_distance_correlation, -1, 1),
        (geometry.procrustes_fit, 0, 1),
        (geometry.edge_recovery, 0, 1),
        (geometry.share, 0, 1),
        (geometry.dirichlet_energy, 0, np.inf),
        (geometry.neighbor_distance_ratio, 0, np.inf),
    ],
)
def test_an_interval_stays_within_its_metrics_range(uneven, metric, lowest, highest):
    found = uneven.measure(metric, "task")
    for estimate in (found.value, found.control):
        assert lowest <= estimate.low <= estimate.value <= estimate.high <= highest
    assert lowest - highest <= found.difference.low <= found.difference.high <= highest - lowest
