"""Each part's credit for the gain. The parts are the embedding, the heads and the MLPs, which add up to the stream.

Let A and B be the stream's centred word means in the two halves, A꜀ and B꜀ those of one part, and Q the projector onto
the graph's shape less its chance share. Then (⟨A꜀, QB⟩ + ⟨B꜀, QA⟩) / (2⟨A, B⟩) adds up over the parts to the share less
chance. A part's credit is this number in the task, less that in the shuffled control.

That is linear in a part's sums. So the model is given a direction for each sum, and gives back only a number for each.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from einops import rearrange
from jaxtyping import Bool, Float
from scipy.linalg import orth

from icgeom.analysis import Measurements, WindowChoice
from icgeom.graphs import Graph
from icgeom.model import Recording, Request
from icgeom.studies import Lab

Halves = Float[np.ndarray, "half node d_model"]


def judged_window(task: Measurements) -> WindowChoice:
    """In a walk, a head that only copies the word before draws the graph too. So there it is context alone."""
    if task[task.judged].has_context_alone and not task.entry.in_pairs:
        return "context_alone"
    return "last"


def sample_of(task: Measurements, index: int) -> int:
    """The sample that holds a prompt. One that repeats another is in none, and is never scored."""
    for sample, prompts in enumerate(task.pool(task.judged).prompts):
        if index in prompts:
            return sample
    return 0


def _task_and_control(task: Measurements) -> tuple[str, str]:
    return task.judged, task[task.judged].control.name


# What is recorded


def record_parts(lab: Lab) -> None:
    """Run the task's prompts and their controls again, and read each part's sums along their directions."""
    for condition in _task_and_control(lab.measurements):
        lab.record(f"parts of {condition}", _parts_requests(lab, condition))


def recorded_parts(task: Measurements, condition: str) -> list[Recording]:
    """For each prompt of `condition`, what `record_parts` stored."""
    return task.recorded(f"parts of {condition}")


def _parts_requests(lab: Lab, name: str) -> Iterator[Request]:
    task = lab.measurements
    condition = lab.task.conditions[name]
    # A cut has a sum for each word, and a node may have several.
    node_of_word = np.eye(task.n_words) if task.emissions is None else task.emissions.T

    for index in range(condition.prompts):
        plain = lab.request(condition, index)
        sample = sample_of(task, index)
        # In the order of `Recording.parts`: the last window's two halves, and then the cuts.
        directions = list(_directions(task, name, sample, "last"))
        if plain.cuts:
            at_cuts = _directions(task, name, sample, "context_alone")
            for cut, by_node in zip(plain.cuts, at_cuts, strict=True):
                directions.append(node_of_word @ by_node / cut.counts[:, None])
        one_for_each_sum = np.concatenate(directions)[:, None]
        yield replace(plain, windows=plain.windows[-2:], layers=(), candidates=np.arange(0), parts=one_for_each_sum)


def _directions(task: Measurements, condition: str, sample: int, window: WindowChoice) -> Halves:
    """A part's sums along these, added up and averaged over the sample's prompts, give its share less chance."""
    directions = np.zeros((2, task.graph.n_nodes, task.model.d_model))
    shares = task.shares(task.judged, window)
    if not np.isfinite(shares.gains[sample]):
        return directions

    layer = shares.layers[sample]
    totals = {}
    for name in _task_and_control(task):
        pool = task.pool(name)
        totals[name] = pool.totals(pool.prompts[sample], window, slice(layer, layer + 1))
    # The nodes that the gain is taken on: those that both halves of both conditions have.
    kept = np.all([each.counts for each in totals.values()], axis=(0, 1))

    own = totals[condition]
    for_means = _directions_for_means(own.means[0], task[condition].graph, kept)
    n_prompts = len(task.pool(condition).prompts[sample])
    directions[:, kept] = for_means * n_prompts / own.counts[:, kept, None]
    return directions


def _directions_for_means(
    means: Halves, graph: Graph, kept: Bool[np.ndarray, " node"]
) -> Float[np.ndarray, "half kept d_model"]:
    """QB and QA, over 2⟨A, B⟩."""
    n_kept = kept.sum()
    centring = np.eye(n_kept) - 1 / n_kept
    shape = orth(centring @ graph.shape_basis[kept], rcond=1e-8)
    chance_share = shape.shape[1] / (n_kept - 1)
    beyond_chance = shape @ shape.T - chance_share * centring

    first, second = centring @ means[:, kept]
    common_variance = np.sum(first * second)
    return beyond_chance @ np.stack([second, first]) / (2 * common_variance)


# The credits


@dataclass(frozen=True)
class Credits:
    """Each sample's credits, which add up to its gain. They are NaN where it has none.

    Attributes:
        by_part: In the order of `Recording.parts`: the embedding, and then each layer's heads and its MLP.
        n_layers: How many layers the model has.
    """

    by_part: Float[np.ndarray, "sample part"]
    n_layers: int

    @property
    def by_layer(self) -> Float[np.ndarray, "sample layer heads_then_mlp"]:
        return rearrange(self.by_part[:, 1:], "sample (layer part) -> sample layer part", layer=self.n_layers)

    @property
    def heads(self) -> Float[np.ndarray, "sample layer head"]:
        return self.by_layer[..., :-1]

    @property
    def mlps(self) -> Float[np.ndarray, "sample layer"]:
        return self.by_layer[..., -1]


def credits_of(task: Measurements, window: WindowChoice) -> Credits:
    """For the gain in `window`, each sample's at its held-out layer."""
    taught, control = _task_and_control(task)
    gained = _along_directions(task, taught) - _along_directions(task, control)
    within_prompt, at_cuts = np.split(gained, [2 * task.graph.n_nodes], axis=1)
    in_window = at_cuts if window == "context_alone" else within_prompt
    by_part = task.pool(taught).by_sample(in_window.sum(axis=(1, 3)))

    shares = task.shares(taught, window)
    parts_per_layer = (by_part.shape[1] - 1) // task.model.n_layers
    for sample, layer in enumerate(np.take(task.entry.layers, shares.layers)):
        # The stream at that layer holds nothing of later ones.
        first_later_part = 1 + (layer + 1) * parts_per_layer
        by_part[sample, first_later_part:] = 0
    by_part[np.isnan(shares.gains)] = np.nan
    return Credits(by_part, task.model.n_layers)


def judged_credits(task: Measurements) -> Credits:
    """The credits by which heads are ranked."""
    return task.once(credits_of, judged_window(task))


def _along_directions(task: Measurements, condition: str) -> Float[np.ndarray, "prompt sum part direction"]:
    return np.array([recording.parts for recording in recorded_parts(task, condition)], dtype=float)
