"""When does accuracy start to climb faster? And how does that point grow with the graph?"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from icgeom.analysis import Estimate, Measurements, pooled_energy
from icgeom.claims import number
from icgeom.plots import Canvas, Chart
from icgeom.studies.drawing import BLUE, GREEN, GREY, INK, VERMILION, Figures
from icgeom.studies.paper.transition._fitting import Transition, find_transition, growth_exponent

terms = {"energy": "The squared distance between neighbours, relative to that between any two words (Dirichlet)."}


def left_out(task: Measurements) -> str | bool:
    return not task.entry.has_predictions or (task.chance >= 1 and "any word may follow any other, so accuracy is 1")


def transition_of(task: Measurements) -> Transition | None:
    lengths, curves = task.main.predictions.binned(task.main.predictions.accuracy)
    in_all = np.isfinite(curves).all(axis=0)
    return find_transition(lengths[in_all], curves[:, in_all], task.entry.seed) if in_all.any() else None


def _manner(task: Measurements) -> str:
    """All that sets the task apart from a plain walk in the plain format."""
    rule = task.conditions["task"].entry.rule
    unusual = task.entry.model_dump(include={"template", "between", "chat"}, exclude_defaults=True)
    unusual |= rule.model_dump(include={"stay", "teleport"}, exclude_defaults=True) if rule else {}
    parts = [task.entry.sampler] * (task.entry.sampler != "walk") + ["weighted"] * (not task.graph.is_plain)
    parts += [f"{key} = {value!r}" for key, value in unusual.items()]
    return f" ({', '.join(parts)})" if parts else ""


def _families(tasks: Sequence[Measurements]) -> dict[str, list[Measurements]]:
    """Tasks that differ only in size, where there are three sizes or more."""
    groups: dict[str, list[Measurements]] = {}
    for task in sorted(tasks, key=lambda task: task.graph.n_nodes):
        if task.prior is None and task.emissions is None and task.family:
            groups.setdefault(task.family + _manner(task), []).append(task)
    return {name: group for name, group in groups.items() if len({task.graph.n_nodes for task in group}) >= 3}


def _found(tasks: Sequence[Measurements]) -> list[tuple[int, Estimate]]:
    return [(task.graph.n_nodes, found.words) for task in tasks if (found := task.once(transition_of))]


def _exponent(tasks: Sequence[Measurements]) -> Estimate:
    return growth_exponent([size for size, _ in _found(tasks)], [words.value for _, words in _found(tasks)])


def numbers(task: Measurements) -> dict[str, Any]:
    found = task.once(transition_of)
    return {"transition": found and {"words": found.words}}


def run_numbers(tasks: Sequence[Measurements]) -> dict[str, Any]:
    return {"scaling": {name: {"exponent": _exponent(family)} for name, family in _families(tasks).items()}}


def findings(task: Measurements) -> list[str]:
    if transition := task.once(transition_of):
        words, low, high = transition.words
        return [f"On {task.title}, accuracy starts to climb faster after {words:.0f} words [{low:.0f}, {high:.0f}]."]
    return [f"On {task.title}, no point is found at which accuracy starts to climb faster."]


def figures(task: Measurements) -> Figures:
    return {"transition": transition_chart}


def run_figures(tasks: Sequence[Measurements]) -> dict[str, Callable[[], Chart]]:
    return {"scaling": partial(scaling_chart, families)} if (families := _families(tasks)) else {}


def transition_chart(task: Measurements) -> Chart:
    canvas, contexts = Canvas(size=(520, 320), right=175, top=12), task.entry.contexts
    panel = canvas.panel().axes("context (words)", "accuracy, or normalised Dirichlet energy", log_x=True)
    panel.y["rangemode"] = "tozero"
    lengths, accuracy = task.main.predictions.band(task.main.predictions.accuracy)
    panel.band(lengths, accuracy, "accuracy", BLUE)
    panel.level(lengths, task.chance, "chance")
    own = [pooled_energy(task.main.pooled(window)) for window in task.main.windows[1:]]
    control = pooled_energy(task["control"].pooled())
    panel.points(contexts, np.transpose(own), "energy", VERMILION, joined=True)
    panel.points(contexts[-1:], np.transpose([control]), "energy, shuffled", GREY, symbol="diamond")
    found = "none found"
    if transition := task.once(transition_of):
        panel.line(transition.corners[0], transition.corners[1], "two-piece fit", INK, "dash")
        words, height = transition.words, transition.corners[1, 1]
        bars = {"array": [words.high - words.value], "arrayminus": [words.value - words.low], "color": GREEN}
        marker = {"color": GREEN, "size": 10, "symbol": "square"}
        panel.add("transition", x=[words.value], y=[height], mode="markers", marker=marker, error_x=bars)
        found = f"{words.value:.0f} words [{words.low:.0f}, {words.high:.0f}]"
    else:
        panel.note("transition: none found", 0.98, 0.02, xanchor="right", yanchor="bottom", font={"color": GREY})
    earlier = f"{number(own[0].value)} after {contexts[0]:,} words and " if len(contexts) > 1 else ""
    caption = (
        f"The transition, where accuracy starts to climb faster: {found}. Held-out energy at the task's layer is "
        f"{earlier}{own[-1]} after {contexts[-1]:,} words, against {number(control.value)} for the shuffled control."
    )
    return canvas.chart(f"Energy and accuracy on {task.title}", caption)


def scaling_chart(families: dict[str, list[Measurements]]) -> Chart:
    canvas = Canvas(1, len(families), size=(230, 250), gap=(50, 0), right=45, top=50)
    longest = max(task.entry.length for tasks in families.values() for task in tasks)
    sentences = []
    for column, (family, tasks) in enumerate(families.items()):
        found, exponent = _found(tasks), _exponent(tasks)
        sentences.append(f"{family}: {exponent}, from transitions found at {len(found)} of {len(tasks)} sizes")
        panel = canvas.panel(0, column, f"{family}\nexponent {exponent}")
        panel.axes("nodes", "" if column else "transition (words)", y_range=(0, np.log10(longest)))
        sizes = np.array([task.graph.n_nodes for task in tasks])
        panel.x.update(type="log", tickvals=sizes, range=np.log10([sizes.min() / 1.25, sizes.max() * 1.25]))
        panel.y.update(type="log", dtick="D2", tickformat=",d")
        nodes, words = np.array([size for size, _ in found]), np.reshape([each for _, each in found], (-1, 3)).T
        panel.points(nodes, words, "", BLUE)
        for size in set(sizes) - set(nodes):
            panel.label("none found", np.log10(size), 0.05, textangle=-90, yanchor="bottom", font={"color": GREY})
        if not np.isnan(exponent.value):
            scale = np.exp(np.mean(np.log(words[0]) - exponent.value * np.log(nodes)))
            panel.line(nodes, scale * nodes**exponent.value, "", VERMILION, "dash")
    caption = f"The exponent of a power law in the number of nodes. {'; '.join(sentences)}."
    return canvas.chart("The transition against size", caption)
