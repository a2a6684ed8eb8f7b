"""One unit's file: a netCDF file, followed by a checksum of it and of its key.

HDF5 ignores such a trailer. Unlike its own checksums, this one also covers the file's metadata.
"""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import xarray as xr

from icgeom.errors import DamagedUnit
from icgeom.store.files import netcdf_bytes, write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_BYTES_AT_ONCE = 2**20


class _State(NamedTuple):
    """What changes whenever a file does."""

    name: str
    inode: int
    size: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> "_State":
        status = path.stat()
        return cls(path.name, status.st_ino, status.st_size, status.st_ctime_ns)


# The states in which this process wrote or checked units. A large run's checksums take many seconds.
_WHOLE: set[_State] = set()


def write_unit(path: Path, arrays: xr.Dataset) -> None:
    """Store the `arrays` at `path`, whose stem is the unit's key."""
    content = netcdf_bytes(arrays)
    checksum = hashlib.sha256(path.stem.encode())
    checksum.update(content)
    write_atomically(path, content, checksum.digest())
    _WHOLE.add(_State.of(path))


def verify_unit(path: Path) -> None:
    """Raise `DamagedUnit` unless the file is whole. Its checksum is worked out again only if it has changed."""
    if not path.is_file():
        raise DamagedUnit(f"{path} is missing. Repeat the `icgeom run` to compute it.")
    state = _State.of(path)
    if state not in _WHOLE and not _has_its_checksum(path, state.size):
        raise DamagedUnit(f"{path} is damaged. Repeat the `icgeom run` to compute it again.")
    _WHOLE.add(state)


def _has_its_checksum(path: Path, size: int) -> bool:
    content_size = size - _CHECKSUM_BYTES
    checksum = hashlib.sha256(path.stem.encode())
    with path.open("rb") as file:
        for start in range(0, content_size, _BYTES_AT_ONCE):
            checksum.update(file.read(min(_BYTES_AT_ONCE, content_size - start)))
        trailer = file.read()
    return trailer == checksum.digest()


def read_unit(path: Path, names: Sequence[str], at: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Whole arrays, or the part of each that `at` indexes. With no `names`, all but the axes."""
    verify_unit(path)
    # A netCDF file is HDF5, and h5py reads it many times faster than xarray works out its axes.
    # Given a stream it takes no lock, and so cannot clash with one that xarray holds on the same file.
    with path.open("rb") as stream, h5py.File(stream) as file:
        names = names or [name for name in file if not file[name].is_scale]
        return {name: file[name][at.get(name, ())] for name in names}
