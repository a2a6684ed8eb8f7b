"""Every option, declared once, and the ways to read and write a config."""

from icgeom._config.loading import Source, config_and_folder, parse_override
from icgeom._config.options import (
    CausalOptions,
    Config,
    MechanismOptions,
    ModelOptions,
    SweepModel,
    TaskOptions,
)
from icgeom._config.template import commented_config

__all__ = [
    "CausalOptions",
    "Config",
    "MechanismOptions",
    "ModelOptions",
    "Source",
    "SweepModel",
    "TaskOptions",
    "commented_config",
    "config_and_folder",
    "parse_override",
]
