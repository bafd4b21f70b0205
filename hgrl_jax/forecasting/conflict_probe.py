"""Finds the pairs of sampled paths that lose separation. Needs no sector."""

from typing import NamedTuple

import numpy as np
from scipy import spatial

from hgrl_jax import units
from hgrl_jax.forecasting import conflict_edges, separation

# The lateral minimum where an aircraft is below `separation.FLOOR_FT`.
TERMINAL_SEPARATION_NM = 3.0


class Conflicts(NamedTuple):
    """`P` pairs of aircraft.

    Attributes:
        pairs: `[2, P]` their indices, the lower one first.
        time_min: `[P]` the median time of the first loss, in the samples that have one.
        probability: `[P]` the fraction of the samples that have one.
    """

    pairs: np.ndarray
    time_min: np.ndarray
    probability: np.ndarray


def locate_points(points: np.ndarray) -> np.ndarray:
    """Returns `[4, ...]` Earth-centred positions (NM) and altitudes (ft) of `[..., 8]` `points`."""
    latitude, longitude = np.radians(points[..., 0]), np.radians(points[..., 1])
    radius_nm = units.EARTH_RADIUS_NM * np.cos(latitude)
    height_nm = units.EARTH_RADIUS_NM * np.sin(latitude)
    x_nm, y_nm = radius_nm * np.cos(longitude), radius_nm * np.sin(longitude)
    return np.stack([x_nm, y_nm, height_nm, points[..., 2]])


def find_losses(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[2, P]` the aircraft that lose separation, and `[P]` the fraction of the segment.

    `start` and `end` are `[4, N]` from `locate_points`; motion between them is linear.
    """
    minima = np.array([*[conflict_edges.SEPARATION_NM] * 3, conflict_edges.LOSS_FT])
    reach = minima + np.abs(end - start).max(axis=1, initial=0)
    tree = spatial.KDTree((start + end).T / (2 * reach), balanced_tree=False)
    first, second = pairs = tree.query_pairs(1, np.inf, output_type="ndarray").T
    is_low = np.minimum(start[3, first], start[3, second]) < separation.FLOOR_FT
    fraction = separation.compute_loss_fraction(
        start.take(second, axis=1) - start.take(first, axis=1),
        end.take(second, axis=1) - end.take(first, axis=1),
        np.where(is_low, TERMINAL_SEPARATION_NM, conflict_edges.SEPARATION_NM),
        conflict_edges.LOSS_FT,
    )
    return pairs[:, fraction < 1], fraction[fraction < 1]


def find_conflicts(present: np.ndarray, points: np.ndarray, is_tracked: np.ndarray) -> Conflicts:
    """Returns the pairs that are separated now, and not so later in at least one sample.

    Args:
        present: `[N, 3]` latitude, longitude and altitude (ft).
        points: `[N, T, S, 8]` from a `Predictor`, for every minute from 1 to `T`.
        is_tracked: `[N, T, S]` from the same.
    """
    count, minute_count, sample_count = is_tracked.shape
    now = locate_points(present)
    exempt, _ = find_losses(now, now)
    key_parts, time_parts = [], []
    for sample in range(sample_count):
        path = [now, *locate_points(points[:, :, sample]).transpose(2, 0, 1)]
        for minute in range(minute_count):
            index = np.flatnonzero(is_tracked[:, minute, sample])
            pairs, fraction = find_losses(path[minute][:, index], path[minute + 1][:, index])
            key_parts.append((index[pairs[0]] * count + index[pairs[1]]) * sample_count + sample)
            time_parts.append(minute + fraction)
    keys, first = np.unique(np.concatenate(key_parts), return_index=True)
    keys, time_min = keys // sample_count, np.concatenate(time_parts)[first]
    time_min = time_min[np.lexsort((time_min, keys))]
    keys, starts, sizes = np.unique(keys, return_index=True, return_counts=True)
    mask = ~np.isin(keys, exempt[0] * count + exempt[1])
    first, second = np.divmod(keys[mask], count)
    pairs = np.stack([first, second])
    return Conflicts(pairs, time_min[starts + sizes // 2][mask], sizes[mask] / sample_count)
