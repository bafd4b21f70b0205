"""Forecasts that read earlier tracks, resume after a restart, or follow an outage."""

import itertools
import types

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline, stored
from data_tools.config import STREAM, DataConfig
from data_tools.receipt import Receipt
from data_tools.streaming import journal, lines
from experiments import api
from experiments.commands import forecast as command
from experiments.load import airspace, forecaster
from hgrl_jax import errors
from hgrl_jax.forecasting import predictors
from hgrl_jax.load import overload
from tests.support import scenes, traffic

SECTOR = "core=box:-0.5,-0.5,0.5,0.5,FL245,FL660"
HORIZONS_MIN = [5, 15, 60]


@pytest.fixture(autouse=True)
def _use_dead_reckoning(monkeypatch):
    monkeypatch.setattr(forecaster, "load_predictor", lambda _: predictors.predict_dead_reckoning)


def make_tracks(departures_min, longitude=-1.55, latitude=0.0):
    """Returns eastbound flights of 20 aircraft, which take 8 minutes to cross `SECTOR`."""
    flights = [
        traffic.make_flight(
            f"{0x400000 + index % 20 + 256 * int(latitude):06x}",
            range(60 * departure + 7, 60 * departure + 1441, 30),
            latitude=latitude + 0.3 * (index % 2),
            longitude=longitude,
            altitude=31_000.0 + 2000 * (index % 5),
        )
        for index, departure in enumerate(departures_min)
    ]
    return traffic.concat_tracks(*flights).sort_values("timestamp", ignore_index=True)


def build_states(tracks):
    return pd.concat(pipeline.iter_state_tables(DataConfig(), Receipt(), tracks), ignore_index=True)


def get_time(minute):
    return traffic.T0 + pd.Timedelta(minute, "min")


def select_reports(tracks, start_min, end_min):
    return tracks[tracks["timestamp"].between(get_time(start_min), get_time(end_min), "left")]


@pytest.fixture(scope="module")
def tracks():
    return make_tracks(np.random.default_rng(0).integers(2, 6, 40).cumsum().tolist())


def test_history_gives_the_rows_of_one_recording_and_ignores_its_later_minutes():
    departures_min = np.random.default_rng(1).integers(5, 40, 100).cumsum().tolist()
    states = build_states(make_tracks(departures_min).assign(simulated=True))
    uninterrupted = api.forecast(states, SECTOR, horizons=HORIZONS_MIN)
    start = get_time(1803)
    later = states[states["time"] >= start]
    rows = api.forecast(later, SECTOR, horizons=HORIZONS_MIN, history=states)
    pd.testing.assert_frame_equal(
        rows, uninterrupted[uninterrupted["time"] >= start].reset_index(drop=True)
    )
    assert not rows.equals(api.forecast(later, SECTOR, horizons=HORIZONS_MIN))
    assert "unused" in api.forecast(states[:200], SECTOR, history=later).attrs["receipt"]


def test_yesterday_announces_a_rush_that_is_not_yet_tracked():
    day = [*range(0, 300, 20), *range(300, 390, 2), *range(390, 1440, 20)]
    yesterday = make_tracks(day).assign(simulated=True)
    today = select_reports(yesterday, 0, 300).copy()
    today["timestamp"] += pd.Timedelta(1, "D")
    expected = {}
    for name, history in [("with", yesterday), ("without", "")]:
        rows = api.forecast(today, SECTOR, horizons=60, history=history).set_index("time")
        expected[name] = rows["aircraft"][get_time(1440 + 290)]
    # A flight every 2 minutes, or every 20, stays for 8.
    assert expected == pytest.approx({"with": 4, "without": 0.4}, abs=0.4)


def run_feed(monkeypatch, tracks, history, *, is_killed=False):
    """Returns the rows of a live process that reads `tracks`, in batches of five minutes."""

    def iter_batches(_):
        for _, part in tracks.groupby(tracks["timestamp"].dt.floor("5min")):
            yield lines.Batch(scenes.to_json_lines(part))
        if is_killed:
            raise SystemExit

    monkeypatch.setattr(lines, "read", iter_batches)
    monkeypatch.setattr("sys.stdin", types.SimpleNamespace(fileno=int))
    session, parts = command.Session(DataConfig(STREAM, SECTOR), "pretrained", HORIZONS_MIN), []
    try:
        for rows in session.iter_rows(session.open_tracks(str(history), wait_s=5)):
            parts.append(rows)
    except SystemExit:
        assert is_killed
    return pd.concat(parts, ignore_index=True)


def test_a_restarted_feed_gives_the_rows_of_an_uninterrupted_one(tracks, tmp_path, monkeypatch):
    expected = api.forecast(tracks, SECTOR, horizons=HORIZONS_MIN)
    parts = [
        run_feed(monkeypatch, select_reports(tracks, 0, 107.5), tmp_path, is_killed=True),
        run_feed(monkeypatch, select_reports(tracks, 107.5, 125), tmp_path),
        # This feed sends its last minutes again.
        run_feed(monkeypatch, select_reports(tracks, 121, 999), tmp_path),
    ]
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), expected)
    assert len(list(tmp_path.glob(".feed*"))) < 12


def test_the_journal_keeps_only_its_latest_hours(tracks, tmp_path):
    (tmp_path / "mine.parquet").touch()
    states = build_states(tracks)
    list(journal.Journal(str(tmp_path), 2).iter_tables([states]))
    hours = states["time"].dt.floor("h").unique()[-2:]
    expected = [*(f"live_{hour:%Y-%m-%dT%H}.parquet" for hour in hours), "mine.parquet"]
    assert sorted(path.name for path in tmp_path.glob("*.parquet")) == expected


def test_a_feed_refuses_a_history_that_it_cannot_extend(tracks, tmp_path, monkeypatch):
    tracks.to_csv(tmp_path / "tracks.csv", index=False)
    for path in (tmp_path, tmp_path / "tracks.csv", tmp_path / "*.csv"):
        with pytest.raises(errors.InputError, match="holds only state tables"):
            run_feed(monkeypatch, tracks, path)


@pytest.mark.parametrize(("overlap_min", "names"), [(15, "abc"), (0, "cab")])
def test_parts_that_were_prepared_separately_read_as_one(tracks, tmp_path, overlap_min, names):
    tracks = traffic.concat_tracks(tracks, make_tracks(range(150, 260, 3), latitude=1))
    for name, (start, end) in zip(names, itertools.pairwise([0, 90, 180, 999]), strict=True):
        part = build_states(select_reports(tracks, start - overlap_min, end))
        stored.write([part], str(tmp_path / f"{name}.parquet"))
    states, expected = stored.read(str(tmp_path), DataConfig()), build_states(tracks)
    assert expected["flight"].str.contains("#").any()
    if overlap_min:
        pd.testing.assert_frame_equal(states, expected, check_like=True)
    both = [api.rate(table, SECTOR, drivers=0) for table in (states, expected)]
    names = ["time", "aircraft", "entries", "dynamic_density"]
    pd.testing.assert_frame_equal(both[0][names], both[1][names])
    assert set(states["flight"].dropna()) == set(expected["flight"].dropna())


def test_files_that_divide_a_table_by_rows_lose_none(tracks, tmp_path):
    states = build_states(tracks)
    for name, is_first in [("flights", states.index % 2 == 0), ("rows", states.index <= 400)]:
        for index, mask in enumerate([is_first, ~is_first]):
            stored.write([states[mask]], str(tmp_path / name / f"{index}.parquet"))
        assert len(stored.read(str(tmp_path / name), DataConfig())) == len(states)


def test_unobserved_minutes_are_no_source_of_arrivals():
    core = make_tracks(range(0, 300, 2), longitude=-0.7)
    is_lost = core["timestamp"].between(get_time(100), get_time(220))
    far = make_tracks(range(0, 300, 6), latitude=20)
    rows = api.forecast(traffic.concat_tracks(core[~is_lost], far), SECTOR, horizons=15)
    aircraft = rows.set_index("time")["aircraft"]
    assert np.isnan(aircraft[get_time(200)])
    # A flight every 2 minutes stays for 8.
    np.testing.assert_allclose(aircraft[get_time(220) :].dropna()[:60], 4, atol=0.7)


def test_sampled_paths_give_the_entries_and_sustained_occupancy_that_follow(tmp_path):
    limits = {"hourly_capacity": 20, "sustained_occupancy": 3, "sustained_minutes": 4}
    feature = traffic.make_feature(-0.5, -0.5, 0.5, 0.5, floor_fl=245, ceiling_fl=660, **limits)
    config = DataConfig(sectors=traffic.write_geojson(tmp_path, feature))
    groups = airspace.read_sectors(config, "limits", Receipt())
    model = forecaster.Forecaster(groups, predictors.predict_dead_reckoning, [2, 6])
    states = build_states(make_tracks([0, 1, 2, 5, 9, 10, 20, 21, 24, 55, 62, 63, 64, 70, 80]))
    ((forecasts, samples),) = model.iter_batches(states.assign(simulated=True))
    # Every flight is tracked for 8 minutes before it enters, and flies straight.
    for index, horizon_min in enumerate([2, 6]):
        expected = forecasts.observed[horizon_min:, 0, overload.SUSTAINED :]
        sampled = samples.measures[:-horizon_min, index, 0, 0, overload.SUSTAINED :]
        np.testing.assert_array_equal(sampled, expected)
        assert expected.max(axis=0).tolist() == [3, 10]
