"""Geometry with no learning: vectors mixed once with those of the words before them (Arditi, 2026)."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from icgeom._analysis.estimates import UNIT_RANGE, Estimate, jackknife
from icgeom._analysis.measures import Grams, View, fit_in, gram_of
from icgeom._analysis.pooling import HALVES, Pool, pool_draws
from icgeom._analysis.task import TaskResult
from icgeom._tasks import averaged_words, generator

_RANDOM_WIDTH = 512
_ONLY_LAYER = np.zeros(2, dtype=int)


@dataclass(frozen=True)
class Rival:
    label: str
    view: View
    fit: Estimate
    share_explained: Estimate


def predecessor_counts(
    nodes: Int[np.ndarray, " word"], places: Int[np.ndarray, " averaged"], n_nodes: int
) -> Float[np.ndarray, "node before"]:
    counts = np.zeros((n_nodes, n_nodes))
    np.add.at(counts, (nodes[places], nodes[places - 1]), 1)
    return counts


def mixed(grams: Grams, counts: Float[np.ndarray, "*batch node before"]) -> Grams:
    """The Gram matrix after adding to each word's vector the mean of its predecessors'."""
    n_nodes = counts.shape[-1]
    mixing = np.eye(n_nodes) + counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    mixing = mixing - mixing.mean(axis=-2, keepdims=True)
    return mixing @ grams @ mixing.swapaxes(-2, -1)


def shared_variance(one: Grams, other: Grams) -> Float[np.ndarray, "*batch"]:
    """The squared correlation of two layouts' squared distances, or 0 where they correlate negatively."""
    rows, columns = np.triu_indices(one.shape[-1], 1)

    def standardised(grams: Grams) -> np.ndarray:
        squared = grams[..., rows, rows] + grams[..., columns, columns] - 2 * grams[..., rows, columns]
        squared = squared - squared.mean(axis=-1, keepdims=True)
        with np.errstate(invalid="ignore"):
            return squared / np.linalg.norm(squared, axis=-1, keepdims=True)

    return np.clip((standardised(one) * standardised(other)).sum(axis=-1), 0, 1) ** 2


def geometry_rivals(task: TaskResult) -> dict[str, Rival]:
    entry, pool, n_nodes = task.entry, task.pool(), task.graph.n_nodes
    places = np.flatnonzero(averaged_words(entry.sampler, entry.average, entry.length))
    places = places[places >= max(1, entry.conditions["task"].windows[-1][0])]
    by_prompt = np.stack([predecessor_counts(nodes, places, n_nodes) for nodes in task.behaviour().nodes])
    counts = np.stack([by_prompt[sample :: pool.n_samples].sum(axis=0) for sample in range(pool.n_samples)])

    draws = range(pool.n_samples) if pool.over_draws else [0] * pool.n_samples
    vectors = [generator(entry.seed, "rival", draw).normal(size=(n_nodes, _RANDOM_WIDTH)) for draw in draws]
    first = pool.each[:, -1, 0] if pool.over_draws else np.repeat(pool.whole[-1, :1], pool.n_samples, axis=0)
    layer = f"layer {entry.layers[0]}"
    rivals = {
        "first_layer": (f"{layer} as it is", first),
        "first_layer_mixed": (f"{layer}, mixed", mixed(first, counts)),
        "random_mixed": ("random vectors, mixed", mixed(gram_of(np.stack(vectors)), counts)),
    }
    model = pool.replicates(task.held_out_layers())
    return {name: _rival(task, label, grams, model) for name, (label, grams) in rivals.items()}


def _rival(task: TaskResult, label: str, grams: Grams, model: Grams) -> Rival:
    each = grams[:, None, None]
    pool = Pool(each, np.stack([pool_draws(each[half::2]) for half in HALVES]), pool_draws(each), None)
    replicates = pool.replicates(_ONLY_LAYER)
    return Rival(
        label,
        View.of(pool.whole[0, 0], task.graph, task.components),
        jackknife(fit_in(task.graph, task.components)(replicates).mean(axis=1), UNIT_RANGE),
        jackknife(shared_variance(replicates, model).mean(axis=1), UNIT_RANGE),
    )
