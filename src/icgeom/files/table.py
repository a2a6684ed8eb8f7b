"""Tables of numbers in text files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from icgeom._errors import InputError
from icgeom.files.rows import MAX_TITLE_ROWS, Row, as_number, counts_up, fault, shown, split_rows

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
NAME_HEADINGS = {"", "id", "index", "word", "words", "label", "labels", "token", "node", "name", "class"}


@dataclass(frozen=True)
class Table:
    """Rows of equal width. Which columns are numbers, and which name the rows, is the caller's to say."""

    path: str | Path
    header: list[str] | None
    rows: list[Row]

    @property
    def columns(self) -> range:
        return range(len(self.rows[0].cells))

    def is_text(self, column: int) -> bool:
        sample = self.rows[:: len(self.rows) // 50 + 1]
        return 2 * sum(as_number(row.cells[column]) is None for row in sample) > len(sample)

    def names(self, column: int) -> list[str]:
        if unnamed := [row for row in self.rows if not row.cells[column]]:
            raise fault(self.path, unnamed[0], f"column {column + 1} names the rows, but is empty here.")
        return [row.cells[column] for row in self.rows]

    def values(self, columns: Sequence[int]) -> Float[np.ndarray, "row column"]:
        if not columns:
            raise InputError(f"{self.path} has names but no numbers.")
        commas = [(row, row.cells[c]) for row in self.rows for c in columns if "," in row.cells[c]]
        has_points = commas and any("." in row.cells[c] for row in self.rows for c in columns)
        if has_points or (commas and all(_THOUSANDS.fullmatch(cell) for _, cell in commas)):
            cause = f"the comma in {shown(commas[0][1])} could mark decimals or thousands."
            raise fault(self.path, commas[0][0], f"{cause} Save the file with decimal points and no separators.")
        values = np.array([np.array([as_number(row.cells[c]) for c in columns], dtype=float) for row in self.rows])
        for index, place in np.argwhere(~np.isfinite(values))[:1]:
            row, column = self.rows[index], columns[place]
            found = shown(row.cells[column]) if row.cells[column] else "nothing"
            raise fault(self.path, row, f"column {column + 1} holds {found}, which is not a finite number.")
        return values


def matrix_header(rows: list[Row]) -> int | None:
    """The place of the row that names the columns as the rows below it are named, as a graph's matrix does."""
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        names = [entry.cells[0] for entry in rows[index + 1 :]]
        if len(set(names) & set(row.cells[1:])) == len(names) > 2 and row.cells[0] not in names:
            return index
    return None


def parse_table(text: str, path: str | Path, header: bool | None = None, blank_is_zero: bool = False) -> Table:
    """`header` says whether a first row of numbers is a header. By default it is if it reads 0, 1, 2, …"""
    if vectors := _word2vec(text, path):
        return vectors
    rows = split_rows(text, path, spaces_split=True)
    # Where spaces separate the cells, nothing shows which of them is blank.
    if blank_is_zero and (top := matrix_header(rows)) is not None and re.search("[,;|\t]", rows[top].text):
        for row in rows[top + 1 :]:
            row.cells[:] = [row.cell(column) or "0" for column in range(max(len(row.cells), len(rows[top].cells)))]
    start = next((index for index, row in enumerate(rows) if _holds_numbers(row, rows[-1])), None)
    if start is None:
        raise fault(path, rows[-1], f"expected a row of numbers, not {shown(rows[-1].text)}.")
    start += _numbers_the_columns(rows[start], rows[start + 1 :]) if header is None or start else header
    above = rows[start - 1] if start else None
    # A header repeats where files were joined.
    body = [row for row in rows[start:] if above is None or row.cells != above.cells]
    if not body:
        raise InputError(f"{path} has a header but no numbers.")
    width = len(body[0].cells)
    for row in body:
        if len(row.cells) != width:
            raise fault(path, row, f"it has {len(row.cells)} cells, but line {body[0].line} has {width}.")
    if above is None or len(above.cells) not in (width, max(2, width - 1)) or len(above.cells) > width:
        return Table(path, None, body)
    # The cell above the row names may be missing, as in R's files.
    gap = [""] * (width - len(above.cells))
    return Table(path, above.cells + gap if as_number(body[0].cells[-1]) is None else gap + above.cells, body)


def _word2vec(text: str, path: str | Path) -> Table | None:
    """The numbers of keys and dimensions, then a key and its vector on each line. Keys are never quoted."""
    top = re.match(r"\s*(\d{1,9}) (\d{1,9}) *\n(.*)", text)
    if not top or not 1 < int(top[2]) < len(top[3].split()):
        return None
    width, lines = int(top[2]) + 1, enumerate(text.split("\n"), 1)
    rows = [Row(number, line.rsplit(None, width - 1), "") for number, line in lines if line.strip()][1:]
    if len(rows) != int(top[1]) or any(len(row.cells) != width for row in rows):
        raise InputError(f"{path} begins by promising {top[1]} vectors of {top[2]} numbers, but holds others.")
    return Table(path, ["label", *map(str, range(1, width))], rows)


def _holds_numbers(row: Row, last: Row) -> bool:
    """Whether the table begins here. A title may hold a year or a date, but is mostly text or too short."""
    numbers, usual = (sum(as_number(cell) is not None for cell in each.cells) for each in (row, last))
    if len(row.cells) == len(last.cells):
        return numbers > 0 and 2 * numbers >= min(usual, len(row.cells) - 1)
    return 2 * numbers > len(row.cells) and numbers > 1


def _numbers_the_columns(row: Row, below: list[Row]) -> bool:
    """Whether this row is a header like the 0, 1, 2, … that pandas writes."""
    numbers = [cell for cell in row.cells if as_number(cell) is not None]
    headed = any(cell.casefold() in NAME_HEADINGS for cell in row.cells)
    if headed and sorted(numbers) == sorted(entry.cells[0] for entry in below):
        return True
    if not counts_up(numbers):
        return False
    # A short row of this kind may be data, if the rows below hold whole numbers too.
    values = {cell for entry in below[:50] for cell in entry.cells if as_number(cell) is not None}
    like_the_rest = all(value.lstrip("-").isdecimal() for value in values)
    return headed or len(numbers) > 3 or not like_the_rest or (len(numbers) == len(below) == 3 and "2" not in values)
