"""Reading and writing a run folder."""

import errno
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np
import xarray as xr
from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout
from pydantic import BaseModel, ValidationError

from icgeom.errors import DamagedUnit, InputError
from icgeom.files.text import printable
from icgeom.store.files import PARTIAL, netcdf_bytes, write_atomically
from icgeom.store.manifest import FORMAT, Manifest
from icgeom.store.outputs import MARKER, Outputs

Record = TypeVar("Record", bound=BaseModel)

RECORDS = {"run": "manifest.json", "sweep": "sweep.json"}
_OPENED_BY = {
    "run": "one run. Open it with `icgeom.Results`",
    "sweep": "a sweep or a comparison of runs. Open it with `icgeom.SweepResults`",
}
_STORES = ("units", "models")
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
_READ_BYTES = 2**20
# The states in which this process wrote or checked units. A large run's checksums take many seconds.
_WHOLE: set[object] = set()
_DIGEST_BYTES = hashlib.sha256().digest_size


@contextmanager
def hold(path: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock if the process dies, where it has locks."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, so it cannot be the output folder. Choose another with --out.")
    path.mkdir(parents=True, exist_ok=True)
    lock: BaseFileLock = FileLock(path / ".lock")
    try:
        try:
            lock.acquire(timeout=0)
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):  # As on some clusters' file systems.
                raise
            lock = SoftFileLock(path / ".lock.held")
            lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another command is writing to {path}. Wait for it, or choose another --out. "
            f"If it was killed on another machine, delete {lock.lock_file}."
        ) from None
    try:
        yield
    finally:
        lock.release()


def shared_root(path: Path, shared: str) -> Path:
    """Earlier results still use the recordings of the folder that they were moved aside in."""
    home = path.resolve()
    while home.parent.name == "earlier":
        home = home.parents[1]
        if (home / shared).is_dir():
            return home
    return path


def refuse_newer(record: Path) -> None:
    try:
        version = json.loads(record.read_bytes())["format"]
    except (OSError, ValueError, KeyError, TypeError):
        return
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{record.parent} has format version {version}, and this icgeom reads up to {FORMAT}. Upgrade icgeom."
        )


def read_record(record: Path, schema: type[Record], command: str) -> Record:
    if not record.is_file():
        for kind, name in RECORDS.items():
            if record.with_name(name).is_file():
                raise InputError(f"{record.parent} holds {_OPENED_BY[kind]}.")
        raise InputError(
            f"{record.parent} holds no finished {command}: there is no {record.name}. "
            f"Start or resume it with `icgeom {command}`."
        )
    refuse_newer(record)
    try:
        return schema.model_validate_json(record.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{record} is damaged ({error.errors()[0]['msg']}). Repeat the `icgeom {command}` to mend it."
        ) from None


def check_ownership(path: Path, kind: str, read: Callable[[], object], has_only_work: Callable[[], bool]) -> None:
    """Refuse a folder that is not icgeom's, if it holds anything under a name that icgeom uses."""
    record = path / RECORDS[kind]
    refuse_newer(record)
    taken = [name for name in (*RECORDS.values(), *_OUTPUTS, *_STORES) if (path / name).exists()]
    if record.exists() or not set(taken) & set(RECORDS.values()):
        with suppress(InputError):
            if (path / MARKER).exists() or not taken or read():
                return
        # With no marker, a release left a killed run, or one whose record has been damaged since.
        if (record.exists() or set(taken) <= set(_STORES)) and has_only_work():
            return
    raise InputError(f"{path} holds {taken[0]} but is not a {kind} folder. Choose another with --out.")


def released_outputs(path: Path, names: list[str]) -> Iterator[Path]:
    """What a release that kept no list of its files wrote: these names, and each figure with a page of its own."""
    pages = [page for page in path.glob("figures/*.html") if b'src="plotly.min.js"' in page.read_bytes()]
    yield from (page.with_suffix(kind) for page in pages for kind in (".html", ".png", ".svg", ".pdf"))
    yield from (path / name for name in ("report.html", "figures/plotly.min.js", *names))


def _result_names(summary: Mapping[str, Any]) -> set[tuple[str, ...]]:
    names: set[tuple[str, ...]] = {(key,) for key in summary}
    names |= {("claims", claim["id"]) for claim in summary["claims"]}
    for task in summary["tasks"]:
        names |= {("tasks", task, key) for key in summary["tasks"][task]}
    return names


def _state(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return path.name, status.st_ino, status.st_size, status.st_ctime_ns


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record_path = self.path / RECORDS["run"]
        self.units = shared_root(self.path, "units") / "units"

    def manifest(self) -> Manifest:
        return read_record(self.record_path, Manifest, "run")

    def check_writable(self) -> None:
        check_ownership(self.path, "run", self.manifest, self.has_only_units)

    def has_only_units(self) -> bool:
        if not self.units.is_dir() or (self.path / "models").exists():
            return False
        units = [file for file in self.units.iterdir() if not re.fullmatch(rf"[0-9a-f]+\.nc\{PARTIAL}", file.name)]
        with suppress(InputError):
            return all(self.verified(file.stem) for file in units) and bool(units or not self.record_path.exists())
        return False

    def outputs(self) -> Outputs:
        """For the folder's holder, who has checked that it is icgeom's. It is marked as such from now on."""
        outputs, tasks = Outputs(self.path), []
        if not (self.path / MARKER).exists():
            with suppress(InputError):
                tasks = list(self.manifest().tasks)
            names = [name for task in tasks for name in (f"analysis/{task}.nc", f"prompts/{task}.jsonl")]
            outputs.mark(released_outputs(self.path, ["summary.json", *names]))
        return outputs

    def publish(self, manifest: Manifest) -> Path | None:
        """Make this the folder's current run. Returns where different, earlier results were moved."""
        earlier = previous = None
        if manifest.format == FORMAT and not manifest.working_folder:
            manifest = manifest.model_copy(update={"working_folder": printable(str(Path.cwd()))})
        with suppress(InputError):
            previous = self.manifest()
        if previous and not manifest.device:
            manifest = manifest.model_copy(update={"device": previous.device})
        if previous and previous.has_same_results(manifest):
            # A repeat computes nothing, so what held for the recording still holds.
            notices = list(dict.fromkeys(previous.notices + manifest.notices))
            kept: dict[str, Any] = {"notices": notices, "libraries": previous.libraries, "work": previous.work}
            if previous.audit and not manifest.audit:
                kept |= {"audit": previous.audit, "config": manifest.config | {"audit": True}}
            manifest = manifest.model_copy(update=kept)
        elif self.record_path.exists():
            earlier = self.outputs().set_aside(self.record_path)
        write_atomically(self.record_path, manifest.model_dump_json())
        return earlier

    def would_lose_results(self, summary: Mapping[str, Any]) -> bool:
        """Whether the folder's `summary.json` has claims or numbers that this summary lacks, such as a study's."""
        try:
            stored = json.loads((self.path / "summary.json").read_bytes())
            return bool(_result_names(stored) - _result_names(summary))
        except (OSError, ValueError, LookupError, TypeError):
            return False  # There is none, or its user has edited it, and it is then kept for that reason.

    def unit_path(self, key: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]+", key):
            raise InputError(f"{self.record_path} is damaged: {key!r} is not the key of a unit.")
        return self.units / f"{key}.nc"

    def write(self, key: str, arrays: xr.Dataset) -> None:
        # HDF5 ignores a trailer. Unlike its own checksums, this one also covers the file's metadata.
        content, digest = netcdf_bytes(arrays), hashlib.sha256(key.encode())
        digest.update(content)
        write_atomically(self.unit_path(key), content, digest.digest())
        _WHOLE.add(_state(self.unit_path(key)))

    def verified(self, key: str) -> Path:
        """The unit's file. Its checksum is worked out again only if the file has changed."""
        path = self.unit_path(key)
        if not path.is_file():
            raise DamagedUnit(f"{path} is missing. Repeat the `icgeom run` to compute it.")
        if (state := _state(path)) not in _WHOLE:
            digest, size = hashlib.sha256(key.encode()), path.stat().st_size - _DIGEST_BYTES
            with path.open("rb") as file:
                for start in range(0, size, _READ_BYTES):
                    digest.update(file.read(min(_READ_BYTES, size - start)))
                stored = file.read()
            if digest.digest() != stored:
                raise DamagedUnit(f"{path} is damaged. Repeat the `icgeom run` to compute it again.")
            _WHOLE.add(state)
        return path

    def read(self, key: str, *names: str, at: Mapping[str, Any] = {}) -> dict[str, np.ndarray]:
        """Whole arrays, or the part of each that `at` indexes. With no names, all but the axes."""
        # A netCDF file is HDF5, and h5py reads it many times faster than xarray works out its axes.
        # Given a stream it takes no lock, and so cannot clash with one that xarray holds on the same file.
        with self.verified(key).open("rb") as stream, h5py.File(stream) as file:
            names = names or tuple(name for name in file if not file[name].is_scale)
            return {name: file[name][at.get(name, ())] for name in names}
