"""Decides from past airborne reports whether a recording observes each sector in each minute.

A sector is observed unless one of these holds:

- The recording has no new position in the minute.
- Within `_MEMORY_S`, its footprint has had no report at or above its floor, or none below
  its ceiling.
- It has an outage, as `outages` defines it. Or its footprint, at all altitudes, has one and no
  track is left there: a quiet sector has too few tracks of its own for the test.
- The minute two minutes earlier was an outage, or had no state at all. The changes of
  track, speed and altitude are then unknown, so dynamic density would be too low.

Simulated and interpolated traffic is always observed. No sector's result depends on another sector.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools.airspace import position_index, volumes
from data_tools.readers import times
from data_tools.receipt import Receipt
from data_tools.snapshots import outages, state_table
from data_tools.tracks import cleaning
from data_tools.tracks.cleaning import Columns
from hgrl_jax import columns, units

_MINUTE_S = units.SECONDS_PER_MINUTE
_MEMORY_S = units.SECONDS_PER_DAY
_HISTORY_MINUTES = 2
# A track that ends below both limits, and is not climbing, may have landed.
_MAX_LANDING_FT, _MAX_LANDING_KT = 10_000, 180
# The resolution of `volume_fraction`, which ignores the nearly empty levels above FL410.
_CELL_DEG, _ALTITUDE_TOLERANCE_FT, _TOP_FT = 0.25, 500, 41_000
_GRID_SHAPE = (int(180 / _CELL_DEG) + 1, int(360 / _CELL_DEG))
_LATERAL_SAMPLE_COUNT, _VERTICAL_SAMPLE_COUNT = 20, 10
_MAX_RECEIPT_LINES = 15


class CoverageTracker:
    """Tracks the coverage of `sectors` over consecutive chunks of one state table."""

    def __init__(self, sectors: Sequence[volumes.Sector]) -> None:
        self._sectors = sectors
        self._minute_count = 0
        self._observed_counts = np.zeros(len(sectors), int)
        self._lowest_ft = np.full(len(sectors), np.nan)
        self._highest_ft = np.full(len(sectors), np.nan)
        self._has_traffic = np.zeros(_GRID_SHAPE, bool)
        self._next_minute_s = -np.inf
        self._reset_history()

    def flag_observed(self, states: pd.DataFrame) -> pd.DataFrame:
        """Returns a bool for each minute of `states` (the index) and each sector (the columns).

        `states` must follow the previous call's. The result is the snapshot table's `has_data`.
        """
        time_s = times.to_epoch_seconds(states["time"])
        starts = np.flatnonzero(np.diff(time_s, prepend=-np.inf) > _MINUTE_S)
        ends = np.append(starts[1:], len(states))
        parts = [self._flag_span(states.iloc[a:b]) for a, b in zip(starts, ends, strict=True)]
        is_observed = np.concatenate(parts or [np.zeros((0, len(self._sectors)), bool)])
        self._minute_count += len(is_observed)
        self._observed_counts += is_observed.sum(axis=0)
        index = pd.Index(states["time"].unique(), name="time")
        return pd.DataFrame(is_observed, index, [sector.name for sector in self._sectors])

    def summarise_sectors(self) -> dict[str, dict[str, float]]:
        """Returns statistics of the minutes so far, by sector name.

        They are `minutes`; `observed_minutes`; `lowest_ft` and `highest_ft` of the reports over
        the sector's footprint, or NaN; and `volume_fraction`, the share of the volume up to
        FL410 that is between those altitudes and in a 0.25 degree cell with a report.
        """
        return {
            sector.name: {
                "minutes": self._minute_count,
                "observed_minutes": int(observed_count),
                "lowest_ft": float(lowest_ft),
                "highest_ft": float(highest_ft),
                "volume_fraction": self._compute_volume_fraction(sector, lowest_ft, highest_ft),
            }
            for sector, observed_count, lowest_ft, highest_ft in zip(
                self._sectors, self._observed_counts, self._lowest_ft, self._highest_ft, strict=True
            )
        }

    def update_receipt(self, receipt: Receipt) -> None:
        """Stores `summarise_sectors` in `receipt`, with a note on the least covered sectors."""
        receipt.coverage = self.summarise_sectors()
        ranked = sorted(
            receipt.coverage.items(),
            key=lambda item: item[1]["volume_fraction"] * item[1]["observed_minutes"],
        )
        lines = [
            f"{name[:80]}: traffic in {row['volume_fraction']:.0%} of its volume; observed in "
            f"{row['observed_minutes']:,} of {row['minutes']:,} minutes"
            for name, row in ranked[:_MAX_RECEIPT_LINES]
        ]
        if (omitted_count := len(ranked) - len(lines)) > 0:
            lines.append(f"and {omitted_count:,} better covered sectors")
        receipt.notes["Coverage"] = lines

    def _reset_history(self) -> None:
        sector_count = len(self._sectors)
        self._detector = outages.OutageDetector(2 * sector_count)
        self._last_states: list[pd.DataFrame] = []
        # The latest minute with a report at or above the floor, and one below the ceiling.
        self._last_report_s = np.full((2, sector_count), -np.inf)
        self._was_interrupted = np.ones((_HISTORY_MINUTES, sector_count), bool)

    def _flag_span(self, states: pd.DataFrame) -> np.ndarray:
        """Returns `[T, S]` for `states`, whose `T` minutes are consecutive."""
        time_s = times.to_epoch_seconds(states["time"])
        minutes_s, first_rows = np.unique(time_s, return_index=True)
        if minutes_s[0] != self._next_minute_s:
            self._reset_history()
        # An extrapolated state can lie beyond the recording's range, so only reports are evidence.
        reports = state_table.locate_reports(states)
        reports["minute"] = np.searchsorted(minutes_s, time_s[states["flight"].notna()])
        tracked, has_reports = self._count_tracked(reports, len(minutes_s))
        lost = self._count_lost(states, minutes_s)
        report_s = np.where(has_reports, minutes_s[:, None, None], self._last_report_s)
        report_s = np.maximum.accumulate(report_s)
        is_in_range = report_s.min(axis=1) > minutes_s[:, None] - _MEMORY_S
        has_data, simulated = (states[n].to_numpy()[first_rows] for n in ("has_data", "simulated"))
        if "interpolated" in states:
            simulated = simulated | states["interpolated"].to_numpy(bool)[first_rows]
        is_gap = ~has_data & states["flight"].isna().to_numpy()[first_rows]
        is_outage = self._detector.flag_outages(np.hstack([*tracked]), np.hstack([*lost]))
        in_sector, in_footprint = np.hsplit(is_outage, 2)
        is_interrupted = in_sector | (in_footprint & (tracked[1] == 0)) | is_gap[:, None]
        is_interrupted = np.concatenate([self._was_interrupted, is_interrupted])
        is_intact = ~(is_interrupted[_HISTORY_MINUTES:] | is_interrupted[:-_HISTORY_MINUTES])
        self._was_interrupted = is_interrupted[-_HISTORY_MINUTES:].copy()
        self._last_report_s, self._next_minute_s = report_s[-1].copy(), minutes_s[-1] + _MINUTE_S
        self._last_states = [states.iloc[first_rows[-1] :].copy()]
        return (has_data[:, None] & is_in_range & is_intact) | simulated[:, None]

    def _count_tracked(self, reports: Columns, minute_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns `[2, T, S]` counts of `reports` inside and over, and `[T, 2, S]` range flags."""
        self._has_traffic[_find_cells(reports["latitude"], reports["longitude"])] = True
        counts = np.zeros((2, minute_count, len(self._sectors)), int)
        has_reports = np.zeros((minute_count, 2, len(self._sectors)), bool)
        positions = position_index.PositionIndex(reports["latitude"], reports["longitude"])
        for column, sector in enumerate(self._sectors):
            index = positions.find_near(sector)
            is_over = sector.contains_laterally(*(reports[n][index] for n in columns.POSITION))
            if not is_over.any():
                continue
            rows = cleaning.take_rows(reports, index[is_over])
            minute, altitude_ft = rows["minute"], rows["altitude_ft"]
            inside = sector.contains(*(rows[name] for name in state_table.COORDINATES))
            counts[0, :, column] = np.bincount(minute[inside], minlength=minute_count)
            counts[1, :, column] = np.bincount(minute, minlength=minute_count)
            has_reports[minute[inside | (altitude_ft >= sector.floor_ft)], 0, column] = True
            has_reports[minute[altitude_ft < sector.ceiling_ft], 1, column] = True
            self._lowest_ft[column] = np.fmin(self._lowest_ft[column], altitude_ft.min())
            self._highest_ft[column] = np.fmax(self._highest_ft[column], altitude_ft.max())
        return counts, has_reports

    def _count_lost(self, states: pd.DataFrame, minutes_s: np.ndarray) -> np.ndarray:
        """Returns `[2, T, S]` counts of the lost flights that should be in and over each sector."""
        names = ["time", "flight", *state_table.KINEMATICS]
        states = pd.concat([part[names] for part in (*self._last_states, states)])
        next_minute = (times.to_epoch_seconds(states["time"]) - minutes_s[0]) // _MINUTE_S + 1
        next_minute, flight = next_minute.astype(np.int64), pd.factorize(states["flight"])[0]
        keys = flight * (len(minutes_s) + 2) + next_minute
        is_last = (flight >= 0) & (next_minute < len(minutes_s)) & ~pd.Index(keys + 1).isin(keys)
        rows = {name: states[name].to_numpy()[is_last] for name in state_table.KINEMATICS}
        is_landing = rows["altitude_ft"] < _MAX_LANDING_FT
        is_landing &= (rows["groundspeed_kt"] < _MAX_LANDING_KT) & (rows["vertical_rate_fpm"] <= 0)
        expected = state_table.extrapolate_states(cleaning.take_rows(rows, ~is_landing), _MINUTE_S)
        minute = next_minute[is_last][~is_landing]
        counts = np.zeros((2, len(minutes_s), len(self._sectors)), int)
        positions = position_index.PositionIndex(expected["latitude"], expected["longitude"])
        for column, sector in enumerate(self._sectors):
            if len(index := positions.find_near(sector)):
                inside = sector.contains(*(expected[n][index] for n in state_table.COORDINATES))
                is_over = sector.contains_laterally(*(expected[n][index] for n in columns.POSITION))
                for count, mask in zip(counts, (inside, is_over), strict=True):
                    count[:, column] = np.bincount(minute[index[mask]], minlength=len(minutes_s))
        return counts

    def _compute_volume_fraction(
        self, sector: volumes.Sector, lowest_ft: float, highest_ft: float
    ) -> float:
        latitude, longitude, altitude_ft = _sample_volume(sector)
        is_covered = self._has_traffic[_find_cells(latitude, longitude)]
        is_covered &= altitude_ft >= lowest_ft - _ALTITUDE_TOLERANCE_FT
        is_covered &= altitude_ft <= highest_ft + _ALTITUDE_TOLERANCE_FT
        return float(is_covered.mean())


def _find_cells(latitude: np.ndarray, longitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    row, column = (np.floor(deg / _CELL_DEG).astype(int) for deg in (latitude + 90, longitude))
    return row, column % _GRID_SHAPE[1]


def _sample_volume(sector: volumes.Sector) -> np.ndarray:
    """Returns `[3, R]` latitude, longitude and altitude of a regular grid inside `sector`."""
    west, south, east, north = sector.bounds
    top_ft = min(sector.ceiling_ft, max(_TOP_FT, sector.floor_ft + _ALTITUDE_TOLERANCE_FT))
    axes = [
        low + (high - low) * (np.arange(count) + 0.5) / count
        for low, high, count in [
            (south, north, _LATERAL_SAMPLE_COUNT),
            (west, east, _LATERAL_SAMPLE_COUNT),
            (sector.floor_ft, top_ft, _VERTICAL_SAMPLE_COUNT),
        ]
    ]
    points = np.reshape(np.meshgrid(*axes), (3, -1))
    if (inside := sector.contains(*points)).any():
        return points[:, inside]
    # The sector is too narrow for the grid.
    point = sector.prisms[0].outline.representative_point()
    return np.array([[point.y], [point.x], [sector.prisms[0].floor_ft]])
