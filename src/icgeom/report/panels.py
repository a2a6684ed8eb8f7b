"""A figure taken apart: any one panel as a figure of its own, and every plotted number as a table's row."""

import copy
import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from icgeom.errors import InputError
from icgeom.plots.canvas import INK, Chart, Spec, as_text, literal
from icgeom.plots.layouts import WORD, word_labels

COLUMNS = ("panel", "title", "series", "label", "x", "y", "z", "x_low", "x_high", "y_low", "y_high")
_MARGIN = 6


@dataclass(frozen=True)
class _Part:
    """The traces on one x axis. `title` is plotly's markup."""

    axis: str
    title: str
    traces: list[dict[str, Any]]


def _parts(spec: Spec) -> list[_Part]:
    meta, by_axis = spec["layout"].get("meta"), dict[str, list[dict[str, Any]]]()
    titles = meta.get("panels", {}) if isinstance(meta, dict) else {}
    for trace in spec["data"]:
        by_axis.setdefault(trace.get("xaxis", "x"), []).append(trace)
    return [_Part(axis, titles.get(axis, ""), by_axis[axis]) for axis in sorted(by_axis, key=lambda a: int(a[1:] or 1))]


def _key(axis: str) -> str:
    return f"{axis[0]}axis{axis[1:]}"


def figure_rows(spec: Spec) -> list[dict[str, Any]]:
    """A row for each point or cell. What does not answer to the pointer, such as edges and shading, is left out."""
    return [
        dict.fromkeys(COLUMNS) | {"panel": number, "title": as_text(part.title)} | row
        for number, part in enumerate(_parts(spec), 1)
        for trace in part.traces
        if trace.get("hoverinfo") != "skip"
        for row in _trace_rows(trace, spec["layout"])
    ]


def _trace_rows(trace: dict[str, Any], layout: dict[str, Any]) -> Iterator[dict[str, Any]]:
    def read(axis: str, place: int) -> Any:
        if isinstance(trace.get("meta"), dict) and axis in trace["meta"]:
            return trace["meta"][axis][place]
        value = trace[axis][place] if axis in trace else place
        ticks = layout.get(_key(trace.get(f"{axis}axis", axis)), {})
        if "ticktext" in ticks and ticks.get("type") != "log" and isinstance(value, int | float):
            value = dict(zip(ticks["tickvals"], ticks["ticktext"], strict=False)).get(round(value), value)
        return as_text(value) if isinstance(value, str) else value

    series, cells = {"series": as_text(trace.get("name", ""))}, trace.get("z") or [None]
    if isinstance(cells[0], list):
        across = [read("x", column) for column in range(len(cells[0]))]
        for row, values in enumerate(cells):
            line = series | {"y": read("y", row)}
            yield from (line | {"x": x, "z": value} for x, value in zip(across, values, strict=True))
        return
    trace = {"y": trace["values"]} | trace if "values" in trace else trace
    labels: list[str] = next(
        (trace[key] for key in ("hovertext", "text", "labels") if isinstance(trace.get(key), list)), []
    )
    for place in range(min((len(trace[axis]) for axis in "xyz" if axis in trace), default=0)):
        point = {axis: read(axis, place) for axis in "xyz" if axis in trace}
        for axis in point.keys() & set("xy"):
            bars = trace.get(f"error_{axis}", {})
            for end, sign, key in (("low", -1, "arrayminus"), ("high", 1, "array")):
                reach, value = bars.get(key, bars.get("array", []))[place : place + 1], trace[axis][place]
                if reach and None not in (reach[0], value):
                    point[f"{axis}_{end}"] = round(value + sign * reach[0], 10)
        yield series | {"label": as_text(labels[place]) if place < len(labels) else ""} | point


def single_panel(chart: Chart, number: int, width: int, height: int | None, font: str, font_size: float) -> Spec:
    parts = _parts(spec := copy.deepcopy(chart.spec))
    if number not in range(1, len(parts) + 1):
        known = "; ".join(f"{place}: {as_text(part.title) or chart.title}" for place, part in enumerate(parts, 1))
        raise InputError(f"There is no panel {number!r}. The panels are {known}.")
    if not (font_size > 0 and min(width, width if height is None else height) >= 8 * font_size):
        raise InputError(f"Sizes are in pixels, 96 to the inch, and leave no room for text of size {font_size}.")
    part = parts[int(number) - 1]
    title = _wrapped(part.title or literal(chart.title), width, font_size)
    top = round((1.3 * title.count("<br>") + 2.1) * font_size)
    layout: dict[str, Any] = _own_layout(spec["layout"], part, width, font_size) | {
        "width": width,
        "font": {"family": font, "size": font_size, "color": INK},
        "title": {"text": title, "font": {"size": font_size}, "x": 0.5, "y": 1, "yanchor": "top"},
        "margin": {"l": _MARGIN, "r": _MARGIN, "t": top, "b": _MARGIN},
        "legend": {"orientation": "h", "x": 0, "y": 0, "xref": "container", "yref": "container", "tracegroupgap": 0},
    }
    layout["title"]["pad"] = {"t": font_size * (1.2 if "<br>" in title else 0.4)}
    names: set[str] = set()
    for trace in part.traces:
        trace["showlegend"] = bool(trace.get("name")) and trace["name"] not in names
        names |= {trace["name"]} if trace["showlegend"] else set()
        if "colorbar" in trace:
            name = {"text": _title(trace["colorbar"]), "side": "right", "font": {"size": font_size}}
            trace.update(showscale=True, colorbar={"title": name, "thickness": 8, "xpad": 4})
    layout["showlegend"] = bool(names)
    if points := next((trace for trace in part.traces if trace.get("meta") == WORD), None):
        layout["margin"]["b"] = bottom = round(1.8 * font_size)
        layout["height"] = height or width - 2 * _MARGIN + top + bottom
        _label_afresh(layout, points, min(width - 2 * _MARGIN, layout["height"] - top - bottom), font_size)
    else:
        columns = max(1, int(width / (0.55 * font_size * max(map(len, names), default=0) + 50)))
        layout["height"] = height or round(0.7 * width + top + -(-len(names) // columns) * (1.3 * font_size + 5))
    return {"data": part.traces, "layout": layout}


def _own_layout(whole: dict[str, Any], part: _Part, width: int, font_size: float) -> dict[str, Any]:
    """The part's axes and notes, renamed to be the figure's first. Its traces are changed to match."""
    uprights = dict.fromkeys(trace.get("yaxis", "y") for trace in part.traces)
    names = {part.axis: "x"} | {axis: f"y{place if place > 1 else ''}" for place, axis in enumerate(uprights, 1)}
    layout = {key: value for key, value in whole.items() if not key.startswith(("xaxis", "yaxis", "meta"))}
    for old, new in names.items():
        axis = dict(whole.get(_key(old), {}))
        # In a grid, a row's panels share the range of its first, which alone has the title.
        alike = [
            each
            for key, each in whole.items()
            if key.startswith(f"{old[0]}axis") and all(each.get(k) == axis.get(k) for k in ("domain", "range", "type"))
        ]
        title = _wrapped(
            next(filter(None, map(_title, (axis, *alike))), ""), (1 if new == "x" else 0.55) * width, font_size
        )
        if new == "x" and all(isinstance(tick, int) for tick in axis.get("ticktext", [None])):
            step = math.ceil(4 * font_size * len(axis["ticktext"]) / width)
            axis |= {key: axis[key][::step] for key in ("tickvals", "ticktext")}
        axis |= {key: names.get(axis[key]) for key in ("scaleanchor", "overlaying", "matches") if key in axis}
        axis |= {"domain": [0, 1], "anchor": "y" if new == "x" else "x", "automargin": True}
        layout[_key(new)] = axis | {"title": {"text": title, "standoff": 4, "font": {"size": font_size}}}
    for trace in part.traces:
        trace.update({key: names[trace[key]] for key in ("xaxis", "yaxis") if key in trace})
    for kind in ("annotations", "shapes"):
        layout[kind] = []
        for note in whole.get(kind, ()):
            (x, *x_domain), (y, *y_domain) = (note.get(f"{axis}ref", axis).split() for axis in "xy")
            if x in names and y in names and note.get("name") not in ("heading", WORD):
                note.get("font", {}).pop("size", None)
                where = {"xref": " ".join([names[x], *x_domain]), "yref": " ".join([names[y], *y_domain])}
                layout[kind].append(note | where)
    return layout


def _wrapped(markup: str, width: float, font_size: float) -> str:
    return "<br>".join(textwrap.wrap(markup, int(1.9 * width / font_size), break_long_words=False))


def _title(axis: dict[str, Any]) -> str:
    title = axis.get("title") or ""
    return title.get("text", "") if isinstance(title, dict) else title


def _label_afresh(layout: dict[str, Any], trace: dict[str, Any], side: float, font_size: float) -> None:
    there = [each for each in zip(trace["x"], trace["y"], trace["hovertext"], strict=True) if each[0] is not None]
    points, words = np.array([point for *point, _ in there]), [as_text(text) for *_, text in there]
    labels = word_labels(points * side / np.ptp(layout["xaxis"]["range"]), words, font_size, side)
    layout["annotations"] += [each | {"x": x, "y": y} for each, (x, y) in zip(labels, points.tolist(), strict=False)]
    for axis in ("xaxis", "yaxis"):
        layout[axis]["constrain"] = "domain"
