"""The tables that the report, the terminal and a notebook all show, as plain text."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from icgeom.analysis import Claim
from icgeom.analysis.differences import pair_tasks, settings
from icgeom.analysis.sweep import SweepAnalysis
from icgeom.arrays import plain
from icgeom.claims import number
from icgeom.report.rulings import Ruling, counted, shown, verdict_words
from icgeom.views import plane_label

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*-"}  # Or they could be an option of the row before, or join into a dash.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$"}
    | {"\n": " ", "/": r"/\allowbreak{}", "×": r"$\times$"}
)
# What runs are compared by. A fit is not: it is one layer's picture, and jumps when two components change places.
_COMPARED = {"accuracy": "accuracy", "share_gain": "gain"}


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]


def task_table(sweep: SweepAnalysis) -> Table:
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


def claim_table(sweep: SweepAnalysis, rulings: Sequence[Ruling]) -> Table:
    """Claims × models. A cell counts its verdicts over word sets and seeds."""
    rows = []
    for ruling in rulings:
        texts, verdicts = shown(ruling.claims), [verdict_words(ruling.in_model(model)) for model in sweep.runs]
        rows.append([texts["claim"], *verdicts, texts["numbers"]])
    return Table(["claim", *(["verdict"] if sweep.single else sweep.runs), "numbers"], rows)


def settings_table(sweep: SweepAnalysis) -> Table:
    """What differs between the runs."""
    by_setting: dict[str, dict[str, Any]] = {}
    for model, run in sweep.runs.items():
        own = run.manifest.model.model_dump(include={"revision", "dtype", "backend"})
        cells = {cell.task: cell for cell in sweep.cells if cell.model == model}
        own = {"model": run.manifest.model.name, **own, "tasks": ", ".join(sorted(cells))}
        own |= {f"{task}.{key}": value for task, cell in cells.items() for key, value in settings(cell).items()}
        for name, value in own.items():
            by_setting.setdefault(name, {})[model] = value if isinstance(value, str) and value.strip() else repr(value)
    differing = {name: values for name, values in by_setting.items() if len(set(values.values())) > 1}
    rows = [[name, *(values.get(model, "") for model in sweep.runs)] for name, values in differing.items()]
    return Table(["setting", *sweep.runs], rows)


def paired_table(sweep: SweepAnalysis) -> Table:
    """Each run less the first."""
    rows, runs = [], list(sweep.runs.items())
    for model, run in runs[1:]:
        for each in pair_tasks(run.tasks, runs[0][1].tasks).differences:
            if each.measure not in _COMPARED:
                continue
            numbers = (number(each.value), number(each.other), str(each.difference))
            rows.append([model, each.task, _COMPARED[each.measure], *numbers])
    return Table(["run", "task", "measure", "in this run", "in the first", "difference"], rows)


def audit_table(rulings: Sequence[Ruling]) -> Table | None:
    """Claims × dull models."""
    names = list(dict.fromkeys(name for ruling in rulings for claim in ruling.claims for name in claim.audit or ()))
    rows = []
    for ruling in rulings:
        own, audits = [claim.verdict for claim in ruling.claims], [claim.audit or {} for claim in ruling.claims]
        cells = [counted(own), *(counted([audit[name] for audit in audits if name in audit]) for name in names)]
        rows.append([ruling.claims[0].text, *(cell.replace("inconclusive", "open") or "not put" for cell in cells)])
    return Table(["claim", "real model", *names], rows) if names else None


def _effect_columns(claim: Claim) -> dict[str, str | float | None]:
    """The number that decided the verdict. They are empty if none did."""
    return {
        "effect_measure": claim.deciding.measure if claim.deciding else None,
        "effect": claim.effect.value,
        "effect_low": claim.effect.low,
        "effect_high": claim.effect.high,
        "effect_bar": claim.deciding.bar if claim.deciding else None,
    }


def claim_rows(sweep: SweepAnalysis) -> list[dict[str, Any]]:
    return [
        ({} if sweep.single else cell.place)
        | {"id": claim.id, "claim": claim.text, "verdict": claim.verdict}
        | _effect_columns(claim)
        | {"measure": claim.measure}
        | claim.value._asdict()
        | {"control_name": claim.control_label, "control": claim.control, "rule": claim.rule, "reason": claim.reason}
        | {"samples": claim.n_samples, "samples_needed": claim.samples_needed, "p_value": claim.p_value}
        | {"note": claim.note}
        | ({} if claim.audit is None else {"earned_by": " ".join(claim.earned_by or ()) if claim.audit else "not put"})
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


def claim_blocks(sweep: SweepAnalysis, rulings: Sequence[Ruling]) -> list[tuple[str, list[list[str]]]]:
    """Each claim over a line for each model, with its numbers and its verdict."""
    blocks = []
    for ruling in rulings:
        by_model = {model: shown(claims) for model in sweep.runs if (claims := ruling.in_model(model))}
        rows = [
            [("" if sweep.single else f"{model}. ") + texts["numbers"], texts["verdict"]]
            for model, texts in by_model.items()
        ]
        blocks.append((ruling.claims[0].text, rows))
    return blocks


def latex_text(blocks: Sequence[tuple[str, list[list[str]]]]) -> str:
    """A tabular for each block, since a column or a page can break only between them. It needs no package."""
    lines = [r"\par{\small\setlength{\parskip}{3pt}"]
    for claim, rows in blocks:
        lines.append(r"\noindent\begin{tabular}{@{}p{0.72\linewidth}@{}p{0.28\linewidth}@{}}\hline")
        heading = claim.translate(_LATEX)
        lines.append(rf"\multicolumn{{2}}{{@{{}}p{{\linewidth}}@{{}}}}{{\raggedright {heading}}}\tabularnewline")
        for numbers, verdict in ([cell.translate(_LATEX) for cell in row] for row in rows):
            lines.append(rf"\raggedright\footnotesize {numbers} & \raggedleft\bfseries {verdict}\tabularnewline")
        lines.append(r"\end{tabular}\par")
    return "\n".join([*lines, "}", ""])
