"""Parquet and JSON Lines, in which one column may hold each row's whole vector."""

import io
from pathlib import Path

import numpy as np

from icgeom._errors import InputError
from icgeom.files import text
from icgeom.files.rows import Row
from icgeom.files.table import Table

FRAMES = (".parquet", ".jsonl", ".ndjson")


def read_frame(path: str | Path, key: str | None) -> tuple[Table, list[str]]:
    """The table, with the vectors under `key` spread over its last columns, and the columns that they displace."""
    import pandas as pd

    with text.reading(path, f"a {text.extension(path)} table with a row for each vector"):
        if text.extension(path) == ".parquet":
            frame = pd.read_parquet(io.BytesIO(text.read_bytes(path, text.TABLE_LIMIT)))
        else:
            lines = io.StringIO(text.read_text(path, text.TABLE_LIMIT))
            frame = pd.read_json(lines, lines=True, dtype=False, precise_float=True)
        frame = frame.reset_index(drop=frame.index.equals(pd.RangeIndex(len(frame)))).rename(columns=str)
        lists = [name for name, cell in frame.iloc[0].items() if np.ndim(cell)]
    left_out = []
    if lists or key is not None:
        key = lists[0] if key is None and len(lists) == 1 else key
        if key not in lists:
            raise InputError(f"{path} has lists in the columns {lists}. --key must name the one to score.")
        with text.reading(path, f"a table with a list of numbers, all of one length, in each cell of {key!r}"):
            vectors = pd.DataFrame(np.stack(frame.pop(key).tolist()).astype(float)).add_prefix(f"{key} ")
        left_out = [name for name in frame if name in lists or frame[name].dtype.kind == "f"]
        frame = frame.drop(columns=left_out).join(vectors)
    cells = frame.astype(str).where(frame.notna(), "").to_numpy().tolist()
    table = Table(path, list(frame), [Row(line, row, "") for line, row in enumerate(cells, 1)])
    return table, [f"column {name!r}" for name in left_out]
