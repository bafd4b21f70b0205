"""Finds when each flight is inside each sector, by intersecting its track with their boundaries.

A track is the polyline through the reports from which the states were extrapolated, and through
the state table's `track_ends`. So it starts and ends at a report. Each segment belongs to the
minute in which its second report is received, which makes the result causal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from data_tools import parallel
from data_tools.airspace import geodesy, position_index, volumes
from data_tools.readers import times
from data_tools.snapshots import state_table
from data_tools.snapshots.states import expand_ranges
from data_tools.tracks import cleaning
from data_tools.tracks.cleaning import Columns

# A return to a volume within this time of leaving it is not an entry.
REENTRY_TOLERANCE_S = 60
# A level aircraft this close to a multiple of `_LEVEL_STEP_FT` is at that level.
_LEVEL_TOLERANCE_FT, _LEVEL_STEP_FT, _MAX_LEVEL_RATE_FPM = 100, 500, 500
# Times are integer milliseconds, so that adjacent sectors agree on the instant of a crossing.
_MS_PER_S = 1_000
# The sort key of an instant of a flight is its flight code times this, plus its time.
_FLIGHT_STRIDE_MS = 2**40
# A segment that spans less than this in both axes is within the margin of its midpoint.
_MAX_INDEXED_SPAN_DEG, _INDEX_MARGIN_NM = 0.3, 10.0


class Passages(NamedTuple):
    """`E` intervals, each of one flight in one minute, in which the same sectors contain it.

    For any group of sectors, the entries are the rows in which the group intersects `inside`
    and not `recent`. Its time inside is the sum of `duration_s` where it intersects `inside`.

    Attributes:
        minute_index: `[E]` sorted indices into the distinct minutes of the states.
        duration_s: `[E]` the duration. It exceeds 60 s if the reports are further apart.
        inside: `[E, S]` the sectors that contain the flight; at least one.
        recent: `[E, S]` those that contained it in the preceding `REENTRY_TOLERANCE_S`.
        flight: `[E]` the `pd.util.hash_array` of the flight's name.
    """

    minute_index: np.ndarray
    duration_s: np.ndarray
    inside: sparse.csr_array
    recent: sparse.csr_array
    flight: np.ndarray

    def count_entries(self, minute_count: int) -> np.ndarray:
        """Returns `[T, S]` the entries into each sector in each of `minute_count` minutes."""
        row, sector_index = (self.inside > self.recent).nonzero()
        entries = np.zeros((minute_count, self.inside.shape[1]), np.int64)
        np.add.at(entries, (self.minute_index[row], sector_index), 1)
        return entries


class CrossingTracker:
    """Tracks flights through `sectors` over consecutive chunks of one state table."""

    def __init__(self, sectors: Sequence[volumes.Sector]) -> None:
        self._sectors = sectors
        self._last_minute_s = np.inf
        # The latest point of each recent flight, and its intervals within the tolerance of it.
        self._last_points, self._last_intervals = pd.DataFrame(), pd.DataFrame()

    def find_passages(self, states: pd.DataFrame) -> Passages:
        """Returns the passages of `states`, which are whole minutes in time order.

        The history is discarded unless `states` is later than the previous call's.
        """
        minute_index, minutes_s = pd.factorize(times.to_epoch_seconds(states["time"]))
        if not len(states):
            empty = sparse.csr_array((0, len(self._sectors)), dtype=bool)
            return Passages(minute_index, np.zeros(0), empty, empty, np.zeros(0, np.uint64))
        new_points = _extract_points(states, minute_index, minutes_s)
        if minutes_s[0] <= self._last_minute_s:
            self._last_points = new_points[:0]
            no_rows = np.zeros(0, np.int64)
            self._last_intervals = pd.DataFrame(
                dict.fromkeys(("flight", "sector", "start_ms", "end_ms"), no_rows)
            )
        self._last_minute_s = minutes_s[-1]
        table = pd.concat([self._last_points, new_points], ignore_index=True)
        flight, flight_names = pd.factorize(table["flight"])
        # Keys are relative to an origin in the middle of each flight's range.
        origin_ms = int(minutes_s[0]) * _MS_PER_S - _FLIGHT_STRIDE_MS // 2
        keys = flight * _FLIGHT_STRIDE_MS + (table["time_ms"].to_numpy() - origin_ms)
        # Within a flight and minute, `_extract_points` is in time order. NumPy sorts narrow
        # integers by radix.
        order = np.argsort(table["minute"].to_numpy(), kind="stable")
        narrow_flight = flight.astype(np.min_scalar_type(len(flight_names)))
        order = order[np.argsort(narrow_flight[order], kind="stable")]
        # Successive states may be extrapolated from the same report.
        order = order[np.diff(np.maximum.accumulate(keys[order]), prepend=-1) > 0]
        points = {name: table[name].to_numpy()[order] for name in table if name != "flight"}
        points["key"] = keys[order]

        earlier = self._last_intervals
        offset = flight_names.get_indexer(earlier["flight"]) * _FLIGHT_STRIDE_MS - origin_ms
        intervals = np.stack(
            [earlier["sector"], earlier["start_ms"] + offset, earlier["end_ms"] + offset]
        )
        new_intervals = _find_intervals(points, self._sectors)
        intervals = np.hstack([intervals, new_intervals])

        is_last = np.diff(flight[order], append=-1) != 0
        is_retained = points["time_ms"] >= (minutes_s[-1] - cleaning.WINDOW_S) * _MS_PER_S
        self._last_points = table.take(order[is_last & is_retained]).assign(minute=-1)
        code = intervals[1] // _FLIGHT_STRIDE_MS
        is_recent = intervals[2] >= points["key"][is_last][code] - REENTRY_TOLERANCE_S * _MS_PER_S
        is_recent &= is_retained[is_last][code]
        start_ms, end_ms = intervals[1:, is_recent] % _FLIGHT_STRIDE_MS + origin_ms
        self._last_intervals = pd.DataFrame(
            {
                "flight": flight_names.take(code[is_recent]),
                "sector": intervals[0, is_recent],
                "start_ms": start_ms,
                "end_ms": end_ms,
            }
        )
        points["flight"] = pd.util.hash_array(flight_names.to_numpy(object))[flight[order]]
        return _build_passages(points, new_intervals, intervals, len(self._sectors))


def _extract_points(
    states: pd.DataFrame, minute_index: np.ndarray, minutes_s: np.ndarray
) -> pd.DataFrame:
    """Returns the `flight`, `minute` index, `time_ms` and coordinates of reports in `states`."""
    ends = state_table.parse_track_ends(states)
    is_aircraft = states["flight"].notna().to_numpy()
    rows = {
        name: np.append(ends[name], states[name].to_numpy()[is_aircraft])
        for name in ("report_age_s", "vertical_rate_fpm")
    }
    points = {
        name: np.append(ends[name], values)
        for name, values in state_table.locate_reports(states).items()
    }
    level_ft = np.round(points["altitude_ft"] / _LEVEL_STEP_FT) * _LEVEL_STEP_FT
    is_level = np.abs(points["altitude_ft"] - level_ft) <= _LEVEL_TOLERANCE_FT
    is_level &= np.abs(rows["vertical_rate_fpm"]) <= _MAX_LEVEL_RATE_FPM
    points["altitude_ft"] = np.where(is_level, level_ft, points["altitude_ft"])
    points["minute"] = np.append(minute_index[ends.index], minute_index[is_aircraft])
    time_s = minutes_s[points["minute"]] - rows["report_age_s"]
    points["time_ms"] = np.round(time_s * _MS_PER_S).astype(np.int64)
    flight = pd.concat([ends["flight"], states["flight"][is_aircraft]], ignore_index=True)
    return pd.DataFrame({"flight": flight} | points, copy=False)


def _find_intervals(points: Columns, sectors: Sequence[volumes.Sector]) -> np.ndarray:
    """Returns `[3, I]` the sector index, start key and end key of each segment's parts inside.

    `points` is sorted by `key`. A segment ends at each point whose `minute` is not negative.
    """
    keys, last = points["key"], np.flatnonzero(points["minute"] >= 0)
    is_linked = (last > 0) & (keys[last] - keys[last - 1] <= cleaning.FLIGHT_GAP_S * _MS_PER_S)
    # The first point of a track is a segment of 1 ms, so that it can be an entry.
    first = last - is_linked
    top_ft = np.maximum(points["altitude_ft"][first], points["altitude_ft"][last])
    is_high_enough = top_ft >= min(sector.floor_ft or -np.inf for sector in sectors)
    first, last = first[is_high_enough], last[is_high_enough]
    start_keys = keys[first] - (first == last)
    duration_ms = keys[last] - start_keys
    start = np.stack([points[name][first] for name in state_table.COORDINATES])
    step = np.stack([points[name][last] for name in state_table.COORDINATES]) - start
    step[1] = geodesy.wrap_deg(step[1])
    is_long = np.abs(step[:2]).max(axis=0) > _MAX_INDEXED_SPAN_DEG
    midpoints = position_index.PositionIndex(*np.where(is_long, np.nan, start[:2] + step[:2] / 2))
    long_index = np.flatnonzero(is_long)

    def intersect_sector(column: int) -> np.ndarray:
        index = np.append(midpoints.find_near(sectors[column], _INDEX_MARGIN_NM), long_index)
        row, fractions = sectors[column].clip_segments(start.take(index, 1), step.take(index, 1))
        index = index[row]
        bounds = start_keys[index] + np.round(fractions * duration_ms[index]).astype(np.int64)
        return np.vstack([np.full(len(index), column), bounds])[:, bounds[0] < bounds[1]]

    return np.hstack(list(parallel.map_items(intersect_sector, range(len(sectors)))))


def _build_passages(
    points: Columns, new_intervals: np.ndarray, all_intervals: np.ndarray, sector_count: int
) -> Passages:
    """Splits `new_intervals` at each other's bounds. `all_intervals` adds earlier chunks'."""
    bounds = np.sort(new_intervals[1:], axis=None)
    bounds = bounds[np.diff(bounds, prepend=-1) > 0]

    def flag_ranges(column: np.ndarray, start: np.ndarray, end: np.ndarray) -> sparse.csr_array:
        first, last = np.searchsorted(bounds, start), np.searchsorted(bounds, end)
        interval, row = expand_ranges(first, last - first)
        flags = np.ones(len(row), bool)
        return sparse.csr_array((flags, (row, column[interval])), (len(bounds), sector_count))

    inside = flag_ranges(*new_intervals)
    column, start, end = all_intervals
    recent = flag_ranges(column, start + 1, end + REENTRY_TOLERANCE_S * _MS_PER_S + 1)
    row = np.flatnonzero(np.diff(inside.indptr))
    point = np.searchsorted(points["key"], bounds[row], side="right")
    order = np.argsort(points["minute"][point], kind="stable")
    row, point = row[order], point[order]
    duration_s = (bounds[row + 1] - bounds[row]) / _MS_PER_S
    return Passages(
        points["minute"][point], duration_s, inside[row], recent[row], points["flight"][point]
    )
