"""Crops readsb traces to the surroundings of the sectors, since a history day is worldwide."""

import functools
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools.airspace import position_index, volumes
from data_tools.io import sources
from data_tools.receipt import Receipt

FAR_REASON = "far from the sectors"
# The southern and western edges of cells of one degree.
_CELL_LATITUDES, _CELL_LONGITUDES = np.arange(-90, 90), np.arange(-180, 180)
_CELL_HALF_SIDE_NM = 31.0
_HEAD_BYTES = 2048
_TRACE_HEAD = re.compile(rb'\s*\{\s*"icao"[^\[]*"trace"\s*:\s*\[')


class TraceFilter:
    """Selects what may be within `margin_nm` of `airspaces`, or everything if there are none."""

    def __init__(self, airspaces: Sequence[volumes.Sector], margin_nm: float) -> None:
        self._airspaces, self._margin_nm = airspaces, margin_nm

    def is_far_trace(self, source: sources.Source) -> bool:
        """Returns whether `source` is a trace with no point nearby, without parsing its JSON."""
        if not self._airspaces:
            return False
        with source.open() as stream:
            head = stream.read(_HEAD_BYTES)
            if not _TRACE_HEAD.match(head):
                return False
            return not self._near_point_pattern.search(head + stream.read())

    def filter_reports(self, reports: pd.DataFrame, receipt: Receipt) -> pd.DataFrame:
        """Returns `reports` without those at a far position, which `receipt` counts."""
        if not self._airspaces:
            return reports
        position = reports[["latitude", "longitude"]].to_numpy()
        cells = np.floor(np.nan_to_num(position).clip(-360, 360)).astype(int)
        is_near = self._is_near_cell[np.clip(cells[:, 0] + 90, 0, 179), (cells[:, 1] + 180) % 360]
        is_near |= np.isnan(position).any(axis=1)
        receipt.dropped[FAR_REASON] += int((~is_near).sum())
        return reports[is_near]

    @functools.cached_property
    def _is_near_cell(self) -> np.ndarray:
        """A `[180, 360]` mask of the cells, by latitude and longitude."""
        latitude, longitude = np.meshgrid(_CELL_LATITUDES, _CELL_LONGITUDES, indexing="ij")
        centers = position_index.PositionIndex(latitude.ravel() + 0.5, longitude.ravel() + 0.5)
        is_near = np.zeros(latitude.shape, bool)
        for sector in self._airspaces:
            is_near.flat[centers.find_near(sector, self._margin_nm + _CELL_HALF_SIDE_NM)] = True
        return is_near

    @functools.cached_property
    def _near_point_pattern(self) -> re.Pattern[bytes]:
        """Matches `[TIME,LAT,LON` if both whole degrees are those of a near cell."""
        latitude, longitude = (
            "|".join(str(edge) if edge >= 0 else f"-{-edge - 1}" for edge in edges)
            for edges in (
                _CELL_LATITUDES[self._is_near_cell.any(axis=1)],
                _CELL_LONGITUDES[self._is_near_cell.any(axis=0)],
            )
        )
        return re.compile(
            rf"\[[^,]*+,\s*+(?:{latitude})(?:\.\d++)?,\s*+(?:{longitude})[.,]".encode()
        )
