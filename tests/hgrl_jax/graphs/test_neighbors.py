"""Large snapshots get the same graphs from the neighbour searches as from testing every pair."""

import jax
import jraph
import numpy as np
import pytest

import hgrl_jax
from experiments.benchmarks import kernels
from hgrl_jax import lookahead
from hgrl_jax.graphs import neighbors
from tests.support import oracles

SLOTS = neighbors.MIN_SLOTS + 3
SEPARATION_NM = np.array([5.0, 3.0, 5.0, 8.0])


def make_batch(span_nm):
    """Returns full, empty, single and partial snapshots, with padding at random slots."""
    aircraft = oracles.make_random_traffic(0, [SLOTS, 700, 0, 1], SLOTS, span_nm)
    order = np.random.default_rng(0).permutation(SLOTS)
    return jax.tree.map(lambda state: state[[1, 0, 2, 3]][:, order], aircraft)


def list_dense_edges(adjacency, mask):
    graph, receiver, sender = np.nonzero(adjacency)
    index = np.cumsum(mask).reshape(mask.shape) - 1
    return sorted(zip(index[graph, sender], index[graph, receiver], strict=True))


def list_graph_edges(graph):
    size = graph.n_edge[:-1].sum()
    senders, receivers = np.asarray(graph.senders[:size]), np.asarray(graph.receivers[:size])
    graph_of_node = np.repeat(np.arange(len(graph.n_node)), graph.n_node)
    assert (np.diff(graph_of_node[receivers]) >= 0).all()
    return sorted(zip(senders, receivers, strict=True))


# From all aircraft in one cell to a span on which the hashed grid wraps around many times.
@pytest.mark.parametrize("span_nm", [1.0, 150.0, 1500.0])
def test_conflict_search_finds_the_dense_edges(span_nm):
    aircraft = make_batch(span_nm)
    adjacency = hgrl_jax.conflict_adjacency(aircraft, SEPARATION_NM)
    graph, overflow = hgrl_jax.conflict_graph(aircraft, 1_200_000, SEPARATION_NM)
    assert adjacency.any() and not overflow
    assert list_graph_edges(graph) == list_dense_edges(adjacency, aircraft.mask)
    assert graph.n_edge[:-1].tolist() == adjacency.sum((1, 2)).tolist()


def test_overflow_is_flagged_exactly_when_edges_are_missing():
    aircraft = make_batch(150.0)
    adjacency = hgrl_jax.conflict_adjacency(aircraft)
    graph, overflow = hgrl_jax.conflict_graph(aircraft, int(adjacency.sum()))
    assert not overflow and list_graph_edges(graph) == list_dense_edges(adjacency, aircraft.mask)
    assert hgrl_jax.conflict_graph(aircraft, int(adjacency.sum()) - 1)[1]


@pytest.mark.parametrize("span_nm", [150.0, 1500.0])
def test_look_ahead_search_finds_the_dense_edges(span_nm):
    aircraft = make_batch(span_nm)
    adjacency = hgrl_jax.look_ahead_adjacency(aircraft, 4, SEPARATION_NM)
    graph = hgrl_jax.look_ahead_graph(aircraft, 4, SEPARATION_NM)
    assert list_graph_edges(graph) == list_dense_edges(adjacency, aircraft.mask)
    graph = jraph.unpad_with_graphs(graph)
    offset_nm = graph.nodes[graph.senders, :2] - graph.nodes[graph.receivers, :2]
    range_nm = graph.edges[:, lookahead.PAIR_FEATURES.index("range_nm")]
    np.testing.assert_allclose(range_nm, np.hypot(*offset_nm.T), rtol=1e-4)


def test_the_tree_peer_finds_the_same_look_ahead_edges():
    aircraft = oracles.make_random_traffic(1, [300], 300, 300.0)
    expected = list_dense_edges(hgrl_jax.look_ahead_adjacency(aircraft), aircraft.mask)
    assert sorted(map(tuple, kernels.find_tree_look_ahead_edges(aircraft))) == expected
