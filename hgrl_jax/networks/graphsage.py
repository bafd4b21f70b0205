"""GraphSAGE of Hamilton, Ying and Leskovec (2017), with the mean aggregator."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.layers import matmul
from hgrl_jax.networks import classifier, flat


def compute_norm(array: jax.Array, axis: int | tuple[int, ...]) -> jax.Array:
    """Returns the L2 norm of `array` over `axis`, clamped above 0 for finite gradients."""
    return jnp.sqrt(jnp.maximum(jnp.sum(array**2, axis=axis), 1e-16))


def concat_neighbors(hidden: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns `[..., N, 2 F]` `hidden` concatenated with `weights @ hidden`."""
    return jnp.concatenate([hidden, matmul.matmul(weights, hidden)], axis=-1)


def compute_mean_weights(adjacency: jax.Array) -> jax.Array:
    """Returns `adjacency` with each row divided by its sum, where that exceeds 1."""
    return adjacency / jnp.maximum(jnp.sum(adjacency, axis=-1, keepdims=True), 1.0)


def apply_normalized_relu(hidden: jax.Array) -> jax.Array:
    """Returns the ReLU of `[..., D]` `hidden`, scaled to unit L2 norm."""
    hidden = nn.relu(hidden)
    return hidden / compute_norm(hidden, -1)[..., None]


class GraphSAGE(flat.FlatClassifier):
    """`relu(W [h, mean of neighbors] + b)`, L2-normalised, with no neighbour sampling."""

    @nn.nowrap
    def layer(self, hidden: jax.Array, adjacency: jax.Array, name: str) -> jax.Array:
        concatenated = concat_neighbors(hidden, compute_mean_weights(adjacency))
        return apply_normalized_relu(classifier.linear(concatenated, self.width, name))
