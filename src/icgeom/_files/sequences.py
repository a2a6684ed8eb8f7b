"""The user's own sequences: one JSON list of words a line."""

import json
from pathlib import Path

from icgeom._errors import InputError
from icgeom._files.text import read_text


def read_sequences(path: str | Path) -> dict[str, list[str]]:
    """Each sequence by the name of its line. A number is the word that spells it."""
    sequences = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            words = json.loads(line, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            words = None
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise InputError(
                f'{path}, line {number}: each line must be one JSON list of words, such as ["ant", "bee"].'
            )
        sequences[f"{path}, line {number}"] = words
    return sequences
