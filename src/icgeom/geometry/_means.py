"""From labelled activations to one point per node."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icgeom._arrays import as_rows, to_numpy
from icgeom._errors import InputError, check_whole, did_you_mean


def class_means(
    activations: Float[Any, "*batch sample d"],
    labels: Any,
    n_classes: int | None = None,
    *,
    words: Sequence[str] | None = None,
) -> Float[np.ndarray, "*batch n d"]:
    """The mean activation of each class, in node order.

    Args:
        activations: [..., sample, d].
        labels: [sample]. Each sample's node, as a number from 0 or as a word.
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
    samples = as_rows(activations, "activations")
    names = None if words is None else [str(word) for word in words]
    nodes = _as_nodes(labels, names, samples.shape[-2])
    if n_classes is None:
        n_classes = len(names) if names else int(nodes.max()) + 1
    check_whole("n_classes", n_classes, least=1)
    if names is not None and len(names) != n_classes:
        raise InputError(f"There are {n_classes} classes but {len(names)} words.")
    if (outside := (nodes < 0) | (nodes >= n_classes)).any():
        row = int(np.argmax(outside))
        raise InputError(f"The label {nodes[row]} in row {row} is not a class from 0 to {n_classes - 1}.")
    present, counts = np.unique(nodes, return_counts=True)
    if len(present) < n_classes:
        empty = int(np.setdiff1d(np.arange(len(present) + 1), present)[0])
        name = f"{empty} ({names[empty]!r})" if names else empty
        raise InputError(f"Class {name} has no samples, so its mean is unknown. Use a longer window.")
    # Sums of differences from one sample stay accurate under a large common offset.
    origin = samples[..., :1, :]
    by_class = samples[..., np.argsort(nodes, kind="stable"), :]
    by_class -= origin
    return origin + np.add.reduceat(by_class, np.cumsum(counts) - counts, axis=-2) / counts[:, None]


def _as_nodes(labels: Any, words: list[str] | None, n_samples: int) -> Int[np.ndarray, " sample"]:
    array = np.asarray(to_numpy(labels), dtype=object)
    if array.shape != (n_samples,):
        raise InputError(
            f"There are {n_samples} rows of activations, but the labels have shape {list(array.shape)}. "
            "Give one label for each row."
        )
    if all(isinstance(label, str) for label in array):
        return _look_up(array.tolist(), words)
    for row, label in enumerate(array):
        if not isinstance(label, Real) or not float(label).is_integer():
            raise InputError(f"Labels must be all whole numbers or all words, but row {row} has {label!r}.")
    return array.astype(np.int64)


def _look_up(labels: list[str], words: list[str] | None) -> Int[np.ndarray, " sample"]:
    if not words:
        raise InputError("The labels are words, so `words` must list the word of each node, in node order.")
    node = {word: index for index, word in enumerate(words)}
    if repeated := [word for index, word in enumerate(words) if node[word] != index]:
        raise InputError(f"The word {repeated[0]!r} is given for more than one node.")
    for row, label in enumerate(labels):
        if label not in node:
            raise InputError(f"The label {label!r} in row {row} names no node. {did_you_mean(label, words)}")
    return np.array([node[label] for label in labels])
