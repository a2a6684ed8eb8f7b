"""An outside study as it was written against commit cf6fd27. It must keep working, so never edit this file."""

import numpy as np
import plotly.graph_objects as go
import pydantic
import pytest

import icgeom
from icgeom import causal, geometry, samplers
from icgeom.analysis import Claim, Estimate, Requirement
from icgeom.plots import Chart


class Nudged:
    """Does a nudge or a lazy walk change anything?"""

    name = "nudged"
    terms = {"nudge": "A fixed vector that is added to every activation."}  # noqa: RUF012

    class options(pydantic.BaseModel):
        nudge: float = 0.0

    def conditions(self, task):
        return task.variant("lazy", sampler=samplers.Walk(stay=0.3))

    def interventions(self, lab):
        task = lab.task
        edit = causal.shift(np.arange(task.model.d_model) * task.options.nudge, layers=0, at="all")
        lab.add(task.variant("nudged", edits=lambda _: (edit,), controlled=False))
        lab.note("nudge", {"size": task.options.nudge, "before": lab.measurements.accuracy().value})

    def numbers(self, task):
        changes = task.accuracies("nudged") - task.accuracies()
        return {
            "nudge": task.notes["nudge"],
            "change": Estimate(float(changes.mean())),
            "lazy_gain": task.shares("lazy").gain,
            "lazy_energy": task.compare(geometry.dirichlet_energy, "lazy").difference,
            "lazy_fit": task.fit("lazy"),
            "lazy_samples": task.pool("lazy").n_samples,
        }

    def claims(self, task):
        yield task.compare(geometry.share, "lazy").claim("lazy", "A lazy walk has the shape", "share", figure="nudge")
        accuracy = task.accuracy("nudged")
        rule = (Requirement("accuracy", accuracy, 0.999),)
        yield Claim("perfect", "A nudge makes it perfect", "", "accuracy", accuracy, "chance", task.chance, rule, 5)

    def figures(self, task):
        return {"nudge": lambda task: Chart("Nudged", "By sample.", go.Figure(go.Bar(y=task.accuracies("nudged"))))}

    def findings(self, task):
        yield f"The nudge leaves {task.name} at {task.accuracy('nudged')}."

    def warnings(self, task):
        yield "A nudge is no control."


def test_a_study_written_against_a_release_still_runs(small_config, tmp_path):
    results = icgeom.run(small_config, out=tmp_path, studies=[Nudged()], nudge=3, prompts=5, quiet=True)
    found = results.summary["tasks"]["ring"]
    assert not results.failures
    assert found["nudge"] == {"size": 3, "before": pytest.approx(found["accuracy"])}
    assert abs(found["change"]) > 1e-4
    assert found["lazy_samples"] == 5
    assert found["lazy_gain_interval"][0] < found["lazy_gain"] < found["lazy_gain_interval"][1]
    assert found["lazy_energy"] == pytest.approx(
        results.measure(geometry.dirichlet_energy, "ring", "lazy").difference[0]
    )
    assert 0 < found["lazy_fit"] < 1
    assert results.claims["perfect.ring"].verdict == "fails"
    assert results.claims["lazy.ring"].figure == "ring_nudge"
    assert len(results.figure("ring_nudge").data[0].y) == 5
    assert "A nudge is no control." in results.summary["warnings"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Does a nudge or a lazy walk", "The nudge leaves ring", "A fixed vector"))
    assert icgeom.Results(tmp_path, studies=[Nudged()]).summary == results.summary
