"""Turn whatever array a caller has into checked float64."""

from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom._errors import InputError


def to_numpy(values: Any) -> Any:
    """Replace torch tensors, also inside lists, by NumPy arrays, without importing torch."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        # NumPy has no bfloat16, and Apple GPUs have no float64: move first, then widen.
        array = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
        return array if array.ndim else array.item()
    if isinstance(values, list | tuple):
        return [item if isinstance(item, float | int | str) else to_numpy(item) for item in values]
    return values


def as_float(values: Any, what: str) -> Float[np.ndarray, "..."]:
    """`values` in float64, with masked entries as NaN. `what` names them in an error."""
    try:
        array = np.asanyarray(to_numpy(values))
        if array.dtype.kind in "cUSMm":
            raise TypeError(f"got {array.dtype.name} values")
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The {what} must be a rectangular array of real numbers ({error}).") from None


def batch_note(index: Any) -> str:
    """Where in the leading axes a fault lies, for an error message."""
    return f" at batch index {[int(i) for i in index]}" if len(index) else ""


def as_rows(values: Any, what: str) -> Float[np.ndarray, "*batch row column"]:
    """A finite matrix, or a batch of them."""
    array = as_float(values, what)
    if array.ndim < 2 or array.size == 0:
        raise InputError(f"The {what} must have shape [..., rows, dimensions], not {list(array.shape)}.")
    finite = np.isfinite(array).all(axis=-1)
    if not finite.all():
        *batch, row = np.argwhere(~finite)[0]
        raise InputError(
            f"NaN or infinity in row {row} (counted from 0) of the {what}{batch_note(batch)}. "
            "Only finite values can be scored."
        )
    return array


def frozen(array: np.ndarray) -> np.ndarray:
    """A copy that cannot be changed."""
    copy = np.array(array)
    copy.flags.writeable = False
    return copy
