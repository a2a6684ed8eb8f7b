"""One task's measurements, and the held-out estimates that are made of them."""

import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from icgeom import geometry, graphs
from icgeom._recordings import Recording
from icgeom.analysis.behaviour import Behaviour, Curves, behaviour_of, log_binned
from icgeom.analysis.clearer import clearer_picture
from icgeom.analysis.coverage import untaught_edges
from icgeom.analysis.estimates import UNIT_RANGE, Estimate, Replicates
from icgeom.analysis.families import family_and_rows, title_of
from icgeom.analysis.metrics import Metric, MetricOnGraph, range_of, range_of_differences
from icgeom.analysis.pooling import (
    CROSSED,
    Cache,
    Layers,
    Pool,
    Result,
    Totals,
    Window,
    distinct_prompts,
    stored_totals,
)
from icgeom.analysis.prompts import RecordedPrompt, late_words
from icgeom.analysis.shares import Shares, best_of, lost_samples, possible
from icgeom.analysis.summary import recording_warnings, task_numbers
from icgeom.claims import Comparison
from icgeom.errors import InputError, did_you_mean
from icgeom.graphs import Graph
from icgeom.prompts import Role, overrides
from icgeom.store import ConditionEntry, RunFolder, TaskEntry
from icgeom.store.recordings import stored_recordings
from icgeom.views import (
    AT_ONCE,
    Grams,
    Leading,
    Statistic,
    Values,
    View,
    dirichlet_energy,
    scores_of,
    where_defined,
)

LayerChoice = Layers | int | Literal["own"] | None

COMPONENTS_SEARCHED = 6
# The task's first stored window lies at the prompt's end, and is as narrow as the earliest context's.
EARLIEST = 1


class Measurements:
    """One task's stored arrays, by condition, and the estimates that are made of them.

    A sample is a word draw, or a prompt where there is one draw. Methods take a condition's name, such as
    `"task"` or `"control"`, and raise `ValueError` if the task has none by that name. `shares` and `compare` are
    the short ways to a held-out, paired, controlled estimate, and `means` and `recorded` give the arrays themselves.

    A `window` is −1 for the last one, `"crossed"` for context alone, 1, 2, … for those that end at the task's
    `contexts`, or 0 for one at the prompt's end that is as narrow as the first of these. A condition that was not
    recorded in that window raises `ValueError`: a variant has only the last, and the control the first and the last.

    Attributes:
        name: The task's name.
        graph: The graph that it teaches.
        emissions: Each node's chance of each word, [node, word]. None for one word to a node. Means are by node.
        n_words: How many different words a prompt may hold.
        left_out: Why each study that does not apply to the task does not, by its name.
        components: The principal components in which the graph is looked for, counted from 1.
        conditions: What was recorded, by name, each with its `role`, `controls`, `windows` and `draws`.
        notes: What studies kept with `Lab.note`.
        entry: How the task was recorded: its `seed`, `length`, `contexts`, `layers`, `prior`, `sampler`, `in_pairs`,
            `site`, and `has_predictions`, which is false for `icgeom.from_activations`.
        model: The model's `name`, `n_layers` and `d_model`.
    """

    def __init__(self, name: str, entry: TaskEntry, folder: RunFolder, model: Any) -> None:
        self.name, self.entry, self.folder, self.model = name, entry, folder, model
        self.graph, self.components = entry.graph, entry.components
        self.conditions, self.notes = entry.conditions, entry.notes
        self.emissions = None if entry.emissions is None else np.array(entry.emissions)
        self.n_words = self.graph.n_nodes if self.emissions is None else self.emissions.shape[1]
        self.left_out: dict[str, str | bool] = {}
        self._cache = Cache()

    def once(self, function: Callable[..., Result], *arguments: Hashable) -> Result:
        """`function(self, *arguments)`, worked out on the first call and kept for a study's other methods."""
        return self._cache.get((function, *arguments), partial(function, self, *arguments))

    # What was recorded

    def _recorded(self, condition: str) -> ConditionEntry:
        if condition not in self.conditions:
            raise InputError(f"{self.name} has no condition {condition!r}. {did_you_mean(condition, self.conditions)}")
        return self.conditions[condition]

    def with_role(self, *roles: Role) -> list[str]:
        """The names of the conditions that have one of `roles`."""
        return [name for name, each in self.conditions.items() if each.role in roles]

    def control_of(self, condition: str) -> str:
        """The name of the shuffled control of `condition`, or else of the task's."""
        return next((name for name, each in self.conditions.items() if each.controls == condition), "control")

    def _paired(self, condition: str, against: str | None) -> str:
        other = against or self.control_of(condition)
        if self.pool(condition).n_samples != self.pool(other).n_samples:
            raise InputError(f"{condition!r} and {other!r} have different numbers of samples, so they do not pair.")
        return other

    def taught(self, condition: str) -> Graph:
        """The graph that `condition` teaches."""
        return self._recorded(condition).graph.built

    def words(self, condition: str = "task") -> list[str]:
        """The words of `condition`, or the nodes' numbers where each draw has other words."""
        draws = self.conditions[condition].draws
        return draws[0] if len(draws) == 1 else [str(node + 1) for node in range(self.graph.n_nodes)]

    @cached_property
    def family(self) -> str | None:
        """The built-in kind of graph, such as "grid", that has this one's structure."""
        return family_and_rows(self.graph)[0]

    @cached_property
    def title(self) -> str:
        """The task in words, such as "the 4×4 grid". If another task has the same title, its name follows."""
        return title_of(self.entry)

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
        return f"Mean activations on {self.title} ({sampling}), over words {start + 1:,}–{end:,}"

    @cached_property
    def prior(self) -> Graph | None:
        """The ring of the words' own order, if they have one."""
        return graphs.ring(self.graph.n_nodes, order=self.entry.prior) if self.entry.prior else None

    @property
    def overrides_prior(self) -> bool:
        """Whether the words have an order of their own, and the graph is another."""
        return overrides(self.graph, self.entry.prior)

    @property
    def judged(self) -> str:
        """The condition on which structure is judged: against a prior, the one with a fresh order in each prompt."""
        return next(iter(self.with_role("placements")), "task")

    @property
    def _more_words(self) -> str:
        """How the user can get steadier means."""
        if self.conditions["task"].windows[-1][0] > 0:
            return "widen `window`"
        return "the window is the whole prompt, so raise `length`, or give each of several `draws` more `prompts`"

    # The stored arrays

    def pool(self, condition: str = "task") -> Pool:
        """The samples of `condition`: `n_samples`, `over_draws`, and their stored sums, read on demand."""
        return self._cache.get(("pool", condition), partial(self._new_pool, self._recorded(condition)))

    def _new_pool(self, own: ConditionEntry) -> Pool:
        # A control has the samples of what it controls, and a variant those of the task.
        original = self.conditions[own.controls] if own.controls else own
        prompts = distinct_prompts(original, *[self.conditions["task"]] * (original.role in ("variant", "order")))

        def totals(sample: int, window: Window, layers: slice) -> Totals:
            return stored_totals(self.folder, [own.units[prompt] for prompt in prompts[sample]], window, layers)

        return Pool(totals, prompts, len(own.draws) > 1, _cache=self._cache)

    def means(
        self,
        condition: str = "task",
        sample: int | Sequence[int] = 0,
        layer: int | None = None,
        *,
        window: Window = -1,
        halves: bool = False,
    ) -> Float[np.ndarray, "*batch node d_model"]:
        """Each word's mean activation, in the model's own coordinates. Edits are made from these.

        Args:
            condition: Whose prompts to average.
            sample: Which sample, counted from 0. Where all have the same words, a list of them is averaged.
            layer: One of the recorded layers, by its number. Default: all of them, along a first axis.
            window: Which words of the prompts to average.
            halves: Whether to keep the window's two halves apart, along an axis before the nodes.

        Returns:
            [node, d_model], with NaN for a word that the window lacks.

        Raises:
            ValueError: There is no such condition, sample, layer or window, or the samples have different words.
        """
        pool, samples, layers = self.pool(condition), np.atleast_1d(sample).tolist(), self.entry.layers
        if not samples or any(each not in range(pool.n_samples) for each in samples):
            raise InputError(f"{condition!r} has samples 0 to {pool.n_samples - 1}, so there is no sample {sample!r}.")
        if pool.over_draws and len(samples) > 1:
            raise InputError(f"The samples of {condition!r} have different words, so their means cannot be averaged.")
        if layer is not None and layer not in layers:
            raise InputError(f"Layer {layer!r} was not recorded. The recorded layers are {layers}.")
        units = [self.conditions[condition].units[prompt] for each in samples for prompt in pool.prompts[each]]
        at = slice(None) if layer is None else slice(layers.index(layer), layers.index(layer) + 1)
        totals = stored_totals(self.folder, units, self._own_window(condition, window), at)
        means = totals.means if halves else totals.whole.means[:, 0]
        return means if layer is None else means[0]

    def prompts(self, condition: str = "task") -> Iterator[RecordedPrompt]:
        """The prompts of `condition` in turn. `by_sample` turns a value for each into a value for each sample."""
        own = self._recorded(condition)
        return (RecordedPrompt(self.folder, self.entry, own, key) for key in own.units)

    def recorded(self, name: str) -> list[Recording]:
        """The `icgeom.model.Recording` of each request that a study gave to `Lab.record` under `name`, in order."""
        if name not in (names := self.entry.recordings):
            raise InputError(f"Nothing was recorded of {self.name} under {name!r}. {did_you_mean(name, names)}")
        return [recording for key in names[name] for recording in stored_recordings(self.folder.read(key))]

    def _own_window(self, condition: str, window: Window) -> Window:
        """Where one of the task's windows stands among those of `condition`."""
        if window == CROSSED and not self._recorded(condition).crossed:
            raise InputError(f"{condition!r} of {self.name} was not recorded from context alone. See `context_alone`.")
        if window in (-1, CROSSED):
            return window
        windows = self.conditions["task"].windows
        if window not in range(-len(windows), len(windows)):
            raise InputError(f'{self.name} has windows 0 to {len(windows) - 1} and "crossed", and no {window!r}.')
        own = self._recorded(condition).windows
        start, end = wanted = windows[int(window)]
        if wanted not in own:
            recorded = ", ".join(dict.fromkeys(f"{first + 1:,}–{last:,}" for first, last in own))
            raise InputError(
                f"{condition!r} of {self.name} was not recorded over words {start + 1:,}–{end:,} (window {window}), "
                f"only over {recorded}."
            )
        return own.index(wanted) if wanted in own[:-1] else -1

    @property
    def _layer_batches(self) -> list[slice]:
        n_nodes = self.graph.n_nodes
        step = max(1, AT_ONCE // (n_nodes * max(n_nodes, 2 * self.model.d_model)))
        return [slice(start, start + step) for start in range(0, len(self.entry.layers), step)]

    # Predictions

    def behaviour(self, condition: str = "task") -> Behaviour:
        """The `nodes` [prompt, word] of `condition`, and the model's `accuracy` [prompt, scored word]."""
        found = partial(behaviour_of, self.prompts(condition), self.entry, self.taught(condition))
        return self._cache.get(("behaviour", condition), found)

    @property
    def chance(self) -> float:
        """The accuracy of a model that gives all words the same probability."""
        by_prompt = [nodes[places] for nodes, places in self.behaviour().prompts()]
        read = np.concatenate([by_prompt[prompt] for sample in self.pool().prompts for prompt in sample])
        valid = self.entry.valid_words(self.graph)
        return self.entry.chance or float(valid.sum(axis=1)[read].mean() / valid.shape[1])

    def by_sample(
        self, by_prompt: Float[np.ndarray, "prompt ..."], condition: str = "task"
    ) -> Float[np.ndarray, "sample ..."]:
        """The mean of `by_prompt` over each sample of `condition`. Prompts that share a draw are not independent."""
        return np.stack([np.take(by_prompt, sample, axis=0).mean(axis=0) for sample in self.pool(condition).prompts])

    def late(self, curves: Curves, condition: str = "task") -> Float[np.ndarray, " sample"]:
        """Each sample's mean of `curves` [prompt, scored word] over the last fifth of the prompts of `condition`."""
        counts = self.behaviour(condition).n_scored
        by_prompt = [curve[late_words(count)].mean() for curve, count in zip(curves, counts, strict=True)]
        return self.by_sample(np.array(by_prompt), condition)

    def accuracies(self, condition: str = "task") -> Float[np.ndarray, " sample"]:
        """Each sample's accuracy over the last fifth of the prompts of `condition`."""
        return self.late(self.behaviour(condition).accuracy, condition)

    def accuracy(self, condition: str = "task") -> Estimate:
        """The probability of a valid next word, over the last fifth of the prompts of `condition`."""
        return Estimate.of(self.accuracies(condition), UNIT_RANGE)

    def binned(self, curves: Curves) -> tuple[Float[np.ndarray, " bin"], Float[np.ndarray, "sample bin"]]:
        """Context lengths, and each sample's mean of `curves` [prompt, scored word] there."""
        return log_binned(self.behaviour().places, self.by_sample(curves))

    def curve(self, curves: Curves) -> tuple[Float[np.ndarray, " bin"], Float[np.ndarray, "3 bin"]]:
        """Context lengths, and the mean of `curves` [prompt, scored word] there, with its interval's two ends."""
        lengths, binned = self.binned(curves)
        return lengths, Estimate.band(binned).clip(*UNIT_RANGE)

    # Shares, and the layers that they choose

    def shares(
        self,
        condition: str = "task",
        window: Window = -1,
        against: str | None = None,
        *,
        layers: LayerChoice = None,
        by_eigenspace: bool = False,
    ) -> Shares:
        """The share of the variance that lies in the taught graph's shape, and its gain over a control.

        Args:
            condition: What to score.
            window: Which words to average.
            against: The condition to compare it with. Default: its shuffled control.
            layers: Where to score: an index into the recorded layers, one for each sample, or `"own"` for those
                where earlier samples of this very comparison gained most. Default: the task's `held_out_layers`.
            by_eigenspace: Gives the arrays by layer a last axis, for each of the graph's eigenspaces.

        Returns:
            Each sample's shares by layer, with the held-out `gain`, `task` and `control`.

        Raises:
            ValueError: The two conditions have different numbers of samples, or `layers` were not recorded.
        """
        found = self.once(Measurements._shares, condition, window, self._paired(condition, against), by_eigenspace)
        if by_eigenspace:
            return found
        found = replace(found, given_layers=self._layers_meant(layers, condition, window))
        cause, is_decisive = lost_samples(found, self.taught(condition), self._more_words)
        return replace(found, obstacle=self._other_graph(condition) or (cause if is_decisive else None))

    def _other_graph(self, condition: str) -> str | None:
        """Why `condition` says nothing of the whole graph's shape, if the task's prompts leave out some of it."""
        # A study's variant may leave out edges on purpose.
        return None if self._recorded(condition).role == "variant" else self.untaught_edges

    @cached_property
    def untaught_edges(self) -> str | None:
        """The `obstacle` of a claim on the whole graph's shape, if the prompts never take an edge that they should."""
        return untaught_edges(self)

    def _shares(self, condition: str, window: Window, other: str, by_eigenspace: bool) -> Shares:
        def gain(sample: int, layers: slice) -> geometry.ShareGain:
            (own, halves), (control, _) = (
                self.pool(name)._turned(sample, self._own_window(name, window), layers).points
                for name in (condition, other)
            )
            return geometry.share_gain(own, control, graph, halves=halves, by_eigenspace=by_eigenspace, strict=False)

        rows, graph = [], self.taught(condition)
        for sample in range(self.pool(condition).n_samples):
            gains = [gain(sample, layers) for layers in self._layer_batches]
            own, control = (np.concatenate([getattr(each, side) for each in gains]) for side in ("task", "control"))
            rows.append((possible(own), possible(control), gains[-1].kept.mean()))
        own, control, kept = map(np.array, zip(*rows, strict=True))
        return Shares(own, control, kept, bounds=UNIT_RANGE)

    def _layers_meant(self, layers: LayerChoice, condition: str, window: Window) -> Layers | None:
        if layers is None:
            return self._gain_layers(condition, window)
        if isinstance(layers, str) and layers == "own":
            return None
        given, n_layers, n_samples = np.asarray(layers), len(self.entry.layers), self.pool(condition).n_samples
        are_indices = given.dtype.kind in "iu" and np.isin(given, range(n_layers)).all()
        if not are_indices or given.shape not in ((), (n_samples,)):
            raise InputError(
                f'`layers` takes "own", an index from 0 to {n_layers - 1} into the recorded layers, or one such index '
                f"for each of the {n_samples} samples. It got {layers!r}."
            )
        return np.broadcast_to(given, n_samples)

    def held_out_layers(self, condition: str = "task", window: Window = -1) -> Layers:
        """For each sample of `condition`, the index of a layer that other samples chose for it.

        A control is scored where its condition is, and a variant where the task is. Context alone has layers of its
        own, and any other `window` those of the last.
        """
        return self._gain_layers(condition, window)

    def _gain_layers(self, condition: str, window: Window) -> Layers:
        own, control, n_samples = self._recorded(condition), self.control_of(condition), self.pool(condition).n_samples
        if own.controls:
            return self._gain_layers(own.controls, window)
        if own.role == "variant":
            layers = self._gain_layers("task", window if self.conditions["task"].crossed else -1)
            return np.append(layers, np.full(n_samples, self.layer_index))[:n_samples]
        chooses = condition == self.judged or (own.role == "order" and self.judged == "task")
        if chooses and self.pool(control).n_samples == n_samples:
            return self.once(
                Measurements._shares, condition, CROSSED if window == CROSSED else -1, control, False
            ).layers
        return np.full(n_samples, self.layer_index)

    _picture_layers = _gain_layers

    @cached_property
    def _layer_merits(self) -> Float[np.ndarray, " layer"]:
        """How much teaching does at each layer, on all samples. Against a prior, in whichever eigenspace."""
        shares = self.shares(self.judged, by_eigenspace=self.judged != "task")
        gains = np.ma.masked_invalid(shares.gains_by_layer).mean(axis=0)
        return gains.reshape(len(gains), -1).max(axis=1).filled(-np.inf)

    def best_layer(self, among: Sequence[int]) -> int | None:
        """The one `among` these recorded layers that has the best gain on all samples. None if none has one."""
        merits = self._layer_merits[[self.entry.layers.index(layer) for layer in among]]
        return among[best_of(merits)] if np.isfinite(merits).any() else None

    @property
    def layer(self) -> int | None:
        """The layer with the best gain on all samples, or None if none has one."""
        return self.best_layer(self.entry.layers)

    @property
    def layer_index(self) -> int:
        """Where `layer` stands among the recorded layers."""
        return int(best_of(self._layer_merits))

    @property
    def where(self) -> str:
        """The layers at which the task is pooled, for a caption."""
        return self.describe_layers(self.held_out_layers())

    def describe_layers(self, layers: Layers) -> str:
        """Where a picture is pooled, for a caption, from `layers`: an index for each sample."""
        if np.ptp(layers) == 0:
            return f"at layer {self.entry.layers[layers[0]]}"
        sample, commonest = "draw" if self.pool().over_draws else "prompt", np.bincount(layers).argmax()
        return f"with each {sample} at the layer that earlier ones chose (most often {self.entry.layers[commonest]})"

    @cached_property
    def clearer_picture(self) -> str:
        """A sentence for a caption, if other samples would choose a layer with a clearer picture. Or else ""."""
        return clearer_picture(self)

    def compare(
        self,
        metric: Metric | Literal["accuracy"],
        condition: str = "task",
        against: str | None = None,
        *,
        layers: LayerChoice = None,
    ) -> Comparison:
        """Score a condition with any metric, held out and beside a control.

        Args:
            metric: `"accuracy"`, `geometry.share`, which gives the numbers of `shares`, or any other function from
                means [node, dimension] and the condition's graph to a number. Those means are pooled over samples
                and given as principal components, so they keep their distances and lose their directions.
            condition: What to score, in its last window.
            against: The condition to compare it with. Default: its shuffled control.
            layers: As in `shares`. Default: the task's `held_out_layers`.

        Returns:
            Both values and their paired difference, each with a 95% interval. For the metrics of `geometry`, it is
            cut to their range.

        Raises:
            ValueError: The two conditions have different numbers of samples, or `layers` were not recorded.
        """
        graph, other = self.taught(condition), self._paired(condition, against)
        label = "shuffled" if self.conditions[other].role == "control" else other
        if isinstance(metric, str):
            if metric != "accuracy" or layers is not None:
                raise InputError('`compare` takes a function of means and a graph, or "accuracy" with no `layers`.')
            gains = self.accuracies(condition) - self.accuracies(other)
            n_samples = int(np.isfinite(gains).sum())
            gain = Estimate.of(gains, range_of_differences(UNIT_RANGE))
            return Comparison(self.accuracy(condition), self.accuracy(other), gain, label, n_samples)
        shares = self.shares(condition, against=other, layers=layers)
        if metric is geometry.share:
            return Comparison(shares.task, shares.control, shares.gain, label, shares.n_samples, shares.obstacle)

        def statistic(grams: Grams) -> Values:
            return where_defined(lambda some: np.array([metric(means, graph) for means in some]), scores_of(grams))

        own, control = (self.held_out(statistic, name, layers=shares.layers) for name in (condition, other))
        bounds = range_of(metric)
        return Comparison(
            value=Estimate.jackknife(own, bounds),
            control=Estimate.jackknife(control, bounds),
            difference=Estimate.jackknife(own - control, range_of_differences(bounds)),
            control_label=label,
            n_samples=min(self._n_pooled(name, shares.layers) for name in (condition, other)),
            obstacle=self._other_graph(condition),
            _scored_by=MetricOnGraph(metric, graph),
        )

    # Pooled pictures, and their scores

    @property
    def n_samples(self) -> int:
        """How many samples the task's pooled estimates rest on."""
        return self._n_pooled("task", self.held_out_layers())

    def _n_pooled(self, condition: str, layers: Layers) -> int:
        return int(self.pool(condition)._sum(-1, layers)[-1].item())

    def _replicates(self, condition: str, window: Window, layers: Layers | None) -> Iterator[Grams]:
        layers = self._picture_layers(condition, window) if layers is None else layers
        return self.pool(condition).replicates(self._own_window(condition, window), layers)

    def held_out(
        self, statistic: Statistic, condition: str = "task", window: Window = -1, layers: Layers | None = None
    ) -> Replicates:
        """A `statistic` of the pooled Gram matrix of `condition` in `window`, and then with each sample left out.

        `layers` holds an index for each sample, by default `held_out_layers`. `Estimate.jackknife` takes the result.
        """
        return np.concatenate([statistic(grams).mean(axis=1) for grams in self._replicates(condition, window, layers)])

    def _count(self, components: Sequence[int] | None) -> int:
        return min(self.graph.n_nodes - 1, max(COMPONENTS_SEARCHED, *self.components, *(components or ())))

    def _replicate_view(
        self,
        condition: str,
        window: Window = -1,
        layers: Layers | None = None,
        graph: Graph | None = None,
        components: Sequence[int] | None = None,
    ) -> View:
        """With the batch axes [replicate, group]."""
        count = self._count(components)
        key = ("replicates", condition, window, count, None if layers is None else tuple(layers))
        leading = self._cache.get(key, lambda: Leading.of(self._replicates(condition, window, layers), count))
        return View(leading, graph or self.taught(condition), components or self.components)

    def fits(self, condition: str = "task", window: Window = -1, **choices: Any) -> Replicates:
        """`held_out` for the fit of `condition` in `window`. `choices` are `layers`, `graph` and `components`."""
        return self._replicate_view(condition, window, **choices).fit.mean(axis=1)

    def fit(self, condition: str = "task", window: Window = -1) -> Estimate:
        """The held-out Procrustes fit of `condition` in `window` to the graph that it teaches."""
        return Estimate.jackknife(self.fits(condition, window), UNIT_RANGE)

    def correlation(self, condition: str = "task", window: Window = -1) -> Estimate:
        """The held-out correlation of the distances of `condition` in `window` with those on its graph."""
        correlations = self._replicate_view(condition, window).correlation.mean(axis=1)
        return Estimate.jackknife(correlations, range_of(geometry.neighbor_distance_correlation))

    def energy(self, condition: str = "task", window: Window = -1) -> Estimate:
        """The held-out Dirichlet energy of `condition` in `window`: low where neighbours lie close."""
        energies = self.held_out(partial(dirichlet_energy, graph=self.taught(condition)), condition, window)
        return Estimate.jackknife(energies, range_of(geometry.dirichlet_energy))

    def scores(self, condition: str = "task") -> dict[str, Estimate]:
        """The accuracy and held-out geometry of `condition`, as the summary gives them."""
        return {
            "accuracy": self.accuracy(condition),
            "procrustes_fit": self.fit(condition),
            "neighbor_distance_correlation": self.correlation(condition),
            "dirichlet_energy": self.energy(condition),
        }

    def single_fits(self, condition: str = "task") -> Float[np.ndarray, " sample"]:
        """The fit of each sample of `condition` alone, at its held-out layer. NaN where too many words were missing."""
        pool, layers = self.pool(condition), self._picture_layers(condition, -1)
        each = (pool.grams(-1, layers, slice(sample, sample + 1)) for sample in range(pool.n_samples))
        leading = self._cache.get(("single", condition), partial(Leading.of, each, max(self.components)))
        return View(leading, self.taught(condition), self.components).fit

    def view(
        self,
        condition: str = "task",
        layer_index: int | slice | None = None,
        window: Window | slice = -1,
        graph: Graph | None = None,
        components: Sequence[int] | None = None,
        *,
        sample: int | None = None,
    ) -> View:
        """A condition's pooled principal components, for drawing.

        Args:
            condition: What to show.
            layer_index: One or a slice of the recorded layers. Default: each sample's held-out layer, as in `fit`.
            window: One or a slice of the task's windows, or `"crossed"`.
            graph: What to look for. Default: the graph that the condition teaches.
            components: Where to look, counted from 1. Default: the task's.
            sample: Show only this one.

        Returns:
            Its `fit`, `aligned` layout and `explained` variance, with a leading axis for each slice.
        """

        def leading(one: Window) -> Leading:
            choices = (condition, self._own_window(condition, one), self._count(components), sample)
            found = self.once(Measurements._leading, *choices, layer_index is None)
            return found.at(0 if layer_index is None else layer_index)

        if isinstance(window, slice):
            each = map(leading, range(len(self.conditions["task"].windows))[window])
            found = Leading(*map(np.stack, zip(*each, strict=True)))
        else:
            found = leading(window)
        return View(found, graph or self.taught(condition), components or self.components)

    def _leading(self, condition: str, window: Window, count: int, sample: int | None, is_held_out: bool) -> Leading:
        pool, samples = self.pool(condition), slice(None) if sample is None else slice(sample, sample + 1)
        batches: Sequence[Layers | slice] = self._layer_batches
        batches = [self._picture_layers(condition, window)] if is_held_out else batches
        return Leading.of((pool.grams(window, layers, samples) for layers in batches), count)

    # What the summary says of every task, whichever studies there are

    def _numbers(self) -> dict[str, Any]:
        return task_numbers(self)

    def _warnings(self) -> Iterator[str]:
        return (f"{self.name}: {text}" for text in recording_warnings(self))
