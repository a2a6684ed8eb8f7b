import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from synthetic import Typos
from transformers import AutoModelForCausalLM

import icgeom
from icgeom import geometry, graphs, samplers

RING = graphs.ring(6)
WORDS = ["cat", "sun", "box", "egg", "car", "rock"]


def prompts(count, shuffled=False, length=120, width=16):
    """Each word's own vector, and in a walk its place on the ring too."""
    for seed in range(count):
        rng = np.random.default_rng(seed)
        words, nodes = rng.normal(size=(6, width)), samplers.Walk().sample(RING, length, rng)
        words[:, :2] += 4 * RING.positions * (not shuffled)
        nodes = rng.permutation(nodes) if shuffled else nodes
        yield words[nodes] + rng.normal(size=(2, length, width)), nodes


def test_plain_transformers_activations_give_the_runs_gain(small_run, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(icgeom.Results, "write_held_report", lambda self: None)
    run = small_run
    model, task, outputs = AutoModelForCausalLM.from_pretrained(tiny_folder), run.tasks["ring"], []
    for block in model.model.layers:
        block.register_forward_hook(lambda _, __, output: outputs.append(output.reshape(-1, output.shape[-1])[1:]))

    def recorded(condition):
        for key in task.conditions[condition].entry.units:
            unit = task.folder.read(key, "token_ids", "nodes")
            outputs.clear()
            model(torch.tensor(unit["token_ids"])[None].long())
            yield torch.stack(outputs), torch.tensor(unit["nodes"])

    found = icgeom.from_activations("ring:5", recorded("task"), recorded("control"), window=40, out=tmp_path / "own")
    for key in ("share_gain", "share_gain_interval", "procrustes_fit", "held_out_layers"):
        assert found.summary["tasks"]["task"][key] == pytest.approx(run.summary["tasks"]["ring"][key], abs=1e-4)


def test_the_folder_is_an_ordinary_one_and_says_what_it_cannot_judge(tmp_path):
    class Mine:
        def claims(self, task):
            yield task.compare(geometry.share).claim("mine", "It is there", "share")

    ring = graphs.Graph(RING.weights, RING.positions, labels=list("abcdef"))
    named = (
        (own[:, : 120 - at], np.take(ring.labels, nodes[: 120 - at])) for at, (own, nodes) in enumerate(prompts(6))
    )
    results = icgeom.from_activations(ring, named, prompts(6, shuffled=True), out=tmp_path, studies=[Mine()])
    verdicts = {name.split(".")[0]: claim.verdict for name, claim in results.claims.items()}
    assert verdicts.pop("depth") != "holds"
    assert verdicts == {"structure": "holds", "shape": "holds", "mine": "holds"}
    assert "nothing that needs its predictions" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert icgeom.Results(tmp_path, [Mine()]).summary == json.loads(
        (tmp_path / "summary.json").read_text(encoding="utf-8")
    )


@pytest.mark.slow
def test_it_imports_no_torch(tmp_path):
    code = """
import sys, numpy as np, icgeom
prompts = lambda: [(np.random.rand(1, 40, 3), np.arange(40) % 5) for _ in range(2)]
icgeom.from_activations("ring:5", prompts(), prompts(), audit=True)
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_reading_ten_times_the_prompts_takes_no_more_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(icgeom.Results, "write_held_report", lambda self: None)  # It holds each prompt's scores.

    def peak(count):
        tracemalloc.start()
        sizes = {"length": 2000, "width": 512}
        icgeom.from_activations(RING, prompts(count, **sizes), prompts(count, True, **sizes), out=tmp_path / str(count))
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(2)  # Imports.
    assert peak(30)[0] < 1.01 * peak(3)[0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda own, nodes: (own[0], nodes), r"\(1, 16\), and the first prompt has \(2, 16\)"),
        (lambda own, nodes: (own.swapaxes(0, 1), nodes), r"\[120, 2, 16\].*swap the axes with `.swapaxes\(0, 1\)`"),
        (lambda own, nodes: (own.astype(np.float16).view(np.uint16), nodes), "uint16.*bfloat16"),
        (lambda own, nodes: (dict(enumerate(own)), nodes), "named 0, 1.*Stack the layers"),
        (lambda own, nodes: (own, np.take(WORDS, nodes)), "`words` must list"),
        (lambda own, nodes: (own, np.full(120, -100)), "0 positions that are nodes"),
        (lambda own, nodes: (own, [nodes[:60], nodes[:50]]), "Pad them with -100"),
        (lambda own, nodes: (own, nodes[1:]), "for 119 nodes"),
        (lambda own, nodes: (own[..., :3], nodes), r"\(2, 3\), and the first prompt has \(2, 16\)"),
        (lambda own, nodes: (own, nodes + 1), "6 is no node"),
        (lambda own, nodes: (own, nodes / 2), "is no node"),
        (lambda own, nodes: (own * np.where(np.arange(120) == 7, np.nan, 1)[:, None], nodes), "layer 0, position 7"),
        (lambda own, nodes: own, r"a pair \(activations, nodes\)"),
        (lambda own, nodes: None, "as many prompts"),
    ],
)
def test_a_faulty_prompt_is_named(tmp_path, spoil, message):
    *control, last = prompts(3, shuffled=True)
    control += [each for each in [spoil(*last)] if each is not None]
    with pytest.raises(ValueError, match=f"Prompt 2 of `control`.*{message}"):
        icgeom.from_activations(RING, prompts(3), control, out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"control": None}, "shuffle its words"),
        ({"window": 500}, "needs 500"),
        ({"studies": [Typos()]}, "Use `run`"),
        ({"words": WORDS[:5]}, "5 words"),
        ({"words": "abcdef"}, "a list with the word of each node"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        icgeom.from_activations(RING, prompts(3), **{"control": prompts(3, True), "out": tmp_path} | arguments)
