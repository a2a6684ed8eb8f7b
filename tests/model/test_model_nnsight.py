"""Real nnsight against TransformerLens. Nothing here contacts NDIF."""

import importlib.util
import io
import sys
import traceback
from functools import cache

import numpy as np
import pytest
import torch
from edit_samples import PLANE, edit_lists, mixed_probes
from plain_model import CANDIDATES, assert_close, request_for, token_ids
from tiny_models import WINDOW, save_tiny_model

from icgeom import causal
from icgeom.model import Model, NnsightModel, Probe, describe
from icgeom.model._nnsight import require_nnsight

KEY = "made-up-key-1234"


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda name: save_tiny_model(tmp_path_factory.mktemp(name), name, context=128))


def assert_agree(model, reference):
    edits = [[], edit_lists("all")[4], edit_lists("probe")[7]]
    requests = [request_for(token_ids(n), edits=e) for n, e in zip((50, 20, 30), edits, strict=True)]
    requests.append(request_for(token_ids(20), layers=[2, 0], candidates=[]))
    for found, expected in zip(model.record(requests), reference.record(requests), strict=True):
        assert_close(found.sums, expected.sums)
        np.testing.assert_allclose(found.probabilities, expected.probabilities, rtol=1e-4)
        np.testing.assert_array_equal(found.counts, expected.counts)
        np.testing.assert_array_equal(found.outsized, expected.outsized)
    for length in (WINDOW - 3, 2 * WINDOW):
        arguments = (token_ids(length), mixed_probes(), CANDIDATES)
        found, expected = model.probe(*arguments), reference.probe(*arguments)
        np.testing.assert_allclose(found, expected, rtol=1e-4)
        # A patch effect is a difference between probes, so it is the stricter check.
        assert_close((found[1:] - found[0]).ravel(), (expected[1:] - expected[0]).ravel())


@pytest.mark.parametrize(
    ("architecture", "remote"),
    [("llama", False), ("gpt2", "local"), ("neox", False), ("gemma2", "local"), ("bloom", False)],
)
def test_nnsight_agrees_with_transformer_lens(folder_of, architecture, remote):
    folder = folder_of(architecture)
    model, reference = (
        NnsightModel.load(folder, remote=remote, device="cpu"),
        Model.load(folder, device="cpu"),
    )
    assert model.info == reference.info
    assert_agree(model, reference)
    assert len(model.notices) == (architecture == "bloom")


@pytest.fixture
def ndif_client(llama_folder, monkeypatch):
    """A client for NDIF, with no weights. Each test supplies the server, as `RemoteBackend.request`."""
    import nnsight
    from nnsight.intervention.backends.remote import RemoteBackend

    monkeypatch.setenv("NDIF_API_KEY", KEY)
    monkeypatch.setattr(RemoteBackend, "request", lambda *_: pytest.fail("No server was supplied."))
    monkeypatch.setattr(nnsight.TransformersModel, "to_model_key", lambda self: "tiny")  # It asks the hub.
    monkeypatch.setattr("icgeom.model._nnsight.local_folder", lambda name: None)
    return NnsightModel.load(llama_folder, remote=True, dtype="float32")


def test_a_job_runs_on_a_server_with_neither_icgeom_nor_jaxtyping(ndif_client, llama_folder, monkeypatch):
    import nnsight
    from nnsight.intervention.backends.remote import RemoteBackend
    from nnsight.schema.request import RequestModel

    hosted = nnsight.TransformersModel(str(llama_folder), task="text-generation", dispatch=True, device="cpu")
    downloads = []

    def serve(backend, request, tracer):
        blob = backend._serialize(tracer)
        assert backend.api_key == KEY
        with monkeypatch.context() as server:
            for name in [name for name in sys.modules if name.partition(".")[0] in ("icgeom", "jaxtyping")]:
                server.setitem(sys.modules, name, None)
            job = RequestModel.deserialize(blob, hosted._remoteable_persistent_objects(), backend.compress)
            job.execute(job.info.code)
        download = io.BytesIO()
        torch.save({"results": job.info.frame.f_locals["results"]}, download)
        downloads.append(download.tell())
        return torch.load(io.BytesIO(download.getvalue()), weights_only=True)

    monkeypatch.setattr(RemoteBackend, "request", serve)
    assert_agree(ndif_client, Model.load(llama_folder, device="cpu"))
    assert ndif_client.notices == []
    assert all(weight.is_meta for weight in ndif_client._model._module.parameters())
    ndif_client.record([request_for(token_ids(128), windows=[(0, 64)])])
    activation_bytes = 4 * 128 * ndif_client.info.n_layers * ndif_client.info.d_model
    assert downloads[-1] < activation_bytes / 4


def test_a_failed_job_names_the_cause_and_never_the_key(ndif_client, monkeypatch, capsys):
    from nnsight.intervention.backends.remote import RemoteBackend, RemoteError

    def refuse(backend, request, tracer):
        raise RemoteError(f"Traceback:\n  ...\nInvalid key {backend.api_key}.")

    monkeypatch.setattr(RemoteBackend, "request", refuse)
    with pytest.raises(ValueError, match=r"NDIF could not run.*Invalid key <key>") as caught:
        ndif_client.record([request_for(token_ids(20))])
    assert KEY not in "".join([*traceback.format_exception(caught.value), *capsys.readouterr()])


def test_what_nnsight_cannot_do_is_refused_before_any_job(ndif_client):
    heads = [causal.ablate_heads([(0, 0)])]
    with pytest.raises(ValueError, match="TransformerLens back end"):
        ndif_client.record([request_for(token_ids(20), edits=heads)])
    with pytest.raises(ValueError, match="TransformerLens back end"):
        ndif_client.probe([1], [Probe([2], heads)], CANDIDATES)
    with pytest.raises(ValueError, match="TransformerLens back end"):
        ndif_client.head_scores([0, 1, 2, 1, 2], 2)
    with pytest.raises(ValueError, match="Layer 7"):
        ndif_client.probe([1], [Probe([2], [causal.ablate(PLANE, layers=7)])], CANDIDATES)


def test_non_finite_activations_name_the_layer(llama_folder):
    model = NnsightModel.load(llama_folder, remote=False)
    edits = [causal.shift(np.full(describe(llama_folder).d_model, 1e20), layers=1, strength=1e30)]
    with pytest.raises(ValueError, match=r"layer 1\."):
        model.record([request_for(token_ids(20), edits=edits)])
    with pytest.raises(ValueError, match=r"layer 1\."):
        model.probe([1], [Probe([2], edits)], CANDIDATES)


def test_a_missing_key_a_missing_extra_and_a_local_folder(llama_folder, monkeypatch):
    monkeypatch.delenv("NDIF_API_KEY", raising=False)
    require_nnsight("local")
    with pytest.raises(ValueError, match="NDIF_API_KEY"):
        NnsightModel.load(llama_folder, remote=True)
    with pytest.raises(ValueError, match="remote is True"):
        require_nnsight("locale")
    monkeypatch.setenv("NDIF_API_KEY", KEY)
    with pytest.raises(ValueError, match="local folder"):
        NnsightModel.load(llama_folder, remote=True)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r"pip install .*\[ndif\]"):
        require_nnsight(False)
