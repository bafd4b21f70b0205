"""The recent forecasts that a page shows, and the overloads that followed them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.load import forecaster
from experiments.reports import formats
from hgrl_jax.forecasting import correction
from hgrl_jax.load import overload

# Overloaded minutes that are at most this far apart belong to one overload.
MAX_SPACING_MIN = 5
WARNING_PERCENT = round(100 * overload.WARNING_PROBABILITY)
UNKNOWN = -1


class History(NamedTuple):
    """Forecasts in `T` minutes, at `H` horizons, of `G` sectors, as integers or `UNKNOWN`.

    Attributes:
        minutes: `[T]` ascending minutes since 1970.
        observed_aircraft: `[T, G]`.
        observed_load: `[T, G]` in hundredths.
        causes: `[T, G]` with a bit for each of `overload.CAUSES` that holds.
        aircraft: `[T, H, G]` in tenths.
        low: `[T, H, G]` the lower limit of the count's range.
        high: `[T, H, G]` the upper limit.
        load: `[T, H, G]` in hundredths.
        percent: `[T, H, G]` the probability of an overload.
    """

    minutes: np.ndarray
    observed_aircraft: np.ndarray
    observed_load: np.ndarray
    causes: np.ndarray
    aircraft: np.ndarray
    low: np.ndarray
    high: np.ndarray
    load: np.ndarray
    percent: np.ndarray

    def take(self, mask: np.ndarray) -> History:
        """Returns the minutes where the `[T]` `mask` is true."""
        return History._make(values[mask] for values in self)


def quantize_forecasts(forecasts: forecaster.Forecasts, limits: overload.Limits) -> History:
    """Returns `forecasts` of sectors with `limits`, rounded down to cross no threshold."""
    aircraft = forecasts.mean[..., overload.AIRCRAFT]
    flags = overload.flag_causes(forecasts.observed, limits)
    fields = (
        forecasts.observed[..., overload.AIRCRAFT],
        formats.to_hundredths(forecasts.observed[..., overload.LOAD]),
        flags @ 2 ** np.arange(len(overload.CAUSES)),
        10 * aircraft,
        *correction.compute_count_range(aircraft, forecasts.variance[..., overload.AIRCRAFT]),
        formats.to_hundredths(forecasts.mean[..., overload.LOAD]),
        100 * forecasts.probability,
    )
    filled = (np.nan_to_num(values, nan=UNKNOWN) for values in fields)
    return History(forecasts.minutes, *(values.astype(np.int32) for values in filled))


def find_overloads(history: History, horizons_min: Sequence[int]) -> list[dict[str, Any]]:
    """Returns the overloads of `history`, latest first, each with the forecasts that preceded it.

    A forecast counts if it was made before the overload began, for one of its overloaded minutes.
    `percent` is the highest probability of these, or `UNKNOWN` without any. `lead_min` is the time
    from the first warning to the overload, or 0. `forecast_minute` is when that warning, or else
    the highest probability, was given.
    """
    overloads, horizon_index = [], np.arange(len(horizons_min))
    for sector in np.flatnonzero(history.causes.any(axis=0)).tolist():
        indices = np.flatnonzero(history.causes[:, sector])
        spacing_min = np.diff(history.minutes[indices])
        for rows in np.split(indices, np.flatnonzero(spacing_min > MAX_SPACING_MIN) + 1):
            minutes = history.minutes[rows]
            made = minutes[:, None] - np.array(horizons_min)
            index = np.searchsorted(history.minutes, made)
            is_valid = (history.minutes[index] == made) & (made < minutes[0])
            percent = np.where(is_valid, history.percent[index, horizon_index, sector], UNKNOWN)
            warned = made[percent >= WARNING_PERCENT]
            forecast_minute = warned.min() if len(warned) else made.flat[percent.argmax()]
            overloads.append(
                {
                    "sector": sector,
                    "first": int(minutes[0]),
                    "last": int(minutes[-1]),
                    "minute_count": len(rows),
                    "aircraft": int(history.observed_aircraft[rows, sector].max()),
                    "load": history.observed_load[rows, sector].max() / 100,
                    "causes": int(np.bitwise_or.reduce(history.causes[rows, sector])),
                    "percent": int(percent.max()),
                    "lead_min": int(minutes[0] - forecast_minute) if len(warned) else 0,
                    "forecast_minute": int(
                        minutes[0] if percent.max() == UNKNOWN else forecast_minute
                    ),
                }
            )
    return sorted(overloads, key=lambda row: -row["first"])
