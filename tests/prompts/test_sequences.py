import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from synthetic import resolved

import icgeom
from icgeom import graphs, samplers

WORDS = ["ant", "bee", "cat", "dog", "owl"]
RING = graphs.Graph(graphs.ring(5).adjacency, labels=WORDS)
WALKS = [
    [WORDS[n] for n in samplers.Walk().sample(RING, length, np.random.default_rng(length))]
    for length in (90, 45, 70, 8)
]


def test_sequences_of_unequal_length_are_each_read_whole(tiny_folder, tmp_path):
    walks = [*WALKS[:3], [*WALKS[3][:-1], WALKS[3][-2]]]
    causal = {"prompts": 2, "pairs": 2, "layers": [], "ablation_prompts": 2, "placements": 3}
    options = {"graph": RING, "sequences": walks, "window": 40, "contexts": [50], "causal": causal}
    results = icgeom.run(model=tiny_folder, out=tmp_path, overrides={"figures.formats": []}, **options)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder)
    tokens, seen, accuracies = [tokenizer.encode(" " + word)[0] for word in WORDS], {word: [] for word in WORDS}, []
    for walk in walks:
        with torch.no_grad():
            output = model(torch.tensor([[0, *tokenizer.encode(" " + " ".join(walk))]]), output_hidden_states=True)
        for word, activation in list(zip(walk, output.hidden_states[2][0, 1:], strict=True))[-40:]:
            seen[word].append(activation.numpy())
        valid = (output.logits[0, 1:, tokens].softmax(-1).numpy() * RING.adjacency[list(map(WORDS.index, walk))]).sum(1)
        accuracies.append(valid[-round(len(walk) / 5) :].mean())
    ((name, found),) = results.summary["tasks"].items()
    expected = np.array([np.mean(seen[word], axis=0) for word in WORDS])
    assert results.means(name).sel(layer=1).values == pytest.approx(expected, abs=1e-4)
    assert found["accuracy"] == pytest.approx(np.mean(accuracies), abs=1e-4)
    assert found["sequences"] == {"lengths": [90, 45, 70, 8], "steps": 209, "off_graph_steps": 1}
    assert any("1 of the sequences' 209 steps are no edge" in text for text in results.summary["warnings"])
    lines = (tmp_path / "prompts" / f"{name}.jsonl").read_text().splitlines()
    read = [json.loads(line)["text"].split() for line in lines]
    assert read[:4] == walks != read[4:]
    assert list(map(sorted, read[4:])) == list(map(sorted, walks))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_what_the_lists_give(tiny_info, tmp_path, encoding):
    (tmp_path / "walks.jsonl").write_bytes("\r\n\r\n".join(map(json.dumps, WALKS)).encode(encoding))
    task = resolved(
        tiny_info, graph="ring:5", words=WORDS, sequences=str(tmp_path / "walks.jsonl"), prompts=3, length=50
    )
    read = [task.text(task.prompt(task.conditions["task"], index)).split() for index in range(3)]
    assert (task.conditions["task"].prompts, read) == (3, [walk[:50] for walk in WALKS[:3]])


NUMBERS = [[WORDS.index(word) for word in walk] for walk in WALKS]


def lines_of(write, walks=WALKS):
    return "".join(write(walk) + "\n" for walk in walks)


SAVED = {
    "spaces.txt": "# my walks\n" + lines_of(" ".join),
    "commas.csv": lines_of(lambda walk: ",".join(walk + [""] * (90 - len(walk)))),
    "lists.txt": lines_of(json.dumps),
    "tokens.jsonl": lines_of(lambda walk: json.dumps({"id": 7, "tokens": walk})),
    "text.jsonl": lines_of(lambda walk: json.dumps({"text": " " + " ".join(walk)})),
    "array.json": json.dumps(WALKS, indent=2),
    "texts.json": json.dumps([" ".join(walk) for walk in WALKS]),
    "from_0.jsonl": lines_of(json.dumps, NUMBERS),
    "from_1.txt": lines_of(lambda walk: " ".join(f"{node + 1:.18e}" for node in walk), NUMBERS),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("graph", ["ring:5", graphs.Graph(RING.adjacency, labels=WORDS[::-1])])
def test_walks_are_read_as_people_save_them(tiny_info, tmp_path, name, graph):
    (tmp_path / name).write_text(SAVED[name])
    task = resolved(tiny_info, graph=graph, words=WORDS, sequences=str(tmp_path / name))
    assert [task.text(task.prompt(task.conditions["task"], index)).split() for index in range(4)] == WALKS


def test_node_numbers_are_never_guessed(tiny_info):
    with pytest.raises(ValueError, match="Nothing is given for '0'"):  # They could count from 0 or from 1.
        resolved(tiny_info, graph="ring:5", words=WORDS, sequences=[[1, 2, 3, 4], [4, 3, 2, 1]])
    with pytest.raises(ValueError, match="not one of the task's words"):
        resolved(tiny_info, graph=RING, sequences=NUMBERS)


def test_the_stored_config_reads_all_the_sequences_again(tiny_info, tmp_path):
    (tmp_path / "walks.jsonl").write_text("\n".join(map(json.dumps, WALKS * 5)))
    first = resolved(tiny_info, graph="ring:5", words=WORDS, sequences=str(tmp_path / "walks.jsonl"))
    again = resolved(
        tiny_info, **{key: value for key, value in first.options.model_dump().items() if value is not None}
    )
    assert again.conditions["task"].prompts == 20


@pytest.mark.parametrize(
    ("last_line", "options", "message"),
    [
        ('["ant", "bee", "kat", "dog"]', {}, "line 3: 'kat' is not one of the task's words. Did you mean 'cat'"),
        ("ant bee cat dog", {}, "line 3: a sequence must be valid JSON"),
        ('{"walk": ["ant", "bee", "cat", "dog"]}', {}, 'line 3: .*"tokens"'),
        ("[0, 1, 2, 3, 4]", {"words": WORDS}, "line 3: '0' is not one of the task's words"),
        ('["ant", null, "ant", "bee"]', {}, "line 3: a sequence must be valid JSON"),
        ('["ant"]', {}, "line 3: a sequence needs 4 words"),
        (json.dumps(["ant"] * 100), {}, "line 3: its 100 words take 101 tokens"),
        ("", {"prompts": 3}, "only 2 sequences"),
        ("", {"length": 95}, "the longest sequence has 90"),
        ("", {"graph": "ring:5"}, "`sequences` need `words`"),
        ("", {"words": "animals"}, "must list each node's word"),
        ("", {"sampler": "pairs"}, "cannot go with `sampler`"),
        ("", {"draws": 2}, "cannot go with `draws`"),
        ("", {"hidden_edges": 1}, "cannot go with `hidden_edges`"),
        ("", {"switch": {}}, "cannot go with `switch`"),
        ("", {"prior": WORDS, "other_orders": ["ring:5:2"]}, "cannot teach"),
    ],
)
def test_bad_sequences_are_refused(tiny_info, tmp_path, last_line, options, message):
    (tmp_path / "walks.jsonl").write_text("\n".join([*map(json.dumps, WALKS[:2]), last_line]))
    with pytest.raises(ValueError, match=message):
        resolved(
            replace(tiny_info, context=100), **{"graph": RING, "sequences": str(tmp_path / "walks.jsonl")} | options
        )
