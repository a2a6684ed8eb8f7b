"""Edge lists."""

import re
from pathlib import Path

from icgeom._errors import InputError
from icgeom._files.matrix import as_number
from icgeom._files.rows import Row, fault, read_rows, shown

_HEADERS = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("node1", "node2"),
    ("nodea", "nodeb"),
    ("word1", "word2"),
)
# These are a header only where no edge names them.
_WEAK_HEADERS = (("0", "1"), ("u", "v"), ("i", "j"), ("start", "end"), ("parent", "child"), ("head", "tail"))
_MAX_TITLE_ROWS = 5


def holds_matrix(path: str | Path) -> bool:
    """Whether a graph's file is an adjacency matrix. Its rows are wider than an edge and a weight."""
    rows = read_rows(path, spaces_split=True, head=50)
    if _find_header(rows) is not None:
        return False
    last = rows[-3:]
    if all(sum(as_number(cell) is not None for cell in row.cells) > 3 for row in last[-2:]):
        return True
    return len(last) == 3 and all(
        len(row.cells) >= 3 and all(as_number(cell) in (0, 1) for cell in row.cells[-3:]) for row in last
    )


def read_edges(path: str | Path, head: int | None = None) -> list[tuple[str, str]]:
    """The pairs of node names in a file, or in its first `head` rows, as written."""
    rows = read_rows(path, spaces_split=True, head=head)
    start = _find_header(rows)
    if start is None:
        edges = [_edge(row, (0, 1), 2, path) for row in _without_title(rows, path)]
    else:
        names = _headings(rows[start])
        first, second = next(pair for pair in _HEADERS if set(pair) <= set(names))
        columns = names.index(first), names.index(second)
        weight = names.index("weight") if "weight" in names else len(names)
        body = [row for row in rows[start + 1 :] if row.cells != rows[start].cells]
        edges = [_edge(row, columns, weight, path, width=len(names)) for row in body]
    if not edges:
        raise InputError(f"{path} lists no edges. Write two node names on each line.")
    return edges


def _headings(row: Row) -> list[str]:
    return [re.sub(r"[\s_-]", "", cell.casefold()) for cell in row.cells]


def _find_header(rows: list[Row]) -> int | None:
    for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        if any(set(pair) <= set(_headings(row)) for pair in _HEADERS):
            # Below true edges, such a row is an edge between nodes that happen to have these names.
            above = {cell for title in rows[:index] if len(title.filled) == 2 for cell in title.filled}
            if not any(cell in above for entry in rows[index:] for cell in entry.cells):
                return index
    return None


def _without_title(rows: list[Row], path: str | Path) -> list[Row]:
    """Drop titles and a header of unusual names. Their cells name no node of the edges below."""
    for _ in range(min(_MAX_TITLE_ROWS, len(rows) - 1)):
        row, rest = rows[0], rows[1:]
        nodes = {cell for entry in rest if _looks_like_edge(entry) for cell in entry.cells[:2]}
        if _looks_like_edge(row):
            numbered = all(node.isdecimal() for node in nodes)
            if not nodes.isdisjoint(row.cells[:2]) or (numbered and row.cells[0].isdecimal()):
                break
            if not numbered and tuple(_headings(row)[:2]) not in _WEAK_HEADERS:
                raise fault(
                    path,
                    row,
                    f"{shown(row.text)} could be a header, or an edge that is disconnected from all others. "
                    "Start a header with #, or put the header `source,target` above the first edge.",
                )
        elif not nodes.isdisjoint(re.split(r"[\s,;]+", row.text)[:2]):
            break  # A mistyped edge, to be reported as one.
        rows = rest
    return rows


def _looks_like_edge(row: Row) -> bool:
    extra = row.cells[2:]
    return len(row.filled) >= 2 and (not extra or as_number(extra[0]) is not None or extra[0][:1] == "{")


def _edge(row: Row, columns: tuple[int, int], weight: int, path: str | Path, width: int = 2) -> tuple[str, str]:
    first, second = (row.cells[column] if column < len(row.cells) else "" for column in columns)
    if not first or not second:
        raise fault(path, row, f"an edge needs two node names, but this line has {shown(row.text)}.")
    if first == second:
        raise fault(path, row, f"node {shown(first)} has an edge to itself. Remove the self-loop.")
    extra = " ".join(row.cells[weight : weight + 1] if weight < width else row.cells[weight:])
    # networkx ends each line with the edge's attributes.
    if extra.startswith("{"):
        stated = re.search(r"'weight': ?([^\s,}]+)", extra)
        extra = stated[1] if stated else ""
    if extra and as_number(extra) is None:
        raise fault(
            path,
            row,
            f"{shown(row.text)} has more than two names. Write one edge on each line, "
            "and put names with spaces in double quotes.",
        )
    if extra and as_number(extra) != 1:
        raise fault(path, row, f"weighted graphs are not supported, but this edge has weight {extra}.")
    return first, second
