"""A unit's key decides whether stored work is used again. If it moves, every user must record afresh."""

import json

import torch
import transformers
from tiny_models import VOCABULARY, save_tiny_model

import icgeom
from icgeom.model import Request


class Asks:
    def interventions(self, lab):
        lab.record("asked", [Request([1, 7, 9], [2], [0], 1, [(0, 1)], [7, VOCABULARY])])


def test_the_keys_of_a_prompt_and_of_a_studys_request(small_config, tmp_path, assert_as_pinned):
    # A key holds a digest of the model's files, and random weights differ between processors in their last bits.
    folder = save_tiny_model(tmp_path / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    for weights in model.parameters():
        weights.data = (torch.arange(weights.numel()) % 13 / 16 - 0.375).reshape(weights.shape)
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    del config["transformers_version"]
    (folder / "config.json").write_text(json.dumps(config, sort_keys=True))

    icgeom.run(small_config, model=folder, out=tmp_path / "run", studies=[Asks()], prompts=2, quiet=True)
    task = json.loads((tmp_path / "run" / "manifest.json").read_text())["tasks"]["ring"]
    keys = f"prompt: {task['conditions']['task']['units'][0]}\nrequest: {task['recordings']['asked'][0]}\n"
    assert_as_pinned("unit-keys", keys)
