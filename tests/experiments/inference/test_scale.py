"""The common scale of levels, and the limits of a model's training traffic."""

import dataclasses

import numpy as np
import pytest

from experiments import api
from hgrl_jax import levels, minutes, trained
from hgrl_jax.evaluation import decisions, familiarity
from hgrl_jax.load import scenarios
from tests.support import scenes, snapshot_tables, traffic


@pytest.mark.parametrize(("altitude", "reference"), [(5_000, 65), (17_250, 42.2), (35_000, 19.4)])
def test_the_default_reference_follows_the_aircraft_and_not_the_floor(altitude, reference):
    tracks = traffic.make_flight(altitude=altitude, speed=250, simulated=True)
    np.testing.assert_allclose(api.rate(tracks, traffic.BOX)["load"], 1 / 2.25 / reference, 1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_adding_airspace_never_lowers_the_load(seed):
    rng = np.random.default_rng(seed)
    table = snapshot_tables.from_counts([20] * 32, seed)
    table.constants["reference_density"][:] = np.nan
    table.rows["altitude_ft"][:] = rng.choice([5e3, 15e3, 24e3, 25e3, 35e3], table.counts.sum())
    extent = rng.random(table.counts.sum())
    loads = [
        scenarios.measure_minutes(
            dataclasses.replace(table, rows=table.rows | {"inside": extent < f})
        )[0][:, 2]
        for f in (0, 0.2, 0.25, 0.6, 0.65, 1)
    ]
    assert (np.diff(loads, axis=0) >= 0).all()
    assert (np.diff(levels.assign_load_levels(np.array(loads)), axis=0) >= 0).all()
    assert (loads[-1] > loads[1]).all()


def test_thresholds_give_a_skewed_label_its_most_likely_level():
    # One aircraft now means a label of 1 four times in five, and 6 otherwise: the mean is 2.
    fitted = np.repeat([2.0, 5.0], 100)
    value = np.r_[np.tile([1, 1, 1, 1, 6], 20), np.full(100, 5.0)]
    (threshold,) = decisions.fit_thresholds(fitted, value, np.array([1.0]))
    assert 2 < threshold < 5


def test_a_prediction_on_a_threshold_has_the_load_of_the_cut():
    regression = decisions.Regression(np.array([12.0, 40.0]), np.array([12.0, 23.0]), 1.0)
    load, prediction = decisions.convert_to_load(
        regression, np.array([10.0, 20.0]), 1.0, np.array([30.0, 30.0])
    )
    np.testing.assert_allclose(load, [10 / 30, 37 / 30])
    assert prediction.level.tolist() == [2, 4]
    np.testing.assert_allclose(prediction.probabilities[0, 0], 0.5)
    assert (prediction.low.tolist(), prediction.high.tolist()) == ([1, 4], [2, 4])


def test_an_unobserved_minute_has_no_level_in_the_library():
    table = minutes.Minutes.from_table(traffic.build_table(scenes.make_busy_tracks(), scenes.BOX))
    table.constants["has_data"][:] = np.arange(len(table)) != 20
    model = scenes.train_model()
    for prediction in (trained.predict(model, table), trained.predict_load(model, table)[1]):
        assert np.flatnonzero(prediction.level == 0).tolist() == [20]
        assert np.flatnonzero(np.isnan(prediction.probabilities[:, 0])).tolist() == [20]


@pytest.mark.parametrize(
    ("sector", "expected"),
    [("box:-1,-1,1,1,FL345,FL365", "depth"), ("box:-0.2,-0.2,0.2,0.2,FL200,FL660", "size")],
)
def test_a_sector_of_another_shape_is_unfamiliar_even_when_empty(sector, expected):
    rows = api.rate(scenes.make_busy_tracks().assign(simulated=True), sector, scenes.train_model())
    assert set(rows["unfamiliar"][rows["aircraft"] == 0]) == {expected}


def test_a_position_between_two_training_airspaces_is_unfamiliar():
    def make_table(*longitudes):
        rows = ({"minute": n, "flight": "a", "longitude": x} for n, x in enumerate(longitudes))
        return snapshot_tables.from_rows(*rows)

    description = familiarity.describe_traffic(make_table(0, 179.9))
    flags = familiarity.flag_unfamiliar(description, make_table(0.5, 90, -179.8))
    assert flags["position"].tolist() == [False, True, False]
