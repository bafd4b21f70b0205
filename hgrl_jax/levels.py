"""Discretises continuous values into ordinal levels. Needs no JAX."""

from typing import Any

import numpy as np

from hgrl_jax import errors

# Levels 2, 3 and 4 of the common scale begin at these loads. A load of 1 or more is an overload.
LOAD_CUTS = np.array([1, 2, 3]) / 3
# A load this far below a cut is on it, whatever the order of summation.
LOAD_TOLERANCE = 1e-6
# Level 4 begins at this multiple of the reference density.
OVERLOAD_RATIO = 2.25
# The default reference. The en-route value is the fit of `experiments.studies.default_reference`,
# and terminal traffic scores over three times as much.
_TERMINAL_FT, _TERMINAL_DENSITY = 10_000.0, 65.0
_EN_ROUTE_FT, _EN_ROUTE_DENSITY = 24_500.0, 19.4


def quantile_cuts(values: np.ndarray, num_levels: int) -> np.ndarray:
    """Returns the `[C - 1]` quantiles that split `values` evenly into `num_levels` levels.

    Where quantiles coincide, as in a quiet sector, the later levels share the values above them.
    """
    if np.ptp(values) == 0:
        raise errors.InputError(
            f"The sector is too quiet for {num_levels} levels: every label is {values[0]:g}. "
            "Use a larger sector or busier hours."
        )
    cuts = np.quantile(values, np.arange(1, num_levels) / num_levels)
    for index in range(1, len(cuts)):
        if cuts[index] <= cuts[index - 1]:
            above, steps = values[values > cuts[index - 1]], np.arange(1, num_levels - index)
            if len(above):
                cuts[index:] = np.quantile(above, steps / (num_levels - index))
            else:
                cuts[index:] = cuts[index - 1] + steps
    return cuts


def make_rating_cuts(num_levels: int) -> np.ndarray:
    """Returns the cuts that map each rating from 1 to `num_levels` to the same level."""
    return np.arange(1, num_levels) + 0.5


def assign_levels(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Returns 1 plus the number of `cuts`, `[C - 1]` or `[S, C - 1]`, below each of `values`."""
    return 1 + np.sum(np.asarray(values)[:, None] > cuts, axis=-1)


def compute_overload_density(altitude_ft: Any, reference_density: Any) -> Any:
    """Returns the dynamic density that gives a load of 1, for traffic at `altitude_ft`.

    An aircraft's load is its share of the density divided by this. The default depends on the
    aircraft's own altitude and not on the sector, so adding airspace never lowers a load.

    Args:
        altitude_ft: a NumPy or JAX array.
        reference_density: the sector's declared reference, NaN for none; it broadcasts.
    """
    xp = altitude_ft.__array_namespace__()
    fraction = xp.clip((altitude_ft - _TERMINAL_FT) / (_EN_ROUTE_FT - _TERMINAL_FT), 0, 1)
    default = _TERMINAL_DENSITY + fraction * (_EN_ROUTE_DENSITY - _TERMINAL_DENSITY)
    return OVERLOAD_RATIO * xp.where(xp.isnan(reference_density), default, reference_density)


def assign_load_levels(load: np.ndarray) -> np.ndarray:
    """Returns the level, 1 to 4, of each `load` on the common scale; 1 for NaN."""
    return 1 + np.sum(np.asarray(load)[..., None] >= LOAD_CUTS - LOAD_TOLERANCE, axis=-1)
