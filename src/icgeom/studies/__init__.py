"""The questions that icgeom asks, one study each, and what a study of your own may do.

A study is any object or module with some of the methods of `Study`. Pass it as `icgeom.run(config, studies=[...])`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from icgeom._engine.hooks import Studies, study_name
from icgeom._engine.recording.lab import Lab
from icgeom._errors import InputError
from icgeom._report.canvas import Figures
from icgeom.analysis import Claim, Condition, Measurements, Task
from icgeom.studies import (
    corners,
    divergence,
    heads,
    learning,
    mixing,
    patching,
    priors,
    rivals,
    sequences,
    shape,
    structure,
    switch,
    transition,
    transplant,
    unseen,
)

__all__ = ["Lab", "Study"]

BUILT_IN = (
    learning,
    sequences,
    divergence,
    unseen,
    switch,
    structure,
    shape,
    priors,
    mixing,
    corners,
    rivals,
    transplant,
    patching,
    heads,
    transition,
)


class Study(Protocol):
    """A question, with all that answers it. Every method is optional, and is called once for each task.

    A study may also have a `name` (default: its class's), and `options`: a pydantic model whose fields become
    keys of each task's table, and are read as `task.options.<key>`. If a method raises, the other studies are
    recorded and reported all the same, and `Results.failures` names the study.

    Its docstring may open with its question, which heads its section of the report. `terms`, a dictionary from a
    word to its meaning, is shown where each word first appears.

    Example:
        >>> class Length:
        ...     def numbers(self, task):
        ...         return {"late_accuracy": task.accuracy()}
    """

    def conditions(self, task: Task) -> Mapping[str, Condition] | None:
        """Further prompts to record for `task`, by name. `Task.variant` makes them."""

    def interventions(self, lab: Lab) -> None:
        """Ask `lab` for work that depends on what has been measured, such as conditions with edits."""

    def numbers(self, task: Measurements) -> Mapping[str, Any]:
        """Entries for `tasks.<name>` in the summary. An `Estimate` under `x` is written as `x` and `x_interval`."""

    def claims(self, task: Measurements) -> Iterable[Claim]:
        """Rows for the claims table. A claim with the id `x` is reported as `x.<task>`."""

    def figures(self, task: Measurements) -> Figures:
        """Functions from `task` to an `icgeom.plots.Chart`, by kind. Each is named `<task>_<kind>`."""

    def findings(self, task: Measurements) -> Iterable[str]:
        """Sentences on what was found in `task`, for the report. The first goes on its first screen too."""

    def warnings(self, task: Measurements) -> Iterable[str]:
        """Sentences on what a reader of the results of `task` must know."""


def _with_built_ins(outside: Sequence[object]) -> Studies:
    names = [study_name(study) for study in BUILT_IN]
    hooks = [hook for hook in vars(Study) if not hook.startswith("_")]
    if not isinstance(outside, list | tuple):
        raise InputError("`studies` takes a list, as in `studies=[MyStudy()]`.")
    for study in outside:
        names.append(name := study_name(study))
        if isinstance(study, type):
            raise InputError(f"Give an instance of the study, as in `studies=[{study.__name__}()]`.")
        if not any(hasattr(study, hook) for hook in hooks):
            raise InputError(f"{study!r} is no study: it has none of the methods {', '.join(hooks)}.")
        if names.count(name) > 1:
            raise InputError(f"Two studies are called {name!r}. Give one another `name`.")
    return Studies(BUILT_IN, tuple(outside))
