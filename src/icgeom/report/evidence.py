"""Under a claim's figure, the numbers on which the claim rests. No study has to draw them."""

import copy
from collections.abc import Sequence
from textwrap import wrap

from icgeom.analysis import Claim, Estimate
from icgeom.plots.canvas import BLUE, FAINT, GREY, VERMILION, Canvas, Chart, Panel, Spec, listed, literal

# In pixels: a claim's heading, its rows, and the mean width of a letter.
_HEADING, _ROWS, _LETTER = 66, 104, 6.6


def _lines(text: str, width: float) -> str:
    return "<br>".join(map(literal, wrap(text, int(width / _LETTER))))


def _draw(panel: Panel, claim: Claim, width: float) -> None:
    rows = {"value": (claim.measure, claim.value, BLUE)}
    rows["control"] = claim.control_label, Estimate(claim.control), GREY
    if rule := claim.deciding:
        rows["value" if rule.estimate == claim.value else "deciding"] = rule.measure, rule.estimate, VERMILION
        row, mark = 2 if "deciding" in rows else 0, {"symbol": "line-ns", "size": 14, "line": {"width": 2}}
        panel.add("bar", x=[rule.bar], y=[row], mode="markers", marker=mark, showlegend=False)
        panel.label(f"bar {rule.bar:.2g}", rule.bar, row, xanchor="left", xshift=-6, yshift=15)
    for row, (name, (_, (value, low, high), colour)) in enumerate(rows.items()):
        reach = {"array": listed([high - value]), "arrayminus": listed([value - low]), "color": colour}
        panel.add(name, x=[value], y=[row], mode="markers", marker={"color": colour}, error_x=reach, showlegend=False)
    labels = [_lines(f"{measure}: {estimate}", width) for measure, estimate, _ in rows.values()]
    panel.categories("y", labels, ticktext=labels, range=[len(rows) - 0.5, -0.8], ticklabelstandoff=10)
    panel.y.update(ticks="", showline=False, showgrid=True, gridcolor=FAINT)
    panel.x.update(rangemode="tozero", nticks=5)


def _make_room(spec: Spec, height: int) -> int:
    """Below the panels and their margin, which keep their sizes. Returns the new height within the margins."""
    layout, margin = spec["layout"], spec["layout"]["margin"]
    before = layout["height"] - margin["t"] - margin["b"]
    layout["height"] += height + 30
    after, margin["b"] = before + margin["b"] + height, 30
    for axis in (each for key, each in layout.items() if key.startswith("yaxis") and "domain" in each):
        axis["domain"] = [1 - (1 - end) * before / after for end in axis["domain"]]
    for scale in (trace["colorbar"] for trace in spec["data"] if "colorbar" in trace):
        scale.update(y=1 - (1 - scale.get("y", 0.5)) * before / after, len=scale.get("len", 1) * before / after)
    return after


def with_claims(chart: Chart, claims: Sequence[Claim]) -> Chart:
    """With a last panel for each claim. Only a `Canvas` says where its panels lie, so other charts stay as they are."""
    if not claims or not isinstance(meta := chart.spec["layout"].get("meta"), dict) or "panels" not in meta:
        return chart
    spec, canvas = copy.deepcopy(chart.spec), Canvas()
    canvas.traces, canvas.layout, layout = spec["data"], spec["layout"], spec["layout"]
    height = _make_room(spec, len(claims) * (_HEADING + _ROWS))
    inner = layout["width"] - layout["margin"]["l"] - layout["margin"]["r"]
    middle = min(0.8, max(0, layout["width"] / 2 - layout["margin"]["l"]) / inner)
    first = 1 + max(int(key[5:] or 1) for key in layout if key.startswith("xaxis"))
    for place, claim in enumerate(claims):
        foot, title = (len(claims) - 1 - place) * (_HEADING + _ROWS), f"{claim.text}: {claim.verdict}"
        panel = canvas._placed(0, first + place, [middle, 0.95], [foot / height, (foot + _ROWS) / height])
        layout["meta"]["panels"][f"x{first + place}"] = literal(title)
        panel.note(_lines(title, layout["width"] - 40), 0, 1, xanchor="center", yanchor="bottom", name="heading")
        _draw(panel, claim, layout["width"] / 2)
    return Chart(chart.title, chart.caption, spec)
