"""Reads an opening scheme that `plan` wrote or a person typed, and applies it to any day."""

import dataclasses
import datetime
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_tools.config import DataConfig
from data_tools.readers import tables, times, values
from data_tools.receipt import Receipt, format_names
from data_tools.snapshots.states import expand_ranges
from experiments.load import airspace as airspaces
from experiments.load import schemes
from hgrl_jax import errors, units
from hgrl_jax.forecasting import local_days

_MINUTE_S, _DAY_S = units.SECONDS_PER_MINUTE, units.SECONDS_PER_DAY
_TIME_NAMES = {
    "start": (
        "start",
        "start_time",
        "from",
        "begin",
        "open",
        "opens",
        "time",
        "period",
        "interval",
    ),
    "end": ("end", "end_time", "to", "until", "stop", "close", "closes"),
}
_COLUMN_ALIASES = {
    **{
        key: tuple(f"{name}{zone}" for name in names for zone in ("", "_utc", "_local"))
        for key, names in _TIME_NAMES.items()
    },
    "date": ("day",),
    "sector": ("sectors", "open_sectors", "configuration", "position", "positions"),
}
# These separate the positions in one cell, unless a sector's name has them.
_SEPARATORS = ",;|/\n"
# Such as 6:30, 06.30, 6h30, 0630, 6 pm or 06:30:00Z. A spreadsheet may add a placeholder date.
_CLOCK = re.compile(
    r"(?i)^(?:1899-12-3[01] |1900-01-01 )?(?P<hour>[01]?\d|2[0-4])"
    r"(?:(?:[:h]|(?<=\d\d)\.)?(?P<minute>[0-5]\d)(?::00)?)? *(?P<suffix>[ap]m|z|utc|)$"
)
_RANGE = r"^([\d:.h apmz]+?) *(?:[-\u2013]|to) *([\d:.h apmz]+)$"
# The longest scheme that is moved to other days: one day, with a change of the clock.
_MAX_DAILY_SPAN_S = _DAY_S + units.SECONDS_PER_HOUR


class GivenScheme(NamedTuple):
    """The `intervals` of a scheme, which index `groups` and cover the minutes `time_s`."""

    intervals: list[schemes.Interval]
    groups: airspaces.Groups
    time_s: np.ndarray


@dataclasses.dataclass(frozen=True)
class SchemeTable:
    """The `N` positions of a scheme's file.

    Attributes:
        name: names the file in error messages.
        start: `[N]` text: times of day as `HH:MM` if `is_daily`, and otherwise dates and times.
        end: likewise, or None if each configuration lasts until the next.
        masks: `[N, S]` the members of each position.
        is_daily: whether the scheme has no dates, and so applies to every day.
        config: supplies the time zone and the date order.
    """

    name: str
    start: pd.Series
    end: pd.Series | None
    masks: np.ndarray
    is_daily: bool
    config: DataConfig

    def resolve_intervals(
        self, time_s: np.ndarray, airspace: airspaces.Airspace, receipt: Receipt
    ) -> GivenScheme:
        """Returns the scheme in those of the minutes `time_s` that it covers, updating `receipt`.

        A scheme of one day that mostly lies outside them is moved to each of their days.
        """
        if self.is_daily:
            bounds_s = self._repeat_clock_times(time_s)
            receipt.add_note("Scheme", "its times have no date, and apply to every day")
        else:
            bounds_s = self._parse_dated_times()
            first_s, last_s = bounds_s.min(), bounds_s.max()
            shared_count = np.sum((first_s <= time_s) & (time_s < last_s))
            is_elsewhere = 2 * shared_count < min(len(time_s), (last_s - first_s) / _MINUTE_S)
            if is_elsewhere and last_s - first_s <= _MAX_DAILY_SPAN_S:
                bounds_s = _repeat_daily(bounds_s, time_s, airspace.time_zone)
                receipt.add_note(
                    "Scheme",
                    f"it starts at {times.format_iso(first_s)}, and is applied to each day of the "
                    f"traffic by the clock of {airspace.time_zone}",
                )
        masks, group_index = np.unique(self.masks, axis=0, return_inverse=True)
        first, end = np.searchsorted(time_s, bounds_s.reshape(2, -1))
        # No position opens or closes between two successive cuts.
        after_gaps = np.flatnonzero(np.diff(time_s) > _MINUTE_S) + 1
        cuts = np.unique(np.concatenate([first, end, after_gaps]))
        first, end = np.searchsorted(cuts, [first, end])
        row, span = expand_ranges(first, np.maximum(end - first, 0))
        intervals, is_covered = [], np.zeros(len(time_s), bool)
        for index, opened in pd.Series(group_index[row % len(self.masks)]).groupby(span):
            minutes = slice(cuts[index], cuts[index + 1])
            groups = tuple(np.unique(opened)[::-1].tolist())
            self._check_partition(masks[list(groups)], time_s[minutes][0], airspace)
            is_covered[minutes] = True
            end_s = time_s[minutes][-1] + _MINUTE_S
            intervals.append(schemes.Interval(time_s[minutes][0], end_s, groups))
        if not intervals:
            raise errors.InputError(
                f"{self.name} covers no minute of the traffic, which runs from "
                f"{times.format_iso(time_s[0])} to {times.format_iso(time_s[-1])}."
            )
        if uncovered_count := np.sum(~is_covered):
            receipt.add_note(
                "Scheme",
                f"{uncovered_count:,} minutes of the traffic are outside it, and not scored",
            )
        intervals = schemes.join_intervals(intervals)
        return GivenScheme(intervals, airspace.build_groups(masks), time_s[is_covered])

    def _parse_times(self, cells: pd.Series) -> np.ndarray:
        """Returns `cells` as Unix seconds, rounded to minutes."""
        minutes = np.round(times.parse_seconds(cells, self.config) / _MINUTE_S)
        return minutes.astype(np.int64) * _MINUTE_S

    def _parse_dated_times(self) -> np.ndarray:
        """Returns `[2, N]` the starts and ends. A missing last end completes a whole day."""
        start_s = self._parse_times(self.start)
        if self.end is None:
            return _end_at_next_start(
                start_s, start_s.min() + (np.ptp(start_s) // _DAY_S + 1) * _DAY_S
            )
        end_s = self._parse_times(self.end)
        # The date of a row is that of its start.
        end_s[(end_s <= start_s) & self.end.attrs.get("is_clock", False)] += _DAY_S
        if (end_s <= start_s).any():
            raise values.CellError(
                self.end, end_s <= start_s, f"is not after its start in {self.name}."
            )
        return np.stack([start_s, end_s])

    def _repeat_clock_times(self, time_s: np.ndarray) -> np.ndarray:
        """Returns `[2, D * N]` the starts and ends on `D` days that cover `time_s`."""
        dates = np.arange(time_s[0] // _DAY_S - 2, time_s[-1] // _DAY_S + 3).astype("M8[D]")

        def parse_clocks(cells: pd.Series) -> np.ndarray:
            dated = pd.concat([f"{date} " + cells for date in dates])
            return self._parse_times(dated).reshape(len(dates), -1)

        start_s = parse_clocks(self.start)
        if self.end is None:
            return _end_at_next_start(start_s[:-1].ravel(), start_s[-1].min())
        end_s = parse_clocks(self.end)
        end_s = np.where(end_s[:-1] > start_s[:-1], end_s[:-1], end_s[1:])
        return np.stack([start_s[:-1].ravel(), end_s.ravel()])

    def _check_partition(
        self, masks: np.ndarray, time_s: int, airspace: airspaces.Airspace
    ) -> None:
        names, counts = np.array([s.name for s in airspace.sectors]), masks.sum(axis=0)
        for is_invalid, problem in [
            (counts > 1, "several positions"),
            (counts == 0, "no position"),
        ]:
            if is_invalid.any():
                raise errors.InputError(
                    f"At {times.format_iso(time_s)}, {self.name} has "
                    f"{format_names(names[is_invalid].tolist())} in {problem}. Each sector must be "
                    "in exactly one; select the sectors with --select."
                )


def read_scheme(
    source: pd.DataFrame | str, config: DataConfig, airspace: airspaces.Airspace
) -> SchemeTable:
    """Returns the scheme of `airspace` in `source`, a table or its path, read with `config`."""
    if isinstance(source, pd.DataFrame):
        name, frame = "scheme", source.reset_index(drop=True)
    else:
        name, frame = source, tables.read(source, config)
    try:
        return _parse_table(name, frame, config, airspace)
    except errors.InputError as error:
        raise errors.InputError(f"{name}: {error}") from error


def _parse_table(
    name: str, frame: pd.DataFrame, config: DataConfig, airspace: airspaces.Airspace
) -> SchemeTable:
    selected = tables.select_columns(frame, _COLUMN_ALIASES, ["start", "sector"], config)
    table = pd.DataFrame({key: values.parse_text(cells) for key, cells in selected.items()})
    table = table.dropna(how="all")
    if table.empty:
        raise errors.InputError("The table has no rows.")
    if "end" not in table and (ranges := table["start"].dropna().str.extract(_RANGE)).notna().all(
        axis=None
    ):
        table["start"], table["end"] = ranges[0], ranges[1]
    # A person writes the date and the times once, above the rows that share them.
    is_continued = table["start"].isna()
    for key in table.columns.drop("sector"):
        table[key] = table[key].mask(is_continued | (key == "date"), table[key].ffill())
    if "end" in table and table["end"].isna().all():
        del table["end"]
    for key in table:
        if table[key].isna().any():
            raise errors.InputError(f"{key} is blank in data row {table[key].isna().idxmax() + 1}.")

    names = [sector.name for sector in airspace.sectors]
    separators = "".join(s for s in _SEPARATORS if s not in "".join([*names, *airspace.unions]))
    table["sector"] = table["sector"].str.findall(
        f"[^{separators}]*[^{separators}\\s][^{separators}]*"
    )
    table = table.explode("sector").dropna()
    codes, positions = pd.factorize(table["sector"])
    masks = np.array([airspaces.parse_group(text, names, airspace.unions) for text in positions])

    bounds: dict[str, pd.Series] = {}
    for key in table.columns.intersection(list(_TIME_NAMES)):
        clocks = _parse_clocks(table[key])
        cells = table[key] if clocks is None else clocks
        if clocks is not None and "date" in table:
            cells = times.combine_date_and_time(table["date"], clocks)
        bounds[key] = cells.rename(selected.get(key, selected["start"]).name)
        bounds[key].attrs["is_clock"] = clocks is not None
    is_daily = "date" not in table and all(cells.attrs["is_clock"] for cells in bounds.values())
    return SchemeTable(name, bounds["start"], bounds.get("end"), masks[codes], is_daily, config)


def _parse_clocks(cells: pd.Series) -> pd.Series | None:
    """Returns times of day as `HH:MM` and any suffix, or None if most `cells` have a date."""
    if cells.str.fullmatch(r"\d{3,4}").any():
        # A spreadsheet removes the leading zeros of 0030.
        cells = cells.mask(cells.str.isdigit(), cells.str.zfill(4))
    parts = cells.str.extract(_CLOCK)
    is_invalid = parts["hour"].isna()
    if is_invalid.mean() > 0.5 and (cells.str.len() >= len("1/1/24 6")).any():
        return None
    if is_invalid.any():
        raise values.CellError(cells, is_invalid, "is not a time of day; write it as 06:30.")
    hour = (parts["hour"].astype(int) % 24).astype("str").str.zfill(2)
    suffix = parts["suffix"].str.upper().replace({"UTC": "Z", "AM": " AM", "PM": " PM"})
    return hour + ":" + parts["minute"].fillna("00") + suffix


def _end_at_next_start(start_s: np.ndarray, last_end_s: int) -> np.ndarray:
    """Returns `[2, N]` `start_s`, and for each the next later one or `last_end_s`."""
    bounds_s = np.append(np.unique(start_s), last_end_s)
    return np.stack([start_s, bounds_s[np.searchsorted(bounds_s, start_s) + 1]])


def _repeat_daily(bounds_s: np.ndarray, time_s: np.ndarray, zone: datetime.tzinfo) -> np.ndarray:
    """Returns `[2, D * N]`: `[2, N]` `bounds_s` on the days of `time_s`, by `zone`'s clock."""
    minutes, index = np.unique_inverse(bounds_s.ravel() // _MINUTE_S)
    first_day, last_day = (time_s[[0, -1]] - bounds_s.min()) // _DAY_S
    ages_days = -np.arange(first_day - 1, last_day + 3)
    moved = np.array(
        [m - local_days.compute_lags_min(m, ages_days, zone) for m in minutes.tolist()]
    )
    # Times keep their order across a change of the clock, and a day ends where the next starts.
    moved = np.minimum(np.maximum.accumulate(moved)[:, :-1], moved[0, 1:])
    return _MINUTE_S * moved[index].reshape(2, -1, moved.shape[1]).swapaxes(1, 2).reshape(2, -1)
