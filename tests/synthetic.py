"""Run folders recorded from a made-up model whose geometry and behaviour a test plants."""

import runpy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from icgeom import dull
from icgeom.analysis.stage import StoredRun, analyse, claims_of
from icgeom.config import config_and_folder
from icgeom.model import Probed, Recording
from icgeom.prompts import resolve_task
from icgeom.recording.dull_engine import DullEngine, for_dull_models
from icgeom.recording.progress import Progress
from icgeom.recording.recorder import Setup, record
from icgeom.recording.units import Reading
from icgeom.store import RunFolder
from icgeom.studies import with_built_ins

WIDTH, LAYERS = 32, 3


def unit_positions(graph):
    centred = graph.positions - graph.positions.mean(axis=0)
    return centred / np.sqrt((centred**2).mean())


def harmonic(n_nodes, frequency):
    angles = 2 * np.pi * frequency * np.arange(n_nodes) / n_nodes
    return np.sqrt(2) * np.column_stack([np.cos(angles), np.sin(angles)])


def taught_shape(case):
    return unit_positions(case.graph) * (not case.shuffled)


def perfect_learner(case, nodes):
    table = case.graph.adjacency / case.graph.degrees[:, None]
    return table[nodes] if not case.shuffled else no_learner(case, nodes)


def no_learner(case, nodes):
    return np.full((len(nodes), case.graph.n_nodes), 1 / case.graph.n_nodes)


@dataclass(frozen=True)
class Case:
    condition: str
    graph: object
    shuffled: bool
    layer: int = LAYERS - 1
    end: int = 0
    # Each node's place among the task's own words, where prompts place them afresh.
    words: object = field(default_factory=lambda: slice(None))


class Recorded:
    """A folder's `Analysis`. Most tests want only its tasks or its claims, which come without the rest."""

    def __init__(self, path, studies):
        self.folder = RunFolder(path)
        self._stored = StoredRun.open(self.folder)
        self._studies = studies
        self.manifest = self._stored.manifest
        self.tasks = self._stored.tasks

    @cached_property
    def claims(self):
        return [each.claim for each in claims_of(self._stored, self._studies)]

    @cached_property
    def analysis(self):
        return analyse(self._stored, self._studies)

    @property
    def summary(self):
        return self.analysis.summary

    @property
    def numbers(self):
        return self.analysis.numbers

    @property
    def warnings(self):
        return self.analysis.warnings


@dataclass
class World:
    """`points(case)` are the word means before noise. Probes are decoded from the columns `read`."""

    info: object
    points: object = taught_shape
    predict: object = perfect_learner
    read: slice = field(default_factory=lambda: slice(None))
    noise: float = 0.1
    # Each word's own direction, without which a control's halves would have nothing in common.
    identity: float = 0.5
    dtype: str = "float32"
    backend: str = "transformer-lens"
    notices: tuple = ()
    device: str = "cpu"
    ignored, label, is_owned = (), None, True

    def record(self, path, seed=0, studies=(), **options):
        studies = with_built_ins(studies)
        self.info = replace(self.info, n_layers=LAYERS, d_model=WIDTH)
        options = {"length": 400, "window": 200, "contexts": [200], "prompts": 8} | options
        if "causal" in options:
            options["causal"] = {"placements": 0} | options["causal"]
        config, _ = config_and_folder({"tasks": {"it": options}, "figures": {"formats": []}}, {}, studies.schema)
        self.task = resolve_task("it", config.tasks["it"], seed, self.info, studies)
        path.mkdir(exist_ok=True)
        record(Setup(config, studies, path, Progress(quiet=True)), [self.task], self)
        return Recorded(path, studies)

    def means(self, case):
        points = self.points(case)
        means = self.identity * np.eye(len(points), WIDTH, WIDTH - len(points))
        means[:, : points.shape[1]] += points
        return means

    def run(self, jobs):
        for job in jobs:
            unit, name = job.make(), job.label.split()[-1].replace("steering", "task")
            condition = self.task.conditions.get(name, self.task.conditions["control"])
            case, rng = (
                Case(name, condition.graph, condition.role == "control"),
                np.random.default_rng(int(job.key, 16)),
            )
            if condition.places:
                own = [self.task.vocabulary.word(word)[0] for word in condition.words]
                case = replace(case, words=[own.index(token) for token in unit.request.candidates])
            if isinstance(unit, Reading):
                arrays = self.reading(unit, case, rng)
            else:
                respond, nothing = self.sentences if unit.request.layers else self.probing, np.empty(0)
                arrays = unit.labelled(Recording(*[nothing] * 4, cuts=(respond(unit.request, case, rng),)))
            # Stored without their axes, as the audit's units are, which takes a third of the time.
            yield job, arrays.assign_attrs(bare=True)

    def reading(self, unit, case, rng):
        request = unit.request
        labels = [request.labels[start:end] for start, end in request.windows]
        counts = np.array([np.bincount(each[each >= 0], minlength=request.n_classes) for each in labels])
        ends = [end for _, end in request.windows[1::2] for _ in "ab"] + [len(unit.nodes)] * len(request.cuts)
        by_end = {end: [self.means(replace(case, layer=at, end=end)) for at in request.layers] for end in set(ends)}
        means = np.array([by_end[end] for end in ends])
        means, crossed = np.split(means + self.noise * rng.normal(size=means.shape), [len(counts)])
        sums, outsized = means * counts[:, None, :, None], np.zeros(means.shape[:2], dtype=int)
        seconds = np.tile(np.arange(request.n_classes), len(unit.first_words[0]) if request.cuts else 0)
        cuts = tuple(
            Probed(each, self.predict(case, np.append(unit.nodes, seconds))[-len(seconds) :]) for each in crossed
        )
        return unit.labelled(Recording(sums, counts, self.predict(case, unit.nodes), outsized, cuts=cuts))

    def sentences(self, request, case, rng):
        means = self.means(case) + self.noise * rng.normal(size=(LAYERS, case.graph.n_nodes, WIDTH))
        return Probed(means, np.empty(0))

    def probing(self, request, case, rng):
        means = self.means(case)
        rows, words = [], [probe.ids for probe in request.cuts[0].probes[: len(means)]]
        for probe in request.cuts[0].probes:
            activation = torch.tensor(means[words.index(probe.ids)])
            for edit in probe.edits:
                activation = edit.apply(activation)
            rows.append(activation.numpy()[self.read])
        weights = np.array(rows) @ np.linalg.pinv(means[:, self.read], rtol=1e-9) + 1 / len(means)
        chances = weights @ self.predict(case, np.arange(len(means)))
        return Probed(np.empty(0), chances.clip(0, 1))


def resolved(info, seed=0, **options):
    studies = with_built_ins(())
    return resolve_task("it", studies.schema(tasks={"it": options}).tasks["it"], seed, info, studies)


Typos = runpy.run_path(str(Path(__file__).parents[1] / "analyses" / "typos.py"))["Typos"]
Steering = runpy.run_path(str(Path(__file__).parents[1] / "analyses" / "steering.py"))["Steering"]


def dull_run(model, info, path, **options):
    """A run folder with a dull model in the real one's place, with all three of its layers."""
    studies = with_built_ins(())
    options = {"length": 400, "window": 200, "contexts": [200], "prompts": 8} | options
    if "causal" in options:
        options["causal"] = {"placements": 0} | options["causal"]
    config, _ = config_and_folder({"tasks": {"it": options}, "figures": {"formats": []}}, {}, studies.schema)
    task = resolve_task("it", config.tasks["it"], 0, replace(info, n_layers=3), studies)
    task = replace(for_dull_models(task), options=task.options, layers=task.layers)
    path.mkdir(exist_ok=True)
    record(Setup(config, studies, path, Progress(quiet=True)), [task], DullEngine(model, task.model))
    return Recorded(path, studies)


def several_steps(texts, candidates):
    """No dull model: it holds where one to four steps over the pairs that it has seen lead, and predicts the first."""
    held, weights = np.zeros((len(texts), dull.WIDTH)), np.zeros((len(texts), len(candidates)))
    for row, text in enumerate(texts):
        is_word = np.equal.outer(text, candidates).astype(np.float32)
        counts = is_word[:-1].T @ is_word[1:]
        steps, reached = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), [is_word[-1]]
        for _ in range(4):
            reached.append(reached[-1] @ steps)
        held[row], weights[row] = np.sum(reached, axis=0) @ dull.vectors(candidates), reached[1]
    return held, weights
