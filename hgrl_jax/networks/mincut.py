"""MinCutPool of Bianchi, Grattarola and Alippi (2020)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.layers import matmul
from hgrl_jax.networks import classifier, clustering, graphsage

# Degrees are clamped to this minimum, or the gradient of the division overflows.
_MIN_DEGREE = 1e-12


def normalize_adjacency(adjacency: jax.Array) -> jax.Array:
    """Returns `[..., N, N]` `D^-1/2 A D^-1/2` of `adjacency` without its self-loops."""
    loops = jnp.broadcast_to(jnp.eye(adjacency.shape[-1], dtype=bool), adjacency.shape)
    adjacency = jnp.where(loops, 0.0, adjacency)
    scale = jax.lax.rsqrt(jnp.maximum(jnp.sum(adjacency, axis=-1), _MIN_DEGREE))
    return scale[..., :, None] * adjacency * scale[..., None, :]


def compute_losses(assignment: jax.Array, adjacency: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns `[...]` the cut and orthogonality losses of `[..., N, M]` `S`.

    They are `-tr(S' A S) / tr(S' D S)`, taken as 0 for a graph without edges, and
    `|S'S / |S'S|_F - I / sqrt(M)|_F`.
    """
    matrix_axes = (-2, -1)
    intra_cluster = jnp.sum(assignment * matmul.matmul(adjacency, assignment), axis=matrix_axes)
    degree = jnp.sum(adjacency, axis=-1, keepdims=True)
    volume = jnp.sum(degree * assignment**2, axis=matrix_axes)
    gram = matmul.matmul(assignment.mT, assignment)
    gram /= graphsage.compute_norm(gram, matrix_axes)[..., None, None]
    clusters = assignment.shape[-1]
    balanced = jnp.broadcast_to(jnp.eye(clusters) / clusters**0.5, gram.shape)
    cut = -intra_cluster / jnp.maximum(volume, _MIN_DEGREE)
    return cut, graphsage.compute_norm(gram - balanced, matrix_axes)


class MinCutPool(clustering.ClusterClassifier):
    """Message passing with a skip term; a linear layer assigns nodes to clusters."""

    @nn.nowrap
    def apply_layer(self, hidden: jax.Array, adjacency: jax.Array, name: str) -> clustering.Level:
        adjacency = normalize_adjacency(adjacency)
        concatenated = graphsage.concat_neighbors(hidden, adjacency)
        hidden = nn.relu(classifier.linear(concatenated, self.width, name))
        return clustering.Level(hidden, adjacency, assignment_inputs=hidden)

    @nn.nowrap
    def compute_losses(
        self, logits: jax.Array, adjacency: jax.Array, mask: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return compute_losses(clustering.assign_clusters(logits, mask), adjacency)
