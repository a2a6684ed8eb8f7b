"""From a file of means, or of activations and labels, to one row for each node."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from einops import rearrange
from jaxtyping import Float

from icgeom import _word_sets, geometry
from icgeom._arrays import as_rows, to_numpy
from icgeom._errors import InputError, did_you_mean
from icgeom._score.columns import Columns, find_column, parse_columns, refuse_doubtful, split_table, title
from icgeom.files.arrays import READERS, Arrays, read_arrays
from icgeom.files.frames import FRAMES, read_frame
from icgeom.files.rows import as_name
from icgeom.files.table import Table, parse_table
from icgeom.files.text import TABLE_LIMIT, extension, read_text
from icgeom.files.words import read_words
from icgeom.graphs import Graph
from icgeom.graphs._matching import is_named, match_rows

_ARRAY_LIMIT = 20_000_000_000
_MEANS_NAMES = ("means", "class_means")
_ACTIVATION_NAMES = ("activations", "hidden_states")
_FORMATS = f" Beside text, these formats are read: {', '.join([*READERS, *FRAMES])}."
_END_OF_A_VECTOR = re.compile(r"\.\d*([eE][-+]?\d+)?\s*\]")

# A list of values, the path of a file of them, or the name of an array or a column in the scored file.
Listed = Sequence[Any] | np.ndarray | str | Path


@dataclass(frozen=True)
class Reading:
    """The user's choices of what to read from a file. `score_file` explains them."""

    labels: Listed | None
    words: Listed | None
    key: str | None
    columns: str | None
    draws: bool


class Means(NamedTuple):
    values: Float[np.ndarray, "draw *layer n d"]
    names: tuple[str, ...]
    matched: str
    left_out: list[str]


def read_means(path: str | Path, graph: Graph, choices: Reading) -> Means:
    arrays = read_arrays(path, _ARRAY_LIMIT) if extension(path) in READERS else {}
    source = choices.words if choices.words is not None or "words" not in arrays else "words"
    is_built_in = isinstance(source, str) and source not in arrays and not os.path.isfile(source)
    calendar = _word_sets.CALENDARS.get(str(source)) if is_built_in else None
    if calendar or source is None or (is_built_in and source == _word_sets.LABELS):
        words = calendar and calendar[: graph.n_nodes]
    else:
        words = _as_texts(source, arrays)
    if extension(path) in READERS:
        found = _from_arrays(arrays, path, graph, choices)
    else:
        found = _from_table(path, graph, choices, words)
    rows, labels, origin, left_out = found.values, found.labels, found.source, found.left_out
    if labels is None and words is not None and len(words) == rows.shape[-2] != graph.n_nodes:
        labels, words, origin = words, None, "the words"
    if calendar and labels:  # The labels may be "Mon" or "monday".
        cycle = _word_sets.known_cycle(sorted(set(map(str, labels))))
        words = cycle if cycle and len(cycle) == len(calendar) else words
    if labels and words and choices.words is not None and len(set(labels)) == len(labels):
        # The words pick their rows from a larger vocabulary.
        chosen = np.isin([as_name(label) for label in labels], [as_name(word) for word in words])
        if chosen.sum() == len(words) < len(labels) == rows.shape[-2]:
            left_out = [*left_out, f"{len(labels) - len(words):,} rows of other words"]
            rows, labels = rows[..., chosen, :], [labels[row] for row in np.flatnonzero(chosen)]
    try:
        nodes, names, how = match_rows(rows.shape[-2], labels, words, graph)
    except InputError as error:
        raise InputError(f"{path}{f', labelled by {origin}' if origin else ''}: {error}") from None
    if found.words and words is None and not is_named(graph):
        names = tuple(word for _, word in sorted(dict(zip(nodes, found.words, strict=True)).items()))
    means = rows[..., np.argsort(nodes), :] if len(nodes) == graph.n_nodes else geometry.class_means(rows, nodes)
    return Means(means if choices.draws else means[None], names, f"{origin}: {how}" if origin else how, left_out)


def _text_table(path: str | Path, choices: Reading) -> Table:
    text = read_text(path, TABLE_LIMIT, _FORMATS)
    # The numbers beside the lists would be scored in their place.
    if choices.columns is None and text.count("]") > 2 and len(_END_OF_A_VECTOR.findall(text)) > 2:
        raise InputError(f"{path} holds lists in its cells, or is JSON. Give each dimension a column.{_FORMATS}")
    return parse_table(text, path)


def _from_table(path: str | Path, graph: Graph, choices: Reading, words: list[Any] | None) -> Columns:
    is_frame = extension(path) in FRAMES
    if (choices.key is not None and not is_frame) or choices.draws:
        raise InputError(f"{path} holds one table, so neither --key nor --draws applies. Give a file for each draw.")
    table, displaced = read_frame(path, choices.key) if is_frame else (_text_table(path, choices), [])
    picked = None if os.path.isfile(str(choices.labels)) else find_column(table, choices.labels)
    known = [as_name(word) for word in words or (graph.labels if is_named(graph) else None) or ()]
    found = split_table(table, picked, choices.columns, known, graph.n_nodes, choices.labels is None)
    found.left_out.extend(displaced)
    if choices.labels is None or picked is not None:
        return found
    return found._replace(labels=_as_texts(choices.labels, {}), source="--labels")


def _from_arrays(arrays: Arrays, path: str | Path, graph: Graph, choices: Reading) -> Columns:
    name = _choose_array(arrays, choices, graph, path)
    rows = as_rows(arrays[name], f"array {name!r} in {path}" if name else f"values in {path}")
    labels, origin, picked = None, "", None
    if str(choices.labels).isdecimal() and rows.ndim == 2 and not os.path.isfile(str(choices.labels)):
        (picked,) = parse_columns(str(choices.labels), rows.shape[1])
        labels, origin = rows[:, picked].tolist(), title(picked)
    elif choices.labels is not None:
        labels, origin = _as_texts(choices.labels, arrays), "--labels"
    # Beside means, a longer list labels the activations that they were taken from.
    elif "labels" in arrays and not (name in _MEANS_NAMES and arrays["labels"].size > rows.shape[-2]):
        labels, origin = _as_texts("labels", arrays), "the array 'labels'"
    rows = _without_batch(rows, labels, choices.draws, path)
    every = list(range(rows.shape[-1]))
    offered = every if choices.columns is None else parse_columns(choices.columns, len(every))
    kept = [column for column in offered if column != picked]
    rows = rows if kept == every else rows[..., kept]
    if choices.columns is None and rows.ndim == 2:
        refuse_doubtful(path, rows, kept, graph.n_nodes)
    left_out = [title(column) for column in sorted(set(every) - {*kept, picked})]
    return Columns(rows, labels, origin, None, left_out)


def _without_batch(
    rows: Float[np.ndarray, "..."], labels: list[str] | None, draws: bool, path: str | Path
) -> Float[np.ndarray, "... row d"]:
    """A model's `hidden_states` have an axis of prompts. Their positions are joined, as their labels are."""
    most = 3 + draws
    if rows.ndim > 2 + draws:
        labelled_as_one = labels is not None and len(labels) == rows.shape[-3] * rows.shape[-2] > rows.shape[-2]
        if labelled_as_one or (rows.ndim > most and rows.shape[-3] == 1):
            rows = rearrange(rows, "... prompt position d -> ... (prompt position) d")
    if not most - 1 <= rows.ndim <= most:
        shapes = "[draws, rows, d] or [draws, layers, rows, d]" if draws else "[rows, d] or [layers, rows, d]"
        hint = " An axis of prompts needs a label for each position of each, and one of draws needs --draws."
        raise InputError(f"{path} must hold {shapes}, not shape {list(rows.shape)}.{hint if rows.ndim > most else ''}")
    return rows


def _choose_array(arrays: Arrays, choices: Reading, graph: Graph, path: str | Path) -> str:
    if choices.key is not None:
        if choices.key not in arrays:
            hint = "It holds one array, with no name." if "" in arrays else did_you_mean(choices.key, arrays)
            raise InputError(f"{path} has no array named {choices.key!r}. {hint}")
        return choices.key
    lists = ("labels", "words", str(choices.labels))
    tables = [name for name, array in arrays.items() if (array.ndim >= 2 and name not in lists) or not name]
    usual = _ACTIVATION_NAMES if choices.labels is not None else (*_MEANS_NAMES, *_ACTIVATION_NAMES)
    one_per_node = [name for name in tables if arrays[name].shape[-2:-1] == (graph.n_nodes,)]
    # Many arrays of one width may be each word's occurrences, and a word may occur as often as there are nodes.
    widths = [arrays[name].shape[-1:] for name in tables]
    if one_per_node and widths.count(arrays[one_per_node[0]].shape[-1:]) > max(2, graph.n_nodes / 2):
        one_per_node = []
    for candidates in ([name for name in usual if name in tables][:1], tables, one_per_node):
        if len(candidates) == 1:
            return candidates[0]
    if not tables:
        raise InputError(f"{path} holds no array of shape [rows, d] or [layers, rows, d].")
    listing = ", ".join(f"{name!r} {list(arrays[name].shape)}" for name in tables[:10])
    remedy = "Give the one to score with --key. If each is one word's, join them and give --labels."
    raise InputError(f"{path} holds several arrays: {listing}. {remedy}")


def _as_texts(source: Listed, arrays: Arrays) -> list[str]:
    """Labels or words, as text."""
    if not isinstance(source, str | Path):
        values = np.asarray(to_numpy(source))
    elif str(source) in arrays and not (isinstance(source, Path) and os.path.isfile(source)):
        values = arrays[str(source)]
    elif extension(source) in READERS:
        found = read_arrays(source, TABLE_LIMIT)
        if len(found) != 1:
            raise InputError(f"{source} must hold one list of labels or words, not {len(found)} arrays.")
        (values,) = found.values()
    elif str(source) in _word_sets.UNRELATED and not os.path.isfile(source):
        raise InputError(f"The set {source!r} has no order, since a run draws from it. List the words, in node order.")
    else:
        values = np.array(read_words(source))
    if values.ndim > 2:
        raise InputError(f"Labels and words must be lists, not of shape {list(values.shape)}.")
    texts = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)
    return texts.ravel().tolist()
