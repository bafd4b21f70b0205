"""Converts times in common notations to and from epoch seconds (UTC)."""

import datetime
import itertools
import math
import re
import warnings
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from data_tools.config import DataConfig, format_flag
from data_tools.readers import values
from hgrl_jax import errors, units

# Smaller numbers are seconds from the start of a run, not epoch seconds.
RELATIVE_BELOW_S = 1e8
_ZONE_SUFFIX = r"(?i):\d\d(?:\.\d+)? *(?:[ap]m *)?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)$"
# Rewritten as `+01:00`, since dateutil inverts the sign of `GMT+1`.
_NAMED_OFFSET = re.compile(r"(?i) *(?:gmt|utc) *([-+])(\d\d?):?(\d\d)?(?: \(.*\))?$")
_ZONE_IN_HEADER = re.compile(
    r"[(\[](?!UT\b)[A-Z]{1,3}[SDE]T[)\]]|(?i:(?<![a-z])local(?![a-z])|(utc|gmt) *[-+] *0?[1-9])"
)
_UTC_IN_HEADER = re.compile(
    r"(?i)(?:(?<![a-z])|(?<=time)|(?<=stamp))(utc|gmt|zulu)(?![a-z]| *[-+] *\d)"
)
# Spreadsheets and `strptime` give these dates to a time of day.
_PLACEHOLDER_DATE = r"^(?:1899-12-3[01]|1900-01-01)[ T]"
_CLOCK_OR_OFFSET = r"\d+(?::\d+)+(?:[.,]\d+)?(?: *[-+]\d\d:?\d\d)?"
_DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.]\d{2,4}\b"
_WEEKDAY = r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_TIME_OF_DAY = r"(?i)(?:[a-z]{3,9},? )?\d{1,2}:\d\d(:\d\d(\.\d+)?)? *([ap]m|z)?"
# Days since 1899-12-30, as a spreadsheet stores the years 1982 to 2064.
_SERIAL_DAYS, _SERIAL_EPOCH_DAY = (30_000, 60_000), 25_569
_MAX_ROUNDED_SERIAL_SPAN_DAYS = 50
# Rows in time order may step back this far, as the reports of several receivers do.
_ORDER_TOLERANCE_S = 60
_DAY_S, _HOUR_S = units.SECONDS_PER_DAY, units.SECONDS_PER_HOUR


class TimeParser:
    """Parses the batches of one input, applying the first batch's reading to the later ones.

    `config` supplies `time_zone`, `date_order` and `start`.
    """

    def __init__(self, config: DataConfig) -> None:
        self._config = config
        self._is_serial: bool | None = None
        self._date_order = config.date_order
        self.start_file()

    def start_file(self) -> None:
        """Dates the next times of day by `config.start` again, whatever midnights have passed."""
        self._midnight_count, self._last_clock_s = 0, math.nan

    def parse_seconds(self, column: pd.Series, decimal: str = "") -> np.ndarray:
        """Returns `column` as float64 epoch seconds, NaN where blank.

        Accepts datetimes, text with the `decimal` mark, and epoch numbers in s, ms, us or ns.
        """
        if column.dtype.kind == "M":
            return _from_datetimes(pd.DatetimeIndex(column), self._config, column.name)
        if column.dtype.kind in "fiu":
            return self._from_numbers(values.parse_numbers(column), column)
        codes, cells = _encode_cells(column)
        if cells.str.fullmatch(_TIME_OF_DAY).any():
            codes, cells = _encode_cells(self._add_dates(column, codes, cells))
        is_present = ~values.is_blank(cells).to_numpy()
        parsed = np.full(len(cells) + 1, np.nan)
        if is_present.any():
            try:
                parsed[:-1][is_present] = self._from_text(cells[is_present], decimal)
            except values.CellError as error:  # It lists only the first row of each cell.
                error.rows = column.index[np.append(cells.index.isin(error.rows), False)[codes]]
                raise
        return parsed[codes]

    def _from_numbers(self, numbers: np.ndarray, column: pd.Series) -> np.ndarray:
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        finite = numbers[~np.isnan(numbers)]
        if not len(finite):
            return numbers
        median = np.median(finite)
        if median >= RELATIVE_BELOW_S:
            ticks_per_second = 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], median)
            return np.round(numbers / ticks_per_second, 3) if ticks_per_second > 1 else numbers
        if self._is_serial is None:
            self._is_serial = not self._config.start and _is_serial_date(finite, column)
        if not self._is_serial:
            return numbers + parse_start_s(self._config)
        time_s = np.round((numbers - _SERIAL_EPOCH_DAY) * _DAY_S)
        datetimes = pd.DatetimeIndex(time_s.astype("datetime64[s]"))
        return _from_datetimes(datetimes, self._config, column.name)

    def _from_text(self, cells: pd.Series, decimal: str) -> np.ndarray:
        if cells.str.fullmatch(r"(?i)-?[\d,' ]*\.?[\d,]*(e\+?\d+)?").mean() > 0.5:
            is_rounded = cells.str.fullmatch(r"(?i)\d[.,]\d{1,6}e\+?(09|9|1\d)")
            if is_rounded.mean() > 0.5:
                raise errors.InputError(
                    f"{values.describe_cell(cells, is_rounded)} has lost its last digits, as "
                    "happens in a spreadsheet; export the times in full."
                )
            if not cells.str.fullmatch(r"(19|20)\d{10}(\d\d)?").all():
                return self._from_numbers(values.parse_numbers(cells, decimal), cells)
        self._date_order = _resolve_date_order(cells, self._date_order)
        return _from_dates(cells, self._config, day_first=self._date_order == "dmy")

    def _add_dates(self, column: pd.Series, codes: np.ndarray, cells: pd.Series) -> pd.Series:
        """Returns `column` with a date before each time of day, counting from `config.start`."""
        is_clock = cells.str.fullmatch(_TIME_OF_DAY).to_numpy()
        if not self._config.start:
            raise errors.InputError(
                f"{values.describe_cell(cells, is_clock)} has no date; add one, or set "
                f"{format_flag('start', '2024-03-01')}."
            )
        start_text = re.sub(r"[ T]\d+:.*", "", self._config.start)
        start_s = parse_start_s(DataConfig(start=start_text, date_order=self._config.date_order))
        start_date = np.datetime64(int(start_s // _DAY_S), "D")
        clocks = cells.str.replace(_WEEKDAY, "", regex=True)
        clock_s = np.full(len(cells) + 1, np.nan)
        epoch_cells = ("1970-01-01 " + clocks[is_clock]).rename(None)
        clock_s[:-1][is_clock] = _from_dates(epoch_cells, DataConfig(), day_first=False)
        rows = np.flatnonzero(~np.isnan(clock_s[codes]))
        midnight_counts = self._count_midnights(clock_s[codes[rows]], column.iloc[rows])
        dates = start_date + midnight_counts.astype("timedelta64[D]")
        weekdays = cells.where(clocks != cells).str[:3].str.title().array[codes[rows]]
        is_other_day = pd.notna(weekdays) & (weekdays != pd.DatetimeIndex(dates).day_name().str[:3])
        if is_other_day.any():
            raise errors.InputError(
                f"{values.describe_cell(column.iloc[rows], is_other_day)} is not the weekday of "
                f"{dates[is_other_day][0]}; set {format_flag('start', 'DATE')} to the first row's."
            )
        dated = column.astype("str")
        dated.iloc[rows] = pd.array(dates.astype(str), "str") + " " + clocks.array[codes[rows]]
        return dated

    def _count_midnights(self, clock_s: np.ndarray, column: pd.Series) -> np.ndarray:
        """Returns the number of midnights in the file before each time of day in `clock_s`."""
        steps_s = np.diff(clock_s, prepend=self._last_clock_s)
        is_midnight = steps_s < _HOUR_S - _DAY_S
        is_late_row = steps_s > _DAY_S - _ORDER_TOLERANCE_S  # From just before the last midnight.
        counts = self._midnight_count + np.cumsum(is_midnight.astype(int) - is_late_row)
        is_backward = (steps_s < -_ORDER_TOLERANCE_S) & ~is_midnight
        if self._midnight_count or counts.any():  # Only rows in time order can be dated.
            is_ambiguous = is_backward | (steps_s > _DAY_S / 2) & ~is_late_row
        else:  # The rows are of one day, unless they may be in order with the night missing.
            is_ambiguous = is_backward & (steps_s[is_backward] < -_DAY_S / 2).all()
            is_ambiguous |= steps_s > _DAY_S - _HOUR_S
        if is_ambiguous.any():
            raise errors.InputError(
                f"{values.describe_cell(column, is_ambiguous)} could be on the same day as the "
                "row before it, or on another; add a date column."
            )
        self._midnight_count, self._last_clock_s = int(counts[-1]), clock_s[-1]
        return counts


def parse_seconds(column: pd.Series, config: DataConfig, decimal: str = "") -> np.ndarray:
    """Returns `TimeParser(config).parse_seconds(column, decimal)`, for an input of one batch."""
    return TimeParser(config).parse_seconds(column, decimal)


def combine_date_and_time(date: pd.Series | None, time: pd.Series | None) -> pd.Series:
    """Returns `time`, prefixed by `date` where it is a time of day. Either may be None.

    A time of day is a clock time, seconds since midnight, or a fraction of the day.
    """
    if date is None or time is None:
        return time if date is None else date
    codes, cells = _encode_cells(time)
    cells = cells.str.replace(_PLACEHOLDER_DATE, "", regex=True)
    is_number = cells.str.fullmatch(r"\d{1,6}([.,]\d*)?").to_numpy()
    if is_number.mean() > 0.5 if len(cells) else False:
        cells[is_number] = _format_times_of_day(cells[is_number])
    is_clock = np.append(cells.str.fullmatch(_TIME_OF_DAY), False)[codes]
    if not is_clock.any():
        return time
    time_text = pd.Series(cells.array.take(codes, allow_fill=True), time.index, name=time.name)
    return time_text.mask(is_clock, date.astype("str").str.strip() + " " + time_text)


def parse_start_s(config: DataConfig) -> float:
    """Returns `config.start`, the origin of relative times, in epoch seconds; 0 if unset."""
    if not config.start:
        return 0.0
    cells = pd.Series([config.start], name="start")
    day_first = _resolve_date_order(cells, config.date_order) == "dmy"
    try:
        return float(_from_dates(cells, config, day_first)[0])
    except values.CellError as error:
        raise errors.InputError(
            f"start={config.start!r} must be a date or time, such as 2024-03-01T10:00."
        ) from error


def to_utc(time_s: np.ndarray) -> pd.DatetimeIndex:
    """Returns the integer epoch seconds `time_s` as UTC datetimes."""
    return pd.DatetimeIndex(time_s.astype("datetime64[s]"), tz="UTC")


def to_epoch_seconds(time: pd.Series) -> np.ndarray:
    """Returns the datetime column `time` as int64 epoch seconds."""
    return np.asarray(time, "datetime64[s]").astype(np.int64)


def format_iso(time_s: float) -> str:
    """Returns the epoch seconds `time_s` as `YYYY-MM-DD HH:MM:SSZ`."""
    return f"{np.datetime64(int(time_s), 's')}Z".replace("T", " ")


def _encode_cells(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Returns the code of each row of `column` (-1 if null), and its distinct trimmed cells.

    Each cell has its first row's index, for error messages.
    """
    codes, unique = pd.factorize(column.astype("str"))
    first_rows = np.zeros(len(unique) + 1, int)
    first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
    return codes, pd.Series(unique, column.index[first_rows[:-1]], name=column.name).str.strip()


def _is_integral(numbers: np.ndarray, tolerance: float = 1e-4) -> bool:
    return bool((np.abs(numbers - np.round(numbers)) <= tolerance).all())


def _is_serial_date(numbers: np.ndarray, column: pd.Series) -> bool:
    """Returns whether `numbers`, from `column`, are a spreadsheet's days rather than seconds."""
    is_in_range = _SERIAL_DAYS[0] < numbers.min() and numbers.max() < _SERIAL_DAYS[1]
    is_named_seconds = re.fullmatch(r"simt|(.*_)?s", values.normalize_name(column.name))
    if not is_in_range or is_named_seconds or _is_integral(numbers * 1000):
        return False
    # Six decimals of a day are within 0.05 s of a whole second.
    if np.ptp(numbers) < 1 or _is_integral(numbers * _DAY_S, tolerance=0.05):
        return True
    if np.ptp(numbers) >= _MAX_ROUNDED_SERIAL_SPAN_DAYS:
        return False
    if _is_integral(numbers * 1e5):  # A spreadsheet's general format has five decimals.
        return True
    raise errors.InputError(
        f"{column.name} is {numbers[0]}, which could be seconds or a spreadsheet's days; for "
        f"seconds set {format_flag('start', '2024-03-01')}, otherwise format the cells as dates."
    )


def _format_times_of_day(cells: pd.Series) -> pd.api.extensions.ExtensionArray:
    """Returns `cells`, seconds since midnight or fractions of a day, as `HH:MM:SS.fff`."""
    seconds = values.parse_numbers(cells.str.replace(",", "."))
    if seconds.max() < 1 and not _is_integral(seconds * 1000):
        seconds = np.round(seconds * _DAY_S) % _DAY_S
    # Over 100 s, a count of seconds passes values such as 60 that HHMMSS cannot end in.
    is_hhmmss = (
        np.ptp(seconds) >= 100 and (seconds % 100 < 60).all() and (seconds % 1e4 < 6e3).all()
    )
    if is_hhmmss or seconds.max() >= _DAY_S:
        raise errors.InputError(
            f"{values.describe_cell(cells, seconds == seconds.max())} may not be seconds since "
            "midnight; write the times beside a date as HH:MM:SS."
        )
    text = np.datetime_as_string(np.floor(seconds * 1000 + 1e-3).astype("datetime64[ms]"))
    return pd.Series(text, dtype="str").str[11:].array


def _format_offset(match: re.Match[str]) -> str:
    return f"{match[1]}{match[2]:0>2}:{match[3] or '00'}"


def _from_dates(cells: pd.Series, config: DataConfig, day_first: bool) -> np.ndarray:
    if cells.str.contains(r"(?i)(?:gmt|utc) *[-+]").any():
        cells = cells.str.replace(_NAMED_OFFSET, _format_offset, regex=True)
    is_zoned = cells.str.contains(_ZONE_SUFFIX).to_numpy()
    time_s = np.empty(len(cells))
    for mask, has_zone in [(is_zoned, True), (~is_zoned, False)]:
        if mask.any():
            times = _parse_datetimes(cells[mask], has_zone, day_first)
            time_s[mask] = _from_datetimes(times, config, cells.name)
    return time_s


def _parse_datetimes(cells: pd.Series, has_zone: bool, day_first: bool) -> pd.DatetimeIndex:
    try:
        arrow_type = pa.timestamp("us", "UTC" if has_zone else None)
        return pd.DatetimeIndex(compute.cast(pa.array(cells), arrow_type).to_pandas())
    except pa.ArrowInvalid:
        pass  # Not plain ISO 8601.
    times = pd.Series(pd.NaT, range(len(cells)), "datetime64[us, UTC]")
    year_first = cells.str.match(r"\d{4}").to_numpy()
    # A single inferred format is fast; cells that it rejects are then parsed individually.
    for time_format, is_year_first in itertools.product([None, "mixed"], [True, False]):
        mask = times.isna().to_numpy() & (year_first == is_year_first)
        if mask.any():
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                times[mask] = pd.to_datetime(
                    cells[mask].array,
                    format=time_format,
                    dayfirst=day_first and not is_year_first,
                    utc=True,
                    errors="coerce",
                ).as_unit("us")
    # pandas would take a missing date from today's, and guess the order of six digits.
    has_date = cells.str.replace(_CLOCK_OR_OFFSET, "", regex=True).str.contains(r"\d{8}|\d\D+\d")
    if (is_invalid := times.isna().to_numpy() | ~has_date.to_numpy()).any():
        raise values.CellError(
            cells, is_invalid, "is not a time; write times as 2024-03-01T10:00:00Z."
        )
    return pd.DatetimeIndex(times if has_zone else times.dt.tz_localize(None))


def _resolve_date_order(cells: pd.Series, known_order: str) -> str:
    """Returns `dmy` or `mdy` for `cells`, or "" if it does not matter; checks `known_order`."""
    date_cells = cells[cells.str.match(_DAY_AND_MONTH.replace("(", "(?:"))]
    first, second = date_cells.str.extract(_DAY_AND_MONTH).astype(int).to_numpy().T
    if known_order:
        month = second if known_order == "dmy" else first
        if (month > 12).any():
            raise errors.InputError(
                f"{values.describe_cell(date_cells, month > 12)} is not in the order "
                f"{known_order}; use one order throughout, and check "
                f"{format_flag('date_order', 'ORDER')}."
            )
        return known_order
    if (is_short := date_cells.str.match(r"\d\d-\d\d-\d\d\b")).any():
        raise errors.InputError(
            f"{values.describe_cell(date_cells, is_short)} could start or end with the year; write "
            f"it with four digits, or if it is last set {format_flag('date_order', 'dmy')}, or mdy."
        )
    if (first == second).all():
        return ""
    # Dot-separated dates always start with the day.
    day_first = (first > 12).any() or date_cells.str.match(r"\d+\.").any()
    if day_first == (second > 12).any():
        raise errors.InputError(
            f"{values.describe_cell(date_cells, first != second)} could start with the day or the "
            f"month; set {format_flag('date_order', 'dmy')}, or mdy."
        )
    return "dmy" if day_first else "mdy"


def _from_datetimes(times: pd.DatetimeIndex, config: DataConfig, header: object) -> np.ndarray:
    if times.tz is None:
        if config.time_zone == "UTC" and _ZONE_IN_HEADER.search(str(header)):
            raise errors.InputError(
                f"The times in {header!r} are not in UTC; set "
                f"{format_flag('time_zone', 'America/New_York')}, or an offset such as -04:00."
            )
        zone = "UTC" if _UTC_IN_HEADER.search(str(header)) else _parse_time_zone(config)
        local = times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if (is_ambiguous := local.isna() & times.notna()).any():
            raise errors.InputError(
                f"{times[is_ambiguous][0]} is skipped or repeated by a daylight saving change in "
                f"{config.time_zone}; write the times with their offset or in UTC."
            )
        times = local
    try:
        microseconds = times.as_unit("us").asi8
    except pd.errors.OutOfBoundsDatetime as error:
        raise errors.InputError("A time is out of range; check its unit.") from error
    return np.where(times.isna(), np.nan, microseconds / 1e6)


def _parse_time_zone(config: DataConfig) -> datetime.tzinfo | None:
    try:
        if re.fullmatch(r"UTC|[-+]\d\d:\d\d", config.time_zone):
            return pd.Timestamp(0, tz=config.time_zone).tz
        return zoneinfo.ZoneInfo(config.time_zone)
    except (KeyError, ValueError, OSError) as error:
        raise errors.InputError(
            f"time_zone={config.time_zone!r} is unknown; use e.g. Europe/Zurich, +02:00 or UTC."
        ) from error
