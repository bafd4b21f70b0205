"""Real flights survive cleaning as one aircraft each, however they are reported."""

import numpy as np
import pandas as pd
import pytest

from tests.support import traffic
from tests.support.traffic import build_table, concat_tracks, get_flight_minutes, make_flight


@pytest.mark.parametrize("rate", [0, 600])
def test_a_stuck_ground_flag_is_ignored_after_a_minute_at_flying_speed(rate):
    stuck = make_flight("a", altitude=1500, speed=120, rate=rate, onground=True)
    assert get_flight_minutes(build_table(stuck), "a") == [1, 2, 3]


def test_a_landing_roll_with_a_stale_speed_stays_on_the_ground():
    roll = make_flight("a", altitude=1500, speed=30, onground=True, groundspeed=130)
    table = build_table(concat_tracks(roll, make_flight("b", onground=False)))
    assert get_flight_minutes(table, "a") == []


@pytest.mark.parametrize(
    ("callsign", "latitude", "expected"),
    [("TA", 0.002, ["a"]), ("TB", 0.002, ["a", "b"]), ("TA", 0.1, ["a", "b"])],
)
def test_a_second_address_is_a_copy_only_with_the_same_callsign_and_position(
    callsign, latitude, expected
):
    other = make_flight("b", latitude=latitude, callsign=callsign)
    table = build_table(concat_tracks(other, make_flight("a")))
    assert traffic.select_minute(table, 2)["flight"].tolist() == expected
    assert table.groupby("time")["entries"].first().sum() == len(expected)


def test_a_flight_in_a_jet_stream_needs_no_stated_speed():
    tracks = make_flight("a", range(0, 481, 60), speed=780)
    table = build_table(tracks.drop(columns=["groundspeed", "track", "vertical_rate"]))
    np.testing.assert_allclose(table["groundspeed_kt"][1:], [780] * 8, atol=1)


def test_a_holding_stack_polled_every_two_minutes_is_not_refused_as_kilometres_per_hour():
    # A turn of 210 degrees between reports is 1.9 times as long as its chord.
    seconds = np.arange(0, 3601, 120)
    track_rad, radius_nm = np.radians(1.75 * seconds), 220 / 3600 / np.radians(1.75)
    stack = [
        make_flight(f"a{n}", seconds, altitude=8000 + 1000 * n, speed=220).assign(
            latitude=radius_nm * np.sin(track_rad) / traffic.NM_PER_DEG_NORTH,
            longitude=-radius_nm * np.cos(track_rad) / traffic.NM_PER_DEG_EAST,
            track=np.degrees(track_rad) % 360,
        )
        for n in range(4)
    ]
    table = build_table(concat_tracks(*stack))
    table = table[table["time"] >= traffic.T0 + pd.Timedelta(minutes=2)]
    assert table["has_data"].all()
    assert table.groupby("time")["inside"].sum().tolist() == [4] * 59
