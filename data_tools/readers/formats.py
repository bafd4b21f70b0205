"""Converts tables of tracks to reports, the input of cleaning."""

import collections
import copy
from collections.abc import Callable

import numpy as np
import pandas as pd

from data_tools.airspace import geodesy
from data_tools.config import DataConfig, format_flag
from data_tools.readers import exclusions, tables, times, track_columns, values
from data_tools.receipt import Receipt, format_names
from hgrl_jax import errors, units

_NO_ADDRESS = "000000"
_ADDRESS_HEADERS = ("icao24", "hex", "icao", "icao_address")
# Other SBS messages announce changes of status, in the callsign's field.
_SBS_REPORT_MESSAGES = ("MSG", "MLAT")
# Consecutive positions of one aircraft are within this distance, plus that flown at this speed.
_MAX_POSITION_ERROR_NM, _MAX_SPEED_KT = 1.0, 1_000.0
_MAX_JUMP_FRACTION = 0.05
_MAX_CALLSIGNS_PER_FLIGHT = 3
# In this many rows over this long a time, some aircraft reports twice.
_MIN_UNIQUE_ROW_COUNT, _MIN_UNIQUE_SPAN_S = 20, 180
_MAX_MIDNIGHT_INTERVAL_S = 600
# Bounds the memory of a live feed. It exceeds the number of aircraft in flight worldwide.
_MAX_SPELLING_COUNT = 2**16


class ReportBuilder:
    """Converts the batches of one input to reports, reading each batch like the earlier ones.

    `config` overrides column names and units. `receipt` records the format and row counts.
    """

    def __init__(self, config: DataConfig, receipt: Receipt) -> None:
        self._config, self._receipt = config, receipt
        self._time_parser = times.TimeParser(config)
        self._position_time_parser = times.TimeParser(config)
        self.exclusions = exclusions.Exclusions(config, receipt)
        self._unused_headers: set[str] = set()
        self._default_identifier = ""
        # The first spelling of each normalised identifier, least recently used first.
        self._spellings: collections.OrderedDict[str, str] = collections.OrderedDict()

    def start_file(self, default_identifier: str) -> None:
        """Starts a file, whose flight is `default_identifier` if it has no identifier column."""
        self._default_identifier = default_identifier
        self._time_parser.start_file()
        self._position_time_parser.start_file()

    def build_reports(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Returns the next batch, `frame`, as reports; drops rows with no time or identifier.

        The columns are `time_s` (when the report was available) and `position_s` (when its position
        was measured), in epoch seconds; `identifier` and `callsign`; `latitude`, `longitude`,
        `altitude` (ft), `groundspeed` (kt), `track` and `vertical_rate` (ft/min); `onground` (1, 0
        or NaN); `simulated`; `has_flight_id`, true where `identifier` is a flight ID rather than an
        airframe's; and `airframe`, the address of such a flight, if known, or the name of a file
        that holds one flight and no address.

        After `values.CellError`, the batch can be passed again without the invalid rows.
        """
        parsers = copy.copy(self._time_parser), copy.copy(self._position_time_parser)
        try:
            return self._convert_batch(frame)
        except values.CellError:
            self._time_parser, self._position_time_parser = parsers
            raise

    def _convert_batch(self, frame: pd.DataFrame) -> pd.DataFrame:
        config, receipt = self._config, self._receipt
        table_format = track_columns.detect_format(frame)
        if "sbs_message" in frame:
            frame = frame[frame["sbs_message"].isin(_SBS_REPORT_MESSAGES)]
        columns, column_units = track_columns.resolve_columns(
            frame, table_format, config, needs_identifier=not self._default_identifier
        )
        used_headers = {str(column.name) for column in columns.values()}
        # Series copy their attrs in every operation.
        for column in columns.values():
            column.attrs = {}
        if "position" in columns:
            columns |= _split_positions(columns.pop("position"))
        decimal = _infer_decimal_mark(columns)
        time_column = times.combine_date_and_time(columns.get("date"), columns.get("timestamp"))
        time_s = position_s = self._time_parser.parse_seconds(time_column, decimal)
        if "last_position" in columns:
            measured_s = self._position_time_parser.parse_seconds(columns["last_position"], decimal)
            position_s = np.fmin(time_s, measured_s)
        quantities = _parse_quantities(columns, column_units, decimal, config)
        if not set(track_columns.IDENTIFIERS) & set(columns):
            if not _is_single_aircraft(time_s, quantities):
                tables.select_columns(frame, {}, ["icao24"], config)  # Raises, listing the columns.
            columns["callsign"] = pd.Series(self._default_identifier, frame.index, "str")
            receipt.add_note("Columns", "no identifier, so each file is a flight of its name")
        identifiers = _parse_identifiers(columns, time_s, self._unify_spellings)
        if (
            self._default_identifier
            and not {"flight_id", "icao24"} & set(columns)
            and identifiers["callsign"].nunique() <= _MAX_CALLSIGNS_PER_FLIGHT
            and _is_single_aircraft(time_s, quantities)
        ):
            # The file stands in for the address where the callsign is blank, shared or changes.
            identifiers["airframe"] = identifiers["airframe"].fillna(self._default_identifier)
            callsign = identifiers["callsign"].ffill()
            identifiers["identifier"] = callsign.fillna(self._default_identifier)
        _reject_repeated_day(time_column, time_s, identifiers["identifier"])
        is_simulated = np.full(len(frame), table_format.simulated)
        if "simulated" in columns:
            is_simulated |= values.parse_flags(columns["simulated"]) == 1
        reports = pd.DataFrame(
            {
                "time_s": time_s,
                "position_s": position_s,
                **identifiers,
                **quantities,
                "simulated": is_simulated,
            },
            copy=False,
        )
        unit_summary = ", ".join(
            f"{n} in {unit}" for n, unit in column_units.items() if n in columns
        )
        receipt.add_note(
            "Format", f"{frame.attrs.get('format', table_format.name)}; {unit_summary}"
        )
        known_headers = used_headers | self._unused_headers
        if "format" in frame.attrs:  # The columns of a feed are not the user's.
            known_headers |= set(track_columns.CODE_NAMES)
        if unused := [name for name in tables.get_header(frame) if name not in known_headers]:
            self._unused_headers.update(unused)
            receipt.add_note("Columns", f"not used: {format_names(unused, 20)}")
        for name, header in config.parse_pairs("columns").items():
            is_used = values.normalize_name(header) in map(values.normalize_name, used_headers)
            if name in columns and not is_used:
                receipt.add_note(
                    "Columns",
                    f"WARNING: the tracks have no {header!r}, so {name} is {columns[name].name!r}",
                )
        is_valid = (np.abs(time_s) < 1e10) & reports["identifier"].notna().to_numpy()
        receipt.rows += len(reports)
        receipt.dropped["without a time or an identifier"] += int((~is_valid).sum())
        codes = {
            name: columns[name][is_valid] for name in track_columns.CODE_NAMES if name in columns
        }
        return self.exclusions.filter_reports(
            reports if is_valid.all() else reports[is_valid], codes
        )

    def _unify_spellings(self, identifiers: pd.Series) -> pd.Series:
        """Returns `identifiers`, each spelt as the first that has the same normalised form."""
        names = identifiers.dropna().drop_duplicates()
        spellings = {}
        for name, key in zip(
            names.tolist(), values.normalize_identifiers(names).tolist(), strict=True
        ):
            spellings[name] = self._spellings.setdefault(key, name)
            self._spellings.move_to_end(key)
        while len(self._spellings) > _MAX_SPELLING_COUNT:
            self._spellings.popitem(last=False)
        is_unchanged = list(spellings) == list(spellings.values())
        return identifiers if is_unchanged else identifiers.map(spellings)


def _parse_quantities(
    columns: dict[str, pd.Series], column_units: dict[str, str], decimal: str, config: DataConfig
) -> dict[str, np.ndarray]:
    """Returns the position, motion and `onground` in `columns`, in the units of reports."""
    missing = np.full(len(columns["altitude"]), np.nan)
    onground = values.parse_flags(columns["onground"]) if "onground" in columns else missing
    if columns["altitude"].dtype.kind == "O":
        altitude = columns["altitude"].astype("str")
        if (is_ground := altitude.isin(["ground", "Ground", "GROUND"])).any():
            columns["altitude"] = altitude.mask(is_ground)
            onground = np.where(is_ground, 1.0, onground)

    def parse_column(name: str) -> np.ndarray:
        if name not in columns:
            return missing
        try:
            numbers = values.parse_numbers(columns[name], decimal)
        except values.CellError:
            numbers = values.parse_numbers(_strip_gnss_marks(name, columns[name]), decimal)
        scale = track_columns.UNITS[name][column_units[name]] if name in column_units else 1.0
        # Rounded so that 10,668 m is exactly 35,000 ft, not just below a floor at that altitude.
        return numbers if scale == 1 else np.round(numbers * scale, 6)

    if "latitude" in columns and "longitude" in columns:
        latitude, longitude = parse_column("latitude"), parse_column("longitude")
    else:
        latitude, longitude = _unproject_xy(parse_column("x"), parse_column("y"), config)
    return {
        "latitude": latitude,
        "longitude": longitude,
        **{n: parse_column(n) for n in ("altitude", "groundspeed", "track", "vertical_rate")},
        "onground": onground,
    }


def _strip_gnss_marks(name: str, column: pd.Series) -> pd.Series:
    """Returns `column`, the quantity `name`, without the H that marks a GNSS value in SBS logs."""
    cells = column.astype("str").str.strip()
    is_gnss = cells.str.fullmatch(r"-?\d+H")
    if name == "altitude" and is_gnss.any():
        raise errors.InputError(
            f"{values.describe_cell(column, is_gnss)} is a GNSS height, and sectors need the "
            "barometric altitude. Record the feed without the --gnss option of readsb or dump1090."
        )
    return cells.mask(is_gnss, cells.str[:-1]) if name == "vertical_rate" else column


def _split_positions(position: pd.Series) -> dict[str, pd.Series]:
    """Returns the `latitude` and `longitude` of `position`, whose cells are `LAT,LON`."""
    cells = values.parse_text(position)
    is_invalid = ~values.is_blank(cells) & (cells.str.count(",") != 1)
    if is_invalid.any():
        raise values.CellError(position, is_invalid, "is not LAT,LON.")
    patterns = {"latitude": ",.*", "longitude": ".*, *"}
    return {
        name: cells.str.replace(pattern, "", regex=True).rename(position.name)
        for name, pattern in patterns.items()
    }


def _is_single_aircraft(time_s: np.ndarray, quantities: dict[str, np.ndarray]) -> bool:
    """Returns whether one aircraft could fly through the positions in `quantities` at `time_s`."""
    points = np.stack([time_s, quantities["latitude"], quantities["longitude"]])
    points = points[:, np.isfinite(points).all(axis=0)]
    time_s, latitude, longitude = points[:, np.argsort(points[0], kind="stable")]
    if len(time_s) < 2:
        return True
    step_nm = geodesy.solve_inverse(latitude[:-1], longitude[:-1], latitude[1:], longitude[1:])[2]
    limit_nm = _MAX_POSITION_ERROR_NM + _MAX_SPEED_KT * np.diff(time_s) / units.SECONDS_PER_HOUR
    return bool(np.mean(step_nm > limit_nm) <= _MAX_JUMP_FRACTION)


def _infer_decimal_mark(columns: dict[str, pd.Series]) -> str:
    """Returns the first separator in a coordinate: degrees have no thousands separator."""
    for name in ("latitude", "longitude", "x", "y"):
        if name in columns and columns[name].dtype.kind == "O":
            cells = columns[name].dropna().head(500).astype("str")
            for mark in ".,":
                if cells.str.contains(mark, regex=False).any():
                    return mark
    return "."


def _unproject_xy(
    x_nm: np.ndarray, y_nm: np.ndarray, config: DataConfig
) -> tuple[np.ndarray, np.ndarray]:
    try:
        latitude, longitude = map(float, config.origin.split(","))
    except ValueError as error:
        raise errors.InputError(f"origin={config.origin!r} is invalid; write LAT,LON.") from error
    bearing_deg = np.degrees(np.arctan2(x_nm, y_nm))
    return geodesy.solve_direct(latitude, longitude, bearing_deg, np.hypot(x_nm, y_nm))


def _parse_identifiers(
    columns: dict[str, pd.Series],
    time_s: np.ndarray,
    unify_spellings: Callable[[pd.Series], pd.Series],
) -> dict:
    missing = pd.Series(None, pd.RangeIndex(len(time_s)), "str")
    flight, address, callsign = (
        values.parse_text(columns[name]).reset_index(drop=True) if name in columns else missing
        for name in track_columns.IDENTIFIERS
    )
    header = columns["icao24"].name if "icao24" in columns else ""
    if track_columns.split_unit(header)[0] in _ADDRESS_HEADERS:
        address = _normalize_addresses(address.rename(header))
    else:
        if "flight_id" not in columns and "icao24" in columns:
            _reject_row_numbers("icao24", address.rename(header), callsign, time_s)
        address = unify_spellings(address)
        callsign = unify_spellings(callsign) if "callsign" in columns else address
    identifier = address if "icao24" in columns else callsign
    has_flight_id, airframe = flight.notna(), missing
    if "flight_id" in columns:
        _reject_row_numbers("flight_id", flight.rename(columns["flight_id"].name), missing, time_s)
        identifier = unify_spellings(flight).fillna(identifier)
        airframe = address.where(address != _NO_ADDRESS)
    return {
        "identifier": identifier,
        "has_flight_id": has_flight_id,
        "airframe": airframe,
        "callsign": callsign,
    }


def _reject_row_numbers(
    name: str, identifier: pd.Series, callsign: pd.Series, time_s: np.ndarray
) -> None:
    """Raises if `identifier`, the column for `name`, is unique although aircraft must repeat."""
    if not identifier.is_unique:
        return
    time_s = time_s[np.isfinite(time_s)]
    is_long = len(time_s) >= _MIN_UNIQUE_ROW_COUNT and np.ptp(time_s) > _MIN_UNIQUE_SPAN_S
    # One poll of a feed is unique too, and its times may be stale, but its IDs are not a sequence.
    is_sequence = pd.to_numeric(identifier, errors="coerce").diff().abs().eq(1).mean() > 0.5
    if (is_long and is_sequence) or 0 < 2 * callsign.nunique() < callsign.count():
        raise errors.InputError(
            f"The column {identifier.name!r} numbers the rows, not the aircraft; name "
            f"the identifier column, as in {format_flag('columns', f'{name}=callsign')}."
        )


def _reject_repeated_day(column: pd.Series, time_s: np.ndarray, identifier: pd.Series) -> None:
    """Raises if each aircraft's `time_s` ascend, except for steps back of almost one day."""
    if not (np.diff(time_s) < _MAX_MIDNIGHT_INTERVAL_S - units.SECONDS_PER_DAY).any():
        return
    step_s = pd.Series(time_s).groupby(identifier).diff()
    is_midnight = (step_s + units.SECONDS_PER_DAY).between(0, _MAX_MIDNIGHT_INTERVAL_S)
    if is_midnight.any() and is_midnight[step_s < -_MAX_MIDNIGHT_INTERVAL_S].all():
        raise errors.InputError(
            f"{values.describe_cell(column, is_midnight)} is a day before the aircraft's previous "
            "row, as if midnight passed and the date did not change; give each row its own date. "
            "If the dates are right, sort by time."
        )


def _normalize_addresses(address: pd.Series) -> pd.Series:
    codes, unique = pd.factorize(address)
    is_corrupted = np.append(unique.str.fullmatch(r"\d[.,]\d+[eE]\+\d+"), False)[codes]
    if is_corrupted.any():
        raise errors.InputError(
            f"{values.describe_cell(address, is_corrupted)} is an address that a spreadsheet "
            "converted to a number; import that column as text."
        )
    unique = pd.Index(values.normalize_identifiers(pd.Series(unique)))
    # A spreadsheet drops the leading zeros of an address that is all digits.
    unique = unique.where(~unique.str.isdigit(), unique.str.pad(6, fillchar="0"))
    return pd.Series(unique.array.take(codes, allow_fill=True))
