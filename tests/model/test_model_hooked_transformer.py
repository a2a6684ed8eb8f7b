"""TransformerLens 3.9's own class. Version 4 has none, so CI runs these a second time on 3.9."""

import re
import runpy
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from edit_samples import PLANE, crossed, edit_lists, mixed_probes, transplants
from plain_model import (
    CANDIDATES,
    assert_close,
    assert_cuts,
    assert_recorded,
    assert_records_like,
    plain_pass,
    plain_probes,
    request_for,
    token_ids,
)
from plain_parts import plain_parts
from tiny_models import D_MODEL, N_HEADS, N_LAYERS, tiny_model

from icgeom import causal
from icgeom.model import Model, Request

pytestmark = [
    pytest.mark.skipif(
        not version("transformer-lens").startswith("3."), reason="HookedTransformer needs TransformerLens 3"
    ),
    pytest.mark.filterwarnings("ignore:.*HookedTransformer.*"),
]

OPTIONS = {
    "gpt2": {"act_fn": "gelu_new", "normalization_type": "LN", "d_mlp": 4 * D_MODEL},
    "llama": {
        "act_fn": "silu",
        "normalization_type": "RMS",
        "d_mlp": 64,
        "eps": 1e-6,
        "gated_mlp": True,
        "final_rms": True,
        "n_key_value_heads": 2,
        "positional_embedding_type": "rotary",
        "rotary_dim": 8,
    },
}


def hooked(architecture, hf=None, tokenizer=None, **changes):
    """A HookedTransformer with the weights of `hf`, or of `tiny_model(architecture)`."""
    from transformer_lens import HookedTransformer, HookedTransformerConfig
    from transformer_lens.pretrained import weight_conversions

    shape = {"n_layers": N_LAYERS, "d_model": D_MODEL, "n_heads": N_HEADS, "d_head": D_MODEL // N_HEADS}
    hf = hf or tiny_model(architecture)
    sizes = {"n_ctx": hf.config.max_position_embeddings, "d_vocab": hf.config.vocab_size}
    cfg = HookedTransformerConfig(**shape, **sizes, device="cpu", **OPTIONS[architecture], **changes)
    model = HookedTransformer(cfg, tokenizer=tokenizer)
    weights = getattr(weight_conversions, f"convert_{architecture}_weights")(hf, cfg)
    model.load_state_dict(weights, strict=False)
    return model


@pytest.mark.parametrize("architecture", OPTIONS)
def test_recordings_and_probes_equal_plain_transformers(architecture):
    model, hf = Model(hooked(architecture), chunk=32, batch=2), tiny_model(architecture)
    assert [notice.split()[0] for notice in model.notices] == ["Fused"]
    edits = [[], edit_lists("all")[4], edit_lists("probe")[7]]
    requests = [request_for(token_ids(n), edits=e) for n, e in zip((80, 20, 50), edits, strict=True)]
    assert_records_like(model, hf, requests)
    prefix, probes = token_ids(40), mixed_probes()
    np.testing.assert_allclose(model.probe(prefix, probes, CANDIDATES), plain_probes(hf, prefix, probes), rtol=1e-4)


@pytest.mark.parametrize("architecture", OPTIONS)
def test_cuts_and_every_site_equal_plain_transformers(architecture):
    model = Model(hooked(architecture))
    assert len(model.info.sites) == 4
    for site in model.info.sites:
        edits = [causal.ablate(PLANE, layers=1, at="all", site=site)]
        request = request_for(token_ids(20), site=site, edits=edits, cuts=[crossed(9), transplants(20, site)])
        assert_cuts(model.record([request])[0], request, tiny_model(architecture))


def test_a_soft_cap_and_local_attention_equal_the_models_own_pass():
    local = {"use_local_attn": True, "window_size": 8, "attn_types": ["local", "global", "local"]}
    lens = hooked("gpt2", output_logits_soft_cap=1.0, **local)
    model, request = Model(lens, chunk=16), request_for(token_ids(50))
    logits, cache = lens.run_with_cache(torch.tensor(request.ids)[None])
    residuals = torch.cat([cache["resid_post", layer] for layer in range(N_LAYERS)]).numpy()
    assert len(model.notices) == 1
    assert_recorded(model.record([request])[0], request, residuals, logits[0].detach())


def test_heads_are_scored_and_ablated_and_the_model_is_left_as_it_was():
    lens, hf = hooked("llama"), tiny_model("llama")
    model, ids = Model(lens), [0, 5, 6, 7, 5, 6, 7]
    patterns = torch.cat(hf(torch.tensor([ids]), output_attentions=True).attentions).detach()
    assert_close(model.head_scores(ids, 3)[1], patterns[:, :, [4, 5, 6], [2, 3, 4]].mean(-1))
    hf.model.layers[1].self_attn.o_proj.weight.data[:, 16:24] = 0
    assert_close(model.residuals(ids, [causal.ablate_heads([(1, 2)])]), plain_pass(hf, ids)[0])
    assert lens.training
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in lens.modules())


@pytest.mark.parametrize("architecture", OPTIONS)
def test_sums_by_part_equal_plain_transformers(architecture):
    ids = token_ids(20)
    request = Request(ids, range(20), [0] * 20, 1, [(0, 20)], [], parts=np.eye(D_MODEL)[None])
    (recording,) = Model(hooked(architecture)).record([request])
    assert_close(recording.parts[0], plain_parts(tiny_model(architecture), ids)[0].sum(axis=0))


@pytest.fixture(scope="module")
def with_words(tiny_folder):
    """The tiny model with a real tokenizer: in plain transformers, and as a HookedTransformer."""
    hf = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)
    return hf, hooked("llama", hf, transformers.AutoTokenizer.from_pretrained(tiny_folder))


def test_texts_of_unequal_length_equal_plain_transformers(with_words):
    hf, lens = with_words
    texts = ["It was a cold day in March", "May", "It was May"]
    activations = Model(lens).activations(texts)
    for number, text in enumerate(texts):
        ids = [0, *lens.tokenizer.encode(text, add_special_tokens=False)]
        assert_close(activations[:, number], plain_pass(hf, ids)[0][:, -1])


def test_the_ring_script_takes_a_hooked_transformer(with_words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    script = runpy.run_path(str(Path(__file__).parents[2] / "analyses" / "ring.py"))
    script["main"](with_words[1])
    assert re.search(r"\d\.\d\d", capsys.readouterr().out)
    assert (tmp_path / "results" / "ring.html").exists()


def test_a_prompt_past_the_context_is_refused():
    with pytest.raises(ValueError, match="longer than the context"):
        Model(hooked("llama")).residuals(token_ids(129))


@pytest.mark.real_model
def test_pretrained_gpt2_even_with_a_tokenizer_that_pads_on_the_left():
    from transformer_lens import HookedTransformer

    hf = transformers.AutoModelForCausalLM.from_pretrained("gpt2")
    lens = HookedTransformer.from_pretrained_no_processing("gpt2", hf_model=hf, default_padding_side="left")
    ids = [50256, 50256, *lens.tokenizer.encode(" apple bird sand math" * 5, add_special_tokens=False)]
    assert_records_like(Model(lens, chunk=16), hf, [request_for(ids, candidates=ids[2:6])])
