"""Does the model learn the graph? Its accuracy, beside rivals that only count."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from icgeom import geometry
from icgeom._report.canvas import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION, Canvas, Chart, Figures
from icgeom.analysis import Claim, Measurements, Requirement
from icgeom.analysis._behaviour import Behaviour, Curves, bigram_counter, early, late, neighbour_mass
from icgeom.analysis._estimates import UNIT_RANGE, Estimate, mean, number
from icgeom.analysis._verdicts import MARGIN
from icgeom.graphs import Graph

lead = 1

_RIVALS = {
    "bigram": ("bigram counter", GREEN, "dash"),
    "seen_once": ("word seen once", ORANGE, "dot"),
    "seen_twice": ("word seen twice", PURPLE, "dashdot"),
}


def accuracy_rivals(behaviour: Behaviour, graph: Graph) -> dict[str, Curves]:
    """A bigram counter with one pseudo-count spread over all words, and whether a word was seen before."""
    bigram, times = np.full((2, *behaviour.accuracy.shape), np.nan)
    for prompt, (nodes, places) in enumerate(behaviour.prompts()):
        read = nodes[places]
        bigram[prompt, : len(read)] = neighbour_mass(bigram_counter(nodes, places, graph.n_nodes), read, graph)
        for node in np.unique(read):
            times[prompt, np.flatnonzero(read == node)] = np.arange(np.sum(read == node))
    return {"bigram": bigram, "seen_once": np.clip(times, 0, 1), "seen_twice": np.clip(times - 1, 0, 1)}


def _rivals(task: Measurements) -> dict[str, Curves]:
    return accuracy_rivals(task.behaviour(), task.graph)


def _unnormalised(task: Measurements, condition: str = "task") -> dict[str, Estimate]:
    behaviour = task.behaviour(condition)
    if behaviour.mass is None:
        return {}
    curves = {"whole_vocabulary_accuracy": behaviour.accuracy * behaviour.mass, "word_mass": behaviour.mass}
    return {name: mean(task.by_sample(late(each), condition), UNIT_RANGE) for name, each in curves.items()}


def numbers(task: Measurements) -> dict[str, Any]:
    rivals = {name: {"accuracy": late(each).mean()} for name, each in task.once(_rivals).items()}
    return {"rivals": rivals, **_unnormalised(task), "control": _unnormalised(task, "control")}


def findings(task: Measurements) -> Iterator[str]:
    yield (
        f"On {task.name}, the model predicts a valid next word with an accuracy of {task.accuracy()}, against "
        f"{number(task.accuracy('control').value)} with shuffled words and {number(task.chance)} by chance."
    )
    if found := _unnormalised(task):
        yield (
            f"Over the whole vocabulary, accuracy on {task.name} is {found['whole_vocabulary_accuracy']}: the model "
            f"gives the task's words {found['word_mass']} of its probability."
        )


def claims(task: Measurements) -> Iterator[Claim]:
    own, shuffled = (task.accuracies(name) for name in ("task", "control"))
    yield Claim(
        id="learns",
        text=f"The model learns {task.name}",
        figure="accuracy",
        measure="accuracy",
        value=task.accuracy(),
        control_label="shuffled",
        control=float(shuffled.mean()),
        requirements=(
            Requirement("accuracy − shuffled", mean(own - shuffled), MARGIN),
            Requirement("accuracy − chance", mean(own - task.chance), MARGIN),
        ),
        n_samples=len(own),
        p_value=float(geometry.paired_test(own, shuffled).p_value),
    )


def figures(task: Measurements) -> Figures:
    return {"accuracy": accuracy_chart}


def accuracy_chart(task: Measurements) -> Chart:
    behaviour, canvas = task.behaviour(), Canvas(size=(520, 320), right=175, top=12)
    panel = canvas.panel().axes("context (words)", "accuracy", log_x=True, y_range=(0, 1.02))
    lengths, own = task.curve(behaviour.accuracy)
    panel.band(lengths, own, "in context", BLUE)
    caption = (
        f"Probability of a valid neighbour among the task's words, with 95% intervals over "
        f"{task.pool().n_samples} {'draws' if task.pool().over_draws else 'prompts'}. "
        f"Over the last fifth of the context it is {task.accuracy()}, against "
        f"{number(task.accuracy('control').value)} for the shuffled control and {number(task.chance)} by chance."
    )
    if task.overrides_prior and behaviour.semantic is not None:
        panel.band(*task.curve(behaviour.semantic), "semantic", VERMILION)
        panel.level(lengths, 1 / task.graph.n_nodes, "semantic chance", "dash")
        caption += (
            f" The prior's successor goes from {mean(early(behaviour.semantic), UNIT_RANGE)} at the start to "
            f"{mean(late(behaviour.semantic), UNIT_RANGE)}."
        )
    if behaviour.mass is not None:
        panel.band(*task.curve(behaviour.accuracy * behaviour.mass), "whole vocabulary", SKY)
        caption += f" With no renormalising it is {_unnormalised(task)['whole_vocabulary_accuracy']}."
    panel.band(*task.curve(task.behaviour("control").accuracy), "shuffled control", GREY)
    rivals = task.once(_rivals)
    for name, (label, colour, dash) in _RIVALS.items():
        panel.line(lengths, task.curve(rivals[name])[1][0], label, colour, dash)
    panel.level(lengths, task.chance, "chance")
    caption += f" A bigram counter reaches {number(late(rivals['bigram']).mean())}."
    return canvas.chart(f"Accuracy on {task.name}", caption)
