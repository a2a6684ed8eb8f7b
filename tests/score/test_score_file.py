"""Scoring files of activations in each format."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import procrustes
from sklearn.decomposition import PCA

from icgeom import graphs
from icgeom.errors import InputError
from icgeom.score import score_file

REFERENCE = Path(__file__).parents[3] / "shared" / "reference" / "llama-3.1-8b-grid"
GRID = graphs.grid(3, 3)
WORDS = ["null", "NA", "true", "café", "e", "d", "c", "b", "a"]
RNG = np.random.default_rng(0)
# Eighths are exact in every float type and in text.
MEANS = np.round(8 * (np.pad(GRID.positions, [(0, 0), (0, 4)]) + 0.3 * RNG.normal(size=(9, 6)))) / 8
LABELS = RNG.permutation(np.arange(27) % 9)
FIT = pytest.approx(1 - procrustes(GRID.positions, PCA(2).fit_transform(MEANS))[2])


def fit_of(path, graph=GRID, **options):
    return score_file(path, graph, n_permutations=99, **options).summary["procrustes_fit"]


@pytest.mark.skipif(not REFERENCE.exists(), reason="the published Llama activations are not here")
def test_published_llama_activations(tmp_path):
    grid = graphs.grid(4, 4)
    summary = score_file(REFERENCE / "pca.npz", grid).summary
    assert summary["procrustes_fit"] == pytest.approx(0.95905, abs=5e-6)
    assert summary["neighbor_distance_correlation"] == pytest.approx(0.88518, abs=5e-6)
    assert summary["neighbor_distance_spearman"] == pytest.approx(0.90440, abs=5e-6)
    variance = summary["explained_variance_by_component"][:4]
    assert variance == pytest.approx([0.1962, 0.1650, 0.1003, 0.0745], abs=5e-5)
    words = tmp_path / "words.txt"
    words.write_text("apple bird car egg\nhouse milk plane opera\nbox sand sun mango\nrock math code phone")
    labels = json.loads((REFERENCE / "sequence.json").read_text())[-200:]
    assert fit_of(REFERENCE / "pca.npz", grid, labels=labels, words=words) == pytest.approx(0.95905, abs=5e-6)


def test_means_in_numpy_and_text_formats(tmp_path):
    np.save(tmp_path / "m.npy", MEANS.astype(np.float16))
    np.savez(tmp_path / "m.npz", activations=MEANS[LABELS], class_means=MEANS, labels=LABELS)
    np.savez(tmp_path / "other.npz", mine=MEANS, directions=np.eye(6))
    np.savetxt(tmp_path / "m.csv", MEANS, delimiter=",")
    np.savetxt(tmp_path / "m.txt", MEANS, header="my means")
    for path in tmp_path.iterdir():
        assert fit_of(path) == FIT


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_means_in_torch_formats(tmp_path, dtype):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    tensor = torch.tensor(MEANS, dtype=getattr(torch, dtype), requires_grad=True)
    torch.save(tensor, tmp_path / "m.pt")
    torch.save([tensor, tensor], tmp_path / "layers.pt")
    torch.save(
        {"activations": tensor[LABELS], "labels": [WORDS[i] for i in LABELS], "words": WORDS},
        tmp_path / "a.pt",
    )
    save_file({"activations": tensor[LABELS].detach(), "labels": torch.tensor(LABELS)}, tmp_path / "a.safetensors")
    for path in tmp_path.iterdir():
        assert fit_of(path) == FIT


def test_labels_and_words_from_every_source(tmp_path):
    spoken = [WORDS[label] for label in LABELS]
    np.save(tmp_path / "a.npy", MEANS[LABELS])
    np.save(tmp_path / "labels.npy", LABELS)
    np.savetxt(tmp_path / "labels.txt", LABELS)
    (tmp_path / "labels.json").write_text(json.dumps(spoken))
    (tmp_path / "words.txt").write_text("\n".join(WORDS), encoding="cp1252")
    for labels in (LABELS, spoken, *tmp_path.glob("labels.*")):
        assert fit_of(tmp_path / "a.npy", labels=labels, words=tmp_path / "words.txt") == FIT
    np.savez(tmp_path / "a.npz", x=MEANS[LABELS], y=LABELS)
    assert fit_of(tmp_path / "a.npz", labels="y") == FIT


def test_named_rows_follow_the_graphs_names_or_else_the_files_order(tmp_path):
    path, lines = (
        tmp_path / "m.csv",
        [";".join([w, *map(str, row)]) for w, row in zip(WORDS, MEANS, strict=True)],
    )
    path.write_text("\n".join(lines).replace(".", ","), encoding="utf-16")
    assert score_file(path, GRID).words == tuple(WORDS)
    assert fit_of(path) == FIT
    path.write_text("\n".join(sorted(lines)), encoding="utf-8")
    assert fit_of(path) != FIT
    assert fit_of(path, graphs.from_adjacency(GRID.adjacency, GRID.positions, labels=WORDS)) == FIT


def test_the_best_layer_is_found_and_its_search_is_paid_for(tmp_path):
    layers = np.random.default_rng(1).normal(size=(12, 9, 6))
    layers[7] = MEANS
    np.save(tmp_path / "m.npy", layers)
    searched, fixed = (score_file(tmp_path / "m.npy", GRID, layer=layer) for layer in (None, 7))
    summary = json.loads(json.dumps(searched.summary, allow_nan=False))
    assert (summary["layer"], summary["components"], summary["procrustes_fit"]) == (7, [1, 2], FIT)
    assert summary["chance"] == pytest.approx(24 / 81)
    assert summary["control"]["procrustes_fit"] > fixed.summary["control"]["procrustes_fit"] + 0.1
    assert 0.05 > summary["p_value"] >= fixed.summary["p_value"]
    np.testing.assert_allclose(np.abs(searched.layout), np.abs(PCA(2).fit_transform(MEANS)))
    np.testing.assert_allclose(searched.explained_variance, PCA(2).fit(MEANS).explained_variance_ratio_)


class Trap:
    """Unpickling this creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    torch = pytest.importorskip("torch")
    trap = Trap(tmp_path / "sprung")
    np.save(tmp_path / "a.npy", np.array([trap]))
    np.savez(tmp_path / "b.npz", means=np.array([trap]))
    torch.save({"means": trap}, tmp_path / "c.pt")
    for name in ("d.npy", "e.pt", "f.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    for path in list(tmp_path.iterdir()):
        with pytest.raises(InputError, match=path.name):
            score_file(path, GRID)
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"means": MEANS[:8]}, {}, "8 rows.*9 nodes"),
        ({"means": np.where(np.arange(9)[:, None] == 4, np.nan, MEANS)}, {}, "row 4"),
        ({"means": np.ones((9, 3))}, {}, "identical"),
        ({"means": np.tile(MEANS, (2, 2, 1, 1))}, {}, "layers, rows, d.*--draws"),
        ({"a": MEANS, "b": MEANS}, {}, "several arrays"),
        ({"a": LABELS}, {}, "no array of shape"),
        ({"means": MEANS}, {"key": "mean"}, "Did you mean 'means'"),
        ({"means": MEANS}, {"layer": 3}, "no layer 3"),
        ({"means": MEANS}, {"components": (7, 8)}, "no component 7"),
        ({"means": MEANS}, {"words": WORDS[:3]}, "3 words"),
        ({"a": MEANS[LABELS], "labels": LABELS % 8}, {"words": WORDS}, "Nothing is given for '8'"),
        ({"a": MEANS[LABELS], "labels": LABELS[:20]}, {}, "27 rows"),
        ({"a": MEANS[LABELS], "labels": np.take(WORDS, LABELS)}, {}, "in node order"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, arrays, options, cause):
    np.savez(tmp_path / "m.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        score_file(tmp_path / "m.npz", GRID, **options)
