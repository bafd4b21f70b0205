"""The same traffic gives the same snapshots in every input format."""

import gzip
import json
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

from data_tools.io import sources
from data_tools.readers import tables
from hgrl_jax import errors
from tests.support import traffic
from tests.support.traffic import T0_S, build_table, concat_tracks, make_flight, write_file

TRACKS = concat_tracks(
    make_flight("3944e1", track=30, rate=1200),
    make_flight("039440", latitude=-0.5, altitude=12_000, speed=300, track=200, rate=-600),
)
EXPECTED = build_table(TRACKS)
ROWS = TRACKS.assign(
    s=(TRACKS["timestamp"] - traffic.T0).dt.seconds.astype(int) + T0_S,
    m=TRACKS["altitude"] * 0.3048,
    ms=TRACKS["groundspeed"] * 1852 / 3600,
    up=TRACKS["vertical_rate"] * 0.00508,
)
CSV = TRACKS.to_csv(index=False, lineterminator="\n")


def assert_snapshots_equal(path, ignore=(), **settings):
    result, expected = (
        table.drop(columns=list(ignore)) for table in (build_table(path, **settings), EXPECTED)
    )
    pd.testing.assert_frame_equal(result, expected, rtol=1e-6, atol=1e-4)


def select_columns(**names):
    return pd.DataFrame({new: ROWS[old] for new, old in names.items()})


def make_opensky_table():
    position = select_columns(time="s", icao24="icao24", lat="latitude", lon="longitude")
    motion = select_columns(velocity="ms", heading="track", vertrate="up", baroaltitude="m")
    callsign = ROWS["callsign"] + "  "
    return position.join(motion).assign(callsign=callsign, onground="FALSE", geoaltitude=1)


def make_rest_responses():
    def make_state(row):
        start = [row.icao24, row.callsign, "", row.s, row.s, row.longitude, row.latitude, row.m]
        return [*start, False, row.ms, row.track, row.up, None, 0, None, False, 0]

    return [
        {"time": time_s, "states": [make_state(row) for row in rows.itertuples()]}
        for time_s, rows in ROWS.groupby("s")
    ]


def make_aircraft_json():
    aircraft = select_columns(hex="icao24", flight="callsign", lat="latitude", lon="longitude")
    aircraft = aircraft.join(select_columns(alt_baro="altitude", gs="groundspeed", track="track"))
    aircraft["baro_rate"] = ROWS["vertical_rate"]
    return [
        {"now": time_s, "aircraft": rows.to_dict("records")}
        for time_s, rows in aircraft.groupby(ROWS["s"])
    ]


def make_traces():
    def make_point(row):
        start = [
            row.s - T0_S,
            row.latitude,
            row.longitude,
            row.altitude,
            row.groundspeed,
            row.track,
        ]
        details = None if row.s % 40 else {"flight": row.callsign}
        return [*start, 0, row.vertical_rate, details]

    return [
        {"icao": icao, "timestamp": T0_S, "trace": [*map(make_point, rows.itertuples())]}
        for icao, rows in ROWS.groupby("icao24")
    ]


def make_scat_flights():
    def make_plot(row):
        track = np.radians(row.track)
        return {
            "time_of_track": f"{row.timestamp:%FT%T}" + (".000000" if row.s % 20 else ""),
            "I062/105": {"lat": row.latitude, "lon": row.longitude},
            "I062/136": {"measured_flight_level": row.altitude / 100},
            "I062/185": {"vx": row.ms * np.sin(track), "vy": row.ms * np.cos(track)},
            "I062/220": {"rocd": row.vertical_rate},
        }

    return [
        {
            "id": icao,
            "fpl": {"fpl_base": [{"callsign": callsign}]},
            "plots": [*map(make_plot, rows.itertuples())],
        }
        for (icao, callsign), rows in ROWS.groupby(["icao24", "callsign"])
    ]


@pytest.mark.parametrize(
    "make_documents", [make_rest_responses, make_aircraft_json, make_traces, make_scat_flights]
)
def test_reads_a_directory_of_json_documents(make_documents, tmp_path):
    for index, document in enumerate(make_documents()):
        write_file(tmp_path, f"{index}.json", document)
    write_file(tmp_path, "README.txt", "Not data.")
    assert_snapshots_equal(tmp_path)


def test_reads_a_scat_zip_and_skips_its_airspace_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "week.zip", "w") as archive:
        archive.writestr("airspace.json", '[{"name": "ESMM"}]')
        for document in make_scat_flights():
            archive.writestr(f"{document['id']}.json", json.dumps(document))
    assert_snapshots_equal(tmp_path / "week.zip")


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.csv.bz2", "a.csv.xz"])
def test_reads_plain_and_compressed_opensky_csv(name, tmp_path):
    make_opensky_table().to_csv(tmp_path / name, index=False)
    assert_snapshots_equal(tmp_path / name)


def test_reads_a_glob_of_opensky_tar_files(tmp_path):
    for name, part in [("a", make_opensky_table()[:9]), ("b", make_opensky_table()[9:])]:
        part.to_csv(tmp_path / "inner.csv.gz", index=False)
        with tarfile.open(tmp_path / f"{name}.csv.tar", "w") as archive:
            archive.add(tmp_path / "inner.csv.gz", "states.csv.gz")
    assert_snapshots_equal(tmp_path / "*.tar")


def test_position_uses_its_measurement_time():
    delayed = make_opensky_table().assign(lastposupdate=ROWS["s"], time=ROWS["s"] + 4)
    np.testing.assert_allclose(build_table(delayed)["x_nm"], EXPECTED["x_nm"][2:], atol=1e-3)


def test_reads_bluesky_logs_as_separate_runs(tmp_path):
    log = select_columns(id="icao24", lat="latitude", lon="longitude", alt="m", gs="ms")
    log = log.join(select_columns(trk="track", vs="up")).assign(hdg=0).set_index(ROWS.s - T0_S)
    text = "# \n# simt, id, lat, lon, alt, gs, trk, vs, hdg\n" + log.to_csv(header=False)
    path = write_file(tmp_path, "a.log", text)
    assert_snapshots_equal(
        path, ["callsign", "simulated", "has_data", "entered"], start="2024-03-14 10:00"
    )
    write_file(tmp_path, "b.log", text)
    runs = build_table(tmp_path)
    assert runs["simulated"].all()
    assert runs.groupby("time").size().tolist() == [2] * 8


@pytest.mark.parametrize("orient", ["records", "columns", "split", "index", "table"])
def test_reads_each_pandas_json_layout(orient, tmp_path):
    tracks = TRACKS.assign(timestamp=ROWS["s"] * 1000)
    assert_snapshots_equal(write_file(tmp_path, "a.json", tracks.to_json(orient=orient)))


def test_reads_parquet_feather_and_arrow_backed_frames(tmp_path):
    TRACKS.to_parquet(tmp_path / "a.parquet")
    TRACKS.to_feather(tmp_path / "a.feather")
    assert_snapshots_equal(tmp_path / "a.parquet")
    assert_snapshots_equal(tmp_path / "a.feather")
    assert_snapshots_equal(TRACKS.convert_dtypes(dtype_backend="pyarrow"))
    assert_snapshots_equal(TRACKS.astype({"icao24": "category"}).set_index("timestamp"))


def test_column_and_unit_overrides_are_applied():
    renamed = TRACKS.rename(columns={"timestamp": "Zeit", "altitude": "Höhe"})
    renamed = renamed.assign(Höhe=renamed["Höhe"] / 100, groundspeed=renamed["groundspeed"] * 1.852)
    assert_snapshots_equal(
        renamed,
        columns="timestamp=Zeit,altitude=Höhe",
        units="altitude=fl,groundspeed=km/h",
    )
    with pytest.raises(errors.InputError, match=r"timestamp, altitude.*Zeit.*--columns"):
        build_table(renamed)


def test_units_in_the_header_are_used():
    metric = TRACKS.drop(columns="altitude").assign(**{"Altitude (m)": ROWS["m"]})
    assert_snapshots_equal(metric)


def test_x_and_y_are_relative_to_the_origin():
    planar_tracks = make_flight().drop(columns=["latitude", "longitude"])
    planar_tracks = planar_tracks.assign(x=np.arange(19) * 1.25, y=0)
    np.testing.assert_allclose(build_table(planar_tracks, origin="0,0")["x_nm"], [0, 7.5, 15, 22.5])
    with pytest.raises(errors.InputError, match="--origin"):
        build_table(planar_tracks)


def format_csv(date_format):
    return TRACKS.to_csv(index=False, date_format=date_format)


CSV_VARIANTS = {
    "semicolons and decimal commas": TRACKS.to_csv(sep=";", decimal=",", index=False),
    "thousands": TRACKS.assign(altitude=ROWS.altitude.map("{:,.0f}".format)).to_csv(),
    "tabs": CSV.replace(",", "\t"),
    "byte order mark and upper case": "\ufeff" + CSV.upper().replace("\n", "\r\n"),
    "title": "Tracks, sector 4\nExported 14.03.2024\n\n" + CSV,
    "empty rows": CSV.replace("\n", "\n\n,,,,,,,,\n  \n", 5),
    "concatenated files": CSV + CSV,
    "padded": CSV.replace(",", " , "),
    "day first": format_csv("%d/%m/%Y %H:%M:%S"),
    "month first": format_csv("%m/%d/%Y %I:%M:%S %p"),
    "month in words": format_csv("%d %b %Y %H:%M:%S"),
    "separate date and time": "date,time" + format_csv("%d.%m.%Y,%T").replace('"', "")[9:],
    "spreadsheet days": TRACKS.assign(timestamp=ROWS.s / 86_400 + 25_569).to_csv(),
}


@pytest.mark.parametrize("name", CSV_VARIANTS)
def test_reads_each_csv_variant(name, tmp_path):
    assert_snapshots_equal(write_file(tmp_path, "a.csv", CSV_VARIANTS[name]))


def test_local_times_use_the_declared_zone(tmp_path):
    path = write_file(tmp_path, "a.csv", format_csv("%F 11:%M:%S"))
    assert_snapshots_equal(path, time_zone="Europe/Zurich")


def test_ambiguous_dates_require_date_order(tmp_path):
    path = write_file(tmp_path, "a.csv", format_csv("01/02/2024 %T"))
    with pytest.raises(errors.InputError, match=r"01/02/2024.*--date_order"):
        build_table(path)
    assert build_table(path, date_order="dmy")["time"][0].month == 2
    assert build_table(path, date_order="mdy")["time"][0].month == 1


def test_non_utf8_file_requires_encoding(tmp_path):
    (tmp_path / "a.csv").write_text(CSV, "utf-16")
    with pytest.raises(errors.InputError, match="--encoding"):
        build_table(tmp_path / "a.csv")
    assert_snapshots_equal(tmp_path / "a.csv", encoding="utf-16")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", CSV.split("\n")[0].encode(), "no reports"),
        ("a.csv", TRACKS.assign(altitude="high").to_csv().encode(), "'high'.*not a number"),
        ("a.csv", CSV.replace("3944e1", "3.94E+04").encode(), "spreadsheet"),
        ("a.csv", CSV.replace("T039440", "T,0").encode(), "10 cells"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:200], "truncated"),
        ("a.parquet", b"PAR1....", "a.parquet"),
        ("a.json", b'[{"a": 1', "not valid JSON"),
        ("a.json", b'{"time": 1, "states": [[1]]}', "OpenSky REST"),
        ("a.json", b'// note\n[{"a": 1, "b": 2}]', "not valid JSON"),
        ("a.json", b'{"time": 1, "states": [[0, 0, 0, 0, 0, 0, 0, 0, 0]]}', "OpenSky REST"),
        ("a.json", b'[{"a": "\xff"}]', "a.json.*decode"),
        ("a.pkl", b"", "pickle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_raises_input_error(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(errors.InputError, match=message):
        build_table(tmp_path / name)


def test_ragged_json_columns_raise_input_error(tmp_path):
    with pytest.raises(errors.InputError, match=r"a\.json.*rectangular"):
        tables.read(write_file(tmp_path, "a.json", {"a": [1, 2], "b": [1]}))


@pytest.mark.parametrize(
    ("date_format", "field", "value"), [("%T", "start", "noon"), ("%F %T", "time_zone", "+25:00")]
)
def test_invalid_time_setting_raises_input_error(date_format, field, value, tmp_path):
    with pytest.raises(errors.InputError, match=f"{field}="):
        build_table(write_file(tmp_path, "a.csv", format_csv(date_format)), **{field: value})


def test_annotate_errors_propagates_a_numpy_shape_error(tmp_path):
    (source,) = sources.find_sources(write_file(tmp_path, "a.csv", CSV))
    with pytest.raises(ValueError, match="broadcast") as raised, source.annotate_errors():
        np.add(np.zeros(2), np.zeros(3))
    assert not isinstance(raised.value, errors.InputError)


@pytest.mark.parametrize(
    ("column", "factor", "message"),
    [
        ("groundspeed", 1.852, "groundspeed=km/h"),
        ("altitude", 0.3048, "3.3 times"),
        ("altitude", 0.01, "units look wrong"),
        ("vertical_rate", 0.00508, "vertical_rate=m/s"),
        ("track", np.pi / 180, "radians"),
    ],
)
def test_column_in_the_wrong_unit_is_rejected(column, factor, message):
    with pytest.raises(errors.InputError, match=message):
        build_table(TRACKS.assign(**{column: TRACKS[column] * factor}))


def test_row_numbers_are_rejected_as_identifiers():
    numbered = TRACKS.drop(columns="icao24").reset_index(names="id")
    with pytest.raises(errors.InputError, match="numbers the rows"):
        build_table(numbered)
    assert build_table(numbered, columns="icao24=callsign")["flight"].nunique() == 2


def test_numeric_option_converts_text_columns(tmp_path):
    path = write_file(tmp_path, "a.csv", "Factors\nname;f 1;level\nx;1.234,5;2\ny;-0,25;\n")
    frame = tables.read(path, numeric=True)
    assert frame["name"].tolist() == ["x", "y"]
    np.testing.assert_array_equal(frame[["f 1", "level"]], [[1234.5, 2], [-0.25, np.nan]])


def test_date_that_contradicts_date_order_is_rejected(tmp_path):
    with pytest.raises(errors.InputError, match="not in the order mdy"):
        build_table(write_file(tmp_path, "a.csv", CSV_VARIANTS["day first"]), date_order="mdy")
