"""One task's measurements. Layers are chosen on one half of the samples and scored on the other."""

import itertools
import json
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from icgeom import geometry, graphs
from icgeom._engine.store import ConditionEntry, RunFolder, TaskEntry
from icgeom._engine.tasks import Role, overrides
from icgeom._errors import InputError, did_you_mean
from icgeom.analysis._behaviour import Behaviour, Curves, late, load_behaviour, log_binned
from icgeom.analysis._estimates import UNIT_RANGE, Estimate, Replicates, band, jackknife, mean
from icgeom.analysis._families import family_of
from icgeom.analysis._measures import (
    Grams,
    Statistic,
    Values,
    View,
    energy_on,
    fit_in,
    plane_name,
    scores_of,
    where_defined,
)
from icgeom.analysis._pooling import Pool, load_pool
from icgeom.analysis._verdicts import Comparison
from icgeom.graphs import Graph

Result = TypeVar("Result")
Metric = Callable[[Float[np.ndarray, "node dimension"], Graph], float]

_COMPONENTS_SEARCHED = 6
_PERMUTATIONS_PER_CELL = 999
# The task's first stored window lies at the prompt's end, and is as narrow as the earliest context's.
LATE_MATCH, EARLIEST = 0, 1


class Measurements:
    """One task's stored arrays, by condition, and the estimates that are made of them.

    A sample is a word draw, or a prompt where there is one draw. Methods take a condition's name, such as
    `"task"` or `"control"`, and raise `ValueError` if the task has none by that name. `compare` is the short way
    to a held-out, paired, controlled estimate.

    Attributes:
        name: The task's name.
        graph: The graph that it teaches.
        components: The principal components in which the graph is looked for, counted from 1.
        conditions: What was recorded, by name, each with its `role`, `controls`, `windows` and `draws`.
        notes: What studies kept with `Lab.note`.
    """

    def __init__(self, name: str, entry: TaskEntry, folder: RunFolder) -> None:
        self.name, self.entry, self.folder = name, entry, folder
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
        graph, other = self.taught(condition), against or self.control_of(condition)
        if self.pool(condition).n_samples != self.pool(other).n_samples:
            raise InputError(f"{condition!r} and {other!r} have different numbers of samples, so they do not pair.")

        def statistic(grams: Grams) -> Values:
            return where_defined(lambda some: np.array([metric(means, graph) for means in some]), scores_of(grams))

        layers = self.held_out_layers(condition)
        own, control = (self.held_out(statistic, name, layers=layers) for name in (condition, other))
        label = "shuffled" if self.conditions[other].role == "control" else other
        return Comparison(
            jackknife(own), jackknife(control), jackknife(own - control), label, self.pool(condition).n_samples
        )

    def pool(self, condition: str = "task") -> Pool:
        """The condition's Gram matrices."""
        return self.once(Measurements._pool, condition)

    def _pool(self, condition: str) -> Pool:
        return load_pool(self.folder, self._recorded(condition))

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

    @property
    def n_samples(self) -> int:
        """Draws that miss a word are left out of the pool, so they do not count."""
        return int(np.isfinite(self.single_fits()).sum()) if self.pool().over_draws else self.pool().n_samples

    def scores(self, condition: str = "task") -> dict[str, Estimate]:
        """The condition's accuracy and held-out geometry, as the summary gives them."""
        return {
            "accuracy": self.accuracy(condition),
            "procrustes_fit": self.fit(condition),
            "neighbor_distance_correlation": self.correlation(condition),
            "dirichlet_energy": jackknife(self.held_out(energy_on(self.graph), condition)),
        }

    def curve(self, curves: Curves) -> tuple[Float[np.ndarray, " bin"], Float[np.ndarray, "3 bin"]]:
        """Context lengths, and the mean of `curves` [prompt, scored word] there, with its interval's two ends."""
        lengths, binned = self.binned(curves)
        return lengths, band(binned, UNIT_RANGE)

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

    @cached_property
    def layer(self) -> int | None:
        """The best layer on all samples: where figures are drawn and patches are quoted."""
        fits = View.of(self.pool().whole[-1], self.graph, self.components).fit
        return None if np.isnan(fits).all() else self.entry.layers[int(np.nanargmax(fits))]

    @property
    def layer_index(self) -> int:
        """Where `layer` stands among the recorded layers."""
        return -1 if self.layer is None else self.entry.layers.index(self.layer)

    def held_out_layers(self, condition: str = "task") -> Int[np.ndarray, " 2"]:
        """For each half, the index of the layer where the other half fits the taught graph best."""
        fits = View.of(self.pool(condition).halves[:, -1], self.taught(condition), self.components).fit
        return np.nan_to_num(fits, nan=-1).argmax(axis=1)[::-1]

    def held_out(
        self,
        statistic: Statistic,
        condition: str = "task",
        window: int = -1,
        layers: Int[np.ndarray, " 2"] | None = None,
    ) -> Replicates:
        """`statistic` of the pooled Gram matrix at held-out layers, and with each sample left out."""
        layers = self.held_out_layers() if layers is None else layers
        return statistic(self.pool(condition).replicates(layers, window)).mean(axis=1)

    def fits(self, condition: str = "task", window: int = -1) -> Replicates:
        """The held-out fit in a window, and its value with each sample left out."""
        return self.held_out(fit_in(self.graph, self.components), condition, window)

    def fit(self, condition: str = "task") -> Estimate:
        """The held-out Procrustes fit of `components` to the task's graph."""
        return jackknife(self.fits(condition), UNIT_RANGE)

    def correlation(self, condition: str = "task") -> Estimate:
        """The held-out correlation of distances in `components` with those on the graph."""
        return jackknife(
            self.held_out(lambda grams: View.of(grams, self.graph, self.components).correlation, condition),
            (-1, 1),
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

    def single_fits(self, condition: str = "task") -> Float[np.ndarray, " sample"]:
        """Each sample alone, at the layer that the other half chose. NaN where a word was missing."""
        pool = self.pool(condition)
        samples = np.arange(pool.n_samples)
        grams = pool.each[samples, -1, self.held_out_layers()[samples % 2]]
        return View.of(grams, self.graph, self.components).fit

    def view(
        self,
        condition: str = "task",
        layer_index: int | slice | None = None,
        window: int | slice = -1,
        graph: Graph | None = None,
        components: Sequence[int] | None = None,
    ) -> View:
        """All of a condition's samples together, for drawing."""
        grams = self.pool(condition).whole[window, self.layer_index if layer_index is None else layer_index]
        return View.of(grams, graph or self.taught(condition), components or self.components)

    @cached_property
    def p_value(self) -> float:
        """For the best layer's fit on all samples, corrected for having searched the layers."""
        layouts = self.view(layer_index=slice(None)).layout
        layouts = layouts[np.isfinite(layouts).all(axis=(1, 2))]
        if not len(layouts):
            return np.nan
        test = geometry.permutation_test(
            geometry.procrustes_fit, layouts, self.graph, seed=self.entry.seed, search=True
        )
        return float(test.p_value)

    @cached_property
    def arrays(self) -> xr.Dataset:
        """Every context × layer × pair of components, on all samples, with no correction for searching."""
        numbers = range(1, min(self.graph.n_nodes - 1, _COMPONENTS_SEARCHED) + 1)
        planes = list(dict.fromkeys([*itertools.combinations(numbers, 2), tuple(self.components)]))
        scores, control = scores_of(self.pool().whole[EARLIEST:]), scores_of(self.pool("control").whole[-1])
        views = [View(scores, self.graph, plane) for plane in planes]

        def p_values(layouts: np.ndarray, graph: Graph) -> np.ndarray:
            test = geometry.permutation_test(
                geometry.procrustes_fit,
                layouts,
                graph,
                seed=self.entry.seed,
                n_permutations=_PERMUTATIONS_PER_CELL,
            )
            return np.asarray(test.p_value)

        axes, behaviour = ("plane", "context", "layer"), self.behaviour()
        return xr.Dataset(
            {
                "procrustes_fit": (axes, np.stack([view.fit for view in views])),
                "neighbor_distance_correlation": (axes, np.stack([view.correlation for view in views])),
                "p_value": (axes, np.stack([view.measure(p_values) for view in views])),
                "explained_variance": (axes, np.stack([view.explained.sum(axis=-1) for view in views])),
                "control_procrustes_fit": (
                    ("plane", "layer"),
                    np.stack([View(control, self.graph, plane).fit for plane in planes]),
                ),
                "accuracy": (("prompt", "words_read"), behaviour.accuracy),
                "control_accuracy": (("prompt", "words_read"), self.behaviour("control").accuracy),
            },
            coords={
                "plane": [plane_name(plane) for plane in planes],
                "context": self.entry.contexts,
                "layer": self.entry.layers,
                "words_read": behaviour.places + 1,
            },
        )
