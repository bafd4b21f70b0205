"""Samples the future traffic of a recording, without reference to any sector.

Each sample has two parts. The network predicts the aircraft that are tracked now. Those
that are not yet tracked are copied from a recent minute: at horizon `h`, the aircraft of
that minute that had not been tracked `h` minutes before it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hgrl_jax import density
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting import horizons, precedents, predictors
from hgrl_jax.forecasting.history import History
from hgrl_jax.forecasting.predictors import SAMPLE_COUNT

ARRIVAL_WINDOW_MIN = 96
# The approximate limits on the aircraft states and the minutes in one `Futures`.
_MAX_CHUNK_ROWS, _MAX_CHUNK_MINUTES = 4096, 64


class Futures(NamedTuple):
    """`P` sampled aircraft states, in no particular order.

    Attributes:
        minutes: `[T]` the minutes since 1970 at which the forecasts are made.
        has_arrivals: `[T, H]` whether the recording was long enough to sample the aircraft
            that are not yet tracked.
        scenario: `[P]` each state's flat index into `[T, H, SAMPLE_COUNT]`.
        points: `[P, 8]` latitude, longitude, altitude (ft), ground speed (kt), true track
            (degrees), and 0 or 1 for each condition of `density.CHANGE_LIMITS`.
        flight: `[P]` the `history.hash_flights` of a tracked aircraft, and -1 for any other.
    """

    minutes: np.ndarray
    has_arrivals: np.ndarray
    scenario: np.ndarray
    points: np.ndarray
    flight: np.ndarray


def _decode_states(states: np.ndarray) -> np.ndarray:
    """Returns the `[N, 8]` points of encoded `states`."""
    (x, y, z), (dx, dy, dz) = states[:, histories.POSITION].T, states[:, histories.DIRECTION].T
    angles = np.arctan2(
        [z, y, (x * dy - y * dx) / histories.EARTH_RADIUS_NM], [np.hypot(x, y), x, dz]
    )
    latitude, longitude, track_deg = np.degrees(angles)
    scalars = states[:, [histories.ALTITUDE, histories.SPEED]]
    changes = np.abs(states[:, histories.CHANGES]) > density.CHANGE_LIMITS
    return np.column_stack([latitude, longitude, scalars, track_deg % 360, changes])


class FutureSampler:
    """Samples the futures of one recording, which arrives in consecutive chunks.

    Args:
        predictor: predicts the tracked aircraft.
        horizons_min: `[H]` whole minutes.
        regions: `[G, 3]` latitude, longitude and radius (NM) of circles. Aircraft that
            cannot reach one are skipped, which changes no sample inside a circle.
    """

    def __init__(
        self, predictor: predictors.Predictor, horizons_min: Sequence[int], regions: np.ndarray
    ) -> None:
        horizons.check_horizons(horizons_min)
        self._predictor, self._horizons_min = predictor, np.array(horizons_min, int)
        self._centres = histories.compute_local_axes(regions[:, 0], regions[:, 1])[0]
        self._radii_nm = regions[:, 2]
        self._history = History.concatenate([])
        self._arrivals: dict[int, list[np.ndarray | None]] = {}

    def append_states(self, states: History) -> None:
        """Adds `states`, which follow all earlier ones, and discards unneeded history."""
        history = self._history
        if len(history):
            last_minute = int(history.get_minutes(-1))
            (start, _), _ = precedents.compute_search_periods(history, last_minute)
            start = min(start, last_minute - ARRIVAL_WINDOW_MIN) - precedents.MAX_HORIZON_MIN
            history = history.take(slice(history.find_first_row(start), None))
            self._arrivals = {
                minute: points
                for minute, points in self._arrivals.items()
                if minute > last_minute - ARRIVAL_WINDOW_MIN
            }
        self._history = History.concatenate([history, states])

    def iter_futures(self, minutes: np.ndarray) -> Iterator[Futures]:
        """Yields the futures at ascending `minutes` of the latest chunk, in bounded batches."""
        starts, ends = self._history.find_first_row(np.stack([minutes, minutes + 1]))
        cost = np.maximum(ends - starts, _MAX_CHUNK_ROWS // _MAX_CHUNK_MINUTES)
        boundaries = np.flatnonzero(np.diff((np.cumsum(cost) - cost) // _MAX_CHUNK_ROWS)) + 1
        for index in np.split(np.arange(len(minutes)), boundaries) if len(minutes) else []:
            rows = np.concatenate([np.arange(starts[i], ends[i]) for i in index])
            yield self._sample_minutes(minutes[index], rows)

    def _sample_minutes(self, minutes: np.ndarray, rows: np.ndarray) -> Futures:
        shape = len(minutes), len(self._horizons_min), SAMPLE_COUNT
        scenarios = np.arange(np.prod(shape)).reshape(shape)
        has_arrivals = np.zeros(shape[:2], bool)
        arrivals = [np.zeros((0, 8), np.float32)] * scenarios.size
        for t, minute in enumerate(minutes.tolist()):
            window = map(self._find_arrivals, range(minute, minute - ARRIVAL_WINDOW_MIN, -1))
            for h, candidates in enumerate(zip(*window, strict=True)):
                if sources := [points for points in candidates if points is not None]:
                    has_arrivals[t, h] = True
                    for s, scenario in enumerate(scenarios[t, h].tolist()):
                        arrivals[scenario] = sources[s * len(sources) // SAMPLE_COUNT]
        segment_ids = [np.repeat(scenarios.ravel(), list(map(len, arrivals)))]
        flights = [np.full(len(segment_ids[0]), -1)]
        speed_kt = self._history.states[rows, histories.SPEED]
        rows = rows[
            self._flag_near(rows, predictors.compute_reach_nm(speed_kt, self._horizons_min.max()))
        ]
        if len(rows):
            points, is_tracked = self._predictor(self._history, rows, self._horizons_min)
            minute_index = np.searchsorted(minutes, self._history.get_minutes(rows))
            segment_ids.append(scenarios[minute_index][is_tracked])
            arrivals.append(points.reshape(-1, 8).compress(is_tracked.ravel(), axis=0))
            flights.append(self._history.get_flights(rows).repeat(is_tracked.sum(axis=(1, 2))))
        fields = map(np.concatenate, (segment_ids, arrivals, flights))
        return Futures(minutes, has_arrivals, *fields)

    def _flag_near(self, rows: np.ndarray, margin_nm: np.ndarray | float) -> np.ndarray:
        """Flags the `rows` that are within `margin_nm` of a region."""
        up = self._history.states[rows, histories.POSITION].astype(float)
        cosine = up @ self._centres.T / np.linalg.norm(up, axis=1, keepdims=True)
        distance_nm = histories.EARTH_RADIUS_NM * np.arccos(np.clip(cosine, -1, 1))
        return np.min(distance_nm - self._radii_nm, axis=1) <= 1.02 * margin_nm + 1

    def _find_arrivals(self, minute: int) -> list[np.ndarray | None]:
        """Returns for each horizon the points at `minute` that were untracked that long before.

        An entry is None if either minute has no aircraft, since it may be a gap.
        """
        if minute not in self._arrivals:
            history, minutes = self._history, minute - np.append(0, self._horizons_min)
            starts, ends = history.find_first_row(np.stack([minutes, minutes + 1]))
            rows = np.arange(starts[0], ends[0])
            rows = rows[self._flag_near(rows, 0.0)]
            points = _decode_states(history.states[rows])
            is_new = history.find_rows(rows, -self._horizons_min[:, None]) < 0
            is_known = (ends > starts)[1:] & (ends[0] > starts[0])
            self._arrivals[minute] = [
                points[mask] if known else None
                for mask, known in zip(is_new, is_known, strict=True)
            ]
        return self._arrivals[minute]
