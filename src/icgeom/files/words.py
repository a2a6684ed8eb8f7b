"""Word lists."""

import json
import re
import unicodedata
import warnings
from itertools import dropwhile
from pathlib import Path
from statistics import mode

from icgeom._errors import InputError
from icgeom.files.rows import MAX_TITLE_ROWS, Row, as_number, counts_up, fault, shown, split_rows
from icgeom.files.text import extension, read_text, reading

# In a list of one column, any other heading could as well be a word.
_HEADINGS = ("word", "words")
_HEADING = re.compile(r"\w+( [^\W\d]+)*")
_COLUMN_HEADINGS = (*_HEADINGS, "token", "tokens", "label", "labels")


def read_words(path: str | Path) -> list[str]:
    """The words of a file in reading order, NFC-normalised, repeats included. No word is read as a value."""
    if extension(path) == ".json":
        return _read_json(path)
    rows = split_rows(read_text(path), path, spaces_split=False)
    words = _under_heading(rows, path)
    if words is None:
        words = _beside_numbers(rows, path) or _in_reading_order(_without_title(rows, path), path)
    if not words:
        raise InputError(f"{path} has a header but no words.")
    return words


def _read_json(path: str | Path) -> list[str]:
    with reading(path, "JSON"):
        words = json.loads(read_text(path))
    if not isinstance(words, list) or not words or not all(type(word) in (str, int) for word in words):
        raise InputError(f'{path} must hold one list of words, such as ["apple", "bird"].')
    return [unicodedata.normalize("NFC", str(word)).strip() for word in words]


def _under_heading(rows: list[Row], path: str | Path) -> list[str] | None:
    """The column headed `word`, or None if the file has no such header."""
    below_a_word = False
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        names = [cell.casefold().rstrip(":") for cell in row.cells]
        # A header repeats where files were joined.
        body = [entry for entry in rows[index + 1 :] if entry.cells != row.cells or len(names) == 1]
        if len(names) == 1 and names[0] in _HEADINGS and not below_a_word:
            return _in_reading_order(body, path)
        if len(names) == 2 and not names[0] and all(entry.cells[0].isdecimal() for entry in body):
            return [_cell(entry, 1, path) for entry in body]  # A pandas Series, under any name.
        columns = [names.index(name) for name in _COLUMN_HEADINGS if name in names]
        if len(names) > 1 and columns and _is_header(names, body):
            return [_cell(entry, columns[0], path) for entry in body]
        below_a_word |= _is_plain_word(row) and not _is_set_apart(row, body)
    return None


def _beside_numbers(rows: list[Row], path: str | Path) -> list[str] | None:
    """The words of a table whose other columns are counts or row numbers, or None if the file is no such table."""
    width = mode(len(row.cells) for row in rows)
    body = list(dropwhile(lambda row: len(row.cells) != width, rows))
    if len(body) < 3 or len(rows) - len(body) > MAX_TITLE_ROWS:
        return None
    if width == 1:
        return _numbered_lines(body, path) if all(len(row.cells) == 1 for row in rows) else None
    words = [c for c in range(width) if 2 * sum(as_number(row.cell(c)) is None for row in body[1:]) >= len(body) - 1]
    odd = [row for row in body if any(as_number(row.cell(c)) is None for c in range(width) if c not in words)]
    if len(words) in (0, width) or (len(words) > 1 and any(row is not body[0] for row in odd)):
        return None
    if len(words) > 1:
        remedy = "Put the header `word` above the one to use."
        raise fault(path, body[0], f"columns {words[0] + 1} and {words[1] + 1} could both hold the words. {remedy}")
    has_header = not body[0].cells[0] or (odd[:1] == body[:1] and all(map(_HEADING.fullmatch, body[0].cells)))
    lone = [row for row in rows[: -len(body)] if _is_plain_word(row) and not _is_set_apart(row, body)]
    if lone and not counts_up([row.cells[-1] for row in body]):  # It may be a word that lacks its count.
        raise _title_or_entry(lone[0], path)
    strays = [row for row in odd if row is not body[0] or not has_header]
    if body[-1].cell(words[0]) == "Total":
        strays.append(body[-1])
    if strays:
        raise fault(path, strays[0], f"{shown(strays[0].text)} is no word beside its numbers, as the other lines are.")
    return [_cell(row, words[0], path) for row in body[has_header:]]


def _numbered_lines(rows: list[Row], path: str | Path) -> list[str] | None:
    """The words of lines such as `1. apple`."""
    numbered = [match for row in rows if (match := re.fullmatch(r"(\d+)[.):]?\s+(.+)", row.cells[0]))]
    if len(numbered) == len(rows) and counts_up([match[1] for match in numbered]):
        return [match[2] for match in numbered]
    counted = {
        match[1] or match[2] for row in rows if (match := re.fullmatch(r"\d+\s+(\S+)|(\S+)\s+\d+", row.cells[0]))
    }
    if len(counted) == len(rows):
        remedy = "Put a comma between a word and its count, or the header `word` above entries that hold numbers."
        raise fault(path, rows[0], f"{shown(rows[0].text)} could be a word and its count. {remedy}")
    # pandas heads a nameless column with 0.
    if rows[0].cells == ["0"] and all(as_number(row.cells[0]) is None for row in rows[1:]):
        return [row.cells[0] for row in rows[1:]]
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
    if not row.cell(column):
        raise fault(path, row, "the column of words is empty here.")
    return row.cells[column]


def _without_title(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop the leading lines that are phrases, where every entry below them is one word."""
    start = next((index for index, row in enumerate(rows) if not _is_phrase(row)), 0)
    titles, body = rows[:start], rows[start:]
    if len(titles) > min(MAX_TITLE_ROWS, len(body)) or any(_is_phrase(row) for row in body):
        titles, body = [], rows
    if len(body) > 3 and len(body[0].filled) == 1:
        # A title of one word shows in its capital, or in a blank line below it.
        stands_out = body[0].text[0].isupper() and not any(row.text[0].isupper() for row in body[1:])
        signs = stands_out + _is_set_apart(body[0], body[1:])
        if signs == 2:
            raise _title_or_entry(body[0], path)
        if signs == 1:
            warnings.warn(f"{_title_or_entry(body[0], path)} It is read as a word.", stacklevel=2)
    for row in titles:
        text = " ".join(row.filled)
        plainly_title = len(row.filled[0].split()) > 2 or re.search(r":$|\b(words?|list)\b", text, re.IGNORECASE)
        if not (plainly_title or len(row.filled) < len(body[0].filled) or _is_set_apart(titles[-1], body)):
            raise _title_or_entry(row, path)
    return body


def _title_or_entry(row: Row, path: str | Path) -> InputError:
    remedy = "Start a title with #, or put the header `word` above the first entry."
    return fault(path, row, f"{shown(row.text)} could be a title or an entry. {remedy}")


def _is_phrase(row: Row) -> bool:
    return any(" " in cell or (len(cell) > 1 and cell.endswith(":")) for cell in row.cells)


def _in_reading_order(rows: list[Row], path: str | Path) -> list[str]:
    if len(rows) > 2 and all(len(row.cells) == 2 for row in rows) and counts_up([row.cells[0] for row in rows]):
        return [row.cells[1] for row in rows]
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
