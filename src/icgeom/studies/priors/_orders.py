"""Rings that owe nothing to a prior's harmonics.

Every regular order of a calendar is one of its harmonics, which a smooth circle shows with no
context at all. Only an irregular order can tell a taught ring from those.
"""

from collections.abc import Sequence

import numpy as np

from icgeom import graphs
from icgeom.graphs import Graph
from icgeom.samplers import generator

_CANDIDATES = 100
# An order counts as irregular if no harmonic holds more than this share of its ring.
_MOST_IN_ONE_HARMONIC = 0.6


def harmonic_overlap(graph: Graph, prior: Sequence[int]) -> float:
    """The largest share of the graph's positions that lies in one harmonic of the prior's circle."""
    around = graph.positions[list(prior)]
    power = (np.abs(np.fft.fft(around - around.mean(axis=0), axis=0)) ** 2).sum(axis=1)
    frequency = np.abs(np.fft.fftfreq(len(prior), 1 / len(prior))).round().astype(int)
    return float(np.bincount(frequency, power).max() / power.sum())


def is_irregular(graph: Graph, prior: Sequence[int]) -> bool:
    return harmonic_overlap(graph, prior) <= _MOST_IN_ONE_HARMONIC


def irregular_rings(prior: Sequence[int], count: int, seed: int) -> list[Graph]:
    """Of seeded random rings, those least like a harmonic or each other. Tiny rings may give fewer."""
    chosen: list[Graph] = []

    def likeness(ring: Graph) -> float:
        shared = [np.sum((ring.positions.T @ other.positions) ** 2) for other in chosen]
        own = np.sum((ring.positions.T @ ring.positions) ** 2)
        return round(max([harmonic_overlap(ring, prior), *(share / own for share in shared)]), 9)

    for index in range(count):
        rng = generator(seed, "irregular", index)
        rings = [graphs.ring(len(prior), order=rng.permutation(prior).tolist()) for _ in range(_CANDIDATES)]
        best = min(rings, key=likeness)
        if is_irregular(best, prior) and likeness(best) < 1:
            chosen.append(best)
    return chosen
