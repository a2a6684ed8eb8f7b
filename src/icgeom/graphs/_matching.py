"""The one rule by which words and labelled rows meet a graph's nodes: by name where there are names, else by order."""

import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple

from icgeom._errors import InputError
from icgeom._word_sets import known_cycle
from icgeom.files.rows import as_name
from icgeom.graphs._graph import Graph


class Match(NamedTuple):
    """Each row's node, each node's name, and a phrase that says how they met."""

    nodes: list[int]
    names: tuple[str, ...]
    how: str


def is_named(graph: Graph) -> bool:
    """Whether the nodes have names other than numbers."""
    return not all(label.lstrip("-").isdecimal() for label in graph.labels or ())


def in_node_order(words: Sequence[str], graph: Graph) -> tuple[str, ...]:
    """Each node's word. Words that the graph names go to their own nodes, and any others go in order."""
    if len(words) != graph.n_nodes:
        raise InputError(f"There are {len(words)} words, but the graph {graph.name} has {graph.n_nodes} nodes.")
    if graph.labels is not None and set(words) == set(graph.labels):
        return graph.labels
    if graph.labels is not None and is_named(graph):
        shared = _folded(words) & _folded(graph.labels)
        if 2 * len(shared) >= len(words):
            raise InputError(
                f"The words match the nodes of {graph.name} only in part. {_differences(words, graph.labels)}"
            )
        if shared:
            warnings.warn(
                f"The words go to the nodes of {graph.name} in order, though it has a node named {_listed(shared)}.",
                stacklevel=2,
            )
    return tuple(words)


def match_rows(n_rows: int, labels: Sequence[object] | None, words: Sequence[object] | None, graph: Graph) -> Match:
    """Where rows go. `labels` has one entry for each row, and `words` one for each node, in the order of the rows."""
    n, given = graph.n_nodes, None if words is None else [as_name(word) for word in words]
    own = [as_name(label) for label in graph.labels or range(n)]
    names = tuple(own) if given is None else in_node_order(given, graph)
    node = {name: index for index, name in enumerate(names)}
    if len(node) < n:
        raise InputError(f"The word {next(w for w in names if names.count(w) > 1)!r} is given for more than one node.")
    in_turn = [node[word] for word in given or names]
    placed = given is not None and names == graph.labels
    by_order = "by the words, in the order given" if placed else f"by order, to the nodes {_listed(names, sort=False)}"
    if labels is None:
        if n_rows != n:
            raise InputError(
                f"There are {n_rows} rows, but the graph {graph.name} has {n} nodes. "
                "Give one mean for each node, or a label for each row."
            )
        return Match(in_turn, names, by_order)
    rows = [as_name(label) for label in labels]
    if len(rows) != n_rows:
        raise InputError(f"There are {n_rows} rows, but {len(rows)} labels. Give one label for each row.")
    schemes = {
        "by label": node,
        "by label, to the graph's own names": {name: index for index, name in enumerate(own)},
        **{f"by number, counted from {first}": {str(first + i): in_turn[i] for i in range(n)} for first in (0, 1)},
    }
    for how, scheme in schemes.items():
        if set(rows) == set(scheme):
            if how.startswith("by number") and is_named(graph) and not placed:
                how += by_order.removeprefix("by order")
            return Match([scheme[row] for row in rows], names, how)
    nearest = max(schemes.values(), key=lambda scheme: len(_folded(rows) & _folded(scheme)))
    unrelated = not _folded(rows) & _folded(nearest)
    if unrelated and given is None and graph.labels is None and len(set(rows)) == n_rows == n:
        _check_calendar(rows)
        return Match(in_turn, tuple(rows), f"by order, since {graph.name} has no names: {_listed(rows, sort=False)}")
    remedy = " Give the words of the graph's nodes, in node order, with --words." if unrelated and given is None else ""
    raise InputError(f"The labels do not match the nodes of {graph.name}. {_differences(rows, nearest)}{remedy}")


def _check_calendar(rows: list[str]) -> None:
    """Days or months out of their own order may be in a taught one, but hardly in the alphabet's."""
    cycle = known_cycle(rows)
    if cycle and not any(rows == cycle[first:] + cycle[:first] for first in range(len(rows))):
        message = (
            f"The order of the rows is {_listed(rows, sort=False)}, which is not the calendar's. "
            f"Give --words {'weekdays' if len(rows) == 7 else 'months'}, or list the words in node order."
        )
        if rows == sorted(rows):
            raise InputError(message)
        warnings.warn(message, stacklevel=2)


def _folded(names: Collection[str]) -> set[str]:
    return {name.casefold() for name in names}


def _listed(names: Collection[str], sort: bool = True) -> str:
    shown = [repr(name) for name in (sorted(names) if sort else names)]
    return ", ".join(shown if len(shown) <= 4 else [*shown[:4], "…"])


def _differences(given: Collection[str], known: Collection[str]) -> str:
    strange, missing = set(given) - set(known), set(known) - set(given)
    spelling = {name.casefold(): name for name in known}
    if twin := next((name for name in given if name in strange and name.casefold() in spelling), None):
        return f"{twin!r} and the node {spelling[twin.casefold()]!r} differ only in case. Spell them alike."
    findings = {"No node is named": strange, "Nothing is given for": missing}
    return " ".join(f"{opening} {_listed(names)}." for opening, names in findings.items() if names)
