"""Counters that also tally recent visits must not earn `reach`."""

import numpy as np
import pytest

from icgeom import geometry, graphs
from icgeom.analysis import Shares

RUNS, DRAWS, LENGTH, WIDTH = 1000, 12, 700, 24
# Each layer's strength of counting and of recency.
LAYERS = [(1, 0), (2, 1), (2, 3)]


def prompts(rng, graph, sampler, count):
    nodes, ends = rng.integers(graph.n_nodes, size=(count, LENGTH)), graph.transitions.cumsum(axis=1)
    for place in range(1, LENGTH, 1 if sampler == "walk" else 2):
        nodes[:, place] = (rng.random((count, 1)) > ends[nodes[:, place - 1], :-1]).sum(axis=1)
    return nodes


def tallied(values, size):
    offsets = size * np.arange(len(values))[:, None]
    return np.bincount((values + offsets).ravel(), minlength=size * len(values)).reshape(-1, size)


def counter_means(nodes, words, direction, sampler):
    """[draw, layer, cut, node, d], as read after the same words at two cuts."""
    n, cuts, step = words.shape[1], [], 1 if sampler == "walk" else 2
    for cut in (LENGTH - 100, LENGTH):
        pairs = tallied(nodes[:, : cut - 1 : step] * n + nodes[:, 1:cut:step], n * n).reshape(-1, n, n)
        followers = pairs / np.maximum(pairs.sum(axis=2, keepdims=True), 1) @ words
        visits = np.log1p(tallied(nodes[:, cut - 300 : cut], n))[..., None] * direction
        cuts.append([words + counting * followers + recency * visits for counting, recency in LAYERS])
    return np.transpose(cuts, (2, 1, 0, 3, 4))


def far_gains(name, sampler):
    """Each run's held-out far gain, at the layers that earlier draws chose by their gain."""
    graph, rng = graphs.parse(name), np.random.default_rng(0)
    for _ in range(RUNS // 50):
        nodes = prompts(rng, graph, sampler, 50 * DRAWS)
        words = rng.normal(size=(len(nodes), graph.n_nodes, WIDTH)) / np.sqrt(WIDTH)
        words *= rng.lognormal(0, 0.3, size=(len(nodes), graph.n_nodes, 1))
        direction = rng.normal(size=(len(nodes), 1, WIDTH)) / np.sqrt(WIDTH)
        means = [counter_means(each, words, direction, sampler) for each in (nodes, rng.permuted(nodes, axis=1))]
        near, far = (gain(*means, graph, halves=True) for gain in (geometry.share_gain, geometry.far_gain))
        for run in np.arange(len(nodes)).reshape(-1, DRAWS):
            layers = Shares(near.task[run], near.control[run], np.ones(DRAWS)).layers
            yield Shares(far.task[run], far.control[run], np.ones(DRAWS), layers).gain


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sampler"), [("line:16", "walk"), ("ring:12", "walk"), ("ring:10", "pairs")])
def test_a_counter_with_recency_rarely_has_a_far_gain_above_the_bar(name, sampler):
    """Of the walks that are judged, the one along a line of 16 moves most slowly, so recency does most there."""
    value, low, high = np.transpose(list(far_gains(name, sampler)))
    assert len(value) == RUNS
    assert np.mean(low > geometry.gain_bar(graphs.parse(name))) <= 0.05
    assert abs(value.mean()) < 0.02
    assert np.median(high - low) < 0.25, "an interval that is always wide would pass as well"
