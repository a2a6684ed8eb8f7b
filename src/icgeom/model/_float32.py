"""Running a half-precision model in float32, with no room needed for a second copy of its weights."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

_HALF = (torch.bfloat16, torch.float16)


class InFloat32(TorchDispatchMode):
    """Inside, in this thread, each operation widens the weights that it reads, and nothing is narrowed."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.is_view:
            return operation(*args, **(kwargs or {}))
        if operation is torch.ops.aten.embedding.default:  # Its few rows, not the whole table.
            return _widened(operation(*args, **(kwargs or {})))
        args, kwargs = tree_map(_widened, (args, kwargs or {}))
        return operation(*args, **kwargs)


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in _HALF else value
    return torch.float32 if isinstance(value, torch.dtype) and value in _HALF else value
