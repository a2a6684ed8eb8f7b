"""The commented config that `icgeom init` writes, made from the options themselves."""

import json

from icgeom._config.options import (
    CausalOptions,
    Config,
    FigureOptions,
    MechanismOptions,
    ModelOptions,
    Options,
    SweepOptions,
    TaskOptions,
)

TABLES: dict[str, type[Options]] = {
    "": Config,
    "model": ModelOptions,
    "tasks.grid": TaskOptions,
    "tasks.grid.causal": CausalOptions,
    "tasks.grid.mechanism": MechanismOptions,
    "figures": FigureOptions,
    "sweep": SweepOptions,
}
_ACTIVE = {"model": {"name"}, "tasks.grid": {"graph", "words", "sampler", "prompts"}}
_SUBTABLES = {"model", "tasks", "figures", "sweep", "causal", "mechanism"}


def commented_config() -> str:
    lines = ["# Run this file with `icgeom run FILE`. To set an option, remove the # before it."]
    for header, table in TABLES.items():
        if header:
            lines += ["", f"[{header}]" if header in _ACTIVE else f"# [{header}]"]
        for key, field in table.model_fields.items():
            if key not in _SUBTABLES:
                value = json.dumps(field.examples[0] if field.examples else field.default)
                mark = "" if key in _ACTIVE.get(header, ()) else "# "
                lines += [f"## {field.description}", f"{mark}{key} = {value}"]
    return "\n".join(lines) + "\n"
