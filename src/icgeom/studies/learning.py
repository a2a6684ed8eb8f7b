"""Does the model predict the graph's steps, and does it beat rivals that only count?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from icgeom import geometry
from icgeom._report.canvas import BLUE, GREEN, GREY, ORANGE, PURPLE, VERMILION, Canvas, Chart, Figures
from icgeom.analysis import Claim, Measurements, Requirement
from icgeom.analysis._behaviour import Behaviour, Curves, early, late
from icgeom.analysis._estimates import UNIT_RANGE, mean, number
from icgeom.analysis._verdicts import MARGIN
from icgeom.graphs import Graph

_RIVALS = {
    "bigram": ("bigram counter", GREEN, "dash"),
    "seen_once": ("word seen once", ORANGE, "dot"),
    "seen_twice": ("word seen twice", PURPLE, "dashdot"),
}


def accuracy_rivals(behaviour: Behaviour, graph: Graph) -> dict[str, Curves]:
    """A bigram counter with one pseudo-count spread over all words, and whether a word was seen before."""
    n_prompts, n_nodes = len(behaviour.nodes), graph.n_nodes
    prompts, on_graph, seen = np.arange(n_prompts), *np.zeros((2, n_prompts, n_nodes))
    bigram, times = np.empty((2, n_prompts, len(behaviour.places)))
    for column, place in enumerate(behaviour.places):
        read = behaviour.nodes[:, place]
        times[:, column] = seen[prompts, read]
        bigram[:, column] = (on_graph[prompts, read] + graph.degrees[read] / n_nodes) / (times[:, column] + 1)
        if place + 1 < behaviour.nodes.shape[1]:
            on_graph[prompts, read] += graph.adjacency[read, behaviour.nodes[:, place + 1]]
            seen[prompts, read] += 1
    return {"bigram": bigram, "seen_once": (times >= 1) * 1.0, "seen_twice": (times >= 2) * 1.0}


def numbers(task: Measurements) -> dict[str, Any]:
    curves = accuracy_rivals(task.behaviour(), task.graph)
    return {"rivals": {name: {"accuracy": late(each).mean()} for name, each in curves.items()}}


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
    panel.band(*task.curve(task.behaviour("control").accuracy), "shuffled control", GREY)
    rivals = accuracy_rivals(behaviour, task.graph)
    for name, (label, colour, dash) in _RIVALS.items():
        panel.line(lengths, task.curve(rivals[name])[1][0], label, colour, dash)
    panel.level(lengths, task.chance, "chance")
    caption += f" A bigram counter reaches {number(late(rivals['bigram']).mean())}."
    return canvas.chart(f"Accuracy on {task.name}", caption)
