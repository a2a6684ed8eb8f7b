"""The Python of the released manual, and the scripts that it links to, still print what they printed."""

import runpy
import sys
from pathlib import Path

import pytest
from manual import blocks, notebook_outputs, run_slurm_example

FROZEN = Path(__file__).parent / "frozen"
PAGES = ["README", "audit", "causal", "metrics", "python", "questions", "report", "studies"]
# A number that is printed with two decimals may round the other way on another processor.
ROUNDING = 0.011


@pytest.fixture(autouse=True)
def in_an_empty_folder_with_no_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "kaleido", None)


@pytest.mark.slow
@pytest.mark.real_model
@pytest.mark.parametrize("page", PAGES)
def test_a_pages_python(page, assert_as_pinned, capsys):
    names = {}
    for block in blocks(FROZEN / "manual" / f"{page}.md", "python"):
        exec(compile(block, page, "exec"), names)
    if page == "report":  # Its blocks print nothing.
        assert "Times New Roman" in Path("ring.html").read_text(encoding="utf-8")
        print(names["results"].against(names["other"]).round(2).to_string())
    assert_as_pinned(f"{page}.md", capsys.readouterr().out, ROUNDING)


@pytest.mark.slow
def test_the_slurm_example(small_config, tmp_path, monkeypatch):
    swept = run_slurm_example(FROZEN / "manual" / "scale.md", small_config, tmp_path, monkeypatch)
    assert not swept.failures
    assert swept.table["accuracy"].notnull().all()


@pytest.mark.slow
@pytest.mark.parametrize("script", ["sizes.py", "steering.py", "typos.py"])
def test_a_linked_script(script, tiny_folder, assert_as_pinned, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, str(tiny_folder)])
    runpy.run_path(str(FROZEN / "scripts" / script), run_name="__main__")
    assert_as_pinned(script, capsys.readouterr().out, ROUNDING)


@pytest.mark.slow
@pytest.mark.real_model
def test_the_notebook(tmp_path):
    shown = notebook_outputs(FROZEN / "scripts" / "loaded_model.ipynb", tmp_path)
    assert sum("application/vnd.plotly.v1+json" in data for data in shown) == 2
    assert any("The model learns the 8-node ring" in data.get("text/html", "") for data in shown)
