"""`reach`, and the table of what each dull model may earn."""

import numpy as np
import pytest
from synthetic import World, dull_run, several_steps

import icgeom
from icgeom import dull, geometry
from icgeom.studies.mechanism import reach

slow = pytest.mark.slow
SHORT = {"length": 300, "contexts": [], "prompts": 6}
PICTURE = {"structure", "shape", "single_draws", "depth", "context", "corners"}
# On walks. In pairs, the word before a pair's first is no neighbour, so only the counters may earn anything.
MAY_EARN = {
    "counter": PICTURE | {"learns", "beyond_mixing"},
    "two_step": PICTURE | {"learns", "beyond_mixing", "reach"},
    "bag": PICTURE,
    "copier": PICTURE,
    "mixer": PICTURE,
    "reservoir": PICTURE,
    "recency": set(),
    "blind": set(),
}


def claim_of(run):
    return next(claim for claim in run.claims if claim.kind == "reach")


@slow
@pytest.mark.parametrize("sampler", ["walk", "pairs"])
@pytest.mark.parametrize("graph", ["ring:12", "line:10", "grid:4x4", "tree:2x4"])
def test_what_each_dull_model_may_earn(tiny_info, tmp_path, graph, sampler):
    options = {"graph": graph, "sampler": sampler, "length": 600, "window": 500, "contexts": [], "prompts": 6}
    earned = {}
    for name in MAY_EARN:
        run = dull_run(getattr(dull, name), tiny_info, tmp_path / name, layers=[0, 1], **options)
        earned[name] = {claim.kind for claim in run.claims if claim.verdict == "holds"}
        assert earned[name] <= (MAY_EARN[name] if sampler == "walk" or name in ("counter", "two_step") else set()), name
        assert np.isfinite(claim_of(run).value.value) or name != "counter"
    assert {"learns", "structure"} <= earned["counter"]
    if sampler == "walk" and graph != "tree:2x4":  # A short walk leaves much of the tree out.
        assert "beyond_mixing" in earned["counter"]
        assert all("structure" in earned[name] for name in ("mixer", "copier", "bag"))


@slow
@pytest.mark.parametrize(("graph", "sampler"), [("ring:10", "pairs"), ("ring:12", "walk")])
def test_a_model_of_several_steps_earns_reach_and_a_counter_has_no_far_gain(tiny_info, tmp_path, graph, sampler):
    options = SHORT | {"graph": graph, "sampler": sampler, "layers": [0, 1]}
    run = dull_run(several_steps, tiny_info, tmp_path / "map", **options)
    assert claim_of(run).verdict == "holds", claim_of(run).reason
    assert run.summary["tasks"]["it"]["far_gain_interval"] == claim_of(run).value.interval
    drawn = {trace.name: trace for trace in icgeom.Results(tmp_path / "map").figure("it_reach").data}
    assert np.mean(drawn["one sample, held out"].y) == pytest.approx(claim_of(run).value.value, abs=1e-3)
    counter = claim_of(dull_run(dull.counter, tiny_info, tmp_path / "counter", **options))
    assert counter.value.low < 0 < counter.value.high < claim_of(run).value.low


def test_on_a_walk_it_is_taken_from_context_alone(tiny_info, tmp_path):
    run = dull_run(dull.bag, tiny_info, tmp_path, graph="ring:12", layers=[1], **SHORT)
    task = run.tasks["it"]
    as_read = [[task.means(name, each, 1, halves=True) for each in range(6)] for name in ("task", "control")]
    assert np.nanmean(geometry.far_gain(*as_read, task.graph, halves=True, strict=False).gain) > 0.1
    assert claim_of(run).value.value == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize(
    ("options", "reason", "has_a_number"),
    [
        ({"graph": "ring:7"}, "too few nodes of this graph", False),
        ({"graph": "ring:10", "context_alone": False}, "`context_alone` unset or true", False),
        ({"graph": "ring:17"}, 'use `sampler = "pairs"`', True),
    ],
)
def test_where_the_graph_or_the_walk_cannot_show_it_the_claim_says_so(
    tiny_info, tmp_path, options, reason, has_a_number
):
    task = World(tiny_info).record(tmp_path, **SHORT | options).tasks["it"]
    (claim,) = reach.claims(task)
    assert (claim.verdict, reason in claim.reason) == ("inconclusive", True)
    assert np.isfinite(claim.value.value) == bool(reach.figures(task)) == has_a_number


def test_a_map_that_is_not_used_does_not_earn_it(tiny_info, tmp_path):
    world = World(tiny_info, predict=lambda case, nodes: np.full((len(nodes), 10), 0.1))
    claim = claim_of(world.record(tmp_path, graph="ring:10", sampler="pairs", **SHORT))
    assert claim.value.low > 0.05
    assert (claim.verdict, "needs “The model learns the 10-node ring”" in claim.reason) == ("fails", True)


def test_a_folder_of_the_second_release_has_a_far_gain_with_no_recording(reported):
    results = reported("format-2-run")
    task = results.tasks["grid"]
    layers = np.take(task.entry.layers, task.main.held_out_layers(window="context_alone")).tolist()
    means = [
        [task.means(name, sample, layer, window="context_alone", halves=True) for sample, layer in enumerate(layers)]
        for name in ("task", "control")
    ]
    expected = geometry.far_gain(*means, task.graph, halves=True).gain.mean()
    assert results.summary["tasks"]["grid"]["far_gain"] == pytest.approx(expected)
    assert results.summary["tasks"]["ring"]["far_gain"] is None
