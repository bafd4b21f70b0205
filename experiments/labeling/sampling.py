"""Samples the sector-minutes that a controller rates."""

import numpy as np

from hgrl_jax import density, errors, minutes, units

# Minimum minutes between two samples of a sector. The first feasible value is used.
_SPACINGS_MIN = (10, 5, 3, 1)

_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


def sample_minutes(table: minutes.Minutes, count: int) -> np.ndarray:
    """Returns shuffled indices of `count` minutes of `table`, spread over time and density.

    The sample is deterministic, so that raters can be compared, and a larger `count` gives a
    superset.

    Raises:
        InputError: Fewer than `count` minutes have data and an aircraft in the sector.
    """
    is_occupied = table.constants["has_data"] & (table.sum_by_minute(table.rows["inside"]) > 0)
    if is_occupied.sum() < count:
        raise errors.InputError(
            f"--minutes is {count:,}, and only {is_occupied.sum():,} sector-minutes have "
            "an aircraft; reduce --minutes, or use a longer recording."
        )
    rng = np.random.default_rng(0)
    # Shuffle so that ties do not favour early times.
    candidates = rng.permutation(np.flatnonzero(is_occupied))
    sector = np.unique(table.sector[candidates], return_inverse=True)[1]
    load = _normalize_density(density.compute_dynamic_density(table)[candidates], sector)
    minute = table.time_s[candidates] // units.SECONDS_PER_MINUTE
    gap_min = np.full(len(candidates), np.inf)
    indices = []
    # Every prefix of the golden-ratio sequence covers [0, 1] evenly.
    for step in range(count):
        spacing = next(s for s in _SPACINGS_MIN if s <= gap_min.max())
        error = np.abs(load - (0.5 + step * _GOLDEN_RATIO_CONJUGATE) % 1)
        best = np.argmin(np.where(gap_min >= spacing, error, np.inf))
        same_sector = sector == sector[best]
        offset_min = minute[same_sector] - minute[best]
        distance_min = np.abs(offset_min)
        gap_min[same_sector] = gap_min[same_sector].clip(max=distance_min)
        indices.append(candidates[best])
    return rng.permutation(indices)


def _normalize_density(values: np.ndarray, sector: np.ndarray) -> np.ndarray:
    """Maps `values` to [0, 1] within each `sector`: the mean of rank and min-max scaling.

    Rank alone would undersample the rare busiest minutes; value alone would oversample them.
    """
    load = np.zeros(len(values))
    for code in range(sector.max() + 1):
        group = values[sector == code]
        rank = (np.argsort(np.argsort(group, kind="stable")) + 0.5) / len(group)
        load[sector == code] = (rank + (group - group.min()) / (np.ptp(group) or 1)) / 2
    return load
