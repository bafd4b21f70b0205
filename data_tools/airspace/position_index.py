"""Finds the positions near a sector without testing all of them."""

import math

import numpy as np

from data_tools.airspace import geodesy, volumes

# A lower bound on the length of one degree of latitude.
_MIN_NM_PER_DEG = 59
# Points are sorted by their whole degree of latitude times this, plus their longitude.
_ROW_STRIDE_DEG = 1_024


class PositionIndex:
    """A spatial index of the points `latitude`, `longitude`. Queries never return a NaN point."""

    def __init__(self, latitude: np.ndarray, longitude: np.ndarray) -> None:
        keys = np.floor(latitude) * _ROW_STRIDE_DEG + geodesy.wrap_deg(longitude)
        self._order = np.argsort(keys)
        self._keys, self._latitude = keys[self._order], latitude

    def find_near(self, sector: volumes.Sector, margin_nm: float = 0.0) -> np.ndarray:
        """Returns sorted indices that include each point within `margin_nm` of `sector.bounds`."""
        west, south, east, north = sector.bounds
        margin_deg = margin_nm / _MIN_NM_PER_DEG + 1e-6
        south, north = south - margin_deg, north + margin_deg
        margin_deg /= math.cos(math.radians(min(max(-south, north), 89.99)))
        width_deg = east - west + 2 * margin_deg
        west = (west - margin_deg + 180) % 360 - 180
        # The second span is the part beyond the antimeridian, if any.
        spans = [(west, west + width_deg), (west - 360, west + width_deg - 360)]
        spans = spans if width_deg < 360 else [(-181, 181)]
        rows = np.arange(math.floor(south), math.floor(north) + 1) * _ROW_STRIDE_DEG
        ranges = np.searchsorted(self._keys, np.add.outer(rows, spans)).reshape(-1, 2)
        index = np.concatenate([self._order[start:end] for start, end in ranges.tolist()])
        latitude = self._latitude[index]
        return np.sort(index[(south <= latitude) & (latitude <= north)])
