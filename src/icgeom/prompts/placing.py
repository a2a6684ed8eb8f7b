"""A further graph on a task's words."""

from collections.abc import Sequence

import numpy as np

from icgeom.graphs import Graph
from icgeom.graphs.matching import in_node_order


def on_the_words(graph: Graph, words: Sequence[str] | None) -> Graph:
    """The graph with word i at node i. One that names the words is renumbered, and any other stays as it is."""
    if words is None or len(words) != graph.n_nodes:
        return graph
    named = in_node_order(words, graph)
    if named == tuple(words):
        return graph
    nodes = [named.index(word) for word in words]
    matrix = graph._matrix[np.ix_(nodes, nodes)]
    return Graph(matrix, graph.positions[nodes], graph.name, words, graph.directed)
