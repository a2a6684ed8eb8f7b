"""New text after a prompt and after its shuffled control, such as fresh stretches of the task's own process.

Whatever depends only on the last few words is the same after both, so a difference is what the prompt taught.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize_scalar
from scipy.special import rel_entr, softmax

from icgeom.analysis import Condition, Measurements, Task
from icgeom.studies.common import shares_words

# Each list of probes is a cut, which gives a row of activations for each.
Cuts = Sequence[Sequence[tuple[int, ...]]]
# The first words of a stretch are not scored. They tell the filter, and the model, where the process is.
LENGTH, SETTLING = 24, 8
# With more of the possible steps in a graph, accuracy is near 1 whatever is learnt.
_DENSE = 0.9
# Keeps the logarithm of a prediction finite.
_LEAST_CHANCE = 1e-38
Chances = Float[np.ndarray, "scored word"]


def after_text(task: Task, ids: Any, cuts: Cuts, layers: Sequence[int], candidates: Any = (), edits: Any = ()) -> Any:
    from icgeom.model import Cut, Probe, Request

    made = [Cut(len(ids), map(Probe, probes), range(len(probes))) for probes in cuts]
    return Request(ids, [], [], 1, [], candidates, layers, edits, site=task.options.site, cuts=made)


def after_prompt(task: Task, condition: Condition, index: int, cuts: Cuts, layers: Sequence[int]) -> Any:
    """The prompt ends on a whole pair, and loses as many words as the probes need of the model's context."""
    prompt = task.prompt(condition, index)
    needed = max(len(probe) for probes in cuts for probe in probes) + max(map(len, prompt.word_ids))
    ends = prompt.positions[1::2] if task.options.in_pairs else prompt.positions
    ids = prompt.ids[: ends[ends + needed < task.model.context].max(initial=0) + 1]
    return after_text(task, ids, cuts, layers, prompt.word_ids, condition.edits(index))


def _plan(task: Task) -> tuple[int, Sequence[int]]:
    """How many stretches, and which layers. Only beliefs need activations, and they keep a row for each word."""
    n_nodes = task.graph.n_nodes
    if shares_words(task):
        return 40, task.layers if task.options.layers else sorted(task.layers[:: -len(task.layers) // 4])
    is_dense = np.count_nonzero(task.graph.weights) > _DENSE * n_nodes * (n_nodes - 1)
    return 10 if task.emissions is not None or (is_dense and task.options.sequences is None) else 0, []


def extra_work(task: Task) -> Iterator[tuple[int, int, int]]:
    (count, layers), prompts = _plan(task), 2 * task.conditions["task"].prompts
    if count:
        windows = count * (LENGTH - SETTLING) * len(layers) // (2 * len(task.layers) * task.graph.n_nodes)
        yield prompts, prompts * windows, prompts * count * LENGTH


def interventions(lab: Any) -> None:
    task, (count, layers) = lab.task, _plan(lab.task)
    if not count or lab.measurements.conditions["task"].entry.rule is None:
        return
    main, scored, words, cuts = task.conditions["task"], range(SETTLING, LENGTH, 1 + task.options.in_pairs), [], []
    for index in range(main.prompts):
        prompt = task.prompt(main, index)
        words.append([task.sample(main, index, LENGTH, "stretch", index, each)[1].tolist() for each in range(count)])
        # As a pair does, a stretch begins at an even place.
        probes = [task.joint(2) + task.continuation(prompt, 2, own[: at + 1]) for own in words[-1] for at in scored]
        # A word is read at its own last token, and the next is predicted after any text between them.
        cuts.append([probes, [probe + task.joint(1) for probe in probes]] if task.joint(1) else [probes])
    for name in ("task", "control"):
        requests = (after_prompt(task, task.conditions[name], index, own, layers) for index, own in enumerate(cuts))
        lab.record(f"stretches {name}", requests)
    lab.note("stretches", {"words": words, "scored": list(scored), "layers": layers})


def next_chances(task: Measurements) -> Float[np.ndarray, "prompt scored word"]:
    """The truth at the scored places of all of each prompt's stretches, as the probes follow each other."""
    rule: Any = task.conditions["task"].entry.rule
    words, scored = np.array(task.notes["stretches"]["words"]), task.notes["stretches"]["scored"]
    chances = [[rule.next_chances(task.graph, each, task.emissions)[scored] for each in own] for own in words]
    return np.array([np.vstack(own) for own in chances])


def divergence(truth: Chances, predicted: Chances, power: float = 1) -> float:
    """The mean KL(truth ‖ predicted) in nats, with each prediction raised to a power and made to add up to 1."""
    logarithms = np.log(predicted.astype(float).clip(_LEAST_CHANCE))
    return rel_entr(truth, softmax(power * logarithms, axis=-1)).sum(axis=-1).mean()


def tempered_divergence(truth: Chances, predicted: Chances) -> float:
    """The least divergence at any power from 0 (a uniform guess) to 1. Merely being less confident cannot lower it."""
    return minimize_scalar(lambda power: divergence(truth, predicted, power), bounds=(0, 1)).fun
