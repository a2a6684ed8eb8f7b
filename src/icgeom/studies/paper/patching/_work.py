"""The word swap's work: probes with patched subspaces, and prompts with ablated ones."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from icgeom import causal, geometry
from icgeom.analysis import Condition, Task
from icgeom.causal import Edit, Subspace
from icgeom.graphs import Graph
from icgeom.model import Cut, Probe, Request
from icgeom.samplers import generator
from icgeom.studies import Lab
from icgeom.studies.causal_options import EDITS_VERSION, CausalOptions, bases_layer, patched_layers, patched_prompts
from icgeom.studies.paper.patching._bases import read_bases
from icgeom.studies.paper.patching._effects import BASIS, PLACEBO, CausalEntry, lookup_effect, plane_name

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_MOST_ROTATED_WORDS = 16


def rank_of(means: Float[np.ndarray, "node d_model"]) -> int:
    return Subspace.span_of(means).rank if np.ptp(means, axis=0).any() else 0


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


@dataclass(frozen=True)
class Fitted:
    """The subspaces of one layer's word means."""

    means: Float[np.ndarray, "node d_model"]
    graph: Graph
    components: tuple[int, ...]
    layer: int
    site: Any
    bases: Mapping[str, Float[np.ndarray, "rank d_model"]]
    # The components that every patched layer has, so that all have the same planes.
    common_rank: int = 6

    @property
    def rank(self) -> int:
        return self.span.rank

    def _components(self, components: tuple[int, ...]) -> Subspace:
        return Subspace.from_means(self.means, components=components)

    @cached_property
    def planes(self) -> dict[str, Subspace]:
        pairs = [pair for pair in ((1, 2), (3, 4), (5, 6)) if pair[1] <= min(self.rank, self.common_rank)]
        planes = {plane_name(each): self._components(each) for each in (*pairs, self.components)}
        return planes | {"graph": Subspace.from_positions(self.means, self.graph)}

    @cached_property
    def span(self) -> Subspace:
        return Subspace.span_of(self.means)

    @cached_property
    def others(self) -> tuple[int, ...]:
        return tuple(number for number in range(1, self.rank + 1) if number not in self.components)

    @property
    def plane(self) -> Subspace:
        return self.planes[plane_name(self.components)]

    @cached_property
    def own_subspaces(self) -> dict[str, Subspace]:
        return {name: Subspace(basis, self.plane.center) for name, basis in self.bases.items()}

    def among_the_words(self, rank: int, rng: np.random.Generator) -> Subspace:
        """A random subspace of the means' span. A rank that fills the span gives all of it, and is not judged."""
        return Subspace.random(self.span.d_model, min(rank, self.rank), _seed(rng), within=self.span)

    def _placebos_and_bases(self, edit: Callable[[Subspace], Edit], rng: np.random.Generator) -> dict[str, Edit]:
        """The same `edit` in the subspaces that are drawn at random, and in the user's own."""
        anywhere = Subspace.random(self.plane.d_model, self.plane.rank, _seed(rng))
        edits = {
            "random": causal.placebo(edit(self.plane), anywhere),
            "span": edit(self.among_the_words(self.plane.rank, rng)),
            "scrambled": edit(Subspace.scrambled(self.means, self.graph, _seed(rng))),
        }
        for name, subspace in self.own_subspaces.items():
            edits[BASIS + name] = edit(subspace)
            edits[PLACEBO + name] = edit(self.among_the_words(subspace.rank, rng))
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
            **self._placebos_and_bases(swap, rng),
        }

    def ablations(self, rng: np.random.Generator) -> dict[str, Edit]:
        ablate = partial(causal.ablate, at="all", layers=self.layer, site=self.site)
        return {name: ablate(plane) for name, plane in self.planes.items()} | {
            "full": ablate(self.span),
            # With no other component there is nothing to take away.
            "rest": ablate(self._components(self.others)) if self.others else ablate(self.span, strength=0),
            **self._placebos_and_bases(ablate, rng),
        }

    def turns(self, rng: np.random.Generator) -> list[list[Edit]]:
        """Rotations of the task's plane, and of a random plane of the words.

        Angles run the graph's way round, whichever way PCA's signs fell.
        """
        layout = geometry.pca(self.means).layout(*self.components)
        direction = 1 if np.linalg.det(layout.T @ self.graph.positions[:, :2]) >= 0 else -1
        rotate = partial(causal.rotate, layers=self.layer, site=self.site)
        planes = (self.plane, self.among_the_words(2, rng))
        return [[rotate(plane, direction * angle) for angle in _ANGLES] for plane in planes]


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

    def lookup(self, index: int, layer: int, swaps: dict[str, list[Edit]]) -> list[float]:
        means, pairs = self.fitted(index)[layer].means, self.pairs(index)
        origin = torch.zeros(1, means.shape[1], dtype=torch.float64)
        moves = [[edit.apply(origin)[0].numpy() for edit in row] for row in swaps.values()]
        return lookup_effect(np.array(moves), pairs, means, self.condition.graph).round(6).tolist()

    def probing(self, index: int, swaps: Iterable[dict[str, list[Edit]]]) -> Request:
        prompt = self.task.prompt(self.condition, index)
        probes = [Probe(ids) for ids in prompt.word_ids]
        sources = [prompt.word_ids[source] for source, _ in self.pairs(index)]
        for of_layer in swaps:
            for edits in of_layer.values():
                probes += [Probe(ids, (edit,)) for ids, edit in zip(sources, edits, strict=True)]
        if self.rotated_words:
            for turns in self.fitted(index)[self.layer].turns(self._rng("turn", index)):
                probes += [Probe(ids, (turn,)) for ids in prompt.word_ids[: self.rotated_words] for turn in turns]
        # The probe takes the place of the last pair, or of an earlier one if the longest word needs room.
        room = len(prompt.ids) - max(map(len, prompt.word_ids))
        end = max(start for start in prompt.starts[:-1:2] if start <= room)
        return Request(prompt.ids[: max(end, 1)], [], [], 1, [], prompt.word_ids, [], cuts=[Cut(end, probes)])

    def ablations(self, index: int) -> Iterable[Edit]:
        return self.fitted(index)[self.layer].ablations(self._rng("ablate", index)).values()


def record_patching(lab: Lab, name: str, layer: int) -> CausalEntry | str:
    """The entry, or why nothing can be patched."""
    task = lab.task
    options, condition, (patched, ablated) = task.options.causal, task.conditions[name], patched_prompts(task)[name]
    units = lab.measurements.conditions[name].entry.units[:patched]
    if len(set(units)) < len(units):
        return "some of its prompts are copies, so one would be patched with subspaces that were fitted on itself"
    means = [lab.measurements.means(name, range(half, patched, 2)) for half in (0, 1)]
    if np.isnan(means).any():
        return "a word is missing from the last window of half its prompts. Longer windows would have it"
    bases = read_bases(task)
    layers = patched_layers(task, layer)
    layer_of_bases = bases_layer(task)
    if layer_of_bases is not None:
        layers = sorted({*layers, layer_of_bases})
    rank, poorest = min((rank_of(half[task.layers.index(each)]), each) for half in means for each in layers)
    if rank < max(*task.components, np.linalg.matrix_rank(condition.graph.positions)):
        return f"its word means span only {rank} dimensions at layer {poorest}. Choose others with `causal.layers`"
    fitted = partial(
        Fitted, graph=condition.graph, components=task.components, site=task.options.site, bases=bases, common_rank=rank
    )
    halves = [{each: fitted(half[task.layers.index(each)], layer=each) for each in layers} for half in means]
    study, indices = Patcher(task, condition, options, layer, halves), range(patched)
    swaps = [{each: study.swaps(index, each) for each in layers} for index in indices]
    entry = CausalEntry(
        layer=layer,
        layers=layers,
        subspaces=list(swaps[0][layer]),
        pairs=[study.pairs(index) for index in indices],
        lookup=[[study.lookup(index, each, swaps[index][each]) for each in layers] for index in indices],
        rotated_words=study.rotated_words,
        bases_layer=layer_of_bases,
        basis_ranks={name: len(basis) for name, basis in bases.items()},
        placebos_among_words=True,
        angles=_ANGLES.tolist(),
    )
    graph = condition.graph
    positions = graph.positions.round(6) + 0.0
    made_from = [EDITS_VERSION, units, task.seed, task.components, layer, rank, graph.edges, positions, bases]
    probing = [study.probing(index, swaps[index].values()) for index in indices]
    lab.record(f"patch {name}", probing, edits_key=[made_from, layers, entry.pairs])
    ablating = []
    for index in range(ablated):
        request = lab.request(replace(condition, windows=(), crossed=False), index)
        ablating += [replace(request, edits=(edit,)) for edit in study.ablations(index)]
    lab.record(f"ablate {name}", ablating, edits_key=made_from)
    return entry
