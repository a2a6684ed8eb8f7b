"""The manifest's schema. It is part of the folder format, and stands apart from the config's schema."""

import hashlib
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Int
from pydantic import BaseModel, model_validator
from pydantic_core import to_json

from icgeom.graphs import Graph
from icgeom.prompts import Role, overrides, stated_transitions
from icgeom.samplers import BUILT_IN, beliefs
from icgeom.store import older

FORMAT = 4


class GraphEntry(BaseModel):
    name: str
    edges: list[tuple[int, int]]
    positions: list[list[float]]
    # Along each edge and back. None for a plain graph.
    weights: list[tuple[float, float]] | None = None
    loops: list[float] | None = None

    @classmethod
    def of(cls, graph: Graph) -> Self:
        both_ways = graph.weights[graph.edges, graph.edges[:, ::-1]]
        weights = None if graph.is_plain else both_ways.tolist()
        edges, positions = graph.edges.tolist(), graph.positions.tolist()
        loops = graph.loops.tolist() if graph.loops.any() else None
        return cls(name=graph.name, edges=edges, positions=positions, weights=weights, loops=loops)

    @cached_property
    def built(self) -> Graph:
        weights, edges = np.diag(self.loops or np.zeros(len(self.positions))), np.array(self.edges)
        weights[edges, edges[:, ::-1]] = self.weights or 1
        return Graph(weights, self.positions, self.name, directed=True)


class RuleEntry(BaseModel):
    """How each next node was drawn: by a built-in sampler, or else by the table that an outside one stated."""

    sampler: str = ""
    stay: float = 0.0
    teleport: float = 0.0
    transitions: list[list[float]] = []

    @classmethod
    def of(cls, sampler: Any, graph: Graph) -> Self | None:
        if type(sampler) in map(type, BUILT_IN.values()):
            return cls(sampler=sampler.name, stay=sampler.stay, teleport=sampler.teleport)
        table = stated_transitions(sampler, graph)
        return None if table is None else cls(transitions=table.tolist())

    def next_chances(self, graph: Graph, words: Int[np.ndarray, " place"], emissions: Any = None) -> np.ndarray:
        """The true chance of each next word, given the words so far."""
        if emissions is not None:
            steps = self.next_chances(graph, np.arange(graph.n_nodes))
            return beliefs(steps, emissions, words) @ steps @ emissions
        if self.transitions:
            return np.array(self.transitions)[words]
        return replace(BUILT_IN[self.sampler], stay=self.stay, teleport=self.teleport).next_chances(graph, words)


class ConditionEntry(BaseModel):
    """Prompt i is stored in `units[i]` and uses the words `draws[i % len(draws)]`."""

    graph: GraphEntry
    windows: list[tuple[int, int]]
    draws: list[list[str]]
    units: list[str]
    role: Role
    controls: str | None = None
    label: str = ""
    rule: RuleEntry | None = None
    crossed: bool = False
    # Format 2 kept only the crossed probes' means.
    crossed_predictions: bool = False
    # With emissions: each draw's word for each of their columns. `draws` then name each node by its likeliest words.
    emitted_words: list[list[str]] = []


class TaskEntry(BaseModel):
    seed: int
    sampler: str
    sampling: str
    in_pairs: bool
    chance: float | None
    separator: str
    average: str
    length: int
    contexts: list[int]
    layers: list[int]
    components: list[int]
    prior: list[int] | None
    split_words: list[str]
    conditions: dict[str, ConditionEntry]
    # Each node's chance of each word. None for one word to a node.
    emissions: list[list[float]] | None = None
    template: str = "{words}"
    between: str = ""
    chat: bool = False
    site: str = "resid_post"
    whole_vocabulary: bool = False
    # Whether each window is stored as two halves, as it is from format 2 on.
    halves: bool = False
    # Whether outsized activations were left out of the sums, as they are from format 4 on.
    drops_outsized: bool = False
    # The text of the token that each prompt starts with, or "" for none. None if that was not recorded.
    start_token: str | None = None
    # Activations that a user brought come with none.
    has_predictions: bool = True
    skipped: list[str] = []
    # What studies noted of their interventions.
    notes: dict[str, Any] = {}
    # The units of each `Lab.record`, by its name.
    recordings: dict[str, list[str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _translate(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or "recordings" in stored:
            return stored
        try:
            if "in_pairs" not in stored:
                stored = older.with_roles(stored, GraphEntry(**stored["conditions"]["task"]["graph"]).built)
            if switch := stored.get("notes", {}).get("switch"):
                switch["graph"]["matrix"] = GraphEntry(**switch["graph"]).built._matrix.tolist()
            return stored | {"recordings": older.recordings_in(stored.get("notes", {}))}
        except (LookupError, TypeError) as error:
            raise ValueError(f"a task cannot be read: {error!r}") from None

    @property
    def graph(self) -> Graph:
        return self.conditions["task"].graph.built

    def valid_words(self, graph: Graph) -> Bool[np.ndarray, "node word"]:
        """The words of each node's neighbours."""
        return (graph.weights if self.emissions is None else graph.weights @ self.emissions) > 0


class ModelEntry(BaseModel):
    name: str
    revision: str
    dtype: str
    backend: str
    n_layers: int
    d_model: int
    label: str | None = None


class Manifest(BaseModel):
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
        decisive = to_json({key: stored.get(key) for key in ("model", "tasks")})
        return stored | {"work": hashlib.sha256(decisive).hexdigest()}

    @model_validator(mode="after")
    def _say_what_format_1_lacks(self) -> Self:
        for name, task in self.tasks.items() if self.format == 1 else ():
            lacks = older.limits_of_format_1(
                name, task.in_pairs, "causal" in task.notes, overrides(task.graph, task.prior)
            )
            task.skipped = list(dict.fromkeys([*task.skipped, *lacks]))
        return self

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
        tasks = sorted(self.tasks.values(), key=lambda task: task.chat)
        return tasks[0].start_token

    def has_same_results(self, other: Self) -> bool:
        return self.model_dump(include={"model", "tasks"}) == other.model_dump(include={"model", "tasks"})
