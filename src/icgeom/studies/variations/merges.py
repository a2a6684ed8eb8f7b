"""Several words to a node."""

import numpy as np
from jaxtyping import Float

from icgeom import geometry, graphs
from icgeom.analysis import Measurements, Shares, View
from icgeom.plots import Canvas, draw_view
from icgeom.studies.common import shares_words
from icgeom.studies.variations.gains import Gain


def _word_means(task: Measurements, condition: str) -> Float[np.ndarray, "sample layer cut word d_model"]:
    by_prompt = np.array([prompt.word_means for prompt in task.prompts(condition)], dtype=float)
    return task[condition].pool.by_sample(by_prompt).swapaxes(1, 2)


def _words_by_node(task: Measurements) -> graphs.Graph:
    """All words are joined, and those of one node twice as strongly. Its shape is whatever a node's words share."""
    nodes = np.array(task.emissions).argmax(axis=0)
    weights = 1.0 + np.equal.outer(nodes, nodes)
    np.fill_diagonal(weights, 0)
    return graphs.Graph(weights, task.graph.positions[nodes])


class Merges(Gain):
    """Do the words of one node come together? Each is read after the same words, so only the context can do it."""

    name, text = "merges", "The words of each node of {} come together"
    effect, measure = "bring the words of a node together", "fraction of variance between nodes"
    otherwise = "a node's words lie about as far apart as after shuffled words"

    def left_out(self, task: Measurements) -> str | bool:
        is_off = task.emissions is not None and not task.conditions["task"].has_context_alone
        return shares_words(task) or ("`context_alone` is off" if is_off else task.n_words <= task.graph.n_nodes)

    def shares(self, task: Measurements) -> Shares:
        """The fraction between nodes is the share of a graph of the words. The two cuts serve as halves."""
        own = _word_means(task, task.judged)
        control = _word_means(task, task[task.judged].control.name)
        return Shares.from_halves(own, control, _words_by_node(task), "use longer prompts")

    def draw(self, canvas: Canvas, task: Measurements, conditions: dict[str, str], shares: Shares) -> tuple[str, str]:
        nodes, layer = np.array(task.emissions).argmax(axis=0), shares.layers[-1]
        same_node = graphs.Graph(np.equal.outer(nodes, nodes) - np.eye(len(nodes)), task.graph.positions[nodes])
        for column, (title, name) in enumerate(conditions.items()):
            view = View.of(geometry.gram(next(task.prompts(name)).word_means[:, layer].mean(axis=0)), same_node, (1, 2))
            draw_view(canvas, 0, column, title, view, task.conditions[name].entry.emitted_words[0])
            canvas.traces[-1]["marker"] |= {"color": nodes.tolist(), "colorscale": "Rainbow"}
        return f"The words of {task.title}, coloured by node", (
            f"The first prompt's words, from context alone at layer {task.entry.layers[layer]}. Lines join the words "
            "of a node. A bigram counter would bring them together too, since the same words follow them."
        )


study = Merges()
