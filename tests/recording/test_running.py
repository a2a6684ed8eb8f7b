"""The whole pipeline on a tiny model, judged by plain `transformers`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from scipy.spatial import procrustes

import icgeom
from icgeom.store import RunFolder
from icgeom.studies.mechanism.heads import head_scores, top_heads
from icgeom.studies.paper.patching import patchings

WORDS = ["Tue", "Thu", "café", "milk", "日本"]


@pytest.mark.usefixtures("no_report")
def test_means_and_accuracy_of_split_words_equal_a_plain_forward(run_small, tiny_folder, tmp_path):
    results = run_small(words=WORDS, sampler="pairs", prompts=2, window=60, layers=[1])
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder)
    first_tokens = [tokenizer.encode(" " + word)[0] for word in WORDS]
    seen, accuracy = {word: [] for word in WORDS}, []
    for line in (tmp_path / "prompts" / "ring.jsonl").read_text(encoding="utf-8").splitlines()[:2]:
        text, before = json.loads(line)["text"], ""
        with torch.no_grad():
            output = model(torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]]), output_hidden_states=True)
        for pair in text.split("\n"):
            word = pair.split()[0]
            last, node = len(tokenizer.encode(f"{before} {word}")), WORDS.index(word)
            seen[word].append(output.hidden_states[2][0, last].numpy())
            accuracy.append(output.logits[0, last, first_tokens].softmax(-1)[[node - 1, (node + 1) % 5]].sum().item())
            before += pair + "\n"
    expected = np.array([np.mean(seen[word], axis=0) for word in WORDS])
    assert results.means("ring").sel(layer=1).values == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert results.metrics("ring")["accuracy"].values.ravel() == pytest.approx(accuracy, rel=1e-4)
    assert "'Thu', 'Tue'" in results.summary["warnings"][0]
    assert "last token" in results.summary["warnings"][0]
    assert {RunFolder(tmp_path).read(path.stem, "sums")["sums"].shape[2] for path in tmp_path.glob("units/*")} == {1}


@pytest.mark.usefixtures("no_report")
def test_probes_and_ablations_equal_full_passes_with_subspaces_from_the_other_half(run_small, tiny_folder, tmp_path):
    causal = {"prompts": 2, "ablation_prompts": 1, "layers": [], "placements": 0}
    results = run_small(draws=1, window=60, layers=[1], causal=causal)
    folder, study = RunFolder(tmp_path), patchings(results.tasks["ring"])[0]
    own, other = (
        folder.read(key, "nodes", "token_ids", "sums", "counts")
        for key in study.task.entry.conditions["task"].units[:2]
    )
    means = other["sums"][-1, :, 0].sum(axis=0) / other["counts"][-1].sum(axis=0)[:, None]
    plane = np.linalg.svd(means - means.mean(axis=0))[2][:2]
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)
    ids, nodes = own["token_ids"].tolist(), own["nodes"]
    tokens = [ids[1 + list(nodes).index(node)] for node in range(5)]

    def probabilities(sequence, change):
        hook = model.model.layers[1].register_forward_hook(
            lambda _, __, out: out + torch.tensor(change(out[0].numpy()))
        )
        with torch.no_grad():
            logits = model(torch.tensor([sequence])).logits[0, :, tokens]
        hook.remove()
        return logits.softmax(-1).numpy()

    source, target = study.entry.pairs[0][7]
    move = (means[target] - means[source]) @ plane.T @ plane
    swapped = probabilities([*ids[:-2], tokens[source]], lambda x: np.float32(np.eye(len(x))[-1, :, None] * move))
    assert study._patched("pc12")[0, 7] == pytest.approx(swapped[-1], rel=1e-4)
    ablated = probabilities(ids, lambda x: np.float32((means.mean(axis=0) - x) @ plane.T @ plane))[1:]
    assert study.ablated["pc12"] == pytest.approx(
        (ablated * study.graph.adjacency[nodes]).sum(-1)[-12:].mean(), rel=1e-4
    )


@pytest.mark.usefixtures("no_report")
def test_head_ablation_zeroes_the_top_heads(run_small, tiny_folder, tmp_path):
    results = run_small(prompts=2, mechanism={"heads": [2]})
    folder, entry = RunFolder(tmp_path), results.tasks["ring"].entry
    scores = head_scores(results.tasks["ring"])[0]
    assert [scores[head] for head in top_heads(scores, 2)] == sorted(scores.ravel())[:-3:-1]
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder).requires_grad_(False)
    for head in results.summary["mechanism"]["ring"]["heads"]["previous"]:
        model.model.layers[head["layer"]].self_attn.o_proj.weight[:, 8 * head["head"] : 8 * head["head"] + 8] = 0
    unit = folder.read(entry.conditions["previous-2"].units[0], "token_ids", "nodes", "sums", "counts", "probabilities")
    ids = torch.tensor(unit["token_ids"])
    tokens = [int(ids[1 + list(unit["nodes"]).index(node)]) for node in range(5)]
    assert unit["probabilities"] == pytest.approx(model(ids[None]).logits[0, 1:, tokens].softmax(-1), rel=1e-4)


@pytest.mark.usefixtures("no_report")
def test_a_loaded_model_gives_the_numbers_of_a_named_one(small_config, small_run, tiny_folder, tiny_loaded, tmp_path):
    from transformer_lens.model_bridge import TransformerBridge

    expected = small_run.means("ring").values
    bridge = TransformerBridge.boot_transformers(str(tiny_folder), device="cpu").train()
    for name, model in (("bridge", bridge), ("model", tiny_loaded)):
        loaded = icgeom.run(small_config, model=model, out=tmp_path / name)
        assert loaded.means("ring").values == pytest.approx(expected, rel=1e-4, abs=1e-5, nan_ok=True)
    assert bridge.training


@pytest.mark.slow
def test_the_nnsight_back_end_gives_the_same_run(small_config, tmp_path):
    options = {"draws": 1, "causal": {"prompts": 2, "pairs": 4, "ablation_prompts": 1}}
    lens = icgeom.run(small_config, out=tmp_path / "lens", **options)
    other = icgeom.run(small_config, out=tmp_path / "nnsight", overrides={"model.backend": "nnsight"}, **options)
    assert other.means("ring").values == pytest.approx(lens.means("ring").values, rel=1e-4, abs=1e-5)
    one, two = (patchings(results.tasks["ring"])[0] for results in (lens, other))
    assert two._patched("pc12") == pytest.approx(one._patched("pc12"), rel=1e-4)
    assert two.ablated["pc12"] == pytest.approx(one.ablated["pc12"], rel=1e-4)


@pytest.mark.parametrize("graph", ["line:5", "hex:3x3", "torus:3x3", "tree:2x2", "ring:4", "grid:2x3"])
@pytest.mark.slow
def test_every_kind_of_graph_runs_to_a_report(small_config, tmp_path, graph):
    causal = {"prompts": 2, "pairs": 3, "ablation_prompts": 2}
    results = icgeom.run(
        small_config, out=tmp_path, graph=graph, length=200, window=200, prompts=2, draws=1, causal=causal
    )
    assert results.summary["tasks"]["ring"]["graph"] == graph
    assert "ring_patching" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_layout_figure_keeps_the_layouts_shape():
    grid, layout = icgeom.graphs.grid(3, 3), np.random.default_rng(0).normal(size=(9, 3))
    flat, solid = (icgeom.plots.layout_figure(layout[:, :k], grid).data[1] for k in (2, 3))
    assert procrustes(np.column_stack([flat.x, flat.y]), layout[:, :2])[2] == pytest.approx(0, abs=1e-8)
    assert procrustes(np.column_stack([solid.x, solid.y, solid.z]), layout)[2] == pytest.approx(0, abs=1e-8)


@pytest.mark.slow
def test_importing_icgeom_changes_no_global_state():
    script = """
import random, warnings, numpy, torch, plotly.io as io
def state():
    return (torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads(), random.getstate(),
            torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), numpy.geterr(),
            io.templates.default, io.renderers.default)
before = state()
import icgeom, icgeom.cli
for name in dir(icgeom):
    getattr(icgeom, name)
print(state() == before)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"
