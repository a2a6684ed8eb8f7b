from dataclasses import replace

import numpy as np
import pytest
import torch
from plain_model import assert_close, assert_recorded, plain_pass, request_for, token_ids, twins
from plain_parts import output_projection, plain_parts
from tiny_models import D_MODEL, N_HEADS, N_LAYERS, as_bridge, tiny_model

from icgeom import causal
from icgeom.model import Cut, Model, Probe

EYE = np.eye(D_MODEL)[None]
PROBES = [Probe([7, 8]), Probe([7, 9]), Probe([5]), Probe([6, 6, 8])]
CUTS = [Cut(30, PROBES, [0, 1, -1, 0]), Cut(0, PROBES[:2], [0, 0]), Cut(9, PROBES[:1] * 4, [0] * 4)]


def expected_sums(hf, request):
    """[sum, part, d]"""
    by_token, sums = plain_parts(hf, request.ids)[0], []
    for start, end in request.windows:
        for label in range(request.n_classes):
            sums.append(by_token[request.positions[start:end][request.labels[start:end] == label]].sum(axis=0))
    for cut in request.cuts:
        last = np.array([plain_parts(hf, [*request.ids[: cut.at], *probe.ids])[0][-1] for probe in cut.probes])
        sums += [last[cut.labels == label].sum(axis=0) for label in range(cut.n_classes)]
    return np.array(sums)


@pytest.mark.parametrize(
    "architecture",
    ["gpt2", "gemma2", *(pytest.param(each, marks=pytest.mark.slow) for each in ("olmo2", "glm4"))],
)
def test_sums_by_part_equal_plain_transformers(architecture):
    model, hf = twins(architecture)
    request = request_for(token_ids(70), cuts=CUTS, parts=EYE)  # In three chunks.
    (recording,) = model.record([request])
    assert_close(recording.parts, expected_sums(hf, request))
    assert_close(recording.head_means, plain_parts(hf, request.ids)[1].mean(axis=0))
    assert_recorded(recording, request, *plain_pass(hf, request.ids))


@pytest.mark.slow
def test_parts_are_the_same_in_a_batch_under_a_hook_and_along_any_directions():
    plain = request_for(token_ids(40), cuts=CUTS)
    expected = expected_sums(twins("llama")[1], plain)
    directions = np.random.default_rng(0).normal(size=(len(expected), 2, D_MODEL))
    model = Model(bridge := as_bridge(tiny_model("llama")), batch=4)
    requests = [plain, replace(plain, parts=directions), replace(plain, parts=EYE), plain]
    assert len({request.additions for request in requests}) == 3
    for _ in ("fast", "hooked"):
        first, along, whole, last = model.record(requests)
        assert first.parts is last.parts is last.head_means is None
        assert_close(whole.parts, expected)
        np.testing.assert_allclose(along.parts, expected @ directions.mT, atol=1e-3)
        bridge.add_hook("blocks.0.hook_resid_post", lambda stream, hook: stream)
    bridge.add_hook("blocks.1.hook_resid_post", lambda stream, hook: stream * 1.01)
    with pytest.raises(ValueError, match="do not add up"):
        model.record(requests)


@pytest.mark.slow
def test_parts_in_half_precision():
    request = request_for(token_ids(40), parts=EYE)
    (recording,) = Model(as_bridge(tiny_model("llama").bfloat16())).record([request])
    assert_close(recording.parts, expected_sums(twins("llama")[1], request), 0.15)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_silencing_a_head_equals_setting_its_output(architecture, monkeypatch):
    (model, hf), ids = twins(architecture), token_ids(40)
    means = np.random.default_rng(0).normal(size=(2, N_LAYERS, N_HEADS, D_MODEL // N_HEADS))
    edits = [causal.ablate_heads([(1, 3), (1, 0)], means=each) for each in (*means, None)]
    assert len({edit.fingerprint for edit in edits}) == 3
    requests = [request_for(ids, edits=[edit]) for edit in edits]
    monkeypatch.setattr(model, "batch", 3)
    for request, recording, table in zip(requests, model.record(requests), [*means, 0 * means[0]], strict=True):

        def silence(module, inputs, table=table):
            inputs[0].view(len(ids), N_HEADS, -1)[:, [0, 3]] = torch.tensor(table[1, [0, 3]]).float()

        with output_projection(hf, 1).register_forward_pre_hook(silence):
            assert_recorded(recording, request, *plain_pass(hf, ids))


def test_what_has_no_parts_is_refused():
    ids, model = token_ids(20), twins("llama")[0]
    narrow = causal.ablate_heads([(0, 0)], means=np.zeros((1, 1, 3)))
    for call, message in (
        (lambda: request_for(ids, parts=EYE, edits=[causal.shift(EYE[0, 0], layers=0)]), "cannot go with `edits`"),
        (lambda: model.record([request_for(ids, parts=EYE[0])]), r"shape \[sum, direction, d_model\]"),
        (lambda: model.record([request_for(ids, parts=EYE.swapaxes(0, 1))]), r"\[1 or 15, direction, 32\]"),
        (lambda: model.record([request_for(ids, parts=EYE * np.nan)]), "finite"),
        (lambda: twins("bloom")[0].record([request_for(ids, parts=EYE)]), "do not simply add"),
        (lambda: causal.ablate_heads([(3, 0)], means=np.zeros((3, 4, 8))), r"lack the head \(3, 0\)"),
        (lambda: model.record([request_for(ids, edits=[narrow])]), "width 3, and this model's heads 8"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
