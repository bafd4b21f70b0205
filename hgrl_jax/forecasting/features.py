"""Network inputs, in each aircraft's own frame so that they hold no absolute position.

A *motion* is `[..., 5]`: along-track and cross-track distance (NM), altitude (ft), track
(degrees) and ground speed (kt), each relative to a reference state.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import density, lookahead, units
from hgrl_jax.forecasting import conflict_edges, precedents
from hgrl_jax.forecasting import history as histories

_LAG_COUNT = len(precedents.PRECEDENT_LAGS_MIN)
_FIXED_COUNT = 1 + _LAG_COUNT + len(precedents.PRECEDENT_LEADS_MIN)
_MINUTES_PER_HOUR = units.SECONDS_PER_HOUR / units.SECONDS_PER_MINUTE

# `precedents.Neighborhoods`, whose NumPy fields are JAX arrays under `jit`.
type TracedNeighborhoods = Any


class Features(NamedTuple):
    """The inputs for `N` aircraft, `K` precedents and `J` conflict edges each, and `H` horizons.

    Attributes:
        nodes: `[N, F]` features of each aircraft.
        edges: `[N, K, F]` features of each precedent.
        edge_mask: `[N, K]` whether the precedent exists.
        outcomes: `[N, H, K, F]` features of each precedent's state at each horizon.
        outcome_mask: `[N, H, K]` whether that state is known.
        relative: `[N, H, K, 5]` the motion if the aircraft repeats the precedent's manoeuvres.
        absolute: `[N, H, K, 5]` the motion if it joins the precedent's path.
        level: `[N, H, 5]` the motion of straight and level flight.
        climb_ft: `[N, H]` the altitude change at the present vertical rate.
        horizons_min: `[N, H]` the horizons.
        conflicts: `[N, J, F]` features of each conflict edge.
        conflict_mask: `[N, J]` whether the edge exists.
    """

    nodes: jax.Array
    edges: jax.Array
    edge_mask: jax.Array
    outcomes: jax.Array
    outcome_mask: jax.Array
    relative: jax.Array
    absolute: jax.Array
    level: jax.Array
    climb_ft: jax.Array
    horizons_min: jax.Array
    conflicts: jax.Array
    conflict_mask: jax.Array


def wrap_degrees(angle_deg: jax.Array) -> jax.Array:
    """Returns `angle_deg` wrapped to [-180, 180]."""
    return angle_deg - 360 * jnp.round(angle_deg / 360)


def compute_motion(reference: jax.Array, states: jax.Array) -> jax.Array:
    """Returns the `[..., 5]` motion from encoded `reference` states to encoded `states`."""
    # Components are separate arrays, because XLA vectorises a last axis of 3 poorly.
    old, new = jnp.unstack(reference, axis=-1), jnp.unstack(states, axis=-1)
    position, forward = old[histories.POSITION], old[histories.DIRECTION]
    right = conflict_edges.compute_right_axis(list(old))
    offset = [b - a for a, b in zip(position, new[histories.POSITION], strict=True)]
    along_nm, cross_nm, cosine, sine = (
        sum(a * b for a, b in zip(vector, axis, strict=True))
        for vector in (offset, new[histories.DIRECTION])
        for axis in (forward, right)
    )
    climb_ft, speed_kt = (new[i] - old[i] for i in (histories.ALTITUDE, histories.SPEED))
    track_deg = jnp.degrees(jnp.arctan2(sine, cosine))
    return jnp.stack([along_nm, cross_nm, climb_ft, track_deg, speed_kt], axis=-1)


def _compress_values(values: jax.Array) -> jax.Array:
    return 0.5 * jnp.sign(values) * jnp.log(1 + jnp.abs(values))


def _compute_level_motion(states: jax.Array, duration_min: jax.Array) -> jax.Array:
    distance_nm = states[..., histories.SPEED] * duration_min / _MINUTES_PER_HOUR
    return distance_nm[..., None] * jnp.array([1.0, 0, 0, 0, 0]).reshape(
        (1,) * distance_nm.ndim + (5,)
    )


def _encode_motion(motion: jax.Array, duration_min: jax.Array | float = 4.0) -> jax.Array:
    unit_nm = jnp.broadcast_to(0.15 * jnp.abs(duration_min), motion.shape[:-1])
    other_units = [jnp.full_like(unit_nm, unit) for unit in (300.0, 2.0, 4.0)]
    return _compress_values(motion / jnp.stack([unit_nm, unit_nm, *other_units], axis=-1))


def _encode_changes(states: jax.Array) -> list[jax.Array]:
    changes = jnp.unstack(states[..., histories.CHANGES], axis=-1)
    return [
        jnp.minimum(jnp.abs(change) / limit, 2.0)
        for change, limit in zip(changes, density.CHANGE_LIMITS, strict=True)
    ]


def _encode_rate(states: jax.Array) -> jax.Array:
    return _compress_values(states[..., histories.RATE] / 200)


def _join_features(*parts: jax.Array | list[jax.Array]) -> jax.Array:
    """Concatenates feature arrays and lists of scalar features along the last axis."""
    arrays = [jnp.stack(part, axis=-1) if isinstance(part, list) else part for part in parts]
    return jnp.concatenate(arrays, axis=-1, dtype=jnp.float32)


def _flatten_steps(values: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask[..., None], values, 0.0).reshape(*mask.shape[:-1], -1)


def _compute_node_features(inputs: TracedNeighborhoods, past_motion: jax.Array) -> jax.Array:
    now, past = inputs.aircraft[:, 0], inputs.aircraft[:, 1:]
    lags_min = -jnp.array([precedents.AIRCRAFT_LAGS_MIN], float)
    deviation = _encode_motion(
        past_motion - _compute_level_motion(now[:, None], lags_min), lags_min
    )
    altitude_ft, speed_kt = now[:, histories.ALTITUDE], now[:, histories.SPEED]
    phase = 2 * jnp.pi * altitude_ft / 1000
    return _join_features(
        [altitude_ft / 12_000 - 2, _compress_values(altitude_ft / 1000) - 1, speed_kt / 120 - 3],
        [jnp.tanh((altitude_ft - limit_ft) / 3000) for limit_ft in (10_000, 28_000, 37_000)],
        [jnp.sin(phase), jnp.cos(phase), _encode_rate(now), now[:, histories.RATE] / 1500],
        [inputs.has_operator, *_encode_changes(now)],
        _flatten_steps(
            _join_features(deviation, [_encode_rate(past)]), inputs.aircraft_mask[:, 1:]
        ),
        inputs.aircraft_mask[:, 1:],
    )


def _compute_conflict_features(inputs: TracedNeighborhoods) -> jax.Array:
    now, other, past = inputs.aircraft[:, :1], inputs.traffic[:, :, 0], inputs.traffic[:, :, 1:]
    pair = conflict_edges.compute_pairs(now, other, inputs.traffic_mask[..., 0])
    range_nm, _, ahead_nm, _, closest_nm, time_s, speed_kt = lookahead.describe_pairs(pair)
    gap_ft, hours = pair.dz_ft + pair.dvz_fpm * time_s / 60, time_s / units.SECONDS_PER_HOUR
    along_nm, cross_nm = pair.dx_nm + hours * pair.dvx_kt, pair.dy_nm + hours * pair.dvy_kt
    signed = [
        pair.dx_nm / 2,
        pair.dy_nm / 2,
        pair.dvx_kt / 20,
        pair.dvy_kt / 20,
        along_nm,
        cross_nm,
    ]
    signed += [pair.dz_ft / 300, gap_ft / 300, pair.dvz_fpm / 200, range_nm / 5, ahead_nm / 5]
    # Soft indicators of a loss of separation, which a dense layer would learn slowly.
    lateral = 1 / (1 + (closest_nm / 6) ** 4)
    verticals = [1 / (1 + (gap / 700) ** 4) for gap in (pair.dz_ft, gap_ft)]
    is_crossing = pair.dz_ft * gap_ft < 0
    lags_min = -jnp.array([[precedents.TRAFFIC_LAGS_MIN]], float)
    deviation = compute_motion(other[:, :, None], past)
    deviation -= _compute_level_motion(other[:, :, None], lags_min)
    return _join_features(
        list(map(_compress_values, signed)),
        [closest_nm / 10, time_s / 200, time_s > 0, speed_kt / 400, _encode_rate(other)],
        [(other[..., histories.SPEED] - now[..., histories.SPEED]) / 100, is_crossing],
        [lateral, *verticals, *(2 * lateral * vertical for vertical in verticals)],
        _flatten_steps(_encode_motion(deviation, lags_min), inputs.traffic_mask[..., 1:]),
        inputs.traffic_mask[..., 1:],
    )


def compute_features(inputs: TracedNeighborhoods) -> Features:
    """Returns the network's features for `inputs`."""
    now, paths, mask = inputs.aircraft[:, 0], inputs.precedents, inputs.precedent_mask
    start = paths[:, :, 0]
    lags, leads = slice(1, 1 + _LAG_COUNT), slice(1 + _LAG_COUNT, _FIXED_COUNT)
    past_motion = compute_motion(now[:, None], inputs.aircraft[:, 1:])
    offset = compute_motion(now[:, None], start)

    # How closely the precedent's earlier path matches the aircraft's.
    shared = np.searchsorted(precedents.AIRCRAFT_LAGS_MIN, precedents.PRECEDENT_LAGS_MIN)
    past_difference = compute_motion(now[:, None, None], paths[:, :, lags])
    past_difference -= past_motion[:, None, shared] + offset[:, :, None]
    has_past = mask[..., lags] & inputs.aircraft_mask[:, None, 1 + shared]
    lags_min = jnp.array([[precedents.PRECEDENT_LAGS_MIN]], float)

    leads_min = jnp.array([[precedents.PRECEDENT_LEADS_MIN]], float)
    manoeuvres = compute_motion(start[:, :, None], paths[:, :, leads])
    manoeuvres -= _compute_level_motion(start[:, :, None], leads_min)
    edges = _join_features(
        _encode_motion(offset),
        [offset[..., 0] / 5, _encode_rate(start), inputs.same_operator],
        [jnp.log1p(jnp.minimum(inputs.age_min, 180)) - 3.5],
        _flatten_steps(_encode_motion(past_difference, lags_min), has_past),
        _flatten_steps(_encode_motion(manoeuvres, leads_min), mask[..., leads]),
        has_past,
        mask[..., leads],
        ~mask[..., leads] & (leads_min <= inputs.age_min[..., None]),
    )

    horizons_min = jnp.asarray(inputs.horizons_min, float)
    duration_min = horizons_min[..., None]
    end, has_end = paths[:, :, _FIXED_COUNT:].swapaxes(1, 2), mask[..., _FIXED_COUNT:].mT
    level = _compute_level_motion(now[:, None], horizons_min)
    manoeuvre = compute_motion(start[:, None], end)
    manoeuvre -= _compute_level_motion(start[:, None], duration_min)
    absolute = compute_motion(now[:, None, None], end)
    # Moves the precedent along its path by the distance that it started ahead.
    track_rad, ahead_nm = jnp.radians(absolute[..., 3]), offset[:, None, :, 0]
    absolute -= _join_features(
        [ahead_nm * jnp.cos(track_rad), ahead_nm * jnp.sin(track_rad)],
        jnp.zeros((*track_rad.shape, 3)),
    )
    outcomes = _join_features(
        _encode_motion(manoeuvre, duration_min),
        _encode_motion(absolute - level[:, :, None], duration_min),
        [end[..., histories.ALTITUDE] / 12_000 - 2, _encode_rate(end), *_encode_changes(end)],
    )
    has_ended = ~has_end & (duration_min <= inputs.age_min[:, None])
    climb_ft = now[:, None, histories.RATE] * horizons_min
    return Features(
        _compute_node_features(inputs, past_motion),
        edges,
        mask[..., 0],
        _join_features(jnp.where(has_end[..., None], outcomes, 0.0), [has_end, has_ended]),
        has_end,
        level[:, :, None] + manoeuvre,
        absolute,
        level,
        jnp.clip(climb_ft, -now[:, None, histories.ALTITUDE], 15_000),
        horizons_min,
        _compute_conflict_features(inputs),
        inputs.traffic_mask[..., 0],
    )
