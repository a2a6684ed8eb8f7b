"""Every route to a number gives the same one."""

import numpy as np
import pytest
from synthetic import WIDTH, World, taught_shape

import icgeom
from icgeom import geometry, graphs, samplers


class Lazy:
    def conditions(self, task):
        lazy = task.variant("lazy", sampler=samplers.Walk(stay=0.3))
        return lazy | task.variant("bare", sampler=samplers.Walk(stay=0.1), controlled=False)


def random_world(info, rng):
    """Each condition's shape is strongest at a layer of its own."""
    strengths = {name: rng.random(3) for name in ("task", "lazy", "bare")}
    return World(info, points=lambda case: taught_shape(case) * strengths.get(case.condition, [0] * 3)[case.layer])


def assert_routes_agree(results, name, conditions):
    task, table = results.tasks[name], results.table().query("task == @name and held_out")
    for condition in conditions:
        shares, rows = task.shares(condition), table.query("condition == @condition and context == context.max()")
        for found in (task.compare(geometry.share, condition), results.measure(geometry.share, name, condition)):
            np.testing.assert_equal(
                (found.value, found.control, found.difference), (shares.task, shares.control, shares.gain)
            )
        rows = rows.dropna(subset="share_gain")
        assert [rows.share.mean(), rows.share_gain.mean()] == pytest.approx([shares.task.value, shares.gain.value])
    assert results.summary["tasks"][name]["share_gain"] == task.shares(task.judged).gain.value


@pytest.mark.parametrize("seed", range(3))
def test_every_route_to_a_share_or_gain_gives_the_same_number(tiny_info, tmp_path, seed):
    options = {"graph": "grid:3x3", "window": 70, "length": 140, "contexts": [], "prompts": 6, "context_alone": False}
    random_world(tiny_info, np.random.default_rng(seed)).record(tmp_path, seed, [Lazy()], **options)
    results = icgeom.Results(tmp_path)
    task = results.tasks["it"]
    assert task.shares().kept.min() < 1
    assert_routes_agree(results, "it", ["task", "lazy", "bare"])
    cost = task.shares("task", against="bare")
    assert task.compare(geometry.share, "task", against="bare").difference == cost.gain
    assert task.shares("bare", against="task").gain.value == pytest.approx(-cost.gain.value)
    for condition in task.conditions:
        assert task[condition].held_out_layers().tolist() == cost.layers.tolist() == task.shares().layers.tolist()


@pytest.mark.parametrize("folder", ["format-1-run", "format-2-run"])
def test_the_routes_agree_in_released_folders(folder, reported):
    results = reported(folder)
    assert_routes_agree(results, "days", {"task", results.tasks["days"].judged})


def test_a_study_may_ask_for_layers_of_its_own(tiny_info, tmp_path):
    best = {"task": 1, "lazy": 0}
    world = World(tiny_info, points=lambda case: taught_shape(case) * (case.layer == best.get(case.condition)))
    task = world.record(tmp_path, studies=[Lazy()], graph="ring:6", prompts=4, context_alone=False).tasks["it"]
    assert task.shares("lazy").layers.tolist() == [2, 1, 1, 1]
    assert task.shares("lazy", layers="own").layers.tolist() == [2, 0, 0, 0]
    assert task.compare(geometry.share, "lazy", layers=0).difference.low > 0.3 > task.shares("lazy").gain.high
    energies = [task.compare(geometry.dirichlet_energy, "lazy", layers=each).value.value for each in (None, [0] * 4)]
    assert energies[1] < 0.6 < energies[0]
    for layers in (3, [0, 1], "best", 0.5):
        with pytest.raises(ValueError, match="`layers` takes"):
            task.shares(layers=layers)


@pytest.mark.parametrize("seed", range(3))
def test_copying_a_sample_changes_no_verdict(tiny_info, tmp_path, seed):
    rng, words = np.random.default_rng(seed), ["apple", "bird", "car", "egg", "house"]
    walks = [np.take(words, samplers.Walk().sample(graphs.ring(5), 120, rng)).tolist() for _ in range(4 + seed)]
    world, options = random_world(tiny_info, rng), {"graph": "ring:5", "words": words, "length": 120, "window": 60}

    def judged(sequences):
        run = world.record(tmp_path, **options, contexts=[60], sequences=sequences, prompts=len(sequences))
        return [(claim.verdict, claim.reason, claim.n_samples, str(claim.value)) for claim in run.claims]

    assert judged(walks) == judged(walks + [walks[each] for each in rng.integers(len(walks), size=6)])


def test_a_pools_totals_are_in_the_models_own_coordinates(tiny_info, tmp_path):
    task = World(tiny_info, noise=0).record(tmp_path, graph="ring:4", prompts=2, context_alone=False).tasks["it"]
    assert task.main.pooled().fit.value > 0  # This narrows the totals, and keeps them.
    means = task.pool().totals([0]).means
    assert means.shape == (3, 2, 4, WIDTH)
    assert means[0, 0, :, -4:] == pytest.approx(0.5 * np.eye(4))
