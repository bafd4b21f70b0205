"""Network inputs, in each aircraft's own frame so that they hold no absolute position.

A *motion* is `[..., 5]`: along-track and cross-track distance (NM), altitude (ft), track
(degrees) and ground speed (kt), each relative to a reference state.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import density, lookahead, units
from hgrl_jax.forecasting import conflict_edges, precedents
from hgrl_jax.forecasting import history as histories
from hgrl_jax.layers import layout

_LAG_COUNT = len(precedents.PRECEDENT_LAGS_MIN)
_FIXED_COUNT = 1 + _LAG_COUNT + len(precedents.PRECEDENT_LEADS_MIN)
_MINUTES_PER_HOUR = units.SECONDS_PER_HOUR / units.SECONDS_PER_MINUTE
# Abramowitz and Stegun, 4.4.49: arctan(x) / x in powers of x^2, descending, to within 2e-8.
_ARCTAN_TERMS = (
    *(0.0028662257, -0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393),
    *(-0.1420889944, 0.1999355085, -0.3333314528, 1.0),
)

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


def _compute_angle_deg(sine: jax.Array, cosine: jax.Array) -> jax.Array:
    """Returns `arctan2(sine, cosine)` in degrees; XLA does not vectorise its own on a CPU."""
    x, y = jnp.abs(cosine), jnp.abs(sine)
    ratio = jnp.minimum(x, y) / jnp.maximum(jnp.maximum(x, y), 1e-30)
    series = functools.reduce(lambda total, term: total * ratio**2 + term, _ARCTAN_TERMS, 0 * ratio)
    angle_deg = jnp.degrees(ratio * series)
    angle_deg = jnp.where(y > x, 90 - angle_deg, angle_deg)
    return jnp.copysign(jnp.where(cosine < 0, 180 - angle_deg, angle_deg), sine)


def _subtract_states(old: jax.Array, new: jax.Array) -> jax.Array:
    """Like `compute_motion(old, new)`, with the components on the first axis."""
    along_nm, cross_nm, cosine, sine = conflict_edges.project_states(old, new)
    climb_ft, speed_kt = (new[i] - old[i] for i in (histories.ALTITUDE, histories.SPEED))
    parts = [along_nm, cross_nm, climb_ft, _compute_angle_deg(sine, cosine), speed_kt]
    return jax.lax.optimization_barrier(jnp.stack(parts))


def compute_motion(reference: jax.Array, states: jax.Array) -> jax.Array:
    """Returns the `[..., 5]` motion from encoded `reference` states to encoded `states`."""
    motion = _subtract_states(jnp.moveaxis(reference, -1, 0), jnp.moveaxis(states, -1, 0))
    return jnp.moveaxis(motion, 0, -1)


# Below, arrays are `[components, steps, N, edges]` or a suffix of that, with axes of 1 for
# broadcasting, because XLA vectorises a short last axis poorly.


def _transpose_inputs(states: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    return layout.transpose_array(states, (3, 2, 0, 1)), layout.transpose_array(mask, (2, 0, 1))


def _make_steps(minutes: tuple[int, ...]) -> jax.Array:
    return jnp.array(minutes, float)[:, None, None]


def _compress_values(values: jax.Array) -> jax.Array:
    return jnp.copysign(0.5 * jnp.log(1 + jnp.abs(values)), values)


def _compute_level_motion(states: jax.Array, duration_min: jax.Array) -> jax.Array:
    distance_nm = states[histories.SPEED] * duration_min / _MINUTES_PER_HOUR
    return distance_nm[None] * jnp.array([1.0, 0, 0, 0, 0])[:, None, None, None]


def _compute_deviation(old: jax.Array, new: jax.Array, duration_min: jax.Array) -> jax.Array:
    """Returns the motion from `old` to `new`, less that of straight and level flight."""
    return _subtract_states(old, new) - _compute_level_motion(old, duration_min)


def _encode_motion(motion: jax.Array, duration_min: jax.Array) -> jax.Array:
    per_nm = 1 / (0.15 * jnp.abs(duration_min))
    others = [jnp.full_like(per_nm, 1 / unit) for unit in (300.0, 2.0, 4.0)]
    return _compress_values(motion * jnp.stack([per_nm, per_nm, *others]))


def _encode_changes(states: jax.Array) -> jax.Array:
    limits = jnp.array(density.CHANGE_LIMITS)[:, None, None, None]
    return jnp.minimum(jnp.abs(states[histories.CHANGES]) / limits, 2.0)


def _encode_rate(states: jax.Array) -> jax.Array:
    return _compress_values(states[histories.RATE] / 200)


def _flatten_steps(values: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask[None], values, 0.0).swapaxes(0, 1).reshape(-1, *mask.shape[1:])


def _join_features(*parts: jax.Array) -> jax.Array:
    """Concatenates `parts` along their first axis, and makes that the last."""
    joined = jnp.concatenate(jax.lax.optimization_barrier(parts), dtype=jnp.float32)
    return layout.transpose_array(joined, (*range(1, joined.ndim), 0))


def _compute_node_features(
    aircraft: jax.Array, mask: jax.Array, past_motion: jax.Array, has_operator: jax.Array
) -> jax.Array:
    now, past = aircraft[:, :1], aircraft[:, 1:]
    lags_min = -_make_steps(precedents.AIRCRAFT_LAGS_MIN)
    deviation = _encode_motion(past_motion - _compute_level_motion(now, lags_min), lags_min)
    altitude_ft, speed_kt = now[histories.ALTITUDE], now[histories.SPEED]
    phase = 2 * jnp.pi * altitude_ft / 1000
    scalars = [
        *(altitude_ft / 12_000 - 2, _compress_values(altitude_ft / 1000) - 1, speed_kt / 120 - 3),
        jnp.tanh((altitude_ft - _make_steps((10_000, 28_000, 37_000))) / 3000),
        *(jnp.sin(phase), jnp.cos(phase), _encode_rate(now), now[histories.RATE] / 1500),
        has_operator[None, :, None],
    ]
    return _join_features(
        jnp.concatenate(scalars),
        _encode_changes(now)[:, 0],
        _flatten_steps(jnp.concatenate([deviation, _encode_rate(past)[None]]), mask[1:]),
        mask[1:],
    )[:, 0]


def _compute_conflict_features(now: jax.Array, traffic: jax.Array, mask: jax.Array) -> jax.Array:
    other = traffic[:, :1]
    pair = jax.lax.optimization_barrier(
        conflict_edges.compute_pairs(jnp.moveaxis(now, 0, -1), jnp.moveaxis(other, 0, -1), mask[:1])
    )
    range_nm, _, ahead_nm, _, closest_nm, time_s, speed_kt = lookahead.describe_pairs(pair)
    gap_ft, hours = pair.dz_ft + pair.dvz_fpm * time_s / 60, time_s / units.SECONDS_PER_HOUR
    signed = [
        *(pair.dx_nm / 2, pair.dy_nm / 2, pair.dvx_kt / 20, pair.dvy_kt / 20),
        *(pair.dx_nm + hours * pair.dvx_kt, pair.dy_nm + hours * pair.dvy_kt),
        *(pair.dz_ft / 300, gap_ft / 300, pair.dvz_fpm / 200, range_nm / 5, ahead_nm / 5),
    ]
    # Soft indicators of a loss of separation, which a dense layer would learn slowly.
    lateral = 1 / (1 + (closest_nm / 6) ** 4)
    verticals = [1 / (1 + (gap / 700) ** 4) for gap in (pair.dz_ft, gap_ft)]
    scalars = [
        *(closest_nm / 10, time_s / 200, time_s > 0, speed_kt / 400, _encode_rate(other)),
        *((other[histories.SPEED] - now[histories.SPEED]) / 100, pair.dz_ft * gap_ft < 0),
        *(lateral, *verticals, *(2 * lateral * vertical for vertical in verticals)),
    ]
    lags_min = -_make_steps(precedents.TRAFFIC_LAGS_MIN)
    deviation = _compute_deviation(other, traffic[:, 1:], lags_min)
    return _join_features(
        _compress_values(jax.lax.optimization_barrier(jnp.concatenate(signed))),
        jnp.concatenate(scalars),
        _flatten_steps(_encode_motion(deviation, lags_min), mask[1:]),
        mask[1:],
    )


def compute_features(inputs: TracedNeighborhoods) -> Features:
    """Returns the network's features for `inputs`."""
    aircraft, aircraft_mask = _transpose_inputs(
        inputs.aircraft[:, None], inputs.aircraft_mask[:, None]
    )
    paths, mask = _transpose_inputs(inputs.precedents, inputs.precedent_mask)
    now, start, age_min = aircraft[:, :1], paths[:, :1], inputs.age_min[None]
    lags, leads = slice(1, 1 + _LAG_COUNT), slice(1 + _LAG_COUNT, _FIXED_COUNT)
    past_motion = _subtract_states(now, aircraft[:, 1:])
    near = _subtract_states(now, paths[:, : lags.stop])
    offset = near[:, :1]

    # How closely the precedent's earlier path matches the aircraft's.
    shared = np.searchsorted(precedents.AIRCRAFT_LAGS_MIN, precedents.PRECEDENT_LAGS_MIN)
    past_difference = near[:, lags] - (past_motion[:, shared] + offset)
    has_past = mask[lags] & aircraft_mask[1 + shared]
    lags_min, leads_min = map(
        _make_steps, (precedents.PRECEDENT_LAGS_MIN, precedents.PRECEDENT_LEADS_MIN)
    )
    maneuvers = _compute_deviation(start, paths[:, leads], leads_min)
    edges = _join_features(
        _encode_motion(offset, _make_steps((4,)))[:, 0],
        *(offset[0] / 5, _encode_rate(start), inputs.same_operator[None]),
        jnp.log(1 + jnp.minimum(age_min, 180)) - 3.5,
        _flatten_steps(_encode_motion(past_difference, lags_min), has_past),
        _flatten_steps(_encode_motion(maneuvers, leads_min), mask[leads]),
        *(has_past, mask[leads], ~mask[leads] & (leads_min <= age_min)),
    )

    horizons_min = jnp.asarray(inputs.horizons_min, float)
    duration_min = horizons_min.T[..., None]
    end, has_end = paths[:, _FIXED_COUNT:], mask[_FIXED_COUNT:]
    level = _compute_level_motion(now, duration_min)
    maneuver = _compute_deviation(start, end, duration_min)
    absolute = _subtract_states(now, end)
    # Moves the precedent along its path by the distance that it started ahead.
    direction = jnp.stack(conflict_edges.project_states(now, end)[2:])
    direction *= jax.lax.rsqrt(direction[:1] ** 2 + direction[1:] ** 2 + 1e-12)
    absolute = jax.lax.optimization_barrier(
        jnp.concatenate([absolute[:2] - offset[:1] * direction, absolute[2:]])
    )
    outcomes = [
        _encode_motion(maneuver, duration_min),
        _encode_motion(absolute - level, duration_min),
        *(end[None, histories.ALTITUDE] / 12_000 - 2, _encode_rate(end)[None]),
        _encode_changes(end),
    ]
    outcomes = [jnp.where(has_end[None], part, 0.0) for part in outcomes]
    outcomes += [has_end[None], (~has_end & (duration_min <= age_min))[None]]
    present = inputs.aircraft[:, :1]
    climb_ft = present[..., histories.RATE] * horizons_min
    return Features(
        _compute_node_features(aircraft, aircraft_mask, past_motion, inputs.has_operator),
        edges,
        inputs.precedent_mask[..., 0],
        _join_features(*(part.swapaxes(1, 2) for part in outcomes)),
        has_end.swapaxes(0, 1),
        (level + maneuver).transpose(2, 1, 3, 0),
        absolute.transpose(2, 1, 3, 0),
        level[..., 0].T,
        jnp.clip(climb_ft, -present[..., histories.ALTITUDE], 15_000),
        horizons_min,
        _compute_conflict_features(now, *_transpose_inputs(inputs.traffic, inputs.traffic_mask)),
        inputs.traffic_mask[..., 0],
    )
