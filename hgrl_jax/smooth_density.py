"""Dynamic density with its thresholds relaxed to sigmoids, so that it has useful gradients."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hgrl_jax import density, units
from hgrl_jax.graphs import geometry


@jax.jit
def compute_smooth_density(
    aircraft: geometry.Aircraft, changes: jax.Array, temperature_nm: ArrayLike = 1.0
) -> jax.Array:
    """Returns `[...]` dynamic density, differentiable in every argument.

    Each comparison `a < b` of `density.density_terms` becomes `sigmoid((b - a) / temperature)`,
    "and" becomes a product, and "any other aircraft" becomes `1 - prod(1 - p)`. The result tends
    to the exact density as `temperature_nm` falls, except exactly on a threshold.

    Args:
        aircraft: `[..., N]` states, masked to the aircraft inside the sector.
        changes: `[..., N, 3]`, as for `density.density_terms`.
        temperature_nm: the width of a distance threshold. A threshold in another unit has the
            same relative width as that of 5 NM.
    """
    pair = geometry.compute_pairs(aircraft)

    def is_below(value: jax.Array, limit: float, scale: float = density.CONFLICT_NM) -> jax.Array:
        return jax.nn.sigmoid((limit - value) * (density.CONFLICT_NM / scale) / temperature_nm)

    def reduce_any(probability: jax.Array) -> jax.Array:
        return 1 - jnp.prod(jnp.where(pair.mask, 1 - probability, 1.0), axis=-1)

    range_nm2 = geometry.compute_range_squared_nm2(pair)
    range_nm = geometry.compute_safe_sqrt(range_nm2)
    distance_nm = geometry.compute_safe_sqrt(range_nm2 + (pair.dz_ft / units.FT_PER_NM) ** 2)
    under_5, under_10 = (reduce_any(is_below(distance_nm, limit)) for limit in (5, 10))
    cpa_time_s = jnp.minimum(geometry.compute_cpa_time_s(pair), density.LOOK_AHEAD_S)
    cpa_nm = geometry.compute_safe_sqrt(geometry.compute_range_squared_nm2(pair, cpa_time_s))
    conflict = is_below(cpa_nm, density.CONFLICT_NM)
    conflict *= is_below(jnp.abs(pair.dz_ft), density.SAME_LEVEL_FT, density.SAME_LEVEL_FT)
    bands = [
        reduce_any(conflict * (is_below(range_nm, high) - (is_below(range_nm, low) if low else 0)))
        for low, high in density.CONFLICT_BANDS_NM
    ]
    is_known = jnp.asarray(aircraft.mask, bool)[..., None] & jnp.isfinite(changes)
    sizes = jnp.abs(jnp.where(is_known, changes, 0.0))
    changed = [
        is_known[..., column] * (1 - is_below(sizes[..., column], limit, limit))
        for column, limit in enumerate(density.CHANGE_LIMITS)
    ]
    terms = jnp.stack([aircraft.mask, *changed, under_5, under_10 - under_5, *bands], axis=-1)
    return density.weight_terms(terms.sum(axis=-2))
