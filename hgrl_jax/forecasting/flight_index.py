"""Recordings as a tree of arrays, so that neighbourhoods can be gathered under `jit` too."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hgrl_jax.forecasting.history import History


class FlightIndex(NamedTuple):
    """The `R` rows of one or more histories, with a table that lists them flight by flight.

    Attributes:
        states: `[R, STATE_SIZE]` as in `History`.
        operators: `[R]` as in `History`.
        minutes: `[R]` the minute of each row.
        slots: `[R]` the index of each row in `table`.
        table: the concatenated arrays of `History.timeline`.
    """

    states: Any
    operators: Any
    minutes: Any
    slots: Any
    table: Any

    def find_rows(self, rows: Any, offsets_min: Any) -> Any:
        """Like `History.find_rows(rows, offsets_min)`, in NumPy or JAX."""
        return self.table.take(self.slots[rows] + offsets_min, mode="clip")


def build_index(recordings: Sequence[History]) -> FlightIndex:
    """Returns the index of the concatenated `recordings`; no flight spans two of them."""
    if len(recordings) == 1:
        (joined,) = recordings
        return FlightIndex(joined.states, joined.operators, joined.get_minutes(), *joined.timeline)
    parts, first_slot, first_row = [], 0, 0
    for history in filter(len, recordings):
        slots, table = history.timeline
        parts.append((first_slot + slots, np.where(table < 0, -1, first_row + table)))
        first_slot, first_row = first_slot + len(table), first_row + len(history)
    joined, fields = History.concatenate(recordings), map(np.concatenate, zip(*parts, strict=True))
    return FlightIndex(joined.states, joined.operators, joined.get_minutes(), *fields)
