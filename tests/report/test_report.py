"""The report in a real browser with no network, and users' text wherever it is shown."""

import itertools
import sys

import numpy as np
import pytest
from synthetic import World, taught_shape

import icgeom
from icgeom._report.export import figure_files
from icgeom._report.labels import label_offsets, text_size

WORDS = ["</script>", "a<b>", "$x$", "=1+1", "[bold]", "%{x}", "&amp;"]


@pytest.fixture(scope="module")
def results(tiny_info, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    world = World(tiny_info, points=lambda case: taught_shape(case) * case.layer)
    causal = {"prompts": 2, "pairs": 4, "ablation_prompts": 0}
    world.record(folder, graph="ring:7", words=WORDS, length=300, causal=causal)
    results = icgeom.Results(folder)
    results.write_report()
    return results


@pytest.mark.browser
@pytest.mark.parametrize("width", [1366, 375])
def test_the_report_works_offline(results, chromium, width):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page()
        problems = []
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        page.goto((results.path / "report.html").as_uri())

        def shown():
            return page.inner_text("#readout")[:8], page.evaluate("document.getElementById('explorer-plot').data[1].x")

        fits = results.metrics("it")["procrustes_fit"].sel(plane="pc12")
        _, before = shown()
        page.locator("#layer").press("Home")
        assert shown()[0] == f"Fit {fits.sel(layer=0, context=300):.2f}"
        assert shown()[1] != before
        page.locator("#context").press("Home")
        assert shown()[0] == f"Fit {fits.sel(layer=0, context=200):.2f}"

        for figure in page.locator("figure").all():
            figure.scroll_into_view_if_needed()
            figure.locator(".main-svg").first.wait_for()
            assert figure.locator(".plot").bounding_box()["width"] <= width
        for link in page.locator("table a").all():
            assert page.locator(f"figure[id='{link.get_attribute('href')[1:]}']").count() == 1
        for place in ("#explorer-plot", "#fig02_it_layout", "#it_rotation"):
            assert set(WORDS) <= set(page.locator(f"{place} svg text").all_text_contents())
        assert "'</script>'" in page.inner_text("ul")
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        page.goto((results.path / "figures" / "fig02_it_layout.html").as_uri())
        page.locator(".main-svg").first.wait_for()
        assert problems == []


@pytest.mark.browser
def test_figures_are_written_as_images(results, chromium):
    files, problem = figure_files({"f": results.figure("fig02").to_dict()}, ["png", "svg", "pdf"])
    assert problem is None
    assert files["f.png"].startswith(b"\x89PNG")
    assert files["f.pdf"].startswith(b"%PDF")
    assert b">$x$<" in files["f.svg"]


def test_without_kaleido_one_line_says_how_to_get_images(results, monkeypatch):
    monkeypatch.setitem(sys.modules, "kaleido", None)
    files, problem = figure_files({"f": results.figure().to_dict()}, ["png"])
    assert "pip install" in problem
    assert "f.html" in files


def test_words_stay_text_in_the_terminal_and_a_notebook(results, cli):
    assert "'[bold]'" in cli("report", results.path).err
    assert "&lt;/script&gt;" in results._repr_html_()
    assert "</script>" not in results._repr_html_()


def test_a_misspelt_figure_gets_a_suggestion(results):
    with pytest.raises(ValueError, match="Did you mean 'it_heatmap'"):
        results.figure("it_heatmp")


@pytest.mark.parametrize("spread", [5, 30, 70])
def test_labels_do_not_overlap_even_when_points_crowd(spread):
    points, words = np.random.default_rng(0).uniform(-spread, spread, (16, 2)), ["window"] * 16
    centres = points + label_offsets(points, words, 9.5, 100)
    for one, other in itertools.combinations(centres, 2):
        assert (np.abs(one - other) >= np.array(text_size("window", 9.5)) - 1).any()
