"""Graph convolution and structure learning of the HGRL paper."""

import jax
import jax.numpy as jnp

from hgrl_jax.layers import sparsemax

ATTENTION_SLOPE = 0.2
# The paper's mu, for which it gives no value.
EDGE_BONUS = 1.0


def add_self_loops(adjacency: jax.Array) -> jax.Array:
    """Returns `[..., N, N]` `adjacency + I`."""
    return adjacency + jnp.broadcast_to(jnp.eye(adjacency.shape[-1]), adjacency.shape)


def compute_gcn_weights(adjacency: jax.Array) -> jax.Array:
    """Returns `[..., N, N]` `D^-1/2 (A + I) D^-1/2`, with the degrees of `A + I`.

    This is the matrix of Eq. 5; `adjacency` holds flags or weights.
    """
    looped = add_self_loops(adjacency)
    scale = jax.lax.rsqrt(jnp.sum(looped, axis=-1))
    return scale[..., :, None] * looped * scale[..., None, :]


def compute_learned_structure(
    attention: jax.Array, adjacency: jax.Array, mask: jax.Array
) -> jax.Array:
    """Returns `[..., N, N]` `sparsemax(leaky_relu(w . [h_i, h_j]) + mu A)` (Eq. 8, 9).

    Args:
        attention: `[..., N, 2]` each node's product with the two halves of `w`.
        adjacency: `[..., N, N]` weights among the pooled nodes.
        mask: `[..., N]`, true for real nodes. Padded rows and columns are 0.
    """
    pair = attention[..., :, None, 0] + attention[..., None, :, 1]
    scores = jax.nn.leaky_relu(pair, ATTENTION_SLOPE) + EDGE_BONUS * adjacency
    return sparsemax.sparsemax(scores, mask[..., :, None] & mask[..., None, :])
