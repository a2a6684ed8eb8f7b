"""The readers of edges and of tables, from a path."""

from icgeom.files import read_text
from icgeom.files.edges import parse_edges
from icgeom.files.table import parse_table
from icgeom.score.columns import split_table


def read_edges(path):
    return [(edge.source, edge.target) for edge in parse_edges(read_text(path), path)]


def read_matrix(path):
    table = parse_table(read_text(path), path)
    return split_table(table, None, None, [], len(table.rows), True)
