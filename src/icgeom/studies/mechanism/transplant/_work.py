"""The transplant's work. A pair of placements takes three prompts: one of each for the means, and one to patch."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg

from icgeom import causal
from icgeom.analysis import Task
from icgeom.graphs import Graph
from icgeom.model import Cut, Probe, Request
from icgeom.samplers import generator
from icgeom.studies import Lab
from icgeom.studies.causal_options import EDITS_VERSION
from icgeom.studies.mechanism.transplant._effects import MOST_WORDS, PARTS, PairEntry, TransplantEntry


def planes_of(
    centred: Float[np.ndarray, "word d_model"], nodes: Int[np.ndarray, " word"], graph: Graph
) -> list[Float[np.ndarray, "_ d_model"]]:
    """The directions of one placement's PC1–2, PC3–4 and graph, as rows."""
    components = np.linalg.svd(centred, full_matrices=False)[2][: len(centred) - 1]
    return [components[:2], components[2:4], graph.shape_basis[nodes].T @ centred]


def as_long_as(
    vectors: Float[np.ndarray, "word d_model"], models: Float[np.ndarray, "word d_model"]
) -> Float[np.ndarray, "word d_model"]:
    """Each vector, scaled to the norm of its row of `models`. A zero vector stays zero."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1) * np.linalg.norm(models, axis=1, keepdims=True)


@dataclass(frozen=True)
class Pair:
    """Words are numbered as the nodes of placement A, under both placements."""

    task: Task
    index: int
    layers: list[int]

    def _rng(self, *purpose: object) -> np.random.Generator:
        return generator(self.task.seed, "transplant", self.index, *purpose)

    @cached_property
    def words(self) -> list[str]:
        """Placed at random even under A, so that no order is lucky and a prior averages out."""
        drawn = self.task.words(self.task.conditions["task"], self.index)
        return [drawn[node] for node in self._rng("a").permutation(len(drawn))]

    @cached_property
    def nodes(self) -> dict[str, Int[np.ndarray, " word"]]:
        return {"a": np.arange(len(self.words)), "b": self._rng("b").permutation(len(self.words))}

    @cached_property
    def crossed(self) -> list[tuple[int, int]]:
        return list(itertools.product(self.task.first_words("transplant", self.index), range(len(self.words))))

    @cached_property
    def rows(self) -> list[int]:
        """The crossed probes that are patched: some words, each after a word of its own."""
        rng, n_words = self._rng("probes"), len(self.words)
        words = np.sort(rng.permutation(n_words)[:MOST_WORDS])
        return (rng.integers(len(self.crossed) // n_words, size=len(words)) * n_words + words).tolist()

    def _branching(
        self, placement: str, index: int, probes: Sequence[tuple[tuple[int, int], tuple]], is_averaged: bool
    ) -> Request:
        task, nodes = self.task, self.nodes[placement]
        placed = replace(task.conditions["task"], words=tuple(self.words[word] for word in np.argsort(nodes)))
        prompt = task.prompt(placed, index)
        place = task.cut_places(prompt)[-1]
        at, labels = prompt.starts[place], [pair[1] for pair, _ in probes] if is_averaged else None
        cut = Cut(
            at,
            [Probe(task.continuation(prompt, place, nodes[[*pair]].tolist()), edits) for pair, edits in probes],
            labels,
        )
        candidates, layers = [prompt.word_ids[node] for node in nodes], self.layers if is_averaged else []
        return Request(prompt.ids[:at], [], [], 1, [], candidates, layers, site=task.options.site, cuts=[cut])

    def fitting(self, placement: str) -> Request:
        return self._branching(placement, 2 * self.index, [(pair, ()) for pair in self.crossed], True)

    def differences(self, means: Sequence[np.ndarray]) -> Float[np.ndarray, "layer part word d_model"]:
        """The whole, and its projection on each kind of plane, of which A and B have one each."""
        centred, by_layer = [each - each.mean(axis=1, keepdims=True, dtype=float) for each in means], []
        for a, b in zip(*centred, strict=True):
            planes = (planes_of(each, self.nodes[name], self.task.graph) for name, each in (("a", a), ("b", b)))
            bases = [linalg.orth(np.vstack(both).T, rcond=1e-6) for both in zip(*planes, strict=True)]
            by_layer.append([b - a, *((b - a) @ basis @ basis.T for basis in bases)])
        return np.array(by_layer)

    def patching(self, differences: Iterable[Float[np.ndarray, "part word d_model"]]) -> Request:
        """Each probe word gets its own difference, and then, as a placebo, another word's at the same norm."""
        pairs = [self.crossed[row] for row in self.rows]
        words = np.array([word for _, word in pairs])
        n_words = len(self.words)
        others = (words + self._rng("placebo").integers(1, n_words, size=len(words))) % n_words
        probes: list[tuple[tuple[int, int], tuple]] = [(pair, ()) for pair in pairs]
        for layer, parts in zip(self.layers, differences, strict=False):
            shift = partial(causal.shift, layers=layer, site=self.task.options.site)
            for part in parts:
                moves = [*part[words], *as_long_as(part[others], part[words])]
                probes += [(pair, (shift(move),)) for pair, move in zip(pairs * 2, moves, strict=True)]
        return self._branching("a", 2 * self.index + 1, probes, False)


def record_transplant(lab: Lab, layers: list[int]) -> TransplantEntry:
    task, entries, requests = lab.task, [], []
    pairs = [Pair(task, index, layers) for index in range(task.options.causal.placements)]
    names = {placement: f"transplant means {placement}" for placement in "ab"}
    for placement, name in names.items():
        lab.record(name, [pair.fitting(placement) for pair in pairs])
    for pair, *fitted in zip(pairs, *map(lab.measurements.recorded, names.values()), strict=True):
        differences = pair.differences([recording.cuts[0].means for recording in fitted])
        norms = (differences**2).sum(axis=(2, 3))
        requests.append(pair.patching(differences))
        entries.append(
            PairEntry(
                node_under_b=pair.nodes["b"].tolist(),
                words=[pair.crossed[row][1] for row in pair.rows],
                rows_b=pair.rows,
                norm_shares=(norms / np.where(norms[:, :1] > 0, norms[:, :1], np.inf)).round(4).tolist(),
            )
        )
    units = [lab.measurements.entry.recordings[name] for name in names.values()]
    lab.record(
        "transplant patches",
        requests,
        edits_key=[EDITS_VERSION, units, task.seed, task.graph.edges, task.graph.positions.round(6) + 0.0],
    )
    return TransplantEntry(layers=layers, parts=list(PARTS), pairs=entries, placebos_among_words=True)
