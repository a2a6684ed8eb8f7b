"""`icgeom.from_activations`: a run folder from activations that were recorded elsewhere."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from icgeom import __version__, dull, graphs
from icgeom._arrays import as_float
from icgeom._engine.config.options import LEAST_WORDS
from icgeom._engine.hooks import study_name
from icgeom._engine.store import ConditionEntry, GraphEntry, Manifest, ModelEntry, RunFolder, TaskEntry, hold
from icgeom._engine.tasks.lengths import halves_of
from icgeom._engine.tasks.resolving import default_components, require_a_shape
from icgeom._errors import InputError, did_you_mean
from icgeom._results import Results
from icgeom.graphs import Graph
from icgeom.studies import _with_built_ins

Prompts = Iterable[tuple[Float[Any, "layer position d"], Sequence[int] | Sequence[str]]]

_NAME = "task"
_OUTSIZED = 5
_NO_CONTROL = (
    "Every verdict needs a `control`. For each prompt, shuffle its words into a random order, run the model on "
    "that, and give those activations and nodes as `control=[(activations, nodes), ...]`, in the same order."
)
_NOT_JUDGED = (
    "These activations came without the model, so nothing that needs its predictions or further prompts is judged: "
    "whether it learns the graph, whether the shape is more than mixing with the word before, whether it grows with "
    "context, and whether the model uses it. `icgeom.run` tests those."
)


def from_activations(
    graph: Any,
    task: Prompts,
    control: Prompts | None = None,
    window: int | None = None,
    audit: bool | Sequence[dull.DullModel] = False,
    out: str | Path | None = None,
    studies: Sequence[object] = (),
) -> Results:
    """Judge activations that you recorded yourself, and write a report. It needs no model and no torch.

    Args:
        graph: A `Graph`, or anything that `icgeom.graphs.parse` takes, such as `"grid:4x4"`.
        task: For each prompt, its activations [layer, position, d] and the node at each position, as a number from 0
            or one of the graph's labels. Leave out the positions that are no node. A prompt is one sample. Any
            iterable will do, and only one prompt is held at a time.
        control: The same for each prompt with its words shuffled, in the same order.
        window: How many of each prompt's last positions are averaged. Default: all.
        audit: Whether to try every claim on dull models that read the same nodes. A list adds your own, as for `run`.
        out: The folder to write. Default: `results/activations`.
        studies: Your own studies, as for `run`. Those that would ask the model for more are refused.

    Returns:
        The numbers, claims and figures of one task, which is called `"task"`.

    Raises:
        ValueError: There is no control, or a prompt cannot be used. The message names the prompt.
    """
    if control is None:
        raise InputError(_NO_CONTROL)
    if window is not None and not (isinstance(window, int | np.integer) and window >= 2):
        raise InputError(f"`window` counts positions, so it is a whole number from 2, not {window!r}.")
    for study in _with_built_ins(studies).outside:
        if hasattr(study, "conditions") or hasattr(study, "interventions"):
            raise InputError(f"The study {study_name(study)} asks a model for more, and there is none. Use `run`.")
    require_a_shape(shape := graphs.parse(graph), weights_suffice=True)
    dull_models = dull.with_the_seven(audit) if audit is not False else []
    folder = RunFolder(out or Path("results", "activations"))
    folder.check_writable()
    with hold(folder.path):
        folder.outputs()
        writer = _Writer(folder, shape, window)
        for number, pair in enumerate(itertools.zip_longest(task, control)):
            for condition, prompt in zip(writer.units, pair, strict=True):
                try:
                    writer.add(condition, prompt)
                except InputError as error:
                    raise InputError(f"Prompt {number} of `{condition}`, counted from 0: {error}") from None
        manifest = writer.manifest([study_name(study) for study in studies])
        manifest.audit = {model.__name__: writer.as_read_by(model).manifest([]) for model in dull_models}
        folder.publish(manifest)
        results = Results(folder.path, studies)
        results._write_report()
    return results


class _Writer:
    def __init__(self, folder: RunFolder, graph: Graph, window: int | None) -> None:
        self._folder, self._graph, self._window = folder, graph, window
        self._words = list(graph.labels or map(str, range(graph.n_nodes)))
        self.units: dict[str, list[str]] = {"task": [], "control": []}
        self._longest, self._size = 0, tuple[int, ...]()

    def _node(self, given: Any) -> int:
        if given in self._words:
            return self._words.index(given)
        if isinstance(given, int) and given in range(len(self._words)):
            return given
        hint = did_you_mean(str(given), self._words)
        raise InputError(f"{given!r} is no node of {self._graph.name}, which has 0 to {len(self._words) - 1}. {hint}")

    def _checked(self, prompt: Any) -> tuple[Float[np.ndarray, "layer position d"], Int[np.ndarray, " position"]]:
        if prompt is None:
            raise InputError("it is missing. Give as many prompts in `control` as in `task`.")
        if not (isinstance(prompt, Sequence) and len(prompt) == 2 and np.iterable(prompt[1])):
            raise InputError("give each prompt as a pair (activations, nodes).")
        activations, given = as_float(prompt[0], "activations"), prompt[1]
        nodes = [self._node(each.tolist() if hasattr(each, "tolist") else each) for each in given]
        if activations.ndim != 3 or activations.shape[1] != len(nodes) or not activations.size:
            raise InputError(
                f"for {len(nodes)} nodes, the activations need shape [layer, {len(nodes)}, d], and they have "
                f"{list(activations.shape)}."
            )
        self._size = self._size or activations.shape[::2]
        if activations.shape[::2] != self._size:
            raise InputError(f"it has (layers, d) = {activations.shape[::2]}, and the first prompt has {self._size}.")
        if len(nodes) < max(LEAST_WORDS, self._window or 0):
            raise InputError(f"it has {len(nodes)} positions, and needs {max(LEAST_WORDS, self._window or 0)}.")
        if len(faults := np.argwhere(~np.isfinite(activations).all(axis=-1))):
            raise InputError("it holds NaN or infinity, first at layer {}, position {}.".format(*faults[0]))
        return activations, np.array(nodes)

    def add(self, condition: str, prompt: Any) -> None:
        activations, nodes = self._checked(prompt)
        start = len(nodes) - (self._window or len(nodes))
        is_node = nodes == np.arange(len(self._words))[:, None]
        halves = [slice(*half) for half in halves_of(start, len(nodes))]
        sums = np.array([is_node[:, half] @ activations[:, half] for half in halves], dtype=np.float32)
        norms = np.linalg.norm(activations[:, start:], axis=-1)
        stored = {
            "sums": (("half", "layer", "node", "d_model"), sums),
            "counts": (("half", "node"), [is_node[:, half].sum(axis=1) for half in halves]),
            "outsized": ("layer", np.sum(norms > _OUTSIZED * np.median(norms, axis=1, keepdims=True), axis=1)),
        }
        # A task's first window is for comparing contexts. With only one context, it is the last again.
        arrays = xr.Dataset(stored).expand_dims(window=2 if condition == "task" else 1).assign(nodes=("word", nodes))
        key = hashlib.sha256(repr((condition, start, sums.shape, nodes.tolist())).encode() + sums.tobytes()).hexdigest()
        self._folder.write(key[:32], arrays)
        self.units[condition].append(key[:32])
        self._longest = max(self._longest, len(nodes))

    def as_read_by(self, model: dull.DullModel) -> "_Writer":
        """The same prompts in a dull model, to which each node is a token."""
        writer = _Writer(self._folder, self._graph, self._window)
        for condition, keys in self.units.items():
            for nodes in (self._folder.read(key, "nodes")["nodes"] for key in keys):
                layers, _ = dull.read(model, dull.every_start(nodes), np.arange(len(self._words)))
                writer.add(condition, (layers[:2], nodes))
        return writer

    def manifest(self, studies: list[str]) -> Manifest:
        if len(self.units["task"]) < 2:
            raise InputError("Intervals are taken over prompts, so give 2 at least. A verdict needs 5.")
        (n_layers, d_model), length = self._size, self._longest
        window = (length - (self._window or length), length)
        described = partial(ConditionEntry, graph=GraphEntry.of(self._graph), draws=[self._words])
        conditions = {
            "task": described(windows=[window] * 2, units=self.units["task"], role="task"),
            "control": described(windows=[window], units=self.units["control"], role="control", controls="task"),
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
            layers=list(range(n_layers)),
            components=list(default_components(self._graph)),
            prior=None,
            split_words=[],
            conditions=conditions,
            halves=True,
            has_predictions=False,
            skipped=[_NOT_JUDGED],
        )
        unknown = dict.fromkeys(("revision", "dtype", "backend"), "unknown")
        return Manifest(
            model=ModelEntry(name="your activations", n_layers=n_layers, d_model=d_model, **unknown),
            tasks={_NAME: entry},
            figure_formats=[],
            notices=[],
            libraries={"icgeom": __version__, "numpy": np.__version__},
            config={"tasks": {}},
            studies=studies,
        )
