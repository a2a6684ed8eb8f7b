"""Graphs come back from the files that networkx, NumPy, SciPy and pandas write."""

import gzip
import json
import zipfile

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from writers import GRAPH_WRITERS, random_graph

from icgeom import graphs
from icgeom.errors import InputError


@pytest.mark.parametrize("name", [name for name, writer in GRAPH_WRITERS.items() if writer.weights])
@pytest.mark.parametrize("directed", [False, True])
def test_weights_and_directions_come_back_gzipped_or_not(tmp_path, name, directed):
    source = random_graph(np.random.default_rng(1), "numbers", weighted=True, directed=directed)
    path, packed = tmp_path / name, tmp_path / f"{name}.gz"
    GRAPH_WRITERS[name].write(source, path)
    packed.write_bytes(gzip.compress(path.read_bytes()))
    options = {"directed": directed or None, **GRAPH_WRITERS[name].options}
    expected = nx.to_numpy_array(source, sorted(source))
    for each in (path, packed):
        np.testing.assert_allclose(graphs.parse(each, **options).weights, expected)
    plain = graphs.parse(path, **options | {"directed": False}, ignore_weights=True)
    np.testing.assert_array_equal(plain.weights, expected + expected.T > 0)


def test_each_way_may_have_its_own_probability(tmp_path):
    lines = [f"{n},{(n + step) % 5},{p}" for n in range(5) for step, p in ((1, 0.8), (-1, 0.2), (2, 0))]
    (tmp_path / "p.csv").write_text("\n".join(["from,to,probability", *lines, "3,3,0.5"]))
    graph = graphs.parse("p.csv", tmp_path, drop_self_loops=True)
    np.testing.assert_array_equal(graph.adjacency, graphs.ring(5).adjacency)
    np.testing.assert_allclose(graph.transitions[0], [0, 0.8, 0, 0, 0.2])


def test_konect_says_whether_it_is_directed(tmp_path):
    path = tmp_path / "out.cycle"
    path.write_text("% asym positive\n% 3 3 3\n1\t2\t2\t1500000000\n2\t3\t1\t1500000001\n3\t1\t1\t1500000002\n")
    assert graphs.parse(path).weights.tolist() == [[0, 2, 0], [0, 0, 1], [1, 0, 0]]
    assert not graphs.parse(path, directed=False).directed


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.net", '% made elsewhere\n*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n*Arcs\n*Edges\n1 2\n2 3\n\n'),
        ("plain.net", "a b\nb c"),
        ("a.gml", "graph [ node [id 1] node [id 2] node [id 3] edge [source 1 target 2] edge [source 2 target 3] ]"),
        ("d3.json", json.dumps({"nodes": [{}] * 3, "links": [{"source": 0, "target": 1}, {"source": 1, "target": 2}]})),
        ("a.adjlist", "# a comment\nC# ##ing D\n"),
        ("signed.txt", "-10 -2\n-2 1.0e+01"),
    ],
)
def test_files_from_other_programs(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    np.testing.assert_array_equal(graphs.parse(name, tmp_path).weights, graphs.line(3).weights)


def test_a_graph_or_a_networkx_graph_is_taken_as_it_is():
    ring = graphs.ring(5)
    assert graphs.parse(ring) is ring
    assert graphs.parse(graphs.Graph(3 * ring.weights, ring.positions), ignore_weights=True) == ring
    one_way = nx.cycle_graph("edcba", nx.DiGraph)
    assert (graphs.parse(one_way).labels, graphs.parse(one_way).directed) == (tuple("edcba"), True)
    assert graphs.parse(graphs.parse(one_way), directed=False).is_plain


@pytest.mark.parametrize(
    ("spec", "options", "cause"),
    [
        ("ring:5", {"directed": True}, "`directed` is set"),
        ("ring:5", {"header": True}, "`header` is set"),
        ("g.graphml", {"header": True}, "`header` is set"),
        ("g.graphml", {"directed": True}, "says that it is undirected"),
        ("entity.graphml", {}, "never expanded"),
        ("cut.graphml", {}, "Cannot read .*cut.graphml as GraphML"),
        ("mixed.net", {}, "one section"),
        ("list.json", {}, "`nodes`"),
        ("stray.json", {}, "'B', which is not among the nodes"),
        ("wide.npy", {}, r"one square matrix.*\[4, 5\]"),
        ("plain.csv.gz", {}, "Cannot read"),
        (7, {}, "not 7"),
    ],
)
def test_faults_are_named(tmp_path, spec, options, cause):
    xml = "\n".join(nx.generate_graphml(nx.path_graph("abc")))
    texts = {
        "g.graphml": xml,
        "cut.graphml": xml[:-20],
        "entity.graphml": '<!DOCTYPE graphml [<!ENTITY e "a">]>' + xml.replace('"a"', '"&e;"'),
        "mixed.net": "*Vertices 3\n1 a\n2 b\n3 c\n*Arcs\n1 2\n*Edges\n2 3",
        "stray.json": json.dumps({"nodes": [{"id": "a"}, {"id": "b"}], "edges": [{"source": "a", "target": "B"}]}),
        "list.json": "[1, 2]",
        "plain.csv.gz": "a,b\nb,c",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    np.save(tmp_path / "wide.npy", np.ones((4, 5)))
    with pytest.raises(InputError, match=cause):
        graphs.parse(spec, tmp_path, **options)


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path):
    for name in ("a.csv.gz", "a.graphml.gz", "a.mtx.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b"a,b\n" * 2_500_001, 1))
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a.npy", bytes(100_000_001))
    huge = scipy.sparse.coo_array(([1.0], ([0], [1])), shape=(10**5, 10**5))
    scipy.sparse.save_npz(tmp_path / "sparse.npz", huge)
    scipy.io.mmwrite(tmp_path / "sparse.mtx", huge)
    scipy.io.savemat(tmp_path / "sparse.mat", {"a": huge}, do_compression=True)
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 10**6
        with pytest.raises(InputError, match=f"{path.name} is too large"):
            graphs.parse(path)
