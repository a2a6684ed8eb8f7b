"""Runs are paired only if they read the same tokens."""

import html
import shutil

import pytest
import transformers
import xarray as xr

import icgeom

TASK = {"graph": "ring:5", "length": 40, "contexts": [], "prompts": 2, "quiet": True}


def run(model, out, start_token=None, **options):
    overrides = {"figures.formats": []} | ({} if start_token is None else {"model.start_token": start_token})
    return icgeom.run(model=model, out=out, overrides=overrides, **TASK, **options)


@pytest.fixture(scope="module")
def base(tiny_loaded, tmp_path_factory):
    return run(tiny_loaded, tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def instruct_model(tiny_folder, tmp_path_factory):
    """The same weights, with the start token of SmolLM2's instruct models."""
    folder = shutil.copytree(tiny_folder, tmp_path_factory.mktemp("models") / "instruct")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.bos_token = "<|im_start|>"
    tokenizer.save_pretrained(folder)
    return folder


def test_other_start_tokens_are_other_prompts(base, instruct_model, cli):
    instruct = run(instruct_model, "instruct")
    assert [each.summary["model.start_token"] for each in (base, instruct)] == ["<|endoftext|>", "<|im_start|>"]
    with pytest.raises(ValueError, match=r"start with '<\|endoftext\|>' and '<\|im_start\|>'.*model.start_token"):
        base.against(instruct)

    assert cli("report", base.path, "instruct", "--out", "both").status == 0
    page = html.unescape(icgeom.SweepResults("both").path.joinpath("report.html").read_text(encoding="utf-8"))
    assert "These tasks read the same prompts" not in page
    assert all(text in page for text in ("start_token", "<|endoftext|>", "<|im_start|>"))


@pytest.mark.parametrize("token", ["<|endoftext|>", 0])
def test_with_the_same_start_token_equal_weights_do_not_differ(token, base, instruct_model, tmp_path, no_report):
    assert (base.against(run(instruct_model, tmp_path, token)).difference.fillna(0) == 0).all()


def test_a_loaded_model_takes_a_start_token_too(tiny_loaded, tmp_path, no_report):
    results = run(tiny_loaded, tmp_path, "<|im_start|>")
    assert not [text for text in results.summary["warnings"] if "start_token" in text]
    assert {int(xr.load_dataset(unit).token_ids[0]) for unit in tmp_path.glob("units/*.nc")} == {1}


def test_other_text_round_the_words_is_another_prompt(base, tiny_loaded, tmp_path, no_report):
    with pytest.raises(ValueError, match="other tokens round the same words"):
        base.against(run(tiny_loaded, tmp_path, template="A list: {words}"))
