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

from icgeom.arrays import to_numpy
from icgeom.errors import InputError
from icgeom.files import text

Arrays = dict[str, np.ndarray]

_ZIPPED = (".npz", ".pt", ".pth")
_SPARSE_PARTS = {"format", "shape", "data"}
_BYTES_PER_NUMBER = 8


def read_arrays(path: str | Path, limit: int = text.TABLE_LIMIT) -> Arrays:
    """The arrays in the file at `path`, by name, if they take no more than `limit` bytes. A lone one is named ""."""
    kind = text.extension(path)
    if kind not in READERS:
        raise InputError(f"{path} is no file of arrays, such as .npy, .npz, .safetensors or .pt.")
    text.check_file(path, limit)
    with text.reading(path, f"a {kind} file of plain arrays"), _opened(path, limit) as file:
        text.check_bytes(path, _unpacked_size(file, kind), limit)
        file.seek(0)
        arrays = READERS[kind](file)
        return {name: _dense(array, path, limit) for name, array in arrays.items()}


def _opened(path: str | Path, limit: int) -> IO[bytes]:
    """The file's bytes. Text and gzipped files are read whole, so they have the limit of tables."""
    limit = min(limit, text.TABLE_LIMIT)
    if text.extension(path) == ".mtx":
        return io.BytesIO(text.read_text(path, limit).strip().encode() + b"\n")
    if text.is_gzipped(path):
        return io.BytesIO(text.read_bytes(path, limit))
    return open(path, "rb")


def _unpacked_size(file: IO[bytes], kind: str) -> int:
    """The bytes that a compressed format says it holds, and 0 for any other."""
    if kind in _ZIPPED and zipfile.is_zipfile(file):
        return sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    if kind == ".mat":
        variables = import_module("scipy.io").whosmat(file)
        return sum(_BYTES_PER_NUMBER * prod(shape) for _, shape, _ in variables)
    return 0


def _dense(array: Any, path: str | Path, limit: int) -> np.ndarray:
    if not hasattr(array, "toarray"):
        return array
    text.check_bytes(path, _BYTES_PER_NUMBER * prod(array.shape), limit)
    if hasattr(array, "check_format"):
        array.check_format(full_check=True)  # SciPy trusts the indices, and a wrong one would crash it.
    return array.toarray()


def _read_numpy(file: IO[bytes]) -> dict[str, Any]:
    loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"": loaded}
    if _SPARSE_PARTS.issubset(loaded):
        file.seek(0)
        return {"": import_module("scipy.sparse").load_npz(file)}
    return {name: array for name, array in loaded.items() if isinstance(array, np.ndarray)}


def _read_matlab(file: IO[bytes]) -> dict[str, Any]:
    arrays = {}
    for name, array in import_module("scipy.io").loadmat(file, squeeze_me=True).items():
        if not hasattr(array, "shape"):
            continue
        # Lists of words are cell arrays, or matrices of characters padded with spaces.
        is_words = array.dtype.kind in "OU" and array.ndim == 1
        arrays[name] = np.char.strip(array.astype(str)) if is_words else array
    return arrays


def _read_matrix_market(file: IO[bytes]) -> dict[str, Any]:
    return {"": import_module("scipy.io").mmread(file)}


def _read_safetensors(file: IO[bytes]) -> Arrays:
    # safetensors' own NumPy loader refuses bfloat16, the type that most activations are saved in.
    tensors = import_module("safetensors.torch").load(file.read())
    return {name: np.asarray(to_numpy(tensors[name])) for name in sorted(tensors)}


def _read_torch(file: IO[bytes]) -> Arrays:
    torch = import_module("torch")  # Only a file of tensors needs it.
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(
            "it is damaged, or holds Python objects other than tensors, which are never loaded "
            "(save a cache or a model's output as a plain dictionary)"
        ) from None
    named = loaded if isinstance(loaded, Mapping) else {"": loaded}
    arrays = {}
    for name, value in named.items():
        if isinstance(value, torch.Tensor | list | tuple):
            arrays[str(name)] = np.asarray(to_numpy(value))
    return arrays


READERS: dict[str, Callable[[IO[bytes]], dict[str, Any]]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".mat": _read_matlab,
    ".mtx": _read_matrix_market,
    ".safetensors": _read_safetensors,
    ".pt": _read_torch,
    ".pth": _read_torch,
}
