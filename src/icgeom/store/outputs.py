"""A folder's report, tables and figures, written so that nothing of the user's and no earlier result is lost.

A marker file lists what icgeom wrote, each name with its checksum. A file that is not listed so is the user's.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from icgeom.store.files import write_atomically

MARKER = ".icgeom"
# The folder into which all is moved that would otherwise be overwritten.
EARLIER = "earlier"


class Outputs:
    """The outputs of the folder at `path`. Their names are relative to it, as in `figures/fit.html`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._marker = path / MARKER

    @property
    def is_marked(self) -> bool:
        """Whether the folder is known to be icgeom's."""
        return self._marker.exists()

    def mark(self, own_files: Iterable[Path]) -> None:
        """Make the folder icgeom's, with those of `own_files` that exist."""
        lines = []
        for file in own_files:
            if file.is_file():
                name = file.relative_to(self.path).as_posix()
                lines.append(_line(name, file.read_bytes()))
        write_atomically(self._marker, *lines)

    def write(self, files: Mapping[str, bytes | str]) -> list[str]:
        """Write `files` by name. Returns a notice for each of the user's that stood in the way, and was moved."""
        contents = {name: each.encode() if isinstance(each, str) else each for name, each in files.items()}
        own = self._own_lines()
        # Listed first, so that after a crash both the old file and the new one count as icgeom's.
        new_lines = {_line(name, content) for name, content in contents.items()}
        write_atomically(self._marker, *new_lines.union(own.values()))

        notices = []
        for name, content in contents.items():
            path = self.path / name
            if name not in own and _holds_other_than(path, content):
                users_version = path.read_bytes()
                kept = self._earlier(users_version) / name
                write_atomically(kept, users_version)
                notices.append(f"{path} was not as icgeom wrote it. Your version is kept as {kept}.")
            write_atomically(path, content)
        return notices

    def set_aside(self, record: Path, leave: tuple[str, ...] = ()) -> Path:
        """Move icgeom's files to `earlier/`, with a copy of their `record`. Names that start as in `leave` stay.

        Returns their new folder. It is named by the record, so that an interrupted move can be repeated.
        """
        names = [name for name in self._own_lines() if not name.startswith(leave)]
        recorded = record.read_bytes()
        earlier = self._earlier(recorded)
        if any(_holds_other_than(earlier / name, (self.path / name).read_bytes()) for name in names):
            # Other outputs of the same recording lie there, such as those with another study's claims.
            earlier = self._earlier(recorded + self._marker.read_bytes())

        write_atomically(earlier / record.name, recorded)
        for name in names:
            target = earlier / name
            target.parent.mkdir(exist_ok=True)
            (self.path / name).replace(target)
        return earlier

    def _own_lines(self) -> dict[str, str]:
        """The marker's line for each file that is still as it was written, by the file's name."""
        root = self.path.resolve()
        marker = self._marker.read_text(encoding="utf-8", errors="replace")
        own = {}
        for line in marker.splitlines(keepends=True):
            _, _, name = line.rstrip("\n").partition("  ")
            file = self.path / name
            is_in_folder = file.resolve().is_relative_to(root) and file.is_file()
            if is_in_folder and _line(name, file.read_bytes()) == line:
                own[name] = line
        return own

    def _earlier(self, content: bytes) -> Path:
        """A folder in `earlier/` that is named after this `content`."""
        return self.path / EARLIER / hashlib.sha256(content).hexdigest()[:12]


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}\n"


def _holds_other_than(file: Path, content: bytes) -> bool:
    return file.exists() and file.read_bytes() != content
