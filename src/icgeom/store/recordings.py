"""A `Recording` as a unit's arrays, and back. They are named as its fields are: `sums`, or a cut's `cut0.means`."""

from dataclasses import MISSING, fields
from typing import Any

import numpy as np
import xarray as xr

from icgeom.model import Probed, Recording
from icgeom.store import older


def recording_arrays(recording: Recording) -> xr.Dataset:
    """All arrays of the `recording` and of its cuts."""
    values = dict(vars(recording))
    for number, cut in enumerate(recording.cuts):
        for name, value in vars(cut).items():
            values[f"cut{number}.{name}"] = value

    variables = {}
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            axes = [f"{name} {axis}" for axis in range(value.ndim)]
            variables[name] = (axes, value)
    return xr.Dataset(variables)


def stored_recordings(unit: dict[str, np.ndarray]) -> list[Recording]:
    """The recording that a unit holds. One of an older format may hold several."""
    return [_recording(arrays) for arrays in older.as_recordings(unit)]


def _recording(arrays: dict[str, np.ndarray]) -> Recording:
    cut_names = {name.partition(".")[0] for name in arrays if "." in name}
    cuts = []
    for number in range(len(cut_names)):
        cuts.append(Probed(**_arguments(Probed, arrays, prefix=f"cut{number}.")))
    return Recording(cuts=tuple(cuts), **_arguments(Recording, arrays))


def _arguments(kind: type, arrays: dict[str, np.ndarray], prefix: str = "") -> dict[str, Any]:
    """The fields of a dataclass, from the `arrays`. One that it needs and that was not stored is empty."""
    arguments = {}
    for field in fields(kind):
        if prefix + field.name in arrays:
            arguments[field.name] = arrays[prefix + field.name]
        elif field.default is MISSING:
            arguments[field.name] = np.empty(0)
    return arguments
