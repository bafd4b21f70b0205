"""The state table, and the use of saved tables with other sectors."""

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline, stored
from data_tools.airspace import geodesy, position_index, sectors
from data_tools.config import DataConfig
from data_tools.readers import tables
from data_tools.receipt import Receipt
from data_tools.snapshots import sector_table
from hgrl_jax import errors
from tests.support import traffic
from tests.support.traffic import build_table, concat_tracks, make_flight

TRACKS = concat_tracks(
    make_flight("039440", [*range(0, 181, 10), *range(400, 601, 10)], longitude=-0.5, rate=600),
    make_flight("0e1234", range(0, 181, 10), latitude=0.5, callsign="=A1"),
)
WEST, EAST = "west=box:-1,-1,0,1,0,FL660", "east=box:0,-1,1,1,0,FL660"


def build_states(tracks=TRACKS, **settings):
    chunks = pipeline.iter_state_tables(DataConfig(**settings), Receipt(), tracks)
    return pd.concat(chunks, ignore_index=True)


def test_the_state_table_has_every_minute_and_links_states_across_a_gap():
    states = build_states()
    flights = ["039440", "0e1234"] * 4 + [""] * 3 + ["039440"] * 4
    assert states["flight"].fillna("").tolist() == flights
    rows = states[states["flight"] == "039440"]
    altitude_ft = 35_000 + 600 * np.array([0, 1, 2, 3, 7, 8, 9, 10])
    np.testing.assert_allclose(rows["altitude_ft"], altitude_ft)
    np.testing.assert_allclose(rows["previous_altitude_ft"], [np.nan, *altitude_ft[:-1]])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_saved_state_table_gives_the_snapshots_of_its_tracks(name, tmp_path, monkeypatch):
    TRACKS.to_parquet(tmp_path / "tracks.parquet")
    config = DataConfig(str(tmp_path / "tracks.parquet"), minute_means=True)
    stored.write(pipeline.iter_prepared_tables(config, Receipt()), str(tmp_path / name))
    expected = build_table(TRACKS, f"{WEST};{EAST}", minute_means=True)
    monkeypatch.setattr(tables, "BATCH_ROWS", 5)
    actual = build_table(tmp_path / name, f"{WEST};{EAST}")
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


def test_an_unsorted_saved_table_is_sorted(tmp_path, monkeypatch):
    expected = build_table(TRACKS, f"{WEST};{EAST}")
    expected.sort_values("sector", kind="stable").to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(tables, "BATCH_ROWS", 16)
    pd.testing.assert_frame_equal(build_table(tmp_path / "a.parquet", ""), expected)


def test_an_incomplete_state_raises():
    states = build_states()
    states.loc[2, "track_deg"] = np.nan
    with pytest.raises(errors.InputError, match=r"row 3.* without a complete state"):
        build_table(states)


def test_a_snapshot_table_is_not_a_source_of_states():
    with pytest.raises(errors.InputError, match="Pass the tracks, or a state table"):
        build_states(build_table(TRACKS))


def test_the_sectors_of_a_snapshot_table_select_from_it():
    table = build_table(TRACKS, f"{WEST};{EAST}")
    pd.testing.assert_frame_equal(build_table(table, EAST), build_table(TRACKS, EAST))


@pytest.mark.parametrize(
    ("shapes", "unions", "message"),
    [
        ("", "both=west+east", "unions is set"),
        (f"{WEST};{EAST}", "both=west+east", "has no sector both"),
        ("west=box:-1,-1,0,1,FL100,FL660", "", "another floor_ft for west"),
        ("west=box:-2,-1,-1,1,0,FL660", "", "another outline for west"),
    ],
)
def test_other_sectors_for_a_snapshot_table_raise(shapes, unions, message):
    with pytest.raises(errors.InputError, match=message):
        build_table(build_table(TRACKS, f"{WEST};{EAST}"), shapes, unions=unions)


def test_chunks_of_the_snapshot_table_are_bounded(monkeypatch):
    monkeypatch.setattr(sector_table, "CHUNK_ROWS", 10)
    chunks = list(pipeline.pieces(DataConfig("", f"{WEST};{EAST}"), Receipt(), TRACKS))
    # A chunk exceeds the limit by less than one minute, which has at most 4 rows.
    assert max(map(len, chunks)) < 14 < sum(map(len, chunks))


def test_a_floor_at_the_surface_contains_negative_altitudes():
    table = build_table(make_flight(altitude=-200, speed=140), traffic.BOX)
    assert table["inside"].all()


@pytest.mark.parametrize("box", ["-1,-1,1,1", "178,50,-179,52", "-180,-3,-178,3", "0,88,90,89.9"])
def test_the_position_index_finds_every_point_within_the_margin_once(box):
    (sector,) = sectors.read(DataConfig(sectors=f"box:{box},0,FL660"))
    rng = np.random.default_rng(0)
    latitude, longitude = geodesy.solve_direct(*sector.origin, *rng.uniform(0, 360, (2, 2000)))
    x_nm, y_nm, _ = sector.project_points(latitude, longitude)
    expected = np.flatnonzero(sector.compute_boundary_nm(x_nm, y_nm) >= -25)
    index = position_index.PositionIndex(latitude, longitude).find_near(sector, 25)
    assert set(expected) <= set(index)
    assert 100 < len(expected) <= len(set(index)) == len(index) < 1500
