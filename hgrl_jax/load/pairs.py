"""Finds the pairs of aircraft that meet a pair condition of dynamic density.

Each pair is evaluated in the plane that touches the Earth between its two aircraft. No result
depends on a sector, so a group of sectors has exactly the pairs of the same volume as one sector.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import density, units
from hgrl_jax.graphs import bucketing, geometry

CONDITION_COUNT = 5

_WGS84_AXIS_NM, _WGS84_ECCENTRICITY_SQUARED = 6_378_137 / units.METRES_PER_NM, 6.69437999e-3
# The longest range of a condition, in degrees of latitude, which are over 59 NM long.
_RANGE_DEG = density.CONFLICT_BANDS_NM[-1][1] / 59
_SEGMENT_STRIDE_DEG = 256.0
_MIN_TILE_WIDTH, _MAX_TILE_WIDTH = 8, 64
_PAIRS_PER_BATCH = 2**18


class Pairs(NamedTuple):
    """`E` ordered pairs; each also appears with its aircraft exchanged.

    Attributes:
        first: `[E]` the index of an aircraft.
        second: `[E]` that of its partner.
        conditions: `[E]` uint8, with a bit for each of `density.flag_pair_conditions`.
    """

    first: np.ndarray
    second: np.ndarray
    conditions: np.ndarray


def _encode_points(points: np.ndarray) -> np.ndarray:
    """Returns `[7, R]` the Earth-centred position (NM) and velocity (kt), and the altitude."""
    latitude, longitude, altitude_ft, speed_kt, track_deg = points[:, :5].T.astype("f", order="C")
    angles = np.radians([latitude, longitude, track_deg])
    (sin_lat, sin_lon, sin_track), (cos_lat, cos_lon, cos_track) = np.sin(angles), np.cos(angles)
    radius_nm = _WGS84_AXIS_NM / np.sqrt(1 - _WGS84_ECCENTRICITY_SQUARED * sin_lat**2)
    east_kt, north_kt = speed_kt * sin_track, speed_kt * cos_track
    components = [
        radius_nm * cos_lat * cos_lon,
        radius_nm * cos_lat * sin_lon,
        radius_nm * sin_lat * (1 - _WGS84_ECCENTRICITY_SQUARED),
        -east_kt * sin_lon - north_kt * sin_lat * cos_lon,
        east_kt * cos_lon - north_kt * sin_lat * sin_lon,
        north_kt * cos_lat,
        altitude_ft,
    ]
    return np.array(components)


@jax.jit
def _evaluate_tiles(
    first: jax.Array, second: jax.Array, first_index: jax.Array, second_index: jax.Array
) -> jax.Array:
    """Returns `[B, N, N]` `Pairs.conditions` of `[7, B, N]` states; an index of -1 is padding."""

    def dot(left: list[jax.Array], right: list[jax.Array]) -> jax.Array:
        return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]

    difference = [b[:, None] - a[..., None] for a, b in zip(first, second, strict=True)]
    offset_nm, velocity_kt = difference[:3], difference[3:6]
    up = [
        (second[i, :, None] + first[i, ..., None]) / (2 * units.EARTH_RADIUS_NM) for i in range(3)
    ]
    range_nm = jnp.sqrt(dot(offset_nm, offset_nm) + 1e-12)
    along_kt = dot(offset_nm, velocity_kt) / range_nm
    across_kt2 = dot(velocity_kt, velocity_kt) - dot(velocity_kt, up) ** 2 - along_kt**2
    rows, columns = first_index[..., None], second_index[:, None]
    mask, zero = (rows >= 0) & (columns >= 0) & (rows != columns), jnp.zeros_like(range_nm)
    across_kt = jnp.sqrt(jnp.maximum(across_kt2, 0))
    pair = geometry.Pairs(range_nm, zero, difference[6], along_kt, across_kt, zero, mask)
    bits = [flag * (1 << bit) for bit, flag in enumerate(density.flag_pair_conditions(pair))]
    return sum(bits[1:], bits[0]).astype(jnp.uint8)


def _split_ranges(starts: np.ndarray, ends: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """Returns the range index, start and end of the pieces of at most `width` of each range."""
    counts = -((starts - ends) // width)
    index = np.repeat(np.arange(len(starts)), counts)
    piece_starts = starts[index] + width * (
        np.arange(len(index)) - (counts.cumsum() - counts)[index]
    )
    return index, piece_starts, np.minimum(piece_starts + width, ends[index])


def find_pairs(points: np.ndarray, segment_ids: np.ndarray) -> Pairs:
    """Returns the pairs of `[R, >= 5]` `points` that share one of `[R]` `segment_ids`.

    A segment is sorted by latitude and evaluated in square tiles of fixed shapes. Tiles that
    are out of range are skipped, so the time is near linear in the size of the airspace.
    """
    keys = _SEGMENT_STRIDE_DEG * segment_ids + points[:, 0]
    order = np.argsort(keys)
    keys, states = keys[order], _encode_points(points).take(order, axis=1)
    counts = np.bincount(segment_ids)
    ends, counts = counts.cumsum()[counts > 1], counts[counts > 1]
    widths = bucketing.round_up_to_power_of_two(counts.clip(_MIN_TILE_WIDTH, _MAX_TILE_WIDTH))
    parts = [(order[:0], order[:0], np.zeros(0, np.uint8))]
    for width in np.unique(widths).tolist():
        is_selected = widths == width
        _, *rows = _split_ranges((ends - counts)[is_selected], ends[is_selected], width)
        low, high = np.searchsorted(
            keys, [keys[rows[0]] - _RANGE_DEG, keys[rows[1] - 1] + _RANGE_DEG]
        )
        tile, *columns = _split_ranges(low, high, width)
        bounds = np.array([[rows[0][tile], columns[0]], [rows[1][tile], columns[1]]], np.int32)
        batch_size = _PAIRS_PER_BATCH // width**2
        bounds = np.pad(bounds, ((0, 0), (0, 0), (0, -len(tile) % batch_size)))[..., None]
        index = bounds[0] + np.arange(width, dtype=np.int32)
        index[index >= bounds[1]] = -1
        batches = np.split(index, index.shape[1] // batch_size, axis=1)
        for first, second in batches:
            tiles = states.take(first, axis=1), states.take(second, axis=1)
            codes = np.asarray(_evaluate_tiles(*tiles, first, second)).ravel()
            found = np.flatnonzero(codes != 0)
            # Unlike `%`, division by a scalar and `&` are vectorised.
            row, column = found // width, found // width**2 * width + (found & (width - 1))
            pair = order.take(first).take(row), order.take(second).take(column)
            parts.append((*pair, codes.take(found)))
    return Pairs._make(np.concatenate(field) for field in zip(*parts, strict=True))


def reduce_conditions(index: np.ndarray, conditions: np.ndarray, size: int) -> np.ndarray:
    """Returns `[size]` the bitwise or of the `[E]` `conditions` at each `[E]` `index`."""
    reduced = np.zeros(size, np.uint8)
    np.bitwise_or.at(reduced, index, conditions)
    return reduced


def unpack_conditions(conditions: np.ndarray) -> np.ndarray:
    """Returns `[..., 5]` the bits of `[...]` `conditions`, as 0 or 1."""
    return np.unpackbits(conditions[..., None], axis=-1, count=CONDITION_COUNT, bitorder="little")
