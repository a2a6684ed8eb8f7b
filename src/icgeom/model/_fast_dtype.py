"""What dtype "fast" means for one model. Only its weights can tell, so the answer is kept beside the hub's cache."""

import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from icgeom.model._devices import choose_dtype


def _note(revision: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "icgeom", "fast-dtype", revision)


def settled_dtype(dtype: str, device: str, revision: str) -> str | None:
    """The type that the model will run in, or None if it must be loaded to find out."""
    chosen = choose_dtype(dtype, device)
    if dtype != "fast" or chosen == "float32":
        return chosen
    with suppress(OSError):
        return _note(revision).read_text() or None
    return None


def load_in(dtype: str, device: str, revision: str, load: Callable[[str], Any]) -> Any:
    """`load(type)` gives a back end whose `_rounding` is a warning, if half precision spoils the model."""
    if (settled := settled_dtype(dtype, device, revision)) is None:
        model = load("bfloat16")
        settled = "float32" if model._rounding else "bfloat16"
        with suppress(OSError):  # With a read-only cache, every run finds it out again.
            _note(revision).parent.mkdir(parents=True, exist_ok=True)
            _note(revision).write_text(settled)
        if settled == "bfloat16":
            return model
        del model
        gc.collect()
        torch.cuda.empty_cache()
    model = load(settled)
    if settled != choose_dtype(dtype, device):
        model.notices.append(f'Rounding to bfloat16 changes {model.info.name}, so dtype "fast" keeps float32.')
    return model
