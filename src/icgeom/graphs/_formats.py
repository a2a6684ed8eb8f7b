"""Graphs from files. The extension chooses the reader, and text of any other name is an edge list or a matrix."""

import io
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

import networkx as nx
import numpy as np

from icgeom._errors import InputError
from icgeom.files.arrays import READERS, read_arrays
from icgeom.files.edges import KONECT, Edge, holds_matrix, parse_edges
from icgeom.files.rows import Row, as_name, shown, split_rows
from icgeom.files.table import parse_table
from icgeom.files.text import TEXT_LIMIT, extension, read_text, reading
from icgeom.graphs._graph import MAX_NODES, Graph, check_size
from icgeom.graphs._sources import from_adjacency, from_networkx, in_natural_order

# Room for every edge of the largest graph.
_ARRAY_LIMIT = 100_000_000


class EdgeOptions(TypedDict):
    directed: bool | None
    ignore_weights: bool
    drop_self_loops: bool


def from_edge_list(
    path: str | Path,
    *,
    directed: bool | None = None,
    ignore_weights: bool = False,
    drop_self_loops: bool = False,
    header: bool | None = None,
) -> Graph:
    """A graph from a text file with two node names on each line, and perhaps a weight.

    Args:
        path: The file, of any name, gzipped or not.
        directed: As in `parse`.
        ignore_weights: As in `parse`.
        drop_self_loops: As in `parse`.
        header: As in `parse`.

    Returns:
        The graph. Nodes are numbered in the sorted order of their names (2 before 10, case ignored), which `labels`
        gives. So neither the order of the lines nor a repeated edge changes it.

    Raises:
        ValueError: If the file is missing or too large, a line is no edge or could mean two things, or as `Graph` does.
    """
    options = EdgeOptions(directed=directed, ignore_weights=ignore_weights, drop_self_loops=drop_self_loops)
    return _from_edge_text(read_text(path), Path(path), options, header)


def from_file(path: Path, options: EdgeOptions, header: bool | None) -> Graph:
    kind = extension(path)
    text = "" if kind in READERS and kind != ".mtx" else read_text(path, TEXT_LIMIT)
    # Plain edge lists are often called .net too.
    is_networkx = kind in _NETWORKX and (kind != ".net" or "*vertices" in text.lower())
    if not is_networkx and kind not in READERS:
        return (_from_table if holds_matrix(text, path) else _from_edge_text)(text, path, options, header)
    if header is not None:
        raise InputError(f"`header` is set, but {path} is a {kind} file, which has none.")
    return _from_networkx_text(text, path, options) if is_networkx else _from_arrays(path, options)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}{',' if str(error).startswith('line') else ':'} {error}") from None


def _from_edge_text(text: str, path: Path, options: EdgeOptions, header: bool | None) -> Graph:
    if konect := KONECT.match(text):
        if konect[1] == "bip":
            raise InputError(f"{path} is bipartite, so each number names two nodes. Give each node its own name.")
        if options["directed"] and konect[1] == "sym":
            raise InputError(f"`directed` is set, but {path} says that it is undirected.")
        options = options | {"directed": konect[1] == "asym" and options["directed"] is not False}
    top: list[Edge] = []
    if text.count("\n") > 10 * MAX_NODES:  # A huge graph is refused before it is all parsed.
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            top = parse_edges(text, path, header, head=10 * MAX_NODES)
    with _naming(path):
        check_size(len({name for edge in top for name in (edge.source, edge.target)}))
    return _from_edges(parse_edges(text, path, header), path, options)


def _from_edges(edges: list[Edge], path: Path, options: EdgeOptions) -> Graph:
    mentions = Counter(name for edge in edges for name in (edge.source, edge.target))
    with _naming(path):
        check_size(len(mentions))
        _check_spellings(mentions, path)
        node = {name: index for index, name in enumerate(in_natural_order(mentions))}
        weighted = not options["ignore_weights"] and any(edge.weight not in (None, 0, 1) for edge in edges)
        steps: dict[tuple[int, int], float] = {}
        for row, source, target, weight in edges:
            where = f"line {row.line}: the edge from {shown(source)} to {shown(target)}"
            if source == target and weight != 0 and not (weighted or options["drop_self_loops"]):
                raise InputError(f"{where} leads from a node to itself. Remove it, or set `drop_self_loops`.")
            if weighted and weight is None:
                raise InputError(f"{where} has no weight, but others have. Give it one, or set `ignore_weights`.")
            weight = weight if weighted and weight else float(weight != 0)
            if (earlier := steps.setdefault((node[source], node[target]), weight)) != weight:
                raise InputError(f"{where} had weight {earlier:g} before. List it once, or set `ignore_weights`.")
        if not options["directed"]:  # The way back has the same weight, unless a line gives it its own.
            steps = {(target, source): weight for (source, target), weight in steps.items()} | steps
        weights = np.zeros((len(node), len(node)))
        weights[tuple(np.transpose(list(steps)))] = list(steps.values())
        return from_adjacency(weights, None, path.name, list(node), **options)


def _check_spellings(mentions: Counter[str], path: Path) -> None:
    """Names that differ only in case may be meant, as in a graph of letters. A single such mention is a slip."""
    plain = {name: unicodedata.normalize("NFKC", name).casefold().removesuffix(".") or name for name in mentions}
    usual = {plain[name]: name for name in sorted(mentions, key=mentions.__getitem__)}
    if twins := [name for name in mentions if usual[plain[name]] != name]:
        message = f"{shown(twins[0])} and {shown(usual[plain[twins[0]]])} differ only in case or form"
        if sum(mentions[name] for name in twins) == 1:
            raise InputError(f"{message}. Spell them alike or, if they are two nodes, save the graph as GraphML.")
        warnings.warn(f"{path}: {message}, and are read as two nodes.", stacklevel=2)


def _from_table(text: str, path: Path, options: EdgeOptions, header: bool | None) -> Graph:
    table = parse_table(text, path, header, blank_is_zero=True)
    texts = [column for column in table.columns if table.is_text(column)]
    numbers = [column for column in table.columns if column not in texts]
    index = numbers[:1] if len(numbers) == len(table.rows) + 1 else []
    numbers = numbers[len(index) :]
    if len(numbers) != len(table.rows):
        raise InputError(
            f"{path} has {len(table.rows)} rows of {len(numbers)} numbers, but an adjacency matrix is square. "
            "If it is an edge list, head its columns `source`, `target` and `weight`."
        )
    rows = table.names((texts + index)[0]) if texts + index else None
    columns = [table.header[column] for column in numbers] if table.header else None
    if rows and columns and sorted(rows) == sorted(set(columns)):
        numbers = [numbers[columns.index(row)] for row in rows]
    weights = table.values(numbers)
    with _naming(path):
        return from_adjacency(weights, None, path.name, rows or columns, **options)


def _from_arrays(path: Path, options: EdgeOptions) -> Graph:
    arrays = read_arrays(path, _ARRAY_LIMIT)
    listed = next((arrays.pop(key) for key in ("labels", "words") if key in arrays), None)
    labels = None if listed is None else [as_name(label) for label in listed.ravel().astype(str)]
    tables = [array for array in arrays.values() if array.ndim == 2]
    square = [array for array in tables if array.shape[0] == array.shape[1]]
    if len(square) == 1:
        with _naming(path):
            return from_adjacency(square[0], None, path.name, labels, **options)
    if len(arrays) != 1 or labels or not tables or (tables[0].shape[1] not in (2, 3) and len(tables[0]) != 2):
        shapes = ", ".join(f"{name} {list(array.shape)}".strip() for name, array in arrays.items()) or "none"
        raise InputError(
            f"{path} must hold one square matrix, or just an array of edges: [edges, 2], [2, edges], "
            f"or [edges, 3] with weights. Its arrays: {shapes}."
        )
    pairs = tables[0].T if len(tables[0]) == 2 else tables[0]
    with _naming(path), reading(path, "an array of edges"):
        check_size(len(np.unique(pairs[:, :2])))
        edges = [
            Edge(Row(line, [], ""), as_name(source), as_name(target), float(weight[0]) if weight else None)
            for line, (source, target, *weight) in enumerate(pairs.tolist(), 1)
        ]
    return _from_edges(edges, path, options)


def _from_networkx_text(text: str, path: Path, options: EdgeOptions) -> Graph:
    name, read = _NETWORKX[extension(path)]
    if "<!ENTITY" in text:
        raise InputError(f"{path} declares XML entities, which are never expanded. Save it without them.")
    if read is None:
        lines = ["\0".join(row.filled) for row in split_rows(text, path, spaces_split=True)]
        if any("\0{" in line for line in lines):
            raise InputError(f"{path} gives its edges attributes. Save it as an edge list or as GraphML.")
        graph = nx.parse_adjlist(lines, "\1", "\0", nx.DiGraph if options["directed"] else nx.Graph)
    else:
        with reading(path, name), warnings.catch_warnings(action="ignore"):
            graph = read(text.strip())
    for _, attributes in graph.nodes(data=True):
        attributes.pop("pos", None)  # A drawing program's layout is not the graph's shape.
    for *_, attributes in graph.edges(data=True):
        attributes.update(graph.graph.get("edge_default", {}) | attributes)
    with _naming(path):
        composed = {node: unicodedata.normalize("NFC", node) for node in graph if isinstance(node, str)}
        if any(node != name for node, name in composed.items()):
            graph = nx.relabel_nodes(graph, composed)
        built = from_networkx(graph, name=path.name, order="sorted", **options)
        names = _names_beside_ids(graph)
        return Graph(built._matrix, built.positions, built.name, names, built.directed) if names else built


def _names_beside_ids(graph: Any) -> list[str] | None:
    """Gephi and igraph number the nodes, and keep their names in an attribute."""
    ids = in_natural_order(graph)
    for key in ("name", "label") if all(re.fullmatch(r"n?\d+", str(node)) for node in ids) else ():
        names = [as_name(graph.nodes[node].get(key, "")) for node in ids]
        if all(names) and len(set(names)) == len(ids) and names != list(map(str, ids)):
            return names
    return None


def _read_gml(text: str) -> Any:
    # networkx wants ASCII, with character references for the rest, and a label on every node.
    graph = nx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label=None)
    labels = nx.get_node_attributes(graph, "label")
    return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _read_pajek(text: str) -> Any:
    text = re.sub(r"(?m)^\s*(%.*)?\n", "", text + "\n")
    text = re.sub(r"(?im)^\*(arcs|edges)\s*\n(?=\*|\Z)", "", text)
    if max(map(len, text.split("\n"))) > 10_000:  # networkx would take minutes to split it.
        raise ValueError("a line is over 10,000 characters long")
    # networkx would misread the other sections in silence.
    if re.findall(r"(?m)^\*(?:arcs|edges)\w*", text.lower()) not in ([], ["*arcs"], ["*edges"]):
        raise ValueError("it must list its edges in one section, *Edges or *Arcs")
    return nx.parse_pajek(text.splitlines())


def _read_node_link(text: str) -> Any:
    data = json.loads(text)
    if not isinstance(data, dict) or "nodes" not in data or not {"links", "edges"} & set(data):
        raise ValueError("it must hold `nodes`, and `edges` or `links`")
    graph = nx.node_link_graph(data, edges="links" if "links" in data else "edges")
    if len({as_name(node) for node in graph}) > len(data["nodes"]):
        raise ValueError(f"an edge leads to {list(graph)[-1]!r}, which is not among the nodes")
    return graph


_NETWORKX: dict[str, tuple[str, Callable[[str], Any] | None]] = {
    ".graphml": ("GraphML", nx.parse_graphml),
    ".gexf": ("GEXF", lambda text: nx.read_gexf(io.StringIO(text))),
    ".gml": ("GML", _read_gml),
    ".net": ("Pajek", _read_pajek),
    ".paj": ("Pajek", _read_pajek),
    ".pajek": ("Pajek", _read_pajek),
    ".json": ("node-link JSON", _read_node_link),
    ".adjlist": ("an adjacency list", None),
}
