"""The manifest's schema. It is part of the folder format, and stands apart from the config's schema."""

import hashlib
import re
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, model_validator
from pydantic_core import to_json

from icgeom import graphs
from icgeom.graphs import Graph

FORMAT = 1


class GraphEntry(BaseModel):
    name: str
    edges: list[tuple[int, int]]
    positions: list[list[float]]

    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls(name=graph.name, edges=graph.edges.tolist(), positions=graph.positions.tolist())

    @cached_property
    def built(self) -> Graph:
        adjacency = np.zeros((len(self.positions),) * 2)
        ends = np.array(self.edges).T
        adjacency[ends[0], ends[1]] = adjacency[ends[1], ends[0]] = 1
        return graphs.from_adjacency(adjacency, positions=self.positions, name=self.name)


class ConditionEntry(BaseModel):
    """Prompt i is stored in `units[i]` and uses the words `draws[i % len(draws)]`."""

    graph: GraphEntry
    windows: list[tuple[int, int]]
    draws: list[list[str]]
    units: list[str]


class CausalEntry(BaseModel):
    """A prompt's probes are its unpatched words, then [layer, subspace, pair], then [control, word, angle]."""

    layer: int
    layers: list[int]
    subspaces: list[str]
    pairs: list[list[tuple[int, int]]]
    lookup: list[list[list[float]]]
    rotated_words: int
    angles: list[float]
    probe_units: list[str]
    ablation_units: list[str]


class MechanismEntry(BaseModel):
    """Ablating `count` heads of a kind is the task's condition `<kind>-<count>`."""

    score_units: list[str]
    counts: list[int]


class TaskEntry(BaseModel):
    seed: int
    sampler: str
    separator: str
    average: str
    length: int
    contexts: list[int]
    layers: list[int]
    components: list[int]
    prior: list[int] | None
    irregular: list[str]
    split_words: list[str]
    conditions: dict[str, ConditionEntry]
    no_task_units: list[str] = []
    causal: dict[str, CausalEntry] = {}
    mechanism: MechanismEntry | None = None
    skipped: list[str] = []

    @property
    def graph(self) -> Graph:
        return self.conditions["task"].graph.built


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
    # Options that had no effect. Unlike notices, they belong to the config and not to the recording.
    ignored: list[str] = []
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

    @property
    def units(self) -> list[str]:
        return re.findall(r'"([0-9a-f]{32})"', self.model_dump_json(include={"tasks"}))

    def has_same_results(self, other: Self) -> bool:
        return self.model_dump(include={"model", "tasks"}) == other.model_dump(include={"model", "tasks"})
