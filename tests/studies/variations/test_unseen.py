import networkx as nx
import numpy as np
import pytest
from synthetic import World, no_learner, resolved

from icgeom import graphs
from icgeom.studies.variations import unseen

GRID = graphs.grid(4, 4)


@pytest.mark.parametrize("sampler", ["walk", "pairs", "non-backtracking"])
def test_each_prompt_shows_all_edges_but_its_own_hidden_ones(tiny_info, sampler):
    task, stride = resolved(tiny_info, hidden_edges=4, prompts=3, sampler=sampler), 1 + (sampler == "pairs")
    condition = task.conditions["hidden"]
    assert len({frozenset(each) for each in condition.sampler.hidden}) == 3
    for index, hidden in enumerate(condition.sampler.hidden):
        nodes = task.prompt(condition, index).nodes
        seen, whole = nx.Graph(zip(nodes[:-1:stride], nodes[1::stride], strict=True)), nx.Graph(GRID.edges.tolist())
        assert nx.is_connected(seen)
        assert set(map(frozenset, nx.symmetric_difference(seen, whole).edges)) == set(map(frozenset, hidden))
        assert len(hidden) == 4
        for start, end, alike in unseen.matched_steps(GRID, hidden):
            hops = nx.shortest_path_length(seen, start)
            others = nx.non_neighbors(whole, start)
            assert set(alike) == {n for n in others if (hops[n], seen.degree[n]) == (hops[end], seen.degree[end])}


def diffusing(boost):
    """Spreads probability along the pairs of the prompt, with noise, and multiplies that of every true neighbour."""

    def predict(case, nodes):
        counts = np.full((16, 16), 1e-9)
        np.add.at(counts, (nodes[:-1], nodes[1:]), 1)
        step = counts / counts.sum(axis=1, keepdims=True)
        table = step @ np.linalg.inv(np.eye(16) - 0.5 * step) * boost**GRID.adjacency
        rng = np.random.default_rng(nodes.sum())
        table *= rng.lognormal(0, 0.02, table.shape) * rng.lognormal(0, 1, 16)  # Some words are liked far more.
        return no_learner(case, nodes) if case.shuffled else (table / table.sum(axis=1, keepdims=True))[nodes]

    return predict


@pytest.mark.parametrize(
    ("predict", "excess", "verdict"),
    [(diffusing(2), np.log(2), "holds"), (diffusing(1), 0, "fails"), (no_learner, 0, "fails")],
)
def test_only_an_advantage_beyond_diffusion_counts(tiny_info, tmp_path, predict, excess, verdict):
    options = {"hidden_edges": 3, "length": 600, "contexts": [], "layers": [0], "context_alone": False}
    task = World(tiny_info, predict=predict).record(tmp_path, **options).tasks["it"]
    found = unseen.numbers(task)["unseen_edges"]
    assert found["excess"].value == pytest.approx(excess, abs=0.05)
    assert found["control_advantage"].value == pytest.approx(0, abs=1e-6)
    assert [claim.verdict for claim in unseen.claims(task)] == [verdict]
    drawn = [trace["y"][0] for trace in unseen.unseen_chart(task).spec["data"][-4:]]
    assert drawn == pytest.approx([each.value for each in found.values()], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_edges": 10}, "can lose 9 of its edges"),
        ({"graph": "ring:10"}, "no non-neighbour .* matches"),
        ({"hidden_edges": 9, "sampler": "non-backtracking"}, "can still be sampled"),
        ({"teleport": 0.1}, "could show a hidden edge"),
    ],
)
def test_what_cannot_be_hidden_is_refused(tiny_info, options, message):
    with pytest.raises(ValueError, match=message):
        resolved(tiny_info, **{"hidden_edges": 1} | options)
