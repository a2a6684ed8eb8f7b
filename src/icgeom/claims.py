"""How a claim is judged. The bars are the same for every model and task."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from icgeom.analysis.estimates import Estimate
from icgeom.analysis.metrics import MetricOnGraph
from icgeom.hooks import as_list

# The least difference worth the name. Without it, no effect could ever be shown to be absent.
MARGIN = 0.05
# With fewer samples, even a perfect sign-flip test stays above p = 0.05.
LEAST_SAMPLES = 5
# A value that would take more to decide lies within about one standard error of its bar. Its distance from the bar is
# then mostly noise, and so is any count that is worked out from it.
_MOST_TIMES_THE_SAMPLES = 3
_WHICH_WAY = (
    "its metric is lower on the graph's own shape than on a scrambled one, so say which way is better: "
    "give `claim` the argument `higher_is_better`"
)


def _t_margin(n_samples: Any) -> Any:
    return stdtrit(n_samples - 1, 0.975) / np.sqrt(n_samples)


def _rounded_up(count: float) -> int:
    """To the next of 10, 20, 50, 100, 200 and so on."""
    power = 10 ** int(np.log10(count))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= count)


@dataclass(frozen=True)
class Requirement:
    """That an estimate lies above a bar.

    Attributes:
        measure: What was estimated, in words that can follow "the".
        estimate: Its value and 95% interval.
        bar: The least value that counts.
        otherwise: What it means if the estimate lies below the bar, in words, for the claim's `reason`.
    """

    measure: str
    estimate: Estimate
    bar: float
    otherwise: str = ""

    def __str__(self) -> str:
        return f"the {self.measure} exceeds {self.bar:.2g}"

    def _samples_needed(self, n_samples: int) -> float:
        """For the interval to clear the bar, if the value and the samples' spread stay as they are.

        Infinite where the value lies too near the bar for an estimate.
        """
        value, low, high = self.estimate
        counts = np.arange(n_samples + 1, _MOST_TIMES_THE_SAMPLES * n_samples + 1)
        spread = (value - low if value > self.bar else high - value) / _t_margin(n_samples)
        enough = counts[spread * _t_margin(counts) < abs(value - self.bar)]
        return enough[0] if len(enough) else np.inf


class _Judgement(NamedTuple):
    verdict: str
    reason: str
    deciding: Requirement | None = None
    samples_needed: int | None = None


@dataclass(frozen=True)
class Claim:
    """Holds if every requirement's 95% interval lies above its bar, and fails if one lies below.

    Attributes:
        id: Its kind, such as `"shape"`. A run adds the task's name: `"shape.grid"`.
        text: What is claimed, in one sentence.
        figure: The kind of figure that shows it, or `""`. A run turns it into the figure's name.
        measure: What `value` is, in words.
        value: The number that is reported. The one that is judged is `effect`.
        control_label: What `control` is, in words.
        control: The number that stands beside it. Of an `Estimate`, the value is taken.
        requirements: All that must be shown.
        n_samples: How many independent samples had a value. With fewer than five, nothing is decided.
        p_value: If given, it must also lie below 0.05.
        obstacle: Why the claim cannot be judged, if so.
        needs: Other claims, without which this one cannot hold.
        more_samples: How to get more samples, for the `reason` of a claim that has too few.
        note: What a reader must know beside its numbers, in whole sentences, such as the layer of its picture.
        kind: The `id` that its study gave it. A run sets this.
        task: The name of the task that it is about. A run sets this.
        audit: Its verdict in each dull model that it could be put to, or None without an audit. A run sets this.
        verdict: `"holds"`, `"fails"` or `"inconclusive"`. It follows from the rest, as the next three do.
        reason: Why it does not hold and what would settle it, or `""`.
        deciding: The requirement that fails or is open, or else the nearest to its bar. None if no number decides.
        samples_needed: Roughly how many samples may settle an inconclusive claim, where that can be estimated.

    Example:
        >>> gain = Estimate(0.3, 0.2, 0.4)
        >>> Claim("up", "It rises", "", "gain", gain, "before", 0.0, (Requirement("gain", gain, 0.05),), 12).verdict
        'holds'
    """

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
    needs: tuple["Claim", ...] = ()
    more_samples: str = field(default="use more `prompts`, and `draws` if it is set", kw_only=True)
    note: str = field(default="", kw_only=True)
    kind: str = field(default="", kw_only=True)
    task: str = field(default="", kw_only=True)
    audit: dict[str, str] | None = field(default=None, kw_only=True, hash=False)
    verdict: str = field(default="", init=False)
    reason: str = field(default="", init=False)
    deciding: Requirement | None = field(default=None, init=False)
    samples_needed: int | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        # Here, so that a slip is its study's failure and never the report's.
        vars(self).update(
            value=Estimate(*map(float, np.atleast_1d(self.value))),
            control=float(self.control.value if isinstance(self.control, Estimate) else self.control),
            requirements=tuple(as_list(self.requirements)),
            needs=tuple(as_list(self.needs)),
        )
        vars(self).update(self._judgement()._asdict())

    @property
    def effect(self) -> Estimate:
        """The number that decides the verdict, which is the estimate of `deciding`. NaN if no number does."""
        return self.deciding.estimate if self.deciding else Estimate(np.nan)

    @property
    def rule(self) -> str:
        """The requirements in words."""
        tests = [] if self.p_value is None else ["a sign-flip test gives p < 0.05"]
        return "; ".join([*map(str, self.requirements), *tests, *(f"“{each.text}” holds" for each in self.needs)])

    def _judgement(self) -> _Judgement:
        if self.obstacle or not self.requirements:
            return _Judgement("inconclusive", self.obstacle or "it has no requirement")
        own = self._own_judgement()
        for each in self.needs:
            if each.obstacle or (each.verdict != "holds" and own.verdict != "fails"):
                outcome = "fails" if each.verdict == "fails" else "is not decided"
                reason = f"it needs “{each.text}”, which {outcome}: {each.reason}"
                own = _Judgement(each.verdict, reason, each.deciding, each.samples_needed)
        return own

    def _own_judgement(self) -> _Judgement:
        if self.n_samples < LEAST_SAMPLES:
            reason = f"a verdict takes at least {LEAST_SAMPLES} samples, and this has {self.n_samples}"
            return _Judgement("inconclusive", f"{reason}: {self.more_samples}", None, LEAST_SAMPLES)
        for each in self.requirements:
            if each.estimate.high < each.bar:
                found = f"{each.measure} is {each.estimate}, below the bar of {each.bar:.2g}"
                return _Judgement("fails", f"{each.otherwise}. The {found}" if each.otherwise else f"the {found}", each)
        if undecided := [each for each in self.requirements if not each.estimate.low > each.bar]:
            return self._what_would_settle(undecided)
        if self.p_value is not None and np.isnan(self.p_value):
            return _Judgement("inconclusive", "its p-value is undefined")
        if self.p_value is not None and self.p_value >= 0.05:
            reason = f"the sign-flip test gives p = {self.p_value:.2g} on {self.n_samples} samples"
            return _Judgement("inconclusive", f"{reason}: {self.more_samples}")
        return _Judgement("holds", "", min(self.requirements, key=lambda each: each.estimate.low - each.bar))

    def _what_would_settle(self, undecided: list[Requirement]) -> _Judgement:
        """One requirement that is shown to fail decides the claim, but all must be shown to hold."""
        for each in undecided:
            if np.isnan(each.estimate.low):
                found = f"the {each.measure} is {each.estimate}, against a bar of {each.bar:.2g}"
                return _Judgement("inconclusive", f"{found}, but has no interval, as when words are missing", each)
        needed = {each: each._samples_needed(self.n_samples) for each in undecided}
        short = [each for each in undecided if each.estimate.value < each.bar]
        decisive = min(short, key=needed.__getitem__) if short else max(undecided, key=needed.__getitem__)
        found = f"the {decisive.measure} is {decisive.estimate}, too near the bar of {decisive.bar:.2g} to tell"
        if np.isinf(needed[decisive]):
            count = None
            outlook = "it may take many more samples to settle"
        else:
            count = _rounded_up(needed[decisive])
            outlook = f"roughly {count:,} samples may settle it"
        reason = f"{found}; {outlook}, and this has {self.n_samples}: {self.more_samples}"
        return _Judgement("inconclusive", reason, decisive, count)

    @property
    def earned_by(self) -> list[str] | None:
        """The dull models in which it holds too, so none unless it holds itself.

        None without an audit, or if it cannot be put to them.
        """
        if not self.audit:
            return None
        if self.verdict != "holds":
            return []
        return [name for name, verdict in self.audit.items() if verdict == "holds"]

    def summary(self) -> dict[str, Any]:
        """The claim as `summary.json` has it."""
        return {
            "id": self.id,
            "claim": self.text,
            "verdict": self.verdict,
            "reason": self.reason,
            "effect_measure": self.deciding.measure if self.deciding else None,
            "effect": self.effect.value,
            "effect_interval": self.effect.interval,
            "effect_bar": self.deciding.bar if self.deciding else None,
            "measure": self.measure,
            "value": self.value.value,
            "interval": self.value.interval,
            "control": {"name": self.control_label, "value": self.control},
            "note": self.note,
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
            "samples_needed": self.samples_needed,
            "figure": self.figure,
            **({} if self.audit is None else {"earned_by": self.earned_by, "audit": self.audit}),
        }


@dataclass(frozen=True)
class Comparison:
    """A held-out measure beside its control, as `Measurements.compare` gives it.

    Attributes:
        value: The measure of the condition.
        control: The measure of what it is compared with.
        difference: `value` − `control`, paired by sample.
        control_label: What it is compared with, in words.
        n_samples: How many independent samples had a value.
        obstacle: Why no claim can rest on it, if so.
    """

    value: Estimate
    control: Estimate
    difference: Estimate
    control_label: str
    n_samples: int
    obstacle: str | None = None
    _scored_by: MetricOnGraph | None = field(default=None, repr=False, compare=False)

    def claim(
        self,
        id: str,
        text: str,
        measure: str,
        *,
        bar: float = MARGIN,
        figure: str = "",
        otherwise: str = "",
        higher_is_better: bool | None = None,
    ) -> Claim:
        """The `Claim` that the value is better than its control's by more than `bar`.

        `id`, `text`, `measure` and `figure` are its fields, and `otherwise` says what it means if the claim fails.

        `higher_is_better` is known for the metrics of `geometry`. For your own it is taken to be true, unless the
        metric is lower on the graph's own shape than on a scrambled one. The claim is then open until you say.
        """
        if higher_is_better is None:
            higher_is_better = self._scored_by.higher_is_better() if self._scored_by else True
        obstacle = self.obstacle or (_WHICH_WAY if higher_is_better is None else None)
        if higher_is_better:
            rule = Requirement(f"{measure} minus its control's", self.difference, bar, otherwise)
        else:
            fall = Estimate(-self.difference.value, -self.difference.high, -self.difference.low)
            rule = Requirement(f"fall in {measure} from its control's", fall, bar, otherwise)
        shown = (measure, self.value, self.control_label, self.control.value)
        return Claim(id, text, figure, *shown, (rule,), self.n_samples, obstacle=obstacle)
