"""Mistakes are named rightly, and before any recording."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import icgeom

DATA = Path(__file__).parents[1] / "data"


def test_task_names_that_would_share_a_figures_file(small_config, tmp_path):
    task = small_config["tasks"]["ring"]
    with pytest.raises(ValueError, match="'fig02_a' begins as the paper's figures' files do"):
        icgeom.run(small_config | {"tasks": {"a": task, "fig02_a": task}}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_of_the_other_kind_names_the_class_that_opens_it():
    with pytest.raises(ValueError, match=r"a sweep or a comparison.*icgeom\.SweepResults"):
        icgeom.Results(DATA / "format-3-sweep")
    with pytest.raises(ValueError, match=r"one run.*icgeom\.Results"):
        icgeom.SweepResults(DATA / "format-3-run")


def test_a_run_with_relative_paths_is_audited_from_another_folder(tiny_folder, tmp_path, cli, monkeypatch):
    shutil.copytree(tiny_folder, "m")
    Path("edges.csv").write_text("0,1\n1,2\n2,3\n3,4\n4,0\n")
    options = {"length": 30, "contexts": [], "prompts": 2, "overrides": {"figures.formats": []}}
    icgeom.run(model="m", graph="edges.csv", out="run", quiet=True, **options)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    done = cli("report", "../run", "--audit")
    assert done.status == 0, done.err
    assert icgeom.Results("../run").claims["structure.edges"].audit


@pytest.mark.parametrize("option", ["separator", "tasks.ring.between", "template"])
def test_a_backslash_whose_quotes_the_shell_took(option, cli):
    done = cli("run", "quick", "--set", option + r"=\n", "--dry-run")
    assert done.status == 2
    assert "backslash" in done.err


def test_arrays_serve_as_lists_in_options(small_config, tmp_path):
    walks = np.array([[0, 1, 2, 3, 4] * 8, [4, 3, 2, 1, 0] * 8])
    words = np.array(["cat", "sun", "box", "egg", "car"])
    config = small_config | {"tasks": {"ring": {"graph": "ring:5", "contexts": []}}}
    results = icgeom.run(config, out=tmp_path, sequences=walks, words=words, layers=np.arange(2), quiet=True)
    assert results.means("ring").shape[:2] == (2, 5)
    assert "cat sun box egg car cat" in (tmp_path / "prompts" / "ring.jsonl").read_text()
