"""Results on the terminal."""

import itertools
import sys
import textwrap
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from rich import box, table
from rich.console import Console

from icgeom.report.outline import outline_of
from icgeom.report.rulings import audit_tally, counted, verdict_words
from icgeom.report.tables import Table

if TYPE_CHECKING:
    from icgeom.results import Results, SweepResults

_LOG_WIDTH, _LIST_WIDTH = 160, 80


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


def print_results(results: "Results | SweepResults", said: Collection[str] = ()) -> None:
    """`said` are the warnings that were printed while the model ran."""
    sweep, outline = results._sweep, outline_of(results._sweep)
    for warning in itertools.chain(*outline.warnings.values()):
        if not warning.endswith(tuple(said)):
            warn(f"warning: {warning}")
    verdicts = [counted([claim.verdict for claim in ruling.claims]) for ruling in outline.rulings]
    width = min(max(map(len, verdicts), default=0), _LIST_WIDTH // 2) + 2
    for verdict, ruling in zip(verdicts, outline.rulings, strict=True):
        line = f"{verdict:{width - 2}}  {ruling.claims[0].text}"
        line += f" ({words})" if (words := verdict_words(ruling.claims)) != verdict else ""
        print(textwrap.fill(line, _LIST_WIDTH, subsequent_indent=" " * width, break_on_hyphens=False))
    if audited := audit_tally(outline.claims):
        print(f"\n{audited}")
    if outline.too_few:
        print(f"\n{outline.too_few} of the verdicts have under five samples, which can decide nothing.")
    print(f"\nThe reasons, numbers and figures: {results.path / 'report.html'}")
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
