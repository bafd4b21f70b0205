"""The base class of the baselines that pool by soft assignment to clusters."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.graphs import padding
from hgrl_jax.layers import matmul, pooling
from hgrl_jax.networks import classifier


class Level(NamedTuple):
    """The output of a convolution, and the input of the next pool.

    Attributes:
        hidden: `[B, N, D]` the nodes to pool.
        adjacency: `[B, N, N]` the weights to pool.
        assignment_inputs: `[B, N, F]` the input of the layer that assigns the clusters.
    """

    hidden: jax.Array
    adjacency: jax.Array
    assignment_inputs: jax.Array


def coarsen_graph(
    assignment: jax.Array, hidden: jax.Array, adjacency: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns `[..., M, D]` `S' H` and `[..., M, M]` `S' A S` for `[..., N, M]` `S`."""
    members = assignment.mT
    pooled_adjacency = matmul.matmul(matmul.matmul(members, adjacency), assignment)
    return matmul.matmul(members, hidden), pooled_adjacency


def assign_clusters(logits: jax.Array, mask: jax.Array) -> jax.Array:
    """Returns `[..., N, M]` the softmax of `logits` over clusters; 0 where `mask` is false."""
    return jnp.where(mask[..., None], jax.nn.softmax(logits), 0.0)


class ClusterClassifier(classifier.GraphClassifier):
    """`K` convolutions with `K - 1` pools, each into a fixed number of clusters.

    A subclass defines `apply_layer` and `compute_losses`.

    Attributes:
        pool_ratio: the ratio of the cluster counts of consecutive levels.
        median_nodes: the median training graph size, to which the first ratio applies.
    """

    pool_ratio: float = 0.8
    median_nodes: int = 10

    @property
    def cluster_counts(self) -> list[int]:
        """The number of clusters after each pool."""
        counts = [max(self.median_nodes, 1)]
        for _ in range(1, self.num_layers):
            counts.append(pooling.compute_pool_size(counts[-1], self.pool_ratio))
        return counts[1:]

    def apply_layer(self, hidden: jax.Array, adjacency: jax.Array, name: str) -> Level:
        """Convolves `[B, N, F]` `hidden` over `[B, N, N]` `adjacency` in layer `name`."""
        raise NotImplementedError

    def compute_losses(
        self, logits: jax.Array, adjacency: jax.Array, mask: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns a pool's `[B]` auxiliary losses, for `[B, N, M]` cluster logits."""
        raise NotImplementedError

    @nn.compact
    def forward(self, batch: padding.PaddedGraphs) -> classifier.Output:
        mask, penalty = batch.mask, jnp.zeros(len(batch.mask))
        adjacency = batch.adjacency.astype(batch.nodes.dtype)
        level = self.apply_layer(batch.nodes, adjacency, "convolution_0")
        for depth, count in enumerate(self.cluster_counts):
            logits = classifier.linear(level.assignment_inputs, count, f"assignment_{depth}")
            penalty += sum(self.compute_losses(logits, level.adjacency, mask))
            pooled = coarsen_graph(assign_clusters(logits, mask), level.hidden, level.adjacency)
            level = self.apply_layer(*pooled, f"convolution_{depth + 1}")
            mask = jnp.ones((len(mask), count), bool)
        logits = self.apply_head(pooling.compute_readout(level.hidden, mask))
        return classifier.Output(logits, penalty)
