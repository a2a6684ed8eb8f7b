"""Reading and writing a run folder."""

import hashlib
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np
import xarray as xr
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from icgeom._errors import InputError
from icgeom._store.files import netcdf_bytes, write_atomically
from icgeom._store.manifest import FORMAT, Manifest

Record = TypeVar("Record", bound=BaseModel)

_OUTPUTS = ("report.html", "summary.json", "figures", "analysis", "prompts")
_ARRAYS = ("token_ids", "nodes", "sums", "counts", "outsized", "probabilities", "residuals", "scores")
_DIGEST_BYTES = hashlib.sha256().digest_size


class DamagedUnit(InputError):
    """A unit's file is missing, or is not what was written."""


@contextmanager
def hold(path: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock if the process dies."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, so it cannot be the output folder. Choose another with --out.")
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another command is writing to {path}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def keep_earlier(path: Path, record: str, outputs: tuple[str, ...]) -> Path:
    """Move a folder's outputs aside. It is named by its record, so an interrupted move can be repeated."""
    content = (path / record).read_bytes()
    earlier = path / "earlier" / hashlib.sha256(content).hexdigest()[:12]
    write_atomically(earlier / record, content)
    for name in outputs:
        if (path / name).exists() and not (earlier / name).exists():
            (path / name).rename(earlier / name)
    return earlier


def shared_root(path: Path, shared: str) -> Path:
    """Earlier results still use the recordings of the folder that they were moved aside in."""
    above = path.resolve().parent
    return above.parent if above.name == "earlier" and (above.parent / shared).is_dir() else path


def refuse_newer(record: Path) -> None:
    try:
        version = json.loads(record.read_bytes())["format"]
    except (OSError, ValueError, KeyError, TypeError):
        return
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{record.parent} has format version {version}, and this icgeom reads up to {FORMAT}. Upgrade icgeom."
        )


def refuse_foreign(path: Path, outputs: tuple[str, ...], proof: Path, kind: str) -> None:
    """Never overwrite files that icgeom did not write."""
    foreign = [name for name in outputs if (path / name).exists()]
    if foreign and not proof.is_dir():
        raise InputError(f"{path} holds {foreign[0]} but is not {kind}. Choose another with --out.")


def read_record(record: Path, schema: type[Record], command: str) -> Record:
    if not record.is_file():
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


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._manifest = self.path / "manifest.json"
        self.units = shared_root(self.path, "units") / "units"

    def manifest(self) -> Manifest:
        return read_record(self._manifest, Manifest, "run")

    def check_writable(self) -> None:
        refuse_newer(self._manifest)
        refuse_foreign(self.path, (self._manifest.name, *_OUTPUTS), self.units, "a run folder")

    def publish(self, manifest: Manifest) -> Path | None:
        """Make this the folder's current run. Returns where different, earlier results were moved."""
        earlier = None
        if self._manifest.exists():
            try:
                previous = self.manifest()
            except InputError:
                previous = None
            if previous and previous.work == manifest.work:
                # A repeat computes nothing, so what held for the recording still holds.
                notices = list(dict.fromkeys(previous.notices + manifest.notices))
                manifest = manifest.model_copy(update={"notices": notices, "libraries": previous.libraries})
            else:
                earlier = keep_earlier(self.path, self._manifest.name, _OUTPUTS)
        write_atomically(self._manifest, manifest.model_dump_json())
        return earlier

    def unit_path(self, key: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]+", key):
            raise InputError(f"{self._manifest} is damaged: {key!r} is not the key of a unit.")
        return self.units / f"{key}.nc"

    def write(self, key: str, arrays: xr.Dataset) -> None:
        # HDF5 ignores a trailer. Unlike its own checksums, this one also covers the file's metadata.
        content = netcdf_bytes(arrays)
        write_atomically(self.unit_path(key), content + hashlib.sha256(key.encode() + content).digest())

    def verified_bytes(self, key: str) -> bytes:
        path = self.unit_path(key)
        if not path.is_file():
            raise DamagedUnit(f"{path} is missing. Repeat the `icgeom run` to compute it.")
        stored = path.read_bytes()
        content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
        if hashlib.sha256(key.encode() + content).digest() != digest:
            raise DamagedUnit(f"{path} is damaged. Repeat the `icgeom run` to compute it again.")
        return content

    def read(self, key: str, skip: str | None = None) -> dict[str, np.ndarray]:
        # A netCDF file is HDF5, and h5py reads it many times faster than xarray works out its axes.
        with h5py.File(io.BytesIO(self.verified_bytes(key))) as file:
            return {name: file[name][()] for name in _ARRAYS if name != skip and name in file}
