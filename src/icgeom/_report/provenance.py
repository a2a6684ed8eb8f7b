"""How to get a report again, told without the paths of the machine that made it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import tomli_w

from icgeom import __version__, graphs
from icgeom._engine.config import TaskOptions
from icgeom._engine.store import Manifest
from icgeom._errors import InputError
from icgeom.samplers import BUILT_IN

_CITATION = """@software{{icgeom,
  title = {{icgeom: measure, control and patch the geometry that language models build in context}},
  author = {{{{The icgeom contributors}}}},
  version = {{{version}}}
}}
@inproceedings{{park2025iclr,
  title = {{{{ICLR}}: In-Context Learning of Representations}},
  author = {{Park and others}},
  booktitle = {{International Conference on Learning Representations}},
  year = {{2025}},
  url = {{https://arxiv.org/abs/2501.00070}}
}}"""
_WARNED_OF_IF_IDLE = ("separator", "average", "example_prompts")
_WORDS_AND_TEXT = ("words", "example", "prior")


def _paths_in(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _paths_in(item, name)
    elif isinstance(value, list) and key not in _WORDS_AND_TEXT:
        for item in value:
            yield from _paths_in(item)
    elif isinstance(value, str) and (PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute()):
        yield from [value] if len(PureWindowsPath(value).parts) > 2 else ()


def short_names(configs: Iterable[Any]) -> dict[str, str]:
    """Each absolute path in the configs, with the shortest ending that tells it from the others."""
    paths = {path: PureWindowsPath(path).parts for config in configs for path in _paths_in(config)}

    def ending(parts: tuple[str, ...]) -> str:
        others = set(paths.values()) - {parts}
        count = next(n for n in range(1, len(parts) + 1) if all(other[-n:] != parts[-n:] for other in others))
        return "/".join(parts[-count:])

    return {path: ending(parts) for path, parts in paths.items()}


def without_paths(value: Any, names: Mapping[str, str]) -> Any:
    """Plain data, with those paths shortened and the home folder as `~` in all of its text."""
    home = {str(Path.home() / "_")[:-1]: "~/"} if Path.home().name else {}
    text = json.dumps(value, default=vars)
    for path, name in [*sorted(names.items(), key=lambda item: -len(item[0])), *home.items()]:
        text = text.replace(json.dumps(path)[1:-1], json.dumps(name)[1:-1])
    return json.loads(text)


def _set_only(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, dict):
        return {key: _set_only(item) for key, item in value.items() if item is not None}
    return [_set_only(item) for item in value] if isinstance(value, list) else value


def _commit(manifest: Manifest) -> str | None:
    """A hub model's. A folder's revision is a digest, which no hub knows."""
    model = manifest.model
    is_on_hub = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model.name) and not Path(model.name).is_dir()
    return model.revision if is_on_hub and not manifest.was_handed_in else None


def _from_python(manifest: Manifest) -> list[str]:
    """What took part in the run, and no config can hold."""
    objects = [f"the study {name}" for name in manifest.studies]
    objects += ["the loaded model"] * (manifest.was_handed_in or bool(manifest.model.label))
    for name, task in manifest.tasks.items():
        if manifest.config["tasks"][name.partition("+")[0]]["sampler"] not in BUILT_IN:
            objects.append(task.sampling)
    for options in manifest.config["tasks"].values():
        source = options["graph"]
        with suppress(InputError):
            if PureWindowsPath(source).suffix or list(_paths_in(source)) or graphs.parse(source):
                continue
        objects.append(f"the graph {source}")
    return objects


def _recipe(command: str, manifests: list[Manifest]) -> dict[str, Any] | None:
    """The config with its revisions and dtype pinned. None for runs that no one config made."""

    def pinned(run: Manifest) -> dict[str, Any]:
        return run.config | {"model": run.config["model"] | {"dtype": run.model.dtype, "revision": _commit(run)}}

    def question(run: Manifest) -> object:
        return [run.config[key] for key in ("tasks", "seed", "sweep")], run.model.dtype, run.model.backend

    if any(question(each) != question(manifests[0]) for each in manifests):
        return None
    config = pinned(manifests[0])
    idle = [(key, TaskOptions.model_fields[key].default) for key in _WARNED_OF_IF_IDLE]
    config["tasks"] = {
        name: dict(option for option in task.items() if option not in idle) for name, task in config["tasks"].items()
    }
    if command == "sweep":
        models = [{"name": each.config["model"]["name"], "revision": _commit(each)} for each in manifests]
        config["sweep"] = config["sweep"] | {"models": models}
    else:
        del config["sweep"]
    return _set_only(config)


def provenance(manifests: Mapping[str, Manifest], names: Mapping[str, str], is_sweep: bool) -> dict[str, Any]:
    """`manifests` are by the model's label."""
    runs = list(manifests.values())
    has_variants = is_sweep or any(list(each.tasks) != list(each.config["tasks"]) for each in runs)
    command = "sweep" if has_variants else "run"
    config = _recipe(command, runs) if runs and all(each.config["tasks"] for each in runs) else None
    versions = [", ".join(f"{name} {version}" for name, version in each.libraries.items()) for each in runs]
    rows = [
        [
            label,
            each.model.revision,
            each.device or "not recorded",
            each.model.dtype,
            each.model.backend,
            ", ".join(dict.fromkeys(str(task.seed) for task in each.tasks.values())),
        ]
        for label, each in manifests.items()
    ]
    return {
        "command": command,
        "is_from_activations": len(runs) == 1 and not runs[0].config["tasks"],
        "config": config and tomli_w.dumps(without_paths(config, names)),
        "files": sorted({names[path] for path in _paths_in(config)}),
        "objects": list(dict.fromkeys(item for each in runs for item in _from_python(each))) if config else [],
        "models": {"header": ["model", "revision", "device", "dtype", "back end", "seed"], "rows": rows},
        "versions": list(dict.fromkeys(versions)),
        "drawn_by": __version__,
        "citation": _CITATION.format(version=runs[0].libraries.get("icgeom", __version__) if runs else __version__),
    }
