"""Figures as images, single panels and tables, and the claims as CSV and LaTeX."""

import csv
import io
import itertools
import sys
import threading

import numpy as np
import plotly.graph_objects as go
import pytest
from plotly.subplots import make_subplots

from icgeom.plots import Chart
from icgeom.plots.labels import label_offsets, text_size
from icgeom.report.export import Images, write_figure
from icgeom.report.panels import figure_rows, single_panel
from icgeom.report.tables import latex_text


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig"))))


def image_files(figure, formats):
    with Images(formats) as images:
        images.add("f", figure.to_dict())
        return images.finish()


@pytest.mark.slow
@pytest.mark.browser
def test_figures_are_written_as_images(awkward, chromium):
    files, problem = image_files(awkward.panel("fig02"), ["png", "svg", "pdf"])
    assert problem is None
    assert files["f.png"].startswith(b"\x89PNG")
    assert files["f.pdf"].startswith(b"%PDF")
    assert b">$x$<" in files["f.svg"]


def test_without_kaleido_one_line_says_how_to_get_images(awkward, monkeypatch):
    monkeypatch.setitem(sys.modules, "kaleido", None)
    assert "pip install" in image_files(awkward.figure(), ["png"])[1]


def test_an_error_in_the_analysis_leaves_no_thread_waiting_for_figures(monkeypatch):
    monkeypatch.setattr("icgeom.report.export._images", lambda figures, _: dict(figures))
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), Images(["png"]):
        raise KeyboardInterrupt
    assert set(threading.enumerate()) <= before


def test_a_lone_page_offers_no_upload(awkward, tmp_path):
    write_figure(tmp_path / "f.html", awkward.figure())
    assert '"showSendToCloud": false' in (tmp_path / "f.html").read_text(encoding="utf-8")


def test_a_figures_table_has_its_numbers_with_their_intervals(released):
    task = released.tasks["grid"]
    lengths, band = task.main.predictions.band(task.main.predictions.accuracy)
    rows = [row for row in rows_of(released.path / "figures/grid_accuracy.csv") if row["series"] == "in context"]
    found = np.array([[row[key] for key in ("x", "y", "y_low", "y_high")] for row in rows], dtype=float)
    assert pytest.approx(np.vstack([lengths, band]), abs=1e-4) == found.T

    fits = released.metrics("grid")["procrustes_fit"].sel(plane="pc12")
    cells = [row for row in rows_of(released.path / "figures/grid_heatmap.csv") if row["y"].isdigit()]
    assert len(cells) == fits.size
    for row in cells:
        expected = fits.sel(layer=int(row["x"]), context=int(row["y"]))
        assert float(row["z"] or "nan") == pytest.approx(float(expected), abs=1e-4, nan_ok=True)


def test_figure_1s_table_has_each_draw_once_and_the_pooled_fit_apart(released):
    task, rows = released.tasks["grid"], rows_of(released.path / "figures/fig01_grid_layout.csv")
    fits = {row["label"]: float(row["y"] or "nan") for row in rows if row["x"] == "task"}
    expected = {f"draw {number}": fit for number, fit in enumerate(task.main.pooled().singles.fit, 1)}
    assert fits == pytest.approx(expected | {"pooled": task.main.pooled().fit.value}, abs=1e-4, nan_ok=True)
    assert sum(row["x"] == "task" for row in rows) == len(fits)


def test_any_plotly_figure_gives_a_table_and_panels():
    figure = make_subplots(1, 2, specs=[[{}, {"secondary_y": True}]])
    figure.add_bar(x=["a", "b"], y=np.array([1.5, 2]), error_y={"array": np.array([0.5, 1])}, row=1, col=1)
    figure.add_heatmap(z=np.array([[1, 2, 3], [4, 5, 6]]), row=1, col=2)
    figure.add_scatter(y=[7], row=1, col=2, secondary_y=True)
    chart = Chart("Mine", "", figure)
    rows = figure_rows(chart.spec)
    assert [(row["x"], row["y"], row["y_low"], row["y_high"]) for row in rows[:2]] == [("a", 1.5, 1, 2), ("b", 2, 1, 3)]
    assert [(row["panel"], row["x"], row["y"], row["z"]) for row in rows[5:6]] == [(2, 0, 1, 4)]
    second = go.Figure(single_panel(chart, 2, 300, 200, "serif", 10))
    assert [(trace.type, trace.xaxis, trace.yaxis) for trace in second.data] == [
        ("heatmap", "x", "y"),
        ("scatter", "x", "y2"),
    ]
    assert second.layout.yaxis2.overlaying == "y"


def test_every_kind_of_figure_gives_its_last_panel_alone(released):
    for name in {name.rpartition("_")[2]: name for name in released.figure_names}.values():
        rows = rows_of(released.path / f"figures/{name}.csv")
        if name == "scaling":  # No transition was found, so it has no point.
            assert rows == []
            continue
        own = [row for row in rows if row["panel"] == rows[-1]["panel"]]
        panel = released.panel(name, int(own[0]["panel"]), width=300, height=280, font="serif", font_size=9)
        assert (panel.layout.width, panel.layout.height, panel.layout.font.family) == (300, 280, "serif")
        assert {trace.xaxis for trace in panel.data} == {"x"}
        assert len(figure_rows(Chart("", "", panel).spec)) == len(own)
        assert {note.font.size for note in panel.layout.annotations} <= {None, 9}


def test_a_panel_from_the_middle_of_a_grid_says_what_it_shows(awkward):
    panel = awkward.panel("it_growth", 5, font_size=14)
    assert panel.layout.title.text.startswith("300 words, layer 1, fit ")
    assert "a&lt;b&gt;" in [note.text for note in panel.layout.annotations]


def test_a_panel_takes_its_rows_axis_title_only_if_they_share_a_scale(awkward):
    assert awkward.panel("it_patching", 2).layout.yaxis.title.text == "patch effect"
    assert awkward.panel("it_rotation", 1).layout.yaxis.title.text == ""


def test_bad_requests_are_told_what_there_is(awkward):
    with pytest.raises(ValueError, match="Did you mean 'it_heatmap'"):
        awkward.figure("it_heatmp")
    with pytest.raises(ValueError, match=r"no panel 0\. The panels are 1: .*; 2: shuffled control"):
        awkward.panel("it_layout", 0)
    with pytest.raises(ValueError, match="pixels"):
        awkward.panel("it_layout", width=3.3)


def test_the_claims_table_has_every_claim(released):
    rows = {row["id"]: row for row in rows_of(released.path / "claims.csv")}
    assert {key: row["verdict"] for key, row in rows.items()} == {key: c.verdict for key, c in released.claims.items()}
    assert [float(rows["learns.grid"][key]) for key in ("value", "low", "high")] == list(
        released.claims["learns.grid"].value
    )
    assert (released.path / "claims.tex").read_text(encoding="utf-8").count(r"\begin{tabular}") == len(rows)


def test_words_stay_text_in_latex():
    escaped = r"\textbackslash{}input\{a\_b\} \& 5\% \$x\textasciicircum{}2\$ \#1 \textless{} {[}$-$1{]}"
    assert escaped in latex_text([(r"\input{a_b} & 5% $x^2$ #1 < [−1]", [])])


@pytest.mark.parametrize("spread", [5, 30, 70])
def test_labels_do_not_overlap_even_when_points_crowd(spread):
    points, words = np.random.default_rng(0).uniform(-spread, spread, (16, 2)), ["window"] * 16
    centres = points + label_offsets(points, words, 9.5, 100)
    for one, other in itertools.combinations(centres, 2):
        assert (np.abs(one - other) >= np.array(text_size("window", 9.5)) - 1).any()
