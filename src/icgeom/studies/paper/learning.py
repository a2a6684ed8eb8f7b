"""Does the model learn the graph? Its accuracy, beside rivals that only count."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis import Claim, Curves, Estimate, Measurements, Requirement
from icgeom.claims import MARGIN, UNIT_RANGE, number
from icgeom.graphs import Graph
from icgeom.plots import Canvas, Chart
from icgeom.studies import fresh_text as _fresh_text
from icgeom.studies.common import SHUFFLED, bigram_counter, claim_of
from icgeom.studies.drawing import BLUE, GREEN, GREY, ORANGE, PURPLE, SKY, VERMILION, Figures, draw_estimates

report_rank = 1
interventions, extra_work = _fresh_text.interventions, _fresh_text.extra_work
terms = {"tempered": "Of predictions: flattened towards a uniform guess, as far as brings them nearest to the truth."}

_AS_WELL = "the model does about as well, or better, after shuffled words"
_RIVALS = {
    "bigram": ("bigram counter", GREEN, "dash"),
    "seen_once": ("word seen once", ORANGE, "dot"),
    "seen_twice": ("word seen twice", PURPLE, "dashdot"),
}


def accuracy_rivals(task: Measurements) -> dict[str, Curves]:
    """A bigram counter with one pseudo-count spread over all words, and whether a word was seen before."""
    valid = task.entry.valid_words(task.graph)
    bigram, times = np.full((2, *task.main.predictions.accuracy.shape), np.nan)
    for row, prompt in enumerate(task.prompts()):
        read, counted = prompt.emitted[prompt.scored], bigram_counter(prompt.emitted, prompt.scored, task.n_words)
        bigram[row, : len(read)] = counted.sum(axis=1, where=valid[prompt.nodes[prompt.scored]])
        for word in np.unique(read):
            times[row, np.flatnonzero(read == word)] = np.arange(np.sum(read == word))
    return {"bigram": bigram, "seen_once": np.clip(times, 0, 1), "seen_twice": np.clip(times - 1, 0, 1)}


def _unnormalised(task: Measurements, condition: str = "task") -> dict[str, Estimate]:
    behaviour = task[condition].predictions
    if behaviour.mass is None:
        return {}
    curves = {"whole_vocabulary_accuracy": behaviour.accuracy * behaviour.mass, "word_mass": behaviour.mass}
    return {name: Estimate.of(task[condition].predictions.late(each), UNIT_RANGE) for name, each in curves.items()}


def _by_edges(predictions: Float[np.ndarray, "cut first second next"], graph: Graph) -> tuple[float, float]:
    """Accuracy and its chance level, after the word pairs that leave both a neighbour and another word to choose."""
    is_candidate = np.isfinite(predictions)
    neighbours = is_candidate & (graph.weights > 0)
    chance = neighbours.sum(axis=-1) / np.maximum(is_candidate.sum(axis=-1), 1)
    if not (tells := (chance > 0) & (chance < 1)).any():
        return np.nan, np.nan
    return predictions.sum(axis=-1, where=neighbours)[tells].mean(), chance[tells].mean()


def _from_context_alone(task: Measurements, condition: str) -> Float[np.ndarray, "2 sample"] | None:
    """Each sample's accuracy from context alone, and its chance level."""
    if not task.conditions[condition].entry.crossed_predictions:
        return None
    by_prompt = [_by_edges(prompt.context_alone, task.graph) for prompt in task.prompts(condition)]  # type: ignore[arg-type]
    return task[condition].pool.by_sample(np.array(by_prompt)).T


def _context_alone_accuracy(task: Measurements, condition: str = "task") -> dict[str, Estimate]:
    found = task.once(_from_context_alone, condition)
    return {} if found is None else {"context_alone_accuracy": Estimate.of(found[0], UNIT_RANGE)}


def numbers(task: Measurements) -> dict[str, Any]:
    if not task.entry.has_predictions:
        return {}
    rivals = {
        name: {"accuracy": task.main.predictions.late(each).mean()} for name, each in task.once(accuracy_rivals).items()
    }
    own, control = (_unnormalised(task, name) | _context_alone_accuracy(task, name) for name in ("task", "control"))
    fresh = {}
    if "stretches" in task.notes:
        fresh["fresh_text_divergence"] = task.once(_as_predicted) | {"tempered": task.once(_tempered)}
    return {"rivals": rivals, **own, "control": control, **fresh}


def _on_fresh_text(task: Measurements, divergence: Callable[[np.ndarray, np.ndarray], float]) -> dict[str, Estimate]:
    """A divergence from the true chances after each prompt, that of equal chances, and what teaching takes off."""

    def by_sample(measure: Callable[[np.ndarray, np.ndarray], float], condition: str) -> Float[np.ndarray, " sample"]:
        prompts = zip(task.once(_fresh_text.next_chances), task.recorded(f"stretches {condition}"), strict=True)
        return task.main.pool.by_sample(
            np.array([measure(truth, read.cuts[-1].probabilities) for truth, read in prompts])
        )

    taught = by_sample(divergence, "task")
    shuffled = by_sample(divergence, "control")
    uniform = by_sample(partial(_fresh_text.divergence, power=0), "task")
    found = {"taught": taught, "shuffled": shuffled, "uniform": uniform, "fall": shuffled - taught}
    return {name: Estimate.of(each) for name, each in found.items()}


def _as_predicted(task: Measurements) -> dict[str, Estimate]:
    return _on_fresh_text(task, _fresh_text.divergence)


def _tempered(task: Measurements) -> dict[str, Estimate]:
    return _on_fresh_text(task, _fresh_text.tempered_divergence)


def findings(task: Measurements) -> Iterator[str]:
    if not task.entry.has_predictions:
        return
    if "stretches" in task.notes:
        tempered = task.once(_tempered)
        yield (
            f"On fresh text from {task.title}, the model's tempered predictions lie {number(tempered['taught'].value)} "
            f"nats from the true chances after the prompt, and {number(tempered['shuffled'].value)} after shuffled "
            f"words: a fall of {tempered['fall']}."
        )
        plain = task.once(_as_predicted)
        yield (
            f"Untempered, they lie {number(plain['taught'].value)} and {number(plain['shuffled'].value)} nats away. "
            f"Giving every word the same chance would score {number(plain['uniform'].value)}."
        )
    if task.chance < 1:
        yield (
            f"On {task.title}, the model predicts the next word with an accuracy of "
            f"{task.main.predictions.late_accuracy}, against "
            f"{number(task['control'].predictions.late_accuracy.value)} with shuffled words and "
            f"{number(task.chance)} by chance."
        )
    if not (task.entry.in_pairs or "stretches" in task.notes or (claim := learns(task)).obstacle):
        yield (
            "In a walk, repeating recent words is accurate too. With that ruled out, the accuracy is "
            f"{claim.value}, against {number(claim.control)} with shuffled words."
        )
    if found := _unnormalised(task):
        yield (
            f"Over the whole vocabulary, accuracy on {task.title} is {found['whole_vocabulary_accuracy']}: the model "
            f"gives the task's words {found['word_mass']} of its probability."
        )


def needs_context_alone(task: Measurements, condition: str = "task") -> str | None:
    """Why predictions on a walk cannot be judged, if so."""
    if task.entry.in_pairs or task.conditions[condition].entry.crossed_predictions:
        return None
    return (
        "on a walk, a model that only repeats recent words is accurate too, and this run lacks the predictions that "
        "rule that out: repeat it, with `context_alone` unset or true"
    )


def learns(task: Measurements) -> Claim:
    """The claim that the model learns the task's graph, for the `needs` of a claim of your own.

    Args:
        task: The task's measurements.
    """
    return task.once(_learns)


def _learns(task: Measurements) -> Claim:
    text = f"The model learns {task.title}"
    if "stretches" in task.notes:
        tempered = task.once(_tempered)
        rule = Requirement("fall in tempered divergence on fresh text", tempered["fall"], MARGIN, _AS_WELL)
        start = "down from that with shuffled words", tempered["shuffled"].value
        return claim_of("learns", text, [rule], start, figure="fresh_text", n_samples=task.pool().n_samples)
    obstacle = needs_context_alone(task)
    if task.entry.in_pairs or obstacle:
        measure, own, chance, shuffled = (
            "accuracy",
            task.main.predictions.late_accuracies,
            task.chance,
            task["control"].predictions.late_accuracies,
        )
    else:
        measure = "accuracy from context alone"
        (own, chance), (shuffled, _) = (task.once(_from_context_alone, name) for name in ("task", "control"))  # type: ignore[misc]
    if not task.entry.has_predictions:
        can_tell, obstacle = False, "the activations came without the model's predictions"
    elif not (can_tell := bool(np.isfinite(own).all())):
        obstacle = "every node neighbours every other, so every prediction is of a neighbour"
    return Claim(
        id="learns",
        text=text,
        figure="accuracy",
        measure=measure,
        value=Estimate.of(own, UNIT_RANGE),
        control_label=SHUFFLED,
        control=float(shuffled.mean()),
        requirements=(
            Requirement("lead over shuffled words", Estimate.of(own - shuffled), MARGIN, _AS_WELL),
            Requirement(
                "lead over chance", Estimate.of(own - chance), MARGIN, "guessing does about as well, or better"
            ),
        ),
        n_samples=len(own),
        p_value=float(geometry.paired_test(own, shuffled).p_value) if can_tell and len(own) > 1 else np.nan,
        obstacle=obstacle,
    )


def claims(task: Measurements) -> list[Claim]:
    return [learns(task)] if task.entry.has_predictions else []


def figures(task: Measurements) -> Figures:
    fresh = {"fresh_text": fresh_text_chart} if "stretches" in task.notes else {}
    return fresh | ({"accuracy": accuracy_chart} if task.entry.has_predictions and task.chance < 1 else {})


def fresh_text_chart(task: Measurements) -> Chart:
    canvas = Canvas(1, 2, size=(360, 260), right=30)
    draw_estimates(canvas.panel(0, 0, "tempered"), "divergence (nats)", task.once(_tempered))
    draw_estimates(canvas.panel(0, 1, "as predicted"), "divergence (nats)", task.once(_as_predicted))
    caption = (
        "How far predictions lie from the true chances of the next word, with 95% intervals. The same fresh text is "
        "read after the prompt and after shuffled words, so repeating recent words gains nothing. The fall is the "
        "difference, and uniform gives every word the same chance. The verdict rests on tempered predictions, so "
        "merely growing less confident gains nothing either."
    )
    return canvas.chart(f"Predictions on fresh text from {task.title}", caption)


def accuracy_chart(task: Measurements) -> Chart:
    behaviour, canvas = task.main.predictions, Canvas(size=(520, 320), right=175, top=12)
    panel = canvas.panel().axes("context (words)", "accuracy", log_x=True, y_range=(0, 1.02))
    lengths, own = task.main.predictions.band(behaviour.accuracy)
    panel.band(lengths, own, "in context", BLUE)
    caption = (
        "The probability that the next word is one that the graph allows, counting only the task's words, with 95% "
        f"intervals over {task.pool().n_samples} {'draws' if task.pool().over_draws else 'prompts'}. “Word seen once” "
        "and “twice” are how often the current word has come up that many times before."
    )
    if task.overrides_prior and behaviour.semantic is not None:
        panel.band(*task.main.predictions.band(behaviour.semantic), "semantic", VERMILION)
        shuffled = task["control"].predictions.semantic
        assert shuffled is not None
        panel.band(*task.main.predictions.band(shuffled), "semantic, shuffled", VERMILION, "dash")
        panel.level(lengths, 1 / task.graph.n_nodes, "semantic chance", "dash")
    if behaviour.mass is not None:
        panel.band(*task.main.predictions.band(behaviour.accuracy * behaviour.mass), "whole vocabulary", SKY)
    panel.band(*task.main.predictions.band(task["control"].predictions.accuracy), "shuffled control", GREY)
    rivals = task.once(accuracy_rivals)
    for name, (label, colour, dash) in _RIVALS.items():
        panel.line(lengths, task.main.predictions.band(rivals[name])[1][0], label, colour, dash)
    panel.level(lengths, task.chance, "chance")
    counters = task.main.predictions.late(rivals["bigram"]).mean()
    caption += f" Over the last fifth of the prompt, a bigram counter has {number(counters)}."
    return canvas.chart(f"Accuracy on {task.title}", caption)
