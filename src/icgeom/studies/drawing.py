"""What several studies' figures share."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from icgeom.analysis import Estimate, Measurements, View, clearer_picture, describe_layers
from icgeom.plots import COLOURS, Canvas, Chart, Panel, draw_view

Figures = Mapping[str, Callable[[Measurements], Chart]]

BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK = COLOURS
GREY = "#777777"
_SPACED = 5


def picture_note(task: Measurements) -> str:
    """For a claim on the task's picture: its layer, and a clearer one if other samples would choose it."""
    return f"The picture is taken {describe_layers(task)}. {clearer_picture(task)}".strip()


def draw_estimates(panel: Panel, measure: str, estimates: Mapping[str, Estimate]) -> None:
    """Side by side, each with its interval."""
    panel.axes(y=measure).categories("x", list(estimates), tickangle=-30 if len(estimates) > 4 else 0)
    panel.y["rangemode"] = "tozero"
    for place, estimate in enumerate(estimates.values()):
        panel.points([place], np.transpose([estimate]), "", GREY if place else BLUE)
        panel.label(str(Estimate(estimate.value)), place, np.nan_to_num(estimate.value), xanchor="left", xshift=5)


def spaced(count: int, including: int) -> list[int]:
    """A few evenly spaced indices from 0, with the nearest later one giving way to `including`."""
    indices = np.unique(np.linspace(0, count - 1, _SPACED).round().astype(int))
    movable = np.abs(indices - including % count) + np.where((indices == 0) & (including != 0), count, 0)
    indices[movable.argmin()] = including % count
    return sorted(set(indices.tolist()))


def layer_grid(task: Measurements, rows: Mapping[str, tuple[Callable[[int], View], Sequence[str]]]) -> Canvas:
    """A few layers side by side. Each named row has a function from a layer's index to its view, and its words."""
    layers = spaced(len(task.entry.layers), task.layer_index)
    spare = max(0, 3 - len(layers)) * 110  # Room for the title.
    margins = {"left": 48 + spare, "right": 14 + spare, "top": 36, "bottom": 26}
    canvas = Canvas(len(rows), len(layers), size=(200, 200), gap=(12, 46), **margins)
    for row, (name, (view_at, words)) in enumerate(rows.items()):
        for column, layer in enumerate(layers):
            title = f"layer {task.entry.layers[layer]}" if row == 0 else ""
            panel = draw_view(canvas, row, column, title, view_at(layer), words)
            if column == 0:
                panel.name_row(name)
    return canvas
