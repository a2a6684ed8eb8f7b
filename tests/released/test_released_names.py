"""What the released manual names in its sentences and tables, outside any code block."""

import pkgutil
import re
from pathlib import Path

import numpy as np
import plotly.graph_objects as go
import pytest

import icgeom
from icgeom import causal, geometry, samplers
from icgeom.analysis import Claim, Estimate, Requirement, chosen_earlier
from icgeom.model import Cut, Probe, Request
from icgeom.plots import Chart
from icgeom.studies import Options, learns, option

FROZEN = Path(__file__).parent / "frozen"
FLAGS = {
    "run": "--audit --device --dry-run --dtype --graph --model --out --set --words",
    "sweep": "--audit --dry-run --scheduler --set",
    "report": "--audit --out",
    "score": "--columns --directed --draws --drop-self-loops --graph --header --ignore-weights --json --key --labels "
    "--no-header --undirected --words",
}


def test_the_python_names_are_there():
    assert all(pkgutil.resolve_name(name) is not None for name in (FROZEN / "names.txt").read_text().split())


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags_are_there(command, cli):
    assert set(FLAGS[command].split()) <= set(re.findall(r"--[\w-]+", cli(command, "--help").out))


def test_the_options_are_there(cli):
    cli("init", "my.toml")
    offered = re.findall(r"(\w+)(?: = |\]\n)", Path("my.toml").read_text(encoding="utf-8"))
    assert set((FROZEN / "options.txt").read_text().split()) <= set(offered)


class NudgeOptions(Options):
    nudge: float = option(0.0, "How far every activation is moved.")


class Nudged:
    """Does a nudge or a lazy walk change anything?"""

    options = NudgeOptions
    terms = {"nudge": "A fixed vector that is added to every activation."}  # noqa: RUF012

    def __init__(self):
        self.called = set()

    def conditions(self, task):
        return task.variant("lazy", sampler=samplers.Walk(stay=0.3))

    def interventions(self, lab):
        task = lab.task
        width = lab.measurements.means("task", 0, layer=1).shape[1]
        edit = causal.shift(np.arange(width) * task.options.nudge, layers=0, at="all")
        lab.add(task.variant("nudged", edits=lambda _: (edit,)))
        lab.note("size", task.options.nudge)
        prompt = task.prompt(task.conditions["task"], lab.measurements.pool().prompts[0][0])
        cut = Cut(len(prompt.ids), [Probe(ids) for ids in prompt.word_ids])
        lab.record("probes", [Request(prompt.ids, [], [], 1, [], prompt.word_ids, layers=[], cuts=[cut])])

    def left_out(self, task):
        return task.graph.n_nodes < 5 and "the graph is too small"

    def numbers(self, task):
        own_layers = chosen_earlier(task.shares("lazy").gains_by_layer)
        return {
            "lazy_gain": task.shares("lazy").gain,
            "lazy_gain_at_own_layers": task.shares("lazy", layers=own_layers).gain,
            "lazy_cost": task.compare(geometry.share, "task", against="lazy", layers=1).difference,
            "nudge_change": task.compare("accuracy", "nudged", against="task").difference,
            "first_chance": Estimate.of(np.array([each.probabilities[0, 0] for each in task.prompts()])),
            "probed": float(task.recorded("probes")[0].cuts[0].probabilities[0, 0]),
            "own_layer": task.layer,
        }

    def claims(self, task):
        yield task.compare(geometry.share, "lazy").claim("lazy", "A lazy walk has the shape", "share", figure="nudge")
        accuracy = task.compare("accuracy", "nudged").value
        rule = (Requirement("accuracy", accuracy, 0.999),)
        text = "A nudge makes it perfect"
        yield Claim("perfect", text, "", "accuracy", accuracy, "chance", 0.4, rule, 5, needs=(learns(task),))

    def figures(self, task):
        return {"nudge": lambda task: Chart("Nudged", "By sample.", go.Figure(go.Bar(y=task.shares("lazy").gains)))}

    def findings(self, task):
        yield f"The nudge is tried on {task.name}."

    def warnings(self, task):
        yield "A nudge is no control."

    def run_numbers(self, tasks):
        return {"nudged_tasks": len(tasks)}

    def run_figures(self, tasks):
        return {"nudges": lambda: Chart("Nudges", "In all tasks.", go.Figure(go.Bar(y=[len(tasks)])))}

    def sweep_columns(self, task):
        return {"nudged_nodes": task.graph.n_nodes}

    def paper_figures(self, task):
        self.called.add("paper_figures")
        return {}

    def paper_claims(self, tasks):
        self.called.add("paper_claims")
        return []

    def check_config(self, config):
        self.called.add("check_config")

    def ignored_options(self, task):
        yield "The nudge is never undone."

    def extra_work(self, task):
        self.called.add("extra_work")
        return []


def test_a_study_with_the_documented_hooks(small_config, tmp_path, assert_as_pinned):
    study = Nudged()
    swept = icgeom.sweep(small_config, out=tmp_path, studies=[study], overrides={"nudge": 3, "prompts": 5}, quiet=True)
    assert swept.table["nudged_nodes"].item() == 5
    assert swept.table["lazy_gain_low"].item() < swept.table["lazy_gain"].item()

    (folder,) = tmp_path.glob("models/*")
    results = icgeom.Results(folder, studies=[study])
    results.write_report()
    assert not results.failures
    assert study.called == {"check_config", "extra_work", "paper_figures", "paper_claims"}
    assert results.summary["nudged_tasks"] == 1
    warnings = " ".join(results.summary["warnings"])
    assert "A nudge is no control." in warnings
    assert "The nudge is never undone." in warnings
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Does a nudge or a lazy walk", "The nudge is tried on", "A fixed vector"))

    ((task, numbers),) = results.summary["tasks"].items()
    assert results.claims[f"perfect.{task}"].verdict == "fails"
    assert len(results.figure(results.claims[f"lazy.{task}"].figure).data[0].y) == 5
    assert list(results.figure("nudges").data[0].y) == [1]
    own = ["lazy_gain", "lazy_gain_at_own_layers", "lazy_cost", "nudge_change", "first_chance", "probed", "own_layer"]
    assert_as_pinned("study", "".join(f"{name}: {numbers[name]:.4f}\n" for name in own), 0.002)
