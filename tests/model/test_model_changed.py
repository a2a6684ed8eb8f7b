"""Whatever a user does to a model, at any time, it gives what plain transformers gives after the same."""

from contextlib import ExitStack
from functools import wraps

import numpy as np
import pytest
import torch
import transformers
from accelerate.hooks import ModelHook, add_hook_to_module
from edit_samples import PLANE
from plain_model import CANDIDATES, assert_records_like, blocks_of, plain_probes, request_for, slow, token_ids, twins
from tiny_models import ARCHITECTURES, as_bridge, tiny_model
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from transformers.models.llama.modeling_llama import LlamaMLP

from icgeom import causal
from icgeom.model import Model, NnsightModel, Probe

EDITS = [causal.ablate(PLANE, layers=1, at="all")]


def steered(values):
    """Each position gets another change, so a prompt that is run in pieces comes out wrong."""
    return values + torch.arange(values.shape[-2])[:, None] / 20 * torch.arange(values.shape[-1]).cos()


def after(module, inputs, output):
    return (steered(output[0]), *output[1:]) if isinstance(output, tuple) else steered(output)


def before(module, inputs):
    return (steered(inputs[0]), *inputs[1:])


def replace_forward(hf):
    mlp = hf.model.layers[1].mlp
    mlp = getattr(mlp, "original_component", mlp)
    forward = mlp.forward
    mlp.forward = wraps(forward)(lambda inputs: steered(forward(inputs)))


def hook_with_accelerate(hf):
    class Steering(ModelHook):
        def post_forward(self, module, output):
            return steered(output)

    add_hook_to_module(hf.model.layers[1].mlp.act_fn, Steering())


def swap_in_a_hooked_module(hf):
    block = hf.model.layers[0]
    getattr(block, "original_component", block).mlp = mlp = torch.nn.Identity()
    mlp.register_forward_hook(after)


class Steered(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *arguments, **keywords):
        return steered(self.inner(*arguments, **keywords))


CHANGES = {
    "a block": lambda hf: hf.model.layers[0].register_forward_hook(after),
    "the last block": lambda hf: hf.model.layers[-1].register_forward_hook(after),
    "before a block": lambda hf: hf.model.layers[1].register_forward_pre_hook(before),
    "a projection": lambda hf: hf.model.layers[1].mlp.up_proj.register_forward_hook(after),
    "the final norm": lambda hf: hf.model.norm.register_forward_pre_hook(before),
    "the unembedding": lambda hf: hf.lm_head.register_forward_hook(after),
    "a replaced forward": replace_forward,
    "accelerate": hook_with_accelerate,
}
SWAPS = {
    "a hooked module": swap_in_a_hooked_module,
    "a block": lambda hf: hf.model.layers.__setitem__(2, Steered(hf.model.layers[2])),
    "the unembedding": lambda hf: hf._modules.update(lm_head=Steered(hf.lm_head)),
}


def assert_like(model, hf):
    assert_records_like(model, hf, [request_for(token_ids(40)), request_for(token_ids(40), edits=EDITS)])
    prefix, probes = token_ids(30), [Probe([4]), Probe([5, 6], EDITS), Probe([7])]
    np.testing.assert_allclose(model.probe(prefix, probes, CANDIDATES), plain_probes(hf, prefix, probes), rtol=2e-4)


@pytest.mark.parametrize(
    ("name", "when"),
    [
        # Each change is quick at one of the three times, in turn.
        (name, when) if turn == number % 3 else slow(name, when)
        for number, name in enumerate(CHANGES)
        for turn, when in enumerate(["before bridging", "before wrapping", "after wrapping"])
    ],
)
def test_torch_hooks_and_replaced_forwards_act_on_whole_prompts(name, when):
    hf, twin, change = tiny_model(), tiny_model(), CHANGES[name]
    change(twin)
    if when == "before bridging":
        change(hf)
    bridge = as_bridge(hf)
    if when == "before wrapping":
        change(hf)
    model = Model(bridge, chunk=16)
    if when == "after wrapping":
        model.record([request_for(token_ids(40))])
        change(hf)
    assert_like(model, twin)
    assert ["hooks of yours" in notice for notice in model.notices] == [True]


@pytest.mark.parametrize("swap", SWAPS.values(), ids=SWAPS)
def test_modules_swapped_in_later_are_run(swap):
    hf, twin = tiny_model(), tiny_model()
    model = Model(as_bridge(hf), chunk=16)
    swap(hf), swap(twin)
    assert_like(model, twin)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_runs_hooked_and_is_not_taken_for_hooked(architecture):
    hf, twin = tiny_model(architecture), tiny_model(architecture)
    bridge = as_bridge(hf)
    bridge(torch.tensor([[1, 2]]), output_hidden_states=True)  # The libraries wire up hooks of their own.
    model = Model(bridge)
    model.head_scores([0, 1, 2, 1, 2], 2)
    model.record([request_for(token_ids(20))])
    assert not any("fast paths are off" in notice for notice in model.notices)
    for each in (hf, twin):
        blocks_of(each)[-1].register_forward_hook(after)
    assert_like(model, twin)


@pytest.mark.parametrize(
    ("backend", "kind"),
    [("lens", "pre-forward"), ("nnsight", "forward"), slow("lens", "forward"), slow("nnsight", "pre-forward")],
)
def test_global_hooks_act_and_a_loaded_model_is_owned_only_without_them(llama_folder, backend, kind):
    hf = tiny_model()
    nnsight = backend == "nnsight"
    model = NnsightModel.load(llama_folder, remote=False) if nnsight else Model.load(llama_folder, chunk=64)
    assert_like(model, hf)
    assert model.owned
    register, hook = {
        "forward": (register_module_forward_hook, after),
        "pre-forward": (register_module_forward_pre_hook, before),
    }[kind]
    with register(lambda module, *rest: hook(module, *rest) if type(module) is LlamaMLP else None):
        assert_like(model, hf)
        assert not model.owned
    assert_like(model, hf)
    assert model.owned
    with pytest.raises(AttributeError):
        model.owned = False


def test_a_model_that_is_handed_in_is_never_owned():
    assert twins("llama")[0].owned is False


@pytest.mark.usefixtures("own_trials")
def test_a_permanent_hook_counts_and_fast_paths_start_once_it_is_gone(monkeypatch):
    bridge, twin, calls = as_bridge(tiny_model()), tiny_model(), []
    fused = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        torch.nn.functional, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or fused(*a, **k)
    )
    bridge.add_hook("blocks.0.hook_resid_post", lambda residual, hook: steered(residual), is_permanent=True)
    with ExitStack() as stack:
        stack.enter_context(twin.model.layers[0].register_forward_hook(after))
        model = Model(bridge, chunk=16)
        assert_like(model, twin)
    assert not calls
    bridge.blocks[0].hook_out.remove_hooks(including_permanent=True)
    assert_like(model, twin)
    assert calls


def test_the_dtype_follows_the_weights():
    hf = tiny_model()
    model = Model(as_bridge(hf))
    hf.to(torch.bfloat16)
    assert model.dtype == "bfloat16"


def test_a_hooked_model_that_is_not_causal_is_refused():
    config = transformers.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, vocab_size=20)
    bridge = as_bridge(transformers.BertForMaskedLM(config))
    bridge.blocks[0].register_forward_hook(after)
    with pytest.raises(ValueError, match="not a causal language model"):
        Model(bridge)
