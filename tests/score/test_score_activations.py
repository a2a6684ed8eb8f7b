"""Files of activations as libraries save them: their axes, their labels, and numbers that are not what they seem."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import procrustes

from icgeom import graphs
from icgeom.errors import InputError
from icgeom.score import score_file

GRID = graphs.grid(3, 4)
RNG = np.random.default_rng(0)
LABELS = RNG.permutation(np.arange(120) % 12)
ROWS = (np.pad(GRID.positions, [(0, 0), (0, 6)])[LABELS] + RNG.normal(size=(120, 8))).astype(np.float32)
NOISE = RNG.normal(size=(120, 8))


def means_of(rows, labels=LABELS):
    return np.array([rows[labels == node].mean(axis=0, dtype=float) for node in range(12)])


def fit_of(means):
    left, lengths, _ = np.linalg.svd(means - means.mean(axis=0))
    return 1 - procrustes(GRID.positions, left[:, :2] * lengths[:2])[2]


MEANS = means_of(ROWS)
FIT = pytest.approx(fit_of(MEANS))


@pytest.fixture
def scored(tmp_path):
    def score(arrays, graph=GRID, **options):
        np.savez(tmp_path / "a.npz", **arrays)
        return score_file(tmp_path / "a.npz", graph, n_permutations=9, **options).summary

    return score


@pytest.mark.parametrize(
    ("activations", "labels"),
    [
        (ROWS, LABELS[:, None]),
        (ROWS[None, None], LABELS[None]),
        (ROWS[:, None], LABELS),
        (ROWS.reshape(3, 40, 8), LABELS.reshape(3, 40)),
        (ROWS.reshape(3, 40, 8), LABELS),
        (ROWS, LABELS.reshape(3, 40)),
        (ROWS, LABELS + 1.0),
    ],
)
def test_axes_of_one_and_of_prompts_change_nothing(scored, activations, labels):
    assert scored({"activations": activations, "labels": labels})["procrustes_fit"] == FIT


def test_hidden_states_are_numbered_as_in_a_run_and_a_bare_array_as_given(scored):
    states = np.stack([ROWS[::-1], NOISE, ROWS])
    summary = scored({"hidden_states": states, "labels": LABELS})
    assert (summary["layers"], summary["layer"], summary["share_layer"]) == ([0, 1], 1, 1)
    assert summary["procrustes_fit_by_layer"] == [pytest.approx(fit_of(means_of(NOISE))), FIT]
    assert "layer 1, has passed the final norm" in summary["layers_numbered"]
    assert scored({"hidden_states": states, "labels": LABELS}, layer=1)["procrustes_fit"] == FIT
    bare = scored({"activations": states, "labels": LABELS})
    assert bare["layer"] == 2
    assert "embedding" in bare["layers_numbered"]
    for one_layer in (ROWS, ROWS[None]):
        assert scored({"hidden_states": one_layer, "labels": LABELS})["procrustes_fit"] == FIT


def test_a_saved_cache_gives_the_layers_that_it_names(scored):
    cache = {"blocks.10.hook_resid_post": ROWS[None], "blocks.9.hook_resid_post": NOISE[None], "hook_embed": NOISE}
    summary = scored({**cache, "labels": LABELS})
    assert (summary["layers"], summary["layer"], summary["procrustes_fit"]) == ([9, 10], 10, FIT)
    with pytest.raises(InputError, match="no layer 1: the file has layers 9, 10"):
        scored({**cache, "labels": LABELS}, layer=1)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"hidden_states": np.stack([ROWS, NOISE], axis=1), "labels": LABELS}, "swap the axes"),
        ({"means": np.stack([MEANS] * 3, axis=1)}, "swap the axes"),
        ({"activations": ROWS.reshape(40, 3, 8), "labels": LABELS.reshape(3, 40)}, "Swap the axes"),
        ({"activations": (ROWS.view(np.uint32) >> 16).astype(np.uint16), "labels": LABELS}, "bfloat16"),
        ({"activations": np.zeros((2, 120, 8), np.int16), "labels": LABELS}, "bfloat16"),
        ({"activations": np.zeros((120, 8), "V2"), "labels": LABELS}, "bfloat16"),
        ({"means": MEANS, "labels": np.arange(11)}, "12 rows for 11 labels"),
        ({"0": ROWS, "1": NOISE, "labels": LABELS}, "one layer's, stack them"),
    ],
)
def test_other_layouts_and_raw_bits_are_refused_with_the_remedy(scored, arrays, message):
    with pytest.raises(InputError, match=message):
        scored(arrays)


def test_with_as_many_layers_as_nodes_either_axis_could_be_the_nodes(scored):
    with pytest.warns(UserWarning, match="either axis of 12 could be the nodes"):
        summary = scored({"means": np.stack([MEANS] * 12)})
    assert summary["procrustes_fit"] == FIT
    assert "either axis" in summary["warnings"][0]


def test_numbers_that_fit_as_names_and_as_places_are_names_with_a_warning(scored):
    names = np.random.default_rng(1).permutation(12)
    graph = graphs.Graph(GRID.weights, GRID.positions, labels=names.astype(str).tolist())
    with pytest.warns(UserWarning, match="a node's name or its place"):
        assert scored({"activations": ROWS, "labels": names[LABELS]}, graph)["procrustes_fit"] == FIT


def test_rows_labelled_minus_100_are_no_node(scored, tmp_path):
    rows = np.vstack([np.full(8, 2000.5), ROWS])
    labels = np.array([-100, *LABELS])
    summary = scored({"activations": rows, "labels": labels})
    assert (summary["procrustes_fit"], summary["left_out"]) == (FIT, ["1 row labelled -100"])
    words = ["<s>", *(f"w{node}" for node in LABELS)]
    pd.DataFrame(rows).add_prefix("d").assign(word=words, label=labels).to_csv(tmp_path / "a.csv", index=False)
    frame = pd.DataFrame({"label": labels.astype(float), "vector": list(rows)})
    frame.to_parquet(tmp_path / "a.parquet")
    for name in ("a.csv", "a.parquet"):
        assert score_file(tmp_path / name, GRID, n_permutations=9).summary["procrustes_fit"] == FIT


def test_on_a_line_of_numbers_minus_100_is_a_node(scored):
    names = 100 * np.arange(-6, 6)
    graph = graphs.Graph(GRID.weights, GRID.positions, labels=names.astype(str).tolist())
    assert scored({"activations": ROWS, "labels": names[LABELS]}, graph)["procrustes_fit"] == FIT


def test_a_row_that_is_outsized_at_one_layer_is_left_out_at_all(scored):
    layers = np.stack([ROWS, ROWS])
    layers[1, 7, 3] = 2000
    with pytest.warns(UserWarning, match="1 of 120 activations was left out"):
        summary = scored({"activations": layers, "labels": LABELS})
    without = fit_of(means_of(np.delete(ROWS, 7, axis=0), np.delete(LABELS, 7)))
    assert summary["procrustes_fit_by_layer"] == pytest.approx([without, without])
    assert summary["procrustes_fit"] == pytest.approx(fit_of(MEANS), abs=0.02)
    assert summary["outsized_rows"] == 1


def test_a_node_with_no_other_row_keeps_its_outsized_one_and_is_named(scored):
    means = MEANS.copy()
    means[4] *= 100
    with pytest.warns(UserWarning, match="the node 'e' is outsized"):
        summary = scored({"means": means}, words=list("abcdefghijkl"))
    assert (summary["procrustes_fit"], summary["outsized_rows"]) == (pytest.approx(fit_of(means)), 0)


def test_parquets_numbers_never_become_text(tmp_path, monkeypatch):
    monkeypatch.setattr("icgeom.files.text.TABLE_LIMIT", 10**6)  # Reading a file reserves this much.
    rows = np.tile(ROWS + 0.1 * NOISE, (5, 20))
    pd.DataFrame({"label": np.tile(LABELS, 5), "vector": list(rows)}).to_parquet(tmp_path / "a.parquet")
    tracemalloc.start()
    score_file(tmp_path / "a.parquet", GRID, n_permutations=9)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * rows.nbytes
