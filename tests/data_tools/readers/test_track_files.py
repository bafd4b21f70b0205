"""Column choice, feed variants, archives and trace cropping, at the level of reports."""

import bz2
import gzip
import io
import json
import tarfile

import numpy as np
import pandas as pd
import pytest

from data_tools.airspace import sectors
from data_tools.config import DataConfig
from data_tools.readers import trace_filter, tracks
from data_tools.receipt import Receipt
from hgrl_jax import errors
from tests.support.traffic import T0_S, concat_tracks, make_flight, write_file

FLIGHT = make_flight(seconds=[0, 10, 20])
CSV = FLIGHT.to_csv(index=False)


def read_reports(source, sector="", **settings):
    """Returns the reports and receipt of `source`, a DataFrame or a path."""
    config, receipt = DataConfig(sectors=sector, **settings), Receipt()
    if isinstance(source, pd.DataFrame):
        return pd.concat(tracks.from_frame(source, config, receipt)), receipt
    airspaces = sectors.read(config) if sector else []
    return pd.concat(tracks.read(str(source), config, receipt, airspaces, 100)), receipt


@pytest.mark.parametrize(
    ("columns", "name", "expected", "unused"),
    [
        ({"altitude": 10_668, "altitude_ft": 35_000}, "altitude", 35_000, "altitude"),
        ({"altitude": 35_025, "flight_level": 350}, "altitude", 35_025, "flight_level"),
        ({"altitude": 35_600, "alt_baro": 35_000}, "altitude", 35_000, "altitude"),
        ({"altitude": np.nan, "alt": 35_000}, "altitude", 35_000, "altitude"),
        ({"heading": 102, "course": 90}, "track", 90, "heading"),
        ({"speed": 280, "gs_kmh": 926}, "groundspeed", 500, "speed"),
    ],
)
def test_best_of_two_candidate_columns_is_used(columns, name, expected, unused):
    reports, receipt = read_reports(FLIGHT.drop(columns=name).assign(**columns))
    np.testing.assert_allclose(reports[name], expected)
    assert receipt.notes["Columns"] == [f"not used: {unused}"]


def test_candidate_columns_that_disagree_require_columns():
    frame = FLIGHT.assign(flight_level=240)
    with pytest.raises(errors.InputError, match=r"'altitude' and 'flight_level'.*--columns"):
        read_reports(frame)
    assert read_reports(frame, columns="altitude=flight_level")[0]["altitude"][0] == 24_000


@pytest.mark.parametrize(("track_name", "expected_ft"), [("true_track", 35_000), ("track", 10_668)])
def test_baro_altitude_is_in_meters_only_beside_opensky_columns(track_name, expected_ft):
    frame = FLIGHT.drop(columns=["altitude", "groundspeed"]).rename(columns={"track": track_name})
    assert read_reports(frame.assign(baro_altitude=10_668))[0]["altitude"][0] == expected_ft


def test_missing_column_error_lists_the_unread_columns(tmp_path):
    path = write_file(tmp_path, "a.csv", CSV.replace("altitude", "Hoehe"))
    with pytest.raises(errors.InputError, match=r"matches altitude.*Hoehe"):
        read_reports(path)


@pytest.mark.parametrize(
    "text",
    [
        "# Tracks: a, b, c, d, e, f, g, h, i\n# " + CSV,
        CSV.replace("\n", ",u,v,w,x,y,z,p,q,r\n").replace(",u,v,w,x,y,z,p,q,r", "," * 9, 1),
    ],
    ids=["title of equal width", "unnamed text columns"],
)
def test_header_outranks_other_lines_of_text(text, tmp_path):
    assert read_reports(write_file(tmp_path, "a.csv", text))[0]["altitude"].tolist() == [35_000] * 3


def test_reads_flightradar24_positions(tmp_path):
    text = (
        "Timestamp,UTC,Callsign,Position,Altitude,Speed,Direction\n"
        f'{T0_S},2024-03-14T10:00:00Z,SWR1,"46.5,-6.25",35000,450,90\n'
    )
    reports, _ = read_reports(write_file(tmp_path, "a.csv", text))
    names = ["time_s", "identifier", "latitude", "longitude", "groundspeed", "track"]
    assert reports.loc[0, names].tolist() == [T0_S, "SWR1", 46.5, -6.25, 450, 90]


def test_file_without_identifiers_is_a_flight_of_its_name(tmp_path):
    text = FLIGHT.drop(columns=["icao24", "callsign"]).assign(track="\u2192 90\u00b0").to_csv()
    for directory in ("a", "b"):
        (tmp_path / directory).mkdir()
        write_file(tmp_path / directory, "SWR1.csv", text)
    reports, _ = read_reports(tmp_path)
    assert reports["identifier"].tolist() == ["SWR1"] * 3 + ["SWR1 (2)"] * 3
    assert (reports["track"] == 90).all()


def test_several_aircraft_without_identifiers_are_rejected(tmp_path):
    both = concat_tracks(FLIGHT, make_flight("aaaaaa", [5, 15, 25], latitude=1))
    text = both.drop(columns="callsign").rename(columns={"icao24": "tail"}).to_csv()
    with pytest.raises(errors.InputError, match=r"tail.*--columns=icao24=NAME"):
        read_reports(write_file(tmp_path, "a.csv", text))


@pytest.mark.parametrize("fragment", ["", "0:00.000,,35000,,,46.5,6.5,,,0,0,0,0\n"])
def test_reads_sbs_messages_without_a_header(fragment, tmp_path):
    start = "1,1,4B1801,1,2024/03/14,10:00:00.500,2024/03/14,10:00:01.000"
    lines = [
        f"MSG,3,{start},,35000,,,46.5,6.5,,,0,0,0,0",
        f"MSG,4,{start},,,450,90,,,-640,,,,,-1",
        f"STA,,{start},RM",
        f"MSG,1,{start},SWR1,,,,,,,,,,,0",
    ]
    reports, _ = read_reports(write_file(tmp_path, "a.log", fragment + "\r\n".join(lines)))
    expected = {"identifier": "4b1801", "time_s": T0_S + 0.5, "callsign": "SWR1"}
    expected |= {"latitude": 46.5, "altitude": 35_000, "track": 90, "vertical_rate": -640}
    assert reports.bfill().iloc[0][list(expected)].to_dict() == expected
    assert reports["onground"].tolist() == [0, 1, 0]


def test_reads_old_names_nulls_and_the_ground_flag_of_aircraft_json(tmp_path):
    aircraft = [
        {"hex": "a", "altitude": 9000, "speed": 250, "vert_rate": 640},
        {"hex": "b", "category": None, "seen_pos": None, "baro_rate": None, "geom_rate": 64},
        {"hex": "c", "alt_baro": 1400, "ground": True},
    ]
    write_file(tmp_path, "aircraft.json", {"now": T0_S, "aircraft": aircraft})
    write_file(tmp_path, "receiver.json", {"lat": 46, "lon": 8})
    for pattern in (tmp_path, tmp_path / "*.json"):
        reports, receipt = read_reports(pattern)
        np.testing.assert_array_equal(
            reports[["altitude", "groundspeed", "vertical_rate", "onground"]],
            [[9000, 250, 640, 0], [np.nan, np.nan, 64, 0], [np.nan, np.nan, np.nan, 1]],
        )
        assert "receiver.json" in receipt.notes["Skipped"][0]


def test_receipt_lists_skipped_files_and_bzip2_has_any_level(tmp_path):
    (tmp_path / "east.csv.bz2").write_bytes(bz2.compress(CSV.encode(), 1))
    write_file(tmp_path, "west.txt", CSV)
    reports, receipt = read_reports(tmp_path)
    assert len(reports) == 3
    assert "west.txt" in receipt.notes["Skipped"][0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"3,1710410400,ZZZ,SWR1,1,1,46.5\n" * 3, "no header"),
        (b'<?xml version="1.0"?>\n<gpx version="1.1">', "GPX format"),
        (b"SQLite format 3\0\xff", "SQLite"),
        (b'{"general": {"version": 3}, "pilots": []}', "VATSIM"),
        (b'{"now": 1, "aircraft": [{"lat": 1}]}', "'hex' is missing"),
        (b'{"now": 1, "aircraft": [7]}', "field of the wrong type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_content_is_named(content, message, tmp_path):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(errors.InputError, match=message):
        read_reports(tmp_path / "data")


def make_trace(address, *positions):
    points = [[10.0 * n, *point, 35_000, 450, 90, 0, 0] for n, point in enumerate(positions)]
    return json.dumps({"icao": address, "timestamp": T0_S, "trace": points}).encode()


def write_history_day(directory, traces, part_bytes=1500):
    """Writes `traces` as a split tar, in ADSB.lol's layout, and returns the paths of its parts."""
    members = {"./acas/acas.csv.gz": b"2024-03-14,10:00,1", "./heatmap/00.bin.ttf": b"\0"}
    members |= {f"./traces/00/trace_full_{n}.json": trace for n, trace in enumerate(traces)}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            member, compressed = tarfile.TarInfo(name), gzip.compress(content)
            member.size = len(compressed)
            archive.addfile(member, io.BytesIO(compressed))
    paths = []
    for index, offset in enumerate(range(0, buffer.tell(), part_bytes)):
        paths.append(directory / f"day.tar.a{chr(ord('a') + index)}")
        paths[-1].write_bytes(buffer.getvalue()[offset : offset + part_bytes])
    return paths


@pytest.mark.parametrize("pattern", ["", "day.tar.*", "day.tar.aa"])
def test_history_day_is_read_once_and_cropped(pattern, tmp_path):
    near = make_trace("aaaaaa", (46.5, 7.5), (49.6, 7.5), (60.5, 7.5))
    write_history_day(tmp_path, [make_trace("bbbbbb", (40.5, -75.5)), near])
    reports, receipt = read_reports(tmp_path / pattern, "box:6,46,9,48,0,FL660")
    # 49.6 N is 96 NM from the box.
    assert reports["latitude"].tolist() == [46.5, 49.6]
    assert receipt.dropped[trace_filter.FAR_REASON] == 1
    assert "1 traces far from the sectors" in receipt.notes["Skipped"]


@pytest.mark.parametrize(
    ("box", "position"),
    [
        ("1,1,2,2", (-0.5, -0.5)),
        ("-74,-34,-70,-33", (-35.5, -75)),
        ("178,50,179.5,51", (50, -178.25)),
        ("10,78,12,80", (80.5, 20.5)),
    ],
)
def test_trace_within_the_margin_is_retained_in_every_hemisphere(box, position, tmp_path):
    write_history_day(tmp_path, [make_trace("aaaaaa", position)])
    assert len(read_reports(tmp_path, f"box:{box},0,FL660")[0]) == 1


def test_history_day_far_from_every_sector_is_rejected(tmp_path):
    write_history_day(tmp_path, [make_trace("aaaaaa", (7.5, 46.5))])
    with pytest.raises(errors.InputError, match="within 100 NM"):
        read_reports(tmp_path, "box:6,46,9,48,0,FL660")


@pytest.mark.parametrize("missing_parts", [slice(0, 1), slice(2, 3), slice(3, None)])
@pytest.mark.parametrize("part_bytes", [1024, 1500])
def test_split_archive_with_a_missing_part_is_rejected(missing_parts, part_bytes, tmp_path):
    paths = write_history_day(tmp_path, [make_trace("aaaaaa", (0, 0))] * 6, part_bytes)
    for path in paths[missing_parts]:
        path.unlink()
    with pytest.raises(errors.InputError, match=r"missing|truncated"):
        read_reports(tmp_path)


def test_both_time_columns_pass_midnight_once():
    clocks = ["23:50:00", "23:59:59", "00:10:00"]
    frame = FLIGHT.assign(timestamp=clocks, last_position=["23:49:59", *clocks[1:]])
    reports, _ = read_reports(frame, start="2024-03-14")
    assert (reports["position_s"] - T0_S).tolist() == [49_799, 50_399, 51_000]


def test_utc_column_outranks_a_local_time_column():
    utc = FLIGHT["timestamp"].dt.tz_localize(None)
    frame = FLIGHT.drop(columns="timestamp").assign(time=utc + pd.Timedelta(hours=1), utc=utc)
    assert read_reports(frame)[0]["time_s"][0] == T0_S


def test_header_unit_outranks_a_unit_system():
    frame = FLIGHT.rename(columns={"altitude": "altitude_ft"}).assign(groundspeed=231.5)
    reports, _ = read_reports(frame, units="si")
    np.testing.assert_allclose(reports[["altitude", "groundspeed"]], [[35_000, 450]] * 3)


def test_a_misspelt_column_override_is_reported():
    _, receipt = read_reports(FLIGHT.assign(baro=34_000), columns="altitude=barro")
    assert "no 'barro', so altitude is 'altitude'" in str(receipt)


@pytest.mark.parametrize(
    "columns",
    [
        {"timestamp": [86_390, 0, 10]},
        {"date": "2024-03-14", "timestamp": ["23:59:50", "00:00:00", "00:00:10"]},
    ],
)
def test_midnight_without_a_change_of_date_is_rejected(columns):
    with pytest.raises(errors.InputError, match=r"row 2.*midnight"):
        read_reports(FLIGHT.assign(**columns))


@pytest.mark.parametrize("name", ["id", "flight_id"])
def test_row_numbers_are_rejected_without_a_callsign(name):
    frame = make_flight(seconds=range(0, 301, 10)).drop(columns=["icao24", "callsign"])
    with pytest.raises(errors.InputError, match="numbers the rows"):
        read_reports(frame.reset_index(names=name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"BZh91AY&SY" + bytes(30), "a.csv cannot be read"),
        (b"PK\x03\x04" + bytes(30), "nested zip"),
    ],
)
def test_an_unreadable_file_is_named(content, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(errors.InputError, match=message):
        read_reports(tmp_path / "a.csv")


def test_one_poll_with_stale_times_keeps_its_flight_ids():
    frame = make_flight(seconds=range(0, 301, 10)).assign(flight_id=7 * np.arange(31))
    assert read_reports(frame)[0]["identifier"].nunique() == 31


def test_a_receiver_position_beside_the_aircraft_position_requires_columns():
    frame = FLIGHT.assign(lat=FLIGHT["latitude"], lon=FLIGHT["longitude"])
    assert read_reports(frame)[1].notes["Columns"] == ["not used: lat, lon"]
    frame = frame.assign(latitude=frame["lat"][0] + 0.1, longitude=frame["lon"][0] + 0.1)
    with pytest.raises(errors.InputError, match=r"'latitude' and 'lat'.*--columns=latitude"):
        read_reports(frame)
    with pytest.raises(errors.InputError, match=r"'longitude' and 'lon'.*--columns=longitude"):
        read_reports(frame, columns="latitude=lat")
    reports, _ = read_reports(frame, columns="latitude=lat,longitude=lon")
    np.testing.assert_array_equal(reports[["latitude", "longitude"]], frame[["lat", "lon"]])


@pytest.mark.parametrize(
    ("header", "factors"),
    [
        ("ts,icao24,callsign,lat,lon,altBaroFt,gsKt,trackDeg,baroRateFpm", [1, 1, 1]),
        (
            "timeUtc,icaoAddress,callSign,latDeg,lonDeg,altitudeM,groundSpeedKmH,trk,vertRateMps",
            [0.3048, 1.852, 0.00508],
        ),
        ("TS,HEX,FLIGHT,LAT,LON,flightLevel,GSKTS,trueTrackDeg,vsFtMin", [0.01, 1, 1]),
    ],
)
def test_headers_that_join_a_name_and_a_unit_are_read(header, factors, tmp_path):
    flight = make_flight(seconds=[0, 10, 20], rate=1200)
    names = ["latitude", "longitude", "altitude", "groundspeed", "track", "vertical_rate"]
    frame = flight[["timestamp", "icao24", "callsign", *names]]
    frame[["altitude", "groundspeed", "vertical_rate"]] *= factors
    text = frame.to_csv(header=header.split(","), index=False)
    reports, receipt = read_reports(write_file(tmp_path, "a.csv", text))
    np.testing.assert_allclose(reports[names], flight[names])
    assert reports["time_s"][0] == T0_S
    assert "Columns" not in receipt.notes
