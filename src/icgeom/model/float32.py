"""Float32 arithmetic in a half-precision model, with no room needed for a second copy of its weights."""

from functools import partial
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

HALF = (torch.bfloat16, torch.float16)
_WEIGHTS_AT_ONCE = 2**22  # A larger copy would be mapped afresh each time, which costs a tenth of the product.


class InFloat32(TorchDispatchMode):
    """Inside, in this thread, each operation widens the weights that it reads, and nothing is narrowed."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.is_view:
            return operation(*args, **(kwargs or {}))
        if operation is torch.ops.aten.embedding.default:  # Its few rows, not the whole table.
            return _widened(operation(*args, **(kwargs or {})))
        return operation(*map(_widened, args), **{key: _widened(value) for key, value in (kwargs or {}).items()})


def can_widen(model: torch.nn.Module) -> bool:
    """accelerate would leave offloaded weights in the wider type."""
    weights = list(model.parameters())
    return any(weight.dtype in HALF for weight in weights) and not any(weight.is_meta for weight in weights)


class WideProducts(TorchFunctionMode):
    """Inside, linear layers multiply in float32 and round the sums, as bfloat16 hardware does.

    On a CPU without that hardware, this is about three times as fast as torch's own emulation.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is linear and not kwargs:
            return _wide_linear(*args)
        if function is torch.addmm:  # As in GPT-2's layers.
            return function(*map(_widened, args), **(kwargs or {})).to(args[1].dtype)
        return function(*args, **(kwargs or {}))


def keep_in_float32(layer: torch.nn.Module, dtype: torch.dtype) -> None:
    """Make one linear layer of a model in `dtype` hold its weights and compute in float32, and round only its sums."""
    layer.float()
    layer.register_forward_pre_hook(_widen_inputs)
    layer.register_forward_hook(partial(_round_output, dtype))


def _widen_inputs(layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return tuple(_widened(inputs))


def _round_output(dtype: torch.dtype, layer: torch.nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor:
    return output.to(dtype)


def _wide_linear(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    wide, rows, pieces = inputs.float(), max(1, _WEIGHTS_AT_ONCE // weight.shape[1]), []
    for at in range(0, len(weight), rows):
        offset = None if bias is None else bias[at : at + rows].float()
        pieces.append(linear(wide, weight[at : at + rows].float(), offset).to(inputs.dtype))
    return torch.cat(pieces, dim=-1) if pieces[1:] else pieces[0]


def _widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in HALF else value
    if isinstance(value, list | tuple):
        return [_widened(each) for each in value]
    return torch.float32 if isinstance(value, torch.dtype) and value in HALF else value
