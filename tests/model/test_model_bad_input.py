import numpy as np
import pytest
from plain_model import request_for, token_ids
from tiny_models import D_MODEL, VOCABULARY, as_bridge, tiny_model

from icgeom import causal
from icgeom.model import Model, Probe

IDS = token_ids(20)
PLANE = causal.Subspace.random(D_MODEL, 2, seed=0)
FOREIGN = causal.Subspace(PLANE.basis, model="someone/else@0123")


@pytest.fixture(scope="module")
def model():
    """A model that fails the test if it runs."""
    hf = tiny_model()
    embedding = hf.model.embed_tokens
    wrapped = Model(as_bridge(hf))
    embedding.register_forward_pre_hook(lambda *_: pytest.fail("The model ran."))
    return wrapped


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (causal.ablate(PLANE, layers=[1, 3]), "Layer 3 is out of range.*0 to 2"),
        (causal.ablate(causal.Subspace.random(8, 2, seed=0), layers=0), "width 8.*width 32"),
        (causal.ablate(FOREIGN, layers=0), "another model, someone/else@0123"),
        (causal.placebo(causal.ablate(PLANE, layers=0), FOREIGN), "another model"),
        (causal.ablate_heads([(0, 4)]), "no head 4"),
        (causal.ablate_heads([(3, 0)]), "Layer 3"),
        (PLANE, "Edits come from icgeom.causal"),
    ],
)
def test_a_bad_edit_is_refused_before_the_model_runs(model, edit, message):
    with pytest.raises(ValueError, match=message):
        model.record([request_for(IDS), request_for(IDS, edits=[edit])])
    with pytest.raises(ValueError, match=message):
        model.probe(IDS, [Probe([1]), Probe([1], [edit])], [1])
    with pytest.raises(ValueError, match=message):
        model.residuals(IDS, [edit])


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (token_ids(129), "129 tokens is longer than the context.*128"),
        ([1, VOCABULARY], "outside the vocabulary"),
        ([-1], "outside the vocabulary"),
        ([], "at least one token"),
        ([1.5], "whole numbers"),
        ("apple bird", "whole numbers"),
        ([[1, 2], [3]], "flat"),
        (np.ones((2, 3), dtype=int), "flat"),
    ],
)
def test_bad_token_ids(model, ids, message):
    with pytest.raises(ValueError, match=message):
        model.residuals(ids)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"windows": [(0, 11)]}, "Window.*10 words"),
        ({"windows": [(3, 3)]}, "Window"),
        ({"labels": [0]}, "one per word"),
        ({"n_classes": 2}, "Labels"),
        ({"positions": range(11, 21)}, "Positions"),
        ({"layers": [-1]}, "Layer -1"),
        ({"candidates": [VOCABULARY]}, "vocabulary"),
    ],
)
def test_bad_requests(model, changes, message):
    with pytest.raises(ValueError, match=message):
        model.record([request_for(IDS, **changes)])


def test_bad_probes(model):
    with pytest.raises(ValueError, match="129 tokens"):
        model.probe(token_ids(127), [Probe([1]), Probe([1, 2])], [1])
    with pytest.raises(ValueError, match="vocabulary"):
        model.probe(IDS, [Probe([VOCABULARY])], [1])
    with pytest.raises(ValueError, match="at least one token"):
        Probe([])
