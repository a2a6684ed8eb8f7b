"""Running a language model: the only part of icgeom that knows TransformerLens, nnsight or hooks."""

from icgeom._recordings import Probed, Recording
from icgeom.model.info import ModelInfo, describe
from icgeom.model.nnsight_model import NnsightModel
from icgeom.model.requests import Cut, Probe, Request
from icgeom.model.wrapper import Model

__all__ = ["Cut", "Model", "ModelInfo", "NnsightModel", "Probe", "Probed", "Recording", "Request", "describe"]
