"""Whether a task's prompts teach the whole graph. A ring whose closing edge never occurs is a line."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int

if TYPE_CHECKING:
    from icgeom.analysis.measurements import Measurements

# A walk that should take an edge this often misses it by chance in two of a billion cases.
_LEAST_EXPECTED = 20
# Activations may come with nodes in any order. They are taken for walks if this many of their steps are edges.
_LEAST_ON_EDGES = 0.9
_MOST_NAMED = 3


def _step_counts(task: "Measurements") -> Int[np.ndarray, "node next"]:
    """How often each node is followed by another, in the prompts that count as evidence."""
    n_nodes = task.graph.n_nodes
    counts = np.zeros((n_nodes, n_nodes), dtype=int)
    prompts = list(task.prompts())
    stride = 2 if task.entry.in_pairs else 1
    for index in np.concatenate(task.pool().prompts):
        nodes = prompts[index].nodes
        np.add.at(counts, (nodes[:-1:stride], nodes[1::stride]), 1)
    np.fill_diagonal(counts, 0)
    return counts


def untaught_edges(task: "Measurements") -> str | None:
    """A sentence on the edges that the prompts never take, though they should have by far. None if none."""
    weights = task.graph.weights
    steps = _step_counts(task)
    steps_on_edges = steps * (weights > 0)
    if task.entry.sampler == "activations" and steps_on_edges.sum() < _LEAST_ON_EDGES * steps.sum():
        return None

    totals = weights.sum(axis=1, keepdims=True)
    chances = weights / np.where(totals > 0, totals, 1)
    expected = steps_on_edges.sum(axis=1, keepdims=True) * chances
    # The shape has no direction, so a step either way teaches an edge.
    expected = np.triu(expected + expected.T)
    is_untaught = (steps + steps.T == 0) & (expected >= _LEAST_EXPECTED)
    edges = np.argwhere(is_untaught)
    if not len(edges):
        return None

    words = task.words()
    names = ", ".join(f"{words[one]}–{words[other]}" for one, other in edges[:_MOST_NAMED])
    if len(edges) > _MOST_NAMED:
        names += f" and {len(edges) - _MOST_NAMED:,} more"
    return (
        f"the prompts never take the edge{'s' * (len(edges) > 1)} {names}, where the graph would give about "
        f"{expected[is_untaught].sum():,.0f} steps. So they teach another graph: give that one as `graph`"
    )
