"""One task's measurements, and the pooled pictures and scores that are made of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import geometry
from icgeom.analysis._estimates import UNIT_RANGE, Estimate, Replicates, jackknife
from icgeom.analysis._held_out import LayerChoice, _HeldOut
from icgeom.analysis._measures import (
    AT_ONCE,
    Grams,
    Leading,
    Statistic,
    Values,
    View,
    energy_on,
    scores_of,
    where_defined,
)
from icgeom.analysis._pooling import FIRST_FORMAT_PROMPTS, WHOLE_WINDOWS, Layers, Window
from icgeom.analysis._verdicts import Comparison
from icgeom.graphs import Graph

Metric = Callable[[Float[np.ndarray, "node dimension"], Graph], float]

COMPONENTS_SEARCHED = 6
# The task's first stored window lies at the prompt's end, and is as narrow as the earliest context's.
LATE_MATCH, EARLIEST = 0, 1


class Measurements(_HeldOut):
    """One task's stored arrays, by condition, and the estimates that are made of them.

    A sample is a word draw, or a prompt where there is one draw. Methods take a condition's name, such as
    `"task"` or `"control"`, and raise `ValueError` if the task has none by that name. `shares` and `compare` are
    the short ways to a held-out, paired, controlled estimate.

    Attributes:
        name: The task's name.
        graph: The graph that it teaches.
        components: The principal components in which the graph is looked for, counted from 1.
        conditions: What was recorded, by name, each with its `role`, `controls`, `windows` and `draws`.
        notes: What studies kept with `Lab.note`.
    """

    def compare(
        self, metric: Metric, condition: str = "task", against: str | None = None, *, layers: LayerChoice = None
    ) -> Comparison:
        """Score word means with any metric, held out and beside a control.

        Args:
            metric: From means [node, dimension] and the condition's graph to a number. The means are pooled over
                samples and given as principal components, so they keep their distances and lose their directions.
                `geometry.share` needs no pooling, and gives the numbers of `shares`.
            condition: What to score, in its last window.
            against: The condition to compare it with. Default: its shuffled control.
            layers: As in `shares`. Default: the task's `held_out_layers`.

        Returns:
            Both values and their paired difference, each with a 95% interval.

        Raises:
            ValueError: The two conditions have different numbers of samples, or `layers` were not recorded.
        """
        graph, other = self.taught(condition), self._paired(condition, against)
        label = "shuffled" if self.conditions[other].role == "control" else other
        shares = self.shares(condition, against=other, layers=layers)
        if metric is geometry.share:
            return Comparison(shares.task, shares.control, shares.gain, label, shares.n_samples, shares.obstacle)

        def statistic(grams: Grams) -> Values:
            return where_defined(lambda some: np.array([metric(means, graph) for means in some]), scores_of(grams))

        own, control = (self.held_out(statistic, name, layers=shares.layers) for name in (condition, other))
        n_samples = min(self._n_pooled(name, shares.layers) for name in (condition, other))
        return Comparison(jackknife(own), jackknife(control), jackknife(own - control), label, n_samples)

    @property
    def n_samples(self) -> int:
        """How many samples the task's pooled estimates rest on."""
        return self._n_pooled("task", self.held_out_layers())

    def _n_pooled(self, condition: str, layers: Layers) -> int:
        pool = self.pool(condition)
        return (
            pool.n_samples if pool.rule is FIRST_FORMAT_PROMPTS else int(pool._sum(-1, layers, slice(None))[-1].item())
        )

    def _replicates(self, condition: str, window: Window = -1, layers: Layers | None = None) -> Iterable[Grams]:
        layers = self._usual_layers(condition, window) if layers is None else layers
        pool, window = self.pool(condition), self._own_window(condition, window)
        if (key := ("replicates", condition, window, *layers)) not in self._known:
            batches = pool.replicates(window, layers)
            if pool.n_samples * self.graph.n_nodes**2 > AT_ONCE // 16:
                return batches
            self._known[key] = list(batches)
        return self._known[key]

    def held_out(
        self, statistic: Statistic, condition: str = "task", window: Window = -1, layers: Layers | None = None
    ) -> Replicates:
        """`statistic` of the pooled Gram matrix at held-out layers, and with each sample left out."""
        return np.concatenate([statistic(grams).mean(axis=1) for grams in self._replicates(condition, window, layers)])

    def _count(self, components: Sequence[int] | None) -> int:
        return min(self.graph.n_nodes - 1, max(COMPONENTS_SEARCHED, *self.components, *(components or ())))

    def _replicate_view(
        self,
        condition: str = "task",
        window: Window = -1,
        layers: Layers | None = None,
        graph: Graph | None = None,
        components: Sequence[int] | None = None,
    ) -> View:
        """With the batch axes [replicate, group]."""
        layers = self._usual_layers(condition, window) if layers is None else layers
        key = ("leading", condition, self._own_window(condition, window), self._count(components), *layers)
        if key not in self._known:
            self._known[key] = Leading.of(self._replicates(condition, window, layers), self._count(components))
        return View(self._known[key], graph or self.graph, components or self.components)

    def fits(self, condition: str = "task", window: Window = -1, **choices: Any) -> Replicates:
        """The held-out fit, and its value with each sample left out. `choices` are `layers`, `graph`, `components`."""
        return self._replicate_view(condition, window, **choices).fit.mean(axis=1)

    def fit(self, condition: str = "task", window: Window = -1) -> Estimate:
        """The held-out Procrustes fit of `components` to the task's graph."""
        return jackknife(self.fits(condition, window), UNIT_RANGE)

    def correlation(self, condition: str = "task") -> Estimate:
        """The held-out correlation of distances in `components` with those on the graph."""
        return jackknife(self._replicate_view(condition).correlation.mean(axis=1), (-1, 1))

    def scores(self, condition: str = "task") -> dict[str, Estimate]:
        """The condition's accuracy and held-out geometry, as the summary gives them."""
        return {
            "accuracy": self.accuracy(condition),
            "procrustes_fit": self.fit(condition),
            "neighbor_distance_correlation": self.correlation(condition),
            "dirichlet_energy": jackknife(self.held_out(energy_on(self.graph), condition)),
        }

    def single_fits(self, condition: str = "task") -> Float[np.ndarray, " sample"]:
        """Each sample's fit alone, at its held-out layer. NaN where too many words were missing."""
        return self.once(Measurements._single_fits, condition)

    def _single_fits(self, condition: str) -> Float[np.ndarray, " sample"]:
        pool, layers = self.pool(condition), self._usual_layers(condition, -1)
        each = (pool.grams(-1, layers, slice(sample, sample + 1)) for sample in range(pool.n_samples))
        return View(Leading.of(each, max(self.components)), self.graph, self.components).fit

    def view(
        self,
        condition: str = "task",
        layer_index: int | slice | None = None,
        window: Window | slice = -1,
        graph: Graph | None = None,
        components: Sequence[int] | None = None,
        *,
        sample: int | None = None,
        whole: bool = False,
    ) -> View:
        """A condition's pooled principal components, for drawing.

        Args:
            condition: What to show.
            layer_index: One or a slice of the recorded layers. Default: each sample's held-out layer, as in `fit`.
            window: One or a slice of the task's windows, or `"crossed"`.
            graph: What to look for. Default: the graph that the condition teaches.
            components: Where to look, counted from 1. Default: the task's.
            sample: Show only this one.
            whole: Use whole windows, which are less noisy than halves but keep drift with position.

        Returns:
            Its `fit`, `aligned` layout and `explained` variance, with a leading axis for each slice.
        """
        if layer_index is None and not self.entry.halves:
            layer_index = self.layer_index

        def leading(one: Window) -> Leading:
            choices = (condition, self._own_window(condition, one), self._count(components), sample, whole)
            found = self.once(Measurements._leading, *choices, layer_index is None)
            return found.at(0 if layer_index is None else layer_index)

        if isinstance(window, slice):
            each = map(leading, range(len(self.conditions["task"].windows))[window])
            found = Leading(*map(np.stack, zip(*each, strict=True)))
        else:
            found = leading(window)
        return View(found, graph or self.taught(condition), components or self.components)

    def _leading(
        self, condition: str, window: Window, count: int, sample: int | None, whole: bool, is_held_out: bool
    ) -> Leading:
        pool, samples = self.pool(condition), slice(None) if sample is None else slice(sample, sample + 1)
        pool = replace(pool, rule=WHOLE_WINDOWS) if whole and self.entry.halves else pool
        batches: Sequence[Layers | slice] = self._layer_batches
        batches = [self._usual_layers(condition, window)] if is_held_out else batches
        return Leading.of((pool.grams(window, layers, samples) for layers in batches), count)
