"""A sector has data only while the recording observes it."""

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.airspace import sectors
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from data_tools.snapshots import coverage, outages, sector_table
from tests.support import traffic
from tests.support.traffic import build_table, concat_tracks, make_flight

WEST = "west=box:-1,-1,0,1,FL200,FL660"
SECTORS = f"{WEST};east=box:0,-1,1,1,FL200,FL660"


def make_flow(minute_count=60, step_s=10):
    """Returns eastbound flights, two minutes apart, that spend 8 minutes in each of `SECTORS`."""
    flights = [
        make_flight(
            f"{number:06x}",
            range(start_s, start_s + 1500, step_s),
            latitude=0.1 * (number % 7),
            longitude=-1.55,
        )
        for number, start_s in enumerate(range(-1200, 60 * minute_count, 120))
    ]
    tracks = concat_tracks(*flights)
    return tracks[get_minutes(tracks["timestamp"]).between(0, minute_count)]


def build_states(tracks):
    return pd.concat(pipeline.iter_state_tables(DataConfig(), Receipt(), tracks), ignore_index=True)


def get_minutes(time):
    return (time - traffic.T0) / pd.Timedelta(minutes=1)


def remove_reports(tracks, first_minute, end_minute, west=0.0, east=1.0):
    is_due = get_minutes(tracks["timestamp"]).between(first_minute, end_minute, inclusive="left")
    return tracks[~(is_due & tracks["longitude"].between(west, east))]


def get_unobserved_minutes(table, sector):
    rows = table[(table["sector"] == sector) & ~table["has_data"]]
    return get_minutes(rows["time"].drop_duplicates()).tolist()


@pytest.mark.parametrize(("step_s", "first_minute"), [(10, 21), (60, 22)])
def test_an_outage_removes_its_sector_until_two_minutes_after_it(step_s, first_minute):
    table = build_table(remove_reports(make_flow(step_s=step_s), 20, 45), SECTORS)
    # The last reports before 10:20 expire after 30 s, or twice their interval.
    assert get_unobserved_minutes(table, "east") == [0, 1, *range(first_minute, 47)]
    assert get_unobserved_minutes(table, "west") == [0, 1]


def test_an_outage_is_detected_while_neighbors_still_receive_the_edge():
    table = build_table(remove_reports(make_flow(), 20, 45, west=0.12), SECTORS)
    assert set(get_unobserved_minutes(table, "east")) >= set(range(23, 45))


def test_a_taxiing_aircraft_is_no_evidence_of_coverage():
    taxiing = make_flight("ffffff", range(0, 3600, 10), altitude=0, speed=10, onground=True)
    tracks = concat_tracks(remove_reports(make_flow(), 20, 45, -9, 9), taxiing)
    assert get_unobserved_minutes(build_table(tracks, SECTORS), "west") == [0, 1, *range(21, 47)]


def test_an_outage_removes_a_layer_that_was_empty_when_it_began():
    above = make_flight("eeeeee", range(0, 121, 10), longitude=-0.2, altitude=39_000)
    elsewhere = make_flight("ffffff", range(0, 3601, 10), latitude=5)
    tracks = concat_tracks(remove_reports(make_flow(), 20, 45, -9, 9), above, elsewhere)
    table = build_table(tracks, "low=box:-1,-1,0,1,FL340,FL360;high=box:-1,-1,0,1,FL360,FL660")
    assert get_unobserved_minutes(table, "high") == [0, 1, *range(21, 47)]


@pytest.mark.parametrize("step_s", [90, 120])
def test_a_slow_poll_is_observed_in_minutes_without_a_report(step_s):
    tracks = make_flow(30, 30)
    expected = build_table(tracks, SECTORS)
    table = build_table(tracks[get_minutes(tracks["timestamp"]) * 60 % step_s == 0], SECTORS)
    assert get_unobserved_minutes(table, "east") == [0, 1]
    for minute in range(2, 30):
        assert traffic.select_minute(table, minute).query("sector == 'east'")["inside"].sum() == 4
    entries = [rows.groupby(["sector", "time"])["entries"].first() for rows in (table, expected)]
    assert entries[0]["east"].sum() == entries[1]["east"].sum()


@pytest.mark.parametrize("step_minutes", [5, 14])
def test_reports_too_sparse_for_a_level_are_unobserved_beside_dense_ones(step_minutes):
    flights = [
        make_flight(f"a{n}", range(420 * n, 7200, 60 * step_minutes), latitude=n / 9)
        for n in range(6)
    ]
    elsewhere = make_flight("ffffff", range(0, 7201, 10), latitude=5)
    table = build_table(concat_tracks(*flights, elsewhere), "box:-1,-1,20,1,FL200,FL660")
    assert set(get_unobserved_minutes(table, "box")) >= set(range(step_minutes, 121))


def test_a_sector_that_empties_normally_keeps_its_data():
    tracks = make_flow()
    elsewhere = make_flight("ffffff", range(0, 3601, 10), latitude=5)
    table = build_table(concat_tracks(tracks[tracks["icao24"] < "00000c"], elsewhere), SECTORS)
    assert not table["inside"][get_minutes(table["time"]) > 25].any()
    assert get_unobserved_minutes(table, "east") == [0, 1]


def test_simultaneous_landings_are_no_outage():
    landings = [
        make_flight(f"a{n}", range(0, 301, 10), latitude=n / 9, altitude=4e3, speed=140, rate=-700)
        for n in range(4)
    ]
    elsewhere = make_flight("ffffff", range(0, 601, 10), latitude=5)
    assert get_unobserved_minutes(build_table(concat_tracks(*landings, elsewhere)), "box") == [0, 1]


def test_an_empty_layer_has_data_only_between_levels_with_traffic():
    tracks = concat_tracks(make_flight("a", altitude=31e3), make_flight("b", altitude=39e3))
    layers = {"below": "FL200,FL300", "all": "0,FL660", "between": "FL340,FL350"}
    layers["above"] = "FL400,FL660"
    table = build_table(tracks, ";".join(f"{n}=box:-1,-1,1,1,{h}" for n, h in layers.items()))
    counts = table.drop_duplicates(["time", "sector"]).groupby("sector")["has_data"].sum()
    assert counts.to_dict() == {"above": 0, "all": 2, "below": 0, "between": 2}


def test_a_state_extrapolated_below_the_recording_is_no_evidence():
    descent = make_flight("a", range(0, 151, 10), altitude=35e3, rate=-2000)
    tracks = concat_tracks(descent, make_flight("b", range(0, 601, 10)))
    table = build_table(tracks, "low=box:-1,-1,1,1,FL200,FL300")
    assert table["inside"].sum() == 1
    assert not table["has_data"].any()


def test_coverage_depends_on_neither_later_reports_nor_chunks_nor_other_sectors(monkeypatch):
    tracks = remove_reports(make_flow(30), 12, 20, -1, 0)
    table = build_table(tracks, SECTORS)
    expected = table[(table["sector"] == "west") & (get_minutes(table["time"]) <= 23)]
    monkeypatch.setattr(sector_table, "CHUNK_ROWS", 1)
    actual = build_table(tracks[get_minutes(tracks["timestamp"]) <= 23], WEST)
    assert get_unobserved_minutes(actual, "west") == [0, 1, *range(13, 22)]
    pd.testing.assert_frame_equal(actual, expected.reset_index(drop=True))


def test_two_missing_aircraft_are_an_outage_only_where_that_is_rare():
    tracked = np.array([[2, 2]] * 60 + [[0, 0]])
    missing = np.array([[0, 0], [0, 1]] * 30 + [[2, 2]])
    counts = outages.Counts(tracked, missing, 0 * tracked, 0 * tracked)
    is_outage, _ = outages.OutageDetector(2).flag_outages(counts, np.zeros(61, bool))
    assert np.argwhere(is_outage).tolist() == [[60, 0]]


def test_an_outage_over_half_of_a_sector_lasts_until_the_tracks_return():
    # Four of the sector's eight aircraft are in its eastern half.
    table = build_table(remove_reports(make_flow(), 20, 30), "all=box:-1,-1,1,1,FL200,FL660")
    assert get_unobserved_minutes(table, "all") == [0, 1, *range(21, 32)]


@pytest.mark.parametrize(("is_silent", "expected_count"), [(False, 26), (True, 100)])
def test_gradual_losses_are_forgotten_unless_the_recording_is_silent(is_silent, expected_count):
    tracked, missing = np.array([[2]] * 60 + [[0]] * 101), np.zeros((161, 1))
    missing[60:62, 0] = 1, 2
    counts = outages.Counts(tracked, missing, 0 * tracked, 0 * tracked)
    is_outage, _ = outages.OutageDetector(1).flag_outages(counts, is_silent & (np.arange(161) > 61))
    # The score is 10.7 at minute 61, and 10.7 (59 / 60) ** n exceeds 7 up to n = 25.
    assert is_outage.sum() == expected_count


def test_the_loss_of_three_flights_in_four_lasts_until_they_return():
    tracks = make_flow(150, 30)
    is_lost = tracks["icao24"].map(lambda address: int(address, 16) % 4 > 0)
    is_lost &= get_minutes(tracks["timestamp"]).between(20, 140, inclusive="left")
    table = build_table(tracks[~is_lost], "all=box:-1,-1,1,1,FL200,FL660")
    assert get_unobserved_minutes(table, "all") == [0, 1, *range(21, 142)]


def make_two_flows(gap_minutes):
    """Returns 44 minutes of whole flights, and the same again after `gap_minutes` of silence."""
    flights = [
        make_flight(f"{day}{n:05x}", range(start_s, start_s + 1561, 30), longitude=-1.55)
        for day, offset_minutes in enumerate([0, 44 + gap_minutes])
        for n, start_s in enumerate(60 * (offset_minutes + np.arange(0, 20, 2)))
    ]
    return concat_tracks(*flights)


def test_a_receiver_that_fails_under_an_empty_sky_is_detected_by_flights_out_of_it():
    table = build_table(remove_reports(make_two_flows(56), 60, 200, -9, 0.3), SECTORS)
    # Flights appear at 0.3 degrees east from minute 115, two minutes apart. The third is proof.
    assert get_unobserved_minutes(table, "west") == [0, 1, 2, 3, 4, *range(119, 145)]


@pytest.mark.parametrize(("gap_minutes", "unobserved_count"), [(120, 0), (240, 63)])
def test_a_silent_recording_is_an_empty_sky_for_three_hours(gap_minutes, unobserved_count):
    table = build_table(make_two_flows(gap_minutes), WEST)
    # The last state is at minute 45, and the next report in the sector at minute 289.
    expected = [0, 1, 2, 3, 4, *range(226, 226 + unobserved_count)]
    assert get_unobserved_minutes(table, "west") == expected


def test_a_feed_that_stops_with_one_aircraft_inside_is_unobserved():
    tracks = make_flight(seconds=[*range(0, 301, 10), 900, 910])
    assert get_unobserved_minutes(build_table(tracks), "box") == [0, 1, *range(6, 16)]


def test_interpolated_minutes_are_always_observed():
    states = build_states(remove_reports(make_flow(30), 12, 20))
    airspaces = sectors.read(DataConfig(sectors=SECTORS))
    for is_interpolated in (False, True):
        tracker = coverage.CoverageTracker(airspaces)
        is_observed = tracker.flag_observed(states.assign(interpolated=is_interpolated))
        assert is_observed.all(axis=None) == is_interpolated


def make_random_days(rng):
    """Returns two days of six hours over a square of 4 degrees; each starts with a quiet night."""
    flights = []
    for day in range(2):
        starts_s = [*rng.uniform(0, 7200, 4), *rng.uniform(7200, 19_000, 130)]
        for number, start_s in enumerate(np.array(starts_s, int) + 21_600 * day):
            track_rad, (north_deg, east_deg) = rng.uniform(0, 2 * np.pi), rng.uniform(-1, 1, 2)
            flight = make_flight(
                f"{day}{number:05x}",
                range(start_s, start_s + 3600, 30),
                latitude=north_deg - 3.75 * np.cos(track_rad),
                longitude=east_deg - 3.75 * np.sin(track_rad),
                track=np.degrees(track_rad),
            )
            flights.append(flight)
    tracks = concat_tracks(*flights)
    return tracks[(tracks[["latitude", "longitude"]].abs() < 2).all(axis=1)]


def test_random_outages_lose_their_level_and_normal_traffic_keeps_it():
    rng = np.random.default_rng(0)
    tracks = make_random_days(rng)
    full_states, minute = build_states(tracks), get_minutes(tracks["timestamp"])
    for first_minute in [0, 400, 420, *rng.uniform(120, 300, 3), *rng.uniform(480, 660, 2)]:
        end_minute = first_minute + rng.uniform(200, 280)
        (west, south), (east, north) = rng.uniform(-1.8, -0.6, 2), rng.uniform(0.6, 1.8, 2)
        box = f"box:{west},{south},{east},{north},FL200,FL660"
        airspaces = sectors.read(DataConfig(sectors=box))
        is_lost = minute.between(first_minute, end_minute)
        is_lost &= tracks["longitude"].between(west, east) & tracks["latitude"].between(
            south, north
        )
        normal, blind = (
            coverage.CoverageTracker(airspaces).flag_observed(states)["box"]
            for states in (full_states, build_states(tracks[~is_lost]))
        )
        assert normal[normal.cummax()].mean() >= 0.99
        inside = full_states["longitude"].between(west, east)
        inside &= full_states["latitude"].between(south, north)
        is_busy = inside.groupby(full_states["time"]).sum() >= 3
        is_busy &= get_minutes(is_busy.index.to_series()).between(first_minute, end_minute)
        assert is_busy.sum() > 20
        assert blind[is_busy].mean() <= 0.05


def test_coverage_is_the_same_in_chunks_of_any_length():
    rng = np.random.default_rng(1)
    tracks = remove_reports(make_flow(90, 30), 30, 55, -0.5, 0.2)
    is_sparse = (tracks["icao24"] > "000028") & (get_minutes(tracks["timestamp"]) % 5 > 0)
    states = build_states(tracks[~is_sparse])
    airspaces = sectors.read(DataConfig(sectors=SECTORS))
    expected = coverage.CoverageTracker(airspaces).flag_observed(states)
    assert 0.2 < expected.mean(axis=None) < 0.9
    chunk = np.cumsum(rng.random(91) < 0.5)[get_minutes(states["time"]).astype(int)]
    tracker = coverage.CoverageTracker(airspaces)
    parts = [tracker.flag_observed(part) for _, part in states.groupby(chunk)]
    pd.testing.assert_frame_equal(pd.concat(parts), expected)


def test_the_receipt_gives_the_covered_volume_and_minutes():
    # Reports fill the western half of the box, from FL305 to FL345: 5,000 of its 10,000 ft.
    flights = [
        make_flight(f"a{n}", range(0, 471, 10), latitude=y, longitude=-0.99, altitude=altitude)
        for n, (y, altitude) in enumerate([(0.1, 30_500), (0.4, 34_500)])
    ]
    _, receipt = traffic.run_pipeline(concat_tracks(*flights), "box:-1,0,1,0.5,FL250,FL350")
    assert receipt.coverage["box"] == {
        "minutes": 8,
        "observed_minutes": 6,
        "lowest_ft": 30_500,
        "highest_ft": 34_500,
        "volume_fraction": 0.25,
    }
    assert "box: traffic in 25% of its volume; observed in 6 of 8 minutes" in str(receipt)


def test_neither_the_start_of_a_recording_nor_a_gap_in_a_track_is_an_entry():
    interrupted = make_flight("a", [*range(0, 141, 10), *range(250, 400, 10)])
    appearing = make_flight("b", range(290, 400, 10), latitude=1)
    table = build_table(concat_tracks(interrupted, appearing, make_flight("c", range(0, 400, 10))))
    assert traffic.get_flight_minutes(table, "a") == [0, 1, 2, 5, 6]
    entries = table[table["entered"]]
    assert (entries["flight"].tolist(), get_minutes(entries["time"]).tolist()) == (["b"], [5])


def test_numbered_flights_of_one_address_may_overlap():
    states = build_states(concat_tracks(make_flight("a"), make_flight("b", latitude=0.5)))
    states["flight"] = states["flight"].replace("b", "a#2")
    tracker = coverage.CoverageTracker(sectors.read(DataConfig(sectors=traffic.BOX)))
    assert tracker.flag_observed(states)["box"].tolist() == [False, False, True, True]
