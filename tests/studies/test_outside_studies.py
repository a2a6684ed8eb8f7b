"""A user's own study and sampler get all that a built-in one has."""

import json

import numpy as np
import pydantic
import pytest
from synthetic import Typos, World, resolved, taught_shape

import icgeom
from icgeom import causal, geometry, graphs, samplers
from icgeom.analysis.captions import family_and_rows
from icgeom.recording import recorder
from icgeom.studies import with_built_ins


@pytest.mark.parametrize(("survives", "verdict"), [(True, "holds"), (False, "fails")])
@pytest.mark.slow
def test_the_example_study_comes_out_both_ways(tiny_info, tmp_path, survives, verdict):
    def points(case):
        # Where it does not survive, a shape that is not the graph's stands in both the variant and its control.
        is_lost = case.condition.startswith("typos") and not survives
        return np.random.default_rng(0).normal(size=(9, 2)) if is_lost else taught_shape(case)

    World(tiny_info, points=points).record(tmp_path, studies=[Typos()], graph="grid:3x3", prompts=12)
    results = icgeom.Results(tmp_path, studies=[Typos()])
    claim = results.claims["typos.it"]
    assert (claim.verdict, claim.figure) == (verdict, "it_typos")
    assert results.summary["tasks"]["it"]["share_with_typos_interval"] == claim.value.interval
    assert results.figure("it_typos").data[0].x == ("clean", "typos", "typos, shuffled")


def test_an_outside_study_is_reported_resumed_and_never_loaded_from_the_folder(
    small_config, tmp_path, weights_forbidden, request
):
    small_config["tasks"]["ring"]["prompts"] = 2
    first = icgeom.run(small_config, out=tmp_path, studies=[Typos()], quiet=True)
    assert "survives typos" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "figures" / "ring_typos.html").exists()
    request.getfixturevalue("no_report")
    with weights_forbidden():
        assert icgeom.run(small_config, out=tmp_path, studies=[Typos()], quiet=True).summary == first.summary
    without = icgeom.Results(tmp_path)
    assert set(first.claims) - set(without.claims) == {"typos.ring"}
    assert "study Typos are left out" in without.summary["warnings"][-1]


@pytest.mark.usefixtures("no_report")
def test_options_and_interventions_of_an_outside_study(run_small):
    class Push:
        class options(pydantic.BaseModel):
            push: float = 0.0

        def interventions(self, lab):
            edit = causal.shift(np.arange(lab.task.model.d_model) * lab.task.options.push, layers=0, at="all")
            lab.add(lab.task.variant("pushed", edits=lambda _: (edit,), controlled=False))
            lab.note("push", lab.task.options.push)

        def numbers(self, task):
            return {
                "push": {
                    "size": task.notes["push"],
                    "change": task["pushed"].predictions.late_accuracy[0] - task.main.predictions.late_accuracy[0],
                }
            }

    def pushed(size):
        return run_small(studies=[Push()], push=size, prompts=2).summary["tasks"]["ring"]["push"]

    assert pushed(0) == {"size": 0, "change": pytest.approx(0, abs=1e-6)}
    assert abs(pushed(3)["change"]) > 1e-4


@pytest.mark.parametrize("hook", ["conditions", "interventions", "numbers", "claims", "figures", "drawing"])
@pytest.mark.usefixtures("forgive_studies")
def test_a_study_that_raises_costs_nothing_of_the_others(tiny_info, tmp_path, hook):
    def fail(*_):
        raise ZeroDivisionError("oops")

    broken = type("Broken", (), {"figures": lambda *_: {"x": fail}} if hook == "drawing" else {hook: fail})()
    World(tiny_info).record(tmp_path, studies=[broken], graph="ring:4", prompts=2, layers=[0])
    results = icgeom.Results(tmp_path, studies=[broken])
    results.write_report()
    assert "ZeroDivisionError: oops (test_outside_studies.py, line" in results.failures["Broken"]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert "The study Broken failed" in summary["warnings"][-1]
    assert "learns.it" in results.claims


@pytest.mark.parametrize(
    ("studies", "message"),
    [([Typos], "instance"), ([object()], "is no study"), ([Typos(), Typos()], "Two studies"), (Typos(), "a list")],
)
def test_what_is_no_study_is_refused(small_config, tmp_path, studies, message):
    with pytest.raises(ValueError, match=message):
        icgeom.run(small_config, out=tmp_path, studies=studies)


@pytest.mark.slow
def test_an_outside_sampler_is_keyed_by_its_tokens(small_config, tmp_path):
    class Stride:
        def __init__(self, step):
            self.step = step

        def sample(self, graph, length, rng):
            return (rng.integers(5) + self.step * np.arange(length)) % 5

    def units(step):
        results = icgeom.run(small_config, out=tmp_path, sampler=Stride(step), quiet=True)
        assert results.summary["tasks"]["ring"]["chance"] == 0.4
        return len(list(tmp_path.glob("units/*")))

    assert [units(1), units(6), units(4)] == [8, 8, 16]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (lambda *_: [0, 1], "must give 60 node numbers"),
        (lambda *_: np.random.default_rng().integers(5, size=60), "`rng`"),
    ],
)
def test_a_faulty_sampler_is_refused(small_config, tmp_path, sample, message):
    with pytest.raises(ValueError, match=message):
        icgeom.run(small_config, out=tmp_path, sampler=type("Faulty", (), {"sample": sample})())


@pytest.mark.parametrize("spec", ["grid:3x5", "ring:9:2", "line:6", "torus:3x5", "hex:4x5", "tree:2x3"])
def test_a_graphs_kind_follows_from_its_structure(spec):
    adjacency = graphs.parse(spec).adjacency
    order = np.random.default_rng(0).permutation(len(adjacency))
    family, _ = family_and_rows(graphs.from_adjacency(adjacency[order][:, order], name="grid:9x9"))
    assert family == spec.partition(":")[0]


def test_an_equal_grid_under_another_name_keeps_its_corner_claims(tiny_info, tmp_path):
    grid = graphs.grid(3, 4)

    def corners(graph, name):
        world = World(tiny_info, points=lambda case: grid.positions * np.where(grid.degrees == 2, 0.7, 1)[:, None])
        run = world.record(tmp_path / name, graph=graph, prompts=2)
        return next(claim.value.value for claim in run.claims if claim.id == "corners.it")

    assert corners(graphs.from_adjacency(grid.adjacency, name="mine"), "a") == pytest.approx(corners(grid, "b"))


def test_runs_help_lists_the_task_options():
    assert all(f"{key}: " in icgeom.run.__doc__ for key in ("graph", "window", "equal_visits", "causal"))


def test_one_sentence_or_claim_needs_no_list(tiny_info, tmp_path):
    class Terse:
        def findings(self, task):
            return "All is well."

        def warnings(self, task):
            return "Mind the gap."

        def claims(self, task):
            return task.compare(geometry.share).claim("one", "It is there", "share")

    World(tiny_info).record(tmp_path, studies=[Terse()], graph="ring:4", prompts=2, layers=[0])
    results = icgeom.Results(tmp_path, studies=[Terse()])
    assert ("one.it" in results.claims, "Mind the gap." in results.summary["warnings"]) == (True, True)
    assert "All is well." in results._repr_html_()


@pytest.mark.parametrize("fault", ["sampler", "edit"])
@pytest.mark.usefixtures("forgive_studies")
def test_a_variant_that_fails_on_a_later_prompt_costs_only_its_study(run_small, fault):
    class Tiring:
        def for_prompt(self, index):
            return [samplers.Walk()][index // 3]

    class Late:
        def conditions(self, task):
            if fault == "sampler":
                return task.variant("late", sampler=Tiring())
            push = np.ones(task.model.d_model)
            return task.variant("late", edits=lambda index: (causal.shift(push, layers=index * 9, at="all"),))

    results = run_small(studies=[Late()], context_alone=False, layers=[0])
    assert (list(results.failures), "structure.ring" in results.claims) == (["Late"], True)


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"draws": 9}, "`draws` is 9, but 8 prompts use only 8"),
        (
            {"causal": {"prompts": 7}},
            "`causal.prompts` is 7, but there are only 6 such prompts. Raise `example_prompts`",
        ),
        ({"causal": {"ablation_prompts": 7}}, "`causal.ablation_prompts` is 7"),
    ],
)
def test_a_count_that_cannot_be_met_is_warned_of(tiny_info, options, warning):
    task, engine = resolved(tiny_info, prompts=8, **options), World(tiny_info)
    (sentence,) = recorder.ignored_options([task], with_built_ins(()), engine)
    assert warning in sentence


@pytest.mark.parametrize(("rank", "is_patched"), [(3, True), (1, False)])
def test_means_of_low_rank_do_not_end_a_run(tiny_info, tmp_path, rank, is_patched):
    points = np.random.default_rng(0).normal(size=(8, rank))
    world = World(tiny_info, points=lambda case: points, identity=0, noise=0)
    options = {"draws": 1, "prompts": 2, "context_alone": False, "causal": {"pairs": 4, "ablation_prompts": 0}}
    summary = world.record(tmp_path, graph="ring:8", **options).summary
    assert ("it" in summary["causal"], "span only" in str(summary["warnings"])) == (is_patched, not is_patched)
