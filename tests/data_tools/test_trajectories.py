"""Tests of SO6 and R&D archive trajectories, from the file to the state and snapshot tables."""

import gzip

import numpy as np
import pandas as pd
import py7zr
import pyproj
import pytest

from data_tools import pipeline, stored
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from hgrl_jax import errors
from tests.support.trajectories import format_so6

# Due north at 7.5 minutes of arc a minute, across midnight: a climb, then 24 minutes level.
ROUTE = [("2024-03-01 23:50", 46, 8, 200), ("2024-03-01 23:58", 47, 8, 360)]
ROUTE += [("2024-03-02 00:22", 50, 8, 360)]
ARCHIVE_POINTS = """\
"ECTRL ID","Sequence Number","Time Over","Flight Level","Latitude","Longitude"
"1","0","01-03-2024 23:40:00","0","46","8"
"1","1","01-03-2024 23:45:00","0","46","8"
"1","3","01-03-2024 23:58:00","360","47","8"
"1","2","01-03-2024 23:50:00","200","46","8"
"1","4","02-03-2024 00:10:00","360","",""
"1","5","02-03-2024 00:22:00","360","50","8"
"""


def read_states(path, **options):
    receipt = Receipt()
    tables = pipeline.iter_state_tables(DataConfig(tracks=str(path), **options), receipt)
    table = pd.concat(tables, ignore_index=True)
    return table.dropna(subset="flight").reset_index(drop=True), receipt


@pytest.fixture
def so6_path(tmp_path):
    path = tmp_path / "m1.so6"
    path.write_text(format_so6("1", ROUTE))
    return path


def test_so6_states_match_hand_calculation(so6_path):
    states, receipt = read_states(so6_path)
    expected_time = pd.date_range("2024-03-01 23:50", periods=32, freq="min", tz="UTC")
    assert states["time"].tolist() == expected_time.tolist()
    np.testing.assert_allclose(states["latitude"], 46 + np.arange(32) / 8)
    np.testing.assert_allclose(states["altitude_ft"], np.minimum(20 + 2 * np.arange(32), 36) * 1e3)
    np.testing.assert_allclose(states["groundspeed_kt"], 450, rtol=1e-3)
    np.testing.assert_allclose(np.cos(np.radians(states["track_deg"])), 1)
    assert states["vertical_rate_fpm"].tolist() == [2000] * 8 + [0] * 24
    np.testing.assert_allclose(states["altitude_change_ft"][:3], [np.nan, 2000, 4000])
    assert set(states["callsign"]) == {"TST1"} and set(states["aircraft_type"]) == {"A320"}
    assert states["interpolated"].all() and "interpolated" in str(receipt)


def test_a_long_segment_follows_the_great_circle_across_the_antimeridian(so6_path):
    route = [("2024-03-01 00:00", 50, 150, 350), ("2024-03-01 05:00", 55, -140, 350)]
    so6_path.write_text(format_so6("1", route))
    states, _ = read_states(so6_path)
    sphere = pyproj.Geod(a=6_371_000, b=6_371_000)
    track_deg, _, length_m = sphere.inv(150, 50, -140, 55)
    expected = np.array([sphere.fwd(150, 50, track_deg, length_m * m / 300) for m in range(300)])
    np.testing.assert_allclose(states[["longitude", "latitude"]], expected[:, :2], atol=1e-6)
    np.testing.assert_allclose(states["track_deg"], (expected[:, 2] + 180) % 360, atol=1e-6)
    # The table has several chunks, and the history continues across them.
    assert states[["track_change_deg", "previous_latitude"]][1:].notna().all(axis=None)


def test_archive_points_give_the_same_states_and_take_types_from_the_flights(so6_path, tmp_path):
    directory = tmp_path / "202403"
    directory.mkdir()
    (directory / "Flight_Points_Filed.csv.gz").write_bytes(gzip.compress(ARCHIVE_POINTS.encode()))
    (directory / "Flights.csv").write_text('"ECTRL ID","ADEP","AC Type"\n"1","LSZH","A320"\n')
    (directory / "Flight_FIRs_Filed.csv").write_text(
        "ECTRL ID,Sequence Number,FIR ID,Entry Time,Exit Time\n1,0,TAXI_OUT,,\n"
    )
    states, receipt = read_states(directory)
    assert receipt.dropped["segments on the ground"] == 1
    names = ["time", "flight", "aircraft_type", "latitude", "altitude_ft", "groundspeed_kt"]
    expected, _ = read_states(so6_path)
    pd.testing.assert_frame_equal(states[names][-32:].reset_index(drop=True), expected[names])


def test_7z_archive_gives_the_same_states_and_truncation_is_reported(so6_path, tmp_path):
    path = tmp_path / "m1.so6.7z"
    with py7zr.SevenZipFile(path, "w") as archive:
        archive.write(so6_path, so6_path.name)
    pd.testing.assert_frame_equal(read_states(path)[0], read_states(so6_path)[0])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(errors.InputError, match="corrupt or truncated"):
        read_states(path)


def test_a_flight_in_two_files_counts_once_unless_its_trajectories_differ(so6_path, tmp_path):
    (tmp_path / "m3.so6").write_text(so6_path.read_text())
    pd.testing.assert_frame_equal(read_states(tmp_path)[0], read_states(so6_path)[0])
    (tmp_path / "m3.so6").write_text(format_so6("1", [(t, y, 9, fl) for t, y, _, fl in ROUTE]))
    with pytest.raises(errors.InputError, match=r"one trajectory in .*m1.so6 and another in"):
        read_states(tmp_path)


@pytest.mark.parametrize("outlier", [(48, 8, 20), (48, 20, 360)], ids=["altitude", "position"])
def test_an_unreachable_waypoint_is_removed(so6_path, outlier):
    expected, _ = read_states(so6_path)
    extra = [("2024-03-02 00:05:50", *outlier), ("2024-03-02 00:06", 48, 8, 360)]
    so6_path.write_text(format_so6("1", ROUTE[:2] + extra + ROUTE[2:]))
    states, receipt = read_states(so6_path)
    names = ["latitude", "longitude", "altitude_ft"]
    pd.testing.assert_frame_equal(states[names], expected[names])
    assert receipt.dropped.total() == 1


@pytest.mark.parametrize("is_joined", [True, False])
def test_a_stop_or_a_missing_segment_is_not_interpolated(so6_path, is_joined):
    later = [("2024-03-02 09:00", 51, 8, 360), ("2024-03-02 09:08", 52, 8, 360)]
    parts = [ROUTE + later] if is_joined else [ROUTE, later]
    so6_path.write_text("".join(format_so6("1", part, 10 * i) for i, part in enumerate(parts)))
    assert read_states(so6_path)[0]["flight"].value_counts().to_dict() == {"1": 32, "1-2": 8}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" 002200 ", " 007200 ", "not a time as HHMMSS"),
        (" 240302 ", " 241302 ", "not a date as YYMMDD"),
        (" 3000.0 ", " 9000.0 ", "not a latitude"),
        (" 1 2 0 0", "", "fewer than the 20 fields"),
    ],
)
def test_an_invalid_so6_field_is_reported_with_its_row(so6_path, old, new, message):
    so6_path.write_text(so6_path.read_text().replace(old, new))
    with pytest.raises(errors.InputError, match=f"row 2.*{message}"):
        read_states(so6_path)


@pytest.mark.parametrize("count", [1, 2], ids=["one aircraft", "two with one identifier"])
def test_a_sector_is_observed_throughout_and_each_aircraft_enters_once(so6_path, count):
    other = [(time, latitude, 8.5, level) for time, latitude, _, level in ROUTE]
    so6_path.write_text(format_so6("1", [*ROUTE, *other][: 3 * count]))
    config = DataConfig(tracks=str(so6_path), sectors="box:7,47.95,9,48.95,FL300,FL400")
    table, _ = pipeline.snapshot_table(config)
    assert table["has_data"].all()
    entry_count = table.drop_duplicates("time")["entries"].sum()
    assert (table["inside"].sum(), entry_count) == (8 * count, count)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_saved_state_table_stays_interpolated(so6_path, tmp_path, suffix):
    path = tmp_path / f"states.{suffix}"
    stored.write(pipeline.iter_state_tables(DataConfig(str(so6_path)), Receipt()), str(path))
    states, receipt = read_states(path)
    pd.testing.assert_frame_equal(states, read_states(so6_path)[0])
    assert "interpolated" in str(receipt)
