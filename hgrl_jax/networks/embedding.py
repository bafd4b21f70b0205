"""Embeddings of edge features and positions for the first layer of a network."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrl_jax.graphs import padding
from hgrl_jax.networks import classifier

_MESSAGE_WIDTH = 16
# The natural logarithm of the frequency scale is uniform within this distance of 0.
_LOG_SCALE_RANGE = 0.6


def aggregate_messages(batch: padding.PaddedGraphs) -> jax.Array:
    """Returns `[B, N, 32]` the sum and the maximum of a dense layer on `batch.edges`."""
    assert batch.edges is not None
    degree = jnp.sum(batch.adjacency, axis=-1, keepdims=True)
    edge_mask = jax.lax.broadcasted_iota(int, batch.edges.shape[:-1], 2) < degree
    messages = nn.relu(classifier.linear(batch.edges, _MESSAGE_WIDTH, "message"))
    messages = jnp.where(edge_mask[..., None], messages, 0.0)
    return jnp.concatenate([messages.sum(axis=-2), messages.max(axis=-2)], axis=-1)


def _sample_frequencies(key: jax.Array, shape: tuple[int, int]) -> jax.Array:
    direction_key, scale_key = jax.random.split(key)
    log_scale = jax.random.uniform(scale_key, (1, shape[1]), minval=-1, maxval=1)
    return jax.random.normal(direction_key, shape) * jnp.exp(_LOG_SCALE_RANGE * log_scale)


def _estimate_sine(turns: jax.Array) -> jax.Array:
    """Approximates `sin(2 pi turns)` within 0.06 by two parabolas, which is faster on CPU."""
    fraction = turns - jnp.round(turns)
    return 16 * fraction * (0.5 - jnp.abs(fraction))


class FourierFeatures(nn.Module):
    """A linear map of random Fourier features (Rahimi and Recht, 2007).

    It can learn a function that varies over about one unit of its `[..., F]` input.

    Attributes:
        count: the number of frequencies, which are sampled once and not trained.
        width: the size of the output.
    """

    count: int
    width: int

    @nn.compact
    def __call__(self, position: jax.Array) -> jax.Array:
        shape = position.shape[-1], self.count
        frequencies = jax.lax.stop_gradient(self.param("fixed", _sample_frequencies, shape))
        turns = jnp.matmul(position, frequencies / (2 * jnp.pi), precision="highest")
        sine, cosine = (
            classifier.linear(
                _estimate_sine(turns + phase), self.width, name, use_bias=False, gain=0.01
            )
            for name, phase in (("sine", 0.0), ("cosine", 0.25))
        )
        return sine + cosine
