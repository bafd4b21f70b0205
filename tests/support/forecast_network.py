"""A user-defined forecasting network, which compiles quickly."""

import flax.linen as nn
import jax.numpy as jnp

from hgrl_jax.forecasting import network


class Linear(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        shape = *inputs.horizons_min.shape, inputs.edge_mask.shape[1] + 1, network.OUTPUT_SIZE
        initializer = nn.initializers.normal(0.01)
        outputs = nn.Dense(network.OUTPUT_SIZE, kernel_init=initializer, name="head")(inputs.nodes)
        outputs = jnp.broadcast_to(outputs[:, None, None], shape)
        return network.build_mixture(inputs, outputs, 2 + outputs[..., 0, 0])
