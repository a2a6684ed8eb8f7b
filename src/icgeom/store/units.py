"""One unit's file: a netCDF file, followed by a checksum of it and of its key.

HDF5 ignores such a trailer. Unlike its own checksums, this one also covers the file's metadata.
"""

import hashlib
import mmap
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import xarray as xr

from icgeom.errors import DamagedUnit
from icgeom.store.files import netcdf_bytes, write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_BYTES_AT_ONCE = 2**20
# Remembering where a unit's arrays lie takes a few kilobytes.
_UNITS_REMEMBERED = 2**15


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


class _Place(NamedTuple):
    """Where an array's numbers lie in a file. In every format they follow each other, uncompressed."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


# The states in which this process wrote or checked units. A large run's checksums take many seconds.
_WHOLE: set[_State] = set()


def write_unit(path: Path, arrays: xr.Dataset) -> None:
    """Store the `arrays` at `path`, whose stem is the unit's key."""
    content = netcdf_bytes(arrays)
    checksum = hashlib.sha256(path.stem.encode())
    checksum.update(content)
    write_atomically(path, content, checksum.digest())
    _WHOLE.add(_State.of(path))


def verify_unit(path: Path) -> _State:
    """The file's state if it is whole, or else `DamagedUnit`. The checksum is worked out once for each state."""
    if not path.is_file():
        raise DamagedUnit(f"{path} is missing. Repeat the `icgeom run` to compute it.")
    state = _State.of(path)
    if state not in _WHOLE and not _has_its_checksum(path, state.size):
        raise DamagedUnit(f"{path} is damaged. Repeat the `icgeom run` to compute it again.")
    _WHOLE.add(state)
    return state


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
    places = _places(path, verify_unit(path))
    with path.open("rb") as file:
        # Only what is indexed is read from the disk. Some network file systems allow only such a private map.
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    arrays = {}
    for name in names or places:
        place = places[name]
        whole = np.ndarray(place.shape, place.dtype, buffer=content, offset=place.offset)
        arrays[name] = whole[at.get(name, ())].copy()  # A view would keep the file open.
    return arrays


@lru_cache(maxsize=_UNITS_REMEMBERED)
def _places(path: Path, state: _State) -> dict[str, _Place]:
    """The place of each array but the axes, while the file is in this `state`.

    A report reads each unit about ten times, and HDF5 takes longer to open a small one than NumPy takes to read it.
    """
    places = {}
    # Given a stream h5py takes no lock, and so cannot clash with one that xarray holds on the same file.
    with path.open("rb") as stream, h5py.File(stream) as file:
        for name in file:
            stored = h5py.h5d.open(file.id, name.encode())  # Several times quicker than `file[name]`.
            if not h5py.h5ds.is_scale(stored):
                offset = stored.get_offset() or 0  # An empty array has none.
                places[name] = _Place(offset, stored.shape, stored.dtype)
    return places
