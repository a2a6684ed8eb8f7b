"""Beliefs about a hidden node, decoded from the activations on fresh stretches."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from icgeom import dull, geometry, samplers
from icgeom.analysis import Claim, Estimate, Measurements, Requirement, Shares
from icgeom.claims import MARGIN, number
from icgeom.plots import Canvas
from icgeom.studies.common import shares_words
from icgeom.studies.fresh_text import LENGTH, SETTLING, next_chances
from icgeom.studies.variations.gains import Gain


def _targets(task: Measurements, prompt: int) -> tuple[Float[np.ndarray, "scored node"], np.ndarray]:
    """The true beliefs, and the stretch of each."""
    rule: Any = task.conditions["task"].entry.rule
    steps = rule.next_chances(task.graph, np.arange(task.graph.n_nodes))
    beliefs = samplers.beliefs(steps, np.array(task.emissions), task.notes["stretches"]["words"][prompt])[:, SETTLING:]
    return np.vstack([*beliefs]), np.arange(len(beliefs)).repeat(LENGTH - SETTLING)


def _activations(task: Measurements, condition: str) -> Iterator[Float[np.ndarray, "layer scored d_model"]]:
    """Each prompt's, at length 1, or a few outsized ones would decide the result."""
    for rows in (recording.cuts[0].means for recording in task.recorded(f"stretches {condition}")):
        yield rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(1e-30)


def _r2(task: Measurements, prompts: Iterable[np.ndarray]) -> Float[np.ndarray, "sample ..."]:
    return task.main.pool.by_sample(
        np.array([geometry.decoding(rows, *_targets(task, at)) for at, rows in enumerate(prompts)])
    )


class Belief(Gain):
    """Does the prompt teach the model where a hidden process is?"""

    name, text = "belief", "The prompt teaches the model to track the hidden node of {}"
    measure, key, panels = "R²", "r2", (2, 2)
    effect = "improve the model's beliefs about the hidden node"
    otherwise = "the beliefs are decoded about as well after shuffled words"
    terms = {  # noqa: RUF012
        "belief": "The exact chance that the process is at each hidden node, given the words so far.",
        "R²": "How well one set of numbers is predicted from another by a linear map. 1 is perfectly.",
        "reservoir": "An untrained recurrent net that reads the same words.",
    }

    def left_out(self, task: Measurements) -> str | bool:
        return task.emissions is None or (
            "stretches" not in task.notes if shares_words(task) else "each word tells its node"
        )

    def by_layer(self, task: Measurements, condition: str) -> Float[np.ndarray, "sample layer"]:
        return _r2(task, _activations(task, condition))

    def rivals(self, task: Measurements) -> dict[str, Float[np.ndarray, " sample"]]:
        padded = np.pad(task.notes["stretches"]["words"], ((0, 0), (0, 0), (LENGTH - 1, 0)), constant_values=-1)
        so_far = sliding_window_view(padded, LENGTH, axis=-1)[:, :, SETTLING:].reshape(len(padded), -1, LENGTH)
        words = np.arange(task.n_words)
        return {
            "last_8_words": _r2(task, np.equal.outer(so_far[..., -8:], words).reshape(*so_far.shape[:2], -1)),
            "reservoir": _r2(task, (dull.reservoir(texts, words)[0] for texts in so_far)),
            "true_next_word_chances": _r2(task, task.once(next_chances)),
        }

    def claims(self, task: Measurements) -> Iterator[Claim]:
        for claim in super().claims(task):
            found = task.once(self.shares)
            lead = Estimate.of(found.at(found.task_by_layer) - task.once(self.rivals)["last_8_words"])
            beyond = Requirement(
                "lead in R² over the last 8 words alone", lead, 0, "the last words alone tell the beliefs best"
            )
            no_room = (
                f"the beliefs are decoded at an R² of {number(claim.control)} with nothing taught, from the last words "
                f"or from what the model knew already. No gain could reach {MARGIN}, so this process cannot tell"
            )
            rule = (*claim.requirements, beyond)
            yield replace(claim, requirements=rule, obstacle=no_room if claim.control > 1 - MARGIN else claim.obstacle)

    def draw(self, canvas: Canvas, task: Measurements, conditions: dict[str, str], shares: Shares) -> tuple[str, str]:
        (truth, groups), layer = _targets(task, 0), shares.layers[-1]
        clouds = {"the true beliefs": truth}
        for title, name in conditions.items():
            clouds[f"decoded, {title}"] = geometry.decoded(next(_activations(task, name))[layer], truth, groups)
        places, marker = task.graph.positions[:, [0, -1]], {"color": truth.argmax(axis=1), "colorscale": "Rainbow"}
        for place, (title, beliefs) in enumerate(clouds.items()):
            panel, (x, y) = canvas.panel(*divmod(place, 2), title), (beliefs @ places).T
            panel.add(x=x, y=y, mode="markers", marker=marker | {"size": 4})
            for axis, along in zip((panel.x, panel.y), places.T, strict=True):
                axis.update(visible=False, range=[along.min(), along.max()] + np.ptp(along) * np.array([-0.2, 0.2]))
        return f"Beliefs about the hidden node of {task.title}", (
            "A dot is a word of the fresh text after the first prompt. It lies nearer a node's place the "
            "more the belief favours that node, and has the colour of the truly likeliest. The decoder reads "
            f"layer {task.notes['stretches']['layers'][layer]}, and was fitted to other text."
        )


study = Belief()
