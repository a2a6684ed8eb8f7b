"""The word swap's work: probes with patched subspaces, and prompts with ablated ones."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
import xarray as xr
from jaxtyping import Float, Int

from icgeom import causal, geometry
from icgeom._engine.recording.lab import Lab
from icgeom._engine.recording.units import Unit, reading
from icgeom._engine.tasks import generator
from icgeom.analysis import Condition, Task
from icgeom.analysis._measures import plane_name
from icgeom.analysis._pooling import pooled_means
from icgeom.causal import Edit, Subspace
from icgeom.causal._edits import Site
from icgeom.graphs import Graph
from icgeom.model import Probe, Request
from icgeom.model._interface import Backend
from icgeom.studies.patching._bases import read_bases
from icgeom.studies.patching._effects import BASIS, PLACEBO, CausalEntry, lookup_effect
from icgeom.studies.patching._options import CausalOptions, patched_layers, patched_prompts

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_MOST_ROTATED_WORDS = 16


@dataclass(frozen=True)
class Ablating:
    """One prompt, read once with each subspace ablated."""

    requests: tuple[Request, ...]

    def run(self, model: Backend) -> xr.Dataset:
        probabilities = np.stack([recording.probabilities for recording in model.record(self.requests)])
        return xr.Dataset({"probabilities": (("subspace", "word", "node"), probabilities)})


@dataclass(frozen=True)
class Probing:
    """One prompt, continued by many patched probe words."""

    prefix: Int[np.ndarray, " token"]
    probes: tuple[Probe, ...]
    candidates: tuple[tuple[int, ...], ...]

    def run(self, model: Backend) -> xr.Dataset:
        probabilities = model.probe(self.prefix, self.probes, self.candidates)
        return xr.Dataset({"probabilities": (("probe", "node"), probabilities)})


def rank_of(means: Float[np.ndarray, "node d_model"]) -> int:
    return int(geometry.pca(means).scores.any(axis=0).sum()) if np.ptp(means, axis=0).any() else 0


@dataclass(frozen=True)
class Fitted:
    """The subspaces of one layer's word means."""

    means: Float[np.ndarray, "node d_model"]
    graph: Graph
    components: tuple[int, ...]
    layer: int
    site: Site
    bases: Mapping[str, Float[np.ndarray, "rank d_model"]]
    # The components that every patched layer has, so that all have the same planes.
    common_rank: int = 6

    @cached_property
    def rank(self) -> int:
        return rank_of(self.means)

    def _components(self, components: tuple[int, ...]) -> Subspace:
        return Subspace.from_means(self.means, components=components)

    @cached_property
    def planes(self) -> dict[str, Subspace]:
        pairs = [pair for pair in ((1, 2), (3, 4), (5, 6)) if pair[1] <= min(self.rank, self.common_rank)]
        planes = {plane_name(each): self._components(each) for each in (*pairs, self.components)}
        return planes | {"graph": Subspace.from_positions(self.means, self.graph)}

    @cached_property
    def span(self) -> Subspace:
        return self._components(tuple(range(1, self.rank + 1)))

    @cached_property
    def others(self) -> tuple[int, ...]:
        return tuple(number for number in range(1, self.rank + 1) if number not in self.components)

    @property
    def plane(self) -> Subspace:
        return self.planes[plane_name(self.components)]

    def random(self, rng: np.random.Generator, within: Subspace | None = None) -> Subspace:
        seed, (_, width) = int(rng.integers(2**31)), self.means.shape
        return Subspace.random(width, len(self.components), seed, within=within, center=self.plane.center)

    def _own(self, edit: Callable[[Subspace], Edit], rng: np.random.Generator) -> dict[str, Edit]:
        edits = {}
        for name, basis in self.bases.items():
            edits[BASIS + name] = own = edit(Subspace(basis, self.plane.center))
            elsewhere = Subspace.random(basis.shape[1], len(basis), int(rng.integers(2**31)))
            edits[PLACEBO + name] = causal.placebo(own, elsewhere)
        return edits

    def swaps(self, source: int, target: int, rng: np.random.Generator) -> dict[str, Edit]:
        shift = partial(causal.shift, layers=self.layer, site=self.site)
        swap = partial(
            causal.swap,
            source_mean=self.means[source],
            target_mean=self.means[target],
            layers=self.layer,
            site=self.site,
        )
        difference = self.means[target] - self.means[source]
        outside = difference - difference @ self.plane.basis.T @ self.plane.basis
        return {name: swap(plane) for name, plane in self.planes.items()} | {
            "full": shift(difference),
            "rest": shift(outside),
            "random": causal.placebo(swap(self.plane), self.random(rng)),
            "span": swap(self.random(rng, self.span)),
            **self._own(swap, rng),
        }

    def ablations(self, rng: np.random.Generator) -> dict[str, Edit]:
        ablate = partial(causal.ablate, at="all", layers=self.layer, site=self.site)
        return {name: ablate(plane) for name, plane in self.planes.items()} | {
            "full": ablate(self.span),
            # With no other component there is nothing to take away.
            "rest": ablate(self._components(self.others)) if self.others else ablate(self.span, strength=0),
            "random": causal.placebo(ablate(self.plane), self.random(rng)),
            "span": ablate(self.random(rng, self.span)),
            **self._own(ablate, rng),
        }

    def turns(self, rng: np.random.Generator) -> list[list[Edit]]:
        """Rotations, and their placebos. Angles run the graph's way round, whichever way PCA's signs fell."""
        layout = geometry.pca(self.means).layout(*self.components)
        direction = 1 if np.linalg.det(layout.T @ self.graph.positions[:, :2]) >= 0 else -1
        turns = [causal.rotate(self.plane, direction * angle, layers=self.layer, site=self.site) for angle in _ANGLES]
        elsewhere = self.random(rng)
        return [turns, [causal.placebo(turn, elsewhere) for turn in turns]]


@dataclass(frozen=True)
class Patcher:
    """The causal study of one condition. Prompt i is patched with subspaces fitted on the other half."""

    task: Task
    condition: Condition
    options: CausalOptions
    layer: int
    halves: list[dict[int, Fitted]]

    def _rng(self, *purpose: object) -> np.random.Generator:
        return generator(self.task.seed, "patch", *purpose)

    def fitted(self, index: int) -> dict[int, Fitted]:
        return self.halves[1 - index % 2]

    @property
    def rotated_words(self) -> int:
        is_planar = len(self.task.components) == self.condition.graph.positions.shape[1] == 2
        return min(self.task.graph.n_nodes, _MOST_ROTATED_WORDS) if is_planar else 0

    def pairs(self, index: int) -> list[tuple[int, int]]:
        every = list(itertools.permutations(range(self.task.graph.n_nodes), 2))
        chosen = self._rng("pairs", index).permutation(len(every))[: self.options.pairs]
        return [every[number] for number in sorted(chosen)]

    def swaps(self, index: int, layer: int) -> dict[str, list[Edit]]:
        rng = self._rng("swap", index, layer)
        by_pair = [self.fitted(index)[layer].swaps(*pair, rng) for pair in self.pairs(index)]
        return {name: [edits[name] for edits in by_pair] for name in by_pair[0]}

    def lookup(self, index: int, layer: int) -> list[float]:
        means, pairs = self.fitted(index)[layer].means, self.pairs(index)
        origin = torch.zeros(1, means.shape[1], dtype=torch.float64)
        moves = [[edit.apply(origin)[0].numpy() for edit in row] for row in self.swaps(index, layer).values()]
        return lookup_effect(np.array(moves), pairs, means, self.condition.graph).round(6).tolist()

    def probing(self, index: int) -> Probing:
        prompt = self.task.prompt(self.condition, index)
        probes = [Probe(ids) for ids in prompt.word_ids]
        sources = [prompt.word_ids[source] for source, _ in self.pairs(index)]
        for layer in self.fitted(index):
            for edits in self.swaps(index, layer).values():
                probes += [Probe(ids, (edit,)) for ids, edit in zip(sources, edits, strict=True)]
        if self.rotated_words:
            for turns in self.fitted(index)[self.layer].turns(self._rng("turn", index)):
                probes += [Probe(ids, (turn,)) for ids in prompt.word_ids[: self.rotated_words] for turn in turns]
        # The probe takes the place of the last pair, or of an earlier one if the longest word needs room.
        room = len(prompt.ids) - max(map(len, prompt.word_ids))
        end = max(start for start in prompt.starts[:-1:2] if start <= room)
        return Probing(prompt.ids[:end], tuple(probes), prompt.word_ids)

    def ablating(self, index: int) -> Ablating:
        request = reading(self.task, replace(self.condition, windows=(), crossed=False), index).request
        edits = self.fitted(index)[self.layer].ablations(self._rng("ablate", index))
        return Ablating(tuple(replace(request, edits=(edit,)) for edit in edits.values()))


def plan_patching(lab: Lab, name: str, layer: int) -> CausalEntry | str:
    """The entry, or why nothing can be patched."""
    task, plan = lab.task, lab.plan
    options, condition, (patched, ablated) = task.options.causal, task.conditions[name], patched_prompts(task)[name]
    units = lab.measurements.conditions[name].units[:patched]
    if len(set(units)) < len(units):
        return "some of its prompts are copies, so one would be patched with subspaces that were fitted on itself"
    means = [pooled_means(lab.measurements.folder, units[half::2]) for half in (0, 1)]
    if np.isnan(means).any():
        return "a word is missing from the last window of half its prompts. Longer windows would have it"
    bases = read_bases(task)
    layers = sorted({*patched_layers(task, layer), options.bases_layer} - {None})
    rank, poorest = min((rank_of(half[task.layers.index(each)]), each) for half in means for each in layers)
    if rank < max(*task.components, np.linalg.matrix_rank(condition.graph.positions)):
        return f"its word means span only {rank} dimensions at layer {poorest}. Choose others with `causal.layers`"
    fitted = partial(
        Fitted, graph=condition.graph, components=task.components, site=task.options.site, bases=bases, common_rank=rank
    )
    halves = [{each: fitted(half[task.layers.index(each)], layer=each) for each in layers} for half in means]
    study, indices = Patcher(task, condition, options, layer, halves), range(len(units))

    def add(kind: str, make: Callable[[int], Unit], index: int, *choices: object) -> str:
        # Keyed by what the subspaces are fitted from: their last bits vary with the BLAS and its threads.
        graph = (condition.graph.edges, condition.graph.positions.round(6) + 0.0)
        recipe = (units[index], units[1 - index % 2 :: 2], index, task.seed, task.components, layer, *graph)
        return plan.add_recipe(
            f"{task.name}: {kind} {name}", partial(make, index), kind, (*recipe, *choices, *bases.values())
        )

    return CausalEntry(
        layer=layer,
        layers=layers,
        subspaces=list(study.swaps(0, layer)),
        pairs=[study.pairs(index) for index in indices],
        lookup=[[study.lookup(index, each) for each in layers] for index in indices],
        rotated_words=study.rotated_words,
        bases_layer=options.bases_layer,
        angles=_ANGLES.tolist(),
        probe_units=[add("patch", study.probing, index, layers, study.pairs(index)) for index in indices],
        ablation_units=[add("ablate", study.ablating, index) for index in range(ablated)],
    )
