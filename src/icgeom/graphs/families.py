"""The built-in families of graphs."""

from collections.abc import Sequence
from math import gcd
from numbers import Integral
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from icgeom.errors import InputError, check_whole
from icgeom.graphs.graph import MAX_NODES, Graph, check_size


def grid(rows: int, cols: int) -> Graph:
    """A square lattice. Nodes are numbered row by row, from the top left.

    Args:
        rows: At least 1.
        cols: At least 1.

    Returns:
        The graph, with positions [node, 2] one unit apart.

    Raises:
        ValueError: If a size is no whole number, there would be no edge, or there would be over 2,000 nodes.

    >>> grid(2, 3).degrees.tolist()
    [2, 3, 2, 2, 3, 2]
    """
    node, row, col = _lattice("grid", rows, cols, least=1)
    across = (node[:, :-1], node[:, 1:])
    down = (node[:-1], node[1:])
    positions = np.column_stack([col, -row])
    return Graph(_join(node.size, across, down), positions, name=f"grid:{rows}x{cols}")


def line(n: int) -> Graph:
    """A path along the first of two axes.

    Args:
        n: The number of nodes, at least 2.

    Returns:
        The graph, with positions [node, 2].

    Raises:
        ValueError: If `n` is no whole number from 2 to 2,000.
    """
    check_whole("A line's length", n, least=2)
    path = grid(1, n)
    return Graph(path.adjacency, path.positions, name=f"line:{n}")


def ring(n: int, step: int = 1, order: Sequence[int] | None = None) -> Graph:
    """A cycle, placed clockwise on a circle.

    Node numbers keep their meaning: if 0 is Monday, `ring(7, step=3)` joins it to Thursday.

    Args:
        n: The number of nodes, at least 3.
        step: Going round, one meets nodes 0, `step`, 2 × `step`, … (modulo `n`).
        order: In place of `step`, the nodes as one meets them.

    Returns:
        The graph, with positions [node, 2] on the unit circle.

    Raises:
        ValueError: If `n` is no whole number from 3 to 2,000, `step` or `order` does not visit each node once, or
            both are given.

    >>> ring(5, step=2).edges.tolist()
    [[0, 2], [0, 3], [1, 3], [1, 4], [2, 4]]
    """
    check_whole("A ring's length", n, least=3)
    check_size(n)
    if order is None:
        if not isinstance(step, Integral) or gcd(step, n) != 1:
            raise InputError(
                f"Steps of {step!r} do not visit all {n} nodes of a ring. "
                f"Choose a whole number that shares no factor with {n}."
            )
        visited = np.arange(n) * (step % n) % n
        name = f"ring:{n}" if step % n == 1 else f"ring:{n}:{step % n}"
    else:
        if step != 1:
            raise InputError("Give a ring either a step or an order, not both.")
        if not all(isinstance(node, Integral) for node in order) or sorted(order) != list(range(n)):
            raise InputError(f"A ring's order must list each of the nodes 0 to {n - 1} once, not {order}.")
        visited = np.array(order)
        name = "ring:" + ",".join(str(node) for node in order)

    onwards = (visited, np.roll(visited, -1))
    place_of_node = np.argsort(visited)
    return Graph(_join(n, onwards), _circle(place_of_node, n), name=name)


def hexagonal(rows: int, cols: int) -> Graph:
    """A honeycomb of `rows` × `cols` nodes, numbered row by row, with edges of length 1.

    Each row is a zigzag path, and every other node of it is joined to the row below.

    Args:
        rows: At least 1.
        cols: At least 2.

    Returns:
        The graph, with positions [node, 2].

    Raises:
        ValueError: If a size is too small or no whole number, or there would be over 2,000 nodes.
    """
    check_whole("A honeycomb's number of columns", cols, least=2)
    node, row, col = _lattice("honeycomb", rows, cols, least=1)
    # A node that dips below its row's line is joined to the one under it.
    dips = (row + col) % 2 == 0
    upper = node.ravel()[dips & (row < rows - 1)]
    across = (node[:, :-1], node[:, 1:])
    down = (upper, upper + cols)
    positions = np.column_stack([col * np.sqrt(3) / 2, -1.5 * row - 0.5 * dips])
    return Graph(_join(node.size, across, down), positions, name=f"hex:{rows}x{cols}")


def torus(rows: int, cols: int) -> Graph:
    """A grid whose rows and columns wrap round.

    Its positions have four dimensions, one circle for each way round, since no fewer treat all nodes alike.

    Args:
        rows: At least 3.
        cols: At least 3.

    Returns:
        The graph, numbered row by row, with positions [node, 4].

    Raises:
        ValueError: If a size is too small or no whole number, or there would be over 2,000 nodes.
    """
    node, row, col = _lattice("torus", rows, cols, least=3)
    across = (node, np.roll(node, 1, axis=1))
    down = (node, np.roll(node, 1, axis=0))
    # Each circle is divided by its chord, so that all edges have length 1.
    round_the_row = _circle(col, cols) / (2 * np.sin(np.pi / cols))
    round_the_column = _circle(row, rows) / (2 * np.sin(np.pi / rows))
    positions = np.hstack([round_the_row, round_the_column])
    return Graph(_join(node.size, across, down), positions, name=f"torus:{rows}x{cols}")


def tree(branching: int, depth: int) -> Graph:
    """A balanced tree with `depth` levels below its root, numbered level by level: `tree(2, 3)` has 15 nodes.

    Its positions are its spectral embedding, since any drawing would put siblings in an arbitrary order.

    Args:
        branching: The children of each inner node, at least 1.
        depth: At least 1.

    Returns:
        The graph, with node 0 as its root.

    Raises:
        ValueError: If a size is too small or no whole number, or there would be over 2,000 nodes.
    """
    check_whole("A tree's branching", branching, least=1)
    check_whole("A tree's depth", depth, least=1)
    n = 1
    for _ in range(depth):
        n = n * int(branching) + 1
        if n > MAX_NODES:
            raise InputError(f"The tree {branching}x{depth} has too many nodes: the limit is {MAX_NODES:,}.")
    child = np.arange(1, n)
    parent = (child - 1) // branching
    return Graph(_join(n, (child, parent)), name=f"tree:{branching}x{depth}")


class _Lattice(NamedTuple):
    """The node at each place, and each node's row and column."""

    node: Int[np.ndarray, "rows cols"]
    row: Int[np.ndarray, " n"]
    col: Int[np.ndarray, " n"]


def _lattice(kind: str, rows: int, cols: int, least: int) -> _Lattice:
    check_whole(f"A {kind}'s number of rows", rows, least)
    check_whole(f"A {kind}'s number of columns", cols, least)
    check_size(int(rows) * int(cols))
    node = np.arange(rows * cols)
    return _Lattice(node=node.reshape(rows, cols), row=node // cols, col=node % cols)


def _join(n: int, *ends: tuple[np.ndarray, np.ndarray]) -> Float[np.ndarray, "n n"]:
    """The adjacency matrix with an edge from each node of one array to the node at that place in the other."""
    adjacency = np.zeros((n, n))
    for first, second in ends:
        adjacency[first, second] = adjacency[second, first] = 1
    return adjacency


def _circle(place: Int[np.ndarray, " n"], length: int) -> Float[np.ndarray, "n 2"]:
    """Points on the unit circle, clockwise from the top, for places out of `length`."""
    angle = 2 * np.pi * place / length
    return np.column_stack([np.sin(angle), np.cos(angle)])
