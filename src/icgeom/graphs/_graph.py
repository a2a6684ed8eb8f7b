"""The frozen Graph, and the checks that every graph passes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icgeom._arrays import as_float, as_rows
from icgeom._errors import InputError
from icgeom._spectrum import Spectrum, laplacian_spectrum

MAX_NODES = 2000


def check_size(n_nodes: int) -> None:
    """Call this before anything of size n × n is allocated."""
    if n_nodes > MAX_NODES:
        raise InputError(f"The graph has at least {n_nodes:,} nodes, but the limit is {MAX_NODES:,}.")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Graph:
    """An undirected, unweighted graph on nodes 0 to n − 1, each with an ideal position.

    Without `positions` a graph gets its spectral embedding: the two smoothest non-constant eigenvectors of
    its Laplacian, and more where the second shares its eigenvalue with others. `labels` are the nodes' names,
    where the source had any. Arrays are read-only copies. Graphs are equal when edges and positions are.
    """

    adjacency: Float[np.ndarray, "n n"]
    positions: Float[np.ndarray, "n k"]
    name: str
    labels: tuple[str, ...] | None

    def __init__(
        self,
        adjacency: Float[Any, "n n"],
        positions: Float[Any, "n k"] | None = None,
        name: str = "graph",
        labels: Sequence[str] | None = None,
    ) -> None:
        names = None if labels is None else tuple(str(label) for label in labels)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "labels", names)
        object.__setattr__(self, "adjacency", _read_only(_checked_adjacency(adjacency, names)))
        if positions is None:
            positions = self._spectrum.embedding(2)
        object.__setattr__(self, "positions", _read_only(_checked_positions(positions, self.n_nodes)))

    @property
    def n_nodes(self) -> int:
        return len(self.adjacency)

    @cached_property
    def edges(self) -> Int[np.ndarray, "edge 2"]:
        """Each edge once, lower node first, in sorted order."""
        return _read_only(np.argwhere(np.triu(self.adjacency)))

    @cached_property
    def degrees(self) -> Int[np.ndarray, " n"]:
        return _read_only(np.count_nonzero(self.adjacency, axis=1))

    @cached_property
    def hop_distances(self) -> Float[np.ndarray, "n n"]:
        """The number of edges on the shortest path between two nodes. The graph must be connected."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import shortest_path

        hops = shortest_path(csr_array(self.adjacency), directed=False, unweighted=True)
        if np.isinf(hops).any():
            first, second = _first_pair(np.isinf(hops), self.labels)
            raise InputError(
                f"The graph {self.name} is disconnected: no path leads from node {first} to node {second}, "
                "so it has no hop distances. Add an edge, or use one connected part."
            )
        return _read_only(hops)

    @cached_property
    def _spectrum(self) -> Spectrum:
        return laplacian_spectrum(self.adjacency)

    @cached_property
    def _shape_basis(self) -> Float[np.ndarray, "n rank"]:
        return self._spectrum.holding(self.positions)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Graph)
            and np.array_equal(self.adjacency, other.adjacency)
            and np.array_equal(self.positions, other.positions)
        )

    def __hash__(self) -> int:
        return hash(self.edges.tobytes())

    def __reduce__(self) -> tuple[Any, ...]:
        # Rebuilding keeps the arrays read-only in a copy that is sent to a worker.
        return Graph, (self.adjacency, self.positions, self.name, self.labels)

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {self.n_nodes} nodes, {len(self.edges)} edges)"


def _read_only(array: np.ndarray) -> np.ndarray:
    copy = np.array(array)
    copy.flags.writeable = False
    return copy


def _first_pair(mask: np.ndarray, labels: Sequence[str] | None) -> tuple[str, str]:
    row, column = np.argwhere(mask)[0]
    return (repr(labels[row]), repr(labels[column])) if labels else (str(row), str(column))


def _checked_adjacency(values: Any, labels: Sequence[str] | None) -> Float[np.ndarray, "n n"]:
    check_size(max(getattr(values, "shape", ()), default=0))
    matrix = as_rows(values.toarray() if hasattr(values, "toarray") else values, "adjacency matrix")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"An adjacency matrix must be square, but this one has shape {list(matrix.shape)}.")
    check_size(len(matrix))
    if labels is not None:
        _check_labels(labels, len(matrix))
    weighted = (matrix != 0) & (matrix != 1)
    if weighted.any():
        first, second = _first_pair(weighted, labels)
        raise InputError(
            f"Weighted graphs are not supported: the edge from node {first} to node {second} has weight "
            f"{matrix[weighted][0]:g}. Use 1 for an edge and 0 for none."
        )
    if (matrix > matrix.T).any():
        first, second = _first_pair(matrix > matrix.T, labels)
        raise InputError(
            f"Directed graphs are not supported: an edge leads from node {first} to node {second} "
            "but none leads back. Make the adjacency matrix symmetric."
        )
    if matrix.diagonal().any():
        node, _ = _first_pair(np.diag(matrix.diagonal()), labels)
        raise InputError(f"Node {node} has an edge to itself. Remove the self-loop.")
    if not matrix.any():
        raise InputError("The graph has no edges.")
    return matrix


def _check_labels(labels: Sequence[str], n_nodes: int) -> None:
    if len(labels) != n_nodes:
        raise InputError(f"The graph has {n_nodes} nodes but {len(labels)} labels.")
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} nodes are named {label!r}. Give each node its own name.")


def _checked_positions(values: Any, n_nodes: int) -> Float[np.ndarray, "n k"]:
    array = as_float(values, "positions")
    positions = as_rows(array[:, None] if array.ndim == 1 else array, "positions")
    if positions.shape[:-1] != (n_nodes,):
        raise InputError(
            f"The graph has {n_nodes} nodes, so its positions need shape [{n_nodes}, dimensions], "
            f"not {list(positions.shape)}."
        )
    if (positions == positions[0]).all():
        raise InputError("The graph's positions are all identical. Omit them to get its spectral embedding.")
    return positions
