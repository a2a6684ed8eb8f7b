"""Seeded generators, and what the engine asks of any sampler."""

import hashlib

import numpy as np
from jaxtyping import Bool, Int

from icgeom._errors import InputError
from icgeom.graphs import Graph
from icgeom.samplers import Sampler


def generator(seed: int, *purpose: object) -> np.random.Generator:
    """A stream of its own for each purpose, so that adding one thing to a config moves no other."""
    digest = hashlib.sha256("|".join(map(str, (seed, *purpose))).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def chance(sampler: Sampler, graph: Graph) -> float | None:
    """Degree over nodes, weighted by how often the sampler is at each node, if it knows."""
    if not hasattr(sampler, "visits"):
        return None
    return float(np.average(graph.degrees, weights=sampler.visits(graph)) / graph.n_nodes)


def checked_nodes(nodes: object, name: str, graph: Graph, length: int) -> Int[np.ndarray, " word"]:
    array = np.asarray(nodes)
    if array.shape != (length,) or array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= graph.n_nodes:
        raise InputError(f"The sampler {name} must give {length} node numbers from 0 to {graph.n_nodes - 1}.")
    return array.astype(np.int64)


def averaged_words(average: str, length: int) -> Bool[np.ndarray, " word"]:
    return (np.arange(length) % 2 == (average == "second")) | (average == "both")
