"""Graphs from the short strings used in configs and on the command line."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np

from icgeom.errors import InputError, did_you_mean, shown
from icgeom.graphs.families import grid, hexagonal, line, ring, torus, tree
from icgeom.graphs.formats import EdgeOptions, from_file
from icgeom.graphs.graph import Graph
from icgeom.graphs.sources import from_adjacency, from_networkx

_NUMBER = r"\d{1,18}"
_TWO_SIZES = rf"{_NUMBER}[x×]{_NUMBER}"


class _Family(NamedTuple):
    """A built-in kind of graph: its builder, the pattern of its arguments, and how to write it."""

    build: Callable[..., Graph]
    pattern: str
    example: str


_FAMILIES = {
    "grid": _Family(grid, _TWO_SIZES, "grid:4x4"),
    "ring": _Family(ring, rf"{_NUMBER}(:[+-]?{_NUMBER})?", "ring:10, ring:7:3 (a step) or ring:0,2,1,3 (an order)"),
    "line": _Family(line, _NUMBER, "line:8"),
    "hex": _Family(hexagonal, _TWO_SIZES, "hex:3x3"),
    "torus": _Family(torus, _TWO_SIZES, "torus:4x4"),
    "tree": _Family(tree, _TWO_SIZES, "tree:2x3 (branching, then depth)"),
}


def parse(
    spec: str | os.PathLike[str] | Graph | nx.Graph,
    base: Path | None = None,
    *,
    directed: bool | None = None,
    ignore_weights: bool = False,
    drop_self_loops: bool = False,
    header: bool | None = None,
) -> Graph:
    """The graph that `spec` names. It has three nodes or more, as every metric needs.

    Args:
        spec: `grid:4x4`, `ring:10`, `ring:7:3` (a step), `ring:0,2,1,3` (an order), `line:8`, `hex:3x3`,
            `torus:4x4` or `tree:2x3`. Or a `Graph`, a networkx graph, or the path of a file: an edge list, an
            adjacency matrix, an array of edges, GraphML, GML, GEXF, Pajek, an adjacency list or node-link JSON.
        base: The folder that a path is relative to.
        directed: True makes each edge lead only the way that it is written, and False both ways. None follows a
            source that says which it is. Otherwise a list's edges lead both ways, and a matrix's must.
        ignore_weights: If true, every weight but 0 counts as 1.
        drop_self_loops: If true, edges from a node to itself are dropped. Otherwise a graph with weights keeps
            them as its `loops`, and one without refuses them.
        header: Whether a text file's first row is a header. None takes the usual headings for one, and warns of
            a first line that could be either, such as `0,1`.

    Returns:
        The graph. A file's nodes are in the sorted order of their names, or in the order of a matrix's rows.

    Raises:
        ValueError: If `spec` names no graph, a file is damaged, too large or could mean two things, an option
            does not apply to `spec`, or as `Graph` does.

    >>> parse("grid:3x4")
    Graph('grid:3x4', 12 nodes, 17 edges)
    """
    options = EdgeOptions(directed=directed, ignore_weights=ignore_weights, drop_self_loops=drop_self_loops)
    source = _look_up(os.fspath(spec).strip(), Path(base or "")) if isinstance(spec, str | os.PathLike) else spec
    if isinstance(source, Path):
        graph = from_file(source, options, header)
    elif header is not None:
        raise InputError("`header` is set, but the graph does not come from a file.")
    elif isinstance(source, Graph):
        graph = _with_options(source, options)
    elif isinstance(source, nx.Graph):
        graph = from_networkx(source, **options)
    else:
        raise InputError(f"A graph is text such as grid:4x4, a path, a Graph or a networkx graph, not {spec!r:.60}.")
    if graph.n_nodes < 3:
        raise InputError(f"The graph {graph.name} has only {graph.n_nodes} nodes. A shape needs at least three.")
    return graph


def _with_options(graph: Graph, options: EdgeOptions) -> Graph:
    """The graph as the options change it, or the very same if they change nothing."""
    if options["directed"] and np.array_equal(graph.weights, graph.weights.T):
        raise InputError(f"`directed` is set, but every edge of {graph.name} leads both ways.")
    keeps_directions = options["directed"] is not False
    loses_directions = graph.directed and not keeps_directions
    loses_weights = options["ignore_weights"] and not graph.is_plain
    loses_loops = options["drop_self_loops"] and graph.loops.any()
    if not (loses_directions or loses_weights or loses_loops):
        return graph
    options = options | {"directed": keeps_directions}
    return from_adjacency(graph._matrix, graph.positions, graph.name, graph.labels, **options)


def _look_up(spec: str, base: Path) -> Graph | Path:
    """The built-in graph or the file that `spec` names."""
    family, colon, arguments = "".join(spec.lower().split()).partition(":")
    if family == "hexagonal":
        family = "hex"
    path = base / os.path.expanduser(spec)
    is_file = os.path.isfile(path)
    if family in _FAMILIES and (colon or not is_file):
        return _member(family, arguments, spec)
    if is_file or re.search(r"[./\\]", spec):
        return path
    raise InputError(
        f"Unknown graph {shown(spec)}. {did_you_mean(family, _FAMILIES)} "
        "Write a family and a size, such as grid:4x4, or the path of an edge list."
    )


def _member(name: str, arguments: str, spec: str) -> Graph:
    """The graph of this family that `arguments` describe."""
    if name == "ring" and re.fullmatch(rf"{_NUMBER}(,{_NUMBER})+", arguments):
        order = [int(node) for node in arguments.split(",")]
        return ring(len(order), order=order)
    family = _FAMILIES[name]
    if not re.fullmatch(family.pattern, arguments):
        raise InputError(f"Cannot read the graph {shown(spec)}. Write it like {family.example}.")
    sizes = [int(number) for number in re.split("[x×:]", arguments)]
    return family.build(*sizes)
