"""Does the prompt teach the model where a hidden process is?

The true beliefs are decoded from the activations on fresh stretches of the process, which `fresh_text` records.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from einops import rearrange
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from icgeom import dull, geometry, samplers
from icgeom.analysis import Claim, Estimate, Measurements, RecordedCondition, Requirement, Shares
from icgeom.claims import MARGIN, number
from icgeom.plots import Chart, Panel
from icgeom.studies import learns
from icgeom.studies.common import shares_words
from icgeom.studies.drawing import Figures
from icgeom.studies.fresh_text import LENGTH, SETTLING, next_chances, stretch_words
from icgeom.studies.variations.gains import REPORT_RANK, Gain, gain_canvas, taught_and_shuffled

report_rank = REPORT_RANK
terms = {
    "belief": "The exact chance that the process is at each hidden node, given the words so far.",
    "R²": "How well one set of numbers is predicted from another by a linear map. 1 is perfectly.",
    "reservoir": "An untrained recurrent net that reads the same words.",
}

Beliefs = Float[np.ndarray, "scored node"]


def left_out(task: Measurements) -> str | bool:
    if task.emissions is None:
        return True
    if not shares_words(task):
        return "each word tells its node"
    return "stretches" not in task.notes


# The measure


class Truth(NamedTuple):
    """The exact belief at each scored word after one prompt, and the stretch that the word is in."""

    beliefs: Beliefs
    stretches: Int[np.ndarray, " scored"]


def _truths(task: Measurements) -> Iterator[Truth]:
    rule = task.main.entry.rule
    assert rule is not None
    transitions = rule.next_chances(task.graph, np.arange(task.graph.n_nodes))
    for words in stretch_words(task):
        beliefs = samplers.beliefs(transitions, np.array(task.emissions), words)[:, SETTLING:]
        yield Truth(
            beliefs=rearrange(beliefs, "stretch place node -> (stretch place) node"),
            stretches=np.arange(len(words)).repeat(LENGTH - SETTLING),
        )


def _activations(task: Measurements, condition: RecordedCondition) -> Iterator[Float[np.ndarray, "layer scored d"]]:
    """Each prompt's, at length 1, or a few outsized ones would decide the result."""
    for recording in task.recorded(f"stretches {condition.name}"):
        activations = recording.cuts[0].means
        norms = np.linalg.norm(activations, axis=-1, keepdims=True)
        yield activations / norms.clip(1e-30)


def _r2(task: Measurements, prompts: Iterable[Float[np.ndarray, "*layer scored d"]]) -> Float[np.ndarray, "sample ..."]:
    """How well the beliefs are decoded from some features of each of the `prompts`, on stretches that are held out."""
    by_prompt = []
    for features, truth in zip(prompts, _truths(task), strict=True):
        by_prompt.append(geometry.decoding(features, truth.beliefs, truth.stretches))
    return task.main.pool.by_sample(np.array(by_prompt))


def _words_so_far(task: Measurements) -> Int[np.ndarray, "prompt scored place"]:
    """Each scored word with those before it in its stretch, padded on the left with −1."""
    padded = np.pad(stretch_words(task), [(0, 0), (0, 0), (LENGTH - 1, 0)], constant_values=-1)
    so_far = sliding_window_view(padded, LENGTH, axis=-1)[:, :, SETTLING:]
    return rearrange(so_far, "prompt stretch scored place -> prompt (stretch scored) place")


def _rivals(task: Measurements) -> dict[str, Float[np.ndarray, " sample"]]:
    """The R² from features that no prompt has taught."""
    so_far = _words_so_far(task)
    words = np.arange(task.n_words)
    one_hot = np.equal.outer(so_far[..., -8:], words)
    last_8_words = rearrange(one_hot, "prompt scored place word -> prompt scored (place word)")
    reservoir_states = (dull.reservoir(texts, words)[0] for texts in so_far)
    return {
        "last_8_words": _r2(task, last_8_words),
        "reservoir": _r2(task, reservoir_states),
        "true_next_word_chances": _r2(task, task.once(next_chances)),
    }


def _gain(task: Measurements) -> Gain:
    taught = task[task.judged]
    r2 = _r2(task, _activations(task, taught))
    control_r2 = _r2(task, _activations(task, taught.control))
    return Gain("R²", Shares(r2, control_r2, kept=np.ones(len(r2))), _rivals(task))


# What is reported


def numbers(task: Measurements) -> dict[str, Any]:
    return {"belief": task.once(_gain).numbers("r2")}


def claims(task: Measurements) -> Iterator[Claim]:
    gain = task.once(_gain)
    held_out_r2 = gain.scores.at(gain.scores.task_by_layer)
    lead = Estimate.of(held_out_r2 - gain.rivals["last_8_words"])
    yield gain.claim(
        "belief",
        f"The prompt teaches the model to track the hidden node of {task.title}",
        needs=learns(task),
        requirements=[
            gain.exceeds(MARGIN, "the beliefs are decoded about as well after shuffled words"),
            Requirement(
                "lead in R² over the last 8 words alone",
                lead,
                bar=0,
                otherwise="the last words alone tell the beliefs best",
            ),
        ],
        obstacle=_no_room_to_gain(gain.scores.control.value),
    )


def _no_room_to_gain(control_r2: float) -> str | None:
    if control_r2 > 1 - MARGIN:
        return (
            f"the beliefs are decoded at an R² of {number(control_r2)} with nothing taught, from the last words "
            f"or from what the model knew already. No gain could reach {MARGIN}, so this process cannot tell"
        )
    return None


def findings(task: Measurements) -> Iterator[str]:
    (claim,) = claims(task)
    effect = "improve the model's beliefs about the hidden node"
    return task.once(_gain).findings(task.title, claim.verdict, effect)


# The figure


def figures(task: Measurements) -> Figures:
    return {"belief": belief_chart}


def belief_chart(task: Measurements) -> Chart:
    gain = task.once(_gain)
    layer_index = gain.scores.layers[-1]
    truth = next(_truths(task))
    clouds = {"the true beliefs": truth.beliefs}
    for title, condition in taught_and_shuffled(task).items():
        activations = next(_activations(task, condition))[layer_index]
        clouds[f"decoded, {title}"] = geometry.decoded(activations, truth.beliefs, truth.stretches)

    canvas = gain_canvas(2, 2)
    node_places = task.graph.positions[:, [0, -1]]
    likeliest_nodes = truth.beliefs.argmax(axis=1)
    for count, (title, beliefs) in enumerate(clouds.items()):
        row, column = divmod(count, 2)
        _draw_beliefs(canvas.panel(row, column, title), beliefs, node_places, likeliest_nodes)
    gain.draw(canvas.panel(1, 1))

    layer = task.notes["stretches"]["layers"][layer_index]
    caption = (
        "A dot is a word of the fresh text after the first prompt. It lies nearer a node's place the "
        "more the belief favours that node, and has the colour of the truly likeliest. The decoder reads "
        f"layer {layer}, and was fitted to other text. Bars are 95% intervals."
    )
    return canvas.chart(f"Beliefs about the hidden node of {task.title}", caption)


def _draw_beliefs(
    panel: Panel, beliefs: Beliefs, node_places: Float[np.ndarray, "node 2"], colours: Int[np.ndarray, " scored"]
) -> None:
    x, y = (beliefs @ node_places).T
    panel.add(x=x, y=y, mode="markers", marker={"color": colours, "colorscale": "Rainbow", "size": 4})
    for axis, coordinates in zip((panel.x, panel.y), node_places.T, strict=True):
        margin = 0.2 * np.ptp(coordinates)
        axis.update(visible=False, range=[coordinates.min() - margin, coordinates.max() + margin])
