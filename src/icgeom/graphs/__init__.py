"""Graphs: the shapes that a context teaches and that activations are scored against."""

from icgeom.graphs.families import grid, hexagonal, line, ring, torus, tree
from icgeom.graphs.formats import from_edge_list
from icgeom.graphs.graph import Graph
from icgeom.graphs.kinds import rows_and_columns
from icgeom.graphs.parsing import parse
from icgeom.graphs.sources import from_adjacency, from_networkx

__all__ = [
    "Graph",
    "from_adjacency",
    "from_edge_list",
    "from_networkx",
    "grid",
    "hexagonal",
    "line",
    "parse",
    "ring",
    "rows_and_columns",
    "torus",
    "tree",
]
