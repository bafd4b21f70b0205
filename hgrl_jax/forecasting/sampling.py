"""Samples the future traffic of a recording, without reference to any sector.

Each sample has two parts. The network predicts the aircraft that are tracked now. Those
that are not yet tracked are copied from a recent minute: at horizon `h`, the aircraft of
that minute that had not been tracked `h` minutes before it.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import density
from hgrl_jax.forecasting import features, horizons, mixture, network, precedents
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History

SAMPLE_COUNT = 32
ARRIVAL_WINDOW_MIN = 96
_BATCH_SIZE = 256
# The approximate limits on the aircraft states and the minutes in one `Futures`.
_MAX_CHUNK_ROWS, _MAX_CHUNK_MINUTES = 4096, 64

# Maps a history, `[N]` rows and `[H]` horizons to `[N, H, S, 8]` points (see `Futures`) and
# `[N, H, S]` whether each is tracked.
type Predictor = Callable[[History, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Futures(NamedTuple):
    """`P` sampled aircraft states, in no particular order.

    Attributes:
        minutes: `[T]` the minutes since 1970 at which the forecasts are made.
        has_arrivals: `[T, H]` whether the recording was long enough to sample the aircraft
            that are not yet tracked.
        scenario: `[P]` each state's flat index into `[T, H, SAMPLE_COUNT]`.
        points: `[P, 8]` latitude, longitude, altitude (ft), ground speed (kt), true track
            (degrees), and 0 or 1 for each condition of `density.CHANGE_LIMITS`.
    """

    minutes: np.ndarray
    has_arrivals: np.ndarray
    scenario: np.ndarray
    points: np.ndarray


def compute_reach_nm(speed_kt: Any, horizon_min: Any) -> Any:
    """Returns the largest sampled displacement in `horizon_min`, from a present `speed_kt`."""
    xp = speed_kt.__array_namespace__()
    return 3 + xp.maximum(1.25 * speed_kt, xp.minimum(3 * speed_kt, 550)) * horizon_min / 60


def apply_motion(states: jax.Array, motion: jax.Array, changes: jax.Array) -> jax.Array:
    """Returns the `[..., 8]` points of `Futures`: the inverse of `features.compute_motion`.

    Args:
        states: `[..., STATE_SIZE]` encoded states, which broadcast against the others.
        motion: `[..., 5]` relative to `states`.
        changes: `[..., 3]` the change conditions.
    """
    up = states[..., histories.POSITION] / histories.EARTH_RADIUS_NM
    forward = states[..., histories.DIRECTION]
    right = jnp.cross(forward, up)
    along, cross = (motion[..., i] / histories.EARTH_RADIUS_NM for i in (0, 1))
    height = jnp.sqrt(1 - along**2 - cross**2)
    cosine, sine = jnp.cos(jnp.radians(motion[..., 3])), jnp.sin(jnp.radians(motion[..., 3]))
    climb = -(along * cosine + cross * sine) / height
    (x, y, z), (dx, dy, dz) = (
        [a * forward[..., i] + b * right[..., i] + c * up[..., i] for i in range(3)]
        for a, b, c in [(along, cross, height), (cosine, sine, climb)]
    )
    coordinates = [
        jnp.degrees(jnp.arctan2(z, jnp.hypot(x, y))),
        jnp.degrees(jnp.arctan2(y, x)),
        states[..., histories.ALTITUDE] + motion[..., 2],
        jnp.maximum(states[..., histories.SPEED] + motion[..., 4], 0),
        jnp.degrees(jnp.arctan2(x * dy - y * dx, dz)) % 360,
    ]
    return jnp.concatenate([jnp.stack(coordinates, axis=-1), changes], axis=-1)


@jax.jit
def _sample_batch(params: Any, inputs: precedents.Neighborhoods, seeds: jax.Array) -> tuple:
    """Returns the result of a `Predictor`; `[N, 2]` `seeds` identify each flight and minute."""
    predicted: Any = network.ForecastNetwork().apply(params, features.compute_features(inputs))
    axes = mixture.Mixture._make([0, 0, 1, 1, 0, 1])

    @functools.partial(jax.vmap, in_axes=(axes, 0, 0))
    @functools.partial(jax.vmap, in_axes=(axes, None, 0))
    def sample_aircraft(distribution: mixture.Mixture, seed: jax.Array, horizon_min: Any) -> tuple:
        key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), horizon_min)
        return mixture.sample_mixture(distribution, key, SAMPLE_COUNT)

    motion, changes, is_tracked = sample_aircraft(predicted, seeds, inputs.horizons_min)
    now = jnp.asarray(inputs.aircraft)[:, :1, None]
    reach_nm = compute_reach_nm(now[..., histories.SPEED], inputs.horizons_min[..., None])
    shrinkage = reach_nm / jnp.maximum(jnp.hypot(motion[..., 0], motion[..., 1]), reach_nm)
    return apply_motion(now, motion.at[..., :2].multiply(shrinkage[..., None]), changes), is_tracked


class NetworkPredictor:
    """The `Predictor` of the network with `params`, for one recording.

    Random numbers depend only on the flight, minute and horizon, so no sample depends on
    the other aircraft in a batch. `use_precedents=False` removes every edge, for ablation.
    """

    def __init__(self, params: Any, *, use_precedents: bool = True) -> None:
        self._params = jax.device_put(params)
        self._finder = precedents.PrecedentFinder() if use_precedents else None

    def __call__(self, history: History, rows: np.ndarray, horizons_min: np.ndarray) -> tuple:
        found = np.full((len(rows), precedents.OLD_COUNT + precedents.RECENT_COUNT), -1)
        if self._finder:
            found = self._finder.find_precedents(history, rows)
        seeds = np.column_stack([history.get_flights(rows), history.get_minutes(rows)])
        results = []
        for start in range(0, len(rows), _BATCH_SIZE):
            batch = np.minimum(start + np.arange(_BATCH_SIZE), len(rows) - 1)
            inputs = precedents.gather_neighborhoods(
                history, rows[batch], found[batch], horizons_min
            )
            results.append(_sample_batch(self._params, inputs, seeds[batch].astype(np.uint32)))
        return tuple(np.concatenate(parts)[: len(rows)] for parts in zip(*results, strict=True))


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
        self, predictor: Predictor, horizons_min: Sequence[int], regions: np.ndarray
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
        speed_kt = self._history.states[rows, histories.SPEED]
        rows = rows[self._flag_near(rows, compute_reach_nm(speed_kt, self._horizons_min.max()))]
        if len(rows):
            points, is_tracked = self._predictor(self._history, rows, self._horizons_min)
            minute_index = np.searchsorted(minutes, self._history.get_minutes(rows))
            segment_ids.append(scenarios[minute_index][is_tracked])
            arrivals.append(points.reshape(-1, 8).compress(is_tracked.ravel(), axis=0))
        return Futures(minutes, has_arrivals, np.concatenate(segment_ids), np.concatenate(arrivals))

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


@jax.jit
def _extrapolate_batch(states: jax.Array, horizons_min: jax.Array) -> jax.Array:
    now, duration_min = states[:, None], horizons_min[None]
    zeros = jnp.zeros((len(states), len(horizons_min)))
    distance_nm = now[..., histories.SPEED] * duration_min / 60
    climb_ft = now[..., histories.RATE] * duration_min
    changes = jnp.abs(now[..., histories.CHANGES]) > jnp.array([[density.CHANGE_LIMITS]])
    changes = changes.at[..., 2].set(
        2 * jnp.abs(now[..., histories.RATE]) > density.CHANGE_LIMITS[2]
    )
    motion = jnp.stack([distance_nm, zeros, climb_ft, zeros, zeros], axis=-1)
    return apply_motion(now, motion, changes.repeat(len(horizons_min), axis=1))


def predict_dead_reckoning(history: History, rows: np.ndarray, horizons_min: np.ndarray) -> tuple:
    """The `Predictor` that holds each aircraft's velocity, vertical rate and change conditions.

    `history`, `rows` and `horizons_min` are as for any `Predictor`.
    """
    padded_rows = np.resize(rows, -(-len(rows) // 1024) * 1024)
    points = np.asarray(_extrapolate_batch(history.states[padded_rows], horizons_min))
    points = points[: len(rows), :, None].repeat(SAMPLE_COUNT, axis=2)
    return points, points[..., 2] > -500
