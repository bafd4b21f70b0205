"""Builds the snapshot table by joining the state table with sectors."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from data_tools import parallel
from data_tools.airspace import position_index, volumes
from data_tools.readers import times
from data_tools.snapshots import coverage, crossings, state_table
from data_tools.tracks import cleaning
from data_tools.tracks.cleaning import Columns
from hgrl_jax import columns, errors

MARGIN_NM, MARGIN_FT = 25.0, 8_000.0
MAX_AIRCRAFT = 2_000
# The approximate row count of a chunk. A chunk has at least one minute.
CHUNK_ROWS = 2**19

# The most frequently read columns come first.
_LEADING_COLUMNS = (
    *("time", "sector", "flight", "inside", *columns.POSITION),
    *(*columns.STATE[:-1], *columns.MOTION, columns.STATE[-1]),
)
_SECTOR_COLUMNS = (*columns.SECTOR, *columns.LIMITS)
COLUMNS = tuple(
    dict.fromkeys(
        (*_LEADING_COLUMNS, *columns.AIRCRAFT, *columns.MINUTE, *_SECTOR_COLUMNS, columns.ENTRIES)
    )
)
_COMPUTED_COLUMNS = ("row", "x_nm", "y_nm", "vx_kt", "vy_kt", "boundary_nm")

OverflowHandler = Callable[[str, str], None]


class SectorJoin:
    """Converts consecutive chunks of a state table to the snapshot table of `sectors`.

    `sectors` must be sorted by name, as `sectors.read` returns them. A sector-minute with over
    `MAX_AIRCRAFT` raises `InputError`. If `on_overflow` is given, it is instead called with the
    sector's name and the error's message, and that sector-minute has no aircraft and no data.

    Attributes:
        coverage: the tracker that computes `has_data`.
    """

    def __init__(
        self, sectors: Sequence[volumes.Sector], on_overflow: OverflowHandler | None = None
    ) -> None:
        self._sectors, self._on_overflow = sectors, on_overflow or _raise_overflow
        self.coverage = coverage.CoverageTracker(sectors)
        self._crossings = crossings.CrossingTracker(sectors)

    def iter_tables(self, states: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Yields the snapshot table of `states` in whole minutes, without instructions."""
        minute = pd.factorize(states["time"])[0]
        traffic = _Traffic(states)
        row_counts = np.full(minute[-1] + 1, len(self._sectors))
        for sector in self._sectors:
            row_counts += np.bincount(minute[traffic.find_near(sector)], minlength=len(row_counts))
        chunk = (np.cumsum(row_counts) - 1) // CHUNK_ROWS
        has_data = self.coverage.flag_observed(states).to_numpy()
        entries = self._crossings.find_passages(states).count_entries(len(has_data))
        bounds = [*np.unique(chunk, return_index=True)[1], len(chunk)]
        for first, end in itertools.pairwise(bounds):
            rows = states.iloc[slice(*np.searchsorted(minute, [first, end]))]
            part = traffic if len(rows) == len(states) else _Traffic(rows)
            yield _build_table(
                part, self._sectors, has_data[first:end], entries[first:end], self._on_overflow
            )


class _Traffic:
    """The float `columns` of the state table `states`, with an index of their positions."""

    def __init__(self, states: pd.DataFrame) -> None:
        self.states = states
        self.columns = {
            name: values.to_numpy() for name, values in states.items() if values.dtype == float
        }
        self._positions = position_index.PositionIndex(*(self.columns[n] for n in columns.POSITION))

    def find_near(self, sector: volumes.Sector) -> np.ndarray:
        """Returns sorted indices that include each state within the margins of `sector`."""
        index = self._positions.find_near(sector, MARGIN_NM)
        altitude_ft = self.columns["altitude_ft"][index]
        is_near = altitude_ft >= sector.floor_ft - MARGIN_FT
        return index[is_near & (altitude_ft <= sector.ceiling_ft + MARGIN_FT)]


def _flag_entered(sector: volumes.Sector, rows: Columns, inside: np.ndarray) -> np.ndarray:
    """Flags the `rows` that are `inside` the `sector`, unless their previous state was."""
    entered = inside.copy()
    entered[inside] = ~sector.contains(*(rows[name][inside] for name in state_table.PREVIOUS))
    return entered


def _build_table(
    traffic: _Traffic,
    sectors: Sequence[volumes.Sector],
    has_data: np.ndarray,
    entries: np.ndarray,
    on_overflow: OverflowHandler,
) -> pd.DataFrame:
    """Returns the snapshot table of `traffic`, given `[T, S]` `has_data` and `entries`."""
    states = traffic.states
    minutes_s, first_rows, minute_of_row = np.unique(
        times.to_epoch_seconds(states["time"]).astype(np.int64),
        return_index=True,
        return_inverse=True,
    )
    parts = list(parallel.map_items(lambda sector: _compute_sector_rows(sector, traffic), sectors))
    sector_index = np.repeat(np.arange(len(parts)), [len(part["row"]) for part in parts])
    rows = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    keys = minute_of_row[rows["row"]] * len(sectors) + sector_index
    counts = np.bincount(keys, minlength=has_data.size).reshape(has_data.shape)
    if (is_overflow := counts > MAX_AIRCRAFT).any():
        for minute, column in np.argwhere(is_overflow).tolist():
            name = sectors[column].name
            on_overflow(
                name, _describe_overflow(name, int(minutes_s[minute]), int(counts[minute, column]))
            )
        has_data, is_retained = has_data & ~is_overflow, ~is_overflow.ravel()[keys]
        rows, keys = cleaning.take_rows(rows, is_retained), keys[is_retained]
    index, keys = state_table.pad_groups(keys, has_data.size)
    minute_index, sector_index = np.divmod(keys, len(sectors))
    state_index = np.append(rows.pop("row"), -1)[index]
    table = {
        name: np.append(values, False if values.dtype == bool else np.nan)[index]
        for name, values in rows.items()
    }
    table["time"] = times.to_utc(minutes_s[minute_index])
    table["sector"] = pd.array([sector.name for sector in sectors], "str").take(sector_index)
    table["has_data"] = has_data[minute_index, sector_index]
    table[columns.ENTRIES] = entries[minute_index, sector_index]
    table["simulated"] = states["simulated"].to_numpy()[first_rows][minute_index]
    # A flight that appears while the sector is unobserved may have been inside before.
    has_previous = states[state_table.PREVIOUS[0]].notna().to_numpy()[state_index]
    table["entered"] &= table["has_data"] | has_previous
    for name in _SECTOR_COLUMNS:
        table[name] = np.array([getattr(sector, name) for sector in sectors], float)[sector_index]
    for name in columns.INSTRUCTIONS:
        table[name] = np.full(len(keys), np.nan)
    names = COLUMNS + (columns.MEANS if state_table.MEANS[0] in states else ())
    for name in set(names) - set(table):
        table[name] = states[name].array.take(state_index, allow_fill=True)
    return pd.DataFrame({name: table[name] for name in names}, copy=False)


def _compute_sector_rows(sector: volumes.Sector, traffic: _Traffic) -> Columns:
    """Returns the sector's columns for each `row` of `traffic` within the margins of `sector`."""
    index = traffic.find_near(sector)
    rows = {name: traffic.columns[name][index] for name in state_table.KINEMATICS} | {"row": index}
    rows |= project_states(sector, rows)
    rows["boundary_nm"] = sector.compute_boundary_nm(rows["x_nm"], rows["y_nm"])
    rows = cleaning.take_rows(rows, np.flatnonzero(rows["boundary_nm"] >= -MARGIN_NM))
    for name in {*state_table.PREVIOUS, *state_table.MEANS} & traffic.columns.keys():
        rows[name] = traffic.columns[name][rows["row"]]

    inside = sector.contains(*(rows[name] for name in state_table.COORDINATES))
    position = np.stack([rows[name] for name in columns.STATE[:3]])
    velocity = volumes.convert_velocity_per_second(*(rows[name] for name in columns.STATE[3:]))
    output = {name: rows[name] for name in _COMPUTED_COLUMNS}
    output["inside"], output["entered"] = inside, _flag_entered(sector, rows, inside)
    output["inside_ahead"] = sector.contains_nm(position + columns.HORIZON_S * velocity)
    output["entry_s"], output["exit_s"] = sector.predict_entry_and_exit_s(
        position, velocity, inside
    )
    if "mean_latitude" in rows:
        output |= project_states(sector, rows, "mean_")
    return output


def project_states(sector: volumes.Sector, rows: Columns, prefix: str = "") -> Columns:
    """Returns `columns.STATE` of `rows` in the plane of `sector`; all names have `prefix`."""
    x_nm, y_nm, rotation_deg = sector.project_points(
        rows[f"{prefix}latitude"], rows[f"{prefix}longitude"]
    )
    track_rad = np.radians(rows[f"{prefix}track_deg"] + rotation_deg)
    speed_kt = rows[f"{prefix}groundspeed_kt"]
    state = (
        *(x_nm, y_nm, rows[f"{prefix}altitude_ft"]),
        *(speed_kt * np.sin(track_rad), speed_kt * np.cos(track_rad)),
        rows[f"{prefix}vertical_rate_fpm"],
    )
    return {prefix + name: values for name, values in zip(columns.STATE, state, strict=True)}


def _describe_overflow(name: str, time_s: int, count: int) -> str:
    return (
        f"Sector {name} has {count:,} aircraft in or near it at {times.format_iso(time_s)}, and "
        f"the limit is {MAX_AIRCRAFT:,}. Use a smaller sector, or check that the identifier is "
        "per aircraft, not per row."
    )


def _raise_overflow(_: str, message: str) -> None:
    raise errors.InputError(message)
