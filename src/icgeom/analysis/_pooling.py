"""A condition's prompts, reduced to Gram matrices one file at a time.

A sample is a word draw, or a prompt where there is only one draw. Prompts of a draw pool their sums.
Draws pool their normalised Gram matrices, since each writes the graph in directions of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from icgeom._engine.store import ConditionEntry, RunFolder
from icgeom.analysis._measures import Grams, gram_of

HALVES = (0, 1)


def _means(sums: np.ndarray, counts: np.ndarray) -> Float[np.ndarray, "window layer node d_model"]:
    return sums / np.where(counts > 0, counts, np.nan)[:, None, :, None]


def _totals(folder: RunFolder, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    sums, counts = np.zeros(()), np.zeros((), dtype=int)
    for key in keys:
        unit = folder.read(key, "sums", "counts")
        sums, counts = sums + unit["sums"].astype(np.float64), counts + unit["counts"]
    return sums, counts


def pooled_means(folder: RunFolder, keys: Sequence[str]) -> Float[np.ndarray, "layer node d_model"]:
    """Word means in the last window of prompts that share a draw. A missing word's is NaN."""
    return _means(*_totals(folder, keys))[-1]


def pool_draws(grams: Float[np.ndarray, "draw ... node node"]) -> Grams:
    """The mean normalised Gram matrix of the draws that have every word, at their mean size."""
    sizes = np.trace(grams, axis1=-2, axis2=-1)[..., None, None]
    count = np.isfinite(sizes).sum(axis=0)
    with np.errstate(invalid="ignore"):
        return np.nansum(grams / sizes, axis=0) * np.nansum(sizes, axis=0) / count**2


@dataclass(frozen=True)
class Pool:
    each: Float[np.ndarray, "sample window layer node node"]
    halves: Float[np.ndarray, "2 window layer node node"]
    whole: Float[np.ndarray, "window layer node node"]
    # A sample's half without that sample. Draws need none, since they pool from `each` alone.
    half_without: Float[np.ndarray, "sample window layer node node"] | None

    @property
    def over_draws(self) -> bool:
        return self.half_without is None

    @property
    def n_samples(self) -> int:
        return len(self.each)

    def replicates(self, layers: Int[np.ndarray, " 2"], window: int = -1) -> Grams:
        """Each half at its own layer, [replicate, half, node, node]: whole, then less each sample."""
        full = np.stack([self.halves[half, window, layers[half]] for half in HALVES])
        replicates = np.repeat(full[None], 1 + self.n_samples, axis=0)
        for sample in range(self.n_samples):
            half = sample % 2
            if self.half_without is None:
                others = np.delete(self.each[half::2, window, layers[half]], sample // 2, axis=0)
                replicates[1 + sample, half] = pool_draws(others)
            else:
                replicates[1 + sample, half] = self.half_without[sample, window, layers[half]]
        return replicates


def load_pool(folder: RunFolder, condition: ConditionEntry) -> Pool:
    n_draws, units = len(condition.draws), condition.units
    if n_draws > 1:
        grams = np.stack([gram_of(_means(*_totals(folder, units[draw::n_draws]))) for draw in range(n_draws)])
        return Pool(grams, np.stack([pool_draws(grams[half::2]) for half in HALVES]), pool_draws(grams), None)

    totals = [_totals(folder, units[half::2]) for half in HALVES]
    each, without = [], []
    for index, key in enumerate(units):
        (sums, counts), (half_sums, half_counts) = _totals(folder, [key]), totals[index % 2]
        each.append(gram_of(_means(sums, counts)))
        without.append(gram_of(_means(half_sums - sums, half_counts - counts)))
    whole = gram_of(_means(totals[0][0] + totals[1][0], totals[0][1] + totals[1][1]))
    return Pool(np.stack(each), np.stack([gram_of(_means(*half)) for half in totals]), whole, np.stack(without))
