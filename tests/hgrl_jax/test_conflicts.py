import functools

import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

import hgrl_jax
from hgrl_jax.graphs import packing
from tests.support import oracles

COUNTS = [12, 0, 1, 7, 12, 2]
TRAFFIC = oracles.make_random_traffic(0, COUNTS, 12)


@pytest.mark.parametrize("minima", [(5.0, 1000.0), (3.0, 2000.0)])
@pytest.mark.parametrize("seed", range(5))
def test_adjacency_equals_the_pairwise_oracle(seed, minima):
    aircraft = oracles.make_random_traffic(seed, COUNTS, 12)
    actual = np.asarray(hgrl_jax.conflict_adjacency(aircraft, *minima))
    assert actual.any()
    for index, count in enumerate(COUNTS):
        expected = oracles.compute_adjacency(oracles.get_rows(aircraft, index), *minima)
        np.testing.assert_array_equal(actual[index], np.pad(expected, (0, 12 - count)))


@pytest.mark.parametrize(
    ("other", "has_edge"),
    [
        ((5, 0, 0, 100, 0, 0), True),  # E = 1, diverging
        ((3, 4, 0, 100, 0, 0), True),
        ((0, 0, 1000, 0, 0, 0), True),
        ((5.001, 0, 0, 100, 0, 0), False),
        ((5.001, 0, 0, -100, 0, 0), True),
        ((6, 0, 0, 0, 100, 0), False),  # abeam: neither closing nor opening
        ((5, 5, 1000, -100, 0, 0), True),  # E = sqrt(3)
        ((5, 5, 1001, -100, 0, 0), False),
        ((0, 0, 1001, 0, 0, -3000), False),  # only horizontal closing counts
        ((0, 0, 0, 0, 0, 0), True),
    ],
)
def test_adjacency_at_the_thresholds(other, has_edge):
    actual = hgrl_jax.conflict_adjacency(oracles.make_aircraft((0,) * 6, other))
    np.testing.assert_array_equal(actual, [[False, has_edge], [has_edge, False]])


def test_minima_can_differ_per_snapshot():
    pair = oracles.make_aircraft((0,) * 6, (4, 0, 0, 100, 0, 0))
    batch = jax.tree.map(lambda part: np.stack([part, part]), pair)
    actual = hgrl_jax.conflict_adjacency(batch, np.array([3.0, 5.0]))
    np.testing.assert_array_equal(actual[:, 0, 1], [False, True])


def test_kernels_work_under_a_callers_jit_and_vmap():
    expected = hgrl_jax.conflict_adjacency(TRAFFIC)
    mapped = jax.jit(jax.vmap(hgrl_jax.conflict_adjacency))(TRAFFIC)
    np.testing.assert_array_equal(mapped, expected)
    build_graph = functools.partial(hgrl_jax.conflict_graph, max_edges=64)
    graph, overflow = jax.jit(jax.vmap(build_graph))(TRAFFIC)
    assert not overflow.any()
    np.testing.assert_array_equal(graph.n_edge[:, 0], expected.sum(axis=(1, 2)))


def test_nodes_and_edges_match_the_oracle():
    graph, overflow = hgrl_jax.conflict_graph(TRAFFIC, max_edges=128)
    assert not overflow
    parts = jraph.unbatch_np(jax.tree.map(np.array, graph))
    assert len(parts) == len(COUNTS) + 1
    for index, part in enumerate(parts[:-1]):
        rows = oracles.get_rows(TRAFFIC, index)
        np.testing.assert_allclose(part.nodes, oracles.compute_node_features(rows), rtol=1e-5)
        ends = sorted(zip(part.receivers, part.senders, strict=True))
        assert ends == list(map(tuple, np.argwhere(oracles.compute_adjacency(rows))))


def test_jraph_masks_batches_and_networks_accept_the_graphs():
    graph, _ = hgrl_jax.conflict_graph(TRAFFIC, max_edges=128)
    degree = np.asarray(hgrl_jax.conflict_adjacency(TRAFFIC)).sum(axis=-1)[TRAFFIC.mask]

    @jax.jit
    def apply_network(graph):
        network = jraph.GraphNetwork(None, lambda nodes, sent, received, _: received)
        masks = jraph.get_node_padding_mask, jraph.get_edge_padding_mask
        return network(graph).nodes, [mask(graph).sum() for mask in masks]

    received, real_counts = apply_network(graph)
    np.testing.assert_array_equal(received[: len(degree), 0], degree)
    assert real_counts == [sum(COUNTS), degree.sum()]
    batch = jraph.batch_np([jax.device_get(graph)] * 2)
    assert batch.n_node.tolist()[7:13] == COUNTS


def test_overflow_is_flagged_only_beyond_max_edges():
    colocated = oracles.make_aircraft(*[(0, 0, 0, 1, 0, 0)] * 4)
    assert hgrl_jax.conflict_graph(colocated, max_edges=11)[1]
    graph, overflow = hgrl_jax.conflict_graph(colocated, max_edges=12)
    assert not overflow
    assert graph.n_edge[0] == 12


@pytest.mark.parametrize("slots", [3, 17, 67])
def test_every_entry_of_any_adjacency_becomes_one_edge(slots):
    rng = np.random.default_rng(slots)
    adjacency = rng.random((2, slots, slots)) < np.array([0.9, 0.2])[:, None, None]
    list_edges = jax.jit(functools.partial(packing.list_edges, capacity=adjacency.sum()))
    senders, receivers, size = list_edges(adjacency, np.ones((2, slots), bool))
    assert size == adjacency.sum()
    entry = receivers * slots + senders % slots
    np.testing.assert_array_equal(np.sort(entry), np.flatnonzero(adjacency))


def test_no_slots_give_an_empty_graph():
    graph, overflow = hgrl_jax.conflict_graph(oracles.make_aircraft(), max_edges=2)
    assert (graph.n_node[0], graph.n_edge[0], overflow) == (0, 0, False)


def test_instructions_are_encoded_as_sign_and_magnitude():
    instructions = jnp.array([[-4000.0, 0.0, 20.0]])
    graph, _ = hgrl_jax.conflict_graph(
        oracles.make_aircraft((0,) * 6), 2, instructions=instructions
    )
    np.testing.assert_array_equal(graph.nodes[0, 7:], [-1, 0, 1, 4000, 0, 20])
