"""The tables that the report, the terminal and a notebook all show, as plain text."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from icgeom._engine.store import plain
from icgeom._report.rulings import Ruling, shown, verdict_words
from icgeom.analysis._estimates import number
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


def task_table(sweep: SweepResult) -> Table:
    rows = []
    for cell in sweep.cells:
        task, numbers = cell.measured, cell.run.numbers[cell.measured.name]
        shares = task.shares(task.judged)
        cells = ({"task": cell.task} if sweep.single else cell.place) | {
            "accuracy": numbers["accuracy"],
            "chance": number(task.chance),
            "gain": shares.obstacle or shares.gain,
            "layer": "none" if task.layer is None else task.layer,
            "plane": plane_label(task.components),
            "fit": numbers["procrustes_fit"],
            "shuffled fit": number(numbers["control"]["procrustes_fit"].value),
            "correlation": number(numbers["neighbor_distance_correlation"].value),
            "p": number(numbers.get("p_value") or np.nan, 4),
        }
        rows.append({name.replace("_", " "): str(value) for name, value in cells.items()})
    return Table(list(rows[0]) if rows else [], [list(row.values()) for row in rows])


def claim_table(sweep: SweepResult, rulings: Sequence[Ruling]) -> Table:
    """Claims × models. A cell counts its verdicts over word sets and seeds."""
    rows = []
    for ruling in rulings:
        texts, verdicts = shown(ruling.claims), [verdict_words(ruling.in_model(model)) for model in sweep.runs]
        rows.append([texts["claim"], *verdicts, texts["measured"], texts["control"]])
    return Table(["claim", *(["verdict"] if sweep.single else sweep.runs), "measured", "control"], rows)


def claim_rows(sweep: SweepResult) -> list[dict[str, Any]]:
    return [
        ({} if sweep.single else cell.place)
        | {"id": claim.id, "claim": claim.text, "verdict": claim.verdict, "measure": claim.measure}
        | claim.value._asdict()
        | {"control_name": claim.control_label, "control": claim.control, "rule": claim.rule, "reason": claim.reason}
        | {"samples": claim.n_samples, "samples_needed": claim.samples_needed, "p_value": claim.p_value}
        for cell in sweep.cells
        for claim in cell.claims
    ]


def csv_text(rows: list[dict[str, Any]], header: Sequence[str] = ()) -> str:
    """With a BOM, by which spreadsheets know UTF-8, and with no text that they would run as a formula."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in (header, *rows) for name in row)))
    writer.writeheader()
    writer.writerows({name: inert(plain(cell)) for name, cell in row.items()} for row in rows)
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
