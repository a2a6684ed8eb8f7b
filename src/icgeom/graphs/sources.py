"""Graphs from matrices and networkx."""

import re
import warnings
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any, Literal

import networkx as nx
import numpy as np
from jaxtyping import Float

from icgeom.errors import InputError, did_you_mean
from icgeom.files.chances import refuse_transposed
from icgeom.graphs.graph import Graph, check_size, square_matrix

_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]\d{1,3})?")


def from_adjacency(
    matrix: Float[Any, "n n"],
    positions: Float[Any, "n k"] | None = None,
    name: str = "graph",
    labels: Sequence[str] | None = None,
    *,
    directed: bool | None = None,
    ignore_weights: bool = False,
    drop_self_loops: bool = False,
) -> Graph:
    """A graph from a matrix of weights.

    Args:
        matrix: [node, node], as a list, an array, a tensor or a sparse matrix. An entry is the weight of the step
            from its row to its column: 0 for no edge, and 1 in a plain graph.
        positions: [node, k]. The default is the spectral embedding.
        name: What tables and messages call the graph.
        labels: The nodes' names.
        directed: What becomes of an edge that leads one way only. True keeps it, False adds the way back, and
            None refuses it.
        ignore_weights: If true, every entry but 0 counts as 1.
        drop_self_loops: If true, the diagonal is set to 0. Otherwise it is kept, or refused, as in `Graph`.

    Returns:
        The graph, with nodes in the order of the rows.

    Raises:
        ValueError: As `Graph` does, or if the matrix holds chances whose columns add up to 1 and whose rows do not.

    >>> from_adjacency([[0, 1, 0], [0, 0, 1], [0, 0, 0]], directed=False).degrees.tolist()
    [1, 2, 1]
    """
    weights = square_matrix(matrix, labels)
    keeps_only_edges = ignore_weights and directed is False
    if not keeps_only_edges:
        refuse_transposed(weights, name)
    if ignore_weights:
        weights = (weights != 0).astype(np.float64)
    if drop_self_loops:
        weights = weights - np.diag(weights.diagonal())
    if directed is False:
        weights = np.where(weights == 0, weights.T, weights)
    return Graph(weights, positions, name, labels, bool(directed))


def from_networkx(
    graph: Any,
    positions: Any = None,
    name: str | None = None,
    *,
    order: Literal["given", "sorted"] | None = None,
    directed: bool | None = None,
    ignore_weights: bool = False,
    drop_self_loops: bool = False,
) -> Graph:
    """A graph from a networkx graph, with its edges' `weight` attributes.

    Args:
        graph: Any networkx graph. Parallel edges count once, with their largest weight.
        positions: [node, k] in the order of the result's nodes, or a dictionary by node such as networkx's
            layouts return. The default is the nodes' `pos` attributes if all have one, else the spectral embedding.
        name: What tables and messages call the graph. The default is its own name.
        order: "given" keeps the order of `graph.nodes`, and "sorted" sorts them as a file's are. None keeps the
            order too, and warns if the nodes are whole numbers that are not sorted.
        directed: False makes a directed graph's edges lead both ways. None and True keep them as they are.
        ignore_weights: As in `from_adjacency`.
        drop_self_loops: As in `from_adjacency`.

    Returns:
        The graph. Its `labels` are the nodes as text, or None if they are 0 to n − 1 in order.

    Raises:
        ValueError: As `Graph` does, or if a node has no position, or `directed` is true of an undirected graph.

    >>> import networkx as nx
    >>> from_networkx(nx.path_graph("cab"), order="sorted").labels
    ('a', 'b', 'c')
    """
    if not isinstance(graph, nx.Graph):
        raise InputError(f"Expected a networkx graph, not {type(graph).__name__}.")
    if order not in (None, "given", "sorted"):
        raise InputError(f"Unknown order {order!r}. {did_you_mean(str(order), ('given', 'sorted'))}")
    if directed and not graph.is_directed():
        raise InputError("`directed` is set, but this graph says that it is undirected.")
    check_size(len(graph))
    if graph.number_of_edges() == 0:
        raise InputError("The graph has no edges.")

    nodes = in_natural_order(graph) if order == "sorted" else list(graph)
    if order is None and all(isinstance(node, Integral) for node in nodes) and nodes != sorted(nodes):
        warnings.warn(
            f"The graph's nodes are numbers in the order {', '.join(map(str, nodes[:4]))}, …, and rows will meet "
            'them in that order. Pass order="sorted" to sort them, or order="given" to keep it.',
            stacklevel=2,
        )
    try:
        weights = nx.to_numpy_array(graph, nodelist=nodes, multigraph_weight=max)
    except (TypeError, ValueError) as error:
        raise InputError(f"The edges' `weight` attributes must be numbers ({error}).") from None
    only_count_up = nodes == list(range(len(nodes)))
    return from_adjacency(
        weights,
        _positions_in_order(graph, nodes, positions),
        name or graph.name or "graph",
        labels=None if only_count_up else [str(node) for node in nodes],
        directed=graph.is_directed() if directed is None else directed,
        ignore_weights=ignore_weights,
        drop_self_loops=drop_self_loops,
    )


def _positions_in_order(graph: nx.Graph, nodes: list[Any], positions: Any) -> Any:
    """The positions that were given, or else those that all the nodes hold, or else None."""
    if positions is None:
        stored = nx.get_node_attributes(graph, "pos")
        positions = stored if len(stored) == len(nodes) else None
    if not isinstance(positions, dict):
        return positions
    for node in nodes:
        if node not in positions:
            raise InputError(f"Node {node!r} has no position.")
    return [positions[node] for node in nodes]


def in_natural_order(nodes: Iterable[Any]) -> list[Any]:
    """Numbers by their value. Other names ignoring case, and with n2 before n10."""
    nodes = list(nodes)
    are_numbers = all(_NUMBER.fullmatch(str(node)) for node in nodes)
    return sorted(nodes, key=_by_value if are_numbers else _by_name)


def _by_value(node: Any) -> tuple[Any, str]:
    return Decimal(str(node)), str(node)


def _by_name(node: Any) -> tuple[Any, str]:
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(node).casefold())
    return padded, str(node)
