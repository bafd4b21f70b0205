import jax
import numpy as np
import pytest
from scipy import special

from hgrl_jax.forecasting import mixture, neighborhoods, paths, predictors, weights
from hgrl_jax.forecasting.history import History
from tests.support import flights, routes

SPEED_KT = np.array([480.0], np.float32)


def make_fork():
    """Returns an aircraft that turns 30 degrees either way; the order of the two alternates."""
    distance_nm, sides = 8 * np.array([[2], [5], [10]]), np.array([[1, -1], [-1, 1], [1, -1]])
    means, ones = np.zeros((5, 1, 3, 2), np.float32), np.ones((1, 3, 2), np.float32)
    means[0], means[1], means[3] = distance_nm * np.sqrt(0.75), distance_nm * sides / 2, 30 * sides
    return mixture.Mixture(
        special.logit(np.array([[0.999, 0.999, 0.5]])),
        np.log(np.where(sides > 0, 0.75, 0.25))[None],
        means,
        np.full_like(means, 0.1),
        9 * ones,
        np.stack([9 * sides[None], -9 * ones, -9 * ones]),
    )


def test_a_path_keeps_to_one_branch_and_the_knots_keep_their_distributions():
    keys = jax.random.split(jax.random.key(0), 1)
    sampled = jax.device_get(jax.jit(paths.sample_paths)(make_fork(), SPEED_KT, keys))
    is_right = sampled.motion[1, :, 0] > 0
    assert is_right.sum(axis=1).tolist() == [24, 24, 24]
    assert (is_right == is_right[0]).all()
    np.testing.assert_array_equal(sampled.changes[0, :, 0], is_right)
    # Half of the tracks end, uniformly from minute 5 to minute 10.
    counts = [np.sum(sampled.end_min >= minute) for minute in (5, 7.5, 10)]
    np.testing.assert_allclose(counts, [32, 24, 16], atol=1)


def test_interpolation_follows_a_turn_at_constant_speed():
    def compute_turn(minute):
        # A right turn at 10 degrees and 8 NM a minute, climbing at 500 ft/min.
        radius_nm, angle = 8 / np.radians(10), np.radians(10 * minute)
        position = radius_nm * np.sin(angle), radius_nm * (1 - np.cos(angle))
        return [*position, 500 * minute, 10 * minute, 0]

    motion = np.transpose([compute_turn(2), compute_turn(5)])[..., None, None]
    sampled = paths.Paths(motion, np.zeros((3, 2, 1, 1), bool), None)
    for minute in range(1, 6):
        actual = paths.interpolate_paths(sampled, SPEED_KT, minute)[0].ravel()
        np.testing.assert_allclose(actual[:4], compute_turn(minute)[:4], atol=0.1)
        assert actual[4] == pytest.approx(0, abs=1)


def test_a_point_depends_neither_on_other_horizons_nor_on_other_rows():
    # A chain of crossing aircraft at one level, each of which can alter its neighbours' paths.
    chain = [(12 * i, 25 * (-1) ** i, 35_000, 90 + 50 * (-1) ** i) for i in range(10)]
    states = flights.make_states(*chain)
    history = History.from_table(states)
    rows, predictor = (
        flights.find_rows(history, states),
        predictors.NetworkPredictor(weights.load_weights()),
    )
    points, is_tracked = predictor(history, rows, np.arange(1, 31))
    for index, horizons_min in ([7, 0], [2]), ([4], [7, 30]):
        actual = predictor(history, rows[index], np.array(horizons_min))
        selection = np.ix_(index, np.array(horizons_min) - 1)
        np.testing.assert_allclose(actual[0], points[selection], rtol=1e-5, atol=1e-3)
        np.testing.assert_array_equal(actual[1], is_tracked[selection])


def test_predict_paths_works_under_jit_and_continues_straight_flight():
    states = flights.make_states((0, 0, 35_000, 90))
    history = History.from_table(states)
    inputs = neighborhoods.find_neighborhoods(
        history, flights.find_rows(history, states), paths.get_knots_min(2)
    )
    predict = jax.jit(predictors.predict_paths)
    points, is_tracked = predict(weights.load_weights(), inputs, jax.random.key(0))
    assert points.shape == (*is_tracked.shape, 8) == (1, 2, paths.SAMPLE_COUNT, 8)
    expected = [[0, routes.STEP_DEG, 35_000], [0, 2 * routes.STEP_DEG, 35_000]]
    np.testing.assert_allclose(np.median(points[0, ..., :3], axis=1), expected, atol=0.005)
