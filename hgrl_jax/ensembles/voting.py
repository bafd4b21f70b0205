"""Combines the members' predictions into the ensemble's."""

import jax
import jax.numpy as jnp


def select_majority(votes: jax.Array, vote_weights: jax.Array, num_levels: int) -> jax.Array:
    """Returns `[S]`: the level with the largest weighted vote count.

    A tie goes to the tied level nearest the median vote, and then to the higher one.

    Args:
        votes: `[M, S]` levels, from 1.
        vote_weights: `[M]` the weight of each member.
        num_levels: `C`.
    """
    levels = jnp.arange(1, num_levels + 1)[:, None]
    counts = jnp.sum((votes[:, None] == levels[None]) * vote_weights[:, None, None], axis=0)
    cumulative, half = jnp.cumsum(counts, axis=0), vote_weights.sum() / 2
    median = 1 + (jnp.sum(cumulative < half, axis=0) + jnp.sum(cumulative <= half, axis=0)) / 2
    distance = jnp.abs(levels - median[None] - 0.1)
    is_tied = counts == counts.max(0, keepdims=True)
    return 1 + jnp.argmin(jnp.where(is_tied, distance, jnp.inf), axis=0)


def combine_probabilities(
    probabilities: jax.Array, vote_weights: jax.Array, majority: jax.Array
) -> jax.Array:
    """Returns `[C, S]` weighted mean probabilities, with the maximum swapped to `majority`.

    Args:
        probabilities: `[M, C, S]` from the members.
        vote_weights: `[M]` the weight of each member.
        majority: `[S]` from `select_majority`.
    """
    mean = jnp.sum(probabilities * vote_weights[:, None, None], axis=0) / vote_weights.sum()
    levels = jnp.arange(len(mean))[:, None]
    is_majority, is_max = levels == majority[None] - 1, levels == mean.argmax(0)[None]
    swapped = jnp.where(is_max, jnp.sum(mean * is_majority, axis=0, keepdims=True), mean)
    # The small offset breaks exact ties.
    swapped = jnp.where(is_majority, mean.max(0, keepdims=True) + 1e-4, swapped)
    return swapped / swapped.sum(0, keepdims=True)
