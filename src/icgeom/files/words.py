"""Word lists: a word to a line, a line or a block of words, a column of a table, or JSON."""

import json
import re
import unicodedata
import warnings
from itertools import dropwhile
from math import isclose
from pathlib import Path
from statistics import mode

from icgeom.errors import InputError, shown
from icgeom.files.chances import TOTAL_NAMES
from icgeom.files.rows import MAX_TITLE_ROWS, Row, as_number, counts_up, fault, is_number, split_rows
from icgeom.files.text import extension, read_text, reading

# In a list of one column, any other heading could as well be a word.
_LIST_HEADINGS = ("word", "words")
_COLUMN_HEADINGS = (*_LIST_HEADINGS, "token", "tokens", "label", "labels")
_OTHER_HEADINGS = {"", "id", "index", "node", "n", "no", "note", "notes", "comment", "category", "row", "column"}
_LIKE_A_HEADING = re.compile(r"\w+( [^\W\d]+)*")
_LIKE_A_TITLE = re.compile(r":$|\b(words?|list)\b", re.IGNORECASE)
_NUMBERED_LINE = re.compile(r"(\d+)[.):]?\s+(.+)")
_WORD_AND_COUNT = re.compile(r"\d+\s+(\S+)|(\S+)\s+\d+")


def read_words(path: str | Path, *, any_number: bool = False) -> list[str]:
    """The words of a file in reading order, NFC-normalised, repeats included. No word is read as a value.

    Args:
        path: The file.
        any_number: Whether the caller takes a list of any length. A title that was read as a word would then not
            show in the count, so a first line that may be one is refused.
    """
    if extension(path) == ".json":
        return _read_json(path)
    rows = split_rows(read_text(path), path, spaces_split=False)
    words = _under_heading(rows, path)
    if words is None:
        words = _beside_numbers(rows, path)
    if words is None:
        words = _in_reading_order(_without_titles(rows, path, any_number), path)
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
    is_below_a_word = False
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        headings = [cell.casefold().rstrip(":") for cell in row.cells]
        body = rows[index + 1 :]
        if len(headings) == 1:
            if headings[0] in _LIST_HEADINGS and not is_below_a_word:
                return _in_reading_order(body, path)
        else:
            body = [below for below in body if below.cells != row.cells]  # A header repeats where files were joined.
            column = _column_of_words(headings, body)
            if column is not None:
                return _column(body, column, path)
        if _is_plain_word(row) and not _is_set_apart(row, body):
            is_below_a_word = True
    return None


def _column_of_words(headings: list[str], body: list[Row]) -> int | None:
    """Where a header puts the words. None for a row of words, even if one of them happens to be "word"."""
    is_series = len(headings) == 2 and not headings[0] and all(row.cells[0].isdecimal() for row in body)
    if is_series:  # As pandas saves one, under any name.
        return 1
    columns = [headings.index(heading) for heading in _COLUMN_HEADINGS if heading in headings]
    has_numbers = bool(body) and any(re.fullmatch(r"[-+\d.,]+", cell) for cell in body[0].cells)
    is_long = len(body) > len(headings) ** 2
    is_header = has_numbers or is_long or not _OTHER_HEADINGS.isdisjoint(headings)
    return columns[0] if columns and is_header else None


def _column(rows: list[Row], column: int, path: str | Path) -> list[str]:
    """The words in one column of a table."""
    for row in rows:
        if not row.cell(column):
            raise fault(path, row, "the column of words is empty here.")
    if len(rows) > 2 and rows[-1].cells[column].casefold() in TOTAL_NAMES and _ends_in_a_sum(rows):
        raise fault(path, rows[-1], f"{shown(rows[-1].text)} holds the total of the lines above. Remove it.")
    return [row.cells[column] for row in rows]


def _ends_in_a_sum(rows: list[Row]) -> bool:
    """Whether the last row adds up some column of numbers."""
    for column in range(len(rows[-1].cells)):
        *above, last = [as_number(row.cell(column)) or 0.0 for row in rows]
        if last and isclose(sum(above), last, rel_tol=0.01):
            return True
    return False


def _beside_numbers(rows: list[Row], path: str | Path) -> list[str] | None:
    """The words of a table whose other columns are counts or row numbers, or None if the file is no such table."""
    width = mode(len(row.cells) for row in rows)
    body = list(dropwhile(lambda row: len(row.cells) != width, rows))
    titles = rows[: len(rows) - len(body)]
    if len(body) < 3 or len(titles) > MAX_TITLE_ROWS:
        return None
    if width == 1:
        return _numbered_lines(rows, path) if all(len(row.cells) == 1 for row in rows) else None

    top, *rest = body
    texts = [column for column in range(width) if _is_mostly_text(rest, column)]
    numbers = [column for column in range(width) if column not in texts]
    if not texts or not numbers:
        return None
    strays = [row for row in body if not all(is_number(row.cell(column)) for column in numbers)]
    if len(texts) > 1:
        if any(row is not top for row in strays):
            return None  # A block of words, some of which are numbers.
        remedy = "Put the header `word` above the one to use."
        raise fault(path, top, f"columns {texts[0] + 1} and {texts[1] + 1} could both hold the words. {remedy}")

    for title in titles:
        may_lack_its_count = _is_plain_word(title) and not _is_set_apart(title, body)
        if may_lack_its_count and not counts_up([row.cells[-1] for row in body]):
            raise _title_or_entry(title, path)
    has_header = not top.cells[0] or (top in strays and all(map(_LIKE_A_HEADING.fullmatch, top.cells)))
    for row in strays:
        if not (has_header and row is top):
            raise fault(path, row, f"{shown(row.text)} is no word beside its numbers, as the other lines are.")
    return _column(rest if has_header else body, texts[0], path)


def _is_mostly_text(rows: list[Row], column: int) -> bool:
    return 2 * sum(not is_number(row.cell(column)) for row in rows) >= len(rows)


def _numbered_lines(rows: list[Row], path: str | Path) -> list[str] | None:
    """The words of lines such as `1. apple`, or None if the lines hold no numbers of that kind."""
    lines = [row.cells[0] for row in rows]
    numbered = _all_matches(_NUMBERED_LINE, lines)
    if numbered and counts_up([match[1] for match in numbered]):
        return [match[2] for match in numbered]

    counted = {match[1] or match[2] for match in _all_matches(_WORD_AND_COUNT, lines)}
    if len(counted) == len(lines):
        remedy = "Put a comma between a word and its count, or the header `word` above entries that hold numbers."
        raise fault(path, rows[0], f"{shown(rows[0].text)} could be a word and its count. {remedy}")

    # pandas heads a nameless column with 0.
    if lines[0] == "0" and not any(map(is_number, lines[1:])):
        return lines[1:]
    return None


def _all_matches(pattern: re.Pattern[str], lines: list[str]) -> list[re.Match[str]]:
    """Each line's match, or none at all if some line has none."""
    matches = []
    for line in lines:
        match = pattern.fullmatch(line)
        if match is None:
            return []
        matches.append(match)
    return matches


def _without_titles(rows: list[Row], path: str | Path, any_number: bool) -> list[Row]:
    """Drop the leading lines that are phrases, where every entry below them is one word."""
    start = next((index for index, row in enumerate(rows) if not _is_phrase(row)), 0)
    is_too_many = start > min(MAX_TITLE_ROWS, len(rows) - start)
    if start and (is_too_many or any(map(_is_phrase, rows[start:]))):
        start = 0
    titles = rows[:start]
    body = rows[start:]

    _check_first_word(body, path, any_number)
    for row in titles:
        is_worded_as_title = len(row.filled[0].split()) > 2 or _LIKE_A_TITLE.search(" ".join(row.filled))
        is_narrower = len(row.filled) < len(body[0].filled)
        if not (is_worded_as_title or is_narrower or _is_set_apart(titles[-1], body)):
            raise _title_or_entry(row, path)
    return body


def _check_first_word(rows: list[Row], path: str | Path, any_number: bool) -> None:
    """A title of one word shows in its capital, or in a blank line below it."""
    first, *rest = rows
    if len(rest) < 3 or len(first.filled) > 1:
        return
    has_only_capital = first.text[0].isupper() and not any(row.text[0].isupper() for row in rest)
    signs = [has_only_capital, _is_set_apart(first, rest)]
    if all(signs) or (any(signs) and any_number):
        raise _title_or_entry(first, path)
    if any(signs):
        warnings.warn(f"{_title_or_entry(first, path)} It is read as a word.", stacklevel=2)


def _title_or_entry(row: Row, path: str | Path) -> InputError:
    remedy = "Start a title with #, or put the header `word` above the first entry."
    return fault(path, row, f"{shown(row.text)} could be a title or an entry. {remedy}")


def _is_phrase(row: Row) -> bool:
    return any(" " in cell or (len(cell) > 1 and cell.endswith(":")) for cell in row.cells)


def _is_plain_word(row: Row) -> bool:
    return len(row.filled) == 1 and " " not in row.filled[0] and not row.filled[0].endswith(":")


def _is_set_apart(row: Row, rest: list[Row]) -> bool:
    """Whether a blank line follows this row and no later one."""
    if len(rest) < 2:
        return False
    has_gap = rest[0].line > row.line + 1
    rest_is_unbroken = rest[-1].line - rest[0].line == len(rest) - 1
    return has_gap and rest_is_unbroken


def _in_reading_order(rows: list[Row], path: str | Path) -> list[str]:
    """All the cells, row by row."""
    if len(rows) > 2 and all(len(row.cells) == 2 for row in rows) and counts_up([row.cells[0] for row in rows]):
        return [row.cells[1] for row in rows]

    wide = [row for row in rows if len(row.cells) > 1 and len(row.filled) > 1]
    if wide and 2 * len(wide) < len(rows):
        cause = f"{shown(wide[0].text)} has several cells, but most lines hold one word."
        raise fault(path, wide[0], f"{cause} Give each word its own line, or put this one in double quotes.")

    cells = [cell for row in rows for cell in row.cells if cell]
    # One line of words, or a block of them laid out like the grid, with spaces between.
    if not wide and all(len(cell.split()) > 2 for cell in cells):
        return [word for cell in cells for word in cell.split()]
    return cells
