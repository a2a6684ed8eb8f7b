"""Float32 arithmetic in a half-precision model, with no room needed for a second copy of its weights."""

from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

HALF = (torch.bfloat16, torch.float16)
_WEIGHTS_AT_ONCE = 2**22  # A larger copy would be mapped afresh each time, which costs a tenth of the product.


class InFloat32(TorchDispatchMode):
    """Inside, in this thread, each operation widens the weights that it reads, and nothing is narrowed."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operation.is_view:
            return operation(*args, **kwargs)
        if operation is torch.ops.aten.embedding.default:  # Widen its few rows, not the whole table.
            return _widened(operation(*args, **kwargs))
        wide_kwargs = {key: _widened(value) for key, value in kwargs.items()}
        return operation(*_widened(args), **wide_kwargs)


def can_widen(model: torch.nn.Module) -> bool:
    """Whether `InFloat32` has anything to do, and may: accelerate would leave offloaded weights in the wider type."""
    weights = list(model.parameters())
    return any(weight.dtype in HALF for weight in weights) and not any(weight.is_meta for weight in weights)


class WideProducts(TorchFunctionMode):
    """Inside, linear layers multiply in float32 and round the sums, as bfloat16 hardware does.

    On a CPU without that hardware, this is about three times as fast as torch's own emulation.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is linear and not kwargs:
            return _wide_linear(*args)
        if function is torch.addmm:  # As in GPT-2's layers.
            inputs = args[1]
            return function(*_widened(args), **kwargs).to(inputs.dtype)
        return function(*args, **kwargs)


def _wide_linear(
    inputs: Float[torch.Tensor, "*batch d_in"],
    weight: Float[torch.Tensor, "d_out d_in"],
    bias: Float[torch.Tensor, " d_out"] | None = None,
) -> Float[torch.Tensor, "*batch d_out"]:
    wide_inputs = inputs.float()
    step = max(1, _WEIGHTS_AT_ONCE // weight.shape[1])
    pieces = []
    for start in range(0, len(weight), step):
        rows = slice(start, start + step)
        wide_bias = None if bias is None else bias[rows].float()
        pieces.append(linear(wide_inputs, weight[rows].float(), wide_bias).to(inputs.dtype))
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=-1)


def keep_in_float32(layer: torch.nn.Module, dtype: torch.dtype) -> None:
    """Make one linear layer of a model in `dtype` hold its weights and compute in float32, and round only its sums."""
    layer.float()
    layer.register_forward_pre_hook(_widen_inputs)
    layer.register_forward_hook(partial(_round_output, dtype))


def _widen_inputs(layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return tuple(_widened(inputs))


def _round_output(dtype: torch.dtype, layer: torch.nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor:
    return output.to(dtype)


def _widened(value: Any) -> Any:
    """A tensor, a dtype or a list of them, with float32 in place of half precision. Anything else is left alone."""
    if isinstance(value, torch.Tensor) and value.dtype in HALF:
        return value.float()
    if isinstance(value, torch.dtype) and value in HALF:
        return torch.float32
    if isinstance(value, list | tuple):
        return [_widened(item) for item in value]
    return value
