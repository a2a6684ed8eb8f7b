"""Which figures a run has. Each is drawn only when asked for."""

from collections.abc import Callable
from functools import partial

from icgeom._analysis import RunResult, TaskResult
from icgeom._analysis.corners import corners
from icgeom._plots import interventions, learning, priors, shapes
from icgeom._plots.canvas import Chart


def catalogue(run: RunResult) -> dict[str, Callable[[], Chart]]:
    """By name: the paper's figures in its order, then the rest by task."""
    charts: dict[str, Callable[[], Chart]] = {}
    for name, task in run.tasks.items():
        for kind, draw in _task_charts(task).items():
            charts[run.figure_name(name, kind)] = partial(draw, run, task)
        for study in run.studies[name]:
            for kind, draw_study, wanted in (
                ("patching", interventions.patching_chart, True),
                ("rotation", interventions.rotation_chart, study.entry.rotated_words),
                ("ablation", interventions.ablation_chart, study.entry.ablation_units),
            ):
                if wanted:
                    charts[run.figure_name(study.name, kind)] = partial(draw_study, run, study)
    if run.families:
        charts["scaling"] = partial(learning.scaling_chart, run)
    numbered = sorted(name for name in charts if paper_number(name))
    return {name: charts[name] for name in (*numbered, *charts)}


def paper_number(name: str) -> int | None:
    prefix = name.partition("_")[0]
    return next((number for number in range(1, 11) if prefix == f"fig{number:02}"), None)


def _task_charts(task: TaskResult) -> dict[str, Callable[[RunResult, TaskResult], Chart]]:
    charts: dict[str, Callable[[RunResult, TaskResult], Chart]]
    if task.overrides_prior:
        charts = {
            "layout": priors.planes_chart,
            "depth": priors.planes_by_layer_chart,
            "orders": priors.orders_chart,
            "eigenspaces": priors.eigenspaces_chart,
        }
    elif task.family == "ring":
        charts = {"layout": shapes.layout_chart, "depth": shapes.depth_chart}
    else:
        charts = {"layout": shapes.layout_chart, "growth": shapes.growth_chart}
    if task.prior:
        charts["no_task"] = priors.no_task_chart
    if len(task.entry.conditions) > 2 and task.prior and not task.overrides_prior:
        charts |= {"orders": priors.orders_chart, "eigenspaces": priors.eigenspaces_chart}
    if corners(task).any():
        charts["visits"] = shapes.visits_chart
    charts |= {
        "accuracy": learning.accuracy_chart,
        "heatmap": shapes.heatmap_chart,
        "rivals": shapes.rivals_chart,
        "transition": learning.transition_chart,
    }
    if task.entry.mechanism:
        charts["mechanism"] = partial(interventions.mechanism_chart, mechanism=task.entry.mechanism)
    return charts
