"""`icgeom.run` and `icgeom.sweep`: record, analyse, draw."""

import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path
from typing import Any

from icgeom.config import Config, ModelOptions, Source, config_and_folder
from icgeom.config.template import task_help
from icgeom.errors import InputError
from icgeom.hooks import Studies
from icgeom.prompts import Task, resolve_task
from icgeom.prompts.resolving import graphs_read
from icgeom.recording.cluster import ClusterEngine, connect
from icgeom.recording.engines import LocalEngine, describe_model
from icgeom.recording.progress import Progress
from icgeom.recording.recorder import check_backend, check_folder, record, record_audit, tasks_of
from icgeom.recording.sweeping import record_sweep, variants_of
from icgeom.report.provenance import _set_only
from icgeom.results import Results, SweepResults
from icgeom.store import RunFolder, SweepFolder, hold
from icgeom.studies import with_built_ins


def run(
    config: Source | None = None,
    *,
    model: Any = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
    label: str | None = None,
    studies: Sequence[object] = (),
    audit: bool | Sequence[Callable] | None = None,
    **task_options: Any,
) -> Results:
    """Record what the folder `out` still lacks, then analyse it and write its report.

    Args:
        config: A TOML file, a shipped config's name, or a mapping of the same shape. Without it,
            `task_options` describe one task.
        model: A name or a folder, or a loaded `TransformerBridge`, `HookedTransformer` or `icgeom.model.Model`,
            which is handed back as it came.
        out: The run's folder. Default: `results/<config>`.
        overrides: Values by dotted key, such as `{"tasks.grid.window": 300}`.
        quiet: Whether to print nothing.
        label: Vouches that a loaded model is the one that had this label before. Without it, a model that icgeom
            did not load may have changed, so it is recorded afresh.
        studies: Your own studies, beside the built-in ones: see `icgeom.studies.Study`.
        audit: Whether to try every claim on the dull models too. A list of your own, as `icgeom.dull` describes
            them, adds those to the built-in ones. Default: as the config says.
        **task_options: These apply to every task. `sampler` may also be an `icgeom.samplers.Sampler`.

        {task_options}

    Returns:
        The run's numbers, claims and figures.

    Raises:
        ValueError: The config, the model or the folder cannot be used. The message names the cause.
    """
    changes = {**task_options, **_with_audit(overrides, audit)}
    if isinstance(model, str | os.PathLike):
        changes["model.name"], model = os.fspath(model), None
    if label is not None and model is None:
        raise InputError("`label` vouches for a loaded model. One given by name is known by its revision.")
    every = with_built_ins(studies, audit)
    settings, default_folder = config_and_folder(config, changes, every.schema)
    return run_config(settings, every, Path(out or default_folder), Progress(quiet), model, label)


run.__doc__ = run.__doc__ and run.__doc__.replace(
    "{task_options}", textwrap.indent(task_help(with_built_ins(()).schema), " " * 8).lstrip()
)


def _with_audit(overrides: Mapping[str, Any] | None, audit: object) -> dict[str, Any]:
    return {**(overrides or {}), **({} if audit is None else {"audit": audit is not False})}


def run_config(
    config: Config, studies: Studies, out: Path, progress: Progress, model: Any = None, label: str | None = None
) -> Results:
    if any(config.sweep.model_dump().values()):
        progress.say("This runs one model and leaves [sweep] aside. `icgeom sweep` runs all of it.")
    folder, engine = RunFolder(out), LocalEngine(config.model, model, label, progress.say)
    if model is not None:
        loaded = {"name": engine.info.name, "dtype": engine.dtype, "backend": engine.backend}
        options = ModelOptions(start_token=config.model.start_token).model_copy(update=loaded)
        config = config.model_copy(update={"model": options})
    check_backend(config, studies)
    tasks = tasks_of(config, studies, engine)
    for sentence in graphs_read(tasks):
        progress.say(sentence)
    check_folder(folder, tasks, studies)
    with hold(folder.path):
        record(folder, config, tasks, studies, engine, progress)
        return _reported(Results(out, studies.outside), progress)


def sweep(
    config: Source,
    *,
    out: str | Path | None = None,
    scheduler: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
    studies: Sequence[object] = (),
    audit: bool | Sequence[Callable] | None = None,
) -> SweepResults:
    """Run a config's tasks on each of its models, word sets and seeds.

    Args:
        config: As for `run`, with a `[sweep]` table.
        out: The sweep's folder. Default: `results/<config>`.
        scheduler: The address of a Dask scheduler. Default: run here.
        overrides: Values by dotted key, as for `run`.
        quiet: Whether to print nothing.
        studies: Your own studies, as for `run`. The workers need no copy of them.
        audit: As for `run`. The dull models run here, and not on the workers.

    Returns:
        The models side by side. One that fails does not stop the rest, and is named in `failures`.

    Raises:
        ValueError: The config or the folder cannot be used, or no scheduler answers.
    """
    every = with_built_ins(studies, audit)
    settings, default_folder = config_and_folder(config, _with_audit(overrides, audit), every.schema)
    return sweep_config(settings, every, Path(out or default_folder), Progress(quiet), scheduler)


def sweep_config(
    config: Config, studies: Studies, out: Path, progress: Progress, scheduler: str | None
) -> SweepResults:
    folder = SweepFolder(out)
    folder.check_writable()
    # On a cluster it is the workers that need the back end's extra and key.
    check_backend(config, studies, runs_here=scheduler is None)
    with ExitStack() as stack:
        client = stack.enter_context(connect(scheduler)) if scheduler else None
        stack.enter_context(hold(folder.path))
        engine = partial(ClusterEngine, client=client) if client else LocalEngine
        record_sweep(folder, config, studies, partial(engine, say=progress.say), progress)
        return _reported(SweepResults(out, studies.outside), progress)


def audit_finished(folder: RunFolder) -> None:
    """Add the audit to a finished run. Its prompts are made again, which needs the tokenizer and no weights."""
    manifest = folder.manifest()
    studies = with_built_ins(())
    folder = RunFolder(folder.path.resolve())
    # The config's relative paths start from where the run was made.
    with chdir(manifest.working_folder if os.path.isdir(manifest.working_folder) else "."):
        try:
            config, tasks = _tasks_again(folder, studies)
        except InputError as error:
            remedy = "Repeat the run with `audit` on."
            raise InputError(f"{folder.path} cannot be audited as it is. {error} {remedy}") from None
        with hold(folder.path):
            record_audit(folder, config, tasks, studies, Progress(quiet=False))


def _tasks_again(folder: RunFolder, studies: Studies) -> tuple[Config, list[Task]]:
    """A finished run's config and tasks, checked against the prompts that it stored."""
    manifest = folder.manifest()
    if manifest.format < 2 or manifest.studies or not manifest.config["tasks"]:
        raise InputError("It has format 1, or took studies or activations that only Python can give.")
    config, _ = config_and_folder(_set_only(manifest.config), {}, studies.schema)
    options = config.tasks | {name: each for name, (_, each) in variants_of(config).items()}
    try:
        info = describe_model(config.model)
    except InputError as error:
        raise InputError(
            f"Its model {config.model.name!r} could not be opened from {Path.cwd()}. If that is a relative path, "
            f"give this command where the run was made. Otherwise: {error}"
        ) from None

    tasks = []
    for name, entry in manifest.tasks.items():
        task = resolve_task(name, options[name], entry.seed, info, studies, start_token=config.model.start_token)
        for index, key in enumerate(entry.conditions["task"].units):
            stored = folder.read(key, "token_ids")["token_ids"]
            if task.prompt(task.conditions["task"], index).ids.tolist() != stored.tolist():
                raise InputError(f"Its config now gives other prompts for {name}, as when a file has changed.")
        tasks.append(task)
    return config, tasks


def _reported(results: Any, progress: Progress) -> Any:
    progress.say("Analysing and drawing.")
    for notice in results.write_held_report():
        progress.say(notice)
    for name, why in results.failures.items() if isinstance(results, Results) else ():
        progress.say(f"warning: The study {name} failed, so its results are incomplete: {why}")
    return results
