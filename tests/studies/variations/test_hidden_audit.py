"""Which models earn the claims about hidden nodes and new sentences."""

import itertools
from functools import cache

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import icgeom
from icgeom import dull, graphs, samplers
from icgeom.analysis.stage import StoredRun, analyse
from icgeom.config.loading import shipped_configs
from icgeom.studies import with_built_ins

pytestmark = pytest.mark.slow

COUNTERS = ["counter", "two_step"]
CONFIGS = shipped_configs()["hidden"].parent
RING, LETTERS = graphs.ring(9).transitions, np.eye(6)[[0, 1, 2, 3, 0, 4, 2, 5, 4]]
ROLES = np.array(list(itertools.permutations(range(6))))


@cache
def likelihoods():
    """Of each run of four words, under each assignment. Shorter runs cannot tell b from d."""
    chances = np.einsum("ia,ij,jb,jk,kc,kl,ld->abcd", *[LETTERS, RING] * 3, LETTERS, optimize=True)
    return np.log([chances[np.ix_(*[role] * 4)].ravel() + 0.001 for role in ROLES], dtype=np.float32).T


def filterer(texts, candidates):
    """It knows the ring a b c d a e c f e. Only the prompt can tell it which word is which letter."""
    words, rows = np.searchsorted(np.sort(candidates), texts) % 6, np.arange(len(texts))[:, None]
    counts = np.zeros((len(texts), 6, 6, 6, 6), np.float32)
    np.add.at(counts, (rows, *sliding_window_view(words, 4, axis=1).transpose(2, 0, 1)), texts[:, :-3] > 0)
    roles = ROLES[(counts.reshape(len(texts), -1) @ likelihoods()).argmax(axis=1)]
    belief = samplers.beliefs(RING, LETTERS, roles[rows, words[:, -24:]])[:, -1]
    chances = (belief @ RING @ LETTERS)[rows, roles[:, np.argsort(np.argsort(candidates)) % 6]]
    return np.hstack([belief, dull.vectors(texts[:, -1])[:, :16]]), chances


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr(icgeom.Results, "write_held_report", lambda results: [])


def audited(folder, out, audit=True, **options):
    options = {"length": 200, "window": 200, "contexts": [], "prompts": 5, "layers": [0]} | options
    config = {"model": {"name": str(folder)}, "figures": {"formats": []}, "tasks": {"it": options}}
    run = icgeom.run(config, out=out, audit=audit, quiet=True)
    earned = {}
    for claim in run.claims.values():
        earned[claim.kind] = [name for name, verdict in claim.audit.items() if verdict == "holds"]
    return run, earned


def test_only_a_model_that_filters_with_what_was_taught_earns_belief(tiny_folder, tmp_path):
    run, earned = audited(
        tiny_folder, tmp_path, [filterer], graph="ring:9", emissions=str(CONFIGS / "shared-words.csv")
    )
    assert (earned["belief"], earned["learns"]) == (["filterer"], ["filterer", *COUNTERS])
    stored = run.analysis.stored
    reservoir = analyse(StoredRun.open(stored.folder, stored.manifest.audit["reservoir"]), with_built_ins())
    assert reservoir.numbers["it"]["belief"]["r2"].value > 0.75, "a high R² is not enough. On Mess3 it is above 0.9"


def test_only_the_counters_earn_merges_and_travels(tiny_folder, tmp_path):
    sentences = ["I saw the {word}", "It is a {word}"]
    _, earned = audited(tiny_folder, tmp_path, graph="ring:6", emissions=2, sentences=sentences, length=300, prompts=6)
    assert [earned[kind] for kind in ("learns", "merges", "travels")] == [COUNTERS] * 3


def test_only_the_counters_learn_a_smoothed_lazy_chain(tiny_folder, tmp_path):
    chain = graphs.Graph(graphs.ring(6).weights + 2 * np.eye(6) + 0.05)
    assert audited(tiny_folder, tmp_path, graph=chain, context_alone=False)[1]["learns"] == COUNTERS
