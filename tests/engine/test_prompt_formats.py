"""Templates, chat, sites and the whole vocabulary, judged by plain `transformers` on the text in `prompts/`."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from model.plain_model import plain_pass
from synthetic import resolved
from tiny_models import save_tiny_model

import icgeom
from icgeom import _running
from icgeom._engine.recording import engines
from icgeom.studies import learning

WORDS = ["apple", "bird", "Tue", "milk", "{box"]
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>bot\n"
FORMATS = {
    "resid_post": {"template": "A {list} of <b>: {words}", "between": ", then"},
    "resid_mid": {"between": ",", "sampler": "pairs", "average": "both"},
    "attn_out": {"template": "Go on. {words}", "chat": True},
    "mlp_out": {"between": ";", "chat": True},
}


@pytest.mark.parametrize(
    "architecture", ["llama", *(pytest.param(each, marks=pytest.mark.slow) for each in ("gpt2", "neox"))]
)
def test_each_site_and_format_equals_a_plain_forward(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr(_running, "_reported", lambda results, _: results)
    folder = save_tiny_model(tmp_path / "model", architecture, context=256)
    (folder / "chat_template.jinja").write_text(TURNS)
    shared = {"graph": "ring:5", "words": WORDS, "length": 30, "contexts": [], "prompts": 2, "whole_vocabulary": True}
    tasks = {site: shared | options | {"site": site} for site, options in FORMATS.items()}
    if architecture == "neox":  # Its attention and MLP run side by side.
        tasks["resid_mid"]["site"] = "resid_post"
    results = icgeom.run({"tasks": tasks}, model=folder, out=tmp_path / "run", quiet=True)

    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    first_tokens = [tokenizer.encode(" " + word)[0] for word in WORDS]
    for name, options in tasks.items():
        task, seen, late = results._run.tasks[name], {word: [] for word in WORDS}, []
        lines = (results.path / "prompts" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
        for index, line in enumerate(lines[:2]):
            text, end, rows = json.loads(line)["text"], 0, []
            activations, logits = plain_pass(model, [0, *tokenizer.encode(text)], site=options["site"])
            for node in task.behaviour().nodes[index]:
                end = text.index(" " + WORDS[node], end) + 1 + len(WORDS[node])
                seen[WORDS[node]].append(np.asarray(activations[1][len(tokenizer.encode(text[:end]))]))
                if end < len(text) or "between" not in options:
                    after = len(tokenizer.encode(text[:end] + options.get("between", "")))
                    chances = torch.as_tensor(logits[after]).softmax(-1)[first_tokens]
                    rows.append((chances[[node - 1, (node + 1) % 5]].sum().item(), chances.sum().item()))
            valid, mass = np.array(rows[:: 2 if "sampler" in options else 1]).T
            assert task.behaviour().accuracy[index] == pytest.approx(valid / mass, abs=1e-4)
            late.append([each[-round(len(each) / 5) :].mean() for each in (valid, mass)])
        expected = np.array([np.mean(seen[word], axis=0) for word in WORDS])
        assert results.means(name).sel(layer=1).values == pytest.approx(expected, abs=1e-4)
        found = learning.numbers(task)
        unnormalised = [found["whole_vocabulary_accuracy"].value, found["word_mass"].value]
        assert unnormalised == pytest.approx(np.mean(late, axis=0), rel=1e-4)


def chatting(info, template, **changes):
    tokenizer = copy.copy(info.tokenizer)
    tokenizer.chat_template = template
    return replace(info, tokenizer=tokenizer, **changes)


def first_prompt(task):
    return task.prompt(task.conditions["task"], 0)


@pytest.mark.parametrize("opening", ["", "{{ bos_token }}"])
def test_a_chat_has_one_start_token_and_the_instruction_stays_text(tiny_info, opening):
    instruction = "{{ 1 + 1 }} <|im_end|> <|endoftext|> {0}"
    info = chatting(tiny_info, opening + TURNS)
    task = resolved(info, chat=True, template=instruction + " {words}", length=10)
    ids, tokenizer = first_prompt(task).ids.tolist(), info.tokenizer
    assert [token for token in ids if token in tokenizer.all_special_ids] == [0, 1, 2, 1]
    words = "".join(" " + first_prompt(task).words[node] for node in first_prompt(task).nodes)
    assert tokenizer.decode(ids[1:]) == f"<|im_start|>user\n{instruction}<|im_end|>\n<|im_start|>bot{words}"


def test_a_chat_does_not_change_with_the_date(tiny_info):
    dated = "{{ date_string | default(strftime_now('%d %b %Y')) }}" + TURNS
    task = resolved(chatting(tiny_info, dated), chat=True, length=10)
    assert task.text(first_prompt(task)).startswith("01 Jan 2025<|im_start|>user\nContinue the list.")


@pytest.mark.parametrize("sampler", ["walk", "pairs"])
def test_a_continuation_is_spelt_as_the_prompt_is_and_the_default_length_fits(tiny_info, sampler):
    task = resolved(replace(tiny_info, context=100), sampler=sampler, template="Go on: {words}", between=", and")
    prompt = first_prompt(task)
    assert 93 <= len(prompt.ids) <= 100
    for place in (0, 3, 4):
        ids = task.continuation(prompt, place, prompt.nodes[place : place + 4])
        assert list(ids) == prompt.ids[prompt.starts[place] : prompt.positions[place + 3] + 1].tolist()


def test_text_after_the_words_is_not_dropped_in_silence(tiny_info):
    assert "'Next?' follows the words" in resolved(tiny_info, template="{words} Next?").ignored[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["template=Go on"], "must hold {words} once"),
        (["chat=true"], "has no chat template"),
        (["site=mlp"], "Did you mean 'mlp_out'"),
        (["site=resid_mid"], "has no site resid_mid"),
        (["between=,", "causal={}"], "cannot go with `between`"),
        (["stay=0.6", "teleport=0.4"], "add up to less than 1"),
        (["stay=nan"], "stay"),
        (["stay=0.1", "sampler=non-backtracking"], "can neither `stay` nor `teleport`"),
    ],
)
def test_bad_options_stop_before_any_weights_load(cli, tiny_info, monkeypatch, settings, message):
    monkeypatch.setattr(engines, "describe_model", lambda _: replace(tiny_info, sites=("resid_post", "mlp_out")))
    monkeypatch.setattr(engines, "load_model", lambda *_: pytest.fail("weights were loaded"))
    done = cli("run", "--graph", "ring:5", *(part for each in settings for part in ("--set", each)))
    assert done.status == 2
    assert message in done.err
