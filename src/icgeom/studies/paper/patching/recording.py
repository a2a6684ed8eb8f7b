"""What the word swap records: probes with a subspace swapped or rotated, and prompts with one ablated."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom import causal, geometry
from icgeom.analysis import Condition, Measurements, Task
from icgeom.causal import Edit, Subspace
from icgeom.graphs import Graph
from icgeom.model import Cut, Probe, Request
from icgeom.samplers import generator
from icgeom.studies import InputError, Lab, read_arrays
from icgeom.studies.causal_options import EDITS_VERSION, bases_layer, patched_layers, patched_prompts
from icgeom.studies.paper.patching.effects import BASIS, PLACEBO, CausalEntry
from icgeom.views import plane_name

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_MOST_ROTATED_WORDS = 16
_MOST_BASES = 8
_PYVENE = 'From pyvene, save `torch.save(intervention.rotate_layer.weight.detach(), "das.pt")`.'

Means = Float[np.ndarray, "node d_model"]
Basis = Float[np.ndarray, "rank d_model"]


class CannotPatch(Exception):
    """What was measured of a condition gives no subspaces. The message can follow "because"."""


# The user's own subspaces


def read_bases(task: Task) -> dict[str, Basis]:
    """One basis for each array of the file `causal.bases`, by name."""
    if task.options.causal.bases is None:
        return {}
    path = os.path.expanduser(task.options.causal.bases)
    if path.endswith(".bin"):
        raise InputError(f"`causal.bases` must be arrays, as in .npy, .npz, .safetensors or .pt, not {path}. {_PYVENE}")

    arrays = read_arrays(path)
    for key in arrays:
        if "parametrizations." in key:
            raise InputError(f"{path}: {key!r} is what a rotation is computed from, and not the rotation. {_PYVENE}")
    if not 1 <= len(arrays) <= _MOST_BASES:
        raise InputError(f"{path} must hold 1 to {_MOST_BASES} bases, not {len(arrays)}.")

    bases = {}
    for key, array in arrays.items():
        name = key or Path(path).name.partition(".")[0]
        bases[name] = _as_basis(array, task.model.d_model, path, name)
    return bases


def _as_basis(array: np.ndarray, width: int, path: str, name: str) -> Basis:
    """The array's directions may be its rows or its columns."""
    rows = np.atleast_2d(array)
    if rows.shape[-1] != width:
        rows = rows.T
    has_the_shape = rows.ndim == 2 and rows.shape[1] == width and 1 <= len(rows) < width
    if not has_the_shape or rows.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: the basis {name!r} has shape {list(array.shape)}, but the model needs numbers of shape "
            f"[rank, {width}] or [{width}, rank], with a rank below {width}."
        )
    basis = rows.astype(float)
    if not np.isfinite(basis).all() or np.linalg.matrix_rank(basis, rtol=1e-5) < len(basis):
        raise InputError(f"{path}: the directions of the basis {name!r} must be finite and independent.")
    return basis


# The edits


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


@dataclass(frozen=True)
class Fitted:
    """The subspaces of one layer's word means, and the edits that are made in them.

    Attributes:
        means: What they are fitted on.
        graph: What was taught.
        components: The task's own principal components, counted from 1.
        layer: Where the edits act.
        site: At which place of that layer.
        bases: The user's own subspaces.
        common_rank: The components that every patched layer has, so that all have the same planes.
    """

    means: Means
    graph: Graph
    components: tuple[int, ...]
    layer: int
    site: Any
    bases: Mapping[str, Basis]
    common_rank: int = 6

    @cached_property
    def span(self) -> Subspace:
        """All directions in which the words differ."""
        return Subspace.span_of(self.means)

    @cached_property
    def planes(self) -> dict[str, Subspace]:
        """The first three planes of principal components, the task's own, and the graph's."""
        rank = min(self.span.rank, self.common_rank)
        usual = [pair for pair in ((1, 2), (3, 4), (5, 6)) if max(pair) <= rank]
        planes = {}
        for components in (*usual, self.components):
            planes[plane_name(components)] = Subspace.from_means(self.means, components=components)
        planes["graph"] = Subspace.from_positions(self.means, self.graph)
        return planes

    @property
    def plane(self) -> Subspace:
        """The task's own."""
        return self.planes[plane_name(self.components)]

    @cached_property
    def _users_subspaces(self) -> dict[str, Subspace]:
        return {name: Subspace(basis, self.plane.center) for name, basis in self.bases.items()}

    def _among_the_words(self, rank: int, rng: np.random.Generator) -> Subspace:
        """A random subspace of the means' span. A rank that fills the span gives all of it, and is not judged."""
        return Subspace.random(self.span.d_model, min(rank, self.span.rank), _seed(rng), within=self.span)

    def _placebos_and_bases(self, edit_in: Callable[[Subspace], Edit], rng: np.random.Generator) -> dict[str, Edit]:
        """The same edit in the subspaces that are drawn at random, and in the user's own."""
        anywhere = Subspace.random(self.plane.d_model, self.plane.rank, _seed(rng))
        edits = {
            "random": causal.placebo(edit_in(self.plane), anywhere),
            "span": edit_in(self._among_the_words(self.plane.rank, rng)),
            "scrambled": edit_in(Subspace.scrambled(self.means, self.graph, _seed(rng))),
        }
        for name, subspace in self._users_subspaces.items():
            edits[BASIS + name] = edit_in(subspace)
            edits[PLACEBO + name] = edit_in(self._among_the_words(subspace.rank, rng))
        return edits

    def swaps(self, source: int, target: int, rng: np.random.Generator) -> dict[str, Edit]:
        """By subspace, the edit that moves the word `source` towards `target`."""

        def swap(subspace: Subspace) -> Edit:
            return causal.swap(subspace, self.means[source], self.means[target], layers=self.layer, site=self.site)

        difference = self.means[target] - self.means[source]
        in_the_plane = difference @ self.plane.basis.T @ self.plane.basis

        edits = {name: swap(plane) for name, plane in self.planes.items()}
        edits["full"] = causal.shift(difference, layers=self.layer, site=self.site)
        edits["rest"] = causal.shift(difference - in_the_plane, layers=self.layer, site=self.site)
        return edits | self._placebos_and_bases(swap, rng)

    def ablations(self, rng: np.random.Generator) -> dict[str, Edit]:
        """By subspace, in the order of `swaps`, the edit that sets it to its mean at all positions."""
        ablate = partial(causal.ablate, at="all", layers=self.layer, site=self.site)
        others = tuple(number for number in range(1, self.span.rank + 1) if number not in self.components)

        edits = {name: ablate(plane) for name, plane in self.planes.items()}
        edits["full"] = ablate(self.span)
        if others:
            edits["rest"] = ablate(Subspace.from_means(self.means, components=others))
        else:
            edits["rest"] = ablate(self.span, strength=0)  # There is nothing to take away.
        return edits | self._placebos_and_bases(ablate, rng)

    def turns(self, rng: np.random.Generator) -> list[list[Edit]]:
        """Rotations by each angle: of the task's plane, and then of a random plane of the words.

        Angles run the graph's way round, whichever way PCA's signs fell.
        """
        layout = geometry.pca(self.means).layout(*self.components)
        is_mirrored = np.linalg.det(layout.T @ self.graph.positions[:, :2]) < 0
        angles = -_ANGLES if is_mirrored else _ANGLES
        turns = []
        for plane in (self.plane, self._among_the_words(2, rng)):
            turns.append([causal.rotate(plane, angle, layers=self.layer, site=self.site) for angle in angles])
        return turns


# The requests


@dataclass(frozen=True)
class PatchedPrompt:
    """One prompt, with all that is done to it.

    Attributes:
        task: The task that makes it.
        condition: The condition that it belongs to.
        index: Which of that condition's prompts it is.
        own_layer: Where it is rotated and ablated.
        fitted: For each patched layer, the subspaces of the other half of the prompts.
    """

    task: Task
    condition: Condition
    index: int
    own_layer: int
    fitted: dict[int, Fitted]

    def _rng(self, *purpose: object) -> np.random.Generator:
        return generator(self.task.seed, "patch", *purpose)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The sources and targets: all, or a sample of them."""
        every = list(itertools.permutations(range(self.task.graph.n_nodes), 2))
        chosen = self._rng("pairs", self.index).permutation(len(every))[: self.task.options.causal.pairs]
        return [every[number] for number in sorted(chosen)]

    @cached_property
    def swaps(self) -> dict[int, dict[str, list[Edit]]]:
        """By layer and subspace, an edit for each pair."""
        swaps: dict[int, dict[str, list[Edit]]] = {layer: {} for layer in self.fitted}
        for layer, fitted in self.fitted.items():
            rng = self._rng("swap", self.index, layer)
            for source, target in self.pairs:
                for subspace, edit in fitted.swaps(source, target, rng).items():
                    swaps[layer].setdefault(subspace, []).append(edit)
        return swaps

    def lookup_effects(self) -> list[list[float]]:
        """By layer and subspace, what the swaps would do in a lookup model."""
        by_layer = []
        for layer, fitted in self.fitted.items():
            # A swap adds the same vector to any activation.
            origin = np.zeros(fitted.means.shape[1])
            moves = []
            for edits in self.swaps[layer].values():
                moves.append([edit.change(origin) for edit in edits])
            effects = causal.lookup_effect(np.array(moves), self.pairs, fitted.means, self.condition.graph)
            by_layer.append(effects.round(6).tolist())
        return by_layer

    @property
    def n_rotated_words(self) -> int:
        """None are rotated unless both the graph and the task's components are planes."""
        is_planar = len(self.task.components) == self.condition.graph.positions.shape[1] == 2
        return min(self.task.graph.n_nodes, _MOST_ROTATED_WORDS) if is_planar else 0

    def probe_request(self) -> Request:
        """The prompt with every word after it: unpatched, swapped and rotated, in the order of `CausalEntry`."""
        prompt = self.task.prompt(self.condition, self.index)
        words = prompt.word_ids
        probes = [Probe(ids) for ids in words]
        probes += self._swapped(words)
        probes += self._rotated(words[: self.n_rotated_words])

        # The probe takes the place of the last pair, or of an earlier one if the longest word needs room.
        room = len(prompt.ids) - max(map(len, words))
        end = max(start for start in prompt.starts[:-1:2] if start <= room)
        return Request(prompt.ids[: max(end, 1)], candidates=words, layers=[], cuts=[Cut(end, probes)])

    def _swapped(self, words: Sequence[Sequence[int]]) -> Iterator[Probe]:
        for by_subspace in self.swaps.values():
            for edits in by_subspace.values():
                for (source, _), edit in zip(self.pairs, edits, strict=True):
                    yield Probe(words[source], [edit])

    def _rotated(self, words: Sequence[Sequence[int]]) -> Iterator[Probe]:
        if not words:
            return
        for turns in self.fitted[self.own_layer].turns(self._rng("turn", self.index)):
            for ids, turn in itertools.product(words, turns):
                yield Probe(ids, [turn])

    def ablation_requests(self, lab: Lab) -> list[Request]:
        """The whole prompt once for each subspace. Only its predictions are wanted."""
        intact = lab.request(replace(self.condition, windows=(), crossed=False), self.index)
        ablations = self.fitted[self.own_layer].ablations(self._rng("ablate", self.index))
        return [replace(intact, edits=(edit,)) for edit in ablations.values()]


def record_patching(lab: Lab, name: str, own_layer: int | None) -> CausalEntry:
    """Swap, rotate and ablate in the condition `name`. Each prompt gets the subspaces of the other half of them.

    Raises:
        CannotPatch: There is no `own_layer`, or the prompts' means cannot give the subspaces.
    """
    if own_layer is None:
        raise CannotPatch("no layer has a gain")
    task = lab.task
    condition = task.conditions[name]
    counts = patched_prompts(task)[name]
    units = lab.measurements[name].entry.units[: counts.patched]
    if len(set(units)) < len(units):
        raise CannotPatch(
            "some of its prompts are copies, so one would be patched with subspaces that were fitted on itself"
        )

    layers = patched_layers(task, own_layer)
    layer_of_bases = bases_layer(task)
    if layer_of_bases is not None:
        layers = sorted({*layers, layer_of_bases})
    even_means = _means_by_layer(lab.measurements, name, range(0, counts.patched, 2), layers)
    odd_means = _means_by_layer(lab.measurements, name, range(1, counts.patched, 2), layers)
    rank = _common_rank([even_means, odd_means], task.components, condition.graph)

    bases = read_bases(task)
    fit = partial(
        Fitted, graph=condition.graph, components=task.components, site=task.options.site, bases=bases, common_rank=rank
    )
    fitted_on_even = {layer: fit(means, layer=layer) for layer, means in even_means.items()}
    fitted_on_odd = {layer: fit(means, layer=layer) for layer, means in odd_means.items()}
    prompts = []
    for index in range(counts.patched):
        on_other_half = fitted_on_odd if index % 2 == 0 else fitted_on_even
        prompts.append(PatchedPrompt(task, condition, index, own_layer, fitted=on_other_half))

    entry = CausalEntry(
        layer=own_layer,
        layers=layers,
        subspaces=list(prompts[0].swaps[own_layer]),
        pairs=[prompt.pairs for prompt in prompts],
        lookup=[prompt.lookup_effects() for prompt in prompts],
        rotated_words=prompts[0].n_rotated_words,
        angles=_ANGLES.tolist(),
        bases_layer=layer_of_bases,
        basis_ranks={key: len(basis) for key, basis in bases.items()},
        placebos_among_words=True,
    )

    graph = condition.graph
    positions = graph.positions.round(6) + 0.0  # No −0.0, whose sign can differ between machines.
    # All that decides the edits. It stands for them in the units' keys.
    made_from = [EDITS_VERSION, units, task.seed, task.components, own_layer, rank, graph.edges, positions, bases]
    probing = [prompt.probe_request() for prompt in prompts]
    lab.record(f"patch {name}", probing, edits_key=[made_from, layers, entry.pairs])

    ablating = []
    for prompt in prompts[: counts.ablated]:
        ablating += prompt.ablation_requests(lab)
    lab.record(f"ablate {name}", ablating, edits_key=made_from)
    return entry


def _means_by_layer(task: Measurements, condition: str, prompts: range, layers: list[int]) -> dict[int, Means]:
    means = task.means(condition, prompts)
    if np.isnan(means).any():
        raise CannotPatch("a word is missing from the last window of half its prompts. Longer windows would have it")
    return {layer: means[task.entry.layers.index(layer)] for layer in layers}


def _common_rank(halves: list[dict[int, Means]], components: tuple[int, ...], graph: Graph) -> int:
    """How many dimensions the words span in both halves at every layer. That must hold the task's plane and graph."""
    ranks_and_layers = []
    for half in halves:
        for layer, means in half.items():
            words_differ = np.ptp(means, axis=0).any()
            ranks_and_layers.append((Subspace.span_of(means).rank if words_differ else 0, layer))

    rank, layer = min(ranks_and_layers)
    if rank < max(*components, np.linalg.matrix_rank(graph.positions)):
        raise CannotPatch(
            f"its word means span only {rank} dimensions at layer {layer}. Choose others with `causal.layers`"
        )
    return rank
