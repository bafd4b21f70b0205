"""Adaptive structure aware pooling of Ranjan, Sanyal and Talukdar (2020)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.graphs import padding
from hgrl_jax.layers import matmul, pooling, structure_learning
from hgrl_jax.networks import classifier, gat, gcn

# Gates initialised near 0.5 would attenuate the signal until weight decay dominated.
_INITIAL_FITNESS_BIAS = (3.0, 0.0, 0.0)


def compute_cluster_maximum(hidden: jax.Array, members: jax.Array) -> jax.Array:
    """Returns `[..., N, D]` the maximum of `hidden` over each row of `members`."""
    values = jax.lax.stop_gradient(hidden)

    # A masked maximum would allocate `[N, N, D]`, and twice that again for its gradient.
    def update_maximum(node: jax.Array, best: tuple[jax.Array, jax.Array]) -> tuple:
        row = jax.lax.dynamic_index_in_dim(values, node, axis=-2)
        is_greater = jax.lax.dynamic_index_in_dim(members, node, axis=-1) & (row > best[0])
        return jnp.where(is_greater, row, best[0]), jnp.where(is_greater, node, best[1])

    initial = jnp.full_like(values, -jnp.inf), jnp.zeros(values.shape, int)
    _, argmax = jax.lax.fori_loop(0, members.shape[-1], update_maximum, initial)
    return jnp.take_along_axis(hidden, argmax, axis=-2)


def compute_local_extremum(terms: jax.Array, members: jax.Array) -> jax.Array:
    """Returns `[..., N]` LEConv, `a_i + sum over members j of (b_j - c_i)`.

    `terms` is `[..., N, 3]`, holding `a`, `b` and `c`.
    """
    differences = terms[..., None, :, 1] - terms[..., :, None, 2]
    return terms[..., 0] + jnp.sum(differences, axis=-1, where=members)


def pool_clusters(
    hidden: jax.Array, adjacency: jax.Array, mask: jax.Array, ratio: float, name: str
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Selects the one-hop clusters with the highest fitness. Call it in a compact method.

    Args:
        hidden: `[B, N, D]` node representations.
        adjacency: `[B, N, N]` weights, 0 on the diagonal and at padding.
        mask: `[B, N]`, true for real nodes.
        ratio: the fraction of the clusters to retain.
        name: the prefix of the layers' names.

    Returns:
        `hidden`, `adjacency` and `mask` of the selected clusters, in `ceil(ratio * N)`
        slots. The adjacency, `S' (A + I) S`, carries no gradient.
    """
    width = hidden.shape[-1]
    looped = structure_learning.add_self_loops(adjacency)
    members = looped > 0
    inner = gcn.convolve_nodes(hidden, adjacency, width, f"{name}_inner")
    master = compute_cluster_maximum(inner, members)
    master = classifier.linear(master, width, f"{name}_master")
    queries = classifier.linear(master, 1, f"{name}_query")
    keys = classifier.linear(inner, 1, f"{name}_key", use_bias=False)
    attention = gat.compute_attention(queries[..., 0], keys[..., 0], members)
    clusters = matmul.matmul(attention, hidden)
    terms = classifier.linear(clusters, 3, f"{name}_fitness", bias=_INITIAL_FITNESS_BIAS)
    fitness = compute_local_extremum(terms, members)

    # Ranked before the sigmoid, which rounds all high scores to 1.
    rank = pooling.rank_nodes(fitness, mask)
    gated = clusters * jax.nn.sigmoid(fitness)[..., None]
    pooled, _, pooled_mask = pooling.select_nodes(gated, adjacency, mask, rank, ratio)
    attention, *_ = pooling.select_nodes(
        jax.lax.stop_gradient(attention), adjacency, mask, rank, ratio
    )
    pooled_adjacency = attention @ looped @ attention.mT
    pooled_adjacency = jnp.where(
        jnp.eye(pooled_adjacency.shape[-1], dtype=bool)[None], 0.0, pooled_adjacency
    )
    return pooled, pooled_adjacency, pooled_mask


class ASAP(classifier.GraphClassifier):
    """`K` graph convolutions with `K - 1` pools, classified from the last level.

    Attributes:
        pool_ratio: the fraction of the nodes that each pool retains.
    """

    pool_ratio: float = 0.8

    @nn.compact
    def forward(self, batch: padding.PaddedGraphs) -> classifier.Output:
        hidden, mask = batch.nodes, batch.mask
        adjacency = batch.adjacency.astype(hidden.dtype)
        for depth in range(self.num_layers):
            hidden = gcn.convolve_nodes(hidden, adjacency, self.width, f"convolution_{depth}")
            hidden = nn.relu(hidden)
            if depth < self.num_layers - 1:
                hidden, adjacency, mask = pool_clusters(
                    hidden, adjacency, mask, self.pool_ratio, f"pool_{depth}"
                )
        return classifier.Output(self.apply_head(pooling.compute_readout(hidden, mask)))
