"""The engine's options, each declared once, and the ways to read and write a config."""

from icgeom.config.loading import Source, config_and_folder, parse_override
from icgeom.config.options import Config, ModelOptions, SweepModel, TaskOptions, config_schema, sampler_name
from icgeom.config.template import commented_config
