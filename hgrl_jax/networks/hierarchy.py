"""The pooling hierarchy shared by the paper's network and the additive network."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.graphs import padding
from hgrl_jax.layers import matmul, pooling, structure_learning
from hgrl_jax.networks import classifier


def apply_hierarchy(
    network: classifier.GraphClassifier,
    hidden: jax.Array,
    batch: padding.PaddedGraphs,
    pool_ratio: float,
) -> jax.Array:
    """Returns the `[B, 2 D]` summed readouts (Eq. 6-13). Call it in a compact method.

    `hidden` is the `[B, N, D]` output of the first convolution of `network` on `batch`. Each
    later convolution follows a top-k pool with `pool_ratio`.

    If `intermediates` is mutable, each pool from `N` to `K` slots appends to these tuples in it:
        scores: `[B, N]` the information scores of its input nodes; 0 at padding.
        kept: `[B, K]` the slots in `batch` of the nodes it retains, best first; -1 at padding.
        structure: `[B, K, K]` the learned weights; `(i, j)` is from `kept[j]` to `kept[i]`.
    """
    adjacency, mask, width = batch.adjacency, batch.mask, hidden.shape[-1]
    kept = jax.lax.broadcasted_iota(int, mask.shape, 1)
    readouts = []
    for depth in range(1, network.num_layers):
        scores, rank = pooling.rank_by_information(hidden, adjacency, mask, ranked=depth > 1)
        network.sow("intermediates", "scores", jnp.where(mask, scores, 0.0))
        hidden, adjacency, mask = pooling.select_nodes(hidden, adjacency, mask, rank, pool_ratio)
        readouts.append(pooling.compute_readout(hidden, mask))
        attention = classifier.linear(hidden, 2, f"attention_{depth}", use_bias=False)
        adjacency = structure_learning.compute_learned_structure(attention, adjacency, mask)
        if network.is_mutable_collection("intermediates"):
            kept = jnp.take_along_axis(
                kept, pooling.invert_permutation(rank)[:, : mask.shape[1]], axis=1
            )
            network.sow("intermediates", "kept", jnp.where(mask, kept, -1))
            network.sow("intermediates", "structure", adjacency)
        aggregated = matmul.matmul(adjacency, hidden)
        hidden = nn.relu(classifier.linear(aggregated, width, f"convolution_{depth}"))
    return sum(readouts, pooling.compute_readout(hidden, mask))
