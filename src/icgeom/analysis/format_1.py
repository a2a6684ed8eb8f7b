"""A task of format 1, which has no halves. It keeps the pooled numbers that it was released with."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis.measurements import Measurements
from icgeom.analysis.pooling import Layers, Parts, Pool, Rule, Totals, Window
from icgeom.store import ConditionEntry
from icgeom.views import Grams, Leading, View, where_defined

_NO_HALVES = (
    "This folder has format 1, so its shares come from whole windows, and drift with position is not cancelled. "
    "In a short walk, that alone can look like structure. Repeat the run to record halves."
)


def _gram(totals: Totals) -> Grams:
    means = totals.means[:, 0]
    return where_defined(lambda some: geometry.gram(some, normalize=False), means - means[:, :1])


def _draw_parts(totals: Totals) -> Parts:
    size = np.trace(gram := _gram(totals), axis1=-2, axis2=-1)[:, None, None]
    return np.nan_to_num(gram / size), np.nan_to_num(size), np.isfinite(size) * 1


# Even and odd samples are scored apart, without the draws that miss a word.
_DRAWS = Rule(_draw_parts, lambda gram, size, n: gram * size / np.where(n > 0, n, np.nan) ** 2, groups=2)
_PROMPTS = Rule(lambda totals: (*totals, np.ones(1)), lambda sums, counts, _: _gram(Totals(sums, counts)), 2, _DRAWS)


class FirstFormat(Measurements):
    clearer_picture = ""  # Its pictures are taken where the fit is best.

    def _new_pool(self, own: ConditionEntry) -> Pool:
        return replace(super()._new_pool(own), rule=_DRAWS if len(own.draws) > 1 else _PROMPTS)

    def _fits_by_layer(self, condition: str, start: int = 0, step: int = 1) -> Float[np.ndarray, " layer"]:
        grams = (self.pool(condition).grams(-1, layers, slice(start, None, step)) for layers in self._layer_batches)
        view = View(Leading.of(grams, max(self.components)), self.taught(condition), self.components)
        return np.nan_to_num(view.fit, nan=-np.inf)

    @cached_property
    def _layer_merits(self) -> Float[np.ndarray, " layer"]:
        return self._fits_by_layer("task")

    def held_out_layers(self, condition: str = "task", window: Window = -1) -> Layers:
        chosen = [self.once(FirstFormat._fits_by_layer, condition, other, 2).argmax() for other in (1, 0)]
        return np.resize(chosen, self.pool(condition).n_samples)

    def _picture_layers(self, condition: str, window: Window) -> Layers:
        return np.resize(self.held_out_layers()[:2], self.pool(condition).n_samples)

    def describe_layers(self, layers: Layers) -> str:
        return f"at layer {self.entry.layers[self.layer_index]}, on all prompts and so not held out"

    def view(self, condition: str = "task", layer_index: int | slice | None = None, *more: Any, **named: Any) -> View:
        return super().view(condition, self.layer_index if layer_index is None else layer_index, *more, **named)

    def _numbers(self) -> dict[str, Any]:
        numbers = super()._numbers()
        return numbers | {"held_out_layers": numbers["held_out_layers"][:2]}

    def _warnings(self) -> Iterator[str]:
        yield from super()._warnings()
        yield _NO_HALVES
        for name, condition in self.conditions.items():
            pool, n_windows = self.pool(name), len(condition.windows)
            for window in range(1 if name == "task" else n_windows - 1, n_windows) if pool.over_draws else ():
                counts = [pool.totals(sample, window, slice(1)).counts for sample in range(pool.n_samples)]
                if left_out := sum(not each.all() for each in counts):
                    start, end = condition.windows[window]
                    yield (
                        f"{self.name}: a word is missing from words {start + 1}–{end} of condition {name!r} in "
                        f"{left_out} of {pool.n_samples} draws, which its fits leave out."
                    )
        if not self.entry.in_pairs:
            yield f"The claim beyond_mixing.{self.name} needs a new recording, so mixing is not ruled out."
        if "causal" in self.notes:
            yield f"The claim causal_context.{self.name} needs a new recording, so only the word swap is tested."
        if self.overrides_prior:
            yield (
                f"The claims structure.{self.name} and imprint.{self.name} need a new recording, with random orders. "
                "Without them, orders are judged at the layers that fit best, where teaching may do nothing."
            )
