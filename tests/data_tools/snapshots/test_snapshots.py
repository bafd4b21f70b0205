import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

from data_tools import pipeline
from data_tools.airspace import sectors
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from data_tools.snapshots import sector_table, state_table
from data_tools.tracks import cleaning, windowing
from hgrl_jax import columns, errors
from tests.support import traffic
from tests.support.traffic import (
    T0_S,
    build_table,
    concat_tracks,
    get_flight_minutes,
    make_flight,
    select_minute,
)

BACKGROUND_FLIGHT = make_flight("cccccc", range(0, 601, 10), latitude=1)


def test_a_report_is_extrapolated_along_its_track_and_rate():
    snapshot = select_minute(
        build_table(concat_tracks(BACKGROUND_FLIGHT, make_flight(seconds=[30, 40], rate=-1200))), 1
    ).iloc[0]
    # Thirty seconds from the origin, at 450 kt and 1,200 ft/min.
    assert (snapshot["x_nm"], snapshot["y_nm"]) == pytest.approx((3.75, 0), abs=1e-4)
    assert (snapshot["vx_kt"], snapshot["vy_kt"]) == pytest.approx((450, 0), abs=1e-4)
    assert snapshot["altitude_ft"] == 34_400


@pytest.mark.parametrize(
    ("seconds", "minutes"),
    [
        ([30], [1]),
        ([29], []),
        ([19, 29], []),
        ([0, 60], [0, 1, 2, 3]),
        ([0, 59], [0, 1, 2]),
        ([0, 240], [0, 4, 5, 6, 7]),
    ],
)
def test_a_report_expires_after_twice_its_interval_clipped_to_30_to_180_s(seconds, minutes):
    tracks = concat_tracks(BACKGROUND_FLIGHT, make_flight(seconds=seconds))
    assert get_flight_minutes(build_table(tracks), "3944e1") == minutes


def test_a_ground_report_ends_the_flight():
    landing = make_flight(seconds=[0, 50, 55], altitude=100, speed=130, onground=[0, 0, 1])
    assert get_flight_minutes(build_table(concat_tracks(BACKGROUND_FLIGHT, landing)), "3944e1") == [
        0
    ]


def test_a_landing_without_a_ground_report_is_not_extrapolated_underground():
    # The last report, at 1:10, is at 250 ft; by 3:00 that would be -1,400 ft.
    landing = make_flight(seconds=[10, 70], altitude=1150, speed=130, rate=-900)
    assert get_flight_minutes(build_table(concat_tracks(BACKGROUND_FLIGHT, landing)), "3944e1") == [
        2
    ]


def test_the_first_of_two_duplicate_timestamps_is_retained():
    tracks = concat_tracks(make_flight(), make_flight(altitude=35_100, latitude=0.001))
    assert set(build_table(tracks)["altitude_ft"]) == {35_000}


def test_a_position_spike_is_replaced_by_dead_reckoning():
    tracks = make_flight()
    tracks.loc[6, "latitude"] = 0.5
    table, receipt = traffic.run_pipeline(tracks)
    assert select_minute(table, 1)["y_nm"].item() == pytest.approx(0, abs=1e-4)
    assert receipt.dropped["position spikes"] == 1


def test_spike_detection_recovers_from_an_invalid_first_report():
    tracks = make_flight()
    tracks.loc[0, "altitude"] = 9_000
    assert build_table(tracks)["altitude_ft"].tolist()[1:] == [35_000] * 3


@pytest.mark.parametrize("step_s", [1, 10, 60])
def test_missing_motion_is_derived_from_positions(step_s):
    tracks = make_flight(seconds=range(0, 181, step_s), track=30, rate=900)
    table, receipt = traffic.run_pipeline(tracks.drop(columns=list(cleaning.MOTION)))
    motion = select_minute(table, 2)[["groundspeed_kt", "track_deg", "vertical_rate_fpm"]]
    np.testing.assert_allclose(motion, [[450, 30, 900]], rtol=1e-3)
    assert "values of track, from positions" in str(receipt)


def test_changes_use_a_two_minute_lag_and_fall_back_to_one():
    table = build_table(make_flight(rate=600))
    np.testing.assert_allclose(table["altitude_change_ft"], [np.nan, 600, 1200, 1200])
    np.testing.assert_allclose(table["recent_altitude_change_ft"][1:], 600)


def test_entry_exit_and_boundary_follow_the_straight_path():
    # The box is 30 NM wide, and the flight starts 20 NM west of it at 7.5 NM a minute.
    half_deg = 15 / traffic.NM_PER_DEG_EAST
    tracks = make_flight(seconds=range(0, 661, 10), longitude=-35 / traffic.NM_PER_DEG_EAST)
    table = build_table(tracks, f"box:{-half_deg},-1,{half_deg},1,0,FL660")
    first_row = table.iloc[0]
    assert (first_row["entry_s"], first_row["exit_s"]) == pytest.approx((160, 400), abs=0.1)
    np.testing.assert_allclose(table["boundary_nm"][:4], [-20, -12.5, -5, 2.5], atol=0.01)
    assert np.flatnonzero(table["inside"]).tolist() == [3, 4, 5, 6]
    assert np.flatnonzero(table["entered"]).tolist() == [3]
    assert np.flatnonzero(table["inside_ahead"]).tolist() == [1, 2, 3, 4]
    assert table["entry_s"][7:].isna().all()
    assert select_minute(table, 11).empty  # more than 25 NM outside the sector


def test_a_descent_enters_through_the_ceiling_and_leaves_through_the_floor():
    tracks = make_flight(altitude=32_000, rate=-1000, speed=200)
    first_row = build_table(tracks, "box:-2,-2,2,2,FL250,FL300").iloc[0]
    assert (first_row["entry_s"], first_row["exit_s"]) == pytest.approx((120, 420))


def test_tracks_are_rotated_to_grid_north():
    # Meridians converge by the difference in longitude times the sine of latitude.
    tracks = make_flight(seconds=[0], latitude=60, longitude=4, track=0)
    snapshot = build_table(tracks, "box:-5,59,5,61,0,FL660").iloc[0]
    grid_deg = np.degrees(np.arctan2(snapshot["vx_kt"], snapshot["vy_kt"]))
    assert grid_deg == pytest.approx(-4 * np.sin(np.radians(60)), abs=0.01)


def test_a_point_on_a_shared_edge_is_in_one_sector():
    halves = "a=box:-1,-1,0,1,0,FL660;b=box:0,-1,1,1,0,FL660"
    assert build_table(make_flight(seconds=[0]), halves)["inside"].sum() == 1


def test_minute_means_average_the_last_minute():
    snapshot = select_minute(build_table(make_flight(rate=600), minute_means=True), 1)
    # Reports at 10 to 60 s average 35 s.
    assert snapshot["mean_x_nm"].item() == pytest.approx(35 / 8, abs=1e-3)
    assert snapshot["mean_altitude_ft"].item() == pytest.approx(35_350)


def test_a_gap_in_simulated_tracks_is_an_empty_sector_with_data():
    tracks = make_flight(seconds=[0, 10, 300, 310], simulated=True)
    table = build_table(tracks)
    assert table[["has_data", "simulated"]].all(axis=None)
    empty = table.iloc[2]
    assert not empty["inside"]
    assert empty[["flight", *columns.STATE]].isna().all()


@pytest.mark.parametrize("timestamp", ["1970-01-01", "2024-09-01", "2099-01-01"])
def test_a_timestamp_outlier_is_dropped_and_counted(timestamp):
    tracks = make_flight()
    tracks.loc[4, "timestamp"] = pd.Timestamp(timestamp, tz="UTC")
    table, receipt = traffic.run_pipeline(tracks)
    assert (len(table), receipt.dropped["with a stray time"]) == (4, 1)


def test_recordings_far_apart_have_no_rows_between_them():
    later = make_flight(seconds=365 * 86_400 + np.arange(0, 181, 10))
    assert len(build_table(concat_tracks(make_flight(), later))) == 8


def test_exceeding_the_aircraft_limit_raises():
    tracks = pd.concat([make_flight(seconds=[0])] * 2001)
    with pytest.raises(errors.InputError, match="limit is 2,000"):
        build_table(tracks.assign(icao24=[f"a{n}" for n in range(2001)], callsign=None))


def test_an_unentered_sector_raises_with_both_extents():
    with pytest.raises(errors.InputError, match=r"No track enters box.*35,000 ft.*10,000 ft"):
        build_table(make_flight(), "box:-2,-2,2,2,0,FL100")


def make_noisy_tracks(seed, span_s):
    """Returns flights with irregular intervals, gaps and every kind of invalid row."""
    rng = np.random.default_rng(seed)
    flights = []
    for number in range(12):
        steps = rng.choice([0, 1, 9, 35, 60, 95, 190, 245, 560, 700], 400, p=_STEP_PROBABILITIES)
        seconds = np.cumsum(steps)
        flight = make_flight(f"a{number}", seconds[seconds < span_s], longitude=-1.5, speed=100)

        def sample_mask(probability, tracks=flight):
            return rng.random(len(tracks)) < probability

        flight.loc[sample_mask(0.15), "altitude"] = 9_000
        flight.loc[sample_mask(0.1), "latitude"] = 0.7
        for name in ("altitude", "callsign", *cleaning.MOTION):
            flight[name] = flight[name].mask(sample_mask(0.1))
        is_repeat = sample_mask(0.2)
        for name in ("latitude", "longitude"):
            flight[name] = flight[name].mask(is_repeat).ffill()
        age = pd.to_timedelta(rng.choice([0, 3, 15, 40], len(flight)), unit="s")
        flights.append(
            flight.assign(onground=sample_mask(0.05), last_position=flight.timestamp - age)
        )
    return concat_tracks(*flights)


_STEP_PROBABILITIES = np.array([1, 4, 6, 3, 3, 1, 1, 1, 0.7, 0.3]) / 21
ANY_SEED = hypothesis.given(st.integers(0, 2**32))
FAST_SETTINGS = hypothesis.settings(max_examples=5, deadline=None, database=None)


def build_states(reports, minutes_s):
    cleaned, minutes_s = cleaning.clean_reports(reports), np.asarray(minutes_s)
    return state_table.assemble_table(
        state_table.build_rows(cleaned, windowing.Window(reports, 0, minutes_s, False), True)[0],
        minutes_s,
        np.isin(minutes_s, np.ceil(cleaned.received_s / 60) * 60),
        simulated=False,
    )


@FAST_SETTINGS
@ANY_SEED
def test_a_minute_depends_only_on_the_window_before_it(seed):
    reports = traffic.build_reports(make_noisy_tracks(seed, 2400))
    minutes_s = T0_S + np.arange(1200, 2400, 120)
    windows = [
        reports[reports["time_s"].between(t - cleaning.WINDOW_S, t, inclusive="right")]
        for t in minutes_s
    ]
    windowed = pd.concat(
        map(build_states, windows, minutes_s[:, None], strict=True), ignore_index=True
    )
    pd.testing.assert_frame_equal(windowed, build_states(reports, minutes_s), check_exact=True)


@FAST_SETTINGS
@ANY_SEED
def test_the_table_is_invariant_to_row_order_and_duplicates(seed):
    tracks = make_noisy_tracks(seed, 900).drop_duplicates(["icao24", "timestamp"])
    shuffled = pd.concat([tracks, tracks[::3]]).sample(frac=1, random_state=seed % 99)
    minutes_s = T0_S + np.arange(0, 900, 60)
    expected, actual = (
        build_states(traffic.build_reports(rows), minutes_s) for rows in (tracks, shuffled)
    )
    pd.testing.assert_frame_equal(expected, actual, check_exact=True)


ANY_FLOAT = st.floats() | st.sampled_from([0.0, 0.01, 90.0, 450.0, 35_000.0])


@hypothesis.settings(FAST_SETTINGS, max_examples=30)
@hypothesis.given(st.lists(st.tuples(st.integers(0, 200), *[ANY_FLOAT] * 6), min_size=1))
def test_arbitrary_floats_give_finite_states_and_one_row_per_aircraft(rows):
    names = ["timestamp", "latitude", "longitude", "altitude", *cleaning.MOTION]
    tracks = pd.DataFrame(rows, columns=names).assign(icao24="a")
    states = build_states(traffic.build_reports(tracks), [0, 60, 120, 180])
    join = sector_table.SectorJoin(sectors.read(DataConfig(sectors=traffic.BOX)))
    (table,) = join.iter_tables(states)
    assert len(table) == 4
    assert np.isfinite(table.dropna(subset="flight")[list(columns.STATE)]).all(axis=None)


def test_spilling_to_disk_preserves_the_table_and_counts(monkeypatch, tmp_path):
    tracks = make_noisy_tracks(0, 3 * 3600).assign(longitude=lambda t: t.longitude / 2)
    tracks = tracks.assign(groundspeed=np.nan, vertical_rate=np.nan)
    expected_table, expected_receipt = traffic.run_pipeline(tracks)
    for name, part in tracks.groupby(tracks["icao24"] < "a4"):
        part.to_parquet(tmp_path / f"{name}.parquet")
    monkeypatch.setattr(windowing, "WINDOW_ROWS", 100)
    monkeypatch.setattr(windowing, "SHARD_ROWS", 100)
    receipt = Receipt()
    chunks = list(pipeline.pieces(DataConfig(str(tmp_path), traffic.BOX), receipt))
    assert len(chunks) >= 3
    assert expected_table["flight"].str.endswith("#3").any()
    pd.testing.assert_frame_equal(pd.concat(chunks, ignore_index=True), expected_table)
    assert (receipt.flights, receipt.dropped) == (
        expected_receipt.flights,
        expected_receipt.dropped,
    )


def test_exceeding_the_day_limit_raises():
    sparse = make_flight(seconds=np.arange(5000) * 80_000, speed=0)
    with pytest.raises(errors.InputError, match="limit is 1,500"):
        build_table(sparse)
