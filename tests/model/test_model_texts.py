"""From text to activations and requests, against plain transformers."""

from unittest import mock

import numpy as np
import pytest
import transformers
from plain_model import assert_close, plain_pass
from synthetic import resolved
from tiny_models import as_bridge, save_tiny_model, tiny_model

from icgeom.model import Model

# Of unequal length. One begins another, one comes twice, and one spells the start token.
TEXTS = ["It was a cold day in March", "May", "It was", "It was May", "May", "An <|endoftext|> here", "naïve 東京 "]
WORDS = ["apple", "xylophonist", "sand"]


@pytest.fixture(scope="module")
def tokenizer(tiny_folder):
    return transformers.AutoTokenizer.from_pretrained(tiny_folder)


@pytest.fixture(scope="module")
def hf(tiny_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)


def plain_last_tokens(hf, tokenizer, texts):
    rows = []
    for text in texts:
        ids = [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)]
        rows.append(plain_pass(hf, ids)[0][:, -1])
    return np.stack(rows, axis=1)


def test_each_text_is_read_at_its_last_token_after_one_start_token(tiny_loaded, hf, tokenizer):
    texts = [*TEXTS, "and so on, " * 150]
    assert_close(tiny_loaded.activations(texts), plain_last_tokens(hf, tokenizer, texts))


def test_a_bridge_of_the_users_with_learnt_positions_runs_all_texts_together(tokenizer, tmp_path):
    from transformer_lens.model_bridge import TransformerBridge

    folder = save_tiny_model(tmp_path, "gpt2")
    bridge = TransformerBridge.boot_transformers(str(folder), device="cpu")
    model = Model(bridge)
    hf = transformers.AutoModelForCausalLM.from_pretrained(folder)
    with mock.patch.object(
        TransformerBridge, "run_with_cache", autospec=True, side_effect=TransformerBridge.run_with_cache
    ) as run_with_cache:
        activations = model.activations(TEXTS)
    assert run_with_cache.call_count == 2  # The start token, and then all the texts.
    assert_close(activations, plain_last_tokens(hf, tokenizer, TEXTS))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("May", "list of strings, not str"),
        ([], "There are no texts"),
        (["May", ""], "Text 1 is .*no token"),
        (["May", [1, 2]], "number 1 is of type list"),
        (["May", " May" * 2048], "Text 1 takes 2,049 tokens"),
    ],
)
def test_bad_texts_are_refused(tiny_loaded, texts, message):
    with pytest.raises(ValueError, match=message):
        tiny_loaded.activations(texts)


def test_a_model_with_no_tokenizer_cannot_read_text():
    with pytest.raises(ValueError, match="has no tokenizer"):
        Model(as_bridge(tiny_model())).activations(["May"])


def test_a_request_spells_the_nodes_and_averages_each_words_last_token(tiny_loaded, hf, tokenizer):
    request = tiny_loaded.request(WORDS, [1, 0, 1, 2, 1], separator=", ", windows=[(0, 3), (3, 5)])
    assert tokenizer.decode(request.ids) == "<|endoftext|> xylophonist apple, xylophonist sand, xylophonist"
    assert [tokenizer.decode(request.ids[: end + 1]).split()[-1] for end in request.positions] == [
        WORDS[node] for node in [1, 0, 1, 2, 1]
    ]
    (recording,) = tiny_loaded.record([request])
    at_words = plain_pass(hf, request.ids)[0][:, request.positions]
    assert_close(recording.means[0, :, 1], at_words[:, [0, 2]].mean(axis=1))
    assert np.isnan(recording.means[0, :, 2]).all()
    assert recording.probabilities.shape == (5, 3)


@pytest.mark.parametrize(
    "options", [{}, {"sampler": "pairs"}, {"sampler": "pairs", "separator": "", "average": "second"}], ids=str
)
def test_a_request_has_the_tokens_and_labels_of_a_runs_prompt(tiny_loaded, options):
    task = resolved(tiny_loaded.info, graph="ring:5", length=60, **options)
    prompt = task.prompt(task.conditions["task"], 0)
    separator = options.get("separator", "\n") if options else None
    request = tiny_loaded.request(prompt.words, prompt.nodes, separator=separator, average=options.get("average"))
    for name in "ids", "positions", "labels":
        np.testing.assert_array_equal(getattr(request, name), getattr(prompt, name))


@pytest.mark.parametrize(
    ("words", "nodes", "separator", "message"),
    [
        ("apple", [0], "", "list of strings"),
        (["apple", "apple"], [0], "", "is repeated"),
        (WORDS, [0, -1], "", "each from 0 to 2"),
        (WORDS, [], "", "one or more nodes"),
        (WORDS, [0, 1, 2], " ", "adds no token"),
    ],
)
def test_bad_prompts_are_refused(tiny_loaded, words, nodes, separator, message):
    with pytest.raises(ValueError, match=message):
        tiny_loaded.request(words, nodes, separator=separator)
