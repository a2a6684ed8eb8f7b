"""What a study works with: a task's stored measurements, and the estimates and claims that are made of them."""

from icgeom.analysis.estimates import Estimate
from icgeom.analysis.measurements import Measurements
from icgeom.analysis.pooling import Pool
from icgeom.analysis.prompts import RecordedPrompt
from icgeom.analysis.shares import Shares, chosen_earlier
from icgeom.claims import Claim, Comparison, Requirement
from icgeom.prompts import Condition, Task
from icgeom.views import View, plane_label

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
