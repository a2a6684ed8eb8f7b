"""A sweep's folder: one run folder per model, and a record of what was varied."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from icgeom.errors import InputError
from icgeom.store.files import write_atomically
from icgeom.store.folder import RECORDS, RunFolder, check_ownership, read_record, released_outputs, shared_root
from icgeom.store.manifest import FORMAT
from icgeom.store.outputs import Outputs


class Variant(BaseModel):
    task: str
    word_set: str
    seed: int


class SweptModel(BaseModel):
    label: str
    folder: str = Field(pattern=r"^\w[\w.-]*$")
    # A digest of the model's recorded work, so that the record changes whenever the results do.
    work: str | None = None
    failure: str | None = None
    # In a comparison of runs, each has tasks, words and a seed of its own.
    variants: dict[str, Variant] | None = None


class SweepRecord(BaseModel):
    format: int = FORMAT
    variants: dict[str, Variant]
    models: list[SweptModel]
    figure_formats: list[str]

    def variants_of(self, label: str) -> dict[str, Variant]:
        return next(model.variants for model in self.models if model.label == label) or self.variants

    @property
    def finished(self) -> list[SweptModel]:
        return [model for model in self.models if not model.failure]


def folder_name(label: str) -> str:
    readable = re.sub(r"[^\w.]+", "-", label)[-60:].lstrip("-.")
    return f"{readable or 'model'}-{hashlib.sha256(label.encode()).hexdigest()[:6]}"


class SweepFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record_path = self.path / RECORDS["sweep"]
        self._models = shared_root(self.path, "models") / "models"

    def model(self, model: SweptModel) -> RunFolder:
        return RunFolder(self._models / model.folder)

    def record(self) -> SweepRecord:
        return read_record(self.record_path, SweepRecord, "sweep")

    def run_of(self, model: SweptModel) -> RunFolder:
        """The model's run as a sweep recorded it, which a later sweep may have moved aside."""
        home = self.model(model).path
        for folder in map(RunFolder, (home, *sorted(home.glob("earlier/*")))):
            with suppress(InputError):
                if folder.manifest().work == model.work:
                    return folder
        raise InputError(f"{home} no longer holds this sweep's run. Repeat the `icgeom sweep`.")

    def check_writable(self) -> None:
        check_ownership(self.path, "sweep", self.record, self._has_only_runs)

    def _has_only_runs(self) -> bool:
        runs = list(self._models.glob("*"))
        is_begun = self._models.is_dir() and bool(runs or not self.record_path.exists())
        return is_begun and not (self.path / "units").exists() and all(RunFolder(run).has_only_units() for run in runs)

    def outputs(self) -> Outputs:
        """For the folder's holder, who has checked that it is icgeom's. It is marked as such from now on."""
        outputs = Outputs(self.path)
        outputs.mark(released_outputs(self.path, ["table.csv", "table.nc", "claims.csv"]))
        return outputs

    def publish(self, record: SweepRecord) -> Path | None:
        """Make this the folder's current sweep. Returns where different, earlier results were moved."""
        earlier, is_same = None, False
        with suppress(InputError):
            is_same = {each.work for each in self.record().finished} == {each.work for each in record.finished}
        if self.record_path.exists() and not is_same:
            earlier = self.outputs().set_aside(self.record_path)
        write_atomically(self.record_path, record.model_dump_json(indent=2))
        return earlier
