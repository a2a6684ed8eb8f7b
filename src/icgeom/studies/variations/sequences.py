"""Do the given sequences follow the graph?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from icgeom.analysis import Measurements
from icgeom.studies.common import with_loops


def numbers(task: Measurements) -> dict[str, Any]:
    if task.entry.sampler != "sequences":
        return {}
    sequences = [nodes for nodes, _ in task.main.predictions.prompts()]
    weights = np.concatenate([with_loops(task.graph)[nodes[:-1], nodes[1:]] for nodes in sequences])
    lengths = [len(nodes) for nodes in sequences]
    return {"sequences": {"lengths": lengths, "steps": len(weights), "off_graph_steps": int(np.sum(weights == 0))}}


def warnings(task: Measurements) -> Iterator[str]:
    if not (found := numbers(task).get("sequences")):
        return
    if off := found["off_graph_steps"]:
        yield (
            f"{task.name}: {off:,} of the sequences' {found['steps']:,} steps are no edge of the graph. They "
            "were read as given, so a model that learns them loses accuracy, which counts only the graph's steps."
        )
    if (shortest := min(found["lengths"])) < task.entry.length:
        yield (
            f"{task.name}: the sequences have {shortest:,} to {task.entry.length:,} words. Each is scored at its own "
            "end, so a context is the most that any has read, and late parts of curves rest on fewer sequences."
        )
