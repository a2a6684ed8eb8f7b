"""The first screen's picture of a task beside its control. It is plain SVG, so that it waits for no script."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from icgeom.analysis import Measurements, clearer_picture, describe_layers
from icgeom.claims import number
from icgeom.plots.labels import label_offsets, needs_leader
from icgeom.plots.layouts import MOST_LABELS, flat, node_colours
from icgeom.views import View, plane_label

_SIDE, _FONT_SIZE = 220, 12


def picture(task: Measurements, subject: str) -> dict[str, Any]:
    pool, plane = task.pool(), plane_label(task.components)
    dots = f"a node, pooled over {pool.n_samples} draws" if pool.over_draws else "a word"
    caption = (
        f"Mean activations on {subject}, in {plane}, {describe_layers(task)}. A dot is {dots}, and a line is an edge."
    )
    panels = (("the task", "task"), ("shuffled", task.main.control.name))
    return {
        "side": _SIDE,
        "font_size": _FONT_SIZE,
        "panels": [_panel(title, task[condition].pooled().view, task[condition].words) for title, condition in panels],
        "caption": f"{caption} {clearer_picture(task)}".strip(),
    }


def _panel(title: str, view: View, words: Sequence[str]) -> dict[str, Any]:
    panel: dict[str, Any] = {"title": f"{title}: fit {number(float(view.fit))}", "edges": "", "dots": [], "labels": []}
    there = np.flatnonzero(np.isfinite(view.aligned[:, 0])).tolist()
    if not there:
        return panel
    points, colours = flat(view.aligned) * _SIDE * 0.39 * [1, -1], node_colours(len(words))
    at = {node: points[node].round(1).tolist() for node in there}
    panel["edges"] = "".join("M{} {}L{} {}".format(*at[a], *at[b]) for a, b in view.graph.edges if a in at and b in at)
    panel["dots"] = [(*at[node], colours[node]) for node in there]
    if len(there) <= MOST_LABELS:
        offsets = label_offsets(points[there], [words[node] for node in there], _FONT_SIZE, _SIDE / 2)
        panel["labels"] = [
            (
                words[node],
                *(points[node] + offset).round(1).tolist(),
                needs_leader(offset, words[node], _FONT_SIZE) and at[node],
            )
            for node, offset in zip(there, offsets, strict=True)
        ]
    return panel
