"""From a file of means, or of activations and labels, to one row for each node."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from icgeom import word_sets as _word_sets
from icgeom.activations import HIDDEN_STATES, Layers, block_outputs, read_layers
from icgeom.arrays import as_array, as_vectors
from icgeom.errors import InputError, did_you_mean, listed
from icgeom.files.arrays import READERS, Arrays, read_arrays
from icgeom.files.frames import FRAMES, Frame, read_frame
from icgeom.files.rows import as_name
from icgeom.files.table import Table, parse_table
from icgeom.files.text import TABLE_LIMIT, extension, read_text
from icgeom.files.words import read_words
from icgeom.geometry.means import node_means
from icgeom.graphs import Graph
from icgeom.graphs.matching import NO_NODE, Match, Nodes, is_named, match_rows
from icgeom.score.columns import find_column, parse_columns, refuse_doubtful, split_table, title

_ARRAY_LIMIT = 20_000_000_000
_MEANS_NAMES = ("means", "class_means")
_ACTIVATION_NAMES = ("activations", HIDDEN_STATES)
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


@dataclass(frozen=True, eq=False)
class Means:
    """One file's means, and all that a user should be told of how they were read.

    Attributes:
        values: Each draw's mean for each node.
        layers: Each layer's number. None if the file has one layer, and no axis or name for it.
        names: Each node's word.
        matched: How rows met nodes.
        numbering: How the layers are numbered.
        left_out: The columns and rows that were not scored.
        n_outsized: How many rows were left out as outsized.
        warnings: Whatever may make the scores mislead.
    """

    values: Float[np.ndarray, "draw layer node d"]
    layers: list[int] | None
    names: tuple[str, ...]
    matched: str
    numbering: str
    left_out: list[str]
    n_outsized: int
    warnings: list[str]


@dataclass(frozen=True)
class _Rows:
    """A file's rows, before they meet the nodes. `origin` says where the labels came from."""

    draws: list[Layers]
    labels: list[str] | None
    origin: str
    left_out: list[str]
    # Each row's word, where a table has words beside its labels.
    words: list[str] | None = None

    @property
    def count(self) -> int:
        n_prompts, n_positions, _ = self.draws[0].shape
        return n_prompts * n_positions


def read_means(path: str | Path, graph: Graph, choices: Reading) -> Means:
    """Read a file in any format, match its rows to the graph's nodes, and average each node's."""
    if extension(path) in READERS:
        arrays = read_arrays(path, _ARRAY_LIMIT)
        words = _words(choices, arrays, graph)
        rows = _from_arrays(arrays, path, graph, choices, words)
    else:
        words = _words(choices, {}, graph)
        rows = _from_table(path, graph, choices, words)

    nodes, match, skipped = _meet_nodes(rows, words, choices, path, graph)
    names = match.names
    if rows.words and words is None and not is_named(graph):
        word_of = dict(zip(nodes.tolist(), rows.words, strict=True))
        own_words = tuple(word_of[node] for node in range(graph.n_nodes))
        names = own_words if len(set(own_words)) == graph.n_nodes else names
    try:
        draws = [node_means(layers, nodes, names) for layers in rows.draws]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    first = rows.draws[0]
    warnings = [first.doubt, match.doubt, *(notice for draw in draws for notice in draw.notices)]
    return Means(
        values=np.stack([draw.values for draw in draws]),
        layers=first.numbers if first.has_layer_axis else None,
        names=names,
        matched=match.how,
        numbering=first.numbering,
        left_out=rows.left_out + skipped,
        n_outsized=sum(draw.n_dropped for draw in draws),
        warnings=[warning for warning in warnings if warning],
    )


def _meet_nodes(
    rows: _Rows, words: list[str] | None, choices: Reading, path: str | Path, graph: Graph
) -> tuple[Int[np.ndarray, " row"], Match, list[str]]:
    """Each row's node or `NO_NODE`, how they met, and phrases for the rows that are no node."""
    labels = rows.labels
    origin = rows.origin
    if labels is None and words is not None and len(words) == rows.count != graph.n_nodes:
        labels = words  # A word for each row, and not for each node.
        origin = "the words"
        words = None
    if labels and _calendar(choices.words):
        cycle = _word_sets.known_cycle(sorted(set(labels) - {str(NO_NODE)}))  # The labels may be "Mon" or "monday".
        if cycle and len(cycle) == len(_calendar(choices.words)):
            words = cycle

    used = np.arange(rows.count)
    skipped: list[str] = []
    try:
        if labels is not None and len(labels) == rows.count:
            used, skipped = _used_rows(labels, words, choices, graph)
            labels = [labels[row] for row in used]
        match = match_rows(len(used), labels, words, graph)
    except InputError as error:
        labelled_by = f", labelled by {origin}" if origin else ""
        raise InputError(f"{path}{labelled_by}: {error}") from None
    nodes = np.full(rows.count, NO_NODE)
    nodes[used] = match.nodes
    return nodes, match._replace(how=f"{origin}: {match.how}") if origin else match, skipped


def _used_rows(
    labels: list[str], words: list[str] | None, choices: Reading, graph: Graph
) -> tuple[Int[np.ndarray, " used"], list[str]]:
    """The rows that are nodes, and a phrase for any others."""
    names = [as_name(label) for label in labels]
    if words and choices.words is not None and len(words) < len(set(names)) == len(names):
        # The words may pick their rows from a larger vocabulary.
        picked = np.flatnonzero(np.isin(names, [as_name(word) for word in words]))
        if len(picked) == len(words):
            return picked, [f"{len(names) - len(words):,} rows of other words"]
    nodes = Nodes.of(graph, words)
    used = np.flatnonzero([not nodes.is_ignored(name) for name in names])
    n_ignored = len(names) - len(used)
    return used, [f"{n_ignored:,} row{'s' * (n_ignored > 1)} labelled {NO_NODE}"] if n_ignored else []


def _words(choices: Reading, arrays: Arrays, graph: Graph) -> list[str] | None:
    """The words that the user gave, or else those in the file's array `words`."""
    source = choices.words
    if source is None:
        return _as_texts("words", arrays).ravel().tolist() if "words" in arrays else None
    if isinstance(source, str) and source not in arrays and not os.path.isfile(source):
        if source == _word_sets.LABELS:
            return None
        if _calendar(source):
            return _calendar(source)[: graph.n_nodes]
    return _as_texts(source, arrays).ravel().tolist()


def _calendar(source: Listed | None) -> list[str]:
    """The weekdays or the months, if `source` names them and not a file."""
    if not isinstance(source, str) or os.path.isfile(source):
        return []
    return _word_sets.CALENDARS.get(source, [])


def _as_texts(source: Listed, arrays: Arrays) -> Shaped[np.ndarray, "..."]:
    """Labels or words, as text: [row], or [prompt, position]."""
    if not isinstance(source, str | Path):
        values = as_array(source, "labels and words")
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
    if values.squeeze().ndim > 2:
        raise InputError(f"Labels and words must be lists, not of shape {list(values.shape)}.")
    texts = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)
    return np.atleast_1d(texts.squeeze())


def _from_table(path: str | Path, graph: Graph, choices: Reading, words: list[str] | None) -> _Rows:
    is_frame = extension(path) in FRAMES
    if (choices.key is not None and not is_frame) or choices.draws:
        raise InputError(f"{path} holds one table, so neither --key nor --draws applies. Give a file for each draw.")
    table = read_frame(path, choices.key) if is_frame else _text_table(path, choices)
    picked = None if os.path.isfile(str(choices.labels)) else find_column(table, choices.labels)
    own_words = graph.labels if is_named(graph) else None
    known = [as_name(word) for word in words or own_words or ()]
    found = split_table(table, picked, choices.columns, known, graph.n_nodes, find_labels=choices.labels is None)

    layers = read_layers(found.values, found.values.shape[:1], "the table")
    left_out = found.left_out + (table.left_out if isinstance(table, Frame) else [])
    if choices.labels is None or picked is not None:
        return _Rows([layers], found.labels, found.source, left_out, found.words)
    return _Rows([layers], _as_texts(choices.labels, {}).ravel().tolist(), "--labels", left_out)


def _text_table(path: str | Path, choices: Reading) -> Table:
    text = read_text(path, TABLE_LIMIT, _FORMATS)
    # The numbers beside the lists would be scored in their place.
    if choices.columns is None and text.count("]") > 2 and len(_END_OF_A_VECTOR.findall(text)) > 2:
        raise InputError(f"{path} holds lists in its cells, or is JSON. Give each dimension a column.{_FORMATS}")
    return parse_table(text, path)


def _from_arrays(arrays: Arrays, path: str | Path, graph: Graph, choices: Reading, words: list[str] | None) -> _Rows:
    chosen = {name: arrays[name] for name in _choose_arrays(arrays, choices, graph, path)}
    name, first = next(iter(chosen.items()))
    if first.ndim < 2 + choices.draws or first.size == 0:
        shapes = "[draws, rows, d] or [draws, layers, rows, d]" if choices.draws else "[rows, d] or [layers, rows, d]"
        raise InputError(f"{path} must hold {shapes}, not shape {list(first.shape)}.")

    width = first.shape[-1]
    labels = None
    origin = ""
    picked = None
    if str(choices.labels).isdecimal() and first.ndim == 2 and not os.path.isfile(str(choices.labels)):
        (picked,) = parse_columns(str(choices.labels), width)
        labels = first[:, picked].astype(str)
        origin = title(picked)
    elif choices.labels is not None:
        labels = _as_texts(choices.labels, arrays)
        origin = "--labels"
    elif "labels" in arrays and not _are_of_other_rows(arrays["labels"], name, first):
        labels = _as_texts("labels", arrays)
        origin = "the array 'labels'"

    offered = range(width) if choices.columns is None else parse_columns(choices.columns, width)
    dimensions = [column for column in offered if column != picked]
    if len(dimensions) < width:
        chosen = {name: array[..., dimensions] for name, array in chosen.items()}
    if choices.columns is None and first.ndim == 2:
        refuse_doubtful(path, as_vectors(chosen[name], f"values in {path}"), dimensions, graph.n_nodes)

    draws = [chosen]
    if choices.draws:
        draws = [{name: array[draw] for name, array in chosen.items()} for draw in range(len(first))]
    layers = [_layers(draw, labels, words, path, graph) for draw in draws]
    left_out = [title(column) for column in sorted(set(range(width)) - {*dimensions, picked})]
    return _Rows(layers, None if labels is None else labels.ravel().tolist(), origin, left_out)


def _are_of_other_rows(labels: np.ndarray, name: str, array: np.ndarray) -> bool:
    """Beside means, a longer list labels the activations that they were taken from."""
    return name in _MEANS_NAMES and labels.size > array.shape[-2] and labels.size not in array.shape[:-1]


def _layers(
    arrays: Arrays, labels: Shaped[np.ndarray, "..."] | None, words: list[str] | None, path: str | Path, graph: Graph
) -> Layers:
    """One draw's layers, with a row for each label, or else for each node."""
    name, first = next(iter(arrays.items()))
    if labels is not None:
        rows = labels.shape
        counted = f"{labels.size} labels"
    elif words is not None and len(words) == first.shape[-2]:
        rows = (len(words),)
        counted = f"{len(words)} words"
    else:
        rows = (graph.n_nodes,)
        counted = f"{graph.n_nodes} nodes and no labels"
    if labels is not None and labels.ndim == 1 and np.prod(first.shape[-3:-1]) == labels.size:
        rows = first.shape[-3:-1]  # The labels of several prompts, one after another.
    elif labels is not None and first.shape[-2] == labels.size:
        rows = (labels.size,)  # The rows of several prompts, one after another.

    says_its_layers = name == HIDDEN_STATES or block_outputs(arrays)
    try:
        return read_layers(arrays if says_its_layers else first, rows, counted)
    except InputError as error:
        hint = " An axis of prompts needs a label for each position of each, and one of draws needs --draws."
        raise InputError(f"{path}: {error}{hint if first.ndim > 3 else ''}") from None


def _choose_arrays(arrays: Arrays, choices: Reading, graph: Graph, path: str | Path) -> list[str]:
    """The name of the array to score, or those of a saved cache's layers."""
    if choices.key is not None:
        if choices.key not in arrays:
            hint = "It holds one array, with no name." if "" in arrays else did_you_mean(choices.key, arrays)
            raise InputError(f"{path} has no array named {choices.key!r}. {hint}")
        return [choices.key]

    lists = ("labels", "words", str(choices.labels))
    tables = [name for name, array in arrays.items() if (array.ndim >= 2 and name not in lists) or not name]
    if not tables:
        raise InputError(f"{path} holds no array of shape [rows, d] or [layers, rows, d].")
    usual = _ACTIVATION_NAMES if choices.labels is not None else _MEANS_NAMES + _ACTIVATION_NAMES
    for name in usual:
        if name in tables:
            return [name]
    if block_outputs(tables):
        return list(block_outputs(tables).values())
    for candidates in (tables, _with_a_row_for_each_node(arrays, tables, graph.n_nodes)):
        if len(candidates) == 1:
            return candidates
    listing = listed(f"{name!r} {list(arrays[name].shape)}" for name in tables)
    raise InputError(
        f"{path} holds several arrays: {listing}. Give the one to score with --key. If each is one word's, join them "
        "and give --labels. If each is one layer's, stack them in order."
    )


def _with_a_row_for_each_node(arrays: Arrays, tables: list[str], n_nodes: int) -> list[str]:
    found = [name for name in tables if arrays[name].shape[-2:-1] == (n_nodes,)]
    if not found:
        return []
    # Many arrays of one width may be each word's occurrences, and a word may occur as often as there are nodes.
    widths = [arrays[name].shape[-1:] for name in tables]
    n_alike = widths.count(arrays[found[0]].shape[-1:])
    return [] if n_alike > max(2, n_nodes / 2) else found
