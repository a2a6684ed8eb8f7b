"""A task's graph may come from a file or from networkx, and its words go to the nodes of their names."""

import networkx as nx
import numpy as np
import pytest
from synthetic import resolved

import icgeom
from icgeom._engine.store import RunFolder
from icgeom._errors import InputError

WORDS = ["rock", "apple", "sand", "bird", "milk"]


def test_a_networkx_graph_is_run_with_its_own_names(small_config, tmp_path):
    source = nx.cycle_graph(WORDS)
    source.add_edge("rock", "rock")
    results = icgeom.run(small_config, graph=source, words="labels", drop_self_loops=True, out=tmp_path / "run")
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
    with pytest.raises(InputError, match="'Rock' and the node 'rock' differ only in case"):
        resolved(tiny_info, graph=source, words=[word.title() for word in WORDS])
    with pytest.warns(UserWarning, match="in order, though it has a node named 'milk'"):
        resolved(tiny_info, graph=source, words=["milk", "car", "egg", "box", "sun"])


def test_the_terminal_says_how_many_nodes_and_edges_were_read(cli, tiny_folder):
    nx.write_graphml(nx.cycle_graph(WORDS), "g.graphml")
    command = ("run", "--graph", "g.graphml", "--model", tiny_folder, "--set", "length=60", "--set", "prompts=2")
    for printed in (cli(*command, "--dry-run"), cli(*command, "--set", "figures.formats=[]")):
        assert "Read 5 nodes and 5 edges from g.graphml." in printed.out + printed.err
