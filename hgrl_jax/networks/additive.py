"""The counting variant of HGRL, used by the model `hgrl`: a sum of per-node predictions."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.graphs import padding
from hgrl_jax.networks import classifier, embedding, hierarchy, node_targets

_LEVEL_LOSS_WEIGHT = 0.1
# The typical magnitude of a logit.
_LOGIT_SCALE = 4.0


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
    prior_columns: int,
    inside_column: int,
) -> classifier.Output:
    """Sums each node's predicted share of the value, plus the paper's head as a residual.

    The first layer has a self term, and an ordered logit maps the value to levels. Call it in a
    compact method of `network`. The keyword arguments are the fields of `hgrl.HGRL`.

    With `prior_columns`, the per-node outputs and the summary have `H = 2` heads, and otherwise
    one. The second adds a residual to the logits in those columns. Nothing else reads them, so the
    first head serves traffic without a forecast.
    """
    end = batch.nodes.shape[-1] - position_columns
    nodes, forecast, position = jnp.split(batch.nodes, [end - prior_columns, end], axis=-1)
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
    heads = [outputs + prior[None, None]]
    if prior_columns:
        evidence = jnp.concatenate([hidden, forecast / _LOGIT_SCALE, heads[0] / _LOGIT_SCALE], -1)
        residual = classifier.linear(evidence, node_targets.OUTPUT_COUNT, "residual", gain=0.001)
        padding_width = (0, 0), (0, 0), (0, node_targets.OUTPUT_COUNT - prior_columns)
        heads.append(jnp.pad(forecast, padding_width) + residual)
    outputs = jnp.stack(heads, axis=1)
    cuts = network.get_variable("labels", "cuts", jnp.arange(1.0, network.num_levels))
    # The standard deviation of a sum of rare events scales with the root of its mean.
    std = jnp.sqrt(1 + cuts.mean()) / 2
    shares = node_targets.compute_expected_density(outputs)
    value = jnp.sum(shares, axis=-1, where=batch.mask[:, None])
    value += std * network.apply_head(pooled, 1)
    scale = std * jnp.exp(network.param("log_scale", nn.initializers.zeros, ()))
    is_inside = batch.mask & (nodes[..., inside_column] >= 0)
    sums = jnp.sum(features, axis=1, where=is_inside[..., None])
    sums = jnp.column_stack([is_inside.sum(axis=1), sums])[:, None].repeat(len(heads), axis=1)
    summary = jnp.concatenate([value[..., None], sums], axis=-1)
    logits = compute_ordered_logits(value.ravel(), cuts, scale).reshape(*value.shape, -1)
    return classifier.Output(logits[:, -1], nodes=outputs, summary=summary, head_logits=logits)


def compute_loss(
    output: classifier.Output, mask: jax.Array, targets: dict[str, jax.Array], mean_count: jax.Array
) -> jax.Array:
    """Returns `[B]` losses for `targets["shares"]`, plus a small one for `targets["level"]`.

    They are means over the heads of `output`. Without shares, only the level counts.
    The sum over the nodes in `[B, N]` `mask` is divided by `mean_count`, the mean node count.
    """
    assert output.nodes is not None and output.head_logits is not None
    entropy = classifier.compute_cross_entropy(output.head_logits, targets["level"][:, None])
    entropy = entropy.mean(axis=1)
    if "shares" not in targets:
        return entropy
    shares = jnp.broadcast_to(targets["shares"][:, None], output.nodes.shape)
    losses = node_targets.compute_loss(output.nodes, shares).mean(axis=1)
    return jnp.sum(losses, axis=1, where=mask) / mean_count + _LEVEL_LOSS_WEIGHT * entropy
