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
_NAME_HEADINGS = {"", "word", "words", "label", "labels", "token", "node", "name", "class", "id", "index"}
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
    header = _header(above, width)
    names_at = _name_columns(header, body)
    columns = [column for column in range(width) if column not in names_at]
    if not columns:
        raise InputError(f"{path} has names but no numbers.")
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
        return headed and (not cells[0] or _counts_up(cells[1:]))
    whole_below = all(cell.lstrip("-").isdecimal() for entry in below for cell in entry.cells)
    return _counts_up(cells) and (len(cells) > 3 or len(below) == len(cells) or not whole_below)


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(first + index) for index in range(len(cells))] for first in (0, 1))


def _header(row: Row | None, width: int) -> list[str] | None:
    if row is None or len(row.cells) not in (width, width - 1) or (len(row.cells) == 1 and width > 1):
        return None
    # R leaves out the cell above the row names.
    return [""] * (width - len(row.cells)) + row.cells


def _name_columns(header: list[str] | None, body: list[Row]) -> list[int]:
    """The columns that name or number the rows, the most telling one last."""
    width = len(body[0].cells)
    ends = sorted({0, min(1, width - 1), width - 1})
    of_text = [c for c in ends if 2 * sum(as_number(row.cells[c]) is None for row in body) > len(body)]
    headed = [c for c in ends if header and header[c].casefold() in _NAME_HEADINGS and c not in of_text]
    # In an adjacency matrix the headings are node names, and a node may be called "word".
    if header and of_text and sorted(header[1:]) == sorted(row.cells[0] for row in body):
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
