"""From a path to bytes and to text, within a limit of size."""

import gzip
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from icgeom._errors import InputError, did_you_mean

TEXT_LIMIT = 10_000_000
# Activations run to many more bytes than a graph does. Past this, a binary format is the remedy.
TABLE_LIMIT = 200_000_000

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")


def extension(path: str | Path) -> str:
    """The extension that names the format: `.csv` for `edges.CSV.gz`."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def is_gzipped(path: str | Path) -> bool:
    return str(path).lower().endswith(".gz")


def check_bytes(path: str | Path, size: float, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path} is too large: the limit for this kind of file is {limit // 10**6:,} MB, unpacked.")


def check_file(path: str | Path, limit: int) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, not a file.")
    if not os.path.exists(path):
        folder, name = os.path.split(path)
        hint = did_you_mean(name, os.listdir(folder or ".") if os.path.isdir(folder or ".") else [])
        raise InputError(f"The file {path} does not exist. {hint if hint.endswith('?') else ''}".strip())
    check_bytes(path, os.path.getsize(path), limit)


@contextmanager
def reading(path: str | Path, kind: str) -> Iterator[None]:
    """Name the file in a library's error. A damaged file raises errors of a dozen unrelated types."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = str(error).strip().split("\n")[0].split(". ")[0].rstrip(".") or type(error).__name__
        raise InputError(f"Cannot read {path} as {kind}: {reason}.") from None


def read_bytes(path: str | Path, limit: int) -> bytes:
    check_file(path, limit)
    with reading(path, "a file"), gzip.open(path) if is_gzipped(path) else open(path, "rb") as file:
        data = file.read(limit + 1)  # Neither a pipe nor a gzipped file tells its size.
    check_bytes(path, len(data), limit)
    return data


def read_text(path: str | Path, limit: int = TEXT_LIMIT, other_formats: str = "") -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with `\\n` line ends and no BOM."""
    from charset_normalizer import from_bytes

    matches = from_bytes(read_bytes(path, limit), cp_isolation=_ENCODINGS, threshold=10.0)
    # Valid UTF-8 comes first: the library's own ranking takes a short list with `C♯` or `▁pear` for UTF-16.
    match = min(matches, key=lambda each: each.encoding != "utf_8" or "\0" in str(each), default=None)
    # Joined files have a BOM at each seam, and DOS tools end a file with Ctrl-Z.
    text = re.sub(r"\r\r?\n|\r", "\n", str(match).replace("\ufeff", "").removesuffix("\x1a"))
    if match is None or _CONTROL.search(text):
        raise InputError(f"{path} is not a text file. Save it as plain text or CSV, in UTF-8.{other_formats}")
    return text
