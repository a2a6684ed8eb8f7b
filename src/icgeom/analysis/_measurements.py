"""One task's measurements. No sample is scored at a layer that it helped to choose."""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from icgeom import geometry, graphs
from icgeom._engine.store import ConditionEntry, RunFolder, TaskEntry
from icgeom._engine.tasks import Role, overrides
from icgeom._errors import InputError, did_you_mean
from icgeom.analysis._behaviour import Behaviour, Curves, late, load_behaviour, log_binned
from icgeom.analysis._estimates import UNIT_RANGE, Estimate, Replicates, jackknife, known_band, mean
from icgeom.analysis._families import family_of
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
from icgeom.analysis._pooling import CROSSED, FIRST_FORMAT_DRAWS, WHOLE_WINDOWS, Layers, Pool, Totals, Window, load_pool
from icgeom.analysis._shares import Shares, best_of, chosen_earlier_of_any
from icgeom.analysis._verdicts import Comparison
from icgeom.graphs import Graph

Result = TypeVar("Result")
Metric = Callable[[Float[np.ndarray, "node dimension"], Graph], float]

COMPONENTS_SEARCHED = 6
# The task's first stored window lies at the prompt's end, and is as narrow as the earliest context's.
LATE_MATCH, EARLIEST = 0, 1


class Measurements:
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

    def __init__(self, name: str, entry: TaskEntry, folder: RunFolder, model: Any) -> None:
        self.name, self.entry, self.folder, self._model = name, entry, folder, model
        self.graph, self.components = entry.graph, entry.components
        self.conditions, self.notes = entry.conditions, entry.notes
        self._known: dict[tuple, Any] = {}

    def once(self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """`function(self, *arguments)`, worked out on the first call and kept for a study's other methods."""
        if (key := (function, *arguments)) not in self._known:
            self._known[key] = function(self, *arguments)
        return self._known[key]

    def _recorded(self, condition: str) -> ConditionEntry:
        if condition not in self.conditions:
            raise InputError(f"{self.name} has no condition {condition!r}. {did_you_mean(condition, self.conditions)}")
        return self.conditions[condition]

    def with_role(self, *roles: Role) -> list[str]:
        """The names of the conditions that have one of `roles`."""
        return [name for name, each in self.conditions.items() if each.role in roles]

    def control_of(self, condition: str) -> str:
        """The name of the condition's own shuffled control, or else of the task's."""
        return next((name for name, each in self.conditions.items() if each.controls == condition), "control")

    def compare(self, metric: Metric, condition: str = "task", against: str | None = None) -> Comparison:
        """Score word means with any metric, held out and beside a control.

        Args:
            metric: From means [node, dimension] and the condition's graph to a number. The means are pooled over
                samples and given as principal components, so they keep their distances and lose their directions.
            condition: What to score, in its last window and at layers that other samples chose.
            against: The condition to compare it with. Default: its shuffled control.

        Returns:
            Both values and their paired difference, each with a 95% interval.

        Raises:
            ValueError: The two conditions have different numbers of samples, so they do not pair.
        """
        graph, other = self.taught(condition), self._paired(condition, against)

        def statistic(grams: Grams) -> Values:
            return where_defined(lambda some: np.array([metric(means, graph) for means in some]), scores_of(grams))

        layers = self.held_out_layers(condition)
        own, control = (self.held_out(statistic, name, layers=layers) for name in (condition, other))
        label = "shuffled" if self.conditions[other].role == "control" else other
        return Comparison(
            jackknife(own), jackknife(control), jackknife(own - control), label, self.pool(condition).n_samples
        )

    def _paired(self, condition: str, against: str | None) -> str:
        other = against or self.control_of(condition)
        if self.pool(condition).n_samples != self.pool(other).n_samples:
            raise InputError(f"{condition!r} and {other!r} have different numbers of samples, so they do not pair.")
        return other

    def shares(self, condition: str = "task", window: Window = -1, against: str | None = None) -> Shares:
        """The share of the variance that lies in the taught graph's shape, and its gain over a control.

        Args:
            condition: What to score.
            window: An index into the task's windows, or `"crossed"` for the crossed probes.
            against: The condition to compare it with. Default: its shuffled control.

        Returns:
            Each sample's shares by layer, with the held-out `gain`, `task` and `control`.

        Raises:
            ValueError: The two conditions have different numbers of samples, so they do not pair.
        """
        return self.once(Measurements._shares, condition, window, self._paired(condition, against), False)

    def _eigenspace_shares(self, condition: str) -> Shares:
        return self.once(Measurements._shares, condition, -1, self.control_of(condition), True)

    def _shares(self, condition: str, window: Window, other: str, by_eigenspace: bool) -> Shares:
        def gain(sample: int, layers: slice) -> geometry.ShareGain:
            (own, halves), (control, _) = (self._totals(name, sample, window, layers).points for name in names)
            return geometry.share_gain(own, control, graph, halves=halves, by_eigenspace=by_eigenspace, strict=False)

        rows, names, graph = [], (condition, other), self.taught(condition)
        for sample in range(self.pool(condition).n_samples):
            gains = [gain(sample, layers) for layers in self._layer_batches]
            own, control = (np.concatenate([getattr(each, side) for each in gains]) for side in ("task", "control"))
            rows.append((own, control, gains[-1].kept.mean()))
        return Shares(*map(np.array, zip(*rows, strict=True)))

    def _totals(self, condition: str, sample: int, window: Window, layers: slice) -> Totals:
        return self.pool(condition).totals(sample, self._own_window(condition, window), layers)

    def _own_window(self, condition: str, window: Window) -> Window:
        """A condition that lacks one of the task's windows, as a control of format 1 does, gives its last."""
        if window in (-1, CROSSED):
            return window
        own, wanted = self._recorded(condition).windows, self.conditions["task"].windows[int(window)]
        return own.index(wanted) if wanted in own[:-1] else -1

    @property
    def _layer_batches(self) -> list[slice]:
        n_nodes = self.graph.n_nodes
        step = max(1, AT_ONCE // (n_nodes * max(n_nodes, 2 * self._model.d_model)))
        return [slice(start, start + step) for start in range(0, len(self.entry.layers), step)]

    def pool(self, condition: str = "task") -> Pool:
        """The condition's samples: `n_samples`, `over_draws`, and their stored sums, read on demand."""
        return self.once(Measurements._pool, condition)

    def _pool(self, condition: str) -> Pool:
        return load_pool(self.folder, self._recorded(condition), self.entry.halves)

    def behaviour(self, condition: str = "task") -> Behaviour:
        """The condition's nodes [prompt, word], and the model's accuracy [prompt, scored word]."""
        return self.once(Measurements._behaviour, condition)

    def _behaviour(self, condition: str) -> Behaviour:
        return load_behaviour(self.folder, self.entry, self._recorded(condition))

    def taught(self, condition: str) -> Graph:
        """The graph that the condition teaches."""
        return self._recorded(condition).graph.built

    def words(self, condition: str = "task") -> list[str]:
        """The condition's words, or the nodes' numbers where each draw has other words."""
        draws = self.conditions[condition].draws
        return draws[0] if len(draws) == 1 else [str(node + 1) for node in range(self.graph.n_nodes)]

    @cached_property
    def family(self) -> str | None:
        """The built-in kind of graph, such as "grid", that has this one's structure."""
        return family_of(self.graph)

    @property
    def protocol(self) -> str:
        """How the task was taught and averaged, for a caption."""
        entry, sampling = self.entry, self.entry.sampling
        start, end = self.conditions["task"].windows[-1]
        if entry.in_pairs:
            between = {"": "with no separator", "\n": "one pair a line"}.get(entry.separator)
            averaged = "both words" if entry.average == "both" else f"{entry.average} words"
            sampling += f", {between or f'separated by {entry.separator!r}'}, {averaged} averaged"
        unusual = entry.model_dump(include={"template", "between", "chat", "site"}, exclude_defaults=True)
        sampling += "".join(f", {key} = {json.dumps(value, ensure_ascii=False)}" for key, value in unusual.items())
        return f"{self.graph.name}, {sampling}, words {start + 1:,}–{end:,}"

    def curve(self, curves: Curves) -> tuple[Float[np.ndarray, " bin"], Float[np.ndarray, "3 bin"]]:
        """Context lengths, and the mean of `curves` [prompt, scored word] there, with its interval's two ends."""
        lengths, binned = self.binned(curves)
        return lengths, known_band(binned).clip(*UNIT_RANGE)

    @cached_property
    def prior(self) -> Graph | None:
        """The ring of the words' own order, if they have one."""
        return graphs.ring(self.graph.n_nodes, order=self.entry.prior) if self.entry.prior else None

    @property
    def overrides_prior(self) -> bool:
        """Whether the words have an order of their own, and the graph is another."""
        return overrides(self.graph, self.entry.prior)

    @property
    def chance(self) -> float:
        """The accuracy of a model that gives all words the same probability."""
        read = np.concatenate([nodes[places] for nodes, places in self.behaviour().prompts()])
        return self.entry.chance or float(
            np.count_nonzero(self.graph.weights, axis=1)[read].mean() / self.graph.n_nodes
        )

    def accuracies(self, condition: str = "task") -> Float[np.ndarray, " sample"]:
        """Each sample's accuracy over the last fifth of the prompt."""
        return self.by_sample(late(self.behaviour(condition).accuracy), condition)

    def by_sample(
        self, by_prompt: Float[np.ndarray, "prompt ..."], condition: str = "task"
    ) -> Float[np.ndarray, "sample ..."]:
        """Prompts that share one of several draws are not independent, so they are averaged first."""
        draws = len(self.conditions[condition].draws)
        return np.stack([by_prompt[draw::draws].mean(axis=0) for draw in range(draws)]) if draws > 1 else by_prompt

    def binned(self, curves: Curves) -> tuple[Float[np.ndarray, " bin"], Float[np.ndarray, "sample bin"]]:
        """Context lengths, and each sample's mean of `curves` [prompt, scored word] there."""
        return log_binned(self.behaviour().places, self.by_sample(curves))

    def accuracy(self, condition: str = "task") -> Estimate:
        """The probability of a valid next word, over the last fifth of the prompt."""
        return mean(self.accuracies(condition), UNIT_RANGE)

    @property
    def judged(self) -> str:
        """The condition on which structure is judged: against a prior, the one with a fresh order in each prompt."""
        return next(iter(self.with_role("placements")), "task")

    @property
    def n_samples(self) -> int:
        """How many samples the task's pooled estimates rest on."""
        pool = self.pool()
        return int(np.isfinite(self.single_fits()).sum()) if pool.rule is FIRST_FORMAT_DRAWS else pool.n_samples

    @cached_property
    def _layer_merits(self) -> Float[np.ndarray, " layer"]:
        """How much teaching does at each layer, on all samples. Against a prior, in whichever eigenspace."""
        if not self.entry.halves:
            return np.nan_to_num(self.view(layer_index=slice(None)).fit, nan=-np.inf)
        shares = self.shares() if self.judged == "task" else self._eigenspace_shares(self.judged)
        gains = np.ma.masked_invalid(shares.gains_by_layer).mean(axis=0)
        return gains.reshape(len(gains), -1).max(axis=1).filled(-np.inf)

    @property
    def layer(self) -> int | None:
        """The layer with the best gain on all samples, or None if none has one."""
        return self.entry.layers[self.layer_index] if np.isfinite(self._layer_merits).any() else None

    @property
    def layer_index(self) -> int:
        """Where `layer` stands among the recorded layers."""
        return int(best_of(self._layer_merits))

    def held_out_layers(self, condition: str = "task", window: Window = -1) -> Layers:
        """For each sample of the condition, the index of a layer that other samples chose for it."""
        pool = self.pool(condition)
        if not self.entry.halves:
            return np.resize(self.once(Measurements._chosen_by_the_other_half, condition), pool.n_samples)
        is_paired = self.pool(self.control_of(condition)).n_samples == pool.n_samples
        if self.judged == "task" and is_paired and self.conditions[condition].role != "example":
            return self.shares(condition, window).layers
        if condition == self.judged:
            return chosen_earlier_of_any(self._eigenspace_shares(condition).gains_by_layer)[0]
        return np.full(pool.n_samples, self.layer_index)

    def _chosen_by_the_other_half(self, condition: str) -> list[int]:
        pool, graph = self.pool(condition), self.taught(condition)
        others = [[pool.grams(-1, layers, slice(half, None, 2)) for layers in self._layer_batches] for half in (1, 0)]
        fits = [View.of(np.concatenate(grams), graph, self.components).fit for grams in others]
        return np.nan_to_num(fits, nan=-1).argmax(axis=1).tolist()

    def _usual_layers(self, condition: str, window: Window) -> Layers:
        """A control is scored where its condition is, and a variant where the task is."""
        own, n_samples = self._recorded(condition), self.pool(condition).n_samples
        if not self.entry.halves:
            return np.resize(self.held_out_layers()[:2], n_samples)
        if own.controls:
            return self._usual_layers(own.controls, window)
        follows_task = own.role == "variant" and n_samples == self.pool().n_samples
        return self.held_out_layers("task" if follows_task else condition, CROSSED if window == CROSSED else -1)

    @property
    def where(self) -> str:
        """The layers at which the task is pooled, for a caption."""
        layers = self.held_out_layers()
        if not self.entry.halves or np.ptp(layers) == 0:
            return f"layer {self.entry.layers[layers[0]] if self.entry.halves else self.layer}"
        sample, commonest = "draw" if self.pool().over_draws else "prompt", np.bincount(layers).argmax()
        return f"each {sample} at the layer that earlier ones chose (most often {self.entry.layers[commonest]})"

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
