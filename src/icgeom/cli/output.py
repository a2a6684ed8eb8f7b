"""Results on the terminal."""

import itertools
import sys
import textwrap
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import rich.box
import rich.table
from rich.console import Console

from icgeom.report.outline import outline_of
from icgeom.report.rulings import Ruling, audit_tally, counted, verdict_words
from icgeom.report.tables import Table

if TYPE_CHECKING:
    from icgeom.results import Results, SweepResults

# In characters: a table that goes to a file or a pipe, and the list of verdicts.
_LOG_WIDTH = 160
_LIST_WIDTH = 80
_GAP = "  "


def warn(message: str) -> None:
    print(message, file=sys.stderr)


def print_table(content: Table) -> None:
    table = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in content.header:
        table.add_column(name, overflow="fold")
    for row in content.rows:
        table.add_row(*row)
    # Without markup, a word such as "[bold]" or ":smile:" is shown as it is.
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _LOG_WIDTH)
    console.print(table)


def print_results(results: "Results | SweepResults", said: Collection[str] = ()) -> None:
    """The warnings, and then the verdicts. `said` are the warnings that were printed while the model ran."""
    sweep = results.side_by_side
    outline = outline_of(sweep)
    for warning in itertools.chain.from_iterable(outline.warnings.values()):
        if not warning.endswith(tuple(said)):  # In a sweep, the models' names come first.
            warn(f"warning: {warning}")

    _print_verdicts(outline.rulings)
    audited = audit_tally(outline.claims)
    if audited:
        print(f"\n{audited}")
    if outline.too_few:
        print(f"\n{outline.too_few} of the verdicts have under five samples, which can decide nothing.")
    print(f"\nThe reasons, numbers and figures: {results.path / 'report.html'}")

    for model, failure in sweep.failures.items():
        warn(f"error: {model} failed: {failure}")


def _print_verdicts(rulings: Sequence[Ruling]) -> None:
    """Two columns: the verdict, and the claim with what the audit found."""
    verdicts = [counted([claim.verdict for claim in ruling.claims]) for ruling in rulings]
    width = min(max(map(len, verdicts), default=0), _LIST_WIDTH // 2)
    indent = " " * width + _GAP
    for verdict, ruling in zip(verdicts, rulings, strict=True):
        line = verdict.ljust(width) + _GAP + ruling.claims[0].text
        with_audit = verdict_words(ruling.claims)
        if with_audit != verdict:
            line += f" ({with_audit})"
        print(textwrap.fill(line, _LIST_WIDTH, subsequent_indent=indent, break_on_hyphens=False))


def print_score(summary: dict[str, Any]) -> None:
    """The summary of `icgeom score`, with a row for each entry that has a value."""
    entries: dict[str, Any] = {}
    for name, value in summary.items():
        if name in ("verdict", "verdict_layer", "claims"):
            continue  # These are said in words.
        if isinstance(value, dict):
            entries |= {f"{name}.{key}": part for key, part in value.items()}
        else:
            entries[name] = value
    rows = [[name, _as_text(value)] for name, value in entries.items() if value not in (None, [])]
    print_table(Table(["measure", "value"], rows))


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    return f"{value:.5g}" if isinstance(value, float) else str(value)
