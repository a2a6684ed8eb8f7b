"""From a file's bytes to text, whatever its encoding."""

import codecs
import os
import re
from pathlib import Path

from icgeom._errors import InputError, did_you_mean

TEXT_LIMIT = 10_000_000

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")


def check_file(path: str | Path) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder, not a file.")
    if not os.path.exists(path):
        folder, name = os.path.split(path)
        try:
            hint = did_you_mean(name, os.listdir(folder or "."))
        except (OSError, ValueError):
            hint = ""
        raise InputError(f"The file {path} does not exist. {hint if hint.endswith('?') else ''}".strip())


def read_text(path: str | Path, limit: int = TEXT_LIMIT) -> str:
    """The text of a file in UTF-8, UTF-16, UTF-32 or Windows-1252, with `\\n` line ends and no BOM."""
    check_file(path)
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > limit
            # A pipe reports no size, so the read is bounded too.
            data = b"" if too_large else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if too_large or len(data) > limit:
        raise InputError(f"{path} is too large: the limit for this kind of file is {limit // 10**6} MB.")
    # Joined files have a BOM at each seam, and DOS tools end a file with Ctrl-Z.
    text = _decode(data, path).replace("\ufeff", "").removesuffix("\x1a")
    text = re.sub(r"\r\r?\n|\r", "\n", text)
    if control := _CONTROL.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(
            f"{path} is not a text file: line {line} holds the control character {control[0]!r}. "
            "Save it as plain text or CSV."
        )
    return text


def _decode(data: bytes, path: str | Path) -> str:
    encodings = [encoding for mark, encoding in _MARKS if data.startswith(mark)][:1]
    if not encodings and b"\0" in data:
        encodings = _unmarked_utf16(data)
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if encoding == "cp1252":
            _refuse_mixed_encodings(data, path)
        return text
    raise InputError(f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 text.")


def _unmarked_utf16(data: bytes) -> list[str]:
    """UTF-16 shows in the zero half of each ASCII character and line end. A stray NUL is not enough."""
    encoding = "utf-16-le" if data[1::2].count(0) >= data[::2].count(0) else "utf-16-be"
    line_ends = data.decode(encoding, errors="replace").count("\n")
    return [encoding] if 4 * data.count(0) >= len(data) or 2 * line_ends > data.count(b"\n") + 1 else []


def _refuse_mixed_encodings(data: bytes, path: str | Path) -> None:
    """Reading UTF-8 lines as Windows-1252 would silently garble their accents."""
    lines = [line.decode(errors="replace") for line in data.splitlines()]
    if any(not line.isascii() and "\ufffd" not in line for line in lines):
        number = next(number for number, line in enumerate(lines, 1) if "\ufffd" in line)
        raise InputError(f"{path}, line {number}: this line is not UTF-8, as others are. Save all as UTF-8.")
