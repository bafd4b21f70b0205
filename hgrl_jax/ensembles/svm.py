"""Gaussian-kernel support vector machines, and their decision DAG.

Points are `[K, N]`, a row for each factor, already divided by the bandwidth. The `P`
machines of `C` levels are in the order (1, 2), (1, 3), ... (2, 3), ...; a positive
decision value favours the lower level.
"""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

# LIBSVM's default bound on the violation of the optimality conditions.
TOLERANCE = 1e-3
MAX_ITERATIONS = 1_000_000
# The decision value of a machine that was trained on only one of its levels.
_ONE_CLASS_VALUE = 10.0


class Solution(NamedTuple):
    """The decision value at `x` is `bias + sum(coefficients * compute_kernel(x, points))`."""

    coefficients: jax.Array
    bias: jax.Array
    converged: jax.Array


def compute_kernel(first: jax.Array, second: jax.Array) -> jax.Array:
    """Returns `exp(-|first - second|^2 / 2)`, with the factors on the first axis."""
    # Unrolled, the sum and the exponential are one vectorised loop.
    return jnp.exp(-0.5 * sum((a - b) ** 2 for a, b in zip(first, second, strict=True)))


def solve_dual(points: jax.Array, sign: jax.Array, cost: ArrayLike) -> Solution:
    """Solves `B` dual problems in parallel, by second-order SMO (Fan, Chen and Lin, 2005).

    Kernel rows are computed as needed, so memory grows only with `N`.

    Args:
        points: `[K, B, N]`.
        sign: `[B, N]` the class, 1 or -1; 0 for padding.
        cost: `C`.
    """
    chex.assert_rank([points, sign], [3, 2])
    low, high = jnp.minimum(sign, 0) * cost, jnp.maximum(sign, 0) * cost
    indices = jnp.arange(sign.shape[1])[None]

    def take_at(values: jax.Array, index: jax.Array) -> jax.Array:
        return jnp.take_along_axis(values, index, -1, mode="promise_in_bounds")

    def compute_row(index: jax.Array) -> jax.Array:
        return compute_kernel(points, take_at(points, index[None]))

    def find_extremes(beta: jax.Array, slope: jax.Array) -> tuple[jax.Array, ...]:
        top, i = _find_max(jnp.where(beta < high, slope, -jnp.inf))
        bottom = jnp.where(beta > low, slope, jnp.inf).min(-1, keepdims=True)
        return i, top, bottom

    def run_iteration(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        iteration, beta, slope, i, top, bottom = carry
        row_i = compute_row(i)
        curvature = jnp.maximum(2 - 2 * row_i, 1e-12)
        gain = jnp.maximum(top - slope, 0) ** 2 / curvature
        _, j = _find_max(jnp.where(beta > low, gain, -1.0))
        max_step_i, max_step_j = (
            take_at(high, i) - take_at(beta, i),
            take_at(beta, j) - take_at(low, j),
        )
        newton_step = (top - take_at(slope, j)) / jnp.maximum(2 - 2 * take_at(row_i, j), 1e-12)
        step_size = jnp.minimum(newton_step, jnp.minimum(max_step_i, max_step_j))
        step_size = jnp.where(top - bottom > TOLERANCE, step_size, 0.0)
        # A step that is clipped at a bound must equal the bound exactly.
        new_i = jnp.where(step_size == max_step_i, take_at(high, i), take_at(beta, i) + step_size)
        new_j = jnp.where(step_size == max_step_j, take_at(low, j), take_at(beta, j) - step_size)
        beta = jnp.where(indices == i, new_i, jnp.where(indices == j, new_j, beta))
        slope = slope - step_size * (row_i - compute_row(j))
        return iteration + 1, beta, slope, *find_extremes(beta, slope)

    def should_continue(carry: tuple[jax.Array, ...]) -> jax.Array:
        iteration, *_, top, bottom = carry
        return (iteration < MAX_ITERATIONS) & jnp.any(top - bottom > TOLERANCE)

    beta = jnp.zeros_like(sign)
    start = (jnp.array(0), beta, sign, *find_extremes(beta, sign))
    _, beta, slope, _, top, bottom = jax.lax.while_loop(should_continue, run_iteration, start)
    top, bottom = top[:, 0], bottom[:, 0]
    is_free = (low < beta) & (beta < high)
    middle = (
        jnp.maximum(top, -2 * _ONE_CLASS_VALUE) + jnp.minimum(bottom, 2 * _ONE_CLASS_VALUE)
    ) / 2
    has_both_bounds = jnp.isfinite(top - bottom)
    bias = jnp.where(has_both_bounds, (top + bottom) / 2, middle)
    bias = jnp.where(is_free.any(-1), slope.mean(-1, where=is_free), bias)
    return Solution(beta, bias, top - bottom <= TOLERANCE)


def fit(
    points: jax.Array, level: jax.Array, *, cost: ArrayLike, num_levels: int, capacity: int
) -> Solution:
    """Fits every pair of levels for `M` members; coefficients are `[M, P, N]`.

    Args:
        points: `[M, K, N]` the samples, restricted to each member's factors.
        level: `[N]` from 1; 0 for a row to ignore.
        cost: `C`.
        num_levels: the number of levels.
        capacity: at least the sample count of any two levels together.
    """
    members, width, count = points.shape
    lower, upper = (1 + side[:, None] for side in np.triu_indices(num_levels, 1))
    sign = 1.0 * (level[None] == lower) - (level[None] == upper)
    rows = jnp.argsort(sign == 0, axis=-1)[:, :capacity]
    sign = jnp.take_along_axis(sign, rows, -1)
    pair_points = points.swapaxes(0, 1)[:, :, rows].reshape(width, -1, rows.shape[1])
    beta, bias, converged = solve_dual(pair_points, jnp.tile(sign, (members, 1)), cost)
    machines = jnp.arange(len(rows))[:, None]
    coefficients = jnp.zeros((members, len(rows), count))
    coefficients = coefficients.at[:, machines, rows].set(beta.reshape(-1, *rows.shape))
    return Solution(coefficients, bias.reshape(members, -1), converged.all())


def compute_decision_values(
    points: jax.Array, coefficients: jax.Array, bias: jax.Array, queries: jax.Array
) -> jax.Array:
    """Returns one member's `[P, S]` decision values at `[K, S]` queries."""
    # The exponent of `compute_kernel` as one matrix product, which is eight times faster.
    point_term, query_term = (-0.5 * jnp.sum(x**2, 0, keepdims=True) for x in (points, queries))
    left = jnp.concatenate([points, point_term, jnp.ones_like(point_term)])
    right = jnp.concatenate([queries, jnp.ones_like(query_term), query_term])
    similarity = jnp.exp(jnp.dot(left.T, right, precision="highest"))
    return jnp.dot(coefficients, similarity, precision="highest") + bias[:, None]


def predict_levels(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns `[S]` levels and `[C, S]` probabilities from `[P, S]` decision `values`.

    The DAG tests the lowest remaining level against the highest, and eliminates one. A
    level's probability is proportional to the product of `sigmoid(2 value)` over its
    machines; it is not calibrated.
    """
    num_levels = math.isqrt(2 * len(values)) + 1
    lower, upper = np.triu_indices(num_levels, 1)
    low = jnp.zeros(values.shape[1], int)
    for span in range(num_levels - 1, 0, -1):
        tested = np.flatnonzero(upper - lower == span)
        low += jnp.select([low == lower[p] for p in tested], [*values[tested]]) <= 0
    log_lower, log_upper = jax.nn.log_sigmoid(2 * values), jax.nn.log_sigmoid(-2 * values)
    score = [log_lower[lower == c].sum(0) + log_upper[upper == c].sum(0) for c in range(num_levels)]
    return 1 + low, jax.nn.softmax(jnp.stack(score), axis=0)


def _find_max(scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns each row's largest score and its index, both `[B, 1]`.

    On a CPU two plain reductions are vectorised, and `argmax` is not.
    """
    top = scores.max(-1, keepdims=True)
    indices = jnp.arange(scores.shape[-1], dtype=scores.dtype)[None]
    return top, jnp.where(scores == top, indices, 0).max(-1, keepdims=True).astype(int)
