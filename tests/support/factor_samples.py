"""Tables of factors for the tests, all of which pad to one shape."""

import functools

import numpy as np
import pytest

from data_tools import config, pipeline, samples
from hgrl_jax import density, factors, levels, minutes


def make_related_factors(count, num_levels=3, seed=0):
    """Returns `count` rows of 28 factors, the first 14 informative, and their levels."""
    rng = np.random.default_rng(seed)
    level = 1 + np.arange(count) % num_levels
    table = rng.normal(size=(count, 28))
    table[:, :14] += 2.5 * level[:, None]
    # Units from thousandths to thousands, so that an unscaled model would fail.
    return table * np.logspace(-3, 3, 28), level


@functools.cache
def load_swiss_factors():
    """Returns 270 minutes of real factors, scaled, by name, and four proxy levels."""
    if not (samples.get_cache_directory() / "swiss.parquet").exists():
        pytest.skip("The swiss recording has not been fetched.")
    data = config.DataConfig(tracks="swiss", sectors="swiss", select="west")
    table = minutes.Minutes.from_table(pipeline.snapshot_table(data)[0])
    rows = np.arange(100, 910, 3)
    values, proxy = factors.complexity_factors(table)[rows], density.proxy(table)[rows]
    scaled = (values - values.min(0)) / np.ptp(values, axis=0)
    level = levels.assign_levels(proxy, levels.quantile_cuts(proxy, 4))
    return dict(zip(factors.NAMES, scaled.T, strict=True)), level
