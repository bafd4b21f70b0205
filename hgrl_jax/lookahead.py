"""Look-ahead graphs: each aircraft receives edges from its closest predicted conflicts.

The paper's rule leaves 97% of real en-route aircraft without an edge, including two
jets that fly head-on 40 NM apart.
"""

import functools

import jax
import jax.numpy as jnp
import jraph
from jax.typing import ArrayLike

from hgrl_jax import columns, conflicts, density, units
from hgrl_jax.graphs import geometry, neighbors, packing

# "Ahead" is after `columns.HORIZON_S`, and "closest" within `density.LOOK_AHEAD_S`,
# along straight tracks. Ranges are horizontal and gaps vertical.
PAIR_FEATURES = (
    "range_nm",
    "gap_ft",
    "range_ahead_nm",
    "gap_ahead_ft",
    "closest_nm",
    "time_to_closest_s",
    "relative_speed_kt",
)
# The distance, in separation minima, below which a pair can have an edge.
MAX_DISTANCE = 4.0


def compute_pair_features(aircraft: geometry.Aircraft) -> jax.Array:
    """Returns `[..., N, N, 7]` the `PAIR_FEATURES` of `[..., N]` `aircraft`."""
    return jnp.stack(describe_pairs(geometry.compute_pairs(aircraft)), axis=-1)


def describe_pairs(pair: geometry.Pairs) -> list[jax.Array]:
    """Returns the `PAIR_FEATURES` of `pair`, whose fields may have any shape."""
    cpa_time_s = jnp.minimum(geometry.compute_cpa_time_s(pair), density.LOOK_AHEAD_S)
    horizon_min = columns.HORIZON_S / units.SECONDS_PER_MINUTE
    ranges = (
        geometry.compute_safe_sqrt(geometry.compute_range_squared_nm2(pair, after_s))
        for after_s in (None, jnp.asarray(columns.HORIZON_S), cpa_time_s)
    )
    return [
        next(ranges),
        jnp.abs(pair.dz_ft),
        next(ranges),
        jnp.abs(pair.dz_ft + horizon_min * pair.dvz_fpm),
        next(ranges),
        cpa_time_s,
        geometry.compute_safe_sqrt(pair.dvx_kt**2 + pair.dvy_kt**2),
    ]


def compute_distance(
    pair: geometry.Pairs, lateral_nm: ArrayLike, vertical_ft: ArrayLike
) -> jax.Array:
    """Returns the distance of `look_ahead_adjacency` for `pair`; infinite from `MAX_DISTANCE` on.

    `lateral_nm` and `vertical_ft` are the separation minima.
    """
    _, _, ahead_nm, gap_ft, closest_nm, cpa_time_s, _ = describe_pairs(pair)
    closest_nm = jnp.where(cpa_time_s > columns.HORIZON_S, closest_nm, ahead_nm)
    proximity = jnp.hypot(ahead_nm, gap_ft / units.FT_PER_NM) / (2 * lateral_nm)
    conflict = jnp.hypot(closest_nm / lateral_nm, gap_ft / vertical_ft)
    distance = jnp.minimum(proximity, conflict)
    return jnp.where(pair.mask & (distance < MAX_DISTANCE), distance, jnp.inf)


@functools.partial(jax.jit, static_argnames="max_degree")
def look_ahead_adjacency(
    aircraft: geometry.Aircraft,
    max_degree: int = 4,
    separation_nm: ArrayLike = 5.0,
    separation_ft: ArrayLike = 1000.0,
) -> jax.Array:
    """Returns `[..., N, N]` bool: whether `j` is among the nearest predicted neighbours of `i`.

    A pair's distance, in separation minima, is the minimum of their range two minutes
    ahead, halved, and of the ellipsoidal distance of their closest approach with
    their vertical gap two minutes ahead. Each aircraft selects the `max_degree` nearest
    within `MAX_DISTANCE`, so the adjacency need not be symmetric.

    Args:
        aircraft: `[..., N]` states.
        max_degree: `K`, the maximum in-degree.
        separation_nm: the lateral minimum, a scalar or `[...]`.
        separation_ft: the vertical minimum, with the same shape as `separation_nm`.
    """
    pair = geometry.compute_pairs(aircraft)
    minima = conflicts.broadcast_minima(pair.mask, separation_nm, separation_ft)
    distance = compute_distance(pair, *minima)
    slots = pair.mask.shape[-1]
    _, nearest = jax.lax.top_k(-distance, min(max_degree, slots))
    is_selected = jnp.any(jax.nn.one_hot(nearest, slots, dtype=bool), axis=-2)
    return is_selected & (distance < jnp.inf)


def _search_edges(
    aircraft: geometry.Aircraft, max_degree: int, *minima: ArrayLike
) -> packing.EdgeList:
    """Lists the look-ahead edges of large snapshots, without testing every pair."""
    slots = aircraft.mask.shape[-1]

    def search_snapshot(snapshot: tuple) -> jax.Array:
        states, lateral_nm, vertical_ft = snapshot
        return neighbors.find_nearest(
            states,
            lambda pair: compute_distance(pair, lateral_nm, vertical_ft),
            max_degree,
            2 * MAX_DISTANCE * lateral_nm,
            (columns.HORIZON_S, density.LOOK_AHEAD_S),
        )

    snapshots = jax.lax.stop_gradient(conflicts.flatten_snapshots(aircraft, *minima))
    nearest = jax.lax.map(search_snapshot, snapshots).ravel()
    (edge,) = jnp.nonzero(nearest < slots, size=len(nearest))
    receivers = edge // max_degree
    senders = receivers - receivers % slots + nearest[edge]
    return packing.EdgeList(senders, receivers, jnp.sum(nearest < slots))


@functools.partial(jax.jit, static_argnames="max_degree")
def look_ahead_graph(
    aircraft: geometry.Aircraft,
    max_degree: int = 4,
    separation_nm: ArrayLike = 5.0,
    separation_ft: ArrayLike = 1000.0,
    nodes: jax.Array | None = None,
) -> jraph.GraphsTuple:
    """Returns the look-ahead graphs of a batch of snapshots, and one padding graph.

    Edges hold the `PAIR_FEATURES`. The capacity is `max_degree` edges per slot, so it
    cannot overflow. From `neighbors.MIN_SLOTS` slots, only nearby aircraft are compared.

    Args:
        aircraft: `[..., N]` states.
        max_degree: see `look_ahead_adjacency`.
        separation_nm: see `look_ahead_adjacency`.
        separation_ft: see `look_ahead_adjacency`.
        nodes: `[..., N, F]` features; by default `conflicts.compute_node_features`.
    """
    mask = jnp.asarray(aircraft.mask, bool)
    if mask.shape[-1] >= neighbors.MIN_SLOTS and max_degree:
        edge_list = _search_edges(aircraft, max_degree, separation_nm, separation_ft)
    else:
        adjacency = look_ahead_adjacency(aircraft, max_degree, separation_nm, separation_ft)
        edge_list = packing.list_edges(adjacency, mask, mask.size * max_degree)
    states = jnp.stack(geometry.clear_padding(aircraft)[:-1]).reshape(len(aircraft) - 1, mask.size)
    differences = states[:, edge_list.senders] - states[:, edge_list.receivers]
    edges = jnp.stack(describe_pairs(geometry.Pairs._make([*differences, True])), axis=-1)
    nodes = conflicts.compute_node_features(aircraft) if nodes is None else nodes
    return packing.pack_graphs(nodes, mask, edge_list, edges)
