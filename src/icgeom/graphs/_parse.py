"""Graphs from the short strings used in configs and on the command line."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from icgeom._errors import InputError, did_you_mean
from icgeom.graphs._families import grid, hexagonal, line, ring, torus, tree
from icgeom.graphs._graph import Graph
from icgeom.graphs._sources import from_file

_NUMBER = r"\d{1,18}"
_TWO_SIZES = rf"{_NUMBER}[x×]{_NUMBER}"
# Each family's builder, the pattern of its arguments, and an example.
_FAMILIES: dict[str, tuple[Callable[..., Graph], str, str]] = {
    "grid": (grid, _TWO_SIZES, "grid:4x4"),
    "ring": (ring, rf"{_NUMBER}(:[+-]?{_NUMBER})?", "ring:10, ring:7:3 (a step) or ring:0,2,1,3 (an order)"),
    "line": (line, _NUMBER, "line:8"),
    "hex": (hexagonal, _TWO_SIZES, "hex:3x3"),
    "torus": (torus, _TWO_SIZES, "torus:4x4"),
    "tree": (tree, _TWO_SIZES, "tree:2x3 (branching, then depth)"),
}


def parse(spec: str, base: Path | None = None) -> Graph:
    """The graph that `spec` names. It has three nodes or more, as every metric needs.

    `spec` is `grid:4x4`, `ring:10`, `ring:7:3` (a step), `ring:0,2,1,3` (an order), `line:8`, `hex:3x3`,
    `torus:4x4`, `tree:2x3`, or the path of an edge list or adjacency matrix, relative to `base`.
    """
    graph = _build(spec.strip(), Path(base or ""))
    if graph.n_nodes < 3:
        raise InputError(f"The graph {spec!r} has only {graph.n_nodes} nodes. A shape needs at least three.")
    return graph


def _build(spec: str, base: Path) -> Graph:
    family, colon, arguments = "".join(spec.lower().split()).partition(":")
    family = "hex" if family == "hexagonal" else family
    path = base / os.path.expanduser(spec)
    if family in _FAMILIES and (colon or not os.path.isfile(path)):
        return _member(family, arguments, spec)
    if os.path.isfile(path) or re.search(r"[./\\]", spec):
        return from_file(path)
    raise InputError(
        f"Unknown graph {spec!r}. {did_you_mean(family, _FAMILIES)} "
        "Write a family and a size, such as grid:4x4, or the path of an edge list."
    )


def _member(family: str, arguments: str, spec: str) -> Graph:
    build, pattern, example = _FAMILIES[family]
    if family == "ring" and re.fullmatch(rf"{_NUMBER}(,{_NUMBER})+", arguments):
        order = [int(node) for node in arguments.split(",")]
        return ring(len(order), order=order)
    if not re.fullmatch(pattern, arguments):
        raise InputError(f"Cannot read the graph {spec!r}. Write it like {example}.")
    return build(*(int(number) for number in re.split("[x×:]", arguments)))
