"""The libraries' own writers of graphs and of labelled means, by the name of the file that each writes."""

import json
from collections.abc import Callable
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

WORDS = ["null", "NA", "true", "café", "##ing", "C#", "fig", "n2", "n10", "plum", "word", "1st", "lime", "Zoo"]
NAMES = {
    "numbers": list(range(14)),
    "from one": list(range(1, 15)),
    "words": WORDS,
    "tuples": [divmod(node, 4) for node in range(14)],
}


def random_graph(rng, names, weighted=False, directed=False):
    """A connected graph, with its nodes and edges in a random order."""
    n = int(rng.integers(8, 15))
    edges = list(nx.connected_watts_strogatz_graph(n, 4, 0.5, seed=int(rng.integers(2**31))).edges)
    graph = nx.DiGraph() if directed else nx.Graph()
    for first, second in rng.permuted(rng.permutation(edges), axis=1):
        weight = {"weight": int(rng.integers(1, 40)) / 8} if weighted else {}
        graph.add_edge(NAMES[names][first], NAMES[names][second], **weight)
    return graph


class GraphWriter(NamedTuple):
    write: Callable
    names: tuple[str, ...] = ("numbers", "from one", "words")
    weights: bool = True
    options: dict = {}  # noqa: RUF012


def _frame(graph):
    return nx.to_pandas_edgelist(graph)


def _bare(graph):
    return pd.DataFrame([[*edge, *data.values()] for *edge, data in graph.edges(data=True)])


def _matrix(graph):
    return nx.to_scipy_sparse_array(graph, sorted(graph))


def _konect(graph, path):
    top = f"{'asym' if graph.is_directed() else 'sym'} positive\n{len(graph.edges)} {len(graph)} {len(graph)}"
    np.savetxt(path, _bare(graph), fmt="%g", header=top, comments="% ")


ALL, NUMBERED, FROM_ZERO = tuple(NAMES), ("numbers", "from one"), ("numbers",)
GRAPH_WRITERS = {
    "attributes.edgelist": GraphWriter(nx.write_edgelist, ALL),
    "commas.edgelist": GraphWriter(lambda g, path: nx.write_edgelist(g, path, delimiter=",", data=True), ALL),
    "weighted.edgelist": GraphWriter(nx.write_weighted_edgelist, ALL),
    "g.adjlist": GraphWriter(nx.write_adjlist, ALL, weights=False),
    "g.graphml": GraphWriter(nx.write_graphml, ALL),
    "g.gexf": GraphWriter(nx.write_gexf, ALL),
    "g.gml": GraphWriter(nx.write_gml),
    "g.net": GraphWriter(nx.write_pajek),
    "g.json": GraphWriter(lambda g, path: path.write_text(json.dumps(nx.node_link_data(g, edges="links"))), ALL),
    "index.csv": GraphWriter(lambda g, path: _frame(g).to_csv(path), ALL),
    "renamed.csv": GraphWriter(lambda g, path: nx.to_pandas_edgelist(g, "left", "right").to_csv(path), ALL),
    "german.csv": GraphWriter(lambda g, path: _frame(g).to_csv(path, sep=";", decimal=",", index=False), ALL),
    "numbered.csv": GraphWriter(lambda g, path: _bare(g).to_csv(path)),
    "numbered.tsv": GraphWriter(lambda g, path: _bare(g).to_csv(path, sep="\t", index=False), options={"header": True}),
    "adjacency.csv": GraphWriter(lambda g, path: nx.to_pandas_adjacency(g, sorted(g)).to_csv(path), ALL),
    "savetxt.txt": GraphWriter(lambda g, path: np.savetxt(path, _bare(g)), NUMBERED),
    "out.konect": GraphWriter(_konect, NUMBERED),
    "edges.npy": GraphWriter(lambda g, path: np.save(path, _bare(g)), NUMBERED),
    "edge_index.npy": GraphWriter(lambda g, path: np.save(path, np.transpose(g.edges)), weights=False),
    "g.mtx": GraphWriter(lambda g, path: scipy.io.mmwrite(path, _matrix(g)), FROM_ZERO),
    "g.npz": GraphWriter(lambda g, path: scipy.sparse.save_npz(path, _matrix(g)), FROM_ZERO),
    "g.mat": GraphWriter(lambda g, path: scipy.io.savemat(path, {"A": _matrix(g)}), FROM_ZERO),
}


def _table(means, labels):
    return pd.DataFrame(means, index=labels)


def _with_ids(means, labels, path):
    table = pd.DataFrame(means).add_prefix("x")
    table.insert(0, "token_id", 500 + 37 * np.arange(len(means)))
    table.assign(node=labels, position=np.arange(len(means))[::-1]).to_csv(path)


def _word2vec(means, labels, path):
    lines = [" ".join([str(label), *map(repr, row)]) for label, row in zip(labels, means.tolist(), strict=True)]
    path.write_text("\n".join(["{} {}".format(*means.shape), *lines]), encoding="utf-8")


MEANS_WRITERS = {
    "index.csv": lambda means, labels, path: _table(means, labels).to_csv(path),
    "named_index.csv": lambda means, labels, path: _table(means, labels).rename_axis("node_id").to_csv(path),
    "bare.tsv": lambda means, labels, path: _table(means, labels).to_csv(path, sep="\t", header=False),
    "reset.csv.gz": lambda means, labels, path: _table(means, labels).reset_index().to_csv(path),
    "ids.csv": _with_ids,
    "vectors.emb": _word2vec,
    "m.npz": lambda means, labels, path: np.savez(path, means=means, labels=labels),
    "m.mat": lambda means, labels, path: scipy.io.savemat(path, {"X": means, "labels": labels}),
}
