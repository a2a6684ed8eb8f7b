"""A condition's samples, pooled into Gram matrices.

A sample is a word draw, or a prompt where there is only one draw. Every rule of pooling is a sum over samples. So
only one sample of a large graph is in memory at a time, and leaving one out is a subtraction.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Final, Literal, NamedTuple

import numpy as np
from einops import rearrange
from jaxtyping import Float, Int

from icgeom._engine.store import ConditionEntry, RunFolder
from icgeom.analysis._measures import AT_ONCE, Grams, gram_of
from icgeom.geometry._halves import as_halves
from icgeom.geometry._pooling import _mean_gram, _pairs, _squared_distances

# In place of a window: the crossed probes, whose two cuts serve as halves.
CROSSED: Final = "crossed"
Window = int | Literal["crossed"]
Layers = Int[np.ndarray, " sample"]
Parts = tuple[np.ndarray, ...]

# Below this correlation of two halves' means, their common variance is too small to divide by.
LEAST_AGREEMENT = 0.25


class Totals(NamedTuple):
    """One window's sums and counts. A folder of format 1 has a single "half", which is the whole window."""

    sums: Float[np.ndarray, "layer half node d_model"]
    counts: Int[np.ndarray, "half node"]

    @property
    def means(self) -> Float[np.ndarray, "layer half node d_model"]:
        """A missing word's is NaN."""
        return self.sums / np.where(self.counts > 0, self.counts, np.nan)[..., None]

    @property
    def whole(self) -> "Totals":
        return Totals(self.sums.sum(axis=1, keepdims=True), self.counts.sum(axis=0, keepdims=True))

    @property
    def points(self) -> tuple[np.ndarray, bool]:
        """The means as `geometry` takes them, and its `halves`. Halves that barely agree are given no variance."""
        means, kept = self.means, self.counts.all(axis=0)
        if len(self.counts) == 1:
            return means[:, 0], False
        centred = means[:, :, kept]
        centred -= centred.sum(axis=2, keepdims=True) / max(1, kept.sum())
        (first, common), (_, second) = np.einsum("lhnd,lgnd->hgl", centred, centred)
        means[common < LEAST_AGREEMENT * np.sqrt(first * second)] *= 0
        return means, True


def _added(one: Parts, other: Parts) -> Parts:
    return tuple(map(np.add, one, other))


def stored_totals(folder: RunFolder, keys: Sequence[str], window: Window = -1, layers: slice = slice(None)) -> Totals:
    """Of prompts that share a draw."""

    def of_one(key: str) -> Parts:
        if window == CROSSED:
            sums = folder.read(key, CROSSED, at={CROSSED: np.s_[:, layers]})[CROSSED]
            counts = np.ones((2, sums.shape[-2]), dtype=int)
        else:
            where = {"sums": np.s_[window, ..., layers, :, :], "counts": window}
            sums, counts = folder.read(key, *where, at=where).values()
        return sums.reshape(-1, *sums.shape[-3:]).swapaxes(0, 1).astype(np.float64, order="C"), np.atleast_2d(counts)

    return Totals(*reduce(_added, map(of_one, keys)))


def narrowed(totals: Totals) -> Totals:
    """The means moved and turned into as many dimensions as there are of them, with every distance kept."""
    counts, origins = totals.counts[..., None], totals.counts.argmax(axis=1)
    rows = totals.sums / np.maximum(counts, 1)
    starts = rows[:, range(len(origins)), origins]
    # Each half is measured from one of its own means, so that no large offset enters the products.
    rows -= starts[:, :, None]
    rows[:, totals.counts == 0] = 0
    rows[:, -1, origins[-1]] = starts[:, -1] - starts[:, 0]  # That row is zero, so it can carry the halves' offset.
    flat = rearrange(rows, "layer half node d -> layer (half node) d")
    gram = flat @ flat.mT
    values, vectors = np.linalg.eigh(gram)
    is_moved = np.diagonal(gram, axis1=1, axis2=2)[..., None] > 0  # Equal means stay exactly equal.
    points = np.reshape(vectors * np.sqrt(values.clip(0))[:, None] * is_moved, (*rows.shape[:3], -1))
    offset = points[:, -1, origins[-1]].copy()
    points[:, -1] += offset[:, None]
    points[:, -1, origins[-1]] = offset
    return Totals(points * counts, totals.counts)


def pooled_means(folder: RunFolder, keys: Sequence[str]) -> Float[np.ndarray, "layer node d_model"]:
    """Word means in the last window of prompts that share a draw. A missing word's is NaN."""
    return stored_totals(folder, keys).whole.means[:, 0]


@dataclass(frozen=True)
class Rule:
    """What a sample adds to the pool, and the Gram matrices [layer, node, node] that a sum of such parts gives."""

    parts: Callable[[Totals], Parts]
    gram: Callable[..., Grams]
    # Samples are dealt in turn to this many groups, which are scored apart.
    groups: int = 1


def _distance_parts(totals: Totals) -> Parts:
    points = as_halves(*totals.points)
    squared, size = _squared_distances(points), points.trace
    known = ~np.isnan(squared)
    return np.where(known, squared, 0), known.astype(np.int32), np.nan_to_num(np.log(size)), ~np.isnan(size) * 1


def _from_distances(squared: Grams, counts: np.ndarray, log_size: np.ndarray, n_samples: np.ndarray) -> Grams:
    """At the samples' typical size."""
    kept = np.diagonal(counts, axis1=-2, axis2=-1) > 0
    kept = kept & (kept.mean(axis=-1, keepdims=True) > 0.5)  # A few points fit anything.
    scale = 2 * np.exp(log_size / np.maximum(n_samples, 1)) / np.maximum(kept.sum(axis=-1) - 1, 1)
    return np.where(_pairs(kept), _mean_gram(squared, counts, kept) * scale[:, None, None], np.nan)


def _draw_parts(totals: Totals) -> Parts:
    gram = gram_of(totals.means[:, 0])
    size = np.trace(gram, axis1=-2, axis2=-1)[:, None, None]
    return np.nan_to_num(gram / size), np.nan_to_num(size), np.isfinite(size) * 1


ACROSS_HALVES = Rule(_distance_parts, _from_distances)
WHOLE_WINDOWS = Rule(lambda totals: _distance_parts(totals.whole), _from_distances)
# Format 1 keeps the numbers that it was released with: even and odd samples apart, without draws that miss a word.
FIRST_FORMAT_DRAWS = Rule(_draw_parts, lambda gram, size, n: gram * size / np.where(n > 0, n, np.nan) ** 2, groups=2)
FIRST_FORMAT_PROMPTS = Rule(tuple, lambda *totals: gram_of(Totals(*totals).means[:, 0]), groups=2)


@dataclass(frozen=True)
class Pool:
    totals: Callable[[int, Window, slice], Totals]
    # Each sample's prompts.
    prompts: Sequence[Sequence[int]]
    over_draws: bool
    rule: Rule
    _kept: dict[tuple, Parts] = field(default_factory=dict, init=False, compare=False)
    _narrow: dict[tuple, Totals] = field(default_factory=dict, init=False, compare=False)

    @property
    def n_samples(self) -> int:
        return len(self.prompts)

    def _turned(self, sample: int, window: Window, layers: slice) -> Totals:
        """With halves, only the distances within a sample count, so a small graph's totals are narrowed and kept."""
        if (key := (sample, window, layers.start, layers.stop, layers.step)) in self._narrow:
            return self._narrow[key]
        found = self.totals(sample, window, layers)
        if len(found.counts) == 2 and 4 * found.counts.size <= found.sums.shape[-1]:
            found = narrowed(found)
            if sum(each.sums.size for each in self._narrow.values()) <= AT_ONCE // 2:
                self._narrow[key] = found
        return found

    def _parts(self, sample: int, window: Window, layers: Layers | slice) -> Parts:
        own = layers if isinstance(layers, slice) else slice(layers[sample], layers[sample] + 1)
        if (key := (sample, window, own.start, own.stop, own.step)) in self._kept:
            return self._kept[key]
        parts = self.rule.parts(self._turned(sample, window, own))
        # A small graph's are kept, since figures and the explorer ask for the same again.
        if (len(self._kept) + 1) * parts[0].size <= AT_ONCE // 4:
            self._kept[key] = parts
        return parts

    def _sum(self, window: Window, layers: Layers | slice, samples: slice) -> Parts:
        return reduce(_added, (self._parts(sample, window, layers) for sample in range(self.n_samples)[samples]))

    def grams(self, window: Window, layers: Layers | slice, samples: slice = slice(None)) -> Grams:
        """[layer, node, node]: at each layer of a slice, or at one "layer" with each sample at its own."""
        return self.rule.gram(*self._sum(window, layers, samples))

    def replicates(self, window: Window, layers: Layers) -> Iterator[Float[np.ndarray, "replicate group node node"]]:
        """In batches: all samples, each at its own layer, and then all but each in turn."""
        groups = self.rule.groups
        sums = [self._sum(window, layers, slice(group, None, groups)) for group in range(groups)]
        whole = np.concatenate([self.rule.gram(*each) for each in sums])
        batch = [whole]
        for sample in range(self.n_samples):
            if len(batch) * whole.size > AT_ONCE:
                yield np.stack(batch)
                batch = []
            rest = map(np.subtract, sums[sample % groups], self._parts(sample, window, layers))
            batch.append(whole.copy())
            batch[-1][sample % groups] = self.rule.gram(*rest)[0]
        yield np.stack(batch)


def distinct_prompts(condition: ConditionEntry, *originals: ConditionEntry) -> list[list[int]]:
    """Each sample's prompts. One that repeats an earlier one, here or in `originals`, is no new evidence."""
    kept = set(range(len(condition.units)))
    for units in (each.units for each in (condition, *originals) if len(each.units) == len(condition.units)):
        kept &= set(np.unique(units, return_index=True)[1].tolist())
    n_groups = len(condition.draws) if len(condition.draws) > 1 else len(condition.units)
    groups = ([at for at in range(first, len(condition.units), n_groups) if at in kept] for first in range(n_groups))
    return [group for group in groups if group]


def load_pool(folder: RunFolder, condition: ConditionEntry, prompts: list[list[int]], has_halves: bool) -> Pool:
    def totals(sample: int, window: Window, layers: slice) -> Totals:
        return stored_totals(folder, [condition.units[prompt] for prompt in prompts[sample]], window, layers)

    over_draws = len(condition.draws) > 1
    released = FIRST_FORMAT_DRAWS if over_draws else FIRST_FORMAT_PROMPTS
    return Pool(totals, prompts, over_draws, ACROSS_HALVES if has_halves else released)
