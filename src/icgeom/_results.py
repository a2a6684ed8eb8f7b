"""The folder of a run or a sweep, opened."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import xarray as xr

from icgeom._analysis import RunResult, SweepResult, pooled_means, summarise
from icgeom._errors import InputError, did_you_mean
from icgeom._plots.canvas import Chart, as_figure
from icgeom._plots.catalogue import catalogue
from icgeom._plots.export import figure_files
from icgeom._plots.report import report_html, summary_html, sweep_html, sweep_summary_html
from icgeom._plots.sweeps import sweep_charts
from icgeom._plots.tables import csv_text
from icgeom._store import RunFolder, SweepFolder, hold, json_text, netcdf_bytes
from icgeom._store.outputs import Outputs


class Results:
    """A run's numbers and figures, computed from its folder on demand and with no model.

    In a notebook it displays as the summary and claims tables.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._run = RunResult(RunFolder(path))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return summarise(self._run)

    @property
    def figure_names(self) -> list[str]:
        return list(catalogue(self._run))

    def figure(self, name: str | None = None) -> go.Figure:
        """A figure by its name, with or without its number: "fig01", "grid_layout". Unnamed, the first."""
        charts = catalogue(self._run)
        by_alias = {alias: full for full in charts for alias in (*_halves_of(full), full)}
        if name is not None and name not in by_alias:
            raise InputError(f"There is no figure {name!r}. {did_you_mean(name, charts)}")
        return as_figure(charts[next(iter(charts)) if name is None else by_alias[name]]().spec)

    def metrics(self, task: str) -> xr.Dataset:
        """The fit, correlation and p for every plane × context × layer, and accuracy by prompt and word."""
        return copy.deepcopy(self._run.tasks[self._known(task)].arrays)

    def means(self, task: str) -> xr.DataArray:
        """Word means [layer, word, d_model] in the last window. Of several draws: the example, or the first."""
        entry = self._run.tasks[self._known(task)].entry
        condition = entry.conditions.get("example", entry.conditions["task"])
        means = pooled_means(self._run.folder, condition.units[:: len(condition.draws)])
        coords = {"layer": entry.layers, "word": condition.draws[0]}
        return xr.DataArray(means, dims=("layer", "word", "d_model"), coords=coords)

    def write_report(self) -> list[str]:
        """Write `summary.json`, `analysis/`, `figures/` and `report.html`. Returns notices for the user."""
        with hold(self.path):
            return self._write_report()

    def _write_report(self) -> list[str]:
        charts = [draw() for draw in catalogue(self._run).values()]
        files: dict[str, str | bytes] = {
            "summary.json": json_text(self.summary),
            "report.html": report_html(self._run, self.summary, charts),
            **{f"analysis/{name}.nc": netcdf_bytes(task.arrays) for name, task in self._run.tasks.items()},
        }
        return _write(self._run.folder.outputs(), files, charts, self._run.manifest.figure_formats)

    def _known(self, task: str) -> str:
        if task not in self._run.tasks:
            raise InputError(f"There is no task {task!r}. {did_you_mean(task, self._run.tasks)}")
        return task

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return summary_html(self.summary)


class SweepResults:
    """A sweep's comparison of models, computed from its folder on demand and with no model."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._sweep = SweepResult(SweepFolder(path))

    @property
    def failures(self) -> dict[str, str]:
        """Why each model that has no results failed."""
        return {model.label: model.failure for model in self._sweep.record.models if model.failure}

    @property
    def table(self) -> xr.Dataset:
        """Each measure by model × task × word_set × seed. NaN marks what was not run or is undefined."""
        return self._sweep.labelled()

    def results(self, model: str) -> Results:
        """One model's own results. Its tasks are named `<task>+<word set>+<seed>`."""
        runs = self._sweep.runs
        if model not in runs:
            raise InputError(f"The sweep has no results for {model!r}. {did_you_mean(model, runs)}")
        return Results(runs[model].folder.path)

    def write_report(self) -> list[str]:
        """Write the tables, `figures/` and `report.html`. Returns notices for the user."""
        with hold(self.path):
            return self._write_report()

    def _write_report(self) -> list[str]:
        sweep, charts, notices = self._sweep, sweep_charts(self._sweep), []
        for label, run in sweep.runs.items():
            notices += run.folder.outputs().write({"summary.json": json_text(sweep.summaries[label])})
        files: dict[str, str | bytes] = {
            "table.csv": csv_text(sweep.rows),
            "claims.csv": csv_text(sweep.claim_rows),
            "table.nc": netcdf_bytes(self.table),
            "report.html": sweep_html(sweep, charts),
        }
        return notices + _write(SweepFolder(self.path).outputs(), files, charts, sweep.record.figure_formats)

    def __repr__(self) -> str:
        return f"SweepResults({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return sweep_summary_html(self._sweep)


def _write(outputs: Outputs, files: dict[str, str | bytes], charts: list[Chart], formats: list[str]) -> list[str]:
    notices = outputs.write(files)  # Before the images, which take a while.
    figures, problem = figure_files({chart.name: chart.spec for chart in charts}, formats)
    notices += outputs.write({f"figures/{name}": content for name, content in figures.items()})
    return [*notices, problem] if problem else notices


def _halves_of(name: str) -> tuple[str, ...]:
    number, _, rest = name.partition("_")
    return (number, rest) if number.removeprefix("fig").isdigit() else ()
