"""New text after a prompt and after its shuffled control, such as fresh stretches of the task's own process.

Whatever depends only on the last few words is the same after both, so a difference is what the prompt taught.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import rel_entr, softmax

from icgeom.analysis import Condition, Measurements, Task
from icgeom.model import Cut, Probe, Request
from icgeom.studies.common import shares_words

if TYPE_CHECKING:
    from icgeom.studies import Lab

Ids = tuple[int, ...]
# Each list of probes is a cut, which gives a row of activations for each.
Cuts = Sequence[Sequence[Ids]]
Chances = Float[np.ndarray, "scored word"]

# The words of a stretch. The first few are not scored: they tell the filter, and the model, where the process is.
LENGTH = 24
SETTLING = 8

_STRETCHES_FOR_LEARNING = 10
_STRETCHES_FOR_BELIEFS = 40
_LAYERS_FOR_BELIEFS = 4
# With more of the possible steps in a graph, accuracy is near 1 whatever is learnt.
_DENSE = 0.9
# Keeps the logarithm of a prediction finite.
_LEAST_CHANCE = 1e-38


# Requests for any new text


def after_text(
    task: Task,
    ids: ArrayLike,
    cuts: Cuts,
    layers: Sequence[int],
    candidates: Sequence[Ids] = (),
    edits: Iterable[Any] = (),
) -> Request:
    """A request to read each probe of the `cuts` after the tokens `ids`."""
    end = np.size(ids)
    made = [Cut(end, map(Probe, probes), labels=range(len(probes))) for probes in cuts]
    return Request(ids, candidates=candidates, layers=layers, edits=edits, site=task.options.site, cuts=made)


def after_prompt(task: Task, condition: Condition, index: int, cuts: Cuts, layers: Sequence[int]) -> Request:
    """A request to read each probe of the `cuts` after prompt `index` of `condition`.

    The prompt ends on a whole pair, and loses as many words as the probes need of the model's context.
    """
    prompt = task.prompt(condition, index)
    longest_probe = max(len(probe) for probes in cuts for probe in probes)
    longest_word = max(map(len, prompt.word_ids))
    ends = prompt.positions[1::2] if task.options.in_pairs else prompt.positions
    leaves_room = ends + longest_probe + longest_word < task.model.context
    last_token = ends[leaves_room].max(initial=0)
    ids = prompt.ids[: last_token + 1]
    return after_text(task, ids, cuts, layers, candidates=prompt.word_ids, edits=condition.edits(index))


# Fresh stretches of the task's own process


def _n_stretches(task: Task) -> int:
    """How many follow each prompt. None do where accuracy can tell whether the model learns."""
    if shares_words(task):
        return _STRETCHES_FOR_BELIEFS
    if task.emissions is not None:
        return _STRETCHES_FOR_LEARNING
    n_nodes = task.graph.n_nodes
    is_dense = np.count_nonzero(task.graph.weights) > _DENSE * n_nodes * (n_nodes - 1)
    return _STRETCHES_FOR_LEARNING if is_dense and task.options.sequences is None else 0


def _stretch_layers(task: Task) -> Sequence[int]:
    """Only beliefs need activations. They keep a row for each word, so by default they get few layers."""
    if not shares_words(task):
        return []
    if task.options.layers:
        return task.layers
    spacing = ceil(len(task.layers) / _LAYERS_FOR_BELIEFS)
    return sorted(task.layers[::-spacing])


def extra_work(task: Task) -> Iterator[tuple[int, int, int]]:
    n_stretches = _n_stretches(task)
    if not n_stretches:
        return
    n_prompts = 2 * task.conditions["task"].prompts  # With the control.
    rows_per_prompt = n_stretches * (LENGTH - SETTLING) * len(_stretch_layers(task))
    rows_per_window = 2 * len(task.layers) * task.graph.n_nodes
    n_windows = n_prompts * (rows_per_prompt // rows_per_window)
    n_probes = n_prompts * n_stretches * LENGTH
    yield n_prompts, n_windows, n_probes


def interventions(lab: "Lab") -> None:
    """Read the same stretches after each prompt and after its shuffled control."""
    task = lab.task
    n_stretches = _n_stretches(task)
    if not n_stretches or lab.measurements.main.entry.rule is None:
        return
    layers = _stretch_layers(task)
    scored = range(SETTLING, LENGTH, 2 if task.options.in_pairs else 1)

    words = [_draw_stretches(task, index, n_stretches) for index in range(task.conditions["task"].prompts)]
    cuts = [_stretch_cuts(task, index, stretches, scored) for index, stretches in enumerate(words)]
    for name in ("task", "control"):
        condition = task.conditions[name]
        requests = (after_prompt(task, condition, index, own, layers) for index, own in enumerate(cuts))
        lab.record(f"stretches {name}", requests)
    lab.note("stretches", {"words": words, "scored": list(scored), "layers": layers})


def _draw_stretches(task: Task, index: int, count: int) -> list[list[int]]:
    """The words of `count` stretches for prompt `index`."""
    stretches = []
    for stretch in range(count):
        purpose = ("stretch", index, stretch)
        _, words = task.sample(task.conditions["task"], index, LENGTH, *purpose)
        stretches.append(words.tolist())
    return stretches


def _stretch_cuts(task: Task, index: int, stretches: list[list[int]], scored: range) -> Cuts:
    """A probe for each of the `scored` places of each stretch."""
    prompt = task.prompt(task.conditions["task"], index)
    start = 2  # As a pair does, a stretch begins at an even place.
    probes = []
    for words in stretches:
        for place in scored:
            probes.append(task.joint(start) + task.continuation(prompt, start, words[: place + 1]))

    # A word is read at its own last token, and the next is predicted after any text between them.
    between = task.joint(1)
    if not between:
        return [probes]
    return [probes, [probe + between for probe in probes]]


# How well they are predicted


def stretch_words(task: Measurements) -> Int[np.ndarray, "prompt stretch place"]:
    """The words of the stretches that were recorded."""
    return np.array(task.notes["stretches"]["words"])


def next_chances(task: Measurements) -> Float[np.ndarray, "prompt scored word"]:
    """The truth at the scored places of all of each prompt's stretches, as the probes follow each other."""
    rule = task.main.entry.rule
    assert rule is not None
    scored = task.notes["stretches"]["scored"]
    by_prompt = []
    for stretches in stretch_words(task):
        by_stretch = [rule.next_chances(task.graph, words, task.emissions)[scored] for words in stretches]
        by_prompt.append(np.concatenate(by_stretch))
    return np.array(by_prompt)


def divergence(truth: Chances, predicted: Chances, power: float = 1) -> float:
    """The mean KL(truth ‖ predicted) in nats, with each prediction raised to a power and made to add up to 1."""
    logarithms = np.log(predicted.astype(float).clip(_LEAST_CHANCE))
    tempered = softmax(power * logarithms, axis=-1)
    return rel_entr(truth, tempered).sum(axis=-1).mean()


def tempered_divergence(truth: Chances, predicted: Chances) -> float:
    """The least divergence at any power from 0 (a uniform guess) to 1. Merely being less confident cannot lower it."""
    best = minimize_scalar(lambda power: divergence(truth, predicted, power), bounds=(0, 1))
    return best.fun
