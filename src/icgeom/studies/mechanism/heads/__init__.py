"""Two studies of attention heads, and what they share: scoring heads, choosing them and silencing them.

`ablations` (the option `mechanism`) silences heads that are chosen by what they attend to. `writers` silences those
that are chosen by what they write, which `credit` measures.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import causal
from icgeom.analysis import Measurements, Task
from icgeom.model import Recording, Request
from icgeom.samplers import generator
from icgeom.studies import WORD_SETS, InputError

# A layer, and a head of it, both counted from 0.
Head = tuple[int, int]

# Along the first axis of `head_scores`: attention to the previous token, and to the token after the earlier copy.
HEAD_KINDS = ("previous", "induction")

_SCORING_PROMPTS = 8
_SCORING_WORDS = 50


def check_back_end(config: Any, option: str, cannot: str) -> None:
    """Refuse a task that has `option`, unless the back end can reach single heads."""
    is_asked_for = any(getattr(task, option) for task in config.tasks.values())
    if is_asked_for and config.model.backend != "transformer-lens":
        raise InputError(f"The {config.model.backend} back end cannot {cannot}. Remove `{option}`.")


def count_heads(task: Task) -> int:
    """In all layers of the model."""
    return task.model.n_layers * task.model.n_heads


def scoring_requests(task: Task) -> Iterator[Request]:
    """Unrelated words read twice over, to see what each head attends to."""
    tokens = sorted({task.vocabulary.word(word)[0] for word in WORD_SETS["objects"]})
    n_words = min(_SCORING_WORDS, (task.model.context - 1) // 2)
    for index in range(_SCORING_PROMPTS):
        shuffled = generator(task.seed, "heads", index).permutation(tokens)
        words = tuple(shuffled[:n_words].tolist())
        start = task.vocabulary.start or words[-1:]
        yield Request(start + words + words, layers=[], head_scores=len(words))


def head_scores(task: Measurements, name: str = "head scores") -> Float[np.ndarray, "kind layer head"]:
    """Each head's mean attention of each of `HEAD_KINDS`, in the `scoring_requests` that were recorded as `name`."""
    by_prompt = np.array([recording.head_scores for recording in task.recorded(name)])
    return by_prompt.mean(axis=0)


def top_heads(scores: Float[np.ndarray, "layer head"], count: int) -> list[Head]:
    """The `count` heads with the highest scores, the highest first."""
    n_heads = scores.shape[1]
    ranking = np.argsort(-scores, axis=None, kind="stable")
    return [divmod(int(place), n_heads) for place in ranking[:count]]


def all_heads_but(taken: Iterable[Head], shape: Sequence[int]) -> list[Head]:
    """The heads of a model of `shape` (layers, heads) that are not `taken`, in order."""
    every = [(layer, head) for layer, head in np.ndindex(*shape)]
    return sorted(set(every) - set(taken))


def as_many_others(heads: list[Head], shape: Sequence[int], rng: np.random.Generator) -> list[Head]:
    """Random other heads of the same layers. Where a layer has too few, of the nearest, and of two the earlier."""
    free = all_heads_but(heads, shape)
    rng.shuffle(free)
    others = []
    for layer, _ in heads:
        nearest = min(free, key=lambda head: (abs(head[0] - layer), head[0]))
        free.remove(nearest)
        others.append(nearest)
    return others


def silencing(
    heads_in: Callable[[int], list[Head]], intact: Sequence[Recording] | None = None
) -> Callable[[int], tuple[causal.HeadAblation]]:
    """The `edits` of a condition that silences `heads_in(index)` in each prompt.

    Their outputs are set to their means in that prompt's `intact` recording, or else to zero.
    """

    def edits(index: int) -> tuple[causal.HeadAblation]:
        means = None if intact is None else intact[index].head_means
        return (causal.ablate_heads(heads_in(index), means=means),)

    return edits
