"""From text to rows of cells: delimiters, quotes, comments and empty lines."""

import csv
import re
import unicodedata
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from icgeom._errors import InputError

MAX_TITLE_ROWS = 5
_DELIMITERS = "\t;,|"
_QUOTED = re.compile(r'"[^"]*"')
_ENTITY = re.compile(r"&#?\w+;")
# A comment or a Markdown fence, but neither a word piece such as ##ing nor a spreadsheet's error value.
_IGNORED_LINE = re.compile(r'\s*(#(?!#\w|N/A|[A-Z/0]+[!?])|"# |```\w*\s*$)')
_TRAILING_COMMENT = re.compile(r'"[^"]*"|(?P<comment>\s#(?=\s|$))')
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_INVISIBLE = {0x200B: None, 0x2060: None, 0xA0: " ", 0x202F: " "}
# Python's tuples and dictionaries are one cell each. While a line is split, control characters stand for their commas.
_LITERAL = re.compile(r""""[^"]*"|(?P<whole>\((?=[\w'(-])(?:[^()]|\([^()]*\))+\)|\{'.*)""")
_HIDE, _SHOW = str.maketrans(", ;|", "\1\2\3\4"), str.maketrans("\1\2\3\4", ", ;|")


class Row(NamedTuple):
    line: int
    cells: list[str]
    text: str

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def fault(path: str | Path, row: Row, cause: str) -> InputError:
    return InputError(f"{path}, line {row.line}: {cause}")


def shown(text: str) -> str:
    """Text quoted for a message, cut short if it is long."""
    return repr(text if len(text) <= 60 else text[:60] + "…")


def as_number(cell: str) -> float | None:
    """A cell's value, with a decimal point or comma, or None if it is not a number."""
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def as_name(label: object) -> str:
    """A label as text. `numpy.savetxt` writes the node 3 as 3.000000000000000000e+00."""
    text = unicodedata.normalize("NFC", str(label))
    value = as_number(text) if re.fullmatch(r"-?\d+\.\d+([eE][-+]\d+)?", text) else None
    return str(int(value)) if value is not None and value.is_integer() else text


def counts_up(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2, … or 1, 2, 3, …"""
    return any(all(cell == str(number) for number, cell in enumerate(cells, first)) for first in (0, 1))


def split_rows(text: str, path: str | Path, *, spaces_split: bool, head: int | None = None) -> list[Row]:
    """The rows that hold anything, with stripped, NFC-normalised cells and no empty columns at the sides.

    In a text with no other delimiter, `spaces_split` says whether spaces separate cells.
    With `head`, only so many rows are read.
    """
    text = unicodedata.normalize("NFC", text if text.isascii() else text.translate(_INVISIBLE))
    filled = (
        (number, _LITERAL.sub(_hidden, line) if "(" in line or "{" in line else line)
        for number, raw in enumerate(text.split("\n"), 1)
        if (line := _without_comment(raw)).strip(_DELIMITERS + " ")
    )
    lines = list(islice(filled, head))
    # Excel's way to name the delimiter.
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?[\t;, ]*', lines[0][1])):
        delimiter, lines = declared[1], lines[1:]
    else:
        delimiter = _find_delimiter([line for _, line in lines], spaces_split)
    rows = [row for number, line in lines if (row := _split(number, line, delimiter, path)).cells]
    if not rows:
        raise InputError(f"{path} is empty, apart from any blank lines and comments.")
    margin = min(next(index for index, cell in enumerate(row.cells) if cell) for row in rows)
    return [row._replace(cells=row.cells[margin:]) for row in rows] if margin else rows


def _hidden(match: re.Match[str]) -> str:
    return match[0].translate(_HIDE) if match["whole"] else match[0]


def _without_comment(line: str) -> str:
    if _IGNORED_LINE.match(line):
        return ""
    matches = _TRAILING_COMMENT.finditer(line) if "#" in line else ()
    return next((line[: match.start()] for match in matches if match["comment"]), line)


def _find_delimiter(lines: list[str], spaces_split: bool) -> str:
    """The first delimiter that half the lines use. The last lines are judged, since titles come first."""
    sample = [_ENTITY.sub("e", _QUOTED.sub("q", line)).strip() for line in lines[-50:]]
    pieces = sample[-1].split(" ") if sample else []
    if spaces_split and len(pieces) > 1 and all(_DECIMAL_COMMA.fullmatch(piece) for piece in pieces if piece):
        return " "
    for delimiter in _DELIMITERS:
        if 2 * sum(delimiter in line for line in sample) >= len(sample):
            return delimiter
    if spaces_split:
        return " "
    return next((delimiter for delimiter in ";," if any(delimiter in line for line in sample)), "\t")


def _split(number: int, line: str, delimiter: str, path: str | Path) -> Row:
    row = Row(number, [], line.strip().translate(_SHOW))
    line = " ".join(line.split()) if delimiter == " " else line
    if '"' in line and re.search(rf'(^|{re.escape(delimiter)}) *"', _QUOTED.sub("q", line)):
        raise fault(path, row, "a quotation mark is opened and not closed.")
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except (csv.Error, ValueError) as error:
        raise fault(path, row, f"cannot split it into cells ({error}).") from None
    row.cells.extend(map(str.strip, (cell.translate(_SHOW) for cell in cells) if "(" in line or "{" in line else cells))
    while row.cells and not row.cells[-1]:
        row.cells.pop()
    return row
