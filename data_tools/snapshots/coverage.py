"""Decides from past airborne reports whether a recording observes each sector in each minute.

A sector is observed unless one of these holds:

- Within `_MEMORY_S`, its footprint has had no report at or above its floor, or none below
  its ceiling.
- It has an outage, as `outages` defines it, now or two minutes earlier. The changes of track,
  speed and altitude are then unknown, so dynamic density would be too low.
- The recording has had no data for `_MAX_SILENCE_S`, which also voids the earlier reports.
- A live feed dropped many reports.

Simulated and interpolated traffic is always observed. No sector's result depends on another.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools.airspace import position_index, volumes
from data_tools.readers import times
from data_tools.receipt import Receipt
from data_tools.snapshots import missing_flights, outages, state_table
from data_tools.tracks.cleaning import Columns
from hgrl_jax import columns, units

_MINUTE_S = units.SECONDS_PER_MINUTE
_MEMORY_S = units.SECONDS_PER_DAY
_HISTORY_MINUTES = 2
# A feed that fails under an empty sky loses no track, so only its duration reveals the failure.
_MAX_SILENCE_S = 3 * units.SECONDS_PER_HOUR
# A sector's surroundings are its footprint, extended this far above and below it.
_MARGIN_FT = 8_000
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
        self._reset_history(-np.inf)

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

    def _reset_history(self, start_s: float) -> None:
        sector_count = len(self._sectors)
        self._gap_finder = missing_flights.GapFinder(start_s)
        self._detector = outages.OutageDetector(2 * sector_count)
        # The latest minute with a report at or above the floor, and one below the ceiling.
        self._last_report_s = np.full((2, sector_count), -np.inf)
        self._last_data_s = self._last_timeout_s = -np.inf
        self._was_interrupted = np.ones((_HISTORY_MINUTES, sector_count), bool)

    def _flag_span(self, states: pd.DataFrame) -> np.ndarray:
        """Returns `[T, S]` for `states`, whose `T` minutes are consecutive."""
        minutes_s, first_rows = np.unique(times.to_epoch_seconds(states["time"]), return_index=True)
        if minutes_s[0] != self._next_minute_s:
            self._reset_history(minutes_s[0])
        flags = states.iloc[first_rows]
        has_data = flags["has_data"].to_numpy()
        is_silent = ~has_data & flags["flight"].isna().to_numpy()
        is_complete = flags.filter(["simulated", "interpolated"]).to_numpy(bool).any(axis=1)

        counts, has_reports = self._count_aircraft(states, minutes_s)
        is_outage, has_dropped = self._detector.flag_outages(counts, is_silent)
        # A quiet sector has too few aircraft for the test, so it shares a severe outage around it.
        is_severe = is_outage & (has_dropped | (counts.tracked == 0))
        is_interrupted = np.hsplit(is_outage, 2)[0] | np.hsplit(is_severe, 2)[1]
        data_s = np.maximum.accumulate(np.where(is_silent, self._last_data_s, minutes_s))
        has_timed_out = minutes_s - data_s > _MAX_SILENCE_S
        is_interrupted[has_timed_out] = True
        timeout_s = np.maximum.accumulate(np.where(has_timed_out, minutes_s, self._last_timeout_s))
        is_interrupted = np.concatenate([self._was_interrupted, is_interrupted])
        is_intact = ~(is_interrupted[_HISTORY_MINUTES:] | is_interrupted[:-_HISTORY_MINUTES])

        report_s = np.where(has_reports, minutes_s[:, None, None], self._last_report_s)
        report_s = np.maximum.accumulate(report_s)
        is_in_range = report_s.min(axis=1) > np.maximum(minutes_s - _MEMORY_S, timeout_s)[:, None]
        self._was_interrupted = is_interrupted[-_HISTORY_MINUTES:].copy()
        self._last_report_s, self._last_data_s = report_s[-1].copy(), data_s[-1]
        self._next_minute_s, self._last_timeout_s = minutes_s[-1] + _MINUTE_S, timeout_s[-1]
        return ((has_data | is_silent)[:, None] & is_in_range & is_intact) | is_complete[:, None]

    def _count_aircraft(
        self, states: pd.DataFrame, minutes_s: np.ndarray
    ) -> tuple[outages.Counts, np.ndarray]:
        """Returns counts in the sectors, then their surroundings, and `[T, 2, S]` range flags."""
        gaps = self._gap_finder.find_gaps(states, minutes_s)
        # An extrapolated state can lie beyond the recording's range, so only reports are evidence.
        reports = state_table.locate_reports(states)
        time_s = times.to_epoch_seconds(states["time"])[states["flight"].notna()]
        report_minute = np.searchsorted(minutes_s, time_s)
        self._has_traffic[_find_cells(reports["latitude"], reports["longitude"])] = True
        report_index, path_index = (
            position_index.PositionIndex(rows["latitude"], rows["longitude"])
            for rows in (reports, gaps.paths)
        )
        counts = np.zeros((len(outages.Counts._fields), len(minutes_s), 2, len(self._sectors)))
        has_reports = np.zeros((len(minutes_s), 2, len(self._sectors)), bool)
        for column, sector in enumerate(self._sectors):
            over, *report_zones = _find_in_zones(sector, reports, report_index)
            if len(over):
                minute, altitude_ft = report_minute[over], reports["altitude_ft"][over]
                has_reports[minute[altitude_ft >= (sector.floor_ft or -np.inf)], 0, column] = True
                has_reports[minute[altitude_ft < sector.ceiling_ft], 1, column] = True
                self._lowest_ft[column] = np.fmin(self._lowest_ft[column], altitude_ft.min())
                self._highest_ft[column] = np.fmax(self._highest_ft[column], altitude_ft.max())
            _, *path_zones = _find_in_zones(sector, gaps.paths, path_index)
            for zone, (rows, points) in enumerate(zip(report_zones, path_zones, strict=True)):
                first_points = points[np.diff(gaps.paths["path"][points], prepend=-1) != 0]
                missing = gaps.paths["minute"][first_points]
                tracked = report_minute[rows]
                subsets = [tracked[mask[rows]] for mask in (gaps.has_appeared, gaps.is_sparse)]
                for count, minute in zip(
                    counts, (tracked, missing[missing >= 0], *subsets), strict=True
                ):
                    count[:, zone, column] = np.bincount(minute, minlength=len(minutes_s))
        return outages.Counts(*counts.reshape(len(counts), len(minutes_s), -1)), has_reports

    def _compute_volume_fraction(
        self, sector: volumes.Sector, lowest_ft: float, highest_ft: float
    ) -> float:
        latitude, longitude, altitude_ft = _sample_volume(sector)
        is_covered = self._has_traffic[_find_cells(latitude, longitude)]
        is_covered &= altitude_ft >= lowest_ft - _ALTITUDE_TOLERANCE_FT
        is_covered &= altitude_ft <= highest_ft + _ALTITUDE_TOLERANCE_FT
        return float(is_covered.mean())


def _find_in_zones(
    sector: volumes.Sector, points: Columns, positions: position_index.PositionIndex
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns sorted indices of the `points` over `sector`, in it, and in its surroundings."""
    over = positions.find_near(sector)
    over = over[sector.contains_laterally(*(points[name][over] for name in columns.POSITION))]
    altitude_ft = points["altitude_ft"][over]
    is_near = altitude_ft >= sector.floor_ft - _MARGIN_FT
    near = over[is_near & (altitude_ft < sector.ceiling_ft + _MARGIN_FT)]
    inside = sector.contains(*(points[name][near] for name in state_table.COORDINATES))
    return over, near[inside], near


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
