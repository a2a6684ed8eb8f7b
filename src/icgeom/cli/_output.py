"""Results on the terminal."""

import itertools
import sys
from typing import TYPE_CHECKING, Any

from rich import box, table
from rich.console import Console

from icgeom._report.outline import outline_of
from icgeom._report.rulings import shown, tally
from icgeom._report.tables import Table, claim_table, task_table

if TYPE_CHECKING:
    from icgeom._results import Results, SweepResults

_LOG_WIDTH = 160


def warn(message: str) -> None:
    print(message, file=sys.stderr)


def print_table(content: Table) -> None:
    # Without markup, a word such as "[bold]" or ":smile:" is shown as it is.
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _LOG_WIDTH)
    printed = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in content.header:
        printed.add_column(name, overflow="fold")
    for row in content.rows:
        printed.add_row(*row)
    console.print(printed)


def print_results(results: "Results | SweepResults") -> None:
    sweep = results._sweep
    outline = outline_of(sweep)
    claims = claim_table(sweep, outline.rulings)
    for row, ruling in zip(claims.rows, outline.rulings, strict=True):
        row[0] += f"\n  {shown(ruling.claims)['rule']}" if sweep.single else ""
    print_table(claims)
    print_table(task_table(sweep))
    for number, (_, sentence) in enumerate(outline.headline, 1):
        print(f"{number}. {sentence}")
    print(f"\nVerdicts: {', '.join(f'{verdict} {count}' for verdict, count in tally(outline.claims).items())}.")
    for warning in itertools.chain(*outline.warnings.values()):
        warn(f"warning: {warning}")
    print(f"All findings and figures: {results.path / 'report.html'}")
    for model, failure in sweep.failures.items():
        warn(f"error: {model} failed: {failure}")
    if sweep.single and results.failures:
        sys.exit(1)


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
