"""From a file of means, or of activations and labels, to one row for each node."""

import os
import pickle
import warnings
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import _files, geometry
from icgeom._arrays import as_rows, to_numpy
from icgeom._errors import InputError, did_you_mean
from icgeom.graphs import Graph

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_BINARY_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth")
_MEANS_NAMES = ("means", "class_means")

# A list of values, the path of a file of them, or the name of an array in the scored file.
Listed = Sequence[Any] | np.ndarray | str | Path


def read_means(
    path: str | Path, graph: Graph, labels: Listed | None, words: Listed | None, key: str | None
) -> tuple[Float[np.ndarray, "*layer n d"], tuple[str, ...]]:
    arrays = _read(Path(path))
    name = _choose_array(arrays, key, labels is not None, graph, path)
    rows = as_rows(arrays[name], f"array {name!r} in {path}" if name else f"values in {path}")
    if rows.ndim > 3:
        raise InputError(f"{path} must hold [rows, d] or [layers, rows, d], not shape {list(rows.shape)}.")
    if labels is None and "labels" in arrays and name not in _MEANS_NAMES:
        labels = "labels"
    if words is None and "words" in arrays:
        words = "words"
    return _node_means(rows, _as_list(labels, arrays), _as_list(words, arrays), graph, path)


def _read(path: Path) -> dict[str, np.ndarray]:
    suffix = path.suffix.lower()
    if suffix in _BINARY_SUFFIXES:
        return _files.read_arrays(path, {".pt": _read_torch, ".pth": _read_torch})
    if suffix not in _TEXT_SUFFIXES:
        known = ", ".join(_BINARY_SUFFIXES + _TEXT_SUFFIXES)
        raise InputError(f"Cannot tell the format of {path} from its name. It must end in one of: {known}.")
    table = _files.read_matrix(path)
    names = {} if table.row_names is None else {"labels": np.array(table.row_names)}
    return {"": table.values, **names}


def _read_torch(path: Path) -> dict[str, np.ndarray]:
    try:
        torch = import_module("torch")
    except ImportError:
        raise InputError(f"Reading {path} needs torch. Install it, or save the array as .npy.") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged or holds Python objects other than tensors, which are never loaded. "
            "Save a tensor, or a dictionary of tensors."
        ) from None
    named = loaded if isinstance(loaded, Mapping) else {"": loaded}
    return {
        str(name): np.asarray(to_numpy(value))
        for name, value in named.items()
        if isinstance(value, torch.Tensor | list | tuple)
    }


def _choose_array(
    arrays: dict[str, np.ndarray], key: str | None, has_labels: bool, graph: Graph, path: str | Path
) -> str:
    if key is not None and key not in arrays:
        hint = "It holds one array, with no name." if "" in arrays else did_you_mean(key, arrays)
        raise InputError(f"{path} has no array named {key!r}. {hint}")
    if key is not None:
        return key
    tables = [name for name, array in arrays.items() if array.ndim >= 2 or not name]
    usual = ("activations",) if has_labels else (*_MEANS_NAMES, "activations")
    one_per_node = [name for name in tables if arrays[name].shape[-2:-1] == (graph.n_nodes,)]
    for candidates in ([name for name in usual if name in tables][:1], tables, one_per_node):
        if len(candidates) == 1:
            return candidates[0]
    if not tables:
        raise InputError(f"{path} holds no array of shape [rows, d] or [layers, rows, d].")
    listing = ", ".join(f"{name!r} {list(arrays[name].shape)}" for name in tables[:10])
    raise InputError(f"{path} holds several arrays: {listing}. Give the key of the one to score.")


def _as_list(source: Listed | None, arrays: dict[str, np.ndarray]) -> list[Any] | None:
    if source is None:
        return None
    if not isinstance(source, str | Path):
        values = np.asarray(to_numpy(source))
    elif str(source) in arrays and not (isinstance(source, Path) and os.path.isfile(source)):
        values = arrays[str(source)]
    elif Path(source).suffix.lower() in _BINARY_SUFFIXES:
        found = _read(Path(source))
        if len(found) != 1:
            raise InputError(f"{source} must hold one list of labels or words, not {len(found)} arrays.")
        (values,) = found.values()
    else:
        return _files.read_words(source)
    if values.ndim != 1:
        raise InputError(f"Labels and words must be flat lists, not of shape {list(values.shape)}.")
    return [value.decode(errors="replace") if isinstance(value, bytes) else value for value in values.tolist()]


def _node_means(
    rows: Float[np.ndarray, "*layer row d"],
    labels: list[Any] | None,
    words: list[Any] | None,
    graph: Graph,
    path: str | Path,
) -> tuple[Float[np.ndarray, "*layer n d"], tuple[str, ...]]:
    """One row for each node, in node order, and the nodes' names."""
    n = graph.n_nodes
    numbers = [str(node) for node in range(n)]
    if words is not None and len(words) != n:
        raise InputError(f"There are {len(words)} words, but the graph {graph.name} has {n} nodes.")
    names = [str(word) for word in words or graph.labels or numbers]
    if labels is None:
        if rows.shape[-2] != n:
            raise InputError(
                f"{path} has {rows.shape[-2]} rows, but the graph {graph.name} has {n} nodes. "
                "Give one mean for each node, or a label for each row."
            )
        return rows, tuple(names)
    labels = [_as_text(label) for label in labels]
    # Labels are the nodes' words, or their names in the graph's file, or their numbers.
    for known in (names, graph.labels or (), numbers):
        if set(labels) <= set(known):
            return geometry.class_means(rows, labels, words=known), tuple(names)
    if words is None and graph.labels is None:
        if len(set(labels)) == len(labels) == rows.shape[-2] == n:
            return rows, tuple(labels)  # Named means, which are in node order.
        stranger = next(label for label in labels if label not in numbers)
        raise InputError(
            f"The label {stranger!r} is not a node number from 0 to {n - 1}. "
            "If the labels are words, also give the words of the graph's nodes, in node order."
        )
    return geometry.class_means(rows, labels, words=names), tuple(names)


def _as_text(label: object) -> str:
    """A label as a file of text would give it. `numpy.savetxt` writes 3 as 3.000000000000000000e+00."""
    text = str(label)
    try:
        value = float(text)
    except ValueError:
        return text
    return str(int(value)) if "." in text and value.is_integer() else text
