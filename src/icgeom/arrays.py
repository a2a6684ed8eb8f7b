"""Turn whatever array a caller has into checked NumPy. Nothing here imports torch."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom.errors import InputError

_FROM_BITS = (
    "Convert the tensor with `.float()` before it leaves torch, or restore it with "
    '`torch.from_numpy(array.view("int16")).view(torch.bfloat16).float()`.'
)


def to_numpy(values: Any) -> Any:
    """Replace torch tensors, also inside lists, by NumPy arrays. These may share the tensors' memory."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()  # NumPy has no bfloat16 or float8.
        array = tensor.numpy()
        return array if array.ndim else array.item()
    if isinstance(values, list | tuple):
        return [item if isinstance(item, float | int | str) else to_numpy(item) for item in values]
    return values


def as_array(values: Any, what: str) -> np.ndarray:
    """`values` in their own type, with no copy where none is needed. `what` names them in an error."""
    if hasattr(values, "keys") and not hasattr(values, "shape"):
        raise InputError(
            f"The {what} must be an array, not a {type(values).__name__}. "
            "Stack its arrays in order, as with `np.stack` or `torch.stack`."
        )
    try:
        return np.asanyarray(to_numpy(values))
    except (TypeError, ValueError) as error:
        raise _not_numbers(what, error) from None


def as_float(values: Any, what: str) -> Float[np.ndarray, "..."]:
    """`values` in float64, with masked entries as NaN."""
    array = as_array(values, what)
    if array.dtype == np.dtype("V2") and array.dtype.type is np.void:
        raise InputError(f"The {what} must be numbers, not pairs of raw bytes, as NumPy saves bfloat16. {_FROM_BITS}")
    if array.dtype.kind in "cUSMm":
        raise _not_numbers(what, f"got {array.dtype.name} values")
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError, OverflowError) as error:
        raise _not_numbers(what, error) from None


def as_vectors(values: Any, what: str) -> Float[np.ndarray, "... d"]:
    """Activations or their means in float64. Unlike counts or weights, these are not 16-bit integers."""
    array = as_array(values, what)
    if array.dtype.kind in "iu" and array.dtype.itemsize == 2:
        raise InputError(
            f"The type of the {what} is {array.dtype.name}, so these may be the bits of bfloat16 or float16 numbers. "
            f"{_FROM_BITS} If they are true whole numbers, convert them with `.astype(float)`."
        )
    return as_float(array, what)


def as_rows(values: Any, what: str) -> Float[np.ndarray, "*batch row column"]:
    """A finite matrix with a vector in each row, or a batch of them."""
    array = as_vectors(values, what)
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


def batch_note(index: Any) -> str:
    """Where in the leading axes a fault lies, for an error message."""
    return f" at batch index {[int(i) for i in index]}" if len(index) else ""


def frozen(array: np.ndarray) -> np.ndarray:
    """A copy that cannot be changed."""
    copy = np.array(array)
    copy.flags.writeable = False
    return copy


def _not_numbers(what: str, cause: object) -> InputError:
    return InputError(f"The {what} must be a rectangular array of real numbers ({cause}).")


def plain(value: Any) -> Any:
    """The value as strict JSON holds it: what is undefined becomes null."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
