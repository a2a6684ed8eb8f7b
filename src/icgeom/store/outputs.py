"""The files that icgeom wrote into a folder, told from the user's by the checksums in a marker file."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from icgeom.store.files import write_atomically

MARKER = ".icgeom"


def _line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}\n"


class Outputs:
    def __init__(self, path: Path) -> None:
        self.path, self._marker = path, path / MARKER

    def mark(self, own: Iterable[Path] = ()) -> None:
        """Make the folder icgeom's. `own` are the files of a release that kept no list."""
        if not self._marker.exists():
            names = (file.relative_to(self.path).as_posix() for file in own if file.is_file())
            write_atomically(self._marker, "".join(_line(name, (self.path / name).read_bytes()) for name in names))

    def _own(self) -> dict[str, str]:
        """The listed files that are still as they were written, each with its line."""
        lines = self._marker.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)
        listed = ((line.partition("  ")[2].rstrip("\n"), line) for line in lines)
        return {
            name: line
            for name, line in listed
            if (self.path / name).resolve().is_relative_to(self.path.resolve())
            and (self.path / name).is_file()
            and _line(name, (self.path / name).read_bytes()) == line
        }

    def write(self, files: Mapping[str, bytes | str]) -> list[str]:
        """Returns a notice for each file of the user's that stood in the way, and was kept elsewhere."""
        contents = {name: each.encode() if isinstance(each, str) else each for name, each in files.items()}
        own, notices = self._own(), []
        # Listed first, so that after a crash both the old file and the new one count as icgeom's.
        write_atomically(self._marker, "".join({*own.values(), *map(_line, contents, contents.values())}))
        for name, content in contents.items():
            if name not in own and (path := self.path / name).exists() and path.read_bytes() != content:
                kept = self._earlier(path.read_bytes()) / name
                write_atomically(kept, path.read_bytes())
                notices.append(f"{path} was not as icgeom wrote it. Your version is kept as {kept}.")
            write_atomically(self.path / name, content)
        return notices

    def _earlier(self, content: bytes) -> Path:
        return self.path / "earlier" / hashlib.sha256(content).hexdigest()[:12]

    def set_aside(self, record: Path, leave: tuple[str, ...] = ()) -> Path:
        """Move icgeom's files to `earlier/`, with a copy of their record. Names that start as in `leave` stay.

        The place is named by the record, so that an interrupted move can be repeated.
        """
        names = [name for name in self._own() if not name.startswith(leave)]
        earlier = self._earlier(record.read_bytes())
        if any(_differ(self.path / name, earlier / name) for name in names):
            # Other outputs of the same recording lie there, such as those with another study's claims.
            earlier = self._earlier(record.read_bytes() + self._marker.read_bytes())
        write_atomically(earlier / record.name, record.read_bytes())
        for name in names:
            (earlier / name).parent.mkdir(exist_ok=True)
            (self.path / name).replace(earlier / name)
        return earlier


def _differ(file: Path, kept: Path) -> bool:
    return kept.exists() and kept.read_bytes() != file.read_bytes()
