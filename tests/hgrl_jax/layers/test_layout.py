import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hgrl_jax.layers import layout

VALUES = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def move_last_axis_first(values):
    return layout.transpose_array(values, (2, 0, 1))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_transpose_equals_numpys_alone_and_under_vmap(transform):
    np.testing.assert_array_equal(
        transform(move_last_axis_first)(VALUES), VALUES.transpose(2, 0, 1)
    )
    batch = np.stack([VALUES, -VALUES], axis=1)
    actual = transform(jax.vmap(move_last_axis_first, in_axes=1))(batch)
    np.testing.assert_array_equal(actual, batch.transpose(1, 3, 0, 2))


def test_gradient_is_the_inverse_transpose():
    weights = VALUES.reshape(4, 2, 3)
    gradient = jax.grad(lambda values: jnp.sum(weights * move_last_axis_first(values)))(VALUES)
    np.testing.assert_array_equal(gradient, weights.transpose(1, 2, 0))
