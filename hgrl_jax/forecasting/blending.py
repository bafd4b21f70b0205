"""Scales the aircraft that are not yet tracked to their expected level. Needs no JAX.

The copies in the samples give their share of a sector's traffic, and the spread. Most of their
level comes from `earlier_days`, whose forecast is less noisy and follows the time of day.
"""

from typing import NamedTuple

import numpy as np

# Without an observed source, this many minutes ahead any shortfall is taken as not yet tracked.
_TURNOVER_MIN = 10
# The weight of that assumption, in aircraft summed over the samples.
_PRIOR_COUNT = 8.0
# The weight of the copies' own level.
_COPY_WEIGHT = 0.35


class Copies(NamedTuple):
    """The copied aircraft of `S` samples in `G` groups; each field is `[T, H, S, G]`.

    Attributes:
        copied_count: their number.
        source_count: all aircraft in the minute from which they are copied. NaN if there is no
            source, or if the group was unobserved then or one horizon earlier.
    """

    copied_count: np.ndarray
    source_count: np.ndarray


def _compute_moments(values: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the moments over axis 2 of `values` where `mask`, or of all if it is never true."""
    weights = mask | ~mask.any(axis=2, keepdims=True)
    # NumPy vectorises over the last axis, and there are usually more groups than measures.
    values, count = np.moveaxis(values, -1, 0).copy(), weights.sum(axis=2)
    mean = np.sum(values * weights, axis=3) / count
    variance = np.sum((values - mean[:, :, :, None]) ** 2 * weights, axis=3) / count
    return np.moveaxis(mean, 0, -1), np.moveaxis(variance, 0, -1)


def blend_samples(
    samples: np.ndarray,
    copies: Copies,
    expected: tuple[np.ndarray, np.ndarray],
    horizons_min: np.ndarray,
    dispersion: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `[T, H, G, M]` means and variances of `M` measures.

    Args:
        samples: `[T, H, S, G, M]`. The first measure is the number of aircraft, and those after
            the third span several minutes.
        copies: the part of `samples` that is not yet tracked.
        expected: the `[T, H, G, M]` mean and variance from `earlier_days`.
        horizons_min: `[H]`.
        dispersion: `[M]` each measure's typical ratio of variance to mean.
    """
    has_source = np.isfinite(copies.source_count)
    turnover = np.minimum(horizons_min / _TURNOVER_MIN, 1)[:, None, None]
    level, level_variance = (values[..., :3] for values in expected)
    is_usable = has_source | (copies.copied_count == 0)
    total_count = samples[..., 0].clip(min=1)
    tracked_share = 1 - copies.copied_count / total_count
    mean, variance = _compute_moments(samples[..., :3], is_usable)
    tracked, _ = _compute_moments(samples[..., :3] * tracked_share[..., None], is_usable)
    shortfall = turnover * np.maximum(level - tracked, 0)
    copied, total = (counts.sum(axis=2, where=has_source)[..., None] for counts in copies)
    untracked = (copied * level + _PRIOR_COUNT * shortfall) / (total + _PRIOR_COUNT)
    copy_mean, _ = _compute_moments(samples[..., :3], has_source)
    weight = _COPY_WEIGHT * has_source.mean(axis=2)[..., None]
    blended = (1 - weight) * (tracked + untracked) + weight * copy_mean
    shrinkage = np.divide(blended, mean, out=np.ones_like(mean), where=blended < mean)
    variance = shrinkage * variance + dispersion[:3] * np.maximum(blended - mean, 0)
    # The samples span only the recent level, whose change is uncertain too.
    share = np.divide(untracked, level, out=np.zeros_like(level), where=level > 0)
    variance = np.maximum(variance, np.minimum(share, 1) * level_variance)

    window_mean, window_variance = _compute_moments(samples[..., 3:], has_source)
    shortfall = turnover * np.maximum(expected[0][..., 3:] - window_mean, 0)
    shortfall *= ~has_source.any(axis=2)[..., None]
    return (
        np.concatenate([blended, window_mean + shortfall], axis=-1),
        np.concatenate([variance, window_variance + dispersion[3:] * shortfall], axis=-1),
    )
