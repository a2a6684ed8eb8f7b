"""Which heads does the task need? Ablate the previous-token heads, the induction heads and random ones."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from jaxtyping import Float
from pydantic import Field, PositiveInt

from icgeom.analysis import Estimate, Measurements, Task
from icgeom.plots import Canvas, Chart
from icgeom.samplers import generator
from icgeom.studies import WORD_SETS, InputError, Lab, Options, option
from icgeom.studies.drawing import BLUE, GREY, INK, VERMILION, Figures

if TYPE_CHECKING:
    from icgeom.model import Request

HEAD_KINDS = ("previous", "induction")
_SEQUENCES = 8
_PERIOD = 50
_USUAL_COUNTS = (4, 16)
_HEAD_LABELS = {"previous": "previous-token heads", "induction": "induction heads", "random": "random heads"}


class MechanismOptions(Options):
    heads: Annotated[list[PositiveInt], Field(min_length=1)] | None = option(
        None, "How many heads of each kind to ablate. Unset: 4 and 16, up to a third of the model's.", [8]
    )


class HeadOptions(Options):
    mechanism: MechanismOptions | None = option(None, "Ablates attention heads. The table turns it on.")


options = HeadOptions


def check_config(config: Any) -> None:
    if config.model.backend != "transformer-lens" and any(task.mechanism for task in config.tasks.values()):
        raise InputError(f"The {config.model.backend} back end cannot score or ablate heads. Remove `mechanism`.")


def _counts(task: Task) -> list[int]:
    """How many heads are ablated at a time. The three kinds share no head, so each can have a third."""
    most = max(1, task.model.n_layers * task.model.n_heads // 3)
    return sorted(set(task.options.mechanism.heads or (min(count, most) for count in _USUAL_COUNTS)))


def conditions(task: Task) -> None:
    n_heads = task.model.n_layers * task.model.n_heads
    if task.options.mechanism and 3 * max(_counts(task)) > n_heads:
        raise InputError(
            f"The model has {n_heads} heads, too few for three separate sets of {max(_counts(task))}. "
            "Lower `mechanism.heads`."
        )


def extra_work(task: Task) -> Iterator[tuple[int, int, int]]:
    if task.options.mechanism:
        repeats = 3 * len(_counts(task)) * task.options.prompts
        yield repeats, repeats, 0


def head_scores(task: Measurements, name: str = "head scores") -> Float[np.ndarray, "kind layer head"]:
    return np.mean([recording.head_scores for recording in task.recorded(name)], axis=0)  # type: ignore[arg-type]


def top_heads(scores: Float[np.ndarray, "layer head"], count: int) -> list[tuple[int, ...]]:
    best = np.argsort(-scores, axis=None, kind="stable")[:count]
    return [divmod(int(place), scores.shape[1]) for place in best]


def scoring_requests(task: Task) -> Iterator["Request"]:
    """Unrelated words read twice over, to see what each head attends to."""
    from icgeom.model import Request

    tokens = sorted({task.vocabulary.word(word)[0] for word in WORD_SETS["objects"]})
    period = min(_PERIOD, (task.model.context - 1) // 2)
    for index in range(_SEQUENCES):
        once = tuple(generator(task.seed, "heads", index).permutation(tokens)[:period].tolist())
        yield Request((task.vocabulary.start or once[-1:]) + once + once, [], [], 1, [], [], [], head_scores=len(once))


def interventions(lab: Lab) -> None:
    """Ablating `count` heads of a kind is the condition `<kind>-<count>`."""
    if not (task := lab.task).options.mechanism:
        return
    counts = _counts(task)
    lab.note("mechanism", {"counts": counts})
    lab.record("head scores", scoring_requests(task))
    scores = head_scores(lab.measurements)
    for count in counts:
        top = {kind: top_heads(each, count) for kind, each in zip(HEAD_KINDS, scores, strict=True)}
        others = [head for head in np.ndindex(scores[0].shape) if not any(head in h for h in top.values())]
        for kind, heads in (*top.items(), ("random", others)):
            lab.add(task.variant(f"{kind}-{count}", controlled=False, edits=partial(_zeroing, task, heads, count)))


def _zeroing(task: Task, heads: list[tuple[int, ...]], count: int, index: int) -> tuple:
    """Of more heads than `count`, each prompt draws its own, so no lucky set stands for "random"."""
    from icgeom import causal

    chosen = generator(task.seed, "random heads", count, index).permutation(len(heads))[:count]
    return (causal.ablate_heads(sorted(heads[place] for place in chosen)),)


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
        "accuracy": task[name].predictions.late_accuracy,
        "procrustes_fit": task[name].pooled().fit,
        "share": shares.task,
        "share_gain": shares.gain,
        "share_lost": task.shares("task", against=name).gain,
    }


def findings(task: Measurements) -> Iterator[str]:
    for count in task.notes.get("mechanism", {}).get("counts", [])[-1:]:
        names = {f"without {count} {label}": f"{kind}-{count}" for kind, label in _HEAD_LABELS.items()}
        for measure, of in (
            ("gain", lambda name: task.shares(name).gain),
            ("accuracy", lambda name: task[name].predictions.late_accuracy),
        ):
            left = ", ".join(f"{of(name)} {label}" for label, name in names.items())
            yield f"The {measure} on {task.title} is {of('task')} in the intact model. It is {left}."


def figures(task: Measurements) -> Figures:
    return {"mechanism": mechanism_chart} if "mechanism" in task.notes else {}


def mechanism_chart(task: Measurements) -> Chart:
    canvas, counts = Canvas(2, 2, size=(340, 220), gap=(80, 85), right=190), [0, *task.notes["mechanism"]["counts"]]
    # A pooled fit is blind to strength: with enough draws, a faint shape fits as well as a strong one.
    measures = {
        "accuracy": lambda name: task[name].predictions.late_accuracy,
        "share of the variance": lambda condition: task.shares(condition).task,
    }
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
    caption = "The heads' outputs are zeroed, and all is scored at the intact model's layers."
    return canvas.chart(f"Ablating heads on {task.title}", caption)
