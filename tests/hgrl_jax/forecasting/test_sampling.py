import numpy as np
import pytest

from hgrl_jax import errors
from hgrl_jax.forecasting import correction, horizons, precedents, predictors, sampling, weights
from hgrl_jax.forecasting.history import History
from hgrl_jax.io import npz
from tests.support import routes

HORIZONS_MIN = np.array(horizons.DEFAULT_HORIZONS_MIN)
REGIONS = np.array([[0.0, 0.0, 300.0]])


def test_shipped_network_follows_precedents_through_a_turn_and_needs_them():
    history = History.from_table(routes.make_route_states(range(0, 120, 6)))
    rows, params = np.array([routes.find_row(history, 114, 12)]), weights.load_weights()
    errors_nm = []
    for use_precedents in (True, False):
        predictor = predictors.NetworkPredictor(params, use_precedents=use_precedents)
        points, is_tracked = predictor(history, rows, HORIZONS_MIN)
        # After 15 minutes, the flight is 7 minutes north of the turn.
        offsets_deg = points[0, 2, is_tracked[0, 2], :2] - [7 * routes.STEP_DEG, 0]
        errors_nm.append(routes.NM_PER_DEG * np.median(np.hypot(*offsets_deg.T)))
    assert errors_nm[0] < 10 < 50 < errors_nm[1]


def test_samples_add_the_flights_that_are_not_yet_tracked():
    sampler = sampling.FutureSampler(predictors.predict_dead_reckoning, [15], REGIONS)
    sampler.append_states(History.from_table(routes.make_route_states(range(0, 120, 5))))
    (futures,) = map(
        sampler.add_tracked, sampler.iter_copies(routes.START_MINUTE + np.array([14, 100]))
    )
    assert (futures.lags_min >= 15).all(axis=1).tolist() == [False, True]
    # Three and nine flights are airborne, and three depart in any 15 minutes.
    expected = np.repeat([3, 9 + 3], predictors.SAMPLE_COUNT)
    np.testing.assert_array_equal(np.bincount(futures.scenario), expected)


def test_history_of_a_long_stream_is_bounded(monkeypatch):
    monkeypatch.setattr(precedents, "MAX_HISTORY_MIN", 60)
    lengths = []

    def record_length(history, *arguments):
        lengths.append(len(history))
        return predictors.predict_dead_reckoning(history, *arguments)

    sampler = sampling.FutureSampler(record_length, [15], REGIONS)
    for start in range(0, 1500, 60):
        sampler.append_states(History.from_table(routes.make_route_states([start])))
        sampler.add_tracked(*sampler.iter_copies(np.array([routes.START_MINUTE + start])))
    assert max(lengths) <= 4 * (routes.DURATION_MIN + 1)


def test_each_sample_copies_whole_paths():
    sampler = sampling.FutureSampler(predictors.predict_dead_reckoning, [9, 10], REGIONS)
    sampler.append_states(History.from_table(routes.make_route_states(range(0, 150, 7))))
    (futures,) = map(
        sampler.add_tracked, sampler.iter_copies(routes.START_MINUTE + np.array([140]))
    )
    horizon, sample = np.divmod(futures.scenario, predictors.SAMPLE_COUNT)
    points = {}
    for index in np.flatnonzero(futures.flight < 0):
        points[horizon[index], sample[index], futures.path[index]] = futures.points[index, :2]
    steps_deg = [np.abs(points[1, s, p] - v).sum() for (h, s, p), v in points.items() if h == 0]
    assert len(steps_deg) > predictors.SAMPLE_COUNT
    np.testing.assert_allclose(steps_deg, routes.STEP_DEG, rtol=0.01)


def test_rows_are_linked_within_a_flight_and_never_across_flights():
    history = History.from_table(routes.make_route_states([0, 3, 50]))
    history = history.take(np.flatnonzero(np.arange(len(history)) % 7))
    rows, offsets_min = np.arange(len(history)), np.arange(-40, 41)
    keys = list(zip(history.get_flights().tolist(), history.get_minutes().tolist(), strict=True))
    index = {key: row for row, key in enumerate(keys)}
    expected = [[index.get((f, m + offset), -1) for offset in offsets_min] for f, m in keys]
    np.testing.assert_array_equal(history.find_rows(rows[:, None], offsets_min), expected)


def run_corrector(observed, first_minute=0):
    corrector, minutes = correction.Corrector([5], 1, 20), first_minute + np.arange(len(observed))
    corrector.observe_minutes(minutes, observed[:, None])
    ones = np.ones((len(observed), 1, 1))
    moments = corrector.correct_forecasts(
        minutes, 8 * ones, ones, ones[..., None] * [[[[8, 0, 0]]]]
    )
    return np.array(moments)[..., 0, 0]


def test_corrector_learns_from_a_finite_window_through_gaps():
    observed = np.random.default_rng(0).normal(10, 0.1, 1500)
    observed[::7] = np.nan
    mean, variance = run_corrector(observed)
    # The window holds 250 * 6 / 7 minutes of evidence, against a prior of 300 * sqrt(5).
    evidence = 250 * 6 / 7
    assert mean[0] == 8
    assert mean[-1] == pytest.approx(8 + 2 * evidence / (evidence + 300 * 5**0.5), abs=0.03)
    assert 2 < variance[-1] < 4
    np.testing.assert_allclose(run_corrector(observed[900:], 900)[:, -1], [mean[-1], variance[-1]])


def test_count_range_and_exceedance_match_hand_values():
    low, high = correction.compute_count_range(np.array([10.0, 0.4, 0]), np.array([4.0, 0.01, 0]))
    assert (low.tolist(), high.tolist()) == ([7, 0, 0], [13, 0, 0])
    # A gamma variable whose variance is its squared mean is exponential.
    probability = correction.compute_exceedance(np.array([0.5, 0, 2]), np.array([0.25, 0, 0]), 1.0)
    np.testing.assert_allclose(probability, [np.exp(-2), 0, 1], atol=1e-6)


@pytest.mark.parametrize("values", ["", "0", "361", "2.5", "soon", "2,,5", [], [-1], [2.5]])
def test_invalid_horizons_are_rejected(values):
    with pytest.raises(errors.InputError, match="whole minutes from 1 to 360"):
        horizons.parse_horizons(values)


def test_horizons_are_sorted_and_distinct():
    assert horizons.parse_horizons("15, 2,15") == horizons.parse_horizons((15, 2)) == [2, 15]


def test_shipped_weights_are_small_and_other_files_are_rejected(tmp_path):
    assert weights.PRETRAINED_PATH.stat().st_size <= 2_000_000
    npz.save(tmp_path / "model.npz", {"state": np.zeros(1)}, format_version=2)
    with pytest.raises(errors.InputError, match="holds no forecaster"):
        weights.load_weights(tmp_path / "model.npz")
