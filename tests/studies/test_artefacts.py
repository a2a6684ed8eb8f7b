"""No artefact earns a verdict, and a model that does learn gets its own."""

import numpy as np
import pytest
import torch
from synthetic import dull_run
from tiny_models import tiny_model

import icgeom
from icgeom import dull, geometry, graphs
from icgeom.analysis.shares import Shares
from icgeom.studies.mechanism.transplant import Transplant
from icgeom.studies.paper.priors.measures import in_the_best_eigenspace

TRANSPLANT = {"placements": 6, "prompts": 2, "pairs": 2, "ablation_prompts": 0}
slow = pytest.mark.slow


def fit_of_whole_windows(task):
    means = np.stack([task.means(sample=sample, layer=task.layer) for sample in range(task.pool().n_samples)])
    gram = geometry.pooled_gram(geometry.squared_distances(means))
    return geometry.procrustes_fit(geometry.pca_from_gram(gram).layout(1, 2), task.graph)


def verdicts(claims):
    return {claim.id.split(".")[0]: claim.verdict for claim in claims}


@pytest.mark.parametrize(
    ("graph", "length"),
    [("ring:10", 200)]
    + [pytest.param(*case, marks=slow) for case in (("ring:10", 1000), ("line:8", 200), ("line:8", 1000))]
    + [pytest.param("grid:4x4", length, marks=slow) for length in (200, 1000)],
)
def test_word_and_position_embeddings_alone_earn_nothing(tiny_info, tmp_path, graph, length):
    options = {"length": length, "window": min(length, 400), "contexts": [100], "prompts": 16}
    run = dull_run(dull.blind, tiny_info, tmp_path, graph=graph, causal=TRANSPLANT, **options)
    found = verdicts(run.claims)
    assert (found["structure"], found["beyond_mixing"]) == ("fails", "fails")
    assert "holds" not in found.values()
    if (graph, length) == ("ring:10", 200):
        assert fit_of_whole_windows(run.tasks["it"]) > 0.8, "whole windows do draw the ring"


@slow
def test_a_gpt2_whose_blocks_write_nothing_earns_nothing(tiny_info, tmp_path):
    model = tiny_model("gpt2", context=256, vocabulary=len(tiny_info.tokenizer)).requires_grad_(False)
    for block in model.transformer.h:
        for parameter in (*block.attn.c_proj.parameters(), *block.mlp.c_proj.parameters()):
            parameter.zero_()
    model.transformer.wpe.weight.copy_(torch.cumsum(model.transformer.wpe.weight, 0) / 5)
    model.save_pretrained(tmp_path / "model")
    tiny_info.tokenizer.save_pretrained(tmp_path / "model")
    options = {"graph": "ring:10", "length": 200, "overrides": {"figures.formats": []}}
    results = icgeom.run(model=tmp_path / "model", out=tmp_path / "run", **options)
    found = verdicts(results.claims.values())
    assert fit_of_whole_windows(results.tasks["ring"]) > 0.8
    assert found["structure"] == "fails"
    assert "holds" not in found.values()


@pytest.mark.parametrize(("graph", "length"), [("grid:4x4", 400), pytest.param("grid:8x8", 2000, marks=slow)])
def test_adding_the_previous_word_is_structure_and_no_more(tiny_info, tmp_path, graph, length):
    options = {"length": length, "window": length, "contexts": [], "causal": TRANSPLANT}
    run = dull_run(dull.mixer, tiny_info, tmp_path, graph=graph, **options)
    found = verdicts(run.claims)
    assert (found["structure"], found["beyond_mixing"]) == ("holds", "fails")
    assert found["causal_context"] == "inconclusive"
    assert "not shown to change the prediction" in run.summary["tasks"]["it"]["transplant"]["undefined"]
    assert run.summary["tasks"]["it"]["context_alone_gain"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("sampler", ["walk", pytest.param("pairs", marks=slow)])
def test_a_model_that_counts_is_beyond_mixing_and_its_context_is_causal(tiny_info, tmp_path, sampler):
    options = {"sampler": sampler, "context_alone": True, "causal": TRANSPLANT}
    run = dull_run(dull.counter, tiny_info, tmp_path, graph="ring:10", **options)
    found, transplant = verdicts(run.claims), run.summary["tasks"]["it"]["transplant"]
    assert (found["learns"], found["causal_context"]) == ("holds", "holds")
    assert run.summary["tasks"]["it"]["context_alone_gain_interval"][0] > 0
    if sampler == "walk":  # In pairs, half of what follows a word is the separator, which weakens the shape.
        assert (found["structure"], found["beyond_mixing"]) == ("holds", "holds")
    assert transplant["layers"] == [0, 1], "the last block is not patched"
    whole = transplant["parts"]["full"]
    assert whole["effects_by_layer"] == pytest.approx([0, 1], abs=0.2)
    assert whole["norm_shares_by_layer"][1] == 1
    assert 0.1 < transplant["parts"]["graph"]["norm_share"] < 0.9
    for part in transplant["parts"].values():
        assert part["effects_by_layer"][0] == pytest.approx(0, abs=1e-5), "no plane can add what was not taught"
    drawn = icgeom.Results(tmp_path).figure("it_transplant").data
    assert next(trace.y for trace in drawn if trace.name == "transplant") == pytest.approx(
        whole["effects_by_layer"], abs=1e-4
    )


def test_nothing_causal_is_judged_after_the_last_block(tiny_info, tmp_path):
    causal = TRANSPLANT | {"placements": 5, "prompts": 5, "pairs": 10}
    options = {"length": 200, "contexts": [], "prompts": 5, "draws": 1, "context_alone": False}
    run = dull_run(dull.counter, tiny_info, tmp_path, graph="ring:6", layers=[2], causal=causal, **options)
    reasons = [claim.reason for claim in run.claims if claim.id.startswith("causal")]
    assert reasons == ["layer 2 follows the last block, where a patch only edits the logits"] * 3


def null_shares(rng, graph, by_eigenspace=False):
    """Twelve draws of unrelated words at eight layers that drift apart, with noisy halves that miss some words."""
    n = graph.n_nodes
    words = rng.normal(size=(12, 8, 1, n, 12)).cumsum(axis=1)
    means = words + 0.7 * rng.normal(size=(2, 12, 8, 2, n, 12)).cumsum(axis=2)
    means = np.where(rng.random((2, 12, 1, 2, n, 1)) < 0.02, np.nan, means)
    found = geometry.share_gain(*means, graph, halves=True, by_eigenspace=by_eigenspace, strict=False)
    return Shares(found.task, found.control, found.kept[:, 0].mean(axis=-1))


@slow
def test_on_null_data_the_gain_rarely_holds_and_its_interval_covers():
    rng, grid = np.random.default_rng(0), graphs.grid(4, 4)
    _, low, high = np.transpose([null_shares(rng, grid).gain for _ in range(1000)])
    assert np.mean(low > 0) <= 0.05, "not even with no bar at all"
    assert np.mean((low <= 0) & (high >= 0)) >= 0.93


@slow
def test_on_null_data_no_eigenspace_has_an_imprint():
    rng, ring = np.random.default_rng(0), graphs.ring(7)
    tables = (null_shares(rng, ring, by_eigenspace=True) for _ in range(1000))
    _, low, high = np.transpose([in_the_best_eigenspace(each).gain for each in tables])
    assert np.mean(low > 0) <= 0.05, "not even with no bar at all"
    assert np.mean((low <= 0) & (high >= 0)) >= 0.93


@slow
def test_a_transplant_that_is_exactly_at_its_bar_rarely_holds():
    rng = np.random.default_rng(0)

    def claim():
        needed = rng.normal(0.4, 0.1, size=6)
        moved = needed[:, None, None, None] * (rng.normal(0, 0.2, size=(6, 5, 1, 2)) + np.array([0.05, 0]))
        return Transplant(list(range(5)), ["full"], moved, needed, np.ones((6, 5, 1)), [None] * 5).claim("it")

    held = np.mean([claim().verdict == "holds" for _ in range(1000)])
    assert 0 < held <= 0.05
