"""Where a study asks for work that depends on what has been measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from icgeom._engine.hooks import unclaimed
from icgeom._engine.store import plain
from icgeom.analysis import Condition, Measurements, Task

if TYPE_CHECKING:
    from icgeom._engine.recording.plan import Plan


@dataclass(frozen=True)
class Lab:
    """What a study's `interventions` gets: a task, what has been measured of it, and ways to ask for more."""

    task: Task
    measurements: Measurements
    plan: "Plan"

    def add(self, conditions: Mapping[str, Condition]) -> None:
        """Record `conditions` too.

        Raises:
            ValueError: The task has a condition of that name already.
        """
        recorded = self.measurements.entry.conditions
        for name, condition in unclaimed(conditions, recorded).items():
            recorded[name] = self.plan.add_condition(self.task, name, condition)

    def note(self, name: str, value: Any) -> None:
        """Keep a value that JSON can hold, as `Measurements.notes[name]`."""
        self.measurements.notes.update(unclaimed({name: plain(value)}, self.measurements.notes))
