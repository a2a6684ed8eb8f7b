"""Would vectors with no learning do as well? Each is mixed once with those of the words before it (Arditi, 2026)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from icgeom._engine.tasks import averaged_words, generator
from icgeom._engine.tasks.lengths import halves_of
from icgeom._report.canvas import Canvas, Chart, Figures
from icgeom._report.layouts import draw_view
from icgeom.analysis import Measurements
from icgeom.analysis._estimates import UNIT_RANGE, Estimate, jackknife, number
from icgeom.analysis._measures import Grams, View, squared_between
from icgeom.analysis._pooling import ACROSS_HALVES, FIRST_FORMAT_DRAWS, Totals, stored_totals

_RANDOM_WIDTH = 512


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
        squared = squared_between(grams, rows, columns)
        squared = squared - squared.mean(axis=-1, keepdims=True)
        with np.errstate(invalid="ignore"):
            return squared / np.linalg.norm(squared, axis=-1, keepdims=True)

    return np.clip((standardised(one) * standardised(other)).sum(axis=-1), 0, 1) ** 2


def _steps(task: Measurements, sample: int) -> list[Int[np.ndarray, "2 step"]]:
    """For each half of the last window, the sample's averaged words and the word before each."""
    entry, (start, end) = task.entry, task.conditions["task"].windows[-1]
    halves = halves_of(start, end) if entry.halves else [(start, end)]
    steps: list[list[np.ndarray]] = [[] for _ in halves]
    for padded in task.behaviour().nodes[list(task.pool().prompts[sample])]:
        nodes = padded[padded >= 0]
        places = np.flatnonzero(averaged_words(entry.average, len(nodes)))
        from_the_end = places + end - len(nodes)  # A shorter prompt's window ends where it does.
        for found, (first, last) in zip(steps, halves, strict=True):
            own = places[(places >= 1) & (first <= from_the_end) & (from_the_end < last)]
            found.append(np.stack([nodes[own], nodes[own - 1]]))
    return [np.hstack(each) for each in steps]


def geometry_rivals(task: Measurements) -> dict[str, Rival]:
    entry, pool, n_nodes = task.entry, task.pool(), task.graph.n_nodes
    n_halves, layer = 1 + entry.halves, f"layer {entry.layers[0]}"

    @lru_cache(maxsize=1)
    def of_draw(draw: int) -> Float[np.ndarray, "half node d_model"]:
        prompts = pool.prompts[draw] if pool.over_draws else np.concatenate(pool.prompts)
        units = [task.conditions["task"].units[prompt] for prompt in prompts]
        return stored_totals(task.folder, units, -1, slice(1)).means[0]

    def first(sample: int) -> Float[np.ndarray, "half node d_model"]:
        return of_draw(sample if pool.over_draws else 0)

    def random(sample: int) -> Float[np.ndarray, "half node d_model"]:
        rng = generator(entry.seed, "rival", sample if pool.over_draws else 0)
        return np.stack([rng.normal(size=(n_nodes, _RANDOM_WIDTH))] * n_halves)

    def rival(label: str, vectors: Callable[[int], np.ndarray], is_mixed: bool) -> Rival:
        def totals(sample: int, *_: object) -> Totals:
            means = vectors(sample)
            if is_mixed:
                means = np.stack(
                    [mixed(half, *steps) for half, steps in zip(means, task.once(_steps, sample), strict=True)]
                )
            return Totals(means[None], np.ones((n_halves, n_nodes), dtype=int))

        own = replace(pool, totals=totals, rule=ACROSS_HALVES if entry.halves else FIRST_FORMAT_DRAWS)
        layers, fits, shared = task.held_out_layers(), [], []
        for grams, model in zip(own.replicates(-1, layers), task._replicates("task"), strict=True):
            fits.append(View.of(grams, task.graph, task.components).fit)
            shared.append(shared_variance(grams, model))
        fit, explained = (jackknife(np.concatenate(each).mean(axis=1), UNIT_RANGE) for each in (fits, shared))
        return Rival(label, View.of(own.grams(-1, layers)[0], task.graph, task.components), fit, explained)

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
        f"On {task.name}, random vectors that are mixed with the words before them have a fit of {rival.fit}, "
        f"where the model's is {number(task.fit().value)}."
    )


def figures(task: Measurements) -> Figures:
    return {"rivals": rivals_chart}


def rivals_chart(task: Measurements) -> Chart:
    rivals = task.once(geometry_rivals).values()
    canvas = Canvas(1, 1 + len(rivals), size=(260, 260), gap=(14, 0), left=16, right=16, top=45, bottom=30)
    draw_view(canvas, 0, 0, "the model", task.view(), task.words())
    for column, rival in enumerate(rivals, 1):
        title = f"{rival.label}: explains {number(rival.share_explained.value)}"
        draw_view(canvas, 0, column, title, rival.view, task.words())
    scores = "; ".join(f"{rival.label}: fit {rival.fit}, share explained {rival.share_explained}" for rival in rivals)
    caption = (
        "A mixed vector is a word's own plus the mean of the words before it in the same prompts. A share is the "
        f"R² between the rival's squared distances and the model's. Held out, the model fits {task.fit()}; {scores}."
    )
    return canvas.chart(f"{task.name} against rivals with no learning", caption)
