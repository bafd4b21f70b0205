"""Graphs padded to one static size, as top-k and sparsemax require."""

import functools
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import jraph


class PaddedGraphs(NamedTuple):
    """`B` graphs, one per row. Real nodes come first, and padding is all zeros.

    Attributes:
        nodes: `[B, N, F]` features.
        adjacency: `[B, N, N]` bool; entry `(i, j)` is an edge from `j` to `i`.
        mask: `[B, N]`, true for real nodes.
        edges: `[B, N, K, P]` features of the edges into each node, in order of the
            sender, for the networks that read them.
    """

    nodes: jax.Array
    adjacency: jax.Array
    mask: jax.Array
    edges: jax.Array | None = None

    def take(self, index: Any, slots: int) -> Self:
        """Returns the graphs at `index`, none of which has more than `slots` nodes."""
        return type(self)(
            self.nodes[index, :slots],
            self.adjacency[index, :slots, :slots],
            self.mask[index, :slots],
            None if self.edges is None else self.edges[index, :slots],
        )


@functools.partial(jax.jit, static_argnames=("max_nodes", "max_degree"))
def pad_graphs(
    graph: jraph.GraphsTuple, max_nodes: int, max_degree: int = 0
) -> tuple[PaddedGraphs, jax.Array]:
    """Pads each graph, padding graphs included, and flags the invalid ones.

    Self-loops are dropped, and duplicate edges are merged. A graph is invalid, and
    its row empty, if it has a non-finite feature or more than `max_nodes`
    nodes. jraph's padding graph may be of any size: it is the last graph with nodes,
    its nodes are identical, and it has only self-loops.

    Args:
        graph: any graphs whose `nodes` are one `[total, F]` array.
        max_nodes: `N`.
        max_degree: `K`, or 0 to ignore `graph.edges`, `[E, P]`. A graph with a larger
            in-degree is invalid.
    """
    chex.assert_rank(graph.nodes, 2)
    features = jnp.asarray(graph.nodes, float)
    n_node = jnp.asarray(graph.n_node)
    graph_count = len(n_node)
    offsets = jnp.cumsum(n_node) - n_node
    node_graph = jnp.searchsorted(jnp.cumsum(n_node), jnp.arange(len(features)), side="right")
    # The extra row keeps indexing valid for a batch with no nodes.
    features = jnp.pad(features, ((0, 1), (0, 0)))
    node_graph = jnp.append(node_graph, graph_count)

    senders, receivers = (
        jnp.zeros(0, int) if ends is None else jnp.asarray(ends)
        for ends in (graph.senders, graph.receivers)
    )
    edge_graph = jnp.where(senders == receivers, graph_count, node_graph[receivers])

    def reduce_any(flags: jax.Array, segment_ids: jax.Array) -> jax.Array:
        return jnp.zeros(graph_count, bool).at[segment_ids].max(flags, mode="drop")

    has_distinct_nodes = reduce_any(
        jnp.any(features != features[offsets[node_graph]], axis=1), node_graph
    )
    has_edges = reduce_any(jnp.ones_like(edge_graph, bool), edge_graph)
    is_padding = (offsets + n_node == n_node.sum()) & ~has_distinct_nodes & ~has_edges
    is_oversized = n_node > max_nodes
    has_nonfinite = reduce_any(~jnp.all(jnp.isfinite(features), axis=1), node_graph)
    is_skipped = is_oversized | has_nonfinite

    slot = jnp.arange(max_nodes)[None]
    mask = (slot < n_node[:, None]) & ~is_skipped[:, None]
    nodes = jnp.where(mask[..., None], features[offsets[:, None] + slot], 0.0)
    edge_graph = jnp.where(is_skipped[edge_graph], graph_count, edge_graph)
    edge_index = edge_graph, receivers - offsets[edge_graph], senders - offsets[edge_graph]
    adjacency = jnp.zeros((graph_count, max_nodes, max_nodes), bool)
    adjacency = adjacency.at[edge_index].set(True, mode="drop")
    padded = PaddedGraphs(nodes, adjacency, mask)
    is_invalid = has_nonfinite | (is_oversized & ~is_padding)
    if max_degree:
        chex.assert_shape(graph.edges, (len(senders), None))
        values = jnp.asarray(graph.edges, float)
        edge_rank = jnp.cumsum(adjacency, axis=-1)[edge_index] - 1
        edges = jnp.zeros((graph_count, max_nodes, max_degree, values.shape[1]))
        edges = edges.at[(*edge_index[:2], edge_rank)].set(values, mode="drop")
        padded = padded._replace(edges=edges)
        is_invalid |= jnp.any(jnp.sum(adjacency, axis=-1) > max_degree, axis=-1)
    return padded, is_invalid
