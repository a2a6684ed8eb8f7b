"""What the model predicts in a condition."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from icgeom._engine.store import ConditionEntry, RunFolder, TaskEntry
from icgeom.graphs import Graph

Curves = Float[np.ndarray, "prompt scored"]

_EARLY_WORDS = 5
_LATE_SHARE = 0.2
_BINS = 24
_LEAST_IN_A_BIN = 4


@dataclass(frozen=True)
class Behaviour:
    nodes: Int[np.ndarray, "prompt word"]
    places: Int[np.ndarray, " scored"]
    accuracy: Curves
    semantic: Curves | None
    outsized: Int[np.ndarray, " layer"]
    averaged: int


def successors(prior: list[int]) -> Int[np.ndarray, " node"]:
    following = np.empty(len(prior), dtype=int)
    following[prior] = np.roll(prior, -1)
    return following


def neighbour_mass(
    probabilities: Float[np.ndarray, "*batch word node"], nodes: Int[np.ndarray, " word"], graph: Graph
) -> Float[np.ndarray, "*batch word"]:
    return (probabilities * graph.adjacency[nodes]).sum(axis=-1)


def load_behaviour(folder: RunFolder, task: TaskEntry, condition: ConditionEntry) -> Behaviour:
    places = np.arange(0, task.length, 2 if task.in_pairs else 1)  # The words whose successor follows the graph.
    nodes, accuracy, semantic, outsized, averaged = [], [], [], [], 0
    for key in condition.units:
        unit = folder.read(key, "nodes", "probabilities", "outsized", "counts")
        nodes.append(unit["nodes"])
        read, probabilities = nodes[-1][places], unit["probabilities"][places]
        accuracy.append(neighbour_mass(probabilities, read, condition.graph.built))
        if task.prior:
            semantic.append(probabilities[np.arange(len(read)), successors(task.prior)[read]])
        outsized.append(unit["outsized"][-1])
        averaged += int(unit["counts"][-1].sum())
    return Behaviour(
        np.stack(nodes),
        places,
        np.stack(accuracy),
        np.stack(semantic).astype(float) if semantic else None,
        np.sum(outsized, axis=0),
        averaged,
    )


def early(curves: Float[np.ndarray, "*batch scored"]) -> Float[np.ndarray, "*batch"]:
    return curves[..., :_EARLY_WORDS].mean(axis=-1)


def late(curves: Float[np.ndarray, "*batch scored"]) -> Float[np.ndarray, "*batch"]:
    return curves[..., -max(1, round(_LATE_SHARE * curves.shape[-1])) :].mean(axis=-1)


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
