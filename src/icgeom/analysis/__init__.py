"""What a study works with: a task's stored measurements, and the estimates and claims that are made of them."""

from icgeom._engine.tasks import Condition, Task
from icgeom.analysis._estimates import Estimate
from icgeom.analysis._measurements import Measurements
from icgeom.analysis._measures import View, plane_label
from icgeom.analysis._pooling import Pool
from icgeom.analysis._prompts import RecordedPrompt
from icgeom.analysis._shares import Shares, chosen_earlier
from icgeom.analysis._verdicts import Claim, Comparison, Requirement

__all__ = [
    "Claim",
    "Comparison",
    "Condition",
    "Estimate",
    "Measurements",
    "Pool",
    "RecordedPrompt",
    "Requirement",
    "Shares",
    "Task",
    "View",
    "chosen_earlier",
    "plane_label",
]
