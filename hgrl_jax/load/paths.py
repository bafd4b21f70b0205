"""Measures the entries and the sustained occupancy of groups along sampled paths."""

import numpy as np
from scipy import sparse

from hgrl_jax.load import group_sums, overload, scenarios


def count_aircraft(traffic: scenarios.Traffic, mask: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns `[B, G]` the rows of `traffic` with `[R]` `mask` in each of `[G, S]` `groups`."""
    inside = traffic.membership[mask]
    weights = [np.ones(inside.shape[0])]
    sums = group_sums.build_sums(
        traffic.scenario[mask], weights, (inside, inside), traffic.scenario_count
    )
    return group_sums.sum_by_group(sums, groups)[..., 0]


def count_along_paths(
    traffic: scenarios.Traffic, path: np.ndarray, stride: int, groups: np.ndarray
) -> np.ndarray:
    """Returns `[B, G, 2]` the aircraft and the entries of the bool `[G, S]` `groups`.

    Args:
        traffic: with one block.
        path: `[R]` identifies an aircraft across scenarios.
        stride: the scenario of the minute before has an index that is lower by this.
        groups: an aircraft enters one that did not contain it in the minute before.
    """
    keys = np.unique_inverse(path).inverse_indices * (traffic.scenario_count + stride)
    keys += traffic.scenario
    _, earlier, later = np.intersect1d(keys + stride, keys, assume_unique=True, return_indices=True)
    inside, ones = traffic.membership, np.ones(len(keys))
    rows = np.append(np.arange(len(keys)), later)
    sums = group_sums.build_sums(
        traffic.scenario[rows],
        [np.append(ones, 0 * ones[later]), np.append(ones, -ones[later])],
        (inside[rows], sparse.vstack([inside, inside[earlier]], "csr")),
        traffic.scenario_count,
    )
    return group_sums.sum_by_group(sums, groups)


def measure_windows(
    past: np.ndarray, future: np.ndarray, horizon_min: int, limits: overload.Limits
) -> np.ndarray:
    """Returns `[T, S, G, 2]` the sustained occupancy and the hourly entries at `horizon_min`.

    Args:
        past: `[T, limits.window_min, G, 2]` the aircraft and entries 0, 1, ... minutes ago.
        future: `[T, K, S, G, 2]` those of `S` samples, 1 to `K` minutes ahead.
        horizon_min: at most `K`, and less than an hour.
        limits: of the `G` groups.
    """
    future, durations_min = future[:, :horizon_min], np.ceil(limits.sustained_minutes)
    ages_min = np.arange(horizon_min + past.shape[1])[:, None]
    # The minutes are ordered by their age at the horizon.
    is_ahead, is_past = np.split(ages_min < durations_min, [horizon_min])
    known = past[..., 0].min(axis=1, where=is_past, initial=np.inf)
    lowest = future[..., 0].min(axis=1, where=is_ahead[::-1, None], initial=np.inf)
    sustained = np.where(np.isnan(durations_min), np.nan, np.minimum(lowest, known[:, None]))
    entries = past[:, : overload.HOUR_MIN - horizon_min, :, 1].sum(axis=1)
    return np.stack([sustained, entries[:, None] + future[..., 1].sum(axis=1)], axis=-1)
