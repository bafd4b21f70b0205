"""Samples the future traffic of a recording, without reference to any sector.

Each sample has two parts. The network predicts the aircraft that are tracked now. Those that are
not yet tracked replay the recent past: a sample has one lag, and copies the path of each aircraft
that was not tracked that long ago.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hgrl_jax import density, units
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting import horizons, precedents, predictors
from hgrl_jax.forecasting.history import History
from hgrl_jax.forecasting.predictors import SAMPLE_COUNT

MAX_LAG_MIN = horizons.MAX_HORIZON_MIN + 2 * SAMPLE_COUNT - 1
# The approximate limits on the duration of one `Futures`, and on its aircraft-horizons.
_MAX_BATCH_MINUTES, _MAX_BATCH_SIZE = 256, 8_192
# The number of rows whose distances to every region are in memory at once.
_DISTANCE_BATCH_SIZE = 1024


class Futures(NamedTuple):
    """`P` sampled aircraft states, in no particular order.

    Attributes:
        minutes: `[T]` the minutes since 1970 at which the forecasts are made.
        horizons_min: `[H]`; at 0, every sample has the present states.
        lags_min: `[T, SAMPLE_COUNT]` the age of each sample's copies. Beyond that horizon it has
            none, which happens only near the start of a recording.
        scenario: `[P]` each state's flat index into `[T, H, SAMPLE_COUNT]`.
        points: `[P, 8]` latitude, longitude, altitude (ft), ground speed (kt), true track
            (degrees), and 0 or 1 for each condition of `density.CHANGE_LIMITS`.
        flight: `[P]` the `history.hash_flights` of a tracked aircraft, and -1 for a copy.
        path: `[P]` identifies an aircraft, tracked or copied, across the horizons of a sample.
    """

    minutes: np.ndarray
    horizons_min: np.ndarray
    lags_min: np.ndarray
    scenario: np.ndarray
    points: np.ndarray
    flight: np.ndarray
    path: np.ndarray


class _Sources(NamedTuple):
    """`N` recent states near the regions; `is_new` is `[N, H]` untracked one horizon earlier."""

    minutes: np.ndarray
    flights: np.ndarray
    points: np.ndarray
    is_new: np.ndarray


def decode_states(states: np.ndarray) -> np.ndarray:
    """Returns the `[N, 8]` points of encoded `states`."""
    (x, y, z), (dx, dy, dz) = states[:, histories.POSITION].T, states[:, histories.DIRECTION].T
    angles = np.arctan2([z, y, (x * dy - y * dx) / units.EARTH_RADIUS_NM], [np.hypot(x, y), x, dz])
    latitude, longitude, track_deg = np.degrees(angles)
    scalars = states[:, [histories.ALTITUDE, histories.SPEED]]
    changes = np.abs(states[:, histories.CHANGES]) > density.CHANGE_LIMITS
    return np.column_stack([latitude, longitude, scalars, track_deg % 360, changes])


class FutureSampler:
    """Samples the futures of one recording, which arrives in consecutive chunks.

    Args:
        predictor: predicts the tracked aircraft.
        horizons_min: `[H]` ascending whole minutes, from 0 to `horizons.MAX_HORIZON_MIN`.
        regions: `[G, 3]` latitude, longitude and radius (NM) of circles. Aircraft that
            cannot reach one are skipped, which changes no sample inside a circle.

    Attributes:
        history: the states that a forecast in the latest chunk may read.
    """

    def __init__(
        self, predictor: predictors.Predictor, horizons_min: Sequence[int], regions: np.ndarray
    ) -> None:
        self._predictor, self._horizons_min = predictor, np.array(horizons_min, int)
        self._centres = histories.compute_local_axes(regions[:, 0], regions[:, 1])[0]
        self._radii_nm = regions[:, 2]
        self.history = History.concatenate([])
        no_rows, is_new = np.zeros(0, np.int64), np.zeros((0, len(horizons_min)), bool)
        self._sources = _Sources(no_rows, no_rows, np.zeros((0, 8), np.float32), is_new)
        self._sources_end = -np.inf

    def append_states(self, states: History) -> None:
        """Adds `states`, which follow all earlier ones, and discards unneeded history."""
        history = self.history
        if len(history):
            last_minute = int(history.get_minutes(-1))
            (start, _), _ = precedents.compute_search_periods(history, last_minute)
            start = min(start, last_minute - MAX_LAG_MIN) - horizons.MAX_HORIZON_MIN
            history = history.take(slice(history.find_first_row(start), None))
        self.history = History.concatenate([history, states])

    def iter_copies(self, minutes: np.ndarray) -> Iterator[Futures]:
        """Yields the copies at ascending `minutes` of the latest chunk, in bounded batches."""
        starts, ends = self.history.find_first_row(np.stack([minutes, minutes + 1]))
        sizes = (ends - starts) * max(len(self._horizons_min), 4)
        durations_min = np.diff(minutes, append=minutes[-1:] + 1)
        sizes = np.maximum(sizes, _MAX_BATCH_SIZE // _MAX_BATCH_MINUTES * durations_min)
        boundaries = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _MAX_BATCH_SIZE)) + 1
        yield from map(self._sample_copies, np.split(minutes, boundaries) if len(minutes) else [])

    def add_tracked(self, copies: Futures) -> Futures:
        """Returns `copies`, from `iter_copies`, with the tracked aircraft. It is thread-safe."""
        minutes, max_min = copies.minutes, self._horizons_min.max(initial=0)
        rows, _ = _expand_ranges(*self.history.find_first_row(np.stack([minutes, minutes + 1])))
        speed_kt = self.history.states[rows, histories.SPEED]
        rows = rows[self._flag_near(rows, predictors.compute_reach_nm(speed_kt, max_min))]
        if not max_min or not len(rows):
            return copies
        parts = [(copies.scenario, copies.points, copies.path), *self._predict_rows(rows, minutes)]
        return self._join_parts(minutes, copies.lags_min, parts)

    def _join_parts(self, minutes: np.ndarray, lags_min: np.ndarray, parts: list) -> Futures:
        """Returns the futures whose scenario, points and path are in `parts`."""
        scenario, points, path = map(np.concatenate, zip(*parts, strict=True))
        flight = np.maximum(path, -1)
        return Futures(minutes, self._horizons_min, lags_min, scenario, points, flight, path)

    def _make_scenarios(self, minutes: np.ndarray) -> np.ndarray:
        shape = len(minutes), len(self._horizons_min), SAMPLE_COUNT
        return np.arange(np.prod(shape)).reshape(shape)

    def _sample_copies(self, minutes: np.ndarray) -> Futures:
        scenarios, lags_min = self._make_scenarios(minutes), self._select_lags(minutes)
        self._advance_sources(minutes[0] - MAX_LAG_MIN, minutes[-1] + 1)
        sources = self._sources
        parts = [(minutes[:0], sources.points[:0], sources.flights[:0])]
        for h, horizon_min in enumerate(self._horizons_min.tolist()):
            new_rows = np.flatnonzero(sources.is_new[:, h])
            copied = minutes[:, None] - lags_min + horizon_min
            bounds = np.searchsorted(sources.minutes[new_rows], [copied, copied + 1])
            ends = np.where(lags_min >= horizon_min, bounds[1], bounds[0])
            index, segment_ids = _expand_ranges(bounds[0].ravel(), ends.ravel())
            index, scenario = new_rows[index], scenarios[:, h].ravel()
            parts.append(
                (scenario[segment_ids], sources.points.take(index, axis=0), ~sources.flights[index])
            )
        return self._join_parts(minutes, lags_min, parts)

    def _predict_rows(self, rows: np.ndarray, minutes: np.ndarray) -> list:
        """Returns parts of the scenario, points and path of the tracked aircraft at `rows`."""
        is_future, flights = self._horizons_min > 0, self.history.get_flights(rows)
        minute_index = np.searchsorted(minutes, self.history.get_minutes(rows))
        scenarios = self._make_scenarios(minutes)[minute_index]
        points, is_tracked = self._predictor(self.history, rows, self._horizons_min[is_future])
        points = points.reshape(-1, 8).compress(is_tracked.ravel(), axis=0)
        path = flights.repeat(is_tracked.sum(axis=(1, 2)))
        parts = [(scenarios[:, is_future][is_tracked], points, path)]
        if not is_future[0]:
            present = decode_states(self.history.states[rows]).repeat(SAMPLE_COUNT, axis=0)
            parts.append((scenarios[:, 0].ravel(), present, flights.repeat(SAMPLE_COUNT)))
        return parts

    def _select_lags(self, minutes: np.ndarray) -> np.ndarray:
        """Returns `Futures.lags_min`, spread over the minutes with aircraft, which are no gaps.

        They span the longest horizon if there are enough of them, and are 0 if there is none.
        """
        lags_min = np.arange(MAX_LAG_MIN, 0, -1)
        origins = minutes[:, None] - lags_min
        starts, ends = self.history.find_first_row(np.stack([origins, origins + 1]))
        is_valid = ends > starts
        is_valid &= (lags_min >= horizons.MAX_HORIZON_MIN) | (is_valid.cumsum(1) <= SAMPLE_COUNT)
        counts = is_valid.sum(axis=1, keepdims=True)
        order = np.argsort(~is_valid, axis=1, kind="stable")
        index = np.take_along_axis(order, np.arange(SAMPLE_COUNT) * counts // SAMPLE_COUNT, axis=1)
        return lags_min[index] * (counts > 0)

    def _flag_near(self, rows: np.ndarray, margin_nm: np.ndarray | float) -> np.ndarray:
        """Flags the `rows` that are within `margin_nm` of a region."""
        gap_nm = np.empty(len(rows))
        for start in range(0, len(rows), _DISTANCE_BATCH_SIZE):
            batch = slice(start, start + _DISTANCE_BATCH_SIZE)
            up = self.history.states[rows[batch], histories.POSITION].astype(float)
            cosine = up @ self._centres.T / np.linalg.norm(up, axis=1, keepdims=True)
            distance_nm = units.EARTH_RADIUS_NM * np.arccos(np.clip(cosine, -1, 1))
            gap_nm[batch] = np.min(distance_nm - self._radii_nm, axis=1)
        return gap_nm <= 1.02 * margin_nm + 1

    def _advance_sources(self, start: int, end: int) -> None:
        """Moves `_sources` forward to the minutes from `start` to `end`, excluded."""
        bounds = np.array([max(start, self._sources_end), end], np.int64)
        rows = np.arange(*self.history.find_first_row(bounds))
        rows, self._sources_end = rows[self._flag_near(rows, 0.0)], end
        kept = slice(np.searchsorted(self._sources.minutes, start), None)
        parts = [[field[kept] for field in self._sources]]
        if len(rows):
            is_new = self.history.find_rows(rows[:, None], -self._horizons_min) < 0
            mask = is_new.any(axis=1)
            new = self.history.take(rows[mask])
            points = decode_states(new.states).astype(np.float32)
            parts.append([new.get_minutes(), new.get_flights(), points, is_new[mask]])
        self._sources = _Sources._make(map(np.concatenate, zip(*parts, strict=True)))


def _expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the integers from each of `starts` to its one of `ends`, and their range's index."""
    counts = ends - starts
    segment_ids = np.arange(len(counts)).repeat(counts)
    offsets = ends - counts.cumsum()
    return np.arange(len(segment_ids)) + offsets[segment_ids], segment_ids
