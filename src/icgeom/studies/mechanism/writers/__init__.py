"""Who writes the graph? Split the gain among the heads and MLPs, and silence the heads that get most of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement, Shares, Task, untaught_edges
from icgeom.claims import number
from icgeom.plots import Canvas, Chart
from icgeom.studies import InputError, Lab, Options, option
from icgeom.studies.common import claim_of
from icgeom.studies.drawing import BLUE, GREEN, GREY, ORANGE, PURPLE, VERMILION, Figures
from icgeom.studies.mechanism.heads import head_scores, scoring_requests, top_heads
from icgeom.studies.mechanism.writers import _work
from icgeom.studies.paper.learning import learns

terms = {
    "credit": "How much of the gain lies in what one head or MLP adds to the activations. Credits add up to the gain.",
    "silenced": "With the head's output replaced by its mean over the prompt, so that it tells nothing about a word.",
}


class WriterOptions(Options):
    writers: bool = option(False, "Splits the gain among heads and MLPs, and silences the heads that get most.")


options = WriterOptions


def check_config(config: Any) -> None:
    if config.model.backend != "transformer-lens" and any(task.writers for task in config.tasks.values()):
        raise InputError(f"The {config.model.backend} back end cannot tell heads apart. Remove `writers`.")


def conditions(task: Task) -> None:
    if task.options.writers and (task.options.site != "resid_post" or "mlp_out" not in task.model.sites):
        raise InputError("`writers` needs `site` unset, and a model whose blocks simply add attention and an MLP.")


def extra_work(task: Task) -> Iterator[tuple[int, int, int]]:
    if task.options.writers:
        own = next((each for each in task.conditions.values() if each.role == "placements"), task.conditions["task"])
        prompts = (3 + len(_work.silenced_counts(task))) * own.prompts
        yield prompts, prompts, prompts * own.crossed * 2 * len(task.first_words()) * task.n_words


def interventions(lab: Lab) -> None:
    if lab.task.options.writers:
        for name in (lab.measurements.judged, lab.measurements[lab.measurements.judged].control.name):
            lab.record(f"parts of {name}", _work.parts_requests(lab, name))
        lab.record("writers' scores", scoring_requests(lab.task))
        _work.record_silenced(lab)


def numbers(task: Measurements) -> dict[str, Any]:
    if "writers" not in task.notes:
        return {}
    parts: list[dict[str, Any]] = [{"part": "embedding", "layer": None, "head": None}]
    n_layers, n_heads = _work.block_credits(task)[0, :, :-1].shape
    for layer in range(n_layers):
        parts += [{"part": "head", "layer": layer, "head": head} for head in range(n_heads)]
        parts.append({"part": "mlp", "layer": layer, "head": None})
    for window, prefix in zip(_work.windows_of(task), ("", "context_alone_"), strict=False):
        for part, (credit, *interval) in zip(parts, Estimate.band(task.once(_work.credits_of, window)).T, strict=True):
            part |= {f"{prefix}credit": credit, f"{prefix}interval": interval}
    return {"writers": {"parts": parts}}


def _shares(task: Measurements, condition: str, against: str) -> Shares:
    window = _work.judged_window(task)
    return task.shares(condition, window, against, layers=task.shares(task.judged, window).layers)


def _losses(task: Measurements) -> list[Shares]:
    """The share that is lost without the writers, that without other heads, and the difference."""
    own, writers, others = task.judged, f"writers-{task.notes['writers'][-1]}", "other-heads"
    return [_shares(task, *pair) for pair in ((own, writers), (own, others), (others, writers))]


def claims(task: Measurements) -> Iterator[Claim]:
    if "writers" in task.notes:
        writers, others, extra = _losses(task)
        measure, bar = "extra share lost without the writers", geometry.gain_bar(task.graph)
        rules = (
            Requirement(measure, extra.gain, bar, "the heads with the most credit matter little more than others do"),
            Requirement("share lost without the writers", writers.gain, 0, "silencing them makes the shape stronger"),
        )
        text, control = f"A few attention heads write the shape of {task.title}", "beyond that lost without others"
        obstacle = task.once(untaught_edges) or extra.obstacle
        fields = {"n_samples": extra.n_samples, "obstacle": obstacle, "needs": (learns(task),)}
        yield claim_of("writers", text, rules, (control, others.gain.value), **fields)


def findings(task: Measurements) -> Iterator[str]:
    for claim in claims(task):
        (writers, others, _), credit = _losses(task), _work.block_credits(task)
        outcome = "write" if claim.verdict == "holds" else "are not shown to write"
        how = "within the prompt" if _work.judged_window(task) == "last" else "from context alone"
        yield (
            f"On {task.title}, a few attention heads {outcome} the graph's shape. With the writers silenced (the "
            f"{task.notes['writers'][-1]} of {credit[0, :, :-1].size} heads that have the most credit), the shape's "
            f"share of the variance {how} goes from {number(writers.task.value)} to {number(writers.control.value)}. "
            f"With as many other heads silenced, it is {number(others.control.value)}."
            + (f" Here, {claim.reason}." if claim.reason else "")
        )
        yield (
            f"Of the gain {how}, heads have a credit of {Estimate.of(credit[..., :-1].sum(axis=(1, 2)))} and MLPs of "
            f"{Estimate.of(credit[..., -1].sum(axis=1))}. Credit counts only the direct path: a head that works "
            "through later heads or MLPs gets none."
        )


def figures(task: Measurements) -> Figures:
    return {"writers": writers_chart} if "writers" in task.notes else {}


def writers_chart(task: Measurements) -> Chart:
    canvas, credit = Canvas(3, 2, size=(330, 200), gap=(135, 95), right=190), _work.block_credits(task)
    counts, own, cells = [0, *task.notes["writers"]], task.judged, Estimate.band(credit)[0]
    panel = canvas.panel(0, 0, "credit of each head and MLP").axes("layer", "head")
    panel.categories("y", [*range(cells.shape[1] - 1), "MLP"])
    bar = {"thickness": 10, "x": panel.x["domain"][1], "y": 1, "yanchor": "top", "len": 1 - panel.y["domain"][0]}
    panel.add(type="heatmap", z=cells.T, zmid=0, colorscale=[[0, VERMILION], [0.5, "white"], [1, BLUE]], colorbar=bar)

    panel = canvas.panel(0, 1, "credit by depth").axes("layer", "credit, added up to this layer")
    for name, each, colour in (("all heads", credit[..., :-1].sum(axis=2), BLUE), ("MLPs", credit[..., -1], ORANGE)):
        panel.band(range(len(cells)), Estimate.band(each.cumsum(axis=1)), name, colour)

    measures = {
        "share of the variance": lambda name: _shares(task, name, own).task,
        "accuracy": lambda name: task[name].predictions.late_accuracy,
    }
    for column, (name, measure) in enumerate(measures.items()):
        panel = canvas.panel(1, column, f"{name} as heads are silenced").axes("heads silenced", name)
        silenced = [measure(f"writers-{count}" if count else own) for count in counts]
        panel.points(counts, np.transpose(silenced), "writers silenced", VERMILION, joined=True)
        panel.points(counts[-1:], np.transpose([measure("other-heads")]), "others silenced", GREY, symbol="diamond")
        panel.level(counts, measure(task[own].control.name).value, "shuffled control")

    panel, first = canvas.panel(2, 0, "what the writers attend to"), top_heads(cells[:, :-1], counts[-1])
    panel.axes("layer.head, most credit first", "mean attention", y_range=(-0.03, 1.03))
    panel.categories("x", [f"{layer}.{head}" for layer, head in first], tickangle=-60)
    kinds = {"previous-token score": PURPLE, "induction score": GREEN}
    for (name, colour), scores in zip(kinds.items(), head_scores(task, "writers' scores"), strict=True):
        panel.add(name, type="bar", x=range(len(first)), y=[scores[head] for head in first], marker={"color": colour})
    caption = "The writers have the most credit. An induction head attends to what followed the current word before."
    return canvas.chart(f"Who writes {task.title}", caption)
