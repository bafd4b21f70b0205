"""Models that read the forecast: its columns, their files, and inputs that allow no forecast."""

import dataclasses
import functools

import jax
import numpy as np
import pandas as pd
import pytest

from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from experiments import api
from experiments.datasets import dataset
from experiments.inference import rating
from experiments.load import forecaster, sources
from experiments.runner import data_loading
from hgrl_jax import columns, configs, density, errors, levels, minutes, models, trained
from hgrl_jax.evaluation import calibration
from hgrl_jax.forecasting import predictors, weights
from hgrl_jax.io import npz
from hgrl_jax.models import base
from tests.support import runs, scenes, traffic

pytestmark = pytest.mark.usefixtures("use_dead_reckoning")

CONFIG = configs.AdditiveConfig(num_layers=1, width=8, steps=100, members=1, waves=0)


@pytest.fixture
def use_dead_reckoning(monkeypatch):
    """Replaces the network by straight lines, whose forecasts follow by hand."""
    monkeypatch.setattr(forecaster, "load_predictor", lambda _: predictors.predict_dead_reckoning)


def build_table(tracks, sectors=scenes.BOX):
    tables = sources.iter_snapshot_tables(
        DataConfig(sectors=sectors), Receipt(), tracks, weights.PRETRAINED
    )
    return pd.concat(tables, ignore_index=True)


def make_climbing_scene():
    """Returns LEVEL inside FL340 to FL360, and CLIMB, which enters from below to meet it."""
    offset_deg = 25 / traffic.NM_PER_DEG_EAST
    climb = {"longitude": offset_deg, "track": 270, "altitude": 33_000, "rate": 1000}
    return traffic.concat_tracks(
        traffic.make_flight("a", longitude=-offset_deg, callsign="LEVEL"),
        traffic.make_flight("b", callsign="CLIMB", **climb),
    ).assign(simulated=True)


@functools.cache
def train_hgrl():
    table = minutes.Minutes.from_table(build_table(scenes.make_busy_tracks()))
    config = trained.resolve_config("hgrl", CONFIG, table)
    model, value = models.get("hgrl"), density.proxy(table)
    index = np.flatnonzero(np.isfinite(value))
    cuts, inputs = levels.quantile_cuts(value[index], 4), model.encode(config, table)
    parts = (base.Samples(inputs, i, value[i], cuts) for i in (index, index[:0]))
    state = model.fit(config, *parts, jax.random.key(0))
    metadata = calibration.Calibration(), "proxy", "real", trained.describe_inputs(table)
    return trained.Trained("hgrl", config, state, cuts, *metadata), table


def test_expected_terms_are_those_of_each_aircraft_in_each_sector():
    layers = "high=box:-1,-1,1,1,FL340,FL360;low=box:-1,-1,1,1,FL300,FL340"
    table = build_table(make_climbing_scene(), layers)
    first = table[table["time"] == table["time"].min()].set_index(["sector", "callsign"])
    terms = first[list(columns.EXPECTED_TERMS)]
    # In two minutes both are at FL350, head-on and 50 - 30 = 20 NM apart.
    assert terms.loc["high", "LEVEL"].tolist() == [1, 0, 0, 0, 0, 0, 1, 0, 0]
    assert terms.loc["high", "CLIMB"].tolist() == [1, 0, 0, 1, 0, 0, 1, 0, 0]
    assert not terms.loc["low"].to_numpy().any()


def test_an_aircraft_that_is_forecast_to_climb_into_conflict_is_the_first_driver():
    row = api.rate(make_climbing_scene(), "box:-1,-1,1,1,FL340,FL360", "pretrained").iloc[0]
    assert (row["aircraft"], row["drivers"]) == (1, "CLIMB; LEVEL")
    assert row["why"] == (
        "CLIMB enters in 1.0 min, climbing 1000 ft/min, likely in conflict in 2 min; "
        "LEVEL likely in conflict in 2 min"
    )


def test_the_prior_lowers_the_error_and_a_snapshot_table_is_rated_without_it():
    model, table = train_hgrl()
    plain = minutes.Minutes.from_table(traffic.build_table(scenes.make_busy_tracks(), scenes.BOX))
    label = density.proxy(table) / (2.25 * 19.4)
    with_prior, without_prior = (
        np.nanmean(np.abs(trained.predict_load(model, t).load - label)) for t in (table, plain)
    )
    constant = np.nanmean(np.abs(np.nanmedian(label) - label))
    assert with_prior < 0.7 * without_prior and without_prior < 0.6 * constant


def test_the_source_says_how_the_forecast_was_used():
    model, tracks = train_hgrl()[0], scenes.make_head_on_scene()
    assert set(api.rate(tracks, scenes.BOX, model)["source"]) == {model.source}
    rows = api.rate(traffic.build_table(tracks, scenes.BOX), None, model)
    assert set(rows["source"]) == {f"{model.source}, without a forecast"}


def test_unfamiliar_traffic_gets_the_forecast_alone():
    slow = traffic.make_flight(altitude=21_000, speed=250).assign(simulated=True)
    actual, expected = (api.rate(slow, scenes.BOX, m) for m in (train_hgrl()[0], "pretrained"))
    assert set(actual["source"]) == {rating.BY_FORECAST}
    assert set(actual["unfamiliar"]) == {"altitude; speed"}
    names = ["load", "level", "p1", "p4", "why"]
    pd.testing.assert_frame_equal(actual[names], expected[names])


def test_a_model_file_keeps_its_forecaster_when_the_installed_one_changes(tmp_path, monkeypatch):
    trained.save(train_hgrl()[0], tmp_path / "model.npz")
    expected = weights.load_weights()
    weights.save_weights(tmp_path / "later.npz", jax.tree.map(np.zeros_like, expected))
    monkeypatch.setattr(weights, "PRETRAINED_PATH", tmp_path / "later.npz")
    actual = trained.get_forecaster(trained.load(tmp_path / "model.npz"))
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def test_only_a_model_that_reads_a_forecast_stores_a_forecaster(tmp_path):
    trained.save(scenes.train_model(), tmp_path / "model.npz")
    assert "forecaster" not in npz.load(tmp_path / "model.npz")[0]


@pytest.mark.parametrize(("name", "expected"), [("hgrl", None), ("pretrained", "pretrained")])
def test_older_model_files_read_no_forecaster_or_the_installed_one(name, expected):
    model = trained.load(runs.ROOT / "tests" / "fixtures" / f"{name}-0.2.npz")
    assert trained.get_forecaster(model) == expected


def test_pretrained_refuses_a_snapshot_table():
    with pytest.raises(errors.InputError, match="needs tracks and sectors"):
        api.rate(traffic.build_table(scenes.make_head_on_scene(), scenes.BOX), None, "pretrained")


def test_a_run_skips_pretrained_on_a_snapshot_table_unless_it_is_first():
    table = minutes.Minutes.from_table(build_table(scenes.make_head_on_scene()))
    data = dataset.Dataset("", table, np.zeros(len(table)), 4, "proxy")
    config = runs.make_config(models="hgrl,pretrained")
    assert data_loading.select_model_names(config, data) == ["hgrl", "pretrained"]
    plain = minutes.Minutes.from_table(traffic.build_table(scenes.make_head_on_scene(), scenes.BOX))
    data = dataclasses.replace(data, minutes=plain)
    assert data_loading.select_model_names(config, data) == ["hgrl"]
    config.models = "pretrained,hgrl"
    assert data_loading.select_model_names(config, data) == ["pretrained", "hgrl"]
