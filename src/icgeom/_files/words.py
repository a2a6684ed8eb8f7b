"""Word lists."""

import json
import re
import unicodedata
from pathlib import Path

from icgeom._errors import InputError
from icgeom._files.rows import Row, fault, read_rows, shown
from icgeom._files.text import read_text

# In a list of one column, any other heading could as well be a word.
_HEADINGS = ("word", "words")
_COLUMN_HEADINGS = (*_HEADINGS, "token", "tokens", "label", "labels")
_MAX_TITLE_ROWS = 5


def read_words(path: str | Path) -> list[str]:
    """The words of a file in reading order, NFC-normalised, repeats included. No word is read as a value."""
    if Path(path).suffix.lower() == ".json":
        return _read_json(path)
    rows = read_rows(path, spaces_split=False)
    words = _under_heading(rows, path)
    if words is None:
        words = _in_reading_order(_without_title(rows, path), path)
    if not words:
        raise InputError(f"{path} has a header but no words.")
    return words


def _read_json(path: str | Path) -> list[str]:
    text = read_text(path)
    try:
        words = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(words, list) or not words or not all(type(word) in (str, int) for word in words):
        raise InputError(f'{path} must hold one list of words, such as ["apple", "bird"].')
    return [unicodedata.normalize("NFC", str(word)).strip() for word in words]


def _under_heading(rows: list[Row], path: str | Path) -> list[str] | None:
    """The column headed `word`, or None if the file has no such header."""
    below_a_word = False
    for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        names = [cell.casefold().rstrip(":") for cell in row.cells]
        # A header repeats where files were joined.
        body = [entry for entry in rows[index + 1 :] if entry.cells != row.cells or len(names) == 1]
        if len(names) == 1 and names[0] in _HEADINGS and not below_a_word:
            return _in_reading_order(body, path)
        if names == ["", "0"]:  # The header that pandas gives a nameless column.
            names = ["", "word"]
        columns = [names.index(name) for name in _COLUMN_HEADINGS if name in names]
        if len(names) > 1 and columns and _is_header(names, body):
            return [_cell(entry, columns[0], path) for entry in body]
        below_a_word |= _is_plain_word(row) and not _is_set_apart(row, body)
    return None


def _is_header(names: list[str], body: list[Row]) -> bool:
    """Tell a table's header from a row of words, one of which happens to be "word"."""
    usual = {"", "id", "index", "node", "n", "no", "note", "notes", "comment", "category", "row", "column"}
    has_numbers = any(re.fullmatch(r"[-+\d.,]+", cell) for row in body[:1] for cell in row.cells)
    return has_numbers or not usual.isdisjoint(names) or len(body) > len(names) ** 2


def _is_plain_word(row: Row) -> bool:
    return len(row.filled) == 1 and " " not in row.filled[0] and not row.filled[0].endswith(":")


def _is_set_apart(row: Row, rest: list[Row]) -> bool:
    """Whether a blank line follows this row and no later one."""
    return len(rest) > 1 and rest[0].line > row.line + 1 and rest[-1].line - rest[0].line == len(rest) - 1


def _cell(row: Row, column: int, path: str | Path) -> str:
    if column >= len(row.cells) or not row.cells[column]:
        raise fault(path, row, "the column of words is empty here.")
    return row.cells[column]


def _without_title(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop the leading lines that are phrases, where every entry below them is one word."""
    start = next((index for index, row in enumerate(rows) if not _is_phrase(row)), 0)
    titles, body = rows[:start], rows[start:]
    if len(titles) > min(_MAX_TITLE_ROWS, len(body)) or any(_is_phrase(row) for row in body):
        return rows
    for row in titles:
        text = " ".join(row.filled)
        plainly_title = len(text.split()) > 2 or re.search(r":$|\b(words?|list)\b", text, re.IGNORECASE)
        if not (plainly_title or len(body[0].filled) > 1 or _is_set_apart(titles[-1], body)):
            raise fault(
                path,
                row,
                f"{shown(text)} could be a title or an entry. Start a title with #, "
                "or put the header `word` above the first entry.",
            )
    return body


def _is_phrase(row: Row) -> bool:
    return any(" " in cell or (len(cell) > 1 and cell.endswith(":")) for cell in row.cells)


def _in_reading_order(rows: list[Row], path: str | Path) -> list[str]:
    if len(rows) > 2 and all(len(row.filled) == 2 for row in rows):
        numbers = [row.filled[0] for row in rows]
        if numbers in ([str(first + index) for index in range(len(rows))] for first in (0, 1)):
            return [row.filled[1] for row in rows]
    if len(rows) > 2 and len(odd := [row for row in rows if len(row.filled) > 1]) * 2 < len(rows) and odd:
        raise fault(
            path,
            odd[0],
            f"{shown(odd[0].text)} has several cells, but most lines hold one word. "
            "Give each word its own line, or put this one in double quotes.",
        )
    cells = [cell for row in rows for cell in row.filled]
    # One line of words, or a block of them laid out like the grid, with spaces between.
    if len(cells) == len(rows) and all(len(cell.split()) > 2 for cell in cells):
        return [word for cell in cells for word in cell.split()]
    return cells
