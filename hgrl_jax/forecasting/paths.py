"""Joins the network's distributions at a few horizons, the *knots*, into whole paths.

The samples at a knot are those of its mixture. They are only reordered, so that each continues
a path that can reach it. Between knots, a path is a cubic curve.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hgrl_jax.forecasting import mixture
from hgrl_jax.layers import layout

SAMPLE_COUNT = 32
KNOTS_MIN = (2, 5, 10, 15, 20, 30)
# When paths are compared, this difference in altitude counts as 1 NM.
MISMATCH_FT_PER_NM = 500.0
# In each round, sample `s` may swap with sample `s XOR` this value.
_SWAP_MASKS = (16, 8, 4, 2, 1, 31, 21, 10, 13, 22, 7, 28)


class Paths(NamedTuple):
    """`S` paths of each of `N` aircraft through the first `H` of `KNOTS_MIN`.

    Attributes:
        motion: `[5, H, N, S]` relative to the present state; see `features`.
        changes: `[3, H, N, S]` bool: the change conditions of dynamic density.
        end_min: `[N, S]` the time until which the flight is tracked, at most the last knot.
    """

    motion: Any
    changes: Any
    end_min: Any


def get_knots_min(horizon_min: int) -> np.ndarray:
    """Returns the knots of paths that reach `horizon_min`."""
    return np.array(KNOTS_MIN[: np.searchsorted(KNOTS_MIN, horizon_min) + 1])


def _compute_velocity(motion: Any, speed_kt: Any) -> list[Any]:
    """Returns the two components, in NM a minute, after `motion` from a speed of `speed_kt`."""
    xp = motion.__array_namespace__()
    speed, track_rad = xp.maximum(speed_kt + motion[4], 0) / 60, motion[3] * (np.pi / 180)
    return [speed * xp.cos(track_rad), speed * xp.sin(track_rad)]


def _match_ranks(first: jax.Array, second: jax.Array) -> jax.Array:
    """Returns `[S, M]` for each of `[S, M]` `first` the index of the same rank in `second`."""
    samples = jnp.arange(SAMPLE_COUNT)[:, None, None]
    is_earlier = samples < samples.swapaxes(0, 1)
    first_rank, second_rank = (
        jnp.sum((x[:, None] < x[None]) | ((x[:, None] == x[None]) & is_earlier), axis=0)
        for x in (first, second)
    )
    return jnp.sum(samples * (second_rank[:, None] == first_rank[None]), axis=0)


def _match_points(first: jax.Array, second: jax.Array) -> jax.Array:
    """Returns `[S, M]` a permutation that brings `[3, S, M]` points `second` close to `first`.

    Points are matched by rank on the axis of the widest spread. Then two swap whenever that
    lowers the sum of squared distances.
    """
    axis = jnp.argmax(first.var(axis=1) + second.var(axis=1), axis=0)[None]
    keys = [jnp.where(axis == 0, x[0], jnp.where(axis == 1, x[1], x[2])) for x in (first, second)]
    index = _match_ranks(*jax.lax.optimization_barrier(keys))[None]
    second = jnp.take_along_axis(second, index, axis=1, mode="clip")

    def swap_points(points: jax.Array, mask: jax.Array) -> tuple[jax.Array, None]:
        partner = jnp.arange(SAMPLE_COUNT) ^ mask
        other_first, other = (x.take(partner, axis=1, mode="clip") for x in (first, points))
        gain: Any = sum((first[i] - other_first[i]) * (other[i] - points[i]) for i in range(3))
        return jnp.where(gain[None] > 0, other, points), None

    points, _ = jax.lax.scan(swap_points, jnp.concatenate([second, index]), jnp.array(_SWAP_MASKS))
    return points[3].astype(int)


def _order_samples(motion: jax.Array, speed_kt: jax.Array) -> jax.Array:
    """Returns `[H, N, S]` the index at each knot of the sample that continues each path."""
    knots_min = np.array(KNOTS_MIN[: motion.shape[1]], np.float32)
    half_min = np.diff(knots_min)[None, :, None, None] / 2
    position = jnp.stack([motion[0], motion[1], motion[2] / MISMATCH_FT_PER_NM])
    velocity = jnp.stack([*_compute_velocity(motion, speed_kt[None, :, None]), 0 * motion[0]])
    # Each end of a segment is extrapolated to its middle.
    ends = (
        position[:, :-1] + half_min * velocity[:, :-1],
        position[:, 1:] - half_min * velocity[:, 1:],
    )
    columns = [end.reshape(3, -1, SAMPLE_COUNT).mT for end in ends]
    matches = _match_points(*jax.lax.optimization_barrier(columns))
    order = [jax.lax.broadcasted_iota(int, motion.shape[2:], 1)]
    for match in matches.T.reshape(-1, *motion.shape[2:]):
        order.append(jnp.take_along_axis(match, order[-1], axis=-1, mode="clip"))
    return jnp.stack(order)


def _compute_end_min(tracked_logit: jax.Array, uniform: jax.Array) -> jax.Array:
    """Inverts, at `[N, S]` `uniform`, the survival function that is linear between the knots."""
    after = jax.lax.cummin(jax.nn.sigmoid(tracked_logit.T))[..., None]
    before = jnp.concatenate([jnp.ones_like(after[:1]), after[:-1]])
    fraction = jnp.clip((before - uniform[None]) / jnp.maximum(before - after, 1e-6), 0, 0.999)
    durations_min = np.diff(KNOTS_MIN[: len(after)], prepend=0)[:, None, None]
    return jnp.sum(durations_min * jnp.where(uniform[None] < after, 1, fraction), axis=0)


def sample_paths(predicted: mixture.Mixture, speed_kt: jax.Array, keys: jax.Array) -> Paths:
    """Returns `SAMPLE_COUNT` paths of each aircraft. No path depends on a later knot.

    Args:
        predicted: `[N, H]` distributions at the first `H` of `KNOTS_MIN`.
        speed_kt: `[N]` the present ground speeds.
        keys: `[N]` random keys.
    """
    predicted = jax.lax.optimization_barrier(predicted)
    axes = mixture.Mixture._make([0, 0, 1, 1, 0, 1])
    sample_knot = functools.partial(mixture.sample_mixture, sample_count=SAMPLE_COUNT)
    sample_knots = jax.vmap(sample_knot, (axes, None))
    motion, changes, uniform = jax.vmap(sample_knots, (axes, 0))(predicted, keys)
    motion, changes = (layout.transpose_array(x, (3, 1, 0, 2)) for x in (motion, changes))
    if motion.shape[1] > 1:
        order = _order_samples(motion, speed_kt)[None]
        motion, changes = (
            jnp.take_along_axis(x, order, -1, mode="clip") for x in (motion, changes)
        )
    return Paths(motion, changes, _compute_end_min(predicted.tracked_logit, uniform[:, 0]))


def interpolate_paths(paths: Paths, speed_kt: Any, minute: int) -> tuple[Any, Any]:
    """Returns the `[5, N, S]` motion and `[3, N, S]` change conditions of `paths` at `minute`.

    Position follows the cubic Hermite curve through two knots and their velocities, and speed and
    track are its derivative. `speed_kt` is the `[N]` present speed; arrays are NumPy or JAX.
    """
    xp, speed_kt = paths.motion.__array_namespace__(), speed_kt[:, None]
    knot = len(get_knots_min(minute)) - 1
    start_min, end_min = (0, *KNOTS_MIN)[knot : knot + 2]
    end = paths.motion[:, knot]
    if minute == end_min:
        return end, paths.changes[:, knot]
    start = paths.motion[:, knot - 1] if knot else xp.zeros_like(end)
    duration_min, u = end_min - start_min, (minute - start_min) / (end_min - start_min)
    position, velocity = [], []
    tangents = zip(*(_compute_velocity(motion, speed_kt) for motion in (start, end)), strict=True)
    for i, (first, last) in enumerate(tangents):
        mean = (end[i] - start[i]) / duration_min
        linear, square = 3 * mean - 2 * first - last, first + last - 2 * mean
        position.append(start[i] + duration_min * u * (first + u * (linear + u * square)))
        velocity.append(first + u * (2 * linear + 3 * u * square))
    motion = [
        *(*position, start[2] + u * (end[2] - start[2])),
        xp.atan2(velocity[1], velocity[0]) * (180 / np.pi),
        60 * xp.sqrt(velocity[0] ** 2 + velocity[1] ** 2) - speed_kt,
    ]
    return xp.stack(motion), paths.changes[:, knot - (knot > 0 and u < 0.5)]
