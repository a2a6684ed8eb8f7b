"""Do the words of one node come together? Each is read after the same words, so only the context can do it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icgeom import geometry
from icgeom.analysis import Claim, Measurements, RecordedCondition, Shares, View
from icgeom.claims import MARGIN
from icgeom.graphs import Graph
from icgeom.plots import Canvas, Chart, draw_view
from icgeom.studies import learns
from icgeom.studies.common import shares_words
from icgeom.studies.drawing import Figures
from icgeom.studies.variations.gains import REPORT_RANK, Gain, gain_canvas, taught_and_shuffled

report_rank = REPORT_RANK


def left_out(task: Measurements) -> str | bool:
    if task.emissions is None:
        return True
    reason = shares_words(task)
    if reason:
        return reason
    if not task.main.has_context_alone:
        return "`context_alone` is off"
    return task.n_words <= task.graph.n_nodes


# The measure


def _node_of_each_word(task: Measurements) -> Int[np.ndarray, " word"]:
    return np.array(task.emissions).argmax(axis=0)


def _word_graph(task: Measurements, *, within_nodes: float, between_nodes: float) -> Graph:
    """A graph of the words, with these weights on its edges. Each word stands where its node does."""
    nodes = _node_of_each_word(task)
    weights = np.where(np.equal.outer(nodes, nodes), within_nodes, between_nodes)
    np.fill_diagonal(weights, 0)
    return Graph(weights, task.graph.positions[nodes])


def _word_means(task: Measurements, condition: RecordedCondition) -> Float[np.ndarray, "sample layer cut word d_model"]:
    by_prompt = np.array([prompt.word_means for prompt in task.prompts(condition.name)])
    return condition.pool.by_sample(by_prompt).swapaxes(1, 2)


def _gain(task: Measurements) -> Gain:
    """From context alone, whose two cuts serve as halves."""
    # This graph's shape is whatever a node's words have in common, so its share is the fraction between nodes.
    graph = _word_graph(task, within_nodes=2.0, between_nodes=1.0)
    taught = task[task.judged]
    means = _word_means(task, taught)
    control_means = _word_means(task, taught.control)
    shares = Shares.from_halves(means, control_means, graph, remedy="use longer prompts")
    return Gain("fraction of variance between nodes", shares)


# What is reported


def numbers(task: Measurements) -> dict[str, Any]:
    return {"merges": task.once(_gain).numbers("share")}


def claims(task: Measurements) -> Iterator[Claim]:
    gain = task.once(_gain)
    yield gain.claim(
        "merges",
        f"The words of each node of {task.title} come together",
        needs=learns(task),
        requirements=[gain.exceeds(MARGIN, "a node's words lie about as far apart as after shuffled words")],
    )


def findings(task: Measurements) -> Iterator[str]:
    (claim,) = claims(task)
    return task.once(_gain).findings(task.title, claim.verdict, effect="bring the words of a node together")


# The figure


def figures(task: Measurements) -> Figures:
    return {"merges": merges_chart}


def merges_chart(task: Measurements) -> Chart:
    gain = task.once(_gain)
    layer_index = gain.scores.layers[-1]
    canvas = gain_canvas(1, 3)
    for column, (title, condition) in enumerate(taught_and_shuffled(task).items()):
        _draw_words(canvas, column, title, task, condition, layer_index)
    gain.draw(canvas.panel(0, 2))
    caption = (
        f"The first prompt's words, from context alone at layer {task.entry.layers[layer_index]}. Lines join the words "
        "of a node. A bigram counter would bring them together too, since the same words follow them. "
        "Bars are 95% intervals."
    )
    return canvas.chart(f"The words of {task.title}, coloured by node", caption)


def _draw_words(
    canvas: Canvas, column: int, title: str, task: Measurements, condition: RecordedCondition, layer_index: int
) -> None:
    first_prompt = next(task.prompts(condition.name))
    means = first_prompt.word_means[:, layer_index].mean(axis=0)
    same_node = _word_graph(task, within_nodes=1.0, between_nodes=0.0)
    view = View.of(geometry.gram(means), same_node, components=(1, 2))
    draw_view(canvas, 0, column, title, view, condition.entry.emitted_words[0])
    dots = canvas.traces[-1]
    dots["marker"] |= {"color": _node_of_each_word(task).tolist(), "colorscale": "Rainbow"}
