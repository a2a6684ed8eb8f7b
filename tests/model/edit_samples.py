"""Edits of every kind, sized for the tiny models."""

import numpy as np
from tiny_models import D_MODEL

from icgeom import causal
from icgeom.model import Probe

_VECTORS = np.random.default_rng(1).standard_normal((4, D_MODEL))
PLANE = causal.Subspace.random(D_MODEL, 2, seed=0, center=_VECTORS[0])
OTHER_PLANE = causal.Subspace.random(D_MODEL, 2, seed=1)
EVERYTHING = causal.Subspace(np.eye(D_MODEL))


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
