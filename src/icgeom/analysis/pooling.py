"""A condition's samples, read from their units and pooled into one picture.

A sample is a word draw, or a prompt where there is only one draw. Pooling is a sum over samples. So only one sample
of a large graph is in memory at a time, and leaving one out is a subtraction.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from einops import rearrange
from jaxtyping import Float, Int

from icgeom.claims import UNIT_RANGE, Estimate
from icgeom.errors import InputError
from icgeom.geometry.halves import as_halves, kept_pairs
from icgeom.geometry.pooling import mean_gram
from icgeom.graphs import Graph
from icgeom.store import ConditionEntry, RunFolder
from icgeom.views import AT_ONCE, Grams, View

Result = TypeVar("Result")
# For each sample, an index into the recorded layers.
Layers = Int[np.ndarray, " sample"]

# Below this correlation of two halves' means, their common variance is too small to divide by.
_LEAST_AGREEMENT = 0.25


class Window(NamedTuple):
    """The words of a prompt that are averaged: from `start`, counted from 0, up to but not with `end`."""

    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.start + 1:,}–{self.end:,}"


# "context_alone" stands for the words that are read after every other word, at two cuts that serve as halves.
WindowChoice = Window | Literal["last", "context_alone"]


def where_halves_agree(
    means: Float[np.ndarray, "layer half node d_model"],
) -> Float[np.ndarray, "layer half node d_model"]:
    """The means, but zero at each layer whose halves barely agree, so that no share is taken there."""
    kept = np.isfinite(means[..., 0]).all(axis=(0, 1))
    centred = means[:, :, kept]
    centred -= centred.sum(axis=2, keepdims=True) / max(1, kept.sum())
    products = np.einsum("lhnd,lgnd->hgl", centred, centred)
    agrees = products[0, 1] >= _LEAST_AGREEMENT * np.sqrt(products[0, 0] * products[1, 1])
    return means * agrees[:, None, None, None]


@dataclass(frozen=True)
class Totals:
    """One window's sums and counts. A single "half" is the whole window, which is all that format 1 stored."""

    sums: Float[np.ndarray, "layer half node d_model"]
    counts: Int[np.ndarray, "half node"]

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.sums + other.sums, self.counts + other.counts)

    @property
    def size(self) -> int:
        return self.sums.size + self.counts.size

    @property
    def has_halves(self) -> bool:
        return len(self.counts) == 2

    @property
    def means(self) -> Float[np.ndarray, "layer half node d_model"]:
        """A missing word's is NaN."""
        return self.sums / np.where(self.counts > 0, self.counts, np.nan)[..., None]

    @property
    def whole(self) -> "Totals":
        """With the halves added up."""
        return Totals(self.sums.sum(axis=1, keepdims=True), self.counts.sum(axis=0, keepdims=True))

    @property
    def points(self) -> Float[np.ndarray, "layer *half node d_model"]:
        """The means as `geometry` takes them with `halves=has_halves`. Halves that barely agree have no variance."""
        return where_halves_agree(self.means) if self.has_halves else self.means[:, 0]


def narrowed(totals: Totals) -> Totals:
    """The means moved and turned into as many dimensions as there are of them, with every distance kept.

    That makes a small graph's later steps cheap. Where it would save little, the totals stay as they are.
    """
    if not totals.has_halves or 4 * totals.counts.size > totals.sums.shape[-1]:
        return totals
    counts = totals.counts[..., None]
    means = totals.sums / np.maximum(counts, 1)

    # Activations share a large offset, whose rounding would swamp their differences. So each half is measured from
    # an origin of its own: the mean of its commonest word.
    origin_nodes = totals.counts.argmax(axis=1)
    origins = means[:, [0, 1], origin_nodes]
    differences = means - origins[:, :, None]
    differences[:, totals.counts == 0] = 0

    # The step from the first origin to the second must be turned too. It borrows the second origin's row, which is 0.
    second_origin = np.s_[:, 1, origin_nodes[1]]
    differences[second_origin] = origins[:, 1] - origins[:, 0]
    points = _turned(differences)
    step = points[second_origin].copy()
    points[second_origin] = 0

    points[:, 1] += step[:, None]
    return Totals(points * counts, totals.counts)


def _turned(vectors: Float[np.ndarray, "layer half node d_model"]) -> Float[np.ndarray, "layer half node d"]:
    """Vectors with the same inner products, in one dimension for each of them."""
    rows = rearrange(vectors, "layer half node d -> layer (half node) d")
    gram = rows @ rows.mT
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    turned = eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None]
    is_zero = np.diagonal(gram, axis1=1, axis2=2) == 0
    turned[is_zero] = 0  # Exactly, so that equal means stay equal.
    return rearrange(turned, "layer (half node) d -> layer half node d", half=2)


@dataclass(frozen=True)
class Distances:
    """The squared distances between words, summed over samples, each sample's in units of its own mean."""

    squared: Float[np.ndarray, "layer node node"]
    # How many samples have each pair of words.
    counts: Int[np.ndarray, "layer node node"]
    log_size: Float[np.ndarray, " layer"]
    n_samples: Int[np.ndarray, " layer"]

    @classmethod
    def of(cls, totals: Totals) -> "Distances":
        """Of one sample, across its halves."""
        points = as_halves(totals.means[:, [0, -1]], halves=True)
        squared = points.squared_distances()
        is_known = ~np.isnan(squared)
        return cls(
            squared=np.where(is_known, squared, 0),
            counts=is_known.astype(np.int32),
            log_size=np.nan_to_num(np.log(points.trace)),
            n_samples=np.where(np.isnan(points.trace), 0, 1),
        )

    def __add__(self, other: "Distances") -> "Distances":
        return Distances(*map(np.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: "Distances") -> "Distances":
        return Distances(*map(np.subtract, vars(self).values(), vars(other).values()))

    @property
    def size(self) -> int:
        return self.squared.size + self.counts.size

    def grams(self) -> Float[np.ndarray, "layer node node"]:
        """The pooled Gram matrices, at the samples' typical size. A node that no sample has is NaN."""
        kept = np.diagonal(self.counts, axis1=-2, axis2=-1) > 0
        has_most_nodes = kept.mean(axis=-1, keepdims=True) > 0.5  # A few points fit anything.
        kept = kept & has_most_nodes
        typical_size = np.exp(self.log_size / np.maximum(self.n_samples, 1))
        scale = 2 * typical_size / np.maximum(kept.sum(axis=-1) - 1, 1)
        grams = mean_gram(self.squared, self.counts, kept) * scale[:, None, None]
        return np.where(kept_pairs(kept), grams, np.nan)


class Cache:
    """What has been worked out of one task. Arrays are kept only if they are small, and while there is room."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}
        self._room = 2 * AT_ONCE

    def get(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """What `compute` gives, which is called only if nothing is kept under `key`."""
        if key in self._known:
            return self._known[key]
        found = compute()
        size = found.size if isinstance(found, Totals | Distances) else 0
        if size <= min(self._room, AT_ONCE // 16):
            self._known[key] = found
            self._room -= size
        return found


def distinct_prompts(condition: ConditionEntry, *originals: ConditionEntry) -> list[list[int]]:
    """Each sample's prompts. One that repeats an earlier one, here or in `originals`, is no new evidence."""
    n_prompts = len(condition.units)
    kept = set(range(n_prompts))
    for each in (condition, *originals):
        if len(each.units) == n_prompts:
            _, first_places = np.unique(each.units, return_index=True)
            kept &= set(first_places.tolist())

    n_samples = len(condition.draws) if len(condition.draws) > 1 else n_prompts
    samples: list[list[int]] = [[] for _ in range(n_samples)]
    for prompt in sorted(kept):
        samples[prompt % n_samples].append(prompt)
    return [prompts for prompts in samples if prompts]


class Pool:
    """A condition's prompts, grouped into independent samples, and their stored sums.

    Attributes:
        prompts: Each sample's prompts, counted from 0.
        n_samples: How many samples there are.
        over_draws: Whether a sample is a draw of words, and not a prompt.
    """

    def __init__(
        self, folder: RunFolder, entry: ConditionEntry, prompts: list[list[int]], cache: Cache, subject: str
    ) -> None:
        self.prompts = prompts
        self.n_samples = len(prompts)
        self.over_draws = len(entry.draws) > 1
        self._folder = folder
        self._entry = entry
        self._cache = cache
        self._subject = subject

    def by_sample(self, by_prompt: Float[np.ndarray, "prompt ..."]) -> Float[np.ndarray, "sample ..."]:
        """The mean of `by_prompt` over each sample, since prompts that share a draw are not independent."""
        return np.stack([np.take(by_prompt, prompts, axis=0).mean(axis=0) for prompts in self.prompts])

    def totals(self, prompts: Sequence[int], window: WindowChoice = "last", layers: slice = slice(None)) -> Totals:
        """The sums and counts of `prompts` that share a draw, in a `window`, at a slice of the recorded `layers`."""
        place = self._place_of(window)
        return reduce(add, (self._read(self._entry.units[prompt], place, layers) for prompt in prompts))

    def narrowed_totals(self, sample: int, window: WindowChoice, layers: slice) -> Totals:
        """As `totals` of a `sample`, with the distances kept and the model's own coordinates given up."""
        key = (self, "totals", sample, self._place_of(window), str(layers))
        return self._cache.get(key, lambda: narrowed(self.totals(self.prompts[sample], window, layers)))

    def distances(self, sample: int, window: WindowChoice, layers: slice) -> Distances:
        """What a `sample` adds to a pooled picture of `window` at each of `layers`."""
        key = (self, "distances", sample, self._place_of(window), str(layers))
        return self._cache.get(key, lambda: Distances.of(self.narrowed_totals(sample, window, layers)))

    def _place_of(self, window: WindowChoice) -> int | None:
        """Where the window stands among those of a unit. None for context alone, which is stored apart."""
        windows = self._entry.windows
        if window == "context_alone":
            if not self._entry.crossed:
                raise InputError(f"{self._subject} was not recorded from context alone. See `context_alone`.")
            return None
        if window in ("last", windows[-1]):
            return -1
        if window in windows:
            return windows.index(window)
        if not isinstance(window, tuple):
            raise InputError(f'A window is "last", "context_alone" or one of a condition\'s `windows`, not {window!r}.')
        recorded = ", ".join(dict.fromkeys(str(Window(*each)) for each in windows))
        raise InputError(f"{self._subject} was not recorded over words {Window(*window)}, only over {recorded}.")

    def _read(self, key: str, place: int | None, layers: slice) -> Totals:
        if place is None:
            sums = self._folder.read(key, "crossed", at={"crossed": np.s_[:, layers]})["crossed"]
            counts = np.ones((2, sums.shape[-2]), dtype=int)
        else:
            parts = {"sums": np.s_[place, ..., layers, :, :], "counts": place}
            sums, counts = self._folder.read(key, *parts, at=parts).values()
        by_half = sums.reshape(-1, *sums.shape[-3:])
        return Totals(by_half.swapaxes(0, 1).astype(np.float64, order="C"), np.atleast_2d(counts))


@dataclass(frozen=True, eq=False)
class Pooled:
    """Samples pooled into one picture, each at one layer. Every score of a picture comes from here.

    Attributes:
        distances: From a sample to its squared distances.
        n_samples: How many samples there are.
        graph: The graph that they were taught.
        components: Where it is looked for, counted from 1.
    """

    distances: Callable[[int], Distances]
    n_samples: int
    graph: Graph
    components: Sequence[int]

    def with_means(self, means: Callable[[int], Float[np.ndarray, "half node d"]]) -> "Pooled":
        """As many samples, with `means(sample)` [half, node, d] in place of the model's."""

        def distances(sample: int) -> Distances:
            given = means(sample)
            counts = np.isfinite(given[..., 0]).astype(int)
            return Distances.of(narrowed(Totals(np.nan_to_num(given)[None], counts)))

        cache = Cache()

        def remembered(sample: int) -> Distances:
            return cache.get(sample, partial(distances, sample))

        return Pooled(remembered, self.n_samples, self.graph, self.components)

    def _sum(self) -> Distances:
        return reduce(add, map(self.distances, range(self.n_samples)))

    @cached_property
    def n_known(self) -> int:
        """How many samples have enough words to add to the picture."""
        return int(self._sum().n_samples.item())

    @cached_property
    def view(self) -> View:
        """The picture of all samples."""
        return View.of(self._sum().grams()[0], self.graph, self.components)

    @cached_property
    def singles(self) -> View:
        """The picture of each sample alone, along a first axis."""
        each = (self.distances(sample).grams() for sample in range(self.n_samples))
        return View.of_batches(each, self.graph, self.components)

    @cached_property
    def replicates(self) -> View:
        """Along a first axis: the picture of all samples, and then with each left out, for `Estimate.jackknife`."""
        return View.of_batches(self.replicate_grams(), self.graph, self.components)

    @property
    def fit(self) -> Estimate:
        """The picture's Procrustes fit to the graph."""
        return Estimate.jackknife(self.replicates.fit, UNIT_RANGE)

    def measure(self, statistic: Callable[[Grams], np.ndarray]) -> Float[np.ndarray, "replicate ..."]:
        """A `statistic` of each replicate's Gram matrix, for what needs all of the dimensions."""
        return np.concatenate([statistic(grams) for grams in self.replicate_grams()])

    def replicate_grams(self) -> Iterator[Float[np.ndarray, "replicate node node"]]:
        """The Gram matrix of all samples and then of all but each, in batches that fit in memory."""
        whole = self._sum()
        batch = [whole.grams()]
        for sample in range(self.n_samples):
            if len(batch) * whole.squared.size > AT_ONCE:
                yield np.concatenate(batch)
                batch = []
            batch.append((whole - self.distances(sample)).grams())
        yield np.concatenate(batch)
