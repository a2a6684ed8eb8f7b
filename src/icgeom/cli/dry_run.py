"""`--dry-run`: what a config needs, from the model's description alone."""

from icgeom.cli.output import print_table, warn
from icgeom.errors import InputError
from icgeom.hooks import Studies
from icgeom.model.devices import choose_device
from icgeom.prompts import Task
from icgeom.prompts.resolving import graphs_read
from icgeom.recording.costs import PROGRAM_BYTES, REPORT_BYTES, Cost, readable_size, require_memory, task_cost
from icgeom.recording.engines import LocalEngine, dtype_here
from icgeom.recording.recorder import Setup, ignored_options, tasks_of
from icgeom.recording.sweeping import models_of, swept_tasks
from icgeom.report.tables import Table


def print_run_needs(setup: Setup) -> None:
    engine = LocalEngine(setup.config.model, setup.progress)
    _print_needs(engine, tasks_of(setup, engine.info), setup.studies)


def print_sweep_needs(setup: Setup) -> None:
    for options in models_of(setup.config).values():
        engine = LocalEngine(options, setup.progress)
        _print_needs(engine, swept_tasks(setup, engine.info), setup.studies)


def _print_needs(engine: LocalEngine, tasks: list[Task], studies: Studies) -> None:
    costs = [task_cost(task, studies) for task in tasks]
    model_bytes = _print_memory(engine, costs)
    if not engine.info._caches:
        warn("warning: this model has no key-value cache, so each probe runs its prompt again.")
    for sentence in graphs_read(tasks):
        print(sentence)
    print_table(_cost_table(tasks, costs))

    cautions = ignored_options(tasks, studies, engine)
    for task in tasks:
        cautions += studies.listed("dry_run_warnings", task)
    for caution in cautions:
        warn(f"warning: {caution}")

    weights_share_the_memory = _runs_on_this_cpu(engine)
    for task, cost in zip(tasks, costs, strict=True):
        try:
            require_memory(task, cost, model_bytes if weights_share_the_memory else 0)
        except InputError as error:  # Only a warning, since the run itself may be meant for another machine.
            warn(f"warning: {error}")


def _print_memory(engine: LocalEngine, costs: list[Cost]) -> int:
    """Print the model's size and the memory that a run takes. Returns the bytes of its weights and one prompt."""
    info = engine.info
    parameters = f"{info.n_parameters / 1e6:,.0f}M parameters"
    own_bytes = PROGRAM_BYTES + max(cost.memory for cost in costs)
    if engine.backend == "ndif":
        print(f"{info.name}: {parameters}, on NDIF.")
        print(f"Memory: about {readable_size(own_bytes)}, for the program and the analysis.")
        return 0

    # No weights are loaded, so "auto" and "fast" are taken for bfloat16 where only they could tell.
    dtype = dtype_here(engine.options, info.revision) or "bfloat16"
    model_bytes = info.memory_bytes(max(cost.longest for cost in costs), dtype)
    print(f"{info.name}: {parameters} in {dtype}.")
    print(
        f"Memory: about {readable_size(model_bytes + own_bytes)}. That is {readable_size(model_bytes)} for the "
        f"weights and one prompt, and {readable_size(own_bytes)} for the program and the analysis."
    )
    return model_bytes


def _runs_on_this_cpu(engine: LocalEngine) -> bool:
    options = engine.options
    return options.backend != "ndif" and options.device_map is None and choose_device(options.device) == "cpu"


def _cost_table(tasks: list[Task], costs: list[Cost]) -> Table:
    rows = [
        [task.name, f"{task.length:,}", f"{cost.prompts:,}", f"{cost.tokens:,}", readable_size(cost.disk)]
        for task, cost in zip(tasks, costs, strict=True)
    ]
    prompts = sum(cost.prompts for cost in costs)
    tokens = sum(cost.tokens for cost in costs)
    disk = sum(cost.disk for cost in costs) + REPORT_BYTES
    rows.append(["all, with the report", "", f"{prompts:,}", f"{tokens:,}", readable_size(disk)])
    return Table(["task", "words a prompt", "prompts, with controls", "tokens", "disk"], rows)
