"""No number or verdict is given that the prompts, or the halves of their windows, cannot support."""

import re

import numpy as np
import pytest
from synthetic import Case, World, dull_run

import icgeom
from icgeom import dull, geometry, graphs, samplers
from icgeom.model import Recording

WORDS = ["cat", "sun", "box", "egg", "car", "rock", "milk", "bird", "sand", "code"]
ON_THE_SHAPE = ("structure", "shape", "depth", "context", "beyond_mixing", "reach", "travels")
SENTENCES = ["I saw a {word}", "Look, my {word}"]


class WorldOfSentences(World):
    """It answers each of a request's sentences, with noise of its own."""

    def run(self, jobs):
        for job in jobs:
            if "sentences" not in job.label:
                yield from super().run([job])
                continue
            unit = job.make()
            case = Case("task", self.task.graph, shuffled="control" in job.label)
            rng = np.random.default_rng(int(job.key, 16))
            cuts = tuple(self.sentences(unit.request, case, rng) for _ in unit.request.cuts)
            yield job, unit.labelled(Recording(*[np.empty(0)] * 4, cuts=cuts))


def walks(graph, length=400):
    return [samplers.Walk().sample(graph, length, np.random.default_rng(seed)) for seed in range(6)]


def read_as_a_ring(info, folder, taught):
    sequences = [[WORDS[node] for node in walk] for walk in walks(taught)]
    options = {"graph": "ring:10", "words": WORDS, "sequences": sequences, "prompts": 6, "sentences": SENTENCES}
    return WorldOfSentences(info).record(folder, **options)


def test_walks_on_a_line_say_nothing_of_a_ring(tiny_info, tmp_path):
    run = read_as_a_ring(tiny_info, tmp_path, graphs.line(10))
    claims = {claim.kind: claim for claim in run.claims}
    own = run.tasks["it"].compare(geometry.procrustes_fit).claim("own", "It is a ring", "fit")
    for claim in (*(claims[kind] for kind in ON_THE_SHAPE), own):
        assert claim.verdict == "inconclusive", claim.id
        assert "never take the edge cat–code" in claim.reason, claim.id
    assert any("never take the edge cat–code" in warning for warning in run.warnings)


def test_walks_one_way_round_a_ring_teach_all_of_it(tiny_info, tmp_path):
    one_way = graphs.Graph(np.roll(np.eye(10), 1, axis=1), directed=True)
    claims = {claim.kind: claim for claim in read_as_a_ring(tiny_info, tmp_path, one_way).claims}
    assert claims["structure"].verdict == "holds"
    assert claims["travels"].obstacle is None


@pytest.mark.parametrize(
    ("orders", "verdict"),
    [
        pytest.param(walks(graphs.line(10)), "inconclusive", id="line"),
        pytest.param(walks(graphs.ring(10)), "holds", id="ring"),
        pytest.param([np.tile([0, 1, 2, 3, 4, 9, 8, 7, 6, 5], 30 + extra) for extra in range(6)], "holds", id="list"),
    ],
)
def test_activations_of_walks_must_take_every_edge_too(orders, verdict, tmp_path):
    ring = graphs.ring(10)
    task = [((np.eye(10) + ring.adjacency)[None, nodes], nodes) for nodes in orders]
    control = [(np.eye(10)[None, nodes], nodes) for nodes in orders]
    results = icgeom.from_activations(ring, task, control, out=tmp_path / "out")
    assert results.claims["structure.task"].verdict == verdict


def test_halves_that_barely_agree_give_no_share_in_any_study(tiny_info, tmp_path):
    """Each half is mostly noise of its own, and correlates with the other at about 0.1."""
    world = WorldOfSentences(tiny_info, points=lambda case: np.zeros((12, 1)), identity=1, noise=0.55)
    run = world.record(tmp_path, graph="ring:12", sampler="pairs", switch={}, sentences=SENTENCES, prompts=6)
    found = run.summary["tasks"]["it"]
    assert found["share"] is None
    assert found["travels"]["share"] is None
    assert found["switch"]["share"]["end"]["old"] is found["switch"]["share"]["end"]["new"] is None
    travels = next(claim for claim in run.claims if claim.kind == "travels")
    assert "barely agree" in travels.reason


def test_drift_with_position_draws_no_shape_in_the_figure_of_growth(tiny_info, tmp_path):
    dull_run(dull.blind, tiny_info, tmp_path, graph="ring:10", length=200, contexts=[], prompts=16, context_alone=False)
    figure = icgeom.Results(tmp_path).figure("it_growth")
    fits = [float(fit) for note in figure.layout.annotations for fit in re.findall(r"fit (\d\.\d\d)", note.text)]
    assert len(fits) == 3
    assert max(fits) < 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"graph": "grid:4x4", "length": 30, "window": 30, "sentences": SENTENCES, "switch": {}},
        {"graph": "ring:7:3", "words": "weekdays", "sampler": "pairs", "length": 40, "window": 2},
    ],
)
def test_what_is_undefined_is_never_printed_as_nan_or_none(tiny_info, tmp_path, options):
    dull_run(dull.counter, tiny_info, tmp_path, contexts=[], prompts=2, **options)
    icgeom.Results(tmp_path).write_report()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    in_figures = re.findall(r'"text":"([^"]*)"', "".join(re.findall(r'(?s)"application/json">(.*?)</script>', page)))
    text = re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", page) + " ".join(in_figures)
    assert re.findall(r".{0,60}\b(?:nan|None|inf)\b.{0,20}", text) == []
