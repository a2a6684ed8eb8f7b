"""Markov chains, and graphs from Gephi and igraph, as they are saved."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

from icgeom import graphs, samplers
from icgeom._errors import InputError

NAMES = ["oak", "elm", "fir", "ash", "yew"]
FORWARD = np.roll(np.eye(5), 1, axis=1)
STAYS = np.array([0.5, 0.0, 0.25, 0.125, 0.75])
RING = np.array([0.75, 0.5, 0.875, 0.625, 0.75])[:, None] * (FORWARD - FORWARD.T) + FORWARD.T
LAZY = np.diag(STAYS) + (1 - STAYS)[:, None] * RING
pytestmark = pytest.mark.filterwarnings("error")


def saved(folder, matrix, **options):
    pd.DataFrame(matrix, NAMES[: len(matrix)], NAMES[: len(matrix)]).to_csv(folder / "chain.csv", **options)
    return folder / "chain.csv"


def test_a_chain_with_a_diagonal_is_walked_as_written(tmp_path):
    graph = pickle.loads(pickle.dumps(graphs.parse(saved(tmp_path, LAZY))))
    np.testing.assert_allclose(graph.transitions, LAZY)
    np.testing.assert_array_equal(graph.adjacency, FORWARD + FORWARD.T)
    nodes, counts = samplers.Walk().sample(graph, 20_000, np.random.default_rng(0)), np.zeros((5, 5))
    np.add.at(counts, (nodes[:-1], nodes[1:]), 1)
    np.testing.assert_allclose(counts / counts.sum(axis=1, keepdims=True), LAZY, atol=0.04)
    np.testing.assert_allclose(graphs.parse(graph, drop_self_loops=True).transitions, RING)
    assert graph != graphs.parse(graph, drop_self_loops=True)
    with pytest.raises(InputError, match="cannot stay"):
        samplers.NonBacktracking().transitions(graph)


@pytest.mark.parametrize("matrix", [LAZY, LAZY + LAZY.T])
def test_visits_count_the_steps_that_stay(matrix):
    visits = samplers.Walk().visits(graphs.from_adjacency(matrix))
    expected = np.linalg.matrix_power(matrix / matrix.sum(axis=1, keepdims=True), 999)[0]
    np.testing.assert_allclose(visits / visits.sum(), expected)


def test_a_diagonal_is_read_from_an_edge_list_and_from_three_bare_rows(tmp_path):
    steps = "".join(f"{start},{end},{LAZY[start, end]}\n" for start, end in np.argwhere(LAZY))
    (tmp_path / "steps.csv").write_text("from,to,probability\n" + steps)
    np.testing.assert_allclose(graphs.parse(tmp_path / "steps.csv").transitions, LAZY)
    three = np.array([[0.5, 0.4, 0.1], [0.3, 0.6, 0.1], [0.1, 0.2, 0.7]])
    np.testing.assert_allclose(graphs.parse(saved(tmp_path, three, header=False, index=False)).transitions, three)


@pytest.mark.parametrize("options", [{}, {"sep": "\t", "index_label": "from"}, {"sep": ";", "decimal": ","}])
def test_a_blank_cell_is_no_edge(tmp_path, options):
    graph = graphs.parse(saved(tmp_path, np.where(RING > 0, RING, np.nan), **options))
    np.testing.assert_allclose(graph.weights, RING)
    assert list(graph.labels) == NAMES


def test_blank_cells_that_are_not_read_are_named(tmp_path):
    with pytest.raises(InputError, match="write 0 in blank cells"):
        graphs.parse(saved(tmp_path, np.where(RING > 0, RING, np.nan), header=list("ABCDE")))


def test_a_chain_by_columns_is_named(tmp_path):
    with pytest.warns(UserWarning, match="columns of chain.csv sum to 1 and its rows do not"):
        graphs.parse(saved(tmp_path, LAZY.T.round(2)))
    graphs.parse(saved(tmp_path, 0.75 * FORWARD + 0.25 * FORWARD.T))  # Its rows sum to 1 too.


def test_every_ignored_column_of_numbers_is_named(tmp_path):
    (tmp_path / "g.csv").write_text("from,to,Id,n_seen,p,year\na,b,1,9,.9,2020\nb,c,2,1,.1,2020\nc,d,3,5,.5,2020")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert graphs.parse(tmp_path / "g.csv").is_plain
    assert [str(each.message).split("'")[1] for each in caught] == ["n_seen", "p"]


def test_numbered_nodes_take_their_names_and_keep_their_order(tmp_path):
    nodes = "".join(f'<node id="{node}" label="{name}"/>' for node, name in enumerate(NAMES))
    edges = "".join(f'<edge id="{node}" source="{node}" target="{node + 1}"/>' for node in range(4))
    (tmp_path / "g.gexf").write_text(
        '<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2"><graph defaultedgetype="undirected">'
        f"<nodes>{nodes}</nodes><edges>{edges}</edges></graph></gexf>"
    )
    nodes = "".join(f'<node id="n{node}"><data key="v">{name}</data></node>' for node, name in enumerate(NAMES))
    edges = "".join(f'<edge source="n{node}" target="n{node + 1}"/>' for node in range(1, 4))
    (tmp_path / "g.graphml").write_text(
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
        '<key id="v" for="node" attr.name="name" attr.type="string"/>'
        '<key id="w" for="edge" attr.name="weight" attr.type="double"><default>3</default></key>'
        f'<graph edgedefault="undirected">{nodes}<edge source="n0" target="n1"><data key="w">2</data></edge>{edges}'
        "</graph></graphml>"
    )
    for name, weights in (("g.gexf", [1, 1, 1, 1]), ("g.graphml", [2, 3, 3, 3])):
        graph = graphs.parse(tmp_path / name)
        assert list(graph.labels) == NAMES
        np.testing.assert_array_equal(graph.weights, np.diag(weights, 1) + np.diag(weights, -1))
