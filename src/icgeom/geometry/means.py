"""From labelled activations to one point per node."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from icgeom import outsized as _outsized
from icgeom.activations import Layers, has_names, read_layers, row_norms
from icgeom.arrays import as_rows, as_vectors, to_numpy
from icgeom.errors import InputError, check_whole, listed
from icgeom.graphs.matching import NO_NODE, Nodes, UnknownLabel, as_labels


def class_means(
    activations: Float[Any, "*batch sample d"],
    labels: Any,
    n_classes: int | None = None,
    *,
    words: Sequence[str] | None = None,
) -> Float[np.ndarray, "*batch n d"]:
    """The mean activation of each class, in node order. Outsized activations are averaged too, with a warning.

    Args:
        activations: [..., sample, d]. A TransformerLens cache or a `transformers` model's output stands for the
            outputs of its blocks, [layer, sample, d].
        labels: [sample], or [prompt, position] for activations [..., prompt, position, d]. Each sample's node, as a
            word or a number. Numbers count from 0, or from 1 if they reach `n_classes`. -100 leaves a sample out.
        n_classes: The default is the number of words, or the largest label plus one.
        words: The word of each node, in order. Labels that are words need it.

    Returns:
        The means, [..., node, d].

    Raises:
        ValueError: If the labels do not match the samples, one names no node, or an activation is not finite. Also
            if a class has no samples, since its mean is unknown and not zero.

    >>> class_means([[1.0], [5.0], [3.0]], ["a", "b", "a"], words=["a", "b"]).tolist()
    [[2.0], [5.0]]
    """
    given = as_labels(labels)
    samples = _samples(activations, given, has_prompts=np.ndim(to_numpy(labels)) == 2)
    nodes = _nodes(given.ravel().tolist(), n_classes, words)
    if NO_NODE in nodes:
        # Blanked before they are checked, so that an error counts the rows as the caller does.
        samples = np.where(nodes[:, None] == NO_NODE, 0, samples)
    samples = as_rows(samples, "activations")
    if NO_NODE in nodes:
        samples = samples[..., nodes != NO_NODE, :]
    warn_of_outsized(samples, f"Give those rows the label {NO_NODE} to leave them out.")
    rows_by_node = _rows_by_node(nodes[nodes != NO_NODE])
    return np.stack([_mean(samples[..., rows, :]) for rows in rows_by_node], axis=-2)


def warn_of_outsized(samples: Float[np.ndarray, "*batch row d"], remedy: str) -> None:
    """Plain arithmetic keeps every row, but says so where a few would decide the result."""
    norms = row_norms(samples).reshape(-1, samples.shape[-2])
    n_outsized = _outsized.outsized_rows(norms).any(axis=0).sum()
    if n_outsized:
        warnings.warn(
            f"The activations are outsized in {n_outsized:,} of {samples.shape[-2]:,} rows: over {_outsized.RATIO} "
            f"times the median norm. They may decide the result. {remedy}",
            stacklevel=3,
        )


@dataclass(frozen=True, eq=False)
class NodeMeans:
    """Each node's mean at each layer, how many outsized rows were left out, and sentences that say so."""

    values: Float[np.ndarray, "layer node d"]
    n_dropped: int
    notices: list[str]


def node_means(layers: Layers, nodes: Int[np.ndarray, " row"], words: Sequence[str]) -> NodeMeans:
    """Average each node's rows, but for those that are outsized at any layer.

    `nodes` holds each row's node or `NO_NODE`, and covers all nodes. A node whose rows are all outsized keeps them,
    since a shape needs every node, and is named.
    """
    labelled = np.flatnonzero(nodes != NO_NODE)
    is_outsized = _outsized.outsized_rows(layers.norms(labelled)).any(axis=0)
    has_usual_rows = np.bincount(nodes[labelled[~is_outsized]], minlength=len(words)) > 0
    is_dropped = is_outsized & has_usual_rows[nodes[labelled]]
    kept = labelled[~is_dropped]

    rows_by_node = [kept[rows] for rows in _rows_by_node(nodes[kept])]
    means = np.empty((len(layers.numbers), len(words), layers.shape[-1]))
    for index in range(len(layers.numbers)):
        for node, rows in enumerate(layers.groups(index, rows_by_node)):
            means[index, node] = _mean(rows)

    dropped_by_node = np.bincount(nodes[labelled[is_dropped]], minlength=len(words))
    notices = [
        _outsized.dropped_notice(dropped_by_node, np.bincount(nodes[kept]), words),
        _kept_notice(~has_usual_rows, words),
    ]
    return NodeMeans(means, int(is_dropped.sum()), [notice for notice in notices if notice])


def _kept_notice(is_outsized: Bool[np.ndarray, " node"], words: Sequence[str]) -> str:
    named = [repr(words[node]) for node in np.flatnonzero(is_outsized).tolist()]
    if not named:
        return ""
    subject = "the node" if len(named) == 1 else "the nodes"
    return (
        f"Every row of {subject} {listed(named)} is outsized: over {_outsized.RATIO} "
        "times the median norm at some layer. A shape needs every node, so they are kept, and may decide the result."
    )


def _rows_by_node(nodes: Int[np.ndarray, " row"]) -> list[Int[np.ndarray, " member"]]:
    """The indices of each node's rows, given that each has one."""
    in_node_order = np.argsort(nodes, kind="stable")
    ends = np.cumsum(np.bincount(nodes))
    return np.split(in_node_order, ends[:-1])


def _mean(rows: Float[np.ndarray, "*batch row d"]) -> Float[np.ndarray, "*batch d"]:
    """It overwrites `rows`. Differences from one row stay accurate under a large common offset."""
    origin = rows[..., 0, :].copy()
    rows -= origin[..., None, :]
    return origin + rows.mean(axis=-2)


def _samples(
    activations: Any, labels: Shaped[np.ndarray, "prompt position"], has_prompts: bool
) -> Float[np.ndarray, "*batch sample d"]:
    """The activations with a row for each label, in the labels' order."""
    if has_names(activations):
        layers = read_layers(activations, labels.shape, f"{labels.size} labels")
        return np.stack([layers.rows(index) for index in range(len(layers.numbers))])
    samples = as_vectors(activations, "activations")
    if has_prompts and samples.shape[-3:-1] == labels.shape:
        return samples.reshape(*samples.shape[:-3], labels.size, samples.shape[-1])
    if samples.shape[-2:-1] != (labels.size,) or len(labels) > 1:
        n_rows = samples.shape[-2] if samples.ndim > 1 else 1
        given = list(labels.shape) if len(labels) > 1 else [labels.size]
        raise InputError(
            f"There are {n_rows} rows of activations, with shape {list(samples.shape)}, but the labels have shape "
            f"{given}. Give one label for each row. If the rows lie along another axis, swap the axes so that they "
            "come just before the dimensions."
        )
    return samples


def _nodes(labels: list[Any], n_classes: int | None, words: Sequence[str] | None) -> Int[np.ndarray, " sample"]:
    """Each label's node or `NO_NODE`. Every node must have a label."""
    if n_classes is not None:
        check_whole("n_classes", n_classes, least=1)
    if words is not None and n_classes not in (None, len(words)):
        raise InputError(f"There are {n_classes} classes but {len(words)} words.")
    largest = max((label for label in labels if isinstance(label, int)), default=0)
    n_nodes = len(words) if words is not None else n_classes or max(largest, 0) + 1
    if n_nodes > len(labels):
        raise InputError(f"There are {n_nodes:,} classes and only {len(labels):,} rows, so a class has no samples.")

    known = Nodes.called(range(n_nodes) if words is None else words)
    try:
        node = known.match([label for label in dict.fromkeys(labels) if not known.is_ignored(label)])
    except UnknownLabel as error:
        raise InputError(f"See the label {error.label!r} in row {labels.index(error.label)}: {error}") from None
    empty = sorted(set(range(n_nodes)) - set(node.values()))
    if empty:
        name = f"{empty[0]}" if words is None else f"{empty[0]} ({known.names[empty[0]]!r})"
        may_count_from_1 = empty == [0] and words is None and n_classes is None
        other_remedy = " If the labels count from 1, give `n_classes`." if may_count_from_1 else ""
        raise InputError(f"Class {name} has no samples, so its mean is unknown. Use a longer window.{other_remedy}")
    return np.array([node.get(label, NO_NODE) for label in labels])
