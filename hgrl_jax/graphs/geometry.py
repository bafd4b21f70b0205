"""Aircraft states and the relative geometry of their pairs, shared by every kernel."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from hgrl_jax import units


class Aircraft(NamedTuple):
    """Snapshots of traffic in a plane about the sector; every field is `[..., N]`.

    Velocity is stored as east and north, not speed and track: on a CPU, XLA fuses a
    per-aircraft sine into the pair loop, which then runs ten times slower.
    `mask` is true for real aircraft; the other slots may hold anything, NaN included.
    """

    x_nm: jax.Array
    y_nm: jax.Array
    altitude_ft: jax.Array
    vx_kt: jax.Array
    vy_kt: jax.Array
    vertical_rate_fpm: jax.Array
    mask: jax.Array


class Pairs(NamedTuple):
    """Aircraft `j` relative to aircraft `i`; every field is `[..., N, N]`.

    `mask` is true for two different real aircraft.
    """

    dx_nm: jax.Array
    dy_nm: jax.Array
    dz_ft: jax.Array
    dvx_kt: jax.Array
    dvy_kt: jax.Array
    dvz_fpm: jax.Array
    mask: jax.Array


def clear_padding(aircraft: Aircraft) -> Aircraft:
    """Returns `aircraft` in floating point, with 0 in every padded slot."""
    chex.assert_equal_shape(aircraft)
    mask = jnp.asarray(aircraft.mask, bool)
    states = (jnp.where(mask, state, 0.0) for state in aircraft[:-1])
    return Aircraft._make([*states, mask])


def compute_pairs(aircraft: Aircraft) -> Pairs:
    """Returns pairwise differences of `aircraft`, finite if the real aircraft are finite."""
    return compute_unmasked_pairs(clear_padding(aircraft))


def compute_unmasked_pairs(aircraft: Aircraft) -> Pairs:
    """Like `compute_pairs(aircraft)` and twice as fast, but masked entries may be NaN."""
    chex.assert_equal_shape(aircraft)
    states = (jnp.asarray(state, jnp.result_type(state, float)) for state in aircraft[:-1])
    mask = jnp.asarray(aircraft.mask, bool)
    pair_mask = mask[..., None, :] & mask[..., :, None]
    off_diagonal = jnp.broadcast_to(~jnp.eye(mask.shape[-1], dtype=bool), pair_mask.shape)
    differences = (state[..., None, :] - state[..., :, None] for state in states)
    return Pairs._make([*differences, pair_mask & off_diagonal])


def compute_safe_sqrt(squared: jax.Array) -> jax.Array:
    """Returns the square root of `squared`, with a zero gradient at 0."""
    positive = squared > 0
    return jnp.where(positive, jnp.sqrt(jnp.where(positive, squared, 1.0)), 0.0)


def compute_range_squared_nm2(pair: Pairs, after_s: jax.Array | None = None) -> jax.Array:
    """Returns the squared horizontal range of `pair` after `after_s` at constant velocity."""
    if after_s is None:
        return pair.dx_nm**2 + pair.dy_nm**2
    hours = after_s / units.SECONDS_PER_HOUR
    return (pair.dx_nm + hours * pair.dvx_kt) ** 2 + (pair.dy_nm + hours * pair.dvy_kt) ** 2


def compute_closure_nm_kt(pair: Pairs) -> jax.Array:
    """Returns the negated numerator of HGRL Eq. 4: positive while `pair` converges."""
    return -(pair.dx_nm * pair.dvx_kt + pair.dy_nm * pair.dvy_kt)


def compute_cpa_time_s(pair: Pairs) -> jax.Array:
    """Returns seconds to the horizontal closest approach of `pair`; 0 if not converging."""
    closure = compute_closure_nm_kt(pair)
    is_converging = closure > 0
    speed_squared = jnp.where(is_converging, pair.dvx_kt**2 + pair.dvy_kt**2, 1.0)
    return jnp.where(is_converging, units.SECONDS_PER_HOUR * closure / speed_squared, 0.0)


def compute_speed_and_direction(
    aircraft: Aircraft,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the ground speed in kt and the sine and cosine of the grid track of `aircraft`.

    A stationary aircraft has a sine and cosine of 0.
    """
    aircraft = clear_padding(aircraft)
    speed_kt = compute_safe_sqrt(aircraft.vx_kt**2 + aircraft.vy_kt**2)
    divisor = jnp.where(speed_kt > 0, speed_kt, 1.0)
    return speed_kt, aircraft.vx_kt / divisor, aircraft.vy_kt / divisor


def extrapolate_aircraft(aircraft: Aircraft, seconds: float) -> Aircraft:
    """Returns `aircraft` advanced by `seconds` at constant velocity and vertical rate."""
    hours = seconds / units.SECONDS_PER_HOUR
    minutes = seconds / units.SECONDS_PER_MINUTE
    return aircraft._replace(
        x_nm=aircraft.x_nm + hours * aircraft.vx_kt,
        y_nm=aircraft.y_nm + hours * aircraft.vy_kt,
        altitude_ft=aircraft.altitude_ft + minutes * aircraft.vertical_rate_fpm,
    )
