"""Runs side by side. One run is a sweep of one, so that both are reported alike."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from icgeom.analysis.captions import told_apart
from icgeom.analysis.measurements import Measurements
from icgeom.analysis.stage import RunResult, claim_id
from icgeom.claims import Claim, Estimate
from icgeom.hooks import Studies
from icgeom.store import SweepFolder, plain

_AXES = ("model", "task", "word_set", "seed")


def _flattened(numbers: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each scalar, and each estimate with its two ends, under a name that netCDF takes. Lists are left out."""
    for key, value in numbers.items():
        name = prefix + re.sub(r"\W", "_", str(key))
        if isinstance(value, Estimate):
            yield from zip((name, f"{name}_low", f"{name}_high"), value, strict=True)
        elif isinstance(value, Mapping):
            yield from _flattened(value, f"{name}_")
        elif value is not None and not isinstance(plain(value), list):
            yield name, value


@dataclass(frozen=True)
class Cell:
    """One task as one model read it, with one word set and seed."""

    run: RunResult
    measured: Measurements
    model: str
    task: str
    word_set: str = ""
    seed: int = 0

    @property
    def place(self) -> dict[str, Any]:
        return {axis: getattr(self, axis) for axis in _AXES}

    @cached_property
    def title(self) -> str:
        """A sweep's run tells a task's variants apart, and the sweep only its tasks."""
        if self.task == self.measured.name:
            return self.measured.title
        tasks = {name.partition("+")[0]: title for name, title in self.run.plain_titles.items()}
        return told_apart(tasks | {self.task: self.run.plain_titles[self.measured.name]})[self.task]

    @cached_property
    def claims(self) -> list[Claim]:
        """Named after the task alone, so that a claim is the same in all of the task's cells."""

        def general(text: str) -> str:
            return text.replace(self.measured.title, self.title).replace(self.measured.name, self.task)

        def renamed(claim: Claim) -> Claim:
            obstacle, needs = claim.obstacle and general(claim.obstacle), tuple(map(renamed, claim.needs))
            return replace(claim, text=general(claim.text), obstacle=obstacle, needs=needs)

        own = [claim for claim in self.run.claims if claim.task == self.measured.name]
        return [replace(renamed(claim), id=claim_id(claim.kind, self.task), task=self.task) for claim in own]

    @cached_property
    def row(self) -> dict[str, Any]:
        task, model = self.measured, self.run.manifest.model
        depth = None if task.layer is None else (task.layer + 1) / model.n_layers
        row = self.place | {"revision": model.revision, "layer": task.layer, "relative_depth": depth}
        row["note"] = task.shares(task.judged).obstacle or ""
        numbers = {key: value for key, value in self.run.numbers[task.name].items() if key not in ("seed", "layer")}
        for name, value in _flattened(numbers):
            while not name or name in row:
                name += "_"
            row[name] = value
        for name, value in self.run.studies.merged("sweep_columns", task).items():
            row.setdefault(name, value)
        return plain(row)


@dataclass(frozen=True)
class SweepResult:
    cells: list[Cell]
    # Why each model that has no cells failed.
    failures: dict[str, str] = field(default_factory=dict)
    # The run, if this is no sweep's folder but one run's.
    single: RunResult | None = None

    @classmethod
    def of_run(cls, run: RunResult) -> Self:
        return cls([Cell(run, task, run.manifest.model.name, name) for name, task in run.tasks.items()], single=run)

    @classmethod
    def of_folder(cls, folder: SweepFolder, studies: Studies) -> Self:
        record, cells = folder.record(), []
        for model in record.finished:
            run = RunResult(folder.run_of(model), studies)
            for name, variant in record.variants_of(model.label).items():
                cells.append(Cell(run, run.tasks[name], model.label, **variant.model_dump()))
        return cls(cells, {model.label: model.failure for model in record.models if model.failure})

    @cached_property
    def runs(self) -> dict[str, RunResult]:
        return {cell.model: cell.run for cell in self.cells}

    @property
    def task_names(self) -> list[str]:
        return list(dict.fromkeys(cell.task for cell in self.cells))

    def title_of(self, task: str) -> str:
        """In a comparison, the tasks of one name may have different graphs."""
        return " or ".join(dict.fromkeys(cell.title for cell in self.cells if cell.task == task))

    def variants(self, model: str, task: str) -> list[Measurements]:
        return [cell.measured for cell in self.cells if (cell.model, cell.task) == (model, task)]

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [cell.row for cell in self.cells]

    def labelled(self) -> xr.Dataset:
        """The rows' numbers. Their text is only in `table.csv`."""
        coords = {axis: list(dict.fromkeys(row[axis] for row in self.rows)) for axis in _AXES}
        shape, arrays = tuple(map(len, coords.values())), dict[str, np.ndarray]()
        for row in self.rows:
            place = tuple(coords[axis].index(row[axis]) for axis in _AXES)
            for name, value in row.items():
                if name not in _AXES and not isinstance(value, str):
                    arrays.setdefault(name, np.full(shape, np.nan))[place] = value
        revisions = ("model", [run.manifest.model.revision for run in self.runs.values()])
        return xr.Dataset({name: (_AXES, each) for name, each in arrays.items()}, {**coords, "revision": revisions})
