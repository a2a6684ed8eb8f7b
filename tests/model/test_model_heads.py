import numpy as np
import pytest
import torch
from plain_model import (
    CANDIDATES,
    assert_recorded,
    blocks_of,
    plain_pass,
    plain_probes,
    request_for,
    token_ids,
    twins,
)
from tiny_models import N_HEADS, N_LAYERS, tiny_model

from icgeom import causal
from icgeom.model import Probe

OUTPUT_PROJECTIONS = {
    "gpt2": "attn.c_proj",
    "llama": "self_attn.o_proj",
    "qwen3": "self_attn.o_proj",
    "gemma2": "self_attn.o_proj",
    "neox": "attention.dense",
    "bloom": "self_attention.dense",
}


def without_heads(architecture, heads):
    """The judge zeroes weights, where icgeom zeroes activations."""
    hf = tiny_model(architecture)
    for layer, head in heads:
        weight = blocks_of(hf)[layer].get_submodule(OUTPUT_PROJECTIONS[architecture]).weight.data
        inputs_first = weight if architecture == "gpt2" else weight.T
        inputs_first.chunk(N_HEADS)[head].zero_()
    return hf


@pytest.mark.parametrize("architecture", OUTPUT_PROJECTIONS)
def test_ablating_heads_equals_zeroing_their_output_weights(architecture):
    model, _ = twins(architecture)
    ids = token_ids(30)
    choices = [[(1, 0), (1, 3), (2, 1)], [(2, 2)], [], [(0, 1)]]
    requests = [request_for(ids, edits=[causal.ablate_heads(heads)]) for heads in choices]
    probes = [Probe([4, 5], request.edits) for request in requests]
    answers = zip(choices, requests, model.record(requests), model.probe(ids, probes, CANDIDATES), strict=True)
    for heads, request, recording, probabilities in answers:
        hf = without_heads(architecture, heads)
        assert_recorded(recording, request, *plain_pass(hf, ids))
        np.testing.assert_allclose(probabilities, plain_probes(hf, ids, [Probe([4, 5])])[0], rtol=1e-4)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "neox", "gemma2"])
def test_head_scores_equal_a_loop_over_plain_attention(architecture):
    model, hf = twins(architecture)
    period = 9
    ids = [0, *range(10, 10 + period), *range(10, 10 + period)]
    with torch.no_grad():
        patterns = torch.cat(hf(torch.tensor([ids]), output_attentions=True).attentions).numpy()
    previous = np.mean([patterns[:, :, i, i - 1] for i in range(2, len(ids))], axis=0)
    induction = np.mean([patterns[:, :, i, ids.index(ids[i]) + 1] for i in range(period + 1, len(ids))], axis=0)
    scores = model.head_scores(ids, period)
    assert scores.shape == (2, N_LAYERS, N_HEADS)
    np.testing.assert_allclose(scores, [previous, induction], rtol=1e-4)


@pytest.mark.parametrize(("ids", "period"), [([0, 1, 2, 1, 3], 2), ([1, 2, 1, 2], 2), ([0, 1, 1], 1)])
def test_head_scores_need_a_repeated_sequence(ids, period):
    with pytest.raises(ValueError, match="twice"):
        twins("llama")[0].head_scores(ids, period)
