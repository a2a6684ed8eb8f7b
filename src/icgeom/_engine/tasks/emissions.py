"""Which words each node emits, where a word is not simply its node."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from icgeom._errors import InputError
from icgeom.files.rows import as_name, counts_up, split_rows
from icgeom.files.table import NAME_HEADINGS, parse_table
from icgeom.files.text import read_text
from icgeom.graphs import Graph
from icgeom.graphs._graph import MAX_NODES
from icgeom.graphs._matching import match_rows

Emissions = Float[np.ndarray, "node word"]


def emissions_of(source: int | str, graph: Graph) -> tuple[Emissions | None, Graph]:
    """Each node's chance of each word, or None for one word to a node, and a graph with a node for each word.

    The task's `words` go to that graph's nodes, by name or in order, as they otherwise go to the task's own.
    """
    if source == 1:
        return None, graph
    if isinstance(source, str):
        weights, labels = _read(Path(source).expanduser(), graph)
    elif 1 < source <= MAX_NODES // graph.n_nodes:
        weights, labels = np.eye(graph.n_nodes).repeat(source, axis=1), None
    else:
        raise InputError(f"`emissions` can give each node 1 to {MAX_NODES // graph.n_nodes:,} words, not {source:,}.")
    chances, n_words = weights / weights.sum(axis=1, keepdims=True), weights.shape[1]
    words = Graph(1 - np.eye(n_words), np.arange(n_words), "the table of `emissions`", labels)
    return None if np.array_equal(chances, np.eye(n_words)) else chances, words


def _read(path: Path, graph: Graph) -> tuple[Emissions, list[str] | None]:
    """The weights in the order of the nodes, and the columns' names."""
    table = parse_table(text := read_text(path), path)
    if table.header is None and len(split_rows(text, path, spaces_split=True)) > len(table.rows):
        raise InputError(f"The header of {path} does not fit its columns. Fill each column, and start a title with #.")
    is_headed = table.header and table.header[0].casefold() in {*NAME_HEADINGS, "state"}
    named = next(filter(table.is_text, table.columns), 0 if is_headed else None)
    if named is None and counts_up([as_name(row.cells[0]) for row in table.rows]):
        raise InputError(f"The first column of {path} could number the nodes or hold chances. Head it `node`.")
    columns = [column for column in table.columns if column != named]
    weights, labels = table.values(columns), table.header and [table.header[column] for column in columns]
    for row, own in zip(table.rows, weights, strict=True):
        if own.min() < 0 or not own.any():
            raise InputError(f"{path}, line {row.line}: a node's chances cannot be negative, or all zero.")
    if len(weights) != graph.n_nodes:
        raise InputError(f"{path} needs a row for each of the {graph.n_nodes} nodes, and has {len(weights)}.")
    if not weights.any(axis=0).all() or (labels and len(set(labels)) < len(labels)):
        raise InputError(f"In {path}, each word needs just one column, and some node that emits it.")
    if np.linalg.matrix_rank(weights) < 2:
        raise InputError(f"In {path} all nodes have the same chances, so the words would say nothing of them.")
    names, nodes = None if named is None else table.names(named), graph.labels or range(graph.n_nodes)
    return weights[np.argsort(match_rows(graph.n_nodes, names, nodes, graph).nodes)], labels
