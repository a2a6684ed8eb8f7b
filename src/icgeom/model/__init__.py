"""Running a language model: the only part of icgeom that knows TransformerLens, nnsight or hooks."""

from icgeom.model._devices import choose_device, choose_dtype
from icgeom.model._info import ModelInfo, describe
from icgeom.model._interface import Backend, Probe, Recording, Request
from icgeom.model._model import Model
from icgeom.model._nnsight import NnsightModel, require_nnsight

__all__ = [
    "Backend",
    "Model",
    "ModelInfo",
    "NnsightModel",
    "Probe",
    "Recording",
    "Request",
    "choose_device",
    "choose_dtype",
    "describe",
    "require_nnsight",
]
