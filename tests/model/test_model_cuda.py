"""On a real GPU, in float32, against plain transformers on the CPU. `make test-gpu` runs them."""

import numpy as np
import pytest
import torch
import transformers
from edit_samples import PLANE, crossed, mixed_probes, transplants
from plain_model import CANDIDATES, assert_cuts, plain_pass, plain_probes, request_for, token_ids
from tiny_models import ARCHITECTURES, as_bridge, tiny_model

from icgeom import causal
from icgeom.model import Model, NnsightModel

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU, and `make test-gpu`")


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
def test_a_model_on_the_gpu_agrees_with_the_cpu(architecture):
    assert_agrees(Model(as_bridge(tiny_model(architecture).cuda()), chunk=32), tiny_model(architecture))


@pytest.mark.parametrize("load", [Model.load, lambda *a, **k: NnsightModel.load(*a, remote=False, **k)])
def test_a_folder_loads_on_to_the_gpu(llama_folder, load):
    assert load(llama_folder).dtype == ("bfloat16" if torch.cuda.get_device_capability() >= (8, 0) else "float32")
    model = load(llama_folder, dtype="float32")
    assert_agrees(model, transformers.AutoModelForCausalLM.from_pretrained(llama_folder))
    assert model.notices == []


def test_running_out_of_the_gpus_memory_halves_the_batch():
    model = Model(as_bridge(tiny_model(context=2048, intermediate_size=16_384).cuda()))
    requests = [request_for(token_ids(2000, seed)) for seed in range(8)]
    expected = model.record(requests)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.get_device_properties().total_memory)
    try:
        found = model.record(requests)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert model.batch < 8
    np.testing.assert_allclose(found[-1].probabilities, expected[-1].probabilities, rtol=1e-2, atol=1e-6)
