"""Tokenizers that differ from the default model's, and words that they split alike."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from synthetic import resolved
from tiny_models import tiny_model
from tokenizers import Tokenizer, models, pre_tokenizers

import icgeom
from icgeom.model import describe


def byte_tokenizer(**marks):
    core = Tokenizer(
        models.BPE({letter: n for n, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **marks)


def saved(folder, tokenizer, **config):
    tiny_model("gpt2", context=64, vocabulary=len(tokenizer), **config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("words", [list("12345"), [f"<n{n}>" for n in range(5)]], ids=["digits", "added tokens"])
@pytest.mark.usefixtures("no_report")
def test_words_that_share_a_first_token_are_scored_where_they_differ(tmp_path, words):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([f"<n{n}>" for n in range(5)])
    folder, out = saved(tmp_path / "model", tokenizer), tmp_path / "out"
    options = {"graph": "ring:5", "words": words, "prompts": 2, "contexts": [], "causal": {"prompts": 2}}
    results = icgeom.run(model=folder, out=out, overrides={"figures.formats": []}, quiet=True, **options)
    hf, own, accuracy = transformers.AutoModelForCausalLM.from_pretrained(folder), tokenizer.vocab, []
    for line in (out / "prompts" / "ring.jsonl").read_text(encoding="utf-8").splitlines()[:2]:
        text = json.loads(line)["text"]
        with torch.no_grad():
            after_spaces = hf(torch.tensor([tokenizer.encode(text + " ")])).logits[0, 2::2]
        for word, chances in zip(text.split(), after_spaces[:, [own[w] for w in words]].softmax(-1), strict=True):
            accuracy.append(chances[[words.index(word) - 1, (words.index(word) + 1) % 5]].sum().item())
    assert len(accuracy) == 2 * 31  # The context of 64 keeps room for the space after the last word.
    found = results.metrics("ring")["accuracy"].values
    assert found == pytest.approx(np.reshape(accuracy, (2, -1))[:, : found.shape[1]], rel=1e-4)


@pytest.mark.parametrize(("config_bos", "start"), [(257, 257), (None, 256), (1, 256)])
def test_with_no_bos_a_prompt_starts_with_the_mark_that_the_config_names(tmp_path, config_bos, start):
    tokenizer = byte_tokenizer(eos_token="<end of turn>", pad_token="<end of text>")
    task = resolved(
        describe(saved(tmp_path, tokenizer, bos_token_id=config_bos)), 0, graph="ring:4", words=list("abcd")
    )
    assert task.prompt(task.conditions["task"], 0).ids[0] == start


def test_the_bos_that_transformer_lens_lends_a_tokenizer_starts_no_prompt(tmp_path):
    from transformer_lens.model_bridge.sources._hf_format import setup_tokenizer

    tokenizer = byte_tokenizer(eos_token="<end of turn>", pad_token="<end of text>")
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}<end of turn>{% endfor %}"
    by_name = describe(saved(tmp_path, tokenizer, bos_token_id=257))
    booted = replace(by_name, tokenizer=setup_tokenizer(describe(tmp_path).tokenizer))
    assert booted.tokenizer.bos_token_id == 256
    for chat in (False, True):
        tasks = [resolved(info, 0, graph="ring:4", words=list("abcd"), chat=chat) for info in (by_name, booted)]
        expected, found = (task.prompt(task.conditions["task"], 0).ids.tolist() for task in tasks)
        assert found == expected


def test_mistrals_own_tokenizer_is_not_given_an_option_that_it_refuses(tiny_info):
    class MistralCommonBackend(transformers.PreTrainedTokenizerFast):
        def encode(self, text, add_special_tokens=True):
            return super().encode(text, add_special_tokens=add_special_tokens)

    tokenizer = MistralCommonBackend(tokenizer_object=byte_tokenizer().backend_tokenizer)
    task = resolved(replace(tiny_info, tokenizer=tokenizer), 0, graph="ring:4", words=list("abcd"))
    prompt = task.prompt(task.conditions["task"], 0)
    assert prompt.ids.tolist() == tokenizer.encode(task.text(prompt))
