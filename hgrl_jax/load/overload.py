"""The one rule of overload: a measure of a sector is above its limit. Needs no JAX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from hgrl_jax import levels, units
from hgrl_jax.forecasting import correction

# The last axis of an array of measures. `append_windows` adds the last two.
MEASURES = ("aircraft", "dynamic_density", "load", "sustained_occupancy", "hourly_entries")
AIRCRAFT, DENSITY, LOAD, SUSTAINED, HOURLY = range(len(MEASURES))
# The measure that each cause limits.
CAUSES = {
    "load": LOAD,
    "peak_occupancy": AIRCRAFT,
    "sustained_occupancy": SUSTAINED,
    "hourly_capacity": HOURLY,
}
HOUR_MIN = 60
# A forecast is an overload warning from this probability.
WARNING_PROBABILITY = 0.5
# The FAA's legacy Monitor Alert Parameter (JO 7210.3Y, 17-8-2), for transits of 3 to 11 minutes.
MONITOR_ALERT_COUNTS = (5, 7, 8, 10, 12, 13, 15, 17, 18)

_MINUTE_S = units.SECONDS_PER_MINUTE


class Limits(NamedTuple):
    """The limits of `G` sectors; each field is `[G]`, with NaN where there is none.

    `load` is the load of an overload. The other fields are the declared values of the same
    names in `data_tools.airspace.volumes.Sector`.
    """

    reference_density: np.ndarray
    peak_occupancy: np.ndarray
    sustained_occupancy: np.ndarray
    sustained_minutes: np.ndarray
    hourly_capacity: np.ndarray
    load: np.ndarray

    @property
    def thresholds(self) -> np.ndarray:
        """`[G, MEASURES]` the value above which each measure is an overload, or NaN."""
        thresholds = np.full((len(self.load), len(MEASURES)), np.nan)
        for cause, measure in CAUSES.items():
            thresholds[:, measure] = np.floor(getattr(self, cause)) + 0.5
        thresholds[:, LOAD] = self.load - levels.LOAD_TOLERANCE
        return thresholds

    @property
    def has_count_limit(self) -> np.ndarray:
        """`[G]` whether a count of the sector is limited."""
        return np.isfinite(np.delete(self.thresholds, LOAD, axis=1)).any(axis=1)

    @property
    def window_min(self) -> int:
        """The number of minutes on which the measures of the latest one depend."""
        return int(np.ceil(np.nanmax(self.sustained_minutes, initial=HOUR_MIN)))

    def take(self, index: np.ndarray | slice) -> Limits:
        """Returns the limits of the sectors at `index`."""
        return Limits._make(field[index] for field in self)


DECLARED = Limits._fields[:-1]


def stack_limits(sectors: Sequence[Any], criteria: Sequence[str] = ("load", "limits")) -> Limits:
    """Returns `build_limits` of `sectors`, which have the attributes `DECLARED`, and `criteria`."""
    values = [[getattr(sector, name) for sector in sectors] for name in DECLARED]
    return build_limits(np.array(values, float), criteria)


def build_limits(declared: np.ndarray, criteria: Sequence[str]) -> Limits:
    """Returns the limits of the `[DECLARED, G]` `declared` values.

    Without `load` in `criteria` the load is unlimited, and without `limits` the counts are.
    """
    values = declared.copy()
    if "limits" not in criteria:
        values[1:] = np.nan
    load = levels.LOAD_CUTS[-1] if "load" in criteria else np.nan
    return Limits._make([*values, np.full(values.shape[1], load)])


def merge_limits(limits: Limits, groups: np.ndarray) -> Limits:
    """Returns the lowest of the `[S]` `limits` among the members of each of `[G, S]` `groups`."""
    group, member = np.nonzero(groups)
    starts = np.searchsorted(group, np.arange(len(groups)))
    return Limits._make(np.fmin.reduceat(field[member], starts) for field in limits)


def sum_windows(time_s: np.ndarray, values: np.ndarray, before_s: int, after_s: int) -> np.ndarray:
    """Sums `[T, G]` `values` from `before_s` before to `after_s` after each of sorted `time_s`."""
    totals = np.cumsum(np.pad(values, ((1, 0), (0, 0))), axis=0)
    starts = np.searchsorted(time_s, time_s - before_s)
    return totals[np.searchsorted(time_s, time_s + after_s, side="right")] - totals[starts]


def count_hourly_entries(time_s: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """Returns `[T, G]` the `entries` in the 60 minutes that end with each minute of `time_s`."""
    return sum_windows(time_s, entries, (HOUR_MIN - 1) * _MINUTE_S, 0)


def compute_sustained_occupancy(
    time_s: np.ndarray, occupancy: np.ndarray, durations_min: np.ndarray
) -> np.ndarray:
    """Returns `[T, G]` the lowest `occupancy` in the `[G]` `durations_min` up to each of `time_s`.

    A minute that is absent or NaN counts as 0. The result is NaN where the duration is.
    """
    sustained, durations_min = np.full(occupancy.shape, np.nan), np.ceil(durations_min)
    for duration_min in np.unique(durations_min[np.isfinite(durations_min)]).tolist():
        columns, size = durations_min == duration_min, int(min(duration_min, len(time_s) + 1))
        counts = np.nan_to_num(occupancy[:, columns])
        lowest = ndimage.minimum_filter1d(counts, size, axis=0, origin=(size - 1) // 2)
        row_counts = sum_windows(time_s, np.ones((len(time_s), 1)), (size - 1) * _MINUTE_S, 0)
        sustained[:, columns] = lowest * (row_counts == size)
    return sustained


def append_windows(
    time_s: np.ndarray, measures: np.ndarray, entries: np.ndarray, limits: Limits
) -> np.ndarray:
    """Returns `[T, G, MEASURES]`: `measures`, and those that span earlier minutes.

    Args:
        time_s: `[T]` sorted minutes.
        measures: `[T, G, 3]` the aircraft, density and load. A NaN minute stays NaN.
        entries: `[T, G]` the entries in each minute, observed or not.
        limits: of the `G` sectors.
    """
    occupancy = measures[..., AIRCRAFT]
    sustained = compute_sustained_occupancy(time_s, occupancy, limits.sustained_minutes)
    hourly = count_hourly_entries(time_s, entries)
    return np.dstack([measures, sustained + 0 * occupancy, hourly + 0 * occupancy])


class WindowBuffer:
    """Applies `append_windows` with `limits` to consecutive chunks of minutes.

    Attributes:
        recent: `time_s`, `measures` and `entries` of the last chunk and the window before it.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.recent: list[np.ndarray] = []

    def append_chunk(
        self, time_s: np.ndarray, measures: np.ndarray, entries: np.ndarray
    ) -> np.ndarray:
        """Returns `append_windows` of the chunk. Earlier minutes from its start on are replaced."""
        chunk = [time_s, measures, entries]
        if self.recent:
            age_s = time_s[0] - self.recent[0]
            mask = (age_s > 0) & (age_s < self._limits.window_min * _MINUTE_S)
            chunk = [np.concatenate([a[mask], b]) for a, b in zip(self.recent, chunk, strict=True)]
        self.recent = chunk
        return append_windows(chunk[0], chunk[1], chunk[2], self._limits)[-len(time_s) :]


def flag_causes(measures: np.ndarray, limits: Limits) -> np.ndarray:
    """Returns `[..., G, CAUSES]` which `limits` the `[..., G, MEASURES]` `measures` exceed."""
    return (measures > limits.thresholds)[..., list(CAUSES.values())]


def flag_overload(measures: np.ndarray, limits: Limits) -> np.ndarray:
    """Returns `[..., G]` whether `[..., G, MEASURES]` `measures` exceed any of `limits`."""
    return flag_causes(measures, limits).any(axis=-1)


def format_causes(flags: np.ndarray) -> np.ndarray:
    """Returns `[...]` the names of the `[..., CAUSES]` `flags`, joined by `+`."""
    names = [
        "+".join(name for bit, name in enumerate(CAUSES) if code >> bit & 1)
        for code in range(2 ** len(CAUSES))
    ]
    return np.array(names)[flags @ 2 ** np.arange(len(CAUSES))]


def compute_probability(
    samples: np.ndarray, mean: np.ndarray, variance: np.ndarray, limits: Limits
) -> np.ndarray:
    """Returns `[..., G]` the probability of `flag_overload`; NaN where the mean load is.

    The calibrated moments give each cause's probability. A cause then holds in that fraction of
    the scenarios, those with the highest measure, and the result is the fraction with any cause.

    Args:
        samples: `[..., S, G, MEASURES]` uncalibrated measures in `S` scenarios.
        mean: `[..., G, MEASURES]` calibrated.
        variance: likewise.
        limits: of the `G` sectors.
    """
    thresholds = limits.thresholds
    used = np.flatnonzero(np.isfinite(thresholds).any(axis=0))
    causes = correction.compute_exceedance(
        mean[..., used], variance[..., used], thresholds[:, used]
    )
    causes, sample_count = np.nan_to_num(causes), samples.shape[-3]
    if len(used) > 1:
        ranks = np.argsort(np.argsort(-samples[..., used], axis=-3, kind="stable"), axis=-3)
        fractions = np.clip(sample_count * causes[..., None, :, :] - ranks, 0, 1)
        causes = fractions.max(axis=-1, keepdims=True).mean(axis=-3)
    return np.where(np.isnan(mean[..., LOAD]), np.nan, causes.sum(axis=-1))


def compute_monitor_alert(transit_min: np.ndarray) -> np.ndarray:
    """Returns the Monitor Alert count for each mean `transit_min`; NaN for NaN."""
    return np.interp(np.floor(transit_min + 0.5), np.arange(3, 12), MONITOR_ALERT_COUNTS)
