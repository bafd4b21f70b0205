"""The state table: a row for each airborne aircraft at each minute, independent of sectors.

Rows are sorted by time, then aircraft. A minute with no aircraft keeps one row, whose
`flight` and aircraft columns are null.
"""

import numpy as np
import pandas as pd

from data_tools.readers import times
from data_tools.snapshots import states
from data_tools.tracks import cleaning, identity, windowing
from hgrl_jax import columns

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
COLUMNS = ("time", *columns.IDENTITY, *_NUMERIC_COLUMNS, *PREVIOUS, "has_data", "simulated")
_DUPLICATE_TOLERANCES = {"latitude": 0.05, "longitude": 0.1, "altitude_ft": 800}


def build_rows(
    cleaned: cleaning.CleanedReports, window: windowing.Window, minute_means: bool = False
) -> pd.DataFrame:
    """Returns the aircraft rows of `window`, whose reports are `cleaned`, with an `airframe`.

    `flight` is the aircraft's identifier, and the columns after `report_age_s` are absent, so a
    minute depends only on the preceding `cleaning.WINDOW_S` seconds. `minute_means` adds `MEANS`.
    The columns of `identity.measure_callsigns` are included.
    """
    rows = states.compute_states(cleaned.reports, window.minutes_s, minute_means)
    table = {
        "time": times.to_utc(rows["time_s"]),
        "airframe": window.reports["airframe"].array.take(cleaned.reports["row"][rows["report"]]),
        "flight": cleaned.identifiers.array.take(rows["aircraft"]),
        "callsign": cleaned.callsigns.array.take(rows["callsign"]),
    }
    is_callsign = np.asarray(table["flight"] == table["callsign"], bool)
    table |= identity.measure_callsigns(cleaned.reports, rows, is_callsign)
    names = (*_NUMERIC_COLUMNS, *(MEANS if minute_means else ()))
    return pd.DataFrame(table | {name: rows[name] for name in names}, copy=False)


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
    """Returns the state table of `minutes_s`, in which `PREVIOUS` is null.

    Args:
        rows: results of `build_rows`, in any order.
        minutes_s: `[T]` sorted whole minutes, in Unix seconds.
        has_data: `[T]` whether the minute has a new position.
        simulated: whether a minute without reports means no traffic, not missing data.
    """
    order = np.argsort(pd.factorize(rows["flight"], sort=True)[0], kind="stable")
    minute = np.searchsorted(minutes_s, times.to_epoch_seconds(rows["time"]))
    index, minute = pad_groups(minute[order], len(minutes_s))
    index = np.append(order, -1)[index]
    table = {name: np.full(len(index), np.nan) for name in PREVIOUS}
    table["time"] = times.to_utc(minutes_s[minute])
    table["has_data"] = has_data[minute] | simulated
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
