"""The hierarchical graph network of the HGRL paper, section 3.4."""

import dataclasses
from typing import Any

import flax.linen as nn

from hgrl_jax.graphs import padding
from hgrl_jax.layers import structure_learning
from hgrl_jax.networks import additive, classifier, hierarchy


class HGRL(classifier.GraphClassifier):
    """Alternates convolution, top-k pooling and structure learning (Eq. 5-14).

    It accepts any `jraph.GraphsTuple`. `K` convolutions have `K - 1` pools between
    them, with a readout after each pool and after the last convolution. The defaults
    are the paper's. `HGRL(..., counting=True)` constructs `additive.AdditiveHGRL` instead.

    Attributes:
        pool_ratio: the fraction of the nodes that each pool retains.
    """

    pool_ratio: float = 0.8
    counting: bool = dataclasses.field(default=False, kw_only=True)

    def __new__(cls, *args: Any, counting: bool = False, **kwargs: Any) -> Any:
        return additive.AdditiveHGRL(*args, **kwargs) if counting else super().__new__(cls)

    @nn.compact
    def forward(self, batch: padding.PaddedGraphs) -> classifier.Output:
        aggregated = structure_learning.compute_gcn_weights(batch.adjacency) @ batch.nodes
        hidden = nn.relu(classifier.linear(aggregated, self.width, "convolution_0"))
        pooled = hierarchy.apply_hierarchy(self, hidden, batch, self.pool_ratio)
        return classifier.Output(self.apply_head(pooled))
