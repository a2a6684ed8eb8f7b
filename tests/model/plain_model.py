"""The judge: plain transformers, one whole pass at a time, and naive loops."""

from contextlib import ExitStack
from functools import cache, partial

import numpy as np
import pytest
import torch
import transformers
from tiny_models import N_LAYERS, VOCABULARY, as_bridge, tiny_model
from tokenizers import Tokenizer, models

from icgeom.model import Model, Request

CANDIDATES = [3, 14, 15, 92, 65]


def token_ids(length, seed=0):
    return np.random.default_rng(seed).integers(VOCABULARY, size=length)


def request_for(ids, **changes):
    """Every other token ends a word, some words are not averaged, and the windows overlap."""
    positions = np.arange(1, len(ids), 2)
    words = len(positions)
    options = {
        "positions": positions,
        "labels": np.asarray(ids)[positions] % 5 - 1,
        "n_classes": 5,
        "windows": [(0, words // 2), (words // 3, words), (words - 1, words)],
        "candidates": CANDIDATES,
    }
    return Request(ids, **options | changes)


def slow(*values):
    """A case that repeats a quick one with other parameters."""
    return pytest.param(*values, marks=pytest.mark.slow)


@cache
def shared_bridge(architecture="llama"):
    """Tests must not change it."""
    return as_bridge(tiny_model(architecture))


@cache
def shared_plain(architecture="llama"):
    """Tests must not change it."""
    return tiny_model(architecture)


@cache
def twins(architecture):
    """A wrapped tiny model and a plain one with the same weights. Tests must not change them."""
    return Model(shared_bridge(architecture), chunk=32), shared_plain(architecture)


def save_with_small_tokenizer(hf, folder):
    """For tests that read no text. A real vocabulary would be fifty times the rest of the model."""
    words = Tokenizer(models.WordLevel({f"w{number}": number for number in range(VOCABULARY)}, unk_token="w0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0").save_pretrained(folder)
    hf.save_pretrained(folder)
    return folder


def blocks_of(hf):
    lists = (module for module in hf.modules() if isinstance(module, torch.nn.ModuleList))
    return next(iter(lists))


def spy_on(module, see):
    """`see(inputs)` runs before the module, through its class: a hook would turn the fast paths off."""

    class Spied(type(module)):
        def forward(self, inputs):
            see(inputs)
            return super().forward(inputs)

    module.__class__ = Spied


# By model type: the modules whose outputs are attn_out and mlp_out, and the norm whose input is resid_mid.
INSIDE = {
    "gpt2": ("attn", "mlp", "ln_2"),
    **dict.fromkeys(["llama", "mistral", "qwen3", "phi3"], ("self_attn", "mlp", "post_attention_layernorm")),
    "gpt_neox": ("attention", "mlp", None),
    "falcon": ("self_attention", "mlp", None),
    "glm4": ("post_self_attn_layernorm", "post_mlp_layernorm", "post_attention_layernorm"),
    "llama4_text": ("self_attn", "feed_forward", "post_attention_layernorm"),
    "olmo2": ("post_attention_layernorm", "post_feedforward_layernorm", "mlp"),
    "gemma2": ("post_attention_layernorm", "post_feedforward_layernorm", "pre_feedforward_layernorm"),
}


def plain_pass(hf, ids, edits=(), change=None, site="resid_post"):
    """Activations [layer, position, d] and logits. `change(layer, output)` edits a block's output in place."""
    outputs = []

    def hook(here, layer, module, inputs, output=None):
        # The norm's input is the very tensor that the MLP's output is added to.
        values = inputs if output is None else output
        residual = (values[0] if isinstance(values, tuple) else values).view(len(ids), -1)
        for edit in edits:
            if layer in edit.layers and edit.site == here:
                where = slice(None) if edit.at == "all" else -1
                residual[where] = edit.apply(residual[where])
        if change and here == "resid_post":
            change(layer, residual)
        if here == site:
            outputs.append(residual.clone())

    with ExitStack() as stack, torch.no_grad():
        for layer, block in enumerate(blocks_of(hf)):
            stack.enter_context(block.register_forward_hook(partial(hook, "resid_post", layer)))
            if {site, *(edit.site for edit in edits)} != {"resid_post"}:
                attention, mlp, norm = (name and getattr(block, name) for name in INSIDE[hf.config.model_type])
                stack.enter_context(attention.register_forward_hook(partial(hook, "attn_out", layer)))
                stack.enter_context(mlp.register_forward_hook(partial(hook, "mlp_out", layer)))
                if norm:
                    stack.enter_context(norm.register_forward_pre_hook(partial(hook, "resid_mid", layer)))
        logits = hf(torch.tensor(np.array(ids))[None], use_cache=False).logits[0]
    return torch.stack(outputs).double().numpy(), logits.double()


def plain_probes(hf, prefix, probes, candidates=CANDIDATES):
    passes = (plain_pass(hf, [*prefix, *probe.ids], probe.edits)[1] for probe in probes)
    return np.stack([logits[-1, candidates].softmax(-1).numpy() for logits in passes])


def assert_close(found, expected, tolerance=1e-4):
    """Relative, for each vector by itself."""
    found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
    assert found.shape == expected.shape
    errors, sizes = np.linalg.norm(found - expected, axis=-1), np.linalg.norm(expected, axis=-1)
    assert (errors <= tolerance * sizes).all(), f"relative error {(errors / (sizes + 1e-30)).max():.1e}"


def assert_recorded(recording, request, residuals, logits):
    layers = list(range(len(residuals)) if request.layers is None else request.layers)
    sums = np.zeros((len(request.windows), len(layers), request.n_classes, residuals.shape[-1]))
    counts = np.zeros((len(request.windows), request.n_classes), dtype=int)
    for window, (start, end) in enumerate(request.windows):
        for word in range(start, end):
            if (label := request.labels[word]) >= 0:
                sums[window, :, label] += residuals[layers, request.positions[word]]
                counts[window, label] += 1
    assert recording.sums.dtype == recording.probabilities.dtype == np.float32
    assert_close(recording.sums, sums)
    np.testing.assert_array_equal(recording.counts, counts)
    expected = logits[request.positions.tolist()][:, request.candidates.tolist()].softmax(-1)
    np.testing.assert_allclose(recording.probabilities, expected, rtol=1e-4, atol=1e-7)


def assert_records_like(model, hf, requests):
    recordings = model.record(requests)
    assert len(recordings) == len(requests)
    for recording, request in zip(recordings, requests, strict=True):
        assert_recorded(recording, request, *plain_pass(hf, request.ids, request.edits))


def assert_cuts(recording, request, hf):
    assert_recorded(recording, request, *plain_pass(hf, request.ids, request.edits, site=request.site))
    layers = list(request.layers or range(N_LAYERS))
    for cut, found in zip(request.cuts, recording.cuts, strict=True):
        passes = [
            plain_pass(hf, [*request.ids[: cut.at], *probe.ids], request.edits + probe.edits, site=request.site)
            for probe in cut.probes
        ]
        last = np.stack([residuals[layers, -1] for residuals, _ in passes], axis=1)
        means = [last[:, cut.labels == label].mean(axis=1) for label in range(cut.labels.max() + 1)]
        assert_close(found.means, np.stack(means, axis=1))
        expected = [logits[-1, request.candidates.tolist()].softmax(-1) for _, logits in passes]
        np.testing.assert_allclose(found.probabilities, np.stack(expected), rtol=1e-4)
