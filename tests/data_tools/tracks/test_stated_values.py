"""Stated values, identifiers and units are checked against the positions."""

import functools

import numpy as np
import pandas as pd
import pytest

from data_tools.readers import tables
from data_tools.simulator import recording, settings
from data_tools.tracks import cleaning
from hgrl_jax import errors
from tests.support import traffic
from tests.support.traffic import build_table, concat_tracks, make_flight, select_minute

SECONDS = range(0, 301, 10)
MOTION_COLUMNS = ["groundspeed_kt", "track_deg", "vertical_rate_fpm"]


def clean_tracks(tracks):
    return cleaning.clean_reports(traffic.build_reports(tracks))


def make_turn(speed_kt, turn_deg_per_s, step_s, **columns):
    """Returns an exact circle, flown clockwise from north at longitude 1."""
    seconds = np.arange(0, 301, step_s)
    angle = np.radians(turn_deg_per_s * seconds)
    radius_nm = speed_kt / 3600 / np.radians(turn_deg_per_s)
    return make_flight(seconds=seconds, speed=speed_kt, altitude=5000, **columns).assign(
        latitude=radius_nm * np.sin(angle) / traffic.NM_PER_DEG_NORTH,
        longitude=1 - radius_nm * np.cos(angle) / traffic.NM_PER_DEG_EAST,
        track=np.degrees(angle) % 360,
    )


@pytest.mark.parametrize("step_s", [1, 10, 60])
@pytest.mark.parametrize("names", [["groundspeed"], ["track"], ["vertical_rate"], cleaning.MOTION])
def test_a_zero_that_the_positions_contradict_is_derived(names, step_s):
    tracks = make_flight(
        seconds=range(0, 181, step_s), altitude=8000, speed=250, track=20, rate=900
    )
    tracks["altitude"] = 25 * np.round(tracks["altitude"] / 25)
    table = build_table(tracks.assign(**dict.fromkeys(names, 0))).tail(3)
    np.testing.assert_allclose(table[MOTION_COLUMNS], [[250, 20, 900]] * 3, rtol=0.05)


def test_frozen_values_are_derived():
    tracks = make_flight(seconds=SECONDS)
    tracks.loc[20:, list(cleaning.MOTION)] = 200, 180, 3000
    snapshot = select_minute(build_table(tracks), 4)
    np.testing.assert_allclose(snapshot[MOTION_COLUMNS], [[450, 90, 0]], atol=0.1)


@pytest.mark.parametrize("step_s", [1, 5, 10, 60])
@pytest.mark.parametrize(("speed_kt", "turn_deg_per_s"), [(250, 3), (50, 16)])
def test_turns_and_thermals_keep_their_stated_motion(speed_kt, turn_deg_per_s, step_s):
    tracks = make_turn(speed_kt, turn_deg_per_s, step_s)
    phase = 2 * np.pi * np.arange(len(tracks)) * step_s / 23
    tracks = tracks.assign(altitude=5000 + 48 * np.sin(phase), vertical_rate=787 * np.cos(phase))
    receipt = traffic.run_pipeline(tracks)[1]
    assert receipt.derived.total() == receipt.dropped.total() == 0


def test_derived_motion_averages_noise_but_follows_a_clean_turn():
    rng = np.random.default_rng(0)
    noisy = make_flight(seconds=range(0, 601, 5)).drop(columns=list(cleaning.MOTION))
    noisy[["latitude", "longitude"]] += rng.normal(0, 0.15 / 60, (len(noisy), 2))
    noisy["altitude"] += 100 * rng.integers(0, 2, len(noisy))
    error = build_table(noisy)[MOTION_COLUMNS][2:] - [450, 90, 0]
    assert (error.abs().max() < [25, 5, 200]).all()
    turn = make_turn(250, 3, 5).drop(columns=list(cleaning.MOTION))
    # A 10 s chord lags the track of 180 degrees by 15 degrees.
    assert select_minute(build_table(turn), 1)["track_deg"].item() == pytest.approx(165, abs=0.1)


def test_rows_whose_values_are_all_zero_do_not_land_a_cruising_aircraft():
    tracks = make_flight()
    tracks.loc[6::6, ["altitude", *cleaning.MOTION]] = 0
    assert build_table(tracks)["altitude_ft"].tolist() == [35_000] * 4


@pytest.mark.parametrize("placeholder", [0, -1])
def test_altitude_zero_is_unknown_unless_a_descent_reaches_it(placeholder):
    cruise = make_flight(seconds=SECONDS)
    cruise.loc[5:20, "altitude"] = placeholder
    landing = make_flight("bbbbbb", [40, 50, 60], latitude=1, altitude=200, speed=130, rate=-600)
    table, receipt = traffic.run_pipeline(concat_tracks(cruise, landing))
    assert table["flight"][table["altitude_ft"] == 0].tolist() == ["bbbbbb"]
    assert receipt.dropped["without an altitude"] == 16


@pytest.mark.parametrize("first_row", [0, 1])
def test_position_zero_does_not_outvote_real_positions(first_row):
    tracks = make_flight(latitude=1.5)
    tracks.loc[first_row::2, ["latitude", "longitude"]] = 0
    np.testing.assert_allclose(build_table(tracks)["latitude"][1:], [1.5] * 3, atol=1e-3)


def test_messages_without_a_position_supply_the_callsign_and_motion():
    positions = make_flight().drop(columns=["callsign", *cleaning.MOTION])
    others = make_flight(seconds=range(5, 180, 10), speed=444).drop(
        columns=["latitude", "altitude"]
    )
    snapshot = select_minute(build_table(concat_tracks(positions, others)), 1)
    assert snapshot[["callsign", "groundspeed_kt"]].to_numpy().tolist() == [["T3944E1", 444]]


@pytest.mark.parametrize("offset_s", [0, 5])
def test_aircraft_that_share_an_address_are_separated_and_never_doubled(offset_s):
    first = make_flight(seconds=range(0, 601, 10), callsign="A1")
    second = make_flight(seconds=range(100 + offset_s, 250, 10), latitude=1, callsign="B2")
    table, receipt = traffic.run_pipeline(concat_tracks(first, second))
    assert table["callsign"].value_counts().to_dict() == {"A1": 11, "B2": 3}
    assert select_minute(table, 3)["flight"].tolist() == ["3944e1/A1", "3944e1/B2"]
    assert "3944e1 is shared" in str(receipt)


def test_an_address_at_two_positions_at_once_is_named():
    receipt = traffic.run_pipeline(concat_tracks(make_flight(), make_flight(latitude=1)))[1]
    assert "3944e1 jumps" in str(receipt)
    assert "jumps" not in str(traffic.run_pipeline(concat_tracks(make_flight(), make_flight()))[1])


def test_a_constant_flight_id_is_refused():
    tracks = concat_tracks(*(make_flight(f"aaaaa{n}", latitude=n / 2) for n in range(3)))
    with pytest.raises(errors.InputError, match="'1' holds 3 aircraft at once"):
        build_table(tracks.assign(flight_id=1))


def test_a_spoofed_circle_is_dropped_and_named():
    circle = make_turn(60, 1.6, 10).assign(altitude=35_000)
    table, receipt = traffic.run_pipeline(
        concat_tracks(make_flight(seconds=SECONDS)[:10], circle[10:])
    )
    assert traffic.get_flight_minutes(table, "3944e1") == [0, 1, 2]
    assert "3944e1 jumps" in str(receipt)


def test_only_a_tisb_track_that_matches_an_aircraft_is_dropped():
    flights = [
        make_flight("~twin", seconds=range(3, 181, 12), latitude=0.003, longitude=0.006),
        make_flight("~above", altitude=36_000),
        make_flight("bbbbbb", latitude=0.003),
    ]
    table = build_table(concat_tracks(make_flight(), *flights))
    assert set(table["flight"]) == {"3944e1", "bbbbbb", "~above"}


@pytest.mark.parametrize(
    ("speed_kt", "factor", "unit"), [(450, 0.3048, "m"), (200, 0.3048, "m"), (200, 0.01, "fl")]
)
def test_altitudes_in_other_units_are_refused_until_declared(speed_kt, factor, unit):
    tracks = make_flight(speed=speed_kt, altitude=9000, rate=1050).drop(columns="vertical_rate")
    tracks["altitude"] *= factor
    with pytest.raises(errors.InputError, match=f"--units=altitude={unit} "):
        build_table(tracks)
    assert build_table(tracks, units=f"altitude={unit}")["altitude_ft"].max() == 12_150
    assert build_table(tracks, units="altitude=ft")["altitude_ft"].max() == pytest.approx(
        12_150 * factor
    )


def test_altitudes_with_a_point_as_thousands_separator_are_not_called_levels():
    with pytest.raises(errors.InputError, match=r"35\.000.*thousands separator"):
        build_table(make_flight(altitude=35.0))


def test_sparse_reports_are_checked_for_units_and_warned_about():
    tracks = make_flight(seconds=range(0, 1081, 360))
    assert "too far apart" in str(traffic.run_pipeline(tracks)[1])
    with pytest.raises(errors.InputError, match="--units=si"):
        build_table(tracks.assign(groundspeed=231.5))


@functools.cache
def simulate_traffic():
    """Returns 20 minutes of en-route tracks as a feed has them, and a sector that holds them."""
    tracks = recording.run(settings.Simulation(kind="enroute", hours=1, seed=1)).tracks
    is_early = tracks["timestamp"] < tracks["timestamp"].min() + pd.Timedelta(minutes=20)
    return tracks[is_early].drop(columns=["flight_id", "simulated"]), "box:-170,-5,-160,5,0,FL660"


def inject_fault(tracks, fault, rng):
    """Returns `tracks` with `fault` in three random aircraft, or in all for a fault of the file."""
    tracks = tracks.copy()
    counts = tracks["icao24"].value_counts()
    addresses = rng.choice(counts.index[counts > 60], 3, replace=False)
    is_chosen = tracks["icao24"].isin(addresses)
    is_blank = is_chosen & (tracks.groupby("icao24").cumcount() % 3 == rng.integers(1, 3))
    first = tracks[tracks["icao24"] == addresses[0]]
    noise_deg = rng.normal(0, 0.15 / 60, (len(tracks), 2))
    match fault:
        case "groundspeed" | "track" | "vertical_rate":
            tracks.loc[is_chosen, fault] = 0
        case "altitude":
            tracks.loc[is_blank, "altitude"] = 0
        case "position":
            tracks.loc[is_blank, ["latitude", "longitude"]] = 0
        case "jitter":
            tracks[["latitude", "longitude"]] += noise_deg
            tracks = tracks.drop(columns=list(cleaning.MOTION))
        case "shared":
            tracks.loc[is_chosen, "icao24"] = addresses[0]
        case "twin":
            copy = first.assign(icao24="~1", callsign="COPY", latitude=first["latitude"] + 0.004)
            tracks = concat_tracks(tracks, copy)
        case "transponder":
            fixed = first.assign(icao24="ffffff", callsign="TEST", groundspeed=0)
            fixed[["latitude", "longitude"]] = [0.1, -165] + noise_deg[: len(first)] / 30
            tracks = concat_tracks(tracks, fixed)
        case "flight_id":
            tracks["flight_id"] = 1
        case "address":
            tracks = tracks.assign(icao24="abcdef", callsign=None)
            tracks["timestamp"] += pd.to_timedelta(rng.uniform(0, 1, len(tracks)), unit="s")
        case "metres" | "levels":
            tracks["altitude"] *= 0.3048 if fault == "metres" else 0.01
            tracks = tracks.drop(columns="vertical_rate")
    return tracks


@functools.cache
def build_clean_table():
    return build_table(*simulate_traffic()).set_index(["time", "callsign"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "fault", [*cleaning.MOTION, "altitude", "position", "jitter", "shared", "twin", "transponder"]
)
def test_corrupted_traffic_has_the_same_aircraft_inside(fault, seed):
    tracks, sector = simulate_traffic()
    table = build_table(inject_fault(tracks, fault, np.random.default_rng(seed)), sector)
    actual, expected = (
        table.dropna(subset="flight").set_index(["time", "callsign"]),
        build_clean_table(),
    )
    assert actual.index.is_unique
    assert actual.index.isin(expected.index).all()
    # An aircraft's first minute may lack the history that a correction needs, and a report
    # is extrapolated for longer after a dropped one.
    established = expected.dropna(subset="altitude_change_ft").query("inside")
    assert len(established) > 100
    names = ["altitude_ft", "groundspeed_kt", "x_nm", "y_nm"]
    error = actual.loc[established.index, names] - established[names]
    assert (error.abs().max() < [300, 90, 1, 1]).all()


@pytest.mark.parametrize("fault", ["flight_id", "address", "metres", "levels"])
def test_a_corrupted_column_is_refused(fault):
    tracks, sector = simulate_traffic()
    with pytest.raises(errors.InputError, match=r"--(units|columns)="):
        build_table(inject_fault(tracks, fault, np.random.default_rng(0)), sector)


@pytest.mark.parametrize("fault", ["shared", "jitter", "position", "track"])
def test_corrections_use_only_the_preceding_ten_minutes(fault):
    tracks = inject_fault(simulate_traffic()[0], fault, np.random.default_rng(0))
    time_s = (tracks["timestamp"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    end_s = time_s.min() + 900

    def select_last_minute(cleaned):
        rows = pd.DataFrame(cleaned.reports)[["time_s", "latitude", *cleaning.MOTION]]
        rows["flight"] = cleaned.identifiers[cleaned.reports["aircraft"]]
        return rows[rows["time_s"].between(end_s - 60, end_s)].reset_index(drop=True)

    pd.testing.assert_frame_equal(
        select_last_minute(clean_tracks(tracks[time_s.between(end_s - 660, end_s)])),
        select_last_minute(clean_tracks(tracks)),
        check_exact=True,
    )


@pytest.mark.parametrize("placeholder_ft", [-999, -1000, 65_535])
def test_other_placeholder_altitudes_are_unknown(placeholder_ft):
    tracks = make_flight(seconds=SECONDS)
    tracks.loc[10:, "altitude"] = placeholder_ft
    assert build_table(tracks)["altitude_ft"].dropna().tolist() == [35_000] * 3


def test_a_flight_id_on_some_rows_does_not_double_the_aircraft():
    tracks = make_flight(seconds=SECONDS, flight_id="F1")
    tracks["flight_id"] = tracks["flight_id"].where(tracks.index % 2 == 0)
    assert build_table(tracks).groupby("time")["inside"].sum().tolist() == [1] * 6


@pytest.mark.parametrize(
    "callsigns", [None, "Blocked", ["OLD"] * 17 + ["NEW"] * 14, [None] * 17 + ["NEW"] * 14]
)
def test_a_file_of_one_flight_is_one_aircraft_whatever_its_callsign(callsigns, tmp_path):
    for index in range(2):
        flight = make_flight(seconds=SECONDS, latitude=index, callsign=callsigns)
        flight.drop(columns="icao24").to_csv(tmp_path / f"{index}.csv", index=False)
    assert build_table(tmp_path).groupby("time")["inside"].sum().tolist()[1:] == [2] * 5


def test_simultaneous_aircraft_under_one_identifier_are_rejected():
    flights = (make_flight(seconds=SECONDS, latitude=index / 2) for index in range(3))
    with pytest.raises(errors.InputError, match="share an identifier"):
        build_table(concat_tracks(*flights))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"groundspeed": 450 * 1.151}, "WARNING: stated speeds are 1.15 times"),
        ({"timestamp": np.array(SECONDS) * 1000}, "unit of the timestamps"),
    ],
)
def test_mph_and_relative_milliseconds_give_a_warning(columns, message):
    _, receipt = traffic.run_pipeline(make_flight(seconds=SECONDS, **columns))
    assert message in receipt.notes["Units"][0]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("icao24", "0a44e1", "0xA44E1"),
        ("address", "3944E1", "0x3944e1"),
        ("callsign", "SWR1", "swr1"),
        ("flight", "Swr1", "SWR1"),
        ("flight_id", "swr1_a", "SWR1_A"),
    ],
)
def test_two_spellings_of_an_identifier_are_one_flight(monkeypatch, header, first, second):
    monkeypatch.setattr(tables, "BATCH_ROWS", 12)
    tracks = make_flight(seconds=SECONDS).drop(columns=["icao24", "callsign"], errors="ignore")
    tracks[header] = np.where(np.arange(len(tracks)) < 12, first, second)
    assert build_table(tracks)["flight"].tolist() == [first] * 6


def keep_only_callsigns(*flights):
    tracks = concat_tracks(*flights).drop(columns="callsign", errors="ignore")
    return tracks.rename(columns={"icao24": "callsign"})


@pytest.mark.parametrize("step_s", [10, 60])
def test_an_aircraft_whose_only_identifier_changes_is_counted_once(step_s):
    tracks = keep_only_callsigns(make_flight("OLD1", range(0, 301, step_s)))
    tracks.loc[120 // step_s :, "callsign"] = "NEW1"
    assert build_table(tracks)["flight"].tolist() == ["OLD1"] * 2 + ["NEW1"] * 4


@pytest.mark.parametrize(("first_s", "altitude_ft"), [(0, 35_000), (120, 36_000)])
def test_an_overdue_callsign_is_kept_beside_another_aircraft(first_s, altitude_ft):
    other = make_flight("WING1", SECONDS, latitude=0.005, altitude=altitude_ft)[first_s // 10 :]
    tracks = keep_only_callsigns(make_flight("LEAD1", range(0, 111, 10), altitude=35_000), other)
    assert select_minute(build_table(tracks), 2)["flight"].tolist() == ["LEAD1", "WING1"]
