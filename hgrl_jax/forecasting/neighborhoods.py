"""Collects the network's inputs from a recording: precedents, conflicts and earlier states."""

import threading
from collections.abc import Iterator

import numpy as np

from hgrl_jax.forecasting import conflict_edges, flight_index, precedents
from hgrl_jax.forecasting.history import History

# With a power of two, the rows of a transpose compete for the same sets of a CPU's cache.
BATCH_SIZE = 144


class NeighborhoodFinder:
    """Searches one growing recording, and caches its indices between calls. It is thread-safe.

    `use_precedents=False` and `use_conflicts=False` each remove the edges of that kind.
    """

    def __init__(self, *, use_precedents: bool = True, use_conflicts: bool = True) -> None:
        self._finder = precedents.PrecedentFinder() if use_precedents else None
        self._use_conflicts = use_conflicts
        self._index: flight_index.FlightIndex | None = None
        self._lock = threading.Lock()

    def iter_batches(
        self, history: History, rows: np.ndarray, horizons_min: np.ndarray, size: int = BATCH_SIZE
    ) -> Iterator[tuple[np.ndarray, precedents.Neighborhoods]]:
        """Yields `size` of `rows` at a time, with their inputs from `history` at `horizons_min`.

        The last batch is padded with the last row.
        """
        with self._lock:
            if self._index is None or self._index.states is not history.states:
                self._index = flight_index.build_index([history])
            index = self._index
        found = np.full((len(rows), precedents.OLD_COUNT + precedents.RECENT_COUNT), -1)
        senders = np.full((len(rows), conflict_edges.EDGE_COUNT), -1)
        if self._finder:
            found = self._finder.find_precedents(history, rows)
        if self._use_conflicts:
            senders = conflict_edges.find_conflicts(history, rows)
        for start in range(0, len(rows), size):
            batch = np.minimum(start + np.arange(size), len(rows) - 1)
            edges = found[batch], senders[batch]
            inputs = precedents.gather_neighborhoods(index, rows[batch], *edges, horizons_min)
            yield rows[batch], inputs


def find_neighborhoods(
    history: History, rows: np.ndarray, horizons_min: np.ndarray
) -> precedents.Neighborhoods:
    """Returns the inputs of one or more `rows` of `history` at `horizons_min`, as one batch."""
    return next(NeighborhoodFinder().iter_batches(history, rows, horizons_min, len(rows)))[1]
