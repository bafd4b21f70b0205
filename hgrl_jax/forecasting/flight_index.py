"""Finds the earlier and later states of a flight in constant time, in NumPy or under `jit`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hgrl_jax.forecasting.history import History
from hgrl_jax.forecasting.horizons import MAX_HORIZON_MIN

_PADDING = MAX_HORIZON_MIN + 1
_MINUTE_BITS = 27


class FlightIndex(NamedTuple):
    """The `R` rows of one or more histories, with a table that lists them flight by flight.

    Attributes:
        states: `[R, STATE_SIZE]` as in `History`.
        operators: `[R]` as in `History`.
        minutes: `[R]` the minute of each row.
        slots: `[R]` the index of each row in `table`.
        table: for each flight, the row of each minute or -1. Longer gaps are cut to `_PADDING`.
    """

    states: Any
    operators: Any
    minutes: Any
    slots: Any
    table: Any

    def find_rows(self, rows: Any, offsets_min: Any) -> Any:
        """Like `History.find_rows(rows, offsets_min)`, within `MAX_HORIZON_MIN` either way."""
        return self.table[self.slots[rows] + offsets_min]


def build_index(recordings: Sequence[History]) -> FlightIndex:
    """Returns the index of the concatenated `recordings`; no flight spans two of them."""
    parts, end = [], 0
    for history in filter(len, recordings):
        minutes = history.get_minutes()
        keys = history.get_flights() << _MINUTE_BITS | minutes - minutes[0]
        order = np.argsort(keys)
        steps = np.minimum(np.diff(keys[order], prepend=-_PADDING), _PADDING)
        slots = np.empty(len(history), np.int32)
        slots[order] = end + np.cumsum(steps)
        parts.append(slots)
        end = int(slots[order[-1]])
    slots, table = np.concatenate(parts), np.full(end + _PADDING, -1, np.int32)
    table[slots] = np.arange(len(slots))
    joined = recordings[0] if len(recordings) == 1 else History.concatenate(recordings)
    minutes = joined.get_minutes().astype(np.int32)
    return FlightIndex(joined.states, joined.operators, minutes, slots, table)
