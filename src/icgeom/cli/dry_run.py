"""`--dry-run`: what a config needs, from the model's description alone."""

from icgeom.cli.output import print_table, warn
from icgeom.config import Config, ModelOptions
from icgeom.errors import InputError
from icgeom.hooks import Studies
from icgeom.model.devices import choose_device
from icgeom.prompts import Task
from icgeom.prompts.resolving import graphs_read
from icgeom.recording.costs import PROGRAM_BYTES, REPORT_BYTES, readable_size, require_memory, task_cost
from icgeom.recording.engines import LocalEngine, dtype_here
from icgeom.recording.recorder import ignored_options, tasks_of
from icgeom.recording.sweeping import models_of, swept_tasks
from icgeom.report.tables import Table


def print_needs(config: Config, studies: Studies, *, is_sweep: bool) -> None:
    """Weights are never loaded, so "auto" and "fast" are taken for bfloat16 where only they could tell."""
    for options in models_of(config).values() if is_sweep else [config.model]:
        engine = LocalEngine(options)
        _print_for_model(options, engine, studies, (swept_tasks if is_sweep else tasks_of)(config, studies, engine))


def _print_for_model(options: ModelOptions, engine: LocalEngine, studies: Studies, tasks: list[Task]) -> None:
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
        dtype = dtype_here(options, info.revision) or "bfloat16"
        memory = info.memory_bytes(max(cost.longest for cost in costs), dtype)
        print(f"{info.name}: {info.n_parameters / 1e6:,.0f}M parameters in {dtype}.")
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
    lies_in_memory = memory and options.device_map is None and choose_device(options.device) == "cpu"
    for task, cost in zip(tasks, costs, strict=True):
        try:
            require_memory(task, cost, memory if lies_in_memory else 0)
        except InputError as error:  # The run itself may be meant for another machine.
            warn(f"warning: {error}")
