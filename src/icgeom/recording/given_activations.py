"""A run's folder from activations that a user recorded elsewhere, for `icgeom.from_activations`."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from jaxtyping import Int

from icgeom import __version__, dull, graphs
from icgeom.activations import read_layers
from icgeom.errors import InputError
from icgeom.graphs import Graph
from icgeom.graphs.matching import Label, Nodes, as_labels
from icgeom.hooks import Studies, study_name
from icgeom.prompts import Role
from icgeom.prompts.resolving import default_components, require_a_shape
from icgeom.recording.audit import publish_audit
from icgeom.recording.prompt_sums import Prompts, PromptSums, Repeats, summed, summed_prompts
from icgeom.store import ConditionEntry, GraphEntry, Manifest, ModelEntry, RunFolder, TaskEntry

_TASK_NAME = "task"
# How many windows each condition stores. A task's first is for comparing contexts: with only one, it is the last again.
_N_WINDOWS = {"task": 2, "control": 1}

_NO_CONTROL = (
    "Every verdict needs a `control`. For each prompt, shuffle its words into a random order, run the model on "
    "that, and give those activations and nodes as `control=[(activations, nodes), ...]`, in the same order."
)
_NOT_JUDGED = (
    "These activations came without the model, so nothing that needs its predictions or further prompts is judged: "
    "whether it learns the graph, whether the shape is more than mixing with the word before, whether it grows with "
    "context, and whether the model uses it. `icgeom.run` tests those."
)
_COUNTED_FROM_0 = "No node is numbered 0 or {n}, so the numbers could count from 0 or from 1. They were counted from 0."


@dataclass(frozen=True)
class GivenActivations:
    """What the user gave, checked as far as it can be before any prompt is read.

    Attributes:
        graph: The graph that the prompts taught.
        nodes: How their labels meet its nodes.
        prompts: Those of `"task"` and those of `"control"`. Each can be read only once.
        window: How many of each prompt's last words are averaged. None for all.
    """

    graph: Graph
    nodes: Nodes
    prompts: dict[str, Prompts]
    window: int | None

    @classmethod
    def of(
        cls, graph: Any, task: Prompts, control: Prompts | None, window: int | None, words: Sequence[str] | None
    ) -> Self:
        """From the arguments of `from_activations`."""
        if control is None:
            raise InputError(_NO_CONTROL)
        if control is task:
            raise InputError(f"The control has the same activations as the task. {_NO_CONTROL}")
        if window is not None and not (isinstance(window, int | np.integer) and window >= 2):
            raise InputError(f"`window` counts positions, so it is a whole number from 2, not {window!r}.")
        shape = graphs.parse(graph)
        require_a_shape(shape, weights_suffice=True)
        if isinstance(words, str):
            raise InputError(f"`words` takes a list with the word of each node, not the text {words!r}.")
        nodes = Nodes.of(shape, None if words is None else as_labels(words).flat)
        return cls(graph=shape, nodes=nodes, prompts={"task": task, "control": control}, window=window)


def refuse_studies_that_need_a_model(studies: Studies) -> None:
    for study in studies.outside:
        if hasattr(study, "conditions") or hasattr(study, "interventions"):
            raise InputError(f"The study {study_name(study)} asks a model for more, and there is none. Use `run`.")


def record_given(folder: RunFolder, given: GivenActivations, studies: Studies, audit: bool) -> None:
    """Fill a folder that the caller holds, and make the result its current run."""
    folder.outputs()  # Marks the folder as icgeom's, before anything is put in it.
    writer = _Writer(folder, given)
    notices = _write_prompts(writer, given)
    manifest = writer.manifest([study_name(study) for study in studies.outside], notices)
    dull_models = studies.dull_models if audit else ()
    audited = {model.__name__: _audited(writer, model) for model in dull_models}

    folder.publish(manifest)
    if audited:
        publish_audit(folder, audited)


def _audited(writer: "_Writer", model: dull.DullModel) -> list[Manifest]:
    """The prompts as a dull model reads them. All have the same tokens, so each set of random vectors is tried."""
    manifests = []
    for vector_set in range(dull.VECTOR_SETS):
        with dull.using_vector_set(vector_set):
            manifests.append(writer.as_read_by(model).manifest())
    return manifests


def _write_prompts(writer: "_Writer", given: GivenActivations) -> list[str]:
    """Check and write every prompt. Returns what a reader should know of how they were read."""
    notices: list[str] = []
    labels_so_far: dict[Label, None] = {}
    repeats = Repeats()
    # A prompt that visits neither end of the numbering waits here, until a later one shows where it begins.
    waiting: list[tuple[str, PromptSums]] = []

    def write_waiting() -> None:
        node_of = given.nodes.match(labels_so_far)
        for condition, prompt in waiting:
            writer.add(condition, prompt, np.array([node_of[label] for label in prompt.labels]))
        waiting.clear()

    for condition, number, prompt in _in_turn(given):
        with _naming(condition, number):
            writer.check_size(prompt)
            labels_so_far |= dict.fromkeys(prompt.labels)
            is_settled = given.nodes.is_settled(labels_so_far)
            repeats.check(condition, number, prompt.fingerprint)
        notices += [notice for notice in prompt.notices if notice not in notices]
        waiting.append((condition, prompt))
        if is_settled:
            write_waiting()

    if waiting:
        write_waiting()
        notices.append(_COUNTED_FROM_0.format(n=len(given.nodes.names)))
    return notices


def _in_turn(given: GivenActivations) -> Iterator[tuple[str, int, PromptSums]]:
    """Each prompt of the task and then its control, with the condition's name and the prompt's number."""
    sources = {name: summed_prompts(prompts, given.nodes, given.window) for name, prompts in given.prompts.items()}
    for number in itertools.count():
        ended = []
        for condition, source in sources.items():
            with _naming(condition, number):
                prompt = next(source, None)
            if prompt is None:
                ended.append(condition)
            else:
                yield condition, number, prompt

        if len(ended) == len(sources):
            return
        if ended:
            with _naming(ended[0], number):
                raise InputError("It is missing. Give as many prompts in `control` as in `task`.")


@contextmanager
def _naming(condition: str, number: int) -> Iterator[None]:
    """Say which prompt an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Prompt {number} of `{condition}`, counted from 0: {error}") from None


class _Writer:
    """Writes a unit for each prompt, and then gives the manifest that lists them."""

    def __init__(self, folder: RunFolder, given: GivenActivations) -> None:
        self._folder = folder
        self._given = given
        self._n_nodes = len(given.nodes.names)
        self._units: dict[str, list[str]] = {condition: [] for condition in given.prompts}
        self._layers: list[int] = []
        self._width = 0
        self._longest = 0

    def check_size(self, prompt: PromptSums) -> None:
        """The first prompt sets the layers and the width."""
        width = prompt.sums.shape[-1]
        if not self._layers:
            self._layers = prompt.layers
            self._width = width
        size = (len(prompt.layers), width)
        first_size = (len(self._layers), self._width)
        if size != first_size:
            raise InputError(f"It has (layers, d) = {size}, and the first prompt has {first_size}.")
        if prompt.layers != self._layers:
            raise InputError(f"It has the layers {prompt.layers}, and the first prompt has {self._layers}.")

    def add(self, condition: str, prompt: PromptSums, nodes: Int[np.ndarray, " label"]) -> None:
        """Write the prompt's unit. `nodes` holds the node of each of its labels."""
        sums = np.zeros((2, len(self._layers), self._n_nodes, self._width), np.float32)
        for label, node in enumerate(nodes):
            sums[:, :, node] += prompt.sums[:, :, label]
        is_node = nodes[:, None] == np.arange(self._n_nodes)
        window = xr.Dataset(
            {
                "sums": (("half", "layer", "node", "d_model"), sums),
                "counts": (("half", "node"), prompt.counts @ is_node),
                "dropped": (("half", "node"), prompt.dropped @ is_node),
                "outsized": ("layer", prompt.outsized),
            }
        )
        walk = nodes[prompt.order]
        unit = window.expand_dims(window=_N_WINDOWS[condition]).assign(nodes=("word", walk))

        # No request stands behind this unit, so its own numbers are its key.
        counted = (prompt.counts.tolist(), prompt.dropped.tolist(), prompt.outsized.tolist())
        described = (condition, self._given.window, sums.shape, walk.tolist(), counted)
        digest = hashlib.sha256(repr(described).encode())
        digest.update(sums.data)
        key = digest.hexdigest()[:32]

        self._folder.write(key, unit)
        self._units[condition].append(key)
        self._longest = max(self._longest, len(walk))

    def as_read_by(self, model: dull.DullModel) -> "_Writer":
        """Write the same prompts as a dull model reads them, to which each node is a token."""
        writer = _Writer(self._folder, self._given)
        tokens = np.arange(self._n_nodes)
        nodes = Nodes.called(tokens)
        for condition, keys in self._units.items():
            for key in keys:
                walk = self._folder.read(key, "nodes")["nodes"]
                activations, _ = dull.read(model, dull.every_start(walk), tokens)
                # As in a run, its first two layers are kept, and all its words: a drift may grow to any length.
                layers = read_layers(activations[:2], walk.shape, "its words")
                prompt = summed(layers, walk.tolist(), nodes, self._given.window, drops_outsized=False)
                writer.check_size(prompt)
                writer.add(condition, prompt, np.array(prompt.labels))
        return writer

    def manifest(self, studies: Sequence[str] = (), notices: Sequence[str] = ()) -> Manifest:
        """Of the units so far. `studies` are the names of the user's, and `notices` go into the results' warnings."""
        if len(self._units["task"]) < 2:
            raise InputError("Intervals are taken over prompts, so give 2 at least. A verdict needs 5.")
        model = ModelEntry(
            name="your activations",
            revision="unknown",
            dtype="unknown",
            backend="unknown",
            n_layers=max(self._layers) + 1,
            d_model=self._width,
        )
        return Manifest(
            model=model,
            tasks={_TASK_NAME: self._task_entry(notices)},
            figure_formats=[],
            notices=[],
            libraries={"icgeom": __version__, "numpy": np.__version__},
            config={"tasks": {}},
            studies=list(studies),
        )

    def _task_entry(self, notices: Sequence[str]) -> TaskEntry:
        return TaskEntry(
            seed=0,
            sampler="activations",
            sampling="prompts of your own",
            in_pairs=False,
            chance=None,
            separator="",
            average="both",
            length=self._longest,
            contexts=[self._longest],
            layers=self._layers,
            components=list(default_components(self._given.graph)),
            prior=None,
            split_words=[],
            conditions={
                "task": self._condition_entry("task", controls=None),
                "control": self._condition_entry("control", controls="task"),
            },
            halves=True,
            drops_outsized=True,
            has_predictions=False,
            skipped=[_NOT_JUDGED, *notices],
        )

    def _condition_entry(self, name: Role, controls: str | None) -> ConditionEntry:
        end = self._longest
        start = end - (self._given.window or end)
        return ConditionEntry(
            graph=GraphEntry.of(self._given.graph),
            windows=[(start, end)] * _N_WINDOWS[name],
            draws=[list(self._given.nodes.names)],
            units=self._units[name],
            role=name,
            controls=controls,
        )
