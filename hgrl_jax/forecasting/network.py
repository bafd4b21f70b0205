"""The forecasting network: each aircraft attends to its precedents and its conflicts."""

import importlib
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax import errors
from hgrl_jax.forecasting import features, mixture, precedents, weights
from hgrl_jax.layers import layout, matmul, sparsemax

# For each component: a weight, 5 gates, 5 shifts, 5 scales, the hold, and 3 changes.
OUTPUT_SIZE = 20
# Lower bounds on the Laplace scales, at about the precision that dynamic density needs.
_MIN_SCALES = (0.15, 0.12, 80.0, 0.5, 1.5)


class _Dense(nn.Module):
    """A dense layer that uses `matmul.matmul`, whose gradient is faster on CPU."""

    width: int
    variance: float = 1.0

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        initializer = nn.initializers.variance_scaling(self.variance, "fan_in", "normal")
        kernel = self.param("kernel", initializer, (inputs.shape[-1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        outputs = matmul.matmul(inputs.reshape(-1, inputs.shape[-1]), kernel) + bias[None]
        return outputs.reshape(*inputs.shape[:-1], self.width)


def _encode_horizons(horizons_min: jax.Array) -> jax.Array:
    """Returns `[..., 8]` piecewise-linear basis functions of the logarithm of the horizon."""
    position = 7 * jnp.log(horizons_min) / jnp.log(precedents.MAX_HORIZON_MIN)
    return jnp.stack([2 * nn.relu(1 - jnp.abs(position - knot)) for knot in range(8)], axis=-1)


def build_mixture(
    inputs: features.Features, outputs: jax.Array, tracked: jax.Array
) -> mixture.Mixture:
    """Converts a network's raw outputs to a distribution; zeros are a reasonable start.

    Args:
        inputs: the features.
        outputs: `[N, H, C, OUTPUT_SIZE]` a component for each precedent, then one or more free
            ones, which start from straight flight.
        tracked: `[N, H]` the log odds that the flight is still in the recording.
    """
    free_shape = (*outputs.shape[:2], outputs.shape[2] - inputs.outcome_mask.shape[2])
    level = jnp.broadcast_to(inputs.level[:, :, None], (*free_shape, 5))
    climbing = level.at[..., 2].set(inputs.climb_ft[..., None])
    relative, absolute, outputs = (
        layout.transpose_array(values, (3, 0, 1, 2))
        for values in (
            jnp.concatenate([inputs.relative, level], axis=2),
            jnp.concatenate([inputs.absolute, climbing], axis=2),
            outputs,
        )
    )
    logits, gates, shifts, log_scales, hold, changes = jnp.split(outputs, [1, 6, 11, 16, 17])
    minutes = inputs.horizons_min[..., None]
    root = jnp.sqrt(minutes)
    unit_nm = 0.25 * minutes * root**0.5
    output_units = jnp.stack([unit_nm, unit_nm, 800 * root, 6 * root, 8 * root])
    difference = absolute - relative
    difference = difference.at[3].set(features.wrap_degrees(difference[3]))
    mask = jnp.concatenate([inputs.outcome_mask, jnp.ones(free_shape, bool)], axis=2)
    return mixture.Mixture(
        tracked,
        nn.log_softmax(jnp.where(mask, 2 * logits[0], -1e4)),
        relative + (0.5 + gates) * difference + output_units * shifts * (1 + jnp.abs(shifts)),
        jnp.reshape(jnp.array(_MIN_SCALES), (5, 1, 1, 1))
        + output_units * jnp.exp(jnp.minimum(1.5 * log_scales, 4.0)),
        3 * hold[0],
        2 * changes - 1,
    )


class ForecastNetwork(nn.Module):
    """Maps `Features` to a `Mixture` for each aircraft and horizon.

    Attributes:
        node_width: the width of the layers that run once for each aircraft.
        edge_width: the width of the layers that run once for each precedent.
        head_count: the number of sparsemax attention heads.
        free_count: the number of mixture components that follow no precedent.
        conflict_width: the width of the layers that run once for each conflict edge.
        block_count: the number of residual blocks after both kinds of edge.
    """

    node_width: int = 160
    edge_width: int = 64
    head_count: int = 4
    free_count: int = 6
    conflict_width: int = 48
    block_count: int = 2

    @nn.compact
    def __call__(self, inputs: features.Features) -> mixture.Mixture:
        def project_node(name: str, values: jax.Array, variance: float = 1.0) -> jax.Array:
            return _Dense(self.node_width, variance, name=name)(values)

        def project_edge(name: str, values: jax.Array) -> jax.Array:
            return _Dense(self.edge_width, name=name)(values)

        node = project_node("node_1", nn.silu(project_node("node_0", inputs.nodes, 2.0)), 2.0)
        query = project_edge("query", nn.silu(node))
        edge = nn.relu(project_edge("edge_0", inputs.edges) + query[:, None])
        edge = nn.relu(project_edge("edge_1", edge))
        scores = _Dense(self.head_count, 0.05, name="scores")(edge)
        attention = sparsemax.sparsemax(0.3 * scores.mT, inputs.edge_mask[:, None])
        messages = matmul.matmul(attention, edge).reshape(len(node), -1)
        edge_fraction = jnp.mean(inputs.edge_mask, axis=1, keepdims=True)
        node += project_node("messages", jnp.concatenate([messages, edge_fraction], axis=-1))
        node += project_node("node_3", nn.silu(project_node("node_2", nn.silu(node))), 0.5)
        node = nn.LayerNorm(name="norm")(node)
        # Layers that format 1 lacks are residuals whose last kernel starts at 0.
        node += project_node("conflict_messages", self._attend_to_conflicts(inputs, node), 0.0)
        for block in range(self.block_count):
            hidden = _Dense(3 * self.node_width // 2, name=f"block_{block}_0")(node)
            node += project_node(f"block_{block}_1", nn.silu(hidden), 0.0)

        horizons = _encode_horizons(inputs.horizons_min)
        state = nn.silu(node[:, None] + project_node("horizon", horizons))
        outcome = nn.relu(
            project_edge("outcome", inputs.outcomes)
            + project_edge("edge_2", edge)[:, None]
            + project_edge("context", state)[:, :, None]
        )
        # Without the barrier, XLA computes the largest array once for each of its shapes.
        outcome = jax.lax.optimization_barrier(outcome)
        pooled = matmul.matmul(
            attention.mean(axis=1)[:, None, None].repeat(state.shape[1], 1), outcome
        )
        state = nn.silu(project_node("state", jnp.concatenate([state, pooled[:, :, 0]], axis=-1)))
        free = _Dense(self.free_count * OUTPUT_SIZE + 1, 0.1, name="free_components")(state)
        # `state` has pooled the outcomes, so this layer can compare each with the others.
        comparison = nn.relu(
            _Dense(self.edge_width // 2, name="comparison")(outcome)
            + _Dense(self.edge_width // 2, name="comparison_context")(state)[:, :, None]
        )
        outputs = [
            _Dense(OUTPUT_SIZE, 0.02, name="precedent_components")(outcome)
            + _Dense(OUTPUT_SIZE, 0.0, name="comparison_components")(comparison),
            free[..., 1:].reshape(*state.shape[:2], self.free_count, OUTPUT_SIZE),
        ]
        return build_mixture(inputs, jnp.concatenate(outputs, axis=2), 2 + 2 * free[..., 0])

    def _attend_to_conflicts(self, inputs: features.Features, node: jax.Array) -> jax.Array:
        """Returns `[N, F]` the messages of the conflict edges; 0 for a `node` without any."""
        width, mask = self.conflict_width, inputs.conflict_mask
        query = _Dense(width, 0.5, name="conflict_query")(node)
        edge = nn.relu(_Dense(width, 2.0, name="conflict_0")(inputs.conflicts) + query[:, None])
        edge = nn.relu(_Dense(width, 2.0, name="conflict_1")(edge))
        scores = _Dense(2, 0.05, name="conflict_scores")(edge)
        attention = sparsemax.sparsemax(0.3 * scores.mT, mask[:, None])
        # Attention sums to 1, so a further head adds the edges, which preserves their count.
        attention = jnp.concatenate([attention, mask[:, None] / mask.shape[1]], axis=1)
        return matmul.matmul(attention, edge).reshape(len(node), -1)


def split_weights(params: Any) -> tuple[Any, Any]:
    """Returns the network that `params`, from `weights.load_weights`, name, and its variables."""
    return import_network(str(params.get(weights.NETWORK, ""))), {"params": params["params"]}


def import_network(path: str) -> Any:
    """Returns an instance of the Flax module class at the import `path`; "" is the default."""
    if not path:
        return ForecastNetwork()
    module_name, _, attribute = path.rpartition(".")
    if not module_name or not all(map(str.isidentifier, path.split("."))):
        raise errors.InputError(f"network is {path!r}; use an import path such as my_module.Net.")
    try:
        definition = getattr(importlib.import_module(module_name), attribute, None)
    except ModuleNotFoundError as error:
        raise errors.InputError(
            f"The network {path} needs the module {error.name!r}. Run from the module's "
            "directory, add that to PYTHONPATH, or install the module."
        ) from None
    if not (isinstance(definition, type) and issubclass(definition, nn.Module)):
        raise errors.InputError(f"{module_name} defines no Flax module class {attribute}.")
    return definition()
