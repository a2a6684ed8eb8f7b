"""The user's own sequences: one to a line of text or of JSON, all in one JSON array, or the rows of an array."""

import json
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from icgeom.errors import InputError
from icgeom.files.arrays import READERS, read_arrays
from icgeom.files.rows import MAX_TITLE_ROWS, Row, as_name, counts_up, split_rows
from icgeom.files.text import extension, read_text

_ARRAY_LIMIT = 100_000_000
_STARTS_LIKE_JSON = re.compile(r"""\s*[\[{]\s*[-\[{"'\d]""")
_NUMBERED_HEADING = re.compile(r"\D*(\d+)")


class Sequences(NamedTuple):
    """What a file of sequences holds.

    Attributes:
        by_place: Each sequence, under the name of its place in the file. Numbers are given as text.
        may_have_index: Whether the first column counts up, and could as well be nodes as a saved index.
        may_have_header: Whether the first line counts up, and could as well be a walk as a header.
    """

    by_place: dict[str, list[str]]
    may_have_index: bool = False
    may_have_header: bool = False


def read_sequences(path: str | Path, words: Collection[str]) -> Sequences:
    """The sequences in a file. `words` has one for each node, by which a header or an index is told from a walk."""
    if extension(path) in READERS:
        return _from_array(path)
    text = read_text(path)
    if extension(path) in (".json", ".jsonl") or _STARTS_LIKE_JSON.match(text):
        return _from_json(text, path)
    return _from_table(text, path, words)


def _from_array(path: str | Path) -> Sequences:
    arrays = list(read_arrays(path, _ARRAY_LIMIT).values())
    if len(arrays) != 1 or arrays[0].ndim != 2:
        found = f"shape {list(arrays[0].shape)}" if len(arrays) == 1 else f"{len(arrays)} arrays"
        raise InputError(f"{path} must hold one array with a row for each sequence, and has {found}.")
    rows = arrays[0].astype(str).tolist()
    return Sequences({f"{path}, row {number}": row for number, row in enumerate(rows, 1)})


def _from_table(text: str, path: str | Path, words: Collection[str]) -> Sequences:
    rows = [_with_last_cell_split(row, words) for row in split_rows(text, path, spaces_split=True)]
    could_be_node = _test_for_nodes(rows, words)

    has_index = False
    for _ in range(min(MAX_TITLE_ROWS, len(rows) - 1)):
        if not _is_header(rows[0], could_be_node):
            break
        header, *rows = rows
        # The cell above an index is empty, or is a name before the numbered headings.
        has_index = not header.cells[0] or (_is_numbered(header.cells[1:]) and not _is_numbered(header.cells))

    first_column = [as_name(row.cells[0]) for row in rows]
    is_counted = len(rows) > 1 and counts_up(first_column)
    if has_index or (is_counted and not all(map(could_be_node, first_column))):
        rows = [row._replace(cells=row.cells[1:]) for row in rows]
        is_counted = False
    return Sequences(
        {f"{path}, line {row.line}": row.cells for row in rows},
        may_have_index=is_counted,
        may_have_header=counts_up(rows[0].cells) and len(rows[0].cells) == max(len(row.cells) for row in rows),
    )


def _with_last_cell_split(row: Row, words: Collection[str]) -> Row:
    """A table may hold a whole walk in one cell, with spaces between its words."""
    *before, last = row.cells
    if len(before) > 1 or last in words:
        return row
    return row._replace(cells=before + last.split())


def _test_for_nodes(rows: list[Row], words: Collection[str]) -> Callable[[str], bool]:
    """A test of whether a cell could stand for a node: as its word, or as its number in a file of numbers."""
    known = {word.casefold() for word in words}
    is_in_numbers = as_name(rows[-1].cells[-1]).isdecimal()
    if is_in_numbers:
        used = {cell for row in rows[1:] for cell in row.cells[1:]}
        numbers = set(map(as_name, used)) & set(map(str, range(len(words) + 1)))
        # Nodes count from 0 or from 1, which shows only once all of them have occurred.
        known |= numbers if len(numbers) == len(words) else set(map(str, range(len(words) + 1)))
    return lambda cell: as_name(cell).casefold() in known


def _is_header(row: Row, could_be_node: Callable[[str], bool]) -> bool:
    """Whether this leading row is a title or a header. A walk repeats its nodes, and these repeat nothing."""
    cells = row.filled
    if len(set(cells)) < len(cells):
        return False
    if _is_numbered(row.cells[1:]):
        return not (could_be_node(row.cells[0]) and could_be_node(row.cells[-1]))
    return not any(map(could_be_node, cells))


def _is_numbered(headings: list[str]) -> bool:
    """Whether the headings count up, as pandas' 0, 1, 2 and R's V1, V2, V3 do."""
    matches = [_NUMBERED_HEADING.fullmatch(heading) for heading in headings]
    return len(headings) > 2 and counts_up([match[1] if match else "" for match in matches])


def _from_json(text: str, path: str | Path) -> Sequences:
    whole = _parsed(text)
    if isinstance(whole, list):
        entries = {f"{path}, entry {number}": entry for number, entry in enumerate(whole, 1)}
    else:
        lines = enumerate(text.split("\n"), 1)
        entries = {f"{path}, line {number}": _parsed(line) for number, line in lines if line.strip()}
    return Sequences({where: _words_of(entry, where) for where, entry in entries.items()})


def _parsed(text: str) -> Any:
    """The value of some JSON with its numbers as text, or None if it is not JSON."""
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return None


def _words_of(entry: Any, where: str) -> list[str]:
    if isinstance(entry, dict):
        entry = entry.get("tokens", entry.get("text"))
    if isinstance(entry, str):
        return entry.split()
    if not isinstance(entry, list) or not all(isinstance(word, str) for word in entry):
        raise InputError(
            f'{where}: a sequence must be valid JSON, such as ["ant", "bee"], {{"tokens": ["ant", "bee"]}} or '
            '{"text": "ant bee"}. Give one on each line, or all in one array.'
        )
    return entry
