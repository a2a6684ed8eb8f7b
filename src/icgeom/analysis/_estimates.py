"""Numbers with 95% intervals. Here, unlike in `geometry`, what cannot be known is NaN and not an error."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from icgeom import geometry

# A statistic of all samples, followed by its value with each sample left out. Two of these from
# paired conditions subtract to the replicates of their difference.
Replicates = Float[np.ndarray, " replicate"]

UNIT_RANGE = (0.0, 1.0)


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


def number(value: float, digits: int = 2) -> str:
    return "undefined" if np.isnan(value) else f"{round(value, digits) + 0.0:.{digits}f}".replace("-", "−")


def jackknife(replicates: Replicates, bounds: tuple[float, float] | None = None) -> Estimate:
    if len(replicates) < 3 or not np.isfinite(replicates).all():
        return Estimate(float(replicates[0]))
    interval = geometry.jackknife_interval(replicates[0], replicates[1:], bounds=bounds)
    return Estimate(float(replicates[0]), float(interval.low), float(interval.high))


def mean_replicates(values: Float[np.ndarray, "sample ..."]) -> Float[np.ndarray, "replicate ..."]:
    total, count = values.sum(axis=0, keepdims=True), len(values)
    return np.concatenate([total / count, (total - values) / (count - 1) if count > 1 else total * np.nan])


def mean(values: Float[np.ndarray, " sample"], bounds: tuple[float, float] | None = None) -> Estimate:
    return Estimate(*(float(part) for part in band(values, bounds)))


def known_mean(values: Float[np.ndarray, " sample"]) -> Estimate:
    """Over the samples that have a value."""
    known = values[np.isfinite(values)]
    return mean(known) if len(known) else Estimate(np.nan)


def known_band(values: Float[np.ndarray, "sample ..."]) -> Float[np.ndarray, "3 ..."]:
    return np.apply_along_axis(known_mean, 0, values)


def band(
    values: Float[np.ndarray, "sample ..."], bounds: tuple[float, float] | None = None
) -> Float[np.ndarray, "3 ..."]:
    """The mean over samples, and the two ends of its t interval."""
    middle = values.mean(axis=0)
    if len(values) < 2 or not np.isfinite(values).all():
        return np.stack([middle, middle * np.nan, middle * np.nan])
    interval = geometry.mean_interval(values)
    ends = np.stack([interval.low, interval.high])
    return np.stack([middle, *(np.clip(ends, *bounds) if bounds else ends)])
