"""Transposes arrays in memory, which XLA's CPU backend otherwise leaves to strided reads."""

import jax
from jax.experimental import layout


def transpose_array(values: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """Returns `values.transpose(axes)`, stored in row-major order.

    A transpose on its own is tiled and vectorised, so the barrier keeps the computation of
    `values` out of it. The constraint stops XLA from retaining the order of `values`.
    """
    transposed = jax.lax.optimization_barrier(values).transpose(axes)
    return layout.with_layout_constraint(transposed, layout.Layout(tuple(range(values.ndim))))
