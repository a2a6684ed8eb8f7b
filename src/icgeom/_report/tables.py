"""The tables that the report, the terminal and a notebook all show, as plain text."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from icgeom.analysis._estimates import Estimate, number
from icgeom.analysis._measures import plane_label
from icgeom.analysis._sweep import SweepResult


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


def shown(value: float | None, interval: list[float | None] | None = None) -> str:
    return str(Estimate(*(np.nan if part is None else part for part in (value, *(interval or ())))))


def task_table(summary: dict[str, Any]) -> Table:
    header = ["task", "accuracy", "chance", "layer", "plane", "fit", "shuffled fit", "correlation", "p"]
    rows = []
    for name, task in summary["tasks"].items():
        layer = "none" if task["layer"] is None else str(task["layer"])
        rows.append(
            [
                name,
                shown(task["accuracy"]),
                shown(task["chance"]),
                layer,
                plane_label(task["components"]),
                shown(task["procrustes_fit"], task["procrustes_fit_interval"]),
                shown(task["control"]["procrustes_fit"]),
                shown(task["neighbor_distance_correlation"]),
                number(task["p_value"] or np.nan, 4),
            ]
        )
        if prior := task.get("prior"):
            fit = shown(prior["procrustes_fit"], prior["procrustes_fit_interval"])
            control = shown(prior["control"]["procrustes_fit"])
            rows.append([f"{name}: its prior", "", "", layer, "PC1–2", fit, control, "", ""])
    return Table(header, rows)


def claim_table(summary: dict[str, Any]) -> Table:
    rows = [
        [
            claim["claim"],
            claim["verdict"],
            f"{claim['measure']}: {shown(claim['value'], claim['interval'])}",
            f"{claim['control']['name']}: {shown(claim['control']['value'])}",
            claim["rule"] + (f". Here, {claim['reason']}." if claim["reason"] else ""),
            claim["figure"],
        ]
        for claim in summary["claims"]
    ]
    return Table(["claim", "verdict", "measured", "control", "rule", "figure"], rows)


def sweep_claim_table(sweep: SweepResult) -> Table:
    """Claims × models. A cell counts its verdicts over word sets and seeds."""
    verdicts: dict[str, dict[str, Counter[str]]] = {}
    for row in sweep.claim_rows:
        verdicts.setdefault(row["claim"], {}).setdefault(row["model"], Counter())[row["verdict"]] += 1

    def cell(counts: Counter[str]) -> str:
        return ", ".join(f"{verdict} ×{n}" if counts.total() > 1 else verdict for verdict, n in counts.most_common())

    rows = [[claim, *(cell(by.get(model, Counter())) for model in sweep.runs)] for claim, by in verdicts.items()]
    return Table(["claim", *sweep.runs], rows)


def sweep_task_table(sweep: SweepResult) -> Table:
    rows = [
        [
            *(str(row[key]) for key in ("model", "task", "word_set", "seed", "layer")),
            *(shown(row[key]) for key in ("accuracy", "chance")),
            shown(row["procrustes_fit"], [row["procrustes_fit_low"], row["procrustes_fit_high"]]),
            shown(row["control_procrustes_fit"]),
        ]
        for row in sweep.rows
    ]
    return Table(["model", "task", "words", "seed", "layer", "accuracy", "chance", "fit", "shuffled fit"], rows)


def csv_text(rows: list[dict[str, Any]]) -> str:
    """With a BOM, by which spreadsheets know UTF-8, and with no text that they would run as a formula."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    text = io.StringIO()
    csv.writer(text).writerows([*map(list, rows[:1]), *([inert(cell) for cell in row.values()] for row in rows)])
    return "\ufeff" + text.getvalue()
