"""From a file, a shipped name or a mapping, with overrides, to a checked `Config`."""

import copy
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from icgeom.config.options import Config, Options, nested_options, path_keys, tables_of
from icgeom.errors import InputError, did_you_mean
from icgeom.files.text import printable, read_text
from icgeom.word_sets import BUILT_IN, LABELS

Source = str | Path | Mapping[str, Any]

_TEXT_IN_PROMPTS = ("separator", "between", "template")
# pydantic's messages are written for programmers; these are for people who edit a config.
_PLAIN_MESSAGES = {
    "string_type": "should be text, in quotes",
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "missing": "is missing",
}


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel carries the configs inside the package; an editable install finds them in the checkout.
    folder = package / "configs" if (package / "configs").is_dir() else package.parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def parse_override(text: str) -> tuple[str, Any]:
    """Split `key=value`. The value is TOML where it parses as such, and plain text otherwise."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes key=value, such as --set prompts=8, but got {text!r}.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        pass
    if key.strip().rpartition(".")[2] in _TEXT_IN_PROMPTS and re.search(r"\\[nt]", value):
        raise InputError(
            f"--set {text} has a backslash outside quotes, which a shell may have removed. For a new line, write "
            f"""--set '{key}="\\n"'. For the backslash itself, write --set "{key}='\\n'"."""
        )
    return key.strip(), value


def config_and_folder(source: Source | None, overrides: Mapping[str, Any], schema: type[Config]) -> tuple[Config, Path]:
    """The config and its default output folder. With no source, the overrides describe one task."""
    if source is not None:
        name = "run" if isinstance(source, Mapping) else Path(source).stem
        return load_config(source, overrides, schema), Path("results", name)
    graph, words = overrides.get("graph"), overrides.get("words")
    if graph is None:
        raise InputError(
            "Give a config, as in `icgeom run quick`, or a graph, as in `icgeom run --graph ring:12 --words months`."
        )
    spec = str(getattr(graph, "name", graph))
    task = _slug(spec.partition(":")[0] if not Path(spec).suffix else spec) or "task"
    folder = "-".join(filter(None, (_slug(spec), _slug(words) if isinstance(words, str | Path) else "")))
    return load_config({"tasks": {task: {}}}, overrides, schema), Path("results", folder or "run")


def _slug(text: str | Path) -> str:
    return re.sub(r"\W+", "-", Path(text).stem).strip("-")[:40]


def load_config(source: Source, overrides: Mapping[str, Any], schema: type[Config]) -> Config:
    """Paths in a file are relative to that file, and those in a mapping or override to the caller."""
    if isinstance(source, Mapping):
        table = copy.deepcopy(dict(source))
        origin = "the options"
    else:
        path = _find(source)
        table = _anchor_paths(_read_toml(path), path.parent, path_keys(schema))
        origin = str(path)
    for key, value in overrides.items():
        _override(table, key, value, dict(tables_of(schema))["tasks.grid"])
    table = _as_plain_data(table, "")
    try:
        return schema.model_validate(table)
    except ValidationError as error:
        raise InputError(f"In {origin}: " + " ".join(_explain(error, schema))) from None


def _as_plain_data(value: Any, key: str) -> Any:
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


def _find(source: str | Path) -> Path:
    shipped = shipped_configs()
    if os.path.isfile(source):
        return Path(source)
    if str(source) in shipped:
        return shipped[str(source)]
    raise InputError(
        f"{str(source)!r} is neither a config file nor a shipped config. {did_you_mean(str(source), shipped)}"
    )


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _anchor_paths(value: Any, folder: Path, paths: set[str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _anchor_paths(item, folder, paths, name) for name, item in value.items()}
    if key not in paths:
        return value
    if isinstance(value, list) and key not in ("words", "example", "sequences"):
        return [_anchor_paths(item, folder, paths, key) for item in value]
    if isinstance(value, str) and value and value not in (*BUILT_IN, LABELS):
        names_a_model = key in ("name", "models")
        looks_like_a_file = not names_a_model and ":" not in value and Path(value).suffix
        if looks_like_a_file or (os.path.isdir if names_a_model else os.path.isfile)(folder / value):
            return os.path.abspath(folder / value)
    return value


def _override(table: dict[str, Any], key: str, value: Any, task: type[Options]) -> None:
    *parents, last = key.split(".")
    head = parents[0] if parents else last
    if head not in Config.model_fields:
        if head not in task.model_fields:
            known = [*Config.model_fields, *task.model_fields]
            raise InputError(f"There is no option {head!r}. {did_you_mean(head, known)}")
        for name in _task_names(table):
            _set(table, ["tasks", name, *parents], last, value)
        return
    names = _task_names(table)
    if head == "tasks" and len(parents) > 1 and parents[1] not in names and names:
        raise InputError(f"There is no task {parents[1]!r}. {did_you_mean(parents[1], names)}")
    _set(table, parents, last, value)


def _task_names(table: dict[str, Any]) -> list[str]:
    return list(table["tasks"]) if isinstance(table.get("tasks"), dict) else []


def _set(table: dict[str, Any], parents: list[str], key: str, value: Any) -> None:
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise InputError(f"{parent!r} is not a table, so {key!r} cannot be set in it.")
    table[key] = os.fspath(value) if isinstance(value, os.PathLike) else copy.deepcopy(value)


def _explain(error: ValidationError, schema: type[Options]) -> list[str]:
    """One sentence per faulty option. Of a union's complaints, the deepest is the one meant."""
    sentences: dict[str, str] = {}
    for problem in sorted(error.errors(), key=lambda problem: len(problem["loc"])):
        keys, owner = _locate(problem["loc"], schema)
        where = ".".join(keys)
        if problem["type"] == "extra_forbidden":
            sentences[where] = f"unknown key {where!r}. {did_you_mean(keys[-1], owner.model_fields)}"
        elif problem["type"] == "literal_error":
            choices = problem["ctx"]["expected"].split("'")[1::2]
            given = str(problem["input"])
            sentences[where] = f"{where} cannot be {given!r}. {did_you_mean(given, choices)}"
        elif where == "tasks" and problem["type"] in ("missing", "too_short"):
            sentences[where] = "there is no task. Add a table such as [tasks.grid]; `icgeom init` writes one."
        elif problem["type"] != "is_instance_of":
            message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").removesuffix(".")
            message = _PLAIN_MESSAGES.get(problem["type"], message)
            given = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r:.60})"
            sentences[where] = f"{where}: {message}{given}."
    return list(sentences.values())


def _locate(location: tuple[int | str, ...], owner: type[Options]) -> tuple[list[str], type[Options]]:
    """The option's keys without pydantic's list indices and union tags, and the table that owns it."""
    keys: list[str] = []
    table: type[Options] | None = owner
    for step in (step for step in location if isinstance(step, str)):
        if table is None:
            break
        keys.append(step)
        if keys[:-1] != ["tasks"]:
            owner, field = table, table.model_fields.get(step)
            table = nested_options(field.annotation) if field else None
    return keys, owner
