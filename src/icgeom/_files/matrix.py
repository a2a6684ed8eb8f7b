"""Tables of numbers in text files."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from icgeom._errors import InputError
from icgeom._files.rows import Row, fault, read_rows, shown

# Activations run to many more bytes than a graph does. Past this, a binary format is the remedy.
_MATRIX_LIMIT = 200_000_000
_INDEX_HEADINGS = {"", "id", "index"}
_NAME_HEADINGS = {*_INDEX_HEADINGS, "word", "words", "label", "labels", "token", "node", "name", "class"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True, eq=False)
class Matrix:
    values: Float[np.ndarray, "row column"]
    row_names: list[str] | None
    column_names: list[str] | None


def as_number(cell: str) -> float | None:
    """A cell's value, with a decimal point or comma, or None if it is not a number."""
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def read_matrix(path: str | Path, limit: int = _MATRIX_LIMIT) -> Matrix:
    """A table of finite numbers, with its header and its column of names if it has them."""
    rows = read_rows(path, spaces_split=True, limit=limit)
    start = next((index for index, row in enumerate(rows) if _holds_numbers(row, rows[-1])), None)
    if start is None:
        raise fault(path, rows[-1], f"expected a row of numbers, not {shown(rows[-1].text)}.")
    if _numbers_the_columns(rows[start], rows[start + 1 :]):
        start += 1
    above = rows[start - 1] if start else None
    body = [row for row in rows[start:] if above is None or row.cells != above.cells]
    if not body:
        raise InputError(f"{path} has a header but no numbers.")
    width = len(body[0].cells)
    for row in body:
        if len(row.cells) != width:
            raise fault(path, row, f"it has {len(row.cells)} cells, but line {body[0].line} has {width}.")
    header = _header(above, body[0])
    names_at = _name_columns(header, body)
    columns = [column for column in range(width) if column not in names_at]
    if not columns:
        raise InputError(f"{path} has names but no numbers.")
    if unnamed := [row for row in body if names_at and not row.cells[names_at[-1]]]:
        raise fault(path, unnamed[0], f"column {names_at[-1] + 1} names the rows, but is empty here.")
    _check_decimal_marks(body, columns, path)
    return Matrix(
        np.array([_values(row, columns, path) for row in body]),
        [row.cells[names_at[-1]] for row in body] if names_at else None,
        [header[column] for column in columns] if header else None,
    )


def _holds_numbers(row: Row, last: Row) -> bool:
    """Whether the table begins here. A title may hold a year or a date, but is mostly text or too short."""
    numbers = sum(as_number(cell) is not None for cell in row.cells)
    if len(row.cells) == len(last.cells):
        return numbers > 0 and 2 * numbers >= len(row.cells) - 1
    return 2 * numbers > len(row.cells) and numbers > 1


def _numbers_the_columns(row: Row, below: list[Row]) -> bool:
    """Whether this row is a header like the 0, 1, 2, … that pandas writes."""
    cells = row.cells
    if as_number(cells[0]) is None:
        headed = cells[0].casefold() in _NAME_HEADINGS
        names_nodes = sorted(set(cells[1:])) == sorted(entry.cells[0] for entry in below)
        return headed and (_counts_up(cells[1:]) or names_nodes)
    if not _counts_up(cells):
        return False
    # A short row of this kind may be data, if the rows below hold whole numbers of its size too.
    values = {cell for entry in below for cell in entry.cells}
    like_the_rest = all(value.lstrip("-").isdecimal() for value in values)
    return len(cells) > 3 or not like_the_rest or (len(cells) == len(below) == 3 and values <= {"0", "1"})


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(first + index) for index in range(len(cells))] for first in (0, 1))


def _header(row: Row | None, first: Row) -> list[str] | None:
    width = len(first.cells)
    if row is None or len(row.cells) not in (width, width - 1) or (len(row.cells) == 1 and width > 1):
        return None
    # The cell above the row names may be missing, as in R's files.
    gap = [""] * (width - len(row.cells))
    return row.cells + gap if as_number(first.cells[-1]) is None else gap + row.cells


def _name_columns(header: list[str] | None, body: list[Row]) -> list[int]:
    """The columns that name or number the rows, the most telling one last."""
    width = len(body[0].cells)
    ends = sorted({0, min(1, width - 1), width - 1})
    of_text = [c for c in ends if 2 * sum(as_number(row.cells[c]) is None for row in body) > len(body)]
    headed = [c for c in ends if header and header[c].casefold() in _NAME_HEADINGS and c not in of_text]
    headed.sort(key=lambda c: header is not None and header[c].casefold() not in _INDEX_HEADINGS)
    # In an adjacency matrix the headings are node names, and a node may be called "word".
    if header and 0 in of_text and sorted(header[1:]) == sorted(row.cells[0] for row in body):
        return [0]
    return headed + of_text[::-1]


def _check_decimal_marks(body: list[Row], columns: list[int], path: str | Path) -> None:
    commas = [(row, row.cells[c]) for row in body for c in columns if "," in row.cells[c]]
    if not commas:
        return
    has_points = any("." in row.cells[c] for row in body for c in columns)
    if has_points or all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        row, cell = commas[0]
        raise fault(
            path,
            row,
            f"the comma in {shown(cell)} could mark decimals or thousands. "
            "Save the file with decimal points and no thousands separators.",
        )


def _values(row: Row, columns: list[int], path: str | Path) -> Float[np.ndarray, " column"]:
    values = np.array([as_number(row.cells[column]) for column in columns], dtype=np.float64)
    if not np.isfinite(values).all():
        column = columns[int(np.argmin(np.isfinite(values)))]
        found = shown(row.cells[column]) if row.cells[column] else "nothing"
        raise fault(path, row, f"column {column + 1} holds {found}, which is not a finite number.")
    return values
