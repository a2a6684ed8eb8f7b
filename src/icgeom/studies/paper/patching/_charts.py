"""Figures of swapped, rotated and ablated subspaces."""

import math

import numpy as np

from icgeom.analysis import Estimate
from icgeom.claims import UNIT_RANGE, number
from icgeom.plots import Canvas, Chart
from icgeom.studies.causal_options import WEAK_PLACEBO
from icgeom.studies.drawing import BLUE, GREEN, GREY, ORANGE, VERMILION
from icgeom.studies.paper.patching._effects import Patching


def patching_chart(study: Patching) -> Chart:
    entry = study.entry
    columns = 3 if len(entry.subspaces) in (6, 9) else 4
    canvas = Canvas(math.ceil(len(entry.subspaces) / columns), columns, size=(190, 170), gap=(42, 70), right=175)
    bands = {name: np.transpose([study.effect(name, layer) for layer in entry.layers]) for name in entry.subspaces}
    seen = np.nan_to_num(list(bands.values()))
    limits = (max(-0.5, min(0, seen.min()) - 0.05), min(1.5, max(1, seen.max()) + 0.05))
    whole = bands["full"][0]
    for place, subspace in enumerate(entry.subspaces):
        row, column = divmod(place, columns)
        panel = canvas.panel(row, column, study.label(subspace))
        panel.axes("layer", "" if column else "patch effect", y_range=limits)
        panel.line([entry.layer] * 2, limits, "the layer judged", GREEN, "dot", 1.2)
        panel.level(entry.layers, 0, "no effect")
        if subspace != "full":
            lookup = np.array([study.lookup(subspace, layer)[0] for layer in entry.layers])
            panel.line(entry.layers, lookup * whole, "a lookup model", ORANGE, "dash", 2)
        if subspace in study.placebos:
            panel.points(entry.layers, bands[study.placebos[subspace]], "its placebo", GREY, joined=True, size=5)
        panel.points(entry.layers, bands[subspace], "measured", BLUE, joined=True, size=6)
    caption = (
        f"Each panel swaps another part of the activation, for {len(entry.pairs[0])} pairs of words in each of "
        f"{study.n_prompts} prompts, with 95% intervals over prompts. A part is special only where it lies above its "
        "placebo, the same swap in another subspace of the words. Nearly any of those beats one of the whole stream. "
        f"Swapping {study.label(study.plane)} makes a "
        f"neighbour of the other word the top prediction in {number(study.top_word_moves(study.plane))} of the cases "
        f"where it was not, and swapping the whole difference does so in {number(study.top_word_moves('full'))}."
    )
    if shares := study.successor_shares():
        caption += (
            f" What follows the other word in the prior gets {number(shares['unpatched'])} before the swap, "
            f"{number(shares[study.plane])} after it, and {number(shares['target_read'])} if that word is read."
        )
    return canvas.chart(f"Patch effects on {study.subject}", caption)


def rotation_chart(study: Patching) -> Chart:
    graph, words, plane = study.graph, study.task[study.condition].words, study.label(study.plane)
    turned, angles = study.turned, np.array(study.entry.angles)
    degrees, probes = np.degrees(angles), np.arange(study.entry.rotated_words)
    # Round the ring, or round the middle of any other graph, so that a turn reads as a diagonal.
    places = (graph.positions - graph.positions.mean(axis=0)) @ [1, 1j]
    order = np.argsort(np.angle(places * np.conj(places[0]) * np.exp(1e-6j)) % (2 * np.pi), kind="stable")
    reached = np.abs(places[probes, None, None] * np.exp(1j * angles)[:, None] - places).argmin(axis=-1)

    canvas = Canvas(1, 2, size=(340, 300), gap=(165, 0), left=100, right=190)
    ticks = {"tickvals": [0, 90, 180, 270, 360]}
    left = canvas.panel(0, 0, f"next word after {words[0]}").axes("rotation (degrees)")
    first = turned[0, :, 0].mean(axis=0)[:, order].T
    left.heat(first, "probability", top=float(first.max()))
    canvas.traces[-1]["x"], canvas.traces[-1]["colorbar"]["x"] = degrees.tolist(), left.x["domain"][1] + 0.005
    left.categories("y", [words[node] for node in order])
    left.x.update(ticks)

    right = canvas.panel(0, 1, "all probe words").axes("rotation (degrees)", "probability", y_range=(0, 1))
    right.x.update(ticks)
    own = (graph.weights > 0)[probes, None]
    curves = (
        ("own neighbours", turned[0] * own, BLUE, "solid"),
        ("own, placebo", turned[1] * own, BLUE, "dash"),
        ("rotated-to neighbours", turned[0] * (graph.weights > 0)[reached], VERMILION, "solid"),
        ("rotated-to, placebo", turned[1] * (graph.weights > 0)[reached], VERMILION, "dash"),
    )
    bands = [Estimate.band(mass.sum(axis=-1).mean(axis=1), UNIT_RANGE) for _, mass, *_ in curves]
    for (name, _, *style), curve in zip(curves, bands, strict=True):
        right.band([*degrees, 360], np.hstack([curve, curve[:, :1]]), name, *style)
    right.level([0, 360], own.mean(), "chance")
    half = len(angles) // 2
    caption = (
        f"A probe is turned in {plane} at layer {study.entry.layer}. Half a turn takes the probability of its own "
        f"neighbours from {number(bands[0][0, 0])} to {number(bands[0][0, half])} (placebo: "
        f"{number(bands[1][0, half])}), and leaves {number(bands[2][0, half])} on those of the word nearest to where "
        f"it lands (placebo: {number(bands[3][0, half])})."
    )
    if study.entry.placebos_among_words:
        caption += " The placebo is the same turn in a random plane of the words."
    else:
        caption += f" That says little, since {WEAK_PLACEBO}."
    return canvas.chart(f"Rotating {plane} of {study.subject}", caption)


def ablation_chart(study: Patching) -> Chart:
    estimates = {name: Estimate.of(values, UNIT_RANGE) for name, values in study.ablated.items()}
    special = {"none": "nothing", "full": "all that tells words apart"}
    canvas = Canvas(size=(560, 280), right=100, top=12, bottom=135)
    panel = canvas.panel().axes(y="accuracy", y_range=(0, 1.02))
    panel.categories("x", [special.get(name) or study.label(name) for name in estimates], tickangle=-35)
    controls = {"none", "random", *study.placebos.values()}
    ends = [-0.5, len(estimates) - 0.5]
    panel.level(ends, estimates["none"].value, "intact", "dash")
    panel.level(ends, study.task.chance, "chance")
    for place, (name, estimate) in enumerate(estimates.items()):
        colour = VERMILION if name == study.plane else GREY if name in controls else BLUE
        panel.points([place], np.transpose([estimate]), "", colour, size=10)
    caption = (
        f"Each part is erased (set to its mean) at all positions of layer {study.entry.layer}, in "
        f"{len(study.ablated['none'])} prompts. Grey points are controls. Accuracy is {estimates['none']} intact."
    )
    for name in (study.plane, "graph"):
        if name in study.placebos:
            placebo = study.placebos[name]
            caption += (
                f" It is {number(estimates[name].value)} without {study.label(name)}, and "
                f"{number(estimates[placebo].value)} without its placebo, {study.label(placebo)}. Its loss less "
                f"the placebo's is {study.accuracy_lost_beyond_placebo(name)}."
            )
    return canvas.chart(f"Erasing components of {study.subject}", caption)
