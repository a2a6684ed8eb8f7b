"""The engine's options, each declared once, and the ways to read and write a config."""

from icgeom._engine.config.loading import Source, config_and_folder, parse_override
from icgeom._engine.config.options import Config, ModelOptions, SweepModel, TaskOptions, config_schema, sampler_name
from icgeom._engine.config.template import commented_config
