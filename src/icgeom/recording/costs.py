"""What a run will need, worked out without weights."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from icgeom.errors import InputError
from icgeom.hooks import Studies
from icgeom.model.memory import memory_limit
from icgeom.prompts import Task
from icgeom.store import RunFolder
from icgeom.views import AT_ONCE

_FILE_OVERHEAD = 20_000
REPORT_BYTES = 20_000_000
# Python with torch, transformers and the report's libraries.
PROGRAM_BYTES = 800_000_000
# How many arrays of a batch's size, or of nodes × nodes, the analysis holds at its peak.
_WORKING_ARRAYS = 24


@dataclass(frozen=True)
class Cost:
    """`prompts` counts passes over a prompt, controls and interventions included."""

    prompts: int
    tokens: int
    longest: int
    disk: int
    # The most that recording one prompt, or the analysis, holds beside the program and the model.
    memory: int


def task_cost(task: Task, studies: Studies) -> Cost:
    nodes, main = task.graph.n_nodes, task.conditions["task"]
    tokens = len(task.prompt(main, 0).ids)
    window_bytes = 2 * 4 * len(task.layers) * nodes * task.model.d_model
    prompt_bytes = 4 * task.length * (task.n_words + 4) + _FILE_OVERHEAD

    own = [(each.prompts, each.prompts * len(each.windows), 0) for each in task.conditions.values()]
    prompts, windows, probes = map(sum, zip(*own, *studies.listed("extra_work", task), strict=True))
    crossed = sum(each.prompts for each in task.conditions.values() if each.crossed)
    probes += crossed * 2 * len(task.first_words()) * task.n_words
    windows += 0 if task.emissions is None else crossed * task.n_words // nodes  # Each word's crossed mean.
    disk = (windows + crossed) * window_bytes + prompts * prompt_bytes + 4 * probes * task.n_words
    unit = (len(main.windows) + main.crossed) * window_bytes + prompt_bytes
    # A unit is held as arrays and as a file while the next is recorded. Its probabilities are scored in float64,
    # several times over.
    working = (
        8 * _WORKING_ARRAYS * max(nodes**2, min(AT_ONCE, len(task.layers) * nodes * max(nodes, task.model.d_model)))
    )
    memory = max(6 * unit, unit + working + 10 * prompt_bytes) + 40 * prompts * task.length
    # With no key-value cache, each probe runs its prompt again.
    return Cost(prompts, prompts * tokens + probes * (1 if task.model._caches else tokens), tokens, disk, memory)


def readable_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def require_space(path: Path, needed: int) -> None:
    existing = next(folder for folder in (path.resolve(), *path.resolve().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise InputError(
            f"This run needs about {readable_size(needed)}, and {path} has {readable_size(free)} free. "
            "Free some space, choose another --out, or lower `prompts`, `layers` or `contexts`."
        )


def require_memory(task: Task, cost: Cost, model: int = 0) -> None:
    """`model` is what the weights take of this memory. A run leaves them to the loader, since it may load none."""
    needed, total = PROGRAM_BYTES + cost.memory + model, memory_limit()
    if needed > total:
        raise InputError(
            f"Recording and analysing {task.name} takes about {readable_size(needed)} of memory "
            f"{'with' if model else 'beside'} the model, and this machine has {readable_size(total)} for this job. "
            f"Record fewer `layers` or `contexts`, or lower `length`{', or use a smaller dtype' if model else ''}."
        )


def stored_bytes(folder: RunFolder) -> int:
    return sum(file.stat().st_size for file in folder.units.glob("*.nc"))
