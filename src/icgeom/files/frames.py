"""Parquet and JSON Lines, in which one column may hold each row's whole vector."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from icgeom.errors import InputError, shown
from icgeom.files import text

if TYPE_CHECKING:
    import pandas as pd

FRAMES = (".parquet", ".jsonl", ".ndjson")


@dataclass(frozen=True, eq=False)
class Frame:
    """A table whose columns have types. It answers as a `Table` of text does, but its numbers stay arrays.

    Attributes:
        path: The file, for messages.
        data: The cells. Vectors are spread over the last columns.
        left_out: The columns that were not kept beside the vectors.
    """

    path: str | Path
    data: "pd.DataFrame"
    left_out: list[str] = field(default_factory=list)

    @property
    def header(self) -> list[str]:
        return self.data.columns.tolist()

    @property
    def columns(self) -> range:
        return range(self.data.shape[1])

    def cells(self, column: int) -> list[str]:
        """A column as text, with "" where a value is missing."""
        values = self.data.iloc[:, column]
        return values.astype(str).where(values.notna(), "").tolist()

    def is_text(self, column: int) -> bool:
        """Whether most of the column is not numbers."""
        values = self.data.iloc[:, column]
        return 2 * _as_numbers(values).isna().sum() > len(values)

    def names(self, column: int) -> list[str]:
        """A column that names the rows."""
        names = self.cells(column)
        if "" in names:
            raise self._fault(names.index(""), f"column {column + 1} names the rows, but is empty here.")
        return names

    def values(self, columns: Sequence[int]) -> Float[np.ndarray, "row column"]:
        """These columns, which must hold finite numbers."""
        if not columns:
            raise InputError(f"{self.path} has names but no numbers.")
        values = np.empty((len(self.data), len(columns)), order="F")
        for place, column in enumerate(columns):
            values[:, place] = _as_numbers(self.data.iloc[:, column]).to_numpy(float, na_value=np.nan)
        faults = np.argwhere(~np.isfinite(values))
        if len(faults):
            row, place = faults[0]
            cell = self.cells(columns[place])[row]
            found = shown(cell) if cell else "nothing"
            raise self._fault(row, f"column {columns[place] + 1} holds {found}, which is not a finite number.")
        return values

    def _fault(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {row + 1}: {cause}")


def read_frame(path: str | Path, key: str | None) -> Frame:
    """The table in a Parquet or JSON Lines file. `key` names the column of vectors, where several hold lists."""
    is_parquet = text.extension(path) == ".parquet"
    with text.reading(path, "a Parquet table" if is_parquet else "JSON Lines, with an object on each line and no more"):
        data = _load(path, is_parquet)
        if data.empty:
            raise InputError(f"{path} is empty.")
        lists = [str(name) for name, cell in data.iloc[0].items() if np.ndim(cell)]
    if key is None and not lists:
        return Frame(path, data)
    if key is None and len(lists) == 1:
        key = lists[0]
    if key not in lists:
        raise InputError(f"{path} has lists in the columns {lists}. --key must name the one to score.")
    return _with_vectors(path, data, key, lists)


def _load(path: str | Path, is_parquet: bool) -> "pd.DataFrame":
    """The file's table, with an index of its own as the first column."""
    import pandas as pd

    if is_parquet:
        data = pd.read_parquet(io.BytesIO(text.read_bytes(path, text.TABLE_LIMIT)))
    else:
        lines = io.StringIO(text.read_text(path, text.TABLE_LIMIT))
        data = pd.read_json(lines, lines=True, dtype=False, precise_float=True)
    only_counts_rows = data.index.equals(pd.RangeIndex(len(data)))
    return data.reset_index(drop=only_counts_rows).rename(columns=str)


def _with_vectors(path: str | Path, data: "pd.DataFrame", key: str, lists: list[str]) -> Frame:
    """Spread the vectors over columns. Other lists and fractions, such as a norm, are no dimensions."""
    import pandas as pd

    with text.reading(path, f"a table with a list of numbers, all of one length, in each cell of {key!r}"):
        vectors = np.stack(data[key].tolist()).astype(float, copy=False)
        dimensions = pd.DataFrame(vectors, copy=False).add_prefix(f"{key} ")
    displaced = [name for name in data.columns if name != key and (name in lists or _holds_fractions(data[name]))]
    others = data.drop(columns=[key, *displaced])
    others = others.astype({name: "int64" for name in others.columns if others[name].dtype.kind == "f"})
    return Frame(path, others.join(dimensions), [f"column {name!r}" for name in displaced])


def _holds_fractions(values: "pd.Series") -> bool:
    """Whole numbers may label the rows, even if they are stored as floats."""
    return values.dtype.kind == "f" and not (values % 1 == 0).all()


def _as_numbers(values: "pd.Series") -> "pd.Series":
    """A column's numbers, with NaN for anything else. Dates and truth values are not numbers."""
    import pandas as pd

    if values.dtype.kind in "fiu":
        return values
    return pd.to_numeric(values.astype(str), errors="coerce")
