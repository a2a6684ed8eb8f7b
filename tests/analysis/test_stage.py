"""A run is analysed once, and each study is asked only for what will be shown."""

import json
import shutil
from collections import Counter
from pathlib import Path

import plotly.graph_objects as go
import pytest

import icgeom
from icgeom import geometry
from icgeom.cli.output import print_results
from icgeom.pipeline import run  # Before a fixture hides the built-in studies, whose options its help lists.
from icgeom.plots import Chart

DATA = Path(__file__).parents[1] / "data"

pytestmark = pytest.mark.usefixtures("no_built_in_studies")


class Counting:
    """Counts the calls of its hooks, by hook and model."""

    def __init__(self):
        self.calls = Counter()

    def hooks_called(self, model):
        return {hook for hook, name, _ in self.calls if name == model}

    def _count(self, hook, task):
        self.calls[hook, task.model.name, task.name] += 1

    def numbers(self, task):
        self._count("numbers", task)

    def claims(self, task):
        self._count("claims", task)
        return task.compare("accuracy").claim("mine", "It predicts", "accuracy")

    def figures(self, task):
        self._count("figures", task)
        return {"mine": lambda task: Chart("Mine", "A bar.", go.Figure(go.Bar(y=[1])))}

    def findings(self, task):
        self._count("findings", task)

    def warnings(self, task):
        self._count("warnings", task)

    def sweep_columns(self, task):
        self._count("sweep_columns", task)

    def paper_figures(self, task):
        self._count("paper_figures", task)


def copy_of(name, tmp_path):
    return shutil.copytree(DATA / name, tmp_path / name)


def test_every_reader_shares_one_analysis_and_dull_models_give_only_claims(small_config, tmp_path):
    study = Counting()
    results = run(small_config, out=tmp_path, studies=[study], audit=True, prompts=2, quiet=True)
    print_results(results)
    assert "It predicts" in results._repr_html_()
    assert results.summary["claims"][0]["audit"] == results.claims["mine.ring"].audit
    assert results.figure_names == ["ring_mine"]

    model = results.summary["model"]
    assert study.hooks_called(model) == {"numbers", "claims", "figures", "findings", "warnings", "paper_figures"}
    assert {count for (_, name, _), count in study.calls.items() if name == model} == {1}
    assert study.hooks_called("counter") == {"claims"}


def test_the_measurements_need_no_study():
    study = Counting()
    results = icgeom.Results(DATA / "format-1-run", [study])
    name = next(iter(results.tasks))
    assert results.measure(geometry.share, name).difference == results.tasks[name].shares().gain
    assert results.means(name).size
    assert results.metrics(name).procrustes_fit.size
    assert len(results.table())
    assert len(results.against(results))
    assert not study.calls


def test_a_sweep_asks_for_no_findings_or_figures(tmp_path):
    study = Counting()
    swept = icgeom.SweepResults(copy_of("format-1-sweep", tmp_path), [study])
    swept.write_report()
    print_results(swept)
    assert {hook for hook, _, _ in study.calls} == {"numbers", "claims", "warnings", "sweep_columns", "paper_figures"}
    assert set(study.calls.values()) == {1}


@pytest.mark.usefixtures("forgive_studies")
def test_a_figure_that_cannot_be_drawn_is_its_studys_failure(tmp_path):
    class Broken:
        def figures(self, task):
            return {"broken": lambda task: 1 / 0}

    results = icgeom.Results(copy_of("format-1-run", tmp_path), [Broken()])
    assert not results.failures
    results.write_report()
    assert "ZeroDivisionError" in results.failures["Broken"]
    summary = json.loads((results.path / "summary.json").read_text(encoding="utf-8"))
    assert "The study Broken failed" in summary["warnings"][-1]
    assert "The study Broken failed" in (results.path / "report.html").read_text(encoding="utf-8")
