"""The first stage of a run: from text to a checked `Config`.

- `options` declares each option once, with its default and its description.
- `layers` lets a layer be given by number or as a percentage of the depth.
- `loading` reads a file or a mapping, applies the overrides, and explains what is wrong.
- `template` writes the options out, for `icgeom init` and `help(icgeom.run)`.
"""

from icgeom.config.loading import Source, config_and_folder, parse_override
from icgeom.config.options import Config, ModelOptions, SweepModel, TaskOptions, config_schema, sampler_name
from icgeom.config.template import commented_config
