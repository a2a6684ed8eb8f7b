"""A task's graph may come from a file or from networkx, and its words go to the nodes of their names."""

import networkx as nx
import numpy as np
import pytest
from scipy.stats import entropy
from synthetic import resolved

import icgeom
from icgeom import samplers
from icgeom.store import RunFolder
from icgeom.studies.variations.switch import placed
from icgeom.studies.variations.unseen import without

WORDS = ["rock", "apple", "sand", "bird", "milk"]


@pytest.mark.usefixtures("no_report")
def test_a_networkx_graph_is_run_with_its_own_names(run_small):
    source = nx.cycle_graph(WORDS)
    source.add_edge("rock", "rock")
    results = run_small(graph=source, words="labels", drop_self_loops=True, prompts=2)
    task = RunFolder(results.path).manifest().tasks["ring"]
    assert list(task.conditions["task"].draws[0]) == WORDS
    np.testing.assert_array_equal(task.graph.adjacency, icgeom.graphs.ring(5).adjacency)


def test_a_tasks_keys_say_how_its_file_is_read(tiny_info, tmp_path):
    path = tmp_path / "g.csv"
    path.write_text("0,1,2\n1,2,3\n2,3,1\n3,4,1\n4,1,1\n4,4,1")
    options = {"graph": str(path), "header": True, "drop_self_loops": True}
    assert resolved(tiny_info, **options).graph.weights[:2].tolist() == [[0, 3, 0, 1], [3, 0, 1, 0]]
    one_way = resolved(tiny_info, **options, directed=True, ignore_weights=True).graph
    np.testing.assert_array_equal(one_way.weights, np.roll(np.eye(4), 1, axis=1))


def test_words_that_the_graph_names_otherwise_are_not_placed_in_silence(tiny_info):
    source = nx.cycle_graph(WORDS)
    assert resolved(tiny_info, graph=source, words=sorted(WORDS)).conditions["task"].words == tuple(WORDS)
    with pytest.raises(ValueError, match="'Rock' and the node 'rock' differ only in case"):
        resolved(tiny_info, graph=source, words=[word.title() for word in WORDS])
    with pytest.warns(UserWarning, match="in order, though it has a node named 'milk'"):
        resolved(tiny_info, graph=source, words=["milk", "car", "egg", "box", "sun"])


def test_the_terminal_says_how_many_nodes_and_edges_were_read(cli, tiny_folder):
    nx.write_graphml(nx.cycle_graph(WORDS), "g.graphml")
    command = ("run", "--graph", "g.graphml", "--model", tiny_folder, "--set", "length=60", "--set", "prompts=2")
    for printed in (cli(*command, "--dry-run"), cli(*command, "--set", "figures.formats=[]")):
        assert "Read 5 nodes and 5 edges from g.graphml." in printed.out + printed.err


RING = icgeom.graphs.ring(5).adjacency
SMOOTHED = icgeom.graphs.from_adjacency(0.45 * RING + 0.02)


@pytest.mark.usefixtures("no_report")
def test_a_diagonal_is_judged_as_stay_is(small_config, run_small, tmp_path):
    chain = icgeom.graphs.from_adjacency(0.5 * np.eye(5) + 0.25 * RING)
    ways = {"written": {"graph": chain}, "named": {"stay": 0.5}}
    small_config["tasks"] = {name: small_config["tasks"]["ring"] | way for name, way in ways.items()}
    results = run_small(prompts=2)
    written, named = (results.summary["tasks"][name] for name in ways)
    for key in ("accuracy", "chance", "divergence", "share_gain"):
        assert written[key] == pytest.approx(named[key])
    assert RunFolder(tmp_path).manifest().tasks["written"].graph == chain


def test_hiding_edges_and_switching_keep_the_diagonal():
    chain = icgeom.graphs.from_adjacency(np.diag([1, 2, 3, 4, 5]) + RING)
    assert without(chain, [(0, 1)]).loops.tolist() == [1, 2, 3, 4, 5]
    assert placed(chain, [4, 3, 2, 1, 0]).loops.tolist() == [5, 4, 3, 2, 1]


def test_a_smoothed_chain_runs_and_says_what_it_lacks(run_small):
    summary = run_small(graph=SMOOTHED, prompts=2).summary
    found = summary["tasks"]["ring"]
    assert found["neighbor_distance_correlation"] is None
    assert found["rivals"]["uniform"]["divergence"] == pytest.approx(entropy(0.45 * RING[0] + 0.02, np.ones(5)))
    assert np.isfinite([found["procrustes_fit"], found["share_gain"]]).all()
    assert any("accuracy only says how seldom" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": icgeom.graphs.from_adjacency(0.85 * np.eye(5) + 0.03)}, "no shape to learn"),
        ({"causal": {}}, "has only neighbours"),
        ({"words": WORDS, "prior": WORDS}, r"Set `prior = \[\]`"),
        ({"switch": {}}, "holds all the other's edges"),
        ({"hidden_edges": 1}, "no non-neighbour"),
    ],
)
def test_what_needs_non_neighbours_is_refused_for_a_smoothed_chain(tiny_info, options, message):
    with pytest.raises(ValueError, match=message):
        resolved(tiny_info, **{"graph": SMOOTHED} | options)


def test_the_stored_config_has_the_chances_of_a_sampler_object(run_small, tiny_info, tmp_path):
    run_small(sampler=samplers.Walk(stay=0.6, teleport=0.1), prompts=2)
    stored = RunFolder(tmp_path).manifest().config["tasks"]["ring"]
    assert (stored["sampler"], stored["stay"], stored["teleport"]) == ("walk", 0.6, 0.1)
    assert "stay = 0.6\n" in (tmp_path / "report.html").read_text()

    class Mine(samplers.Walk):
        pass

    assert resolved(tiny_info, sampler=Mine()).options.model_dump()["sampler"] == "Mine"
