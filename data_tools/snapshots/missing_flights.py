"""Finds the tracks that end or start in flight, and where their aircraft were while untracked."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from data_tools.readers import times
from data_tools.snapshots import state_table
from data_tools.snapshots.states import MAX_LIFETIME_S, expand_ranges
from data_tools.tracks import flight_ids
from data_tools.tracks.lookback import Columns, take_rows
from hgrl_jax import units

# How long an aircraft is dead-reckoned after its last state, and before its first.
_HORIZON_MINUTES = 20
# A longer gap is no reporting interval.
_MEMORY_MINUTES = 60
# A track that ends below both limits may have landed, and one that starts there may have taken off.
_MAX_AIRPORT_FT, _MAX_AIRPORT_KT = 10_000, 180
_NM_PER_DEG, _MINUTE_S = 60, units.SECONDS_PER_MINUTE


class TrackGaps(NamedTuple):
    """The gaps in the tracks of consecutive minutes.

    Attributes:
        has_appeared: for each aircraft row, whether its track starts or resumes in flight.
        is_sparse: for each aircraft row, whether it resumes a track that consisted of one report,
            over `states.MAX_LIFETIME_S` earlier.
        paths: the `state_table.COORDINATES` of untracked aircraft at whole minutes. `path` numbers
            the track ends and starts, and each one's points are ordered away from it. `minute` is
            the index of the minute in which a point is known, and is negative for earlier chunks.
    """

    has_appeared: np.ndarray
    is_sparse: np.ndarray
    paths: Columns


class GapFinder:
    """Finds gaps in consecutive chunks of a state table whose first minute is `start_s`."""

    def __init__(self, start_s: float) -> None:
        self._start_s = start_s
        # The latest row of each recent aircraft, and whether it is that of an isolated report.
        self._last_rows, self._was_isolated = pd.DataFrame(), np.zeros(0, bool)

    def find_gaps(self, states: pd.DataFrame, minutes_s: np.ndarray) -> TrackGaps:
        """Returns the gaps of `states`, whose distinct minutes are `minutes_s`."""
        names = ["time", "flight", "report_age_s", *state_table.KINEMATICS]
        new_rows = states.loc[states["flight"].notna(), names]
        table = pd.concat([self._last_rows, new_rows], ignore_index=True)
        time_s = times.to_epoch_seconds(table["time"])
        minute = ((time_s - minutes_s[0]) // _MINUTE_S).astype(int)
        age_s = table["report_age_s"].to_numpy(float)
        previous = _find_previous_rows(table["flight"])
        has_previous = previous >= 0
        since_previous = np.where(has_previous, minute - minute[previous], np.inf)
        until_next = np.full(len(table), np.inf)
        until_next[previous[has_previous]] = since_previous[has_previous]

        # A report is isolated if no state of the minute before it exists.
        is_isolated = since_previous > 1
        is_isolated[: len(self._was_isolated)] = self._was_isolated
        is_same_report = (since_previous == 1) & (age_s >= _MINUTE_S)
        for _ in range(MAX_LIFETIME_S // _MINUTE_S):
            is_isolated |= is_same_report & is_isolated[previous]
        interval_s = since_previous * _MINUTE_S + age_s[previous] - age_s
        is_sparse = (interval_s > MAX_LIFETIME_S) & (since_previous <= _MEMORY_MINUTES)
        is_sparse &= (since_previous > 1) & is_isolated[previous]
        remaining_minutes = len(minutes_s) - minute
        is_retained = np.isinf(until_next) & (remaining_minutes <= _MEMORY_MINUTES)
        self._last_rows, self._was_isolated = table[is_retained], is_isolated[is_retained]

        rows = {name: table[name].to_numpy(float) for name in state_table.KINEMATICS}
        is_low = rows["altitude_ft"] < _MAX_AIRPORT_FT
        is_near_airport = is_low & (rows["groundspeed_kt"] < _MAX_AIRPORT_KT)
        is_landing = is_near_airport & (rows["vertical_rate_fpm"] <= 0)
        has_appeared = (since_previous > 1) & (minute >= 0) & ~is_near_airport
        is_new = has_appeared & (since_previous > _HORIZON_MINUTES)
        forward_counts = (np.minimum(until_next, remaining_minutes) - 1) * ~is_landing
        backward_counts = (time_s - self._start_s) // _MINUTE_S * is_new
        counts = np.clip([forward_counts, backward_counts], 0, _HORIZON_MINUTES).astype(int).ravel()
        path, lag = expand_ranges(np.ones_like(counts), counts)
        is_backward, row = np.divmod(path, max(len(table), 1))
        paths = _extrapolate_rows(rows, row, np.where(is_backward, -lag, lag))
        paths |= {"path": path, "minute": minute[row] + np.where(is_backward, 0, lag)}
        # After an isolated report, the reporting interval is unknown.
        is_due = (age_s[row] + lag * _MINUTE_S > MAX_LIFETIME_S) | ~is_isolated[row]
        is_missing = (is_due | (is_backward == 1)) & (paths["altitude_ft"] > 0)
        is_current = minute >= 0
        return TrackGaps(
            has_appeared[is_current], is_sparse[is_current], take_rows(paths, is_missing)
        )


def _find_previous_rows(flight: pd.Series) -> np.ndarray:
    """Returns the index of the previous row of each row's aircraft, or -1."""
    codes, names = pd.factorize(flight)
    # A long gap changes the flight's number.
    aircraft = pd.factorize(flight_ids.strip_flight_number(pd.Series(names)))[0][codes]
    # NumPy sorts narrow integers by radix.
    order = np.argsort(aircraft.astype(np.min_scalar_type(len(names))), kind="stable")
    previous = np.full(len(order), -1)
    previous[order[1:]] = np.where(np.diff(aircraft[order]) == 0, order[:-1], -1)
    return previous


def _extrapolate_rows(rows: Columns, index: np.ndarray, duration_min: np.ndarray) -> Columns:
    """Returns the coordinates of `rows` at `index` after `duration_min`, on a constant track."""
    latitude, longitude, altitude_ft, speed_kt, track_deg, rate_fpm = (
        rows[name][index] for name in state_table.KINEMATICS
    )
    distance_deg = speed_kt * duration_min * _MINUTE_S / units.SECONDS_PER_HOUR / _NM_PER_DEG
    track_rad, latitude_rad = np.radians(track_deg), np.radians(latitude)
    return {
        "latitude": latitude + distance_deg * np.cos(track_rad),
        "longitude": longitude + distance_deg * np.sin(track_rad) / np.cos(latitude_rad),
        "altitude_ft": altitude_ft + rate_fpm * duration_min,
    }
