"""Emissions, walks and the arguments of `beliefs`, as pandas, R, NumPy and torch hold them."""

import csv
import os

import numpy as np
import pandas as pd
import pytest
from synthetic import resolved

from icgeom import graphs, samplers
from icgeom.errors import InputError, did_you_mean
from icgeom.prompts.emissions import emissions_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RING = graphs.ring(4)
WORDS = ["apple", "bird", "car", "door"]
COUNTS = pd.DataFrame([[35, 10, 5, 0], [5, 30, 5, 10], [0, 5, 15, 30], [15, 0, 25, 10]], columns=WORDS)
CHANCES = COUNTS / 50
SHUFFLED = [2, 0, 3, 1]


def emissions_in(folder, text):
    (folder / "emits.csv").write_text(text)
    return emissions_of(str(folder / "emits.csv"), RING)


@pytest.mark.parametrize("table", [COUNTS, CHANCES], ids=["counts", "chances"])
def test_a_column_that_is_headed_as_the_nodes_may_stand_anywhere(tmp_path, table):
    for text in (
        table.assign(state=range(4)).to_csv(index=False),
        table.assign(Node=range(1, 5)).iloc[SHUFFLED].to_csv(index=False),
        table.assign(state=range(4)).iloc[SHUFFLED].reset_index(drop=True).to_csv(),
        table.set_axis(["rain", "sun", "fog", "snow"]).to_csv(),
    ):
        chances, words = emissions_in(tmp_path, text)
        assert chances == pytest.approx(CHANCES.to_numpy())
        assert list(words.labels) == WORDS


def test_a_word_may_be_called_state_or_total_and_remarks_are_left_out(tmp_path):
    names = ["state", "total", "name", "all"]
    assert list(emissions_in(tmp_path, CHANCES.set_axis(names, axis=1).to_csv(index=False))[1].labels) == names
    with pytest.warns(UserWarning, match="'remark' is text, and is ignored"):
        chances, _ = emissions_in(tmp_path, COUNTS.assign(remark="checked").to_csv())
    assert chances == pytest.approx(CHANCES.to_numpy())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (COUNTS.assign(total=50).to_csv(), "column 'total' holds the totals"),
        (CHANCES.assign(total=1).to_csv(header=False, index=False), "column 5 holds the totals"),
        (pd.concat([COUNTS, COUNTS.sum().to_frame().T]).to_csv(index=False), "row 5 holds the totals"),
        (pd.concat([COUNTS, COUNTS.sum().to_frame("Total").T]).to_csv(), "'Total'"),
        (COUNTS.assign(s=range(4)).to_csv(index=False), "column 's' could number the nodes"),
        (CHANCES.assign(seen=[9, 4, 7, 12]).to_csv(), "add up without column 'seen'"),
        (CHANCES.drop(columns="apple").to_csv(), "add up to 0.3, 0.9, 1, 0.7"),
        (CHANCES.T.to_csv(header=False, index=False), "columns of .* add up to 1 and the rows do not"),
        ((2 * COUNTS).T.to_csv(header=False, index=False), "columns of .* add up to 100"),
        ("a,b,total\n3,0,3\n0,5,5\n2,0,2\n0,1,1", "column 'total' holds the totals"),
        (COUNTS.assign(egg=3).T.to_csv(header=False, index=False), "transpose it"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_table_that_holds_more_than_chances_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        emissions_in(tmp_path, text)


def test_emissions_may_be_an_array(tmp_path):
    np.save(tmp_path / "bare.npy", COUNTS.to_numpy())
    np.savez(tmp_path / "named.npz", emits=CHANCES.to_numpy()[SHUFFLED], words=WORDS, labels=SHUFFLED)
    for name, labels in (("bare.npy", None), ("named.npz", tuple(WORDS))):
        chances, words = emissions_of(str(tmp_path / name), RING)
        assert chances == pytest.approx(CHANCES.to_numpy())
        assert words.labels == labels
    np.save(tmp_path / "logs.npy", np.log(CHANCES.to_numpy() + 0.01))
    with pytest.raises(InputError, match="logarithms"):
        emissions_of(str(tmp_path / "logs.npy"), RING)


STEPS = np.array([[0.8, 0.2, 0], [0, 0.7, 0.3], [0.4, 0, 0.6]])
EMITS = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]])
SEEN = np.array([0, 0, 1, 2, 1, 0])


def test_beliefs_take_counts_floats_and_tensors():
    import torch

    expected = EMITS[:, SEEN[0]]
    for word in SEEN[1:]:
        expected = expected @ STEPS * EMITS[:, word]
    for arguments in (
        (STEPS * [[10], [50], [20]], EMITS * [[100], [10], [20]], SEEN),
        (STEPS, EMITS, SEEN.astype(float)),
        (torch.tensor(STEPS, requires_grad=True), torch.tensor(EMITS).float(), torch.tensor(SEEN).bfloat16()),
    ):
        assert samplers.beliefs(*arguments)[-1] == pytest.approx(expected / expected.sum())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"emissions": np.log(EMITS)}, "negative values in `emissions`"),
        ({"transitions": STEPS.T}, "columns of `transitions` add up to 1"),
        ({"emissions": EMITS[:, :2], "words": [0, 1]}, "add up to 0.9, 0.7, 0.6"),
        ({"transitions": STEPS * np.nan}, "NaN"),
        ({"transitions": np.stack([STEPS] * 3)}, r"`transitions`.*`emissions`.*\[3, 3, 3\] and \[3, 3\]"),
        ({"words": SEEN[:, None]}, "one prompt of 6 words, or 6 prompts of one word"),
        ({"words": [0, -1]}, "holds -1, .* 0 to 2"),
        ({"words": [3, 0]}, "holds 3, .* 0 to 2"),
        ({"words": [0.5]}, "holds 0.5"),
        ({"emissions": np.eye(3)[[0, 1, 1]]}, "holds 2, which no node emits"),
    ],
)
def test_beliefs_check_their_arrays(changes, cause):
    with pytest.raises(InputError, match=cause):
        samplers.beliefs(**{"transitions": STEPS, "emissions": EMITS, "words": SEEN} | changes)


WALKS = np.array([samplers.Walk().sample(RING, 12, np.random.default_rng(seed)) for seed in range(6)])
IN_WORDS = np.array(WORDS)[WALKS]


def walks_in(info, path):
    task = resolved(info, graph="ring:4", words=WORDS, sequences=str(path))
    return [nodes.tolist() for nodes in task.conditions["task"].sampler.sequences]


@pytest.mark.parametrize("walks", [WALKS, WALKS + 1, IN_WORDS], ids=["from 0", "from 1", "words"])
def test_walks_come_back_from_arrays_and_tables(tiny_info, tmp_path, walks):
    table = pd.DataFrame(walks)
    as_in_r = pd.DataFrame(walks, list("123456"), [f"V{place}" for place in range(1, 13)])
    np.save(tmp_path / "walks.npy", walks)
    table.to_csv(tmp_path / "both.csv")
    table.to_csv(tmp_path / "header.csv", index=False)
    table.to_csv(tmp_path / "index.csv", header=False)
    table.to_csv(tmp_path / "named_index.csv", index_label="walk")
    table.set_axis([9, 4, 7, 1, 0, 2]).to_csv(tmp_path / "shuffled_index.csv")
    as_in_r.to_csv(tmp_path / "r.csv", quoting=csv.QUOTE_NONNUMERIC)
    as_in_r.to_csv(tmp_path / "r.txt", sep=" ", index_label=False)
    pd.Series([" ".join(walk) for walk in IN_WORDS], name="walk").to_csv(tmp_path / "one_column.csv")
    (tmp_path / "title.txt").write_text("My walks\n" + table.to_csv(sep=" ", header=False, index=False))
    for path in tmp_path.iterdir():
        assert walks_in(tiny_info, path) == WALKS.tolist(), path.name


def test_padding_ends_a_walk(tiny_info, tmp_path):
    padded = WALKS.astype(float)
    padded[0, 8:] = -100
    np.save(tmp_path / "walks.npy", padded)
    assert walks_in(tiny_info, tmp_path / "walks.npy") == [WALKS[0, :8].tolist(), *WALKS[1:].tolist()]


def test_numbers_that_count_up_are_nodes_only_if_their_steps_are_edges(tiny_info, tmp_path):
    path = tmp_path / "walks.csv"
    path.write_text("0,1,2,1,0\n1,2,3,0,1\n2,1,0,3,2")
    with pytest.warns(UserWarning, match=r"nodes or a saved index. It is read as nodes"):
        assert walks_in(tiny_info, path)[2] == [2, 1, 0, 3, 2]
    path.write_text("0,2,1,0,1\n1,2,3,0,1\n2,1,0,3,2")
    with pytest.raises(InputError, match=r"nodes or a saved index.*index=False"):
        walks_in(tiny_info, path)
    path.write_text("0,1,2,3\n3,1,2,0\n2,0,3,1")
    with pytest.raises(InputError, match="nodes or a header"):
        resolved(tiny_info, graph="ring:0,2,1,3", words=WORDS, sequences=str(path))


def test_words_are_counted_before_they_are_tokenized_and_messages_stay_short(tiny_info):
    words = [str(number) for number in range(2000)]  # Many begin others, which only tokenizing shows.
    with pytest.raises(InputError, match="There are 2,000 words, but ring:5 needs 5"):
        resolved(tiny_info, graph="ring:5", words=words)
    with pytest.raises(InputError, match=r"more. Replace one of each pair") as refusal:
        resolved(tiny_info, graph="ring:5", words=words, draws=2)
    assert len(str(refusal.value)) < 500
    assert len(did_you_mean("apple", words)) < 500


def test_a_file_name_that_is_not_utf_8_gives_a_name_that_can_be_saved(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.csv")
    try:
        path.write_text("a,b\nb,c")
    except OSError:
        pytest.skip("This file system takes only UTF-8 names")
    assert graphs.parse(path).name.encode() == rb"caf\xe9.csv"
