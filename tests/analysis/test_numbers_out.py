"""The table, any draw's means, the user's own measure, and the comparison of runs."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import World, taught_shape, unit_positions

import icgeom
from icgeom import geometry, graphs

OPTIONS = {"graph": "ring:6", "length": 240, "window": 120, "contexts": [120], "prompts": 5, "context_alone": False}


def recorded(info, path, points=taught_shape, **options):
    World(info, points=points).record(path, **OPTIONS | options)
    return icgeom.Results(path)


def test_the_table_has_each_samples_numbers_and_gives_the_summarys(tiny_info, tmp_path):
    results = recorded(tiny_info, tmp_path, lambda case: taught_shape(case) * (case.layer == 1) * case.end / 240)
    results.write_report()
    table, keys = results.table(), ["task", "condition", "sample", "context", "layer"]
    assert len(table) == len(table.groupby(keys)) == 2 * 5 * 2 * 3
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "samples.csv"), table, atol=1e-6, check_dtype=False)
    late = table.query("condition == 'task' and context == 240")
    assert late.query("held_out").layer.tolist() == [2, 1, 1, 1, 1]
    assert late.query("held_out").share_gain.mean() == pytest.approx(results.summary["tasks"]["it"]["share_gain"])
    assert late.query("layer == 1").procrustes_fit.min() > 0.95
    by_context = table.query("condition == 'task' and layer == 1").groupby("context").share.mean()
    # The shape's variance is 12 times the square of its size, and the words' own directions add 0.25 in each of 5.
    assert by_context.tolist() == pytest.approx([3.5 / 4.25, 12.5 / 13.25], abs=0.05)
    assert table.groupby("condition").accuracy.mean().to_dict() == pytest.approx({"task": 1, "control": 1 / 3})


def test_the_table_scores_a_sample_on_the_words_that_both_halves_of_both_conditions_have(tiny_info, tmp_path):
    results = recorded(tiny_info, tmp_path, graph="grid:3x3", window=50, contexts=[])
    task, rows = results.tasks["it"], results.table().query("condition == 'task' and held_out")
    own, control = (
        np.stack(
            [task.pool(name).totals(task.pool(name).prompts[row.sample]).means[row.layer] for row in rows.itertuples()]
        )
        for name in ("task", "control")
    )
    assert np.isnan(control).any()
    assert rows.share.values == pytest.approx(geometry.share_gain(own, control, task.graph, halves=True).task)
    assert rows.procrustes_fit.values == pytest.approx(task.main.pooled().singles.fit, nan_ok=True)


def test_means_of_any_condition_and_draw(tiny_info, tmp_path):
    results = recorded(tiny_info, tmp_path)
    own, control = (results.means("it", condition=name, draw=3) for name in ("task", "control"))
    assert own.word.values.tolist() == control.word.values.tolist() != results.means("it").word.values.tolist()
    assert (own - control).mean("layer")[:, :2].values == pytest.approx(unit_positions(graphs.ring(6)), abs=0.25)
    for arguments, message in (({"draw": 5}, "draws 0 to 4"), ({"condition": "contrl"}, "Did you mean 'control'")):
        with pytest.raises(ValueError, match=message):
            results.means("it", **arguments)


@pytest.mark.parametrize(("size", "verdict"), [(1, "holds"), (0, "fails")])
def test_the_users_measure_comes_out_both_ways(tiny_info, tmp_path, size, verdict):
    results = recorded(tiny_info, tmp_path, lambda case: size * taught_shape(case))
    found = results.measure(lambda means, graph: -geometry.dirichlet_energy(means, graph), "it")
    assert found.claim("smooth", "It is smooth", "smoothness", bar=0.25).verdict == verdict
    assert found.difference.value == pytest.approx(found.value.value - found.control.value)


def test_runs_with_other_tasks_and_formats_are_compared_and_left_alone(tiny_info, tmp_path, cli):
    def files():
        return {
            path: path.read_bytes() for name in ("a", "b", "old") for path in Path(name).rglob("*") if path.is_file()
        }

    own = [recorded(tiny_info, tmp_path / "a"), recorded(tiny_info, tmp_path / "b", graph=graphs.grid(2, 3), seed=4)]
    shutil.copytree(Path(__file__).parents[1] / "data" / "format-1-sweep" / "models" / "tiny-8950ab", "old")
    before = files()
    assert cli("report", "a", "b", "old", "--out", "c").status == 0
    assert files() == before
    expected = [results.summary["tasks"]["it"]["procrustes_fit"] for results in own]
    shutil.rmtree("a")
    rows = pd.DataFrame(icgeom.SweepResults("c").side_by_side.rows)
    assert rows[["model", "task", "seed"]].values.tolist() == [
        ["a", "it", 0],
        ["b", "it", 4],
        *[["old", "ring", 0]] * 2,
    ]
    assert np.allclose(rows.procrustes_fit[:2], expected)
    assert np.allclose(pd.read_csv("c/table.csv").procrustes_fit, rows.procrustes_fit)
    for arguments, message in (
        (["b", "old"], "--out"),
        (["b", "./b", "--out", "d"], "named twice"),
        (["b", "c", "--out", "d"], "is a sweep"),
        (["b", "a", "--out", "d"], "no finished run"),
        (["b", "old", "--out", "b"], "is not a sweep folder"),
    ):
        done = cli("report", *arguments)
        assert (done.status, message in done.err) == (2, True), done.err
    assert not Path("d").exists()
