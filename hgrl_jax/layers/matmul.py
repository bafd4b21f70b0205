"""A full-precision matrix product with a fast gradient on CPU.

XLA's fast CPU kernels do not accept a transposed left operand, and the gradient of
every product has one. Copying that operand first is cheaper than the slow kernel.
"""

import jax
import jax.numpy as jnp

# By default a GPU rounds the operands to 10 bits and a TPU to 7. That error exceeds the
# tie tolerance in pooling, so predictions would differ from those on CPU.
PRECISION = "highest"


def _multiply_matrices(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.matmul(left, right, precision=PRECISION)


@jax.custom_vjp
def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """Returns `left @ right` for equal leading axes. Supports only reverse-mode autodiff."""
    return _multiply_matrices(left, right)


def _materialize_transpose(operand: jax.Array) -> jax.Array:
    return jax.lax.optimization_barrier(operand.mT)


def _backward(operands: tuple, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    left, right = operands
    if cotangent.shape[-1] < left.shape[-1] // 4:
        right_gradient = _multiply_matrices(_materialize_transpose(cotangent), left).mT
    else:
        right_gradient = _multiply_matrices(_materialize_transpose(left), cotangent)
    return _multiply_matrices(cotangent, right.mT), right_gradient


matmul.defvjp(lambda left, right: (_multiply_matrices(left, right), (left, right)), _backward)
