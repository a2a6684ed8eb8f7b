"""A model that has changed never gets its old numbers."""

import json

import pytest
import torch
from transformer_lens.model_bridge import TransformerBridge

import icgeom
from icgeom.model import Model


@pytest.fixture
def bridge(tiny_folder):
    return TransformerBridge.boot_transformers(str(tiny_folder), device="cpu")


@pytest.fixture
def run(small_config, tmp_path, no_report):
    def means(model, out="used", **options):
        results = icgeom.run(small_config, model=model, out=tmp_path / out, prompts=2, window=60, **options)
        return results.means("ring").values

    return means


def lens_hook(bridge):
    bridge.add_hook("blocks.0.hook_resid_post", lambda activation, hook: activation.roll(1, -1))


def torch_hook(bridge):
    bridge.original_model.model.layers[1].mlp.register_forward_hook(lambda _, __, out: 3 * out)


def buffer(bridge):
    for name, each in bridge.original_model.named_buffers():
        if name.endswith("inv_freq"):
            each.mul_(0.1)


def weights(bridge):
    with torch.no_grad():
        bridge.W_E.mul_(-1)


@pytest.mark.parametrize(
    "change", [lens_hook, *(pytest.param(each, marks=pytest.mark.slow) for each in (torch_hook, buffer, weights))]
)
def test_a_changed_model_is_recorded_afresh(run, bridge, tmp_path, capsys, change):
    model = Model(bridge)
    before = run(model)
    change(bridge)
    after = run(model)
    assert "recorded afresh" in capsys.readouterr().err
    assert after != pytest.approx(before, abs=1e-3)
    assert after == pytest.approx(run(bridge, "fresh"), abs=1e-4)
    (earlier,) = (tmp_path / "used" / "earlier").iterdir()
    assert icgeom.Results(earlier).means("ring").values == pytest.approx(before)


@pytest.mark.slow
def test_units_are_reused_under_a_label_or_for_icgeoms_own_model(run, bridge, tiny_folder, tmp_path):
    def units_after(model, **options):
        run(model, **options)
        return len(list(tmp_path.glob("used/units/*")))

    counts = [units_after(bridge, label=label) for label in ("plain", "plain", "steered")]
    counts += [units_after(tiny_folder), units_after(Model.load(tiny_folder))]
    assert [count / counts[0] for count in counts] == [1, 1, 2, 3, 3]
    with pytest.raises(ValueError, match="`label` vouches for a loaded model"):
        run(tiny_folder, label="plain")


def test_the_manifest_names_the_model_that_ran(bridge, tmp_path):
    overrides = {"figures.formats": [], "model.batch": 4}
    results = icgeom.run(model=bridge, out=tmp_path, graph="ring:5", length=60, prompts=2, overrides=overrides)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["config"]["model"]["name"] == manifest["model"]["name"] == bridge.cfg.model_name
    assert "`model.batch` has no effect on a model that is loaded already." in results.summary["warnings"]
