"""The node information score, top-k pooling and the readout of the HGRL paper."""

import fractions
import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp

from hgrl_jax.layers import matmul

# Scores closer than this fraction of the graph's largest node norm are tied.
TIE_TOLERANCE = 1e-5
# Up to this many slots, comparing all pairs is faster than a sort.
_MAX_PAIRWISE_SLOTS = 64


def compute_pool_size(count: Any, ratio: float) -> Any:
    """Returns `ceil(ratio * count)` exactly; float32 gives 16 for ratio=0.6, count=25."""
    fraction = fractions.Fraction(ratio).limit_denominator(1000)
    return (count * fraction.numerator + fraction.denominator - 1) // fraction.denominator


def information_score(hidden: jax.Array, adjacency: jax.Array) -> jax.Array:
    """Returns `[..., N]` `|(I - D^-1 A) H|_1` (Eq. 6), which carries no gradient.

    An isolated node has no neighbour term. The rows of a learned structure sum to 1,
    so for one of those this is Eq. 11.

    Args:
        hidden: `[..., N, D]` node representations.
        adjacency: `[..., N, N]` flags or weights, 0 at padding.
    """
    hidden = jax.lax.stop_gradient(hidden)
    weights = jax.lax.stop_gradient(adjacency.astype(hidden.dtype))
    degree = jnp.sum(weights, axis=-1, keepdims=True)
    weights = weights / jnp.where(degree > 0, degree, 1.0)
    neighbors = matmul.matmul(weights, hidden)
    return jnp.sum(jnp.abs(hidden - neighbors), axis=-1)


def rank_nodes(
    scores: jax.Array,
    mask: jax.Array,
    tolerance: jax.Array | float = 0.0,
    priority: jax.Array | None = None,
) -> jax.Array:
    """Returns `[..., N]` zero-based ranks, highest score first and padding last.

    Args:
        scores: `[..., N]`; higher is better.
        mask: `[..., N]`, true for real nodes.
        tolerance: `[...]` or a scalar; scores within it are tied.
        priority: `[..., N]`; breaks ties, highest first, before the row index does.
    """
    chex.assert_equal_shape([scores, mask])
    slots = mask.shape[-1]
    margin = jnp.broadcast_to(tolerance, mask.shape[:-1])[..., None]
    scores = jnp.where(mask, scores, -jnp.inf)
    # Being within a tolerance is not transitive. Ordering by the count of scores that are
    # higher by more than the tolerance is, so every node gets a unique rank.
    higher_count = _count_true(scores[..., None, :] > (scores + margin)[..., None])
    keys = [higher_count] if priority is None else [higher_count, jnp.where(mask, -priority, 0.0)]
    if slots > _MAX_PAIRWISE_SLOTS:
        return invert_permutation(jnp.lexsort(keys[::-1]))
    precedes = jnp.broadcast_to(jnp.tri(slots, k=-1, dtype=bool), (*mask.shape, slots))
    for key in reversed(keys):
        other, current = key[..., None, :], key[..., None]
        precedes = (other < current) | ((other == current) & precedes)
    return _count_true(precedes).astype(int)


def _count_true(flags: jax.Array) -> jax.Array:
    # XLA's fast CPU reductions accept only floats.
    return jnp.sum(jnp.where(flags, 1.0, 0.0), axis=-1)


def invert_permutation(permutation: jax.Array) -> jax.Array:
    """Returns the inverse of each `[..., N]` `permutation`, such as the order of ranks."""
    index = jax.lax.broadcasted_iota(permutation.dtype, permutation.shape, permutation.ndim - 1)
    return jnp.put_along_axis(index, permutation, index, axis=-1, inplace=False)


def _gather_nodes(
    values: jax.Array, index: jax.Array, mask: jax.Array, is_square: bool
) -> jax.Array:
    values = jnp.take_along_axis(values, index[..., None], axis=-2, mode="clip")
    if not is_square:
        return jnp.where(mask[..., None], values, 0)
    values = jnp.take_along_axis(values, index[..., None, :], axis=-1, mode="clip")
    return jnp.where(mask[..., None] & mask[..., None, :], values, 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _select_rows(is_square: bool, values: jax.Array, forward: tuple, inverse: tuple) -> jax.Array:
    """Gathers the rows of `values`, and its columns if `is_square`, by `forward` (index, mask).

    The indices are distinct, so the gradient is a gather by `inverse`, not a slower scatter.
    """
    return _gather_nodes(values, forward[0], forward[1], is_square)


_select_rows.defvjp(
    lambda is_square, values, forward, inverse: (
        _gather_nodes(values, forward[0], forward[1], is_square),
        inverse,
    ),
    lambda is_square, inverse, cotangent: (
        _gather_nodes(cotangent, inverse[0], inverse[1], is_square),
        None,
        None,
    ),
)


def rank_by_information(
    hidden: jax.Array, adjacency: jax.Array, mask: jax.Array, *, ranked: bool
) -> tuple[jax.Array, jax.Array]:
    """Returns `[..., N]` information scores and ranks. See `top_k_pool` for the parameters."""
    norm = jnp.sum(jnp.abs(jax.lax.stop_gradient(hidden)), axis=-1)
    tolerance = TIE_TOLERANCE * jnp.max(norm, axis=-1, where=mask, initial=0.0)
    scores = information_score(hidden, adjacency)
    return scores, rank_nodes(scores, mask, tolerance, None if ranked else norm)


def select_nodes(
    hidden: jax.Array, adjacency: jax.Array, mask: jax.Array, rank: jax.Array, ratio: float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns `hidden`, `adjacency` and `mask` of the top `ratio` of the nodes by `rank`."""
    order = invert_permutation(rank)[..., : compute_pool_size(mask.shape[-1], ratio)]
    count = compute_pool_size(jnp.sum(mask, axis=-1, keepdims=True), ratio)
    pooled_mask = jax.lax.broadcasted_iota(int, order.shape, order.ndim - 1) < count
    # Without the barrier, XLA recomputes the masks for each element that they apply to.
    pooled_mask, is_kept = jax.lax.optimization_barrier((pooled_mask, rank < count))
    indices = (order, pooled_mask), (rank, is_kept)
    weights = _select_rows(True, adjacency.astype(hidden.dtype), *indices)
    return _select_rows(False, hidden, *indices), weights, pooled_mask


def top_k_pool(
    hidden: jax.Array,
    adjacency: jax.Array,
    mask: jax.Array,
    *,
    ratio: float,
    ranked: bool = False,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Selects the `ceil(ratio * n)` nodes of highest information score (Eq. 6, 7).

    Scores tie in most real graphs: the two aircraft of an isolated pair both score 0. Ties
    are broken by the L1 norm of `hidden`, so the result is invariant to row order.

    Args:
        hidden: `[..., N, D]` node representations, finite at padding.
        adjacency: `[..., N, N]` flags or weights, 0 at padding.
        mask: `[..., N]`, true for real nodes.
        ratio: the fraction of the nodes to retain.
        ranked: whether the rows come from an earlier pool; its order then breaks ties.

    Returns:
        The representations, adjacency and mask of the selected nodes, in rank order, in
        `ceil(ratio * N)` slots. Padding is 0.
    """
    _, rank = rank_by_information(hidden, adjacency, mask, ranked=ranked)
    return select_nodes(hidden, adjacency, mask, rank, ratio)


def compute_readout(hidden: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns `[..., 2 D]` the ReLU of the mean and maximum of `hidden` (Eq. 12).

    Only nodes in `mask` are included. An empty graph gives zeros.
    """
    masked = jnp.where(mask[..., None], hidden, 0.0)
    count = jnp.maximum(jnp.sum(mask, axis=-1, keepdims=True), 1)
    summary = [jnp.sum(masked, axis=-2) / count, jnp.max(masked, axis=-2)]
    return jax.nn.relu(jnp.concatenate(summary, axis=-1))
