"""The folder of a run or a sweep, opened."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import xarray as xr

from icgeom._engine.store import RunFolder, SweepFolder, hold, json_text, netcdf_bytes
from icgeom._engine.store.outputs import Outputs
from icgeom._errors import InputError, did_you_mean
from icgeom._report.canvas import Chart, as_figure
from icgeom._report.export import figure_files
from icgeom._report.report import report_html, summary_html, sweep_html, sweep_summary_html
from icgeom._report.sweeps import sweep_charts
from icgeom._report.tables import csv_text
from icgeom.analysis import Claim
from icgeom.analysis._pooling import pooled_means
from icgeom.analysis._run import RunResult
from icgeom.analysis._sweep import SweepResult
from icgeom.studies import _with_built_ins


class Results:
    """A run's numbers and figures, computed from its folder on demand and with no model.

    In a notebook it displays as the summary and claims tables.

    Args:
        path: A folder that `icgeom.run` wrote.
        studies: Your own studies. A folder never loads code, so without them their part is left out, with a warning.

    Raises:
        ValueError: The folder holds no finished run, or one of a newer format.
    """

    def __init__(self, path: str | Path, studies: Sequence[object] = ()) -> None:
        self.path = Path(path)
        self._run = RunResult(RunFolder(path), _with_built_ins(studies))

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return self._run.summary

    @property
    def claims(self) -> dict[str, Claim]:
        """Each claim by its id, such as `"shape.grid"`, with its `verdict`, `value` and `requirements`."""
        return {claim.id: claim for claim in self._run.claims}

    @property
    def failures(self) -> dict[str, str]:
        """The error of each study that has raised one, by the study's name."""
        self.summary  # noqa: B018 (a study can fail only once it is asked)
        return dict(self._run.studies.failures)

    @property
    def figure_names(self) -> list[str]:
        """The names that `figure` takes, in the report's order."""
        return list(self._run.figures)

    def figure(self, name: str | None = None) -> go.Figure:
        """A figure by its name, with or without its number: "fig01", "grid_layout". Unnamed, the first.

        Raises:
            ValueError: The run has no figure of that name.
        """
        charts = self._run.figures
        by_alias = {alias: full for full in charts for alias in (*_halves_of(full), full)}
        if name is not None and name not in by_alias:
            raise InputError(f"There is no figure {name!r}. {did_you_mean(name, charts)}")
        return as_figure(charts[next(iter(charts)) if name is None else by_alias[name]][1]().spec)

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
        charts: dict[str, Chart] = {}
        for name, (study, draw) in self._run.figures.items():
            with self._run.studies.guard(study):
                chart = draw()
                charts[name] = Chart(chart.title, chart.caption, chart.spec)
        self.summary.update(warnings=self._run.warnings)  # Drawing may have added a failure.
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
    """A sweep's comparison of models, computed from its folder on demand and with no model.

    Args:
        path: A folder that `icgeom.sweep` wrote.
        studies: Your own studies, as for `Results`.

    Raises:
        ValueError: The folder holds no finished sweep, or one of a newer format.
    """

    def __init__(self, path: str | Path, studies: Sequence[object] = ()) -> None:
        self.path = Path(path)
        self._sweep = SweepResult(SweepFolder(path), _with_built_ins(studies))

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
        return Results(runs[model].folder.path, runs[model].studies.outside)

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


def _write(outputs: Outputs, files: dict[str, str | bytes], charts: dict[str, Chart], formats: list[str]) -> list[str]:
    notices = outputs.write(files)  # Before the images, which take a while.
    figures, problem = figure_files({name: chart.spec for name, chart in charts.items()}, formats)
    notices += outputs.write({f"figures/{name}": content for name, content in figures.items()})
    return [*notices, problem] if problem else notices


def _halves_of(name: str) -> tuple[str, ...]:
    number, _, rest = name.partition("_")
    return (number, rest) if number.removeprefix("fig").isdigit() else ()
