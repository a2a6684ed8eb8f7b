"""Writing files so that a crash or a full disk leaves the old one or the new one, never a part."""

import io
import json
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from icgeom.arrays import plain

PARTIAL = ".partial"
# How the netCDF-4 format marks an axis that has no coordinates.
_BARE_AXIS = "This is a netCDF dimension but not a netCDF variable."


def write_atomically(path: Path, *parts: bytes | memoryview | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.writelines(part.encode() if isinstance(part, str) else part for part in parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def json_text(value: Any) -> str:
    return json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n"


def _storable(values: np.ndarray) -> np.ndarray:
    return values.astype(h5py.string_dtype()) if values.dtype.kind in "UO" else values


def netcdf_bytes(arrays: xr.Dataset) -> memoryview:
    """A netCDF file of numbers and text. xarray would spend longer on the axes than a small model takes to run.

    It is built in memory, so that a full disk is an ordinary OSError and not a fault inside HDF5.
    """
    content = io.BytesIO()
    with h5py.File(content, "w", track_order=True) as file:
        if arrays.attrs.get("bare"):  # The audit's units are many and small, and axes would take most of the time.
            file.update({name: variable.values for name, variable in arrays.variables.items()})
            arrays = xr.Dataset()
        for axis, size in arrays.sizes.items():
            if axis in arrays.coords:
                file.create_dataset(axis, data=_storable(arrays[axis].values)).make_scale(axis)
            else:
                file.create_dataset(axis, (size,), "f4").make_scale(f"{_BARE_AXIS}{size:10}")
        for name in (name for name in arrays.variables if name not in arrays.sizes):
            stored = file.create_dataset(name, data=_storable(arrays.variables[name].values))
            for place, axis in zip(stored.dims, arrays.variables[name].dims, strict=True):
                place.attach_scale(file[axis])
        if others := [name for name in arrays.coords if name not in arrays.sizes]:
            file.attrs["coordinates"] = " ".join(map(str, others))
    return content.getbuffer()
