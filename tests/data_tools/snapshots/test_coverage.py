"""A sector has data only while the recording observes it."""

import numpy as np
import pandas as pd
import pytest

from data_tools.snapshots import outages, sector_table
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


def test_reports_five_minutes_apart_have_data_in_the_minutes_of_the_reports():
    tracks = make_flow(30, 60)
    table = build_table(tracks[get_minutes(tracks["timestamp"]) % 5 == 0], WEST)
    assert set(range(31)) - set(get_unobserved_minutes(table, "west")) == {10, 15, 20, 25, 30}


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


def test_two_lost_tracks_are_an_outage_only_where_losses_are_rare():
    tracked = np.array([[2, 2]] * 60 + [[0, 0]])
    lost = np.array([[0, 0], [0, 1]] * 30 + [[2, 2]])
    is_outage = outages.OutageDetector(2).flag_outages(tracked, lost)
    assert np.argwhere(is_outage).tolist() == [[60, 0]]


def test_an_outage_over_half_of_a_sector_lasts_until_the_tracks_return():
    # Four of the sector's eight aircraft are in its eastern half.
    table = build_table(remove_reports(make_flow(), 20, 30), "all=box:-1,-1,1,1,FL200,FL660")
    assert get_unobserved_minutes(table, "all") == [0, 1, *range(21, 32)]


@pytest.mark.parametrize(
    ("track_count", "routine_count", "lost_count", "expected_minutes"),
    [(12, 0, 4, range(60, 90)), (12, 2, 4, []), (40, 0, 8, []), (5, 0, 2, [])],
)
def test_a_partial_outage_needs_a_large_and_unusual_loss_and_times_out(
    track_count, routine_count, lost_count, expected_minutes
):
    tracked = np.array([track_count] * 60 + [track_count - lost_count] * 40)[:, None]
    lost = np.array([routine_count] * 60 + [lost_count] + [0] * 39)[:, None]
    detector = outages.OutageDetector(1)
    parts = [detector.flag_outages(tracked[part], lost[part]) for part in np.s_[:65, 65:]]
    assert np.flatnonzero(np.concatenate(parts)).tolist() == list(expected_minutes)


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
