"""Whether the model that icgeom runs is the one that its libraries load, and whether half precision spoils it."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float32, Int

from icgeom._errors import InputError
from icgeom.model._devices import is_out_of_memory
from icgeom.model._float32 import InFloat32, WideProducts, can_widen
from icgeom.model._info import context_of
from icgeom.model._sites import blocks_path
from icgeom.model._sources import first_line
from icgeom.model._tensors import first_of

_TOKENS = 20
# Limits on `_difference`. In bfloat16, GPT-2 and SmolLM2 stay under half of the second, and Pythia-160M doubles it.
_IN_FLOAT32, _IN_HALF = 0.01, 0.1

# Each block's output on a short prompt, and then some tokens' logits.
Outputs = list[Float32[torch.Tensor, "position d"]]


class Reference(NamedTuple):
    """What the user's own model computes. `precise` says that the arithmetic was float32 or better."""

    ids: Int[torch.Tensor, "1 position"]
    candidates: Int[np.ndarray, " candidate"]
    outputs: Outputs
    precise: bool


def reference_of(model: Any, name: str) -> Reference:
    """In float32 if possible, with only a few weights widened at a time."""
    _, vocabulary, context = _sizes(model)
    generator = np.random.default_rng(0)
    ids = torch.from_numpy(generator.integers(vocabulary, size=(1, min(_TOKENS, context))))
    prompt = ids, generator.integers(vocabulary, size=32)
    if can_widen(model):
        with suppress(Exception), InFloat32(), WideProducts():  # A kernel may exist only in half precision.
            return Reference(*prompt, plain_outputs(model, *prompt), precise=True)
    try:
        outputs = plain_outputs(model, *prompt)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise no_room(name) from error
        quantised = " with its quantisation" if getattr(model, "is_quantized", False) else ""
        raise InputError(f"transformers cannot run {name}{quantised} here: {first_line(error)}") from error
    return Reference(*prompt, outputs, precise=all(torch.finfo(each.dtype).bits > 16 for each in outputs))


def _sizes(model: Any) -> tuple[int, int, int]:
    """The layers, vocabulary and context of a model of TransformerLens or of transformers."""
    if hasattr(model, "cfg"):
        return model.cfg.n_layers, model.cfg.d_vocab, model.cfg.n_ctx
    text = model.config.get_text_config()
    return text.num_hidden_layers, text.vocab_size, context_of(text)


def no_room(name: str) -> InputError:
    return InputError(
        f"The weights of {name} leave no room to run even a few tokens. "
        'Free some memory, or use dtype bfloat16, device_map "auto" or a smaller model.'
    )


def plain_outputs(
    model: Any, ids: Int[torch.Tensor, "1 position"], candidates: Int[np.ndarray, " candidate"]
) -> Outputs:
    outputs, path, device = [], blocks_path(model, _sizes(model)[0]), next(model.parameters()).device
    with ExitStack() as stack, torch.no_grad():
        for block in model.get_submodule(path) if path else ():
            stack.enter_context(
                block.register_forward_hook(lambda _, __, out: outputs.append(first_of(out)[0].clone()))
            )
        result = model(ids if device.type == "meta" else ids.to(device))
    return [*outputs, getattr(result, "logits", result)[0, :, candidates]]


def rounding_warning(name: str, dtype: str, reference: Reference, run: Callable[[], Outputs]) -> str:
    """Refuses a model that is not the reference. Returns a warning if only its half precision is at fault, or ""."""
    half = dtype in ("bfloat16", "float16")
    found = beyond_rounding = _difference(run(), reference.outputs)
    if found <= (_IN_HALF if half else _IN_FLOAT32):
        return ""
    if half:
        beyond_rounding = 0.0  # Unless it can be shown.
        if reference.precise:
            with suppress(Exception), InFloat32():
                beyond_rounding = _difference(run(), reference.outputs)
    if beyond_rounding > _IN_HALF or not half:
        raise InputError(
            f"icgeom would run another model than {name}: on a short prompt it differs by {beyond_rounding:.0%} from "
            "what transformers computes, with any adapter unmerged. If it has an adapter, merge that into "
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
