"""A built-in study is only a study: it can be taken out, or passed back in as an outside one."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic import Steering, World

import icgeom
from icgeom import causal, studies
from icgeom.model import Cut, Model, Probe, Request

CAUSAL = {"prompts": 2, "pairs": 2, "ablation_prompts": 1, "placements": 2, "layers": []}
OPTIONS = {
    "grid": {"graph": "grid:3x4", "example_prompts": 2, "equal_visits": True, "hidden_edges": 3, "switch": {}},
    "days": {"graph": "ring:7:3", "words": "weekdays", "sampler": "pairs", "irregular_orders": 1},
}
EVERY = {"length": 240, "window": 240, "contexts": [], "prompts": 2, "causal": CAUSAL, "mechanism": {"heads": [1]}}


def config_for(folder):
    """With every option that a study which is there knows."""
    known = studies.with_built_ins(()).schema.model_fields["tasks"].annotation.__args__[1].model_fields
    tasks = {
        name: {key: value for key, value in (own | EVERY).items() if key in known} for name, own in OPTIONS.items()
    }
    return {"model": {"name": str(folder)}, "figures": {"formats": []}, "tasks": tasks}


def findings(results):
    summary = results.summary
    return summary | {
        "claims": {claim["id"]: claim for claim in summary["claims"]},
        "warnings": set(summary["warnings"]),
    }


@pytest.fixture(scope="module")
def whole(tiny_folder, tmp_path_factory):
    config = config_for(tiny_folder)
    return config, icgeom.run(config, out=tmp_path_factory.mktemp("whole"), quiet=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", studies._BUILT_IN)
def test_a_built_in_study_can_be_removed_and_passed_back(whole, tiny_folder, monkeypatch, name):
    (config, expected), study = whole, studies.with_built_ins(()).built_in[studies._BUILT_IN.index(name)]
    monkeypatch.setattr(studies, "_BUILT_IN", [each for each in studies._BUILT_IN if each != name])
    monkeypatch.setattr(icgeom.Results, "write_held_report", lambda results: results._repr_html_() and [])
    without = icgeom.run(config_for(tiny_folder), out=expected.path, quiet=True)
    assert set(without.claims) <= set(expected.claims)
    assert {claim.split(".")[1] for claim in without.claims} == set(OPTIONS)
    back = icgeom.run(config, out=expected.path, studies=[study], quiet=True)
    assert findings(back) == findings(expected)
    assert set(back.figure_names) == set(expected.figure_names)


def test_a_study_gets_the_true_means_and_its_own_recordings(small_config, tmp_path):
    class Asking:
        def interventions(self, lab):
            self.means = lab.measurements.means("task", sample=1, layer=1)
            own = lab.request(lab.task.conditions["task"], 1)
            cuts = [
                Cut(5, [Probe([7], [causal.shift(self.means[0], layers=0)]), Probe([8])], [0, 0]),
                Cut(3, [Probe([9])]),
            ]
            self.requests = [
                replace(own, cuts=cuts, whole_vocabulary=True),
                Request([1, 2, 3, 2, 3], [], [], 1, [], [], head_scores=2),
            ]
            lab.record("mine", iter(self.requests))
            assert len(lab.measurements.recorded("mine")) == 2

    study = Asking()
    task = icgeom.run(small_config, out=tmp_path, studies=[study], context_alone=False, quiet=True).tasks["ring"]
    model = Model.load(small_config["model"]["name"])
    (found, scored), (expected, _) = task.recorded("mine"), model.record(study.requests)
    for ours, theirs in ((found, expected), *zip(found.cuts, expected.cuts, strict=True)):
        for name, array in vars(theirs).items():
            if isinstance(array, np.ndarray):
                np.testing.assert_allclose(getattr(ours, name), array, atol=1e-5)
    assert scored.head_scores == pytest.approx(model.head_scores([1, 2, 3, 2, 3], 2))
    assert study.means == pytest.approx(
        expected.sums[-2:, 1].sum(axis=0) / expected.counts[-2:].sum(axis=0)[:, None], abs=1e-5
    )
    for call, message in (
        (lambda: task.recorded("min"), "Did you mean 'mine'"),
        (lambda: task.means(sample=4), "samples 0 to 3"),
        (lambda: task.means(sample=[0, 1]), "different words"),
        (lambda: task.means(layer=9), "Layer 9 was not recorded"),
        (lambda: task.means(window="context_alone"), "context_alone"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_paired_claim_on_accuracy_takes_one_line(tiny_info, tmp_path):
    task = World(tiny_info).record(tmp_path, graph="ring:5", prompts=5, layers=[0], context_alone=False).tasks["it"]
    found = task.compare("accuracy")
    assert (found.difference.value, found.claim("a", "It predicts", "accuracy").verdict) == (
        pytest.approx(0.6),
        "holds",
    )


def test_a_study_may_change_the_task_but_not_take_its_name(tiny_info, tmp_path):
    class Changing:
        def conditions(self, task):
            return {name: replace(task.conditions[name], label="mine") for name in ("task", "control")}

    class Taking:
        def conditions(self, task):
            return task.variant("task")

    options = {"graph": "ring:4", "prompts": 2, "layers": [0]}
    assert (
        World(tiny_info).record(tmp_path, studies=[Changing()], **options).tasks["it"].conditions["task"].label
        == "mine"
    )
    with pytest.raises(ValueError, match="a condition 'task' already"):
        World(tiny_info).record(tmp_path, studies=[Taking()], **options)


def test_a_model_that_only_looks_words_up_is_not_steered(tiny_info, tmp_path):
    world = World(tiny_info, noise=0.001)
    run = world.record(tmp_path, studies=[Steering()], graph="ring:7", sampler="pairs", prompts=5, draws=1)
    found = run.summary["tasks"]["it"]["steering"]
    assert found["read"] - found["steered"] == pytest.approx(1, abs=0.02), "neighbours' neighbours are no neighbours"


@pytest.mark.slow
def test_the_steering_study_runs_in_a_sweep_on_a_cluster(small_config, tmp_path):
    from distributed import LocalCluster

    small_config["sweep"] = {"seeds": [0, 1]}
    small_config["tasks"]["ring"] |= {"window": 60, "context_alone": False}
    here = icgeom.sweep(small_config, out=tmp_path / "here", studies=[Steering()], quiet=True).table
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None, "memory_limit": 0}
    with LocalCluster(n_workers=1, processes=False, threads_per_worker=1, protocol="tcp", **quiet) as local:
        there = icgeom.sweep(
            small_config, out=tmp_path / "there", studies=[Steering()], scheduler=local.scheduler_address
        )
    assert np.isfinite(here["steering_steered"]).all()
    assert there.table["steering_steered"].values == pytest.approx(here["steering_steered"].values, abs=1e-6)
