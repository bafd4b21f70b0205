"""The node and edge features of `hgrl`, all of order 1.

Most are a `tanh` centred on a threshold of dynamic density, so that a small network
does not have to learn the thresholds.
"""

from collections.abc import Collection

import jax
import jax.numpy as jnp

from hgrl_jax import columns, conflicts, density, lookahead, minutes, units
from hgrl_jax.graphs import geometry, padding
from hgrl_jax.networks import node_targets

# The last columns of a node encode position and direction, in units of the length scales
# over which route structure, such as a turn at a waypoint, is assumed to vary.
POSITION_COLUMNS = 6
# With a forecast, its logits precede those.
PRIOR_COLUMNS = len(columns.EXPECTED_TERMS)
INSIDE_COLUMN = 10
# The position scale is an arc of about 15 NM. Stored weights depend on its exact value.
_POSITION_SCALE_RAD, _ALTITUDE_SCALE_FT, _DIRECTION_SCALE = 3 / 688, 15_000.0, 0.2
_POSITION_LEAD_S = 30.0
_NO_CROSSING_S = 1200.0


def _compute_soft_step(value: jax.Array, threshold: float, width: float) -> jax.Array:
    """Rises from -1 to 1 as `value` passes `threshold`."""
    return jnp.tanh((value - threshold) / width)


def _encode_changes(padded: minutes.Padded, names: tuple[str, ...], limits: tuple) -> list:
    """Returns the signed and absolute values of the three changes `names`; 0 for NaN."""
    signed = [
        jnp.tanh(jnp.nan_to_num(padded[name]) / limit)
        for name, limit in zip(names, limits, strict=True)
    ]
    return [*signed, *map(jnp.abs, signed)]


def _encode_state(padded: minutes.Padded) -> list:
    state = jnp.unstack(conflicts.compute_node_features(minutes.get_aircraft(padded)), axis=-1)
    x_nm, y_nm, altitude_ft, speed_kt, rate_fpm, sine, cosine = state
    off_level_ft = jnp.abs(altitude_ft - 1000 * jnp.round(altitude_ft / 1000))
    climb = jnp.tanh(rate_fpm / 500)
    return [
        *(x_nm / 30, y_nm / 30, altitude_ft / 5000, speed_kt / 50, sine, cosine),
        *(jnp.tanh(rate_fpm / 3000), climb, jnp.abs(climb)),
        jnp.tanh(off_level_ft / 100),
        padded["inside"],
    ]


def _encode_boundary(padded: minutes.Padded) -> list:
    times_s = [jnp.nan_to_num(padded[n], nan=_NO_CROSSING_S) for n in ("entry_s", "exit_s")]
    ahead = geometry.extrapolate_aircraft(minutes.get_aircraft(padded), columns.HORIZON_S)
    floor_ft, ceiling_ft = (padded[n][:, None] for n in ("floor_ft", "ceiling_ft"))
    return [
        jnp.tanh(padded["boundary_nm"] / 10),
        *(_compute_soft_step(t, columns.HORIZON_S, width) for t in times_s for width in (15, 90)),
        *(
            jnp.tanh(margin_ft / 2000)
            for altitude_ft in (padded["altitude_ft"], ahead.altitude_ft)
            for margin_ft in (altitude_ft - floor_ft, ceiling_ft - altitude_ft)
        ),
    ]


def _encode_history(padded: minutes.Padded) -> list:
    recent_limits = tuple(limit / 2 for limit in density.CHANGE_LIMITS)
    return [
        *_encode_changes(padded, columns.CHANGES, density.CHANGE_LIMITS),
        *_encode_changes(padded, columns.RECENT_CHANGES, recent_limits),
        jnp.isnan(padded[columns.CHANGES[0]]),
    ]


def _encode_terms(padded: minutes.Padded) -> list:
    terms = (
        density.compute_present_terms(padded)[..., 1:],
        density.compute_extrapolated_terms(padded),
    )
    return list(jnp.unstack(jnp.concatenate(terms, axis=-1), axis=-1))


def _encode_instructions(padded: minutes.Padded) -> list:
    limits = density.CHANGE_LIMITS[::-1]
    return _encode_changes(padded, columns.INSTRUCTIONS, limits)


def _encode_forecast(padded: minutes.Padded) -> list:
    terms = jnp.stack([padded[name] for name in columns.EXPECTED_TERMS], axis=-1)
    return list(jnp.unstack(node_targets.compute_forecast_logits(terms), axis=-1))


def _encode_position(padded: minutes.Padded) -> list:
    """Uses Earth-centred coordinates, so that the features are consistent across sectors."""
    aircraft = minutes.get_aircraft(padded)
    _, sine, cosine = geometry.compute_speed_and_direction(aircraft)
    lead_rad_per_kt = _POSITION_LEAD_S / units.SECONDS_PER_HOUR / units.EARTH_RADIUS_NM
    latitude = jnp.radians(padded["latitude"]) + lead_rad_per_kt * aircraft.vy_kt
    cos_latitude = jnp.cos(latitude)
    longitude = jnp.radians(padded["longitude"]) + lead_rad_per_kt * aircraft.vx_kt / cos_latitude
    unit_vector = (
        cos_latitude * jnp.cos(longitude),
        cos_latitude * jnp.sin(longitude),
        jnp.sin(latitude),
    )
    return [
        *(axis * (1 / _POSITION_SCALE_RAD) for axis in unit_vector),
        aircraft.altitude_ft / _ALTITUDE_SCALE_FT,
        *(sine / _DIRECTION_SCALE, cosine / _DIRECTION_SCALE),
    ]


GROUPS = {
    "state": _encode_state,
    "boundary": _encode_boundary,
    "history": _encode_history,
    "terms": _encode_terms,
    "instructions": _encode_instructions,
    "forecast": _encode_forecast,
}


def compute_node_features(padded: minutes.Padded, without: Collection[str] = ()) -> jax.Array:
    """Returns `[B, N, F]` features of `padded`, excluding the `GROUPS` in `without`."""
    groups = [group for name, group in GROUPS.items() if name not in without]
    groups.append(_encode_position)
    return jnp.stack([column for group in groups for column in group(padded)], -1, dtype=float)


def compute_sender_features(padded: minutes.Padded) -> jax.Array:
    """Returns `[B, N, 3]` the features of `padded` that a sender's edges carry."""
    climb = jnp.abs(jnp.tanh(padded["vertical_rate_fpm"] / 500))
    return jnp.stack([padded["inside"], padded["inside_ahead"], climb], axis=-1)


def compute_edge_features(pair_features: jax.Array, sender_features: jax.Array) -> jax.Array:
    """Returns `[..., P]` from `pair_features` (`lookahead.PAIR_FEATURES`) and `sender_features`."""
    range_nm, gap_ft, ahead_nm, gap_ahead_ft, closest_nm, cpa_time_s, speed_kt = jnp.unstack(
        pair_features, axis=-1
    )
    distance_nm = jnp.hypot(ahead_nm, gap_ahead_ft / units.FT_PER_NM)
    later_nm = jnp.where(cpa_time_s > columns.HORIZON_S, closest_nm, ahead_nm)
    level_now, level_ahead = (
        (1 - _compute_soft_step(gap, density.SAME_LEVEL_FT, 100)) / 2
        for gap in (gap_ft, gap_ahead_ft)
    )
    lateral_conflict = (1 - _compute_soft_step(later_nm, density.CONFLICT_NM, 2)) / 2
    conflict = lateral_conflict * (level_now + level_ahead) / 2
    features = [
        *(jnp.tanh(range_nm / 20), jnp.tanh(gap_ft / 3000)),
        *(jnp.tanh(gap_ahead_ft / 3000), level_now, level_ahead),
        *(_compute_soft_step(distance_nm, limit, 2) for limit in (5, 10)),
        *(jnp.tanh(later_nm / 10), lateral_conflict, conflict),
        *(
            conflict * _compute_soft_step(ahead_nm, high, 4)
            for _, high in density.CONFLICT_BANDS_NM
        ),
        *(jnp.tanh(cpa_time_s / 300), jnp.tanh(speed_kt / 400)),
    ]
    return jnp.concatenate([jnp.stack(features, axis=-1), sender_features], axis=-1)


def build_graphs(
    padded: minutes.Padded, max_degree: int, without: Collection[str] = ()
) -> padding.PaddedGraphs:
    """Returns the look-ahead graphs of `padded`, with unspecified features at padded nodes.

    Each node has `max_degree` edge slots, in order of sender and then zeros. `without`
    names the `GROUPS` to exclude.
    """
    aircraft = minutes.get_aircraft(padded)
    adjacency = lookahead.look_ahead_adjacency(aircraft, max_degree)
    graphs = padding.PaddedGraphs(compute_node_features(padded, without), adjacency, padded["mask"])
    if not max_degree:
        return graphs
    # Edge slot k belongs to the first sender at which the cumulative degree exceeds k.
    edge_slot = jnp.arange(max_degree)[None, None, :, None]
    exceeds_slot = jnp.cumsum(adjacency, axis=-1)[:, :, None] > edge_slot
    senders = jnp.argmax(exceeds_slot, axis=-1, keepdims=True)
    edges = compute_edge_features(
        jnp.take_along_axis(lookahead.compute_pair_features(aircraft), senders, axis=2),
        jnp.take_along_axis(compute_sender_features(padded)[:, None], senders, axis=2),
    )
    return graphs._replace(edges=jnp.where(exceeds_slot[..., -1:], edges, 0.0))
