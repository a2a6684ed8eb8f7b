"""The one loop behind `run`, `sweep`, resuming and clusters: plan, skip what is stored, run, write."""

import json
import platform
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata

from icgeom._analysis import TaskResult
from icgeom._config import Config
from icgeom._errors import InputError
from icgeom._recording.costs import REPORT_BYTES, require_space, stored_bytes, task_cost
from icgeom._recording.engines import Engine
from icgeom._recording.heads import plan_head_ablations, plan_head_scores
from icgeom._recording.patching import plan_patching
from icgeom._recording.plan import Plan, plan_task
from icgeom._recording.progress import Progress
from icgeom._recording.units import Job
from icgeom._store import DamagedUnit, Manifest, ModelEntry, RunFolder, TaskEntry
from icgeom._tasks import Task
from icgeom.model._devices import choose_device
from icgeom.model._nnsight import require_nnsight

_LIBRARIES = ("icgeom", "torch", "transformers", "transformer-lens", "nnsight", "numpy", "scipy")


def check_backend(config: Config, runs_here: bool = True) -> None:
    """What a back end or this machine lacks is known before any model is looked up."""
    backend = config.model.backend
    if runs_here and backend != "ndif":
        choose_device(config.model.device)
    if backend == "transformer-lens":
        return
    if any(task.mechanism for task in config.tasks.values()):
        raise InputError(f"The {backend} back end cannot score or ablate heads. Remove `mechanism`.")
    if runs_here:
        require_nnsight(backend == "ndif")


def check_folder(folder: RunFolder, tasks: Sequence[Task], engine: Engine) -> None:
    folder.check_writable()
    needed = sum(task_cost(task, engine.info).disk for task in tasks)
    require_space(folder.path, max(0, needed - stored_bytes(folder)) + REPORT_BYTES)


def ignored_options(tasks: Sequence[Task], engine: Engine) -> list[str]:
    return [*engine.ignored, *(f"{task.name}: {text}" for task in tasks for text in task.ignored)]


def _model_key(engine: Engine, progress: Progress) -> str:
    key = f"{engine.info.revision}|{engine.dtype}|{engine.backend}"
    if engine.label is not None:
        return f"{key}|label {engine.label}"
    if engine.is_owned:
        return key
    # A hook can depend on anything, so no fingerprint could tell that the model is as it was.
    progress.say("A loaded model may have changed, so it is recorded afresh. To reuse its units, give it a `label`.")
    return f"{key}|once {uuid.uuid4()}"


def record(
    folder: RunFolder,
    config: Config,
    tasks: Sequence[Task],
    engine: Engine,
    progress: Progress,
) -> None:
    """Fill a folder that the caller holds, and make the result its current run."""
    info = engine.info
    model_key, outputs = _model_key(engine, progress), folder.outputs()
    ignored = ignored_options(tasks, engine)
    for text in ignored:
        progress.say(f"warning: {text}")

    first = Plan(model_key, info.context)
    entries = {task.name: plan_task(first, task) for task in tasks}
    for task in tasks:
        if task.options.mechanism:
            entries[task.name].mechanism = plan_head_scores(first, task, info.context)
    _complete(first, folder, engine, progress, sum(task_cost(task, info).disk for task in tasks))

    # Interventions are built from what the first stage found: layers, subspaces and heads.
    second = Plan(model_key, info.context)
    for task in tasks:
        _plan_interventions(second, folder, task, entries[task.name])
    _complete(second, folder, engine, progress, 0)

    model = ModelEntry(
        name=info.name,
        revision=info.revision,
        dtype=engine.dtype,
        backend=engine.backend,
        n_layers=info.n_layers,
        d_model=info.d_model,
        label=engine.label,
    )
    manifest = Manifest(
        model=model,
        tasks=entries,
        figure_formats=list(config.figures.formats),
        notices=list(engine.notices),
        libraries=_library_versions(),
        config=config.model_dump(mode="json"),
        ignored=ignored,
    )
    if earlier := folder.publish(manifest):
        progress.say(f"The folder held other results. They are kept in {earlier}.")
    for notice in outputs.write({f"prompts/{task.name}.jsonl": "".join(_prompt_lines(task)) for task in tasks}):
        progress.say(notice)


def _plan_interventions(plan: Plan, folder: RunFolder, task: Task, entry: TaskEntry) -> None:
    layer = TaskResult(task.name, entry, folder).layer if task.options.causal else None
    for name in task.patched_conditions:
        study = None if layer is None else plan_patching(plan, folder, task, name, entry.conditions[name], layer)
        if study:
            entry.causal[name] = study
        else:
            entry.skipped.append(
                f"condition {name!r} was not patched, because a word is missing from the last window "
                "of half its prompts. Widen `window`."
            )
    if entry.mechanism:
        entry.conditions |= plan_head_ablations(plan, folder, task, entry.mechanism)


def _complete(plan: Plan, folder: RunFolder, engine: Engine, progress: Progress, size: int) -> None:
    missing = [job for job in plan.jobs.values() if not _is_stored(job, folder, progress)]
    if len(missing) < len(plan.jobs):
        progress.say(f"{len(plan.jobs) - len(missing):,} of {len(plan.jobs):,} units are stored already.")
    if not missing:
        return
    # The folder's files may belong to other tasks, which the first check could not know.
    require_space(folder.path, size * len(missing) // len(plan.jobs))
    with progress.bar(len(missing)) as advance:
        for job, arrays in engine.run(missing):
            folder.write(job.key, arrays)
            advance(job.label)


def _is_stored(job: Job, folder: RunFolder, progress: Progress) -> bool:
    try:
        folder.verified_bytes(job.key)
    except DamagedUnit:
        if folder.unit_path(job.key).exists():
            progress.say(f"{folder.unit_path(job.key)} is damaged, and will be computed again.")
        return False
    return True


def _prompt_lines(task: Task) -> Iterator[str]:
    for name, condition in task.conditions.items():
        for index in range(condition.prompts):
            line = {"condition": name, "index": index, "text": task.text(task.prompt(condition, index))}
            yield json.dumps(line, ensure_ascii=False) + "\n"


def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
