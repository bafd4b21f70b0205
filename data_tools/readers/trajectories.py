"""Reads trajectories given as waypoints: SO6 files, and those of EUROCONTROL's R&D archive.

A waypoint table has `flight`, `callsign`, `aircraft_type`, `time_s`, `latitude`, `longitude`,
`altitude_ft` and `follows_gap`, which is true if no segment leads to the waypoint. The rows of a
flight are adjacent, and in the order in which they are flown.
"""

import io
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from data_tools.config import DataConfig
from data_tools.io import sources
from data_tools.readers import tables, times, values
from data_tools.receipt import Receipt
from hgrl_jax import errors, units

# SO6 has no header. Times are HHMMSS, dates YYMMDD, and positions minutes of arc.
SO6_FIELDS = (
    *("so6_segment", "origin", "destination", "aircraft_type", "start_time", "end_time"),
    *("start_flight_level", "end_flight_level", "status", "callsign", "start_date", "end_date"),
    *("start_latitude", "start_longitude", "end_latitude", "end_longitude"),
    *("flight_id", "sequence", "length_nm", "parity"),
)
_SO6_LINE = re.compile(
    rb"(?m)^(?:\xef\xbb\xbf)?(?:\S+ +){4}(?:\d{1,6} +){2}(?:-?[\d.]+ +){3}\S+ +(?:\d{6} +){2}"
    rb"(?:-?[\d.]+(?:[eE][-+]?\d+)? +){4}\S+ +\d+ "
)
_SO6_HEAD_BYTES = 1024
_ARCHIVE_ID, _ARCHIVE_TIME, _ARCHIVE_TYPE = "ectrl_id", "time_over", "ac_type"
_ARCHIVE_FIELDS = (
    *(_ARCHIVE_ID, "sequence_number", _ARCHIVE_TIME, "flight_level", "latitude", "longitude"),
)
_POINT_COLUMNS = ["flight", "time_s", "latitude", "longitude", "altitude_ft"]
# Successive segments that are further apart than this are not joined.
MAX_JOIN_S = 60
_MINUTES_PER_DEG = 60


def is_so6(source: sources.Source) -> bool:
    """Returns whether `source` starts with SO6 segments."""
    return bool(_SO6_LINE.search(source.read_head(_SO6_HEAD_BYTES)))


def is_trajectory_header(names: Collection[str]) -> bool:
    """Returns whether the column `names` are `SO6_FIELDS`, or those of an R&D archive file."""
    normalized = set(map(values.normalize_name, names))
    is_archive = _ARCHIVE_ID in normalized and normalized & {"sequence_number", _ARCHIVE_TYPE}
    return bool(is_archive) or SO6_FIELDS[0] in normalized


def read_waypoints(
    tracks: pd.DataFrame | str, config: DataConfig, receipt: Receipt
) -> pd.DataFrame:
    """Returns the waypoint table of `tracks`, which is read with `config`, updating `receipt`."""
    files: dict[str, pd.DataFrame] = {}
    types: dict[str, str] = {}
    if isinstance(tracks, pd.DataFrame):
        files["the DataFrame"] = _parse_archive_points(tracks, config, receipt)
    for source in sources.find_sources(tracks, receipt) if isinstance(tracks, str) else ():
        with source.annotate_errors():
            if is_so6(source):
                files[source.name] = _read_so6(source, config, receipt)
                continue
            names = set(map(values.normalize_name, tables.read_column_names(source, config)))
            if _ARCHIVE_ID not in names:
                raise errors.InputError(
                    "The file is neither SO6 nor a flight file of EUROCONTROL's R&D archive, "
                    "unlike those before it. Pass a glob that matches only trajectories."
                )
            if _ARCHIVE_TYPE in names:
                types |= _read_archive_types(source, config)
            elif names & {"entry_time", "exit_time"}:
                receipt.add_note("Skipped", f"{source.stem}, which has no positions")
            elif parts := [
                _parse_archive_points(frame, config, receipt)
                for frame in tables.iter_batches(source, config)
            ]:
                files[source.name] = pd.concat(parts)
    if not any(map(len, files.values())):
        raise errors.InputError(
            "The tracks contain no waypoints. From EUROCONTROL's R&D archive, pass a "
            "Flight_Points_Filed or Flight_Points_Actual file."
        )
    waypoints = _merge_files(files)
    if types:
        waypoints["aircraft_type"] = waypoints["flight"].map(types).astype("str")
    return waypoints


def _merge_files(files: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Returns the distinct waypoints of `files`, by flight, then file, then sequence number."""
    points = pd.concat(
        [table.assign(file=index) for index, table in enumerate(files.values())], ignore_index=True
    )
    flight_code = pd.factorize(points["flight"])[0]
    order = np.lexsort((points["sequence"], points["file"], flight_code))
    points = points.take(order).drop_duplicates(_POINT_COLUMNS, ignore_index=True)
    is_new_file = points["flight"].eq(points["flight"].shift()) & (points["file"].diff() > 0)
    is_conflict = is_new_file & (points["time_s"].diff() < -MAX_JOIN_S)
    if is_conflict.any():
        index, names = int(is_conflict.argmax()), list(files)
        first, second = points["file"][index - 1 : index + 1]
        raise errors.InputError(
            f"Flight {points['flight'][index]} has one trajectory in {names[first]} and another "
            f"in {names[second]}. Pass either the filed or the flown trajectories."
        )
    return points.drop(columns=["file", "sequence"])


def _read_so6(source: sources.Source, config: DataConfig, receipt: Receipt) -> pd.DataFrame:
    receipt.add_note("Format", "SO6 segments")
    # The last two fields are not needed, and extended SO6 has further ones.
    names = SO6_FIELDS[:-2]
    with source.open() as stream:
        text = io.TextIOWrapper(stream, config.encoding)
        try:
            rows = pd.read_csv(
                text, sep=r"\s+", names=names, usecols=range(len(names)), dtype="str", quoting=3
            )
        except pd.errors.ParserError as error:
            raise errors.InputError(f"The file is not valid SO6: {error}") from error
    if (is_short := rows["sequence"].isna()).any():
        raise values.CellError(
            rows["so6_segment"], is_short, f"has fewer than the {len(SO6_FIELDS)} fields of SO6."
        )
    rows["sequence"] = values.parse_numbers(rows["sequence"], ".")
    flight_code = pd.factorize(rows["flight_id"])[0]
    rows = rows.take(np.lexsort((rows["sequence"], flight_code)))
    starts, ends = (_parse_so6_points(rows, prefix) for prefix in ("start", "end"))
    is_joined = starts["flight"].eq(ends["flight"].shift())
    is_joined &= starts["time_s"] - ends["time_s"].shift() <= MAX_JOIN_S
    points = pd.concat([starts.assign(follows_gap=~is_joined), ends.assign(follows_gap=False)])
    interleaved = np.arange(len(points)).reshape(2, -1).T.ravel()
    return points.take(interleaved)


def _parse_so6_points(rows: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """Returns the points at the `prefix` end of the segments in `rows`."""
    date, clock = rows[f"{prefix}_date"], rows[f"{prefix}_time"]
    codes, dates = pd.factorize(date)
    day = pd.to_datetime(pd.Series(dates), format="%y%m%d", errors="coerce").take(codes)
    if day.isna().any():
        raise values.CellError(date, day.isna(), "is not a date as YYMMDD.")
    hours, remainder = np.divmod(values.parse_numbers(clock, "."), 10_000)
    minutes, seconds = np.divmod(remainder, 100)
    is_valid = (hours >= 0) & (hours <= 24) & (minutes < 60) & (seconds <= 60)
    if not is_valid.all():
        raise values.CellError(clock, ~is_valid, "is not a time as HHMMSS.")
    clock_s = hours * units.SECONDS_PER_HOUR + minutes * units.SECONDS_PER_MINUTE + seconds
    identity = {name: rows[name] for name in ("callsign", "aircraft_type", "sequence")}
    position = (rows[f"{prefix}_{name}"] for name in ("latitude", "longitude", "flight_level"))
    return pd.DataFrame(
        identity
        | {"flight": rows["flight_id"], "time_s": times.to_epoch_seconds(day) + clock_s}
        | _parse_position(*position, decimal=".", units_per_deg=_MINUTES_PER_DEG)
    )


def _parse_archive_points(
    frame: pd.DataFrame, config: DataConfig, receipt: Receipt
) -> pd.DataFrame:
    receipt.add_note("Format", "flight points of EUROCONTROL's R&D archive")
    aliases = dict.fromkeys(_ARCHIVE_FIELDS, ())
    flight, sequence, time, level, latitude, longitude = tables.select_columns(
        frame.reset_index(drop=True), aliases, _ARCHIVE_FIELDS, config
    ).values()
    decimal = values.detect_decimal_mark(frame)
    time_config = DataConfig(time_zone=config.time_zone, date_order=config.date_order or "dmy")
    points = {
        "flight": values.parse_text(flight),
        "sequence": values.parse_numbers(sequence, decimal),
        "time_s": times.parse_seconds(time, time_config, decimal),
        "follows_gap": False,
    }
    points |= dict.fromkeys(("callsign", "aircraft_type"), pd.Series(None, flight.index, "str"))
    return pd.DataFrame(points | _parse_position(latitude, longitude, level, decimal=decimal))


def _parse_position(
    latitude: pd.Series,
    longitude: pd.Series,
    level: pd.Series,
    *,
    decimal: str,
    units_per_deg: int = 1,
) -> dict[str, np.ndarray]:
    position = {"altitude_ft": values.parse_numbers(level, decimal) * units.FT_PER_FLIGHT_LEVEL}
    for name, column, limit_deg in (("latitude", latitude, 90), ("longitude", longitude, 360)):
        position[name] = values.parse_numbers(column, decimal) / units_per_deg
        if (is_invalid := np.abs(position[name]) > limit_deg).any():
            raise values.CellError(column, is_invalid, f"is not a {name}.")
    return position


def _read_archive_types(source: sources.Source, config: DataConfig) -> dict[str, str]:
    names = (_ARCHIVE_ID, _ARCHIVE_TYPE)
    frame = tables.read_source(source, config, may_be_empty=True)
    selected = tables.select_columns(frame, dict.fromkeys(names, ()), names, config)
    return dict(zip(*map(values.parse_text, selected.values()), strict=True))
