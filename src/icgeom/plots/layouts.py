"""Drawing a layout: labelled words on the graph's edges, with equal axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from jaxtyping import Float
from plotly.colors import sample_colorscale, sequential

from icgeom import geometry
from icgeom.arrays import as_float
from icgeom.claims import number
from icgeom.errors import InputError
from icgeom.graphs import Graph
from icgeom.plots.canvas import FAINT, GREY, Canvas, Panel, as_figure, listed, literal
from icgeom.plots.labels import label_offsets, needs_leader
from icgeom.views import View

# Past this many nodes, words show on hovering only.
MOST_LABELS = 64
# Marks a layout's points and labels, so that they can be placed again at another size.
WORD = "word"
_EDGE = {"color": "#B5B5B5", "width": 1}
_BEHIND_LABELS = "rgba(255, 255, 255, 0.75)"  # Fades an edge that runs under a word.


def node_colours(n_nodes: int) -> list[str]:
    return sample_colorscale(sequential.Viridis, np.linspace(0, 0.92, n_nodes).tolist())


def variance_note(components: Sequence[int], explained: Sequence[float] | np.ndarray) -> str:
    if np.isnan(explained).any():
        return ""
    return ", ".join(f"PC{each} {share:.0%}" for each, share in zip(components, explained, strict=True))


def _edge_path(points: Float[np.ndarray, "node axis"], graph: Graph) -> Float[np.ndarray, "axis step"]:
    breaks = np.full((len(graph.edges), 1, points.shape[1]), np.nan)
    return np.concatenate([points[graph.edges], breaks], axis=1).reshape(-1, points.shape[1]).T


def flat(aligned: Float[np.ndarray, "*batch node axis"]) -> Float[np.ndarray, "*batch node 2"]:
    """Layouts of more than two dimensions are drawn in an oblique projection, scaled to fill a panel."""
    angles = np.pi * np.array([0, 0.5, *(np.arange(aligned.shape[-1] - 2) * 0.6 + 0.2)])
    lengths = np.where(np.arange(len(angles)) < 2, 1, 0.45)[:, None]
    points = aligned @ (lengths * np.column_stack([np.cos(angles), np.sin(angles)]))
    low, high = (extreme.reduce(points, axis=-2, keepdims=True) for extreme in (np.fmin, np.fmax))
    return (2 * points - low - high) / (high - low).max(axis=-1, keepdims=True)


def draw_points(panel: Panel, aligned: Float[np.ndarray, "node axis"], graph: Graph, words: Sequence[str]) -> None:
    size = min(panel.canvas.size)
    frame = {"range": [-size / 2, size / 2], "showticklabels": False, "ticks": "", "mirror": True}
    for axis in (panel.x, panel.y):
        axis.update(frame, linecolor=FAINT)
    panel.y.update(scaleanchor=f"x{panel.suffix}")
    there = np.flatnonzero(np.isfinite(aligned[:, 0])).tolist()
    if not there:
        panel.add(x=[], y=[])
        panel.note("no layout:<br>words are missing", 0.5, 0.5, font={"color": GREY})
        return
    font_size = 12 if size >= 260 and graph.n_nodes <= 30 else 9.5
    points = flat(aligned) * size * 0.39
    x, y = _edge_path(points, graph)
    panel.add(x=x, y=y, mode="lines", line=_EDGE, hoverinfo="skip")
    marker = {"color": node_colours(graph.n_nodes), "size": 9 if size >= 260 else 7}
    texts = [literal(word) for word in words]
    panel.add(x=points[:, 0], y=points[:, 1], mode="markers", marker=marker, hovertext=texts, hoverinfo="text")
    panel.canvas.traces[-1]["meta"] = WORD
    labels = word_labels(points[there], [words[node] for node in there], font_size, size)
    for point, label in zip(points[there], labels, strict=False):
        panel.label(x=point[0], y=point[1], **label)


def word_labels(
    pixels: Float[np.ndarray, "node 2"], words: Sequence[str], font_size: float, side: float
) -> list[dict[str, Any]]:
    """An annotation for each word, clear of the others in a square of that side. None if there are too many."""
    if len(words) > MOST_LABELS:
        return []
    labels = []
    for word, offset in zip(words, label_offsets(pixels, words, font_size, side / 2), strict=True):
        across, up = offset.round(1).tolist()
        leader = {"showarrow": True, "ax": across, "ay": -up, "arrowhead": 0, "arrowwidth": 0.6, "arrowcolor": GREY}
        place = (
            leader if needs_leader(offset, word, font_size) else {"showarrow": False, "xshift": across, "yshift": up}
        )
        style = {"font": {"size": font_size}, "borderpad": 0, "bgcolor": _BEHIND_LABELS}
        labels.append({"name": WORD, "text": literal(word), **style, **place})
    return labels


def draw_view(canvas: Canvas, row: int, column: int, title: str, view: View, words: Sequence[str]) -> Panel:
    """Draw a `view` of the `words` on their graph's edges, at `row` and `column` of a `canvas`, under its `title`."""
    small = min(canvas.size) < 260
    panel = canvas.panel(row, column, title, 11 if small else 13, f"fit {number(float(view.fit))}")
    draw_points(panel, view.aligned, view.graph, words)
    note = variance_note(view.components, view.explained)
    panel.note(note, 0.5, 0, yanchor="top", yshift=-2, font={"size": 10 if small else 12, "color": "#555555"})
    return panel


def layout_figure(layout: Any, graph: Graph, words: Sequence[str] | None = None, *, title: str = "") -> go.Figure:
    """Draw a `layout` [node, 2] or [node, 3] of `words` under a `title`, turned to match `graph`, with its edges."""
    points = as_float(layout, "layout")
    if points.ndim != 2 or points.shape[1] < 2:
        raise InputError(f"A layout to draw has shape [nodes, 2] or [nodes, 3], not {list(points.shape)}.")
    names = [str(word) for word in (graph.labels or range(graph.n_nodes) if words is None else words)]
    if len(names) != graph.n_nodes:
        raise InputError(f"There are {len(names)} words, but {graph.name} has {graph.n_nodes} nodes.")
    heading, aligned = f"fit {geometry.procrustes_fit(points, graph):.2f}", geometry.align(points, graph)
    canvas = Canvas(size=(480, 480), left=40, right=40, top=28, bottom=25)
    if points.shape[1] == 3:
        _draw_in_space(canvas, aligned, graph, names)
        return as_figure(canvas.spec(f"{title or graph.name}: {heading}"))
    draw_points(canvas.panel(title=heading), aligned, graph, names)
    return as_figure(canvas.spec(title or graph.name))


def _draw_in_space(canvas: Canvas, aligned: Float[np.ndarray, "node axis"], graph: Graph, words: list[str]) -> None:
    def trace(coordinates: np.ndarray, **style: Any) -> dict[str, Any]:
        return {"type": "scatter3d", **dict(zip("xyz", listed(coordinates), strict=True)), **style}

    # Alignment to positions of more dimensions pads the layout; it still lies in three.
    points = geometry.pca(aligned).scores[:, :3] if aligned.shape[1] > 3 else aligned
    canvas.traces += [
        trace(_edge_path(points, graph), mode="lines", line=_EDGE | {"width": 3}, hoverinfo="skip"),
        trace(
            points.T,
            mode="markers+text" if graph.n_nodes <= MOST_LABELS else "markers",
            marker={"color": node_colours(graph.n_nodes), "size": 5},
            text=[literal(word) for word in words],
            hoverinfo="text",
        ),
    ]
    hidden = {"showticklabels": False, "zeroline": False, "title": {"text": ""}}
    camera = {"eye": {"x": 1.5, "y": 1.1, "z": 1.3}}
    canvas.layout["scene"] = {"aspectmode": "data", "camera": camera, **{f"{a}axis": hidden for a in "xyz"}}
