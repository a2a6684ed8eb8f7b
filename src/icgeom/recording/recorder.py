"""The one loop behind `run`, `sweep`, resuming and clusters: plan, skip what is stored, run, write."""

import copy
import json
import platform
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib import metadata

import xarray as xr

from icgeom import dull
from icgeom.analysis import Measurements
from icgeom.analysis.majority import is_settled
from icgeom.analysis.stage import RunResult
from icgeom.config import Config
from icgeom.errors import DamagedUnit
from icgeom.hooks import Studies, study_name
from icgeom.model.devices import choose_device
from icgeom.model.nnsight_model import require_nnsight
from icgeom.prompts import Task, resolve_task
from icgeom.recording.audit import DullEngine, for_dull_models, has_fixed_words
from icgeom.recording.costs import REPORT_BYTES, require_memory, require_space, stored_bytes, task_cost
from icgeom.recording.engines import Engine
from icgeom.recording.lab import Lab
from icgeom.recording.plan import Plan, plan_task
from icgeom.recording.progress import Progress
from icgeom.recording.units import Job
from icgeom.store import Manifest, ModelEntry, RunFolder, TaskEntry

_LIBRARIES = ("icgeom", "torch", "transformers", "transformer-lens", "nnsight", "numpy", "scipy")


def check_backend(config: Config, studies: Studies, runs_here: bool = True) -> None:
    """What a back end or this machine lacks is known before any model is looked up."""
    backend = config.model.backend
    if runs_here and backend != "ndif":
        choose_device(config.model.device)
    studies.listed("check_config", config)
    if runs_here and backend != "transformer-lens":
        require_nnsight(backend == "ndif")


def tasks_of(config: Config, studies: Studies, engine: Engine) -> list[Task]:
    return [
        resolve_task(name, options, config.seed, engine.info, studies, start_token=config.model.start_token)
        for name, options in config.tasks.items()
    ]


def check_folder(folder: RunFolder, tasks: Sequence[Task], studies: Studies) -> None:
    folder.check_writable()
    costs = [task_cost(task, studies) for task in tasks]
    for task, cost in zip(tasks, costs, strict=True):
        require_memory(task, cost)
    require_space(folder.path, max(0, sum(cost.disk for cost in costs) - stored_bytes(folder)) + REPORT_BYTES)


def ignored_options(tasks: Sequence[Task], studies: Studies, engine: Engine) -> list[str]:
    sentences = list(engine.ignored)
    for task in tasks:
        sentences += [f"{task.name}: {text}" for text in (*task.ignored, *studies.listed("ignored_options", task))]
    return sentences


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
    folder: RunFolder, config: Config, tasks: Sequence[Task], studies: Studies, engine: Engine, progress: Progress
) -> None:
    """Fill a folder that the caller holds, and make the result its current run."""
    outputs = folder.outputs()
    if earlier := folder.publish(manifest := _recorded(folder, config, tasks, studies, engine, progress)):
        progress.say(f"The folder held other results. They are kept in {earlier}.")
    prompts = {f"prompts/{task.name}.jsonl": "".join(_prompt_lines(task, manifest.tasks[task.name])) for task in tasks}
    for notice in outputs.write(prompts):
        progress.say(notice)
    if config.audit:
        record_audit(folder, config, tasks, studies, progress)


def record_audit(
    folder: RunFolder, config: Config, tasks: Sequence[Task], studies: Studies, progress: Progress
) -> None:
    """Add the audit to the current run of a folder that the caller holds."""
    tasks = [for_dull_models(task) for task in tasks]
    audit = {}
    for model in studies.dull_models:
        progress.say(f"Audit: {model.__name__}")
        audit[model.__name__] = _recorded_by_dull_model(folder, config, tasks, studies, model)
    manifest = folder.manifest()
    # A user's dull model from an earlier audit of these results still counts.
    audit = {name: each for name, each in manifest.audit.items() if name not in audit} | audit
    folder.publish(manifest.model_copy(update={"audit": audit, "config": manifest.config | {"audit": True}}))


def _recorded_by_dull_model(
    folder: RunFolder, config: Config, tasks: Sequence[Task], studies: Studies, model: dull.DullModel
) -> Manifest:
    """Its own `audit` holds the tasks with fixed words again, with further sets of vectors until most sets agree."""
    studies = replace(studies, in_audit=True)

    def recorded(some: Sequence[Task], asking: Studies, vector_set: int) -> Manifest:
        engine = DullEngine(model, some[0].model, vector_set, some)
        # A copy, so that each recording has its own failures.
        return _recorded(folder, config, some, replace(asking), engine, Progress(quiet=True))

    first = latest = recorded(tasks, studies, vector_set=0)
    unsettled = [task for task in tasks if has_fixed_words(task)]
    verdicts: dict[str, list[str]] = defaultdict(list)
    for vector_set in range(1, dull.VECTOR_SETS):
        entries = {task.name: latest.tasks[task.name] for task in unsettled}
        run = RunResult(folder, studies, latest.model_copy(update={"tasks": entries}))
        for claim in run.claims:
            verdicts[claim.id].append(claim.verdict)
        names = {claim.task for claim in run.claims if not is_settled(verdicts[claim.id])}
        unsettled = [task for task in unsettled if task.name in names]
        if not unsettled:
            break
        latest = recorded(unsettled, _worth_repeating(run), vector_set)
        first.audit[str(vector_set)] = latest
    return first


def _worth_repeating(run: RunResult) -> Studies:
    """Without the built-in studies that could judge nothing, such as patches of a model that has learnt nothing."""
    judging = [run.authors[claim.task, claim.kind] for claim in run.claims if not claim.obstacle]
    return replace(run.studies, built_in=[study for study in run.studies.built_in if study in judging])


def _recorded(
    folder: RunFolder, config: Config, tasks: Sequence[Task], studies: Studies, engine: Engine, progress: Progress
) -> Manifest:
    info, model_key = engine.info, _model_key(engine, progress)
    ignored = ignored_options(tasks, studies, engine)
    for text in ignored:
        progress.say(f"warning: {text}")

    complete = partial(_complete, folder, engine, progress)
    plan = Plan(model_key, info.context, partial(complete, sum(task_cost(task, studies).disk for task in tasks)))
    entries = {task.name: plan_task(plan, task) for task in tasks}
    plan.run()
    # A user's sampler or edit may fail at any prompt, so an outside study's conditions are a stage of their own.
    outside = [(study, partial(_add_conditions, study)) for study in studies.outside]
    for study, stage in (*outside, *studies.having("interventions")):
        with studies.guard(study):
            # On copies, so that a study which fails leaves no trace of work that was never done.
            plan, extended = Plan(model_key, info.context, partial(complete, 0)), copy.deepcopy(entries)
            for task in tasks:
                stage(Lab(task, Measurements(task.name, extended[task.name], folder, info), plan))
            plan.run()
            entries = extended

    model = ModelEntry(
        name=info.name,
        revision=info.revision,
        dtype=engine.dtype,
        backend=engine.backend,
        n_layers=info.n_layers,
        d_model=info.d_model,
        label=engine.label,
    )
    return Manifest(
        model=model,
        tasks=entries,
        figure_formats=list(config.figures.formats),
        notices=list(engine.notices),
        libraries=_library_versions(),
        config=config.model_dump(mode="json"),
        device=engine.device,
        was_handed_in=not engine.is_owned,
        ignored=ignored,
        studies=[study_name(study) for study in studies.outside],
        failures=studies.failures,
    )


def _add_conditions(study: object, lab: Lab) -> None:
    lab.add({name: lab.task.conditions[name] for name, author in lab.task._outside_authors.items() if author is study})


def _complete(folder: RunFolder, engine: Engine, progress: Progress, size: int, jobs: list[Job]) -> None:
    missing = [job for job in jobs if not _is_stored(job, folder, progress)]
    if len(missing) < len(jobs):
        progress.say(f"{len(jobs) - len(missing):,} of {len(jobs):,} units are stored already.")
    if not missing:
        return
    # The folder's files may belong to other tasks, which the first check could not know.
    require_space(folder.path, size * len(missing) // len(jobs))
    with progress.bar(len(missing)) as advance, ThreadPoolExecutor(1) as writer:

        def store(job: Job, arrays: xr.Dataset) -> None:
            folder.write(job.key, arrays)
            advance(job.label)

        # The model goes on while a unit is hashed and written, but never more than one unit ahead.
        writing = writer.submit(lambda: None)
        for job, arrays in engine.run(missing):
            writing.result()
            writing = writer.submit(store, job, arrays)
        writing.result()


def _is_stored(job: Job, folder: RunFolder, progress: Progress) -> bool:
    try:
        folder.verified(job.key)
    except DamagedUnit:
        if folder.unit_path(job.key).exists():
            progress.say(f"{folder.unit_path(job.key)} is damaged, and will be computed again.")
        return False
    return True


def _prompt_lines(task: Task, entry: TaskEntry) -> Iterator[str]:
    for name, condition in task.conditions.items():
        for index in range(condition.prompts if name in entry.conditions else 0):
            line = {"condition": name, "index": index, "text": task.text(task.prompt(condition, index))}
            yield json.dumps(line, ensure_ascii=False) + "\n"


@cache
def _library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
