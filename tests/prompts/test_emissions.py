"""A sampler draws nodes, emissions turn them into words, and means are by node."""

import numpy as np
import pytest
from scipy import stats
from synthetic import resolved

from icgeom import graphs, samplers
from icgeom.prompts.emissions import emissions_of
from icgeom.recording.plan import Plan

STEPS = np.array([[0.6, 0.3, 0.1], [0.1, 0.5, 0.4], [0.5, 0.2, 0.3]])
CHAIN = graphs.Graph(STEPS, labels=["x", "y", "z"])
CHANCES = np.array([[0.5, 0.25, 0.25, 0], [0, 0.5, 0.5, 0], [0.2, 0, 0, 0.8]])
CLEAN = "node,cat,dog,fox,owl\nx,0.5,0.25,0.25,0\ny,0,0.5,0.5,0\nz,0.2,0,0,0.8\n"


@pytest.fixture
def table(tmp_path):
    def write(text=CLEAN):
        (tmp_path / "words.csv").write_text(text)
        return str(tmp_path / "words.csv")

    return write


def test_sampled_words_match_the_stated_process(tiny_info, table):
    task = resolved(tiny_info, 0, graph=CHAIN, emissions=table(), words="labels", length=1500)
    steps, emitted = np.zeros((3, 3)), np.zeros((3, 4))
    for index in range(6):
        own, control = (task.prompt(task.conditions[name], index) for name in ("task", "control"))
        read = [["cat", "dog", "fox", "owl"].index(word) for word in tiny_info.tokenizer.decode(own.ids[1:]).split()]
        assert task.text(own).split() == [own.words[word] for word in read]
        np.add.at(steps, (own.nodes[:-1], own.nodes[1:]), 1)
        np.add.at(emitted, (own.labels, read), 1)
        assert sorted(zip(own.nodes, read, strict=True)) == sorted(zip(control.nodes, control.emitted, strict=True))
        assert own.emitted.tolist() == read != control.emitted.tolist()
    for counts, chances in zip([*steps, *emitted], [*STEPS, *CHANCES], strict=True):
        assert not counts[chances == 0].any()
        assert stats.chisquare(counts[chances > 0], counts.sum() * chances[chances > 0]).pvalue > 0.001


def test_a_number_gives_each_node_its_own_words_evenly(tiny_info):
    task = resolved(tiny_info, 0, graph="ring:4", emissions=3)
    prompt = task.prompt(task.conditions["task"], 0)
    assert len(set(prompt.words)) == 12
    assert (prompt.emitted // 3 == prompt.nodes).all()
    assert stats.chisquare(np.bincount(prompt.emitted % 3)).pvalue > 0.001


def test_the_filter_gives_the_beliefs_of_mess3():
    found = samplers.beliefs(0.05 + 0.85 * np.eye(3), 0.075 + 0.775 * np.eye(3), [0, 0, 1])
    expected = [(0.85, 0.075, 0.075), (0.97467, 0.01266, 0.01266), (0.53964, 0.42304, 0.03733)]
    assert found == pytest.approx(np.array(expected), abs=1e-5)


def test_the_filter_sums_over_all_paths_and_outlives_an_impossible_word():
    words, expected = [0, 1, 3, 0, 2], np.zeros(3)
    for path in map(np.array, np.ndindex(*[3] * 5)):
        expected[path[-1]] += STEPS[path[:-1], path[1:]].prod() * CHANCES[path, words].prod()
    assert samplers.beliefs(STEPS, CHANCES, [words, words])[1, -1] == pytest.approx(expected / expected.sum())
    assert samplers.beliefs(graphs.ring(4).transitions, np.eye(4), [0, 2])[-1].tolist() == [0, 0, 1, 0]


def test_one_word_to_a_node_is_the_plain_walk_however_it_is_said(tiny_info, table):
    def key(**options):
        task = resolved(tiny_info, 0, graph="ring:4", length=40, **options)
        return Plan("model", 2048, print).add_condition(task, "control", task.conditions["control"]).units

    identity = table("node,cat,dog,fox,owl\n0,1,0,0,0\n1,0,1,0,0\n2,0,0,1,0\n3,0,0,0,1\n")
    assert key() == key(emissions=1) == key(emissions=identity) != key(emissions=2)
    assert key(emissions=identity, words="labels") == key(words=["cat", "dog", "fox", "owl"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "state;cat;dog;fox;owl\r\nz;0,2;0;0;0,8\r\nx;0,5;0,25;0,25;0\r\ny;0;0,5;0,5;0\r\n",
        ",cat,dog,fox,owl\n2,1,0,0,4\n0,2,1,1,0\n1,0,7,7,0\n",
        '"cat" "dog" "fox" "owl"\n"1" 2 1 1 0\n"2" 0 1 1 0\n"3" 1 0 0 4\n',
        "cat,dog,fox,owl\n0.5,0.25,0.25,0\n0,0.5,0.5,0\n0.2,0,0,0.8\n",
        "cat,dog,fox,owl,node\n2,1,1,0,x\n0,1,1,0,y\n1,0,0,4,z\n",
        "0.5 0.25 0.25 0\n0 0.5 0.5 0\n0.2 0 0 0.8\n",
    ],
)
def test_a_table_is_read_as_people_save_it(table, text):
    chances, words = emissions_of(table(text), CHAIN)
    assert chances == pytest.approx(CHANCES)
    assert words.labels == (("cat", "dog", "fox", "owl") if "cat" in text else None)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("y,0,0.5", "y,-1,0.5", "line 3: .* negative"),
        ("0,0.5,0.5,0", "0,0,0,0", "line 3: .* all zero"),
        ("y,0,0.5,0.5,0", "y,,,,", "line 3"),
        ("y,0,0.5,0.5,0\n", "", "each of the 3 nodes, and has 2"),
        ("y,", "w,", "No node is named 'w'"),
        ("y,", "x,", "Nothing is given for 'y'"),
        ("0.8", "0", "some node that emits it"),
        ("dog", "cat", "just one column"),
        ("owl", "owl,emu", "header .* does not fit"),
        (CLEAN, "1,1\n1,1\n2,2\n", "same chances"),
        (CLEAN, "0,0.5,0.5\n1,0.1,0.9\n2,1,0\n", "Head it `node`"),
    ],
)
def test_a_faulty_table_is_refused(table, old, new, message):
    with pytest.raises(ValueError, match=message):
        emissions_of(table(CLEAN.replace(old, new)), CHAIN)


TWO = ["I saw the {word}", "It is a {word}"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"emissions": 0}, "1 to 125 words, not 0"),
        ({"emissions": 10**9}, "1 to 125 words"),
        ({"emissions": 100}, "needs 1600 words, but there are only"),
        ({"emissions": 2, "words": "labels"}, "has none"),
        ({"emissions": 2, "sampler": "pairs"}, "`sampler` must be a walk"),
        ({"emissions": 2, "sampler": "non-backtracking"}, "`sampler` must be a walk"),
        ({"emissions": 2, "example": ["a"]}, "`example` takes each word for a node"),
        ({"emissions": 2, "prior": ["a"]}, "`prior` takes"),
        ({"emissions": 2, "causal": {}}, "`causal` takes"),
        ({"emissions": 2, "switch": {}}, "`switch` takes"),
        ({"emissions": 2, "hidden_edges": 2}, "`hidden_edges` takes"),
        ({"emissions": CLEAN, "context_alone": True}, "`context_alone` takes"),
        ({"emissions": CLEAN, "words": ["cat", "dog", "fox", "emu"]}, "only in part"),
        ({"emissions": CLEAN, "sentences": TWO}, "do not share words"),
        ({"sentences": ["I saw it"]}, "exactly once, and 'I saw it'"),
        ({"sentences": [*TWO, "{word} or {word}"]}, "exactly once"),
        ({"sentences": TWO[:1]}, "two or more"),
        ({"sentences": ["a {word}", "a {word} too"]}, "differ before"),
        ({"sentences": [*TWO, "long " * 1100 + "{word}"]}, "half the context"),
    ],
)
def test_what_cannot_be_run_is_refused_with_no_weights(tiny_info, table, options, message):
    if options.get("emissions") == CLEAN:
        options = options | {"graph": CHAIN, "emissions": table()}
    with pytest.raises(ValueError, match=message):
        resolved(tiny_info, 0, **options)
