"""Confidence intervals over independent samples: prompts or draws, never tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom.arrays import as_float
from icgeom.errors import InputError
from icgeom.geometry.points import PerBatch, as_samples, per_batch


@dataclass(frozen=True)
class Interval:
    """An estimate and the ends of its confidence interval.

    Attributes:
        estimate: A float, or an array [...].
        low: The lower end, in the same shape.
        high: The upper end.
    """

    estimate: PerBatch
    low: PerBatch
    high: PerBatch


def mean_interval(values: Float[Any, " sample *batch"], *, confidence: float = 0.95) -> Interval:
    """The mean over axis 0 with Student's interval: mean ± t · s / √n.

    Args:
        values: [sample, ...], one for each prompt or draw.
        confidence: The interval's level, between 0 and 1.

    Returns:
        The mean and its ends, each [...].

    Raises:
        ValueError: If there are fewer than two samples, a value is not finite, or `confidence` is out of range.

    >>> interval = mean_interval([0.2, 0.3, 0.4])
    >>> round(interval.low, 2), round(interval.high, 2)
    (0.05, 0.55)
    """
    samples = as_samples(values, "values", least=2)
    n = len(samples)
    mean = samples.mean(axis=0)
    margin = _t_quantile(confidence, n) * samples.std(axis=0, ddof=1) / np.sqrt(n)
    return Interval(per_batch(mean), per_batch(mean - margin), per_batch(mean + margin))


def jackknife_interval(
    estimate: PerBatch,
    leave_one_out: Float[Any, " sample *batch"],
    bounds: tuple[float, float] | None = None,
    *,
    confidence: float = 0.95,
) -> Interval:
    """An interval for a statistic, from its value on all n samples and its values with each left out.

    The margin is t · √((n − 1) / n · Σ (θᵢ − θ̄)²). A fit of pooled samples is biased low, so the margin is
    laid round both the estimate θ and its bias-corrected value θ + (n − 1)(θ − θ̄). The interval therefore
    always holds the estimate. It is cut to `bounds`, such as (0, 1) for a fit.

    Where the fit is still climbing steeply with n, no interval from n samples reaches its limit. Read this
    one as the uncertainty at the present n.

    Args:
        estimate: [...], the statistic of all samples.
        leave_one_out: [sample, ...], the statistic without each.
        bounds: The lowest and highest value that the statistic can take.
        confidence: The interval's level, between 0 and 1.

    Returns:
        The estimate and its ends, each [...].

    Raises:
        ValueError: As `mean_interval` does, or if the shapes differ or the estimate is outside `bounds`.
    """
    left_out = as_samples(leave_one_out, "leave-one-out values", least=2)
    center = as_float(estimate, "estimate")
    if center.shape != left_out.shape[1:] or not np.isfinite(center).all():
        raise InputError(
            f"The estimate must be finite and have the shape of one leave-one-out value, "
            f"{list(left_out.shape[1:])}, but it is {center!r}."
        )
    lowest, highest = bounds or (-np.inf, np.inf)
    if (center < lowest).any() or (center > highest).any():
        raise InputError(f"The estimate lies outside its bounds, {bounds}.")
    n = len(left_out)
    margin = _t_quantile(confidence, n) * np.sqrt((n - 1) * left_out.var(axis=0))
    corrected = center + (n - 1) * (center - left_out.mean(axis=0))
    low = np.maximum(np.minimum(center, corrected) - margin, lowest)
    high = np.minimum(np.maximum(center, corrected) + margin, highest)
    return Interval(per_batch(center), per_batch(low), per_batch(high))


def jackknife(
    statistic: Callable[[np.ndarray], Any],
    samples: Float[Any, "sample ..."],
    bounds: tuple[float, float] | None = None,
    *,
    confidence: float = 0.95,
) -> Interval:
    """A statistic of pooled samples, with its `jackknife_interval`.

    Args:
        statistic: From an array [sample, ...] to a number or an array. It is called n + 1 times.
        samples: [sample, ...], one for each prompt or draw.
        bounds: The lowest and highest value that the statistic can take.
        confidence: The interval's level, between 0 and 1.

    Returns:
        `statistic(samples)` and its ends.

    Raises:
        ValueError: As `jackknife_interval` does.
    """
    array = as_samples(samples, "samples", least=2)
    leave_one_out = [statistic(np.delete(array, index, axis=0)) for index in range(len(array))]
    return jackknife_interval(statistic(array), leave_one_out, bounds, confidence=confidence)


def _t_quantile(confidence: float, n_samples: int) -> float:
    from scipy.special import stdtrit

    if not 0 < confidence < 1:
        raise InputError(f"The confidence must lie between 0 and 1, such as 0.95, not {confidence!r}.")
    return float(stdtrit(n_samples - 1, (1 + confidence) / 2))
