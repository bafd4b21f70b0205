"""The base class of the baselines with global pooling."""

import flax.linen as nn
import jax

from hgrl_jax.graphs import padding
from hgrl_jax.layers import pooling
from hgrl_jax.networks import classifier


class FlatClassifier(classifier.GraphClassifier):
    """`K` layers on the full graph, with HGRL's readout of each summed (Eq. 12, 13).

    A subclass defines `layer`.
    """

    def layer(self, hidden: jax.Array, adjacency: jax.Array, name: str) -> jax.Array:
        """Returns `[B, N, D]` from `[B, N, F]` `hidden` and a 0/1 `[B, N, N]` `adjacency`."""
        raise NotImplementedError

    @nn.compact
    def forward(self, batch: padding.PaddedGraphs) -> classifier.Output:
        hidden, adjacency = batch.nodes, batch.adjacency.astype(batch.nodes.dtype)
        readouts = []
        for depth in range(self.num_layers):
            hidden = self.layer(hidden, adjacency, f"convolution_{depth}")
            readouts.append(pooling.compute_readout(hidden, batch.mask))
        return classifier.Output(self.apply_head(sum(readouts[1:], readouts[0])))
