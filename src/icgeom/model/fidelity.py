"""The check at loading: is the model that icgeom runs the one that transformers loads, and does rounding spoil it?"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from icgeom.errors import InputError
from icgeom.model.architecture import blocks_path, context_of
from icgeom.model.float32 import InFloat32, WideProducts, can_widen
from icgeom.model.memory import NoRoomError, if_out_of_memory
from icgeom.model.quiet import first_line
from icgeom.model.tensors import first_of

_TRIAL_TOKENS = 20
# Limits on `_share_of_spread`.
_LIMIT_IN_FLOAT32 = 0.01
_LIMIT_IN_HALF = 0.1  # In bfloat16, GPT-2 and SmolLM2 stay under half of it, and Pythia-160M doubles it.

# Each block's output on the trial prompt, and then the logits of the prompt's own tokens.
Outputs = list[Float[torch.Tensor, "position d"]]


def trial_ids(vocabulary: int, context: int) -> Int[np.ndarray, " position"]:
    """A short prompt of random tokens, which is always the same."""
    return np.random.default_rng(0).integers(vocabulary, size=min(_TRIAL_TOKENS, context))


def needing_room(name: str) -> AbstractContextManager[None]:
    """Round a model's first passes, which are too short to be at fault if memory runs out."""
    return if_out_of_memory(
        NoRoomError,
        f"The weights of {name} leave no room to run even a few tokens. "
        'Free some memory, or use dtype bfloat16, device_map "auto" or a smaller model.',
    )


def reference_outputs(model: Any, name: str) -> Outputs:
    """What icgeom is checked against: `plain_outputs`, in float32 where that can be had."""
    return in_float32(lambda: plain_outputs(model, name), model) or plain_outputs(model, name)


def plain_outputs(model: Any, name: str) -> Outputs:
    """Of a transformers model, or of a PEFT model round one."""
    config = model.config.get_text_config()
    ids = torch.from_numpy(trial_ids(config.vocab_size, context_of(config)))
    device = next(model.parameters()).device
    batch = ids[None] if device.type == "meta" else ids[None].to(device)
    path = blocks_path(model, config.num_hidden_layers)
    blocks = model.get_submodule(path) if path else []
    outputs = []

    def keep(block: Any, inputs: Any, output: Any) -> None:
        outputs.append(first_of(output)[0].clone())

    try:
        with ExitStack() as hooks, torch.no_grad(), needing_room(name):
            for block in blocks:
                hooks.enter_context(block.register_forward_hook(keep))
            logits = model(batch).logits
    except RuntimeError as error:
        quantised = " with its quantisation" if getattr(model, "is_quantized", False) else ""
        raise InputError(f"transformers cannot run {name}{quantised} here: {first_line(error)}") from error
    return [*outputs, logits[0][:, ids]]


def in_float32(run: Callable[[], Outputs], model: torch.nn.Module) -> Outputs:
    """With a few weights widened at a time. Empty if the model is not in half precision, or cannot be widened."""
    if can_widen(model):
        with suppress(Exception), InFloat32(), WideProducts():  # A kernel may exist only in half precision.
            return run()
    return []


def check_against(
    reference: Outputs, run: Callable[[], Outputs], model: torch.nn.Module, *, name: str, dtype: str
) -> str:
    """Refuse a model whose `run` does not give the reference, unless only its half precision is at fault.

    Returns:
        A warning in that case, and else "".
    """
    is_half = dtype in ("bfloat16", "float16")
    difference = _share_of_spread(run(), reference)
    if difference <= (_LIMIT_IN_HALF if is_half else _LIMIT_IN_FLOAT32):
        return ""
    if is_half:
        widened = in_float32(run, model)
        if not widened or _share_of_spread(widened, reference) <= _LIMIT_IN_HALF:
            return (
                f"Rounding to {dtype} moves the activations of {name} by {difference:.0%} of their spread on a short "
                'prompt, which can change the results. Use dtype "float32".'
            )
    raise InputError(
        f"icgeom would run another model than {name}: on a short prompt it differs by {difference:.0%} from what "
        "transformers computes, with any adapter unmerged. If it has an adapter, merge that into "
        'unquantised float32 weights and save them. Otherwise try backend "nnsight".'
    )


def _share_of_spread(found: Outputs, expected: Outputs) -> float:
    """The worst layer's typical error, as a share of how far tokens lie apart there: the geometry's own scale."""
    shares = []
    # From the end, since a model whose blocks cannot be found gives only logits.
    for actual, reference in zip(reversed(found), reversed(expected), strict=False):
        if actual.shape != reference.shape:  # A block may pass on several streams.
            continue
        right = reference.cpu().float()
        errors = (actual.cpu().float() - right).norm(dim=-1)
        spread = (right - right.median(dim=0).values).norm(dim=-1)
        shares.append((errors / spread.clamp(min=1e-30)).median())
    return _worst(shares)


# Two ways of computing the same thing, such as a fast path and the plain one, are compared more strictly.


def relative_difference(found: Iterable[torch.Tensor], expected: Iterable[torch.Tensor]) -> float:
    """The largest error of any one position, since one huge activation would hide errors in all the others."""
    largest = []
    for actual, reference in zip(found, expected, strict=True):
        right = reference.cpu().float()
        errors = (actual.cpu().float() - right).norm(dim=-1)
        largest.append((errors / right.norm(dim=-1).clamp(min=1e-30)).max())
    return _worst(largest)


def tolerance(dtype: str) -> float:
    """How much most models differ from one order of summing to another, as a `relative_difference`."""
    return {"bfloat16": 1e-1, "float16": 2e-2}.get(dtype, 1e-4)


def _worst(errors: list[Float[torch.Tensor, ""]]) -> float:
    return float(torch.stack(errors).max().nan_to_num(nan=torch.inf))
