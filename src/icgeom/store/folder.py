"""A run's folder: its units, and the manifest that names them."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from icgeom.errors import InputError
from icgeom.files.text import printable
from icgeom.store import older
from icgeom.store.files import write_atomically
from icgeom.store.manifest import FORMAT, Manifest
from icgeom.store.ownership import Folder, work_folder
from icgeom.store.units import read_unit, verify_unit, write_unit


class RunFolder(Folder[Manifest]):
    """Where a run is stored. A unit is written once, under a key that stands for all that decides its arrays."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, "run", Manifest)
        self.units = work_folder(self.path, "units")

    # The units

    def unit_path(self, key: str) -> Path:
        """The unit's file, whether it has been written or not."""
        if not re.fullmatch(r"[0-9a-f]+", key):
            raise InputError(f"{self.record_path} is damaged: {key!r} is not the key of a unit.")
        return self.units / f"{key}.nc"

    def write(self, key: str, arrays: xr.Dataset) -> None:
        """Store a unit: all of it, or nothing."""
        write_unit(self.unit_path(key), arrays)

    def verified(self, key: str) -> Path:
        """The unit's file. Raises `DamagedUnit` if it is missing, or not as it was written."""
        path = self.unit_path(key)
        verify_unit(path)
        return path

    def read(self, key: str, *names: str, at: Mapping[str, Any] = {}) -> dict[str, np.ndarray]:
        """A verified unit's arrays: whole, or the part of each that `at` indexes. With no `names`, all but the axes."""
        return read_unit(self.unit_path(key), names, at)

    # The manifest

    def manifest(self) -> Manifest:
        """The run's record, in today's terms whatever its format."""
        return self.record()

    def publish(self, manifest: Manifest) -> Path | None:
        """Make this the folder's current run. Returns where different, earlier results were moved."""
        manifest = manifest.model_copy()
        previous = self.readable_record()
        if manifest.format == FORMAT and not manifest.working_folder:
            manifest.working_folder = printable(str(Path.cwd()))
        if previous and not manifest.device:
            manifest.device = previous.device

        earlier = None
        if previous and previous.has_same_results(manifest):
            _carry_over(previous, manifest)
        elif self.record_path.exists():
            earlier = self.outputs().set_aside(self.record_path)
        write_atomically(self.record_path, manifest.model_dump_json())
        return earlier

    # The outputs

    def would_lose_results(self, summary: Mapping[str, Any]) -> bool:
        """Whether the folder's `summary.json` has claims or numbers that this summary lacks, such as a study's."""
        try:
            stored = json.loads((self.path / "summary.json").read_bytes())
            return not _result_names(stored) <= _result_names(summary)
        except (OSError, ValueError, LookupError, TypeError):
            return False  # There is none, or its user has edited it, and it is then kept for that reason.

    def _unmarked_outputs(self) -> Iterable[Path]:
        return older.outputs_of_run(self)

    def _has_only_work(self) -> bool:
        return older.has_only_units(self)


def _carry_over(previous: Manifest, repeat: Manifest) -> None:
    """A repeat computes nothing, so what held for the recording still holds."""
    repeat.notices = list(dict.fromkeys(previous.notices + repeat.notices))
    repeat.libraries = previous.libraries
    repeat.work = previous.work
    if previous.audit and not repeat.audit:
        repeat.audit = previous.audit
        repeat.config = repeat.config | {"audit": True}


def _result_names(summary: Mapping[str, Any]) -> set[tuple[str, ...]]:
    """Each part of a summary, each claim, and each of a task's numbers, by the keys that lead to it."""
    names: set[tuple[str, ...]] = {(key,) for key in summary}
    for claim in summary["claims"]:
        names.add(("claims", claim["id"]))
    for task in summary["tasks"]:
        for key in summary["tasks"][task]:
            names.add(("tasks", task, key))
    return names
