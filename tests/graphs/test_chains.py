"""Markov chains, and graphs from Gephi and igraph, as they are saved."""

import csv
import pickle
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from icgeom import graphs, samplers
from icgeom.errors import InputError

NAMES = ["oak", "elm", "fir", "ash", "yew"]
FORWARD = np.roll(np.eye(5), 1, axis=1)
STAYS = np.array([0.5, 0.0, 0.25, 0.125, 0.75])
RING = np.array([0.75, 0.5, 0.875, 0.625, 0.75])[:, None] * (FORWARD - FORWARD.T) + FORWARD.T
LAZY = np.diag(STAYS) + (1 - STAYS)[:, None] * RING
THREE = np.array([[0.5, 0.4, 0.1], [0.3, 0.6, 0.1], [0.1, 0.2, 0.7]])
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
    np.testing.assert_allclose(graphs.parse(saved(tmp_path, THREE, header=False, index=False)).transitions, THREE)


@pytest.mark.parametrize("options", [{}, {"sep": "\t", "index_label": "from"}, {"sep": ";", "decimal": ","}])
def test_a_blank_cell_is_no_edge(tmp_path, options):
    graph = graphs.parse(saved(tmp_path, np.where(RING > 0, RING, np.nan), **options))
    np.testing.assert_allclose(graph.weights, RING)
    assert list(graph.labels) == NAMES


def test_blank_cells_that_are_not_read_are_named(tmp_path):
    with pytest.raises(InputError, match="write 0 in blank cells"):
        graphs.parse(saved(tmp_path, np.where(RING > 0, RING, np.nan), header=list("ABCDE")))


@pytest.mark.parametrize("options", [{}, {"header": False, "index": False}])
def test_a_chain_by_columns_is_refused(tmp_path, options):
    for chain in (LAZY, THREE):
        with pytest.raises(InputError, match=r"columns of chain.csv add up to 1 and the rows do not.*Transpose"):
            graphs.parse(saved(tmp_path, chain.T.round(2), **options))
    graphs.parse(saved(tmp_path, 0.75 * FORWARD + 0.25 * FORWARD.T, **options))  # Its rows sum to 1 too.


def test_a_chain_by_columns_is_refused_from_any_source(tmp_path):
    np.save(tmp_path / "chain.npy", LAZY.T)
    source = nx.from_numpy_array(LAZY.T, create_using=nx.DiGraph)
    nx.write_weighted_edgelist(source, tmp_path / "edges.txt")
    for spec in (tmp_path / "chain.npy", tmp_path / "edges.txt", source):
        with pytest.raises(InputError, match="Transpose"):
            graphs.parse(spec)
    with pytest.raises(InputError, match="Transpose"):
        graphs.from_adjacency(LAZY.T)


def test_chances_that_do_not_add_up_are_named(tmp_path):
    mistyped = LAZY.copy()
    mistyped[2, 2] = 0
    with pytest.warns(UserWarning, match=r"add up to 1, 1, 0.75, 1, 1.*Row 3"):
        graphs.parse(saved(tmp_path, mistyped))


def test_a_listed_chain_gains_no_way_back_unasked(tmp_path):
    (tmp_path / "steps.csv").write_text("a,b,0.5\na,c,0.5\nb,c,1\nc,a,1")
    with pytest.raises(InputError, match=r"add up to 1 as a chain's do.*`directed`"):
        graphs.parse(tmp_path / "steps.csv")
    assert graphs.parse(tmp_path / "steps.csv", directed=True).transitions[1].tolist() == [0, 0, 1]


def test_the_totals_of_a_cross_table_are_no_node(tmp_path):
    walk = np.array(NAMES)[samplers.Walk().sample(graphs.ring(5), 200, np.random.default_rng(0))]
    table = pd.crosstab(walk[:-1], walk[1:], margins=True)
    cases = {
        "row 'All' and column 'All'": table.to_csv(),
        "row 6 and column 6": table.to_csv(header=False, index=False),
        "row 'All' holds": pd.crosstab(walk[:-1], walk[1:], margins=True, normalize="index").to_csv(),
        "column 'All' holds": table[:-1].to_csv(),
        "column 'All' hold": table[:-1].reset_index(drop=True).to_csv(),
        "column 6 holds": table[:-1].to_csv(header=False, index=False),
        "row 1 and column 1": table.iloc[::-1, ::-1].to_csv(header=False, index=False),
    }
    for totals, text in cases.items():
        (tmp_path / "counts.csv").write_text(text)
        with pytest.raises(InputError, match=rf"{totals}.* the totals"):
            graphs.parse(tmp_path / "counts.csv")
    np.save(tmp_path / "counts.npy", table.to_numpy())
    with pytest.raises(InputError, match="the totals"):
        graphs.parse(tmp_path / "counts.npy")


@pytest.mark.parametrize("n", [3, 4, 60])
@pytest.mark.parametrize("writer", ["pandas", "write.csv", "write.table", "named rows"])
def test_a_matrix_may_have_other_headings_than_its_rows(tmp_path, n, writer):
    chain = np.random.default_rng(n).dirichlet(np.ones(n), n)
    words = [f"w{node}" for node in range(n)]
    numbers = [str(node + 1) for node in range(n)]
    as_in_r = pd.DataFrame(chain, numbers, [f"V{number}" for number in numbers])
    text, labels = {
        "pandas": (pd.DataFrame(chain, columns=words).to_csv(), words),
        "write.csv": (as_in_r.to_csv(quoting=csv.QUOTE_NONNUMERIC), numbers),
        "write.table": (as_in_r.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC), numbers),
        "named rows": (as_in_r.set_axis(words).to_csv(), words),
    }[writer]
    (tmp_path / "chain.csv").write_text(text)
    graph = graphs.parse(tmp_path / "chain.csv")
    np.testing.assert_allclose(graph.transitions, chain)
    assert list(graph.labels) == labels


def test_the_column_of_states_may_come_last(tmp_path):
    pd.DataFrame(LAZY, columns=NAMES).assign(state=range(5)).to_csv(tmp_path / "chain.csv", index=False)
    np.testing.assert_allclose(graphs.parse(tmp_path / "chain.csv").transitions, LAZY)


def test_three_numbered_rows_of_counts_could_be_edges(tmp_path):
    (tmp_path / "g.csv").write_text(",a,b,c\n0,6,3,1\n1,1,6,3\n2,3,1,6")
    with pytest.raises(InputError, match="a matrix or an edge list"):
        graphs.parse(tmp_path / "g.csv")


def test_every_ignored_column_of_numbers_is_named(tmp_path):
    (tmp_path / "g.csv").write_text("from,to,Id,seen,km,year\na,b,1,9,.9,2020\nb,c,2,1,.1,2020\nc,d,3,5,.5,2020")
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert graphs.parse(tmp_path / "g.csv").is_plain
    assert [str(each.message).split("'")[1] for each in caught] == ["seen", "km"]


@pytest.mark.parametrize("name", ["count", "p", "value"])
def test_weights_under_another_name_are_not_dropped_unasked(tmp_path, name):
    source = nx.Graph([("a", "b", {name: 3}), ("b", "c", {name: 4})])
    nx.to_pandas_edgelist(source).to_csv(tmp_path / "g.csv")
    nx.write_graphml(source, tmp_path / "g.graphml")
    nx.write_edgelist(source, tmp_path / "g.txt")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=rf"'{name}' could hold the edges' weights.*`ignore_weights`"):
            graphs.parse(path)
        assert graphs.parse(path, ignore_weights=True).is_plain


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
