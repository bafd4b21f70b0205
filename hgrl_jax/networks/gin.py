"""The graph isomorphism network of Xu et al. (2019)."""

import flax.linen as nn
import jax

from hgrl_jax.layers import matmul
from hgrl_jax.networks import classifier, flat


class GIN(flat.FlatClassifier):
    """GIN-0: a two-layer MLP on the sum of a node and its neighbours.

    It has no batch normalisation, which would make a graph's result depend on the
    other graphs of its chunk.
    """

    @nn.nowrap
    def layer(self, hidden: jax.Array, adjacency: jax.Array, name: str) -> jax.Array:
        total = hidden + matmul.matmul(adjacency, hidden)
        inner = nn.relu(classifier.linear(total, self.width, f"{name}_inner"))
        return nn.relu(classifier.linear(inner, self.width, name))
