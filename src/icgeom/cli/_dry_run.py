"""`--dry-run`: what a config needs, from the model's description alone."""

from icgeom._config import Config
from icgeom._plots.tables import Table
from icgeom._recording.costs import REPORT_BYTES, readable_size, task_cost
from icgeom._recording.engines import LocalEngine
from icgeom._recording.recorder import ignored_options
from icgeom._recording.sweeping import models_of, resolve_variants, variants_of
from icgeom._tasks import Task, resolve_task
from icgeom.cli._output import print_table, warn


def print_run_needs(config: Config) -> None:
    engine = LocalEngine(config.model)
    _print_needs(engine, [resolve_task(name, each, config.seed, engine.info) for name, each in config.tasks.items()])


def print_sweep_needs(config: Config) -> None:
    for options in models_of(config).values():
        engine = LocalEngine(options)
        _print_needs(engine, resolve_variants(variants_of(config), engine))


def _print_needs(engine: LocalEngine, tasks: list[Task]) -> None:
    info, costs = engine.info, [task_cost(task, engine.info) for task in tasks]
    rows = [
        [task.name, f"{task.length:,}", f"{cost.prompts:,}", f"{cost.tokens:,}", readable_size(cost.disk)]
        for task, cost in zip(tasks, costs, strict=True)
    ]
    prompts, tokens, disk = (sum(getattr(cost, part) for cost in costs) for part in ("prompts", "tokens", "disk"))
    rows.append(["all, with the report", "", f"{prompts:,}", f"{tokens:,}", readable_size(disk + REPORT_BYTES)])
    memory = info.memory_bytes(max(cost.longest for cost in costs), engine.dtype)
    print(f"{info.name}: {info.n_parameters / 1e6:,.0f}M parameters in {engine.dtype}.")
    print(f"Memory: about {readable_size(memory)} for the weights and one prompt.")
    print_table(Table(["task", "words a prompt", "prompts, with controls", "tokens", "disk"], rows))
    for text in ignored_options(tasks, engine):
        warn(f"warning: {text}")
