import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hgrl_jax
from hgrl_jax.layers import pooling, sparsemax
from tests.support import oracles


def test_sparsemax_equals_the_sorting_algorithm():
    scores = np.random.default_rng(0).normal(size=(60, 9))
    scores *= np.geomspace(0.01, 100, 60)[:, None]
    expected = [oracles.sparsemax(row) for row in scores]
    np.testing.assert_allclose(hgrl_jax.sparsemax(scores), expected, atol=1e-5)


@pytest.mark.parametrize("length", [9, 70], ids=["pairwise", "sorted"])
def test_the_loop_free_threshold_gives_sparsemax_with_ties(length):
    scores = np.random.default_rng(0).normal(size=(60, length)).round(1)
    scores *= np.geomspace(0.01, 100, 60)[:, None]
    shifted = np.maximum(scores - scores.max(axis=1, keepdims=True), -2)
    actual = np.maximum(shifted - jax.jit(sparsemax.compute_threshold)(shifted), 0)
    np.testing.assert_allclose(actual, [oracles.sparsemax(row) for row in scores], atol=1e-5)


def test_masked_sparsemax_ignores_padding_and_a_fully_masked_row_has_zero_gradient():
    scores = jnp.array([[-2.0, -2.2, np.nan], [1.0, np.inf, np.nan]])
    mask = jnp.array([[True, True, False], [False] * 3])
    actual = hgrl_jax.sparsemax(scores, mask)
    np.testing.assert_allclose(actual, [[0.6, 0.4, 0], [0, 0, 0]], atol=1e-6)
    gradient = jax.jit(jax.grad(lambda s: hgrl_jax.sparsemax(s, mask)[:, 0].sum()))
    np.testing.assert_allclose(gradient(scores), [[0.5, -0.5, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("count", "ratio", "expected"), [(25, 0.6, 15), (50, 0.3, 15), (4, 0.8, 4), (0, 0.8, 0)]
)
def test_pool_size_is_exact(count, ratio, expected):
    assert pooling.compute_pool_size(count, ratio) == expected
    assert pooling.compute_pool_size(jnp.array(count), ratio) == expected


def test_score_is_the_distance_from_the_neighbors_mean():
    hidden = jnp.array([[1.0, 2], [3, 0], [5, 8], [1, -6]])
    star = np.zeros((4, 4), bool)
    star[0, 1:3] = star[1:3, 0] = True
    # Node 0 is compared with (4, 4), nodes 1 and 2 with node 0; node 3 is isolated.
    np.testing.assert_allclose(hgrl_jax.information_score(hidden, star), [5, 4, 10, 7])
    pool = jax.jit(lambda *graph: hgrl_jax.top_k_pool(*graph, ratio=0.75))
    pooled, weights, mask = pool(hidden, star, np.ones(4, bool))
    np.testing.assert_array_equal(pooled, np.asarray(hidden)[[2, 3, 0]])
    np.testing.assert_array_equal(weights, [[0, 0, 1], [0, 0, 0], [1, 0, 0]])
    assert mask.all()


def test_scores_within_rounding_are_tied_and_padding_ranks_last():
    scores, mask = (
        jnp.array([9.0, 1, 1 + 1e-6, 2]),
        jnp.array([False, True, True, True]),
    )
    rank = jax.jit(pooling.rank_nodes)
    np.testing.assert_array_equal(rank(scores, mask, 1e-5), [3, 1, 2, 0])
    np.testing.assert_array_equal(rank(scores, mask, 1e-5, jnp.arange(4.0)), [3, 2, 1, 0])


def test_a_large_graph_is_ranked_by_score_then_priority_then_row():
    scores, priority = np.random.default_rng(0).integers(0, 4, (2, 70)).astype("f")
    mask = np.arange(70) % 9 > 0
    expected = sorted(np.flatnonzero(mask), key=lambda i: (-scores[i], -priority[i], i))
    rank = jax.jit(pooling.rank_nodes)(scores, mask, 0.5, priority)
    np.testing.assert_array_equal(np.argsort(rank), [*expected, *np.flatnonzero(~mask)])
