import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest

import hgrl_jax
from tests.support import oracles

COUNTS = [12, 9, 1, 5, 7]
NETWORK = hgrl_jax.HGRL(max_nodes=12, num_layers=4, width=16, pool_ratio=0.6)
SCALING = {
    "mean": np.float32([0, 0, 35000, 300, 0, 0, 0]),
    "scale": np.float32([7, 7, 1000, 150, 1000, 1, 1]),
}
WEIGHTS = np.random.default_rng(0).normal(size=(len(COUNTS), 4)).astype(np.float32)


@jax.jit
def compute_logits_and_gradient(params, aircraft):
    def compute_objective(params):
        graph, _ = hgrl_jax.conflict_graph(aircraft, max_edges=256)
        logits = NETWORK.apply({"params": params, "scaling": SCALING}, graph)[:-1]
        return jnp.sum(logits * WEIGHTS), logits

    gradient, logits = jax.grad(compute_objective, has_aux=True)(params)
    return logits, gradient


@pytest.fixture(scope="module")
def params():
    graph, _ = hgrl_jax.conflict_graph(oracles.make_random_traffic(0, COUNTS, 12), 256)
    shapes = jax.eval_shape(NETWORK.init, jax.random.key(0), graph)["params"]
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda s: rng.normal(0, 0.3, s.shape).astype("f"), shapes)


def compute_reference_logits(params, aircraft):
    rows = [oracles.get_rows(aircraft, index) for index in range(len(COUNTS))]
    nodes = [(oracles.compute_node_features(r) - SCALING["mean"]) / SCALING["scale"] for r in rows]
    graphs = zip(nodes, map(oracles.compute_adjacency, rows), strict=True)
    return np.array([oracles.compute_hgrl_logits(params, *graph, 4, 0.6) for graph in graphs])


def make_batch(*scenes):
    """Pads `scenes` to the batch shape that the other tests compile."""
    states = np.full((len(COUNTS), 12, 6), np.nan, np.float32)
    for index, rows in enumerate(scenes):
        states[index, : len(rows)] = np.reshape(rows, (-1, 6))
    return hgrl_jax.Aircraft(*np.moveaxis(states, -1, 0), np.isfinite(states[..., 0]))


@pytest.mark.parametrize("seed", range(3))
def test_outputs_and_gradients_equal_an_unpadded_reference_implementation(params, seed):
    aircraft = oracles.make_random_traffic(seed, COUNTS, 12)
    logits, gradient = compute_logits_and_gradient(params, aircraft)
    exact = jax.tree.map(np.float64, params)
    np.testing.assert_allclose(logits, compute_reference_logits(exact, aircraft), atol=1e-4)
    rng = np.random.default_rng(seed)
    for layer, parts in exact.items():
        for name, part in parts.items():
            step = 1e-8 * rng.normal(size=part.shape)
            up, down = (
                compute_reference_logits(exact | {layer: parts | {name: perturbed}}, aircraft)
                for perturbed in (part + step, part - step)
            )
            slope = np.sum(np.asarray(gradient[layer][name]) * step) / 1e-8
            expected = np.sum((up - down) * WEIGHTS) / 2e-8
            assert slope == pytest.approx(expected, rel=1e-3, abs=1e-3), (layer, name)


def test_output_is_invariant_to_the_value_and_position_of_padding(params):
    aircraft = oracles.make_random_traffic(0, COUNTS, 12)
    other = jax.tree.map(lambda part: np.nan_to_num(part[:, ::-1], nan=7e8), aircraft)
    expected, actual = (compute_logits_and_gradient(params, a) for a in (aircraft, other))
    for expected_leaf, actual_leaf in zip(*map(jax.tree.leaves, (expected, actual)), strict=True):
        np.testing.assert_allclose(actual_leaf, expected_leaf, atol=1e-4)


def test_tied_scores_do_not_depend_on_the_order_of_the_rows(params):
    pair = [(0, 0, 35000, 400, 0, 0), (2, 0, 35000, -400, 0, 0)]
    rows = np.array(pair + [(30 * n, 40, 36000, 0, 300 + n, 0) for n in range(3)])
    rng = np.random.default_rng(0)
    logits, _ = compute_logits_and_gradient(
        params, make_batch(*[rng.permutation(rows) for _ in COUNTS])
    )
    np.testing.assert_allclose(logits, np.tile(logits[0], (len(COUNTS), 1)), atol=1e-5)


def test_empty_single_edgeless_and_stacked_traffic_is_finite(params):
    separated = [(30 * n, 0, 35000, 400, 0, 0) for n in range(5)]
    stacked = [(0, 0, 35000, 0, 0, 0), (0, 0, 36000, 0, 0, 0)]
    actual = compute_logits_and_gradient(
        params, make_batch([], separated[:1], separated, stacked, [])
    )
    assert all(np.isfinite(part).all() for part in jax.tree.leaves(actual))
    np.testing.assert_array_equal(actual[0][0], actual[0][4])


def test_any_graphs_tuple_works_and_an_oversized_graph_gets_nan():
    def make_ring(size):
        ends = np.arange(size)
        nodes = np.random.default_rng(size).normal(size=(size, 3))
        sizes = np.array([size])
        return jraph.GraphsTuple(nodes, None, ends, np.roll(ends, 1), None, sizes, sizes)

    network = hgrl_jax.HGRL(max_nodes=5, num_levels=2, num_layers=2, width=4)
    graph = jraph.pad_with_graphs(
        jraph.batch_np([make_ring(3), make_ring(6), make_ring(5)]), 40, 20, 5
    )
    logits, _ = jax.jit(network.init_with_output)(jax.random.key(0), graph)
    assert np.isfinite(logits).all(axis=1).tolist() == [True, False, True, True, True]
