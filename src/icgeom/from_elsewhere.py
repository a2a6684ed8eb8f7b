"""`icgeom.from_activations`: a run folder from activations that were recorded elsewhere."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Int

from icgeom import __version__, dull, graphs
from icgeom.activations import read_layers
from icgeom.errors import InputError
from icgeom.graphs import Graph
from icgeom.graphs.matching import Label, Nodes, as_labels
from icgeom.hooks import study_name
from icgeom.prompts.resolving import default_components, require_a_shape
from icgeom.recording.prompt_sums import PromptSums, Repeats, summed, summed_prompts
from icgeom.results import Results
from icgeom.store import ConditionEntry, GraphEntry, Manifest, ModelEntry, RunFolder, TaskEntry, hold
from icgeom.studies import with_built_ins

# Pairs of activations and nodes, each for a prompt or for a batch of prompts.
Prompts = Iterable[tuple[Any, Any]]

_TASK_NAME = "task"
_CONDITIONS = ("task", "control")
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


def from_activations(
    graph: Any,
    task: Prompts,
    control: Prompts | None = None,
    window: int | None = None,
    audit: bool | Sequence[dull.DullModel] = False,
    out: str | Path | None = None,
    studies: Sequence[object] = (),
    words: Sequence[str] | None = None,
) -> Results:
    """Judge activations that you recorded yourself, and write a report. It needs no model and no torch.

    As in a run, a word whose activation is outsized at any layer is left out, and the results say how many were.

    Args:
        graph: A `Graph`, or anything that `icgeom.graphs.parse` takes, such as `"grid:4x4"`.
        task: A pair (activations, nodes) for each prompt, or for each batch of prompts. The activations are a
            `transformers` model's output, a TransformerLens cache, or an array [layer, position, d]. The nodes are
            words or numbers, [position] or [prompt, position], with -100 at a position that is no node. A prompt is
            one sample. Any iterable will do, and each pair is used before the next is asked for.
        control: The same for each prompt with its words shuffled, in the same order.
        window: How many of each prompt's last words are averaged. Default: all.
        audit: Whether to try every claim on dull models that read the same nodes. A list adds your own, as for `run`.
        out: The folder to write. Default: `results/activations`.
        studies: Your own studies, as for `run`. Those that would ask the model for more are refused.
        words: The word of each node, in order. The figures show them, and the nodes may be given by them.

    Returns:
        The numbers, claims and figures of one task, which is called `"task"`.

    Raises:
        ValueError: There is no control, or a prompt cannot be used. The message names the prompt.
    """
    if control is None:
        raise InputError(_NO_CONTROL)
    if control is task:
        raise InputError(f"The control has the same activations as the task. {_NO_CONTROL}")
    if window is not None and not (isinstance(window, int | np.integer) and window >= 2):
        raise InputError(f"`window` counts positions, so it is a whole number from 2, not {window!r}.")
    for study in with_built_ins(studies).outside:
        if hasattr(study, "conditions") or hasattr(study, "interventions"):
            raise InputError(f"The study {study_name(study)} asks a model for more, and there is none. Use `run`.")
    shape = graphs.parse(graph)
    require_a_shape(shape, weights_suffice=True)
    if isinstance(words, str):
        raise InputError(f"`words` takes a list with the word of each node, not the text {words!r}.")
    nodes = Nodes.of(shape, None if words is None else as_labels(words).flat)
    dull_models = dull.with_built_ins(audit) if audit is not False else []

    folder = RunFolder(out or Path("results", "activations"))
    folder.check_writable()
    with hold(folder.path):
        folder.outputs()
        writer = _Writer(folder, shape, nodes.names, window)
        notices = _write_prompts(writer, task, control, nodes, window)
        manifest = writer.manifest([study_name(study) for study in studies], notices)
        if dull_models:
            manifest.audit = {model.__name__: _audited(writer, model) for model in dull_models}
            manifest.audit = _earlier_audit(folder, manifest) | manifest.audit
        folder.publish(manifest)
        results = Results(folder.path, studies)
        results.write_held_report()
    return results


def _audited(writer: "_Writer", model: dull.DullModel) -> Manifest:
    """The prompts as a dull model reads them. All have the same tokens, so several sets of vectors are tried."""
    manifests = []
    for number in range(dull.VECTOR_SETS):
        with dull.using_vector_set(number):
            manifests.append(writer.as_read_by(model).manifest([], []))
    first, *others = manifests
    first.audit = {str(number): other for number, other in enumerate(others, 1)}
    return first


def _earlier_audit(folder: RunFolder, manifest: Manifest) -> dict[str, Manifest]:
    """A user's dull model from an earlier audit of these results still counts."""
    try:
        earlier = folder.manifest()
    except InputError:
        return {}
    return earlier.audit if earlier.has_same_results(manifest) else {}


def _write_prompts(writer: "_Writer", task: Prompts, control: Prompts, nodes: Nodes, window: int | None) -> list[str]:
    """Check and write every prompt. Returns what a reader should know of how they were read."""
    notices: list[str] = []
    labels: dict[Label, None] = {}
    repeats = Repeats()
    # A prompt that visits neither end of the numbering waits here, until a later one shows where it begins.
    waiting: list[tuple[str, PromptSums]] = []

    def write_waiting() -> None:
        node_of = nodes.match(labels)
        for condition, prompt in waiting:
            writer.add(condition, prompt, np.array([node_of[label] for label in prompt.labels]))
        waiting.clear()

    for condition, number, prompt in _in_turn(task, control, nodes, window):
        with _naming(condition, number):
            writer.check_size(prompt)
            labels |= dict.fromkeys(prompt.labels)
            is_settled = nodes.is_settled(labels)
            repeats.check(condition, number, prompt.fingerprint)
        notices += [notice for notice in prompt.notices if notice not in notices]
        waiting.append((condition, prompt))
        if is_settled:
            write_waiting()
    if waiting:
        write_waiting()
        notices.append(_COUNTED_FROM_0.format(n=len(nodes.names)))
    return notices


def _in_turn(
    task: Prompts, control: Prompts, nodes: Nodes, window: int | None
) -> Iterator[tuple[str, int, PromptSums]]:
    """Each prompt of the task and then its control, with the condition's name and the prompt's number."""
    sources = [summed_prompts(prompts, nodes, window) for prompts in (task, control)]
    for number in itertools.count():
        missing = []
        for condition, source in zip(_CONDITIONS, sources, strict=True):
            with _naming(condition, number):
                prompt = next(source, None)
            if prompt is None:
                missing.append(condition)
            else:
                yield condition, number, prompt
        if len(missing) == len(_CONDITIONS):
            return
        if missing:
            with _naming(missing[0], number):
                raise InputError("It is missing. Give as many prompts in `control` as in `task`.")


@contextmanager
def _naming(condition: str, number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Prompt {number} of `{condition}`, counted from 0: {error}") from None


class _Writer:
    """Writes a unit for each prompt, and then the manifest that lists them."""

    def __init__(self, folder: RunFolder, graph: Graph, words: Sequence[str], window: int | None) -> None:
        self._folder = folder
        self._graph = graph
        self._words = list(words)
        self._window = window
        self._units: dict[str, list[str]] = {condition: [] for condition in _CONDITIONS}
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
        """`nodes` holds the node of each of the prompt's labels."""
        is_node = nodes == np.arange(len(self._words))[:, None]
        sums = np.zeros((2, len(self._layers), len(self._words), self._width), np.float32)
        for label, node in enumerate(nodes):
            sums[:, :, node] += prompt.sums[:, :, label]
        window = xr.Dataset(
            {
                "sums": (("half", "layer", "node", "d_model"), sums),
                "counts": (("half", "node"), prompt.counts @ is_node.T),
                "dropped": (("half", "node"), prompt.dropped @ is_node.T),
                "outsized": ("layer", prompt.outsized),
            }
        )
        # A task's first window is for comparing contexts. With only one context, it is the last again.
        unit = window.expand_dims(window=2 if condition == "task" else 1)
        walk = nodes[prompt.order]
        counted = (prompt.counts.tolist(), prompt.dropped.tolist(), prompt.outsized.tolist())
        digest = hashlib.sha256(repr((condition, self._window, sums.shape, walk.tolist(), counted)).encode())
        digest.update(sums.data)
        key = digest.hexdigest()[:32]
        self._folder.write(key, unit.assign(nodes=("word", walk)))
        self._units[condition].append(key)
        self._longest = max(self._longest, len(walk))

    def as_read_by(self, model: dull.DullModel) -> "_Writer":
        """The same prompts in a dull model, to which each node is a token."""
        writer = _Writer(self._folder, self._graph, self._words, self._window)
        tokens = np.arange(len(self._words))
        nodes = Nodes.called(tokens)
        for condition, keys in self._units.items():
            for key in keys:
                walk = self._folder.read(key, "nodes")["nodes"]
                activations, _ = dull.read(model, dull.every_start(walk), tokens)
                layers = read_layers(activations[:2], walk.shape, "its words")
                # As in a run, a dull model keeps all its words: a drift may grow to any length.
                prompt = summed(layers, walk.tolist(), nodes, self._window, drops_outsized=False)
                writer.check_size(prompt)
                writer.add(condition, prompt, np.array(prompt.labels))
        return writer

    def manifest(self, studies: list[str], notices: list[str]) -> Manifest:
        if len(self._units["task"]) < 2:
            raise InputError("Intervals are taken over prompts, so give 2 at least. A verdict needs 5.")
        length = self._longest
        window = (length - (self._window or length), length)
        described = partial(ConditionEntry, graph=GraphEntry.of(self._graph), draws=[self._words])
        conditions = {
            "task": described(windows=[window] * 2, units=self._units["task"], role="task"),
            "control": described(windows=[window], units=self._units["control"], role="control", controls="task"),
        }
        entry = TaskEntry(
            seed=0,
            sampler="activations",
            sampling="prompts of your own",
            in_pairs=False,
            chance=None,
            separator="",
            average="both",
            length=length,
            contexts=[length],
            layers=self._layers,
            components=list(default_components(self._graph)),
            prior=None,
            split_words=[],
            conditions=conditions,
            halves=True,
            drops_outsized=True,
            has_predictions=False,
            skipped=[_NOT_JUDGED, *notices],
        )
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
            tasks={_TASK_NAME: entry},
            figure_formats=[],
            notices=[],
            libraries={"icgeom": __version__, "numpy": np.__version__},
            config={"tasks": {}},
            studies=studies,
        )
