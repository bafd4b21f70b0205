"""The predictive distribution of an aircraft's motion: a mixture of Laplace distributions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from hgrl_jax import units
from hgrl_jax.forecasting import features

# The Laplace scale of the altitude of an aircraft that holds its level.
HOLD_SCALE_FT = 60.0
# A manoeuvre changes the altitude (ft), track (degrees) or speed (kt) by more than this.
MANEUVER_LIMITS = (500.0, 5.0, 10.0)
_MEDIAN_ITERATION_COUNT = 6


class Mixture(NamedTuple):
    """A distribution over motions (see `features`), with `C` components on the last axis.

    Attributes:
        tracked_logit: `[...]` the log odds that the flight is still in the recording.
        log_weights: `[..., C]` normalised.
        means: `[5, ..., C]` the components' motions.
        scales: `[5, ..., C]` their Laplace scales. The first two are along and across
            the component's mean track.
        hold_logits: `[..., C]` the log odds that the altitude is unchanged instead.
        change_logits: `[3, ..., C]` the log odds of exceeding `density.CHANGE_LIMITS`.
    """

    tracked_logit: jax.Array
    log_weights: jax.Array
    means: jax.Array
    scales: jax.Array
    hold_logits: jax.Array
    change_logits: jax.Array


def _compute_bernoulli_log_probability(logits: jax.Array, outcome: jax.Array) -> jax.Array:
    return jax.nn.log_sigmoid(jnp.where(outcome, logits, -logits))


def _compute_log_densities(mixture: Mixture, motion: jax.Array) -> list[jax.Array]:
    """Returns `[..., C]` log densities of `motion`: of its position, and of its velocity."""
    observed = jnp.moveaxis(motion, -1, 0)[..., None]
    along, cross, altitude, track, speed = observed - mixture.means
    track_rad = jnp.radians(jax.lax.stop_gradient(mixture.means[3]))
    cosine, sine = jnp.cos(track_rad), jnp.sin(track_rad)
    position = along * cosine + cross * sine, cross * cosine - along * sine, altitude
    residuals = jnp.stack([*position, features.wrap_degrees(track), speed])
    log_densities = -jnp.abs(residuals) / mixture.scales - jnp.log(2 * mixture.scales)
    log_hold = -jnp.abs(observed[2]) / HOLD_SCALE_FT - jnp.log(2 * HOLD_SCALE_FT)
    log_altitude = jnp.logaddexp(log_densities[2], mixture.hold_logits + log_hold)
    log_altitude -= jax.nn.softplus(mixture.hold_logits)
    return [log_densities[0] + log_densities[1] + log_altitude, log_densities[3:].sum(0)]


def compute_log_likelihood(mixture: Mixture, motion: jax.Array) -> jax.Array:
    """Returns `[...]` the log density, per NM^2 and ft, of the position of `[..., 5]` `motion`."""
    log_position, _ = _compute_log_densities(mixture, motion)
    return jax.nn.logsumexp(mixture.log_weights + log_position, axis=-1)


def compute_loss(
    mixture: Mixture, motion: jax.Array, changes: jax.Array, is_tracked: jax.Array
) -> jax.Array:
    """Returns `[...]` the negative log-likelihood, plus a second term for `changes` alone.

    The second term is the marginal cross-entropy of the change conditions, which make up
    much of the dynamic density but little of the joint likelihood.

    Args:
        mixture: the prediction.
        motion: `[..., 5]` the observed motion; any finite value unless `is_tracked`.
        changes: `[..., 3]` bool: the observed change conditions.
        is_tracked: `[...]` whether the flight is in the recording at the horizon.
    """
    changes = jnp.moveaxis(changes, -1, 0)[..., None]
    log_changes = _compute_bernoulli_log_probability(mixture.change_logits, changes)
    log_motion = jnp.add(*_compute_log_densities(mixture, motion))
    joint = jax.nn.logsumexp(mixture.log_weights + log_motion + log_changes.sum(0), axis=-1)
    marginals = jax.nn.logsumexp(mixture.log_weights[None] + log_changes, axis=-1).sum(0)
    log_tracked = _compute_bernoulli_log_probability(mixture.tracked_logit, is_tracked)
    return -log_tracked - jnp.where(is_tracked, joint + 2 * marginals, 0.0)


def compute_median(mixture: Mixture) -> jax.Array:
    """Returns `[..., 3]` the approximate geometric median of the position: NM, NM and ft.

    It minimises the expected 3-D error. Weiszfeld's iteration runs on the components' means,
    with each distance softened by the component's scales.
    """
    climb_nm = mixture.means[2] * jax.nn.sigmoid(-mixture.hold_logits) / units.FT_PER_NM
    means = [mixture.means[0], mixture.means[1], climb_nm]
    softening = jax.lax.stop_gradient(mixture.scales[0] ** 2 + mixture.scales[1] ** 2)
    weights = shares = jnp.exp(mixture.log_weights)
    for _ in range(_MEDIAN_ITERATION_COUNT):
        median = [jnp.sum(shares * mean, axis=-1, keepdims=True) for mean in means]
        squared = sum((mean - m) ** 2 for mean, m in zip(means, median, strict=True))
        shares = weights * jax.lax.rsqrt(squared + softening)
        shares /= shares.sum(axis=-1, keepdims=True)
    along_nm, cross_nm, up_nm = (jnp.sum(shares * mean, axis=-1) for mean in means)
    return jnp.stack([along_nm, cross_nm, up_nm * units.FT_PER_NM], axis=-1)


def compute_distance_nm(first: jax.Array, second: jax.Array) -> jax.Array:
    """Returns `[...]` the 3-D distance between the positions of motions `first` and `second`."""
    along, cross, up = (first[..., i] - second[..., i] for i in range(3))
    return jnp.sqrt(along**2 + cross**2 + (up / units.FT_PER_NM) ** 2 + 1e-8)


def flag_maneuvers(motion: jax.Array) -> jax.Array:
    """Returns `[6, ...]` whether `motion` climbs, turns right, accelerates, or the opposites."""
    pairs = list(enumerate(MANEUVER_LIMITS, 2))
    return jnp.stack([sign * motion[..., i] > limit for sign in (1, -1) for i, limit in pairs])


def compute_maneuver_probabilities(mixture: Mixture) -> jax.Array:
    """Returns `[6, ...]` the probabilities of `flag_maneuvers` under `mixture`."""
    weights, probabilities = jnp.exp(mixture.log_weights), []
    means = mixture.means[2], features.wrap_degrees(mixture.means[3]), mixture.means[4]
    shares = weights * jax.nn.sigmoid(-mixture.hold_logits), weights, weights
    for sign in (1, -1):
        for i, limit in enumerate(MANEUVER_LIMITS):
            excess = (sign * means[i] - limit) / mixture.scales[2 + i]
            tail = 0.5 * jnp.exp(-jnp.abs(excess))
            probabilities.append(jnp.sum(shares[i] * jnp.where(excess > 0, 1 - tail, tail), -1))
    return jnp.stack(probabilities)


def compute_maneuver_loss(mixture: Mixture, motion: jax.Array) -> jax.Array:
    """Returns `[...]` the log loss of the six manoeuvres of `motion` under `mixture`, summed."""
    probabilities = compute_maneuver_probabilities(mixture)
    likelihoods = jnp.where(flag_maneuvers(motion), probabilities, 1 - probabilities)
    return -jnp.log(1e-4 + likelihoods).sum(axis=0)


def _draw_stratified(key: jax.Array, dimension_count: int, sample_count: int) -> jax.Array:
    """Returns `[dimension_count, sample_count]` uniform values, one in each stratum of a row.

    `sample_count` is a power of two, so that any odd stride permutes the strata.
    """
    bits = jax.random.bits(key, (dimension_count, 1))
    strata = ((bits | 1) * jnp.arange(sample_count, dtype=bits.dtype)[None] + (bits >> 10)) % (
        sample_count
    )
    return (strata + ((bits >> 20) + 0.5) / 2**12) / sample_count


def sample_mixture(
    mixture: Mixture, key: jax.Array, sample_count: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns `[S, 5]` motions and `[S, 3]` change conditions, given that the flight is tracked.

    The third result is `[S]` uniform values: a sample is tracked if its value is below the
    probability of that.

    Args:
        mixture: the distribution of one aircraft at one horizon.
        key: a random key.
        sample_count: `S`, a power of two up to 1,024.
    """
    uniform = _draw_stratified(key, 11, sample_count)
    cumulative = jnp.cumsum(jnp.exp(mixture.log_weights))
    component = jnp.sum(uniform[0, :, None] > cumulative[None, :-1], axis=-1)
    centred = uniform[1:6] - 0.5
    noise = -jnp.sign(centred) * jnp.log(1 - 2 * jnp.abs(centred))
    track_rad = jnp.radians(mixture.means[3])
    logits = jnp.concatenate([mixture.hold_logits[None], mixture.change_logits])
    direction = jax.lax.optimization_barrier(jnp.stack([jnp.cos(track_rad), jnp.sin(track_rad)]))
    table = jnp.concatenate([mixture.means, mixture.scales, direction, jax.nn.sigmoid(logits)])
    # A gather of single elements keeps the samples on the last axis, which XLA vectorises.
    table, component = jax.lax.optimization_barrier((table, component))
    index = jnp.broadcast_to(component[None], (len(table), sample_count))
    selected = jnp.take_along_axis(table, index, axis=1, mode="clip")
    selected, noise, uniform = jax.lax.optimization_barrier((selected, noise, uniform))
    means, scales, (cosine, sine), probabilities = jnp.split(selected, [5, 10, 12])
    along, cross, altitude, track, speed = noise * scales
    offsets = along * cosine - cross * sine, along * sine + cross * cosine, altitude, track, speed
    motion = means + jnp.stack(offsets)
    # A held altitude has no noise: sector limits lie within a few feet of flight levels.
    is_held = uniform[6] < probabilities[0]
    motion = motion.at[2].set(jnp.where(is_held, 0.0, motion[2]))
    changes = uniform[7:10] < probabilities[1:]
    return motion.T, changes.T, uniform[10]
