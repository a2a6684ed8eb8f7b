"""What several studies share: their bars, and a few small measures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int

from icgeom import geometry
from icgeom.analysis import Claim, Curves, Estimate, Measurements, Requirement, Task
from icgeom.claims import UNIT_RANGE, Replicates
from icgeom.graphs import Graph

# A shape "appears" above this fit. Random layouts average 0.25 on a 7-ring and 0.10 on the 4×4 grid.
FIT_BAR = 0.5
# The labels of the two usual controls. A gain's is the level from which it starts.
SHUFFLED, ADDED_TO = "with shuffled words", "added to the {} with shuffled words"

_EARLY_WORDS = 5


def above(measure: str, difference: Replicates, bar: float, otherwise: str) -> Requirement:
    return Requirement(measure, Estimate.jackknife(difference), bar, otherwise)


def appears(fits: Replicates, measure: str = "fit", otherwise: str = "the picture is unlike the graph") -> Requirement:
    return Requirement(measure, Estimate.jackknife(fits, UNIT_RANGE), FIT_BAR, otherwise)


def claim_of(kind: str, text: str, rules: Sequence[Requirement], control: tuple[str, float], **fields: Any) -> Claim:
    """It reports the estimate of its first requirement. Unless `fields` say otherwise, its figure has its kind."""
    shown = rules[0].measure, rules[0].estimate, *control
    return Claim(kind, text, fields.pop("figure", kind), *shown, tuple(rules), **fields)


def mean_replicates(values: Float[np.ndarray, "sample ..."]) -> Float[np.ndarray, "replicate ..."]:
    total, count = values.sum(axis=0, keepdims=True), len(values)
    return np.concatenate([total / count, (total - values) / (count - 1) if count > 1 else total * np.nan])


def early(curves: Curves) -> Float[np.ndarray, " prompt"]:
    return np.nanmean(curves[:, :_EARLY_WORDS], axis=-1)


def with_loops(graph: Graph) -> Float[np.ndarray, "node node"]:
    return graph.weights + np.diag(graph.loops)


def is_complete(graph: Graph) -> bool:
    return bool(graph.degrees.min() == graph.n_nodes - 1)


def shares_words(task: Measurements | Task) -> str | None:
    """Like `has_no_shape`, a reason to leave a study out."""
    is_so = task.emissions is not None and np.count_nonzero(task.emissions) > task.n_words
    return "several nodes can give the same word, so a word by itself has no node" if is_so else None


def has_no_shape(task: Measurements) -> str | None:
    is_so = task.emissions is not None and geometry.chance_share(task.graph) >= 1
    return "any arrangement of the nodes would have this graph's shape" if is_so else None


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


@dataclass(frozen=True)
class Altered:
    """A base for a sampler that is the task's own with something changed."""

    sampler: Any
    change: ClassVar[str]

    @property
    def name(self) -> str:
        return f"{getattr(self.sampler, 'name', type(self.sampler).__name__)} with {self.change}"

    @property
    def in_pairs(self) -> bool:
        return getattr(self.sampler, "in_pairs", False)
