"""A condition's samples, pooled into Gram matrices.

A sample is a word draw, or a prompt where there is only one draw. Every rule of pooling is a sum over samples. So
only one sample of a large graph is in memory at a time, and leaving one out is a subtraction.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Final, Literal, NamedTuple, TypeVar

import numpy as np
from einops import rearrange
from jaxtyping import Float, Int

from icgeom.geometry.halves import as_halves
from icgeom.geometry.pooling import _mean_gram, _pairs, _squared_distances
from icgeom.store import ConditionEntry, RunFolder
from icgeom.views import AT_ONCE, Grams

# In place of a window: the crossed probes, whose two cuts serve as halves.
CROSSED: Final = "crossed"
Window = int | Literal["crossed"]
Layers = Int[np.ndarray, " sample"]
Parts = tuple[np.ndarray, ...]
Result = TypeVar("Result")

# Below this correlation of two halves' means, their common variance is too small to divide by.
LEAST_AGREEMENT = 0.25


def where_halves_agree(
    means: Float[np.ndarray, "layer half node d_model"],
) -> Float[np.ndarray, "layer half node d_model"]:
    """The means, but zero at each layer whose halves barely agree, so that no share is taken there."""
    kept = np.isfinite(means[..., 0]).all(axis=(0, 1))
    centred = means[:, :, kept]
    centred -= centred.sum(axis=2, keepdims=True) / max(1, kept.sum())
    (first, common), (_, second) = np.einsum("lhnd,lgnd->hgl", centred, centred)
    agrees = common >= LEAST_AGREEMENT * np.sqrt(first * second)
    return means * agrees[:, None, None, None]


class Totals(NamedTuple):
    """One window's sums and counts. A single "half" is the whole window."""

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
        if len(self.counts) == 1:
            return self.means[:, 0], False
        return where_halves_agree(self.means), True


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


class Cache:
    """What has been worked out of one task. Arrays are kept only if they are small, and while there is room."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}
        self._room = 2 * AT_ONCE

    def get(self, key: Hashable, compute: Callable[[], Result], size: Callable[[Result], int] = lambda _: 0) -> Result:
        if key in self._known:
            return self._known[key]
        found = compute()
        if (numbers := size(found)) <= min(self._room, AT_ONCE // 16):
            self._known[key], self._room = found, self._room - numbers
        return found


@dataclass(frozen=True)
class Rule:
    """What a sample adds to the pool, the last part being a count, and the Gram matrices that such a sum gives."""

    parts: Callable[[Totals], Parts]
    gram: Callable[..., Grams]
    # Samples are dealt in turn to this many groups, which are scored apart.
    groups: int = 1
    # The rule for means that stand in for the model's, if it is another.
    for_rivals: "Rule | None" = None


def _distance_parts(totals: Totals) -> Parts:
    points = as_halves(totals.means[:, [0, -1]], halves=True)
    squared, size = _squared_distances(points), points.trace
    known = ~np.isnan(squared)
    return np.where(known, squared, 0), known.astype(np.int32), np.nan_to_num(np.log(size)), ~np.isnan(size) * 1


def _from_distances(squared: Grams, counts: np.ndarray, log_size: np.ndarray, n_samples: np.ndarray) -> Grams:
    """At the samples' typical size."""
    kept = np.diagonal(counts, axis1=-2, axis2=-1) > 0
    kept = kept & (kept.mean(axis=-1, keepdims=True) > 0.5)  # A few points fit anything.
    scale = 2 * np.exp(log_size / np.maximum(n_samples, 1)) / np.maximum(kept.sum(axis=-1) - 1, 1)
    return np.where(_pairs(kept), _mean_gram(squared, counts, kept) * scale[:, None, None], np.nan)


BY_DISTANCES = Rule(_distance_parts, _from_distances)


def _size(arrays: Parts) -> int:
    return sum(array.size for array in arrays)


@dataclass(frozen=True, eq=False)
class Pool:
    """A condition's samples, as `Measurements.pool` gives them.

    Attributes:
        totals: From a sample, one of the condition's windows and a slice of the recorded layers to the `sums`
            [layer, half, node, d_model] and `counts` [half, node] of its activations.
        prompts: Each sample's prompts.
        over_draws: Whether a sample is a draw of words, and not a prompt.
    """

    totals: Callable[[int, Window, slice], Totals]
    prompts: Sequence[Sequence[int]]
    over_draws: bool
    rule: Rule = BY_DISTANCES
    _cache: Cache = field(default_factory=Cache)

    @property
    def n_samples(self) -> int:
        """How many samples there are."""
        return len(self.prompts)

    def with_means(self, means: Callable[[int], Float[np.ndarray, "half node d"]]) -> "Pool":
        """The same samples at any layer, with `means(sample)` [half, node, d] in place of the model's."""

        def totals(sample: int, *_: object) -> Totals:
            given = means(sample)
            return Totals(np.nan_to_num(given)[None], np.isfinite(given[..., 0]).astype(int))

        return replace(self, totals=totals, rule=self.rule.for_rivals or self.rule, _cache=Cache())

    def _turned(self, sample: int, window: Window, layers: slice) -> Totals:
        """With halves, only the distances within a sample count, so a small graph's totals are narrowed."""

        def turned() -> Totals:
            found = self.totals(sample, window, layers)
            return (
                narrowed(found) if len(found.counts) == 2 and 4 * found.counts.size <= found.sums.shape[-1] else found
            )

        return self._cache.get((self, "totals", sample, window, str(layers)), turned, _size)

    def _parts(self, sample: int, window: Window, layers: Layers | slice) -> Parts:
        own = layers if isinstance(layers, slice) else slice(int(layers[sample]), int(layers[sample]) + 1)
        key = (self, "parts", sample, window, str(own))
        return self._cache.get(key, lambda: self.rule.parts(self._turned(sample, window, own)), _size)

    def _sum(self, window: Window, layers: Layers | slice, samples: slice = slice(None)) -> Parts:
        return reduce(_added, (self._parts(sample, window, layers) for sample in range(self.n_samples)[samples]))

    def grams(self, window: Window, layers: Layers | slice, samples: slice = slice(None)) -> Grams:
        """The pooled Gram matrix [layer, node, node] of `samples` in a `window`.

        With a slice of `layers` there is one for each. With an index for each sample, there is one in all.
        """
        return self.rule.gram(*self._sum(window, layers, samples))

    def _grams_without_each_group(self, window: Window, layers: slice, n_groups: int) -> Iterator[Grams]:
        """The samples are dealt in turn to groups. For each group, the others' Gram matrices [layer, node, node]."""
        sums = [self._sum(window, layers, slice(group, None, n_groups)) for group in range(n_groups)]
        whole = reduce(_added, sums)
        for own in sums:
            yield self.rule.gram(*map(np.subtract, whole, own))

    def replicates(self, window: Window, layers: Layers) -> Iterator[Float[np.ndarray, "replicate group node node"]]:
        """In batches: the Gram matrix in `window` of all samples, each at its one of `layers`, then of all but each."""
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
