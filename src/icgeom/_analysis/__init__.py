"""Stored arrays → labelled results, claims and verdicts."""

from icgeom._analysis.measures import plane_name, spaced
from icgeom._analysis.mechanism import HEAD_KINDS, head_scores, top_heads
from icgeom._analysis.patching import lookup_effect
from icgeom._analysis.pooling import pooled_means
from icgeom._analysis.run import RunResult
from icgeom._analysis.summary import summarise
from icgeom._analysis.sweep import SweepResult
from icgeom._analysis.task import TaskResult

__all__ = [
    "HEAD_KINDS",
    "RunResult",
    "SweepResult",
    "TaskResult",
    "head_scores",
    "lookup_effect",
    "plane_name",
    "pooled_means",
    "spaced",
    "summarise",
    "top_heads",
]
