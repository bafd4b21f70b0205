"""Finds precedents: earlier states of other flights near an aircraft's present state.

Two k-d trees cover disjoint periods. Both periods end at multiples of a fixed interval
since 1970, so a result does not depend on how the input was split into chunks.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from scipy import spatial

from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.flight_index import FlightIndex
from hgrl_jax.forecasting.history import History
from hgrl_jax.forecasting.horizons import MAX_HORIZON_MIN

OLD_COUNT, RECENT_COUNT = 12, 6
# The minutes, relative to a state, at which the network reads the same flight.
AIRCRAFT_LAGS_MIN = (1, 2, 3, 4, 8, 20)
PRECEDENT_LAGS_MIN = (2, 8, 20)
PRECEDENT_LEADS_MIN = (2, 5, 15, 30)
TRAFFIC_LAGS_MIN = (2, 8)
# The limits of the searched history, which bound memory.
MAX_HISTORY_MIN, MAX_HISTORY_ROWS = 24 * 60, 1_500_000
RECENT_INTERVAL_MIN, _OLD_INTERVAL_MIN = 5, 15

_MAX_DISTANCE = 6.0
# The units of the position, direction, altitude, speed and vertical rate in the search.
_SEARCH_UNITS = np.array([*[8.0] * 3, *[0.15] * 3, 7000.0, 120.0, 800.0], np.float32)
# A flight contributes several consecutive states, of which only the nearest is kept.
_CANDIDATES_PER_PRECEDENT = 3
_APPROXIMATION = 1.0
_INDEX_SPACING_KT = 400.0
_MIN_PARALLEL_ROWS = 1024


class Neighborhoods(NamedTuple):
    """The encoded states that the network reads for `N` aircraft at `H` horizons.

    Attributes:
        aircraft: `[N, 1 + lags, STATE_SIZE]` now and at `AIRCRAFT_LAGS_MIN`.
        aircraft_mask: `[N, 1 + lags]` whether each of those exists.
        precedents: `[N, K, T, STATE_SIZE]` each precedent, then its flight at
            `PRECEDENT_LAGS_MIN`, `PRECEDENT_LEADS_MIN` and `horizons_min`.
        precedent_mask: `[N, K, T]` whether each of those exists and is not in the future.
        age_min: `[N, K]` the age of each precedent.
        has_operator: `[N]` whether the callsign names an operator.
        same_operator: `[N, K]` whether the precedent has that operator.
        traffic: `[N, J, 1 + lags, STATE_SIZE]` the sender of each conflict edge, now and at
            `TRAFFIC_LAGS_MIN`.
        traffic_mask: `[N, J, 1 + lags]` whether each of those exists.
        horizons_min: `[N, H]` the horizons to predict.
    """

    aircraft: np.ndarray
    aircraft_mask: np.ndarray
    precedents: np.ndarray
    precedent_mask: np.ndarray
    age_min: np.ndarray
    has_operator: np.ndarray
    same_operator: np.ndarray
    traffic: np.ndarray
    traffic_mask: np.ndarray
    horizons_min: np.ndarray


def _embed_states(states: np.ndarray) -> np.ndarray:
    """Returns search coordinates, in which a distance of 1 is a noticeable difference."""
    scaled = states[:, : histories.RATE + 1] / _SEARCH_UNITS
    scaled[:, histories.RATE] = 0.7 * np.tanh(scaled[:, histories.RATE])
    return scaled


class _Index:
    """A k-d tree over the states of `history` from minute `start` to `end`, excluded."""

    def __init__(self, history: History, start: int, end: int) -> None:
        self.period = start, end
        part = history.take(slice(*history.find_first_row(np.array(self.period))))
        # Slow flights are subsampled, so that they do not fill the candidate list.
        stride = _INDEX_SPACING_KT / np.clip(part.states[:, histories.SPEED], 100, 400)
        kept = np.flatnonzero(part.get_minutes() % stride.astype(int) == 0)
        self._keys, self._flights = part.keys[kept], part.get_flights(kept)
        coordinates = _embed_states(part.states.take(kept, axis=0))
        self._tree = spatial.KDTree(coordinates, 32, balanced_tree=False, compact_nodes=False)

    def find_nearest(self, history: History, rows: np.ndarray, count: int) -> np.ndarray:
        """Returns `[N, count]` rows of the nearest distinct other flights, padded with -1."""
        if not len(self._keys):
            return np.full((len(rows), count), -1)
        distance, index = self._tree.query(
            _embed_states(history.states[rows]),
            count * _CANDIDATES_PER_PRECEDENT,
            eps=_APPROXIMATION,
            distance_upper_bound=_MAX_DISTANCE,
            workers=1 if len(rows) < _MIN_PARALLEL_ROWS else -1,
        )
        index = np.minimum(index, len(self._keys) - 1)
        # With the rows on the last axis, NumPy vectorises the comparison.
        flights = self._flights.take(index.T)
        is_earlier = np.tri(len(flights), k=-1, dtype=bool)[..., None]
        is_repeat = np.any((flights[:, None] == flights) & is_earlier, axis=1)
        is_excluded = is_repeat | (flights == history.get_flights(rows))
        is_valid = np.isfinite(distance) & ~is_excluded.T
        order = np.argsort(~is_valid, axis=1, kind="stable")[:, :count]
        keys = self._keys[np.take_along_axis(index, order, axis=1)]
        found = np.searchsorted(history.keys, keys)
        return np.where(np.take_along_axis(is_valid, order, axis=1), found, -1)


def compute_search_periods(history: History, minute: int) -> list[tuple[int, int]]:
    """Returns the first and excluded last minute of the old and recent periods at `minute`."""
    boundary = minute - minute % _OLD_INTERVAL_MIN - MAX_HORIZON_MIN + 1
    start = boundary - MAX_HISTORY_MIN
    if (excess := history.find_first_row(boundary) - MAX_HISTORY_ROWS) > 0:
        start = max(start, int(history.get_minutes(excess - 1)) + 1)
    return [(start, boundary), (boundary, minute - minute % RECENT_INTERVAL_MIN - 1)]


class PrecedentFinder:
    """Searches one growing recording, and caches the k-d trees between calls. It is thread-safe."""

    def __init__(self) -> None:
        self._indices: dict[int, _Index] = {}
        self._lock = threading.Lock()

    def _get_index(self, history: History, group: int, minute: int) -> _Index:
        """Returns the index of period `group` of `compute_search_periods(history, minute)`."""
        period = compute_search_periods(history, minute)[group]
        with self._lock:
            if group not in self._indices or self._indices[group].period[1] != period[1]:
                self._indices[group] = _Index(history, *period)
            return self._indices[group]

    def find_precedents(self, history: History, rows: np.ndarray) -> np.ndarray:
        """Returns `[N, K]` the rows of `history` that are precedents of `rows`, or -1."""
        minutes, parts = history.get_minutes(rows), []
        searches = (OLD_COUNT, _OLD_INTERVAL_MIN), (RECENT_COUNT, RECENT_INTERVAL_MIN)
        for group, (count, interval_min) in enumerate(searches):
            found, starts = np.empty((len(rows), count), int), minutes - minutes % interval_min
            for start in np.unique(starts).tolist():
                selected, index = starts == start, self._get_index(history, group, start)
                found[selected] = index.find_nearest(history, rows[selected], count)
            parts.append(found)
        return np.hstack(parts)


def gather_neighborhoods(
    index: FlightIndex, rows: Any, precedent_rows: Any, conflict_rows: Any, horizons_min: Any
) -> Neighborhoods:
    """Returns the network's inputs. No state later than an aircraft's own is included.

    Args:
        index: the recording. With JAX arrays here and in `rows`, this works under `jit`.
        rows: `[N]` the aircraft to forecast.
        precedent_rows: `[N, K]` from `PrecedentFinder.find_precedents`.
        conflict_rows: `[N, J]` from `conflict_edges.find_conflicts`.
        horizons_min: `[H]` or `[N, H]` whole minutes up to `MAX_HORIZON_MIN`.
    """
    xp = rows.__array_namespace__()

    def gather_states(found: Any, mask: Any) -> Any:
        # Masked entries repeat the aircraft's own state, which keeps all features finite.
        ownship_rows = rows.reshape(-1, *[1] * (found.ndim - 1))
        return index.states.take(xp.where(mask, found, ownship_rows), axis=0, mode="clip")

    horizons_min = xp.broadcast_to(horizons_min, (len(rows), horizons_min.shape[-1]))
    aircraft_rows = index.find_rows(rows[:, None], -xp.asarray([(0, *AIRCRAFT_LAGS_MIN)]))
    fixed_min = xp.asarray((0, *(-lag for lag in PRECEDENT_LAGS_MIN), *PRECEDENT_LEADS_MIN))
    offsets_min = xp.hstack([xp.tile(fixed_min, (len(rows), 1)), horizons_min])[:, None]
    has_precedent = precedent_rows >= 0
    age_min = index.minutes[rows][:, None] - index.minutes[precedent_rows]
    age_min *= has_precedent
    path_rows = index.find_rows(precedent_rows[..., None], offsets_min)
    mask = has_precedent[..., None] & (path_rows >= 0) & (offsets_min <= age_min[..., None])
    traffic_lags_min = xp.asarray([[(0, *TRAFFIC_LAGS_MIN)]])
    traffic_rows = index.find_rows(conflict_rows[..., None], -traffic_lags_min)
    traffic_mask = (conflict_rows[..., None] >= 0) & (traffic_rows >= 0)
    operators = index.operators[rows][:, None]
    return Neighborhoods(
        gather_states(aircraft_rows, aircraft_rows >= 0),
        aircraft_rows >= 0,
        gather_states(path_rows, mask),
        mask,
        age_min.astype(np.float32),
        operators[:, 0] > 0,
        has_precedent & (operators > 0) & (index.operators[precedent_rows] == operators),
        gather_states(traffic_rows, traffic_mask),
        traffic_mask,
        horizons_min.astype(np.int32),
    )
