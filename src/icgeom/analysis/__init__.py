"""What a study works with: a task's stored measurements, and the estimates and claims that are made of them."""

from icgeom._engine.tasks import Condition, Task
from icgeom.analysis._estimates import Estimate
from icgeom.analysis._measurements import Measurements
from icgeom.analysis._shares import Shares
from icgeom.analysis._verdicts import Claim, Comparison, Requirement

__all__ = ["Claim", "Comparison", "Condition", "Estimate", "Measurements", "Requirement", "Shares", "Task"]
