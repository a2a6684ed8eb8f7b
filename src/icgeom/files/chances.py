"""Tables of chances or counts, and what else gets into them: totals, row numbers, and rows for columns.

Each check takes `what`, the table's name in a message, and perhaps the names of its rows or columns.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from icgeom.errors import InputError, listed, shown

Weights = Float[np.ndarray, "row column"]
Names = Sequence[str] | None

TOTAL_NAMES = {"total", "totals", "grand total", "sum", "all"}
# Chances are often saved with two decimals.
_ROUNDING = 0.02
# Narrower, since counts may come near 100 by chance.
_PERCENT_ROUNDING = 0.005


def as_chances(weights: Weights, what: str, columns: Names = None) -> Weights:
    """Chances or counts, with each row scaled to add up to 1. A table that holds anything else is refused."""
    if not np.isfinite(weights).all():
        raise InputError(f"There is NaN or infinity in {what}.")
    if weights.min() < 0:
        raise InputError(
            f"There are negative values in {what}, such as {weights.min():.3g}. Give chances, not their logarithms."
        )
    refuse_transposed(weights, what)
    sums = weights.sum(axis=1)
    if not sums.all():
        raise InputError(f"Row {sums.argmin() + 1} of {what} is all zero, so it holds no chances.")
    if not rows_add_up(weights):
        _refuse_stray_column(weights, what, columns)
        if look_like_chances(weights):
            raise InputError(f"{wrong_sums(weights, what)} Correct them, or give counts.")
    return weights / sums[:, None]


def look_like_chances(weights: Weights) -> bool:
    """Whether all values lie between 0 and 1, and some are neither."""
    return bool(weights.min() >= 0 and weights.max() <= 1 and not np.isin(weights, (0, 1)).all())


def rows_add_up(weights: Weights) -> bool:
    """Whether each row adds up to 1, but for rounding, which grows with the row's length."""
    slack = np.clip(0.01 * weights.shape[1] ** 0.5, _ROUNDING, 0.1)
    return _are_ones(weights.sum(axis=1), slack)


def wrong_sums(weights: Weights, what: str) -> str:
    """A sentence that names the rows' sums."""
    sums = weights.sum(axis=1)
    worst = np.abs(sums - 1).argmax()
    return (
        f"The rows of {what} add up to {listed(f'{value:.3g}' for value in sums)}, but chances add up to 1. "
        f"Row {worst + 1} is furthest off."
    )


def refuse_transposed(weights: Weights, what: str) -> None:
    """Refuse chances or percentages that are laid out by columns."""
    are_chances = look_like_chances(weights)
    whole = 1 if are_chances else 100
    columns_add_up = _are_ones(weights.sum(axis=0) / whole, _ROUNDING if are_chances else _PERCENT_ROUNDING)
    if columns_add_up and not _are_ones(weights.sum(axis=1) / whole):
        raise InputError(
            f"The columns of {what} add up to {whole} and the rows do not, but a node's chances are read along "
            "its row. Transpose the table (`.T` in NumPy or pandas), or swap an edge list's source and target. "
            "If the rows are right, divide each by its sum."
        )


def total_column(weights: Weights, columns: Names = None) -> int | None:
    """The column that adds up the others in every row, if there is one. Transpose the table to find such a row."""
    half = weights.sum(axis=1, keepdims=True) / 2
    is_total = np.isclose(weights, half, rtol=_ROUNDING / 2, atol=0).all(axis=0)
    # A column that only repeats each row's one other entry is a total only if it is called so.
    adds_several = np.count_nonzero(weights, axis=1).max() > 2
    for index in np.flatnonzero(is_total).tolist():
        if adds_several or (columns and columns[index].casefold() in TOTAL_NAMES):
            return index
    return None


def refuse_margins(weights: Weights, what: str, rows: Names, columns: Names) -> None:
    """Refuse a graph's matrix with a row or column of totals, as pandas' `crosstab` and spreadsheets add them."""
    row = total_column(weights.T, rows)
    column = total_column(weights, columns)
    n_rows, n_columns = weights.shape
    if n_rows == n_columns + 1 and rows and rows[-1].casefold() in TOTAL_NAMES:
        row = n_rows - 1  # Below chances it may hold their mean.

    if row is not None and column is not None and (row == column or n_rows != n_columns):
        totals = f"{called('row', row, rows)} and {called('column', column, columns)} hold"
    elif row is not None and n_rows > n_columns:
        totals = f"{called('row', row, rows)} holds"
    elif column is not None and n_columns > n_rows:
        totals = f"{called('column', column, columns)} holds"
    else:
        return
    raise InputError(f"In {what}, {totals} the totals of the others. Save the table without totals.")


def called(axis: str, index: int, names: Names) -> str:
    """A row or column in a message: by its name, or else by its number from 1."""
    return f"{axis} {shown(names[index]) if names else index + 1}"


def _are_ones(sums: Float[np.ndarray, " row"], slack: float = _ROUNDING) -> bool:
    return bool(np.allclose(sums, 1, atol=slack))


def _refuse_stray_column(weights: Weights, what: str, columns: Names) -> None:
    """Refuse a column that is no word's or node's, among rows that do not add up to 1."""
    if_meant = "If it does belong, divide each row by its sum."
    total = total_column(weights, columns)
    if total is not None:
        name = called("column", total, columns)
        raise InputError(f"In {what}, {name} holds the totals of the others. Remove it. {if_meant}")

    sums = weights.sum(axis=1)
    counting = np.arange(len(weights))
    has_fractions = (weights != weights.round()).any()
    for index, column in enumerate(weights.T):
        name = called("column", index, columns)
        if len(weights) > 2 and (np.array_equal(column, counting) or np.array_equal(column, counting + 1)):
            raise InputError(
                f"In {what}, {name} could number the nodes or hold counts. Head it `node` or remove it. {if_meant}"
            )
        if has_fractions and _are_ones(sums - column):
            raise InputError(f"{wrong_sums(weights, what)} They add up without {name}. Correct or remove it.")
