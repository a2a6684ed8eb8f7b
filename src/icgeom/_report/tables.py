"""The tables that the report, the terminal and a notebook all show, as plain text."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from icgeom.analysis._estimates import Estimate, number
from icgeom.analysis._measures import plane_label
from icgeom.analysis._sweep import SweepResult

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*-"}  # Or they could be an option of the row before, or join into a dash.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$"}
    | {"\n": " "}
)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


def shown(value: float | None, interval: list[float | None] | None = None) -> str:
    return str(Estimate(*(np.nan if part is None else part for part in (value, *(interval or ())))))


def task_table(summary: dict[str, Any]) -> Table:
    header = ["task", "accuracy", "chance", "gain", "layer", "plane", "fit", "shuffled fit", "correlation", "p"]
    rows = []
    for name, task in summary["tasks"].items():
        layer = "none" if task["layer"] is None else str(task["layer"])
        rows.append(
            [
                name,
                shown(task["accuracy"]),
                shown(task["chance"]),
                shown(task.get("share_gain"), task.get("share_gain_interval")),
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
            rows.append([f"{name}: its prior", "", "", "", layer, "PC1–2", fit, control, "", ""])
    return Table(header, rows)


def claim_cells(claim: dict[str, Any]) -> dict[str, str]:
    return {
        "claim": claim["claim"],
        "verdict": claim["verdict"],
        "measured": f"{claim['measure']}: {shown(claim['value'], claim['interval'])}",
        "control": f"{claim['control']['name']}: {shown(claim['control']['value'])}",
        "rule": claim["rule"] + (f". Here, {claim['reason']}." if claim["reason"] else ""),
        "figure": claim["figure"],
    }


def claim_table(summary: dict[str, Any]) -> Table:
    header = ["claim", "verdict", "measured", "control"]
    return Table(header, [[cells[key] for key in header] for cells in map(claim_cells, summary["claims"])])


def claim_rows(summary: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {key: claim[key] for key in ("id", "claim", "verdict", "measure", "value")}
        | dict(zip(("low", "high"), claim["interval"], strict=True))
        | {"control_name": claim["control"]["name"], "control": claim["control"]["value"]}
        | {key: claim[key] for key in ("rule", "reason", "samples", "samples_needed", "p_value")}
        for claim in summary["claims"]
    ]


def sweep_claim_table(sweep: SweepResult, claims: list[dict[str, Any]] | None = None) -> Table:
    """Claims (default: all) × models. A cell counts its verdicts over word sets and seeds."""
    verdicts: dict[str, dict[str, Counter[str]]] = {}
    for row in sweep.claim_rows if claims is None else claims:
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
            row["note"] or shown(row.get("share_gain"), [row.get("share_gain_low"), row.get("share_gain_high")]),
            shown(row["procrustes_fit"], [row["procrustes_fit_low"], row["procrustes_fit_high"]]),
            shown(row["control_procrustes_fit"]),
        ]
        for row in sweep.rows
    ]
    return Table(["model", "task", "words", "seed", "layer", "accuracy", "chance", "gain", "fit", "shuffled fit"], rows)


def csv_text(rows: list[dict[str, Any]], header: Sequence[str] = ()) -> str:
    """With a BOM, by which spreadsheets know UTF-8, and with no text that they would run as a formula."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    text = io.StringIO()
    csv.writer(text).writerows(
        [list(rows[0]) if rows else header, *([inert(cell) for cell in row.values()] for row in rows)]
    )
    return "\ufeff" + text.getvalue()


def latex_text(table: Table) -> str:
    """A tabular as wide as the text, which needs no package. The first column gets twice the others' room."""
    part = 1 / (len(table.header) + 1)
    shares = [2 * part] + [part] * (len(table.header) - 1)
    columns = "".join(rf"p{{\dimexpr{share - 5e-4:.3f}\linewidth-2\tabcolsep}}" for share in shares)
    header, *rows = (
        " & ".join(rf"\raggedright {cell.translate(_LATEX)}" for cell in row) + r" \tabularnewline"
        for row in (table.header, *table.rows)
    )
    lines = [rf"\noindent\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}%", ""])
