"""Checks a recording as a whole: its units, its identifiers and the interval of its reports."""

import dataclasses

import numpy as np
import pandas as pd

from data_tools.airspace import geodesy
from data_tools.config import format_flag
from data_tools.receipt import Receipt
from data_tools.tracks import identity, lookback, motion
from data_tools.tracks.lookback import Columns
from hgrl_jax import errors, units

_MAX_PAIR_COUNT = 2_000
_BASELINE_S, _MIN_BASELINE_S, _MAX_BASELINE_S = 30, 5, 900
# A longer baseline is used for speeds only if the stated track is constant along it: in a holding
# pattern, the displacement is far less than the distance flown.
_MAX_TURNING_BASELINE_S, _MAX_UNKNOWN_TRACK_BASELINE_S, _MAX_TURN_DEG = 60, 300, 20
_MAX_LAG_COUNT, _RATE_SAMPLE_COUNT = 256, 7
_MIN_SPEED_KT, _MIN_RATE_FPM = 60, 250
_MIN_CLIMB_COUNT = 5
# Reading m/s as knots gives a ratio of 0.514, and km/h gives 1.852.
_MIN_SPEED_RATIO, _MAX_SPEED_RATIO = 0.62, 1.62
_SPEED_RATIO_TOLERANCE = 0.12
_MIN_RATE_RATIO, _MAX_RATE_RATIO = 0.4, 2.5
# The highest cruising altitude in flight levels and in metres, each with a ground speed
# that traffic does not sustain below that many feet.
_MAX_LEVEL, _LEVEL_SPEED_KT = 700, 180
_MAX_METERS, _METER_SPEED_KT = 15_600, 400
# Traffic does not sustain this speed below FL070, and 70,000 ft is above all of it.
_MAX_THOUSANDS, _THOUSANDS_SPEED_KT = 70, 350
_ALTITUDE_STEP_FT, _MIN_DISTINCT_ALTITUDES = 25, 8
# No report is extrapolated for longer.
_SPARSE_INTERVAL_S, _MAX_SPARSE_FRACTION = 180, 0.2
_MAX_SPIKE_FRACTION, _MIN_SPIKE_COUNT = 0.4, 20
_MAX_NOTE_COUNT = 5


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What cleaning observed before it corrected the reports.

    Attributes:
        pairs: the result of `sample_pairs`.
        shared_names: identifiers that several aircraft used at once.
        jump_names: identifiers with a run of position spikes.
    """

    pairs: pd.DataFrame
    shared_names: list[str]
    jump_names: list[str]


def sample_pairs(
    rows: Columns,
    is_usable: np.ndarray,
    spike_ids: pd.Index,
    identifiers: pd.Index,
    has_flight_id: pd.Series,
) -> pd.DataFrame:
    """Samples the stated motion of `rows`, with `observed_NAME` computed from positions.

    Args:
        rows: reports before any value is derived. A stated 0 is sampled as unknown.
        is_usable: which of `rows` are airborne and not spikes.
        spike_ids: the identifier of each position spike. Their samples have only a `spike_id`.
        identifiers: the strings that `aircraft` indexes.
        has_flight_id: for each input row, whether its identifier is a `flight_id`.
    """
    usable = np.flatnonzero(is_usable)
    stride = len(is_usable) // _MAX_PAIR_COUNT + 1
    end = np.arange(0, len(usable), stride)
    start, index = end, usable[end]
    for lag in 2 ** np.arange(_MAX_LAG_COUNT.bit_length()):
        earlier = np.maximum(end - lag, 0)
        is_short = lookback.compute_age_s(rows, index, usable[start]) < _BASELINE_S
        is_short &= lookback.compute_age_s(rows, index, usable[earlier]) <= _MAX_BASELINE_S
        start = np.where(is_short, earlier, start)
    is_pair = lookback.compute_age_s(rows, index, usable[start]) >= _MIN_BASELINE_S
    # A report beyond every baseline has no observed motion, but is evidence of sparse input.
    is_pair |= (rows["interval_s"][index] > _MAX_BASELINE_S) & (rows["interval_s"][index] < np.inf)
    start, end, index = start[is_pair], end[is_pair], index[is_pair]
    observed = motion.compute_motion(rows, index, usable[start])
    pairs = {f"observed_{name}": observed[name].astype(float) for name in motion.MOTION}
    pairs |= {name: rows[name][index] for name in ("altitude", "interval_s", *motion.MOTION)}
    start_rows = usable[start]
    track_change_deg = pairs["track"] - rows["track"][start_rows]
    turn_deg = np.abs(geodesy.wrap_deg(track_change_deg))
    max_age_s = np.where(np.isnan(turn_deg), _MAX_UNKNOWN_TRACK_BASELINE_S, _MAX_TURNING_BASELINE_S)
    is_comparable = (observed["age_s"] <= max_age_s) | (turn_deg < _MAX_TURN_DEG)
    is_comparable &= pairs["groundspeed"] != 0
    pairs["groundspeed"] = np.where(is_comparable, pairs["groundspeed"], np.nan)
    # In turbulence or a thermal, an instantaneous rate says little about the mean rate.
    samples = usable[np.linspace(start, end, _RATE_SAMPLE_COUNT).round().astype(int)]
    rates = rows["vertical_rate"][samples]
    is_steady = (rates * observed["vertical_rate"] > 0).all(axis=0)
    pairs["vertical_rate"] = np.where(is_steady, rates.mean(axis=0), np.nan)
    is_merged = rows["shared"][index] & has_flight_id.to_numpy(bool)[rows["row"][index]]
    merged_id = identifiers.array.take(
        np.where(is_merged, rows["aircraft"][index], -1), allow_fill=True
    )
    spike_id = spike_ids[stride - 1 :: stride]
    parts = pairs | {"merged_id": merged_id}, {"spike_id": spike_id}
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


def add_anomaly_notes(evidence: Evidence, receipt: Receipt) -> None:
    """Names the first few identifiers of `evidence` that are shared or that jump, in `receipt`."""
    for topic, names, description in [
        ("Shared", evidence.shared_names, "is shared by several aircraft, which were separated"),
        ("Jumps", evidence.jump_names, "jumps: spoofing, bad decoding or a shared address"),
    ]:
        for name in names[:_MAX_NOTE_COUNT]:
            is_full = len(receipt.notes.get(topic, ())) >= _MAX_NOTE_COUNT
            line = f"{name[:80]} {description}"
            if line not in receipt.notes.get(topic, ()):
                receipt.add_note(topic, "and others" if is_full else line)


def check_units(pairs: pd.DataFrame, declared_units: str = "") -> str:
    """Returns a receipt line on `pairs`, or raises `InputError` for wrong units or identifiers.

    Altitudes are not judged by their magnitude if `declared_units`, the flag, covers them.
    """
    _check_flight_ids(pairs["merged_id"])
    _check_spikes(pairs["spike_id"])
    moving = pairs[pairs["observed_groundspeed"] > _MIN_SPEED_KT]
    findings = [_check_speeds(moving)]
    _check_rates(moving)
    if not declared_units or ("=" in declared_units and "altitude" not in declared_units):
        findings += _check_altitudes(moving)
    tracks = moving.dropna(subset="track")
    error_deg = np.abs(geodesy.wrap_deg(tracks["track"] - tracks["observed_track"]))
    if 0 < tracks["track"].abs().max() <= 2 * np.pi and error_deg.median() > 30:
        raise errors.InputError("The values of track look like radians; convert them to degrees.")
    if (
        sparse_fraction := (pairs["interval_s"] > _SPARSE_INTERVAL_S).mean()
    ) > _MAX_SPARSE_FRACTION:
        findings.append(
            f"WARNING: {sparse_fraction:.0%} of the reports are too far apart (over "
            f"{_SPARSE_INTERVAL_S} s), so aircraft are missing between them; check the unit of "
            "the timestamps, or resample the tracks"
        )
    return "; ".join(findings)


def _check_flight_ids(merged_id: pd.Series) -> None:
    if merged_id.notna().mean() > 0.5:
        name = merged_id.dropna().iloc[0].rpartition(identity.SEPARATOR)[0]
        count = merged_id[merged_id.str.startswith(name + identity.SEPARATOR, na=False)].nunique()
        raise errors.InputError(
            f"flight_id {name[:60]!r} holds {count:,} aircraft at once. Name the column that "
            f"identifies an aircraft, as in {format_flag('columns', 'flight_id=hex')}."
        )


def _check_spikes(spike_id: pd.Series) -> None:
    if spike_id.count() >= max(_MIN_SPIKE_COUNT, _MAX_SPIKE_FRACTION * len(spike_id)):
        raise errors.InputError(
            f"{spike_id.notna().mean():.0%} of the reports jump between distant positions, such as "
            f"those of {spike_id.mode()[0][:60]!r}. If aircraft share an identifier, name a "
            f"column that separates them, as in {format_flag('columns', 'flight_id=NAME')}; "
            "otherwise check the unit of the timestamps."
        )


def _check_speeds(moving: pd.DataFrame) -> str:
    ratio = (moving["groundspeed"] / moving["observed_groundspeed"]).dropna().median()
    if ratio < _MIN_SPEED_RATIO or ratio > _MAX_SPEED_RATIO:
        stated_kt, observed_kt = moving[["groundspeed", "observed_groundspeed"]].dropna().median()
        remedy = (
            f"If the file is in metres and m/s, set {format_flag('units', 'si')}."
            if ratio < 1
            else f"Set {format_flag('units', 'groundspeed=km/h')}, or --units=aviation if "
            "the file is in feet and knots."
        )
        raise errors.InputError(
            f"The units look wrong: the median groundspeed is {stated_kt:.0f} kt, but the "
            f"positions imply {observed_kt:.0f} kt. {remedy}"
        )
    if np.isnan(ratio):
        return "no stated speed could be checked against positions"
    finding = f"stated speeds are {ratio:.2f} times those of the positions"
    if abs(ratio - 1) > _SPEED_RATIO_TOLERANCE:
        return f"WARNING: {finding}, as airspeeds or mph would be; check the groundspeed column"
    return finding


def _check_rates(moving: pd.DataFrame) -> None:
    # Selecting by the stated rate would favour gusts, and bias the ratio.
    climbs = moving[moving["observed_vertical_rate"].abs() > _MIN_RATE_FPM]
    ratios = (climbs["vertical_rate"] / climbs["observed_vertical_rate"]).dropna()
    if len(ratios) >= _MIN_CLIMB_COUNT and not _MIN_RATE_RATIO < ratios.median() < _MAX_RATE_RATIO:
        raise errors.InputError(
            f"The units look wrong: vertical_rate is {ratios.median():.2g} times the rate of "
            "change of altitude. Declare both, as in "
            f"{format_flag('units', 'altitude=m,vertical_rate=m/s')}."
        )


def _check_altitudes(moving: pd.DataFrame) -> list[str]:
    """Raises if the altitudes of `moving` are levels or metres; returns a warning if in doubt."""
    if moving.empty:
        return []
    highest, fast_kt = (
        moving["altitude"].quantile(0.99),
        moving["observed_groundspeed"].quantile(0.9),
    )
    fast_altitudes = moving["altitude"][moving["observed_groundspeed"] > _THOUSANDS_SPEED_KT]
    if (typical := fast_altitudes.dropna().median()) < _MAX_THOUSANDS:
        raise errors.InputError(
            f"The units look wrong: aircraft fly at over {_THOUSANDS_SPEED_KT} kt at an altitude "
            f"of {typical:.3f}. Save the altitudes in feet, without a thousands separator."
        )
    distinct = moving["altitude"].unique()
    # Transponders report steps of 25 ft, which remain visible after a conversion to metres.
    in_feet, in_meters = (
        np.mean(np.abs(distinct - step * np.round(distinct / step)) <= 0.51) > 0.9
        for step in (_ALTITUDE_STEP_FT, _ALTITUDE_STEP_FT * units.METERS_PER_FT)
    )
    observation = f"aircraft fly at {fast_kt:.0f} kt, yet no higher than {highest:,.0f} ft"
    if highest < _MAX_LEVEL:
        unit, meaning, is_certain = "fl", "a flight level", fast_kt > _LEVEL_SPEED_KT
    elif highest < _MAX_METERS and fast_kt > _METER_SPEED_KT:
        unit, meaning, is_certain = (
            "m",
            "in metres",
            not in_feet and moving["vertical_rate"].isna().all(),
        )
        is_certain |= in_meters and not in_feet
    elif in_meters and not in_feet and len(distinct) >= _MIN_DISTINCT_ALTITUDES:
        unit, meaning, is_certain = "m", "in metres", True
        observation = "the altitudes are multiples of 7.62, which is 25 ft in metres"
    else:
        return []
    message = (
        f"{observation}. If altitude is {meaning}, set {format_flag('units', f'altitude={unit}')}"
    )
    if is_certain:
        raise errors.InputError(f"The units look wrong: {message}; if not, --units=altitude=ft.")
    return [f"WARNING: {message}"]
