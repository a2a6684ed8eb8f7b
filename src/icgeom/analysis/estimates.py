"""Numbers with 95% intervals. Here, unlike in `geometry`, what cannot be known is NaN and not an error."""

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


def _reaching(bounds: Bounds, value: Any) -> tuple[Any, Any]:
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
        return "{} [{}, {}]".format(*(number(part, digits) for part in self))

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
            middle = np.sum(values, axis=0, where=known) / count
            variance = np.sum((values - middle) ** 2, axis=0, where=known) / (count - 1)
            reach = stdtrit(count - 1, 0.975) * np.sqrt(variance / count)
        return np.stack([middle, *np.clip([middle - reach, middle + reach], *_reaching(bounds, middle))])

    @classmethod
    def jackknife(cls, replicates: Replicates, bounds: Bounds = None) -> "Estimate":
        """From `replicates`: a statistic of all samples, and then with each left out. It lies within `bounds`."""
        if len(replicates) < 3 or not np.isfinite(replicates).all():
            return cls(float(replicates[0]))
        interval = geometry.jackknife_interval(replicates[0], replicates[1:], bounds=_reaching(bounds, replicates[0]))
        return cls(float(replicates[0]), float(interval.low), float(interval.high))


def number(value: float, digits: int = 2) -> str:
    return "undefined" if np.isnan(value) else f"{round(value, digits) + 0.0:.{digits}f}".replace("-", "−")
