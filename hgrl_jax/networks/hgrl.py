"""The hierarchical graph network of the HGRL paper, section 3.4."""

import dataclasses

import flax.linen as nn
import jax

from hgrl_jax.graphs import padding
from hgrl_jax.layers import structure_learning
from hgrl_jax.networks import additive, classifier, hierarchy, node_targets


class HGRL(classifier.GraphClassifier):
    """Alternates convolution, top-k pooling and structure learning (Eq. 5-14).

    It accepts any `jraph.GraphsTuple`. `K` convolutions have `K - 1` pools between
    them, with a readout after each pool and after the last convolution. The defaults
    are the paper's.

    Attributes:
        pool_ratio: the fraction of the nodes that each pool retains.
        waves: the number of Fourier features of the position columns.
        position_columns: the number of trailing columns that feed only the Fourier features.
        prior_columns: the number of columns before those that hold a forecast's logits.
        inside_column: the column that is negative, once standardised, outside the sector.
        counting: whether to sum per-node predictions, as in `additive.apply_counting`. Only
            then do `waves` and the three fields of columns apply.
    """

    pool_ratio: float = 0.8
    waves: int = 0
    position_columns: int = 0
    inside_column: int = 0
    counting: bool = dataclasses.field(default=False, kw_only=True)
    prior_columns: int = dataclasses.field(default=0, kw_only=True)

    @nn.compact
    def forward(self, batch: padding.PaddedGraphs) -> classifier.Output:
        if self.counting:
            return additive.apply_counting(
                self,
                batch,
                pool_ratio=self.pool_ratio,
                waves=self.waves,
                position_columns=self.position_columns,
                prior_columns=self.prior_columns,
                inside_column=self.inside_column,
            )
        aggregated = structure_learning.compute_gcn_weights(batch.adjacency) @ batch.nodes
        hidden = nn.relu(classifier.linear(aggregated, self.width, "convolution_0"))
        pooled = hierarchy.apply_hierarchy(self, hidden, batch, self.pool_ratio)
        return classifier.Output(self.apply_head(pooled))

    def compute_outputs(self, batch: padding.PaddedGraphs) -> tuple[jax.Array, jax.Array]:
        """Returns the `[B, H, K]` summary of each graph, and its nodes' `[B, H, N]` shares.

        A summary is the value, then the count and feature sums of the nodes inside. Requires
        `counting`; `additive.apply_counting` describes the `H` heads.
        """
        output = self.apply_padded(batch)
        assert output.nodes is not None and output.summary is not None
        return output.summary, node_targets.compute_expected_density(output.nodes)

    def loss(self, batch: padding.PaddedGraphs, targets: dict[str, jax.Array]) -> jax.Array:
        """Returns the `[B]` losses of `batch`, dominated by `targets["shares"]` if present."""
        if not self.counting:
            return super().loss(batch, targets)
        mean_count: jax.Array = self.get_variable("labels", "aircraft")
        return additive.compute_loss(self.apply_padded(batch), batch.mask, targets, mean_count)
