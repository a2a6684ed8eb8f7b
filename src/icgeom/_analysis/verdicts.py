"""How a claim is judged. The bars are the same for every model and task."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from icgeom._analysis.estimates import Estimate

# A shape "appears" above this fit. Random layouts average 0.25 on a 7-ring and 0.10 on the 4×4 grid.
FIT_BAR = 0.5
# The least differences worth the name. Without them, no effect could ever be shown to be absent.
FIT_MARGIN = 0.1
MARGIN = 0.05
SHARE_MARGIN = 0.02
# With fewer samples, even a perfect sign-flip test stays above p = 0.05.
LEAST_SAMPLES = 5


@dataclass(frozen=True)
class Requirement:
    measure: str
    estimate: Estimate
    bar: float

    def __str__(self) -> str:
        return f"{self.measure} > {self.bar:g}"


@dataclass(frozen=True)
class Claim:
    """Holds if every requirement's 95% interval lies above its bar, and fails if one lies below."""

    id: str
    text: str
    figure: str
    measure: str
    value: Estimate
    control_label: str
    control: float
    requirements: tuple[Requirement, ...]
    n_samples: int
    p_value: float | None = None
    obstacle: str | None = None

    @property
    def rule(self) -> str:
        tests = [] if self.p_value is None else ["sign-flip p < 0.05"]
        return "; ".join([*map(str, self.requirements), *tests])

    def _judgement(self) -> tuple[str, str]:
        if self.obstacle:
            return "inconclusive", self.obstacle
        if self.n_samples < LEAST_SAMPLES:
            return (
                "inconclusive",
                f"{self.n_samples} samples cannot reach p < 0.05, which takes {LEAST_SAMPLES}",
            )
        for each in self.requirements:
            if each.estimate.high < each.bar:
                return "fails", f"{each.measure} is {each.estimate}"
        for each in self.requirements:
            if not each.estimate.low > each.bar:
                cause = " (a word is missing from a window)" if np.isnan(each.estimate.low) else ""
                return "inconclusive", f"{each.measure} is {each.estimate}{cause}"
        if self.p_value is not None and self.p_value >= 0.05:
            return "inconclusive", f"the sign-flip test gives p = {self.p_value:.2g}"
        return "holds", ""

    @property
    def verdict(self) -> str:
        return self._judgement()[0]

    @property
    def reason(self) -> str:
        return self._judgement()[1]

    def summary(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "claim": self.text,
            "verdict": self.verdict,
            "reason": self.reason,
            "measure": self.measure,
            "value": self.value.value,
            "interval": self.value.interval,
            "control": {"name": self.control_label, "value": self.control},
            "rule": self.rule,
            "requirements": [
                {
                    "measure": each.measure,
                    "value": each.estimate.value,
                    "interval": each.estimate.interval,
                    "bar": each.bar,
                }
                for each in self.requirements
            ],
            "p_value": self.p_value,
            "samples": self.n_samples,
            "figure": self.figure,
        }
