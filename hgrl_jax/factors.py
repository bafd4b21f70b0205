"""The 28 complexity factors that Gianazza and Guittet collected.

The small-sample paper only cites them. `docs/small-samples.md` gives each formula and
states which details follow the literature and which are specific to this package.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import density, minutes, units
from hgrl_jax.graphs import geometry

FLOW_MINUTES = (5, 15, 30, 60)
FLOWS = tuple(f"F{span}" for span in FLOW_MINUTES)
SNAPSHOT = (
    *("Nb", "Nb2", "Nds", "Ncl", "sigma2_gs", "cv_gs", "avg_vs"),
    *("inter_vert", "inter_hori", "hpro_1", "vpro_1", "hpro_2", "vpro_2"),
    *("Dens", "track_disorder", "speed_disorder", "Div", "Conv"),
    *("sensi_d", "sensi_c", "insen_d", "insen_c", "creed_ok", "creed_pb"),
)
NAMES = (*SNAPSHOT[:4], *FLOWS, *SNAPSHOT[4:])

_NM_PER_FT = 0.005  # 1,000 ft vertically is equivalent to 5 NM
_MINUTES_PER_HOUR = units.SECONDS_PER_HOUR / units.SECONDS_PER_MINUTE
_MIN_NM = 0.1
_MIN_FT = 100.0
_CLIMBING_FPM = 500.0
_CROSSING_RAD = math.radians(20)
_NEIGHBOR_NM = 10.0
_STEADY_NM_PER_MIN = 1e-6
_HORIZON_MIN = 10.0
# Typical manoeuvre magnitudes, which scale the gradient of the range rate.
_MANEUVER_KT, _MANEUVER_RAD, _MANEUVER_FPM = 10.0, math.radians(10), 500.0

_Factors = dict[str, jax.Array]


@jax.jit
def snapshot_factors(aircraft: geometry.Aircraft) -> jax.Array:
    """Returns `[..., 24]`: the factors of `SNAPSHOT`, which need no history.

    Args:
        aircraft: `[..., N]` states, masked to the aircraft inside the sector.
    """
    aircraft = geometry.clear_padding(aircraft)
    pair = geometry.compute_pairs(aircraft)
    values = _compute_counts(aircraft) | _compute_proximities(pair)
    values |= _compute_disorder(aircraft, pair) | _compute_creed(aircraft, pair)
    return jnp.stack([values[name] for name in SNAPSHOT], axis=-1)


def count_flows(table: minutes.Minutes) -> np.ndarray:
    """Counts the distinct flights of `table` that entered in each of `FLOW_MINUTES`: `[B, 4]`.

    The literature counts future entries, which cannot be derived from past tracks.
    """
    time_s = _shift_times_s(table)
    entered = table.rows["entered"]
    _, flight = np.unique(table.rows["flight"][entered].astype(str), return_inverse=True)
    entry_s = time_s[table.minute_of_row[entered]]
    order = np.lexsort((entry_s, flight))
    flight, entry_s = flight[order], entry_s[order]
    # An entry counts until it leaves the window, or the same flight enters again.
    duration_s = np.full(len(entry_s), np.inf)
    duration_s[:-1] = np.where(np.diff(flight) == 0, np.diff(entry_s), np.inf)

    def count_events(events_s: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(events_s), time_s, side="right")

    expired = [
        count_events(entry_s + np.minimum(duration_s, span * units.SECONDS_PER_MINUTE))
        for span in FLOW_MINUTES
    ]
    return count_events(entry_s)[:, None] - np.stack(expired, axis=-1)


def compute_flow_coverage(table: minutes.Minutes) -> np.ndarray:
    """Returns `[B, 4]`: the fraction of each `FLOW_MINUTES` window with data in `table`."""
    time_s = _shift_times_s(table)[:, None]
    data_times_s = np.sort(time_s[table.constants["has_data"], 0])
    start_s = time_s - np.array(FLOW_MINUTES) * units.SECONDS_PER_MINUTE
    end_index, start_index = (np.searchsorted(data_times_s, s, "right") for s in (time_s, start_s))
    return (end_index - start_index) / FLOW_MINUTES


def complexity_factors(table: minutes.Minutes) -> np.ndarray:
    """Returns `[B, 28]`: the factors of `NAMES`, from each minute of `table` and its history."""
    values = table.inside().map_minutes(lambda p: snapshot_factors(minutes.get_aircraft(p)))
    return np.hstack([values[:, :4], count_flows(table), values[:, 4:]], dtype=np.float32)


def _shift_times_s(table: minutes.Minutes) -> np.ndarray:
    """Returns `[B]` times, offset by sector so that no window spans two sectors."""
    _, sector = np.unique(table.sector, return_inverse=True)
    return table.time_s + (sector.astype(np.int64) << 40)


def _compute_ratio(numerator: jax.Array, denominator: jax.Array) -> jax.Array:
    """Returns the quotient, or 0 where `denominator` is not positive."""
    return jnp.where(denominator > 0, numerator / jnp.where(denominator > 0, denominator, 1.0), 0.0)


def _sum_pairs(values: jax.Array, where: jax.Array) -> jax.Array:
    return jnp.sum(jnp.where(where, values, 0.0), axis=(-2, -1))


def _compute_counts(aircraft: geometry.Aircraft) -> _Factors:
    mask, rate_fpm = aircraft.mask, aircraft.vertical_rate_fpm
    count, descending, climbing = (
        jnp.sum(flags, axis=-1, dtype=rate_fpm.dtype)
        for flags in (mask, rate_fpm <= -_CLIMBING_FPM, rate_fpm >= _CLIMBING_FPM)
    )
    speed_kt, _, _ = geometry.compute_speed_and_direction(aircraft)
    mean_kt = _compute_ratio(speed_kt.sum(-1), count)
    squares = jnp.sum((speed_kt - mean_kt[..., None]) ** 2, axis=-1, where=mask)
    variance = _compute_ratio(squares, count - 1)
    vertical_pairs = (count - climbing - descending) * (climbing + descending)
    return {
        "Nb": count,
        "Nb2": count**2,
        "Nds": descending,
        "Ncl": climbing,
        "sigma2_gs": variance,
        "cv_gs": _compute_ratio(geometry.compute_safe_sqrt(variance), mean_kt),
        "avg_vs": _compute_ratio(jnp.abs(rate_fpm).sum(-1), count),
        "inter_vert": _compute_ratio(vertical_pairs + climbing * descending, count),
    }


def _compute_distance_squared_nm2(pair: geometry.Pairs) -> jax.Array:
    return geometry.compute_range_squared_nm2(pair) + (_NM_PER_FT * pair.dz_ft) ** 2


def _compute_proximities(pair: geometry.Pairs) -> _Factors:
    """Chatterji and Sridhar's inverse mean separations."""
    range_nm = geometry.compute_safe_sqrt(geometry.compute_range_squared_nm2(pair))
    height_ft = jnp.abs(pair.dz_ft)
    weight = pair.mask / jnp.maximum(_compute_distance_squared_nm2(pair), _MIN_NM**2)

    def invert_mean(distance: jax.Array, is_defined: jax.Array, floor: float) -> jax.Array:
        count = is_defined.sum(-1)
        mean = _compute_ratio(jnp.where(is_defined, distance, 0.0).sum(-1), count)
        return (count > 0) / jnp.maximum(mean, floor)

    def invert_weighted_mean(distance: jax.Array, floor: float) -> jax.Array:
        total = weight.sum(-1)
        return invert_mean(_compute_ratio((weight * distance).sum(-1), total), total > 0, floor)

    def invert_nearest_mean(distance: jax.Array, mask: jax.Array, floor: float) -> jax.Array:
        distance = jnp.where(pair.mask & mask, distance, jnp.inf).min(-1)
        return invert_mean(distance, distance < jnp.inf, floor)

    return {
        "hpro_1": invert_weighted_mean(range_nm, _MIN_NM),
        "vpro_1": invert_weighted_mean(height_ft, _MIN_FT),
        "hpro_2": invert_nearest_mean(range_nm, height_ft < density.SAME_LEVEL_FT, _MIN_NM),
        "vpro_2": invert_nearest_mean(height_ft, range_nm <= _NEIGHBOR_NM, _MIN_FT),
    }


def _compute_disorder(aircraft: geometry.Aircraft, pair: geometry.Pairs) -> _Factors:
    """Delahaye and Puechmorel's geometric factors, and the count of crossing tracks."""
    count = aircraft.mask.sum(-1)
    distance_nm = geometry.compute_safe_sqrt(_compute_distance_squared_nm2(pair))
    proximity = (jnp.exp(-0.002 * distance_nm**2) + jnp.exp(-0.01 * distance_nm)) / 2
    # The unit vector from i to j, and their relative velocity in NM/min.
    east, north, up = (
        offset / jnp.maximum(distance_nm, _MIN_NM)
        for offset in (pair.dx_nm, pair.dy_nm, _NM_PER_FT * pair.dz_ft)
    )
    dvx, dvy = pair.dvx_kt / _MINUTES_PER_HOUR, pair.dvy_kt / _MINUTES_PER_HOUR
    dvz = _NM_PER_FT * pair.dvz_fpm
    range_rate = east * dvx + north * dvy + up * dvz

    motion = geometry.compute_speed_and_direction(aircraft)
    motion_i = [values[..., :, None] for values in motion]
    motion_j = [values[..., None, :] for values in motion]
    cross = motion_i[1] * motion_j[2] - motion_i[2] * motion_j[1]
    dot = motion_i[1] * motion_j[1] + motion_i[2] * motion_j[2]
    angle = jnp.arctan2(jnp.abs(cross), jnp.where((cross == 0) & (dot == 0), 1.0, dot))

    def compute_norm_squared(speed_kt: jax.Array, sine: jax.Array, cosine: jax.Array) -> jax.Array:
        along = _MANEUVER_KT * (east * sine + north * cosine)
        across = _MANEUVER_RAD * speed_kt * (east * cosine - north * sine)
        vertical = _MANEUVER_FPM * _NM_PER_FT * up
        return (along**2 + across**2) / _MINUTES_PER_HOUR**2 + vertical**2

    def average_pairs(values: jax.Array, where: jax.Array = pair.mask) -> jax.Array:
        return _compute_ratio(_sum_pairs(values * proximity, where), count)

    gradient_squared = compute_norm_squared(*motion_i) + compute_norm_squared(*motion_j)
    gradient = geometry.compute_safe_sqrt(gradient_squared)
    divergence = average_pairs(jnp.maximum(range_rate, 0))
    convergence = average_pairs(jnp.maximum(-range_rate, 0))
    sensi_d = average_pairs(gradient, pair.mask & (range_rate > _STEADY_NM_PER_MIN))
    sensi_c = average_pairs(gradient, pair.mask & (range_rate < -_STEADY_NM_PER_MIN))
    return {
        "inter_hori": _sum_pairs(angle > _CROSSING_RAD, pair.mask) / 2,
        "Dens": (count > 0) + average_pairs(jnp.ones_like(proximity)),
        "track_disorder": average_pairs(angle),
        "speed_disorder": average_pairs(geometry.compute_safe_sqrt(dvx**2 + dvy**2 + dvz**2)),
        "Div": divergence,
        "Conv": convergence,
        "sensi_d": sensi_d,
        "sensi_c": sensi_c,
        "insen_d": _compute_ratio(divergence**2, sensi_d),
        "insen_c": _compute_ratio(convergence**2, sensi_c),
    }


def _compute_creed(aircraft: geometry.Aircraft, pair: geometry.Pairs) -> _Factors:
    """Averty's conflict risk, summed over the pairs that converge and share a level."""
    closest_min = geometry.compute_cpa_time_s(pair) / units.SECONDS_PER_MINUTE
    # The pair is co-altitude from `start_min` to `end_min`, clipped to the horizon.
    is_steady = jnp.abs(pair.dvz_fpm) < 1
    rate_fpm = jnp.where(is_steady, 1.0, pair.dvz_fpm)
    crossing_min, half_span_min = -pair.dz_ft / rate_fpm, density.SAME_LEVEL_FT / jnp.abs(rate_fpm)
    start_min = jnp.where(is_steady, 0.0, jnp.maximum(crossing_min - half_span_min, 0.0))
    end_min = jnp.minimum(jnp.where(is_steady, jnp.inf, crossing_min + half_span_min), _HORIZON_MIN)
    shares_level = jnp.where(
        is_steady, jnp.abs(pair.dz_ft) < density.SAME_LEVEL_FT, start_min < end_min
    )
    is_included = pair.mask & shares_level & (closest_min > 0) & (closest_min <= _HORIZON_MIN)

    def compute_range_nm(after_min: jax.Array) -> jax.Array:
        after_s = after_min * units.SECONDS_PER_MINUTE
        return geometry.compute_safe_sqrt(geometry.compute_range_squared_nm2(pair, after_s))

    speed_kt, _, _ = geometry.compute_speed_and_direction(aircraft)
    max_speed_kt = jnp.maximum(speed_kt[..., :, None], speed_kt[..., None, :])
    remaining_nm = max_speed_kt / _MINUTES_PER_HOUR * closest_min
    same_level_min = jnp.clip(closest_min, start_min, end_min)
    separation_nm = compute_range_nm(closest_min) + compute_range_nm(same_level_min)
    risk = 1 / jnp.maximum(1, remaining_nm / 2 + separation_nm / 4)
    is_same_level = (start_min <= closest_min) & (closest_min <= end_min)
    return {
        "creed_ok": _sum_pairs(risk, is_included & ~is_same_level) / 2,
        "creed_pb": _sum_pairs(risk, is_included & is_same_level) / 2,
    }
