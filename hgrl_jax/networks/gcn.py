"""The graph convolutional network of Kipf and Welling (2017)."""

import flax.linen as nn
import jax

from hgrl_jax.layers import matmul, structure_learning
from hgrl_jax.networks import classifier, flat


def convolve_nodes(hidden: jax.Array, adjacency: jax.Array, width: int, name: str) -> jax.Array:
    """Returns `[B, N, width]` `D^-1/2 (A + I) D^-1/2 H W + b`, in a compact method."""
    aggregated = matmul.matmul(structure_learning.compute_gcn_weights(adjacency), hidden)
    return classifier.linear(aggregated, width, name)


class GCN(flat.FlatClassifier):
    """Graph convolutions, each with a ReLU."""

    @nn.nowrap
    def layer(self, hidden: jax.Array, adjacency: jax.Array, name: str) -> jax.Array:
        return nn.relu(convolve_nodes(hidden, adjacency, self.width, name))
