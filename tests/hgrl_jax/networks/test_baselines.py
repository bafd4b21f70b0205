import functools

import chex
import jax
import numpy as np
import pytest

from hgrl_jax.networks import asap, diffpool, mincut
from tests.support import baseline_cases as cases

parametrize_networks = pytest.mark.parametrize("name", cases.NETWORKS)


def make_graphs():
    rng = np.random.default_rng(0)
    nodes, edges = cases.make_random_graph(rng, 5, density=0)
    # The nodes of an isolated pair tie under most scores, and pooling drops one of five.
    pair = edges.copy()
    pair[1, 3] = pair[3, 1] = True
    sparse = [cases.make_random_graph(rng, size) for size in (0, 1, 7, 9, 9)]
    return [*sparse, (nodes, edges), (nodes, pair), cases.make_random_graph(rng, 6, 1)]


GRAPHS = make_graphs()
BATCH = cases.to_padded_graphs(GRAPHS, 9)


@functools.cache
def prepare_network(name):
    network = cases.NETWORKS[name]
    params = cases.make_random_params(network, BATCH, np.random.default_rng(1))
    return params, cases.make_gradient_function(network)


def run_network(name, batch):
    params, function = prepare_network(name)
    return function(params, batch)


def assert_close(actual, expected):
    chex.assert_trees_all_close(actual, expected, rtol=2e-4, atol=2e-4)


@parametrize_networks
def test_output_is_invariant_to_padding_and_other_graphs(name):
    network, (params, _) = cases.NETWORKS[name], prepare_network(name)
    wider = cases.to_padded_graphs(GRAPHS[:4], 14, fill_value=np.nan)
    apply = jax.jit(functools.partial(network.apply, method="apply_padded"))
    logits, penalty, *_ = apply({"params": params}, wider)
    expected_logits, expected_penalty = run_network(name, BATCH)[1]
    assert_close(logits, expected_logits[:4])
    assert_close(np.zeros(4) if penalty is None else penalty, expected_penalty[:4])


@parametrize_networks
@pytest.mark.parametrize("seed", range(3))
def test_output_is_invariant_to_node_order(name, seed):
    rng = np.random.default_rng(seed)
    orders = [rng.permutation(len(nodes)) for nodes, _ in GRAPHS]
    shuffled = [
        (nodes[order], edges[np.ix_(order, order)])
        for (nodes, edges), order in zip(GRAPHS, orders, strict=True)
    ]
    assert_close(
        run_network(name, cases.to_padded_graphs(shuffled, 9))[1], run_network(name, BATCH)[1]
    )


@parametrize_networks
def test_an_edge_changes_the_logits(name):
    logits, _ = run_network(name, BATCH)[1]
    assert np.abs(logits[5] - logits[6]).max() > 1e-4


@parametrize_networks
def test_every_parameter_gets_a_finite_gradient(name):
    gradients, _ = run_network(name, cases.to_padded_graphs(GRAPHS, 9, fill_value=np.nan))
    chex.assert_tree_all_finite(gradients)
    assert all(np.any(leaf != 0) for leaf in jax.tree.leaves(gradients))


@parametrize_networks
def test_empty_graphs_are_finite_with_biases_at_their_initial_zero(name):
    params, function = prepare_network(name)
    params = jax.tree.map(lambda leaf: leaf * (leaf.ndim == 2), params)
    chex.assert_tree_all_finite(function(params, cases.to_padded_graphs(GRAPHS[:1] * 8, 9)))


@pytest.mark.parametrize("name", ["diffpool", "mincut"])
def test_hard_assignments_give_finite_gradients(name):
    params, function = prepare_network(name)
    for scale in (30, 1000):
        hard = jax.tree.map(lambda leaf, scale=scale: scale * leaf, params["assignment_0"])
        chex.assert_tree_all_finite(function(params | {"assignment_0": hard}, BATCH))


def test_clusters_shrink_by_the_ratio_from_the_median_size():
    network = diffpool.DiffPool(max_nodes=40, median_nodes=15)
    assert network.cluster_counts == [12, 10, 8]
    assert network.clone(median_nodes=0).cluster_counts == [1, 1, 1]


TWO_PAIRS = np.kron(np.eye(2), [[0.0, 1.0], [1.0, 0.0]])
BY_PAIR = np.repeat(np.eye(2), 2, axis=0)


def test_diffpool_losses_of_two_pairs():
    mask = np.ones(4, bool)
    # Pair by pair, S S' = A + I, so the residual is I, of norm 2.
    losses = diffpool.compute_losses(100 * BY_PAIR, TWO_PAIRS, mask)
    np.testing.assert_allclose(losses, [2 / 16, 0], atol=1e-6)
    # With a uniform assignment, each of the 16 residuals is 0.5 in magnitude.
    losses = diffpool.compute_losses(np.zeros((4, 2)), TWO_PAIRS, mask)
    np.testing.assert_allclose(losses, [2 / 16, np.log(2)], atol=1e-6)


def test_mincut_losses_of_two_pairs():
    np.testing.assert_allclose(mincut.compute_losses(BY_PAIR, TWO_PAIRS), [-1, 0], atol=1e-6)
    across_pairs = np.tile(np.eye(2), (2, 1))
    np.testing.assert_allclose(mincut.compute_losses(across_pairs, TWO_PAIRS), [0, 0], atol=1e-6)
    # All in one cluster: diag(1, 0) against I / sqrt(2). No edge, so no cut.
    single_cluster = mincut.compute_losses(np.eye(2)[[0, 0, 0, 0]], np.zeros((4, 4)))
    np.testing.assert_allclose(single_cluster, [0, (2 - 2**0.5) ** 0.5], atol=1e-6)


def test_a_cluster_takes_the_maximum_of_its_members_only():
    hidden = np.array([[-1.0, 5.0], [-2.0, 7.0], [9.0, -9.0]])
    members = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]], bool)
    expected = [[-1, 7], [-1, 7], [9, -9]]
    np.testing.assert_array_equal(asap.compute_cluster_maximum(hidden, members), expected)
