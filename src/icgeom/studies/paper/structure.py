"""Does teaching write the graph into the activations? The share of the variance in its shape, against the control's."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement, Shares, Task, chosen_earlier
from icgeom.claims import UNIT_RANGE, number
from icgeom.plots import Canvas, Chart, Panel
from icgeom.studies.common import ADDED_TO, claim_of, has_no_shape, is_complete
from icgeom.studies.drawing import BLUE, GREY, Figures
from icgeom.studies.remedies import samples_to_ask_for, set_flags

report_rank = 2
left_out = has_no_shape

_LEAST_KEPT = 0.6
_PROMPTS_TRIED = 4
_ADDS_LITTLE = "teaching adds little or nothing to the graph's shape"


def shares_of(task: Measurements) -> Shares:
    return task.shares(task.judged)


def _above_the_bar(task: Measurements, shares: Shares, measure: str = "gain") -> Requirement:
    bar, lowest = geometry.gain_bar(task.graph), replace(shares, given_layers=chosen_earlier(-shares.gains_by_layer))
    otherwise, fall = _ADDS_LITTLE, number(-lowest.gain.value)
    if not shares.gain.low > bar and lowest.gain.high < 0 and lowest.gain.value < -bar:
        otherwise = f"teaching moves the words another way than into the shape, whose share falls by up to {fall}"
    return Requirement(measure, shares.gain, bar, otherwise)


def has_structure(task: Measurements) -> Requirement:
    return _above_the_bar(task, shares_of(task))


def resting_on_the_gain(task: Measurements, claim: Claim) -> Claim:
    """Such a claim has only the samples that have a gain, and cannot be judged where the gain cannot."""
    shares = shares_of(task)
    return replace(claim, n_samples=min(claim.n_samples, shares.n_samples), obstacle=shares.obstacle)


def gain_claim(task: Measurements, kind: str, text: str, figure: str, shares: Shares, measure: str = "gain") -> Claim:
    rule, control = _above_the_bar(task, shares, measure), (ADDED_TO.format("share"), shares.control.value)
    claim = claim_of(kind, text, [rule], control, figure=figure, n_samples=shares.n_samples, obstacle=shares.obstacle)
    if task.judged == "task":
        return claim
    flags = set_flags(task.name, {"random_orders": samples_to_ask_for(claim)})
    return replace(claim, more_samples=f"add {flags}")


def hop_profiles(task: Measurements) -> Float[np.ndarray, "sample hop"]:
    """Against a prior, at the layers where teaching does most, in whichever eigenspace."""
    rows, layers = [], task.main.held_out_layers()
    if task.judged != "task":
        gains = task.shares(task.judged, by_eigenspace=True).gains_by_layer
        layers = chosen_earlier(gains.reshape(len(gains), -1)) // gains.shape[-1]
    for sample, layer in enumerate(layers):
        pools = task[task.judged].pool, task[task.judged].control.pool
        own, control = (pool.totals(pool.prompts[sample], "last", slice(layer, layer + 1)) for pool in pools)
        rows.append(geometry.hop_profile(own.points[0], control.points[0], task.graph, halves=own.has_halves))
    return np.array(rows)


def dry_run_warnings(task: Task) -> Iterator[str]:
    """What the prompts alone show of the nodes that will be kept."""
    kept = []
    for index in range(min(_PROMPTS_TRIED, task.options.prompts)):
        there = set(range(task.graph.n_nodes))
        for condition in (task.conditions["task"], task.conditions["control"]):
            # Prompts that share one of several draws pool their words.
            step = draws if (draws := task.options.draws or 1) > 1 else condition.prompts
            labels = [task.prompt(condition, each).labels for each in range(index, condition.prompts, step)]
            first, last = condition.windows[-1]
            for start, end in itertools.pairwise((first, (first + last) // 2, last)):
                there &= {label for row in labels for label in row[start:end].tolist()}
        kept.append(len(there) / task.graph.n_nodes)
    if np.mean(kept) < _LEAST_KEPT:
        yield (
            f"{task.name}: only about {np.mean(kept):.0%} of the nodes will be in both halves of the window, "
            "so the gain will be noisy. Raise `window` and `length`."
        )


def numbers(task: Measurements) -> dict[str, Any]:
    shares, (profile, *ends) = shares_of(task), Estimate.band(task.once(hop_profiles))
    return {
        "share": shares.task,
        "control": {"share": shares.control},
        "share_gain": shares.gain,
        "share_gain_bar": geometry.gain_bar(task.graph),
        "chance_share": geometry.chance_share(task.graph),
        "share_layers": [task.entry.layers[index] for index in shares.layers],
        "nodes_kept": shares.kept.mean(),
        "hop_profile": profile,
        "hop_profile_intervals": np.transpose(ends),
    }


def claims(task: Measurements) -> Iterator[Claim]:
    text = f"The prompt gives the activations the shape of {task.title}"
    if task.judged != "task":
        text = f"On {task.title}, teaching a random order gives the activations its shape"
    if task.judged != "task" or not task.overrides_prior:
        yield gain_claim(task, "structure", text, "share", shares_of(task))


def findings(task: Measurements) -> Iterator[str]:
    share = number(shares_of(task).task.value)
    for claim in (each for each in claims(task) if not each.obstacle):
        what = "the graph's shape" if task.judged == "task" else "the shape of a randomly taught order"
        outcome = {"holds": "gives", "fails": "does not give"}.get(claim.verdict, "is not shown to give")
        yield (
            f"On {task.title}, the prompt {outcome} the activations {what}. That shape's share of the variance is "
            f"{share}, against {number(claim.control)} with shuffled words, a gain of {claim.value}."
            + (f" Here, {otherwise}." if (otherwise := claim.requirements[0].otherwise) != _ADDS_LITTLE else "")
        )


def figures(task: Measurements) -> Figures:
    return {"share": share_chart} | ({} if is_complete(task.graph) else {"hops": hops_chart})


def gain_panel(panel: Panel, task: Measurements) -> Panel:
    panel.axes("layer", "gain")
    panel.level(task.entry.layers, 0, "no gain")
    panel.level(task.entry.layers, geometry.gain_bar(task.graph), "the bar", "dash")
    return panel


def _subject(task: Measurements) -> str:
    samples = "draws" if task.pool().over_draws else "prompts"
    return f"{task.pool(task.judged).n_samples} {samples if task.judged == 'task' else 'random orders'}"


def share_chart(task: Measurements) -> Chart:
    shares, layers = shares_of(task), task.entry.layers
    canvas = Canvas(1, 2, size=(330, 260), gap=(80, 0), right=175, top=12)
    left = canvas.panel(0, 0).axes("layer", "share of the variance")
    left.y["rangemode"] = "tozero"
    left.band(layers, Estimate.band(shares.task_by_layer, UNIT_RANGE), "taught", BLUE)
    left.band(layers, Estimate.band(shares.control_by_layer, UNIT_RANGE), "shuffled control", GREY)
    left.level(layers, geometry.chance_share(task.graph), "chance", "dashdot")
    right = gain_panel(canvas.panel(0, 1), task)
    right.band(layers, Estimate.band(shares.gains_by_layer), "taught", BLUE)
    marker = {"color": "black", "size": 6, "symbol": "circle-open"}
    right.add("one sample, held out", x=np.take(layers, shares.layers), y=shares.gains, mode="markers", marker=marker)
    caption = (
        f"Left: the share of the variance that lies in the graph's shape, over {_subject(task)}. Right: the gain over "
        "shuffled words. Each circle is one sample, at the layer that was best for the samples before it, and the "
        f"claim is judged on their mean. On average a sample contains {shares.kept.mean():.0%} of the nodes."
    )
    return canvas.chart(f"How much of the variance has the shape of {task.title}", caption)


def hops_chart(task: Measurements) -> Chart:
    profile, canvas = Estimate.band(task.once(hop_profiles)), Canvas(size=(420, 260), right=175, top=12)
    hops = np.arange(profile.shape[1]) + 1
    panel = canvas.panel().axes("hops apart", "squared distance, taught − shuffled")
    panel.x["dtick"] = -(-len(hops) // 12)
    panel.level([0.5, len(hops) + 0.5], 0, "no change")
    panel.points(hops, profile, "held out", BLUE, joined=True)
    caption = (
        f"How teaching changes the distance between two words, by the hops between them, over {_subject(task)}. The "
        "unit is the mean squared distance. If the graph is drawn as itself, this starts below zero and rises."
    )
    return canvas.chart(f"Which words of {task.title} move together", caption)
