"""A bounded buffer of values by minute. Needs no JAX."""

import numpy as np


class Series:
    """Arrays of `shape` by minute: those of the latest chunk and `capacity` earlier minutes."""

    def __init__(self, shape: tuple[int, ...], capacity: int) -> None:
        self._capacity = capacity
        # The first row is the result for an absent minute.
        self._minutes = np.array([np.iinfo(np.int64).min])
        self._values = np.full((1, *shape), np.nan)

    def append_chunk(self, minutes: np.ndarray, values: np.ndarray) -> None:
        """Adds `values` at ascending `minutes`, which follow all earlier ones."""
        kept = slice(max(len(self._minutes) - self._capacity, 1), None)
        self._minutes = np.concatenate([self._minutes[:1], self._minutes[kept], minutes])
        self._values = np.concatenate([self._values[:1], self._values[kept], values])

    def get_values(self, minutes: np.ndarray, *index: np.ndarray | slice | int) -> np.ndarray:
        """Returns the values at `minutes`, NaN where absent. `index` applies to the next axes."""
        rows = np.searchsorted(self._minutes, minutes, side="right") - 1
        rows[self._minutes[rows] != minutes] = 0
        return self._values[rows, *index]
