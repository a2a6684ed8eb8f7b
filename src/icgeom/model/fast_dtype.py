"""What the dtypes "auto" and "fast" mean for one model.

Only its weights can tell whether bfloat16 is right for it, so the answer is kept beside the hub's cache.
"""

import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from icgeom.model.devices import NoRoomError, choose_dtype

_CHANGED = "Rounding to bfloat16 changes the model"
_UNCHECKED = "Rounding to bfloat16 cannot be checked with weights on disk"


def _note(revision: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "icgeom", "fast-dtype", revision)


def settled_dtype(dtype: str, device: str, revision: str) -> str | None:
    """The type that the model will run in, or None if it must be loaded to find out."""
    chosen = choose_dtype(dtype, device)
    if dtype not in ("auto", "fast") or chosen == "float32":
        return chosen
    with suppress(OSError):
        return _note(revision).read_text() or None
    return None


def load_in(dtype: str, device: str, revision: str, load: Callable[[str], Any]) -> Any:
    """Load a model in the type that was named, or else in one that is right for it.

    `load(type)` gives a back end whose `_rounding` is a warning, if half precision spoils the model.
    """
    settled = settled_dtype(dtype, device, revision)
    if settled == choose_dtype(dtype, device):
        return load(settled)
    reason = _CHANGED
    if settled is None:
        model = load("bfloat16")
        if model._offloaded:
            reason = _UNCHECKED
        elif model._rounding:
            _remember(revision, "float32")
        else:
            _remember(revision, "bfloat16")
            return model
        del model
        gc.collect()
        torch.cuda.empty_cache()
    try:
        model = load("float32")
    except NoRoomError as error:
        raise NoRoomError(
            f"{reason}, and in float32 it does not fit on {device}. Use a device with more memory, several with "
            'device_map "auto", or a smaller model.'
        ) from error
    model.notices.append(f'{reason}, so dtype "{dtype}" keeps float32.')
    return model


def _remember(revision: str, dtype: str) -> None:
    with suppress(OSError):  # With a read-only cache, every run finds it out again.
        _note(revision).parent.mkdir(parents=True, exist_ok=True)
        _note(revision).write_text(dtype)
