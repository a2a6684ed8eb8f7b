"""Does teaching write the graph into the activations? The share of the variance in its shape, against the control's."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement, Shares, Task, chosen_earlier
from icgeom.plots import Canvas, Chart, Panel
from icgeom.studies._common import has_no_shape, is_complete, number
from icgeom.studies._drawing import BLUE, GREY, Figures

report_rank = 2
left_out = has_no_shape

_LEAST_KEPT = 0.6
_PROMPTS_TRIED = 4


def shares_of(task: Measurements) -> Shares:
    return task.shares(task.judged)


def _above_the_bar(task: Measurements, shares: Shares) -> Requirement:
    bar, lowest = geometry.gain_bar(task.graph), replace(shares, given_layers=chosen_earlier(-shares.gains_by_layer))
    moves_otherwise = not shares.gain.low > bar and lowest.gain.high < 0 and lowest.gain.value < -bar
    otherwise = (
        "teaching moves the words, but another way than into the graph's shape, whose share falls by up to "
        f"{number(-lowest.gain.value)}"
    )
    return Requirement("gain", shares.gain, bar, otherwise * moves_otherwise)


def has_structure(task: Measurements) -> Requirement:
    return _above_the_bar(task, shares_of(task))


def resting_on_the_gain(task: Measurements, claim: Claim) -> Claim:
    """Such a claim has only the samples that have a gain, and cannot be judged where the gain cannot."""
    shares = shares_of(task)
    return replace(claim, n_samples=min(claim.n_samples, shares.n_samples), obstacle=shares.obstacle)


def gain_claim(task: Measurements, kind: str, text: str, figure: str, shares: Shares) -> Claim:
    return Claim(
        id=kind,
        text=text,
        figure=figure,
        measure="share gained over shuffled",
        value=shares.gain,
        control_label="the shuffled share itself",
        control=shares.control.value,
        requirements=(_above_the_bar(task, shares),),
        n_samples=shares.n_samples,
        obstacle=shares.obstacle,
        more_samples=Claim.more_samples if task.judged == "task" else "raise `random_orders`",
    )


def chosen_in_any_eigenspace(gains: Float[np.ndarray, "sample layer eigenspace"]) -> tuple[np.ndarray, ...]:
    """Each sample's layer and eigenspace."""
    return np.unravel_index(chosen_earlier(gains.reshape(len(gains), -1)), gains.shape[1:])


def hop_profiles(task: Measurements) -> Float[np.ndarray, "sample hop"]:
    """Against a prior, at the layers where teaching does most, in whichever eigenspace."""
    rows, layers = [], task.held_out_layers()
    if task.judged != "task":
        layers, _ = chosen_in_any_eigenspace(task.shares(task.judged, by_eigenspace=True).gains_by_layer)
    for sample, layer in enumerate(layers):
        (own, halves), (control, _) = (
            task.pool(name).totals(sample, -1, slice(layer, layer + 1)).points
            for name in (task.judged, task.control_of(task.judged))
        )
        rows.append(geometry.hop_profile(own[0], control[0], task.graph, halves=halves))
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
    if task.judged != "task":
        text = f"A random order taught on {task.name} takes the graph's shape"
        yield gain_claim(task, "structure", text, "share", shares_of(task))
    elif not task.overrides_prior:
        text = f"Teaching writes the graph of {task.name} into the activations"
        yield gain_claim(task, "structure", text, "share", shares_of(task))


def findings(task: Measurements) -> Iterator[str]:
    shares = shares_of(task)
    for claim in claims(task):
        if claim.obstacle:
            yield f"On {task.name}, the gain cannot be judged: {claim.obstacle}."
            continue
        what = "the taught shape" if task.judged == "task" else "a randomly taught order's shape"
        outcome = {"holds": "is written into", "fails": "is not written into"}.get(
            claim.verdict, "is not shown to be in"
        )
        said = claim.requirements[0].otherwise or f"{what} {outcome} the activations"
        yield (
            f"On {task.name}, {said}. At held-out layers, that shape's share of the variance is "
            f"{number(shares.task.value)}, against {number(shares.control.value)} when shuffled, "
            f"a gain of {shares.gain}."
        )


def figures(task: Measurements) -> Figures:
    return {"share": share_chart} | ({} if is_complete(task.graph) else {"hops": hops_chart})


def gain_panel(panel: Panel, task: Measurements) -> Panel:
    panel.axes("layer", "gain in share")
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
    left.band(layers, Estimate.band(shares.task_by_layer), "taught", BLUE)
    left.band(layers, Estimate.band(shares.control_by_layer), "shuffled control", GREY)
    left.level(layers, geometry.chance_share(task.graph), "chance", "dashdot")
    right = gain_panel(canvas.panel(0, 1), task)
    right.band(layers, Estimate.band(shares.gains_by_layer), "taught", BLUE)
    marker = {"color": "black", "size": 6, "symbol": "circle-open"}
    right.add("one sample, held out", x=np.take(layers, shares.layers), y=shares.gains, mode="markers", marker=marker)
    caption = (
        f"The share of the word means' variance that lies in the shape of {task.graph.name}, over {_subject(task)}. "
        f"Each circle is one of them, at the layer that those before it chose. Their mean gain is {shares.gain}, "
        f"where the bar is {geometry.gain_bar(task.graph):.2g}, with {shares.kept.mean():.0%} of the nodes kept."
    )
    return canvas.chart(f"{task.name}: the share and its gain", caption)


def hops_chart(task: Measurements) -> Chart:
    profile, canvas = Estimate.band(task.once(hop_profiles)), Canvas(size=(420, 260), right=175, top=12)
    hops = np.arange(profile.shape[1]) + 1
    panel = canvas.panel().axes("hops apart", "squared distance, taught − shuffled")
    panel.x["dtick"] = -(-len(hops) // 12)
    panel.level([0.5, len(hops) + 0.5], 0, "no change")
    panel.points(hops, profile, "held out", BLUE, joined=True)
    first = ", ".join(f"{number(value)} at {hop}" for hop, value in zip(hops[:3], profile[0], strict=False))
    caption = (
        f"How teaching moves two words, by their distance on the graph, over {_subject(task)} and in units of the mean "
        f"squared distance: {first}. A graph that is drawn as itself starts below zero and rises."
    )
    return canvas.chart(f"{task.name}: the hop profile", caption)
