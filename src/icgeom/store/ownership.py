"""What the folders of runs and of sweeps share: one writer at a time, and never into a folder that is the user's."""

import errno
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout
from pydantic import BaseModel, ValidationError

from icgeom.errors import InputError
from icgeom.store.manifest import FORMAT
from icgeom.store.outputs import EARLIER, Outputs

Record = TypeVar("Record", bound=BaseModel)

# For each command: the file that says what it did, and what to tell one who mistakes it.
_RECORDS = {"run": "manifest.json", "sweep": "sweep.json"}
_OPENED_BY = {
    "run": "one run. Open it with `icgeom.Results`",
    "sweep": "a sweep or a comparison of runs. Open it with `icgeom.SweepResults`",
}
_WORK = ("units", "models")
_OUTPUTS = (
    "report.html",
    "summary.json",
    "table.csv",
    "table.nc",
    "claims.csv",
    "samples.csv",
    "figures",
    "analysis",
    "prompts",
)
_NAMES_IN_USE = (*_RECORDS.values(), *_OUTPUTS, *_WORK)


class Folder(ABC, Generic[Record]):
    """What a `command`, "run" or "sweep", leaves: its work, a record of that work, and outputs made from both.

    Attributes:
        path: The folder.
        record_path: The record, which is written once the work is finished.
    """

    def __init__(self, path: str | Path, command: str, schema: type[Record]) -> None:
        self.path = Path(path)
        self.record_path = self.path / _RECORDS[command]
        self._command = command
        self._schema = schema

    def record(self) -> Record:
        """The record, or an `InputError` that says why there is none."""
        if not self.record_path.is_file():
            raise InputError(self._why_no_record())
        self._refuse_newer_format()
        try:
            return self._schema.model_validate_json(self.record_path.read_bytes())
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise InputError(
                f"{self.record_path} is damaged ({cause}). Repeat the `icgeom {self._command}` to mend it."
            ) from None

    def readable_record(self) -> Record | None:
        """The record, or None if it is missing or cannot be read."""
        try:
            return self.record()
        except InputError:
            return None

    def check_writable(self) -> None:
        """Refuse a folder that is not icgeom's, if it holds anything under a name that icgeom uses."""
        self._refuse_newer_format()
        taken = [name for name in _NAMES_IN_USE if (self.path / name).exists()]
        if taken and not self._is_own(set(taken)):
            raise InputError(
                f"{self.path} holds {taken[0]} but is not a {self._command} folder. Choose another with --out."
            )

    def outputs(self) -> Outputs:
        """For the folder's holder, who has checked that it is icgeom's. It is marked as such from now on."""
        outputs = Outputs(self.path)
        if not outputs.is_marked:
            outputs.mark(self._unmarked_outputs())
        return outputs

    @abstractmethod
    def _unmarked_outputs(self) -> Iterable[Path]:
        """In a folder with no marker: the outputs that may be icgeom's."""

    @abstractmethod
    def _has_only_work(self) -> bool:
        """In a folder with no marker: whether the work in it shows that it is icgeom's."""

    def _is_own(self, taken: set[str]) -> bool:
        """Whether this command wrote the files and folders that have `taken` icgeom's names."""
        has_record = self.record_path.exists()
        is_other_commands = not has_record and bool(taken & set(_RECORDS.values()))
        if is_other_commands:
            return False
        if Outputs(self.path).is_marked or self.readable_record():
            return True
        # With no marker, a release left a killed run, or one whose record has been damaged since.
        has_no_outputs = taken <= set(_WORK)
        return (has_record or has_no_outputs) and self._has_only_work()

    def _why_no_record(self) -> str:
        for command, name in _RECORDS.items():
            if (self.path / name).is_file():
                return f"{self.path} holds {_OPENED_BY[command]}."
        return (
            f"{self.path} holds no finished {self._command}: there is no {self.record_path.name}. "
            f"Start or resume it with `icgeom {self._command}`."
        )

    def _refuse_newer_format(self) -> None:
        try:
            version = json.loads(self.record_path.read_bytes())["format"]
        except (OSError, ValueError, KeyError, TypeError):
            return
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{self.path} has format version {version}, and this icgeom reads up to {FORMAT}. Upgrade icgeom."
            )


def work_folder(path: Path, name: str) -> Path:
    """The folder of work called `name`. Earlier results still use that of the folder that they were set aside in."""
    home = path.resolve()
    while home.parent.name == EARLIER:
        home = home.parent.parent
        if (home / name).is_dir():
            return home / name
    return path / name


@contextmanager
def hold(path: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock if the process dies, where it has locks."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, so it cannot be the output folder. Choose another with --out.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = _acquired_lock(path)
    except Timeout as timeout:
        raise InputError(
            f"Another command is writing to {path}. Wait for it, or choose another --out. "
            f"If it was killed on another machine, delete {timeout.lock_file}."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _acquired_lock(path: Path) -> BaseFileLock:
    lock: BaseFileLock = FileLock(path / ".lock")
    try:
        lock.acquire(timeout=0)
    except OSError as error:
        has_no_locks = error.errno in (errno.ENOLCK, errno.EOPNOTSUPP)  # As on some clusters' file systems.
        if not has_no_locks:
            raise
        lock = SoftFileLock(path / ".lock.held")
        lock.acquire(timeout=0)
    return lock
