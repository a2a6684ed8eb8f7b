"""Writing files so that a crash or a full disk leaves the old one or the new one, never a part."""

import json
import math
import os
from pathlib import Path
from typing import Any

import xarray as xr

PARTIAL = ".partial"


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


def plain(value: Any) -> Any:
    """The value as strict JSON holds it: what is undefined becomes null."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_text(value: Any) -> str:
    return json.dumps(plain(value), indent=2, ensure_ascii=False) + "\n"


def netcdf_bytes(arrays: xr.Dataset) -> memoryview:
    # Built in memory, so that a full disk is an ordinary OSError and not a fault inside HDF5.
    return arrays.to_netcdf(engine="h5netcdf")
