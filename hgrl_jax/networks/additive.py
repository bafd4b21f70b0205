"""The network of the model `hgrl`, which sums per-node predictions."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.graphs import padding
from hgrl_jax.networks import classifier, embedding, hierarchy, node_targets

_LEVEL_LOSS_WEIGHT = 0.1


def compute_ordered_logits(value: jax.Array, cuts: jax.Array, scale: jax.Array) -> jax.Array:
    """Returns `[B, C]` log-probabilities of a logistic(`value`, `scale`) binned at `cuts`."""
    standardised = (cuts[None] - value[:, None]) / scale
    # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b))
    gaps = jnp.log(-jnp.expm1(-jnp.diff(cuts) / scale))
    return (
        jnp.pad(jax.nn.log_sigmoid(standardised), ((0, 0), (0, 1)))
        + jnp.pad(jax.nn.log_sigmoid(-standardised), ((0, 0), (1, 0)))
        + jnp.pad(gaps, 1)[None]
    )


class AdditiveHGRL(classifier.GraphClassifier):
    """Sums each node's predicted share of the value, plus the paper's head as a residual.

    The first layer has a self term, and an ordered logit maps the value to levels.

    Attributes:
        pool_ratio: the fraction of the nodes that each pool retains.
        waves: the number of Fourier features of the position columns.
        position_columns: the number of trailing columns that feed only the Fourier features.
        inside_column: the column that is negative, once standardised, outside the sector.
    """

    pool_ratio: float = 0.8
    waves: int = 0
    position_columns: int = 0
    inside_column: int = 0

    @nn.compact
    def forward(self, batch: padding.PaddedGraphs) -> classifier.Output:
        nodes, position = jnp.split(
            batch.nodes, [batch.nodes.shape[-1] - self.position_columns], axis=-1
        )
        messages = [embedding.aggregate_messages(batch)] if self.max_degree else []
        inputs = jnp.concatenate([nodes, *messages], axis=-1)
        hidden = classifier.linear(inputs, self.width, "convolution_0")
        if self.waves:
            hidden += embedding.FourierFeatures(self.waves, self.width, name="place")(position)
        hidden = nn.relu(hidden)
        pooled = hierarchy.apply_hierarchy(self, hidden, batch, self.pool_ratio)
        hidden += nn.relu(classifier.linear(hidden, self.width, "update"))
        features = jnp.concatenate([inputs, hidden], axis=-1)
        prior = self.get_variable("labels", "prior", jnp.zeros(node_targets.OUTPUT_COUNT))
        outputs = classifier.linear(features, node_targets.OUTPUT_COUNT, "shares", gain=0.1)
        outputs += prior[None, None]
        cuts = self.get_variable("labels", "cuts", jnp.arange(1.0, self.num_levels))
        # The standard deviation of a sum of rare events scales with the root of its mean.
        std = jnp.sqrt(1 + cuts.mean()) / 2
        value = jnp.sum(node_targets.compute_expected_density(outputs), axis=1, where=batch.mask)
        value += std * self.apply_head(pooled, 1)[:, 0]
        scale = std * jnp.exp(self.param("log_scale", nn.initializers.zeros, ()))
        is_inside = batch.mask & (nodes[..., self.inside_column] >= 0)
        sums = jnp.sum(features, axis=1, where=is_inside[..., None])
        summary = jnp.column_stack([value, is_inside.sum(axis=1), sums])
        logits = compute_ordered_logits(value, cuts, scale)
        return classifier.Output(logits, nodes=outputs, summary=summary)

    def compute_outputs(self, batch: padding.PaddedGraphs) -> tuple[jax.Array, jax.Array]:
        """Returns the `[B, K]` summary of each graph, and its nodes' `[B, N]` shares.

        A summary is the value, then the count and feature sums of the nodes inside.
        """
        output = self.apply_padded(batch)
        assert output.nodes is not None and output.summary is not None
        return output.summary, node_targets.compute_expected_density(output.nodes)

    def loss(self, batch: padding.PaddedGraphs, targets: dict[str, jax.Array]) -> jax.Array:
        """Returns the `[B]` losses of `batch`, dominated by `targets["shares"]` if present."""
        if "shares" not in targets:
            return super().loss(batch, targets)
        output = self.apply_padded(batch)
        assert output.nodes is not None
        losses = node_targets.compute_loss(output.nodes, targets["shares"])
        total = jnp.sum(losses, axis=1, where=batch.mask)
        entropy = classifier.compute_cross_entropy(output.logits, targets["level"])
        return total / self.get_variable("labels", "aircraft") + _LEVEL_LOSS_WEIGHT * entropy
