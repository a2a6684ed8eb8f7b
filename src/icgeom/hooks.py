"""Calling whichever hooks the studies have, so that one study's fault costs nothing of the others'."""

import errno
import json
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from icgeom.config import Config, config_schema
from icgeom.errors import DamagedUnit, InputError

FORGIVEN: tuple[type[Exception], ...] = (Exception,)


def study_name(study: object) -> str:
    return getattr(study, "name", None) or getattr(study, "__name__", type(study).__name__).rpartition(".")[2]


@dataclass(frozen=True)
class Studies:
    built_in: Sequence[object]
    outside: Sequence[object] = ()
    dull_models: Sequence[Any] = ()
    # Whether they are put to a dull model, which may refuse what any study asks.
    in_audit: bool = False
    failures: dict[str, str] = field(default_factory=dict, init=False)

    @property
    def schema(self) -> type[Config]:
        return config_schema(*dict.fromkeys(table for _, table in self.having("options")))  # Studies may share one.

    def having(self, hook: str, task: object = None) -> list[tuple[object, Any]]:
        """Without those that are left out of the `task`."""
        some = [study for study in (*self.built_in, *self.outside) if hasattr(study, hook)]
        return [(each, getattr(each, hook)) for each in some if study_name(each) not in getattr(task, "left_out", ())]

    def is_outside(self, study: object) -> bool:
        return any(study is each for each in self.outside)

    @contextmanager
    def guard(self, study: object) -> Iterator[None]:
        """Note a study's exception and go on, unless the fault is the user's config, folder or disk."""
        forgiven: tuple[type[Exception], ...] = (InputError, *FORGIVEN) if self.in_audit else FORGIVEN
        try:
            yield
        except forgiven as error:
            is_refusal = isinstance(error, InputError) and not (self.in_audit or self.is_outside(study))
            if is_refusal or isinstance(error, DamagedUnit) or getattr(error, "errno", None) == errno.ENOSPC:
                raise
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if not Path(frame.filename).is_relative_to(Path(__file__).parent)]
            frame = next((frame for frame in own if Path(frame.filename).name != "contextlib.py"), frames[-1])
            place = f"{Path(frame.filename).name}, line {frame.lineno}"
            self.failures.setdefault(study_name(study), f"{type(error).__name__}: {error} ({place})")

    def listed(self, hook: str, *arguments: object) -> list[Any]:
        items = []
        for study, function in self.having(hook, *arguments):
            with self.guard(study):
                items += as_list(function(*arguments))
        return items

    def merged(self, hook: str, *arguments: object, into: Mapping[str, Any] = {}) -> dict[str, Any]:
        entries = dict(into)
        for study, function in self.having(hook, *arguments):
            with self.guard(study):
                more = function(*arguments) or {}
                json.dumps(more, default=lambda array: array.tolist())  # Or the summary could not be written.
                entries = _joined(entries, more)
        return entries


def as_list(returned: Any) -> list[Any]:
    """What a hook gave: nothing, one sentence or claim, or several."""
    if isinstance(returned, str) or not isinstance(returned, Iterable):
        return [returned] if returned else []
    return list(returned)


def _joined(entries: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    tables = {key for key, value in more.items() if isinstance(value, dict) and isinstance(entries.get(key), dict)}
    unclaimed({key: more[key] for key in more.keys() - tables}, entries)
    return {**entries, **more, **{key: _joined(entries[key], more[key]) for key in tables}}


def unclaimed(entries: Mapping[str, Any], taken: Mapping[str, Any]) -> Mapping[str, Any]:
    if clashes := sorted(entries.keys() & taken.keys()):
        raise InputError(f"The name {clashes[0]!r} is taken. Choose another.")
    return entries
