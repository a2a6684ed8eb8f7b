"""From a file, a shipped name or a mapping, with overrides, to a checked `Config`."""

import copy
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from icgeom.config.options import MODEL_KEYS, Config, Options, nested_options, path_keys, task_table
from icgeom.errors import InputError, did_you_mean
from icgeom.files.text import printable, read_text
from icgeom.word_sets import BUILT_IN, LABELS

Source = str | Path | Mapping[str, Any]
# A config, or one of its tables, before it is checked.
Table = dict[str, Any]

_TEXT_IN_PROMPTS = ("separator", "between", "template")
# As text these options may name a file, but as a list they hold the words themselves.
_LISTS_OF_WORDS = ("words", "example", "sequences")
# pydantic's messages are written for programmers; these are for people who edit a config.
_PLAIN_MESSAGES = {
    "string_type": "should be text, in quotes",
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "missing": "is missing",
}


def config_and_folder(source: Source | None, overrides: Mapping[str, Any], schema: type[Config]) -> tuple[Config, Path]:
    """The config and its default output folder. With no source, the overrides describe one task."""
    if source is None:
        task, folder = _names_for_one_task(overrides)
        source = {"tasks": {task: {}}}
    elif isinstance(source, Mapping):
        folder = "run"
    else:
        folder = Path(source).stem
    return load_config(source, overrides, schema), Path("results", folder)


def load_config(source: Source, overrides: Mapping[str, Any], schema: type[Config]) -> Config:
    """The checked config. Paths in a file are relative to that file, and all others to the working folder."""
    if isinstance(source, Mapping):
        origin = "the options"
        table = copy.deepcopy(dict(source))
    else:
        path = _find(source)
        origin = str(path)
        table = _with_absolute_paths(_read_toml(path), path.parent, path_keys(schema))

    for key, value in overrides.items():
        _override(table, key, value, schema)
    table = _as_plain_data(table)

    try:
        return schema.model_validate(table)
    except ValidationError as error:
        raise InputError(f"In {origin}: {_explain(error, schema)}") from None


def _names_for_one_task(overrides: Mapping[str, Any]) -> tuple[str, str]:
    """Names for a task and for its folder, such as `ring` and `ring-12-months`."""
    graph = overrides.get("graph")
    if graph is None:
        raise InputError(
            "Give a config, as in `icgeom run quick`, or a graph, as in `icgeom run --graph ring:12 --words months`."
        )
    graph_name = str(getattr(graph, "name", graph))
    is_file = bool(Path(graph_name).suffix)
    family = graph_name.partition(":")[0]
    task = _slug(graph_name if is_file else family)

    parts = [_slug(graph_name)]
    words = overrides.get("words")
    if isinstance(words, str | Path):
        parts.append(_slug(words))
    folder = "-".join(part for part in parts if part)
    return task or "task", folder or "run"


def _slug(text: str | Path) -> str:
    """A short name that is safe in a path."""
    return re.sub(r"\W+", "-", Path(text).stem).strip("-")[:40]


# Reading a file


def shipped_configs() -> dict[str, Path]:
    """The configs that come with icgeom, by name."""
    package = Path(__file__).parents[1]
    folder = package / "configs"
    if not folder.is_dir():  # A wheel carries them inside the package; an editable install finds them in the checkout.
        folder = package.parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _find(source: str | Path) -> Path:
    if os.path.isfile(source):
        return Path(source)
    name = str(source)
    shipped = shipped_configs()
    if name not in shipped:
        raise InputError(f"{name!r} is neither a config file nor a shipped config. {did_you_mean(name, shipped)}")
    return shipped[name]


def _read_toml(path: Path) -> Table:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _with_absolute_paths(value: Any, folder: Path, keys_of_paths: set[str], key: str = "") -> Any:
    """The `value` of `key`, with each path in it taken to start from `folder`."""
    if isinstance(value, dict):
        return {name: _with_absolute_paths(item, folder, keys_of_paths, name) for name, item in value.items()}
    if key not in keys_of_paths:
        return value
    if isinstance(value, list) and key not in _LISTS_OF_WORDS:
        return [_with_absolute_paths(item, folder, keys_of_paths, key) for item in value]
    if isinstance(value, str) and _is_path(value, key, folder):
        return os.path.abspath(folder / value)
    return value


def _is_path(text: str, key: str, folder: Path) -> bool:
    """Whether `text` is a path, and not the name of something built in or of a model on the hub."""
    if not text or text in BUILT_IN or text == LABELS:
        return False
    if key in MODEL_KEYS:
        return os.path.isdir(folder / text)
    looks_like_a_file = ":" not in text and bool(Path(text).suffix)
    return looks_like_a_file or os.path.isfile(folder / text)


# Overrides


def parse_override(text: str) -> tuple[str, Any]:
    """Split `key=value`. The value is TOML where it parses as such, and plain text otherwise."""
    key, equals, value = text.partition("=")
    name = key.strip()
    if not equals or not name:
        raise InputError(f"--set takes key=value, such as --set prompts=8, but got {text!r}.")
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        pass

    goes_into_prompts = name.split(".")[-1] in _TEXT_IN_PROMPTS
    if goes_into_prompts and re.search(r"\\[nt]", value):
        raise InputError(
            f"--set {text} has a backslash outside quotes, which a shell may have removed. For a new line, write "
            f"""--set '{key}="\\n"'. For the backslash itself, write --set "{key}='\\n'"."""
        )
    return name, value


def _override(config: Table, dotted_key: str, value: Any, schema: type[Config]) -> None:
    """Set one option, such as `model.name`. A task's option, such as `prompts`, is set in every task."""
    keys = dotted_key.split(".")
    task_options = task_table(schema).model_fields
    tasks = list(config["tasks"]) if isinstance(config.get("tasks"), dict) else []

    if keys[0] in Config.model_fields:
        lies_in_one_task = keys[0] == "tasks" and len(keys) > 2
        if lies_in_one_task and tasks and keys[1] not in tasks:
            raise InputError(f"There is no task {keys[1]!r}. {did_you_mean(keys[1], tasks)}")
        _set(config, keys, value)
    elif keys[0] in task_options:
        for task in tasks:
            _set(config, ["tasks", task, *keys], value)
    else:
        known = [*Config.model_fields, *task_options]
        raise InputError(f"There is no option {keys[0]!r}. {did_you_mean(keys[0], known)}")


def _set(table: Table, keys: list[str], value: Any) -> None:
    """Set what the `keys` lead to, and make the tables on the way."""
    *parents, key = keys
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise InputError(f"{parent!r} is not a table, so {key!r} cannot be set in it.")
    table[key] = os.fspath(value) if isinstance(value, os.PathLike) else copy.deepcopy(value)


# Checking, and saying what is wrong


def _as_plain_data(value: Any, key: str = "") -> Any:
    """Options as a config file would hold them: lists for arrays, tensors and pandas' tables, and text in UTF-8."""
    if hasattr(value, "to_numpy"):
        value = value.to_numpy()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _as_plain_data(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_plain_data(item, key) for item in value]
    if isinstance(value, str) and printable(value) != value:
        raise InputError(
            f"`{key}` is {printable(value)}, which is not UTF-8, so it cannot be saved with the results. "
            "Rename the file or folder, or retype the text."
        )
    return value


def _explain(error: ValidationError, schema: type[Options]) -> str:
    """One sentence for each faulty option."""
    # An option of several types draws a complaint from each. The deepest is the one meant, so it is written last.
    problems = sorted(error.errors(), key=lambda problem: len(problem["loc"]))
    sentences = {}
    for problem in problems:
        if problem["type"] == "is_instance_of":  # Nobody who edits a config meant to give a Python object.
            continue
        keys, table = _locate(problem["loc"], schema)
        sentences[tuple(keys)] = _sentence(problem, keys, table)
    return " ".join(sentences.values())


def _sentence(problem: ErrorDetails, keys: list[str], table: type[Options]) -> str:
    """What is wrong with the option that the `keys` lead to, which belongs to `table`."""
    option = ".".join(keys)
    kind = problem["type"]
    given = problem["input"]
    if kind == "extra_forbidden":
        return f"unknown key {option!r}. {did_you_mean(keys[-1], table.model_fields)}"
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
        return f"{option} cannot be {str(given)!r}. {did_you_mean(str(given), choices)}"
    if option == "tasks" and kind in ("missing", "too_short"):
        return "there is no task. Add a table such as [tasks.grid]; `icgeom init` writes one."

    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").removesuffix(".")
    message = _PLAIN_MESSAGES.get(kind, message)
    if isinstance(given, dict):
        return f"{option}: {message}."
    return f"{option}: {message} (got {given!r:.60})."


def _locate(location: tuple[int | str, ...], schema: type[Options]) -> tuple[list[str], type[Options]]:
    """An option's keys without pydantic's list indices and names of types, and the table that it belongs to."""
    keys: list[str] = []
    table = schema
    for step in location:
        if not isinstance(step, str):
            continue
        is_name_of_task = keys == ["tasks"]
        keys.append(step)
        if is_name_of_task:
            continue
        field = table.model_fields.get(step)
        inner_table = nested_options(field.annotation) if field else None
        if inner_table is None:
            break
        table = inner_table
    return keys, table
