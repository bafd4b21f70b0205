"""Describes the aircraft that drive a level, in controller terminology."""

import numpy as np
import pandas as pd

from data_tools.tracks import flight_ids
from hgrl_jax import columns, density, minutes, units
from hgrl_jax.explanation import encounters

SEPARATOR = "; "
# Beyond this many in a minute, only the drivers' pairs are described.
_MAX_PAIRS = 5
# A forecast condition is a reason from this probability.
_LIKELY = 0.5
_LIKELY_CONFLICT = "likely in conflict in 2 min"
# The phrase for each kind of reason, and the `columns.EXPECTED_TERMS` of which any gives it.
_FORECAST_REASONS = {
    "likely to turn": ["expected_track_change"],
    "likely to change speed": ["expected_speed_change"],
    "likely to change level": ["expected_altitude_change"],
    _LIKELY_CONFLICT: [name for name in columns.EXPECTED_TERMS if "conflict" in name],
}


def get_aircraft_labels(table: minutes.Minutes) -> np.ndarray:
    """Returns `[R]` callsigns of `table`, falling back to the flight identifier."""
    labels = table.rows["callsign"].copy()
    lacks_callsign = pd.isna(labels)
    labels[lacks_callsign] = flight_ids.strip_flight_number(
        pd.Series(table.rows["flight"][lacks_callsign])
    )
    return labels


def _flag_forecast_reasons(table: minutes.Minutes) -> dict[str, np.ndarray]:
    """Returns `[R]` flags by phrase, for what `table` forecasts and no aircraft shows yet."""
    if not table.has_forecast:
        return {}
    rows = table.rows
    is_entering = (rows["expected_inside"] >= _LIKELY) & ~(rows["entry_s"] < columns.INBOUND_S)
    flags = {"likely to enter": is_entering & ~rows["inside"]}
    for phrase, names in _FORECAST_REASONS.items():
        flags[phrase] = np.any([rows[name] >= _LIKELY for name in names], axis=0)
    flags["likely to change level"] &= np.abs(rows["vertical_rate_fpm"]) <= encounters.LEVEL_FPM
    return flags


def flag_explainable(table: minutes.Minutes, pairs: encounters.Encounters) -> np.ndarray:
    """Returns `[R]` flags for the aircraft of `table` of which `explain_drivers` can say something.

    They are in one of `pairs`, manoeuvring, under a new instruction, inbound, or forecast to
    enter, to manoeuvre or to be in conflict.
    """
    rows = table.rows
    limits = dict(zip(columns.CHANGES, density.CHANGE_LIMITS, strict=True))
    limits |= {"vertical_rate_fpm": encounters.LEVEL_FPM}
    limits |= dict(zip(columns.INSTRUCTIONS, (50, 0.5, 0.5), strict=True))  # These round to 0.
    is_active = np.any([np.abs(rows[name]) > limit for name, limit in limits.items()], axis=0)
    is_active[np.append(pairs.first, pairs.second)] = True
    is_active = np.where(rows["inside"], is_active, rows["entry_s"] < columns.INBOUND_S)
    return np.any([is_active, *_flag_forecast_reasons(table).values()], axis=0)


def explain_drivers(
    table: minutes.Minutes,
    drivers: np.ndarray,
    pairs: encounters.Encounters,
    shares: np.ndarray,
    level: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns `[B]` the names of `drivers` and the reasons, and the rows of all aircraft named.

    Predicted losses of separation come first, earliest first, then what each driver is doing.
    Above level 1, a load that is mostly due to other aircraft is stated to be sheer numbers.

    Args:
        table: `B` minutes with `R` aircraft.
        drivers: rows of `table`, in order of minute.
        pairs: the encounters in `table`.
        shares: `[R]` shares of dynamic density; the expected ones if `table` has a forecast.
        level: `[B]` levels.
    """
    labels, minute_of_row = get_aircraft_labels(table), table.minute_of_row
    names: list[list[str]] = [[] for _ in range(len(table))]
    lines: list[list[str]] = [[] for _ in range(len(table))]
    is_driver = np.isin(np.arange(len(labels)), drivers)
    is_named = is_driver.copy()
    for index in np.lexsort((pairs.range_nm, pairs.closest_s, ~pairs.converging)).tolist():
        ends = [pairs.first[index], pairs.second[index]]
        minute_lines = lines[minute_of_row[ends[0]]]
        if is_driver[ends].any() or (pairs.conflicting[index] and len(minute_lines) < _MAX_PAIRS):
            minute_lines.append(_describe_pair(pairs, index, labels))
            is_named[ends] = True
    if forecast_reasons := _flag_forecast_reasons(table):
        # The line of a pair already says more.
        conflicts = pairs.take(pairs.conflicting)
        forecast_reasons[_LIKELY_CONFLICT][np.append(conflicts.first, conflicts.second)] = False
    for row in drivers.tolist():
        names[minute_of_row[row]].append(labels[row])
        phrases = _describe_manoeuvres(table.rows, row)
        phrases += [phrase for phrase, flags in forecast_reasons.items() if flags[row]]
        if phrases:
            lines[minute_of_row[row]].append(f"{labels[row]} {', '.join(phrases)}")
    is_routine = table.rows["inside"] & ~flag_explainable(table, pairs)
    is_numbers = 2 * table.sum_by_minute(shares * is_routine) > table.sum_by_minute(shares)
    counts, routine_counts = map(table.sum_by_minute, (table.rows["inside"], is_routine))
    for minute in np.flatnonzero(table.constants["has_data"] & (counts > 0)).tolist():
        is_busy = level[minute] > 1
        if (is_busy and is_numbers[minute]) or not lines[minute]:
            lines[minute].append(
                f"{'sheer numbers: ' if is_busy else ''}{counts[minute]} aircraft, "
                f"{routine_counts[minute]} steady and separated"
            )
    texts = (np.array([SEPARATOR.join(part) for part in parts], object) for parts in (names, lines))
    return next(texts), next(texts), np.flatnonzero(is_named)


def _describe_pair(pairs: encounters.Encounters, index: int, labels: np.ndarray) -> str:
    first, second, conflicting, converging, range_nm, height_ft, *closest = (
        field[index].item() for field in pairs
    )
    separation = f"{range_nm:.1f} NM and {round(height_ft, -2):.0f} ft apart"
    names = f"{labels[first]} and {labels[second]}"
    if not conflicting:
        return f"{names} within the separation minima: {separation}"
    closest_nm, closest_ft, closest_s = closest
    return (
        f"{names} {'converging' if converging else 'in conflict beyond the sector'}: {separation}, "
        f"closest {closest_nm:.1f} NM and {round(closest_ft, -2):.0f} ft in "
        f"{closest_s / units.SECONDS_PER_MINUTE:.1f} min"
    )


def _describe_manoeuvres(rows: dict[str, np.ndarray], row: int) -> list[str]:
    turn_deg, speed_change_kt, climb_ft = (rows[name][row].item() for name in columns.CHANGES)
    max_turn_deg, max_speed_change_kt, max_climb_ft = density.CHANGE_LIMITS
    rate_fpm = rows["vertical_rate_fpm"][row].item()
    phrases = []
    if not rows["inside"][row] and rows["entry_s"][row] < columns.INBOUND_S:
        phrases.append(f"enters in {max(rows['entry_s'][row] / 60, 0.1):.1f} min")
    if abs(rate_fpm) > encounters.LEVEL_FPM:
        direction = "climbing" if rate_fpm > 0 else "descending"
        phrases.append(f"{direction} {round(abs(rate_fpm), -2):.0f} ft/min")
    elif abs(climb_ft) > max_climb_ft:
        direction = "climbed" if climb_ft > 0 else "descended"
        phrases.append(f"{direction} {round(abs(climb_ft), -2):.0f} ft")
    if abs(turn_deg) > max_turn_deg:
        direction = "right" if turn_deg > 0 else "left"
        phrases.append(f"turned {abs(turn_deg):.0f} deg {direction}")
    if abs(speed_change_kt) > max_speed_change_kt:
        phrases.append(
            f"{'gained' if speed_change_kt > 0 else 'lost'} {abs(speed_change_kt):.0f} kt"
        )
    return phrases + [f"told to {phrase}" for phrase in describe_instructions(rows, row)]


def describe_instructions(rows: dict[str, np.ndarray], row: int) -> list[str]:
    """Describes the last minute's instructions to the aircraft at index `row` of `rows`."""
    formats = (
        ("climb", "descend", "ft", -2),
        ("speed up", "slow", "kt", 0),
        ("turn right", "turn left", "deg", 0),
    )
    phrases = []
    for name, (positive_verb, negative_verb, unit, digits) in zip(
        columns.INSTRUCTIONS, formats, strict=True
    ):
        change = round(rows[name][row].item(), digits)
        if abs(change) > 0:
            phrases.append(
                f"{positive_verb if change > 0 else negative_verb} {abs(change):.0f} {unit}"
            )
    return phrases
