"""Edge lists, as people, networkx, NumPy, pandas and KONECT write them."""

import re
import warnings
from itertools import dropwhile
from math import isfinite
from pathlib import Path
from typing import NamedTuple

from icgeom._errors import InputError
from icgeom.files.rows import MAX_TITLE_ROWS, Row, as_name, as_number, counts_up, fault, shown, split_rows
from icgeom.files.table import matrix_header

_HEADERS = [
    pair.split() for pair in ("source target", "from to", "src dst", "node1 node2", "nodea nodeb", "word1 word2")
]
# These are a header only where no edge names them.
_WEAK_HEADERS = [pair.split() for pair in ("0 1", "u v", "i j", "start end", "parent child", "head tail")]
KONECT = re.compile(r"\s*% *(sym|asym|bip)\b")
_INDEX_HEADINGS = ("", "id", "index")
_WEIGHT_HEADINGS = ("weight", "weights", "probability", "prob")


class Edge(NamedTuple):
    row: Row
    source: str
    target: str
    weight: float | None


def holds_matrix(text: str, path: str | Path) -> bool:
    """Whether a graph's file is an adjacency matrix. Its rows are wider than an edge and a weight."""
    rows = split_rows(text, path, spaces_split=True, head=50)
    if _find_header(rows) is not None or KONECT.match(text):
        return False
    last = [[value for cell in row.cells if (value := as_number(cell)) is not None] for row in rows[-3:]]
    if all(len(values) > 3 for values in last[-2:]) or matrix_header(rows) is not None:
        return True
    if len(last) < 3 or any(len(values) < 3 for values in last):
        return False
    is_chain = all(abs(sum(values[-3:]) - 1) < 0.02 and values[-2] < 1 for values in last)
    return is_chain or all(values[node - 3] == 0 for node, values in enumerate(last))


def parse_edges(text: str, path: str | Path, header: bool | None = None, head: int | None = None) -> list[Edge]:
    """The edges in a text, or in its first `head` rows. `header` says whether the first row is one."""
    rows = split_rows(text, path, spaces_split=True, head=head)
    if rows[-1].cells[0].isdecimal():  # Among numbered nodes, % begins a comment.
        rows = list(dropwhile(lambda row: re.match(r"%+( |$)", row.text), rows))
    start = None if header is False else _find_header(rows)
    if start is None and header:
        start = next((index for index, row in enumerate(rows) if len(row.filled) > 1), None)
    if start is not None:
        edges = _under_header(rows[start], rows[start + 1 :], path)
        if (
            header is None
            and rows[start].cells[0]
            and any(name in rows[start].cells[:2] for edge in edges for name in edge[1:3])
        ):
            _warn(path, rows[start], "an edge, since it names a node", taken_for="a header")
    else:
        body = rows
        if header is None and len(rows) > 1 and not KONECT.match(text):
            for drop in (_without_index, _without_sizes, _without_title, _without_index):
                body = drop(body, path)
            _warn_of_pandas_header(body, path)
        edges = [_edge(row, 0, 1, _trailing_weight(row, path), path) for row in body]
    if not edges:
        raise InputError(f"{path} lists no edges. Write two node names on each line.")
    _check_comments(text, {name for edge in edges for name in edge[1:3]}, path)
    return edges


def _headings(row: Row) -> list[str]:
    return [re.sub(r"[\s_-]", "", cell.casefold()) for cell in row.cells]


def _find_header(rows: list[Row]) -> int | None:
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        # Above a saved index, any headings will do, unless they are those of a matrix.
        below = [entry.cells[0] for entry in rows[index + 1 :]]
        indexed = len(row.cells) > 2 and _headings(row)[0] in _INDEX_HEADINGS and all(map(str.isdecimal, below))
        if indexed and below and not (row.cells[1].isdecimal() and len(row.cells) > min(4, len(below))):
            return index
        if any(set(pair) <= set(_headings(row)) for pair in _HEADERS):
            # Below true edges, such a row is an edge between nodes that happen to have these names.
            above = {cell for title in rows[:index] if len(title.filled) == 2 for cell in title.filled}
            if not any(cell in above for entry in rows[index:] for cell in entry.cells):
                return index
    return None


def _under_header(header: Row, rows: list[Row], path: str | Path) -> list[Edge]:
    names = _headings(header)
    # A header repeats where files were joined. One of numbers may equal an edge.
    rows = [row for row in rows if row.cells != header.cells or names[0].isdecimal()]
    if rows and rows[0].text.startswith('"1"') and len(rows[0].cells) == len(names) + 1:
        names = ["", *names]  # R writes no cell above its row numbers.
    headed = [column for column, name in enumerate(names) if name and (column or name not in _INDEX_HEADINGS)]
    named = [[names.index(name) for name in pair] for pair in _HEADERS if set(pair) <= set(names)]
    source, target = named[0] if named else [*headed, len(names), len(names)][:2]
    weights = [column for column in headed if names[column] in _WEIGHT_HEADINGS] or ([] if named else headed[2:3])
    if len(weights) > 1:
        raise fault(
            path, header, f"both {names[weights[0]]!r} and {names[weights[1]]!r} could be the weight. Rename one."
        )
    for column in sorted(set(headed) - {source, target, *weights}) if set(names).isdisjoint(_WEIGHT_HEADINGS) else ():
        if names[column] not in _INDEX_HEADINGS and len({as_number(row.cell(column)) for row in rows} - {None}) > 1:
            cause = f"the column {header.cells[column - len(names)]!r} is ignored. If it has weights, head it `weight`."
            warnings.warn(str(fault(path, header, cause)), stacklevel=2)
    return [
        _edge(row, source, target, row.cell(weights[0]) if weights else _trailing_weight(row, path, len(names)), path)
        for row in rows
    ]


def _without_index(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop a first column that numbers the lines."""
    if len(rows) < 3 or any(len(row.cells) < 3 for row in rows) or not counts_up([row.cells[0] for row in rows]):
        return rows
    if all(as_number(row.cells[2]) is None and row.cells[2][:1] != "{" for row in rows):
        return [row._replace(cells=row.cells[1:]) for row in rows]
    if all(row.cells[2].isdecimal() for row in rows) and {row.cells[2] for row in rows} != {"1"}:
        remedy = "Put the header `,source,target` above it, or set `header` to false if it holds nodes."
        raise fault(path, rows[0], f"column 1 counts up, so it could be a saved index. {remedy}")
    return rows


def _without_title(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop titles and a header of unusual names. Their cells name no node of the edges below."""
    for _ in range(min(MAX_TITLE_ROWS, len(rows) - 1)):
        row, rest = rows[0], rows[1:]
        nodes = {cell for entry in rest if _looks_like_edge(entry) for cell in entry.cells[:2]}
        numbered = all(as_number(node) is not None for node in nodes)
        if _looks_like_edge(row):
            if not nodes.isdisjoint(row.cells[:2]) or (numbered and as_number(row.cells[0]) is not None):
                break
            if not numbered and _headings(row)[:2] not in _WEAK_HEADERS:
                cause = f"{shown(row.text)} could be a header, or an edge that is disconnected from all others."
                raise fault(path, row, f"{cause} Set `header` to say which, or start a title with #.")
        else:
            words = [
                word
                for word in re.split(r"[\s,;]+", row.text.partition("{")[0].strip())
                if numbered or as_number(word) is None
            ]
            if "{" in row.text or not nodes.isdisjoint(words[:2] + ([] if numbered else words[-1:])):
                break  # A mistyped edge, to be reported as one.
        rows = rest
    return rows


def _without_sizes(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop a first line that gives the numbers of nodes and of edges, where it cannot be an edge."""
    nodes = {cell for row in rows[1:] for cell in row.cells[:2]}
    n, m = len(nodes), len(rows) - 1
    if rows[0].cells == [str(n), str(m)] and n != m and not nodes.isdisjoint({str(max(n, m)), str(max(n, m) - 1)}):
        _warn(path, rows[0], "the numbers of nodes and edges")
        return rows
    return rows[1:] if rows[0].cells in ([str(n)], [str(n), str(m)], [str(n), str(n), str(m)]) else rows


def _warn_of_pandas_header(rows: list[Row], path: str | Path) -> None:
    # With spaces, "0 1" begins most numbered graphs. It is in doubt there only if no other line has a node 0.
    numbered = rows and rows[0].cells in (["0", "1"], ["0", "1", "2"])
    if numbered and (rows[0].text.split(" ") != rows[0].cells or all("0" not in row.cells[:2] for row in rows[1:])):
        _warn(path, rows[0], "the header that pandas writes")


def _warn(path: str | Path, row: Row, rival: str, taken_for: str = "an edge") -> None:
    cause = f"{shown(row.text)} is read as {taken_for}, but could be {rival}. Set `header` to say which."
    warnings.warn(str(fault(path, row, cause)), stacklevel=2)


def _check_comments(text: str, nodes: set[str], path: str | Path) -> None:
    """Refuse a comment that could be an edge from a node such as #tag. An edge with # put before it is a comment."""
    for match in re.finditer(r"(?m)^[ \t]*(#[^\s,;|#][^\s,;|]*)[ \t,;|]+([^\s,;|]+)(?=[ \t,;|]*([-+.\d{\n]|\Z))", text):
        if match[1] in nodes or (match[2] in nodes and match[1][1:] not in nodes):
            row = Row(text.count("\n", 0, match.start()) + 1, [], "")
            remedy = "Put a name in double quotes, and a space after a comment's #."
            raise fault(path, row, f"{shown(match[1])} could be a node or begin a comment. {remedy}")


def _looks_like_edge(row: Row) -> bool:
    return len(row.filled) >= 2 and (row.cell(2)[:1] in ("", "{") or as_number(row.cells[2]) is not None)


def _trailing_weight(row: Row, path: str | Path, column: int = 2) -> str:
    """What follows the names: nothing, a weight and perhaps a time, or the attributes that networkx writes."""
    extra = row.cells[column:]
    if extra and extra[0].startswith("{"):
        stated = re.search(r"""['"]weight['"]: ?(?:np\.\w+\()?'?([^\s,')}]+)""", " ".join(extra))
        return stated[1] if stated else "1"
    if len(extra) > 2 or any(as_number(cell) is None for cell in extra):
        remedy = "Write one edge on each line, and put names with spaces in double quotes."
        if "" in row.cells:
            remedy += " In a matrix, write 0 in blank cells, or name the rows and the columns alike."
        raise fault(path, row, f"{shown(row.text)} has more than two names. {remedy}")
    return row.cell(column)


def _edge(row: Row, source: int, target: int, weight: str, path: str | Path) -> Edge:
    if not row.cell(source) or not row.cell(target):
        raise fault(path, row, f"an edge needs two node names, but this line has {shown(row.text)}.")
    value = as_number(weight) if weight else None
    if weight and (value is None or not isfinite(value)):
        raise fault(path, row, f"the weight {shown(weight)} is not a finite number.")
    return Edge(row, as_name(row.cells[source]), as_name(row.cells[target]), value)
