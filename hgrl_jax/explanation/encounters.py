"""Finds the pairs of aircraft that a controller would monitor, and their geometry."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import density, minutes, units
from hgrl_jax.graphs import geometry

# Up to this vertical rate, an aircraft counts as level: 750 ft in two minutes.
LEVEL_FPM = 375.0
# Climbs and descents are short, so vertical rates are extrapolated only this far.
VERTICAL_LOOK_AHEAD_S = 300.0
# Under this fraction of the vertical minimum, altimeter jitter cannot explain the gap.
_VERTICAL_FRACTION = 0.9


class Encounters(NamedTuple):
    """`E` pairs inside a sector, each once, in order of their rows; every field is `[E]`.

    Attributes:
        first: the lower row index in the table.
        second: the higher row index.
        conflicting: a predicted loss of separation. The pair is closing, and its closest approach
            is within both separation minima and 20 minutes. Any other pair is within them now.
        converging: conflicting, before either aircraft leaves the sector.
        range_nm: the horizontal distance now.
        height_ft: the vertical distance now.
        closest_nm: the horizontal distance at closest approach.
        closest_ft: the vertical distance then.
        closest_s: the time to closest approach; 0 unless the pair is closing.
    """

    first: np.ndarray
    second: np.ndarray
    conflicting: np.ndarray
    converging: np.ndarray
    range_nm: np.ndarray
    height_ft: np.ndarray
    closest_nm: np.ndarray
    closest_ft: np.ndarray
    closest_s: np.ndarray

    def take(self, index: np.ndarray) -> Self:
        """Returns the pairs selected by `index`, an integer or boolean array."""
        return type(self)(*(field[index] for field in self))


@jax.jit
def _compute_pair_fields(padded: minutes.Padded) -> tuple[jax.Array, ...]:
    """Returns a `[B, N, N]` mask of the encounters, then their `Encounters` fields."""
    aircraft = minutes.get_aircraft(padded)
    rate_fpm = aircraft.vertical_rate_fpm
    rate_fpm = jnp.where(jnp.abs(rate_fpm) > LEVEL_FPM, rate_fpm, 0)
    pair = geometry.compute_pairs(aircraft._replace(vertical_rate_fpm=rate_fpm))
    range_nm = jnp.sqrt(geometry.compute_range_squared_nm2(pair))
    closest_s = geometry.compute_cpa_time_s(pair)
    closest_nm = jnp.sqrt(geometry.compute_range_squared_nm2(pair, closest_s))
    climb_min = jnp.minimum(closest_s, VERTICAL_LOOK_AHEAD_S) / units.SECONDS_PER_MINUTE
    height_ft, closest_ft = jnp.abs(pair.dz_ft), jnp.abs(pair.dz_ft + pair.dvz_fpm * climb_min)
    lateral_nm = padded["separation_nm"][:, None, None]
    vertical_ft = _VERTICAL_FRACTION * padded["separation_ft"][:, None, None]
    exit_s = jnp.nan_to_num(padded["exit_s"], nan=density.LOOK_AHEAD_S)
    conflicting = (closest_s > 0) & (closest_s <= density.LOOK_AHEAD_S)
    conflicting &= (closest_nm < lateral_nm) & (closest_ft < vertical_ft)
    converging = conflicting & (closest_s <= jnp.minimum(exit_s[:, None], exit_s[..., None]))
    is_close = (range_nm < lateral_nm) & (height_ft < vertical_ft)
    is_encounter = jnp.triu(pair.mask & (conflicting | is_close))
    distances = range_nm, height_ft, closest_nm, closest_ft
    return is_encounter, conflicting, converging, *distances, closest_s


def find_encounters(table: minutes.Minutes) -> Encounters:
    """Returns the pairs inside the sectors of `table` that have lost, or will lose, separation."""
    inside, table_row = table.inside(), np.flatnonzero(table.rows["inside"])
    first_row = np.cumsum(inside.counts) - inside.counts
    parts = []
    for index, padded in inside.iter_batches():
        is_encounter, *fields = jax.device_get(_compute_pair_fields(padded))
        minute, first, second = np.unravel_index(np.flatnonzero(is_encounter), is_encounter.shape)
        start = first_row[index][minute]
        values = (field[minute, first, second] for field in fields)
        parts.append((table_row[start + first], table_row[start + second], *values))
    pairs = Encounters._make(map(np.concatenate, zip(*parts, strict=True)))
    return pairs.take(np.lexsort((pairs.second, pairs.first)))
