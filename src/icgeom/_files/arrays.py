"""Arrays in binary files. No reader here runs code that a file brings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from icgeom._errors import InputError
from icgeom._files.text import check_file

Arrays = dict[str, np.ndarray]


def read_arrays(path: str | Path, readers: Mapping[str, Callable[[Path], Arrays]] | None = None) -> Arrays:
    """A file's arrays by name. A file with one nameless array gives it the name ""."""
    check_file(path)
    suffix = Path(path).suffix.lower()
    read = {**READERS, **(readers or {})}[suffix]
    try:
        return read(Path(path))
    except InputError:
        raise
    except Exception as error:  # A damaged archive raises errors of a dozen unrelated types.
        reason = str(error).strip().split("\n")[0].split(". ")[0].rstrip(".") or type(error).__name__
        raise InputError(f"Cannot read {path} as a {suffix} file of plain arrays: {reason}.") from None


def _read_numpy(path: Path) -> Arrays:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        return {name: array for name, array in loaded.items() if isinstance(array, np.ndarray)}


def _read_safetensors(path: Path) -> Arrays:
    # safetensors' own NumPy loader refuses bfloat16, the type that most activations are saved in.
    from safetensors import deserialize

    return {name: _decode(tensor) for name, tensor in sorted(deserialize(path.read_bytes()))}


def _decode(tensor: Mapping[str, Any]) -> np.ndarray:
    kind = tensor["dtype"]
    if kind == "BF16":
        # A bfloat16 is the upper half of a float32.
        flat = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
    elif kind == "BOOL":
        flat = np.frombuffer(tensor["data"], np.bool_)
    elif kind[0] in "FIU" and kind[1:] in ("8", "16", "32", "64"):
        flat = np.frombuffer(tensor["data"], f"<{kind[0].lower()}{int(kind[1:]) // 8}")
    else:
        raise ValueError(f"the type {kind} is not supported, so save float32")
    return flat.reshape(tensor["shape"])


READERS: dict[str, Callable[[Path], Arrays]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".safetensors": _read_safetensors,
}
