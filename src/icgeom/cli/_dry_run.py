"""`--dry-run`: what a config needs, from the model's description alone."""

from icgeom._engine.config import Config
from icgeom._engine.hooks import Studies
from icgeom._engine.recording.costs import PROGRAM_BYTES, REPORT_BYTES, readable_size, require_memory, task_cost
from icgeom._engine.recording.engines import LocalEngine
from icgeom._engine.recording.recorder import ignored_options
from icgeom._engine.recording.sweeping import models_of, resolve_variants, variants_of
from icgeom._engine.tasks import Task, resolve_task
from icgeom._engine.tasks.resolving import graphs_read
from icgeom._errors import InputError
from icgeom._report.tables import Table
from icgeom.cli._output import print_table, warn


def print_run_needs(config: Config, studies: Studies) -> None:
    engine = LocalEngine(config.model)
    _print_needs(
        engine,
        studies,
        [resolve_task(name, each, config.seed, engine.info, studies) for name, each in config.tasks.items()],
    )


def print_sweep_needs(config: Config, studies: Studies) -> None:
    for options in models_of(config).values():
        engine = LocalEngine(options)
        _print_needs(engine, studies, resolve_variants(variants_of(config), studies, engine))


def _print_needs(engine: LocalEngine, studies: Studies, tasks: list[Task]) -> None:
    info, costs = engine.info, [task_cost(task, studies) for task in tasks]
    rows = [
        [task.name, f"{task.length:,}", f"{cost.prompts:,}", f"{cost.tokens:,}", readable_size(cost.disk)]
        for task, cost in zip(tasks, costs, strict=True)
    ]
    prompts, tokens, disk = (sum(getattr(cost, part) for cost in costs) for part in ("prompts", "tokens", "disk"))
    rows.append(["all, with the report", "", f"{prompts:,}", f"{tokens:,}", readable_size(disk + REPORT_BYTES)])
    own = PROGRAM_BYTES + max(cost.memory for cost in costs)
    memory = 0
    if engine.backend == "ndif":
        print(f"{info.name}: {info.n_parameters / 1e6:,.0f}M parameters, on NDIF.")
        print(f"Memory: about {readable_size(own)}, for the program and the analysis.")
    else:
        memory = info.memory_bytes(max(cost.longest for cost in costs), engine.likely_dtype)
        print(f"{info.name}: {info.n_parameters / 1e6:,.0f}M parameters in {engine.likely_dtype}.")
        print(
            f"Memory: about {readable_size(memory + own)}. That is {readable_size(memory)} for the weights and one "
            f"prompt, and {readable_size(own)} for the program and the analysis."
        )
    if not info._caches:
        warn("warning: this model has no key-value cache, so each probe runs its prompt again.")
    for sentence in graphs_read(tasks):
        print(sentence)
    print_table(Table(["task", "words a prompt", "prompts, with controls", "tokens", "disk"], rows))
    cautions = [text for task in tasks for text in studies.listed("dry_run_warnings", task)]
    for text in (*ignored_options(tasks, studies, engine), *cautions):
        warn(f"warning: {text}")
    for task, cost in zip(tasks, costs, strict=True):
        try:
            require_memory(task, cost, memory if memory and engine.fills_memory else 0)
        except InputError as error:  # The run itself may be meant for another machine.
            warn(f"warning: {error}")
