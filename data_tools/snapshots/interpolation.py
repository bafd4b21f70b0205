"""Builds the state table of trajectories by interpolating along great circles."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from data_tools.airspace import geodesy
from data_tools.readers import times
from data_tools.receipt import Receipt
from data_tools.snapshots import state_table, states
from data_tools.tracks import legs as flight_legs
from data_tools.tracks import windowing
from data_tools.tracks.cleaning import Columns
from hgrl_jax import columns, units

# The columns that the state table of trajectories adds.
INTERPOLATED, AIRCRAFT_TYPE = "interpolated", "aircraft_type"
NOTE = "interpolated between waypoints along great circles, not observed"
_MINUTE_S = units.SECONDS_PER_MINUTE
_CHUNK_MINUTES = 120


def iter_state_tables(
    waypoints: pd.DataFrame, receipt: Receipt, minute_means: bool = False
) -> Iterator[pd.DataFrame]:
    """Yields the state table of the waypoint table `waypoints` in chunks, updating `receipt`.

    Speed and vertical rate are constant along a segment. With `minute_means`, the means are the
    state in the middle of the minute.
    """
    receipt.add_note("Traffic", NOTE)
    segments, legs = flight_legs.build_segments(waypoints, receipt)
    del waypoints
    ends, latest_states = _select_leg_ends(segments, legs), pd.DataFrame()
    for minutes_s in _iter_minutes(segments):
        # The changes of a state refer to the two minutes before it.
        history_s = np.append(minutes_s[0] - _MINUTE_S * np.array([2, 1]), minutes_s)
        is_active = segments["end_time_s"] > history_s[0]
        active = segments[is_active & (segments["start_time_s"] <= minutes_s[-1])]
        rows = _build_rows(active, history_s, minute_means)
        rows = rows[rows["time_s"] >= minutes_s[0]]
        identity = legs.take(rows["leg"]).set_axis(rows.index)
        rows = pd.concat([rows, identity], axis=1)
        rows["time"] = times.to_utc(rows["time_s"].to_numpy())
        table = state_table.assemble_table(rows, minutes_s, np.ones(len(minutes_s), bool), False)
        is_in_chunk = ends["time"].between(*table["time"].iloc[[0, -1]])
        table = state_table.fill_track_ends(table, ends[is_in_chunk], latest_states)
        table, latest_states = state_table.fill_previous(table, latest_states)
        types = identity.drop_duplicates("flight").set_index("flight")[AIRCRAFT_TYPE]
        types = types.reindex(table["flight"]).array
        yield table.assign(**{INTERPOLATED: True, AIRCRAFT_TYPE: types})


def _iter_minutes(segments: pd.DataFrame) -> Iterator[np.ndarray]:
    """Yields chunks of the whole minutes that `segments` span, except gaps of over a day."""
    order = np.argsort(segments["start_time_s"].to_numpy())
    first, last = (
        np.ceil(segments[name].to_numpy()[order] / _MINUTE_S).astype(np.int64)
        for name in ("start_time_s", "end_time_s")
    )
    last = np.maximum.accumulate(last)
    is_gap = first[1:] - last[:-1] > windowing.MAX_GAP_H * units.SECONDS_PER_HOUR // _MINUTE_S
    starts, ends = first[np.append(True, is_gap)], last[np.append(is_gap, True)] + 1
    for start, end in zip(starts, ends, strict=True):
        for minute in range(start, end, _CHUNK_MINUTES):
            yield np.arange(minute, min(minute + _CHUNK_MINUTES, end)) * _MINUTE_S


def _build_rows(segments: pd.DataFrame, minutes_s: np.ndarray, minute_means: bool) -> pd.DataFrame:
    """Returns the states of `segments` at the consecutive `minutes_s`, by `leg`, then `time_s`."""
    first, end = (np.searchsorted(minutes_s, segments[f"{n}_time_s"]) for n in ("start", "end"))
    segment_index, minute_index = states.expand_ranges(first, end - first)
    current = {name: column.to_numpy()[segment_index] for name, column in segments.items()}
    time_s = minutes_s[minute_index]
    rows = _interpolate_segments(current, time_s)
    if minute_means:
        middle_s = np.maximum(time_s - _MINUTE_S / 2, current["start_time_s"])
        means = _interpolate_segments(current, middle_s)
        rows |= {f"mean_{name}": values for name, values in means.items()}
    keys = pd.Index(current["leg"] * (len(minutes_s) + 2) + minute_index)
    lag1_index, lag2_index = (keys.get_indexer(keys - lag) for lag in (1, 2))
    for names, past_index in [
        (columns.CHANGES, np.where(lag2_index >= 0, lag2_index, lag1_index)),
        (columns.RECENT_CHANGES, lag1_index),
    ]:
        turn_deg, *changes = (
            rows[name] - np.append(rows[name], np.nan)[past_index]
            for name in ("track_deg", "groundspeed_kt", "altitude_ft")
        )
        rows |= zip(names, (geodesy.wrap_deg(turn_deg), *changes), strict=True)
    return pd.DataFrame(rows | {"leg": current["leg"], "time_s": time_s, "report_age_s": 0.0})


def _interpolate_segments(segments: Columns, time_s: np.ndarray) -> Columns:
    """Returns `state_table.KINEMATICS` on each of `segments` at its `time_s`."""
    duration_s = segments["end_time_s"] - segments["start_time_s"]
    fraction = (time_s - segments["start_time_s"]) / duration_s
    start, end = (
        flight_legs.to_unit_vectors(segments[f"{n}_latitude"], segments[f"{n}_longitude"])
        for n in ("start", "end")
    )
    normal = end - start * np.sum(start * end, axis=0)
    normal /= np.maximum(np.linalg.norm(normal, axis=0), 1e-12)
    angle = fraction * segments["length_nm"] / units.EARTH_RADIUS_NM
    cosine, sine = np.cos(angle), np.sin(angle)
    (x, y, z), (dx, dy, dz) = start * cosine + normal * sine, normal * cosine - start * sine
    # Both components of the direction are scaled by the cosine of the latitude.
    track_rad = np.arctan2(x * dy - y * dx, dz)
    latitude_rad, longitude_rad = np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)
    climb_ft = segments["end_altitude_ft"] - segments["start_altitude_ft"]
    return {
        "latitude": np.degrees(latitude_rad),
        "longitude": np.degrees(longitude_rad),
        "altitude_ft": segments["start_altitude_ft"] + fraction * climb_ft,
        "groundspeed_kt": segments["length_nm"] / duration_s * units.SECONDS_PER_HOUR,
        "track_deg": np.degrees(track_rad) % 360,
        "vertical_rate_fpm": climb_ft * _MINUTE_S / duration_s,
    }


def _select_leg_ends(segments: pd.DataFrame, legs: pd.DataFrame) -> pd.DataFrame:
    """Returns the first and last waypoint of `legs`, for `state_table.fill_track_ends`."""
    parts = []
    for prefix, rows in (
        ("start", segments.drop_duplicates("leg")),
        ("end", segments.drop_duplicates("leg", keep="last")),
    ):
        time_s = rows[f"{prefix}_time_s"].to_numpy()
        minute_s = np.ceil(time_s / _MINUTE_S).astype(np.int64) * _MINUTE_S
        climb_ft = rows["end_altitude_ft"] - rows["start_altitude_ft"]
        rate_fpm = climb_ft / (rows["end_time_s"] - rows["start_time_s"]) * _MINUTE_S
        part = pd.DataFrame(
            {"time": times.to_utc(minute_s), "flight": legs["flight"]}
            | {"report_age_s": minute_s - time_s, "vertical_rate_fpm": rate_fpm.to_numpy()}
            | {name: rows[f"{prefix}_{name}"].to_numpy() for name in state_table.COORDINATES}
        )
        # A start at a whole minute is a state already.
        parts.append(part[part["report_age_s"] > 0] if prefix == "start" else part)
    return pd.concat(parts, ignore_index=True)
