"""Tests schemes that are planned from forecasts."""

import re

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from experiments.reports import plan_report as report
from hgrl_jax import errors
from hgrl_jax.forecasting import predictors
from tests.support import planning, traffic


def make_wave_tracks():
    """Returns light traffic, and 27 flights that cross the sectors northwards from minute 70."""
    background = [
        traffic.make_flight(
            f"5000{n:02}", range(480 * n, 480 * n + 1500, 30), longitude=-1.06, altitude=26_000
        )
        for n in range(12)
    ]
    wave = [
        traffic.make_flight(
            f"4000{n:02}",
            range(30 * 60, 100 * 60, 30),
            latitude=-6.0 - n // 9 * 0.2,
            longitude=-0.85 + n % 9 / 3,
            track=0,
            altitude=30_000 + 1000 * (n % 9),
        )
        for n in range(27)
    ]
    return traffic.concat_tracks(*background, *wave).assign(simulated=True)


@pytest.fixture
def dead_reckoning(monkeypatch):
    """Replaces the network, so that straight flights have known futures."""
    monkeypatch.setattr(predictors, "NetworkPredictor", lambda _: predictors.predict_dead_reckoning)


@pytest.mark.usefixtures("dead_reckoning")
@pytest.mark.parametrize(
    "properties",
    [
        {"reference_density": 8},
        {"reference_density": 1000, "peak_occupancy": 18},
        {"reference_density": 1000, "sustained_occupancy": 15, "sustained_minutes": 10},
    ],
    ids=["load", "peak", "sustained"],
)
def test_a_split_is_advised_before_the_traffic_arrives(tmp_path, properties):
    tracks, sectors = make_wave_tracks(), planning.write_sectors(tmp_path, **properties)
    before_wave = tracks[tracks["timestamp"] <= traffic.T0 + pd.Timedelta(minutes=65)]
    plan = planning.make_plan(before_wave, sectors, horizon_min=15)
    rows = plan.scheme.rows
    assert planning.get_open_sectors(rows, 45) == ["A+B+C"]
    assert planning.get_open_sectors(rows, 80) == ["A", "B", "C"]
    assert rows["end"].max() == traffic.T0 + pd.Timedelta(minutes=65 + 15 + 5)
    assert re.search("Latest advice: 3 positions from .* to 11:25", report.render_page(plan))


@pytest.mark.usefixtures("dead_reckoning")
def test_sectors_are_split_while_the_feed_is_down():
    tracks = make_wave_tracks().assign(simulated=False)
    minute = (tracks["timestamp"] - traffic.T0).dt.total_seconds() / 60
    tracks = tracks[tracks["icao24"].str.startswith("5") & ~minute.between(51, 90)]
    rows = planning.make_plan(tracks, horizon_min=15).scheme.rows
    assert planning.get_open_sectors(rows, 60) == ["A+B+C"]
    assert planning.get_open_sectors(rows, 85) == ["A", "B", "C"]


@pytest.mark.usefixtures("dead_reckoning")
def test_the_hours_between_two_recordings_have_no_advice():
    tracks = planning.make_tracks()
    later = tracks.assign(timestamp=tracks["timestamp"] + pd.Timedelta(hours=4))
    rows = planning.make_plan(pd.concat([tracks, later]), horizon_min=15).scheme.rows
    # The first recording ends at minute 100, and the second starts at minute 240.
    is_advised = [bool(planning.get_open_sectors(rows, m)) for m in (119, 120, 254, 260)]
    assert is_advised == [True, False, False, True]


def test_later_traffic_changes_no_earlier_decision():
    tracks = make_wave_tracks()
    full = planning.make_plan(tracks, horizon_min=15)
    earlier = tracks[tracks["timestamp"] <= traffic.T0 + pd.Timedelta(minutes=60)]
    rows = planning.make_plan(earlier, horizon_min=15).scheme.rows
    for minute in range(80):
        expected = planning.get_open_sectors(full.scheme.rows, minute)
        assert planning.get_open_sectors(rows, minute) == expected
    is_complete = rows["end"] < rows["end"].max()
    assert is_complete.any()
    expected = full.scheme.rows["forecast_load"][: is_complete.sum()]
    np.testing.assert_allclose(rows["forecast_load"][is_complete], expected, atol=2e-4)
    assert "decided 15 minutes ahead" in report.render_page(full)


@pytest.mark.usefixtures("dead_reckoning")
def test_a_recording_without_a_decision_is_refused():
    with pytest.raises(errors.InputError, match="longer recording"):
        planning.make_plan(traffic.make_flight(), horizon_min=15)


@pytest.mark.usefixtures("dead_reckoning")
def test_a_history_gives_the_forecasts_of_the_whole_recording():
    tracks = planning.make_tracks()
    states = pd.concat(pipeline.iter_state_tables(DataConfig(), Receipt(), tracks))
    is_earlier = states["time"] < traffic.T0 + pd.Timedelta(minutes=60)
    uninterrupted = planning.make_plan(states, horizon_min=15).risks
    resumed = planning.make_plan(states[~is_earlier], horizon_min=15, history=states[is_earlier])
    np.testing.assert_allclose(resumed.risks.load, uninterrupted.load[60 // 5 :], atol=1e-4)
