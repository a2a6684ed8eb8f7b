"""A dull model's verdict on fixed words, which is that of most sets of random vectors."""

from collections.abc import Sequence

from icgeom.dull import VECTOR_SETS


def majority(verdicts: Sequence[str | None]) -> str:
    """From the verdicts of the sets that were tried. None stands for one to which the claim was not put."""
    for verdict in ("holds", "fails"):
        if verdicts.count(verdict) > VECTOR_SETS / 2:
            return verdict
    return "inconclusive"


def is_settled(verdicts: list[str]) -> bool:
    """Whether the sets that are still to be tried could change nothing."""
    untried = VECTOR_SETS - len(verdicts)
    return majority(verdicts + ["holds"] * untried) == majority(verdicts + ["fails"] * untried)
