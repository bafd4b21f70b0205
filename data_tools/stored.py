"""Writes snapshot and state tables incrementally, and reads them back."""

import contextlib
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from data_tools import files
from data_tools.airspace import volumes
from data_tools.config import DataConfig
from data_tools.io import sources
from data_tools.readers import prefetch, tables, times, trajectories, values
from data_tools.receipt import format_names
from data_tools.snapshots import interpolation, sector_table, state_table, stitching
from hgrl_jax import columns, errors

_SNAPSHOT_SIGNATURE = {"x_nm", "inside", "sector"}
STATE_SIGNATURE = {"report_age_s", "track_change_deg", "has_data"}
_TEXT_COLUMNS = ("sector", *columns.IDENTITY, state_table.TRACK_ENDS, interpolation.AIRCRAFT_TYPE)
_BOOLEAN_COLUMNS = ("has_data", "simulated", interpolation.INTERPOLATED, *columns.MEMBERSHIP)
# Tables of versions 0.1 and 0.2 lack these.
_OPTIONAL_COLUMNS = (columns.ENTRIES, *columns.LIMITS, state_table.TRACK_ENDS)
# Only the state table of trajectories has these.
_TRAJECTORY_COLUMNS = (interpolation.INTERPOLATED, interpolation.AIRCRAFT_TYPE)
# No other column depends on these, so sectors that are given beside a table override them.
_DECLARED_COLUMNS = ("reference_density", *columns.LIMITS)
_MAX_OFFSET_NM = 0.01


def write(chunks: Iterable[pd.DataFrame], output_path: str) -> None:
    """Writes `chunks` to `output_path`: CSV, `.csv.gz`, `.parquet`, or `-` for stdout."""
    files.write_tables(prefetch.prefetch_items(chunks), output_path, use_arrow=True)


def is_table(tracks: pd.DataFrame | str, config: DataConfig) -> bool:
    """Returns whether `tracks`, or its first file read with `config`, is a snapshot table."""
    return read_column_names(tracks, config) >= _SNAPSHOT_SIGNATURE


def read_column_names(tracks: pd.DataFrame | str, config: DataConfig) -> set[str]:
    """Returns the column names of `tracks`, or of its first file read with `config`."""
    if isinstance(tracks, pd.DataFrame):
        return set(tracks.columns)
    for source in sources.find_sources(tracks):
        # The reader of tracks skips and lists such files.
        skipped_errors = (sources.CorruptFileError, sources.NoTableError)
        with contextlib.suppress(*skipped_errors), source.annotate_errors():
            if trajectories.is_so6(source):
                return set(trajectories.SO6_FIELDS)
            return set() if source.is_json else set(tables.read_column_names(source, config))
    return set()


def read(tracks: pd.DataFrame | str, config: DataConfig) -> pd.DataFrame:
    """Reads the saved table `tracks` with `config`, in the pipeline's dtypes and order."""
    return pd.concat(SavedTable(tracks, config).iter_tables(), ignore_index=True)


def apply_declared_values(table: pd.DataFrame, sectors: Sequence[volumes.Sector]) -> pd.DataFrame:
    """Returns the snapshot `table` with the limits and references that `sectors` declare."""
    index = pd.Index([sector.name for sector in sectors]).get_indexer(table["sector"])
    updated = {}
    for name in _DECLARED_COLUMNS:
        declared = np.array([*(getattr(sector, name) for sector in sectors), np.nan])[index]
        updated[name] = np.where(np.isnan(declared), table[name], declared)
    return table.assign(**updated)


class SavedTable:
    """The snapshot or state table `tracks`, a DataFrame or a path that is read with `config`.

    Attributes:
        first_rows: one row of each sector, with an aircraft if possible, indexed by sorted
            name. Empty for a state table.
    """

    def __init__(self, tracks: pd.DataFrame | str, config: DataConfig) -> None:
        self._tracks, self._config = tracks, config
        self._is_sorted = True
        last_time: list[pd.Series] = []
        first_rows: list[pd.DataFrame] = []
        extents: dict[int, stitching.Extent] = {}
        is_each_sorted = True
        for index, table in self._iter_batches():
            is_sorted = pd.concat([*last_time, table["time"]]).is_monotonic_increasing
            self._is_sorted &= is_sorted
            is_each_sorted &= (
                is_sorted if index in extents else table["time"].is_monotonic_increasing
            )
            last_time = [table["time"][-1:]]
            if "sector" in table:
                first_rows = [_select_first_rows(pd.concat([*first_rows, table]))]
            else:
                extents[index] = stitching.measure_extent(table, extents.get(index))
        # The indices of the files in time order, if they are consecutive state tables.
        self._order = sorted(extents, key=lambda index: extents[index].first_s)
        if not (is_each_sorted and stitching.are_consecutive([extents[i] for i in self._order])):
            self._order = []
        if not last_time:
            raise errors.InputError("The saved table has no rows; regenerate it.")
        self.first_rows = first_rows[0].set_index("sector") if first_rows else pd.DataFrame()

    def iter_tables(self) -> Iterator[pd.DataFrame]:
        """Yields whole minutes in time order. A table that is not sorted is loaded at once.

        Consecutive state tables are joined as `stitching` describes.
        """
        batches: Iterable[tuple[int, pd.DataFrame]] = self._iter_batches()
        if len(self._order) < 2:
            yield from _iter_minutes((table for _, table in batches), self._is_sorted)
            return
        if self._order != sorted(self._order):
            batches = sorted(batches, key=lambda batch: self._order.index(batch[0]))
        stitcher = stitching.Stitcher()
        for _, part in itertools.groupby(batches, operator.itemgetter(0)):
            stitcher.start_part()
            chunks = _iter_minutes((table for _, table in part), is_sorted=True)
            yield from filter(len, map(stitcher.join_chunk, chunks))

    def check_sectors(self, sectors: Sequence[volumes.Sector]) -> None:
        """Raises `InputError` unless the snapshot table was built with each of `sectors`."""
        for sector in sectors:
            if sector.name not in self.first_rows.index:
                problem = f"has no sector {sector.name}"
            elif name := _find_difference(sector, self.first_rows.loc[sector.name]):
                problem = f"has another {name} for {sector.name}"
            else:
                continue
            raise errors.InputError(
                f"The snapshot table {problem}, and its sectors cannot be changed. Omit the "
                "sectors and unions, or pass the tracks or a state table."
            )

    def _iter_batches(self) -> Iterator[tuple[int, pd.DataFrame]]:
        """Yields the index of a file with each batch of its rows."""
        if isinstance(self._tracks, pd.DataFrame):
            if len(self._tracks):
                yield 0, _parse_table(self._tracks.reset_index(drop=True), self._config)
            return
        for index, source in enumerate(sources.find_sources(self._tracks)):
            with source.annotate_errors():
                for frame in filter(len, tables.iter_batches(source, self._config)):
                    yield index, _parse_table(frame, self._config)


def _iter_minutes(batches: Iterable[pd.DataFrame], is_sorted: bool) -> Iterator[pd.DataFrame]:
    """Yields `batches` as whole minutes in time order; all at once unless `is_sorted`."""
    pending: list[pd.DataFrame] = []
    for table in batches:
        pending.append(table)
        if is_sorted and len(table) >= tables.BATCH_ROWS // 8:
            rows = pd.concat(pending)
            is_last = rows["time"] == rows["time"].iloc[-1]
            pending = [rows[is_last]]
            if not is_last.all():
                yield _fill_entries(_sort_rows(rows[~is_last]))
    yield _fill_entries(_sort_rows(pd.concat(pending)))


def _parse_table(frame: pd.DataFrame, config: DataConfig) -> pd.DataFrame:
    is_snapshot = is_table(frame, config)
    kind, names, means = (
        ("snapshot", sector_table.COLUMNS, columns.MEANS)
        if is_snapshot
        else ("state", state_table.COLUMNS, state_table.MEANS)
    )
    has_means = config.minute_means or means[0] in frame
    names += means if has_means else ()
    names += tuple(name for name in _TRAJECTORY_COLUMNS if name in frame and not is_snapshot)
    frame = frame.assign(**{name: np.nan for name in _OPTIONAL_COLUMNS if name not in frame})
    if missing := [name for name in names if name not in frame]:
        raise errors.InputError(
            f"The {kind} table lacks {format_names(missing)}; regenerate it with "
            f"data_tools.prepare{' --minute_means' if has_means else ''}."
        )
    decimal = values.detect_decimal_mark(frame)
    time_s = times.parse_seconds(frame["time"], config, decimal)
    if (is_invalid := ~(time_s % 60 == 0)).any():
        cell = values.describe_cell(frame["time"], is_invalid)
        raise errors.InputError(f"{cell} is not a whole minute.")
    parsed = {"time": times.to_utc(time_s.astype(np.int64))}
    for name in names[1:]:
        if name in _TEXT_COLUMNS:
            parsed[name] = values.parse_text(frame[name]).array
        elif name in _BOOLEAN_COLUMNS:
            parsed[name] = values.parse_flags(frame[name]) == 1
        else:
            parsed[name] = values.parse_numbers(frame[name], decimal)
    table = pd.DataFrame(parsed, copy=False)
    if is_snapshot:
        is_invalid, problem = table["sector"].isna(), "has no sector"
    else:
        is_valid = np.isfinite(table[[*state_table.KINEMATICS, "report_age_s"]]).all(axis=1)
        is_valid &= table["latitude"].abs() <= 90
        is_invalid = is_valid != table["flight"].notna()
        problem = "has a flight without a complete state, or a state without a flight"
    if is_invalid.any():
        raise errors.InputError(f"{values.describe_cell(frame['time'], is_invalid)} {problem}.")
    return table


def _sort_rows(table: pd.DataFrame) -> pd.DataFrame:
    keys = ["time", "sector"] if "sector" in table else ["time"]
    table = table.sort_values(keys, kind="stable", ignore_index=True)
    if (is_duplicate := table.duplicated([*keys, "flight"])).any():
        raise errors.InputError(
            f"The saved table has a duplicate flight at {table['time'][is_duplicate].iloc[0]}."
        )
    if (name := interpolation.INTERPOLATED) in table:  # It is null in files that lack it.
        table[name] = table[name].eq(True)
    return table


def _fill_entries(table: pd.DataFrame) -> pd.DataFrame:
    """Returns whole minutes of `table`, in which null `entries` are the sum of `entered`."""
    if columns.ENTRIES not in table:
        return table
    entries = table[columns.ENTRIES]
    if entries.isna().any():
        entries = entries.fillna(table.groupby(["time", "sector"])["entered"].transform("sum"))
    return table.assign(**{columns.ENTRIES: entries.astype(np.int64)})


def _select_first_rows(table: pd.DataFrame) -> pd.DataFrame:
    rows = table[~table.assign(flight=table["flight"].isna()).duplicated(["sector", "flight"])]
    return rows.sort_values(["sector", "flight"]).drop_duplicates("sector")


def _find_difference(sector: volumes.Sector, row: pd.Series) -> str:
    """Returns the name of a property of `sector` that contradicts the snapshot `row`, or ""."""
    for name in columns.SECTOR:
        is_equal = math.isclose(getattr(sector, name), row[name], rel_tol=1e-4)
        if not is_equal and name not in _DECLARED_COLUMNS:
            return name
    x_nm, y_nm, _ = sector.project_points(*(np.array([row[name]]) for name in columns.POSITION))
    return "outline" if np.hypot(x_nm - row["x_nm"], y_nm - row["y_nm"]) > _MAX_OFFSET_NM else ""
