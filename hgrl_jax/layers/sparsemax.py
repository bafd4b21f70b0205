"""Sparsemax (Martins and Astudillo, 2016), as in Eq. 9 of the HGRL paper."""

import jax
import jax.numpy as jnp

# Up to this length, one fused kernel over all pairs of entries is faster than a sort.
_MAX_PAIRWISE_LENGTH = 64
# Up to this length, a CPU is several times faster with both sums in one fused loop.
_MAX_FUSED_LENGTH = 32


def _sum_rows(first: jax.Array, second: jax.Array) -> tuple[jax.Array, jax.Array]:
    if len(first) > _MAX_FUSED_LENGTH:
        return first.sum(axis=0), second.sum(axis=0)
    zero = jnp.zeros((), first.dtype)
    return jax.lax.reduce(
        (first, second), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,)
    )


def iterate_threshold(scores: jax.Array) -> jax.Array:
    """Returns `[..., 1]` the threshold of `scores`, whose maximum is 0, by Michelot's iteration.

    Each pass shrinks the support, and a few reach the exact solution.
    """

    # A CPU vectorises over the last axis, so short rows become columns.
    columns = jax.lax.optimization_barrier(jax.lax.collapse(scores[None], 0, -1).T)

    def update_threshold(carry: tuple[jax.Array, jax.Array]) -> tuple:
        threshold, _ = carry
        support = columns > threshold[None]
        total, size = _sum_rows(jnp.where(support, columns, 0), support.astype(scores.dtype))
        updated = jnp.maximum((total - 1) / jnp.maximum(size, 1), threshold)
        return updated, jnp.any(updated > threshold)

    initial = jnp.full_like(columns[0], -1.0), jnp.array(True)
    threshold = jax.lax.while_loop(lambda carry: carry[1], update_threshold, initial)[0]
    return threshold.reshape(*scores.shape[:-1], 1)


def compute_threshold(scores: jax.Array) -> jax.Array:
    """Returns `iterate_threshold(scores)` without a data-dependent loop, for accelerators.

    It is the maximum over `k` of `(sum of the k largest scores - 1) / k`.
    """
    if scores.shape[-1] <= _MAX_PAIRWISE_LENGTH:
        is_included = scores[..., None, :] >= scores[..., None]
        totals = jnp.sum(jnp.where(is_included, scores[..., None, :], 0.0), axis=-1)
        sizes = jnp.sum(is_included, axis=-1, dtype=scores.dtype)
    else:
        totals = jnp.cumsum(jnp.sort(scores, descending=True, stable=False), axis=-1)
        sizes = 1 + jax.lax.broadcasted_iota(scores.dtype, scores.shape, scores.ndim - 1)
    return jnp.max((totals - 1) / sizes, axis=-1, keepdims=True, initial=-1.0)


@jax.custom_jvp
def _project_to_simplex(scores: jax.Array, mask: jax.Array) -> jax.Array:
    maximum = jnp.max(scores, axis=-1, keepdims=True, where=mask, initial=-jnp.inf)
    # An entry more than 1 below the maximum cannot be in the support.
    shifted = jnp.where(mask, jnp.maximum(scores - maximum, -2.0), -2.0)
    threshold = jax.lax.platform_dependent(
        shifted, cpu=iterate_threshold, default=compute_threshold
    )
    return jnp.maximum(shifted - threshold, 0.0)


@_project_to_simplex.defjvp
def _project_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    weights = _project_to_simplex(*primals)
    support = weights > 0
    tangent = jnp.where(support, tangents[0], 0.0)
    size = jnp.sum(support, axis=-1, keepdims=True, dtype=weights.dtype)
    mean = jnp.sum(tangent, axis=-1, keepdims=True) / jnp.maximum(size, 1)
    return weights, jnp.where(support, tangent - mean, 0.0)


@jax.jit
def sparsemax(scores: jax.Array, mask: jax.Array | None = None) -> jax.Array:
    """Projects `scores` onto the probability simplex along the last axis.

    Args:
        scores: `[..., N]` logits.
        mask: true for real entries; broadcasts to `scores`. Masked entries are 0 in
            the result, even if the entire row is masked.
    """
    scores = scores.astype(jnp.result_type(scores, float))
    full_mask = jnp.broadcast_to(True if mask is None else mask, scores.shape)
    return _project_to_simplex(scores, full_mask.astype(bool))
