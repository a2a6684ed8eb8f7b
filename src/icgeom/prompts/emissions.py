"""Which words each node emits, where a word is not simply its node.

A task with one word to a node has None for its emissions, and every function here takes that too.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from icgeom.arrays import as_float
from icgeom.config import TaskOptions
from icgeom.errors import InputError, listed
from icgeom.files.arrays import READERS, read_arrays
from icgeom.files.chances import TOTAL_NAMES, as_chances, called, refuse_transposed, rows_add_up, total_column
from icgeom.files.rows import as_name, as_number, fault, split_rows
from icgeom.files.table import INDEX_HEADINGS, NODE_HEADINGS, Table, parse_table
from icgeom.files.text import extension, read_text
from icgeom.graphs import Graph
from icgeom.graphs.graph import MAX_NODES
from icgeom.graphs.matching import match_rows
from icgeom.prompts.sampling import stated_transitions
from icgeom.samplers import NonBacktracking, generator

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
    if np.array_equal(chances, np.eye(n_words)):
        return None, slots
    return chances, slots


def emitted_words(
    nodes: Int[np.ndarray, " word"], emissions: Emissions | None, seed: int, purpose: Sequence[object]
) -> Int[np.ndarray, " word"]:
    """A word for each of `nodes`, as a column of the `emissions`, drawn for this `purpose`."""
    if emissions is None:
        return nodes
    one_hot = generator(seed, "emit", *purpose).multinomial(1, emissions[nodes])
    return one_hot.argmax(axis=1)


def shares_words(emissions: Emissions | None) -> bool:
    """Whether some word has two nodes, so that a word does not tell its node."""
    if emissions is None:
        return False
    n_words = emissions.shape[1]
    return bool(np.count_nonzero(emissions) > n_words)


def refuse_what_cannot_hide(options: TaskOptions, graph: Graph, emissions: Emissions | None) -> None:
    """Refuse the options that cannot go with these `emissions`."""
    if emissions is None:
        return
    keys = ["sequences", "example", "prior"]
    if shares_words(emissions):
        keys.append("context_alone")
    for key in keys:
        if getattr(options, key):
            raise InputError(f"`{key}` takes each word for a node, so it cannot go with these `emissions`.")
    sampler = options.sampling
    if options.in_pairs or isinstance(sampler, NonBacktracking) or stated_transitions(sampler, graph) is None:
        raise InputError("With `emissions`, the `sampler` must be a walk whose `transitions` say all about its steps.")


# Reading a table of nodes × words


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
    """A file of one table, and perhaps `labels` for its rows and `words` for its columns."""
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
    """A table whose header, if it has one, names the words. One of its columns may name the nodes."""
    text = read_text(path)
    table = parse_table(text, path)
    has_lines_above = len(split_rows(text, path, spaces_split=True)) > len(table.rows)
    if table.header is None and has_lines_above:
        raise InputError(f"The header of {path} does not fit its columns. Fill each column, and start a title with #.")

    texts = [column for column in table.columns if table.is_text(column)]
    numbers = [column for column in table.columns if column not in texts]
    # Beside chances that add up already, a column headed `state` or `name` is that word's.
    if not _add_up(table, numbers):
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


def _add_up(table: Table, columns: list[int]) -> bool:
    """Whether these columns are whole chances as they stand, in each row."""
    values = []
    for row in table.rows:
        values.append([as_number(row.cells[column]) for column in columns])
    return rows_add_up(np.array(values, dtype=float))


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
    cells = set(_cells(table, column))
    return column == 0 or any(cells == set(map(str, numbering)) for numbering in numberings)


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
