"""A sweep's folder: one run folder per model, and a record of what was varied."""

import hashlib
import re
from pathlib import Path

from pydantic import BaseModel, Field

from icgeom._store.files import write_atomically
from icgeom._store.folder import (
    RunFolder,
    keep_earlier,
    read_record,
    refuse_foreign,
    refuse_newer,
    shared_root,
)
from icgeom._store.manifest import FORMAT

_OUTPUTS = ("report.html", "table.csv", "table.nc", "claims.csv", "figures")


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


class SweepRecord(BaseModel):
    format: int = FORMAT
    variants: dict[str, Variant]
    models: list[SweptModel]
    figure_formats: list[str]


def folder_name(label: str) -> str:
    readable = re.sub(r"[^\w.]+", "-", label)[-60:].lstrip("-.")
    return f"{readable or 'model'}-{hashlib.sha256(label.encode()).hexdigest()[:6]}"


class SweepFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record_path = self.path / "sweep.json"
        self._models = shared_root(self.path, "models") / "models"

    def model(self, model: SweptModel) -> RunFolder:
        return RunFolder(self._models / model.folder)

    def record(self) -> SweepRecord:
        return read_record(self.record_path, SweepRecord, "sweep")

    def check_writable(self) -> None:
        refuse_newer(self.record_path)
        refuse_foreign(self.path, (self.record_path.name, *_OUTPUTS), self._models, "a sweep's folder")

    def publish(self, record: SweepRecord) -> Path | None:
        """Make this the folder's current sweep. Returns where different, earlier results were moved."""
        earlier = None
        if self.record_path.exists():
            try:
                is_same = self.record().models == record.models
            except ValueError:
                is_same = False
            earlier = None if is_same else keep_earlier(self.path, self.record_path.name, _OUTPUTS)
        write_atomically(self.record_path, record.model_dump_json(indent=2))
        return earlier
