"""The reasons that `rate` gives, on scenes whose geometry is known."""

import pytest

from experiments import api
from tests.support import scenes, traffic


def rate_first_minute(*flights, sectors=scenes.BOX):
    return api.rate(traffic.concat_tracks(*flights).assign(simulated=True), sectors).iloc[0]


def make_pair(range_nm, names=("A", "B"), latitude=0.0, **westbound):
    """Returns two flights that meet head-on at longitude 0 after `range_nm` / 15 minutes."""
    offset_deg = range_nm / 2 / traffic.NM_PER_DEG_EAST
    east = {"longitude": -offset_deg, "callsign": names[0]}
    west = {"longitude": offset_deg, "track": 270, "callsign": names[1]} | westbound
    return [traffic.make_flight(f["callsign"], latitude=latitude, **f) for f in (east, west)]


def test_separated_level_pairs_are_sheer_numbers_and_name_no_driver():
    flights = make_pair(4, altitude=36_000) + make_pair(4, "CD", latitude=0.5, altitude=36_000)
    row = rate_first_minute(*flights, *make_pair(4, "EF", latitude=-0.5, altitude=36_000))
    assert row["dynamic_density"] == pytest.approx(6 + 6 * 2.45)
    assert (row["converging_pairs"], row["drivers"]) == (0, "")
    assert row["why"] == "sheer numbers: 6 aircraft, 6 steady and separated"


def test_the_converging_pair_comes_before_maneuvers_and_separated_pairs():
    row = rate_first_minute(
        *make_pair(4, "CD", latitude=0.5, altitude=36_000),
        traffic.make_flight("E", latitude=-0.5, rate=-1500, callsign="E"),
        *make_pair(60, altitude=35_500),
    )
    assert (row["converging_pairs"], row["drivers"]) == (1, "A; B")
    assert row["why"].split("; ")[0] == (
        "A and B converging: 60.0 NM and 500 ft apart, closest 0.0 NM and 500 ft in 4.0 min"
    )


@pytest.mark.parametrize(("altitude", "count"), [(35_000, 0), (31_000, 1)])
def test_the_vertical_distance_at_closest_approach_decides(altitude, count):
    # In the four minutes until they meet, B climbs 4,000 ft.
    row = rate_first_minute(*make_pair(60, altitude=altitude, rate=1000))
    assert row["converging_pairs"] == count
    assert ("converging" in row["why"]) == bool(count)


def test_a_pair_that_meets_after_leaving_the_sector_is_not_converging():
    # Both reach longitude 0.5, where their tracks cross, after four minutes.
    flights = [
        traffic.make_flight(name, latitude=latitude, longitude=0.067, track=track)
        for name, latitude, track in [("A", 0.251, 120), ("B", -0.251, 60)]
    ]
    assert rate_first_minute(*flights)["converging_pairs"] == 1
    row = rate_first_minute(*flights, sectors="box:-1,-1,0.4,1,FL200,FL660")
    assert row["converging_pairs"] == 0
    assert row["why"].startswith("TA and TB in conflict beyond the sector: 30.0 NM and 0 ft")


@pytest.mark.parametrize("name", [None, "dead_reckoning"])
def test_every_driver_and_every_occupied_minute_has_a_reason(name):
    rows = api.rate(scenes.make_busy_tracks(), scenes.BOX, name and scenes.train_model(name))
    rows = rows[rows["aircraft"].fillna(0) > 0]
    assert (rows["drivers"] != "").sum() > 20 and (rows["why"] != "").all()
    for row in rows.itertuples():
        assert all(driver in row.why for driver in row.drivers.split("; "))
        assert row.why.count("converging") == row.converging_pairs
