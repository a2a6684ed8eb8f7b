"""The task's words in ordinary text."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis import Measurements, Shares, Task, describe_layers, untaught_edges
from icgeom.plots import Canvas, draw_view
from icgeom.studies import InputError, Lab, Options, option
from icgeom.studies.common import shares_words
from icgeom.studies.fresh_text import after_prompt
from icgeom.studies.variations.gains import Gain


class SentenceOptions(Options):
    sentences: list[str] = option(
        [], "Two or more sentences in which to read each word after the prompt.", ["I saw the {word}", "It is a {word}"]
    )


def _openings(task: Task) -> list[tuple[int, ...]]:
    """A full stop and a new line end the prompt. Each word brings its own space, as it does there."""
    return [task.vocabulary.continuation(".\n" + each.split("{word}")[0].strip(" ")) for each in task.options.sentences]


def _means(task: Measurements, condition: str) -> Float[np.ndarray, "sample layer half node d_model"]:
    """Every other sentence goes into each half."""
    by_prompt = [[cut.means for cut in each.cuts] for each in task.recorded(f"sentences {condition}")]
    means = task[condition].pool.by_sample(np.array(by_prompt))
    halves = np.stack([means[:, first::2].mean(axis=1, dtype=float) for first in (0, 1)], axis=2)
    return halves if task.emissions is None else task.emissions @ halves


class Travels(Gain):
    """Is the taught shape still there when a word is read in a new sentence?"""

    name, text, options = "travels", "The taught shape of {} is still there in a new sentence", SentenceOptions
    bar = staticmethod(geometry.gain_bar)
    effect = "give the words the graph's shape in a new sentence"
    otherwise = "in a new sentence the words have about as much of the graph's shape as after shuffled words"

    def conditions(self, task: Task) -> None:
        if not (openings := _openings(task)):
            return
        if wrong := [each for each in task.options.sentences if each.count("{word}") != 1]:
            raise InputError(f"Each of the `sentences` must hold {{word}} exactly once, and {wrong[0]!r} does not.")
        if len(set(openings)) < max(2, len(openings)) or max(map(len, openings)) > task.model.context // 2:
            raise InputError("Give two or more `sentences` that differ before {word}, each under half the context.")
        if shares_words(task) or geometry.chance_share(task.graph) >= 1:
            raise InputError("`sentences` need a graph with a shape, and nodes that do not share words.")

    def ignored_options(self, task: Task) -> Iterator[str]:
        for after in filter(None, (each.partition("{word}")[2].strip() for each in task.options.sentences)):
            yield f"{after!r} follows the word in one of the `sentences`, where it can affect nothing. It is left out."

    def extra_work(self, task: Task) -> Iterator[tuple[int, int, int]]:
        if openings := _openings(task):
            prompts = 2 * task.conditions.get("random-orders", task.conditions["task"]).prompts
            yield prompts, prompts * len(openings) // 2, prompts * sum(len(each) + task.n_words for each in openings)

    def interventions(self, lab: Lab) -> None:
        task, judged, openings = lab.task, lab.measurements.judged, _openings(lab.task)
        for name in (judged, lab.measurements[judged].control.name) if openings else ():
            condition, requests = task.conditions[name], []
            for index in range(condition.prompts):
                cuts = [[opening + word for word in task.prompt(condition, index).word_ids] for opening in openings]
                requests.append(after_prompt(task, condition, index, cuts, task.layers))
            lab.record(f"sentences {name}", requests)

    def left_out(self, task: Measurements) -> bool:
        return f"sentences {task.judged}" not in task.entry.recordings

    def shares(self, task: Measurements) -> Shares:
        own = _means(task, task.judged)
        control = _means(task, task[task.judged].control.name)
        found = Shares.from_halves(own, control, task.graph, "give more `sentences`")
        return replace(found, obstacle=task.once(untaught_edges) or found.obstacle)

    def draw(self, canvas: Canvas, task: Measurements, conditions: dict[str, str], shares: Shares) -> tuple[str, str]:
        for column, (title, name) in enumerate(conditions.items()):
            pooled = task[name].pooled().with_means(shares.at(_means(task, name)).__getitem__)
            view = pooled.view.looking_for(task.graph, (1, 2))
            draw_view(canvas, 0, column, title, view, task[name].words)
        return f"The shape of {task.title} in a new sentence", (
            "After the prompt, each word is read at the end of new sentences. The pictures are taken "
            f"{describe_layers(task, shares.layers)}. "
            f"They are pooled, which shows a faint shape as clearly as a strong "
            f"one. Within the prompt, the gain is {task.shares(task.judged).gain}."
        )


study = Travels()
