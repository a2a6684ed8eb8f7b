"""The start token, and the text between the words, against the tokenizer's own reading of the whole prompt."""

import copy
from dataclasses import replace

import pytest

from icgeom.errors import InputError
from icgeom.prompts import resolve_task
from icgeom.studies import with_built_ins

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"


def task_of(info, start_token=None, **options):
    studies = with_built_ins(())
    options = {"graph": "ring:4", "words": ["apple", "bird", "car", "door"], "length": 8} | options
    config = studies.schema(tasks={"it": options})
    return resolve_task("it", config.tasks["it"], 0, info, studies, start_token=start_token)


def first_prompt(task):
    prompt = task.prompt(task.conditions["task"], 0)
    return prompt.ids.tolist(), task.text(prompt)


def with_chat(info, template):
    tokenizer = copy.copy(info.tokenizer)
    tokenizer.chat_template = template
    return replace(info, tokenizer=tokenizer)


@pytest.mark.parametrize(
    ("given", "text"),
    [(None, "<|endoftext|>"), ("<|im_start|>", "<|im_start|>"), (2, "<|im_end|>"), ("\n", "\n"), ("", "")],
)
def test_the_start_token_is_set_by_its_text_or_id(tiny_info, given, text):
    task = task_of(tiny_info, given)
    ids, words = first_prompt(task)
    assert task.start_token == text
    assert ids == tiny_info.tokenizer.encode(text) + tiny_info.tokenizer.encode(words)


@pytest.mark.parametrize(("given", "cause"), [("two words", "makes 2 tokens"), (10**6, "ids run from 0"), (-1, "ids")])
def test_a_start_token_that_is_not_one_token_is_refused(tiny_info, given, cause):
    with pytest.raises(InputError, match=f"`start_token`.*{cause}"):
        task_of(tiny_info, given)


@pytest.mark.parametrize(
    ("given", "start"), [(None, [0, 1]), ("<|im_start|>", [1]), ("", "refused"), ("<|im_end|>", [2, 1])]
)
def test_a_chat_starts_with_the_token_that_is_named(tiny_info, given, start):
    info = with_chat(tiny_info, TURNS)
    if start == "refused":
        with pytest.raises(InputError, match="would ignore `start_token`"):
            task_of(info, given, chat=True)
        return
    task = task_of(info, given, chat=True)
    assert first_prompt(task)[0][: len(start) + 1] == start + info.tokenizer.encode("user")
    assert task.start_token == info.tokenizer.decode(start[0])


def test_a_template_that_writes_its_own_start_token_takes_no_other(tiny_info):
    info = with_chat(tiny_info, "{{ bos_token }}" + TURNS)
    assert task_of(info, 0, chat=True).start_token == "<|endoftext|>"
    with pytest.raises(InputError, match="would ignore `start_token`"):
        task_of(info, "<|im_end|>", chat=True)


@pytest.mark.parametrize("options", [{"between": ", "}, {"between": " "}, {"sampler": "pairs", "separator": "; "}])
def test_one_space_stands_before_each_word(tiny_info, options):
    ids, text = first_prompt(task_of(tiny_info, **options))
    assert "  " not in text
    assert ids[1:] == tiny_info.tokenizer.encode(text)


@pytest.mark.parametrize("options", [{"between": "\\t"}, {"separator": "\\n"}, {"template": "List:\\n{words}"}])
def test_a_backslash_that_was_meant_as_an_escape_is_named(tiny_info, options):
    with pytest.warns(UserWarning, match="holds a backslash"):
        task_of(tiny_info, sampler="pairs", **options)


@pytest.mark.filterwarnings("error")
def test_latex_stays_as_written(tiny_info):
    assert first_prompt(task_of(tiny_info, template="\\text{A} {words}"))[1].startswith("\\text{A} ")
