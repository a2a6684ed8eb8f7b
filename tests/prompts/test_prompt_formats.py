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
from icgeom.recording import engines
from icgeom.studies.paper import learning

WORDS = ["apple", "bird", "Tue", "milk", "{box"]
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
TURNS += "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
FORMATS = {
    "resid_post": {"template": "A {list} of <b>: {words}", "between": ", then"},
    "resid_mid": {"between": ",", "sampler": "pairs", "average": "both"},
    "attn_out": {"template": "Go on. {words}", "chat": True},
    "mlp_out": {"between": ";", "chat": True},
}


@pytest.mark.parametrize(
    "architecture", ["llama", *(pytest.param(each, marks=pytest.mark.slow) for each in ("gpt2", "neox"))]
)
@pytest.mark.usefixtures("no_report")
def test_each_site_and_format_equals_a_plain_forward(architecture, tmp_path):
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
        task, seen, late = results.tasks[name], {word: [] for word in WORDS}, []
        lines = (results.path / "prompts" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
        for index, line in enumerate(lines[:2]):
            text, end, rows = json.loads(line)["text"], 0, []
            activations, logits = plain_pass(model, [0, *tokenizer.encode(text)], site=options["site"])
            for node in task.main.predictions.nodes[index]:
                end = text.index(" " + WORDS[node], end) + 1 + len(WORDS[node])
                seen[WORDS[node]].append(np.asarray(activations[1][len(tokenizer.encode(text[:end]))]))
                if end < len(text) or "between" not in options:
                    after = len(tokenizer.encode(text[:end] + options.get("between", "")))
                    chances = torch.as_tensor(logits[after]).softmax(-1)[first_tokens]
                    rows.append((chances[[node - 1, (node + 1) % 5]].sum().item(), chances.sum().item()))
            valid, mass = np.array(rows[:: 2 if "sampler" in options else 1]).T
            assert task.main.predictions.accuracy[index] == pytest.approx(valid / mass, abs=1e-4)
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
    assert tokenizer.decode(ids[1:]) == f"<|im_start|>user\n{instruction}<|im_end|>\n<|im_start|>assistant\n{words}"


def turns(message="{{ m.content }}", reply="", asking="[assistant]"):
    each = "[{{ m.role }}]{% if m.role == 'assistant' %}" + reply + "{% endif %}" + message + "[end]"
    return "{% for m in messages %}" + each + "{% endfor %}{% if add_generation_prompt %}" + asking + "{% endif %}"


ASKED = "[user]Continue the list.[end][assistant]"
CHATS = {
    "a channel": (turns(reply="[final]"), ASKED + "[final]"),
    "thinks first": (turns(reply="<think></think>", asking="[assistant]<think>"), ASKED + "<think></think>"),
    "thinks unless told": (turns(reply="{{ '<think>' if enable_thinking is not false }}"), ASKED),
    "no generation prompt": (turns(asking=""), ASKED),
    "parts": (turns("{% for part in m.content %}{{ part.text }}{% endfor %}"), ASKED),
    "a space before the answer": (turns(reply=" "), ASKED),
    "a space that the model is given": (turns(reply=" ", asking="[assistant] "), ASKED + " "),
    "a date string": ("{{ date_string | default(strftime_now('%d %b %Y')) }}" + turns(), "01 Jan 2025" + ASKED),
    "a clock": ("{{ strftime_now('%Y-%m-%d') if strftime_now is defined }}" + turns(), "2025-01-01" + ASKED),
}


@pytest.mark.parametrize(("template", "opening"), CHATS.values(), ids=CHATS)
def test_the_words_stand_where_the_models_answer_does_on_any_day(tiny_info, template, opening):
    task = resolved(chatting(tiny_info, template), chat=True, length=10)
    prompt = first_prompt(task)
    words = "".join(" " + prompt.words[node] for node in prompt.nodes)
    assert tiny_info.tokenizer.decode(prompt.ids[1:]) == opening + words


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('A system turn comes first.') }}" + turns(), "fails .A system turn comes first"),
        (turns("{{ m.content if m.role == 'assistant' }}"), "leaves out the instruction"),
        (turns("{{ m.content if m.role == 'user' }}"), "fails .*final message does not appear"),
        (turns(reply="<think>"), "leaves a <think> open"),
    ],
)
def test_a_chat_template_that_loses_a_turn_is_refused(tiny_info, template, message):
    with pytest.raises(ValueError, match=f"chat template of .* {message}"):
        resolved(chatting(tiny_info, template), chat=True, length=10)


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
def test_bad_options_stop_before_any_weights_load(cli, tiny_info, monkeypatch, weights_forbidden, settings, message):
    monkeypatch.setattr(engines, "describe_model", lambda _: replace(tiny_info, sites=("resid_post", "mlp_out")))
    with weights_forbidden():
        done = cli("run", "--graph", "ring:5", *(part for each in settings for part in ("--set", each)))
    assert done.status == 2
    assert message in done.err
