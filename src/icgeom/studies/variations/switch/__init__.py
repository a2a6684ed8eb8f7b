"""Does the model follow a change of graph? The same words are placed afresh in mid-prompt."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainSerializer

from icgeom import graphs
from icgeom.analysis import Claim, Condition, Estimate, Measurements, Requirement, Task
from icgeom.claims import MARGIN, UNIT_RANGE, number
from icgeom.plots import Canvas, Chart
from icgeom.studies import InputError, Lab, Options, option
from icgeom.studies.common import with_loops
from icgeom.studies.drawing import BLUE, INK, VERMILION, Figures
from icgeom.studies.paper.learning import needs_context_alone
from icgeom.studies.variations.switch._sampling import Switching, choose_places
from icgeom.studies.variations.switch._tracks import Track, accuracy_track, from_context_alone, share_track

_MOST_WINDOWS = 12
_LEAST_WORDS = 4

report_rank = 0


class Switch(Options):
    at: Annotated[int, Field(ge=_LEAST_WORDS)] | None = option(
        None, "Words before the switch. Unset: half of them.", 600
    )
    graph: Annotated[Any, PlainSerializer(lambda graph: getattr(graph, "name", graph))] = option(
        None, "The graph after it. Unset: the task's own.", "ring:16", paths=True
    )


class SwitchOptions(Options):
    switch: Switch | None = option(None, "Adds prompts whose words are placed afresh part-way. The table turns it on.")


options = SwitchOptions


def conditions(task: Task) -> dict[str, Condition]:
    if (switch := task.options.switch) is None:
        return {}
    if task.emissions is not None:
        raise InputError("`switch` takes each word for a node, so it cannot go with `emissions`.")
    if task.options.sequences is not None:
        raise InputError("The `sequences` are fixed, so they cannot go with `switch`.")
    main, length, at = task.conditions["task"], task.length, switch.at or task.length // 4 * 2
    if at > length - _LEAST_WORDS:
        raise InputError(
            f"A switch at {at:,} of {length:,} words leaves too few after it. Lower it, or raise `length`."
        )
    if task.options.in_pairs and at % 2:
        raise InputError(f"`switch.at` counts words, so with pairs it must be even, not {at}.")
    reading = task.options.graph_reading if os.path.isfile(os.path.expanduser(str(switch.graph))) else {}
    second = task.graph if switch.graph is None else graphs.parse(switch.graph, **reading)
    second.hop_distances  # noqa: B018 (raises for a disconnected graph)
    if second.n_nodes != task.graph.n_nodes:
        raise InputError(
            f"A switch keeps the words, so it cannot lead from {task.graph.n_nodes} nodes to the {second.n_nodes} "
            f"of {second.name}."
        )
    places = [choose_places(task.graph, second, task.seed, index) for index in range(main.prompts)]
    width = length - main.windows[-1][0]
    step = max(width // 2, length // _MOST_WINDOWS)
    ends = sorted({at, length, *(end for end in range(at % step, length - step // 2, step) if end >= width)})
    windows = tuple((max(0, end - width), end) for end in ends)
    crossed = main.crossed and not task.options.in_pairs
    made = task.variant("switch", sampler=Switching(main.sampler, at, second, places), windows=windows, crossed=crossed)
    return {name: replace(each, windows=windows) for name, each in made.items()}


def interventions(lab: Lab) -> None:
    if lab.task.options.switch:
        sampler: Any = lab.task.conditions["switch"].sampler
        second = {
            "name": sampler.second.name,
            "matrix": with_loops(sampler.second),
            "positions": sampler.second.positions,
        }
        lab.note("switch", {"at": sampler.at, "graph": second, "places": sampler.places})


def _tracks(task: Measurements) -> dict[str, Track]:
    return {"accuracy": task.once(accuracy_track), "share": task.once(share_track)}


def _crossings(task: Measurements) -> dict[str, Estimate | None]:
    return {name: track.crossing(task.notes["switch"]["at"], task.entry.seed) for name, track in _tracks(task).items()}


def left_out(task: Measurements) -> bool:
    return "switch" not in task.notes


def numbers(task: Measurements) -> dict[str, Any]:
    found = {"at": task.notes["switch"]["at"], "graph": task.notes["switch"]["graph"]["name"]}
    for name, track in _tracks(task).items():
        found[name] = {"crosses_after": task.once(_crossings)[name]}
        for when, points in (("before", track.before), ("end", track.end)):
            old, new = track.level(points).T
            found[name][when] = {"old": Estimate.of(old, UNIT_RANGE), "new": Estimate.of(new, UNIT_RANGE)}
    return {"switch": found}


def claims(task: Measurements) -> Iterator[Claim]:
    measure = "probability of the new graph's steps"
    if task.conditions["switch"].entry.crossed_predictions:
        measure += " from context alone"
        own, shuffled = (from_context_alone(task, name) for name in ("switch", "switch-control"))
    else:
        track = task.once(accuracy_track)
        own, shuffled = track.level(track.end), track.level(track.end, shuffled=True)
    old, new = own.T
    yield Claim(
        id="switch",
        text=f"When {task.title} is changed in mid-prompt, the model follows the new graph",
        figure="switch",
        measure=measure,
        value=Estimate.of(new, UNIT_RANGE),
        control_label="of the old graph's",
        control=Estimate.of(old).value,
        requirements=(
            Requirement("lead over the old steps", Estimate.of(new - old), MARGIN, "the new graph does not take over"),
            Requirement("lead over shuffled words", Estimate.of(new - shuffled[:, 1]), MARGIN, "the order adds little"),
        ),
        n_samples=int(np.isfinite(new).sum()),
        obstacle=needs_context_alone(task, "switch"),
    )


def _overtakes(crossing: Estimate | None) -> str:
    if crossing is None:
        return "is not shown to overtake the old"
    return "overtakes the old {:.0f} words [{:.0f}, {:.0f}] after the switch".format(*crossing).replace("-", "−")


def findings(task: Measurements) -> Iterator[str]:
    for name, track in _tracks(task).items():
        old, new = (number(Estimate.of(each).value) for each in track.level(track.end).T)
        yield (
            f"Measured by {name}, the graph that replaces {task.title} {_overtakes(task.once(_crossings)[name])}. It "
            f"ends at {new}, and the old at {old}."
        )


def figures(task: Measurements) -> Figures:
    return {"switch": switch_chart}


def switch_chart(task: Measurements) -> Chart:
    canvas, note = Canvas(1, 2, size=(340, 300), right=150), task.notes["switch"]
    titles = {"accuracy": "probability of steps that only it allows", "share": "share of the variance"}
    for column, (name, track) in enumerate(_tracks(task).items()):
        panel = canvas.panel(0, column, name).axes("context (words)", titles[name])
        panel.x["range"], panel.y["rangemode"] = [0, task.entry.length], "tozero"
        for label, colour, own, shuffled in zip(
            ("old", "new"), (BLUE, VERMILION), track.bands(), track.bands(True), strict=True
        ):
            panel.band(track.middles, own, f"{label} graph", colour)
            panel.line(track.middles, shuffled[0], f"{label}, shuffled", colour, "dot", 1.2)
        panel.line([note["at"]] * 2, [0, np.nanmax(track.bands(), initial=0)], "switch", INK, "dash", 1)
    caption = (
        f"After {note['at']:,} words on {task.title}, each prompt places its words afresh on the new "
        "graph. A share stands at the middle of its window. Missing words raise it, and the "
        "shuffled lines alike. Bands are 95% intervals."
    )
    return canvas.chart(f"A change of graph, from {task.title}", caption)
