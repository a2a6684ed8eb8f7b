"""Rows meet their nodes whatever wrote them, and a column that is no dimension is never scored."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import procrustes
from typer.testing import CliRunner
from writers import GRAPH_WRITERS, MEANS_WRITERS, random_graph

from icgeom import geometry, graphs
from icgeom.cli.commands import app
from icgeom.errors import InputError
from icgeom.score import score_file
from icgeom.score.reading import Reading, read_means
from icgeom.word_sets import CALENDARS

RING, DAYS = graphs.ring(7), CALENDARS["weekdays"]
WORDS = ["plum", "fig", "lime", "date", "nut", "bean", "corn"]
NAMED = graphs.from_networkx(nx.cycle_graph(WORDS), dict(zip(WORDS, RING.positions, strict=True)), order="sorted")
MEANS = np.pad(RING.positions, [(0, 0), (0, 3)]) + 0.2 * np.random.default_rng(0).normal(size=(7, 5))
MIXED = [3, 0, 5, 1, 6, 4, 2]


def judged(positions, means):
    left, lengths, _ = np.linalg.svd(means - np.mean(means, axis=0), full_matrices=False)
    return pytest.approx(1 - procrustes(positions, left[:, :2] * lengths[:2])[2])


FIT = judged(RING.positions, MEANS)


def summary_of(path, graph=RING, **options):
    return score_file(path, graph, n_permutations=9, **options).summary


@pytest.mark.filterwarnings("ignore:.*`header`")
@pytest.mark.parametrize("graph_file", GRAPH_WRITERS)
def test_random_graphs_and_shuffled_means_give_the_same_fit_from_every_writer(tmp_path, graph_file):
    writer, rng = GRAPH_WRITERS[graph_file], np.random.default_rng(list(graph_file.encode()))
    for turn, (means_file, write_means) in enumerate(MEANS_WRITERS.items()):
        source = random_graph(rng, rng.choice(writer.names), weighted=writer.weights and turn % 2)
        nodes = [list(source)[index] for index in rng.permutation(len(source))]
        values, vectors = np.linalg.eigh(nx.laplacian_matrix(source, nodes).toarray())
        if np.isclose(values[2], values[3]):
            continue  # The spectral layout is not a plane.
        means = np.pad(vectors[:, 1:3], [(0, 0), (0, 3)]) + 0.1 * rng.normal(size=(len(nodes), 5))
        writer.write(source, tmp_path / graph_file)
        path = tmp_path / f"means-{means_file}"
        write_means(means, [node if isinstance(node, int) else str(node) for node in nodes], path)
        graph = graphs.parse(graph_file, tmp_path, **writer.options)
        found = read_means(path, graph, Reading(labels=None, words=None, key=None, columns=None, draws=False))
        fit = geometry.procrustes_fit(geometry.pca(found.values[0, 0]).layout(1, 2), graph)
        assert fit == judged(vectors[:, 1:3], means), means_file
        assert (graph.n_nodes, len(graph.edges)) == (len(source), len(source.edges))
        assert "by label" in found.matched


def test_words_take_rows_and_numbers_to_the_nodes_of_their_names(tmp_path):
    np.save(tmp_path / "m.npy", MEANS)
    np.savez(tmp_path / "words.npz", means=MEANS, words=WORDS)
    np.savez(tmp_path / "numbers.npz", activations=MEANS[MIXED * 2], labels=MIXED * 2, words=WORDS)
    assert summary_of(tmp_path / "m.npy", NAMED)["rows_matched"].startswith("by order, to the nodes 'bean', 'corn'")
    assert summary_of(tmp_path / "m.npy", NAMED, words=WORDS)["procrustes_fit"] == FIT
    assert [summary_of(path, NAMED)["procrustes_fit"] for path in tmp_path.glob("*.npz")] == [FIT, FIT]


@pytest.mark.parametrize("days", [DAYS, [day[:3].lower() for day in DAYS]])
def test_days_meet_the_ring_in_the_calendars_order(tmp_path, days):
    path, table = tmp_path / "days.csv", pd.DataFrame(MEANS).assign(day=days)
    table.groupby("day").mean().to_csv(path)
    assert summary_of(path, words="weekdays")["procrustes_fit"] == FIT
    with pytest.raises(InputError, match=r"order of the rows.*--words weekdays"):
        summary_of(path)
    table.assign(day=np.take(days, MIXED)).to_csv(path)  # An order that was taught.
    with pytest.warns(UserWarning, match="--words weekdays"):
        assert summary_of(path)["procrustes_fit"] == FIT


@pytest.mark.parametrize(
    ("labels", "words", "cause"),
    [
        (None, [word.title() for word in WORDS], "'Plum' and the node 'plum' differ only in case"),
        (None, [*WORDS[:6], "kale"], "only in part. No node is named 'kale'. Nothing is given for 'corn'"),
        (["Plum", *WORDS[1:]], None, "differ only in case"),
        ([*WORDS[:6], "kale"], None, "No node is named 'kale'"),
        ([0, 1, 2, 3, 4, 5, 9], None, "No node is named '9'"),
    ],
)
def test_labels_that_match_in_part_are_named(tmp_path, labels, words, cause):
    np.save(tmp_path / "m.npy", MEANS)
    with pytest.raises(InputError, match=cause):
        summary_of(tmp_path / "m.npy", NAMED, labels=labels, words=words)


def test_words_pick_their_rows_from_a_vocabulary(tmp_path):
    path = tmp_path / "all.vec"
    MEANS_WRITERS["vectors.emb"](np.vstack([np.eye(5)[:3], MEANS]), ['"', "#", ",", *WORDS], path)
    summary = summary_of(path, words=WORDS)
    assert (summary["procrustes_fit"], summary["left_out"]) == (FIT, ["3 rows of other words"])
    with pytest.raises(InputError, match="No node is named"):
        summary_of(path, NAMED)


def test_a_column_of_nodes_outranks_words_that_the_graph_does_not_name(tmp_path):
    pd.DataFrame(MEANS).assign(word=WORDS, node=range(1, 8)).iloc[MIXED].to_csv(tmp_path / "m.csv", index=False)
    score = score_file(tmp_path / "m.csv", RING)
    assert (score.summary["procrustes_fit"], score.words) == (FIT, tuple(WORDS))


@pytest.mark.parametrize("name", ["headed.csv", "savetxt.txt", "m.npy"])
def test_whole_numbers_of_unknown_use_are_named_with_the_options_that_settle_them(tmp_path, name):
    path, table = tmp_path / name, pd.DataFrame(MEANS[MIXED]).add_prefix("x").assign(vertex=MIXED)
    write = {"headed.csv": lambda: table.to_csv(path, index=False), "savetxt.txt": lambda: np.savetxt(path, table)}
    write.get(name, lambda: np.save(path, table))()
    with pytest.raises(InputError, match=r"column 6.*--columns 1-5, keep it with --columns 1-6.*--labels 6"):
        summary_of(path)
    assert summary_of(path, labels="6")["procrustes_fit"] == FIT
    assert summary_of(path, columns="1-5")["procrustes_fit"] == judged(RING.positions, MEANS[MIXED])
    assert summary_of(path, columns="1-6")["procrustes_fit"] == judged(RING.positions, table)
    with pytest.raises(InputError, match="from 1 to 6"):
        summary_of(path, columns="2-7")


def test_planted_whole_coordinates_are_dimensions(tmp_path):
    grid = graphs.grid(3, 4)
    means = np.column_stack([grid.positions, np.random.default_rng(0).normal(size=(12, 3))])
    pd.DataFrame(means).to_csv(tmp_path / "m.csv")
    summary = summary_of(tmp_path / "m.csv", grid)
    assert (summary["procrustes_fit"], summary["left_out"]) == (judged(grid.positions, means), ["column 1"])


@pytest.mark.filterwarnings("ignore:.*either axis of 2")
@pytest.mark.parametrize("prompts", [1, 2])
def test_hidden_states_with_an_axis_of_prompts(tmp_path, prompts):
    torch = pytest.importorskip("torch")
    labels = torch.tensor(MIXED * 2).reshape(prompts, -1)
    states = torch.randn(*labels.shape, 5, generator=torch.manual_seed(0)).double(), torch.tensor(MEANS)[labels]
    torch.save({"hidden_states": states, "labels": labels}, tmp_path / "h.pt")
    summary = summary_of(tmp_path / "h.pt")
    assert (summary["layer"], summary["procrustes_fit"]) == (0, FIT)


def naive_share(means):
    centred = means - means.mean(axis=0)
    basis, _ = np.linalg.qr(RING.positions)
    return np.sum((basis.T @ centred) ** 2) / np.sum(centred**2)


def test_draws_are_pooled_by_their_gram_matrices_and_the_share_is_tested(tmp_path):
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(6, 3, 7, 20))
    draws[:, 1] += RING.positions @ rng.normal(size=(6, 2, 20))
    draws *= rng.uniform(1, 99, size=(6, 1, 1, 1))
    np.save(tmp_path / "all.npy", draws)
    for index, draw in enumerate(draws):
        order = rng.permutation(7)
        np.savez(tmp_path / f"{index}.npz", means=draw[:, order], labels=order)
    centred = draws[:, 1] - draws[:, 1].mean(axis=1, keepdims=True)
    joined = np.hstack([draw / np.linalg.norm(draw) for draw in centred])
    for arguments in ([tmp_path / "all.npy", "--draws"], sorted(tmp_path.glob("*.npz"))):
        result = CliRunner().invoke(app, ["score", *map(str, arguments), "--graph", "ring:7", "--json"])
        summary = json.loads(result.stdout)
        assert (summary["draws"], summary["layer"], summary["share_layer"]) == (6, 1, 1)
        assert summary["procrustes_fit"] == judged(RING.positions, joined)
        assert summary["share_by_draw"] == pytest.approx([naive_share(draw) for draw in draws[:, 1]])
        assert summary["share"] == pytest.approx(np.mean(summary["share_by_draw"]))
        assert summary["share_p_value"] == pytest.approx(1 / 360)
        assert summary["control"]["share"] > summary["chance_share"] == pytest.approx(1 / 3)
    noise = summary_of(tmp_path / "all.npy", draws=True, layer=0)
    assert noise["share_p_value"] > 0.05
    assert noise["control"]["share"] == pytest.approx(1 / 3)
    np.save(tmp_path / "flat.npy", MEANS)
    with pytest.raises(InputError, match="differ in their layers"):
        summary_of([tmp_path / "0.npz", tmp_path / "flat.npy"])


def test_the_terminal_says_what_was_read_and_how_it_was_matched(tmp_path):
    nx.write_edgelist(nx.Graph([*nx.cycle_graph(WORDS).edges, ("fig", "fig")]), tmp_path / "g.txt")
    MEANS_WRITERS["ids.csv"](MEANS, WORDS, tmp_path / "m.csv")
    arguments = ["score", str(tmp_path / "m.csv"), "--graph", str(tmp_path / "g.txt"), "--drop-self-loops"]
    text = " ".join(CliRunner().invoke(app, arguments).stdout.split())
    assert "nodes 7 edges 7" in text
    assert "rows_matched column 8 (node): by label left_out column 1, column 2 (token_id), column 9 (position)" in text
