"""A grid of panels of known pixel size, in the project's style. Knowing the size lets labels be placed."""

import base64
import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.colors import get_colorscale, hex_to_rgb
from plotly.io import to_json

from icgeom.arrays import plain

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"
INK, GREY, FAINT = "#222222", "#777777", "#DDDDDD"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK)
DASHES = ("solid", "dash", "dot", "dashdot")
LOG_TICKS = [base * 10**power for power in range(7) for base in (1, 3)]
FONT = "Arial, Helvetica, Liberation Sans, sans-serif"

# A figure as plain data. Files are written from this, since plotly's objects are slow to build.
Spec = dict[str, Any]

_AXIS = {"showline": True, "linecolor": GREY, "ticks": "outside", "showgrid": False, "zeroline": False}
_TITLE_HEIGHT = 34
_LONE_POINTS = {"solid": "circle", "dash": "square-open", "dot": "diamond-open"}


def literal(text: str) -> str:
    """Users' text, safe from plotly's tags and templates, and from MathJax."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def as_text(markup: object) -> str:
    """What plotly shows for a title or a label."""
    return html.unescape(re.sub(r"</?[a-z][^<>]*>", "", str(markup).replace("<br>", " ")))


def listed(values: Any) -> Any:
    """Plain rounded numbers, where what is undefined is a gap."""
    array = np.asarray(values)
    if array.dtype.kind != "f":
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(float).round(5), None).tolist()  # type: ignore[call-overload]


def _unpacked(table: dict[str, Any]) -> Any:
    """plotly writes arrays in base 64."""
    if "bdata" not in table:
        return table
    shape = [int(size) for size in str(table.get("shape", -1)).split(",")]
    return plain(np.frombuffer(base64.b64decode(table["bdata"]), table["dtype"]).reshape(shape))


def as_figure(spec: Spec) -> go.Figure:
    return go.Figure(spec | {"layout": {"template": "none"} | spec["layout"]})


@dataclass(frozen=True)
class Chart:
    """A figure for a run's report and its `figures/` folder.

    Attributes:
        title: A few words, as plain text.
        caption: What the figure shows, as plain text.
        figure: A plotly figure, or its dictionary. One with no size is 640 × 420 pixels.
    """

    title: str
    caption: str
    figure: go.Figure | Spec

    @cached_property
    def spec(self) -> Spec:
        """The figure as plain data."""
        spec = json.loads(to_json(self.figure, validate=False, engine="json"), object_hook=_unpacked)
        return {"data": []} | spec | {"layout": {"width": 640, "height": 420} | spec.get("layout", {})}


class Canvas:
    """A grid of panels in icgeom's style. All sizes are in pixels, and all text is plain text.

    Args:
        rows, columns: How many panels there are.
        size: Each panel's width and height.
        gap: The room between columns, and between rows.
        left, right, top, bottom: The margins. A legend needs about 175 on the right.

    Attributes:
        traces: The plotly traces so far, as dictionaries.

    Example:
        >>> canvas = Canvas()
        >>> panel = canvas.panel().axes("layer", "gain")
        >>> panel.points([0, 1], [[0.1, 0.3], [0.0, 0.2], [0.2, 0.4]], "mine", COLOURS[0])
        >>> chart = canvas.chart("The gain", "With 95% intervals.")
    """

    def __init__(
        self,
        rows: int = 1,
        columns: int = 1,
        *,
        size: tuple[int, int] = (480, 300),
        gap: tuple[int, int] = (85, 95),
        left: int = 70,
        right: int = 25,
        top: int = 40,
        bottom: int = 55,
    ) -> None:
        self.size, self._gap, self._columns = size, gap, columns
        self._inner = (columns * (size[0] + gap[0]) - gap[0], rows * (size[1] + gap[1]) - gap[1])
        self._margin = {"l": left, "r": right, "t": top + _TITLE_HEIGHT, "b": bottom}
        self.traces: list[dict[str, Any]] = []
        self.layout: dict[str, Any] = {"annotations": [], "shapes": []}
        self._in_legend: set[str] = set()
        self.row_names: dict[int, str] = {}
        self._headings: dict[tuple[int, int], tuple[str, str]] = {}

    def panel(self, row: int = 0, column: int = 0, title: str = "", font_size: int = 13, score: str = "") -> "Panel":
        """The panel at `row` and `column`, from 0, under its `title` and `score` in `font_size`."""
        title, score = (literal(text).replace("\n", "<br>") for text in (title, score))
        left, top = column * (self.size[0] + self._gap[0]), row * (self.size[1] + self._gap[1])
        across = [left / self._inner[0], (left + self.size[0]) / self._inner[0]]
        up = [1 - (top + self.size[1]) / self._inner[1], 1 - top / self._inner[1]]
        panel = self._placed(row, row * self._columns + column + 1, across, up)
        self._headings[row, column] = (title, score)
        if heading := "<br>".join(filter(None, (title, score))):
            panel.note(heading, 0.5, 1, yanchor="bottom", yshift=3, font={"size": font_size}, name="heading")
        return panel

    def _placed(self, row: int, number: int, across: list[float], up: list[float]) -> "Panel":
        suffix = "" if number == 1 else str(number)
        x = self.layout[f"xaxis{suffix}"] = {**_AXIS, "domain": across, "anchor": f"y{suffix}"}
        y = self.layout[f"yaxis{suffix}"] = {**_AXIS, "domain": up, "anchor": f"x{suffix}"}
        return Panel(self, row, suffix, x, y)

    def _panel_titles(self) -> dict[str, str]:
        """Titles that stand alone, by x axis. In a grid, only the first row and column spell theirs out."""
        titles = {}
        for (row, column), (title, score) in self._headings.items():
            number, above = row * self._columns + column + 1, self._headings.get((0, column), ("", ""))[0]
            parts = (self.row_names.get(row), title or above, score)
            titles[f"x{number if number > 1 else ''}"] = ", ".join(filter(None, parts)).replace("<br>", ", ")
        return titles

    def _first_mention(self, name: str) -> bool:
        is_new = bool(name) and name not in self._in_legend
        self._in_legend.add(name)
        return is_new

    def spec(self, title: str) -> Spec:
        """The figure as plain data, under its `title`."""
        margin, (width, height) = self._margin, self._inner
        layout = {
            "width": width + margin["l"] + margin["r"],
            "height": height + margin["t"] + margin["b"],
            "margin": {**margin, "autoexpand": False},
            "font": {"family": FONT, "size": 12, "color": INK},
            "paper_bgcolor": "white",
            "plot_bgcolor": "white",
            "title": {
                "text": literal(title),
                "font": {"size": 15},
                "x": 0.5,
                "xref": "container",
                "y": 1,
                "yanchor": "top",
                "pad": {"t": 12},
            },
            "legend": {"x": 1 + 14 / width, "y": 1, "xanchor": "left", "yanchor": "top", "tracegroupgap": 0},
            "showlegend": any(self._in_legend),
            "hovermode": "closest",
            "meta": {"panels": self._panel_titles()},
        }
        return plain({"data": self.traces, "layout": layout | self.layout})

    def chart(self, title: str, caption: str) -> Chart:
        """The finished figure, with its `title` and `caption`."""
        return Chart(title, caption, self.spec(title))


def _bars(middle: np.ndarray, low: np.ndarray, high: np.ndarray) -> dict[str, Any]:
    return {"array": listed(high - middle), "arrayminus": listed(middle - low)}


@dataclass(frozen=True)
class Panel:
    """One pair of axes on a `Canvas`, as `Canvas.panel` gives it.

    Attributes:
        x, y: The plotly settings of its axes, which may be changed.
    """

    canvas: Canvas
    row: int
    suffix: str
    x: dict[str, Any]
    y: dict[str, Any]

    def axes(self, x: str = "", y: str = "", *, log_x: bool = False, y_range: Sequence[float] = ()) -> "Panel":
        """Name the axes `x` and `y`. `log_x` makes the first logarithmic, and `y_range` fixes the second's ends."""
        for axis, text in ((self.x, x), (self.y, y)):
            axis["title"] = {"text": literal(text), "standoff": 6, "font": {"size": 12}}
        if log_x:
            self.x.update(type="log", tickvals=LOG_TICKS, ticktext=[f"{tick:,}" for tick in LOG_TICKS])
        if y_range:
            self.y["range"] = list(y_range)
        return self

    def categories(self, axis: str, names: Sequence[Any], **style: Any) -> None:
        """Put `names` at 0, 1, … on the `axis` "x" or "y", with plotly's axis settings in `style`."""
        # By position, so that a word which looks like a number or a date stays as it is.
        ticks = {"tickvals": list(range(len(names))), "ticktext": [literal(str(name)) for name in names]}
        (self.x if axis == "x" else self.y).update({**ticks, "range": [-0.5, len(names) - 0.5], **style})

    def add(self, name: str = "", **trace: Any) -> None:
        """Any plotly `trace`, called `name` in the legend."""
        legend = {"name": literal(name), "legendgroup": name, "showlegend": self.canvas._first_mention(name)}
        numbers: dict[str, Any] = {key: listed(trace[key]) for key in ("x", "y", "z") if key in trace}
        where = {"xaxis": f"x{self.suffix}", "yaxis": f"y{self.suffix}"}
        self.canvas.traces.append({"type": "scatter", **where, **legend, **trace, **numbers})

    def note(self, text: str, x: float, y: float, **style: Any) -> None:
        """An annotation in plotly's markup and `style`, with its `text` at the fractions `x` and `y` of the panel."""
        where = {"x": x, "y": y, "xref": f"x{self.suffix} domain", "yref": f"y{self.suffix} domain"}
        self.canvas.layout["annotations"].append({"text": text, "showarrow": False, **where, **style})

    def name_row(self, text: str) -> None:
        """Write `text` up the panel's left side, as the name of its row."""
        self.canvas.row_names[self.row] = text = literal(text)
        self.note(text, 0, 0.5, xanchor="right", xshift=-6, textangle=-90, font={"size": 13}, name="heading")

    def label(self, text: str, x: float, y: float, **style: Any) -> None:
        """As `note`, with its `text` and `style`, at the values `x` and `y`."""
        where = {"x": float(x), "y": float(y), "xref": f"x{self.suffix}", "yref": f"y{self.suffix}"}
        self.canvas.layout["annotations"].append({"text": text, "showarrow": False, **where, **style})

    def line(self, x: Any, y: Any, name: str, colour: str, dash: str = "solid", width: float = 1.6) -> None:
        """A line through `x` and `y`, called `name`, of that `colour`, `dash` and `width`."""
        trace: dict[str, Any] = {"mode": "lines", "line": {"color": colour, "dash": dash, "width": width}}
        if len(set(zip(listed(x), listed(y), strict=False))) == 1:  # As with one recorded layer: no length to draw.
            trace |= {"mode": "markers", "marker": {"color": colour, "size": 9, "symbol": _LONE_POINTS.get(dash, "x")}}
        self.add(name, x=x, y=y, **trace)

    def level(self, x: Any, height: float, name: str, dash: str = "dot") -> None:
        """A thin line with that `dash` at `height`, across the range of `x`, called `name`."""
        self.line([min(x), max(x)], [height, height], name, INK, dash, 1)

    def band(self, x: Any, band: Any, name: str, colour: str, dash: str = "solid") -> None:
        """A curve over `x` with its interval, from `band` [value, low, high], with `name`, `colour` and `dash`."""
        middle, low, high = np.asarray(band, dtype=float)
        known = np.isfinite(low)
        if known.any():
            across = np.asarray(x)[known]
            self.add(
                x=np.concatenate([across, across[::-1]]),
                y=np.concatenate([low[known], high[known][::-1]]),
                mode="none",
                fill="toself",
                fillcolor="rgba({}, {}, {}, 0.18)".format(*hex_to_rgb(colour)),
                hoverinfo="skip",
                legendgroup=name,
            )
        self.line(x, middle, name, colour, dash, 2.2)
        # Unseen where there is shading, but they put the interval beside its value in the figure's table.
        self.canvas.traces[-1]["error_y"] = _bars(middle, low, high) | {"visible": len(middle) == 1, "color": colour}

    def points(self, x: Any, band: Any, name: str, colour: str, joined: bool = False, **marker: Any) -> None:
        """As `band`, with `x`, `name` and `colour`, but as points with bars, perhaps `joined`, in plotly's `marker`."""
        middle, low, high = np.asarray(band, dtype=float)
        self.add(
            name,
            x=x,
            y=middle,
            mode="lines+markers" if joined else "markers",
            marker={"color": colour, "size": 8, **marker},
            line={"color": colour, "width": 1.8},
            error_y=_bars(middle, low, high) | {"thickness": 1.2, "width": 3, "color": colour},
        )

    def heat(self, values: Any, title: str, top: float = 1, numbered: bool = False) -> None:
        """A map of `values` from 0 to `top`, perhaps `numbered`. The first has a colour bar with that `title`."""
        is_first = not any(trace["type"] == "heatmap" for trace in self.canvas.traces)
        # No text colour reads well on the middle of a dark-to-light scale, so numbered cells stay light.
        numbers: dict[str, Any] = {"texttemplate": "%{z:.2f}", "textfont": {"color": "black"}} if numbered else {}
        self.add(
            type="heatmap",
            z=values,
            zmin=0,
            zmax=top,
            colorscale=[[0, "white"], [1, SKY]] if numbered else get_colorscale("Cividis"),
            showscale=is_first,
            colorbar={"title": {"text": title, "side": "right"}, "thickness": 12, "x": 1.01},
            hoverongaps=False,
            **numbers,
        )
