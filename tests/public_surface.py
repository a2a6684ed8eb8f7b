"""Everything that a user's program can name, as plain data. `data/released.json` holds each release's."""

import inspect
import json
import re
import tempfile
import tomllib
from importlib import import_module
from pathlib import Path

import numpy as np
import typer.main
from typer.testing import CliRunner

import icgeom
from icgeom.cli._commands import app

MODULES = ["icgeom", *(f"icgeom.{name}" for name in dir(icgeom) if inspect.ismodule(getattr(icgeom, name)))]


def parameters(function):
    """Each parameter's name, kind and default."""

    def default(value):
        if value is inspect.Parameter.empty:
            return None
        return value.__name__ if inspect.isfunction(value) else repr(value)

    return [
        [each.name, each.kind.name, default(each.default)] for each in inspect.signature(function).parameters.values()
    ]


def python_names():
    """By dotted name: a callable's parameters, and None for an attribute."""
    names = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = inspect.isclass(value) and issubclass(value, Exception)  # It has no signature.
            names[path] = parameters(value) if callable(value) and not is_error else None
            if inspect.isclass(value):
                for member in {
                    *dir(value),
                    *(name for base in value.__mro__ for name in inspect.get_annotations(base)),
                }:
                    found = getattr(value, member, None)
                    if not member.startswith("_"):
                        is_method = inspect.isfunction(found) or inspect.ismethod(found)
                        names[f"{path}.{member}"] = parameters(found) if is_method else None
    return dict(sorted(names.items()))


def flags():
    commands = typer.main.get_command(app)
    every = {"": commands, **commands.commands}
    return [
        f"{name} {flag}".strip() for name, command in every.items() for each in command.params for flag in each.opts
    ]


def key_paths(value, path=""):
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in key_paths(item, f"{path}/{key}")} or {path}
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, path)} or {path}
    return {path}


def config_and_score_keys():
    with tempfile.TemporaryDirectory() as scratch:
        config, means = Path(scratch, "c.toml"), Path(scratch, "means.npy")
        np.save(means, np.random.default_rng(0).normal(size=(2, 6, 4)))
        CliRunner().invoke(app, ["init", str(config)])
        options = tomllib.loads(re.sub(r"(?m)^# (?=\w+ = |\[)", "", config.read_text(encoding="utf-8")))
        score = json.loads(CliRunner().invoke(app, ["score", str(means), "--graph", "ring:6", "--json"]).stdout)
    return {"config_keys": sorted(key_paths(options)), "score_keys": sorted(key_paths(score))}


def surface(run_folder, sweep_folder):
    results, swept = icgeom.Results(run_folder), icgeom.SweepResults(sweep_folder)
    tiny = swept.results("tiny")
    attributes = [name for name in vars(results._run.tasks["grid"]) if not name.startswith("_")]
    return {
        "python": python_names() | {f"icgeom.analysis.Measurements.{name}": None for name in attributes},
        "flags": flags(),
        **config_and_score_keys(),
        "summary_keys": sorted(key_paths(results.summary)),
        "claim_ids": [claim["id"] for claim in results.summary["claims"]],
        "figure_names": results.figure_names,
        "metrics": list(results.metrics("grid").variables),
        "sweep_measures": list(swept.table.variables),
        "sweep_summary_keys": sorted(key_paths(tiny.summary)),
        "sweep_claim_ids": list(tiny.claims),
        "sweep_figure_names": swept.figure_names + tiny.figure_names,
    }
