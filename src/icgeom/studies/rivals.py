"""Would vectors with no learning, mixed once with those of the words before them, do as well? (Arditi, 2026)"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icgeom._engine.tasks import averaged_words, generator
from icgeom._report.canvas import Canvas, Chart, Figures
from icgeom._report.layouts import draw_view
from icgeom.analysis import Measurements
from icgeom.analysis._estimates import UNIT_RANGE, Estimate, jackknife, number
from icgeom.analysis._measures import Grams, View, fit_in, gram_of
from icgeom.analysis._pooling import HALVES, Pool, pool_draws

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


def geometry_rivals(task: Measurements) -> dict[str, Rival]:
    entry, pool, n_nodes = task.entry, task.pool(), task.graph.n_nodes
    places = np.flatnonzero(averaged_words(entry.average, entry.length))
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


def _rival(task: Measurements, label: str, grams: Grams, model: Grams) -> Rival:
    each = grams[:, None, None]
    pool = Pool(each, np.stack([pool_draws(each[half::2]) for half in HALVES]), pool_draws(each), None)
    replicates = pool.replicates(_ONLY_LAYER)
    return Rival(
        label,
        View.of(pool.whole[0, 0], task.graph, task.components),
        jackknife(fit_in(task.graph, task.components)(replicates).mean(axis=1), UNIT_RANGE),
        jackknife(shared_variance(replicates, model).mean(axis=1), UNIT_RANGE),
    )


def numbers(task: Measurements) -> dict[str, Any]:
    rivals = task.once(geometry_rivals).items()
    return {
        "rivals": {name: {"procrustes_fit": each.fit, "share_explained": each.share_explained} for name, each in rivals}
    }


def figures(task: Measurements) -> Figures:
    return {"rivals": rivals_chart}


def rivals_chart(task: Measurements) -> Chart:
    rivals = task.once(geometry_rivals).values()
    canvas = Canvas(1, 1 + len(rivals), size=(260, 260), gap=(14, 0), left=16, right=16, top=45, bottom=30)
    draw_view(canvas, 0, 0, f"the model, layer {task.layer}", task.view(), task.words())
    for column, rival in enumerate(rivals, 1):
        title = f"{rival.label}: explains {number(rival.share_explained.value)}"
        draw_view(canvas, 0, column, title, rival.view, task.words())
    scores = "; ".join(f"{rival.label}: fit {rival.fit}, share explained {rival.share_explained}" for rival in rivals)
    caption = (
        "A mixed vector is a word's own plus the mean of the words before it in the same prompts. A share is the "
        f"R² between the rival's squared distances and the model's. Held out, the model fits {task.fit()}; {scores}."
    )
    return canvas.chart(f"{task.name} against rivals with no learning", caption)
