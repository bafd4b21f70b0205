"""Samples the future states of the aircraft that are tracked now."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import density, units
from hgrl_jax.forecasting import features, neighborhoods, network, paths, separation
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History

SAMPLE_COUNT = paths.SAMPLE_COUNT
# NumPy converts this many aircraft at a time, which fit in the cache.
_CHUNK_SIZE = 512

# Maps a history, `[N]` rows and `[H]` horizons to `[N, H, S, 8]` points (see
# `sampling.Futures`) and `[N, H, S]` whether each is tracked. Sample `s` is one path, and does not
# depend on which other rows and horizons are requested. It must be thread-safe.
type Predictor = Callable[[History, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def compute_reach_nm(speed_kt: Any, horizon_min: Any) -> Any:
    """Returns the largest sampled displacement in `horizon_min`, from a present `speed_kt`."""
    xp = speed_kt.__array_namespace__()
    return 3 + xp.maximum(1.25 * speed_kt, xp.minimum(3 * speed_kt, 550)) * horizon_min / 60


def apply_motion(states: Any, motion: Any, changes: Any) -> Any:
    """Returns `[..., 8]` points for the load engine: the inverse of `features.compute_motion`.

    Args:
        states: `[..., STATE_SIZE]` encoded states, which broadcast; all are NumPy or all JAX.
        motion: `[..., 5]` relative to `states`.
        changes: `[..., 3]` the change conditions.
    """
    xp = motion.__array_namespace__()
    up = states[..., histories.POSITION] / units.EARTH_RADIUS_NM
    forward = states[..., histories.DIRECTION]
    right = xp.cross(forward, up)
    along, cross = (motion[..., i] / units.EARTH_RADIUS_NM for i in (0, 1))
    height, track_rad = xp.sqrt(1 - along**2 - cross**2), motion[..., 3] * (np.pi / 180)
    cosine, sine = xp.cos(track_rad), xp.sin(track_rad)
    climb = -(along * cosine + cross * sine) / height
    (x, y, z), (dx, dy, dz) = (
        [a * forward[..., i] + b * right[..., i] + c * up[..., i] for i in range(3)]
        for a, b, c in [(along, cross, height), (cosine, sine, climb)]
    )
    track_deg = xp.atan2(x * dy - y * dx, dz) * (180 / np.pi)
    coordinates = [
        xp.atan2(z, xp.sqrt(x**2 + y**2)) * (180 / np.pi),
        xp.atan2(y, x) * (180 / np.pi),
        states[..., histories.ALTITUDE] + motion[..., 2],
        xp.maximum(states[..., histories.SPEED] + motion[..., 4], 0),
        xp.where(track_deg < 0, track_deg + 360, track_deg),
    ]
    return xp.stack([*coordinates, *xp.unstack(changes, axis=-1)], axis=-1)


def _compute_points(states: Any, sampled: paths.Paths, minute: int) -> Any:
    """Returns the `[N, S, 8]` points at `minute` of the paths `sampled` from `[N]` `states`."""
    xp, speed_kt = sampled.motion.__array_namespace__(), states[:, histories.SPEED]
    motion, changes = paths.interpolate_paths(sampled, speed_kt, minute)
    reach_nm = compute_reach_nm(speed_kt[:, None], minute)
    shrinkage = reach_nm / xp.maximum(xp.sqrt(motion[0] ** 2 + motion[1] ** 2), reach_nm)
    motion = xp.concat([motion[:2] * shrinkage[None], motion[2:]])
    return apply_motion(states[:, None], xp.moveaxis(motion, 0, -1), xp.moveaxis(changes, 0, -1))


def _sample_batch(module: Any, variables: Any, inputs: Any, seeds: jax.Array) -> paths.Paths:
    """Returns the paths of `inputs` at their knots; `[N, 2]` `seeds` are raw random keys."""
    predicted = module.apply(variables, features.compute_features(inputs))
    keys = jax.random.wrap_key_data(seeds, impl="threefry2x32")
    return paths.sample_paths(predicted, inputs.aircraft[:, 0, histories.SPEED], keys)


# The lower level compiles faster and runs as fast. Only an outermost `jit` may set it.
_sample_batch_jit = jax.jit(
    _sample_batch,
    static_argnums=0,
    compiler_options={"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512},
)


def predict_paths(params: Any, inputs: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Samples each aircraft's paths, independently of the others'. Works under `jit` and `vmap`.

    Args:
        params: from `weights.load_weights`.
        inputs: the `Neighborhoods` of `N` aircraft at the horizons `paths.get_knots_min(T)`.
        key: a random key.

    Returns:
        `[N, T, S, 8]` points (see `sampling.Futures`) for every minute from 1 to the last knot,
        and `[N, T, S]` whether the flight is still tracked.
    """
    states = jnp.asarray(inputs.aircraft[:, 0])
    seeds = jax.random.bits(key, (len(states), 2), jnp.uint32)
    sampled = _sample_batch(*network.split_weights(params), inputs, seeds)
    minutes = range(1, paths.KNOTS_MIN[sampled.motion.shape[1] - 1] + 1)
    points = jnp.stack([_compute_points(states, sampled, minute) for minute in minutes], axis=1)
    return points, sampled.end_min[:, None] >= jnp.array(minutes)[None, :, None]


class NetworkPredictor:
    """The `Predictor` of the network with `params`, for one recording.

    Random numbers depend only on the flight and the minute. `use_precedents=False` removes those
    edges, for ablation. `use_conflicts=False` hides the aircraft from each other, which predicts
    what would happen if nobody resolved their conflicts.
    """

    def __init__(
        self, params: Any, *, use_precedents: bool = True, use_conflicts: bool = True
    ) -> None:
        self._module, variables = network.split_weights(params)
        self._variables, self._use_conflicts = jax.device_put(variables), use_conflicts
        self._finder = neighborhoods.NeighborhoodFinder(
            use_precedents=use_precedents, use_conflicts=use_conflicts
        )

    def _sample_paths(
        self, history: History, rows: np.ndarray, knots_min: np.ndarray
    ) -> paths.Paths:
        parts = []
        for batch, inputs in self._finder.iter_batches(history, rows, knots_min):
            seeds = np.column_stack([history.get_flights(batch), history.get_minutes(batch)])
            parts.append(
                _sample_batch_jit(self._module, self._variables, inputs, seeds.astype(np.uint32))
            )
        return paths.Paths._make(np.concatenate(field, -2) for field in zip(*parts, strict=True))

    def __call__(self, history: History, rows: np.ndarray, horizons_min: np.ndarray) -> tuple:
        knots_min = paths.get_knots_min(horizons_min.max())
        traffic = separation.Traffic(np.unique(rows), [])
        if self._use_conflicts:
            traffic = separation.find_traffic(history, rows, knots_min)
        sampled = self._sample_paths(history, traffic.rows, knots_min)
        separation.separate_paths(history, traffic, sampled)
        index = np.searchsorted(traffic.rows, rows)
        points = np.empty((len(rows), len(horizons_min), SAMPLE_COUNT, 8), np.float32)
        for start in range(0, len(rows), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            part = paths.Paths._make(field.take(index[chunk], axis=-2) for field in sampled)
            for h, minute in enumerate(horizons_min.tolist()):
                points[chunk, h] = _compute_points(history.states[rows[chunk]], part, minute)
        return points, sampled.end_min[index, None] >= horizons_min[:, None]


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
