"""Damaged records and unrelated files are skipped and listed, up to a share of the input."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

from data_tools.annotations import instructions
from data_tools.config import DataConfig
from data_tools.readers import damage, delimited, tracks
from data_tools.receipt import Receipt
from hgrl_jax import errors
from tests.support.traffic import T0_S, build_table, make_flight

SECONDS = list(range(0, 600, 10))
FLIGHT = make_flight(seconds=SECONDS)
HEADER, *CSV_LINES = FLIGHT.to_csv(index=False).encode().splitlines(keepends=True)
AIRCRAFT = {"hex": "aaaaaa", "lat": 46.5, "lon": 7.5, "alt_baro": 35_000}
POLLS = [{"now": T0_S + s, "aircraft": [AIRCRAFT]} for s in SECONDS]
SBS = "MSG,3,1,1,4B1801,1,2024/03/14,10:{:02}:{:02}.000,,,,35000,,,46.5,6.5,,,0,0,0,0\n"
# For each file name, its header and a record for each of `SECONDS`.
LOGS = {
    "a.csv": (HEADER, CSV_LINES),
    "a.log": (b"", [SBS.format(*divmod(s, 60)).encode() for s in SECONDS]),
    "flat.jsonl": (b"", [f"{json.dumps(AIRCRAFT | {'ts': T0_S + s})}\n".encode() for s in SECONDS]),
    "polls.jsonl": (b"", [f"{json.dumps(poll)}\n".encode() for poll in POLLS]),
    "indented.json": (b"", [f"{json.dumps(poll, indent=1)}\n".encode() for poll in POLLS]),
}


def read_files(directory, contents, **settings):
    """Writes `contents`, by file name; returns the reports' seconds after `T0_S` and receipt."""
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    receipt = Receipt()
    reports = pd.concat(tracks.read(str(directory), DataConfig(**settings), receipt))
    return (reports["time_s"] - T0_S).tolist(), receipt


def make_trace(second):
    point = [second, 46.5, 7.5, 35_000, 450, 90, 0, 0]
    return json.dumps({"icao": f"{second:06}", "timestamp": T0_S, "trace": [point]}).encode()


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize(("index", "ending"), [(59, b""), (20, b"\n"), (20, b"\0\xff\0\n")])
@pytest.mark.parametrize("fraction", [0.3, 0.7])
def test_a_torn_record_is_dropped_and_counted(name, index, ending, fraction, tmp_path):
    header, records = LOGS[name]
    torn = records[index][: int(fraction * len(records[index]))] + ending
    content = b"".join([header, *records[:index], torn, *records[index + 1 :]])
    seconds, receipt = read_files(tmp_path, {name: content})
    assert seconds == SECONDS[:index] + SECONDS[index + 1 :]
    assert receipt.dropped[damage.REASON] == 1
    assert name in receipt.notes["Damaged"][0]


@pytest.mark.parametrize("name", LOGS)
def test_a_torn_record_that_the_next_follows_directly_loses_at_most_both(name, tmp_path):
    header, records = LOGS[name]
    content = b"".join([header, *records[:20], records[20][:45], *records[21:]])
    seconds, receipt = read_files(tmp_path, {name: content})
    assert seconds in (SECONDS[:20] + SECONDS[21:], SECONDS[:20] + SECONDS[22:])
    assert receipt.dropped[damage.REASON] == 1


@pytest.mark.parametrize("name", ["a.log", "flat.jsonl", "polls.jsonl"])
def test_a_capture_may_start_within_a_line(name, tmp_path):
    assert read_files(tmp_path, {name: b"".join(LOGS[name][1])[30:]})[0] == SECONDS[1:]


def test_a_line_cut_within_its_altitude_gives_no_report(tmp_path):
    torn = CSV_LINES[-1][: CSV_LINES[-1].index(b"35000") + 3]
    seconds, _ = read_files(tmp_path, {"a.csv": b"".join([HEADER, *CSV_LINES[:-1], torn])})
    assert seconds == SECONDS[:-1]


def test_rows_that_omit_empty_cells_at_the_end_are_retained(tmp_path):
    short_lines = [line.rpartition(b",")[0] + b"\n" for line in CSV_LINES[:3]]
    content = b"".join([HEADER, *short_lines, *CSV_LINES[3:]])
    assert read_files(tmp_path, {"a.csv": content})[0] == SECONDS


@pytest.mark.parametrize(("count", "is_refused"), [(2, False), (4, True)])
def test_invalid_cells_are_refused_above_the_maximum_share(count, is_refused, tmp_path):
    altitude = ["high"] * count + [35_000] * (60 - count)
    contents = {"a.csv": FLIGHT.assign(altitude=altitude).to_csv().encode()}
    if is_refused:
        with pytest.raises(errors.InputError, match=r"'high'.*not a number\. 7% of the input"):
            read_files(tmp_path, contents)
    else:
        assert read_files(tmp_path, contents)[0] == SECONDS[count:]


def test_an_invalid_cell_does_not_repeat_a_midnight(tmp_path):
    clock = (FLIGHT["timestamp"] - pd.Timedelta("10h5min")).dt.strftime("%T")
    frame = FLIGHT.assign(timestamp=clock, altitude=["x"] + [35_000] * 59)
    seconds, _ = read_files(tmp_path, {"a.csv": frame.to_csv().encode()}, start="2024-03-13")
    np.testing.assert_array_equal(seconds, np.array(SECONDS[1:]) - 36_300)


@pytest.mark.parametrize(
    "content",
    [
        make_trace(0)[:50],
        gzip.compress(make_trace(0))[:50],
        bytes(50),
        make_trace(0).replace(b", 450, 90, 0, 0", b""),
        make_trace(0).replace(b"35000", b'"x"'),
        b"<html><title>429 Too Many Requests</title></html>",
    ],
    ids=["truncated", "truncated gzip", "zeroed", "short point", "invalid cell", "error page"],
)
def test_one_damaged_trace_of_three_is_skipped(content, tmp_path):
    contents = {"0.json": content, "1.json": make_trace(1), "2.json": make_trace(2)}
    seconds, receipt = read_files(tmp_path, contents)
    assert (seconds, receipt.dropped[damage.REASON]) == ([1, 2], 1)


def test_many_damaged_traces_are_refused_by_name(tmp_path):
    contents = {f"{n}.json": make_trace(n)[: -1 if n < 2 else None] for n in range(10)}
    with pytest.raises(errors.InputError, match=r"20% of the input is damaged, in 0.json, 1.json"):
        read_files(tmp_path, contents)


def test_an_error_response_among_polls_is_skipped(tmp_path):
    content = b"".join([*LOGS["polls.jsonl"][1], b'{"error": "rate limit"}\n'])
    seconds, receipt = read_files(tmp_path, {"a.jsonl": content})
    assert (seconds, receipt.dropped[damage.REASON]) == (SECONDS, 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("index.json", b'{"traces": ["01"], "count": 1}'),
        ("index.json", b'["01/trace_full_4b1001.json"]'),
        ("airports.csv", b"name,lat,lon\nLSZH,47.5,8.5\n"),
        ("empty.csv", b""),
    ],
)
def test_a_file_without_tracks_is_listed_unless_it_is_the_only_one(name, content, tmp_path):
    with pytest.raises(errors.InputError, match=name):
        read_files(tmp_path, {name: content})
    seconds, receipt = read_files(tmp_path, {"trace.json": make_trace(1)})
    assert (seconds, receipt.notes["Skipped"]) == ([1], [f"files without tracks: {name}"])


def test_tracks_with_one_unknown_column_name_are_not_skipped(tmp_path):
    content = b"".join([HEADER, *CSV_LINES])
    with pytest.raises(errors.InputError, match=r"b\.csv: No column matches altitude"):
        read_files(tmp_path, {"a.csv": content, "b.csv": content.replace(b"altitude", b"Hoehe")})


@pytest.mark.parametrize("content", [b"", gzip.compress(HEADER)[:30], b"PAR1\0\0", bytes(64)])
def test_an_unreadable_first_file_does_not_refuse_the_others(content, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    FLIGHT.to_csv(tmp_path / "b.csv")
    pd.testing.assert_frame_equal(build_table(tmp_path), build_table(FLIGHT))


def test_a_gnss_height_is_refused_and_a_gnss_rate_is_read(tmp_path):
    content = b"".join(LOGS["a.log"][1])
    with pytest.raises(errors.InputError, match=r"'35000H'.*GNSS height"):
        read_files(tmp_path, {"a.log": content.replace(b"35000", b"35000H", 1)})
    (tmp_path / "a.log").write_bytes(content.replace(b"6.5,,", b"6.5,-640H,"))
    (reports,) = tracks.read(str(tmp_path), DataConfig(), Receipt())
    assert reports["vertical_rate"].tolist() == [-640] * 60


def test_traces_that_are_also_the_instructions_skip_the_same_files(tmp_path):
    trace = make_trace(1).replace(b"0, 0]", b'0, 0, {"nav_altitude_mcp": 35000}]')
    read_files(tmp_path, {"0.json": trace[:50], "1.json": trace, "index.json": b'{"count": 2}'})
    log = instructions.read(DataConfig(str(tmp_path), instructions=str(tmp_path)))
    assert log.span_s == (-np.inf, np.inf)


def test_blocks_end_between_rows_and_only_read_cells_must_be_in_the_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 1000)
    content = FLIGHT.assign(remark="a\nb\nc\u00e9").to_csv().encode("cp1252")
    seconds, receipt = read_files(tmp_path, {"a.csv": content})
    assert (seconds, "Damaged" in receipt.notes) == (SECONDS, False)
    content = FLIGHT.assign(callsign="Z\u00fcrich").to_csv().encode("cp1252")
    with pytest.raises(errors.InputError, match="--encoding"):
        read_files(tmp_path, {"a.csv": content})
