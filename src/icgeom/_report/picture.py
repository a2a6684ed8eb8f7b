"""The first screen's picture of a task beside its control. It is plain SVG, so that it waits for no script."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from icgeom._report.labels import label_offsets, needs_leader
from icgeom._report.layouts import MOST_LABELS, flat, node_colours
from icgeom.analysis import Measurements
from icgeom.analysis._estimates import number
from icgeom.analysis._measures import View, plane_label

_SIDE, _FONT_SIZE = 220, 12


def picture(task: Measurements, subject: str) -> dict[str, Any]:
    pool, plane = task.pool(), plane_label(task.components)
    dots = f"a node, pooled over {pool.n_samples} draws" if pool.over_draws else "a word"
    where = "" if task.layer is None else f" at layer {task.layer}"
    panels = (("the task", "task"), ("shuffled", task.control_of("task")))
    return {
        "side": _SIDE,
        "font_size": _FONT_SIZE,
        "panels": [_panel(title, task.view(condition), task.words(condition)) for title, condition in panels],
        "caption": f"{subject}: mean activations{where}, in {plane}. A dot is {dots}. Lines are the graph's edges.",
    }


def _panel(title: str, view: View, words: Sequence[str]) -> dict[str, Any]:
    panel: dict[str, Any] = {"title": f"{title}: fit {number(float(view.fit))}", "edges": "", "dots": [], "labels": []}
    if not np.isfinite(view.aligned).all():
        return panel
    points = flat(view.aligned) * _SIDE * 0.39 * [1, -1]
    at = points.round(1).tolist()
    panel["edges"] = "".join("M{} {}L{} {}".format(*at[one], *at[other]) for one, other in view.graph.edges)
    panel["dots"] = [(*place, colour) for place, colour in zip(at, node_colours(len(at)), strict=True)]
    if len(words) <= MOST_LABELS:
        offsets = label_offsets(points, words, _FONT_SIZE, _SIDE / 2)
        panel["labels"] = [
            (word, *(point + offset).round(1).tolist(), place if needs_leader(offset, word, _FONT_SIZE) else None)
            for word, point, place, offset in zip(words, points, at, offsets, strict=True)
        ]
    return panel
