"""Packs padded nodes and their edges into one `jraph.GraphsTuple`."""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import jraph

_BITS = 8
_MAX_RUN_LENGTH = 32


class EdgeList(NamedTuple):
    """Edges in order of graph, as indices into the flattened `[..., N]` slots.

    Attributes:
        senders: `[E]`; entries from `size` on are undefined.
        receivers: `[E]` the destination of each edge, indexed and padded like `senders`.
        size: the number of edges. If it exceeds `E`, the excess edges are missing.
    """

    senders: jax.Array
    receivers: jax.Array
    size: jax.Array


def _locate_rank(counts: jax.Array, rank: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the bin, and the rank within it, of each `[E]` `rank`, given `[E, L]` `counts`."""
    counts = counts.astype(float)
    bin_count = counts.shape[1]
    # On a CPU a matmul is much faster than `cumsum`, and exact for small integers.
    is_preceding = counts @ jnp.tri(bin_count).T <= rank[:, None]
    preceding_count = jnp.sum(counts, axis=1, where=is_preceding).astype(int)
    return jnp.minimum(is_preceding.sum(axis=1), bin_count - 1), rank - preceding_count


def _find_true_entries(
    adjacency: jax.Array, has_nodes: jax.Array, capacity: int
) -> tuple[jax.Array, ...]:
    """Returns the graph, row and column of `capacity` true entries, and their total count.

    Entries are ordered by graph; those beyond the count are undefined. `jnp.nonzero`
    would take a cumulative sum over all of `[B, N, N]`. Edges are sparse, so it is much
    cheaper to pack the flags into bytes, count bits per run, and search only non-empty runs.
    """
    slots = adjacency.shape[-1]
    band_height = -(-slots // _BITS)
    # Bit k holds the k-th band of rows. The last bands overlap, as padding is slow.
    starts = [min(band * band_height, slots - band_height) for band in range(_BITS)]
    packed = jnp.zeros((len(adjacency), band_height, slots), jnp.uint8)
    for band, start in enumerate(starts):
        is_new_row = jnp.arange(start, start + band_height)[None, :, None] >= band * band_height
        packed |= (adjacency[:, start : start + band_height] & is_new_row).astype(jnp.uint8) << band
    length = max(n for n in range(1, _MAX_RUN_LENGTH + 1) if packed.size % n == 0)
    # The branch makes XLA materialise the bytes. Fused with later ops, the pairwise work
    # would not be vectorised, and `optimization_barrier` does not prevent that.
    packed = jax.lax.cond(has_nodes, lambda p: p, jnp.zeros_like, packed)
    runs = packed.reshape(-1, length)
    counts = jax.lax.population_count(runs).sum(axis=1, dtype=int)
    ends = jnp.cumsum(counts)
    edge_index = jnp.arange(capacity)
    run = jnp.minimum(jnp.searchsorted(ends, edge_index, side="right"), len(runs) - 1)
    rank = edge_index - (ends[run] - counts[run])
    byte, rank = _locate_rank(jax.lax.population_count(runs[run]), rank)
    bits = (runs[run, byte][:, None] >> jnp.arange(_BITS, dtype=jnp.uint8)[None]) & 1
    bit = _locate_rank(bits, rank)[0]
    graph_id, row, column = jnp.unravel_index(run * length + byte, packed.shape)
    return graph_id, jnp.array(starts)[bit] + row, column, ends[-1]


def list_edges(adjacency: jax.Array, mask: jax.Array, capacity: int) -> EdgeList:
    """Lists up to `capacity` edges of `[..., N, N]` `adjacency`; `(i, j)` runs from `j` to `i`.

    `mask`, `[..., N]`, is true for real nodes.
    """
    slots = mask.shape[-1]
    chex.assert_shape(adjacency, (*mask.shape, slots))
    if slots == 0:
        no_index = jnp.zeros(capacity, int)
        return EdgeList(no_index, no_index, jnp.zeros((), int))
    graph_id, row, column, count = _find_true_entries(
        adjacency.reshape(-1, slots, slots), mask.any(), capacity
    )
    return EdgeList(graph_id * slots + column, graph_id * slots + row, count)


def pack_graphs(
    nodes: jax.Array, mask: jax.Array, edge_list: EdgeList, edges: jax.Array | None = None
) -> jraph.GraphsTuple:
    """Packs a batch of padded graphs in row-major order, followed by one padding graph.

    Args:
        nodes: `[..., N, F]` node features.
        mask: `[..., N]`, true for real nodes.
        edge_list: the `E` edges.
        edges: `[E, P]` their features; by default a single 1.
    """
    *batch, slots = mask.shape
    chex.assert_shape(nodes, (*batch, slots, None))
    graph_count, capacity = math.prod(batch), len(edge_list.senders)
    if slots == 0:
        nodes = jnp.zeros((*batch, 1, nodes.shape[-1]), nodes.dtype)
        mask, slots = jnp.zeros((*batch, 1), bool), 1
    slot_count = graph_count * slots
    node_mask = mask.reshape(-1)
    n_node = mask.reshape(graph_count, slots).sum(axis=1)
    packed_index = jnp.where(node_mask, jnp.cumsum(node_mask) - 1, slot_count + 1)
    source = jnp.full(slot_count + 1, slot_count)
    source = source.at[packed_index].set(jnp.arange(slot_count), mode="drop")
    edge_mask = jnp.arange(capacity) < edge_list.size
    edges = jnp.ones((capacity, 1), nodes.dtype) if edges is None else edges
    graph_id = jnp.where(edge_mask, edge_list.receivers // slots, graph_count)
    first_padding = n_node.sum()
    return jraph.GraphsTuple(
        nodes=nodes.reshape(slot_count, -1).at[source].get(mode="fill", fill_value=0),
        edges=jnp.where(edge_mask[:, None], edges, 0),
        senders=jnp.where(edge_mask, packed_index[edge_list.senders], first_padding),
        receivers=jnp.where(edge_mask, packed_index[edge_list.receivers], first_padding),
        globals=None,
        n_node=jnp.append(n_node, slot_count + 1 - first_padding),
        n_edge=jnp.bincount(graph_id, length=graph_count + 1),
    )
