"""Neighbour searches for large snapshots, in memory linear in the aircraft count.

Both searches are exact: they skip only pairs that cannot pass the caller's test. Their loops
have data-dependent trip counts, so no candidate capacity has to be chosen.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from hgrl_jax.graphs import geometry

# From this many slots, searching is faster than testing every pair.
MIN_SLOTS = 1024
_BLOCK_SIZE = 64
# Widens cells and boxes, so that rounding cannot exclude a pair on the threshold.
_MARGIN = 1.01


def _hash_cells(
    aircraft: geometry.Aircraft, cell_nm: jax.Array, bucket_count: int, stride: int
) -> jax.Array:
    """Returns `[N]` buckets; the cell to the north is 1 further, that to the east `stride`.

    Masked slots get the last bucket, which no search visits.
    """
    column, row = (jnp.floor(axis / cell_nm).astype(int) for axis in aircraft[:2])
    return jnp.where(aircraft.mask, (column * stride + row) % bucket_count, bucket_count)


def _sort_by_bucket(bucket: jax.Array, bucket_count: int) -> jax.Array:
    """Returns the `[N]` permutation that sorts `bucket`, whose values are to `bucket_count`."""
    size = len(bucket)
    if (bucket_count + 1) * size >= 2**32:
        return jnp.argsort(bucket)
    # On a CPU, sorting one operand is several times faster than sorting two.
    keys = bucket.astype(jnp.uint32) * size + jnp.arange(size, dtype=jnp.uint32)
    return (jax.lax.sort(keys, is_stable=False) % size).astype(int)


def list_close_pairs(
    aircraft: geometry.Aircraft,
    radius_nm: jax.Array,
    is_edge: Callable[[geometry.Pairs], jax.Array],
    capacity: int,
) -> tuple[jax.Array, jax.Array]:
    """Lists, once each, the unordered pairs of one snapshot that pass a symmetric test.

    Aircraft are sorted into a hashed grid. Each is tested against the later aircraft of its own
    cell, and against four of the eight adjacent cells.

    Args:
        aircraft: `[N]` states.
        radius_nm: a horizontal range beyond which `is_edge` is false.
        is_edge: maps `[P]` pairs to `[P]` flags.
        capacity: the length of the result.

    Returns:
        The `[capacity, 2]` slot indices of each pair, and the number of pairs, which may
        exceed `capacity`. Entries beyond that number are undefined.
    """
    size = len(aircraft.mask)
    bucket_count = max(min(4 * size, 2**32 // size - 2), size) | 1
    stride = 2 * math.isqrt(bucket_count // 8) + 3
    bucket = _hash_cells(aircraft, _MARGIN * radius_nm, bucket_count, stride)
    order = _sort_by_bucket(bucket, bucket_count)
    bucket, real_count = bucket[order], aircraft.mask.sum()
    states = jnp.stack(aircraft[:-1], axis=1)[order]
    ends = jnp.cumsum(jnp.bincount(bucket, length=bucket_count))

    def get_end(offset: int) -> jax.Array:
        # Positions run on past `real_count` where the buckets wrap around.
        turns, wrapped = jnp.divmod(bucket + offset, bucket_count)
        return ends[wrapped] + turns * real_count

    starts = jnp.concatenate([jnp.arange(1, size + 1), get_end(stride - 2)])
    lengths = jnp.concatenate([get_end(1), get_end(stride + 1)]) - starts
    lengths = jnp.where(jnp.tile(bucket < bucket_count, 2), lengths, 0)
    stops = jnp.cumsum(lengths)
    chunk = jnp.arange(size)

    def test_chunk(number: jax.Array, carry: tuple) -> tuple:
        pairs, count = carry
        candidate = number * size + chunk
        marks = jnp.bincount(jnp.maximum(stops - number * size, 0), length=size)
        run = jnp.minimum(jnp.cumsum(marks), 2 * size - 1)
        first = run % size
        second = (candidate + (starts + lengths - stops)[run]) % jnp.maximum(real_count, 1)
        differences = (states[second] - states[first]).T
        passed = is_edge(geometry.Pairs._make([*differences, candidate < stops[-1]]))
        index = jnp.where(passed, count + jnp.cumsum(passed) - 1, capacity)
        pairs = pairs.at[index].set(jnp.stack([first, second], axis=1), mode="drop")
        return pairs, count + passed.sum()

    start = jnp.zeros((capacity, 2), int), jnp.zeros((), int)
    pairs, count = jax.lax.fori_loop(0, -(-stops[-1] // size), test_chunk, start)
    return order[pairs], count


def _tile_blocks(aircraft: geometry.Aircraft) -> jax.Array:
    """Returns `[blocks, _BLOCK_SIZE]` slot indices, each row compact in space; `N` is padding."""
    size = len(aircraft.mask)
    block_count = -(-size // _BLOCK_SIZE)
    strip_size = _BLOCK_SIZE * math.isqrt(block_count)
    x_nm, y_nm = (jnp.where(aircraft.mask, axis, jnp.inf) for axis in aircraft[:2])
    by_x = jnp.argsort(x_nm)
    order = by_x[jnp.lexsort((y_nm[by_x], jnp.arange(size) // strip_size))]
    return jnp.pad(order, (0, -size % _BLOCK_SIZE), constant_values=size).reshape(block_count, -1)


def find_nearest(
    aircraft: geometry.Aircraft,
    compute_distance: Callable[[geometry.Pairs], jax.Array],
    count: int,
    radius_nm: jax.Array,
    times_s: tuple[float, float],
) -> jax.Array:
    """Returns `[N, count]` the nearest slots to each slot of one snapshot; `N` where none.

    Aircraft are tiled into blocks, and two blocks are compared only if the boxes that they
    sweep come within `radius_nm`. Ties go to the lower slot.

    Args:
        aircraft: `[N]` states, finite at padding.
        compute_distance: maps pairs to distances; infinite for a pair that is no neighbour.
        count: the number of neighbours.
        radius_nm: a finite distance implies that the pair is within this horizontal range at
            some time between the two `times_s`.
        times_s: the start and end of that interval.
    """
    size = len(aircraft.mask)
    slots = _tile_blocks(aircraft)
    blocks = jax.tree.map(lambda state: state.at[slots].get(mode="fill", fill_value=0), aircraft)
    positions = jnp.array([geometry.extrapolate_aircraft(blocks, t)[:2] for t in times_s])
    low = positions.min((0, -1), where=blocks.mask[None, None], initial=jnp.inf)
    high = positions.max((0, -1), where=blocks.mask[None, None], initial=-jnp.inf)

    def search_block(block: jax.Array) -> jax.Array:
        gap_nm = jnp.maximum(low - high[..., block, None], low[..., block, None] - high)
        is_close = jnp.all(gap_nm <= _MARGIN * radius_nm, axis=0)
        (candidates,) = jnp.nonzero(is_close, size=len(slots))

        def merge_block(number: jax.Array, nearest: tuple) -> tuple:
            other = candidates[number]
            # Receivers are the last axis, so that the reductions are vectorised over them.
            differences = (state[other][:, None] - state[block][None] for state in blocks[:-1])
            mask = blocks.mask[other][:, None] & blocks.mask[block][None]
            mask &= slots[other][:, None] != slots[block][None]
            distance = compute_distance(geometry.Pairs._make([*differences, mask]))
            index = jnp.broadcast_to(slots[other][:, None], distance.shape)
            return _select_smallest(
                jnp.concatenate([nearest[0], distance]), jnp.concatenate([nearest[1], index]), count
            )

        shape = count, _BLOCK_SIZE
        start = jnp.full(shape, jnp.inf), jnp.full(shape, size)
        distance, index = jax.lax.fori_loop(0, is_close.sum(), merge_block, start)
        return jnp.where(distance < jnp.inf, index, size).T

    nearest = jax.lax.map(search_block, jnp.arange(len(slots)))
    return jnp.zeros((size, count), int).at[slots].set(nearest, mode="drop")


def _select_smallest(
    distance: jax.Array, index: jax.Array, count: int
) -> tuple[jax.Array, jax.Array]:
    """Returns the `count` smallest (`distance`, `index`) pairs along the first axis."""
    distances, indices = [], []
    for _ in range(count):
        distances.append(distance.min(axis=0))
        is_smallest = distance == distances[-1][None]
        indices.append(jnp.where(is_smallest, index, jnp.iinfo(index.dtype).max).min(axis=0))
        distance = jnp.where(index == indices[-1][None], jnp.inf, distance)
    return jnp.stack(distances), jnp.stack(indices)
