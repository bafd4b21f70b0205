import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.airspace import sectors
from data_tools.config import STREAM, DataConfig
from data_tools.receipt import Receipt
from data_tools.streaming import lines, live
from experiments import api
from experiments.commands import forecast as command
from experiments.load import forecaster, scoring
from experiments.studies import forecast_skill
from hgrl_jax import errors
from hgrl_jax.forecasting import horizons, weights
from hgrl_jax.load import overload
from tests.support import scenes, traffic

SECTOR = "core=box:-0.5,-0.5,0.5,0.5,FL245,FL660"
COLUMNS = [
    *("time", "sector", "horizon_min", "aircraft", "aircraft_low", "aircraft_high"),
    *("dynamic_density", "load", "level", "overload_probability"),
]


def make_tracks(departures_min=(0, 1, 4, 9, 10, 11, 17, 22, 23, 30, 34, 35, 36, 43)):
    """Returns eastbound flights on two routes, which take 8 minutes to cross `SECTOR`."""
    flights = [
        traffic.make_flight(
            f"{0x400000 + index:06x}",
            range(round(60 * departure), round(60 * departure) + 1441, 20),
            latitude=0.3 * (index % 2),
            longitude=-1.55,
            altitude=31_000.0 + 2000 * (index % 5),
        )
        for index, departure in enumerate(departures_min)
    ]
    return traffic.concat_tracks(*flights)


@pytest.fixture(scope="module")
def rows():
    return api.forecast(make_tracks(), SECTOR)


def test_forecast_anticipates_the_occupancy_that_rate_reports(rows):
    assert list(rows) == COLUMNS
    rated = api.rate(make_tracks(), SECTOR, drivers=0).set_index("time")["aircraft"].astype(float)
    ahead = rows[rows["horizon_min"] == 5].set_index("time")
    assert ahead["aircraft"].isna().tolist() == rated.isna().tolist()
    error = (ahead["aircraft"] - rated.shift(-5)).abs().mean()
    persistence_error = (rated - rated.shift(-5)).abs().mean()
    assert error < 0.5 * persistence_error
    assert f"{error:.2f} aircraft (persistence {persistence_error:.2f})" in rows.attrs["receipt"]


def test_truncating_and_shuffling_the_tracks_changes_no_forecast(rows):
    tracks = scenes.slice_minutes(make_tracks(), 0, 38).sample(frac=1, random_state=0)
    truncated = api.forecast(tracks, SECTOR)
    assert len(truncated) == 39 * 4
    pd.testing.assert_frame_equal(truncated, rows.iloc[: len(truncated)], check_exact=True)


def test_adding_a_sector_changes_no_other_forecast(rows):
    both = api.forecast(make_tracks(), f"{SECTOR};west=box:-1.5,-1,0,1,0,FL660")
    core = both[both["sector"] == "core"].reset_index(drop=True)
    pd.testing.assert_frame_equal(core, rows, check_exact=True)


def test_live_feed_equals_replay(rows):
    tracks = scenes.slice_minutes(make_tracks(), 0, 38)
    batches = [
        lines.Batch(scenes.to_json_lines(part))
        for _, part in tracks.groupby(tracks["timestamp"].dt.floor("3min"))
    ]
    config = DataConfig(STREAM, SECTOR)
    session = command.Session(config, weights.PRETRAINED, horizons.DEFAULT_HORIZONS_MIN)
    parts = list(session.iter_rows(live.iter_state_tables(batches, config, 5, session.receipt)))
    assert len(parts) > 10
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), rows.iloc[: 39 * 4])


def test_repeated_minutes_restart_the_history():
    config = DataConfig(sectors=SECTOR)
    states = pd.concat(pipeline.iter_state_tables(config, Receipt(), make_tracks()))
    session = command.Session(config, weights.PRETRAINED, horizons.DEFAULT_HORIZONS_MIN)
    repeated = pd.concat(session.iter_rows([states, states]), ignore_index=True)
    half = len(repeated) // 2
    pd.testing.assert_frame_equal(repeated[:half], repeated[half:].reset_index(drop=True))


def test_command_writes_rows_and_a_report_with_names_as_text(tmp_path, capsys):
    make_tracks().to_csv(tmp_path / "tracks.csv", index=False)
    feature = traffic.make_feature(-0.5, -0.5, 0.5, 0.5, name="=<b>$", floor_fl=245, ceiling_fl=660)
    config = DataConfig(str(tmp_path / "tracks.csv"), traffic.write_geojson(tmp_path, feature))
    paths = tmp_path / "forecast.csv", tmp_path / "forecast.html"
    session = command.Session(config, weights.PRETRAINED, [2, 5, 15, 30])
    command.run_command(session, config, *map(str, paths), 5)
    assert set(pd.read_csv(paths[0])["sector"]) == {"'=<b>$"}
    page = paths[1].read_text()
    assert ">=&lt;b&gt;$</a>" in page
    assert "=<b>$" not in page
    assert "Skill" in capsys.readouterr().out


def test_a_sector_that_no_track_enters_is_rejected():
    with pytest.raises(errors.InputError, match="No track enters"):
        api.forecast(make_tracks(), "box:50,50,51,51,FL245,FL660")


def test_scorecard_counts_each_forecast_once_across_batches():
    load = np.array([0.2, 1.2, 1.1, 0.3, 1.4])
    predicted = np.array([1.5, 0.1, 1.5, 1.5, 0.1])
    observed = np.stack([10 * load, load, load, load, load], axis=-1)[:, None]
    mean = np.stack([10 * predicted, predicted, predicted, predicted, predicted], axis=-1)[
        :, None, None
    ]
    forecasts = forecaster.Forecasts(
        np.arange(5), observed, mean, np.full_like(mean, 1e-4), mean[..., 2] > 1, mean
    )
    scorecard = scoring.Scorecard(
        overload.stack_limits(sectors.read(DataConfig(sectors=SECTOR))), [1]
    )
    for part in (slice(0, 2), slice(2, 3), slice(3, 5)):
        scorecard.add_forecasts(forecaster.Forecasts(*(values[part] for values in forecasts)))
    scores = scorecard.compute_scores().loc[1]
    expected = {
        "count": 4,
        "aircraft": (3 + 10 + 12 + 1) / 4,
        "persistence_aircraft": (10 + 1 + 8 + 11) / 4,
        "precision": 2 / 3,
        "recall": 2 / 3,
        "persistence_precision": 1 / 2,
        "persistence_recall": 1 / 3,
    }
    assert scores[list(expected)].to_dict() == pytest.approx(expected)


def test_rate_with_pretrained_reports_the_two_minute_forecast(rows):
    rated = api.rate(make_tracks(), SECTOR, "pretrained")
    np.testing.assert_allclose(rated["load"], rows["load"][rows["horizon_min"] == 2], atol=1e-3)
    expected = rows["overload_probability"][rows["horizon_min"] == 2]
    np.testing.assert_allclose(rated["p4"], expected, atol=1e-3)
    with pytest.raises(errors.InputError, match="snapshot table"):
        api.rate(traffic.build_table(make_tracks(), SECTOR), None, "pretrained")


def test_skill_study_ranks_the_forecaster_above_persistence_at_any_longitude(tmp_path):
    make_tracks().to_csv(tmp_path / "tracks.csv", index=False)
    data = DataConfig(str(tmp_path / "tracks.csv"), SECTOR)
    state_tables = list(pipeline.iter_state_tables(data, Receipt()))
    variants, _ = forecast_skill.forecast_variants(
        state_tables, sectors.read(data), weights.load_weights(), rotate=True
    )
    table = forecast_skill.compare_errors(variants).set_index(["measure", "horizon_min", "method"])
    assert table.loc[("aircraft", 5, "persistence"), "high"] < 1
    assert table.loc[("aircraft", 5, "rotated"), "ratio"] == pytest.approx(1, abs=0.02)


def test_every_command_reads_the_weights_of_the_user(tmp_path, rows):
    params = weights.load_weights()
    params["params"]["free_components"]["bias"][0] -= 2
    (tmp_path / "run").mkdir()
    weights.save_weights(tmp_path / "run/forecaster.npz", params)
    custom_rows = api.forecast(make_tracks(), SECTOR, tmp_path / "run/forecaster.npz")
    assert custom_rows["aircraft"].notna().equals(rows["aircraft"].notna())
    assert not custom_rows["aircraft"].equals(rows["aircraft"])
    rated = api.rate(make_tracks(), SECTOR, tmp_path / "run/forecaster.npz")
    np.testing.assert_allclose(rated["load"], custom_rows["load"][::4], atol=1e-3)
    shipped, custom = (
        api.plan(make_tracks(), SECTOR, horizon_min=5, model=model)["forecast_load"]
        for model in ("pretrained", tmp_path / "run/forecaster.npz")
    )
    assert not custom.equals(shipped)


@pytest.mark.parametrize(("longitude", "is_seen"), [(-105, True), (-85, False), (5, False)])
def test_the_receipt_says_where_the_shipped_weights_trained(longitude, is_seen):
    tracks = make_tracks((0, 1))
    tracks["timestamp"] += pd.Timestamp("2026-11-20T18:00Z") - traffic.T0
    tracks = tracks.assign(
        latitude=tracks["latitude"] + 40, longitude=1.3 * tracks["longitude"] + longitude
    )
    rows = api.forecast(tracks, f"box:{longitude - 1},39,{longitude + 1},41,FL245,FL660")
    assert ("trained on this traffic" in rows.attrs["receipt"]) == is_seen
