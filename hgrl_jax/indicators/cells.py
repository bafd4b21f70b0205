"""The grid of 20 by 20 NM by 3,000 ft cells, and the visits of flights to them.

Each row of cells is a band of latitude with its own number of columns. So cells have the same
size everywhere, and a result does not depend on the extent of the traffic.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from hgrl_jax import units
from hgrl_jax.graphs import bucketing
from hgrl_jax.indicators import interactions

CELL_NM, CELL_FT = 20.0, 3_000.0
# The indicators describe en-route traffic, at or above this.
FLOOR_FT = 8_500.0
ROW_COUNT = round(math.pi * units.EARTH_RADIUS_NM / CELL_NM)
# Results are means over these grids, whose offsets north, east and up are fractions of a cell.
SHIFTS = tuple(itertools.product((0, 1 / 2), (0, 1 / 2), (0, 1 / 3, 2 / 3)))
_MAX_COLUMN_COUNT, _MAX_LAYER_COUNT = 2 * ROW_COUNT + 1, 64
# The kernel takes blocks of whole cells, so that it is compiled for one shape.
_BLOCK_VISITS, _BLOCK_CAPACITY = 15_000, 2**14


class Samples(NamedTuple):
    """`[R]` states of flights in one period, a minute apart and in time order."""

    flight: np.ndarray  # non-negative integers
    latitude: np.ndarray
    longitude: np.ndarray
    altitude_ft: np.ndarray
    vertical_rate_fpm: np.ndarray
    track_deg: np.ndarray
    speed_kt: np.ndarray


def compute_mean_exposure_s(samples: Samples) -> np.ndarray:
    """Returns `[R, 4]` `interactions.compute_exposure_s` of `samples`, averaged over `SHIFTS`.

    A visit has the attitude, track and speed of its first sample.
    """
    sample_count = len(samples.flight)
    if not sample_count:
        return np.zeros((0, len(interactions.KINDS)))
    layers = (samples.altitude_ft - FLOOR_FT) / CELL_FT
    cells = np.empty((len(SHIFTS), sample_count), np.int64)
    for index, (north, east, up) in enumerate(SHIFTS):
        column = locate_columns(samples.latitude, samples.longitude, north, east)
        layer = np.floor(layers + up + 1e-9).clip(0, _MAX_LAYER_COUNT - 1).astype(np.int64)
        cells[index] = (column * _MAX_LAYER_COUNT + layer) * len(SHIFTS) + index
    # Sorting one integer that ends in the sample's rank is several times faster than argsort.
    by_flight = np.argsort(samples.flight, kind="stable")
    keys = cells[:, by_flight] * sample_count + np.arange(sample_count)
    cell, rank = np.divmod(np.sort(keys, axis=None), sample_count)
    sample = by_flight[rank]
    flight = samples.flight[sample]
    is_new_cell = np.diff(cell, prepend=-1) != 0
    starts = np.flatnonzero(is_new_cell | (np.diff(flight, prepend=-1) != 0))
    counts, entry = np.diff(starts, append=len(sample)), sample[starts]
    motion = (samples.vertical_rate_fpm, samples.track_deg, samples.speed_kt)
    exposure_s = _compute_in_blocks(
        np.cumsum(is_new_cell[starts], dtype=np.int32),
        counts.astype(np.int32) * units.SECONDS_PER_MINUTE,
        *(values.astype(np.float32)[entry] for values in motion),
    )
    sums_s = [np.bincount(sample, values.repeat(counts)) for values in exposure_s.T]
    return np.stack(sums_s, axis=-1) / len(SHIFTS)


def locate_columns(
    latitude: np.ndarray, longitude: np.ndarray, north: float = 0.0, east: float = 0.0
) -> np.ndarray:
    """Returns the identifier of the column of cells that contains each `latitude`, `longitude`.

    `north` and `east` are the grid's offsets, as in `SHIFTS`.
    """
    row = np.floor((latitude + 90) / 180 * ROW_COUNT + north).astype(np.int64)
    column_count = _count_columns(np.arange(ROW_COUNT + 1) - north)[row]
    column = np.floor(longitude / 360 * column_count + east).astype(np.int64)
    return row * _MAX_COLUMN_COUNT + column % column_count


def get_column_bounds(identifiers: np.ndarray) -> np.ndarray:
    """Returns `[4, C]` west, south, east and north of the unshifted columns `identifiers`.

    Longitudes are from 0 to 360.
    """
    row, column = np.divmod(identifiers, _MAX_COLUMN_COUNT)
    width_deg, height_deg = 360 / _count_columns(row), 180 / ROW_COUNT
    west, south = column * width_deg, row * height_deg - 90
    return np.stack([west, south, west + width_deg, south + height_deg])


def _count_columns(row: np.ndarray) -> np.ndarray:
    radius = np.sin((row + 0.5) / ROW_COUNT * math.pi)
    return np.round(2 * ROW_COUNT * radius).clip(1).astype(np.int64)


def _compute_in_blocks(cell: np.ndarray, *visits: np.ndarray) -> np.ndarray:
    """Returns `interactions.compute_exposure_s(cell, *visits)`, where `cell` is sorted."""
    starts = np.unique(np.searchsorted(cell, cell[::_BLOCK_VISITS]))
    blocks = []
    for start, end in itertools.pairwise([*starts, len(cell)]):
        capacity = max(int(bucketing.round_up_size(end - start)), _BLOCK_CAPACITY)
        padding = capacity - (end - start)
        # Padding in one large cell would prolong the bisection of every cell.
        padded_cell = np.append(cell[start:end], -1 - np.arange(padding, dtype=np.int32))
        padded = (np.pad(values[start:end], (0, padding)) for values in visits)
        blocks.append((interactions.compute_exposure_s(padded_cell, *padded), end - start))
    return np.concatenate([np.asarray(block)[:count] for block, count in blocks])
