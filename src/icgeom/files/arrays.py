"""Arrays in the formats of NumPy, SciPy, safetensors and torch. No reader here runs code that a file brings."""

import io
import pickle
import warnings
import zipfile
from collections.abc import Callable, Mapping
from importlib import import_module
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from icgeom._arrays import to_numpy
from icgeom._errors import InputError
from icgeom.files import text

Arrays = dict[str, np.ndarray]


def read_arrays(path: str | Path, limit: int = text.TABLE_LIMIT) -> Arrays:
    """The arrays in the file at `path`, by name, if they take no more than `limit` bytes. A lone one is named ""."""
    if (kind := text.extension(path)) not in READERS:
        raise InputError(f"{path} is no file of arrays, such as .npy, .npz, .safetensors or .pt.")
    text.check_file(path, limit)
    with text.reading(path, f"a {kind} file of plain arrays"), _opened(path, limit) as file:
        if kind in (".npz", ".pt", ".pth") and zipfile.is_zipfile(file):
            text.check_bytes(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()), limit)
        file.seek(0)
        if kind == ".mat":
            listed = import_module("scipy.io").whosmat(file)
            text.check_bytes(path, sum(8 * prod(shape) for _, shape, _ in listed), limit)
        arrays = READERS[kind](file)
        for name, array in arrays.items():
            if hasattr(array, "toarray"):
                text.check_bytes(path, 8 * prod(array.shape), limit)
                if hasattr(array, "check_format"):
                    array.check_format(full_check=True)  # SciPy trusts the indices, and a wrong one would crash it.
                arrays[name] = array.toarray()
        return arrays


def _opened(path: str | Path, limit: int) -> IO[bytes]:
    limit = min(limit, text.TABLE_LIMIT)
    if text.extension(path) == ".mtx":
        return io.BytesIO(text.read_text(path, limit).strip().encode() + b"\n")
    return io.BytesIO(text.read_bytes(path, limit)) if text.is_gzipped(path) else open(path, "rb")


def _read_numpy(file: IO[bytes]) -> dict[str, Any]:
    loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"": loaded}
    if {"format", "shape", "data"} <= set(loaded):
        file.seek(0)
        return {"": import_module("scipy.sparse").load_npz(file)}
    return {name: array for name, array in loaded.items() if isinstance(array, np.ndarray)}


def _read_matlab(file: IO[bytes]) -> dict[str, Any]:
    loaded = import_module("scipy.io").loadmat(file, squeeze_me=True)
    arrays = {name: array for name, array in loaded.items() if hasattr(array, "shape")}
    # Lists of words are cell arrays, or matrices of characters padded with spaces.
    return {
        name: np.char.strip(a.astype(str)) if a.dtype.kind in "OU" and a.ndim == 1 else a for name, a in arrays.items()
    }


def _read_safetensors(file: IO[bytes]) -> Arrays:
    # safetensors' own NumPy loader refuses bfloat16, the type that most activations are saved in.
    loaded = import_module("safetensors.torch").load(file.read())
    return {name: np.asarray(to_numpy(loaded[name])) for name in sorted(loaded)}


def _read_torch(file: IO[bytes]) -> Arrays:
    torch = import_module("torch")  # Only a file of tensors needs it.
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("it is damaged, or holds Python objects other than tensors, which are never loaded") from None
    named = loaded.items() if isinstance(loaded, Mapping) else [("", loaded)]
    return {
        str(key): np.asarray(to_numpy(value)) for key, value in named if isinstance(value, torch.Tensor | list | tuple)
    }


READERS: dict[str, Callable[[IO[bytes]], dict[str, Any]]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".mat": _read_matlab,
    ".mtx": lambda file: {"": import_module("scipy.io").mmread(file)},
    ".safetensors": _read_safetensors,
    ".pt": _read_torch,
    ".pth": _read_torch,
}
