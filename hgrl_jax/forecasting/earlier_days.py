"""Forecasts quantities from their own past: recent minutes and earlier days. Needs no JAX.

The profile is a weighted mean of the same local clock time on the last `DAY_COUNT` days. A day's
weight is its prior in `local_days`, and falls with its error today. The forecast is
the profile, scaled to today's level, plus a part of the recent departure from it. A regression
then weighs it against the trailing mean, which is the forecast where no earlier day is observed.
"""

import datetime
from collections.abc import Sequence

import numpy as np

from hgrl_jax import units
from hgrl_jax.forecasting import correction, horizons, local_days
from hgrl_jax.forecasting.local_days import DAY_MIN

DAY_COUNT = 28
_HOUR_MIN, _BIN_MIN, _BLOCK_MIN = 60, 15, 180
_BINS_PER_HOUR, _BINS_PER_DAY = _HOUR_MIN // _BIN_MIN, DAY_MIN // _BIN_MIN
# No forecast depends on an older minute, beyond rounding: the regression's window has forecasts
# that read `DAY_COUNT` days, and whose trailing sums read a few more.
MEMORY_MIN = (DAY_COUNT + 4) * DAY_MIN + correction.BLOCK_COUNT * _BLOCK_MIN
_CAPACITY = (DAY_COUNT + 2) * _BINS_PER_DAY
# The time constants of the two trailing means, and of a day's errors.
_SHORT_MIN, _LONG_MIN, _ERROR_MEMORY_MIN = 20.0, 180.0, 240.0
# The weight of each of a bin's two neighbours in the profile, relative to its own.
_NEIGHBOR_WEIGHT = 0.5
# The prior that today's level is the profile's, in aircraft-minutes.
_LEVEL_PRIOR, _LEVEL_MEMORY_MIN = 500.0, 270.0
_DEPARTURE_WEIGHT, _DEPARTURE_MEMORY_MIN = 0.5, 120.0
# The standard deviation of the level, relative to it, after `_DRIFT_MIN` with no earlier day.
_DRIFT, _DRIFT_MIN = 0.3, 120.0
# The part of the level's departure from the profile that remains uncertain after `_DRIFT_MIN`.
_LEVEL_ERROR = 0.6
# The hours of evidence that agreement between earlier days is worth, and the power of an error.
_CONSENSUS_HOURS, _SHARPNESS = 1.0, 2


def _divide_sums(total: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Returns `total / weight`, NaN where `weight` is 0."""
    return total / np.where(weight > 0, weight, np.nan)


def _sum_days(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns `[2, B, C]` the sum of `[D, B, C]` `values` and of their `[D, C]` `weights`."""
    is_observed = np.isfinite(values)
    return np.sum(weights[:, None] * [np.where(is_observed, values, 0), is_observed], axis=1)


def _build_decay_matrix() -> np.ndarray:
    """Returns `[2, 60, 61]` weights of a carried sum and an hour's minutes in each trailing sum."""
    ages_min = np.arange(_HOUR_MIN)[:, None] - np.arange(-1, _HOUR_MIN)
    constants_min = np.array([_SHORT_MIN, _LONG_MIN])[:, None, None]
    return np.exp(-np.abs(ages_min) / constants_min) * (ages_min >= 0)


class ProfileForecaster:
    """Forecasts `C` non-negative quantities, whose observations arrive in consecutive chunks.

    Args:
        horizons_min: `[H]` whole minutes.
        dispersion: `[C]` each quantity's typical ratio of variance to mean; 1 for a count.
        zone: the time zone whose clock the traffic follows.
    """

    def __init__(
        self, horizons_min: Sequence[int], dispersion: np.ndarray, zone: datetime.tzinfo
    ) -> None:
        self._horizons_min, self._dispersion, self._zone = np.array(horizons_min), dispersion, zone
        self._decay = _build_decay_matrix()
        # A ring buffer of the mean of each bin, whose memory is touched only as it fills.
        self._bins = np.zeros((_CAPACITY, len(dispersion)), np.float32)
        self._bin_ids = np.full(_CAPACITY, np.iinfo(np.int64).min)
        self.reset_recent()

    def reset_recent(self) -> None:
        """Discards everything but the earlier days, so that the next minute may be any."""
        column_count = len(self._dispersion)
        self._hour: int | None = None
        self._observed = np.full((_HOUR_MIN, column_count), np.nan)
        # At the end of the previous hour, the two trailing sums of each of `_sum_trailing`.
        self._carry = np.zeros((2, 1, 5, column_count))
        self._corrector = correction.Corrector(
            self._horizons_min.tolist(), column_count, _BLOCK_MIN
        )

    def forecast_minutes(
        self, minutes: np.ndarray, observed: np.ndarray, is_due: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `[D, H, C]` means and variances forecast in the `D` minutes `is_due`.

        Args:
            minutes: `[T]` the next ascending minutes since 1970.
            observed: `[T, C]` their values, NaN if unobserved.
            is_due: `[T]`, true at least at multiples of `correction.LEARNING_STRIDE_MIN`.
        """
        parts = []
        for hour, rows in correction.iter_blocks(minutes, _HOUR_MIN):
            if hour != self._hour:
                self._start_hour(hour)
            offsets_min = minutes[rows] % _HOUR_MIN
            self._observed[offsets_min] = observed[rows]
            self._sums = self._sum_trailing()
            parts.append(self._forecast_hour(offsets_min[is_due[rows]]))
        mean, variance, regressors, has_profile = map(np.concatenate, zip(*parts, strict=True))
        self._corrector.observe_minutes(minutes, observed)
        corrected = self._corrector.correct_forecasts(
            minutes[is_due], mean, variance, regressors, has_profile
        )
        return corrected[0], np.where(has_profile, corrected[1], variance)

    def _start_hour(self, hour: int) -> None:
        """Stores the finished hour, and builds the profile from the start of `hour`."""
        if self._hour is not None:
            ids = self._hour * _BINS_PER_HOUR + np.arange(_BINS_PER_HOUR)
            values = self._observed.reshape(_BINS_PER_HOUR, _BIN_MIN, -1)
            counts = np.isfinite(values).sum(axis=1)
            self._bins[ids % _CAPACITY] = _divide_sums(np.nansum(values, axis=1), counts)
            self._bin_ids[ids % _CAPACITY] = ids
            decay = self._decay[:, -1:, :1, None] ** (hour - self._hour - 1)
            self._carry = decay * self._sums[:, -1:]
        self._hour, self._observed = hour, np.full_like(self._observed, np.nan)
        self._profile = self._build_profile(hour)

    def _get_bins(self, ids: np.ndarray) -> np.ndarray:
        """Returns `[..., C]` the means of the bins `[...]` `ids`, NaN if unobserved."""
        index = ids % _CAPACITY
        values = self._bins[index]
        values[self._bin_ids[index] != ids] = np.nan
        return values

    def _build_profile(self, hour: int) -> np.ndarray:
        """Returns `[B, C]` the profile in the bins from one before `hour` to beyond any horizon."""
        first, minute = hour * _BINS_PER_HOUR, hour * _HOUR_MIN
        ages_days = np.arange(1, DAY_COUNT + 1)
        bin_count = (_HOUR_MIN + horizons.MAX_FORECAST_MIN) // _BIN_MIN + 5
        lags = local_days.compute_lags_min(minute, ages_days, self._zone) // _BIN_MIN
        ids = first - lags[:, None] + np.arange(-2, bin_count - 2)
        is_stored = np.any(self._bin_ids[ids % _CAPACITY] == ids, axis=1)
        local = datetime.datetime.fromtimestamp(minute * units.SECONDS_PER_MINUTE, self._zone)
        prior = local_days.weigh_days(local.weekday(), ages_days[is_stored])
        values = self._get_bins(ids[is_stored])
        today = first + np.arange(-local.hour * _BINS_PER_HOUR, 0).reshape(-1, _BINS_PER_HOUR)
        sums = _sum_days(self._score_days(today, lags[is_stored], values, prior), values)
        total, weight = sums[:, 1:-1] + _NEIGHBOR_WEIGHT * (sums[:, :-2] + sums[:, 2:])
        return _divide_sums(total, weight)

    def _compute_errors(self, values: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Returns the squared errors of hourly `values`, relative to what chance alone gives."""
        variance = self._dispersion * (values + expected + self._dispersion) / 6
        return (values - expected) ** 2 / variance

    def _score_days(
        self, ids: np.ndarray, lags: np.ndarray, ahead: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        """Returns `[D, C]` the weights of days, whose `[D]` `prior` falls with their errors.

        Args:
            ids: `[hours, _BINS_PER_HOUR]` the bins of today so far.
            lags: `[D]` the age of each day, in bins.
            ahead: `[D, B, C]` each day's next bins. Until today has evidence, a day's error is
                that against the others there.
            prior: from `local_days.weigh_days`.
        """
        today, earlier = self._get_bins(ids), self._get_bins(ids - lags[:, None, None])
        errors = self._compute_errors(earlier.mean(axis=2), today.mean(axis=1))
        decay = np.exp(-_HOUR_MIN / _ERROR_MEMORY_MIN * np.arange(len(ids)))[::-1]
        total, weight = decay @ np.nan_to_num(errors), decay @ np.isfinite(errors)
        consensus = _divide_sums(*_sum_days(prior[:, None], ahead))
        counts = np.isfinite(ahead).sum(axis=1)
        levels = [
            np.nansum(v, axis=1) / np.maximum(counts, 1) for v in (ahead, consensus + 0 * ahead)
        ]
        error = (total + _CONSENSUS_HOURS * self._compute_errors(*levels)) / (
            weight + _CONSENSUS_HOURS
        )
        return prior[:, None] * (1 + error) ** -_SHARPNESS

    def _interpolate_profile(self, offsets_min: np.ndarray) -> np.ndarray:
        """Returns `[..., C]` the profile at `[...]` `offsets_min` from the start of the hour."""
        index, fraction = np.divmod((offsets_min + (_BIN_MIN + 1) / 2) / _BIN_MIN, 1)
        index, fraction = index.astype(int), fraction[..., None]
        return (1 - fraction) * self._profile[index] + fraction * self._profile[index + 1]

    def _sum_trailing(self) -> np.ndarray:
        """Returns `[2, 60, 5, C]` the short and long trailing sums at each minute of the hour.

        They are of the observations and their count; and, where there is a profile too, of the
        observations, the profile and their count.
        """
        profile = self._interpolate_profile(np.arange(_HOUR_MIN))
        observed, is_observed = np.nan_to_num(self._observed), np.isfinite(self._observed)
        mask = is_observed & np.isfinite(profile)
        terms = [observed, is_observed, observed * mask, np.where(mask, profile, 0), mask]
        values = np.stack(terms, axis=1)
        return (
            np.tensordot(self._decay[..., 1:], values, 1) + self._decay[..., :1, None] * self._carry
        )

    def _forecast_hour(self, offsets_min: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns the arguments of the correction for `[D]` `offsets_min` in the hour."""
        sums = np.moveaxis(self._sums[:, offsets_min, :, None], 2, 1)
        (total, count, matched, expected, matched_count), long_sums = sums
        horizons_min = self._horizons_min[:, None]
        trailing, long_mean = _divide_sums(total, count), _divide_sums(long_sums[0], long_sums[1])
        prior = _LEVEL_PRIOR * self._dispersion
        level = (long_sums[2] + prior) / (long_sums[3] + prior)
        profile = self._interpolate_profile(offsets_min[:, None] + self._horizons_min)
        departure = (matched - level * expected) / (matched_count + 1)
        elapsed = horizons_min / _DRIFT_MIN
        level_error = _LEVEL_ERROR * np.sqrt(np.minimum(elapsed, 1)) * (level - 1) * profile
        level = 1 + (level - 1) * np.exp(-horizons_min / _LEVEL_MEMORY_MIN)
        weight = _DEPARTURE_WEIGHT * np.exp(-horizons_min / _DEPARTURE_MEMORY_MIN)
        mean, has_profile = (
            np.maximum(level * profile + weight * departure, 0),
            np.isfinite(profile),
        )
        regressors = np.stack(
            np.broadcast_arrays(trailing - mean, departure, (level - 1) * profile), axis=-1
        )
        drift = (
            _DRIFT * np.maximum(np.sqrt(elapsed), elapsed**0.75) * np.maximum(trailing, long_mean)
        )
        # The further ahead, the less of the recent departure from the longer mean remains.
        reverted = trailing + (long_mean - trailing) * horizons_min / (3 * _LONG_MIN)
        mean = np.where(has_profile, mean, reverted)
        deviation = np.where(has_profile, level_error, drift)
        return mean, self._dispersion * mean + deviation**2, np.nan_to_num(regressors), has_profile
