"""A claim with its verdict in every run that made it. This is the one place where verdicts are put into words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from icgeom.analysis import Claim
from icgeom.analysis.sweep import Cell, SweepAnalysis
from icgeom.claims import number
from icgeom.dull import LABELS

VERDICTS = ("holds", "fails", "inconclusive")
_MOST_NAMED = 3


def tally(claims: Sequence[Claim]) -> dict[str, int]:
    return {verdict: sum(claim.verdict == verdict for claim in claims) for verdict in VERDICTS}


def counted(verdicts: Sequence[str]) -> str:
    """Of one claim in one or several runs: "holds", or "holds in 3, fails in 1"."""
    counts = {verdict: verdicts.count(verdict) for verdict in VERDICTS if verdict in verdicts}
    return ", ".join(f"{verdict} in {count}" if verdicts[1:] else verdict for verdict, count in counts.items())


def dull_words(names: Sequence[str]) -> str:
    labels = [LABELS.get(name, f"your dull model {name}") for name in names]
    return f"{labels[0]} and {len(names) - 1} other dull models" if names[2:] else " and ".join(labels)


def verdict_words(claims: Sequence[Claim]) -> str:
    """With what the audit found where it holds: "holds, and so does a bigram counter"."""
    words = counted([claim.verdict for claim in claims])
    audits = [claim.audit for claim in claims if claim.verdict == "holds" and claim.audit is not None]
    if earners := list(dict.fromkeys(name for audit in audits for name in audit if audit[name] == "holds")):
        joint = ", and" if len(audits) == len(claims) else "; where it holds,"
        return f"{words}{joint} so {'do' if earners[1:] else 'does'} {dull_words(earners)}"
    if undecided := list(dict.fromkeys(name for audit in audits for name in audit if audit[name] != "fails")):
        return f"{words}, and no dull model is shown to, though it is open for {dull_words(undecided)}"
    if audits:
        return f"{words}, and {'no dull model does' if any(audits) else 'cannot be put to a dull model'}"
    return words


def audit_tally(claims: Iterable[Claim]) -> str:
    """What the audit made of the claims that hold. A few that fail in every dull model are named: the run adds them."""
    earned, undecided, cleared = [], [], []
    for claim in claims:
        if claim.verdict != "holds" or not claim.audit:
            continue
        if "holds" in claim.audit.values():
            earned.append(claim.text)
        elif "inconclusive" in claim.audit.values():
            undecided.append(claim.text)
        else:
            cleared.append(claim.text)
    audited = len(earned) + len(undecided) + len(cleared)
    if not audited:
        return ""
    words = (
        f"Of the {audited} that hold and were audited, {len(earned)} hold in a dull model too "
        "(a few lines of code, such as a counter of word pairs)."
    )
    if undecided:
        words += f" For {len(undecided)} more, a dull model is not ruled out."
    if cleared:
        # In a comparison, a claim is named only if no run says otherwise.
        named = [f"“{text}”" for text in dict.fromkeys(cleared) if text not in earned + undecided]
        words += f" Every dull model fails the other {len(cleared)}"
        words += f": {'; '.join(named)}." if 0 < len(named) == len(set(cleared)) <= _MOST_NAMED else "."
    return words


def span(values: Iterable[float]) -> str:
    known = [value for value in values if not np.isnan(value)] or [np.nan]
    return " to ".join(dict.fromkeys((number(min(known)), number(max(known)))))


def _deciding(claims: Sequence[Claim]) -> Iterator[str]:
    """A sentence for each measure that decides the claim in some run."""
    rules = [rule for claim in claims if (rule := claim.deciding)]
    for measure in dict.fromkeys(rule.measure for rule in rules):
        own = [rule for rule in rules if rule.measure == measure]
        values = span(rule.estimate.value for rule in own) if claims[1:] else own[0].estimate
        bars = " or ".join(dict.fromkeys(f"{rule.bar:.2g}" for rule in own))
        is_said = [rule.estimate for rule in own] == [claim.value for claim in claims]
        yield f"The bar is {bars}." if is_said else f"The {measure} is {values}, against a bar of {bars}."


def shown(claims: Sequence[Claim]) -> dict[str, Any]:
    """The texts of one claim in one or several runs."""
    first, verdicts = claims[0], {claim.verdict for claim in claims}
    measure = " or the ".join(sorted(dict.fromkeys(claim.measure for claim in claims), key=len))
    control = " or ".join(dict.fromkeys(claim.control_label for claim in claims))
    value = span(claim.value.value for claim in claims) if claims[1:] else first.value
    beside, reason = span(claim.control for claim in claims), "" if claims[1:] else first.reason
    has_value = not all(np.isnan(claim.value.value) for claim in claims)
    measured = f"The {measure} is {value} ({control}: {beside})." if has_value else f"The {measure} has no value here."
    note = [first.note] if first.note and len(claims) == 1 else []
    numbers = " ".join([measured, *_deciding(claims), *note])
    return {
        "claim": first.text,
        "verdict": verdict_words(claims),
        "colour": first.verdict if len(verdicts) == 1 else "mixed",
        "numbers": numbers,
        # A reason names the deciding number itself.
        "beside_reason": " ".join([measured, *note]) if reason else numbers,
        "reason": reason and f"{reason[0].upper()}{reason[1:]}.",
        "rule": first.rule,
        "figure": first.figure,
    }


@dataclass(frozen=True)
class Ruling:
    # The name of the study that made it. The paper's claims have none.
    study: str | None
    made: list[tuple[Cell, Claim]]

    @property
    def claims(self) -> list[Claim]:
        return [claim for _, claim in self.made]

    def in_model(self, model: str) -> list[Claim]:
        return [claim for cell, claim in self.made if cell.model == model]

    @property
    def sentence(self) -> str:
        texts = shown(self.claims)
        first = self.claims[0]
        # A reason names the deciding number, which may be the one that the claim reports.
        reason_has_value = texts["reason"] and first.deciding and str(first.effect) == str(first.value)
        numbers = "" if reason_has_value else texts["beside_reason"]
        return " ".join(filter(None, (f"{texts['claim']}: {texts['verdict']}.", numbers, texts["reason"])))


def rulings_of(sweep: SweepAnalysis) -> list[Ruling]:
    """In a comparison, claims of one id can be about different graphs. Their texts tell them apart."""
    found: dict[tuple[str, str], Ruling] = {}
    for cell in sweep.cells:
        for claim in cell.claims:
            study = cell.run.authors[cell.id_in_run(claim)]
            found.setdefault((claim.id, claim.text), Ruling(study, [])).made.append((cell, claim))
    return list(found.values())


def paper_rulings(sweep: SweepAnalysis) -> dict[str, Ruling]:
    """By the paper's own words. The studies say which of their claims answer them."""
    found: dict[str, Ruling] = {}
    for run in sweep.runs.values():
        cells = [cell for cell in sweep.cells if cell.run is run]
        made = {cell.id_in_run(claim): (cell, claim) for cell in cells for claim in cell.claims}
        for words, ids in run.paper_claims.items():
            found.setdefault(words, Ruling(None, [])).made.extend(made[each] for each in ids if each in made)
    return {words: ruling for words, ruling in found.items() if ruling.made}
