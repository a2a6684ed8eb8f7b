"""Running a language model: the only part of icgeom that knows TransformerLens, nnsight or hooks.

A model takes a `Request` and gives a `Recording`. Both are plain data, and need no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from icgeom.model.info import ModelInfo
from icgeom.model.requests import Cut, Probe, Probed, Recording, Request

if TYPE_CHECKING:
    from icgeom.model.describing import describe
    from icgeom.model.nnsight_model import NnsightModel
    from icgeom.model.wrapper import Model

__all__ = ["Cut", "Model", "ModelInfo", "NnsightModel", "Probe", "Probed", "Recording", "Request", "describe"]

_MODULES_WITH_TORCH = {"Model": "wrapper", "NnsightModel": "nnsight_model", "describe": "describing"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that requests can be made, and recordings read, without torch.
    if name not in _MODULES_WITH_TORCH:
        raise AttributeError(f"module 'icgeom.model' has no attribute {name!r}")
    module = import_module(f"icgeom.model.{_MODULES_WITH_TORCH[name]}")
    globals()[name] = getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
