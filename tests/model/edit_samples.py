"""Edits of every kind, sized for the tiny models."""

import numpy as np
from tiny_models import D_MODEL, N_LAYERS

from icgeom import causal
from icgeom.model import Cut, Probe

_VECTORS = np.random.default_rng(1).standard_normal((4, D_MODEL))
PLANE = causal.Subspace.random(D_MODEL, 2, seed=0, center=_VECTORS[0])
OTHER_PLANE = causal.Subspace.random(D_MODEL, 2, seed=1)
EVERYTHING = causal.Subspace(np.eye(D_MODEL))
WORDS = [(5,), (6,), (7, 8)]
STEP = np.random.default_rng(2).standard_normal(D_MODEL)


def edit_lists(at):
    a, b, c = _VECTORS[1:]
    return [
        [],
        [causal.swap(PLANE, a, b, layers=0, at=at)],
        [causal.swap(OTHER_PLANE, c, a, layers=0, at=at, strength=2.0)],
        [causal.interchange(EVERYTHING, c, layers=1, at=at, strength=0.5)],
        [causal.ablate(PLANE, layers=range(3), at=at)],
        [causal.keep_only(PLANE, layers=2, at=at)],
        [causal.placebo(causal.ablate(PLANE, layers=1, at=at), OTHER_PLANE)],
        # These two do not commute, so the order in each list matters.
        [causal.rotate(PLANE, 1.0, layers=1, at=at), causal.shift(a, layers=1, at=at)],
        [causal.shift(a, layers=1, at=at), causal.rotate(PLANE, 1.0, layers=1, at=at)],
    ]


def mixed_probes():
    """Repeated and multi-token probes, with edits at the probe, at all positions, and both."""
    local, everywhere = edit_lists("probe"), edit_lists("all")
    probes = [Probe(ids, edits) for edits in local for ids in ([5], [9, 2, 7])]
    probes += [Probe(ids, everywhere[4]) for ids in ([5], [8, 1])]
    probes += [Probe([6, 4], [*everywhere[6], *local[7]]), Probe([6, 4], [*local[7], *everywhere[6]])]
    return probes


def crossed(at):
    return Cut(at, [Probe(a + b) for a in WORDS for b in WORDS], labels=[0, 1, 2] * 3)


def transplants(at, site="resid_post"):
    edits = [
        [],
        *([causal.shift(size * STEP, layers=layer, site=site)] for layer in range(N_LAYERS) for size in (1, 2)),
    ]
    probes = [Probe((9, *word), each) for word in WORDS[1:] for each in edits]
    return Cut(at, probes, labels=range(len(probes)))
