"""Would vectors that learn nothing draw the graph too? Each is mixed with the words before it (Arditi, 2026)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from icgeom.analysis import Estimate, Measurements, View, describe_layers
from icgeom.claims import UNIT_RANGE, number
from icgeom.plots import Canvas, Chart, draw_view
from icgeom.samplers import generator
from icgeom.studies.common import shares_words
from icgeom.studies.drawing import Figures
from icgeom.views import Grams

_RANDOM_WIDTH = 512
left_out = shares_words


@dataclass(frozen=True)
class Rival:
    label: str
    view: View
    fit: Estimate
    share_explained: Estimate


def mixed(
    vectors: Float[np.ndarray, "node d_model"], words: Int[np.ndarray, " step"], before: Int[np.ndarray, " step"]
) -> Float[np.ndarray, "node d_model"]:
    """Each word's vector plus the mean of its predecessors'."""
    counts = sparse.csr_array((np.ones(len(words)), (words, before)), shape=(len(vectors),) * 2)
    known = np.ma.masked_invalid(vectors)
    return vectors + counts @ known.filled(known.mean(axis=0).filled(0)) / np.maximum(counts.sum(axis=1), 1)[:, None]


def shared_variance(one: Grams, other: Grams) -> Float[np.ndarray, "*batch"]:
    """The squared correlation of two layouts' squared distances, or 0 where they correlate negatively."""
    rows, columns = np.triu_indices(one.shape[-1], 1)

    def standardised(grams: Grams) -> np.ndarray:
        squared = grams[..., rows, rows] + grams[..., columns, columns] - 2 * grams[..., rows, columns]
        squared = squared - squared.mean(axis=-1, keepdims=True)
        with np.errstate(invalid="ignore"):
            return squared / np.linalg.norm(squared, axis=-1, keepdims=True)

    return np.clip((standardised(one) * standardised(other)).sum(axis=-1), 0, 1) ** 2


def _steps(task: Measurements) -> list[list[Int[np.ndarray, "2 step"]]]:
    """For each sample and each half of the last window, its averaged words and the word before each."""
    by_prompt = [[prompt.nodes[own[own > 0] - [[0], [1]]] for own in prompt.averaged] for prompt in task.prompts()]
    samples = ([by_prompt[prompt] for prompt in sample] for sample in task.pool().prompts)
    return [[np.hstack(half) for half in zip(*sample, strict=True)] for sample in samples]


def geometry_rivals(task: Measurements) -> dict[str, Rival]:
    entry, pool, steps = task.entry, task.pool(), _steps(task)
    layer = f"layer {entry.layers[0]}"

    @lru_cache(maxsize=1)
    def first(draw: int) -> Float[np.ndarray, "half node d_model"]:
        return task.means("task", draw if pool.over_draws else range(pool.n_samples), entry.layers[0], halves=True)

    def random(draw: int) -> Float[np.ndarray, "half node d_model"]:
        vectors = generator(entry.seed, "rival", draw).normal(size=(task.graph.n_nodes, _RANDOM_WIDTH))
        return np.stack([vectors] * len(steps[0]))

    def rival(label: str, vectors: Callable[[int], np.ndarray], is_mixed: bool) -> Rival:
        def means(sample: int) -> Float[np.ndarray, "half node d_model"]:
            own = vectors(sample if pool.over_draws else 0)
            return (
                np.stack([mixed(half, *each) for half, each in zip(own, steps[sample], strict=True)])
                if is_mixed
                else own
            )

        own = task.main.pooled().with_means(means)
        batches = zip(own.replicate_grams(), task.main.pooled().replicate_grams(), strict=True)
        shared = np.concatenate([shared_variance(grams, model) for grams, model in batches])
        return Rival(label, own.view, own.fit, Estimate.jackknife(shared, UNIT_RANGE))

    return {
        "first_layer": rival(f"{layer} as it is", first, False),
        "first_layer_mixed": rival(f"{layer}, mixed", first, True),
        "random_mixed": rival("random vectors, mixed", random, True),
    }


def numbers(task: Measurements) -> dict[str, Any]:
    rivals = task.once(geometry_rivals).items()
    return {
        "rivals": {name: {"procrustes_fit": each.fit, "share_explained": each.share_explained} for name, each in rivals}
    }


def findings(task: Measurements) -> Iterator[str]:
    rival = task.once(geometry_rivals)["random_mixed"]
    yield (
        f"Give each word of {task.title} a random vector, and add the mean vector of the words that come just before "
        f"it. That picture has a fit of {rival.fit}, where the model's has {number(task.main.pooled().fit.value)}."
    )


def figures(task: Measurements) -> Figures:
    return {"rivals": rivals_chart}


def rivals_chart(task: Measurements) -> Chart:
    rivals = task.once(geometry_rivals).values()
    canvas = Canvas(1, 1 + len(rivals), size=(260, 260), gap=(14, 0), left=16, right=16, top=45, bottom=30)
    draw_view(canvas, 0, 0, "the model", task.main.pooled().view, task.main.words)
    for column, rival in enumerate(rivals, 1):
        title = f"{rival.label}: R² {number(rival.share_explained.value)}"
        draw_view(canvas, 0, column, title, rival.view, task.main.words)
    scores = "; ".join(f"{rival.label}: fit {rival.fit}, R² {rival.share_explained}" for rival in rivals)
    caption = (
        "A mixed vector is a word's own plus the mean of those just before it in the same prompts. R² says how well "
        f"its squared distances between words predict the model's, from 0 to 1. "
        f"The model: fit {task.main.pooled().fit}; {scores}. "
        f"The model's picture is taken {describe_layers(task)}."
    )
    return canvas.chart(f"The model beside vectors that learn nothing, on {task.title}", caption)
