from dataclasses import replace

import numpy as np
import pytest
from synthetic import World, resolved, unit_positions

from icgeom import graphs
from icgeom.studies.variations import switch
from icgeom.studies.variations.switch import placed

AT = 300


@pytest.mark.parametrize("sampler", ["walk", "pairs"])
def test_after_the_switch_each_prompt_follows_a_placement_of_its_own(tiny_info, sampler):
    task = resolved(tiny_info, switch={"at": 100, "graph": "ring:16"}, length=200, prompts=3, sampler=sampler)
    condition, stride = task.conditions["switch"], 1 + (sampler == "pairs")
    assert len({tuple(places) for places in condition.sampler.places}) == 3
    for index, places in enumerate(condition.sampler.places):
        before, after = np.split(task.prompt(condition, index).nodes, 2)
        assert task.graph.adjacency[before[:-1:stride], before[1::stride]].all()
        on_ring = np.array(places)[after]
        assert set((on_ring[1::stride] - on_ring[:-1:stride]) % 16) == {1, 15}
        assert placed(graphs.ring(16), places).adjacency[after[:-1:stride], after[1::stride]].all()


class Lagging(World):
    """Its predictions go over to the new graph `lags[0]` words after the switch, and its means after `lags[1]`."""

    lags = (0, 0)

    def reading(self, unit, case, rng):
        stored, condition = super().reading(unit, case, rng), self.task.conditions["switch"]
        if case.condition != "switch":
            return stored
        index = next(i for i in range(8) if np.array_equal(self.task.prompt(condition, i).nodes, unit.nodes))
        both = [case.graph, placed(condition.sampler.second, condition.sampler.places[index])]
        is_new = [np.arange(len(unit.nodes)) >= AT + lag for lag in self.lags]
        old, new = (graph.transitions[unit.nodes] for graph in both)
        stored["probabilities"][:] = np.where(is_new[0][:, None], new, old)
        stored["crossed_probabilities"][:] = both[int(is_new[0][-1])].transitions
        old, new = (self.means(replace(case, graph=graph)) for graph in both)
        for window, (start, end) in enumerate(condition.windows):
            change = is_new[1][start:end].mean() * (new - old)
            stored["sums"][window] += change * stored["counts"].values[window][:, None, :, None]
        return stored


@pytest.mark.parametrize(("lags", "verdict"), [((60, 150), "holds"), ((1000, 1000), "fails")])
def test_the_crossings_are_found_where_they_were_planted(tiny_info, tmp_path, lags, verdict):
    world = Lagging(tiny_info, points=lambda case: unit_positions(case.graph) * (not case.shuffled))
    world.lags = lags
    options = {"graph": "grid:3x3", "length": 720, "window": 120, "contexts": []}
    task = world.record(tmp_path, switch={"at": AT}, **options).tasks["it"]
    found = switch.numbers(task)["switch"]
    crossings = [found[name]["crosses_after"] for name in ("accuracy", "share")]
    assert [claim.verdict for claim in switch.claims(task)] == [verdict]
    assert found["accuracy"]["before"]["new"].value == 0 < found["accuracy"]["before"]["old"].value
    lines = {trace["name"]: trace["y"] for trace in switch.switch_chart(task).spec["data"][::-1]}
    assert lines["new graph"][-1] == pytest.approx(found["accuracy"]["end"]["new"].value, abs=0.1)
    if verdict == "holds":
        assert [each.value for each in crossings] == pytest.approx(lags, abs=12)
    else:
        assert crossings == [None, None]
        assert "is not shown to overtake" in next(switch.findings(task))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"switch": {"at": 600}}, "switch at 600 of 200 words"),
        ({"switch": {"graph": "ring:10"}}, "from 16 nodes to the 10"),
        ({"switch": {"at": 101}, "sampler": "pairs"}, "must be even"),
        ({"switch": {"graph": "line:16"}, "sampler": "non-backtracking"}, "dead end"),
    ],
)
def test_a_switch_that_cannot_be_made_is_refused(tiny_info, options, message):
    with pytest.raises(ValueError, match=message):
        resolved(tiny_info, length=200, **options)
