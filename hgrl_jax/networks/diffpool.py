"""Differentiable pooling of Ying et al. (2018)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.layers import matmul
from hgrl_jax.networks import classifier, clustering, graphsage


def compute_losses(
    logits: jax.Array, adjacency: jax.Array, mask: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns `[...]` the link loss `|A - S S'|_F / n^2` and the mean row entropy.

    Args:
        logits: `[..., N, M]`, whose softmax is the assignment `S`.
        adjacency: `[..., N, N]` weights, 0 at padding.
        mask: `[..., N]`, true for the `n` real nodes.
    """
    assignment = clustering.assign_clusters(logits, mask)
    count = jnp.maximum(jnp.sum(mask, axis=-1), 1)
    residual = adjacency - matmul.matmul(assignment, assignment.mT)
    entropy = -jnp.sum(assignment * jax.nn.log_softmax(logits), axis=(-2, -1))
    return graphsage.compute_norm(residual, (-2, -1)) / count**2, entropy / count


class DiffPool(clustering.ClusterClassifier):
    """At each level one GraphSAGE layer embeds the nodes and another assigns them."""

    @nn.nowrap
    def apply_layer(self, hidden: jax.Array, adjacency: jax.Array, name: str) -> clustering.Level:
        concatenated = graphsage.concat_neighbors(hidden, graphsage.compute_mean_weights(adjacency))
        hidden = graphsage.apply_normalized_relu(classifier.linear(concatenated, self.width, name))
        return clustering.Level(hidden, adjacency, assignment_inputs=concatenated)

    @nn.nowrap
    def compute_losses(
        self, logits: jax.Array, adjacency: jax.Array, mask: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return compute_losses(logits, adjacency, mask)
