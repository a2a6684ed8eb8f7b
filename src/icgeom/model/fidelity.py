"""Whether the model that icgeom runs is the one that its libraries load, and whether half precision spoils it."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int

from icgeom.errors import InputError
from icgeom.model.describing import context_of
from icgeom.model.devices import NoRoomError, is_out_of_memory
from icgeom.model.float32 import InFloat32, WideProducts, can_widen
from icgeom.model.sites import blocks_path
from icgeom.model.sources import first_line
from icgeom.model.tensors import first_of

_TOKENS = 20
# Limits on `_difference`. In bfloat16, GPT-2 and SmolLM2 stay under half of the second, and Pythia-160M doubles it.
_IN_FLOAT32, _IN_HALF = 0.01, 0.1

# Each block's output on a short prompt, and then the logits of the prompt's own tokens.
Outputs = list[Float[torch.Tensor, "position d"]]


def trial_ids(vocabulary: int, context: int) -> Int[np.ndarray, " position"]:
    return np.random.default_rng(0).integers(vocabulary, size=min(_TOKENS, context))


def plain_outputs(model: Any, name: str) -> Outputs:
    """Of a transformers model, or of a PEFT model round one."""
    text, device, outputs = model.config.get_text_config(), next(model.parameters()).device, []
    ids = torch.from_numpy(trial_ids(text.vocab_size, context_of(text)))
    path = blocks_path(model, text.num_hidden_layers)

    def keep(block: Any, inputs: Any, output: Any) -> None:
        outputs.append(first_of(output)[0].clone())

    with ExitStack() as stack, torch.no_grad():
        for block in model.get_submodule(path) if path else ():
            stack.enter_context(block.register_forward_hook(keep))
        try:
            logits = model(ids[None] if device.type == "meta" else ids[None].to(device)).logits
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise no_room(name) from error
            quantised = " with its quantisation" if getattr(model, "is_quantized", False) else ""
            raise InputError(f"transformers cannot run {name}{quantised} here: {first_line(error)}") from error
    return [*outputs, logits[0][:, ids]]


def in_float32(run: Callable[[], Outputs], model: Any) -> Outputs:
    """With a few weights widened at a time. Empty if the model is not in half precision, or cannot be widened."""
    if can_widen(model):
        with suppress(Exception), InFloat32(), WideProducts():  # A kernel may exist only in half precision.
            return run()
    return []


def reference_of(model: Any, name: str) -> Outputs:
    return in_float32(lambda: plain_outputs(model, name), model) or plain_outputs(model, name)


def no_room(name: str) -> NoRoomError:
    return NoRoomError(
        f"The weights of {name} leave no room to run even a few tokens. "
        'Free some memory, or use dtype bfloat16, device_map "auto" or a smaller model.'
    )


def rounding_warning(name: str, dtype: str, reference: Outputs, run: Callable[[], Outputs], model: Any) -> str:
    """Refuses a model that is not the reference. Returns a warning if only its half precision is at fault, or ""."""
    half, found = dtype in ("bfloat16", "float16"), _difference(run(), reference)
    if found <= (_IN_HALF if half else _IN_FLOAT32):
        return ""
    if not half or ((widened := in_float32(run, model)) and _difference(widened, reference) > _IN_HALF):
        raise InputError(
            f"icgeom would run another model than {name}: on a short prompt it differs by {found:.0%} from what "
            "transformers computes, with any adapter unmerged. If it has an adapter, merge that into "
            'unquantised float32 weights and save them. Otherwise try backend "nnsight".'
        )
    return (
        f"Rounding to {dtype} moves the activations of {name} by {found:.0%} of their spread on a short prompt, "
        'which can change the results. Use dtype "float32".'
    )


def _difference(found: Outputs, expected: Outputs) -> float:
    """The worst layer's typical error, as a share of how far tokens lie apart there: the geometry's own scale."""
    shares = []
    for actual, right in zip(found[::-1], expected[::-1], strict=False):
        if actual.shape == right.shape:  # A block may pass on several streams.
            actual, right = actual.cpu().float(), right.cpu().float()
            spread = (right - right.median(dim=0).values).norm(dim=-1)
            shares.append(((actual - right).norm(dim=-1) / spread.clamp(min=1e-30)).median())
    return float(torch.stack(shares).max().nan_to_num(nan=torch.inf))
