"""Which built-in kind a graph is of, from its structure alone."""

from contextlib import suppress

import numpy as np

from icgeom import graphs
from icgeom._errors import InputError
from icgeom.graphs import Graph

_LATTICES = {"grid": graphs.grid, "torus": graphs.torus, "hex": graphs.hexagonal}


def _distances(graph: Graph) -> list[list[float]]:
    return sorted(np.sort(graph.hop_distances).tolist())


def family_of(graph: Graph) -> str | None:
    if len(graph.edges) == graph.n_nodes - 1:
        return "line" if graph.degrees.max() <= 2 else "tree"
    if (graph.degrees == 2).all():
        return "ring"
    for name, make in _LATTICES.items():
        for rows in (rows for rows in range(2, graph.n_nodes) if graph.n_nodes % rows == 0):
            with suppress(InputError):
                lattice = make(rows, graph.n_nodes // rows)
                if len(lattice.edges) == len(graph.edges) and _distances(lattice) == _distances(graph):
                    return name
    return None
