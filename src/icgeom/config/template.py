"""The options written out from their own descriptions, for `icgeom init` and `help(icgeom.run)`."""

import json

from pydantic.fields import FieldInfo

from icgeom.config.options import TASK_HEADER, Config, is_table, tables_of, task_table

# The options that the written config sets, by table. All others are commented out.
_SET = {"model": {"name"}, TASK_HEADER: {"graph", "words", "sampler", "prompts"}}


def commented_config(schema: type[Config]) -> str:
    """A config that runs as it is, and shows every other option as a comment."""
    lines = ["# Run this file with `icgeom run FILE`. To set an option, remove the # before it."]
    for header, table in tables_of(schema):
        keys_set = _SET.get(header, set())
        if header:
            lines.append("")
            lines.append(f"[{header}]" if keys_set else f"# [{header}]")
        for key, field in table.model_fields.items():
            if is_table(field):
                continue
            setting = f"{key} = {_shown_value(field)}"
            lines.append(f"## {field.description}")
            lines.append(setting if key in keys_set else f"# {setting}")
    return "\n".join(lines) + "\n"


def _shown_value(field: FieldInfo) -> str:
    """The option's example, or else its default. For these values, JSON is TOML too."""
    return json.dumps(field.examples[0] if field.examples else field.default)


def task_help(schema: type[Config]) -> str:
    """A line for each option of a task."""
    fields = task_table(schema).model_fields
    return "\n".join(f"{key}: {field.description} Default: `{field.default!r}`." for key, field in fields.items())
