"""From a path to bytes and to text, within a limit of size."""

import gzip
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charset_normalizer import from_bytes

from icgeom.errors import InputError, did_you_mean

TEXT_LIMIT = 10_000_000
# Activations run to many more bytes than a graph does. Past this, a binary format is the remedy.
TABLE_LIMIT = 200_000_000

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_LINE_END = re.compile(r"\r\r?\n|\r")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")


def extension(path: str | Path) -> str:
    """The extension that names the format: `.csv` for `edges.CSV.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def is_gzipped(path: str | Path) -> bool:
    return str(path).lower().endswith(".gz")


def printable(name: str) -> str:
    """A file's name as text that can be saved. A byte of it that is not UTF-8 is spelt out, as in `caf\\xe9`."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def check_bytes(path: str | Path, size: float, limit: int) -> None:
    """Refuse a file that takes `size` bytes, if that is past the limit."""
    if size > limit:
        raise InputError(f"{path} is too large: the limit for this kind of file is {limit // 10**6:,} MB, unpacked.")


def check_file(path: str | Path, limit: int) -> None:
    """Refuse a folder, a missing file, and one of more than `limit` bytes."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, not a file.")
    if not os.path.exists(path):
        folder = Path(path).parent
        hint = did_you_mean(Path(path).name, os.listdir(folder) if os.path.isdir(folder) else [])
        is_near_miss = hint.endswith("?")
        raise InputError(f"The file {path} does not exist." + (f" {hint}" if is_near_miss else ""))
    check_bytes(path, os.path.getsize(path), limit)


@contextmanager
def reading(path: str | Path, kind: str) -> Iterator[None]:
    """Name the file in a library's error. A damaged file raises errors of a dozen unrelated types."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        reason = first_line.partition(". ")[0].rstrip(".") or type(error).__name__
        raise InputError(f"Cannot read {path} as {kind}: {reason:.300}.") from None


def read_bytes(path: str | Path, limit: int) -> bytes:
    """The bytes of a file, unpacked if its name ends in `.gz`."""
    check_file(path, limit)
    with reading(path, "a file"), gzip.open(path) if is_gzipped(path) else open(path, "rb") as file:
        data = file.read(limit + 1)  # Neither a pipe nor a gzipped file tells its size.
    check_bytes(path, len(data), limit)
    return data


def read_text(path: str | Path, limit: int = TEXT_LIMIT, other_formats: str = "") -> str:
    """The text of a file in UTF-8, Windows-1252, or UTF-16 or UTF-32 with a BOM. Its lines end in `\\n`.

    `other_formats` is a sentence to add if the file is not text.
    """
    # The library's `best()` judges by how natural the text looks, and so takes a UTF-8 list with `C♯` or `α` in it
    # for Windows-1252. No reading is ruled out by its looks here, and valid UTF-8 is UTF-8.
    matches = from_bytes(read_bytes(path, limit), cp_isolation=_ENCODINGS, threshold=10.0)
    match = min(matches, key=lambda each: each.encoding != "utf_8", default=None)
    # Joined files have a BOM at each seam, and DOS tools end a file with Ctrl-Z.
    text = str(match).replace("\ufeff", "").removesuffix("\x1a")
    if match is None or _CONTROL.search(text):
        raise InputError(
            f"{path} is not a text file, or its encoding is unclear, as that of UTF-16 with no byte-order mark is. "
            f"Save it as plain text or CSV, in UTF-8.{other_formats}"
        )
    return _LINE_END.sub("\n", text)
