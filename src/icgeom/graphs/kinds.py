"""Which built-in kind a graph is of, from its structure alone, so that one from a file is known too."""

import numpy as np
from jaxtyping import Int

from icgeom.errors import InputError
from icgeom.graphs.families import grid, hexagonal, torus
from icgeom.graphs.graph import Graph

_LATTICES = {"grid": grid, "torus": torus, "hex": hexagonal}


def family_and_rows(graph: Graph) -> tuple[str | None, int]:
    """The graph's kind, such as "ring", or None; and a lattice's number of rows, or 0."""
    if len(graph.edges) == graph.n_nodes - 1:
        return "line" if graph.degrees.max() <= 2 else "tree", 0
    if (graph.degrees == 2).all():
        return "ring", 0
    divisors = [rows for rows in range(2, graph.n_nodes) if graph.n_nodes % rows == 0]
    for name, make in _LATTICES.items():
        for rows in divisors:
            try:
                lattice = make(rows, graph.n_nodes // rows)
            except InputError:
                continue
            if len(lattice.edges) == len(graph.edges) and _sorted_hops(lattice) == _sorted_hops(graph):
                return name, rows
    return None, 0


def _sorted_hops(graph: Graph) -> list[list[float]]:
    """The same for two graphs that differ only in the numbering of their nodes."""
    return sorted(np.sort(graph.hop_distances).tolist())


def rows_and_columns(graph: Graph) -> tuple[Int[np.ndarray, " node"], Int[np.ndarray, " node"]]:
    """Each node's row and column, if `graph` is a grid.

    The top row runs from the first corner to the next that shares a side with it.
    """
    hops = graph.hop_distances.astype(int)
    first, *others = np.flatnonzero(graph.degrees == 2)
    opposite = max(others, key=lambda corner: hops[first, corner])
    beside = min(corner for corner in others if corner != opposite)
    columns = (hops[first] - hops[beside] + hops[first, beside]) // 2
    return hops[first] - columns, columns
