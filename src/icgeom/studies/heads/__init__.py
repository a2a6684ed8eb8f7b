"""Which heads does the task need? Ablate the previous-token heads, the induction heads and random ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from icgeom._engine.config.options import Options, Positive, option
from icgeom._engine.recording.lab import Lab
from icgeom._errors import InputError
from icgeom._report.canvas import BLUE, GREY, INK, VERMILION, Canvas, Chart, Figures
from icgeom.analysis import Estimate, Measurements, Task
from icgeom.analysis._estimates import number
from icgeom.studies.heads._scores import HEAD_KINDS, head_scores, top_heads

_HEAD_LABELS = {"previous": "previous-token heads", "induction": "induction heads", "random": "random heads"}


class MechanismOptions(Options):
    heads: list[Positive] = option([4, 16], "How many heads of each kind to ablate.", min_length=1)


class HeadOptions(Options):
    mechanism: MechanismOptions | None = option(None, "Ablates attention heads. The table turns it on.")


options = HeadOptions


def check(config: Any) -> None:
    if config.model.backend != "transformer-lens" and any(task.mechanism for task in config.tasks.values()):
        raise InputError(f"The {config.model.backend} back end cannot score or ablate heads. Remove `mechanism`.")


def conditions(task: Task) -> None:
    mechanism, n_heads = task.options.mechanism, task.model.n_layers * task.model.n_heads
    if mechanism and 3 * max(mechanism.heads) > n_heads:
        raise InputError(
            f"The model has {n_heads} heads, too few for three separate sets of {max(mechanism.heads)}. "
            "Lower `mechanism.heads`."
        )


def costs(task: Task) -> Iterator[tuple[int, int, int]]:
    if task.options.mechanism:
        repeats = 3 * len(task.options.mechanism.heads) * task.options.prompts
        yield repeats, repeats, 0


def interventions(lab: Lab) -> None:
    if lab.task.options.mechanism:
        from icgeom.studies.heads._work import plan_ablations

        plan_ablations(lab)


def run_numbers(tasks: Sequence[Measurements]) -> dict[str, Any]:
    return {"mechanism": {task.name: _numbers(task) for task in tasks if "mechanism" in task.notes}}


def _numbers(task: Measurements) -> dict[str, Any]:
    counts = task.notes["mechanism"]["counts"]
    heads = {
        kind: [{"layer": head[0], "head": head[1], "score": scores[head]} for head in top_heads(scores, max(counts))]
        for kind, scores in zip(HEAD_KINDS, head_scores(task), strict=True)
    }
    names = [f"{kind}-{count}" for count in counts for kind in _HEAD_LABELS]
    return {"heads": heads, "ablations": {name: _ablation(task, name) for name in names}}


def _ablation(task: Measurements, name: str) -> dict[str, Estimate]:
    shares = task.shares(name)
    return {
        "accuracy": task.accuracy(name),
        "procrustes_fit": task.fit(name),
        "share": shares.task,
        "share_gain": shares.gain,
        "share_lost": task.shares("task", against=name).gain,
    }


def findings(task: Measurements) -> Iterator[str]:
    for count in task.notes.get("mechanism", {}).get("counts", [])[-1:]:
        left = [
            f"{task.shares(f'{kind}-{count}').gain} without {count} {label}" for kind, label in _HEAD_LABELS.items()
        ]
        yield f"The gain on {task.name} is {task.shares().gain} in the intact model. It is {', '.join(left)}."


def figures(task: Measurements) -> Figures:
    return {"mechanism": mechanism_chart} if "mechanism" in task.notes else {}


def mechanism_chart(task: Measurements) -> Chart:
    canvas, counts = Canvas(2, 2, size=(340, 220), gap=(80, 85), right=190), [0, *task.notes["mechanism"]["counts"]]
    # A pooled fit is blind to strength: with enough draws, a faint shape fits as well as a strong one.
    measures = {"accuracy": task.accuracy, "share of the variance": lambda condition: task.shares(condition).task}
    for column, (name, measure) in enumerate(measures.items()):
        panel = canvas.panel(0, column).axes("heads ablated", name)
        panel.y["rangemode"] = "tozero"
        panel.categories("x", counts)
        styles = zip(_HEAD_LABELS.items(), (VERMILION, BLUE, GREY), ("square", "circle", "diamond"), strict=True)
        for shift, ((kind, label), colour, symbol) in enumerate(styles):
            estimates = [measure(f"{kind}-{count}" if count else "task") for count in counts]
            places = np.arange(len(counts)) + 0.06 * (shift - 1)
            panel.points(places, np.transpose(estimates), label, colour, joined=True, symbol=symbol)
        panel.line([-0.5, len(counts) - 0.5], [measure("control").value] * 2, "shuffled control", INK, "dot", 1)
    for column, (kind, scores) in enumerate(zip(HEAD_KINDS, head_scores(task), strict=True)):
        panel = canvas.panel(1, column, f"scores of {_HEAD_LABELS[kind]}").axes("layer", "head")
        panel.heat(scores.T, "mean attention")
        canvas.traces[-1]["colorbar"] |= {"y": 0, "yanchor": "bottom", "len": panel.y["domain"][1], "ypad": 0}
    outcomes = "; ".join(
        f"{label}: {number(task.accuracy(f'{kind}-{counts[-1]}').value)} and "
        f"{number(task.shares(f'{kind}-{counts[-1]}').gain.value)}"
        for kind, label in _HEAD_LABELS.items()
    )
    caption = (
        f"Intact, accuracy is {number(task.accuracy().value)} and the gain {number(task.shares().gain.value)}. With "
        f"{counts[-1]} heads zeroed, scored at the same layers: {outcomes}."
    )
    return canvas.chart(f"Ablating heads on {task.name}", caption)
