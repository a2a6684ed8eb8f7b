"""Which columns of a table are dimensions, and which one labels the rows."""

import re
from collections.abc import Callable, Collection
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from icgeom.errors import InputError
from icgeom.files.frames import Frame
from icgeom.files.rows import as_name, counts_up
from icgeom.files.table import Table
from icgeom.graphs.matching import NO_NODE


class _Ids(IntEnum):
    """What a column of whole numbers holds, if it is no dimension. The lowest says most of a row's node."""

    NODES = 0
    INDEX = 1
    OTHER = 2


_HEADINGS = {
    _Ids.NODES: re.compile(r"(word|label|node|name|class)s?(_?(id|idx|index|number|no))?|token"),
    _Ids.INDEX: re.compile(r"|id|idx|index|unnamed:_?\d+(\.\d+)?|level_\d+"),
    _Ids.OTHER: re.compile(r"pos|position|input_ids|token_?(ids?|idx|index)|.*_(ids?|idx|index|pos|position)"),
}
_SPAN = re.compile(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*")
_WHOLE_NUMBER = re.compile(r"-?\d{1,18}")


class Columns(NamedTuple):
    """A table, taken apart.

    Attributes:
        values: Its dimensions.
        labels: Each row's label, if a column holds them.
        source: That column's title.
        words: Each row's word, if there is a column of text beside the labels.
        left_out: The titles of all other columns.
    """

    values: Float[np.ndarray, "row d"]
    labels: list[str] | None
    source: str
    words: list[str] | None
    left_out: list[str]


def parse_columns(text: str, width: int) -> list[int]:
    """`3-10,12`, counted from 1, as indices."""
    columns: set[int] = set()
    for part in text.split(","):
        span = _SPAN.fullmatch(part)
        first = int(span[1]) if span else 0
        last = int(span[2] or first) if span else 0
        if not 1 <= first <= last <= width:
            raise InputError(f"--columns takes numbers from 1 to {width}, such as 2-{width} or 1,3, not {text!r}.")
        columns.update(range(first - 1, last))
    return sorted(columns)


def find_column(table: Table | Frame, name: object) -> int | None:
    """The column with this number, counted from 1, or else with this heading."""
    numbers = [str(column + 1) for column in table.columns]
    for names in (numbers, table.header or []):
        if isinstance(name, str) and name in names:
            return names.index(name)
    return None


def title(column: int, header: list[str] | None = None) -> str:
    """A column as messages name it: `column 3 (word)`."""
    heading = f" ({header[column]})" if header and header[column] else ""
    return f"column {column + 1}{heading}"


def split_table(
    table: Table | Frame,
    picked: int | None,
    wanted: str | None,
    known: Collection[str],
    n_nodes: int,
    find_labels: bool,
) -> Columns:
    """Tell a table's dimensions from its labels and from the rest.

    Args:
        table: The table.
        picked: The column of labels, if the user named it.
        wanted: The dimensions, such as "3-10", if the user named them.
        known: The nodes' words, if they have any.
        n_nodes: How many nodes there are.
        find_labels: Whether to look for a column of labels, where none is picked.
    """
    header = table.header
    texts = [column for column in table.columns if table.is_text(column)]
    ids = _id_columns(table, texts)
    if wanted is None:
        offered = sorted(set(table.columns) - {*texts, *ids})
    else:
        offered = parse_columns(wanted, len(table.columns))
    dimensions = [column for column in offered if column != picked]
    values = table.values(dimensions)
    if wanted is None:
        refuse_doubtful(
            table.path, values, dimensions, n_nodes, header, lambda column: _are_whole(_cells(table, column))
        )

    # A column that says the same of every row, such as a remark or the model's name, tells no nodes apart.
    texts = [column for column in texts if len(set(_cells(table, column)) - {""}) > 1]
    if picked is None and find_labels:
        spare_ids = {column: kind for column, kind in ids.items() if column not in dimensions}
        picked = _label_column(table, texts, spare_ids, known)
    unused = sorted(set(table.columns) - {*dimensions, picked})
    left_out = [title(column, header) for column in unused]
    if picked is None:
        return Columns(values, None, "", None, left_out)
    words = _cells(table, texts[0]) if texts and picked not in texts else None
    return Columns(values, table.names(picked), title(picked, header), words, left_out)


def _id_columns(table: Table | Frame, texts: list[int]) -> dict[int, _Ids]:
    """The columns of numbers that are no dimensions, by their headings or as a saved index."""
    header = table.header
    if not header:
        return {0: _Ids.INDEX} if 0 not in texts and _begins_with_index(table) else {}
    ids = {}
    for column, heading in enumerate(header):
        plain = heading.casefold().replace(" ", "_")
        kinds = [kind for kind, pattern in _HEADINGS.items() if pattern.fullmatch(plain)]
        # A column of fractions is a dimension, even if it is headed x_pos.
        if kinds and column not in texts and _are_whole(_as_names(table, column)):
            ids[column] = kinds[0]
    return ids


def _begins_with_index(table: Table | Frame) -> bool:
    """Whether the first column of a table with no header numbers its rows."""
    first = _as_names(table, 0)
    if len(first) <= 3 or len(table.columns) <= 2 or not _are_whole(first):
        return False
    if counts_up(first):
        return True
    # A shuffled index counts too, unless it lies among other whole numbers, which may hold 0 to n − 1 by chance.
    if not counts_up(sorted(first, key=int)):
        return False
    return not all(_are_whole(_as_names(table, column)) for column in table.columns)


def _label_column(table: Table | Frame, texts: list[int], ids: dict[int, _Ids], known: Collection[str]) -> int | None:
    """The column that says most of each row's node."""
    cells = {column: _as_names(table, column) for column in [*texts, *ids]}
    if known and texts:
        folded = {name.casefold() for name in known}
        return max(texts, key=lambda column: len(folded & {cell.casefold() for cell in cells[column]}))

    # An index that only counts the rows says no more than their order does.
    telling = [column for column in ids if ids[column] == _Ids.NODES or not counts_up(cells[column])]
    telling.sort(key=lambda column: ids[column])
    named = [column for column in telling if set(cells[column]) == set(known)]
    numbered = [column for column in telling if ids[column] != _Ids.OTHER]
    if texts:  # Words label the rows, unless a column gives each word's node.
        numbered = [column for column in numbered if _numbers_the_words(cells[column], cells[texts[0]])]
    candidates = named + numbered + texts
    return candidates[0] if candidates else None


def _numbers_the_words(numbers: list[str], words: list[str]) -> bool:
    """Whether there are as many numbers as words, counting up. Rows that are no node, and so -100, do not count."""
    distinct = sorted({number for number in numbers if number != str(NO_NODE)}, key=int)
    n_words = len({word for word, number in zip(words, numbers, strict=True) if number != str(NO_NODE)})
    return n_words == len(distinct) and counts_up(distinct)


def refuse_doubtful(
    path: str | Path,
    values: Float[np.ndarray, "row d"],
    dimensions: list[int],
    n_nodes: int,
    header: list[str] | None = None,
    is_written_whole: Callable[[int], bool] = lambda column: False,
) -> None:
    """Refuse columns of whole numbers at either side of a table of fractions: ids, positions or counts, most likely.

    A planted coordinate is whole too, but takes few values, and is written like its neighbours: 1.0, and not 1.
    """
    is_whole = (values == np.round(values)).all(axis=0)
    if is_whole.all():
        return
    at_the_left = np.logical_and.accumulate(is_whole)
    at_the_right = np.logical_and.accumulate(is_whole[::-1])[::-1]
    doubtful = []
    for place in np.flatnonzero(at_the_left | at_the_right):
        n_values = len(np.unique(values[:, place]))
        if n_values >= n_nodes or (n_values > 1 and is_written_whole(dimensions[place])):
            doubtful.append(dimensions[place])
    if doubtful:
        others = [column for column in dimensions if column not in doubtful]
        raise InputError(
            f"In {path}, {title(doubtful[0], header)} holds whole numbers, unlike the others, so it may be no "
            f"dimension. Drop it with --columns {_spans(others)}, keep it with --columns {_spans(dimensions)}, or "
            f"label the rows by it with --labels {doubtful[0] + 1}."
        )


def _cells(table: Table | Frame, column: int) -> list[str]:
    return table.cells(column) if isinstance(table, Frame) else [row.cells[column] for row in table.rows]


def _as_names(table: Table | Frame, column: int) -> list[str]:
    """A column's cells, with 3.0 as 3."""
    return [as_name(cell) for cell in _cells(table, column)]


def _are_whole(cells: list[str]) -> bool:
    return all(map(_WHOLE_NUMBER.fullmatch, cells))


def _spans(columns: list[int]) -> str:
    """Indices as --columns takes them: `3-10,12`."""
    gaps = np.flatnonzero(np.diff(columns) > 1) + 1
    runs = np.split(np.array(columns) + 1, gaps)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs if len(run))
