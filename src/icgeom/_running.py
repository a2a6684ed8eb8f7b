"""`icgeom.run` and `icgeom.sweep`: record, analyse, draw."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from icgeom._config import Config, ModelOptions, Source, config_and_folder
from icgeom._errors import InputError
from icgeom._recording.cluster import ClusterEngine, connect
from icgeom._recording.engines import LocalEngine
from icgeom._recording.progress import Progress
from icgeom._recording.recorder import check_backend, check_folder, record
from icgeom._recording.sweeping import record_sweep
from icgeom._results import Results, SweepResults
from icgeom._store import RunFolder, SweepFolder, hold
from icgeom._tasks import resolve_task


def run(
    config: Source | None = None,
    *,
    model: Any = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
    label: str | None = None,
    **task_options: Any,
) -> Results:
    """Record what the folder `out` still lacks, then analyse it and write its report.

    `config` is a TOML file, a shipped config's name, or a mapping of the same shape. `task_options`,
    such as `graph` and `words`, apply to all its tasks, or with no config make one task. `overrides`
    maps dotted keys to values. `model` is a name or a folder, or a loaded `TransformerBridge`,
    `HookedTransformer` or `icgeom.model.Model`, which is handed back as it came. A model that icgeom
    did not load may have changed, so it is recorded afresh, unless you vouch for it with a `label`.
    """
    changes = {**task_options, **(overrides or {})}
    if isinstance(model, str | os.PathLike):
        changes["model.name"], model = os.fspath(model), None
    if label is not None and model is None:
        raise InputError("`label` vouches for a loaded model. One given by name is known by its revision.")
    settings, default_folder = config_and_folder(config, changes)
    return run_config(settings, Path(out or default_folder), Progress(quiet), model, label)


def run_config(config: Config, out: Path, progress: Progress, model: Any = None, label: str | None = None) -> Results:
    if any(config.sweep.model_dump().values()):
        progress.say("This runs one model and leaves [sweep] aside. `icgeom sweep` runs all of it.")
    folder, engine = RunFolder(out), LocalEngine(config.model, model, label)
    if model is not None:
        loaded = {"name": engine.info.name, "dtype": engine.dtype, "backend": engine.backend}
        config = config.model_copy(update={"model": ModelOptions().model_copy(update=loaded)})
    check_backend(config)
    tasks = [resolve_task(name, options, config.seed, engine.info) for name, options in config.tasks.items()]
    check_folder(folder, tasks, engine)
    with hold(folder.path):
        record(folder, config, tasks, engine, progress)
        return _reported(Results(out), progress)


def sweep(
    config: Source,
    *,
    out: str | Path | None = None,
    scheduler: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> SweepResults:
    """Run a config's tasks on each of its models, word sets and seeds, here or on a Dask `scheduler`.

    A model that fails does not stop the rest, and is named in the result's `failures`.
    """
    settings, default_folder = config_and_folder(config, overrides or {})
    return sweep_config(settings, Path(out or default_folder), Progress(quiet), scheduler)


def sweep_config(config: Config, out: Path, progress: Progress, scheduler: str | None) -> SweepResults:
    folder = SweepFolder(out)
    folder.check_writable()
    # On a cluster it is the workers that need the back end's extra and key.
    check_backend(config, runs_here=scheduler is None)
    with ExitStack() as stack:
        client = stack.enter_context(connect(scheduler, progress)) if scheduler else None
        stack.enter_context(hold(folder.path))
        record_sweep(folder, config, partial(ClusterEngine, client=client) if client else LocalEngine, progress)
        return _reported(SweepResults(out), progress)


def _reported(results: Any, progress: Progress) -> Any:
    progress.say("Analysing and drawing.")
    for notice in results._write_report():
        progress.say(notice)
    return results
