"""The orders that are taught on words with a prior: how they are chosen, and what they are called.

Every regular order of a calendar is one of its harmonics, which a smooth circle shows with no context at all. Only an
irregular order can tell a taught ring from those.
"""

import os
from collections.abc import Sequence

import numpy as np

from icgeom import graphs
from icgeom.analysis import Measurements, Task
from icgeom.graphs import Graph
from icgeom.samplers import generator
from icgeom.studies.common import with_loops

# Each irregular ring is the best of this many random ones.
_CANDIDATES = 100
# An order counts as irregular if no harmonic holds more than this share of its ring.
_MOST_IN_ONE_HARMONIC = 0.6


# Choosing orders to teach


def other_order(task: Task, spec: str) -> Graph:
    """A graph of `other_orders`, read as the task's own would be. `Task.variant` then places it by its nodes' names."""
    is_file = os.path.isfile(os.path.expanduser(spec))
    reading = task.options.graph_reading if is_file else {}
    graph = graphs.parse(spec, **reading)

    words = task.conditions["task"].words
    was_reordered = words == task.graph.labels
    names_a_word = set(graph.labels or ()) & set(words or ())
    if was_reordered and not names_a_word and graph.n_nodes == len(task.pool):
        # The task's file has put the words in an order of its own. Numbered nodes count them as they were given.
        return Graph(with_loops(graph), graph.positions, graph.name, task.pool, graph.directed)
    return graph


def harmonic_overlap(graph: Graph, prior: Sequence[int]) -> float:
    """The largest share of the graph's positions that lies in one harmonic of the prior's circle."""
    round_the_prior = graph.positions[list(prior)]
    centred = round_the_prior - round_the_prior.mean(axis=0)
    power = (np.abs(np.fft.fft(centred, axis=0)) ** 2).sum(axis=1)
    frequencies = np.fft.fftfreq(len(prior), 1 / len(prior))
    harmonics = np.abs(frequencies).round().astype(int)
    return float(np.bincount(harmonics, weights=power).max() / power.sum())


def is_irregular(graph: Graph, prior: Sequence[int]) -> bool:
    """Whether the graph is unlike every harmonic of the prior, so that only teaching could draw it."""
    return harmonic_overlap(graph, prior) <= _MOST_IN_ONE_HARMONIC


def irregular_rings(prior: Sequence[int], count: int, seed: int) -> list[Graph]:
    """Of seeded random rings, those least like a harmonic or each other. Tiny rings may give fewer than `count`."""
    chosen: list[Graph] = []
    for index in range(count):
        rng = generator(seed, "irregular", index)
        candidates = [graphs.ring(len(prior), order=rng.permutation(prior).tolist()) for _ in range(_CANDIDATES)]
        best = min(candidates, key=lambda ring: _likeness(ring, prior, chosen))
        is_new = _likeness(best, prior, chosen) < 1
        if is_irregular(best, prior) and is_new:
            chosen.append(best)
    return chosen


def _likeness(ring: Graph, prior: Sequence[int], others: Sequence[Graph]) -> float:
    """The ring's largest overlap with a harmonic or one of `others`. It is rounded, so that last bits do not decide."""
    with_itself = np.sum((ring.positions.T @ ring.positions) ** 2)
    overlaps = [harmonic_overlap(ring, prior)]
    for other in others:
        with_other = np.sum((ring.positions.T @ other.positions) ** 2)
        overlaps.append(with_other / with_itself)
    return round(max(overlaps), 9)


# The orders that were recorded


def taught_orders(task: Measurements) -> list[str]:
    """The conditions that each teach one fixed order, the task's own among them."""
    return [name for name, condition in task.conditions.items() if condition.role in ("task", "order")]


def irregular_orders(task: Measurements) -> list[str]:
    """Those of `taught_orders` that are no harmonic of the prior."""
    prior = task.entry.prior
    if not prior:
        return []
    return [name for name in taught_orders(task) if is_irregular(task[name].graph, prior)]


def order_label(task: Measurements, condition: str) -> str:
    """What a figure calls the order that `condition` teaches. A "+3 ring" goes round the prior in threes."""
    order = task[condition]
    if order.label:
        return order.label

    prior = task.entry.prior or []
    places = np.argsort(prior)[order.graph.edges]
    gaps = np.abs(places[:, 0] - places[:, 1])
    steps = np.unique(np.minimum(gaps, len(prior) - gaps))
    is_ring = (order.graph.degrees == 2).all()
    if is_ring and len(steps) == 1:
        return f"+{steps[0]} ring"
    return "the task's order" if condition == "task" else condition.replace("order", "other order ")
