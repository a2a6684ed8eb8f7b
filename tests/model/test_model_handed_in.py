"""A model that a user hands in is left exactly as it came."""

import pytest
import torch
import transformers
from edit_samples import PLANE, mixed_probes
from plain_model import (
    CANDIDATES,
    assert_close,
    assert_recorded,
    assert_records_like,
    plain_pass,
    request_for,
    shared_plain,
    token_ids,
)
from tiny_models import VOCABULARY, as_bridge, tiny_model
from tokenizers import Tokenizer, models, pre_tokenizers

from icgeom import causal
from icgeom.model import Model, Probe

EDITS = [causal.ablate(PLANE, layers=1, at="all"), causal.ablate_heads([(2, 0)])]


def state_of(bridge):
    hf = bridge.original_model
    modules = [*bridge.modules(), *hf.modules()]
    return (
        [(m.training, "forward" in vars(m), list(m._forward_hooks), list(m._forward_pre_hooks)) for m in modules],
        [(p.data_ptr(), p._version, p.requires_grad, p.grad) for p in hf.parameters()],
        (hf.config.to_dict(), hf.config._attn_implementation),
    )


def use_fully(model):
    model.record([request_for(token_ids(40), edits=EDITS)])
    model.probe(token_ids(20), mixed_probes(), CANDIDATES)
    model.head_scores([0, 1, 2, 1, 2], 2)


def warmed_up(hf):
    bridge = as_bridge(hf)
    bridge(torch.tensor([[1, 2]]))  # A bridge wires up hooks of its own on its first pass.
    return bridge


@pytest.mark.usefixtures("own_trials")
def test_a_model_in_training_mode_gives_the_same_numbers_and_is_handed_back_as_it_was():
    bridge = warmed_up(tiny_model("gpt2", resid_pdrop=0.5, attn_pdrop=0.5))
    bridge.train()
    bridge.blocks[0].eval()
    before, seed = state_of(bridge), torch.get_rng_state()
    model = Model(bridge)
    use_fully(model)
    assert state_of(bridge) == before
    assert torch.equal(torch.get_rng_state(), seed)
    assert torch.is_grad_enabled()
    assert_records_like(model, tiny_model("gpt2"), [request_for(token_ids(40))])
    _, cache = bridge.run_with_cache(torch.tensor([[1, 2]]))
    assert "blocks.0.attn.hook_pattern" in cache


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_hooks_are_removed_after_an_exception(error, monkeypatch):
    bridge = warmed_up(tiny_model()).train()
    model, before = Model(bridge), state_of(bridge)

    def fail(*args, **kwargs):
        raise error

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", fail)
    with pytest.raises(error):
        model.record([request_for(token_ids(40), edits=EDITS)])
    with pytest.raises(error):
        model.probe(token_ids(20), [Probe([1], EDITS)], CANDIDATES)
    assert state_of(bridge) == before


@pytest.mark.parametrize("hooked_first", [True, False])
def test_a_users_hooks_fire_on_whole_prompts_and_stay(hooked_first):
    bridge, shapes = warmed_up(tiny_model()), []

    def steer(residual, hook):
        residual[:, 30] += 1
        return residual

    def add_hooks():
        bridge.add_hook("blocks.0.hook_resid_post", steer)
        bridge.add_hook("blocks.1.attn.hook_pattern", lambda pattern, hook: shapes.append(pattern.shape[-2:]))

    if hooked_first:
        add_hooks()
    model = Model(bridge, chunk=16)
    if not hooked_first:
        add_hooks()
    before, request = state_of(bridge), request_for(token_ids(40), edits=EDITS[:1])
    recording = model.record([request])[0]
    probabilities = model.probe(request.ids[:-1], [Probe(request.ids[-1:], request.edits)], CANDIDATES)
    expected = plain_pass(tiny_model(), request.ids, request.edits, lambda layer, x: layer or x[30].add_(1))
    assert_recorded(recording, request, *expected)
    assert_close(probabilities[0], recording.probabilities[-1])
    assert shapes == [(40, 40)] * 2
    assert state_of(bridge) == before
    assert "hooks of yours" in model.notices[0]


def test_weights_changed_between_calls_are_not_hidden_by_an_earlier_pass():
    hf, twin = tiny_model(), tiny_model()
    weights = [model.model.layers[0].mlp.down_proj.weight for model in (hf, twin)]
    model, requests = Model(as_bridge(hf)), [request_for(token_ids(20), edits=EDITS[:1])]
    model.record(requests)
    for weight in weights:
        weight.data *= 2
    assert_records_like(model, twin, requests)


def test_the_identity_is_a_digest_of_the_weights():
    first, again, other = (Model(as_bridge(tiny_model(seed=seed))).info for seed in (0, 0, 1))
    assert first.identity == again.identity != other.identity
    assert (first.n_layers, first.n_heads, first.d_model, first.context) == (3, 4, 32, 128)


def test_a_quantised_model_is_recorded_through_its_own_unembedding():
    class Int8Linear(torch.nn.Linear):
        """As in bitsandbytes, `weight` holds integers that only `forward` knows how to scale."""

        def __init__(self, linear):
            super().__init__(linear.in_features, linear.out_features, bias=False, device="meta")
            self.bias = torch.nn.Parameter(torch.zeros(linear.out_features))
            self.scale = linear.weight.data.abs().amax(dim=1, keepdim=True) / 127
            integers = (linear.weight.data / self.scale).round().to(torch.int8)
            self.weight = torch.nn.Parameter(integers, requires_grad=False)

        def forward(self, x):
            return x @ (self.weight * self.scale).T + self.bias

    def quantised():
        hf = tiny_model(tie_word_embeddings=False)
        hf.lm_head = Int8Linear(hf.lm_head)
        for block in hf.model.layers:
            block.mlp.up_proj = Int8Linear(block.mlp.up_proj)
        return hf

    model = Model(as_bridge(quantised()))
    assert model.dtype == "float32"
    assert "whole vocabulary" in model.notices[0]
    assert_records_like(model, quantised(), [request_for(token_ids(40))])


@pytest.mark.parametrize("bos", ["added", "not added", "absent"])
def test_ids_are_run_as_given_whatever_the_tokenizer_does_about_a_bos(bos):
    words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(VOCABULARY)}))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    options = {} if bos == "absent" else {"bos_token": "w0", "add_bos_token": bos == "added"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w1", **options)
    ids = tokenizer.encode(" w5 w6 w7 w8" * 3)
    assert len(ids) == 12 + (bos == "added")
    bridge = as_bridge(tiny_model())
    bridge.tokenizer = tokenizer
    assert_records_like(Model(bridge), shared_plain(), [request_for(ids)])


def test_a_model_that_is_not_causal_is_refused():
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, vocab_size=20)
    with pytest.raises(ValueError, match="not a causal language model"):
        Model(as_bridge(transformers.BertForMaskedLM(config)))


def test_anything_else_is_refused_with_the_way_to_wrap_it():
    with pytest.raises(ValueError, match=r"not a LlamaForCausalLM.*build_bridge"):
        Model(tiny_model())
    with pytest.raises(ValueError, match=r"Model\.load"):
        Model("gpt2")
