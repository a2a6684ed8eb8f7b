"""A claim with its verdict in every run that made it. This is the one place where verdicts are put into words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from icgeom.analysis import Claim
from icgeom.analysis._estimates import number
from icgeom.analysis._sweep import Cell, SweepResult

VERDICTS = ("holds", "fails", "inconclusive")


def tally(claims: Iterable[Claim]) -> dict[str, int]:
    counts = Counter(claim.verdict for claim in claims)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def verdict_words(claims: Sequence[Claim]) -> str:
    """Of one claim in one or several runs: "holds", or "holds in 3, fails in 1"."""
    counts = {verdict: count for verdict, count in tally(claims).items() if count}
    return ", ".join(f"{verdict} in {count}" if claims[1:] else verdict for verdict, count in counts.items())


def span(values: Iterable[float]) -> str:
    known = [value for value in values if not np.isnan(value)] or [np.nan]
    return " to ".join(dict.fromkeys((number(min(known)), number(max(known)))))


def shown(claims: Sequence[Claim]) -> dict[str, Any]:
    """The texts of one claim in one or several runs."""
    first, verdicts = claims[0], {claim.verdict for claim in claims}
    measure = " or ".join(dict.fromkeys(claim.measure for claim in claims))
    control = " or ".join(dict.fromkeys(claim.control_label for claim in claims))
    return {
        "claim": first.text,
        "verdict": verdict_words(claims),
        "colour": first.verdict if len(verdicts) == 1 else "mixed",
        "measured": f"{measure}: {span(claim.value.value for claim in claims) if claims[1:] else first.value}",
        "control": f"{control}: {span(claim.control for claim in claims)}",
        "rule": first.rule + (f". Here, {first.reason}." if first.reason else ""),
        "figure": first.figure,
    }


@dataclass(frozen=True)
class Ruling:
    study: object
    made: list[tuple[Cell, Claim]]

    @property
    def claims(self) -> list[Claim]:
        return [claim for _, claim in self.made]

    def in_model(self, model: str) -> list[Claim]:
        return [claim for cell, claim in self.made if cell.model == model]

    @property
    def sentence(self) -> str:
        return "{claim}: {verdict} ({measured}; {control}).".format(**shown(self.claims))


def rulings_of(sweep: SweepResult) -> list[Ruling]:
    found: dict[str, Ruling] = {}
    for cell in sweep.cells:
        for claim in cell.claims:
            study = cell.run.authors[cell.measured.name, claim.kind]
            found.setdefault(claim.id, Ruling(study, [])).made.append((cell, claim))
    return list(found.values())
