"""Running a language model: the only part of icgeom that knows TransformerLens, nnsight or hooks."""

from icgeom._recordings import Probed, Recording
from icgeom.model._info import ModelInfo, describe
from icgeom.model._interface import Cut, Probe, Request
from icgeom.model._model import Model
from icgeom.model._nnsight import NnsightModel

__all__ = ["Cut", "Model", "ModelInfo", "NnsightModel", "Probe", "Probed", "Recording", "Request", "describe"]
