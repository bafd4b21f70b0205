"""Applies the rule of overload to consecutive chunks of a snapshot table."""

from collections.abc import Sequence

import numpy as np

from data_tools.receipt import Receipt
from experiments.load import airspace, traffic
from hgrl_jax import minutes
from hgrl_jax.load import overload


class OverloadJudge:
    """Names the causes of overload under `criteria`, and notes oversized sectors in `receipt`."""

    def __init__(self, criteria: Sequence[str], receipt: Receipt) -> None:
        self._criteria, self._receipt = criteria, receipt
        self._names = np.zeros(0, str)

    def name_causes(self, table: minutes.Minutes, measures: np.ndarray) -> np.ndarray:
        """Returns `[B]` the causes in the next chunk `table`, whose `measures` are `[B, 3]`."""
        time_s, minute_index = np.unique_inverse(table.time_s)
        names, first_rows, sector_index = np.unique(table.sector, True, True)
        if not np.array_equal(names, self._names):
            declared = [table.constants[name][first_rows] for name in overload.DECLARED]
            self._limits = overload.build_limits(np.array(declared, float), self._criteria)
            airspace.check_criteria(names.tolist(), self._limits, self._receipt)
            self._names, self._peak_counts = names, np.zeros(len(names))
            self._windows = overload.WindowBuffer(self._limits)
        values = np.full((len(time_s), len(names), 4), np.nan)
        values[minute_index, sector_index] = np.column_stack([measures, table.constants["entries"]])
        grid = self._windows.append_chunk(time_s, values[..., :3], np.nan_to_num(values[..., 3]))
        counts = np.nan_to_num(grid[..., overload.AIRCRAFT])
        self._peak_counts = counts.max(axis=0).clip(min=self._peak_counts)
        traffic.note_oversized_sectors(
            self._receipt, names.tolist(), self._peak_counts, self._limits
        )
        flags = overload.flag_causes(grid, self._limits)
        return overload.format_causes(flags[minute_index, sector_index])
