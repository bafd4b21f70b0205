"""Each aircraft's state and recent history at whole minutes, independent of sectors."""

import numpy as np

from data_tools.airspace import geodesy
from data_tools.tracks import cleaning
from data_tools.tracks.cleaning import Columns
from hgrl_jax import columns, units

_MINUTE_S = units.SECONDS_PER_MINUTE
_MIN_LIFETIME_S, MAX_LIFETIME_S = 30, 180
_UNDERGROUND_FT = -500


def compute_states(reports: Columns, minutes_s: np.ndarray, minute_means: bool = False) -> Columns:
    """Returns the states of `reports` at sorted `minutes_s`, ordered by aircraft, then time.

    The columns are the snapshot table's, with numeric `time_s`, `aircraft` and `callsign`.
    With `minute_means`, `mean_NAME` is the position and motion averaged over the minute's reports.
    """
    history_s = [minutes_s - lag * _MINUTE_S for lag in range(3)]
    states = _extrapolate_reports(reports, np.unique(history_s))
    if (is_landed := _flag_landed(states, reports)).any():
        states = cleaning.take_rows(states, ~is_landed)
    index = np.flatnonzero(np.isin(states["time_s"], minutes_s))
    current = cleaning.take_rows(states, index)
    lag1_index, lag2_index = (_find_lagged_states(states, index, lag) for lag in (1, 2))
    for names, past_index in [
        (columns.CHANGES, np.where(lag2_index >= 0, lag2_index, lag1_index)),
        (columns.RECENT_CHANGES, lag1_index),
    ]:
        turn_deg, *changes = (
            current[name] - _take_or_nan(states[name], past_index)
            for name in ("track_deg", "groundspeed_kt", "altitude_ft")
        )
        current |= zip(names, (geodesy.wrap_deg(turn_deg), *changes), strict=True)
    return current | (_compute_minute_means(reports, current) if minute_means else {})


def _take_or_nan(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.where(index >= 0, values[index], np.nan)


def _extrapolate_reports(reports: Columns, minutes_s: np.ndarray) -> Columns:
    """Extrapolates each report to the `minutes_s` at which it is the latest valid one."""
    interval_s = reports["interval_s"]
    lifetime_s = np.where(
        interval_s <= cleaning.FLIGHT_GAP_S,
        np.clip(2 * interval_s, _MIN_LIFETIME_S, MAX_LIFETIME_S),
        _MIN_LIFETIME_S,
    )
    starts = np.searchsorted(minutes_s, reports["time_s"])
    ends = np.minimum(
        np.searchsorted(minutes_s, reports["until_s"]),
        np.searchsorted(minutes_s, reports["position_s"] + lifetime_s, side="right"),
    )
    report_index, minute_index = expand_ranges(starts, np.maximum(ends - starts, 0))
    latest = cleaning.take_rows(reports, report_index)
    age_s = minutes_s[minute_index] - latest["position_s"]
    latitude, longitude = latest["latitude"], geodesy.wrap_deg(latest["longitude"])
    is_old = age_s > 0
    distance_nm = latest["groundspeed"] * age_s / units.SECONDS_PER_HOUR
    latitude[is_old], longitude[is_old] = geodesy.solve_direct(
        latitude[is_old], longitude[is_old], latest["track"][is_old], distance_nm[is_old]
    )
    previous_s = latest["position_s"] - latest["interval_s"]
    return {
        "time_s": minutes_s[minute_index],
        "aircraft": latest["aircraft"],
        "callsign": latest["callsign"],
        "report": report_index,
        "report_age_s": age_s,
        # The time of the previous report, if the state would have expired without it.
        "dependency_s": np.where(age_s > _MIN_LIFETIME_S, previous_s, np.inf),
        "latitude": latitude,
        "longitude": longitude,
        "altitude_ft": latest["altitude"] + latest["vertical_rate"] * age_s / _MINUTE_S,
        "groundspeed_kt": latest["groundspeed"],
        "track_deg": latest["track"] % 360,
        "vertical_rate_fpm": latest["vertical_rate"],
    }


def _flag_landed(states: Columns, reports: Columns) -> np.ndarray:
    """Flags descents that are extrapolated below ground because no ground report followed."""
    reported_ft = reports["altitude"][states["report"]]
    return states["altitude_ft"] < np.minimum(reported_ft, _UNDERGROUND_FT)


def expand_ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the range index and value of each element of `[starts, starts + counts)`."""
    range_index = np.repeat(np.arange(len(starts)), counts)
    offsets = starts + counts - np.cumsum(counts)
    return range_index, np.arange(len(range_index)) + offsets[range_index]


def _find_lagged_states(states: Columns, index: np.ndarray, lag_minutes: int) -> np.ndarray:
    """Returns the index of the same aircraft's state `lag_minutes` before `index`, or -1."""
    time_s = states["time_s"][index]
    past_index = cleaning.find_earlier_rows(states, index, lag_minutes * _MINUTE_S)
    is_match = states["aircraft"][past_index] == states["aircraft"][index]
    is_match &= states["time_s"][past_index] == time_s - lag_minutes * _MINUTE_S
    # A sliding window could not determine whether an older report was a new position.
    max_age_s = cleaning.WINDOW_S - cleaning.ADMISSION_S
    is_match &= states["dependency_s"][past_index] > time_s - max_age_s
    return np.where(is_match, past_index, -1)


def _compute_minute_means(reports: Columns, states: Columns) -> Columns:
    """Averages `reports` over (t - 60 s, t], defaulting to the state if there are none."""
    keys = reports["aircraft"] + 1j * reports["time_s"]
    start_keys = states["aircraft"] + 1j * (states["time_s"] - _MINUTE_S)
    starts = np.searchsorted(keys, start_keys, side="right")
    counts = states["report"] + 1 - starts
    state_index, report_index = expand_ranges(starts, counts)
    rows = cleaning.take_rows(reports, report_index)

    def compute_mean(values: np.ndarray, default: np.ndarray | float) -> np.ndarray:
        total = np.bincount(state_index, values, len(counts))
        return np.where(counts > 0, total / np.maximum(counts, 1), default)

    east_deg = geodesy.wrap_deg(rows["longitude"] - states["longitude"][state_index])
    turn_deg = geodesy.wrap_deg(rows["track"] - states["track_deg"][state_index])
    return {
        "mean_latitude": compute_mean(rows["latitude"], states["latitude"]),
        "mean_longitude": states["longitude"] + compute_mean(east_deg, 0.0),
        "mean_altitude_ft": compute_mean(rows["altitude"], states["altitude_ft"]),
        "mean_groundspeed_kt": compute_mean(rows["groundspeed"], states["groundspeed_kt"]),
        "mean_track_deg": states["track_deg"] + compute_mean(turn_deg, 0.0),
        "mean_vertical_rate_fpm": compute_mean(rows["vertical_rate"], states["vertical_rate_fpm"]),
    }
