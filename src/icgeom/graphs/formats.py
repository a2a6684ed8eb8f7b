"""Graphs from files. The extension chooses the reader, and text of any other name is an edge list or a matrix."""

import io
import json
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

import networkx as nx
import numpy as np
from jaxtyping import Float

from icgeom.errors import InputError, listed, shown
from icgeom.files.arrays import READERS, read_arrays
from icgeom.files.chances import look_like_chances, refuse_margins, rows_add_up, wrong_sums
from icgeom.files.edges import KONECT, Edge, check_left_out, holds_matrix, nodes_of, parse_edges
from icgeom.files.rows import as_name, counts_up, split_rows
from icgeom.files.table import INDEX_HEADINGS, NODE_HEADINGS, Table, parse_table
from icgeom.files.text import TEXT_LIMIT, extension, printable, read_bytes, read_text, reading
from icgeom.graphs.graph import MAX_NODES, Graph, check_size
from icgeom.graphs.sources import from_adjacency, from_networkx, in_natural_order

# Room for every edge of the largest graph.
_ARRAY_LIMIT = 100_000_000
# So many lines of a huge edge list most likely name more nodes than a graph may have.
_FIRST_LINES = 10 * MAX_NODES

Matrix = Float[np.ndarray, "n n"]


class EdgeOptions(TypedDict):
    """The arguments that `parse` passes on to `from_adjacency` and `from_networkx`."""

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
    """The graph in a file of any format."""
    kind = extension(path)
    if kind in READERS:
        _refuse_header(path, header)
        if kind == ".mtx":
            read_bytes(path, TEXT_LIMIT)  # It is text, and has that limit.
        return _from_arrays(path, options)

    text = read_text(path)
    is_plain_net = kind == ".net" and "*vertices" not in text.lower()  # Edge lists are often called .net too.
    if (kind in _NETWORKX and not is_plain_net) or kind == ".adjlist":
        _refuse_header(path, header)
        return _from_networkx_text(text, path, options)
    if holds_matrix(text, path):
        return _from_table(parse_table(text, path, header, blank_is_zero=True), path, options)
    return _from_edge_text(text, path, options, header)


def _refuse_header(path: Path, header: bool | None) -> None:
    if header is not None:
        raise InputError(f"`header` is set, but {path} is a {extension(path)} file, which has none.")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Put the file's name before an error that lacks it."""
    try:
        yield
    except InputError as error:
        joint = "," if str(error).startswith("line") else ":"
        raise InputError(f"{path}{joint} {error}") from None


def _from_matrix(weights: Matrix, labels: Sequence[str] | None, path: Path, options: EdgeOptions) -> Graph:
    with _naming(path):
        graph = from_adjacency(weights, None, printable(path.name), labels, **options)
    # Weights that are the same both ways are seldom meant as chances.
    weights = np.asarray(weights, dtype=float)
    is_chain = look_like_chances(weights) and not np.allclose(weights, weights.T)
    is_changed = options["ignore_weights"] or options["drop_self_loops"] or options["directed"] is False
    if is_chain and not is_changed and not rows_add_up(weights):
        warnings.warn(f"{wrong_sums(weights, str(path))} They are read as weights.", stacklevel=2)
    return graph


# Edge lists.


def _from_edge_text(text: str, path: Path, options: EdgeOptions, header: bool | None) -> Graph:
    konect = KONECT.match(text)
    if konect:
        options = options | {"directed": _is_directed_in_konect(konect[1], options["directed"], path)}

    if text.count("\n") > _FIRST_LINES:  # A huge graph is refused before it is all parsed.
        first_edges = []
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            first_edges = parse_edges(text, path, header, head=_FIRST_LINES, ignore_weights=True)
        with _naming(path):
            check_size(len(nodes_of(first_edges)))
    return _from_edges(parse_edges(text, path, header, ignore_weights=options["ignore_weights"]), path, options)


def _is_directed_in_konect(declared: str, directed: bool | None, path: Path) -> bool:
    if declared == "bip":
        raise InputError(f"{path} is bipartite, so each number names two nodes. Give each node its own name.")
    if declared == "sym" and directed:
        raise InputError(f"`directed` is set, but {path} says that it is undirected.")
    return declared == "asym" and directed is not False


def _from_edges(edges: list[Edge], path: Path, options: EdgeOptions) -> Graph:
    mentions = Counter(name for edge in edges for name in (edge.source, edge.target))
    with _naming(path):
        check_size(len(mentions))
        _check_spellings(mentions, path)
        names = in_natural_order(mentions)
        written = _written_weights(edges, names, options)

    weights = np.where(np.isnan(written), 0.0, written)
    if not options["directed"]:  # The way back has the same weight, unless a line gives it its own.
        both_ways = np.where(np.isnan(written), weights.T, weights)
        are_chances = look_like_chances(weights) and (rows_add_up(weights) or rows_add_up(weights.T))
        if options["directed"] is None and are_chances and not np.array_equal(weights, both_ways):
            raise InputError(
                f"The weights in {path} add up to 1 as a chain's do, and some edges are listed one way only. "
                "Set `directed` to true to keep them so, or to false to make every edge lead both ways."
            )
        weights = both_ways
    return _from_matrix(weights, names, path, options)


def _written_weights(edges: list[Edge], names: list[str], options: EdgeOptions) -> Matrix:
    """The weight of each step that a line gives, and NaN for the others."""
    node = {name: index for index, name in enumerate(names)}
    is_weighted = not options["ignore_weights"] and any(edge.weight not in (None, 0, 1) for edge in edges)
    allows_loops = is_weighted or options["drop_self_loops"]

    weights = np.full((len(names), len(names)), np.nan)
    for edge in edges:
        if edge.source == edge.target and edge.weight != 0 and not allows_loops:
            raise _edge_fault(edge, "leads from a node to itself. Remove it, or set `drop_self_loops`.")
        if is_weighted and edge.weight is None:
            raise _edge_fault(edge, "has no weight, but others have. Give it one, or set `ignore_weights`.")
        weight = edge.weight if is_weighted else float(edge.weight != 0)
        step = node[edge.source], node[edge.target]
        earlier = weights[step]
        if earlier != weight and not np.isnan(earlier):
            raise _edge_fault(edge, f"had weight {earlier:g} before. List it once, or set `ignore_weights`.")
        weights[step] = weight
    return weights


def _edge_fault(edge: Edge, cause: str) -> InputError:
    return InputError(f"line {edge.line}: the edge from {shown(edge.source)} to {shown(edge.target)} {cause}")


def _check_spellings(mentions: Counter[str], path: Path) -> None:
    """Names that differ only in case may be meant, as in a graph of letters. A single such mention is a slip."""
    spellings = defaultdict(list)
    for name, _ in mentions.most_common():
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        spellings[plain or name].append(name)
    twins = [(rare, usual) for usual, *others in spellings.values() for rare in others]
    if not twins:
        return
    rare, usual = twins[0]
    message = f"{shown(rare)} and {shown(usual)} differ only in case or form"
    if len(twins) == 1 and mentions[rare] == 1:
        raise InputError(f"{message}. Spell them alike or, if they are two nodes, save the graph as GraphML.")
    warnings.warn(f"{path}: {message}, and are read as two nodes.", stacklevel=2)


# Matrices and arrays.


def _from_table(table: Table, path: Path, options: EdgeOptions) -> Graph:
    naming = [column for column in table.columns if table.is_text(column)]
    numbers = [column for column in table.columns if column not in naming]
    numbering = _numbering_column(table, numbers)
    if numbering is not None:
        numbers.remove(numbering)
        naming.append(numbering)
    rows = table.names(naming[0]) if naming else None
    columns = [table.header[column] for column in numbers] if table.header else None

    weights = table.values(numbers)
    refuse_margins(weights, str(path), rows, columns)
    if len(numbers) != len(table.rows):
        raise InputError(
            f"{path} has {len(table.rows)} rows of {len(numbers)} numbers, but an adjacency matrix is square. "
            "If it is an edge list, head its columns `source`, `target` and `weight`."
        )
    if rows and columns and sorted(rows) == sorted(set(columns)):
        weights = weights[:, [columns.index(row) for row in rows]]
    elif rows and columns and _only_columns_have_names(table, naming[0], columns):
        rows = columns
    return _from_matrix(weights, rows or columns, path, options)


def _numbering_column(table: Table, numbers: list[int]) -> int | None:
    """Among too many columns for a square, the one that gives each row a number: headed so, or else the first."""
    if len(numbers) <= len(table.rows):
        return None
    header = table.header or []
    headed = [column for column in numbers if header and header[column].casefold() in NODE_HEADINGS]
    for column in [*headed, numbers[0]]:
        cells = {as_name(row.cells[column]) for row in table.rows}
        are_numbers = all(cell.lstrip("-").isdecimal() for cell in cells)
        if len(cells) == len(table.rows) and (are_numbers or cells <= set(header)):
            return column
    return None


def _only_columns_have_names(table: Table, naming: int, columns: list[str]) -> bool:
    """Whether the rows have just a saved index, and the columns real names, which R's V1, V2, … are not."""
    is_index = table.header is not None and table.header[naming].casefold() in INDEX_HEADINGS
    are_placeholders = all(re.fullmatch(r"[VX]?\d+", column) for column in columns)
    return is_index and counts_up(table.names(naming)) and not are_placeholders


def _from_arrays(path: Path, options: EdgeOptions) -> Graph:
    arrays = read_arrays(path, _ARRAY_LIMIT)
    labels = None
    for key in ("labels", "words"):
        if key in arrays and labels is None:
            labels = [as_name(label) for label in arrays.pop(key).ravel().astype(str)]

    tables = [array for array in arrays.values() if array.ndim == 2]
    squares = [table for table in tables if table.shape[0] == table.shape[1]]
    if len(squares) == 1:
        graph = _from_matrix(squares[0], labels, path, options)
        refuse_margins(squares[0].astype(float), str(path), labels, labels)
        return graph

    if len(arrays) == len(tables) == 1 and labels is None:
        edges = tables[0].T if len(tables[0]) == 2 else tables[0]
        if edges.shape[1] in (2, 3):
            return _from_edges(_edges_of_array(edges, path), path, options)
    shapes = listed(f"{name} {list(array.shape)}".strip() for name, array in arrays.items())
    raise InputError(
        f"{path} must hold one square matrix, or just an array of edges: [edges, 2], [2, edges], "
        f"or [edges, 3] with weights. Its arrays: {shapes or 'none'}."
    )


def _edges_of_array(array: np.ndarray, path: Path) -> list[Edge]:
    edges = []
    with _naming(path), reading(path, "an array of edges"):
        check_size(len(np.unique(array[:, :2])))
        for line, (source, target, *rest) in enumerate(array.tolist(), 1):
            weight = float(rest[0]) if rest else None
            edge = Edge(line, as_name(source), as_name(target), weight)
            if weight is not None and not np.isfinite(weight):
                raise _edge_fault(edge, f"has weight {weight}. Weights must be finite.")
            edges.append(edge)
    if not edges:
        raise InputError(f"{path} lists no edges.")
    return edges


# The formats that networkx reads.


def _from_networkx_text(text: str, path: Path, options: EdgeOptions) -> Graph:
    if "<!ENTITY" in text:
        raise InputError(f"{path} declares XML entities, which are never expanded. Save it without them.")
    if extension(path) == ".adjlist":
        graph = _read_adjacency_list(text, path, options["directed"])
    else:
        kind, read = _NETWORKX[extension(path)]
        with reading(path, kind), warnings.catch_warnings(action="ignore"):
            graph = read(text.strip())

    for _, attributes in graph.nodes(data=True):
        attributes.pop("pos", None)  # A drawing program's layout is not the graph's shape.
    for _, _, attributes in graph.edges(data=True):
        attributes.update(graph.graph.get("edge_default", {}) | attributes)
    if not options["ignore_weights"]:
        _check_other_attributes(graph, path)

    composed = {node: unicodedata.normalize("NFC", node) for node in graph if isinstance(node, str)}
    if any(node != name for node, name in composed.items()):
        graph = nx.relabel_nodes(graph, composed)
    with _naming(path):
        built = from_networkx(graph, name=printable(path.name), order="sorted", **options)
    names = _names_beside_ids(graph)
    return Graph(built._matrix, built.positions, built.name, names, built.directed) if names else built


def _check_other_attributes(graph: nx.Graph, path: Path) -> None:
    """Where no edge has a `weight`, another attribute may be meant for it."""
    values = defaultdict(list)
    for _, _, attributes in graph.edges(data=True):
        for name, value in attributes.items():
            values[name].append(value)
    if "weight" not in values:
        for name in sorted(values.keys() - {"key", "networkx_key", "label"}):
            check_left_out(name, values[name], str(path))


def _names_beside_ids(graph: nx.Graph) -> list[str] | None:
    """Gephi and igraph number the nodes, and keep their names in an attribute."""
    ids = in_natural_order(graph)
    if not all(re.fullmatch(r"n?\d+", str(node)) for node in ids):
        return None
    for key in ("name", "label"):
        names = [as_name(graph.nodes[node].get(key, "")) for node in ids]
        if all(names) and len(set(names)) == len(ids) and names != list(map(str, ids)):
            return names
    return None


def _read_adjacency_list(text: str, path: Path, directed: bool | None) -> nx.Graph:
    rows = split_rows(text, path, spaces_split=True)
    if any(cell.startswith("{") for row in rows for cell in row.filled[1:]):
        raise InputError(f"{path} gives its edges attributes. Save it as an edge list or as GraphML.")
    neighbours = defaultdict(list)
    for row in rows:
        node, *others = row.filled
        neighbours[node].extend(others)
    return nx.from_dict_of_lists(neighbours, nx.DiGraph if directed else nx.Graph)


def _read_gml(text: str) -> nx.Graph:
    # networkx wants ASCII, with character references for the rest, and a label on every node.
    graph = nx.parse_gml(text.encode("ascii", "xmlcharrefreplace").decode(), label=None)
    labels = nx.get_node_attributes(graph, "label")
    return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _read_pajek(text: str) -> nx.Graph:
    text = re.sub(r"(?m)^\s*(%.*)?\n", "", text + "\n")  # Comments and blank lines.
    text = re.sub(r"(?im)^\*(arcs|edges)\s*\n(?=\*|\Z)", "", text)  # Empty sections.
    lines = text.splitlines()
    if any(len(line) > 10_000 for line in lines):  # networkx would take minutes to split it.
        raise ValueError("a line is over 10,000 characters long")
    # networkx would misread the other sections in silence.
    sections = re.findall(r"(?m)^\*(?:arcs|edges)\w*", text.lower())
    if sections not in ([], ["*arcs"], ["*edges"]):
        raise ValueError("it must list its edges in one section, *Edges or *Arcs")
    return nx.parse_pajek(lines)


def _read_node_link(text: str) -> nx.Graph:
    data = json.loads(text)
    if not isinstance(data, dict) or "nodes" not in data or not {"links", "edges"} & set(data):
        raise ValueError("it must hold `nodes`, and `edges` or `links`")
    graph = nx.node_link_graph(data, edges="links" if "links" in data else "edges")
    if len({as_name(node) for node in graph}) > len(data["nodes"]):
        raise ValueError(f"an edge leads to {list(graph)[-1]!r}, which is not among the nodes")
    return graph


# By extension: the format's name, and its reader.
_NETWORKX: dict[str, tuple[str, Callable[[str], Any]]] = {
    ".graphml": ("GraphML", nx.parse_graphml),
    ".gexf": ("GEXF", lambda text: nx.read_gexf(io.StringIO(text))),
    ".gml": ("GML", _read_gml),
    ".net": ("Pajek", _read_pajek),
    ".paj": ("Pajek", _read_pajek),
    ".pajek": ("Pajek", _read_pajek),
    ".json": ("node-link JSON", _read_node_link),
}
