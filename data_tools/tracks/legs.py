"""Joins waypoints into legs: chains of great-circle segments that an aircraft can fly.

Waypoints are known in advance and may be far apart, so only the physically impossible is removed.
"""

import numpy as np
import pandas as pd

from data_tools.readers import trajectories
from data_tools.receipt import Receipt
from hgrl_jax import errors, units

# A segment is impossible if it needs more than its duration plus `_TOLERANCE_S` at these rates.
_MAX_SPEED_KT, _MAX_VERTICAL_RATE_FPM, _TOLERANCE_S = 1_200, 10_000, 5
_MAX_REMOVAL_PASSES = 12
# A segment below both limits is on the ground.
_MAX_TAXI_KT, _MAX_TAXI_FT = 30, 10_000
# A segment that is longer than any holding pattern, and too slow for its higher end, joins two
# flights across a stop. At FL350, the minimum is 175 kt.
_MAX_HOLDING_S, _MIN_KT_PER_FT = 1_800, 0.005


def build_segments(waypoints: pd.DataFrame, receipt: Receipt) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the airborne segments of the waypoint table `waypoints`, updating `receipt`.

    Returns:
        The segments, in the order in which each leg is flown: `leg`, `length_nm`, and `time_s`,
        `latitude`, `longitude` and `altitude_ft` with the prefixes `start_` and `end_`.
        The legs: `flight`, which is unique, `callsign` and `aircraft_type`.
    """
    receipt.rows += len(waypoints)
    names = ["time_s", "latitude", "longitude", "altitude_ft"]
    is_complete = np.isfinite(waypoints[names]).all(axis=1) & waypoints["flight"].notna()
    receipt.dropped["waypoints without a flight, time or position"] += int((~is_complete).sum())
    points = waypoints[is_complete]
    is_first = points["follows_gap"] | points["flight"].ne(points["flight"].shift())
    is_first |= points["time_s"].diff() < -trajectories.MAX_JOIN_S
    path = _Path(points, is_first.cumsum().to_numpy())
    index = path.remove_outliers()
    receipt.dropped["waypoints that no aircraft could reach in time"] += len(points) - len(index)
    is_joined = np.diff(path.chain[index]) == 0
    start, end = index[:-1][is_joined], index[1:][is_joined]

    duration_s, length_nm = path.time_s[end] - path.time_s[start], path.measure_nm(start, end)
    speed_kt = length_nm * units.SECONDS_PER_HOUR / np.maximum(duration_s, 1)
    top_ft = np.maximum(path.altitude_ft[start], path.altitude_ft[end])
    is_ground = (speed_kt < _MAX_TAXI_KT) & (top_ft < _MAX_TAXI_FT) & (duration_s > 0)
    is_stop = (duration_s > _MAX_HOLDING_S) & (speed_kt < _MIN_KT_PER_FT * top_ft) & ~is_ground
    is_impossible = path.flag_impossible(start, end)
    receipt.dropped["segments on the ground"] += int(is_ground.sum())
    receipt.dropped["segments too slow or too fast to be flown"] += int(
        np.sum(is_stop | is_impossible)
    )
    is_flown = ~(is_ground | is_stop | is_impossible) & (duration_s > 0)
    if not is_flown.any():
        raise errors.InputError(
            f"The {len(waypoints):,} waypoints form no airborne segment. Each flight needs two "
            "waypoints with different times and positions."
        )
    start, end = start[is_flown], end[is_flown]
    # A flight keeps its name across a short interruption, so that it enters a sector only once.
    gap_s = path.time_s[start[1:]] - path.time_s[end[:-1]]
    flight_code = pd.factorize(points["flight"])[0][start]
    is_new_leg = (np.diff(flight_code) != 0) | (gap_s < 0) | (gap_s > _MAX_HOLDING_S)
    is_new_leg = np.append(True, is_new_leg)
    segments = {"leg": np.cumsum(is_new_leg) - 1, "length_nm": length_nm[is_flown]}
    for name in names:
        column = points[name].to_numpy()
        segments |= {f"start_{name}": column[start], f"end_{name}": column[end]}
    legs = points[["flight", "callsign", "aircraft_type"]].take(end[is_new_leg])
    legs = legs.reset_index(drop=True)
    number = legs.groupby("flight").cumcount() + 1
    # Legs can overlap in time, so they do not take `#`, which numbers the flights of one aircraft.
    legs["flight"] = legs["flight"].mask(number > 1, legs["flight"] + "-" + number.astype("str"))
    receipt.flights += len(legs)
    return pd.DataFrame(segments, copy=False), legs


def to_unit_vectors(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Returns `[3, R]` the directions of `latitude`, `longitude` from the Earth's center."""
    north_rad, east_rad = np.radians(latitude), np.radians(longitude)
    radius = np.cos(north_rad)
    return np.stack([radius * np.cos(east_rad), radius * np.sin(east_rad), np.sin(north_rad)])


class _Path:
    """The waypoints `points`. Successive ones with an equal `chain` number are joined."""

    def __init__(self, points: pd.DataFrame, chain: np.ndarray) -> None:
        self.chain = chain
        self.time_s, self.altitude_ft = (points[n].to_numpy() for n in ("time_s", "altitude_ft"))
        self._vectors = to_unit_vectors(*(points[n].to_numpy() for n in ("latitude", "longitude")))

    def measure_nm(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Returns the great-circle distance between the waypoints at `start` and `end`."""
        offset = self._vectors[:, end] - self._vectors[:, start]
        half_chord = np.minimum(np.linalg.norm(offset, axis=0) / 2, 1)
        return 2 * units.EARTH_RADIUS_NM * np.arcsin(half_chord)

    def flag_impossible(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Flags where no aircraft can fly from the waypoint at `start` to that at `end`."""
        duration_s = self.time_s[end] - self.time_s[start]
        is_too_fast = self._compute_min_duration_s(start, end) > duration_s + _TOLERANCE_S
        return (self.chain[start] == self.chain[end]) & (is_too_fast | (duration_s < 0))

    def remove_outliers(self) -> np.ndarray:
        """Returns the indices of the waypoints that remain.

        Each pass removes the end of every impossible segment that is the larger detour.
        """
        index = np.arange(len(self.chain))
        is_retained = np.ones(len(index), bool)
        for _ in range(_MAX_REMOVAL_PASSES):
            first = np.flatnonzero(self.flag_impossible(index[:-1], index[1:]))
            if not len(first):
                break
            is_second = self._compute_detour_s(index, first + 1) >= self._compute_detour_s(
                index, first
            )
            outliers = index[first + is_second]
            is_retained[outliers] = False
            is_affected = np.isin(self.chain[index], self.chain[outliers])
            index = index[is_affected & is_retained[index]]
        return np.flatnonzero(is_retained)

    def _compute_min_duration_s(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """Returns the seconds from `start` to `end` at the maximum rates; 0 between chains."""
        climb_ft = self.altitude_ft[end] - self.altitude_ft[start]
        vertical_s = np.abs(climb_ft) / _MAX_VERTICAL_RATE_FPM * units.SECONDS_PER_MINUTE
        lateral_s = self.measure_nm(start, end) / _MAX_SPEED_KT * units.SECONDS_PER_HOUR
        return (self.chain[start] == self.chain[end]) * np.maximum(vertical_s, lateral_s)

    def _compute_detour_s(self, index: np.ndarray, position: np.ndarray) -> np.ndarray:
        """Returns the minimum flight time that omitting `index[position]` would save."""
        padded = np.pad(index, 1, "edge")
        before, point, after = padded[position], padded[position + 1], padded[position + 2]
        measure_s = self._compute_min_duration_s
        return measure_s(before, point) + measure_s(point, after) - measure_s(before, after)
