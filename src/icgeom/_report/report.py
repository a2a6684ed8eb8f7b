"""Self-contained HTML pages."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from icgeom._report.canvas import FONT, Chart, listed, literal
from icgeom._report.export import PLOTLY_CONFIG
from icgeom._report.layouts import MOST_LABELS, flat, node_colours
from icgeom._report.tables import claim_table, sweep_claim_table, sweep_task_table, task_table
from icgeom.analysis import Measurements
from icgeom.analysis._measurements import EARLIEST
from icgeom.analysis._measures import plane_label
from icgeom.analysis._run import RunResult
from icgeom.analysis._sweep import SweepResult


@cache
def _templates() -> Environment:
    loader = PackageLoader("icgeom._report")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


def page(template: str, charts: Mapping[str, Chart], **values: Any) -> str:
    figures = {name: chart.spec for name, chart in charts.items()}
    shared = {"plotly": get_plotlyjs(), "config": PLOTLY_CONFIG}
    return render(template, charts=charts, figures=figures, **shared, **values)


def summary_html(summary: dict[str, Any]) -> str:
    return render("notebook.html", summary=summary, claims=claim_table(summary), tasks=task_table(summary))


def report_html(run: RunResult, summary: dict[str, Any], charts: Mapping[str, Chart]) -> str:
    return page(
        "report.html",
        charts,
        summary=summary,
        claims=claim_table(summary),
        tasks=task_table(summary),
        manifest=run.manifest,
        paper_numbers=run.paper_numbers,
        findings=run.sentences("findings"),
        explorer={"font": FONT, "views": [view for task in run.tasks.values() for view in _explorable(task)]},
    )


def _sweep_values(sweep: SweepResult) -> dict[str, Any]:
    failures = [f"{model.label}: {model.failure}" for model in sweep.record.models if model.failure]
    warnings = [f"{label}: {text}" for label, each in sweep.summaries.items() for text in each["warnings"]]
    tables = {"claims": sweep_claim_table(sweep), "tasks": sweep_task_table(sweep)}
    return {**tables, "failures": failures, "warnings": warnings}


def sweep_summary_html(sweep: SweepResult) -> str:
    return render("sweep_notebook.html", **_sweep_values(sweep))


def sweep_html(sweep: SweepResult, charts: Mapping[str, Chart]) -> str:
    return page("sweep.html", charts, paper_numbers={}, **_sweep_values(sweep))


def _explorable(task: Measurements) -> list[dict[str, Any]]:
    choices = [(name, task.graph, task.components) for name in task.with_role("task", "example")]
    if task.prior and task.overrides_prior:
        choices.append(("task", task.prior, [1, 2]))
    views = []
    for condition, graph, components in choices:
        view = task.view(condition, slice(None), slice(EARLIEST, None), graph, components)
        what = "the prior" if graph is task.prior else "pooled" if task.pool(condition).over_draws else "one draw"
        views.append(
            {
                "name": f"{task.name}: {what}, {plane_label(components)}",
                "words": [literal(word) for word in task.words(condition)],
                "labelled": graph.n_nodes <= MOST_LABELS,
                "colours": node_colours(graph.n_nodes),
                "edges": graph.edges.tolist(),
                "layers": task.entry.layers,
                "contexts": task.entry.contexts,
                "start": task.layer_index % len(task.entry.layers),
                "points": listed(flat(view.aligned).round(3)),
                "fit": listed(view.fit),
                "control": listed(task.view(task.control_of(condition), slice(None), -1, graph, components).fit),
                "variance": listed(np.sum(view.explained, axis=-1)),
            }
        )
    return views
