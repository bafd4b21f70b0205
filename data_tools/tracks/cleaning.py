"""Filters invalid reports, using only earlier reports.

Every rule has a bounded lookback: `ADMISSION_S`, then 250 s of spike votes, then 200 s of
motion. Combined with that of a snapshot (two minutes of history, from a report up to three
minutes old) it stays within `WINDOW_S`, so a sliding window gives the same rows as an
entire recording.
"""

import dataclasses

import numpy as np
import pandas as pd

from data_tools.tracks import identity, lookback, motion, spikes, validation
from data_tools.tracks.lookback import Columns, find_earlier_rows, take_rows
from data_tools.tracks.motion import MOTION

__all__ = ["MOTION", "CleanedReports", "Columns", "clean_reports", "find_earlier_rows", "take_rows"]

WINDOW_S = 900
FLIGHT_GAP_S = 600
STALE_S = 15
REPEAT_S = 100
# The lookback of the rules that decide whether a row is a new position, and of which aircraft.
ADMISSION_S = identity.SHARING_S + STALE_S

_VALID_RANGES = {
    "altitude": (-2_000, 70_000),
    "groundspeed": (0, 1_500),
    "track": (-360, 360),
    "vertical_rate": (-15_000, 15_000),
}
_MAX_GROUND_ROLL_KT = 220.0
# No take-off or landing roll stays above this speed for this long.
_SUSTAINED_ROLL_KT, _MAX_ROLL_S = 60.0, 60
# Values that feeds write for "unknown".
_PLACEHOLDER_ALTITUDES_FT = (0, -1, -99, -999, -1_000, 65_535)
_ZERO_ALTITUDE_S, _ZERO_ALTITUDE_FT = 30, 600
# The minimum speed of an aeroplane rises linearly between these altitudes. The first is
# above every airport.
_MIN_SPEED_ALTITUDES_FT, _MIN_SPEEDS_KT = (15_000, 30_000), (40.0, 120.0)
# A sustained jump loses this many reports before its new position wins the vote.
_MIN_JUMP_SPIKE_COUNT = 4

REASONS = (
    "good",
    "without a position",
    "with a stale position",
    "duplicates",
    "repeating a position",
    "on the ground",
    "without an altitude",
    "position spikes",
    "altitude spikes",
    "with no speed or rate yet",
    "too slow for their altitude",
    "of a shared address, without a callsign",
)
_FLOAT_COLUMNS = ("time_s", "position_s", "latitude", "longitude", "altitude", *MOTION)


@dataclasses.dataclass(frozen=True)
class CleanedReports:
    """The valid airborne reports, ordered by aircraft, then time.

    Attributes:
        identifiers: the sorted identifiers, which `reports["aircraft"]` indexes.
        callsigns: the callsigns, which `reports["callsign"]` indexes; the last entry is null.
        reports: `[R]` each. The readers' numeric columns, and `row`, the index in the
            input; `interval_s`, the time since the aircraft's previous report; `until_s`,
            the time of its next valid or ground report; and the flags `derived_NAME`.
        received_s: the time of each new position, airborne or not.
        reason_codes: for each input row, an index into `REASONS`.
        evidence: the input of the checks in `validation`.
    """

    identifiers: pd.Index
    callsigns: pd.Index
    reports: Columns
    received_s: np.ndarray
    reason_codes: np.ndarray
    evidence: validation.Evidence


def clean_reports(reports: pd.DataFrame) -> CleanedReports:
    """Cleans `reports`, which has the columns of `formats.ReportBuilder`."""
    reason_codes = np.zeros(len(reports), np.int8)
    rows, names = _sort_reports(reports)
    rows, identifiers, doubled_names, distant_ids = _filter_reports(rows, names, reason_codes)
    is_received = (reason_codes == 0) | (reason_codes == REASONS.index("without an altitude"))
    received_s = reports["time_s"].to_numpy(float)[is_received]

    # A ground report's altitude is unreliable; NaN never exceeds a limit.
    rows["altitude"][rows["ground"]] = np.nan
    rows["interval_s"] = lookback.compute_interval_s(rows)
    is_inlier, is_position_spike, is_altitude_spike = spikes.detect_spikes(rows)
    stated, rows = rows, rows | motion.correct_motion(rows, is_inlier)
    rows["callsign"] = _fill_callsigns(rows)

    is_slow = _flag_slow(rows) & ~is_position_spike & ~rows["ground"]
    is_high = rows["altitude"] >= _MIN_SPEED_ALTITUDES_FT[0]
    is_airborne = ~(rows["ground"] | is_slow)
    invalid = {
        "position spikes": is_position_spike & is_airborne,
        "altitude spikes": is_altitude_spike & is_airborne,
        "with no speed or rate yet": np.isnan(sum(rows[name] for name in MOTION)) & is_airborne,
    }
    # These reports end the previous one, which would otherwise be extrapolated.
    terminal = {
        "too slow for their altitude": is_slow & is_high,
        "on the ground": ~is_airborne,
    }
    rows["until_s"] = _compute_until_s(rows, ~np.any(list(invalid.values()), axis=0))
    is_sampled = is_airborne & ~is_position_spike & ~is_altitude_spike
    shared_names = names["aircraft"][np.unique(rows["parent"][rows["shared"]])]
    jump_names = identifiers[_find_jumping_aircraft(rows, invalid["position spikes"])]
    spike_ids = identifiers[rows["aircraft"][invalid["position spikes"]]].append(distant_ids)
    evidence = validation.Evidence(
        validation.sample_pairs(
            stated, is_sampled, spike_ids, identifiers, reports["has_flight_id"]
        ),
        shared_names.tolist(),
        jump_names.union(doubled_names.difference(shared_names)).tolist(),
    )
    del stated, rows["ground"], rows["parent"], rows["shared"]
    rows = _drop_rows(rows, invalid | terminal, reason_codes)
    rows |= {name: rows[name].astype(int) for name in names}
    callsigns = names["callsign"].insert(len(names["callsign"]), None)
    return CleanedReports(identifiers, callsigns, rows, received_s, reason_codes, evidence)


def _drop_rows(rows: Columns, masks: Columns, reason_codes: np.ndarray) -> Columns:
    """Returns `rows` outside all `masks`, and writes the first reason of each to `reason_codes`."""
    is_valid = np.ones(len(rows["row"]), bool)
    for reason, mask in reversed(masks.items()):
        reason_codes[rows["row"][mask]] = REASONS.index(reason)
        is_valid &= ~mask
    if not is_valid.all():
        # Replacing one column at a time frees its memory before the next is copied.
        for name in rows:
            rows[name] = rows[name][is_valid]
    return rows


def _sort_reports(reports: pd.DataFrame) -> tuple[Columns, dict[str, pd.Index]]:
    """Returns numeric columns sorted by aircraft and time, and the strings that they index."""
    rows, names = {}, {}
    for name, column in (("aircraft", "identifier"), ("callsign",) * 2, ("airframe",) * 2):
        rows[name], names[name] = _encode_strings(reports[column])
    rows |= {name: reports[name].to_numpy(float) for name in _FLOAT_COLUMNS}
    rows["ground"] = reports["onground"].to_numpy(float) == 1
    # NumPy sorts 16-bit keys by radix, and most input is already in time order per aircraft.
    key_type = np.uint16 if len(names["aircraft"]) < 2**16 else np.int32
    order = np.argsort(rows["aircraft"].astype(key_type), kind="stable")
    # Input in time order is faster to scatter than to gather: the writes stay in the cache.
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    for name, values in rows.items():
        rows[name] = np.empty_like(values)
        rows[name][rank] = values
    rows["row"] = order
    if (lookback.compute_interval_s(rows, "time_s") < 0).any():
        rows = take_rows(rows, np.argsort(rows["aircraft"] + 1j * rows["time_s"], kind="stable"))
    for name, (low, high) in _VALID_RANGES.items():
        rows[name][(rows[name] < low) | (rows[name] > high)] = np.nan
    return rows, names


def _encode_strings(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Returns the index of each cell of `column` in its sorted values, or -1, and those values."""
    codes, uniques = pd.factorize(column)
    ranks, names = pd.factorize(pd.Index(uniques).astype("str"), sort=True)
    return np.append(ranks, -1).astype(np.int32)[codes], names


def _filter_reports(
    rows: Columns, names: dict[str, pd.Index], reason_codes: np.ndarray
) -> tuple[Columns, pd.Index, pd.Index, pd.Index]:
    """Returns the `rows` with a new position and a height, and the identifiers that they index.

    The new column `parent` is the input's identifier, and `shared` flags renamed rows. The
    third result is the identifiers that had two positions at once, and the fourth has the
    identifier of each duplicate that must be another aircraft's report.
    """
    lacks_position = ~((np.abs(rows["latitude"]) <= 90) & (np.abs(rows["longitude"]) <= 360))
    if lacks_position.any():
        _merge_messages(rows, lacks_position)
    is_stale = rows["time_s"] - rows["position_s"] > STALE_S
    masks = {"without a position": lacks_position, "with a stale position": is_stale}
    rows = _drop_rows(rows, masks, reason_codes)

    rows["ground"] &= ~(rows["groundspeed"] > _MAX_GROUND_ROLL_KT)
    _clear_stuck_ground_flags(rows)
    _clear_zero_altitudes(rows)
    is_switch = identity.flag_switches(rows)
    rows["shared"], rows["parent"] = identity.flag_shared(rows, is_switch), rows["aircraft"]
    interval_s = lookback.compute_interval_s(rows)
    doubled_names = names["aircraft"][identity.find_doubled_aircraft(rows, interval_s)]
    distant_ids = names["aircraft"][rows["aircraft"][identity.find_distant_rows(rows, interval_s)]]
    is_repeat = interval_s < REPEAT_S
    for name in ("latitude", "longitude"):
        is_repeat &= lookback.flag_unchanged(rows[name])
    lacks_label = (rows["callsign"] < 0) & (rows["airframe"] < 0)
    masks = {
        "without a position": _flag_placeholders(rows),
        "duplicates": _flag_duplicates(rows, interval_s) & ~rows["shared"],
        "repeating a position": is_repeat,
        "of a shared address, without a callsign": rows["shared"] & lacks_label,
        "without an altitude": np.isnan(rows["altitude"]) & ~rows["ground"],
    }
    rows, identifiers = _drop_rows(rows, masks, reason_codes), names["aircraft"]
    if rows["shared"].any():
        rows["aircraft"], identifiers = identity.rename_shared(rows, rows["shared"], names)
        rows = take_rows(rows, np.argsort(rows["aircraft"], kind="stable"))
        masks = {
            "duplicates": _flag_duplicates(rows, lookback.compute_interval_s(rows)) & rows["shared"]
        }
        rows = _drop_rows(rows, masks, reason_codes)
    return rows, identifiers, doubled_names, distant_ids


def _merge_messages(rows: Columns, lacks_position: np.ndarray) -> None:
    """Fills blanks in `rows` from recent messages that hold a velocity or callsign only."""
    for name in ("altitude", *MOTION, "callsign"):
        is_blank = rows[name] < 0 if name == "callsign" else np.isnan(rows[name])
        is_source = lacks_position & ~is_blank
        index = np.flatnonzero(is_blank & ~lacks_position)
        if is_source.any() and len(index):
            past_index = lookback.find_last_true(is_source, find_earlier_rows(rows, index, 0))
            max_age_s = REPEAT_S if name == "callsign" else STALE_S
            is_recent = (past_index >= 0) & (
                rows["aircraft"][index] == rows["aircraft"][past_index]
            )
            is_recent &= rows["time_s"][index] - rows["time_s"][past_index] <= max_age_s
            rows[name][index[is_recent]] = rows[name][past_index[is_recent]]


def _clear_zero_altitudes(rows: Columns) -> None:
    """Sets `_PLACEHOLDER_ALTITUDES_FT` to NaN unless they follow a similar altitude."""
    is_zero = np.isin(rows["altitude"], _PLACEHOLDER_ALTITUDES_FT)
    if len(index := np.flatnonzero(is_zero)):
        past_index = lookback.find_last_true(~is_zero & ~np.isnan(rows["altitude"]), index)
        is_recent = lookback.compute_age_s(rows, index, past_index) <= _ZERO_ALTITUDE_S
        step_ft = rows["altitude"][index] - rows["altitude"][past_index]
        is_real = is_recent & (np.abs(step_ft) <= _ZERO_ALTITUDE_FT)
        # The stated speed may be "unknown" too.
        observed_kt = motion.compute_motion(rows, index, past_index)["groundspeed"]
        is_flying = is_recent & ~is_real & (observed_kt > _MIN_SPEEDS_KT[1])
        rows["altitude"][index[~is_real]] = np.nan
        rows["ground"][index] |= (rows["groundspeed"][index] < _MIN_SPEEDS_KT[0]) & ~is_flying


def _clear_stuck_ground_flags(rows: Columns) -> None:
    """Clears `ground` where an aircraft has moved at flying speed with it for `_MAX_ROLL_S`."""
    is_rolling = rows["ground"] & ~(rows["groundspeed"] < _SUSTAINED_ROLL_KT)
    if len(candidates := np.flatnonzero(is_rolling & (rows["altitude"] > 0))):
        rolls = take_rows(rows, candidates)
        index = np.arange(len(candidates))
        observed = motion.compute_motion(rolls, index, find_earlier_rows(rolls, index, _MAX_ROLL_S))
        is_flying = observed["age_s"] <= identity.SHARING_S
        is_flying &= observed["groundspeed"] > _SUSTAINED_ROLL_KT
        # A larger displacement is a position spike.
        is_flying &= ~(observed["groundspeed"] > 1.5 * rolls["groundspeed"])
        rows["ground"][candidates[is_flying]] = False


def _flag_duplicates(rows: Columns, interval_s: np.ndarray) -> np.ndarray:
    is_same_time = lookback.flag_unchanged(rows["time_s"])
    is_same_time &= lookback.flag_unchanged(rows["aircraft"])
    return is_same_time | (interval_s <= 0)


def _flag_placeholders(rows: Columns) -> np.ndarray:
    """Flags rows at latitude and longitude 0 whose aircraft has just been far from there."""
    is_origin = spikes.flag_origin(rows, slice(None))
    if len(index := np.flatnonzero(is_origin)):
        past_index = lookback.find_last_true(~is_origin, index)
        is_recent = lookback.compute_age_s(rows, index, past_index) <= identity.SHARING_S
        is_origin[index] = is_recent & lookback.flag_unreachable(rows, index, past_index)[0]
    return is_origin


def _fill_callsigns(rows: Columns) -> np.ndarray:
    callsign = rows["callsign"].copy()
    index = np.flatnonzero(callsign < 0)
    past_index = lookback.find_last_true(callsign >= 0, index)
    is_recent = lookback.compute_age_s(rows, index, past_index) <= spikes.MAX_REFERENCE_AGE_S
    callsign[index] = np.where(is_recent, callsign[past_index], -1)
    return callsign


def _flag_slow(rows: Columns) -> np.ndarray:
    """Flags taxiing aircraft, whose `onground` can be wrong, fixed transponders and spoofing."""
    is_slow = rows["groundspeed"] < _MIN_SPEEDS_KT[1]
    min_kt = np.interp(rows["altitude"][is_slow], _MIN_SPEED_ALTITUDES_FT, _MIN_SPEEDS_KT)
    is_slow[is_slow] = rows["groundspeed"][is_slow] < min_kt
    return is_slow


def _compute_until_s(rows: Columns, is_valid: np.ndarray) -> np.ndarray:
    """Returns, for each row where `is_valid`, the time of its aircraft's next such row."""
    aircraft, until_s = rows["aircraft"], np.roll(rows["time_s"], -1)
    until_s[np.roll(~lookback.flag_unchanged(aircraft), -1)] = np.inf
    # The row before a run of invalid rows takes the value of the last of them.
    is_run_end = ~is_valid & (np.roll(is_valid, -1) | np.isinf(until_s))
    index, run_ends = (
        np.flatnonzero(np.roll(~is_valid, -1) & np.isfinite(until_s)),
        np.flatnonzero(is_run_end),
    )
    run_index = np.searchsorted(run_ends, index + 1)
    end_rows = run_ends[run_index]
    until_s[index] = until_s[end_rows]
    if rows["shared"].any():
        index = np.flatnonzero(is_valid & np.isin(rows["parent"], rows["parent"][rows["shared"]]))
        handover_s = identity.compute_handover_s(take_rows(rows, index))
        until_s[index] = np.minimum(until_s[index], handover_s)
    return until_s


def _find_jumping_aircraft(rows: Columns, is_spike: np.ndarray) -> np.ndarray:
    """Returns the aircraft with `_MIN_JUMP_SPIKE_COUNT` consecutive rows where `is_spike`."""
    index, lag = np.flatnonzero(is_spike), _MIN_JUMP_SPIKE_COUNT - 1
    is_run_end = index[lag:] - index[:-lag] == lag
    run_ends = index[lag:][is_run_end]
    return np.unique(rows["aircraft"][run_ends])
