"""Results on the terminal."""

import itertools
import sys
from typing import TYPE_CHECKING, Any

from rich import box, table
from rich.console import Console

from icgeom._report.outline import Outline, run_outline, sweep_outline
from icgeom._report.tables import Table, claim_cells, claim_table, sweep_claim_table, sweep_task_table, task_table

if TYPE_CHECKING:
    from icgeom._results import Results, SweepResults

_LOG_WIDTH = 160


def warn(message: str) -> None:
    print(message, file=sys.stderr)


def print_table(content: Table) -> None:
    # Without markup, a word such as "[bold]" or ":smile:" is shown as it is.
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _LOG_WIDTH)
    shown = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in content.header:
        shown.add_column(name, overflow="fold")
    for row in content.rows:
        shown.add_row(*row)
    console.print(shown)


def _narrow_claims(summary: dict[str, Any]) -> Table:
    """Each rule goes under its claim, since a fifth column would not fit a terminal."""
    claims = [
        [f"{c['claim']}\n  {c['rule']}", c["verdict"], c["measured"], c["control"]]
        for c in map(claim_cells, summary["claims"])
    ]
    return Table(claim_table(summary).header, claims)


def _print_answer(outline: Outline) -> None:
    """Last, where the eye rests when the command ends."""
    for number, (_, sentence) in enumerate(outline.headline, 1):
        print(f"{number}. {sentence}")
    print(f"\nVerdicts: {', '.join(f'{verdict} {count}' for verdict, count in outline.tally.items())}.")


def print_results(results: "Results") -> None:
    outline, summary = run_outline(results._run), results.summary
    print_table(_narrow_claims(summary))
    print_table(task_table(summary))
    _print_answer(outline)
    for warning in summary["warnings"]:
        warn(f"warning: {warning}")
    print(f"All findings and figures: {results.path / 'report.html'}")
    if results.failures:
        sys.exit(1)


def print_sweep(results: "SweepResults") -> None:
    print_table(sweep_claim_table(results._sweep))
    print_table(sweep_task_table(results._sweep))
    _print_answer(outline := sweep_outline(results._sweep, ()))
    for warning in itertools.chain(*outline.warnings.values()):
        warn(f"warning: {warning}")
    print(f"Report: {results.path / 'report.html'}")
    for model, failure in results.failures.items():
        warn(f"error: {model} failed: {failure}")


def print_score(summary: dict[str, Any]) -> None:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(text, value))
        return f"{value:.5g}" if isinstance(value, float) else str(value)

    rows = []
    for name, value in summary.items():
        parts = {f"{name}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {name: value}
        rows += [[key, text(part)] for key, part in parts.items() if part not in (None, [])]
    print_table(Table(["measure", "value"], rows))
