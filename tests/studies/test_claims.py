"""Each verdict, both ways, on recordings whose truth is planted."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from synthetic import World, harmonic, no_learner, perfect_learner, taught_shape, unit_positions

import icgeom
from icgeom import geometry
from icgeom.studies.paper.patching import patchings

WEEKDAYS = {"graph": "ring:7:3", "words": "weekdays", "sampler": "pairs"}
MONTHS = Path(__file__).parents[3] / "shared/reference/llama-3.1-8b-months/pca_pipeline_months_permuted.npz"
PRIOR_CLAIMS = ("calendar", "taught_plane", "structure", "imprint")
PATCHED = WEEKDAYS | {"irregular_orders": 0, "causal": {"layers": [], "ablation_prompts": 0}}


@pytest.fixture
def verdicts(tiny_info, tmp_path):
    def judge(options, **world):
        run = World(tiny_info, **world).record(tmp_path, **options)
        return {claim.id.removesuffix(".it"): claim.verdict for claim in run.claims}

    return judge


def calendar(case):
    """A smooth circle. Its second harmonic is the paper's order."""
    return np.hstack([3 * harmonic(7, 1), 1.5 * harmonic(7, 2), 0.7 * harmonic(7, 3)])[case.words]


def test_a_shape_that_grows_with_depth_and_context_passes(verdicts):
    found = verdicts({"graph": "ring:8"}, points=lambda case: taught_shape(case) * case.layer * (case.end > 200))
    assert found.pop("reach") == "inconclusive", "the graph is too small"
    assert found == dict.fromkeys(
        ["learns", "structure", "shape", "single_draws", "depth", "context", "beyond_mixing"], "holds"
    )


def test_noise_and_no_learning_fail(verdicts):
    found = verdicts({"graph": "grid:4x4", "prompts": 16}, points=lambda case: np.zeros((16, 1)), predict=no_learner)
    assert [found[claim] for claim in ("learns", "structure", "shape", "single_draws")] == ["fails"] * 4


def test_a_shape_present_from_the_start_does_not_sharpen(verdicts):
    found = verdicts({"graph": "ring:8", "prompts": 16})
    assert (found["shape"], found["depth"], found["context"]) == ("holds", "fails", "fails")


def test_a_shape_that_the_shuffled_control_shares_fails(verdicts):
    assert verdicts({"graph": "ring:8"}, points=lambda case: unit_positions(case.graph))["shape"] == "fails"


@pytest.mark.parametrize(
    ("collapsed_in", "expected"),
    [(["task"], ("holds", "holds")), (["task", "balanced"], ("holds", "fails")), ([], ("fails", "fails"))],
)
def test_corners_and_their_cause(verdicts, collapsed_in, expected):
    def points(case):
        shrunk = (case.graph.degrees == 2) & (case.condition in collapsed_in)
        return taught_shape(case) * np.where(shrunk, 0.6, 1)[:, None]

    found = verdicts({"graph": "grid:4x4", "equal_visits": True}, points=points, noise=0.03)
    assert (found["corners"], found["corner_visits"]) == expected


def test_the_calendars_second_harmonic_does_not_pass_for_a_taught_ring(tiny_info, tmp_path):
    summary = World(tiny_info, points=calendar).record(tmp_path, **WEEKDAYS).summary
    task = summary["tasks"]["it"]
    assert task["procrustes_fit"] > 0.95, "the paper's order looks right"
    assert task["p_value"] < 0.05, "and a permutation test passes it"
    found = {claim["id"]: claim["verdict"] for claim in summary["claims"]}
    assert [found[f"{claim}.it"] for claim in PRIOR_CLAIMS] == ["holds", "fails", "fails", "fails"]


def test_a_planted_in_context_ring_passes(verdicts):
    found = verdicts(
        WEEKDAYS, points=lambda case: np.hstack([3 * harmonic(7, 1)[case.words], 1.5 * taught_shape(case)])
    )
    assert [found[claim] for claim in PRIOR_CLAIMS] == ["holds"] * 4


def test_a_ring_that_takes_the_first_plane_unseats_the_calendar(verdicts):
    found = verdicts(WEEKDAYS, points=lambda case: np.hstack([harmonic(7, 1)[case.words], 3 * taught_shape(case)]))
    assert [found[claim] for claim in PRIOR_CLAIMS] == ["fails", "fails", "holds", "holds"]


def test_a_two_hop_pattern_is_an_imprint_and_no_ring(tiny_info, tmp_path):
    def points(case):
        roughest = np.linalg.eigh(case.graph.adjacency)[1][:, :2]
        return np.hstack([calendar(case), 6 * roughest * (not case.shuffled and case.layer == 1)])

    summary = World(tiny_info, points=points).record(tmp_path, **WEEKDAYS, random_orders=12).summary
    task, found = summary["tasks"]["it"], {claim["id"]: claim["verdict"] for claim in summary["claims"]}
    assert [found[f"{claim}.it"] for claim in PRIOR_CLAIMS] == ["holds", "fails", "fails", "holds"]
    assert (task["imprint"]["eigenspace"], set(task["held_out_layers"])) == (3, {1})
    assert np.sign(task["hop_profile"][:2]).tolist() == [1, -1]
    results = icgeom.Results(tmp_path)
    assert results.figure("it_hops").data[-1].y == pytest.approx(task["hop_profile"], abs=1e-4)
    curves = [trace.y[1] for trace in results.figure("it_imprint").data if trace.name.startswith("eigenspace")]
    assert curves == pytest.approx(task["imprint"]["gains_at_layer"], abs=1e-4)


@pytest.mark.skipif(not MONTHS.exists(), reason="the published means are not part of the project")
def test_llamas_months_are_reported_as_moving_from_pc34_to_pc12(tiny_info, tmp_path):
    """Means published by Kowalyshyn, Duggan and Little, in the taught order, which steps by seven months."""
    published = np.load(MONTHS)

    def points(case):
        means = published[f"class_means_T{case.end if case.end in (200, 400) else 1400}"].astype(float)
        calendar = np.hstack([harmonic(12, step) / step for step in (1, 2, 3)])
        return calendar if case.shuffled else geometry.pca(means).scores[7 * np.arange(12) % 12]

    options = {"graph": "ring:12:7", "words": "months", "length": 1400, "contexts": [200, 400], "prompts": 2}
    run = World(tiny_info, points=points, noise=0, identity=0).record(
        tmp_path, **options, sampler="pairs", separator="", average="both", irregular_orders=0
    )
    course = run.summary["tasks"]["it"]["planes"]["task"]["by_context"]
    assert [course[0]["components"], course[-1]["components"]] == [[3, 4], [1, 2]]
    assert [course[0]["procrustes_fit"], course[-1]["procrustes_fit"]] == pytest.approx([0.883, 0.888], abs=0.001)
    assert "moves from PC3–4 after 200 words (fit 0.88) to PC1–2 after 1,400" in " ".join(
        run.analysis.findings["priors", "it"]
    )


def test_without_an_irregular_order_the_taught_plane_is_inconclusive(verdicts):
    assert verdicts(WEEKDAYS | {"irregular_orders": 0}, points=calendar)["taught_plane"] == "inconclusive"


@pytest.mark.parametrize(
    ("until", "until_shuffled", "expected"), [(20, 400, "holds"), (0, 400, "fails"), (20, 20, "fails")]
)
def test_semantic_accuracy(verdicts, until, until_shuffled, expected):
    def predict(case, nodes):
        is_early = np.arange(len(nodes))[:, None] < (until_shuffled if case.shuffled else until)
        return np.where(is_early, np.eye(7)[(nodes + 1) % 7], perfect_learner(replace(case, shuffled=False), nodes))

    assert verdicts(WEEKDAYS | {"irregular_orders": 0}, points=calendar, predict=predict)["semantic"] == expected


@pytest.mark.parametrize(
    ("read", "effect", "expected"),
    [
        (slice(2, 4), 1, ("holds", "holds")),
        (slice(0, 6), 0.31, ("fails", "fails")),
        (slice(0, 2), 0, ("fails", "fails")),
    ],
)
def test_causal_claims_follow_what_the_model_reads(tiny_info, tmp_path, read, effect, expected):
    summary = World(tiny_info, points=calendar, read=read, noise=0.01, identity=0).record(tmp_path, **PATCHED).summary
    study, found = summary["causal"]["it"], {claim["id"]: claim["verdict"] for claim in summary["claims"]}
    assert (found["causal_placebo.it"], found["causal_lookup.it"]) == expected
    assert study["effects"]["pc34"] == pytest.approx(effect, abs=0.02)
    assert study["effects"]["full"] == pytest.approx(1, abs=0.02)
    assert study["effects"]["rest"] == pytest.approx(1 - effect, abs=0.02)
    assert [study["lookup"][plane] for plane in ("pc12", "pc34", "pc56")] == pytest.approx([0.65, 0.31, 0.04], abs=0.01)


def test_rotating_a_causal_plane_walks_round_the_taught_ring(tiny_info, tmp_path):
    run = World(tiny_info, points=calendar, read=slice(2, 4), noise=0.01, identity=0).record(tmp_path, **PATCHED)
    study = patchings(run.tasks["it"])[0]
    one_step = int(np.abs(np.array(study.entry.angles) - 2 * np.pi / 7).argmin())
    places = study.graph.positions @ [1, 1j]
    anticlockwise = np.abs(places[:, None] * np.exp(2j * np.pi / 7) - places).argmin(axis=1)
    turned = study.turned[0].mean(axis=0)
    assert turned[:, one_step] == pytest.approx(turned[anticlockwise, 0], abs=0.03)


def test_an_unlearnt_task_has_an_undefined_effect(tiny_info, tmp_path):
    summary = World(tiny_info, points=calendar, predict=no_learner).record(tmp_path, **PATCHED).summary
    assert summary["causal"]["it"]["effects"]["pc34"] is None
    assert "has not learnt" in summary["causal"]["it"]["undefined"]
    assert {claim["verdict"] for claim in summary["claims"] if "causal" in claim["id"]} == {"inconclusive"}


def test_four_prompts_are_inconclusive_however_clear_the_result(verdicts):
    assert set(verdicts({"graph": "ring:8", "prompts": 4}).values()) == {"inconclusive"}


def test_many_prompts_of_two_draws_are_still_two_samples(verdicts):
    assert set(verdicts({"graph": "ring:8", "prompts": 12, "draws": 2}).values()) == {"inconclusive"}


@pytest.mark.slow
def test_random_weights_learn_nothing(small_config, tmp_path):
    small_config["tasks"] = {"grid": {"graph": "grid:3x3"}, "days": WEEKDAYS | {"irregular_orders": 0}}
    summary = icgeom.run(small_config, out=tmp_path, length=300, prompts=8, contexts=[], quiet=True).summary
    found = {claim["id"]: claim["verdict"] for claim in summary["claims"]}
    assert found["learns.grid"] != "holds"
    assert found["learns.days"] != "holds"
    assert "holds" not in found.values()
