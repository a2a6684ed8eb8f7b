"""The commented config that `icgeom init` writes, made from the options themselves."""

import json

from icgeom.config.options import Config, nested_options, tables_of

_ACTIVE = {"model": {"name"}, "tasks.grid": {"graph", "words", "sampler", "prompts"}}


def commented_config(schema: type[Config]) -> str:
    lines = ["# Run this file with `icgeom run FILE`. To set an option, remove the # before it."]
    for header, table in tables_of(schema):
        if header:
            lines += ["", f"[{header}]" if header in _ACTIVE else f"# [{header}]"]
        for key, field in table.model_fields.items():
            if field.examples or not nested_options(field.annotation):
                value = json.dumps(field.examples[0] if field.examples else field.default)
                mark = "" if key in _ACTIVE.get(header, ()) else "# "
                lines += [f"## {field.description}", f"{mark}{key} = {value}"]
    return "\n".join(lines) + "\n"


def task_help(schema: type[Config]) -> str:
    fields = dict(tables_of(schema))["tasks.grid"].model_fields
    return "\n".join(f"{key}: {field.description} Default: `{field.default!r}`." for key, field in fields.items())
