"""What the model predicts in a condition."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.special import rel_entr

from icgeom._engine.store import ConditionEntry, RunFolder, TaskEntry
from icgeom.graphs import Graph

Curves = Float[np.ndarray, "prompt scored"]

_EARLY_WORDS = 5
_LATE_SHARE = 0.2
_BINS = 24
_LEAST_IN_A_BIN = 4


@dataclass(frozen=True)
class Behaviour:
    """After the end of a prompt that is shorter than others, its nodes are −1 and its curves NaN."""

    nodes: Int[np.ndarray, "prompt word"]
    places: Int[np.ndarray, " scored"]
    accuracy: Curves
    semantic: Curves | None
    outsized: Int[np.ndarray, " layer"]
    averaged: int
    divergence: Curves | None
    mass: Curves | None

    def prompts(self) -> Iterator[tuple[Int[np.ndarray, " word"], Int[np.ndarray, " scored"]]]:
        """Each prompt's own nodes, and the places among them that are scored."""
        for nodes, accuracy in zip(self.nodes, self.accuracy, strict=True):
            yield nodes[nodes >= 0], self.places[np.isfinite(accuracy)]


def successors(prior: list[int]) -> Int[np.ndarray, " node"]:
    following = np.empty(len(prior), dtype=int)
    following[prior] = np.roll(prior, -1)
    return following


def neighbour_mass(
    probabilities: Float[np.ndarray, "*batch word node"], nodes: Int[np.ndarray, " word"], graph: Graph
) -> Float[np.ndarray, "*batch word"]:
    return (probabilities * (graph.weights > 0)[nodes]).sum(axis=-1)


def divergence(
    truth: Float[np.ndarray, "word node"], predicted: Float[np.ndarray, "word node"] | float
) -> Float[np.ndarray, " word"]:
    """KL(truth ‖ predicted) in nats. A probability that underflowed counts as the least that float32 holds."""
    return rel_entr(truth, np.maximum(predicted, np.finfo(np.float32).tiny)).sum(axis=-1)


def bigram_counter(
    nodes: Int[np.ndarray, " word"], places: Int[np.ndarray, " scored"], n_nodes: int
) -> Float[np.ndarray, "scored node"]:
    """What followed the same word at earlier places, with one pseudo-count spread over all words."""
    counts = np.zeros((len(places), n_nodes))
    for node in np.unique(nodes[places]):
        rows = np.flatnonzero(nodes[places] == node)
        counts[rows[1:], nodes[places[rows[:-1]] + 1]] = 1
        counts[rows] = counts[rows].cumsum(axis=0)
    return (counts + 1 / n_nodes) / (counts.sum(axis=1, keepdims=True) + 1)


def _scored(task: TaskEntry, length: int) -> Int[np.ndarray, " scored"]:
    """The words whose successor follows the graph. No `between` leads on from the last one."""
    return np.arange(0, length - bool(task.between), 2 if task.in_pairs else 1)


def readings(
    folder: RunFolder, task: TaskEntry, condition: ConditionEntry
) -> Iterator[tuple[Int[np.ndarray, " word"], Int[np.ndarray, " scored"], dict[str, np.ndarray]]]:
    """Each prompt's nodes, the places that are scored, and what was stored of its predictions."""
    for key in condition.units:
        unit = folder.read(key, "nodes", "probabilities", "outsized", "counts", *["mass"] * task.whole_vocabulary)
        yield unit["nodes"], _scored(task, len(unit["nodes"])), unit


def _padded(rows: list[np.ndarray], filler: float = np.nan) -> np.ndarray:
    longest = max(map(len, rows))
    return np.stack([np.pad(row, (0, longest - len(row)), constant_values=filler) for row in rows])


def load_behaviour(folder: RunFolder, task: TaskEntry, condition: ConditionEntry) -> Behaviour:
    graph, averaged = condition.graph.built, 0
    sequences, accuracy, semantic, divergences, mass, outsized = [], [], [], [], [], []
    for nodes, places, unit in readings(folder, task, condition):
        read, probabilities = nodes[places], unit["probabilities"][places].astype(float)
        sequences.append(nodes)
        accuracy.append(neighbour_mass(probabilities, read, graph))
        if task.prior:
            semantic.append(probabilities[np.arange(len(read)), successors(task.prior)[read]])
        if condition.rule:
            divergences.append(divergence(condition.rule.next_chances(graph, nodes)[places], probabilities))
        if task.whole_vocabulary:
            mass.append(unit["mass"][places].astype(float))
        outsized.append(unit["outsized"][-1])
        averaged += int(unit["counts"][-1].sum())
    return Behaviour(
        nodes=_padded(sequences, -1),
        places=_scored(task, max(map(len, sequences))),
        accuracy=_padded(accuracy),
        semantic=_padded(semantic) if semantic else None,
        outsized=np.sum(outsized, axis=0),
        averaged=averaged,
        divergence=_padded(divergences) if divergences else None,
        mass=_padded(mass) if mass else None,
    )


def early(curves: Float[np.ndarray, "*batch scored"]) -> Float[np.ndarray, "*batch"]:
    return np.nanmean(curves[..., :_EARLY_WORDS], axis=-1)


def late_words(scored: int) -> int:
    return max(1, round(_LATE_SHARE * scored))


def late(curves: Float[np.ndarray, "*batch scored"]) -> Float[np.ndarray, "*batch"]:
    """The mean over the last fifth of each prompt's own length."""

    def of_one(curve: np.ndarray) -> float:
        known = curve[~np.isnan(curve)]
        return known[-late_words(len(known)) :].mean()

    return np.apply_along_axis(of_one, -1, curves)


def log_binned(
    places: Int[np.ndarray, " scored"], curves: Curves
) -> tuple[Float[np.ndarray, " bin"], Float[np.ndarray, "prompt bin"]]:
    """Context lengths, and each prompt's mean in bins that are even on a log axis, or wider where words are few."""
    lengths, starts = places + 1, [0]
    for start in np.searchsorted(lengths, np.geomspace(1, lengths[-1] + 1, _BINS + 1)):
        if starts[-1] + _LEAST_IN_A_BIN <= start < len(lengths):
            starts.append(start)
    members = np.split(np.arange(len(lengths)), starts[1:])
    middles = np.array([np.exp(np.log(lengths[member]).mean()) for member in members])
    return middles, np.stack([curves[:, member].mean(axis=1) for member in members], axis=1)
