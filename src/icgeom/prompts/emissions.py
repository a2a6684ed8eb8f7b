"""Which words each node emits, where a word is not simply its node."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from icgeom.arrays import as_float
from icgeom.errors import InputError, listed
from icgeom.files.arrays import READERS, read_arrays
from icgeom.files.chances import TOTAL_NAMES, as_chances, called, refuse_transposed, rows_add_up, total_column
from icgeom.files.rows import as_name, as_number, fault, split_rows
from icgeom.files.table import INDEX_HEADINGS, NODE_HEADINGS, Table, parse_table
from icgeom.files.text import extension, read_text
from icgeom.graphs import Graph
from icgeom.graphs.graph import MAX_NODES
from icgeom.graphs.matching import match_rows

Emissions = Float[np.ndarray, "node word"]

_ARRAY_LIMIT = 100_000_000


class _Saved(NamedTuple):
    """A file's numbers, with the names of its rows and columns if it has any."""

    weights: Float[np.ndarray, "row word"]
    nodes: list[str] | None
    words: list[str] | None


def emissions_of(source: int | str, graph: Graph) -> tuple[Emissions | None, Graph]:
    """Each node's chance of each word, or None for one word to a node, and a graph with a node for each word.

    The task's `words` go to that graph's nodes, by name or in order, as they otherwise go to the task's own.
    """
    if source == 1:
        return None, graph
    most = MAX_NODES // graph.n_nodes
    if isinstance(source, str):
        chances, words = _read(Path(source).expanduser(), graph)
    elif 1 < source <= most:
        chances = np.eye(graph.n_nodes).repeat(source, axis=1) / source
        words = None
    else:
        raise InputError(f"`emissions` can give each node 1 to {most:,} words, not {source:,}.")

    n_words = chances.shape[1]
    slots = Graph(1 - np.eye(n_words), np.arange(n_words), "the table of `emissions`", words)
    is_one_to_one = np.array_equal(chances, np.eye(n_words))
    return (None if is_one_to_one else chances), slots


def _read(path: Path, graph: Graph) -> tuple[Emissions, list[str] | None]:
    """The chances in the order of the nodes, and the columns' names."""
    saved = _from_arrays(path) if extension(path) in READERS else _from_text(path, graph)
    _check_size(saved, path, graph)
    has_twins = saved.words is not None and len(set(saved.words)) < len(saved.words)
    if has_twins or not saved.weights.any(axis=0).all():
        raise InputError(f"In {path}, each word needs just one column, and some node that emits it.")
    chances = as_chances(saved.weights, str(path), saved.words)
    if np.linalg.matrix_rank(chances) < 2:
        raise InputError(f"In {path} all nodes have the same chances, so the words would say nothing of them.")
    node_of_row = match_rows(graph.n_nodes, saved.nodes, graph.labels, graph).nodes
    return chances[np.argsort(node_of_row)], saved.words


def _check_size(saved: _Saved, path: Path, graph: Graph) -> None:
    """Refuse a table that has not just one row for each node, and name the likely cause."""
    n_rows, n_words = saved.weights.shape
    if n_words > MAX_NODES:
        raise InputError(f"{path} has {n_words:,} words, but the limit is {MAX_NODES:,}.")
    refuse_transposed(saved.weights, str(path))

    total = total_column(saved.weights.T)
    last_name = saved.nodes[-1] if saved.nodes else ""
    is_named_total = last_name.casefold() in TOTAL_NAMES and last_name not in (graph.labels or ())
    if is_named_total:
        total = n_rows - 1
    if total is not None:
        finding = f"In {path}, {called('row', total, saved.nodes)} holds the totals of the others."
        if is_named_total or n_rows != graph.n_nodes:
            raise InputError(f"{finding} Save the table without totals.")
        if n_rows > 3:  # With fewer, one node may well emit what two others do.
            warnings.warn(f"{finding} It is read as a node, since {graph.name} needs {n_rows} rows.", stacklevel=2)

    if n_rows != graph.n_nodes:
        hint = " If its columns are the nodes, transpose it." if n_words == graph.n_nodes else ""
        raise InputError(f"{path} needs a row for each of the {graph.n_nodes} nodes, and has {n_rows}.{hint}")


def _from_arrays(path: Path) -> _Saved:
    arrays = read_arrays(path, _ARRAY_LIMIT)
    names = {}
    for key in ("labels", "words"):
        if key in arrays:
            names[key] = [as_name(name) for name in arrays.pop(key).ravel().astype(str)]

    tables = list(arrays.values())
    if len(tables) != 1 or tables[0].ndim != 2 or tables[0].size == 0:
        shapes = listed(f"{name} {list(array.shape)}".strip() for name, array in arrays.items())
        raise InputError(f"{path} must hold one array of shape [nodes, words]. Its arrays: {shapes or 'none'}.")
    saved = _Saved(as_float(tables[0], f"values in {path}"), names.get("labels"), names.get("words"))
    for key, size, axis in zip(("labels", "words"), saved.weights.shape, ("rows", "columns"), strict=True):
        if key in names and len(names[key]) != size:
            raise InputError(f"In {path}, `{key}` must name the {size} {axis}, and has {len(names[key])} names.")
    return saved


def _from_text(path: Path, graph: Graph) -> _Saved:
    text = read_text(path)
    table = parse_table(text, path)
    has_lines_above = len(split_rows(text, path, spaces_split=True)) > len(table.rows)
    if table.header is None and has_lines_above:
        raise InputError(f"The header of {path} does not fit its columns. Fill each column, and start a title with #.")

    texts = [column for column in table.columns if table.is_text(column)]
    numbers = [column for column in table.columns if column not in texts]
    # Beside chances that add up already, a column headed `state` or `name` is that word's.
    every_number = [[as_number(row.cells[column]) for column in numbers] for row in table.rows]
    if not rows_add_up(np.array(every_number, dtype=float)):
        numbers = [column for column in numbers if not _numbers_the_nodes(table, column, graph)]
    weights = table.values(numbers)
    for row, own in zip(table.rows, weights, strict=True):
        if own.min() < 0 or not own.any():
            raise fault(path, row, "a node's chances cannot be negative, or all zero.")

    others = [column for column in table.columns if column not in numbers]
    naming = min(others, key=lambda column: _rank_as_names(table, column, graph), default=None)
    for column in texts:
        if column != naming:
            warnings.warn(f"In {path}, {called('column', column, table.header)} is text, and is ignored.", stacklevel=2)
    return _Saved(
        weights,
        nodes=None if naming is None else table.names(naming),
        words=[table.header[column] for column in numbers] if table.header else None,
    )


def _cells(table: Table, column: int) -> list[str]:
    return [as_name(row.cells[column]) for row in table.rows]


def _heading(table: Table, column: int) -> str | None:
    return table.header[column].casefold() if table.header else None


def _numbers_the_nodes(table: Table, column: int, graph: Graph) -> bool:
    """Whether a column of numbers is headed as the nodes are, and comes first or holds each node once."""
    if _heading(table, column) not in NODE_HEADINGS:
        return False
    n_rows = len(table.rows)
    numberings = (range(n_rows), range(1, n_rows + 1), graph.labels or ())
    return column == 0 or any(set(_cells(table, column)) == set(map(str, each)) for each in numberings)


def _rank_as_names(table: Table, column: int, graph: Graph) -> int:
    """How well a column would name the rows, where 0 is best."""
    cells = set(_cells(table, column))
    heading = _heading(table, column)
    if cells == set(graph.labels or ()) and heading not in INDEX_HEADINGS:
        return 0
    if heading in NODE_HEADINGS - INDEX_HEADINGS:
        return 1
    if table.is_text(column):
        return 2 if len(cells) == len(table.rows) else 4
    return 3  # A saved index.
