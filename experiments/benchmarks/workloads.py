"""Real snapshots of several sizes, all from the `swiss` recording."""

import dataclasses
import functools

import numpy as np

from data_tools import config, pipeline
from hgrl_jax import minutes

_BOUNDING_SECTOR = "box:5.9,45.8,10.5,47.9,FL300,FL660"


@functools.cache
def load_swiss_minutes(aircraft: int = 24) -> minutes.Minutes:
    """Returns about 1,000 minutes with a mean of `aircraft` aircraft, all inside the sector.

    8 gives the sectors of the `swiss` config, and 24 the entire recording as one sector.
    Larger values are rounded to a multiple of 24, and overlay minutes two hours apart.
    """
    if aircraft > 24:
        table, overlay_count = load_swiss_minutes(), round(aircraft / 24)
        index = np.add.outer(np.arange(len(table)), 123 * np.arange(overlay_count)) % len(table)
        rows = table.take(index.ravel()).rows
        return dataclasses.replace(table, counts=table.counts[index].sum(1), rows=rows)
    sectors = _BOUNDING_SECTOR if aircraft == 24 else "swiss"
    snapshots, _ = pipeline.snapshot_table(config.DataConfig("swiss", sectors))
    return minutes.Minutes.from_table(snapshots).inside()
