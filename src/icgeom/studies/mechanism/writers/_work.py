"""Each part's credit for the gain, and its test: silence the heads that have most, and as many others."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.linalg import orth

from icgeom.analysis import Measurements, Task
from icgeom.samplers import generator
from icgeom.studies import Lab
from icgeom.studies.mechanism.heads import top_heads


def windows_of(task: Measurements) -> list[Any]:
    return ["last", "context_alone"] if task.conditions[task.judged].has_context_alone else ["last"]


def judged_window(task: Measurements) -> Any:
    """In a walk, a head that only copies the word before draws the graph too. So there it is context alone."""
    return "last" if task.entry.in_pairs else windows_of(task)[-1]


def _sample_of(task: Measurements, index: int) -> int:
    """A prompt that repeats another is in no sample, and is never scored."""
    return next((sample for sample, prompts in enumerate(task.pool(task.judged).prompts) if index in prompts), 0)


def _directions(task: Measurements, condition: str, sample: int, window: Any) -> Float[np.ndarray, "half node d"]:
    """A part's sums along these, added up and averaged over the sample's prompts, give its share less chance."""
    shares, directions = task.shares(task.judged, window), np.zeros((2, task.graph.n_nodes, task.model.d_model))
    if np.isfinite(shares.gains[sample]):
        layer, both = shares.layers[sample], (task.judged, task[task.judged].control.name)
        totals = {
            name: task.pool(name).totals(task.pool(name).prompts[sample], window, slice(layer, layer + 1))
            for name in both
        }
        kept = np.all([each.counts for each in totals.values()], axis=(0, 1))  # The nodes that the gain is taken on.
        centring = np.eye(kept.sum()) - 1 / kept.sum()
        basis = orth(centring @ task[condition].graph.shape_basis[kept], rcond=1e-8)
        beyond_chance = basis @ basis.T - basis.shape[1] / (kept.sum() - 1) * centring
        first, second = centring @ totals[condition].means[0][:, kept]
        of_means = beyond_chance @ np.stack([second, first]) / (2 * np.sum(first * second))
        n_prompts = len(task.pool(condition).prompts[sample])
        directions[:, kept] = of_means * n_prompts / totals[condition].counts[:, kept, None]
    return directions


def parts_requests(lab: Lab, name: str) -> Iterator[Any]:
    """Credit is linear in a part's sums, so the model need give only one number for each."""
    task, condition = lab.measurements, lab.task.conditions[name]
    # A cut has a sum for each word, and a node may have several.
    by_word = np.eye(task.n_words) if task.emissions is None else task.emissions.T
    for index in range(condition.prompts):
        plain = lab.request(condition, index)
        as_read, *crossed = (_directions(task, name, _sample_of(task, index), each) for each in windows_of(task))
        at_cuts = [by_word @ crossed[0][half] / cut.counts[:, None] for half, cut in enumerate(plain.cuts)]
        parts = np.concatenate([*as_read, *at_cuts])[:, None]
        yield replace(plain, windows=plain.windows[-2:], layers=(), candidates=np.arange(0), parts=parts)


def credits_of(task: Measurements, window: Any) -> Float[np.ndarray, "sample part"]:
    """In the order of `Recording.parts`. They add up to each sample's gain, and are NaN where it has none."""
    shares, both = task.shares(task.judged, window), (task.judged, task[task.judged].control.name)
    own, control = (np.array([each.parts for each in task.recorded(f"parts of {name}")], float) for name in both)
    as_read, at_cuts = np.split(own - control, [2 * task.graph.n_nodes], axis=1)
    credit = task[task.judged].pool.by_sample((at_cuts if window == "context_alone" else as_read).sum(axis=(1, 3)))
    in_a_layer = (credit.shape[1] - 1) // task.model.n_layers
    for sample, layer in enumerate(np.take(task.entry.layers, shares.layers)):
        credit[sample, 1 + (layer + 1) * in_a_layer :] = 0  # The stream at that layer holds nothing of later ones.
    return np.where(np.isnan(shares.gains)[:, None], np.nan, credit)


def block_credits(task: Measurements) -> Float[np.ndarray, "sample layer head_then_mlp"]:
    credit = task.once(credits_of, judged_window(task))
    return credit[:, 1:].reshape(len(credit), task.model.n_layers, -1)


def silenced_counts(task: Task) -> list[int]:
    """The last, 5% of the heads, decides the claim."""
    return sorted({max(1, task.model.n_layers * task.model.n_heads // one_in) for one_in in (80, 40, 20)})


def record_silenced(lab: Lab) -> None:
    from icgeom import causal

    task, counts = lab.measurements, silenced_counts(lab.task)
    credit, intact = block_credits(task)[..., :-1], task.recorded(f"parts of {task.judged}")

    def edits(count: int, are_writers: bool, index: int) -> tuple:
        # Earlier samples choose, as they choose layers. The first has none before it, so the rest choose for it.
        sample = _sample_of(task, index)
        heads: Any = top_heads(np.nansum(credit[:sample] if sample else credit[1:], axis=0), count)
        if not are_writers:
            heads = as_many_others(heads, credit.shape[1:], generator(lab.task.seed, "other heads", sample))
        return (causal.ablate_heads(heads, means=intact[index].head_means),)

    own = lab.task.conditions[task.judged]
    variant = replace(
        own, windows=own.windows[-1:], role="variant", label="", crossed=judged_window(task) == "context_alone"
    )
    lab.add({f"writers-{count}": replace(variant, edits=partial(edits, count, True)) for count in counts})
    lab.add({"other-heads": replace(variant, edits=partial(edits, counts[-1], False))})
    lab.note("writers", counts)


def as_many_others(heads: list[Any], shape: tuple[int, ...], rng: np.random.Generator) -> list[Any]:
    """From the same layers. Where a layer has too few left, from the nearest, and of two the earlier."""
    free, others = [head for head in np.ndindex(shape) if head not in heads], []
    rng.shuffle(free)
    for layer, _ in heads:
        others.append(min(free, key=lambda head: (abs(head[0] - layer), head[0])))
        free.remove(others[-1])
    return others
