"""The flights behind a warning and the advice, for straight flights whose futures are known."""

import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.airspace import export
from data_tools.config import STREAM, DataConfig
from data_tools.receipt import Receipt
from experiments.commands import forecast
from experiments.load import airspace, flights, forecaster
from experiments.studies import restrictions
from hgrl_jax.forecasting import predictors
from tests.support import traffic

ALTITUDES_FT = {"A": 35_000, "B": 36_000, "C": 39_000, "D": 40_000, "E": 31_000, "F": 32_000}


def list_flights(directory, high_limit, low_limit):
    """Returns the flights of `high`'s warning at minute 20, the states and the sectors.

    Six eastbound flights, 12 NM apart, cross the sectors from minute 24.5. Four are in `high`.
    """
    tracks = traffic.concat_tracks(
        *(
            traffic.make_flight(
                name,
                range(0, 2400, 30),
                latitude=0.2 * n,
                longitude=-3.06,
                altitude=ft,
                callsign=name,
            )
            for n, (name, ft) in enumerate(ALTITUDES_FT.items())
        )
    ).assign(simulated=True)
    features = [
        traffic.make_feature(
            0, -1, 2, 2, name=name, floor_fl=floor, ceiling_fl=top, peak_occupancy=n
        )
        for name, floor, top, n in [("high", 345, 660, high_limit), ("low", 245, 345, low_limit)]
    ]
    config = DataConfig(sectors=traffic.write_geojson(directory, *features))
    groups, predictor = (
        airspace.read_sectors(config, "limits", Receipt()),
        predictors.predict_dead_reckoning,
    )
    model, lister = (
        forecaster.Forecaster(groups, predictor, [10]),
        flights.FlightLister(groups, predictor, [10]),
    )
    (states,) = pipeline.iter_state_tables(config, Receipt(), tracks)
    rows = pd.concat(
        lister.build_rows(states, model.sampler.history, *batch)
        for batch in model.iter_batches(states)
    )
    is_selected = (rows["sector"] == "high") & (
        rows["time"] == traffic.T0 + pd.Timedelta(minutes=20)
    )
    return rows[is_selected].set_index("callsign").sort_index(), states, groups


def test_the_advice_moves_the_fewest_flights_and_clears_the_real_overload(tmp_path):
    rows, states, groups = list_flights(tmp_path, high_limit=3, low_limit=10)
    assert rows.index.tolist() == list("ABCD")
    assert rows["inside_probability"].tolist() == [1] * 4
    assert rows["load_share"].tolist() == pytest.approx([0.25] * 4)
    assert (rows["entry_time"] == traffic.T0 + pd.Timedelta(minutes=25)).all()
    advised = rows.dropna(subset="restriction")
    assert advised[["restriction", "receiver"]].values.tolist() == [["at or below FL340", "low"]]
    assert restrictions.flag_overloads(states, groups).any()
    restricted = restrictions.apply_restrictions(states, groups.sectors, advised)
    assert not restrictions.flag_overloads(restricted, groups).any()


@pytest.mark.parametrize(("low_limit", "expected_count"), [(4, 2), (3, 0)])
def test_no_advice_overloads_the_receiving_sector(tmp_path, low_limit, expected_count):
    rows, *_ = list_flights(tmp_path, high_limit=2, low_limit=low_limit)
    assert rows["restriction"].count() == expected_count
    assert rows["advice"].str.startswith("none").all() == (expected_count == 0)


def test_the_command_writes_the_same_flights_from_a_file_and_from_a_feed(tmp_path, monkeypatch):
    monkeypatch.setattr(forecaster, "load_predictor", lambda _: predictors.predict_dead_reckoning)
    _, states, groups = list_flights(tmp_path, high_limit=3, low_limit=10)
    export.write_geojson(tmp_path / "layers.geojson", groups.sectors)
    monkeypatch.setattr(forecast.Session, "open_tracks", lambda *_, **__: iter([states]))
    for name, tracks in [("file", "tracks.csv"), ("feed", STREAM)]:
        config = DataConfig(tracks, str(tmp_path / "layers.geojson"))
        paths = str(tmp_path / f"{name}.html"), str(tmp_path / f"{name}.csv")
        session = forecast.Session(config, "pretrained", [10, 60])
        forecast.run_command(session, config, "", paths[0], 0, flights_path=paths[1])
    rows = pd.read_csv(tmp_path / "file.csv")
    assert set(rows["restriction"].dropna()) == {"at or below FL340"}
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "feed.csv"), rows)
