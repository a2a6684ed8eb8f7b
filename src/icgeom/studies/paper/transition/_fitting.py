"""Where accuracy starts to climb faster, and how that point grows with the graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import stats

from icgeom.analysis import Estimate

_RESAMPLES = 400
_LEAST_RISE = 0.1
_LEAST_BINS = 7
_END_OF_CLIMB = 0.9
_LEAST_PROMPTS = 5


@dataclass(frozen=True)
class Transition:
    words: Estimate
    # The fitted line's start, break and end.
    corners: Float[np.ndarray, "2 3"]


@dataclass(frozen=True)
class _Fit:
    knot: float
    weights: Float[np.ndarray, " 3"]
    end: float
    gain: float

    @property
    def steepens(self) -> bool:
        return bool(self.weights[2] > 0 and self.weights[1] + self.weights[2] > 0)


def _two_pieces(x: Float[np.ndarray, " bin"], y: Float[np.ndarray, " bin"]) -> _Fit | None:
    """The best broken line up to the end of the climb, so that the plateau's knee is not taken for it."""
    start, plateau = y[:3].mean(), y[-3:].mean()
    if plateau - start < _LEAST_RISE:
        return None
    below = np.flatnonzero(y < start + _END_OF_CLIMB * (plateau - start))
    x, y = x[: below[-1] + 2], y[: below[-1] + 2]
    if len(x) < _LEAST_BINS:
        return None
    knots = np.linspace(x[1], x[-3], 60)
    designs = np.stack(np.broadcast_arrays(1.0, x, np.maximum(x - knots[:, None], 0)), axis=-1)
    weights = np.linalg.pinv(designs) @ y
    errors = (((designs @ weights[..., None])[..., 0] - y) ** 2).sum(axis=1)
    line_error = ((np.polyval(np.polyfit(x, y, 1), x) - y) ** 2).sum()
    best = errors.argmin()
    bic_gain = len(x) * np.log((line_error + 1e-12) / (errors[best] + 1e-12)) - 2 * np.log(len(x))
    return _Fit(knots[best], weights[best], x[-1], bic_gain)


def find_transition(
    lengths: Float[np.ndarray, " bin"], curves: Float[np.ndarray, "prompt bin"], seed: int
) -> Transition | None:
    """None unless two pieces beat one by BIC, and the second is steeper in 95% of resamples of the prompts."""
    x = np.log(lengths)
    fit = _two_pieces(x, curves.mean(axis=0)) if len(curves) >= _LEAST_PROMPTS else None
    if fit is None or fit.gain <= 0 or not fit.steepens:
        return None
    resamples = np.random.default_rng(seed).integers(len(curves), size=(_RESAMPLES, len(curves)))
    refits = [_two_pieces(x, curves[chosen].mean(axis=0)) for chosen in resamples]
    knots = [refit.knot for refit in refits if refit and refit.steepens]
    if len(knots) < 0.95 * _RESAMPLES:
        return None
    # A t interval on the resampled spread: percentiles are too narrow with so few prompts.
    spread = np.std(knots) * np.sqrt(len(curves) / (len(curves) - 1)) * stats.t.ppf(0.975, len(curves) - 1)
    places = np.array([x[0], fit.knot, fit.end])
    heights = fit.weights @ [np.ones(3), places, np.maximum(places - fit.knot, 0)]
    words = Estimate(*np.exp([fit.knot, fit.knot - spread, fit.knot + spread]).tolist())
    return Transition(words, np.array([np.exp(places), heights]))


def growth_exponent(sizes: Sequence[int], transitions: Sequence[float]) -> Estimate:
    """The slope of log transition on log nodes. It takes three sizes."""
    if len(set(sizes)) < 3:
        return Estimate(np.nan)
    line = stats.linregress(np.log(sizes), np.log(transitions))
    spread = line.stderr * stats.t.ppf(0.975, len(sizes) - 2)
    return Estimate(line.slope, line.slope - spread, line.slope + spread)
