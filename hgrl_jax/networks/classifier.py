"""The base class of the graph networks: input conversion, scaling and the head."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph

from hgrl_jax.graphs import padding
from hgrl_jax.layers import matmul

# Uniform within 1 / sqrt(fan-in).
_HEAD_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def _multiply_rows(rows: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    return matmul.matmul(rows, kernel)


def linear(
    inputs: jax.Array,
    width: int,
    name: str,
    *,
    use_bias: bool = True,
    gain: float = 1.0,
    bias: float | tuple[float, ...] = 0.0,
) -> jax.Array:
    """Applies a dense layer `name` of `width` units to `inputs`, in a compact method.

    The kernel is initialised with `gain` times Glorot's variance, and the bias to `bias`.
    """
    layer = nn.Dense(
        width,
        use_bias=use_bias,
        kernel_init=nn.initializers.variance_scaling(gain, "fan_avg", "uniform"),
        bias_init=nn.initializers.constant(jnp.asarray(bias)),
        dot_general=_multiply_rows,
        name=name,
    )
    # With more than two axes, the kernel's gradient uses XLA's slowest CPU product.
    rows = layer(inputs.reshape(-1, inputs.shape[-1]))
    return rows.reshape(*inputs.shape[:-1], width)


def compute_cross_entropy(logits: jax.Array, level: jax.Array) -> jax.Array:
    """Returns `[B]` losses of `[B, C]` `logits` for the one-based `[B]` `level`."""
    one_hot = jax.nn.one_hot(level - 1, logits.shape[-1])
    return -jnp.sum(one_hot * jax.nn.log_softmax(logits), axis=-1)


class Output(NamedTuple):
    """The result of a forward pass.

    Attributes:
        logits: `[B, C]`.
        penalty: `[B]` an auxiliary loss, which training adds to the cross-entropy.
        nodes: `[B, H, N, O]` per-node predictions of `H` heads.
        summary: `[B, H, S]` per-graph features, for a readout fitted afterwards.
        head_logits: `[B, H, C]`, of which `logits` is the last head's.
    """

    logits: jax.Array
    penalty: jax.Array | None = None
    nodes: jax.Array | None = None
    summary: jax.Array | None = None
    head_logits: jax.Array | None = None


class GraphClassifier(nn.Module):
    """Maps graphs to logits. A subclass defines `forward`, under `nn.compact`.

    If the variables have a `scaling` collection, as those of a trained model do,
    nodes are standardised by its `mean` and `scale` first.

    Attributes:
        max_nodes: the maximum nodes per graph.
        num_levels: `C`, the number of classes.
        num_layers: `K`, the number of graph convolutions.
        width: `D`, the size of a node's representation.
        max_degree: the maximum in-degree, or 0 to ignore edge features.
    """

    max_nodes: int
    num_levels: int = 4
    num_layers: int = 4
    width: int = 128
    max_degree: int = 0

    def __call__(self, graph: jraph.GraphsTuple) -> jax.Array:
        """Returns `[G, C]` logits for `graph`, including its padding graphs.

        A graph with more than `max_nodes` nodes or a non-finite feature gets NaN.
        """
        batch, is_invalid = padding.pad_graphs(graph, self.max_nodes, self.max_degree)
        return jnp.where(is_invalid[:, None], jnp.nan, self.logits(batch))

    def apply_padded(self, batch: padding.PaddedGraphs) -> Output:
        """Standardises `batch`, which may have any slot count, and calls `forward`."""
        nodes = batch.nodes
        if self.has_variable("scaling", "mean"):
            scaling = self.variables["scaling"]
            nodes = (nodes - scaling["mean"][None, None]) / scaling["scale"][None, None]
        nodes = jnp.where(batch.mask[..., None], nodes, 0.0)
        with jax.default_matmul_precision(matmul.PRECISION):
            return self.forward(batch._replace(nodes=nodes))

    def logits(self, batch: padding.PaddedGraphs) -> jax.Array:
        """Returns `[B, C]` logits for `batch`."""
        return self.apply_padded(batch).logits

    def loss(self, batch: padding.PaddedGraphs, targets: dict[str, jax.Array]) -> jax.Array:
        """Returns the `[B]` losses of `batch` for the one-based `targets["level"]`."""
        logits, penalty, *_ = self.apply_padded(batch)
        entropy = compute_cross_entropy(logits, targets["level"])
        return entropy if penalty is None else entropy + penalty

    def forward(self, batch: padding.PaddedGraphs) -> Output:
        """Returns the output for a standardised `batch`."""
        raise NotImplementedError

    @nn.nowrap
    def apply_head(self, embedding: jax.Array, output_count: int = 0) -> jax.Array:
        """Maps `embedding` via `D` and `D / 2` units to `output_count` or `C` columns (Eq. 14)."""
        for depth, width in enumerate((self.width, self.width // 2)):
            layer = nn.Dense(width, kernel_init=_HEAD_INIT, name=f"head_{depth}")
            embedding = nn.relu(layer(embedding))
        output_layer = nn.Dense(
            output_count or self.num_levels, kernel_init=_HEAD_INIT, name="head_2"
        )
        return output_layer(embedding)
