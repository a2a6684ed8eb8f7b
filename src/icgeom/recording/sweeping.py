"""Recording every task's variants on each model in turn."""

import errno
import gc
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from icgeom.config import Config, ModelOptions, SweepModel, TaskOptions
from icgeom.errors import InputError
from icgeom.hooks import Studies
from icgeom.prompts import Task, has_unrelated_words, resolve_task
from icgeom.recording.cluster import NoWorkers
from icgeom.recording.engines import Engine
from icgeom.recording.progress import Progress
from icgeom.recording.recorder import check_folder, record
from icgeom.store import RunFolder, SweepFolder, SweepRecord, SweptModel, Variant, folder_name, hold

Variants = dict[str, tuple[Variant, TaskOptions]]


def variants_of(config: Config) -> Variants:
    """Each task × word set × seed, by the name that it has in a model's folder."""
    word_sets = list(dict.fromkeys(config.sweep.word_sets))
    if len({_slug(words) for words in word_sets}) < len(word_sets):
        raise InputError(f"Two of the word sets would get the same name. Rename a file: {word_sets}.")
    variants = {}
    for name, options in config.tasks.items():
        choices = [options]
        if word_sets and has_unrelated_words(options):
            # A file replaces the built-in set as a pool to draw from, not as one fixed order.
            draws = options.draws or options.prompts
            choices = [options.model_copy(update={"words": words, "draws": draws}) for words in word_sets]
        for choice in choices:
            words = choice.words if isinstance(choice.words, str) else "list"
            for seed in config.sweep.seeds or [config.seed]:
                variant = Variant(task=name, word_set=Path(words).stem, seed=seed)
                variants[f"{name}+{_slug(words)}+{seed}"] = (variant, choice)
    return variants


def _slug(words: str) -> str:
    return re.sub(r"\W+", "-", Path(words).stem.lower())[:48]


def models_of(config: Config) -> dict[str, ModelOptions]:
    models = config.sweep.models or [SweepModel(name=config.model.name, revision=config.model.revision)]
    return {
        model.name + (f"@{model.revision}" if model.revision else ""): config.model.model_copy(
            update=model.model_dump()
        )
        for model in models
    }


def swept_tasks(config: Config, studies: Studies, engine: Engine) -> list[Task]:
    variants = variants_of(config).items()
    resolve = partial(resolve_task, model=engine.info, studies=studies, start_token=config.model.start_token)
    return [resolve(name, options, variant.seed) for name, (variant, options) in variants]


def record_sweep(
    folder: SweepFolder,
    config: Config,
    studies: Studies,
    new_engine: Callable[[ModelOptions], Engine],
    progress: Progress,
) -> None:
    variants, swept = variants_of(config), []
    folder.outputs()
    for label, options in models_of(config).items():
        progress.say(f"Model {label}")
        model = SweptModel(label=label, folder=folder_name(label))
        own_config = config.model_copy(update={"model": options})
        try:
            model.work = _record_model(folder.model(model), own_config, replace(studies), new_engine(options), progress)
        except Exception as error:
            if isinstance(error, NoWorkers) or (isinstance(error, OSError) and error.errno == errno.ENOSPC):
                raise
            model.failure = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            progress.say(f"{label} failed, and the sweep goes on: {model.failure}")
        swept.append(model)
        gc.collect()  # A hooked model is full of reference cycles, and the next one needs its memory.
    described = {name: variant for name, (variant, _) in variants.items()}
    if any(model.failure for model in swept):
        kept = _still_current(folder, config, described)
        for model in kept:
            progress.say(f"{model.label} finished before, and stays in the table while a model of the config fails.")
        swept += kept
    finished = SweepRecord(variants=described, models=swept, figure_formats=list(config.figures.formats))
    if earlier := folder.publish(finished):
        progress.say(f"The folder held other results. They are kept in {earlier}.")


def _still_current(folder: SweepFolder, config: Config, variants: dict[str, Variant]) -> list[SweptModel]:
    """Finished models that the config no longer names but otherwise describes: the failure may be a typo."""

    defaults = type(next(iter(config.tasks.values())))().model_dump(mode="json")

    def question(stored: dict[str, Any]) -> object:
        model = [stored["model"].get(key) for key in ("dtype", "backend", "start_token")]
        return model, {name: defaults | task for name, task in stored["tasks"].items()}

    kept, asked = [], question(config.model_dump(mode="json"))
    with suppress(InputError):
        before = folder.record()
        for model in before.finished:
            with suppress(InputError):
                run = folder.run_of(model)
                is_whole = all(run.unit_path(key).exists() for key in run.manifest().units)
                if model.label not in models_of(config) and before.variants == variants and is_whole:
                    kept += [model] if question(run.manifest().config) == asked else []
    return kept


def _record_model(folder: RunFolder, config: Config, studies: Studies, engine: Engine, progress: Progress) -> str:
    tasks = swept_tasks(config, studies, engine)
    check_folder(folder, tasks, studies)
    with hold(folder.path):
        record(folder, config, tasks, studies, engine, progress)
        return folder.manifest().work
