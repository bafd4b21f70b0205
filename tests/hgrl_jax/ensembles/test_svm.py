import functools

import jax
import numpy as np
import pytest
import sklearn.svm

from hgrl_jax.ensembles import svm, voting
from tests.support import factor_samples


@functools.partial(jax.jit, static_argnames="num_levels")
def fit_and_predict(points, level, queries, cost, num_levels=4):
    solution = svm.fit(points.T[None], level, cost=cost, num_levels=num_levels, capacity=160)
    values = svm.compute_decision_values(
        points.T, solution.coefficients[0], solution.bias[0], queries.T
    )
    return solution, values, svm.predict_levels(values)[0]


def make_clusters(seed):
    rng = np.random.default_rng(seed)
    level = 1 + rng.permutation(200) % 4
    points = np.float32(rng.normal(size=(200, 5)) + 0.7 * level[:, None])
    return points, level, points[:50] + np.float32(0.3)


@pytest.mark.parametrize("cost", [0.01, 1.0, 100.0])
@pytest.mark.parametrize("kind", ["distinct", "tied", "real"])
def test_decision_values_match_scikit_learn(cost, kind):
    points, level, queries = make_clusters(0)
    if kind == "tied":
        points = np.round(points / 3)
    if kind == "real":
        columns, level = factor_samples.load_swiss_factors()
        real = np.transpose([columns[n] for n in ("Nb", "F5", "Dens", "Conv", "hpro_2")])
        points, level, queries = real[:200], level[:200], real[220:]
    solution, values, _ = fit_and_predict(points, level, queries, cost)
    peer = sklearn.svm.SVC(C=cost, gamma=0.5, tol=1e-7, decision_function_shape="ovo")
    expected = peer.fit(points, level).decision_function(queries)
    assert solution.converged
    np.testing.assert_allclose(values.T, expected, atol=10 * svm.TOLERANCE)


def test_the_solution_meets_the_optimality_conditions():
    points, level, _ = make_clusters(1)
    solution, _, _ = fit_and_predict(points, level, points[:50], 1.0)
    beta, sign = np.float64(solution.coefficients[0, 0]), (level == 1) - 1.0 * (level == 2)
    gram = np.exp(-0.5 * np.sum((points[:, None] - points[None]) ** 2, axis=-1))
    margin, alpha = sign * (gram @ beta + float(solution.bias[0, 0])), beta * sign
    assert not beta[sign == 0].any()
    assert abs(beta.sum()) < 1e-4
    assert alpha.min() == 0
    assert alpha.max() == 1
    assert np.all(margin[(sign != 0) & (alpha < 1)] > 1 - svm.TOLERANCE)
    assert np.all(margin[alpha > 0] < 1 + svm.TOLERANCE)


@pytest.mark.parametrize("present", [(1, 4), (2, 3), (1, 2), (3,)])
def test_a_level_without_samples_is_never_predicted(present):
    points, level, queries = make_clusters(2)
    level = np.where(np.isin(level, present), level, 0)
    _, values, predicted = fit_and_predict(points, level, queries, 1.0)
    assert np.isfinite(values).all()
    assert set(predicted.tolist()) == set(present)


def test_the_dag_tests_the_extreme_levels_first_and_then_the_winner_against_the_middle():
    # Rows: 1 v 2, 1 v 3, 2 v 3. In the first two columns each level wins once.
    values = np.float32([[1, -1, 1, -1], [-1, 1, 1, -1], [1, -1, -1, -1]])
    level, probabilities = jax.jit(svm.predict_levels)(values)
    assert level.tolist() == [2, 2, 1, 3]
    np.testing.assert_allclose(probabilities[:, 0], 1 / 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("votes", "vote_weights", "expected"),
    [
        ([1, 1, 1, 2, 3, 3], [1] * 6, 1),
        ([1, 1, 2, 2, 3, 3], [1] * 6, 2),
        ([1, 1, 1, 3, 3, 3], [1] * 6, 3),
        ([1, 1, 1, 2, 2, 2], [1] * 6, 2),
        ([1, 2, 2, 3, 3, 3], [1, 1, 1, 1, 1, 0], 2),
        ([1, 2, 2, 2, 3, 3], [4, 1, 1, 1, 1, 1], 1),
    ],
)
def test_a_tied_vote_goes_to_the_level_nearest_the_median_then_up(votes, vote_weights, expected):
    majority = jax.jit(voting.select_majority, static_argnums=2)
    assert majority(np.array(votes)[:, None], np.float32(vote_weights), 3).tolist() == [expected]
