"""End-to-end tests of the entry points."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import hgrl_jax
from experiments.runner import data_loading
from hgrl_jax import trained
from tests.support import runs

pytestmark = pytest.mark.usefixtures("cache_datasets")
SETTINGS = runs.TINY | runs.TINY_HGRL
# Without `models`, so that the config's default applies.
FLAGS = [f"--config.{k}={v}" for k, v in SETTINGS.items() if k != "models"]


@pytest.fixture(scope="module")
def run_directory(cache_datasets, tmp_path_factory):
    path = tmp_path_factory.mktemp("hgrl")
    runs.run_entry_point(
        "experiments.run",
        "--config=simulated:quick",
        *FLAGS,
        "--config.hgrl.num_layers=2",
        f"--workdir={path}",
    )
    return path


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def test_default_run_writes_metrics_that_match_its_predictions(run_directory):
    scores = read_metrics(run_directory)["models"]
    assert list(scores) == ["hgrl", "count", "dead_reckoning", "pretrained"]
    rows = pd.read_csv(run_directory / "predictions.csv").query("model == 'hgrl'")
    assert rows["time"].is_unique
    assert rows["fold"].tolist() == np.repeat([1, 2, 3, 4, 5], 60).tolist()
    np.testing.assert_allclose(rows[["p1", "p2", "p3", "p4"]].sum(axis=1), 1, 1e-4)
    error = (rows["level"] - rows["true_level"]).abs()
    assert scores["hgrl"]["mae"] == pytest.approx(error.mean())
    assert scores["hgrl"]["accuracy"] == pytest.approx((error == 0).mean())
    # The best constant prediction of four equally frequent levels has an MAE of 1.
    assert error.mean() < 0.8


def test_outputs_record_provenance_and_mark_a_quick_run(run_directory):
    record = json.loads((run_directory / "provenance.json").read_text())
    assert (record["version"], record["quick"]) == (hgrl_jax.__version__, True)
    assert record["libraries"]["jax"] == jax.__version__
    assert len(record["devices"]) == jax.device_count() and record["command"]
    assert trained.load(run_directory / "model.npz").provenance == record
    assert read_metrics(run_directory)["quick"]
    assert pd.read_csv(run_directory / "predictions.csv")["quick"].all()
    assert "This is a quick run" in (run_directory / "report.html").read_text()


def test_report_draws_the_pools_of_the_saved_model(run_directory):
    report = (run_directory / "report.html").read_text()
    assert "data:image/png" in report.partition("Pooling and learned structure")[2]


def test_default_run_saves_a_model_that_loads_and_predicts(run_directory):
    model = trained.load(run_directory / "model.npz")
    assert (model.name, model.config.width, model.config.steps) == ("hgrl", 8, 20)
    data = data_loading.load_dataset(runs.make_config())
    labels = data.value[data.labeled]
    cuts = np.quantile(labels, [0.25, 0.5, 0.75])
    np.testing.assert_allclose(model.cuts, cuts, rtol=1e-6)
    level = trained.predict(model, data.minutes).level[data.labeled]
    assert np.abs(level - (np.digitize(labels, cuts) + 1)).mean() < 0.8


def test_hgrl_sweep_ranks_trials(tmp_path):
    runs.run_entry_point(
        "experiments.sweep",
        "--config=simulated:quick",
        *FLAGS,
        "--config.models=hgrl",
        # With the forecast as its prior, an untrained network is no worse.
        "--config.hgrl.forecast=False",
        "--grid=hgrl.learning_rate=1e-9,0.01",
        f"--workdir={tmp_path}",
    )
    trials = pd.read_csv(tmp_path / "trials.csv")
    assert trials["error"].isna().all() and trials["rank"].tolist() == [1, 2]
    assert trials["hgrl.learning_rate"].tolist() == [0.01, 1e-9]
    assert trials["quick"].all()


def test_few_ratings_study_scores_each_variant_and_seed(tmp_path):
    runs.run_entry_point(
        "experiments.run",
        "--config=simulated:few_ratings",
        *FLAGS,
        "--config.simulation.days=1",
        "--config.models=hgrl,count",
        "--config.seeds=2",
        "--config.ratings=30",
        f"--workdir={tmp_path}",
    )
    metrics = read_metrics(tmp_path)
    assert metrics["labels"] == "ratings"
    note = "The ratings are synthetic, and each fold trains on at least 30."
    assert metrics["notes"] == [note]
    assert note in (tmp_path / "report.html").read_text()
    scores = metrics["models"]
    variants = ["hgrl", "count", "hgrl, from nothing", "hgrl, untrained networks"]
    assert list(scores) == variants
    assert len({tuple(score["mae_by_seed"]) for score in scores.values()}) == 4
    for score in scores.values():
        first, second = score["mae_by_seed"]
        assert score["mae"] == pytest.approx((first + second) / 2)
    # `count` is deterministic, so its seeds differ only in the sampled ratings.
    assert len(set(scores["count"]["mae_by_seed"])) == 2


def test_factors_exports_hand_calculated_values_and_ratings(tmp_path):
    start_time = pd.Timestamp("2020-01-06T09:00Z")
    # Longitude, ground speed in kt and vertical rate in ft/min of northbound
    # flights. The last is outside the sector.
    flights = [(7.5, 400, 0), (8.0, 420, 900), (8.5, 440, -600), (9.5, 300, 0)]
    pd.DataFrame(
        {
            "timestamp": start_time + pd.Timedelta(seconds=second),
            "icao24": f"abc00{index}",
            "callsign": f"TST{index}",
            "latitude": 46 + speed_kt * second / 3600 / 60,
            "longitude": longitude,
            "altitude": 30_000 + rate_fpm * second / 60,
            "groundspeed": speed_kt,
            "track": 0,
            "vertical_rate": rate_fpm,
        }
        for index, (longitude, speed_kt, rate_fpm) in enumerate(flights)
        for second in range(0, 601, 10)
    ).to_csv(tmp_path / "tracks.csv", index=False)
    ring = [[7, 45], [9, 45], [9, 48], [7, 48], [7, 45]]
    sector = {
        "type": "Feature",
        "properties": {"name": "box", "floor_ft": 10_000, "ceiling_ft": 50_000},
        "geometry": {"type": "Polygon", "coordinates": [ring]},
    }
    (tmp_path / "sectors.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": [sector]})
    )
    times = pd.date_range("2020-01-06T09:03Z", periods=3, freq="2min")
    ratings = pd.DataFrame({"time": times, "sector": "box", "level": [3, 1, 2]})
    ratings.to_csv(tmp_path / "ratings.csv", index=False)
    runs.run_entry_point(
        "experiments.factors",
        f"--tracks={tmp_path}/tracks.csv",
        f"--sectors={tmp_path}/sectors.geojson",
        f"--ratings={tmp_path}/ratings.csv",
        f"--out={tmp_path}/factors.csv",
    )
    table = pd.read_csv(tmp_path / "factors.csv", parse_dates=["time"])
    factors = table.loc[:, "Nb":"creed_pb"]
    assert factors.shape[1] == 28 and np.isfinite(factors).all(axis=None)
    rated = table.dropna(subset="level")
    assert rated["time"].tolist() == times.tolist()
    assert rated["level"].tolist() == [3, 1, 2]
    assert set(rated["labels"]) == {"ratings"}
    expected = {"Nb": 3, "Nb2": 9, "Ncl": 1, "Nds": 1, "avg_vs": (900 + 600) / 3}
    expected |= {"sigma2_gs": (20**2 + 20**2) / 2, "cv_gs": 20 / 420}
    for name, value in expected.items():
        np.testing.assert_allclose(rated[name], value, rtol=1e-3, err_msg=name)

    paths = [
        f"--{name}={tmp_path}/{name}.{end}"
        for name, end in (("tracks", "csv"), ("sectors", "geojson"))
    ]
    runs.run_entry_point("data_tools.prepare", *paths, f"--out={tmp_path}/snapshots.parquet")
    runs.run_entry_point(
        "experiments.factors",
        f"--tracks={tmp_path}/snapshots.parquet",
        f"--out={tmp_path}/factors.parquet",
    )
    from_snapshots = pd.read_parquet(tmp_path / "factors.parquet")
    np.testing.assert_allclose(from_snapshots[factors.columns], factors, rtol=1e-6)
