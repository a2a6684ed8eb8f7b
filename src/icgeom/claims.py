"""Numbers with 95% intervals, and the claims that are judged by them. The rule is the same for every model and task.

Here, unlike in `geometry`, what cannot be known is NaN and not an error.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from icgeom import geometry

# A statistic of all samples, followed by its value with each sample left out. Two of these from
# paired conditions subtract to the replicates of their difference.
Replicates = Float[np.ndarray, " replicate"]
Bounds = tuple[float, float] | None

UNIT_RANGE = (0.0, 1.0)
# The least difference worth the name. Without it, no effect could ever be shown to be absent.
MARGIN = 0.05
# With fewer samples, even a perfect sign-flip test stays above p = 0.05.
LEAST_SAMPLES = 5
# A value that would take more to decide lies within about one standard error of its bar. Its distance from the bar is
# then mostly noise, and so is any count that is worked out from it.
_MOST_TIMES_THE_SAMPLES = 3


def number(value: float, digits: int = 2) -> str:
    """A value as reports print it: rounded, with a real minus sign, and never as "nan" or "-0.00"."""
    if np.isnan(value):
        return "undefined"
    rounded = round(value, digits) + 0.0
    return f"{rounded:.{digits}f}".replace("-", "−")


def mean_replicates(values: Float[np.ndarray, "sample ..."]) -> Float[np.ndarray, "replicate ..."]:
    """The mean of all samples, and then with each left out, for `Estimate.jackknife`."""
    n_samples = len(values)
    total = values.sum(axis=0, keepdims=True)
    without_each = (total - values) / (n_samples - 1) if n_samples > 1 else np.full(total.shape, np.nan)
    return np.concatenate([total / n_samples, without_each])


def range_of_differences(bounds: Bounds) -> Bounds:
    """Where the difference of two values within `bounds` can lie."""
    if bounds is None:
        return None
    width = bounds[1] - bounds[0]
    return -width, width


def _widened_to(value: Any, bounds: Bounds) -> tuple[Any, Any]:
    """Rounding, or noise across halves, can put a value just outside its range. Its interval must still hold it."""
    lowest, highest = bounds or (-np.inf, np.inf)
    return np.fmin(lowest, value), np.fmax(highest, value)


class Estimate(NamedTuple):
    """A value and the two ends of its 95% interval. What cannot be known is NaN.

    Example:
        >>> print(Estimate(0.5, 0.4, 0.6))
        0.50 [0.40, 0.60]
    """

    value: float
    low: float = np.nan
    high: float = np.nan

    def __str__(self) -> str:
        if np.isnan(self.low):
            return number(self.value)
        digits = 3 if max(map(abs, self)) < 0.03 else 2  # A large graph's gain is small.
        value, low, high = (number(part, digits) for part in self)
        return f"{value} [{low}, {high}]"

    @property
    def interval(self) -> list[float]:
        """`[low, high]`."""
        return [self.low, self.high]

    @classmethod
    def of(cls, values: Float[np.ndarray, " sample"], bounds: Bounds = None) -> "Estimate":
        """The mean of those `values` that are known, one for each sample. Its t interval is cut to `bounds`."""
        return cls(*cls.band(values, bounds).tolist())

    @staticmethod
    def band(values: Float[np.ndarray, "sample ..."], bounds: Bounds = None) -> Float[np.ndarray, "3 ..."]:
        """As `of`, for `values` with further axes: the mean, low and high, within `bounds`, ready to be drawn."""
        known = np.isfinite(values)
        count = known.sum(axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = np.sum(values, axis=0, where=known) / count
            variance = np.sum((values - mean) ** 2, axis=0, where=known) / (count - 1)
            margin = stdtrit(count - 1, 0.975) * np.sqrt(variance / count)
        low, high = np.clip([mean - margin, mean + margin], *_widened_to(mean, bounds))
        return np.stack([mean, low, high])

    @classmethod
    def jackknife(cls, replicates: Replicates, bounds: Bounds = None) -> "Estimate":
        """From `replicates`: a statistic of all samples, and then with each left out. It lies within `bounds`."""
        value = float(replicates[0])
        if len(replicates) < 3 or not np.isfinite(replicates).all():
            return cls(value)
        interval = geometry.jackknife_interval(value, replicates[1:], bounds=_widened_to(value, bounds))
        return cls(value, float(interval.low), float(interval.high))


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


class Judgement(NamedTuple):
    """The fields of a `Claim` that follow from its others."""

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
        # Judged here, so that a slip in a claim is its study's failure and never the report's.
        control = self.control.value if isinstance(self.control, Estimate) else self.control
        fields = vars(self)  # The class is frozen.
        fields["value"] = Estimate(*map(float, np.atleast_1d(self.value)))
        fields["control"] = float(control)
        fields["requirements"] = _as_tuple(self.requirements)
        fields["needs"] = _as_tuple(self.needs)
        fields.update(self._judge()._asdict())

    def _judge(self) -> Judgement:
        return _judge_samples(self)

    @property
    def effect(self) -> Estimate:
        """The number that decides the verdict, which is the estimate of `deciding`. NaN if no number does."""
        return self.deciding.estimate if self.deciding else Estimate(np.nan)

    @property
    def rule(self) -> str:
        """The requirements in words."""
        parts = [str(each) for each in self.requirements]
        if self.p_value is not None:
            parts.append("a sign-flip test gives p < 0.05")
        parts += [f"“{each.text}” holds" for each in self.needs]
        return "; ".join(parts)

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
        requirements = [
            {"measure": each.measure, "value": each.estimate.value, "interval": each.estimate.interval, "bar": each.bar}
            for each in self.requirements
        ]
        summary: dict[str, Any] = {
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
            "requirements": requirements,
            "p_value": self.p_value,
            "samples": self.n_samples,
            "samples_needed": self.samples_needed,
            "figure": self.figure,
        }
        if self.audit is not None:
            summary["earned_by"] = self.earned_by
            summary["audit"] = self.audit
        return summary


def _as_tuple(one_or_several: Any) -> tuple[Any, ...]:
    if isinstance(one_or_several, Iterable):
        return tuple(one_or_several)
    return (one_or_several,) if one_or_several else ()


def _judge_samples(claim: Claim) -> Judgement:
    """By the claim's own numbers, and then by the claims that it needs."""
    if claim.obstacle or not claim.requirements:
        return Judgement("inconclusive", claim.obstacle or "it has no requirement")
    judgement = _judge_numbers(claim)
    for needed in claim.needs:
        # A claim that fails by itself keeps its own reason, unless what it needs cannot be judged at all.
        holds_it_back = needed.verdict != "holds" and judgement.verdict != "fails"
        if needed.obstacle or holds_it_back:
            outcome = "fails" if needed.verdict == "fails" else "is not decided"
            reason = f"it needs “{needed.text}”, which {outcome}: {needed.reason}"
            judgement = Judgement(needed.verdict, reason, needed.deciding, needed.samples_needed)
    return judgement


def _judge_numbers(claim: Claim) -> Judgement:
    if claim.n_samples < LEAST_SAMPLES:
        reason = f"a verdict takes at least {LEAST_SAMPLES} samples, and this has {claim.n_samples}"
        return Judgement("inconclusive", f"{reason}: {claim.more_samples}", samples_needed=LEAST_SAMPLES)

    for each in claim.requirements:
        if each.estimate.high < each.bar:
            found = f"{each.measure} is {each.estimate}, below the bar of {each.bar:.2g}"
            reason = f"{each.otherwise}. The {found}" if each.otherwise else f"the {found}"
            return Judgement("fails", reason, each)

    undecided = [each for each in claim.requirements if not each.estimate.low > each.bar]
    if undecided:
        return _what_would_settle(claim, undecided)

    if claim.p_value is not None and np.isnan(claim.p_value):
        return Judgement("inconclusive", "its p-value is undefined")
    if claim.p_value is not None and claim.p_value >= 0.05:
        reason = f"the sign-flip test gives p = {claim.p_value:.2g} on {claim.n_samples} samples"
        return Judgement("inconclusive", f"{reason}: {claim.more_samples}")

    nearest_its_bar = min(claim.requirements, key=lambda each: each.estimate.low - each.bar)
    return Judgement("holds", "", nearest_its_bar)


def _what_would_settle(claim: Claim, undecided: list[Requirement]) -> Judgement:
    for each in undecided:
        if np.isnan(each.estimate.low):
            found = f"the {each.measure} is {each.estimate}, against a bar of {each.bar:.2g}"
            return Judgement("inconclusive", f"{found}, but has no interval, as when words are missing", each)

    def needed(requirement: Requirement) -> float:
        return _samples_to_decide(requirement, claim.n_samples)

    # One requirement that is shown to fail decides the claim, but all must be shown to hold.
    below_their_bars = [each for each in undecided if each.estimate.value < each.bar]
    deciding = min(below_their_bars, key=needed) if below_their_bars else max(undecided, key=needed)

    if np.isinf(needed(deciding)):
        count = None
        outlook = "it may take many more samples to settle"
    else:
        count = _rounded_up(needed(deciding))
        outlook = f"roughly {count:,} samples may settle it"
    found = f"the {deciding.measure} is {deciding.estimate}, too near the bar of {deciding.bar:.2g} to tell"
    reason = f"{found}; {outlook}, and this has {claim.n_samples}: {claim.more_samples}"
    return Judgement("inconclusive", reason, deciding, count)


def _samples_to_decide(requirement: Requirement, n_samples: int) -> float:
    """For the interval to clear the bar, if the value and the samples' spread stay as they are.

    Infinite where the value lies too near the bar for an estimate.
    """
    value, low, high = requirement.estimate
    margin_towards_bar = value - low if value > requirement.bar else high - value
    spread = margin_towards_bar / _margin_per_spread(n_samples)
    counts = np.arange(n_samples + 1, _MOST_TIMES_THE_SAMPLES * n_samples + 1)
    enough = counts[spread * _margin_per_spread(counts) < abs(value - requirement.bar)]
    return enough[0] if len(enough) else np.inf


def _margin_per_spread(n_samples: Any) -> Any:
    """Half the width of a 95% t interval, for a standard deviation of 1."""
    return stdtrit(n_samples - 1, 0.975) / np.sqrt(n_samples)


def _rounded_up(count: float) -> int:
    """To the next of 10, 20, 50, 100, 200 and so on."""
    power = 10 ** int(np.log10(count))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= count)
