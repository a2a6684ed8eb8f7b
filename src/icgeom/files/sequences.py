"""The user's own sequences: one to a line of text or of JSON, or all in one JSON array."""

import json
import re
from pathlib import Path
from typing import Any

from icgeom._errors import InputError
from icgeom.files.rows import split_rows
from icgeom.files.text import extension, read_text


def read_sequences(path: str | Path) -> dict[str, list[str]]:
    """Each sequence by the name of its place in the file. Numbers are given as text."""
    text = read_text(path)
    if extension(path) not in (".json", ".jsonl") and not re.match(r"""\s*[\[{]\s*[-\[{"'\d]""", text):
        return {f"{path}, line {row.line}": row.cells for row in split_rows(text, path, spaces_split=True)}
    if isinstance(whole := _parsed(text), list):
        entries = {f"{path}, entry {number}": entry for number, entry in enumerate(whole, 1)}
    else:
        lines = enumerate(text.split("\n"), 1)
        entries = {f"{path}, line {number}": _parsed(line) for number, line in lines if line.strip()}
    return {where: _words(entry, where) for where, entry in entries.items()}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return None


def _words(entry: Any, where: str) -> list[str]:
    entry = entry.get("tokens", entry.get("text")) if isinstance(entry, dict) else entry
    words = entry.split() if isinstance(entry, str) else entry
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise InputError(
            f'{where}: a sequence must be valid JSON, such as ["ant", "bee"], {{"tokens": ["ant", "bee"]}} or '
            '{"text": "ant bee"}. Give one on each line, or all in one array.'
        )
    return words
