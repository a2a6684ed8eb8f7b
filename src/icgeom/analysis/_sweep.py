"""A sweep's runs, side by side."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from icgeom._engine.hooks import Studies
from icgeom._engine.store import SweepFolder
from icgeom.analysis._measurements import Measurements
from icgeom.analysis._run import RunResult

_AXES = ("model", "task", "word_set", "seed")


class SweepResult:
    def __init__(self, folder: SweepFolder, studies: Studies) -> None:
        self.record = folder.record()
        self.runs = {model.label: RunResult(folder.run_of(model), studies) for model in self.record.finished}
        self.task_names = list(dict.fromkeys(variant.task for variant in self.record.variants.values()))

    @cached_property
    def summaries(self) -> dict[str, dict[str, Any]]:
        return {label: run.summary for label, run in self.runs.items()}

    def variants(self, model: str, task: str) -> list[Measurements]:
        own = self.record.variants_of(model)
        return [self.runs[model].tasks[name] for name, each in own.items() if each.task == task]

    def _cells(self) -> Iterator[tuple[dict[str, Any], str, dict[str, Any]]]:
        for label, summary in self.summaries.items():
            for name, variant in self.record.variants_of(label).items():
                yield {"model": label, **variant.model_dump()}, name, summary

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for place, name, summary in self._cells():
            task, run = summary["tasks"][name], self.runs[place["model"]]
            layer, depth = task["layer"], run.manifest.model.n_layers
            row = place | {"revision": summary["revision"], "layer": layer, "chance": task["chance"]}
            row["relative_depth"] = None if layer is None else (layer + 1) / depth
            for measure in ("accuracy", "procrustes_fit", "neighbor_distance_correlation"):
                low, high = task[f"{measure}_interval"]
                row |= {measure: task[measure], f"{measure}_low": low, f"{measure}_high": high}
                row[f"control_{measure}"] = task["control"][measure]
            row = run.studies.merged("columns", summary, name, into=row | {"p_value": task["p_value"]})
            measured = run.tasks[name]
            rows.append(row | {"note": measured.shares(measured.judged).obstacle})
        return rows

    @cached_property
    def claim_rows(self) -> list[dict[str, Any]]:
        return [
            place
            | {
                "id": claim["id"].replace(name, place["task"]),
                "claim": claim["claim"].replace(name, place["task"]),
                "verdict": claim["verdict"],
                "value": claim["value"],
                "low": claim["interval"][0],
                "high": claim["interval"][1],
                "control": claim["control"]["value"],
                "reason": claim["reason"].replace(name, place["task"]),
            }
            for place, name, summary in self._cells()
            for claim in summary["claims"]
            if claim["id"].split(".")[1] == name
        ]

    def labelled(self) -> xr.Dataset:
        coords = {axis: list(dict.fromkeys(row[axis] for row in self.rows)) for axis in _AXES}
        measures = [key for row in self.rows[:1] for key in row if key not in (*_AXES, "revision", "note")]
        values = np.full((len(measures), *map(len, coords.values())), np.nan)
        for row in self.rows:
            model, task, word_set, seed = (coords[axis].index(row[axis]) for axis in _AXES)
            values[:, model, task, word_set, seed] = np.array([row[measure] for measure in measures], dtype=float)
        revisions = ("model", [summary["revision"] for summary in self.summaries.values()])
        arrays = {measure: (_AXES, array) for measure, array in zip(measures, values, strict=True)}
        return xr.Dataset(arrays, coords={**coords, "revision": revisions})
