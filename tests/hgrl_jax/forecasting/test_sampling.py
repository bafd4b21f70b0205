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
    (futures,) = sampler.iter_futures(routes.START_MINUTE + np.array([14, 100]))
    assert futures.has_arrivals.tolist() == [[False], [True]]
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
        list(sampler.iter_futures(np.array([routes.START_MINUTE + start])))
    assert max(lengths) <= 4 * (routes.DURATION_MIN + 1)


def run_corrector(observed, mean, variance):
    corrector = correction.Corrector(5, dispersion=1.0)
    results = []
    for minute, value in enumerate(observed):
        corrector.observe_minute(minute, np.array([value]))
        results.append(corrector.correct_forecast(np.array([mean]), np.array([variance]), True))
    return np.array(results)[..., 0].T


def test_corrector_learns_a_bias_and_the_error_variance_through_gaps():
    observed = np.random.default_rng(0).normal(10, 2, 1500)
    observed[::7] = np.nan
    mean, variance = run_corrector(observed, 8.0, 1.0)
    np.testing.assert_array_equal(np.isnan(mean), np.isnan(observed))
    assert mean[1] == pytest.approx(8, abs=0.6)
    assert np.nanmean(mean[-300:]) == pytest.approx(10, abs=0.7)
    assert np.nanmean(variance[-300:]) == pytest.approx(4, rel=0.3)


def test_count_range_and_exceedance_match_hand_values():
    low, high = correction.compute_count_range(np.array([10.0, 0.4, 0]), np.array([4.0, 0.01, 0]))
    assert (low.tolist(), high.tolist()) == ([7, 0, 0], [13, 0, 0])
    # A gamma variable whose variance is its squared mean is exponential.
    probability = correction.compute_exceedance(np.array([0.5, 0, 2]), np.array([0.25, 0, 0]), 1.0)
    np.testing.assert_allclose(probability, [np.exp(-2), 0, 1], atol=1e-6)


@pytest.mark.parametrize("values", ["", "0", "31", "2.5", "soon", "2,,5", [], [-1], [2.5]])
def test_invalid_horizons_are_rejected(values):
    with pytest.raises(errors.InputError, match="whole minutes from 1 to 30"):
        horizons.parse_horizons(values)


def test_horizons_are_sorted_and_distinct():
    assert horizons.parse_horizons("15, 2,15") == horizons.parse_horizons((15, 2)) == [2, 15]


def test_shipped_weights_are_small_and_other_files_are_rejected(tmp_path):
    assert weights.PRETRAINED_PATH.stat().st_size <= 2_000_000
    npz.save(tmp_path / "model.npz", {"state": np.zeros(1)}, format_version=2)
    with pytest.raises(errors.InputError, match="holds no forecaster"):
        weights.load_weights(tmp_path / "model.npz")
