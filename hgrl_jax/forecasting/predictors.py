"""Samples the future states of the aircraft that are tracked now."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax import density
from hgrl_jax.forecasting import conflict_edges, features, mixture, network, precedents
from hgrl_jax.forecasting import history as histories
from hgrl_jax.forecasting.history import History

SAMPLE_COUNT = 32
_BATCH_SIZE = 256

# Maps a history, `[N]` rows and `[H]` horizons to `[N, H, S, 8]` points (see
# `sampling.Futures`) and `[N, H, S]` whether each is tracked.
type Predictor = Callable[[History, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def compute_reach_nm(speed_kt: Any, horizon_min: Any) -> Any:
    """Returns the largest sampled displacement in `horizon_min`, from a present `speed_kt`."""
    xp = speed_kt.__array_namespace__()
    return 3 + xp.maximum(1.25 * speed_kt, xp.minimum(3 * speed_kt, 550)) * horizon_min / 60


def apply_motion(states: jax.Array, motion: jax.Array, changes: jax.Array) -> jax.Array:
    """Returns `[..., 8]` points for the load engine: the inverse of `features.compute_motion`.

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
        senders = conflict_edges.find_conflicts(history, rows)
        seeds = np.column_stack([history.get_flights(rows), history.get_minutes(rows)])
        results = []
        for start in range(0, len(rows), _BATCH_SIZE):
            batch = np.minimum(start + np.arange(_BATCH_SIZE), len(rows) - 1)
            inputs = precedents.gather_neighborhoods(
                history, rows[batch], found[batch], senders[batch], horizons_min
            )
            results.append(_sample_batch(self._params, inputs, seeds[batch].astype(np.uint32)))
        return tuple(np.concatenate(parts)[: len(rows)] for parts in zip(*results, strict=True))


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
