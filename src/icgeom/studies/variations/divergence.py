"""Does the model learn the chance of each step? Its divergence from the distribution that the sampler draws from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import rel_entr

from icgeom.analysis import Curves, Estimate, Measurements
from icgeom.claims import UNIT_RANGE, number
from icgeom.plots import Canvas, Chart
from icgeom.studies.common import bigram_counter, is_complete
from icgeom.studies.drawing import BLUE, GREEN, GREY, INK, Figures

_LEVELS = 10

report_rank = 0
terms = {"nats": "The unit of divergence between two distributions. 0 means that they are the same."}


def _has_a_rule_of_its_own(task: Measurements) -> bool:
    """Whether a step's chance follows from more than the edges."""
    rule = task.conditions["task"].entry.rule
    if rule is None:
        return False
    is_plain = task.graph.is_plain and task.emissions is None
    return not is_plain or rule.sampler not in ("walk", "pairs") or bool(rule.stay or rule.teleport)


def rivals(task: Measurements) -> dict[str, Curves]:
    """The divergence of a bigram counter, and of the same probability for every word."""
    bigram, uniform = np.full((2, *task.main.predictions.accuracy.shape), np.nan)
    for row, prompt in enumerate(task.prompts()):
        truth, counted = prompt.chances, bigram_counter(prompt.emitted, prompt.scored, task.n_words)
        for curves, predicted in ((bigram, counted), (uniform, 1 / task.n_words)):
            curves[row, : len(prompt.scored)] = rel_entr(truth, predicted).sum(axis=-1)
    return {"bigram": bigram, "uniform": uniform}


def _late(task: Measurements, curves: Curves | None) -> Estimate:
    assert curves is not None
    return Estimate.of(task.main.predictions.late(curves), (0, np.inf))


def calibration(task: Measurements) -> Float[np.ndarray, "2 sample level"]:
    """The true chance and the model's probability of late steps, grouped by true chance: none, then by tenths."""
    by_prompt = []
    for prompt in task.prompts():
        assert prompt.chances is not None
        truth, given = prompt.chances[prompt.late], prompt.probabilities[prompt.late]
        levels = np.ceil(truth * _LEVELS - 1e-9).astype(int).ravel()
        by_prompt.append([np.bincount(levels, each.ravel(), _LEVELS + 1) for each in (truth**0, truth, given)])
    counts, *sums = task.main.pool.by_sample(np.array(by_prompt)).swapaxes(0, 1)
    in_all = counts.all(axis=0)
    return np.array(sums)[..., in_all] / counts[:, in_all]


def numbers(task: Measurements) -> dict[str, Any]:
    if task.conditions["task"].entry.rule is None:
        return {}
    return {
        "divergence": _late(task, task.main.predictions.divergence),
        "control": {"divergence": _late(task, task["control"].predictions.divergence)},
        "rivals": {name: {"divergence": _late(task, each)} for name, each in task.once(rivals).items()},
    }


def findings(task: Measurements) -> Iterator[str]:
    if not _has_a_rule_of_its_own(task):
        return
    found, (truth, given) = numbers(task), task.once(calibration)
    yield (
        f"On {task.title}, the model's predictions lie {found['divergence']} nats from the true rule, against "
        f"{number(found['control']['divergence'].value)} with shuffled words and "
        f"{number(found['rivals']['bigram']['divergence'].value)} for a bigram counter."
    )
    yield (
        f"The likeliest steps of {task.title} have a true chance of {number(truth[:, -1].mean())}, and the model "
        f"gives them {Estimate.of(given[:, -1], UNIT_RANGE)}."
    )


def warnings(task: Measurements) -> Iterator[str]:
    if is_complete(task.graph) and task.emissions is None:
        yield (
            f"{task.name}: every node neighbours every other, so accuracy only says how seldom the model repeats a "
            "word, and there is no neighbour-distance correlation. The weights give the shape."
        )


def figures(task: Measurements) -> Figures:
    return {"divergence": divergence_chart} if _has_a_rule_of_its_own(task) else {}


def divergence_chart(task: Measurements) -> Chart:
    canvas = Canvas(1, 2, size=(340, 300), right=150)
    left = canvas.panel(0, 0, "against context").axes("context (words)", "divergence (nats)", log_x=True)
    left.y["rangemode"] = "tozero"
    for name, label, colour in (("task", "in context", BLUE), ("control", "shuffled control", GREY)):
        curves = task[name].predictions.divergence
        assert curves is not None
        lengths, binned = task.main.predictions.binned(curves)
        left.band(lengths, Estimate.band(binned, (0, np.inf)), label, colour)
    for name, label, colour, dash in (("bigram", "bigram counter", GREEN, "dash"), ("uniform", "chance", INK, "dot")):
        left.line(
            lengths, Estimate.band(task.main.predictions.binned(task.once(rivals)[name])[1])[0], label, colour, dash
        )

    truth, given = task.once(calibration)
    right = canvas.panel(0, 1, "late in the context").axes("true chance of a step", "the model's probability")
    right.line([0, truth.max()], [0, truth.max()], "the true rule", INK, width=1)
    right.points(truth.mean(axis=0), Estimate.band(given, UNIT_RANGE), "in context", BLUE)
    caption = (
        "The Kullback–Leibler divergence of the model's prediction, among the task's words, from the true distribution "
        "of the next word, given the words so far: 0 is perfect. Right: steps in the last fifth of the context, "
        "grouped by their true chance. Bands and bars are 95% intervals."
    )
    return canvas.chart(f"The chances of each step on {task.title}", caption)
