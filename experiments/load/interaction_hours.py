"""Sums the flight hours and interaction hours of a recording by sector, hour and cell."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from data_tools import parallel, pipeline
from data_tools.airspace import position_index, sectors, volumes
from data_tools.config import DataConfig
from data_tools.readers import times
from data_tools.receipt import Receipt, format_names
from data_tools.snapshots import interpolation, state_table
from hgrl_jax import errors, units
from hgrl_jax.indicators import airspeed, cells, interactions

HOURS = ("flight_hours", *(f"{kind}_hours" for kind in interactions.KINDS))
_HOUR_S, _MINUTE_S = units.SECONDS_PER_HOUR, units.SECONDS_PER_MINUTE
_MINUTES_PER_HOUR = _HOUR_S // _MINUTE_S
# A cell that touches a sector is within its diagonal of it.
_MARGIN_NM = 1.5 * cells.CELL_NM
# The values of `aircraft_type` that name no type.
_UNKNOWN_TYPES = ("ZZZZ", "UNKNOWN", "NONE", "NAN")
_DEFAULTS = {interpolation.INTERPOLATED: False, interpolation.AIRCRAFT_TYPE: None}
_COLUMNS = ["time", "flight", "has_data", "simulated", *state_table.KINEMATICS, *_DEFAULTS]


@dataclasses.dataclass(frozen=True)
class InteractionHours:
    """The `HOURS` of a recording.

    Attributes:
        airspaces: the sectors.
        by_sector: a row for each `sector` and each hour with data, from `start`.
        by_column: a row for each column of cells, as `cells.locate_columns` numbers them, for
            the traffic that is inside any sector.
        receipt: of the input.
    """

    airspaces: list[volumes.Sector]
    by_sector: pd.DataFrame
    by_column: pd.DataFrame
    receipt: Receipt


def measure_hours(config: DataConfig, tracks: pd.DataFrame | None = None) -> InteractionHours:
    """Returns the hours of `tracks`, or of `config.tracks` if None, one UTC day at a time."""
    receipt = Receipt()
    airspaces = sectors.read(config, receipt)
    meter = _DayMeter(airspaces)
    by_sector, by_column = [], pd.DataFrame(columns=list(HOURS), dtype=float)
    for day in _iter_days(pipeline.iter_state_tables(config, receipt, tracks)):
        sector_hours, column_hours = meter.measure_day(day)
        by_sector.append(sector_hours)
        by_column = by_column.add(column_hours, fill_value=0)
    meter.update_receipt(receipt)
    return InteractionHours(airspaces, pd.concat(by_sector, ignore_index=True), by_column, receipt)


def add_indicators(hours: pd.DataFrame) -> pd.DataFrame:
    """Returns `hours`, which has `HOURS`, with their ratios. Those of 0 to 0 are null."""
    flight, interaction, *kinds = (hours[name] for name in HOURS)
    return hours.assign(
        adjusted_density=_MINUTES_PER_HOUR * interaction / flight,
        structural_index=sum(kinds) / interaction,
        complexity_score=_MINUTES_PER_HOUR * sum(kinds) / flight,
    )


def _iter_days(state_tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Yields the `_COLUMNS` of each UTC day of `state_tables`."""

    def split_days(table: pd.DataFrame) -> Iterable[tuple[int, pd.DataFrame]]:
        table = table.assign(**{k: value for k, value in _DEFAULTS.items() if k not in table})
        day = times.to_epoch_seconds(table["time"]) // units.SECONDS_PER_DAY
        return table[_COLUMNS].groupby(day)

    parts = itertools.chain.from_iterable(map(split_days, state_tables))
    for _, group in itertools.groupby(parts, lambda item: item[0]):
        yield pd.concat([part for _, part in group], ignore_index=True)


class _DayMeter:
    """Measures days in `airspaces`, and accumulates the counts for the receipt."""

    def __init__(self, airspaces: Sequence[volumes.Sector]) -> None:
        self._airspaces = airspaces
        self._corners: list[pd.Series] = []
        # For each sector, the states below the floor, and those above it.
        self._state_counts = np.zeros((2, len(airspaces)), int)
        self._typed_count = self._partial_hour_count = self._gap_minute_count = 0

    def measure_day(self, day: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Returns `InteractionHours.by_sector` and `by_column` of the state table `day`."""
        period_min = self._measure_periods(day)
        day = day[day["flight"].notna()]
        if len(day):
            coordinates = day[list(state_table.COORDINATES)]
            self._corners += [coordinates.min(), coordinates.max()]
        states = {name: day[name].to_numpy() for name in state_table.KINEMATICS}
        states["time_s"] = times.to_epoch_seconds(day["time"])
        states["flight"] = pd.factorize(day["flight"])[0]
        type_code, type_names = pd.factorize(day[interpolation.AIRCRAFT_TYPE])
        is_unknown = np.append(type_names.astype("str").str.upper().isin(_UNKNOWN_TYPES), True)
        states["aircraft_type"] = np.where(is_unknown[type_code], -1, type_code)
        members, is_near = self._locate_states(states)

        is_en_route = states["altitude_ft"] >= cells.FLOOR_FT
        velocities = (states[name][is_en_route] for name in airspeed.Velocities._fields)
        states["speed_kt"] = np.zeros(len(day))
        states["speed_kt"][is_en_route] = airspeed.estimate_nominal_kt(
            airspeed.Velocities(*velocities)
        )
        start_s = states["time_s"] // _HOUR_S * _HOUR_S

        def measure_hour(hour_start_s: int) -> None:
            index = np.flatnonzero((start_s == hour_start_s) & is_en_route & is_near)
            samples = cells.Samples(*(states[name][index] for name in cells.Samples._fields))
            period_s = period_min[hour_start_s] * _MINUTE_S
            hours[index, 1:] *= cells.compute_mean_exposure_s(samples) / period_s

        hours = np.full((len(day), len(HOURS)), 1 / _MINUTES_PER_HOUR)
        list(parallel.map_items(measure_hour, period_min.index))
        by_state = pd.DataFrame(hours, columns=list(HOURS))
        by_sector, is_inside = [], np.zeros(len(day), bool)
        for column, index in enumerate(members):
            is_counted = is_en_route[index]
            self._state_counts[:, column] += np.bincount(is_counted, minlength=2)
            index = index[is_counted]
            self._typed_count += int(np.count_nonzero(states["aircraft_type"][index] >= 0))
            is_inside[index] = True
            sums = by_state.take(index).groupby(start_s[index]).sum()
            sums = sums.reindex(period_min.index, fill_value=0.0)
            start = times.to_utc(sums.index.to_numpy())
            by_sector.append(sums.assign(sector=self._airspaces[column].name, start=start))
        columns = cells.locate_columns(*(states[n][is_inside] for n in ("latitude", "longitude")))
        return pd.concat(by_sector), by_state[is_inside].groupby(columns).sum()

    def update_receipt(self, receipt: Receipt) -> None:
        """Adds the assumptions to `receipt`, or raises `InputError` if nothing was measured."""
        low_counts, counts = self._state_counts
        names = np.array([sector.name for sector in self._airspaces])
        entered_names = set(names[low_counts + counts > 0])
        pipeline.check_entries(
            list(self._airspaces), entered_names, np.array(self._corners), receipt
        )
        floor = f"FL{cells.FLOOR_FT / units.FT_PER_FLIGHT_LEVEL:03.0f}"
        if not counts.any():
            raise errors.InputError(
                f"All traffic in the sectors is below {floor}, where the complexity score is not "
                "defined. Use experiments.rate for terminal airspace."
            )
        receipt.add_note(
            "Flight hours",
            f"{counts.sum() / _MINUTES_PER_HOUR:,.1f} in the sectors; "
            f"{low_counts.sum() / _MINUTES_PER_HOUR:,.1f} more below {floor} are left out",
        )
        if low_names := names[(low_counts > 0) & (counts == 0)].tolist():
            receipt.add_note("Sectors", f"no traffic above {floor} in {format_names(low_names)}")
        for count, method in (
            (self._typed_count, "nominal airspeed: the day's median for the type and level"),
            (counts.sum() - self._typed_count, "ground speed less the estimated wind; no type"),
        ):
            if count:
                receipt.add_note("Speeds", f"{method} ({count / counts.sum():.0%} of flight hours)")
        if self._partial_hour_count:
            receipt.add_note(
                "Hours",
                f"{self._partial_hour_count:,} recorded only in part; their interactions are "
                "per recorded minute",
            )
        if self._gap_minute_count:
            receipt.add_note(
                "Hours", f"{self._gap_minute_count:,} of their minutes have no report: no traffic"
            )

    def _measure_periods(self, day: pd.DataFrame) -> pd.Series:
        """Returns the minutes that the recording spans in each hour with data, by its start."""
        minutes = day.drop_duplicates("time")
        has_state = minutes["has_data"] | minutes["flight"].notna()
        start_s = times.to_epoch_seconds(minutes["time"]) // _HOUR_S * _HOUR_S
        hours = minutes.assign(has_state=has_state).groupby(start_s)
        span_min, data_min = hours.size(), hours["has_state"].sum()
        self._gap_minute_count += int((span_min - data_min)[data_min > 0].sum())
        # Trajectories are complete, so there is no traffic before the first or after the last.
        is_interpolated = hours[interpolation.INTERPOLATED].any()
        period_min = span_min.mask(is_interpolated, _MINUTES_PER_HOUR)
        # Their last minute is empty, and starts no hour or day of its own.
        is_after_end = is_interpolated & (span_min == 1) & (hours["flight"].count() == 0)
        period_min = period_min[(data_min > 0) & ~is_after_end]
        self._partial_hour_count += int((period_min < _MINUTES_PER_HOUR).sum())
        return period_min

    def _locate_states(self, states: dict[str, np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
        """Returns the indices of the `states` in each sector, and which are near any sector."""
        positions = position_index.PositionIndex(states["latitude"], states["longitude"])
        is_near = np.zeros(len(states["flight"]), bool)
        members = []
        for sector in self._airspaces:
            index = positions.find_near(sector, _MARGIN_NM)
            is_near[index] = True
            inside = sector.contains(*(states[name][index] for name in state_table.COORDINATES))
            members.append(index[inside])
        return members, is_near
