"""NASA dynamic density (Laudeman et al., 1998), and the proxy label made from it."""

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import columns, levels, minutes, units
from hgrl_jax.graphs import geometry

# In hundredths, so that sums are integers and equal densities tie exactly.
WEIGHTS = {
    "aircraft": 100,
    "track_change": 240,
    "speed_change": 245,
    "altitude_change": 294,
    "nearest_0_5_nm": 245,
    "nearest_5_10_nm": 183,
    "conflict_0_25_nm": 400,
    "conflict_25_40_nm": 300,
    "conflict_40_70_nm": 211,
}
CHANGE_LIMITS = (15.0, 10.0, 750.0)  # degrees, kt, ft: as in `columns.CHANGES`
CONFLICT_BANDS_NM = ((0, 25), (25, 40), (40, 70))
CONFLICT_NM = 5.0
# Under 1,000 ft, so that 25 ft of jitter does not merge adjacent flight levels.
SAME_LEVEL_FT = 900.0
LOOK_AHEAD_S = 1200.0


def predict_conflicts(pair: geometry.Pairs) -> jax.Array:
    """Flags each `[..., N, N]` `pair` that is co-altitude now and under 5 NM within 20 min."""
    cpa_time_s = jnp.minimum(geometry.compute_cpa_time_s(pair), LOOK_AHEAD_S)
    is_close = geometry.compute_range_squared_nm2(pair, cpa_time_s) < CONFLICT_NM**2
    return pair.mask & is_close & (jnp.abs(pair.dz_ft) < SAME_LEVEL_FT)


def flag_pair_conditions(pair: geometry.Pairs) -> list[jax.Array]:
    """Flags each `pair` that is within 5 NM, within 10 NM, and in each conflict band."""
    range_nm2 = geometry.compute_range_squared_nm2(pair)
    distance_nm2 = range_nm2 + (pair.dz_ft / units.FT_PER_NM) ** 2
    conflict = predict_conflicts(pair)
    return [
        *(pair.mask & (distance_nm2 < limit**2) for limit in (5, 10)),
        *(
            conflict & (low**2 <= range_nm2) & (range_nm2 < high**2)
            for low, high in CONFLICT_BANDS_NM
        ),
    ]


def compute_pair_terms(aircraft: geometry.Aircraft) -> jax.Array:
    """Returns `[..., N, 5]` bool: the two proximity and three conflict terms of `aircraft`."""
    conditions = flag_pair_conditions(geometry.compute_pairs(aircraft))
    under_5, under_10, *bands = (jnp.any(condition, axis=-1) for condition in conditions)
    return jnp.stack([under_5, under_10 & ~under_5, *bands], axis=-1)


@jax.jit
def density_terms(aircraft: geometry.Aircraft, changes: jax.Array) -> jax.Array:
    """Returns `[..., N, 9]` bool: which conditions of `WEIGHTS` each aircraft meets.

    Args:
        aircraft: `[..., N]` states, masked to the aircraft inside the sector.
        changes: `[..., N, 3]` changes of track (degrees), speed (kt) and altitude
            (ft) over the last two minutes; NaN where unknown.
    """
    mask = jnp.asarray(aircraft.mask, bool)[..., None]
    limits = jnp.broadcast_to(jnp.array(CHANGE_LIMITS), changes.shape)
    changed = mask & (jnp.abs(changes) > limits)
    return jnp.concatenate([mask, changed, compute_pair_terms(aircraft)], axis=-1)


@jax.jit
def compute_present_terms(padded: minutes.Padded) -> jax.Array:
    """Returns `density_terms` of `padded` minutes; all false for aircraft outside the sector."""
    aircraft = minutes.get_aircraft(padded)._replace(mask=padded["inside"])
    changes = jnp.stack([padded[name] for name in columns.CHANGES], axis=-1)
    return density_terms(aircraft, changes)


@jax.jit
def compute_extrapolated_terms(padded: minutes.Padded) -> jax.Array:
    """Returns `[B, N, 7]` bool terms of all `padded` traffic, extrapolated by two minutes.

    The terms are: inside; the five of `compute_pair_terms`; and a vertical rate that
    implies an altitude change. All are false for aircraft outside the sector.
    """
    inside = padded["inside_ahead"]
    extrapolated = geometry.extrapolate_aircraft(minutes.get_aircraft(padded), columns.HORIZON_S)
    min_rate_fpm = CHANGE_LIMITS[2] * units.SECONDS_PER_MINUTE / columns.HORIZON_S
    altitude_change = inside & (jnp.abs(extrapolated.vertical_rate_fpm) > min_rate_fpm)
    pair_terms = compute_pair_terms(extrapolated._replace(mask=inside))
    return jnp.concatenate([inside[..., None], pair_terms, altitude_change[..., None]], axis=-1)


def sum_terms(table: minutes.Minutes) -> np.ndarray:
    """Returns `[B]` the weighted sum of the density terms of `table`, ignoring `has_data`."""
    return weight_terms(table.sum_by_minute(table.map_rows(compute_present_terms)))


def compute_dynamic_density(table: minutes.Minutes) -> np.ndarray:
    """Returns `[B]` dynamic density of `table`; NaN for a minute without data."""
    return np.where(table.constants["has_data"], sum_terms(table.inside()), np.nan)


def weight_terms[Array: (np.ndarray, jax.Array)](terms: Array) -> Array:
    """Returns `[...]` each aircraft's share of the density, from its `[..., 9]` `terms`."""
    return terms @ np.array(list(WEIGHTS.values())) / 100


def compute_mean_overload_density(table: minutes.Minutes, weights: np.ndarray) -> np.ndarray:
    """Returns `[B]` the density at a load of 1, if aircraft contribute by `[R]` `weights`.

    A minute of `table` with no weight takes the value at the sector's floor.
    """
    reference = table.constants["reference_density"].astype(float)
    overload_density = levels.compute_overload_density(
        table.rows["altitude_ft"].astype(float), reference[table.minute_of_row]
    )
    load = table.sum_by_minute(weights / overload_density)
    default = levels.compute_overload_density(table.constants["floor_ft"].astype(float), reference)
    return np.divide(table.sum_by_minute(weights), load, out=default, where=load > 0)


def proxy(table: minutes.Minutes) -> np.ndarray:
    """Returns `[B]` dynamic density of `table` two minutes later; NaN unless both have data."""
    later_index = table.find_minutes(table.time_s + columns.HORIZON_S, table.sector)
    is_valid = (later_index >= 0) & table.constants["has_data"]
    return np.where(is_valid, compute_dynamic_density(table)[later_index], np.nan)
