"""Self-contained HTML pages, and a notebook's display, which is their first screen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from icgeom._report.canvas import FONT, Chart, Spec
from icgeom._report.explorer import explorer_data
from icgeom._report.outline import Outline, Section, run_outline, sweep_outline
from icgeom._report.panels import COLUMNS, figure_rows
from icgeom._report.picture import picture
from icgeom._report.provenance import provenance, short_names, without_paths
from icgeom._report.tables import (
    Table,
    claim_rows,
    claim_table,
    csv_text,
    latex_text,
    sweep_claim_table,
    sweep_task_table,
    task_table,
)
from icgeom._report.terms import Glossary
from icgeom.analysis._run import RunResult
from icgeom.analysis._sweep import SweepResult

_MOST_NAMED = 4


@cache
def _templates() -> Environment:
    loader = PackageLoader("icgeom._report")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


def _in_words(names: Sequence[str]) -> str:
    *first, last = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"] if names[_MOST_NAMED:] else names
    return f"{', '.join(first)} and {last}" if first else last


@dataclass(frozen=True)
class Drawn:
    """A chart with all that can go wrong in it done, so that the fault is its study's and not the report's."""

    title: str
    caption: str
    spec: Spec
    csv: str

    @classmethod
    def of(cls, chart: Chart) -> Self:
        return cls(str(chart.title), str(chart.caption), chart.spec, csv_text(figure_rows(chart.spec), COLUMNS))


class Report:
    """A run's or a sweep's. Without `charts` it serves for a notebook, and draws nothing."""

    def __init__(self, result: RunResult | SweepResult, charts: Mapping[str, Drawn] = {}) -> None:
        self._charts = charts
        self._run = result if isinstance(result, RunResult) else None
        if isinstance(result, RunResult):
            self.outline: Outline = run_outline(result)
            self._runs = {result.manifest.model.name: result}
            self._claims, self._tasks = claim_table(result.summary), task_table(result.summary)
            self._claim_rows = claim_rows(result.summary)
            self._subjects = result.tasks
            labels = []
        else:
            self.outline = sweep_outline(result, list(charts))
            self._runs = result.runs
            self._claims, self._tasks = sweep_claim_table(result), sweep_task_table(result)
            self._claim_rows = result.claim_rows
            variants = {
                name: [task for label in result.runs for task in result.variants(label, name)]
                for name in result.task_names
            }
            self._subjects = {name: tasks[0] for name, tasks in variants.items() if tasks}
            labels = [model.label for model in result.record.models if model.failure]
        self._names = short_names(
            [*labels, *([run.manifest.model.name, run.manifest.config] for run in self._runs.values())]
        )

    def _first_screen(self, glossary: Glossary) -> dict[str, Any]:
        outline, models, shown = self.outline, list(self._runs), None
        for name, task in list(self._subjects.items())[:1]:
            shown = picture(task, name if self._run else f"{name} in {models[0]}, the first run")
        texts = [shown["caption"], *(panel["title"] for panel in shown["panels"])] if shown else []
        tasks = [f"{name} ({task.graph.name}, {task.entry.sampling})" for name, task in self._subjects.items()]
        return {
            "title": f"In-context geometry of {models[0]}" if self._run else "In-context geometry across models",
            "models": _in_words(models) if models else "",
            "tasks": _in_words(tasks) if tasks else "",
            "is_sweep": not self._run,
            "picture": shown,
            "headline": outline.headline,
            "tally": outline.tally,
            "too_few": outline.too_few,
            "failures": outline.failures,
            "warnings": outline.warnings,
            "terms": glossary.new_in([*texts, *(text for _, text in outline.headline)]),
            "claims": self._claims,
            "summary": self._tasks,
        }

    def notebook_html(self) -> str:
        glossary = Glossary(run.studies for run in self._runs.values())
        return _render("notebook.html", **without_paths({"page": self._first_screen(glossary)}, self._names))

    def _section(self, section: Section, figures: Mapping[str, Any], glossary: Glossary) -> dict[str, Any]:
        drawn = [name for name in section.figures if name in figures]
        leading = [claim["figure"] for claim in section.claims[:1] if claim["figure"] in drawn]
        numbered = [name for name in drawn if figures[name]["number"]]
        open_figures = (list(dict.fromkeys(leading + numbered)) or drawn[:1]) if self._run else drawn
        texts = [
            *(text for sentences in section.findings for text in sentences),
            *(cell for claim in section.claims for cell in claim.values()),
            *(figures[name]["caption"] for name in drawn),
        ]
        folded = [name for name in drawn if name not in open_figures]
        return vars(section) | {"figures": open_figures, "folded": folded, "terms": glossary.new_in(texts)}

    def files(self) -> dict[str, str]:
        """The page, the claims' tables, and each figure's own page and numbers, by their paths in the folder."""
        numbers, glossary = (
            self._run.paper_numbers if self._run else {},
            Glossary(r.studies for r in self._runs.values()),
        )
        figures = {
            name: vars(chart) | {"name": name, "number": numbers.get(name)} for name, chart in self._charts.items()
        }
        manifests = {label: run.manifest for label, run in self._runs.items()}
        claims = Table(**without_paths(self._claims, self._names))
        values = {
            "page": self._first_screen(glossary),
            "sections": [self._section(section, figures, glossary) for section in self.outline.sections],
            "figures": figures,
            "explorer": self._run and explorer_data(list(self._run.tasks.values())) | {"font": FONT},
            "again": provenance(manifests, self._names, is_sweep=not self._run),
            "claims_csv": csv_text(self._claim_rows),
            "claims_tex": latex_text(claims),
        }
        whole_labels, values = values["claims_csv"], without_paths(values, self._names)
        plotly = get_plotlyjs()
        # One copy of plotly.js serves the figures' pages, which then open offline at 5 MB in all, not each.
        files = {"report.html": _render("report.html", plotly=plotly, **values), "figures/plotly.min.js": plotly}
        files |= {"claims.csv": str(whole_labels), "claims.tex": values["claims_tex"]}
        for name, figure in values["figures"].items():
            files[f"figures/{name}.html"] = _render("figure.html", figure=figure, page=values["page"])
            files[f"figures/{name}.csv"] = figure["csv"]
        return files
