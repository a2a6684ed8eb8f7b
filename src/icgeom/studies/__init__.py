"""What a study is, and what it may use beside `icgeom.analysis` and `icgeom.plots`. The built-in ones use no more.

A study is any object or module with some of the methods of `Study`. Pass it as `icgeom.run(config, studies=[...])`.
`WORD_SETS` holds the built-in words, by the names that the option `words` takes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any, Protocol

from icgeom import dull
from icgeom.analysis import Claim, Condition, Measurements, Task
from icgeom.config.layers import Layer, layer_numbers
from icgeom.config.options import Options, option
from icgeom.errors import InputError
from icgeom.files.arrays import read_arrays
from icgeom.hooks import Studies, study_name
from icgeom.plots import Chart
from icgeom.recording.lab import Lab
from icgeom.studies.paper.learning import learns
from icgeom.word_sets import BUILT_IN as WORD_SETS

__all__ = [
    "WORD_SETS",
    "InputError",
    "Lab",
    "Layer",
    "Options",
    "Study",
    "layer_numbers",
    "learns",
    "option",
    "read_arrays",
]

# In the order of the report's sections.
_BUILT_IN = (
    "paper.learning",
    "variations.sequences",
    "variations.divergence",
    "variations.unseen",
    "variations.switch",
    "paper.structure",
    "paper.shape",
    "paper.priors",
    "mechanism.mixing",
    "mechanism.reach",
    "variations.merges",
    "variations.travels",
    "variations.belief",
    "paper.corners",
    "mechanism.rivals",
    "mechanism.transplant",
    "paper.patching",
    "mechanism.heads",
    "mechanism.writers",
    "paper.transition",
    "paper.answers",
)


class Study(Protocol):
    """A question, with all that answers it. Every method is optional, and is called once for each task.

    A study may also have a `name` (default: its class's), and `options`: a pydantic model, such as `Options`, whose
    fields become keys of each task's table, and are read as `task.options.<key>`. If a method raises, the other
    studies are recorded and reported all the same, and `Results.failures` names the study.

    Its docstring may open with its question, which heads its section of the report. `terms`, a dictionary from a
    word to its meaning, is shown where each word first appears. `report_rank`, a number, puts a built-in study's
    findings on the first screen, the lowest first. Yours come before them. A study of yours, or one of rank 0, opens
    the report with its question.

    Example:
        >>> class Length:
        ...     def numbers(self, task):
        ...         return {"late_accuracy": task.main.predictions.late_accuracy}
    """

    def conditions(self, task: Task) -> Mapping[str, Condition] | None:
        """Further prompts to record for `task`, by name. `Task.variant` makes them.

        Under the name `"task"` or `"control"` it may also return that condition with something changed.
        """

    def interventions(self, lab: Lab) -> None:
        """Ask `lab` for work that depends on what has been measured, such as requests with edits."""

    def left_out(self, task: Measurements) -> str | bool | None:
        """Why the study does not apply to `task`, if so. A warning then names it, in place of its results.

        `True` leaves it out with no warning, as when its option is off.
        """

    def numbers(self, task: Measurements) -> Mapping[str, Any]:
        """Entries of `task` for the summary and a sweep's table. An `Estimate` under `x` adds `x_interval`."""

    def claims(self, task: Measurements) -> Iterable[Claim]:
        """The claims about `task`. One with the id `x` is reported as `x.<task>`."""

    def figures(self, task: Measurements) -> Mapping[str, Callable[[Measurements], Chart]]:
        """Functions from `task` to an `icgeom.plots.Chart`, by kind. Each is named `<task>_<kind>`."""

    def findings(self, task: Measurements) -> Iterable[str]:
        """Sentences on what was found in `task`, for the report. The first goes on its first screen too."""

    def warnings(self, task: Measurements) -> Iterable[str]:
        """Sentences on what a reader of the results of `task` must know."""

    def run_numbers(self, tasks: Sequence[Measurements]) -> Mapping[str, Any]:
        """Entries for the top of the summary, from all of a run's `tasks`. It is called once."""

    def run_figures(self, tasks: Sequence[Measurements]) -> Mapping[str, Callable[[], Chart]]:
        """Functions that each draw a figure of all of a run's `tasks`, by name. It is called once."""

    def sweep_columns(self, task: Measurements) -> Mapping[str, float | None]:
        """Further numbers of `task` for a sweep's table, beside those of `numbers`."""

    def paper_figures(self, task: Measurements) -> Mapping[str, int]:
        """The kinds of figure of `task` that stand for one in the paper, each with its number there."""

    def paper_claims(self, tasks: Sequence[Measurements]) -> Mapping[str, Sequence[str]]:
        """Claims of the paper in plain words, each with the ids of the claims of `tasks` that answer it."""

    def check_config(self, config: Any) -> None:
        """Raise `InputError` if the whole `config` cannot be run. It is called once, before any model is looked up."""

    def ignored_options(self, task: Task) -> Iterable[str]:
        """A sentence for each option of `task` that was given and can have no effect."""

    def extra_work(self, task: Task) -> Iterable[tuple[int, int, int]]:
        """For `--dry-run`: the (prompts, stored windows, probes) that `interventions` will add to `task`."""

    def dry_run_warnings(self, task: Task) -> Iterable[str]:
        """Sentences on what the prompts of `task` show before any model runs."""


def with_built_ins(outside: Sequence[object] = (), audit: Any = None) -> Studies:
    built_in = [getattr(each := import_module(f"icgeom.studies.{name}"), "study", each) for name in _BUILT_IN]
    names = [study_name(study) for study in built_in]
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
    return Studies(built_in, tuple(outside), dull.with_built_ins(audit))
