"""A `Recording` as a unit's arrays, and back."""

from collections.abc import Iterator
from dataclasses import MISSING, fields, replace
from typing import Any

import numpy as np
import xarray as xr

from icgeom.model import Probed, Recording
from icgeom.store.older import as_recordings


def recording_arrays(recording: Recording) -> xr.Dataset:
    parts = {"": recording} | {f"cut{number}.": cut for number, cut in enumerate(recording.cuts)}
    arrays = {prefix + name: value for prefix, part in parts.items() for name, value in vars(part).items()}
    return xr.Dataset(
        {
            name: ([f"{name} {axis}" for axis in range(array.ndim)], array)
            for name, array in arrays.items()
            if isinstance(array, np.ndarray)
        }
    )


def _built(kind: type, arrays: dict[str, np.ndarray], prefix: str = "") -> dict[str, Any]:
    defaults = {each.name: np.empty(0) if each.default is MISSING else each.default for each in fields(kind)}
    return {name: arrays.get(prefix + name, default) for name, default in defaults.items()}


def stored_recordings(unit: dict[str, np.ndarray]) -> Iterator[Recording]:
    for arrays in [unit] if "sums" in unit else as_recordings(unit):
        n_cuts = len({name.partition(".")[0] for name in arrays if "." in name})
        cuts = tuple(Probed(**_built(Probed, arrays, f"cut{number}.")) for number in range(n_cuts))
        yield replace(Recording(**_built(Recording, arrays)), cuts=cuts)
