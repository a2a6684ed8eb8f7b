"""A sweep's folder: one run folder per model, and a record of what was varied."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, Field

from icgeom.errors import InputError
from icgeom.store import older
from icgeom.store.files import write_atomically
from icgeom.store.folder import RunFolder
from icgeom.store.manifest import FORMAT
from icgeom.store.outputs import EARLIER
from icgeom.store.ownership import Folder, work_folder


class Variant(BaseModel):
    """A task of the config with one word set and one seed. Each model's run has it as a task of its own."""

    task: str
    word_set: str
    seed: int


class SweptModel(BaseModel):
    """One model of a sweep, with the folder of its run, or why it has none."""

    label: str
    folder: str = Field(pattern=r"^\w[\w.-]*$")
    # A digest of the model's recorded work, so that the record changes whenever the results do.
    work: str | None = None
    failure: str | None = None
    # In a comparison of runs, each has tasks, words and a seed of its own.
    variants: dict[str, Variant] | None = None


class SweepRecord(BaseModel):
    """What `sweep.json` holds. The variants go by the names that they have as tasks."""

    format: int = FORMAT
    variants: dict[str, Variant]
    models: list[SweptModel]
    figure_formats: list[str]

    def variants_of(self, label: str) -> dict[str, Variant]:
        """The variants that one model ran."""
        model = next(model for model in self.models if model.label == label)
        return model.variants or self.variants

    @property
    def finished(self) -> list[SweptModel]:
        """The models that did not fail."""
        return [model for model in self.models if not model.failure]

    def has_same_results(self, other: "SweepRecord") -> bool:
        """Whether both rest on the same recorded work."""
        return {model.work for model in self.finished} == {model.work for model in other.finished}


def folder_name(label: str) -> str:
    """A name for a model's folder that is safe in a path, and that no other label shares."""
    readable = re.sub(r"[^\w.]+", "-", label)[-60:].lstrip("-.")
    digest = hashlib.sha256(label.encode()).hexdigest()[:6]
    return f"{readable or 'model'}-{digest}"


class SweepFolder(Folder[SweepRecord]):
    """Where a sweep is stored, or a comparison of runs."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, "sweep", SweepRecord)
        self.models = work_folder(self.path, "models")

    def model(self, model: SweptModel) -> RunFolder:
        """The folder into which this model records."""
        return RunFolder(self.models / model.folder)

    def run_of(self, model: SweptModel) -> RunFolder:
        """The model's run as a sweep recorded it, which a later sweep may have moved aside."""
        home = self.model(model).path
        moved_aside = sorted(home.glob(f"{EARLIER}/*"))
        for path in (home, *moved_aside):
            run = RunFolder(path)
            manifest = run.readable_record()
            if manifest and manifest.work == model.work:
                return run
        raise InputError(f"{home} no longer holds this sweep's run. Repeat the `icgeom sweep`.")

    def publish(self, record: SweepRecord) -> Path | None:
        """Make this the folder's current sweep. Returns where different, earlier results were moved."""
        previous = self.readable_record()
        is_repeat = previous is not None and previous.has_same_results(record)
        earlier = None
        if self.record_path.exists() and not is_repeat:
            earlier = self.outputs().set_aside(self.record_path)
        write_atomically(self.record_path, record.model_dump_json(indent=2))
        return earlier

    def _unmarked_outputs(self) -> Iterable[Path]:
        return older.outputs_of_sweep(self)

    def _has_only_work(self) -> bool:
        runs = [RunFolder(path) for path in self.models.glob("*")]
        return older.has_only_runs(self, runs)
