"""Builds the state table, the snapshot table and their receipt from a `DataConfig`."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from data_tools import samples, stored
from data_tools.airspace import sectors, volumes
from data_tools.annotations import instructions
from data_tools.config import DataConfig, format_flag
from data_tools.readers import prefetch, times, trajectories
from data_tools.readers import tracks as track_files
from data_tools.receipt import Receipt, format_counts, format_names
from data_tools.snapshots import builder, interpolation, sector_table, state_table
from data_tools.tracks import windowing
from hgrl_jax import errors

# Readers may skip traffic that is further than this from every sector.
_CROP_MARGIN_NM = 100.0

StateCallback = Callable[[pd.DataFrame], None]


def snapshot_table(
    config: DataConfig, tracks: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, Receipt]:
    """Returns the snapshot table and receipt of `tracks`, or of `config.tracks` if None."""
    receipt = Receipt()
    return pd.concat(pieces(config, receipt, tracks), ignore_index=True), receipt


def pieces(
    config: DataConfig,
    receipt: Receipt,
    tracks: pd.DataFrame | None = None,
    on_states: StateCallback | None = None,
) -> Iterator[pd.DataFrame]:
    """Yields `snapshot_table(config, tracks)` in chunks of whole minutes, updating `receipt`.

    Errors that depend on the entire recording, such as no track entering any sector,
    are raised after the last chunk. `on_states` receives each chunk of the state table,
    uncropped, before its snapshots are yielded. It is never called for a snapshot table.
    """
    log = instructions.read(config) if config.instructions else None
    minute_count, gap_count, first_gap = 0, 0, ""
    for table in _iter_tables(config, receipt, tracks, on_states):
        has_data = table["has_data"].groupby(table["time"]).any()
        gaps_s = times.to_epoch_seconds(has_data.index.to_series()[~has_data])
        minute_count, gap_count = minute_count + len(has_data), gap_count + len(gaps_s)
        if len(gaps_s) and not first_gap:
            first_gap = f", the first at {times.format_iso(gaps_s[0])}"
        yield instructions.apply(table, log) if log else table
    receipt.add_note("Minutes", f"{minute_count:,}, of which {gap_count:,} have no data{first_gap}")
    if log:
        log.add_receipt_notes(receipt)


def iter_state_tables(
    config: DataConfig, receipt: Receipt, tracks: pd.DataFrame | None = None
) -> Iterator[pd.DataFrame]:
    """Yields the state table of `tracks`, or of `config.tracks` if None, updating `receipt`.

    The chunks are whole minutes in time order. `state_table` describes their columns.
    """
    source = _resolve_tracks(config, receipt, tracks)
    if stored.is_table(source, config):
        raise errors.InputError(
            "The tracks are a snapshot table, which omits the traffic far from its sectors. Pass "
            "the tracks, or a state table: the output of data_tools.prepare without --sectors."
        )
    return _iter_state_tables(source, config, receipt)


def iter_prepared_tables(config: DataConfig, receipt: Receipt) -> Iterator[pd.DataFrame]:
    """Yields `pieces(config, receipt)`, or the state table if the input has no sectors."""
    if config.sectors or stored.is_table(_resolve_tracks(config, receipt, None), config):
        return pieces(config, receipt)
    for name in ("instructions", "heights", "unions", "select"):
        if getattr(config, name):
            raise errors.InputError(f"--{name} needs --sectors; a state table has neither.")
    receipt.add_note("Sectors", "none, so the output is a state table")
    return iter_state_tables(config, receipt)


def _resolve_tracks(
    config: DataConfig, receipt: Receipt, tracks: pd.DataFrame | None
) -> pd.DataFrame | str:
    if tracks is not None:
        return tracks
    if not (source := config.tracks):
        raise errors.InputError(f"No tracks were given; set {format_flag('tracks', 'FILE')}.")
    is_sample = source in samples.TRACKS
    receipt.add_note("Tracks", f"{source}, from {samples.CREDITS[source]}" if is_sample else source)
    return str(samples.fetch_tracks(source)) if is_sample else source


def _iter_tables(
    config: DataConfig,
    receipt: Receipt,
    tracks: pd.DataFrame | None,
    on_states: StateCallback | None,
) -> Iterator[pd.DataFrame]:
    """Yields a stored snapshot table, or tables built from tracks, without instructions."""
    source = _resolve_tracks(config, receipt, tracks)
    if stored.is_table(source, config):
        yield from _iter_saved_snapshots(source, config, receipt)
        return
    airspaces = sectors.read(config, receipt)
    state_tables = _iter_state_tables(source, config, receipt, () if on_states else airspaces)
    yield from join_sectors(prefetch.prefetch_items(state_tables), airspaces, receipt, on_states)


def _iter_saved_snapshots(
    source: pd.DataFrame | str, config: DataConfig, receipt: Receipt
) -> Iterator[pd.DataFrame]:
    if (config.unions or config.heights) and not config.sectors:
        raise errors.InputError(
            f"{'unions' if config.unions else 'heights'} is set, but the sectors of a snapshot "
            "table cannot be changed. Pass the tracks or a state table, with the sectors."
        )
    _reject_exclusions(config)
    receipt.add_note("Format", "snapshot table, which brings its own sectors")
    saved = stored.SavedTable(source, config)
    names = saved.first_rows.index.tolist()
    airspaces = sectors.read(config) if config.sectors else []
    if airspaces:
        saved.check_sectors(airspaces)
        names = [sector.name for sector in airspaces]
    elif config.select:
        names = sectors.match_names(names, config.select.split(","))
    receipt.add_note("Sectors", format_names(names, 12))
    for table in saved.iter_tables():
        if len(selected := table[table["sector"].isin(names)]):
            yield stored.apply_declared_values(selected, airspaces)


def _iter_state_tables(
    source: pd.DataFrame | str,
    config: DataConfig,
    receipt: Receipt,
    airspaces: Sequence[volumes.Sector] = (),
) -> Iterator[pd.DataFrame]:
    names = stored.read_column_names(source, config)
    if names >= stored.STATE_SIGNATURE:
        _reject_exclusions(config)
        receipt.add_note("Format", "state table")
        for table in stored.SavedTable(source, config).iter_tables():
            if interpolation.INTERPOLATED in table and table[interpolation.INTERPOLATED].any():
                receipt.add_note("Traffic", interpolation.NOTE)
            yield table
        return
    if trajectories.is_trajectory_header(names):
        _reject_exclusions(config)
        yield from interpolation.iter_state_tables(
            trajectories.read_waypoints(source, config, receipt), receipt, config.minute_means
        )
        return
    if isinstance(source, str):
        batches = track_files.read(source, config, receipt, airspaces, _CROP_MARGIN_NM)
    else:
        batches = track_files.from_frame(source, config, receipt)
    state_builder = builder.StateBuilder(config, receipt, is_streaming=False)
    for shards in windowing.iter_windows(prefetch.prefetch_items(batches), receipt):
        if len(table := state_builder.build_table(shards)):
            yield table
    state_builder.flush_unit_check()
    if not receipt.rows:
        raise errors.InputError("The tracks contain no reports: the input is empty.")
    if not receipt.flights:
        raise errors.InputError(
            f"None of the {receipt.rows:,} reports is of an aircraft in flight: "
            f"{', '.join(format_counts(receipt.dropped))}. "
            f"Check {format_flag('units', 'UNITS')} and the columns."
        )


def _reject_exclusions(config: DataConfig) -> None:
    if config.parse_excluded_codes():
        raise errors.InputError(
            "exclude_squawks and exclude_categories need the original tracks; saved tables and "
            "trajectories have no squawk or category."
        )


def join_sectors(
    state_tables: Iterable[pd.DataFrame],
    airspaces: list[volumes.Sector],
    receipt: Receipt,
    on_states: StateCallback | None = None,
) -> Iterator[pd.DataFrame]:
    """Yields the snapshot table of consecutive `state_tables` in `airspaces`, updating `receipt`.

    The table has no instructions. Raises `InputError` at the end if no track enters any sector.
    `on_states` is as for `pieces`.
    """
    join = sector_table.SectorJoin(airspaces)
    corners, entered_names = [], set()
    for states in state_tables:
        if on_states:
            on_states(states)
        if len(positions := states[list(state_table.COORDINATES)].dropna()):
            corners += [positions.min(), positions.max()]
        for table in join.iter_tables(states):
            entered_names.update(table["sector"][table["inside"]].unique())
            yield table
    join.coverage.update_receipt(receipt)
    check_entries(airspaces, entered_names, np.array(corners), receipt)


def check_entries(
    airspaces: list[volumes.Sector], entered_names: set[str], corners: np.ndarray, receipt: Receipt
) -> None:
    """Raises `InputError` if no track enters `airspaces`; else notes the empty ones in `receipt`.

    `entered_names` are the sectors with an aircraft, and `corners` is `[R, 3]` latitudes,
    longitudes and altitudes that bound the traffic.
    """
    if not len(corners):
        raise errors.InputError(
            "No aircraft is airborne at a whole minute; use a longer recording."
        )
    empty = [sector for sector in airspaces if sector.name not in entered_names]
    names = format_names([sector.name for sector in empty])
    if not entered_names:
        west, south, east, north = empty[0].bounds
        limits = np.array([(south, west, empty[0].floor_ft), (north, east, empty[0].ceiling_ft)])
        raise errors.InputError(
            f"No track enters {names} at a whole minute. The tracks cover "
            f"{_format_extent(corners)}; {empty[0].name} covers {_format_extent(limits)}. "
            "Check the heights, their units, and that longitude comes first in sectors."
        )
    if empty:
        receipt.add_note("Sectors", f"no track enters {names}")


def _format_extent(points: np.ndarray) -> str:
    (south, west, min_ft), (north, east, max_ft) = points.min(axis=0), points.max(axis=0)
    return (
        f"latitude {south:.2f} to {north:.2f}, longitude {west:.2f} to {east:.2f}, "
        f"{min_ft:,.0f} to {max_ft:,.0f} ft"
    )
