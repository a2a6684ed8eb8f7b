"""Edge lists, as people, networkx, NumPy, pandas and KONECT write them, and how one is told from a matrix."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from itertools import dropwhile
from math import isfinite
from pathlib import Path
from typing import NamedTuple

import numpy as np

from icgeom.errors import InputError, shown
from icgeom.files.chances import total_column
from icgeom.files.rows import (
    MAX_TITLE_ROWS,
    Row,
    as_name,
    as_number,
    check_decimal_marks,
    counts_up,
    fault,
    is_number,
    split_rows,
)
from icgeom.files.table import INDEX_HEADINGS, matrix_header

KONECT = re.compile(r"\s*% *(sym|asym|bip)\b")

_END_HEADINGS = [
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("node1", "node2"),
    ("nodea", "nodeb"),
    ("word1", "word2"),
]
# These are a header only where no edge names them.
_WEAK_END_HEADINGS = [("0", "1"), ("u", "v"), ("i", "j"), ("start", "end"), ("parent", "child"), ("head", "tail")]
_WEIGHT_HEADINGS = {"weight", "weights", "probability", "prob"}
# These are weights too often to be left out, and too seldom to be taken for them.
_NEAR_WEIGHT_HEADINGS = {"w", "p", "n", "chance", "count", "counts", "freq", "frequency", "strength", "value"}

# Enough rows to tell a matrix from an edge list.
_GLANCE = 50
_ATTRIBUTE_VALUE = r": ?(?:np\.\w+\()?'?([^\s,')}]+)"
_ATTRIBUTE = re.compile(r"""['"](\w+)['"]""" + _ATTRIBUTE_VALUE)
_WEIGHT_ATTRIBUTE = re.compile(r"""['"]weight['"]""" + _ATTRIBUTE_VALUE)
# A line such as `#tag apple`, with nothing after the two names but a weight or attributes.
_COMMENT_LIKE_AN_EDGE = re.compile(
    r"(?m)^[ \t]*(?P<source>#[^\s,;|#][^\s,;|]*)[ \t,;|]+(?P<target>[^\s,;|]+)(?=[ \t,;|]*([-+.\d{\n]|\Z))"
)


class Edge(NamedTuple):
    """An edge as one line of a file gives it."""

    line: int
    source: str
    target: str
    weight: float | None


def holds_matrix(text: str, path: str | Path) -> bool:
    """Whether a graph's file is an adjacency matrix, and not an edge list."""
    rows = split_rows(text, path, spaces_split=True, head=_GLANCE)
    if KONECT.match(text):
        return False
    header = _find_header(rows)
    if header is not None:
        return _named_ends(rows[header]) is None and _is_square(rows[header], rows[header + 1 :], path)
    if matrix_header(rows) is not None:
        return True

    last = [_numbers_of(row) for row in rows[-3:]]
    if all(len(numbers) > 3 for numbers in last[-2:]):  # Wider than an edge and its weight.
        return True
    if len(last) < 3 or any(len(numbers) < 3 for numbers in last):
        return False
    block = [numbers[-3:] for numbers in last]
    has_three_rows = not any(len(_numbers_of(row)) >= 3 for row in rows[1:-3])
    has_named_rows = all(len(row.cells) == 4 and not is_number(row.cells[0]) for row in rows[-3:])
    return _has_empty_diagonal(block) or (has_three_rows and (has_named_rows or _has_fractions_for_nodes(block)))


def _numbers_of(row: Row) -> list[float]:
    values = map(as_number, row.cells)
    return [value for value in values if value is not None]


def _is_square(header: Row, body: list[Row], path: str | Path) -> bool:
    """Whether numbered rows are a matrix under headings of its own, as R and pandas write one."""
    width = len(header.cells) - 1
    block = [_numbers_of(row)[1:] for row in body]
    is_cut_short = len(body) >= _GLANCE - MAX_TITLE_ROWS - 2 and width > len(body)
    is_full = all(len(numbers) == width for numbers in block)
    has_totals = width == len(body) + 1 > 3 and is_full and total_column(np.array(block)) is not None
    has_a_row_for_each = len(body) == width or is_cut_short or has_totals
    if width < 3 or not has_a_row_for_each or len(block[0]) != width:
        return False
    if width > 3:
        return True
    if not is_full:
        return False
    if _has_fractions_for_nodes(block) or _has_empty_diagonal(block):
        return True
    _, source, target, weight = _headings(header)
    if (source, target) in _WEAK_END_HEADINGS or weight in _WEIGHT_HEADINGS:
        return False
    raise fault(
        path,
        header,
        "these three rows could be a matrix or an edge list. Name the rows of a matrix as its columns are named, "
        "or head an edge list's columns `source`, `target` and `weight`.",
    )


def _has_fractions_for_nodes(block: list[list[float]]) -> bool:
    """Whether, read as edges, these rows would join nodes named like 0.25."""
    return any(not value.is_integer() for numbers in block for value in numbers[:2])


def _has_empty_diagonal(block: list[list[float]]) -> bool:
    return all(numbers[node] == 0 for node, numbers in enumerate(block))


def parse_edges(
    text: str, path: str | Path, header: bool | None = None, *, head: int | None = None, ignore_weights: bool = False
) -> list[Edge]:
    """The edges in a text.

    Args:
        text: The file's text.
        path: The file's name, for messages.
        header: Whether the first row is a header. By default the usual headings are.
        head: How many rows to read, if not all.
        ignore_weights: Whether the caller needs no weights, so that it is no matter which column holds them.
    """
    rows = split_rows(text, path, spaces_split=True, head=head)
    if rows[-1].cells[0].isdecimal():  # Among numbered nodes, % begins a comment.
        rows = list(dropwhile(lambda row: re.match(r"%+( |$)", row.text), rows))

    start = None if header is False else _find_header(rows)
    if start is None and header:
        start = next((index for index, row in enumerate(rows) if len(row.filled) > 1), None)
    if start is None:
        if header is None and len(rows) > 1 and not KONECT.match(text):
            rows = _only_edges(rows, path)
        edges = _edges_of(rows, _Layout(source=0, target=1, weight=None, width=2), path)
    else:
        edges = _under_header(rows[start], rows[start + 1 :], path, ignore_weights)
    if not edges:
        raise InputError(f"{path} lists no edges. Write two node names on each line.")

    nodes = nodes_of(edges)
    if start is not None and header is None and rows[start].cells[0] and not nodes.isdisjoint(rows[start].cells[:2]):
        _warn_of_first_line(path, rows[start], taken_for="a header", rival="an edge, since it names a node")
    _check_comments(text, nodes, path)
    if not ignore_weights and "{" in text and not _WEIGHT_ATTRIBUTE.search(text):
        _check_attributes(text, path)
    return edges


def nodes_of(edges: Iterable[Edge]) -> set[str]:
    """The names at the ends of these edges."""
    return {name for edge in edges for name in (edge.source, edge.target)}


def check_left_out(name: str, values: Iterable[object], where: str) -> None:
    """Say that a column or attribute of the edges is not read, if it could be the weights that they lack."""
    numbers = {as_number(str(value)) for value in values} - {None}
    if len(numbers) < 2 or name.casefold() in INDEX_HEADINGS:
        return
    if name.casefold() in _WEIGHT_HEADINGS | _NEAR_WEIGHT_HEADINGS:
        raise InputError(
            f"{where}: {shown(name)} could hold the edges' weights. "
            "Rename it `weight` to use them, or set `ignore_weights` to leave them out."
        )
    warnings.warn(f"{where}: {shown(name)} is ignored. If it holds weights, rename it `weight`.", stacklevel=2)


# A file with a header.


class _Layout(NamedTuple):
    """The columns of an edge's parts. With no column for the weight, one may follow the first `width` cells."""

    source: int
    target: int
    weight: int | None
    width: int


def _headings(row: Row) -> list[str]:
    return [re.sub(r"[\s_-]", "", cell.casefold()) for cell in row.cells]


def _named_ends(row: Row) -> tuple[int, int] | None:
    """The columns of source and target, if this row has the usual headings."""
    headings = _headings(row)
    for source, target in _END_HEADINGS:
        if source in headings and target in headings:
            return headings.index(source), headings.index(target)
    return None


def _find_header(rows: list[Row]) -> int | None:
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        if _heads_a_saved_index(row, rows[index + 1 :]):
            return index
        if _named_ends(row):
            # Below true edges, such a row is an edge between nodes that happen to have these names.
            above = {cell for title in rows[:index] if len(title.filled) == 2 for cell in title.filled}
            if all(above.isdisjoint(below.cells) for below in rows[index:]):
                return index
    return None


def _heads_a_saved_index(row: Row, body: list[Row]) -> bool:
    """Above a column of row numbers any headings will do, unless they number a matrix's columns."""
    if len(row.cells) < 3 or not body or _headings(row)[0] not in INDEX_HEADINGS:
        return False
    numbers_a_matrix = row.cells[1].isdecimal() and len(row.cells) > min(4, len(body))
    return not numbers_a_matrix and all(below.cells[0].isdecimal() for below in body)


def _under_header(header: Row, rows: list[Row], path: str | Path, ignore_weights: bool) -> list[Edge]:
    if not header.cells[0].isdecimal():  # A header repeats where files were joined. One of numbers may equal an edge.
        rows = [row for row in rows if row.cells != header.cells]
    if rows and rows[0].text.startswith('"1"') and len(rows[0].cells) == len(header.cells) + 1:
        header = header._replace(cells=["", *header.cells])  # R writes no cell above its row numbers.

    layout = _layout_under(header, path)
    if layout.weight is None and not ignore_weights:
        for column, name in enumerate(header.cells):
            if column not in (layout.source, layout.target):
                check_left_out(name, (row.cell(column) for row in rows), f"{path}, line {header.line}")
    return _edges_of(rows, layout, path)


def _layout_under(header: Row, path: str | Path) -> _Layout:
    headings = _headings(header)
    width = len(headings)
    headed = [column for column, heading in enumerate(headings) if heading]
    if headings[0] in INDEX_HEADINGS and 0 in headed:
        headed.remove(0)

    weights = [column for column in headed if headings[column] in _WEIGHT_HEADINGS]
    if len(weights) > 1:
        first, second = (headings[column] for column in weights[:2])
        raise fault(path, header, f"both {first!r} and {second!r} could be the weight. Rename one.")

    ends = _named_ends(header)
    if ends is None:  # Under other headings, the columns are taken in order.
        source, target, *_ = [*headed, width, width]
        ends = source, target
        weights = weights or headed[2:3]
    return _Layout(*ends, weight=weights[0] if weights else None, width=width)


# A file with no header.


def _only_edges(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop a saved index, a line of sizes and titles."""
    rows = _without_index(rows, path)
    rows = _without_sizes(rows, path)
    rows = _without_titles(rows, path)
    rows = _without_index(rows, path)  # A title may have hidden it.
    _check_for_pandas_header(rows, path)
    return rows


def _without_index(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop a first column that numbers the lines."""
    if len(rows) < 3 or any(len(row.cells) < 3 for row in rows) or not counts_up([row.cells[0] for row in rows]):
        return rows
    third = [row.cells[2] for row in rows]
    if not any(is_number(cell) or cell.startswith("{") for cell in third):  # Names, which cannot be weights.
        return [row._replace(cells=row.cells[1:]) for row in rows]
    if all(cell.isdecimal() for cell in third) and set(third) != {"1"}:
        remedy = "Put the header `,source,target` above it, or set `header` to false if it holds nodes."
        raise fault(path, rows[0], f"column 1 counts up, so it could be a saved index. {remedy}")
    return rows


def _without_sizes(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop a first line that gives the numbers of nodes and of edges, where it cannot be an edge."""
    first, *rest = rows
    nodes = {cell for row in rest for cell in row.cells[:2]}
    n_nodes = str(len(nodes))
    n_edges = str(len(rest))
    if first.cells not in ([n_nodes], [n_nodes, n_edges], [n_nodes, n_nodes, n_edges]):
        return rows
    larger = max(len(nodes), len(rest))
    continues_the_nodes = str(larger) in nodes or str(larger - 1) in nodes
    if len(first.cells) == 2 and n_nodes != n_edges and continues_the_nodes:
        raise _first_line_in_doubt(path, first, "the numbers of nodes and edges")
    return rest


def _without_titles(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop titles and a header of unusual names. Their cells name no node of the edges below."""
    for _ in range(min(MAX_TITLE_ROWS, len(rows) - 1)):
        if not _is_title(rows[0], rows[1:], path):
            break
        rows = rows[1:]
    return rows


def _is_title(row: Row, rest: list[Row], path: str | Path) -> bool:
    nodes = {cell for below in rest if _looks_like_edge(below) for cell in below.cells[:2]}
    are_numbered = all(map(is_number, nodes))

    if not _looks_like_edge(row):
        # It is a title, or a mistyped edge that is to be reported as one.
        if "{" in row.text:
            return False
        words = re.split(r"[\s,;]+", row.text)
        if are_numbered:
            return nodes.isdisjoint(words[:2])
        names = [word for word in words if not is_number(word)]
        return nodes.isdisjoint(names[:2] + names[-1:])

    if not nodes.isdisjoint(row.cells[:2]):
        return False
    if are_numbered:
        return not is_number(row.cells[0])
    if tuple(_headings(row)[:2]) in _WEAK_END_HEADINGS:
        return True
    cause = f"{shown(row.text)} could be a header, or an edge that is disconnected from all others."
    raise fault(path, row, f"{cause} Set `header` to say which, or start a title with #.")


def _looks_like_edge(row: Row) -> bool:
    third = row.cell(2)
    return len(row.filled) >= 2 and (not third or third.startswith("{") or is_number(third))


def _check_for_pandas_header(rows: list[Row], path: str | Path) -> None:
    """pandas heads nameless columns with `0,1` or `0,1,2`, and most numbered graphs begin with that edge."""
    if not rows or rows[0].cells not in (["0", "1"], ["0", "1", "2"]):
        return
    first, *rest = rows
    rival = "the header that pandas writes"
    # pandas seldom writes spaces. With them, the line is in doubt only if no other has a node 0.
    is_spaced = first.text.split(" ") == first.cells
    has_only_whole_weight = len(first.cells) == 3 and not any(row.cell(2).isdecimal() for row in rest)
    if has_only_whole_weight and not is_spaced:
        raise _first_line_in_doubt(path, first, rival)
    if not is_spaced or all("0" not in row.cells[:2] for row in rest):
        _warn_of_first_line(path, first, taken_for="an edge", rival=rival)


def _first_line_in_doubt(path: str | Path, row: Row, rival: str) -> InputError:
    remedy = "Set `header` to true to skip it, or to false to keep it."
    return fault(path, row, f"{shown(row.text)} could be an edge, or {rival}. {remedy}")


def _warn_of_first_line(path: str | Path, row: Row, taken_for: str, rival: str) -> None:
    cause = f"{shown(row.text)} is read as {taken_for}, but could be {rival}. Set `header` to say which."
    warnings.warn(str(fault(path, row, cause)), stacklevel=2)


# The edges themselves.


def _edges_of(rows: list[Row], layout: _Layout, path: str | Path) -> list[Edge]:
    edges = [_edge(row, layout, path) for row in rows]
    column = layout.width if layout.weight is None else layout.weight
    check_decimal_marks([row for row in rows if is_number(row.cell(column))], [column], path)
    return edges


def _edge(row: Row, layout: _Layout, path: str | Path) -> Edge:
    written = _trailing_weight(row, layout.width, path) if layout.weight is None else row.cell(layout.weight)
    source = row.cell(layout.source)
    target = row.cell(layout.target)
    if not source or not target:
        raise fault(path, row, f"an edge needs two node names, but this line has {shown(row.text)}.")
    weight = as_number(written) if written else None
    if written and (weight is None or not isfinite(weight)):
        raise fault(path, row, f"the weight {shown(written)} is not a finite number.")
    return Edge(row.line, as_name(source), as_name(target), weight)


def _trailing_weight(row: Row, column: int, path: str | Path) -> str:
    """What follows the names: nothing, a weight and perhaps a time, or the attributes that networkx writes."""
    extra = row.cells[column:]
    if extra and extra[0].startswith("{"):
        stated = _WEIGHT_ATTRIBUTE.search(" ".join(extra))
        return stated[1] if stated else "1"
    if len(extra) > 2 or not all(map(is_number, extra)):
        remedy = "Write one edge on each line, and put names with spaces in double quotes."
        if "" in row.cells:
            remedy += " In a matrix, write 0 in blank cells, or name the rows and the columns alike."
        raise fault(path, row, f"{shown(row.text)} has more than two names. {remedy}")
    return row.cell(column)


def _check_attributes(text: str, path: str | Path) -> None:
    """Among attributes as networkx writes them, of which none is `weight`, another may be meant for it."""
    values = defaultdict(list)
    for name, value in _ATTRIBUTE.findall(text):
        values[name].append(value)
    for name, own in values.items():
        check_left_out(name, own, str(path))


def _check_comments(text: str, nodes: set[str], path: str | Path) -> None:
    """Refuse a comment that could be an edge from a node such as #tag. An edge with # put before it is a comment."""
    for match in _COMMENT_LIKE_AN_EDGE.finditer(text):
        source = match["source"]
        is_commented_out = source.removeprefix("#") in nodes
        if source in nodes or (match["target"] in nodes and not is_commented_out):
            line = text.count("\n", 0, match.start()) + 1
            raise InputError(
                f"{path}, line {line}: {shown(source)} could be a node or begin a comment. "
                "Put a name in double quotes, and a space after a comment's #."
            )
