"""Joins state tables that were prepared separately into one recording.

Each part numbers an aircraft's flights from 1, and starts without the earlier reports that its
first states need. Parts that overlap by `cleaning.WINDOW_S` join without loss.
"""

import itertools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_tools.airspace import geodesy
from data_tools.readers import times
from data_tools.snapshots import state_table
from data_tools.tracks import cleaning
from hgrl_jax import columns, units

_MINUTE_S = units.SECONDS_PER_MINUTE
# A track that resumes within this time is one flight, whatever its number.
_SEAM_S = 3 * _MINUTE_S
# So many flights do not all end in one minute with data.
_MIN_LOST_COUNT = 4
_CHANGED = ["track_deg", "groundspeed_kt", "altitude_ft"]


class Extent(NamedTuple):
    """The first and last minute of a sorted part, in Unix seconds, and the aircraft in each."""

    first_s: float
    last_s: float
    first_aircraft: frozenset[str]
    last_aircraft: frozenset[str]


def _split_name(flight: str) -> tuple[str, int]:
    """Returns the aircraft and the number of `flight`."""
    match = columns.NUMBERED_FLIGHT.fullmatch(flight)
    return (match[1], int(match[2])) if match else (flight, 1)


def measure_extent(table: pd.DataFrame, earlier: Extent | None) -> Extent:
    """Returns the extent of the state `table`, together with the `earlier` rows of its part."""
    time_s, flights = times.to_epoch_seconds(table["time"]), table["flight"].fillna("")
    first, last = (
        frozenset(_split_name(flight)[0] for flight in flights[time_s == time_s[index]])
        for index in (0, -1)
    )
    extent = Extent(time_s[0], time_s[-1], first, last)
    return (
        extent._replace(first_s=earlier.first_s, first_aircraft=earlier[2]) if earlier else extent
    )


def are_consecutive(extents: Sequence[Extent]) -> bool:
    """Returns whether `extents`, in this order, divide a recording by time rather than by rows."""
    for earlier, later in itertools.pairwise(extents):
        overlap_s = earlier.last_s - later.first_s
        durations_s = [extent.last_s - extent.first_s for extent in (earlier, later)]
        is_split_minute = overlap_s == 0 and not earlier.last_aircraft & later.first_aircraft
        if is_split_minute or overlap_s > min(durations_s) / 4:
            return False
    return True


class Stitcher:
    """Converts the chunks of consecutive parts to those of one state table."""

    def __init__(self) -> None:
        # For each aircraft: its latest flight number and time, and this part's offset of numbers.
        self._latest: dict[str, tuple[int, float]] = {}
        self._offsets: dict[str, int] = {}
        self._last_s = self._seam_s = -np.inf
        self._recent: list[pd.DataFrame] = []

    def start_part(self) -> None:
        """Declares that the next chunk is from another part."""
        self._offsets, self._seam_s = {}, self._last_s

    def join_chunk(self, table: pd.DataFrame) -> pd.DataFrame:
        """Returns `table` with continued flights, without the minutes of earlier parts."""
        time_s = times.to_epoch_seconds(table["time"])
        if self._last_s == self._seam_s:
            table = table[time_s > self._seam_s].reset_index(drop=True)
            if not len(table):
                return table
        table = self._rename_flights(table)
        if 0 < times.to_epoch_seconds(table["time"][:1])[0] - self._seam_s <= _SEAM_S:
            if self._last_s == self._seam_s and time_s[0] > self._seam_s:
                table = self._fill_minute(table)
            table = self._fill_changes(table)
        time_s = times.to_epoch_seconds(table["time"])
        self._last_s = time_s[-1]
        parts = [*self._recent, table[time_s >= self._last_s - _MINUTE_S]]
        recent = pd.concat(parts, ignore_index=True)
        age_s = self._last_s - times.to_epoch_seconds(recent["time"])
        self._recent = [recent[(age_s >= 0) & (age_s <= _MINUTE_S)]]
        return table

    def _rename_flight(self, flight: str, first_s: float) -> tuple[str, int]:
        """Returns the aircraft and new number of `flight`, which has a state at `first_s`."""
        aircraft, number = _split_name(flight)
        if aircraft not in self._offsets:
            latest, latest_s = self._latest.get(aircraft, (0, -np.inf))
            gap_s = first_s - latest_s
            is_continued = gap_s <= (_SEAM_S if number > latest else cleaning.FLIGHT_GAP_S)
            self._offsets[aircraft] = (
                latest - number if is_continued else max(latest + 1 - number, 0)
            )
        return aircraft, number + self._offsets[aircraft]

    def _rename_flights(self, table: pd.DataFrame) -> pd.DataFrame:
        time_s = pd.Series(times.to_epoch_seconds(table["time"]), table.index)
        spans_s = time_s.groupby(table["flight"], sort=False).agg(["first", "last"])
        names = {}
        for flight, first_s, last_s in spans_s.itertuples():
            aircraft, number = self._rename_flight(flight, first_s)
            self._latest[aircraft] = number, last_s
            if self._offsets[aircraft]:
                names[flight] = f"{aircraft}#{number}" if number > 1 else aircraft
        for flight in self._recent[0]["flight"].dropna() if self._recent else []:
            # A flight that has just ended may still have a report in `TRACK_ENDS`.
            aircraft, number = _split_name(flight)
            if offset := self._offsets.get(aircraft):
                names.setdefault(f"{aircraft}#{number - offset}".removesuffix("#1"), flight)
        if not names:
            return table

        def rename_ends(text: str) -> str:
            return json.dumps([[names.get(end[0], end[0]), *end[1:]] for end in json.loads(text)])

        state_table.parse_track_ends(table)  # It reports invalid text.
        ends = table[state_table.TRACK_ENDS].map(rename_ends, "ignore").astype("str")
        flights = table["flight"].map(names).astype("str").fillna(table["flight"])
        return table.assign(flight=flights, **{state_table.TRACK_ENDS: ends})

    def _fill_minute(self, table: pd.DataFrame) -> pd.DataFrame:
        """Returns `table` with the states of the minute after the seam, if its part lacks them.

        A part that starts in that minute knows at most the reports of its first instant.
        """
        (recent,), time_s = self._recent, times.to_epoch_seconds(table["time"])
        known = table[time_s == self._last_s + _MINUTE_S]
        rest = table[len(known) :]
        rows = recent[times.to_epoch_seconds(recent["time"]) == self._last_s]
        if len(rows) >= _MIN_LOST_COUNT:
            known = known[known["flight"].notna() | ~known["has_data"]]
        is_new = (known["report_age_s"] == 0) & known[columns.CHANGES[0]].isna()
        if time_s[0] > self._last_s + 2 * _MINUTE_S or not is_new.all():
            return table
        if len(known):
            rows = rows[rows["flight"].notna() & ~rows["flight"].isin(known["flight"])]
        if rows["flight"].notna().all():
            kinematics = {name: rows[name].to_numpy() for name in state_table.KINEMATICS}
            rows = rows.assign(**state_table.extrapolate_states(kinematics, _MINUTE_S))
        rows = rows.assign(
            time=rows["time"] + pd.Timedelta(_MINUTE_S, "s"),
            report_age_s=rows["report_age_s"] + _MINUTE_S,
            **{state_table.TRACK_ENDS: pd.array([None] * len(rows), "str")},
        )
        return pd.concat([known, rows, rest], ignore_index=True)

    def _fill_changes(self, table: pd.DataFrame) -> pd.DataFrame:
        """Returns `table` with the changes since the states before the seam."""
        (recent,) = self._recent
        is_first = times.to_epoch_seconds(table["time"]) <= self._seam_s + _SEAM_S
        head = table[is_first].dropna(subset="flight")
        states = pd.concat([recent, head]).dropna(subset="flight").set_index(["time", "flight"])
        table = table.copy()
        for names, lag_min in [(columns.CHANGES, 2), (columns.RECENT_CHANGES, 1)]:
            keys = [head["time"] - pd.Timedelta(lag_min, "min"), head["flight"]]
            earlier = states[_CHANGED].reindex(pd.MultiIndex.from_arrays(keys)).to_numpy()
            changes = head[_CHANGED].to_numpy() - earlier
            changes[:, 0] = geodesy.wrap_deg(changes[:, 0])
            is_known = np.isfinite(earlier[:, 0])
            table.loc[head.index[is_known], list(names)] = changes[is_known]
        return table
