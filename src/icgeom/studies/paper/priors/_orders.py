"""Further orders to teach: the user's own, and rings that owe nothing to a prior's harmonics.

Every regular order of a calendar is one of its harmonics, which a smooth circle shows with no
context at all. Only an irregular order can tell a taught ring from those.
"""

import os
from collections.abc import Sequence

import numpy as np

from icgeom import graphs
from icgeom.analysis import Task
from icgeom.graphs import Graph
from icgeom.samplers import generator
from icgeom.studies.common import with_loops

_CANDIDATES = 100
# An order counts as irregular if no harmonic holds more than this share of its ring.
_MOST_IN_ONE_HARMONIC = 0.6


def other_order(task: Task, spec: str) -> Graph:
    """A graph of `other_orders`, read as the task's own would be. `Task.variant` then places it by its nodes' names."""
    is_file = os.path.isfile(os.path.expanduser(spec))
    graph = graphs.parse(spec, **(task.options.graph_reading if is_file else {}))
    words = task.conditions["task"].words
    was_reordered = words == task.graph.labels
    names_a_word = set(graph.labels or ()) & set(words or ())
    if was_reordered and not names_a_word and graph.n_nodes == len(task.pool):
        # The task's file has put the words in an order of its own. Numbered nodes count them as they were given.
        return Graph(with_loops(graph), graph.positions, graph.name, task.pool, graph.directed)
    return graph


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
