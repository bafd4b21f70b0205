"""The flight conflict network of the HGRL paper, section 3.3."""

import functools

import jax
import jax.numpy as jnp
import jraph
from jax.typing import ArrayLike

from hgrl_jax.graphs import geometry, neighbors, packing


def broadcast_minima(pairs: jax.Array, *values: ArrayLike) -> list[jax.Array]:
    """Broadcasts each of `values`, scalar or `[...]`, against `[..., N, N]` `pairs`."""
    return [
        jnp.broadcast_to(value, pairs.shape[:-2]).astype(float)[..., None, None] for value in values
    ]


@jax.jit
def conflict_adjacency(
    aircraft: geometry.Aircraft,
    separation_nm: ArrayLike = 5.0,
    separation_ft: ArrayLike = 1000.0,
) -> jax.Array:
    """Returns `[..., N, N]` bool: the conflict edges (Eq. 1-4).

    With `E^2 = (dx^2 + dy^2) / R^2 + dz^2 / L^2`, a pair has an edge if `E <= 1`, or if
    `E <= sqrt(3)` and it converges horizontally. The paper omits `E = sqrt(3)`.

    Args:
        aircraft: `[..., N]` states.
        separation_nm: `R`, a scalar or `[...]` with one value per snapshot.
        separation_ft: `L`, the vertical minimum, with the same shape as `separation_nm`.
    """
    pair = geometry.compute_unmasked_pairs(aircraft)
    return _flag_conflicts(pair, *broadcast_minima(pair.mask, separation_nm, separation_ft))


def _flag_conflicts(
    pair: geometry.Pairs, separation_nm: jax.Array, separation_ft: jax.Array
) -> jax.Array:
    lateral, vertical = separation_nm**2, separation_ft**2
    # Multiplied out, so that division cannot round a pair across the threshold.
    distance = geometry.compute_range_squared_nm2(pair) * vertical + pair.dz_ft**2 * lateral
    converging = geometry.compute_closure_nm_kt(pair) > 0
    return pair.mask & (distance <= jnp.where(converging, 3, 1) * (lateral * vertical))


def flatten_snapshots(
    aircraft: geometry.Aircraft, *minima: ArrayLike
) -> tuple[geometry.Aircraft, *tuple[jax.Array, ...]]:
    """Returns `[..., N]` `aircraft` as `[B, N]`, zero at padding, and `minima` as `[B]` each."""
    *batch, slots = aircraft.mask.shape
    flat = jax.tree.map(lambda state: state.reshape(-1, slots), geometry.clear_padding(aircraft))
    return flat, *(jnp.broadcast_to(value, batch).astype(float).ravel() for value in minima)


def _search_conflicts(
    aircraft: geometry.Aircraft, capacity: int, *minima: ArrayLike
) -> packing.EdgeList:
    """Lists up to `capacity` conflict edges of large snapshots, without testing every pair."""
    pair_capacity = capacity // 2 + 1

    def add_snapshot(carry: tuple, snapshot: tuple) -> tuple[tuple, None]:
        pairs, count, first_slot = carry
        states, lateral_nm, vertical_ft = snapshot
        new_pairs, new_count = neighbors.list_close_pairs(
            states,
            3**0.5 * lateral_nm,
            lambda pair: _flag_conflicts(pair, lateral_nm, vertical_ft),
            pair_capacity,
        )
        pairs = jax.lax.dynamic_update_slice_in_dim(pairs, first_slot + new_pairs, count, 0)
        return (pairs, count + new_count, first_slot + len(states.mask)), None

    start = jnp.zeros((2 * pair_capacity, 2), int), jnp.zeros((), int), jnp.zeros((), int)
    (pairs, count, _), _ = jax.lax.scan(add_snapshot, start, flatten_snapshots(aircraft, *minima))
    return packing.EdgeList(pairs.ravel()[:capacity], pairs[:, ::-1].ravel()[:capacity], 2 * count)


def compute_node_features(
    aircraft: geometry.Aircraft, instructions: jax.Array | None = None
) -> jax.Array:
    """Returns the paper's node features, `[..., N, 7]`, or `[..., N, 13]` with instructions.

    The columns are x and y (NM), altitude (ft), ground speed (kt), vertical rate
    (ft/min), and the sine and cosine of the track. They are followed by the direction (-1, 0, 1)
    and the magnitude of the instructed change in height, speed and heading.

    Args:
        aircraft: `[..., N]` states.
        instructions: `[..., N, 3]` signed instructed changes, in ft, kt and degrees.
    """
    x_nm, y_nm, altitude_ft, _, _, rate_fpm, mask = geometry.clear_padding(aircraft)
    speed_kt, sine, cosine = geometry.compute_speed_and_direction(aircraft)
    nodes = jnp.stack([x_nm, y_nm, altitude_ft, speed_kt, rate_fpm, sine, cosine], -1)
    if instructions is None:
        return nodes
    changes = jnp.where(mask[..., None], instructions, 0.0)
    return jnp.concatenate([nodes, jnp.sign(changes), jnp.abs(changes)], axis=-1)


@functools.partial(jax.jit, static_argnames="max_edges")
def conflict_graph(
    aircraft: geometry.Aircraft,
    max_edges: int,
    separation_nm: ArrayLike = 5.0,
    separation_ft: ArrayLike = 1000.0,
    instructions: jax.Array | None = None,
) -> tuple[jraph.GraphsTuple, jax.Array]:
    """Returns the conflict graphs of a batch of snapshots, and an overflow flag.

    One padding graph follows the real ones, as jraph expects. Nodes are those of
    `compute_node_features`. Edges are bidirectional, have no self-loops, and hold a 1.
    From `neighbors.MIN_SLOTS` slots, a grid search takes time near linear in `N`.

    Args:
        aircraft: `[..., N]` states.
        max_edges: the edge capacity of the batch. If the flag is true, edges
            are missing: retry with a larger value.
        separation_nm: see `conflict_adjacency`.
        separation_ft: see `conflict_adjacency`.
        instructions: see `compute_node_features`.
    """
    mask = jnp.asarray(aircraft.mask, bool)
    if mask.shape[-1] >= neighbors.MIN_SLOTS:
        edge_list = _search_conflicts(aircraft, max_edges, separation_nm, separation_ft)
    else:
        adjacency = conflict_adjacency(aircraft, separation_nm, separation_ft)
        edge_list = packing.list_edges(adjacency, mask, max_edges)
    nodes = compute_node_features(aircraft, instructions)
    return packing.pack_graphs(nodes, mask, edge_list), edge_list.size > max_edges
