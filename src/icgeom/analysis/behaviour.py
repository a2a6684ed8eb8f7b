"""What the model predicts in a condition."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.special import rel_entr

from icgeom.analysis.prompts import RecordedPrompt
from icgeom.graphs import Graph
from icgeom.store import TaskEntry

Curves = Float[np.ndarray, "prompt scored"]

_BINS = 24
_LEAST_IN_A_BIN = 4


@dataclass(frozen=True)
class Behaviour:
    """After the end of a prompt that is shorter than others, its nodes are −1 and its curves NaN."""

    nodes: Int[np.ndarray, "prompt word"]
    places: Int[np.ndarray, " scored"]
    n_scored: list[int]
    accuracy: Curves
    semantic: Curves | None = None
    divergence: Curves | None = None
    mass: Curves | None = None

    def prompts(self) -> Iterator[tuple[Int[np.ndarray, " word"], Int[np.ndarray, " scored"]]]:
        """Each prompt's own nodes, and the places among them that are scored."""
        for nodes, count in zip(self.nodes, self.n_scored, strict=True):
            yield nodes[nodes >= 0], self.places[:count]


def _padded(rows: list[np.ndarray], filler: float = np.nan) -> np.ndarray:
    longest = max(map(len, rows))
    return np.stack([np.pad(row, (0, longest - len(row)), constant_values=filler) for row in rows])


def behaviour_of(prompts: Iterable[RecordedPrompt], task: TaskEntry, graph: Graph) -> Behaviour:
    sequences, scored, curves = [], [], defaultdict(list)
    valid = task.valid_words(graph)
    for prompt in prompts:
        read, probabilities = prompt.nodes[prompt.scored], prompt.probabilities
        sequences.append(prompt.nodes)
        scored.append(prompt.scored)
        curves["accuracy"].append((probabilities * valid[read]).sum(axis=-1))
        if task.prior:
            following = np.roll(task.prior, -1)[np.argsort(task.prior)]
            curves["semantic"].append(probabilities[np.arange(len(read)), following[read]])
        if (truth := prompt.chances) is not None:
            # A probability that underflowed counts as the least that float32 holds.
            curves["divergence"].append(rel_entr(truth, probabilities.clip(np.finfo(np.float32).tiny)).sum(axis=-1))
        if task.whole_vocabulary:
            curves["mass"].append(prompt._read("mass")[prompt.scored].astype(float))
    padded = {name: _padded(rows) for name, rows in curves.items()}
    return Behaviour(_padded(sequences, -1), max(scored, key=len), list(map(len, scored)), **padded)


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
