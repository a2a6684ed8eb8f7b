"""The manifest: what a run recorded, and in which units.

Its schema is part of the folder format, and stands apart from the config's. A field that older folders lack has what
held for them as its default.
"""

import hashlib
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import BaseModel, model_validator
from pydantic_core import to_json

from icgeom.graphs import Graph
from icgeom.prompts import Role, stated_transitions
from icgeom.samplers import BUILT_IN, beliefs
from icgeom.store import older

FORMAT = 4
# The parts of a manifest that decide the results.
_DECISIVE = ("model", "tasks")


class GraphEntry(BaseModel):
    """A graph as it is stored."""

    name: str
    edges: list[tuple[int, int]]
    positions: list[list[float]]
    # Along each edge and back. None for a plain graph.
    weights: list[tuple[float, float]] | None = None
    # From each node to itself. None if there are none.
    loops: list[float] | None = None

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """The entry from which `built` gives this graph again."""
        reversed_edges = graph.edges[:, ::-1]
        there_and_back = graph.weights[graph.edges, reversed_edges]
        return cls(
            name=graph.name,
            edges=graph.edges.tolist(),
            positions=graph.positions.tolist(),
            weights=None if graph.is_plain else there_and_back.tolist(),
            loops=graph.loops.tolist() if graph.loops.any() else None,
        )

    @cached_property
    def built(self) -> Graph:
        """The graph itself."""
        n_nodes = len(self.positions)
        matrix = np.diag(self.loops or np.zeros(n_nodes))
        edges = np.array(self.edges)
        reversed_edges = edges[:, ::-1]
        matrix[edges, reversed_edges] = self.weights or 1
        return Graph(matrix, self.positions, self.name, directed=True)


class RuleEntry(BaseModel):
    """How each next node was drawn: by a built-in sampler, or else by the table that an outside one stated."""

    sampler: str = ""
    stay: float = 0.0
    teleport: float = 0.0
    transitions: list[list[float]] = []

    @classmethod
    def of(cls, sampler: Any, graph: Graph) -> Self | None:
        """The rule of a `sampler`, or None if it states none."""
        is_built_in = any(type(sampler) is type(built_in) for built_in in BUILT_IN.values())  # A subclass is not.
        if is_built_in:
            return cls(sampler=sampler.name, stay=sampler.stay, teleport=sampler.teleport)
        table = stated_transitions(sampler, graph)
        if table is None:
            return None
        return cls(transitions=table.tolist())

    def next_chances(
        self, graph: Graph, words: Int[np.ndarray, " place"], emissions: Any = None
    ) -> Float[np.ndarray, "place word"]:
        """The true chance of each next word, given the words so far."""
        if emissions is None:
            return self._next_nodes(graph, words)
        steps = self._next_nodes(graph, np.arange(graph.n_nodes))
        return beliefs(steps, emissions, words) @ steps @ emissions

    def _next_nodes(self, graph: Graph, nodes: Int[np.ndarray, " place"]) -> Float[np.ndarray, "place node"]:
        if self.transitions:
            return np.array(self.transitions)[nodes]
        sampler = replace(BUILT_IN[self.sampler], stay=self.stay, teleport=self.teleport)
        return sampler.next_chances(graph, nodes)


class ConditionEntry(BaseModel):
    """A recorded `Condition`. Prompt i is stored in `units[i]`, and uses the words `draws[i % len(draws)]`."""

    graph: GraphEntry
    windows: list[tuple[int, int]]
    draws: list[list[str]]
    units: list[str]
    role: Role
    controls: str | None = None
    label: str = ""
    rule: RuleEntry | None = None
    # Whether every word was also read after every other, for context alone.
    crossed: bool = False
    # Whether the predictions from context alone are stored too, and not only the means.
    crossed_predictions: bool = False
    # With emissions: each draw's word for each of their columns. `draws` then name each node by its likeliest words.
    emitted_words: list[list[str]] = []


class TaskEntry(BaseModel):
    """A recorded `Task`. A field with no comment is as the task or its options have it."""

    seed: int
    # The sampler's name, and its description for a reader.
    sampler: str
    sampling: str
    in_pairs: bool
    # The accuracy of a blind guess, if the sampler knows it.
    chance: float | None
    separator: str
    average: str
    length: int
    contexts: list[int]
    layers: list[int]
    components: list[int]
    prior: list[int] | None
    # The words that take more than one token.
    split_words: list[str]
    conditions: dict[str, ConditionEntry]
    # Each node's chance of each word. None for one word to a node.
    emissions: list[list[float]] | None = None
    template: str = "{words}"
    between: str = ""
    chat: bool = False
    site: str = "resid_post"
    whole_vocabulary: bool = False
    # Whether each window is stored as two halves.
    halves: bool = False
    # Whether outsized activations were left out of the sums.
    drops_outsized: bool = False
    # The text of the token that each prompt starts with, or "" for none. None if that was not recorded.
    start_token: str | None = None
    # Activations that a user brought come with none.
    has_predictions: bool = True
    # Warnings on what was not recorded.
    skipped: list[str] = []
    # What studies noted of their interventions.
    notes: dict[str, Any] = {}
    # The units of each `Lab.record`, by its name.
    recordings: dict[str, list[str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _from_any_format(cls, stored: Any) -> Any:
        if not isinstance(stored, dict):
            return stored
        return older.task_of_today(stored, build_graph=lambda entry: GraphEntry(**entry).built)

    @property
    def graph(self) -> Graph:
        """The graph that the task teaches."""
        return self.conditions["task"].graph.built

    def valid_words(self, graph: Graph) -> Bool[np.ndarray, "node word"]:
        """The words of each node's neighbours."""
        if self.emissions is None:
            return graph.weights > 0
        return graph.weights @ self.emissions > 0


class ModelEntry(BaseModel):
    """The model that was recorded."""

    name: str
    revision: str
    dtype: str
    backend: str
    n_layers: int
    d_model: int
    label: str | None = None


class Manifest(BaseModel):
    """What `manifest.json` holds."""

    format: int = FORMAT
    model: ModelEntry
    tasks: dict[str, TaskEntry]
    figure_formats: list[str]
    notices: list[str]
    libraries: dict[str, str]
    config: dict[str, Any]
    # Where the model ran, if that is known.
    device: str = ""
    was_handed_in: bool = False
    # The folder that the config's relative paths start from, if that is known.
    working_folder: str = ""
    # Options that had no effect. Unlike notices, they belong to the config and not to the recording.
    ignored: list[str] = []
    # The outside studies that took part, by name only, and why any study's part is missing.
    studies: list[str] = []
    failures: dict[str, str] = {}
    # The same run on each dull model, by its name. Their units lie among the real model's. A dull model's
    # own `audit` holds its repeats with other random vectors.
    audit: dict[str, Self] = {}
    # The name by which sweeps know these results. Once stored, it is never worked out again.
    work: str = ""

    @model_validator(mode="before")
    @classmethod
    def _name_the_work(cls, stored: Any) -> Any:
        """From the values as they were stored, so that no change of schema can move it."""
        if not isinstance(stored, dict) or "work" in stored:
            return stored
        decisive = to_json({key: stored.get(key) for key in _DECISIVE})
        return stored | {"work": hashlib.sha256(decisive).hexdigest()}

    @model_validator(mode="after")
    def _say_what_its_format_lacks(self) -> Self:
        older.note_what_is_lacking(self)
        return self

    @property
    def given_config(self) -> dict[str, Any]:
        """The `config` without the options that were unset, at any depth, as a config file would hold it."""
        return _without_unset(self.config)

    @property
    def units(self) -> list[str]:
        """The key of every unit that the run and its audit rest on."""
        keys = []
        for task in self.tasks.values():
            for condition in task.conditions.values():
                keys += condition.units
            for recorded in task.recordings.values():
                keys += recorded
        for audited in self.audit.values():
            keys += audited.units
        return list(dict.fromkeys(keys))

    @property
    def start_token(self) -> str | None:
        """What the model's prompts start with. A chat's come last, since its template decides for them."""
        first_task = min(self.tasks.values(), key=lambda task: task.chat)
        return first_task.start_token

    def has_same_results(self, other: Self) -> bool:
        """Whether both recorded the same tasks on the same model."""
        return self.model_dump(include=set(_DECISIVE)) == other.model_dump(include=set(_DECISIVE))


def _without_unset(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_unset(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_unset(item) for item in value]
    return value
