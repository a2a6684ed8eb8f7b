import numpy as np
import pytest
import torch
from edit_samples import EVERYTHING, PLANE, mixed_probes
from plain_model import CANDIDATES, assert_close, plain_pass, plain_probes, spy_on, token_ids, twins
from tiny_models import ARCHITECTURES, D_MODEL, WINDOW, as_bridge, tiny_model

from icgeom import causal
from icgeom.model import Model, Probe


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("length", [WINDOW - 3, 3 * WINDOW], ids=["inside-window", "past-window"])
def test_probes_together_equal_separate_full_passes(architecture, length):
    model, hf = twins(architecture)
    prefix, probes = token_ids(length), mixed_probes()
    found = model.probe(prefix, probes, CANDIDATES)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, plain_probes(hf, prefix, probes), rtol=1e-4)


@pytest.mark.parametrize("length", [0, WINDOW - 2, WINDOW - 1, WINDOW])
def test_probes_at_the_edge_of_a_sliding_window_and_with_no_prefix(length):
    model, hf = twins("mistral")
    prefix, probes = token_ids(length), [Probe([token]) for token in range(3)]
    np.testing.assert_allclose(model.probe(prefix, probes, CANDIDATES), plain_probes(hf, prefix, probes), rtol=1e-4)


def test_more_distinct_probes_than_one_pack_holds_up_to_the_last_position():
    model, hf = twins("gpt2")
    prefix = token_ids(model.info.context - 1)
    edit = causal.ablate(PLANE, layers=1)
    probes = [Probe([token], edits) for token in range(40) for edits in ([], [edit])]
    np.testing.assert_allclose(model.probe(prefix, probes, CANDIDATES), plain_probes(hf, prefix, probes), rtol=1e-4)
    assert model.probe(prefix, [], CANDIDATES).shape == (0, len(CANDIDATES))


def test_probes_share_the_prefix_and_the_blocks_below_their_edit():
    hf = tiny_model()
    tokens = [0, 0, 0]

    def count(layer):
        return lambda inputs: tokens.__setitem__(layer, tokens[layer] + inputs.shape[:2].numel())

    for layer, block in enumerate(hf.model.layers):
        spy_on(block.mlp.up_proj, count(layer))
    model = Model(as_bridge(hf))
    tokens[:] = 0, 0, 0
    probes = [Probe([7], [causal.rotate(PLANE, angle, layers=1)]) for angle in range(50)]
    model.probe(token_ids(100), probes, CANDIDATES)
    assert tokens == [101, 101, 151]


def test_a_self_patch_and_strength_zero_change_nothing():
    model, _ = twins("llama")
    ids = token_ids(20)
    own = model.residuals(ids)[1, -1]
    edits = [
        causal.interchange(PLANE, own, layers=1),
        causal.swap(PLANE, own, own, layers=1),
        causal.keep_only(PLANE, layers=range(3), at="all", strength=0),
        causal.keep_only(PLANE, layers=1),
    ]
    probes = [Probe(ids[-1:]), *(Probe(ids[-1:], [edit]) for edit in edits)]
    plain, *unchanged, changed = model.probe(ids[:-1], probes, CANDIDATES)
    assert_close(unchanged, [plain] * 3, 1e-5)
    assert abs(changed - plain).max() > 0.01


def test_a_full_rank_patch_equals_replacing_the_activation():
    model, hf = twins("neox")
    ids, donor = token_ids(20), model.residuals(token_ids(20, seed=1))[1, -1]

    def replace(layer, residual):
        if layer == 1:
            residual[-1] = donor

    found = model.probe(ids[:-1], [Probe(ids[-1:], [causal.interchange(EVERYTHING, donor, layers=1)])], CANDIDATES)
    assert_close(found[0], plain_pass(hf, ids, change=replace)[1][-1, CANDIDATES].softmax(-1))


def test_in_a_model_an_edit_leaves_the_complement_and_other_positions_untouched():
    model, _ = twins("llama")
    ids = token_ids(20)
    change = (model.residuals(ids, [causal.ablate(PLANE, layers=1)]) - model.residuals(ids)).numpy()
    assert not change[0].any()
    assert not change[:, :-1].any()
    inside = change[1, -1] @ PLANE.basis.T @ PLANE.basis
    assert np.linalg.norm(inside) > 0.1
    assert_close(change[1, -1], inside)


def ring_model(n_words):
    """Words lie on a circle in dimensions 0 and 1, and only those decide the next word.

    Larger circles in dimensions 2 to 5, which nothing reads, push that plane down to PC5–6.
    """
    hf = tiny_model(tie_word_embeddings=False)
    angles = 2 * torch.pi * torch.arange(n_words) / n_words
    circles = [(1, 1.0), (2, 3.0), (3, 2.0)]
    means = torch.stack([size * wave(k * angles) for k, size in circles for wave in (torch.cos, torch.sin)], 1)
    with torch.no_grad():
        for block in hf.model.layers:
            block.self_attn.o_proj.weight.zero_()
            block.mlp.down_proj.weight.zero_()
        hf.model.norm.weight.fill_(1)
        hf.model.embed_tokens.weight[:n_words] = torch.nn.functional.pad(means, (0, D_MODEL - 6))
        hf.lm_head.weight.zero_()
        hf.lm_head.weight[:n_words, :2] = 4 * means[:, :2].roll(1, dims=0)
    return Model(as_bridge(hf))


def test_a_known_causal_plane_has_effect_one_and_others_none():
    words = range(7)
    model = ring_model(len(words))
    means = model.residuals(words)[1]
    pairs = [(a, b) for a in words for b in words if a != b]
    plain = model.probe([20, 21], [Probe([word]) for word in words], words)

    def margin(rows):
        return np.mean([row[(b + 1) % 7] - row[(a + 1) % 7] for row, (a, b) in zip(rows, pairs, strict=True)])

    def effect(make):
        patched = model.probe([20, 21], [Probe([a], [make(means[a], means[b])]) for a, b in pairs], words)
        at_a, at_b = margin(plain[[a for a, _ in pairs]]), margin(plain[[b for _, b in pairs]])
        return (margin(patched) - at_a) / (at_b - at_a)

    def swapping(components):
        plane = causal.Subspace.from_means(means, components, model.info.identity)
        return lambda source, target: causal.swap(plane, source, target, layers=1)

    random_plane = causal.Subspace.random(D_MODEL, 2, seed=0)
    assert effect(swapping((5, 6))) == pytest.approx(1, abs=1e-3)
    assert effect(swapping((1, 2))) == pytest.approx(0, abs=0.05)
    assert effect(swapping((3, 4))) == pytest.approx(0, abs=0.05)
    assert effect(lambda *pair: causal.placebo(swapping((5, 6))(*pair), random_plane)) == pytest.approx(0, abs=0.15)


def test_non_finite_probes_name_the_layer():
    model, _ = twins("llama")
    probes = [Probe([1]), Probe([1], [causal.shift(np.ones(D_MODEL) * 1e20, layers=1, strength=1e30)])]
    with pytest.raises(ValueError, match=r"Non-finite.*layer 1\."):
        model.probe(token_ids(10), probes, CANDIDATES)
