"""The simpler shapes that could pass for a graph's: a ring cut open, a line with its ends joined, a grid's rows."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from icgeom.graphs import Graph
from icgeom.graphs.kinds import family_and_rows, rows_and_columns


@dataclass(frozen=True, eq=False)
class Rival:
    """Another arrangement of the same items.

    Attributes:
        description: What it is, in words that can follow "more than".
        distances: How far apart it has each two items, in steps.
        cut: The edge that it lacks, if it is a ring cut open.
    """

    description: str
    distances: Int[np.ndarray, "item item"]
    cut: tuple[int, int] | None = None


def usual_rivals(graph: Graph, words: tuple[str, ...]) -> dict[str, list[Rival]]:
    """By name. A name may stand for several arrangements, of which the hardest to beat decides."""
    family, _ = family_and_rows(graph)
    if family == "ring":
        return {"line": [_cut_open(graph, edge, words) for edge in graph.edges.tolist()]}
    if family == "line":
        hops = graph.hop_distances.astype(int)
        return {"ring": [Rival("a ring", np.minimum(hops, graph.n_nodes - hops))]}
    if family == "grid":
        return _rivals_of_a_grid(graph)
    return {}


def _along(places: Int[np.ndarray, " item"]) -> Int[np.ndarray, "item item"]:
    return np.abs(places[:, None] - places)


def _cut_open(ring: Graph, edge: list[int], words: tuple[str, ...]) -> Rival:
    one, other = edge
    hops = ring.hop_distances.astype(int)
    # The line starts at `one` and ends at `other`. A node on the far half is nearer to its end.
    places = np.where(hops[one] <= hops[other], hops[one], ring.n_nodes - 1 - hops[other])
    return Rival(f"a line that is cut between {words[one]} and {words[other]}", _along(places), (one, other))


def _rivals_of_a_grid(grid: Graph) -> dict[str, list[Rival]]:
    rows, columns = rows_and_columns(grid)
    lines = []
    for name, major, minor in ("rows", rows, columns), ("columns", columns, rows):
        length = minor.max() + 1
        turning_back = np.where(major % 2, length - 1 - minor, minor)
        lines.append(Rival(f"a line that reads its {name} in turn", _along(major * length + minor)))
        lines.append(Rival(f"a line that snakes along its {name}", _along(major * length + turning_back)))
    return {
        "rows": [Rival("its rows alone", _along(rows))],
        "columns": [Rival("its columns alone", _along(columns))],
        "line": lines,
    }
