"""Graphs from matrices, networkx and files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import _files
from icgeom._errors import InputError
from icgeom.graphs._graph import MAX_NODES, Graph, check_size


def from_adjacency(
    matrix: Float[Any, "n n"],
    positions: Float[Any, "n k"] | None = None,
    name: str = "graph",
    labels: Sequence[str] | None = None,
) -> Graph:
    """A graph from a symmetric matrix of zeros and ones: a list, an array, a tensor or a sparse matrix."""
    return Graph(matrix, positions, name, labels)


def from_networkx(graph: Any, positions: Any = None, name: str | None = None) -> Graph:
    """A graph from an undirected, unweighted networkx graph, with nodes in the order of `graph.nodes`.

    `positions` is an array in that order, or a dictionary by node such as networkx's layouts return.
    It defaults to the nodes' `pos` attributes if all have one, and else to the spectral embedding.
    """
    import networkx as nx

    if not isinstance(graph, nx.Graph):
        raise InputError(f"Expected a networkx graph, not {type(graph).__name__}.")
    if graph.is_directed():
        raise InputError("Directed graphs are not supported. Pass graph.to_undirected().")
    check_size(len(graph))
    nodes = list(graph)
    if graph.number_of_edges() == 0:
        raise InputError("The graph has no edges.")
    if positions is None and len(stored := nx.get_node_attributes(graph, "pos")) == len(nodes):
        positions = stored
    if isinstance(positions, dict):
        if missing := [node for node in nodes if node not in positions]:
            raise InputError(f"Node {missing[0]!r} has no position.")
        positions = [positions[node] for node in nodes]
    # Parallel edges count once, as a repeated line of an edge list does.
    adjacency = nx.to_numpy_array(graph, nodelist=nodes, multigraph_weight=max)
    labels = None if nodes == list(range(len(nodes))) else nodes
    return Graph(adjacency, positions, name or graph.name or "graph", labels)


def from_edge_list(path: str | Path) -> Graph:
    """A graph from a text file with two node names on each line.

    Nodes are numbered in the sorted order of their names (2 before 10, case ignored), which `labels` gives.
    So neither the order of the lines nor a repeated or reversed edge changes the graph.
    """
    check_size(_nodes_near_the_top(path))
    return _from_edges(_files.read_edges(path), Path(path))


def from_file(path: Path) -> Graph:
    """A graph from an edge list or an adjacency matrix, whichever the file holds."""
    if path.suffix.lower() == ".npy":
        return _in_file(path, _files.read_arrays(path)[""], None)
    if not _files.holds_matrix(path):
        return from_edge_list(path)
    table = _files.read_matrix(path, limit=_files.TEXT_LIMIT)
    rows, columns = table.row_names, table.column_names
    if rows and columns and rows != columns and sorted(rows) == sorted(columns):
        return _in_file(path, table.values[:, [columns.index(row) for row in rows]], rows)
    return _in_file(path, table.values, rows or columns)


def _nodes_near_the_top(path: str | Path) -> int:
    """A quick lower bound on the number of nodes, so that a huge graph is refused before it is all parsed."""
    try:
        return len({name for edge in _files.read_edges(path, head=10 * MAX_NODES) for name in edge})
    except InputError:
        return 0  # Reading the whole file reports the fault, if the whole file has it.


def _from_edges(edges: Sequence[tuple[str, str]], path: Path) -> Graph:
    names = {name for edge in edges for name in edge}
    check_size(len(names))
    index = {name: node for node, name in enumerate(sorted(names, key=_natural_order))}
    adjacency = np.zeros((len(index), len(index)))
    for first, second in edges:
        adjacency[index[first], index[second]] = adjacency[index[second], index[first]] = 1
    return _in_file(path, adjacency, list(index))


def _in_file(path: Path, adjacency: np.ndarray, labels: Sequence[str] | None) -> Graph:
    try:
        return Graph(adjacency, name=path.name, labels=labels)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name
