"""The state table: a row for each airborne aircraft at each minute, independent of sectors.

Rows are sorted by time, then aircraft. A minute with no aircraft keeps one row, whose
`flight` and aircraft columns are null.
"""

import json

import numpy as np
import pandas as pd

from data_tools.airspace import geodesy
from data_tools.readers import times
from data_tools.snapshots import states
from data_tools.tracks import cleaning, identity, windowing
from data_tools.tracks.cleaning import Columns
from hgrl_jax import columns, errors, units

COORDINATES = (*columns.POSITION, "altitude_ft")
KINEMATICS = (*COORDINATES, *columns.MOTION, "vertical_rate_fpm")
# The flight's latest earlier state within `cleaning.FLIGHT_GAP_S`, or null.
PREVIOUS = tuple(f"previous_{name}" for name in COORDINATES)
# Present only on request: `KINEMATICS` averaged over (time - 60 s, time].
MEANS = tuple(f"mean_{name}" for name in KINEMATICS)
_NUMERIC_COLUMNS = (
    *(*KINEMATICS, *columns.CHANGES, *columns.RECENT_CHANGES),
    "report_age_s",  # the age of the position from which the state is extrapolated
)
# In the first row of a minute, the reports that start or end a track and are in no state, as a
# JSON list of `_END_FIELDS` in time order for each flight; else null. They share a row because a
# track that has ended has none of its own.
TRACK_ENDS = "track_ends"
_END_FIELDS = ("flight", "report_age_s", *COORDINATES, "vertical_rate_fpm")
COLUMNS = (
    *("time", *columns.IDENTITY, *_NUMERIC_COLUMNS, *PREVIOUS),
    *("has_data", "simulated", TRACK_ENDS),
)
_MINUTE_S = units.SECONDS_PER_MINUTE
_DUPLICATE_TOLERANCES = {"latitude": 0.05, "longitude": 0.1, "altitude_ft": 800}


def build_rows(
    cleaned: cleaning.CleanedReports, window: windowing.Window, minute_means: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the aircraft rows of `window`, whose reports are `cleaned`, with an `airframe`.

    `flight` is the aircraft's identifier, and the columns after `report_age_s` are absent, so a
    minute depends only on the preceding `cleaning.WINDOW_S` seconds. `minute_means` adds `MEANS`.
    The columns of `identity.measure_callsigns` are included. The second result has the `time`
    and `_END_FIELDS` of the reports for `TRACK_ENDS`.
    """
    rows = states.compute_states(cleaned.reports, window.minutes_s, minute_means)
    input_rows = cleaned.reports["row"][rows["report"]]
    table = {
        "time": times.to_utc(rows["time_s"]),
        "airframe": window.reports["airframe"].array.take(input_rows),
        "flight": cleaned.identifiers.array.take(rows["aircraft"]),
        "callsign": cleaned.callsigns.array.take(rows["callsign"]),
    }
    is_callsign = np.asarray(table["flight"] == table["callsign"], bool)
    table |= identity.measure_callsigns(cleaned.reports, rows, is_callsign)
    names = (*_NUMERIC_COLUMNS, *(MEANS if minute_means else ()))
    table |= {name: rows[name] for name in names}
    return pd.DataFrame(table, copy=False), _select_track_ends(cleaned, window, rows["report"])


def _select_track_ends(
    cleaned: cleaning.CleanedReports, window: windowing.Window, state_reports: np.ndarray
) -> pd.DataFrame:
    """Returns the reports that follow a gap or are last in a minute, except `state_reports`."""
    reports = cleaned.reports
    minute_s = np.ceil(reports["time_s"] / _MINUTE_S) * _MINUTE_S
    is_end = np.diff(reports["time_s"], prepend=-np.inf) > _MINUTE_S
    is_new_aircraft = np.diff(reports["aircraft"], prepend=-1, append=-1) != 0
    is_end |= is_new_aircraft[:-1] | is_new_aircraft[1:] | (np.diff(minute_s, append=np.inf) != 0)
    is_end[state_reports] = False
    index = np.flatnonzero(is_end)
    index = index[np.isin(minute_s[index], window.minutes_s)]
    values = (
        cleaned.identifiers.array.take(reports["aircraft"][index]),
        minute_s[index] - reports["position_s"][index],
        *(reports[name][index] for name in (*columns.POSITION, "altitude", "vertical_rate")),
    )
    time = times.to_utc(minute_s[index].astype(np.int64))
    return pd.DataFrame({"time": time} | dict(zip(_END_FIELDS, values, strict=True)))


def fill_track_ends(table: pd.DataFrame, ends: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """Returns `table` with `TRACK_ENDS`, from `ends` as `build_rows` returns them.

    A report is omitted unless its flight has a state in that minute or the one before, in `table`
    or in `earlier`, the argument of `fill_previous`. So duplicate tracks stay removed.
    """
    parts = [part[["time", "flight"]] for part in (ends, earlier, table) if "time" in part]
    tracked = pd.concat(parts, ignore_index=True)
    minute = times.to_epoch_seconds(tracked["time"]).astype(np.int64) // _MINUTE_S
    keys = pd.factorize(tracked["flight"])[0] * 2**32 + minute
    end_keys, state_keys = keys[: len(ends)], pd.Index(keys[len(ends) :])
    matched = state_keys[state_keys.isin(np.append(end_keys, end_keys - 1))]
    ends = ends[np.isin(end_keys, matched) | np.isin(end_keys - 1, matched)]
    ends = ends.sort_values(["time", "flight", "report_age_s"], ascending=[True, True, False])
    records = ends[list(_END_FIELDS)].round(6).to_numpy(object)
    rows, starts = np.unique(table["time"].searchsorted(ends["time"]), return_index=True)
    texts = [json.dumps(part.tolist()) for part in np.split(records, starts)[1:]]
    index = np.full(len(table), -1)
    index[rows] = np.arange(len(rows))
    return table.assign(**{TRACK_ENDS: pd.array(texts, "str").take(index, allow_fill=True)})


def parse_track_ends(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the reports in `TRACK_ENDS`, if `table` has it, indexed by their row number."""
    rows: list[int] = []
    records = []
    texts = table[TRACK_ENDS].reset_index(drop=True).dropna() if TRACK_ENDS in table else {}
    try:
        for row, text in texts.items():
            records += json.loads(text)
            rows += [row] * (len(records) - len(rows))
        ends = pd.DataFrame(records, np.array(rows, int), list(_END_FIELDS))
        return ends.astype(dict.fromkeys(_END_FIELDS, float) | {"flight": "str"})
    except (ValueError, TypeError) as error:
        raise errors.InputError(
            f"{TRACK_ENDS} is not a JSON list of [{', '.join(_END_FIELDS)}]. Delete the column, "
            "or regenerate the state table with data_tools.prepare."
        ) from error


def locate_reports(table: pd.DataFrame) -> Columns:
    """Returns `COORDINATES` of the report from which each aircraft in `table` is extrapolated."""
    is_aircraft = table["flight"].notna().to_numpy()
    rows = {name: table[name].to_numpy()[is_aircraft] for name in KINEMATICS}
    return extrapolate_states(rows, -table["report_age_s"].to_numpy()[is_aircraft])


def extrapolate_states(rows: Columns, duration_s: np.ndarray | float) -> Columns:
    """Returns `COORDINATES` of `rows`, which have `KINEMATICS`, after `duration_s`."""
    latitude, longitude = rows["latitude"].copy(), rows["longitude"].copy()
    distance_nm = rows["groundspeed_kt"] * duration_s / units.SECONDS_PER_HOUR
    index = np.flatnonzero(distance_nm)
    latitude[index], longitude[index] = geodesy.solve_direct(
        latitude[index], longitude[index], rows["track_deg"][index], distance_nm[index]
    )
    altitude_ft = rows["altitude_ft"] + rows["vertical_rate_fpm"] * duration_s / _MINUTE_S
    return {"latitude": latitude, "longitude": longitude, "altitude_ft": altitude_ft.round(3)}


def flag_superseded(rows: pd.DataFrame) -> np.ndarray:
    """Flags `rows` whose airframe has a newer state at that position under another identifier.

    Tools that assign a `flight_id` often start a new one at a corrupted callsign.
    """
    is_superseded = np.zeros(len(rows), bool)
    rows = rows.reset_index(drop=True).dropna(subset="airframe")
    keys = ["airframe", "time", "report_age_s", "flight"]
    rows = rows[rows.duplicated(keys[:2], keep=False)]
    rows = rows.sort_values(keys, ascending=[True, True, False, True])
    is_duplicate = rows.duplicated(keys[:2]).to_numpy()[1:].copy()
    for name, tolerance in _DUPLICATE_TOLERANCES.items():
        is_duplicate &= np.abs(np.diff(rows[name])) <= tolerance
    is_superseded[rows.index[:-1][is_duplicate]] = True
    return is_superseded


def assemble_table(
    rows: pd.DataFrame, minutes_s: np.ndarray, has_data: np.ndarray, simulated: bool
) -> pd.DataFrame:
    """Returns the state table of `minutes_s`, in which `PREVIOUS` and `TRACK_ENDS` are null.

    Args:
        rows: results of `build_rows`, in any order.
        minutes_s: `[T]` sorted whole minutes, in Unix seconds.
        has_data: `[T]` whether the minute has a new position. One with a state has data too.
        simulated: whether a minute without reports means no traffic, not missing data.
    """
    order = np.argsort(pd.factorize(rows["flight"], sort=True)[0], kind="stable")
    minute = np.searchsorted(minutes_s, times.to_epoch_seconds(rows["time"]))
    index, minute = pad_groups(minute[order], len(minutes_s))
    index = np.append(order, -1)[index]
    table = {name: np.full(len(index), np.nan) for name in PREVIOUS}
    table["time"] = times.to_utc(minutes_s[minute])
    table[TRACK_ENDS] = pd.array([None], "str").repeat(len(index))
    table["has_data"] = has_data[minute] | (index >= 0) | simulated
    table["simulated"] = np.full(len(index), simulated)
    names = COLUMNS + (MEANS if MEANS[0] in rows else ())
    for name in set(names) - set(table):
        table[name] = rows[name].array.take(index, allow_fill=True)
    return pd.DataFrame({name: table[name] for name in names}, copy=False)


def fill_previous(table: pd.DataFrame, earlier: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns `table` with `PREVIOUS`, and the value of `earlier` for the next table.

    Args:
        table: whole minutes of a state table, with numbered flights.
        earlier: the latest state of each recent flight; initially an empty DataFrame.
    """
    rows = pd.concat([earlier, table[["time", "flight", *COORDINATES]]], ignore_index=True)
    time_s = times.to_epoch_seconds(rows["time"])
    flight = pd.factorize(rows["flight"])[0]
    order = np.argsort(flight, kind="stable")
    gap_s = np.diff(time_s[order])
    is_successive = np.diff(flight[order]) == 0
    is_linked = is_successive & (gap_s > 0) & (gap_s <= cleaning.FLIGHT_GAP_S)
    previous_index = np.full(len(rows), -1)
    previous_index[order[1:][is_linked]] = order[:-1][is_linked]
    previous = {
        name: np.append(rows[coordinate], np.nan)[previous_index[len(earlier) :]]
        for name, coordinate in zip(PREVIOUS, COORDINATES, strict=True)
    }
    is_retained = np.abs(time_s[-1:] - time_s) < cleaning.FLIGHT_GAP_S
    is_retained[order[:-1][is_successive]] = False
    return table.assign(**previous), rows[is_retained]


def pad_groups(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Stably sorts `keys`, and inserts each integer below `key_count` that is absent from them.

    Returns:
        The index in `keys` of each sorted key, or -1 for an inserted one, and the sorted keys.
    """
    padded_keys = np.append(keys, np.flatnonzero(np.bincount(keys, minlength=key_count) == 0))
    # NumPy sorts narrow integers by radix.
    order = np.argsort(padded_keys.astype(np.min_scalar_type(key_count)), kind="stable")
    return np.where(order < len(keys), order, -1), padded_keys[order]
