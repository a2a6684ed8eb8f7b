"""What a run will need, worked out without weights."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from icgeom._errors import InputError
from icgeom._recording.patching import patched_layers
from icgeom._store import RunFolder
from icgeom._tasks import Task
from icgeom.model import ModelInfo

_SUBSPACES = 8
_FILE_OVERHEAD = 20_000
REPORT_BYTES = 30_000_000


@dataclass(frozen=True)
class Cost:
    """`prompts` counts passes over a prompt, controls and interventions included."""

    prompts: int
    tokens: int
    longest: int
    disk: int


def task_cost(task: Task, info: ModelInfo) -> Cost:
    nodes, main = task.graph.n_nodes, task.conditions["task"]
    tokens = len(task.prompt(main, 0).ids)
    window_bytes = 4 * len(task.layers) * nodes * info.d_model
    prompt_bytes = 4 * task.length * (nodes + 4) + _FILE_OVERHEAD

    prompts = sum(condition.prompts for condition in task.conditions.values())
    windows = sum(condition.prompts * len(condition.windows) for condition in task.conditions.values())
    probes = 0
    if task.options.mechanism:
        repeats = 3 * len(task.options.mechanism.heads) * main.prompts
        prompts, windows = prompts + repeats, windows + repeats
    if causal := task.options.causal:
        pairs = min(causal.pairs, nodes * (nodes - 1))
        for name in task.patched_conditions:
            patched = task.patched_prompts(name)
            prompts += patched + _SUBSPACES * task.ablated_prompts(name)
            probes += patched * _SUBSPACES * pairs * len(patched_layers(task, causal, task.layers[-1]))
    disk = windows * window_bytes + prompts * prompt_bytes + 4 * probes * nodes
    return Cost(prompts, prompts * tokens + probes, tokens, disk)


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


def stored_bytes(folder: RunFolder) -> int:
    return sum(file.stat().st_size for file in folder.units.glob("*.nc"))
