"""One task's measurements. Layers are chosen on one half of the samples and scored on the other."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from icgeom import geometry, graphs
from icgeom._analysis.behaviour import Behaviour, Curves, chance, late, load_behaviour, log_binned
from icgeom._analysis.estimates import UNIT_RANGE, Estimate, Replicates, jackknife, mean
from icgeom._analysis.measures import Statistic, View, fit_in, plane_name, scores_of
from icgeom._analysis.pooling import Pool, load_pool
from icgeom._store import RunFolder, TaskEntry
from icgeom._tasks import same_edges
from icgeom.graphs import Graph

_COMPONENTS_SEARCHED = 6
_PERMUTATIONS_PER_CELL = 999
# The task's first stored window lies at the prompt's end, and is as narrow as the earliest context's.
LATE_MATCH, EARLIEST = 0, 1


class TaskResult:
    def __init__(self, name: str, entry: TaskEntry, folder: RunFolder) -> None:
        self.name, self.entry, self.folder = name, entry, folder
        self.graph, self.components = entry.graph, entry.components
        self._pools: dict[str, Pool] = {}
        self._behaviours: dict[str, Behaviour] = {}

    def pool(self, condition: str = "task") -> Pool:
        if condition not in self._pools:
            self._pools[condition] = load_pool(self.folder, self.entry.conditions[condition])
        return self._pools[condition]

    def behaviour(self, condition: str = "task") -> Behaviour:
        if condition not in self._behaviours:
            self._behaviours[condition] = load_behaviour(self.folder, self.entry, condition)
        return self._behaviours[condition]

    def taught(self, condition: str) -> Graph:
        return self.entry.conditions[condition].graph.built

    def words(self, condition: str = "task") -> list[str]:
        """The condition's words, or the nodes' numbers where each draw has other words."""
        draws = self.entry.conditions[condition].draws
        return draws[0] if len(draws) == 1 else [str(node + 1) for node in range(self.graph.n_nodes)]

    @property
    def family(self) -> str:
        return self.graph.name.partition(":")[0]

    @cached_property
    def prior(self) -> Graph | None:
        return graphs.ring(self.graph.n_nodes, order=self.entry.prior) if self.entry.prior else None

    @property
    def overrides_prior(self) -> bool:
        return self.prior is not None and not same_edges(self.prior, self.graph)

    @property
    def chance(self) -> float:
        return chance(self.graph, self.entry.sampler)

    @cached_property
    def layer(self) -> int | None:
        """The best layer on all samples: where figures are drawn and patches are quoted."""
        fits = View.of(self.pool().whole[-1], self.graph, self.components).fit
        return None if np.isnan(fits).all() else self.entry.layers[int(np.nanargmax(fits))]

    @property
    def layer_index(self) -> int:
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
        layers = self.held_out_layers() if layers is None else layers
        return statistic(self.pool(condition).replicates(layers, window)).mean(axis=1)

    def fits(self, condition: str = "task", window: int = -1) -> Replicates:
        return self.held_out(fit_in(self.graph, self.components), condition, window)

    def fit(self, condition: str = "task") -> Estimate:
        return jackknife(self.fits(condition), UNIT_RANGE)

    def prior_fits(self, condition: str = "task") -> Replicates:
        assert self.prior is not None
        return self.held_out(fit_in(self.prior, (1, 2)), condition)

    def correlation(self, condition: str = "task") -> Estimate:
        return jackknife(
            self.held_out(lambda grams: View.of(grams, self.graph, self.components).correlation, condition),
            (-1, 1),
        )

    def accuracies(self, condition: str = "task") -> Float[np.ndarray, " sample"]:
        return self.by_sample(late(self.behaviour(condition).accuracy), condition)

    def by_sample(
        self, by_prompt: Float[np.ndarray, "prompt ..."], condition: str = "task"
    ) -> Float[np.ndarray, "sample ..."]:
        """Prompts that share one of several draws are not independent, so they are averaged first."""
        draws = len(self.entry.conditions[condition].draws)
        return np.stack([by_prompt[draw::draws].mean(axis=0) for draw in range(draws)]) if draws > 1 else by_prompt

    def binned(self, curves: Curves) -> tuple[Float[np.ndarray, " bin"], Float[np.ndarray, "sample bin"]]:
        return log_binned(self.behaviour().places, self.by_sample(curves))

    def accuracy(self, condition: str = "task") -> Estimate:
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
