"""A model on a device, in float32, against plain transformers on the CPU.

`make test-gpu` runs them on a real GPU. The slow tests run them on the CPU, so that they stay in working order.
"""

import os
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from edit_samples import PLANE, crossed, mixed_probes, transplants
from plain_model import CANDIDATES, assert_cuts, plain_pass, plain_probes, request_for, slow, spy_on, token_ids
from tiny_models import ARCHITECTURES, as_bridge, tiny_model

from icgeom import causal
from icgeom.model import Model, NnsightModel

DEVICES = [slow("cpu")]
if os.environ.get("ICGEOM_TEST_GPU"):
    DEVICES.append(pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")))

pytestmark = pytest.mark.parametrize("device", DEVICES)


def assert_agrees(model, hf):
    requests = [
        request_for(
            token_ids(40 - 5 * number, seed=number),
            site=site,
            edits=[causal.ablate(PLANE, layers=1, at="all", site=site)] * (number % 2),
            cuts=[crossed(12), transplants(20, site)],
            whole_vocabulary=True,
        )
        for number, site in enumerate(["resid_post", *model.info.sites])
    ]
    for request, recording in zip(requests, model.record(requests), strict=True):
        assert_cuts(recording, request, hf)
        whole = plain_pass(hf, request.ids, request.edits)[1][request.positions.tolist()].softmax(-1)
        np.testing.assert_allclose(recording.mass, whole[:, CANDIDATES].sum(-1), rtol=1e-4)
    found = model.probe(token_ids(30), mixed_probes(), CANDIDATES)
    np.testing.assert_allclose(found, plain_probes(hf, token_ids(30), mixed_probes()), rtol=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_model_on_the_device_agrees_with_plain_transformers(architecture, device):
    assert_agrees(Model(as_bridge(tiny_model(architecture).to(device)), chunk=32), tiny_model(architecture))


@pytest.mark.parametrize("load", [Model.load, partial(NnsightModel.load, remote=False)], ids=["lens", "nnsight"])
def test_a_folder_loads_on_to_the_device(llama_folder, load, device):
    has_bfloat16 = device == "cuda" and torch.cuda.get_device_capability() >= (8, 0)
    assert load(llama_folder, device=device).dtype == ("bfloat16" if has_bfloat16 else "float32")
    model = load(llama_folder, device=device, dtype="float32")
    assert model.device.startswith(device)
    assert_agrees(model, transformers.AutoModelForCausalLM.from_pretrained(llama_folder))
    assert model.notices == []


@contextmanager
def little_memory(device, projection):
    """Room for fewer than eight prompts. A CPU's memory cannot be capped, so there one layer refuses them."""

    def allocate(inputs):
        if len(inputs) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    if device == "cpu":
        spy_on(projection, allocate)
        yield
        return
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.get_device_properties().total_memory)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_running_out_of_the_devices_memory_halves_the_batch(device):
    hf = tiny_model(context=2048, intermediate_size=16_384 if device == "cuda" else 64).to(device)
    projection = hf.model.layers[-1].mlp.up_proj
    model = Model(as_bridge(hf), batch=8)
    requests = [request_for(token_ids(2000, seed)) for seed in range(8)]
    expected = model.record(requests)
    assert model.batch == 8
    with little_memory(device, projection):
        found = model.record(requests)
    assert model.batch < 8
    np.testing.assert_allclose(found[-1].probabilities, expected[-1].probabilities, rtol=1e-2, atol=1e-6)
