"""Which built-in kind a graph is of, from its structure alone, and so what to call a task on it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from icgeom import graphs
from icgeom.errors import InputError
from icgeom.graphs import Graph
from icgeom.prompts import overrides
from icgeom.store import TaskEntry
from icgeom.word_sets import CALENDARS, known_cycle

_LATTICES = {"grid": graphs.grid, "torus": graphs.torus, "hex": graphs.hexagonal}
_NOUNS = {"hex": "hexagonal lattice", None: "graph"}


def _distances(graph: Graph) -> list[list[float]]:
    return sorted(np.sort(graph.hop_distances).tolist())


def family_and_rows(graph: Graph) -> tuple[str | None, int]:
    if len(graph.edges) == graph.n_nodes - 1:
        return "line" if graph.degrees.max() <= 2 else "tree", 0
    if (graph.degrees == 2).all():
        return "ring", 0
    for name, make in _LATTICES.items():
        for rows in (rows for rows in range(2, graph.n_nodes) if graph.n_nodes % rows == 0):
            with suppress(InputError):
                lattice = make(rows, graph.n_nodes // rows)
                if len(lattice.edges) == len(graph.edges) and _distances(lattice) == _distances(graph):
                    return name, rows
    return None, 0


def title_of(entry: TaskEntry) -> str:
    graph, (family, rows) = entry.graph, family_and_rows(entry.graph)
    is_directed = ((graph.weights > 0) != (graph.weights.T > 0)).any()
    kind = "directed" if is_directed else "weighted" if np.ptp(graph.weights[graph.weights > 0]) else ""
    size, words = f"{rows}×{graph.n_nodes // rows}" if rows else f"{graph.n_nodes}-node", ""
    if cycle := known_cycle(entry.conditions["task"].draws[0]):
        calendar = next(name for name, own in CALENDARS.items() if len(own) == len(cycle))
        size, words = (
            size if rows else "",
            f"of reordered {calendar}" if overrides(graph, entry.prior) else f"of {calendar}",
        )
    return " ".join(filter(None, ("the", kind, size, _NOUNS.get(family, family), words)))


def told_apart(titles: Mapping[str, str]) -> dict[str, str]:
    """Tasks that have the same title get their names beside it."""
    counts = Counter(titles.values())
    return {name: title if counts[title] == 1 else f"{title} ({name})" for name, title in titles.items()}
