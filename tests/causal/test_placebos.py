"""A swap, an ablation and a transplant are each judged beside the same edit among the words."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from synthetic import WIDTH, World, dull_run, harmonic

import icgeom
from icgeom import dull
from icgeom.config.loading import parse_override

DATA = Path(__file__).parents[1] / "data"
FEW = {"layers": [], "ablation_prompts": 0, "placements": 0}
WEEKDAYS = {"graph": "ring:7:3", "words": "weekdays", "sampler": "pairs", "irregular_orders": 0, "random_orders": 2}
SHORT = {"length": 120, "window": 120, "contexts": [], "context_alone": False}


def calendar(case):
    """The calendar in columns 0 and 1, which are PC1–2, and the taught ring in the next two, PC3–4."""
    return np.hstack([3 * harmonic(7, 1), 1.5 * harmonic(7, 2), 0.7 * harmonic(7, 3)])[case.words]


def planted(info, path, read, **causal):
    """A model that predicts from the columns `read` alone."""
    world = World(info, points=calendar, read=read, noise=0.01, identity=0)
    return world.record(path, **WEEKDAYS, **SHORT, prompts=6, causal=FEW | causal)


def claims_of(run):
    return {claim.id: claim for claim in run.claims}


def test_a_plane_that_only_tells_words_apart_does_not_beat_its_placebo(tiny_info, tmp_path):
    run = planted(tiny_info, tmp_path, read=slice(0, 6))
    claim, study = claims_of(run)["causal_placebo.it"], run.summary["causal"]["it"]
    assert study["effects"]["pc34"] > study["effects"]["random"] + 0.2, "it does beat a plane of the whole stream"
    assert claim.verdict == "fails"
    assert claim.control == pytest.approx(1 / 3, abs=0.04), "two of the words' six dimensions"
    assert re.search("does (less|no more) than", study["sentence"])
    assert study["effects"]["scrambled"] > study["effects"]["graph"] > 0.25


def test_the_one_plane_that_a_model_reads_beats_its_placebo(tiny_info, tmp_path):
    run = planted(tiny_info, tmp_path, read=slice(2, 4))
    study = run.summary["causal"]["it"]
    assert claims_of(run)["causal_placebo.it"].verdict == "holds"
    assert "does more than" in study["sentence"]
    assert study["beyond_placebo"]["pc34"]["effect"] == pytest.approx(2 / 3, abs=0.05)
    assert study["beyond_placebo"]["graph"]["placebo"] == "scrambled"
    assert study["beyond_placebo"]["graph"]["effect_interval"][0] > 0.3


def test_a_basis_is_judged_beside_as_many_directions_of_the_words(tiny_info, tmp_path):
    columns = np.eye(WIDTH)
    np.savez(tmp_path / "das.npz", a=columns[:2], b=columns[2:5], c=columns[:6])
    run = planted(tiny_info, tmp_path / "run", read=slice(0, 6), bases=str(tmp_path / "das.npz"))
    strong, weak, whole = (claims_of(run)[f"causal_basis.it.{place}"] for place in (1, 2, 3))
    assert [claim.verdict for claim in (strong, weak, whole)] == ["holds", "fails", "inconclusive"]
    assert weak.value.value > 0.25
    assert [strong.control, weak.control] == pytest.approx([2 / 6, 3 / 6], abs=0.04)
    assert "span only 6" in whole.reason


@pytest.fixture(scope="module")
def counter(tiny_info, tmp_path_factory):
    causal = {"layers": [], "pairs": 12, "ablation_prompts": 6, "placements": 6}
    options = SHORT | {"length": 300, "window": 200, "context_alone": True, "draws": 1, "prompts": 6}
    path = tmp_path_factory.mktemp("counter")
    return dull_run(dull.counter, tiny_info, path, graph="ring:8", causal=causal, **options), icgeom.Results(path)


def test_an_ablation_is_shown_beside_the_same_ablation_among_the_words(counter):
    run, results = counter
    study = run.summary["causal"]["it"]
    accuracy = study["ablated_accuracy"]
    for name, placebo in (("pc12", "span"), ("graph", "scrambled")):
        assert study["beyond_placebo"][name]["accuracy_lost"] == pytest.approx(
            accuracy[placebo] - accuracy[name], abs=1e-3
        )
    assert accuracy["graph"] < accuracy["scrambled"] < accuracy["random"]
    assert results.figure("it_ablation").data


def test_the_transplants_placebo_is_another_words_difference_of_equal_norm(tiny_info, tmp_path, monkeypatch):
    from icgeom.recording.dull_engine import DullEngine

    asked, record = [], DullEngine.record
    monkeypatch.setattr(DullEngine, "record", lambda self, requests: asked.extend(requests) or record(self, requests))
    causal = FEW | {"prompts": 2, "pairs": 1, "placements": 1}
    dull_run(dull.counter, tiny_info, tmp_path, graph="ring:6", prompts=2, causal=causal, **SHORT)
    # The first request with edits is the transplant's: six plain words, six differences and six placebos.
    probes = next(cut.probes for request in asked for cut in request.cuts if cut.probes[-1].edits)
    moves = np.array([probe.edits[0]._offset @ probe.edits[0]._write for probe in probes[6:18]])
    norms = np.linalg.norm(moves, axis=1, keepdims=True)
    own, placebos = np.split(moves / norms, 2)
    assert norms[6:] == pytest.approx(norms[:6])
    assert (placebos @ own.T).max(axis=1) == pytest.approx(1)
    assert ((placebos @ own.T).argmax(axis=1) != np.arange(6)).all()


def test_a_counter_predicts_from_its_own_words_difference(counter):
    claim = claims_of(counter[0])["causal_context.it"]
    assert claim.verdict == "holds"
    assert claim.control_label == "with another word's difference"


def test_the_transplant_fails_where_the_prediction_does_not_pass_through_the_activations(tiny_info, tmp_path):
    def counts_elsewhere(texts, candidates):
        return dull.mixer(texts, candidates)[0], dull.counter(texts, candidates)[1]

    causal = FEW | {"prompts": 2, "pairs": 1, "placements": 5}
    options = SHORT | {"graph": "ring:8", "prompts": 2, "context_alone": True}
    run = dull_run(counts_elsewhere, tiny_info, tmp_path, causal=causal, **options)
    claim = claims_of(run)["causal_context.it"]
    assert claim.verdict == "fails"
    assert claim.value.value == pytest.approx(0, abs=0.01)


def test_a_transplant_beside_a_random_direction_is_not_judged(counter, tmp_path):
    manifest = shutil.copytree(counter[1].path, tmp_path / "run") / "manifest.json"
    stored = json.loads(manifest.read_text())
    del stored["tasks"]["it"]["notes"]["transplant"]["placebos_among_words"]
    manifest.write_text(json.dumps(stored))
    results = icgeom.Results(manifest.parent)
    assert results.claims["causal_context.it"].verdict == "inconclusive"
    assert results.summary["tasks"]["it"]["transplant"]["placebo_kind"] == "a random direction"


@pytest.mark.parametrize("folder", ["format-1-run", "format-2-run", "format-3-run"])
def test_an_older_folder_is_judged_by_its_plane_of_the_words_or_not_at_all(folder):
    summary = icgeom.Results(DATA / folder).summary
    claims = {claim["id"]: claim for claim in summary["claims"]}
    swapped = [name for name in summary["causal"] if "." not in name]
    assert swapped
    for name in swapped:
        assert claims[f"causal_placebo.{name}"]["control"]["value"] == summary["causal"][name]["effects"]["span"]
    for name, claim in claims.items():
        if name.startswith(("causal_context", "causal_basis")):
            assert claim["verdict"] == "inconclusive"
            assert "Repeat the run" in claim["reason"]
            assert "random" in claim["control"]["name"]


@pytest.mark.parametrize("draws", [1, 2])
def test_the_remedy_for_too_few_samples_gives_more(tiny_folder, tmp_path, draws):
    options = {"graph": "ring:5", "length": 40, "window": 40, "contexts": [], "prompts": 2, "draws": draws}
    causal = FEW | {"prompts": 2, "pairs": 2, "placements": 1}
    options |= {"causal": causal, "context_alone": False} | ({"example_prompts": 2} if draws > 1 else {})

    def samples_and_advice(overrides):
        config = {"model": {"name": str(tiny_folder)}, "tasks": {"it": options}, "figures": {"formats": []}}
        claims = icgeom.run(config, out=tmp_path, overrides=overrides, quiet=True).claims
        found = [claims["causal_placebo.it"], claims["causal_context.it"]]
        return [claim.n_samples for claim in found], " ".join(claim.more_samples for claim in found)

    before, advice = samples_and_advice({})
    after, _ = samples_and_advice(dict(map(parse_override, re.findall(r"--set ([\w.=]+)", advice))))
    assert (before, after) == ([2, 1], [4, 2]), "twice as many, since a random model gives no estimate"


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_effect_that_rests_on_one_prompt_has_no_interval_and_no_warning(tiny_info, tmp_path):
    class OnlyOnce(World):
        """Only the first patched prompt moves the prediction at all."""

        is_first = True

        def probing(self, request, case, rng):
            probed = super().probing(request, case, rng)
            if not self.is_first:
                probed.probabilities[:] = 1 / 6
            self.is_first = False
            return probed

    run = OnlyOnce(tiny_info).record(tmp_path, graph="ring:6", draws=1, prompts=2, causal=FEW | {"pairs": 8}, **SHORT)
    study = run.summary["causal"]["it"]
    assert study["effects"]["full"] == pytest.approx(1, abs=0.2)
    assert study["intervals"]["full"] == [None, None]
