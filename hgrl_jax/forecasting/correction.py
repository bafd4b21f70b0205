"""Corrects forecasts causally, from how earlier ones turned out. Needs no JAX.

Each column, such as one measure of one sector, has its own online ridge regression. It
predicts the forecast's error from the trailing mean of the observations, and from the
differences of the present and trailing observations from the forecast.
"""

import numpy as np
from scipy import special

from hgrl_jax.forecasting.horizons import MAX_HORIZON_MIN

# The typical ratio of variance to mean of a sector's load.
LOAD_DISPERSION = 0.15
_TRAILING_MIN = 30.0
_MEMORY_MIN = 360.0
# The weight of the prior, in minutes of evidence, for the coefficients and the variance.
_PRIOR_MIN, _VARIANCE_PRIOR_MIN = 120.0, 30.0
_STARTUP_MIN = 20.0
# In standard deviations. Errors have heavier tails than a normal distribution, whose 1.64
# covered 87% on the development sectors.
_RANGE_RADIUS = 1.8
_EPSILON = 1e-9
_LEARNING_STRIDE_MIN = 5


def get_learning_stride_min(horizon_min: int) -> int:
    """Returns the interval between the forecasts from which the correction learns.

    Errors at a long `horizon_min` are correlated, so few are needed. A plan makes only those,
    and still gets the probabilities of a forecast that is made every minute.
    """
    return 1 if horizon_min < _LEARNING_STRIDE_MIN else _LEARNING_STRIDE_MIN


class Corrector:
    """Corrects the forecasts of `G` non-negative quantities at one horizon.

    Args:
        horizon_min: the horizon.
        dispersion: the ratio of variance to mean of traffic that the samples omit; 1 for an
            aircraft count. It broadcasts against `[G]`.
    """

    def __init__(self, horizon_min: int, dispersion: np.ndarray | float = LOAD_DISPERSION) -> None:
        self._horizon_min, self._dispersion = horizon_min, dispersion
        self._stride_min = get_learning_stride_min(horizon_min)
        self._minute: int | None = None
        self._pending: dict[int, tuple[np.ndarray, ...]] = {}

    def correct_forecast(
        self, mean: np.ndarray, variance: np.ndarray, has_arrivals: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the corrected `[G]` moments of a forecast in the latest `observe_minute`.

        They are NaN where that minute is unobserved.

        Args:
            mean: `[G]` the mean of the sampled futures.
            variance: `[G]` their variance.
            has_arrivals: whether the samples include aircraft that are not yet tracked.
        """
        minute, observed = self._minute or 0, self._observed
        trailing = self._trailing[0] / np.maximum(self._trailing[1], _EPSILON)
        if not has_arrivals:
            # Untracked aircraft are assumed to keep the quantity at its trailing mean.
            deficit = np.maximum(trailing - mean, 0)
            mean, variance = mean + deficit, variance + self._dispersion * deficit
        regressors = np.stack([trailing, observed - mean, trailing - mean], axis=-1)
        count, squared_error, predicted_error = self._errors
        # Scaling the penalty by each regressor's mean square makes it free of units.
        penalty = np.einsum("gii->gi", self._gram) / np.maximum(count, 1)[:, None]
        penalty = _PRIOR_MIN * np.sqrt(self._horizon_min) * penalty + _EPSILON
        gram = self._gram + penalty[..., None] * np.eye(3)
        coefficients = np.linalg.solve(gram, self._moments[..., None])[..., 0]
        corrected = np.maximum(mean + np.sum(coefficients * regressors, axis=-1), 0)
        variance = variance + self._dispersion * np.maximum(corrected - mean, 0)
        if has_arrivals and minute % self._stride_min == 0:
            self._pending[minute + self._horizon_min] = regressors, mean, corrected, variance
        ratio = (squared_error + _EPSILON) / (predicted_error + _EPSILON)
        weight = count / (count + _VARIANCE_PRIOR_MIN)
        variance = variance * (1 + weight * (np.minimum(ratio, 9) - 1))
        # Until forecasts have been verified, little is known of the recording's traffic.
        startup = self._horizon_min / MAX_HORIZON_MIN * trailing * np.exp(-count / _STARTUP_MIN)
        return corrected, variance + self._dispersion * startup

    def observe_minute(self, minute: int, observed: np.ndarray) -> None:
        """Scores the forecast of `[G]` `observed`, NaN if unobserved, in the next `minute`."""
        self._observed = observed
        if self._minute is None:
            self._minute, size = minute, len(observed)
            self._trailing, self._errors = np.zeros((2, size)), np.zeros((3, size))
            self._gram, self._moments = np.zeros((size, 3, 3)), np.zeros((size, 3))
        elapsed_min, self._minute = minute - self._minute, minute
        self._trailing *= np.exp(-elapsed_min / _TRAILING_MIN)
        self._trailing += np.where(np.isnan(observed), 0, [observed, np.ones_like(observed)])
        for statistic in (self._gram, self._moments, self._errors):
            statistic *= np.exp(-elapsed_min / _MEMORY_MIN)
        if minute in self._pending:
            regressors, mean, corrected, variance = self._pending[minute]
            mask = np.isfinite(observed + corrected)
            regressors, weight = regressors[mask], self._stride_min
            self._gram[mask] += weight * regressors[:, :, None] * regressors[:, None]
            self._moments[mask] += weight * regressors * (observed - mean)[mask, None]
            self._errors += weight * np.where(
                mask, [mask, (observed - corrected) ** 2, variance], 0
            )
        self._pending = {due: values for due, values in self._pending.items() if due > minute}


def compute_exceedance(
    mean: np.ndarray, variance: np.ndarray, limit: np.ndarray | float
) -> np.ndarray:
    """Returns the probability that a gamma variable of `mean` and `variance` reaches `limit`."""
    mean, variance = np.maximum(mean, _EPSILON), np.maximum(variance, _EPSILON)
    return special.gammaincc(mean**2 / variance, limit * mean / variance)


def compute_count_range(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the inclusive limits of the 90% range of a count of `mean` and `variance`."""
    radius, nearest = _RANGE_RADIUS * np.sqrt(variance), np.round(mean)
    low = np.minimum(np.maximum(np.ceil(mean - radius), 0), nearest)
    return low, np.maximum(np.floor(mean + radius), nearest)
