"""What several studies' figures and captions share."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from icgeom.analysis import Estimate, Measurements, View, clearer_picture, describe_layers
from icgeom.plots import COLOURS, Canvas, Chart, Panel, draw_view

# What a study's `figures` gives: how to draw each kind of figure.
Figures = Mapping[str, Callable[[Measurements], Chart]]

BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK = COLOURS
GREY = "#777777"

# How many indices `spaced` picks, at most.
_SPACED = 5


def picture_note(task: Measurements) -> str:
    """For a claim on the task's picture: its layer, and a clearer one if other samples would choose it."""
    return f"The picture is taken {describe_layers(task)}. {clearer_picture(task)}".strip()


def samples_called(task: Measurements) -> str:
    """What a caption calls the task's samples."""
    return "draws" if task.main.pool.over_draws else "prompts"


def draw_estimates(panel: Panel, measure: str, estimates: Mapping[str, Estimate]) -> None:
    """Side by side, each with its interval and its value written out. The first stands out in colour."""
    is_crowded = len(estimates) > 4
    panel.axes(y=measure)
    panel.categories("x", list(estimates), tickangle=-30 if is_crowded else 0)
    panel.y["rangemode"] = "tozero"
    for place, estimate in enumerate(estimates.values()):
        colour = BLUE if place == 0 else GREY
        panel.points([place], np.transpose([estimate]), "", colour)
        value_alone = str(Estimate(estimate.value))
        panel.label(value_alone, place, np.nan_to_num(estimate.value), xanchor="left", xshift=5)


def spaced(count: int, including: int) -> list[int]:
    """A few evenly spaced indices below `count`. The nearest to `including` gives way to it, but 0 always stays."""
    wanted = including % count
    indices = np.unique(np.linspace(0, count - 1, _SPACED).round().astype(int))
    distances = np.abs(indices - wanted)
    if including != 0:
        distances[0] += count
    indices[distances.argmin()] = wanted
    return sorted(set(indices.tolist()))


class Row(NamedTuple):
    """One row of a `layer_grid`: a function from a layer's index to its view, and what to call each node."""

    view_at: Callable[[int], View]
    words: Sequence[str]


def layer_grid(task: Measurements, rows: Mapping[str, Row]) -> Canvas:
    """Pictures of a few layers side by side, the task's own among them, in one named row for each of `rows`."""
    layer_indices = spaced(len(task.entry.layers), including=task.layer_index)
    room_for_title = max(0, 3 - len(layer_indices)) * 110
    canvas = Canvas(
        rows=len(rows),
        columns=len(layer_indices),
        size=(200, 200),
        gap=(12, 46),
        left=48 + room_for_title,
        right=14 + room_for_title,
        top=36,
        bottom=26,
    )
    for row, (name, (view_at, words)) in enumerate(rows.items()):
        for column, index in enumerate(layer_indices):
            title = f"layer {task.entry.layers[index]}" if row == 0 else ""
            panel = draw_view(canvas, row, column, title, view_at(index), words)
            if column == 0:
                panel.name_row(name)
    return canvas
