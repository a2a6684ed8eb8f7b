"""The frozen Graph, and the checks that every graph passes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from icgeom.arrays import as_float, as_rows, frozen
from icgeom.errors import InputError
from icgeom.graphs.spectrum import Spectrum, laplacian_spectrum

MAX_NODES = 2000
_HEAVIEST = 1e150


def check_size(n_nodes: int) -> None:
    """Call this before anything of size n × n is allocated."""
    if n_nodes > MAX_NODES:
        raise InputError(f"The graph has at least {n_nodes:,} nodes, but the limit is {MAX_NODES:,}.")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Graph:
    """A graph on nodes 0 to n − 1, each with an ideal position.

    Arrays are read-only copies. Graphs are equal when their weights, loops and positions are.

    Args:
        adjacency: [node, node]. The weight of the step from a row's node to a column's: 0 for no edge, and 1 in
            a plain graph. The two ways along an edge may differ in weight. In a graph with weights, the
            diagonal gives the steps that stay at a node.
        positions: [node, k]. The default is the spectral embedding: the two smoothest non-constant eigenvectors
            of the Laplacian, and more where the second shares its eigenvalue with others.
        name: What tables and messages call the graph.
        labels: The nodes' names.
        directed: Whether an edge may lead one way only.

    Attributes:
        adjacency: [node, node]. 1 where an edge leads either way, else 0. Edges, degrees and hops are its own.
        weights: [node, node], as given but for the diagonal, which is 0. The Laplacian is that of their mean with
            their transpose.
        loops: [node]. The diagonal. A walk follows it, but it is no edge, so accuracy and the shape ignore it.
        positions: [node, k].
        name: As given.
        labels: A tuple of names, or None.

    Raises:
        ValueError: If the matrix is not square or has over 2,000 rows, a weight is negative or not finite, there
            is no edge, a self-loop in a matrix of 0 and 1, or a one-way edge without `directed`, or positions or
            labels do not match.

    >>> one_way = Graph([[0, 3, 1], [0, 0, 1], [1, 0, 0]], directed=True)
    >>> one_way.degrees.tolist(), one_way.transitions[0].tolist()
    ([2, 2, 2], [0.0, 0.75, 0.25])
    """

    adjacency: Float[np.ndarray, "n n"]
    weights: Float[np.ndarray, "n n"]
    loops: Float[np.ndarray, " n"]
    positions: Float[np.ndarray, "n k"]
    name: str
    labels: tuple[str, ...] | None

    def __init__(
        self,
        adjacency: Float[Any, "n n"],
        positions: Float[Any, "n k"] | None = None,
        name: str = "graph",
        labels: Sequence[str] | None = None,
        directed: bool = False,
    ) -> None:
        names = None if labels is None else tuple(str(label) for label in labels)
        matrix = square_matrix(adjacency, names)
        _check_edges(matrix, names, directed)
        loops = matrix.diagonal()
        weights = frozen(matrix - np.diag(loops))
        is_edge = (weights > 0) | (weights.T > 0)

        fields = vars(self)  # The class is frozen.
        fields["name"] = name
        fields["labels"] = names
        fields["weights"] = weights
        fields["loops"] = frozen(loops)
        # A plain graph holds its matrix once.
        fields["adjacency"] = weights if np.array_equal(weights, is_edge) else frozen(is_edge.astype(np.float64))
        if positions is None:
            positions = self._spectrum.embedding(2)
        fields["positions"] = frozen(_checked_positions(positions, self.n_nodes))

    @property
    def n_nodes(self) -> int:
        """The number of nodes."""
        return len(self.adjacency)

    @cached_property
    def is_plain(self) -> bool:
        """Whether every edge leads both ways with weight 1, so that `adjacency` says all."""
        return np.array_equal(self._matrix, self.adjacency)

    @property
    def _matrix(self) -> Float[np.ndarray, "n n"]:
        """The matrix as it was given: the weights, with the loops on the diagonal."""
        return self.weights + np.diag(self.loops)

    @property
    def _is_complete(self) -> bool:
        """Whether all nodes are neighbours."""
        return bool(self.degrees.min() == self.n_nodes - 1)

    @cached_property
    def directed(self) -> bool:
        """Whether some edge leads one way only."""
        return not np.array_equal(self.weights > 0, self.adjacency)

    @cached_property
    def transitions(self) -> Float[np.ndarray, "n n"]:
        """The chance of each step of a random walk, [from, to]. Raises `ValueError` if a node has no way out."""
        leaving = self._matrix.sum(axis=1, keepdims=True)
        if not leaving.all():
            node = node_name(leaving.argmin(), self.labels)
            raise InputError(f"Node {node} of {self.name} has no way out: no edge leads from it. Add one.")
        return frozen(self._matrix / leaving)

    @cached_property
    def edges(self) -> Int[np.ndarray, "edge 2"]:
        """[edge, 2]: each edge once, lower node first, in sorted order."""
        return frozen(np.argwhere(np.triu(self.adjacency)))

    @cached_property
    def degrees(self) -> Int[np.ndarray, " n"]:
        """[node]: the number of each node's neighbours, whichever way their edges lead."""
        return frozen(np.count_nonzero(self.adjacency, axis=1))

    @cached_property
    def hop_distances(self) -> Float[np.ndarray, "n n"]:
        """[node, node]: the fewest edges between two nodes. Raises `ValueError` if the graph is disconnected."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import shortest_path

        hops = shortest_path(csr_array(self.adjacency), directed=False, unweighted=True)
        if np.isinf(hops).any():
            first, second = _first_pair(np.isinf(hops), self.labels)
            raise InputError(
                f"The graph {self.name} is disconnected: no path leads from node {first} to node {second}, "
                "so it has no hop distances. Add an edge, or use one connected part."
            )
        return frozen(hops)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return laplacian_spectrum((self.weights + self.weights.T) / 2)

    @cached_property
    def shape_basis(self) -> Float[np.ndarray, "n rank"]:
        """[node, rank], orthonormal: the Laplacian's eigenspaces that hold the positions, where `share` looks."""
        return frozen(self._spectrum.holding(self.positions))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Graph)
            and np.array_equal(self._matrix, other._matrix)
            and np.array_equal(self.positions, other.positions)
        )

    def __hash__(self) -> int:
        return hash(self.edges.tobytes())

    def __reduce__(self) -> tuple[Any, ...]:
        # Rebuilding keeps the arrays read-only in a copy that is sent to a worker.
        return Graph, (self._matrix, self.positions, self.name, self.labels, self.directed)

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {self.n_nodes} nodes, {len(self.edges)} edges)"


def node_name(node: int | np.integer, labels: Sequence[str] | None) -> str:
    """What a message calls a node: its label in quotes, or else its number."""
    return repr(labels[int(node)]) if labels else str(node)


def _first_pair(mask: Bool[np.ndarray, "n n"], labels: Sequence[str] | None) -> tuple[str, str]:
    """The names of the first two nodes for which `mask` is true."""
    row, column = np.argwhere(mask)[0]
    return node_name(row, labels), node_name(column, labels)


def square_matrix(values: Any, labels: Sequence[str] | None) -> Float[np.ndarray, "n n"]:
    """A dense matrix of finite numbers, with a row and a column for each node."""
    # A sparse matrix is measured before it is made dense.
    check_size(max(getattr(values, "shape", ()), default=0))
    dense = values.toarray() if hasattr(values, "toarray") else values
    matrix = as_float(dense, "adjacency matrix")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise InputError(f"An adjacency matrix must be square, but this one has shape {list(matrix.shape)}.")
    check_size(len(matrix))
    if labels is not None:
        _check_labels(labels, len(matrix))
    _refuse_weights(~np.isfinite(matrix), matrix, labels, "Weights must be finite.")
    return matrix


def _refuse_weights(bad: np.ndarray, weights: np.ndarray, labels: Sequence[str] | None, remedy: str) -> None:
    if bad.any():
        first, second = _first_pair(bad, labels)
        raise InputError(f"The edge from node {first} to node {second} has weight {weights[bad][0]:g}. {remedy}")


def _check_edges(weights: Float[np.ndarray, "n n"], labels: Sequence[str] | None, directed: bool) -> None:
    _refuse_weights(weights < 0, weights, labels, "Weights cannot be negative. `ignore_weights` keeps the edges alone.")
    _refuse_weights(weights > _HEAVIEST, weights, labels, "Scale the weights down.")
    # Among ones, a diagonal is more often a convention or a slip than a chance of staying.
    loops = weights.diagonal()
    if loops.any() and np.isin(weights, (0, 1)).all():
        node = node_name(loops.argmax(), labels)
        raise InputError(f"Node {node} has an edge to itself. Remove the self-loop, or set `drop_self_loops`.")
    one_way = (weights > 0) & (weights.T == 0)
    if one_way.any() and not directed:
        first, second = _first_pair(one_way, labels)
        raise InputError(
            f"An edge leads from node {first} to node {second} but none leads back. "
            "Set `directed` to true to keep it so, or to false to make every edge lead both ways."
        )
    if np.count_nonzero(weights) == np.count_nonzero(loops):
        raise InputError("The graph has no edges.")


def _check_labels(labels: Sequence[str], n_nodes: int) -> None:
    if len(labels) != n_nodes:
        raise InputError(f"The graph has {n_nodes} nodes but {len(labels)} labels.")
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} nodes are named {label!r}. Give each node its own name.")


def _checked_positions(values: Any, n_nodes: int) -> Float[np.ndarray, "n k"]:
    array = as_float(values, "positions")
    if array.ndim == 1:  # Places along a line.
        array = array[:, None]
    positions = as_rows(array, "positions")
    if positions.shape[:-1] != (n_nodes,):
        raise InputError(
            f"The graph has {n_nodes} nodes, so its positions need shape [{n_nodes}, dimensions], "
            f"not {list(positions.shape)}."
        )
    if (positions == positions[0]).all():
        raise InputError("The graph's positions are all identical. Omit them to get its spectral embedding.")
    return positions
