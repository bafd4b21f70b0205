"""Regression tests for data faults reported by users of similar software."""

import json
import time

import numpy as np
import pandas as pd
import pytest

from data_tools.annotations import ratings
from data_tools.config import DataConfig
from hgrl_jax import conflicts, density, errors, minutes
from tests.support import traffic
from tests.support.traffic import (
    T0_S,
    build_table,
    concat_tracks,
    make_flight,
    select_minute,
)


def convert_to_si(tracks):
    return tracks.assign(
        altitude=tracks["altitude"] * 0.3048,
        groundspeed=tracks["groundspeed"] * 1852 / 3600,
    )


def test_undeclared_si_units_raise_and_name_the_flag():
    tracks = convert_to_si(make_flight())
    with pytest.raises(errors.InputError, match=r"23[12] kt.*450 kt.*--units=si"):
        build_table(tracks)
    declared = build_table(tracks, units="si")
    assert set(declared["altitude_ft"]) == {35_000}
    assert set(declared["groundspeed_kt"]) == {450}


def test_a_repeated_position_counts_as_one_report():
    tracks = make_flight(seconds=range(0, 301, 10)).assign(longitude=0.0, latitude=0.0)
    snapshots, receipt = traffic.run_pipeline(tracks)
    assert traffic.get_flight_minutes(snapshots, "3944e1") == [0]
    assert receipt.dropped["repeating a position"] == 30


@pytest.mark.parametrize("spike_count", [1, 3])
def test_altitude_spikes_enter_no_upper_sector(spike_count):
    altitudes_ft = [4000, 3975, *[31_000] * spike_count, 3925, 3900]
    # The last spike falls on the minute.
    tracks = make_flight(
        seconds=np.arange(len(altitudes_ft)) - 1 - spike_count, speed=250, rate=-1500
    )
    sectors = "low=box:-2,-2,2,2,0,FL245;high=box:-2,-2,2,2,FL245,FL660"
    snapshot = select_minute(build_table(tracks.assign(altitude=altitudes_ft), sectors), 0)
    assert snapshot["sector"].tolist() == ["low"]
    assert snapshot["altitude_ft"].item() == pytest.approx(3975 - 25 * spike_count)


@pytest.mark.parametrize("step_s", [1, 10, 60])
def test_a_steep_climb_is_not_dropped(step_s):
    climb = make_flight(seconds=range(0, 301, step_s), altitude=4000, rate=4000)
    snapshots, receipt = traffic.run_pipeline(climb)
    np.testing.assert_allclose(snapshots["altitude_ft"], 4000 * np.arange(1, 7))
    assert not receipt.dropped.total()


@pytest.mark.parametrize("flags", ["true", "absent", "stuck"])
def test_aircraft_on_the_ground_are_not_traffic(flags):
    parked = [
        make_flight(f"aa00{n:02}", latitude=n / 2000, altitude=400, speed=n % 3) for n in range(20)
    ]
    flying = [make_flight(a, altitude=3000, speed=200) for a in ("bb0001", "bb0002")]
    tracks = concat_tracks(*parked, *flying)
    if flags != "absent":
        tracks["onground"] = (tracks["altitude"] == 400) & (flags == "true")
    assert build_table(tracks).groupby("time")["inside"].sum().tolist() == [2] * 4


def test_a_spurious_ground_flag_at_speed_does_not_split_a_flight():
    snapshots, receipt = traffic.run_pipeline(make_flight(onground=np.arange(19) == 6))
    assert traffic.get_flight_minutes(snapshots, "3944e1") == [0, 1, 2, 3]
    assert receipt.flights == 1


@pytest.mark.parametrize("is_inline", [True, False])
def test_a_sector_may_cross_the_antimeridian(is_inline, tmp_path):
    box = traffic.make_feature(179, -1, -179, 1, name="a", floor_fl=0, ceiling_fl=660)
    sector = "box:179,-1,-179,1,0,FL660" if is_inline else traffic.write_geojson(tmp_path, box)
    longitudes = {"aaaaaa": 179.98, "bbbbbb": -179.98, "cccccc": 0}
    tracks = concat_tracks(*(make_flight(a, longitude=x, track=0) for a, x in longitudes.items()))
    snapshot = select_minute(build_table(tracks, sector), 0)
    assert snapshot["flight"].tolist() == ["aaaaaa", "bbbbbb"]
    assert snapshot["inside"].all()
    assert np.ptp(snapshot["x_nm"]) == pytest.approx(2.4, abs=0.01)


def test_angles_wrap_in_means_and_changes():
    tracks = make_flight(seconds=[0, 30, 60], track=0).assign(track=[358, 358, 2])
    snapshot = select_minute(build_table(tracks, minute_means=True), 1)
    assert snapshot["track_change_deg"].item() == pytest.approx(4)
    assert snapshot["mean_vx_kt"].item() == pytest.approx(0, abs=0.01)
    assert snapshot["mean_vy_kt"].item() == pytest.approx(450)


def test_a_long_gap_starts_a_new_flight_but_a_corrupted_callsign_does_not():
    first = make_flight(seconds=range(0, 601, 10))
    first.loc[30, "callsign"] = "T#9?"
    second = make_flight(seconds=range(10_800, 11_401, 10))
    snapshots, receipt = traffic.run_pipeline(concat_tracks(first, second))
    assert traffic.get_flight_minutes(snapshots, "3944e1") == list(range(11))
    assert traffic.get_flight_minutes(snapshots, "3944e1#2") == list(range(180, 191))
    assert select_minute(snapshots, 90).empty
    assert receipt.flights == 2
    assert snapshots["time"].is_unique


def test_a_new_flight_id_does_not_duplicate_an_airframe():
    tracks = make_flight(flight_id=["A_0"] * 6 + ["A_1"] * 13)
    assert build_table(tracks)["flight"].tolist() == ["A_0", "A_1", "A_1", "A_1"]


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_numeric_addresses_are_parsed_as_strings(suffix, tmp_path):
    addresses = ["039440", "3944e1", "4e1234", "5e1234"]
    tracks, path = (
        concat_tracks(*map(make_flight, addresses)),
        tmp_path / f"tracks.{suffix}",
    )
    if suffix == "csv":
        tracks.to_csv(path, index=False)
    else:
        tracks.to_json(path, orient="records", date_format="iso")
    assert select_minute(build_table(path), 1)["flight"].tolist() == addresses


@pytest.mark.parametrize("zone", ["UTC", "Asia/Shanghai", "America/Los_Angeles"])
def test_ratings_join_by_instant_in_any_local_time_zone(zone, tmp_path):
    text = "time,sector,level\n2024-03-14T12:00+02:00,box,3\n2024-03-14 10:01,box,1\n"
    config = DataConfig(ratings=traffic.write_file(tmp_path, "ratings.csv", text))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        rated = ratings.read(config, build_table(make_flight(simulated=True)))
    time.tzset()
    assert rated.table["time"].dt.strftime("%H:%M%z").tolist() == [
        "10:00+0000",
        "10:01+0000",
    ]
    assert "2 of 2 matched" in str(rated)


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_epoch_times_a_minute_apart_are_different_minutes(per_second):
    epochs = np.array([1_700_000_000, 1_700_000_060, 1_700_000_120]) * per_second
    snapshots = build_table(make_flight(seconds=[0, 60, 120]).assign(timestamp=epochs))
    assert snapshots["time"].dt.strftime("%F %R").tolist() == [
        "2023-11-14 22:14",
        "2023-11-14 22:15",
    ]


def test_floors_are_included_and_ceilings_excluded():
    sectors = "lower=box:-2,-2,2,2,FL245,FL315;upper=box:-2,-2,2,2,FL315,FL660"
    tracks = concat_tracks(*(make_flight(f"fl{n}", altitude=100 * n) for n in (200, 300, 315)))
    snapshot = select_minute(build_table(tracks, sectors), 0).query("inside")
    assert snapshot[["sector", "flight"]].to_numpy().tolist() == [
        ["lower", "fl300"],
        ["upper", "fl315"],
    ]


@pytest.mark.parametrize("upper_ft", [35_975, 36_000])
def test_adjacent_levels_do_not_conflict_in_feet_or_meters(upper_ft):
    tracks = concat_tracks(
        make_flight(), make_flight("bbbbbb", latitude=2 / 59.7, altitude=upper_ft)
    )
    graphs = []
    for snapshots in build_table(tracks), build_table(convert_to_si(tracks), units="si"):
        padded = minutes.Minutes.from_table(snapshots).pad_columns(2)
        assert not np.asarray(density.compute_present_terms(padded))[..., 6:].any()
        graphs.append(np.asarray(conflicts.conflict_adjacency(minutes.get_aircraft(padded))))
    np.testing.assert_array_equal(graphs[0], graphs[0].swapaxes(1, 2))
    np.testing.assert_array_equal(*graphs)


def test_gnss_height_never_replaces_barometric_altitude():
    tracks = make_flight(geoaltitude=35_800.0)
    tracks.loc[6, "altitude"] = np.nan
    assert build_table(tracks)["altitude_ft"].tolist() == [35_000] * 4


def test_opensky_responses_load_with_extra_fields_and_null_states(tmp_path):
    state = ["aaaaaa", "A1  ", "X", T0_S, T0_S, 0.5, 0.1, 10_668, False, 230, 90, 0]
    state += [None, 10_900, None, False, 0]
    responses = [
        {"time": T0_S, "states": [state, ["bbbbbb", "B1", *state[2:], 3]]},
        {"time": T0_S + 10, "states": None},
    ]
    path = traffic.write_file(tmp_path, "states.jsonl", "\n".join(map(json.dumps, responses)))
    snapshot = select_minute(build_table(path), 0)
    assert snapshot["flight"].tolist() == ["aaaaaa", "bbbbbb"]
    assert snapshot[["longitude", "latitude"]].iloc[0].tolist() == [0.5, 0.1]


def test_a_bluesky_log_without_id_raises_with_the_remedy(tmp_path):
    log = traffic.write_file(tmp_path, "a.log", "# \n# simt, lat, lon, alt\n0.0,0,0,10668\n")
    with pytest.raises(errors.InputError, match="TRK ADD id"):
        build_table(log)


def test_an_outage_is_no_data_and_gives_no_sample():
    seconds = [*range(-120, 181, 10), *range(790, 1081, 10)]
    snapshots, receipt = traffic.run_pipeline(make_flight(seconds=seconds, longitude=-1))
    assert snapshots["has_data"].tolist() == [False] * 2 + [True] * 4 + [False] * 12 + [True] * 3
    assert "14 have no data" in str(receipt)
    label = density.proxy(minutes.Minutes.from_table(snapshots))
    assert np.flatnonzero(pd.notna(label)).tolist() == [2, 3, 18]
