"""Calling whichever hooks the studies have, so that one study's fault costs nothing of the others'."""

import errno
import inspect
import json
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from icgeom.config import Config, config_schema
from icgeom.errors import DamagedUnit, InputError

# What a study may raise without ending the run. The tests forgive nothing.
FORGIVEN: tuple[type[Exception], ...] = (Exception,)


def study_name(study: object) -> str:
    """Its `name`, or else that of its module or class."""
    own_name = getattr(study, "name", None)
    if own_name:
        return own_name
    full_name = getattr(study, "__name__", type(study).__name__)
    return full_name.rpartition(".")[2]


@dataclass(frozen=True)
class AboutStudy:
    """What a report knows of a study.

    Attributes:
        name: As `study_name` gives it.
        question: The one that opens its docstring, or `""`.
        rank: Its `report_rank`, if it has one.
        is_outside: Whether the user brought it.
    """

    name: str
    question: str
    rank: float | None
    is_outside: bool


@dataclass(frozen=True)
class Studies:
    """The studies of a run, and how each has failed so far.

    Attributes:
        built_in: In the order of the report's sections.
        outside: Those that the user brought.
        dull_models: Those of the audit, with the user's own.
        in_audit: Whether they are put to a dull model, which may refuse what any study asks.
        failures: Each study's first error, by its name. Every copy starts with none.
    """

    built_in: Sequence[object]
    outside: Sequence[object] = ()
    dull_models: Sequence[Any] = ()
    in_audit: bool = False
    failures: dict[str, str] = field(default_factory=dict, init=False)

    def afresh(self) -> Self:
        """The same studies, with no failures yet."""
        return replace(self)

    @property
    def schema(self) -> type[Config]:
        """A config's, with the options of all the studies."""
        tables = [table for _, table in self.having("options")]
        return config_schema(*dict.fromkeys(tables))  # Studies may share one.

    def is_outside(self, study: object) -> bool:
        return any(study is each for each in self.outside)

    def about(self, study: object) -> AboutStudy:
        docstring = " ".join((inspect.getdoc(study) or "").split())
        question = re.match(r"[^?.]+\?", docstring)
        return AboutStudy(
            name=study_name(study),
            question=question[0] if question else "",
            rank=getattr(study, "report_rank", None),
            is_outside=self.is_outside(study),
        )

    def having(self, hook: str, task: object = None) -> list[tuple[object, Any]]:
        """Each study that has the `hook`, with the hook itself. Those that are left out of the `task` are skipped."""
        left_out = getattr(task, "left_out", ())
        found = []
        for study in (*self.built_in, *self.outside):
            if hasattr(study, hook) and study_name(study) not in left_out:
                found.append((study, getattr(study, hook)))
        return found

    def guard(self, study: object) -> AbstractContextManager[None]:
        """A context in which an exception is noted as the failure of `study`."""
        return noting_failure(
            self.failures, study_name(study), is_outside=self.is_outside(study), in_audit=self.in_audit
        )

    def listed(self, hook: str, argument: object) -> list[Any]:
        """What every study's `hook` gives for `argument`, in one list."""
        items = []
        for study, function in self.having(hook, argument):
            with self.guard(study):
                items += as_list(function(argument))
        return items

    def merged(self, hook: str, argument: object, into: Mapping[str, Any] = {}) -> dict[str, Any]:
        """What every study's `hook` gives for `argument`, in one dictionary that starts as `into`."""
        entries = dict(into)
        for study, function in self.having(hook, argument):
            with self.guard(study):
                more = function(argument) or {}
                # What JSON cannot hold is its study's failure, and not the summary's.
                json.dumps(more, default=lambda array: array.tolist())
                entries = _joined(entries, more)
        return entries


@contextmanager
def noting_failure(failures: dict[str, str], name: str, *, is_outside: bool, in_audit: bool = False) -> Iterator[None]:
    """Note an exception of the study of that `name` and go on, unless the fault is the config, folder or disk."""
    forgiven: tuple[type[Exception], ...] = (InputError, *FORGIVEN) if in_audit else FORGIVEN
    try:
        yield
    except forgiven as error:
        # This is how a built-in study refuses a config.
        is_refusal = isinstance(error, InputError) and not in_audit and not is_outside
        is_disk_full = getattr(error, "errno", None) == errno.ENOSPC
        if is_refusal or is_disk_full or isinstance(error, DamagedUnit):
            raise
        failures.setdefault(name, f"{type(error).__name__}: {error} ({_place_of(error)})")


def _place_of(error: Exception) -> str:
    """The first line of its traceback that is not icgeom's, or else the line that raised it."""

    def is_ours(frame: traceback.FrameSummary) -> bool:
        file = Path(frame.filename)
        return file.is_relative_to(Path(__file__).parent) or file.name == "contextlib.py"

    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in frames if not is_ours(frame)), frames[-1])
    return f"{Path(frame.filename).name}, line {frame.lineno}"


def as_list(returned: Any) -> list[Any]:
    """What a hook gave: nothing, one sentence or claim, or several."""
    if isinstance(returned, Iterable) and not isinstance(returned, str):
        return list(returned)
    return [returned] if returned else []


def unclaimed(entries: Mapping[str, Any], taken: Mapping[str, Any]) -> Mapping[str, Any]:
    """The `entries` as they are, but an error if one of their names is `taken`."""
    clashes = entries.keys() & taken.keys()
    if clashes:
        raise InputError(f"The name {min(clashes)!r} is taken. Choose another.")
    return entries


def _joined(entries: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Two tables of one name are joined in turn. Any other name may be used only once."""
    shared_tables = [key for key in more if isinstance(more[key], dict) and isinstance(entries.get(key), dict)]
    unclaimed({key: value for key, value in more.items() if key not in shared_tables}, entries)
    joined = {**entries, **more}
    for key in shared_tables:
        joined[key] = _joined(entries[key], more[key])
    return joined
