"""What a dull model or a thin recording must not earn, and what a true learner must."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy import stats
from synthetic import World, dull_run, taught_shape

import icgeom
from icgeom import dull, graphs, samplers
from icgeom.analysis import Claim, Estimate, Requirement
from icgeom.model import Probe
from icgeom.studies.mechanism import mixing
from icgeom.studies.paper import learning, structure
from icgeom.studies.variations import switch

SHORT = {"length": 300, "contexts": [], "prompts": 6}


def claims_of(task, *studies):
    return {claim.id: claim for study in studies for claim in study.claims(task)}


def bag_of_20(texts, candidates):
    return dull.vectors(texts[:, -1]), (texts[:, -20:, None] == candidates).sum(axis=1) * (candidates != texts[:, -1:])


@pytest.mark.parametrize("model", [dull.copier, dull.bag, bag_of_20])
@pytest.mark.parametrize(("graph", "sampler"), [("grid:3x3", "walk"), ("ring:10", "non-backtracking")])
def test_repeating_recent_words_is_accurate_and_is_not_learning(tiny_info, tmp_path, model, graph, sampler):
    task = dull_run(model, tiny_info, tmp_path, graph=graph, sampler=sampler, **SHORT).tasks["it"]
    if model is dull.copier:
        assert task.main.predictions.late_accuracy.value > 0.95
    assert learning.learns(task).verdict == "fails"
    assert learning.learns(task).requirements[0].estimate.value == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(("model", "verdict"), [(dull.copier, "fails"), (dull.counter, "holds")])
def test_only_a_model_that_relearns_follows_a_switch(tiny_info, tmp_path, model, verdict):
    options = SHORT | {"graph": "ring:8", "switch": {"at": 30}, "window": 100}
    task = dull_run(model, tiny_info, tmp_path, **options).tasks["it"]
    ends = switch.numbers(task)["switch"]["accuracy"]["end"]
    assert ends["new"].low > ends["old"].high, "as read, both seem to"
    assert (claim := claims_of(task, switch)["switch"]).verdict == verdict, claim.reason


def test_a_counter_learns_a_walk_that_mostly_stays(tiny_info, tmp_path):
    task = dull_run(dull.counter, tiny_info, tmp_path, graph="ring:6", stay=0.7, **SHORT).tasks["it"]
    assert task.main.predictions.late_accuracy.value < task.chance
    assert learning.learns(task).verdict == "holds"


def test_the_accuracy_from_context_alone_equals_a_plain_loop(tiny_info, tmp_path):
    def arbitrary(texts, candidates):
        held = dull.mixer(texts, candidates)[0]
        return held, np.exp(held @ dull.vectors(candidates).T)

    task = dull_run(arbitrary, tiny_info, tmp_path, graph="line:5", **SHORT | {"prompts": 2}).tasks["it"]
    scores = []
    for key in task.conditions["task"].entry.units:
        for table in task.folder.read(key, "crossed_probabilities")["crossed_probabilities"].astype(float):
            for a, b in itertools.product(range(5), repeat=2):
                left = [c for c in range(5) if c not in (a, b)]
                weights = {c: table[a, b, c] / stats.gmean(np.delete(table[a, :, c], c)) for c in left}
                if near := [c for c in left if abs(b - c) == 1]:
                    scores.append(sum(weights[c] for c in near) / sum(weights.values()))
    assert learning.numbers(task)["context_alone_accuracy"].value == pytest.approx(np.mean(scores), rel=1e-5)


@pytest.mark.usefixtures("no_report")
def test_with_text_between_words_the_next_word_is_predicted_after_it(run_small, tiny_loaded):
    task = run_small(between=",", prompts=2).tasks["ring"]
    unit = task.folder.read(task.conditions["task"].entry.units[0], "token_ids", "crossed_probabilities")
    tokenizer = tiny_loaded.info.tokenizer
    words = [tokenizer.encode(f" {word}", add_special_tokens=False) for word in task.conditions["task"].draws[0]]
    comma = unit["token_ids"][-2].item()
    expected = tiny_loaded.probe(unit["token_ids"][:-3], [Probe([*words[1], comma, *words[3], comma])], words)[0]
    assert unit["crossed_probabilities"][-1, 1, 3] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_counting_recent_visits_is_not_beyond_mixing(tiny_info, tmp_path):
    task = dull_run(dull.recency, tiny_info, tmp_path, graph="ring:30", length=1400, contexts=[], prompts=12).tasks[
        "it"
    ]
    claim = claims_of(task, mixing)["beyond_mixing"]
    assert claim.value.value > 0.05, "its gain is above the bar"
    assert claim.verdict == "fails"
    assert "needs “The model learns the 30-node ring”" in claim.reason


def test_without_the_crossed_predictions_learning_on_a_walk_is_open(tiny_info, tmp_path):
    run = World(tiny_info).record(tmp_path, graph="ring:6", context_alone=False, switch={}, **SHORT)
    for claim in claims_of(run.tasks["it"], learning, switch).values():
        assert (claim.verdict, "`context_alone`" in claim.reason) == ("inconclusive", True)


def test_one_sequence_given_twelve_times_is_one_sample(tiny_info, tmp_path):
    words = ["apple", "bird", "car", "egg", "house"]
    walk = [words[node] for node in samplers.Walk().sample(graphs.ring(5), 200, np.random.default_rng(0))]
    options = {
        "graph": "ring:5",
        "words": words,
        "sequences": [walk] * 12,
        "prompts": 12,
        "length": 200,
        "contexts": [],
    }
    summary = World(tiny_info).record(tmp_path, **options, causal={}).summary
    assert {(claim["verdict"], claim["samples"]) for claim in summary["claims"]} == {("inconclusive", 1)}
    assert summary["tasks"]["it"]["share_gain_interval"] == [None, None]
    assert "11 of the 12 prompts repeat an earlier one" in " ".join(summary["warnings"])


def test_only_samples_with_a_value_count(tiny_info, tmp_path):
    run = World(tiny_info).record(tmp_path, graph="ring:30", stay=0.9, length=200, contexts=[], context_alone=False)
    with_a_gain = int(np.isfinite(run.tasks["it"].shares().gains).sum())
    assert 0 < with_a_gain < 5
    for claim in run.claims:
        if claim.kind not in ("learns", "reach"):
            assert (claim.n_samples <= with_a_gain, claim.verdict) == (True, "inconclusive")
            assert f"in {8 - with_a_gain} of 8 samples too many words are missing" in claim.reason


def test_halves_that_barely_agree_give_no_share_and_say_so(tiny_info, tmp_path, cli):
    for name in "ab":
        world = World(tiny_info, points=lambda case: np.zeros((6, 1)), identity=0.1)
        world.record(tmp_path / name, graph="ring:6", window=300, context_alone=False, **SHORT)
    results = icgeom.Results(tmp_path / "a")
    assert not results.table().share.abs().gt(1.1).any()
    for kind in ("structure", "shape", "depth"):
        reason = results.claims[f"{kind}.it"].reason
        assert ("barely agree" in reason, "widen" in reason, "would settle" in reason) == (True, False, False)
    done = cli("report", "a", "b", "--out", "c")
    for text in (
        done.err,
        *((tmp_path / "c" / name).read_text() for name in ("table.csv", "claims.csv", "report.html")),
    ):
        assert "barely agree" in text


@pytest.mark.parametrize("graph", [graphs.ring(4), graphs.from_networkx(nx.star_graph(5))])
def test_a_learner_whose_words_move_another_way_is_said_to(tiny_info, tmp_path, graph):
    def counter(texts, candidates):
        """It writes a word's followers in vectors of their own."""
        (held, weights), word = dull.counter(texts, candidates), dull.vectors(texts[:, -1])
        return word + 1.5 * np.roll(held - word, 1, axis=1), weights

    task = dull_run(counter, tiny_info, tmp_path, graph=graph, **SHORT).tasks["it"]
    assert "another way" in next(structure.findings(task)), "though layer 0, which has no gain, is the best"
    task = dull_run(counter, tiny_info, tmp_path, graph=graph, layers=[1, 2], **SHORT).tasks["it"]
    claim = claims_of(task, structure)["structure"]
    assert (claim.verdict, claim.value.value < -0.1) == ("fails", True), claim.reason
    for text in (claim.reason, *structure.findings(task), *mixing.findings(task)):
        assert "another way" in text


def test_an_ablation_is_judged_by_its_gain(run_small):
    results = run_small(mechanism={"heads": [1]}, context_alone=False)
    found, intact = results.summary["mechanism"]["ring"]["ablations"]["induction-1"], results.summary["tasks"]["ring"]
    assert found["share_gain"] + found["share_lost"] == pytest.approx(intact["share_gain"])
    shown = [trace.y for trace in results.figure("ring_mechanism").data if trace.name == "induction heads"]
    assert shown[1] == pytest.approx([intact["share"], found["share"]], abs=1e-4)


def test_a_shape_is_not_called_another_way(tiny_info, tmp_path):
    task = World(tiny_info, points=taught_shape).record(tmp_path, graph="ring:6", **SHORT).tasks["it"]
    (finding,) = structure.findings(task)
    assert ("the prompt gives the activations" in finding, "another way" in finding) == (True, False)


def test_a_claims_slips_are_mended_or_left_open():
    gain = Estimate(0.3, 0.2, 0.4)
    rule = (Requirement("gain", gain, 0.05),)
    assert Claim("a", "", "", "gain", gain, "", gain, rule, 12).summary()["control"]["value"] == 0.3
    assert Claim("a", "", "", "gain", 0.3, "", 0, rule[0], 12).verdict == "holds"
    assert Claim("a", "", "", "gain", gain, "", 0, rule, 12, p_value=np.nan).verdict == "inconclusive"
