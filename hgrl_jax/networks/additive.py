"""The counting variant of HGRL, used by the model `hgrl`: a sum of per-node predictions."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.graphs import padding
from hgrl_jax.networks import classifier, embedding, hierarchy, node_targets

_LEVEL_LOSS_WEIGHT = 0.1


def compute_ordered_logits(value: jax.Array, cuts: jax.Array, scale: jax.Array) -> jax.Array:
    """Returns `[B, C]` log-probabilities of a logistic(`value`, `scale`) binned at `cuts`."""
    standardized = (cuts[None] - value[:, None]) / scale
    # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b))
    gaps = jnp.log(-jnp.expm1(-jnp.diff(cuts) / scale))
    return (
        jnp.pad(jax.nn.log_sigmoid(standardized), ((0, 0), (0, 1)))
        + jnp.pad(jax.nn.log_sigmoid(-standardized), ((0, 0), (1, 0)))
        + jnp.pad(gaps, 1)[None]
    )


def apply_counting(
    network: classifier.GraphClassifier,
    batch: padding.PaddedGraphs,
    *,
    pool_ratio: float,
    waves: int,
    position_columns: int,
    inside_column: int,
) -> classifier.Output:
    """Sums each node's predicted share of the value, plus the paper's head as a residual.

    The first layer has a self term, and an ordered logit maps the value to levels. Call it in a
    compact method of `network`. The keyword arguments are the fields of `hgrl.HGRL`.
    """
    nodes, position = jnp.split(batch.nodes, [batch.nodes.shape[-1] - position_columns], axis=-1)
    messages = [embedding.aggregate_messages(batch)] if network.max_degree else []
    inputs = jnp.concatenate([nodes, *messages], axis=-1)
    hidden = classifier.linear(inputs, network.width, "convolution_0")
    if waves:
        hidden += embedding.FourierFeatures(waves, network.width, name="place")(position)
    hidden = nn.relu(hidden)
    pooled = hierarchy.apply_hierarchy(network, hidden, batch, pool_ratio)
    hidden += nn.relu(classifier.linear(hidden, network.width, "update"))
    features = jnp.concatenate([inputs, hidden], axis=-1)
    prior = network.get_variable("labels", "prior", jnp.zeros(node_targets.OUTPUT_COUNT))
    outputs = classifier.linear(features, node_targets.OUTPUT_COUNT, "shares", gain=0.1)
    outputs += prior[None, None]
    cuts = network.get_variable("labels", "cuts", jnp.arange(1.0, network.num_levels))
    # The standard deviation of a sum of rare events scales with the root of its mean.
    std = jnp.sqrt(1 + cuts.mean()) / 2
    value = jnp.sum(node_targets.compute_expected_density(outputs), axis=1, where=batch.mask)
    value += std * network.apply_head(pooled, 1)[:, 0]
    scale = std * jnp.exp(network.param("log_scale", nn.initializers.zeros, ()))
    is_inside = batch.mask & (nodes[..., inside_column] >= 0)
    sums = jnp.sum(features, axis=1, where=is_inside[..., None])
    summary = jnp.column_stack([value, is_inside.sum(axis=1), sums])
    logits = compute_ordered_logits(value, cuts, scale)
    return classifier.Output(logits, nodes=outputs, summary=summary)


def compute_share_loss(
    output: classifier.Output, mask: jax.Array, targets: dict[str, jax.Array], mean_count: jax.Array
) -> jax.Array:
    """Returns `[B]` losses for `targets["shares"]`, plus a small one for `targets["level"]`.

    The sum over the nodes in `[B, N]` `mask` is divided by `mean_count`, the mean node count.
    """
    assert output.nodes is not None
    losses = node_targets.compute_loss(output.nodes, targets["shares"])
    entropy = classifier.compute_cross_entropy(output.logits, targets["level"])
    return jnp.sum(losses, axis=1, where=mask) / mean_count + _LEVEL_LOSS_WEIGHT * entropy
