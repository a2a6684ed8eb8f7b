"""Which columns of a table are dimensions, and which one labels the rows."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from icgeom._errors import InputError
from icgeom.files.rows import as_name, counts_up
from icgeom.files.table import Table

# The columns that are never dimensions, the most telling first, and their headings.
_NODES, _INDEX, _OTHER_IDS = range(3)
_HEADINGS = {
    _NODES: re.compile(r"(word|label|node|name|class)s?(_?(id|idx|index|number|no))?|token"),
    _INDEX: re.compile(r"|id|idx|index|unnamed:_?\d+(\.\d+)?|level_\d+"),
    _OTHER_IDS: re.compile(r"pos|position|input_ids|token_?(ids?|idx|index)|.*_(ids?|idx|index|pos|position)"),
}


class Columns(NamedTuple):
    """A table's dimensions, its labels with the title of their column, and what else it held."""

    values: Float[np.ndarray, "row d"]
    labels: list[str] | None
    source: str
    words: list[str] | None
    left_out: list[str]


def parse_columns(text: str, width: int) -> list[int]:
    """`3-10,12`, counted from 1, as indices."""
    spans = [re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", part) for part in text.split(",")]
    bounds = [(int(span[1]), int(span[2] or span[1])) for span in spans if span]
    if len(bounds) < len(spans) or not all(1 <= first <= last <= width for first, last in bounds):
        raise InputError(f"--columns takes numbers from 1 to {width}, such as 2-{width} or 1,3, not {text!r}.")
    return sorted({column for first, last in bounds for column in range(first - 1, last)})


def find_column(table: Table, name: object) -> int | None:
    """The column with this heading, or with this number counted from 1."""
    names = [*(table.header or ()), *(str(column + 1) for column in table.columns)]
    if not isinstance(name, str) or name not in names:
        return None
    return int(name) - 1 if name.isdecimal() and 0 < int(name) <= len(table.columns) else names.index(name)


def split_table(
    table: Table, picked: int | None, wanted: str | None, known: Collection[str], n_nodes: int, find_labels: bool
) -> Columns:
    """`picked` is the column of labels and `wanted` the dimensions, if the user gave them. `known` are nodes' words."""
    texts = [column for column in table.columns if table.is_text(column)]
    ranks = {c: rank for c in table.columns if c not in texts and (rank := _rank(table, c)) is not None}
    offered = set(table.columns) - {*texts, *ranks} if wanted is None else parse_columns(wanted, len(table.columns))
    dimensions = sorted(column for column in offered if column != picked)
    values = table.values(dimensions)
    if wanted is None:
        written_whole = [c for c in dimensions if all(row.cells[c].lstrip("-").isdecimal() for row in table.rows)]
        refuse_doubtful(table.path, values, dimensions, n_nodes, table.header, written_whole)
    if picked is None and find_labels:
        picked = _label_column(table, texts, {c: rank for c, rank in ranks.items() if c not in dimensions}, known)
    left_out = [title(column, table.header) for column in sorted(set(table.columns) - {*dimensions, picked})]
    if picked is None:
        return Columns(values, None, "", None, left_out)
    words = [row.cells[texts[0]] for row in table.rows] if texts and picked not in texts else None
    return Columns(values, table.names(picked), title(picked, table.header), words, left_out)


def title(column: int, header: list[str] | None = None) -> str:
    return f"column {column + 1}" + (f" ({header[column]})" if header and header[column] else "")


def _rank(table: Table, column: int) -> int | None:
    """What a column of numbers holds: nodes, a saved index or other ids. None for a dimension."""
    if table.header:
        heading = table.header[column].casefold().replace(" ", "_")
        rank = next((rank for rank, pattern in _HEADINGS.items() if pattern.fullmatch(heading)), None)
    else:
        rank = _INDEX if column == 0 and len(table.rows) > 3 and len(table.columns) > 2 else None
    cells = _cells(table, column) if rank is not None else ["?"]
    # A column of fractions is a dimension, even if it is headed x_pos.
    if not all(cell.removeprefix("-").isdecimal() and len(cell) < 20 for cell in cells):
        return None
    if table.header:
        return rank
    # Among other whole numbers, a column may hold each of 0 to n − 1 by chance.
    stands_out = not all(as_name(cell).lstrip("-").isdecimal() for row in table.rows[:5] for cell in row.cells)
    return rank if counts_up(sorted(cells, key=int) if stands_out else cells) else None


def _cells(table: Table, column: int) -> list[str]:
    return [as_name(row.cells[column]) for row in table.rows]


def _label_column(table: Table, texts: list[int], ranks: dict[int, int], known: Collection[str]) -> int | None:
    cells = {column: _cells(table, column) for column in [*texts, *ranks]}
    texts = [column for column in texts if any(cells[column])]
    if known and texts:
        folded = {name.casefold() for name in known}
        return max(texts, key=lambda column: len(folded & {cell.casefold() for cell in cells[column]}))
    # An index that only counts the rows says no more than their order does.
    telling = sorted((c for c in ranks if ranks[c] == _NODES or not counts_up(cells[c])), key=ranks.__getitem__)
    named = [column for column in telling if set(cells[column]) == set(known)]
    numbered = [column for column in telling if ranks[column] != _OTHER_IDS]
    if texts:  # Words label the rows, unless a column gives each word's node.
        n_words = len(set(cells[texts[0]]))
        distinct = {column: sorted(set(cells[column]), key=int) for column in numbered}
        numbered = [c for c in numbered if n_words in (1, len(distinct[c])) and counts_up(distinct[c])]
    return next(iter(named + numbered + texts), None)


def refuse_doubtful(
    path: object,
    values: Float[np.ndarray, "row d"],
    dimensions: list[int],
    n_nodes: int,
    header: list[str] | None = None,
    written_whole: Collection[int] = (),
) -> None:
    """Refuse columns of whole numbers at either side of a table of fractions: ids, positions or counts, most likely.

    A planted coordinate is whole too, but takes few values, and is written like its neighbours.
    """
    whole = (values == np.round(values)).all(axis=0)
    at_the_sides = np.logical_and.accumulate(whole) | np.logical_and.accumulate(whole[::-1])[::-1]
    distinct = {dimensions[place]: len(np.unique(values[:, place])) for place in np.flatnonzero(at_the_sides)}
    doubtful = [c for c, count in distinct.items() if count >= n_nodes or (count > 1 and c in written_whole)]
    if doubtful and not whole.all():
        without = _spans([column for column in dimensions if column not in doubtful])
        raise InputError(
            f"In {path}, {title(doubtful[0], header)} holds whole numbers, unlike the others, so it may be no "
            f"dimension. Drop it with --columns {without}, keep it with --columns {_spans(dimensions)}, or label "
            f"the rows by it with --labels {doubtful[0] + 1}."
        )


def _spans(columns: list[int]) -> str:
    runs = np.split(np.array(columns) + 1, np.flatnonzero(np.diff(columns) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs if len(run))
