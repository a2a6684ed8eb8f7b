"""Figures of learning over the context: Figures 7 and 10, the transition, and its growth."""

import numpy as np

from icgeom._analysis import RunResult, TaskResult
from icgeom._analysis.behaviour import Curves, accuracy_rivals, early, late
from icgeom._analysis.estimates import UNIT_RANGE, band, jackknife, mean, number
from icgeom._analysis.measures import energy_on
from icgeom._analysis.task import EARLIEST
from icgeom._plots.canvas import BLUE, GREEN, GREY, INK, LOG_TICKS, ORANGE, PURPLE, VERMILION, Canvas, Chart, literal

_RIVALS = {
    "bigram": ("bigram counter", GREEN, "dash"),
    "seen_once": ("word seen once", ORANGE, "dot"),
    "seen_twice": ("word seen twice", PURPLE, "dashdot"),
}
_CONTEXT = "context (words)"


def _binned(task: TaskResult, curves: Curves) -> tuple[np.ndarray, np.ndarray]:
    lengths, binned = task.binned(curves)
    return lengths, band(binned, UNIT_RANGE)


def accuracy_chart(run: RunResult, task: TaskResult) -> Chart:
    behaviour, canvas = task.behaviour(), Canvas(size=(520, 320), right=175, top=12)
    panel = canvas.panel().axes(_CONTEXT, "accuracy", log_x=True, y_range=(0, 1.02))
    lengths, own = _binned(task, behaviour.accuracy)
    panel.band(lengths, own, "in context", BLUE)
    caption = (
        f"Probability of a valid neighbour among the task's words, with 95% intervals over "
        f"{task.pool().n_samples} {'draws' if task.pool().over_draws else 'prompts'}. "
        f"Over the last fifth of the context it is {task.accuracy()}, against "
        f"{number(task.accuracy('control').value)} for the shuffled control and {number(task.chance)} by chance."
    )
    if task.overrides_prior and behaviour.semantic is not None:
        panel.band(*_binned(task, behaviour.semantic), "semantic", VERMILION)
        panel.level(lengths, 1 / task.graph.n_nodes, "semantic chance", "dash")
        caption += (
            f" The prior's successor goes from {mean(early(behaviour.semantic), UNIT_RANGE)} at the start to "
            f"{mean(late(behaviour.semantic), UNIT_RANGE)}."
        )
    panel.band(*_binned(task, task.behaviour("control").accuracy), "shuffled control", GREY)
    rivals = accuracy_rivals(behaviour, task.graph)
    for name, (label, colour, dash) in _RIVALS.items():
        panel.line(lengths, _binned(task, rivals[name])[1][0], label, colour, dash)
    panel.level(lengths, task.chance, "chance")
    caption += f" A bigram counter reaches {number(late(rivals['bigram']).mean())}."
    return canvas.chart(run.figure_name(task.name, "accuracy"), f"Accuracy on {task.name}", caption)


def transition_chart(run: RunResult, task: TaskResult) -> Chart:
    canvas, contexts = Canvas(size=(520, 320), right=175, top=12), task.entry.contexts
    panel = canvas.panel().axes(_CONTEXT, "accuracy, or normalised Dirichlet energy", log_x=True)
    panel.y["rangemode"] = "tozero"
    lengths, accuracy = _binned(task, task.behaviour().accuracy)
    panel.band(lengths, accuracy, "accuracy", BLUE)
    panel.level(lengths, task.chance, "chance")
    energy = energy_on(task.graph)
    own = [jackknife(task.held_out(energy, window=EARLIEST + place)) for place in range(len(contexts))]
    control = jackknife(task.held_out(energy, "control"))
    panel.points(contexts, np.transpose(own), "energy", VERMILION, joined=True)
    panel.points(contexts[-1:], np.transpose([control]), "energy, shuffled", GREY, symbol="diamond")
    found = "none found"
    if transition := run.transitions[task.name]:
        panel.line(transition.corners[0], transition.corners[1], "two-piece fit", INK, "dash")
        words, height = transition.words, transition.corners[1, 1]
        bars = {"array": [words.high - words.value], "arrayminus": [words.value - words.low], "color": GREEN}
        marker = {"color": GREEN, "size": 10, "symbol": "square"}
        panel.add("transition", x=[words.value], y=[height], mode="markers", marker=marker, error_x=bars)
        found = f"{words.value:.0f} words [{words.low:.0f}, {words.high:.0f}]"
    else:
        panel.note("transition: none found", 0.98, 0.02, xanchor="right", yanchor="bottom", font={"color": GREY})
    caption = (
        f"The transition, where accuracy starts to climb faster: {found}. Held-out energy at the task's layer is "
        f"{number(own[0].value)} after {contexts[0]:,} words and {own[-1]} after {contexts[-1]:,}, against "
        f"{number(control.value)} for the shuffled control."
    )
    return canvas.chart(run.figure_name(task.name, "transition"), f"Energy and accuracy on {task.name}", caption)


def scaling_chart(run: RunResult) -> Chart:
    canvas = Canvas(1, len(run.families), size=(230, 250), gap=(50, 0), right=45, top=50)
    longest = max(task.entry.length for tasks in run.families.values() for task in tasks)
    sentences = []
    for column, (family, tasks) in enumerate(run.families.items()):
        found, exponent = run.found_transitions(family), run.exponent(family)
        sentences.append(f"{family}: {exponent}, from transitions found at {len(found)} of {len(tasks)} sizes")
        panel = canvas.panel(0, column, f"{literal(family)}<br>exponent {exponent}")
        panel.axes("nodes", "" if column else "transition (words)", y_range=(0, np.log10(longest)))
        sizes = np.array([task.graph.n_nodes for task in tasks])
        panel.x.update(type="log", tickvals=sizes, range=np.log10([sizes.min() / 1.25, sizes.max() * 1.25]))
        panel.y.update(type="log", tickvals=LOG_TICKS)
        nodes, words = np.array([size for size, _ in found]), np.reshape([each for _, each in found], (-1, 3)).T
        panel.points(nodes, words, "", BLUE)
        for size in set(sizes) - set(nodes):
            panel.label("none found", np.log10(size), 0.05, textangle=-90, yanchor="bottom", font={"color": GREY})
        if not np.isnan(exponent.value):
            scale = np.exp(np.mean(np.log(words[0]) - exponent.value * np.log(nodes)))
            panel.line(nodes, scale * nodes**exponent.value, "", VERMILION, "dash")
    caption = f"The exponent of a power law in the number of nodes. {'; '.join(sentences)}."
    return canvas.chart("scaling", "The transition against size", caption)
