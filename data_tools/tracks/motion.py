"""Checks stated speeds, tracks and vertical rates against positions, and derives missing ones."""

import numpy as np

from data_tools.airspace import geodesy
from data_tools.tracks import lookback, spikes
from data_tools.tracks.lookback import Columns
from hgrl_jax import units

MOTION = ("groundspeed", "track", "vertical_rate")

# Earlier reports are thinned to one anchor per bucket, so dense input costs no more per row.
_BUCKET_S = 5
_MAX_AGE_S = spikes.MAX_REFERENCE_AGE_S - _BUCKET_S
_CHUNK_ROWS = 2**13

_BASELINE_S = 20
# Each quantity's tolerance for a stated 0 and for any other value, and its largest change
# per second. A vertical rate can change almost at once.
_LIMITS = {
    "groundspeed": (40.0, 60.0, 3.0),
    "track": (5.0, 25.0, 3.0),
    "vertical_rate": (300.0, 1_000.0, np.inf),
}
# Timestamps that are a few seconds off scale the observed speed and rate.
_RELATIVE_TOLERANCE = 0.3
# Position noise can explain a shorter displacement.
_MIN_DISTANCE_NM = 0.4

_ANCHOR_COUNT = 14
_MIN_FIT_S, _MAX_FIT_S, _MAX_NOISE_AGE_S = 10, 90, 130
# The standard errors that the length of a fit aims at: 4 kt and 25 ft/min.
_TARGET_NM_PER_S, _TARGET_FT_PER_S = 4 / units.SECONDS_PER_HOUR, 25 / units.SECONDS_PER_MINUTE


def compute_motion(rows: Columns, index: lookback.Index, past_index: np.ndarray) -> Columns:
    """Returns `age_s`, `distance_nm` and the mean `MOTION` from `past_index` to `index`.

    The motion is NaN unless `past_index` is an earlier row of the same aircraft.
    """
    age_s = lookback.compute_age_s(rows, index, past_index).astype(np.float32)
    age_s[age_s <= 0] = np.nan
    displacement = lookback.compute_displacement(rows, index, past_index)
    observed = _convert_velocity(*(axis / age_s for axis in displacement))
    distance_nm = observed["groundspeed"] * age_s / units.SECONDS_PER_HOUR
    return observed | {"age_s": age_s, "distance_nm": distance_nm}


def correct_motion(rows: Columns, is_inlier: np.ndarray) -> Columns:
    """Returns the `MOTION` of `rows` with missing and contradicted values derived from positions.

    `derived_NAME` flags those values; they are NaN if no earlier report is available. Only
    rows where `is_inlier` is true serve as earlier reports.
    """
    anchors, last_anchor = _select_anchors(rows, is_inlier)
    is_derived = {name: np.isnan(rows[name]) for name in MOTION}
    suspects = _find_suspects(rows, anchors, last_anchor)
    if len(suspects):
        for name, is_wrong in _flag_contradicted(rows, suspects, anchors, last_anchor).items():
            is_derived[name][suspects[is_wrong]] = True
    is_needed = np.any(list(is_derived.values()), axis=0) & is_inlier & ~rows["ground"]
    needed = np.flatnonzero(is_needed)
    result = {name: rows[name].copy() for name in MOTION}
    for name in MOTION:
        result[name][is_derived[name]] = np.nan
    lags = np.arange(_ANCHOR_COUNT)[:, None]
    for start in range(0, len(needed), _CHUNK_ROWS):
        index = needed[start : start + _CHUNK_ROWS]
        anchor_index = np.maximum(last_anchor[index] - lags, 0)
        past_index = anchors[anchor_index]
        for name, fitted in _fit_motion(rows, index, past_index).items():
            result[name][index] = np.where(is_derived[name][index], fitted, rows[name][index])
    return result | {f"derived_{name}": is_derived[name] for name in MOTION}


def _convert_velocity(east: np.ndarray, north: np.ndarray, up: np.ndarray) -> Columns:
    """Converts a velocity in NM/s, NM/s and ft/s to the `MOTION` columns."""
    return {
        "groundspeed": np.sqrt(east * east + north * north) * units.SECONDS_PER_HOUR,
        "track": np.arctan2(east, north) * (180 / np.pi),
        "vertical_rate": up * units.SECONDS_PER_MINUTE,
    }


def _select_anchors(rows: Columns, is_inlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns -1 followed by the anchor rows, and the last of those entries before each row."""
    is_anchor = lookback.flag_unchanged(np.floor(rows["position_s"] / _BUCKET_S))
    is_anchor = is_inlier & ~(is_anchor & lookback.flag_unchanged(rows["aircraft"]))
    return np.append(-1, np.flatnonzero(is_anchor)), np.cumsum(is_anchor) - is_anchor


def _compute_difference(name: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(geodesy.wrap_deg(first - second) if name == "track" else first - second)


def _compute_excess(name: str, stated: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Returns by how much the difference of `stated` and `observed` exceeds the tolerance."""
    zero_tolerance, tolerance, _ = _LIMITS[name]
    excess = _compute_difference(name, stated, observed)
    excess += (stated == 0) * np.float32(tolerance - zero_tolerance) - tolerance
    return excess if name == "track" else excess - _RELATIVE_TOLERANCE * np.abs(stated)


def _find_suspects(rows: Columns, anchors: np.ndarray, last_anchor: np.ndarray) -> np.ndarray:
    """Returns the airborne rows whose stated motion differs from the motion of their last step."""
    suspects = []
    for start in range(0, len(last_anchor), 4 * _CHUNK_ROWS):
        chunk = slice(start, start + 4 * _CHUNK_ROWS)
        past_index = anchors[last_anchor[chunk]]
        # A step of a second or two can be smaller than the resolution of the altitude.
        is_short = rows["interval_s"][chunk] < 2 * _BUCKET_S
        short_anchor = last_anchor[chunk][is_short] - 2
        earlier_anchor = np.maximum(short_anchor, 0)
        past_index[is_short] = anchors[earlier_anchor]
        observed = compute_motion(rows, chunk, past_index)
        is_suspect = np.zeros(len(past_index), bool)
        for name in MOTION:
            stated = rows[name][chunk].astype(np.float32)
            is_suspect |= _compute_excess(name, stated, observed[name]) > 0
        is_suspect &= (observed["age_s"] <= _MAX_AGE_S) & ~rows["ground"][chunk]
        suspects.append(start + np.flatnonzero(is_suspect))
    return np.concatenate([anchors[:0], *suspects])


def _flag_contradicted(
    rows: Columns, index: np.ndarray, anchors: np.ndarray, last_anchor: np.ndarray
) -> Columns:
    """Flags the stated values at `index` that two consecutive baselines contradict.

    A manoeuvre or noise makes the baselines differ, and a recent manoeuvre changes the
    stated value. Both differences widen the tolerance. One baseline can contradict only a 0.
    """
    # Epoch seconds need 35 bits, with their sign.
    keys = (rows["aircraft"].astype(int) << 35) + rows["position_s"].astype(int)
    anchor_keys = keys[anchors[1:]]

    def mask_unusable(start: np.ndarray) -> np.ndarray:
        is_usable = lookback.compute_age_s(rows, index, start) <= _MAX_AGE_S
        return np.where(is_usable & ~lookback.flag_unreachable(rows, index, start)[0], start, -1)

    def find_baseline_start(end: np.ndarray) -> np.ndarray:
        start = anchors[np.searchsorted(anchor_keys, keys[end] - _BASELINE_S, side="right")]
        return mask_unusable(np.where(end >= 0, start, -1))

    middle = find_baseline_start(index)
    has_baseline = middle >= 0
    anchor_index = last_anchor[index]
    previous = mask_unusable(anchors[anchor_index])
    middle = np.where(has_baseline, middle, previous)
    recent = compute_motion(rows, index, middle)
    earlier = compute_motion(rows, middle, find_baseline_start(middle))
    is_moving = recent["distance_nm"] > _MIN_DISTANCE_NM
    flags = {}
    for name, (_, _, max_change_per_s) in _LIMITS.items():
        stated = rows[name][index]
        spread = _compute_difference(name, recent[name], earlier[name])
        spread[np.isnan(spread) & (stated == 0) & is_moving] = 0
        change = _compute_difference(name, stated, rows[name][middle])
        change = np.fmin(change, max_change_per_s * recent["age_s"])
        if name != "vertical_rate":
            change[stated == 0] = 0
        flags[name] = _compute_excess(name, stated, recent[name]) > spread + change
    flags["track"] &= is_moving
    flags["vertical_rate"] &= has_baseline
    # A feed that writes 0 for an unknown speed does so for the track too.
    flags["track"] |= flags["groundspeed"] & (rows["track"][index] == 0)
    return flags


def _fit_motion(rows: Columns, index: np.ndarray, past_index: np.ndarray) -> Columns:
    """Fits the `MOTION` at `index` to its `[L, R]` anchors `past_index`, newest first."""
    points = np.vstack([index, past_index])
    age_s = lookback.compute_age_s(rows, index, points).astype(np.float32)
    east_nm, north_nm, up_ft = lookback.compute_displacement(rows, index, points)
    # An anchor from before a jump is not on the present path.
    max_nm = (
        lookback.TOLERANCE_NM + 2 * lookback.PLAUSIBLE_SPEED_KT / units.SECONDS_PER_HOUR * age_s
    )
    age_s[(age_s > _MAX_AGE_S) | (east_nm**2 + north_nm**2 > max_nm**2)] = np.nan
    age_s[1:][age_s[1:] <= 0] = np.nan
    return _convert_velocity(
        *_fit_slopes(age_s, [east_nm, north_nm], _TARGET_NM_PER_S),
        *_fit_slopes(np.where(np.isnan(up_ft), np.nan, age_s), [up_ft], _TARGET_FT_PER_S),
    )


def _fit_slopes(age_s: np.ndarray, axes: list[np.ndarray], target_error: float) -> list[np.ndarray]:
    """Returns the least-squares slope of each of `axes` over `[L, R]` `age_s`, NaN if unused.

    The fit spans the shortest time T whose standard error, sqrt(12 variance step / T^3), is
    `target_error`. White noise gives consecutive second differences a covariance of
    -4 variance, whereas a smooth turn or climb gives a positive one.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        step_s = np.diff(np.where(age_s <= _MAX_NOISE_AGE_S, age_s, np.nan), axis=0)
        scale_s = np.minimum(step_s[1:], step_s[:-1])
        bends = [np.diff(np.diff(axis, axis=0) / step_s, axis=0) * scale_s for axis in axes]
        products = sum(bend[1:] * bend[:-1] for bend in bends) * step_s[1:-1] / len(axes)
        is_known = np.isfinite(products)
        variance_step = -_sum_lags(products, is_known) / (4 * is_known.sum(axis=0))
        span_cubed_s3 = 12 * variance_step / target_error**2
        span_s = np.fmax(np.cbrt(span_cubed_s3), _MIN_FIT_S)
        is_used = np.isfinite(age_s)
        # The fit extends to the first anchor that completes the span.
        is_used[1:] &= np.fmax.accumulate(age_s, axis=0)[:-1] < np.minimum(span_s, _MAX_FIT_S)
        centered_s = age_s - _sum_lags(age_s, is_used) / is_used.sum(axis=0, dtype=np.float32)
        total = _sum_lags(centered_s**2, is_used)
        return [_sum_lags(centered_s * axis, is_used) / total for axis in axes]


def _sum_lags(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    # Unlike `np.sum`, the order of these additions does not depend on the number of columns.
    return np.add.accumulate(np.where(mask, values, 0), axis=0)[-1]
