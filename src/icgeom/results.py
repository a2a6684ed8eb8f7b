"""The folder of a run or a sweep, opened."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go
import xarray as xr

from icgeom.analysis import Claim, Comparison
from icgeom.analysis.comparison import Metric
from icgeom.analysis.differences import paired_differences, unpaired_tasks
from icgeom.analysis.numbers import metric_arrays, sample_table
from icgeom.analysis.stage import RunResult
from icgeom.analysis.sweep import SweepResult
from icgeom.errors import InputError, did_you_mean
from icgeom.plots.canvas import FONT, Chart, as_figure
from icgeom.report.evidence import with_claims
from icgeom.report.export import Images
from icgeom.report.page import Drawn, Report, finished
from icgeom.report.panels import single_panel
from icgeom.report.sweeps import sweep_figures
from icgeom.report.tables import csv_text
from icgeom.store import RunFolder, SweepFolder, hold, json_text, netcdf_bytes
from icgeom.store.outputs import Outputs
from icgeom.studies import with_built_ins


class _Opened(ABC):
    path: Path
    _sweep: SweepResult

    @abstractmethod
    def _figures(self) -> Mapping[str, Callable[[], Chart]]: ...

    @abstractmethod
    def write_held_report(self) -> list[str]: ...

    def write_report(self) -> list[str]:
        """Write `report.html`, `figures/`, the tables and each run's `summary.json`. Returns notices for the user."""
        with hold(self.path):
            return self.write_held_report()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return Report(self._sweep).notebook_html()

    @property
    def figure_names(self) -> list[str]:
        """The names that `figure` takes, in the order of the report's list."""
        return list(self._figures())

    def figure(self, name: str | None = None) -> go.Figure:
        """A figure by its `name`, with or without its number: "fig01", "grid_layout". Unnamed, the first.

        Raises:
            ValueError: There is no figure of that name.
        """
        return as_figure(self._chart(name).spec)

    def panel(
        self,
        name: str,
        number: int = 1,
        *,
        width: int = 317,
        height: int | None = None,
        font: str = FONT,
        font_size: float = 11,
    ) -> go.Figure:
        """One panel of a figure, as a plotly figure of its own with its title, axes and legend.

        Args:
            name: The figure's name, as for `figure`.
            number: The panel's place in reading order, counted from 1.
            width: In pixels, 96 to the inch. The default fills a column of 3.3 inches.
            height: In pixels. Default: what suits the panel.
            font: The font's family.
            font_size: In pixels, so 11 is about 8 points. A layout's words are placed afresh for it.

        Raises:
            ValueError: There is no such figure or panel, or the size leaves no room. The message lists the panels.
        """
        return as_figure(single_panel(self._chart(name), number, width, height, font, font_size))

    def _chart(self, name: str | None) -> Chart:
        figures = self._figures()
        by_alias = {alias: full for full in reversed(list(figures)) for alias in (None, *_halves_of(full))}
        if name not in figures and name not in by_alias:
            raise InputError(f"There is no figure {name!r}. {did_you_mean(name or '', figures)}")
        return figures[name if name is not None and name in figures else by_alias[name]]()


class Results(_Opened):
    """A run's numbers and figures, computed from its folder on demand and with no model.

    In a notebook it displays as the report's first screen.

    Args:
        path: A folder that `icgeom.run` wrote.
        studies: Your own studies. A folder never loads code, so without them their part is left out, with a warning.

    Raises:
        ValueError: The folder holds no finished run, or one of a newer format.
    """

    def __init__(self, path: str | Path, studies: Sequence[object] = ()) -> None:
        self.path = Path(path)
        self._run = RunResult(RunFolder(path), with_built_ins(studies))
        self._sweep = SweepResult.of_run(self._run)
        self.tasks = self._run.tasks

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
        return self._run.failures

    def _figures(self) -> Mapping[str, Callable[[], Chart]]:
        return {name: partial(self._drawn, name) for name in self._run.figures}

    def _drawn(self, name: str) -> Chart:
        return with_claims(self._run.figures[name][1](), [each for each in self._run.claims if each.figure == name])

    def metrics(self, task: str) -> xr.Dataset:
        """The fit, correlation and p of `task` for every plane × context × layer, and accuracy by prompt and word."""
        return copy.deepcopy(self._run.tasks[self._known(task)].once(metric_arrays))

    def table(self) -> pd.DataFrame:
        """What `samples.csv` holds: each sample's own numbers.

        Returns:
            A row per `task`, `condition`, `sample`, `context` and `layer`, with the sample's `accuracy`, `share`,
            `share_gain` and `procrustes_fit` in that `window`. `held_out` marks the layer that other samples chose
            for it. What is undefined is NaN.
        """
        return sample_table(self._run.tasks.values())

    def means(self, task: str, condition: str | None = None, draw: int = 0) -> xr.DataArray:
        """Word means in the last window, over the prompts of one draw.

        Args:
            task: The task's name.
            condition: Such as `"task"` or `"control"`. Default: the example if there is one, or else the task.
            draw: Which of the condition's word draws, counted from 0.

        Returns:
            [layer, word, d_model], with the words in the order of their nodes. A missing word's mean is NaN.

        Raises:
            ValueError: There is no such task, condition or draw.
        """
        measured = self._run.tasks[self._known(task)]
        examples = [name for name, each in measured.conditions.items() if each.role == "example"]
        name = condition or next(iter(examples), "task")
        entry = measured[name]
        if draw not in range(len(entry.draws)):
            raise InputError(f"Condition {name!r} has draws 0 to {len(entry.draws) - 1}, so there is no draw {draw!r}.")
        pool = measured.pool(name)
        means = measured.means(name, draw if pool.over_draws else range(pool.n_samples))
        coords = {"layer": measured.entry.layers, "word": entry.draws[draw]}
        return xr.DataArray(means, dims=("layer", "word", "d_model"), coords=coords)

    def measure(self, metric: Metric, task: str, condition: str = "task") -> Comparison:
        """Any measure of the word means, held out and beside its shuffled control.

        Args:
            metric: From means [node, dimension] and the graph to a number. The means are pooled over samples and
                given as principal components, so they keep their distances and lose their directions.
            task: The task's name.
            condition: What to score, in its last window and at layers that other samples chose.

        Returns:
            Its `value`, the `control`'s and their paired `difference`, each with a 95% interval.

        Raises:
            ValueError: There is no such task or condition.
        """
        return self._run.tasks[self._known(task)].compare(metric, condition)

    def against(self, other: "Results") -> pd.DataFrame:
        """This run's numbers less another's, paired by sample. It warns of each task that cannot be paired.

        Args:
            other: A run that read the same prompts, such as this config's with another model, dtype or `site`.

        Returns:
            A row per `task` and `measure` (`accuracy`, `share_gain`, `procrustes_fit`), with this run's `value`,
            the `other`'s, their `difference`, and its 95% interval from `low` to `high`. Each run is scored at its
            own held-out layers.

        Raises:
            ValueError: No task has the same prompts in both runs.
        """
        if not isinstance(other, Results):
            raise InputError(f"`against` takes a run's `Results`, such as `icgeom.Results(path)`, not {other!r}.")
        rows = paired_differences(self._run, other._run)
        unpaired = unpaired_tasks(self._run, other._run)
        if unpaired:
            causes = " ".join(f"{name}: {why}" for name, why in unpaired.items())
            message = f"{other.path} has no task with the name and the prompts of {', '.join(unpaired)}. {causes}"
            if not rows:
                raise InputError(message)
            warnings.warn(message, stacklevel=2)
        return pd.DataFrame(
            row | dict(zip(("difference", "low", "high"), row["difference"], strict=True)) for row in rows
        )

    def write_held_report(self) -> list[str]:
        charts: dict[str, Drawn] = {}
        with Images(self._run.manifest.figure_formats) as images:
            for name, (study, _) in self._run.figures.items():
                with self._run.studies.guard(study):
                    charts[name] = finished(self._drawn(name))
                    images.add(name, charts[name]["spec"])
            files: dict[str, str | bytes] = {
                **Report(self._sweep, charts).files(),
                "summary.json": json_text(self.summary),
                "samples.csv": csv_text(self.table().round(6).to_dict("records")),
                **{f"analysis/{name}.nc": bytes(netcdf_bytes(self.metrics(name))) for name in self._run.tasks},
            }
            notices = []
            if self._run.folder.would_lose_results(self.summary):
                notices.append(_set_aside(self._run.folder))
            return notices + _write(self._run.folder.outputs(), files, images)

    def _known(self, task: str) -> str:
        if task not in self._run.tasks:
            raise InputError(f"There is no task {task!r}. {did_you_mean(task, self._run.tasks)}")
        return task


class SweepResults(_Opened):
    """A sweep's comparison of models, computed from its folder on demand and with no model.

    Args:
        path: A folder that `icgeom.sweep` wrote, or a comparison from `icgeom report A B --out C`.
        studies: Your own studies, as for `Results`.

    Raises:
        ValueError: The folder holds no finished sweep, or one of a newer format.
    """

    def __init__(self, path: str | Path, studies: Sequence[object] = ()) -> None:
        self.path = Path(path)
        self._sweep = SweepResult.of_folder(SweepFolder(path), with_built_ins(studies))

    @property
    def failures(self) -> dict[str, str]:
        """Why each model that has no results failed."""
        return dict(self._sweep.failures)

    @property
    def table(self) -> xr.Dataset:
        """Each measure by model × task × word_set × seed. NaN marks what was not run or is undefined."""
        return self._sweep.labelled()

    def _figures(self) -> Mapping[str, Callable[[], Chart]]:
        return sweep_figures(self._sweep)

    def results(self, model: str) -> Results:
        """The results of one `model`. Its tasks are named `<task>+<word set>+<seed>`."""
        runs = self._sweep.runs
        if model not in runs:
            raise InputError(f"The sweep has no results for {model!r}. {did_you_mean(model, runs)}")
        return Results(runs[model].folder.path, runs[model].studies.outside)

    def write_held_report(self) -> list[str]:
        sweep, charts, notices = self._sweep, {name: finished(draw()) for name, draw in self._figures().items()}, []
        with Images(SweepFolder(self.path).record().figure_formats if charts else ()) as images:
            for name, chart in charts.items():
                images.add(name, chart["spec"])
            losing = [run.folder for run in sweep.runs.values() if run.folder.would_lose_results(run.summary)]
            if losing:
                notices.append(_set_aside(SweepFolder(self.path)))
                notices += map(_set_aside, losing)
            for run in sweep.runs.values():
                notices += run.folder.outputs().write({"summary.json": json_text(run.summary)})
            files: dict[str, str | bytes] = {
                "table.csv": csv_text(sweep.rows),
                "table.nc": bytes(netcdf_bytes(self.table)),
                **Report(sweep, charts).files(),
            }
            return notices + _write(SweepFolder(self.path).outputs(), files, images)


def _set_aside(folder: RunFolder | SweepFolder) -> str:
    earlier = folder.outputs().set_aside(folder.record_path, leave=("prompts/",))
    return f"The folder had claims or numbers that are now left out, such as a study's. They are kept in {earlier}."


def _write(outputs: Outputs, files: dict[str, str | bytes], images: Images) -> list[str]:
    notices = outputs.write(files)  # Before the images, which take a while.
    drawn, problem = images.finish()
    notices += outputs.write({f"figures/{name}": content for name, content in drawn.items()}) if drawn else []
    return [*notices, problem] if problem else notices


def _halves_of(name: str) -> tuple[str, ...]:
    number, _, rest = name.partition("_")
    return (number, rest) if number.removeprefix("fig").isdigit() else ()
