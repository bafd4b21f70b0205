"""The graph attention network of Velickovic et al. (2018), with one head."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.layers import matmul, structure_learning
from hgrl_jax.networks import classifier, flat


def compute_attention(queries: jax.Array, keys: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns `[..., N, N]` the softmax of `leaky_relu(query_i + key_j)` over `j`.

    Args:
        queries: `[..., N]` one score per receiver.
        keys: `[..., N]` one score per sender.
        mask: `[..., N, N]` bool, with at least one true in each row.
    """
    pair = queries[..., :, None] + keys[..., None, :]
    scores = jax.nn.leaky_relu(pair, structure_learning.ATTENTION_SLOPE)
    return jax.nn.softmax(jnp.where(mask, scores, -jnp.inf))


class GAT(flat.FlatClassifier):
    """Each node attends to itself and its neighbours; the activation is ELU."""

    @nn.nowrap
    def layer(self, hidden: jax.Array, adjacency: jax.Array, name: str) -> jax.Array:
        values = classifier.linear(hidden, self.width, name, use_bias=False)
        endpoint_scores = classifier.linear(values, 2, f"{name}_attention", use_bias=False)
        weights = compute_attention(
            endpoint_scores[..., 0],
            endpoint_scores[..., 1],
            structure_learning.add_self_loops(adjacency) > 0,
        )
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (1, 1, self.width))
        return nn.elu(matmul.matmul(weights, values) + bias)
