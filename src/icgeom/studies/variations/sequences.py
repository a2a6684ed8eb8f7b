"""Do the given sequences follow the graph?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from icgeom.analysis import Measurements
from icgeom.studies.common import with_loops


def left_out(task: Measurements) -> bool:
    return task.entry.sampler != "sequences"


def _sequences(task: Measurements) -> list[Int[np.ndarray, " word"]]:
    return [nodes for nodes, _ in task.main.predictions.prompts()]


def _is_off_the_graph(task: Measurements) -> Bool[np.ndarray, " step"]:
    """For each step of each sequence, whether the graph lacks it."""
    is_no_edge = with_loops(task.graph) == 0
    return np.concatenate([is_no_edge[nodes[:-1], nodes[1:]] for nodes in _sequences(task)])


def numbers(task: Measurements) -> dict[str, Any]:
    is_off = _is_off_the_graph(task)
    lengths = [len(nodes) for nodes in _sequences(task)]
    return {"sequences": {"lengths": lengths, "steps": len(is_off), "off_graph_steps": int(is_off.sum())}}


def warnings(task: Measurements) -> Iterator[str]:
    is_off = _is_off_the_graph(task)
    if is_off.any():
        yield (
            f"{task.name}: {is_off.sum():,} of the sequences' {len(is_off):,} steps are no edge of the graph. They "
            "were read as given, so a model that learns them loses accuracy, which counts only the graph's steps."
        )
    shortest = min(len(nodes) for nodes in _sequences(task))
    if shortest < task.entry.length:
        yield (
            f"{task.name}: the sequences have {shortest:,} to {task.entry.length:,} words. Each is scored at its own "
            "end, so a context is the most that any has read, and late parts of curves rest on fewer sequences."
        )
