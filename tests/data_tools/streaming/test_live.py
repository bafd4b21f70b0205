"""Streaming input gives the rows of batch input, despite late and malformed lines."""

import io
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from data_tools import files, pipeline
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from data_tools.snapshots import sector_table
from data_tools.streaming import lines, live, output
from data_tools.tracks import windowing
from experiments import api
from experiments.inference import rating
from hgrl_jax import errors, trained
from tests.support import compilations, scenes, traffic

CONFIG = DataConfig("-", scenes.BOX)


def split_batches(feed, batch_size):
    return [
        lines.Batch(feed[start : start + batch_size]) for start in range(0, len(feed), batch_size)
    ]


def rate_stream(batches, model=None, config=CONFIG):
    receipt = Receipt()
    tables = live.warn_unentered_sectors(live.iter_snapshot_tables(batches, config, 5, receipt))
    parts = [chunk.rows for chunk in rating.rate_tables(tables, model, 3)]
    return pd.concat(parts, ignore_index=True), receipt


@pytest.mark.parametrize(
    ("name", "minutes", "batch_size"),
    # The factor models use an hour of history. Large batches close several minutes at once.
    [(None, 30, 20), ("dead_reckoning", 30, 20), ("svm", 75, 150)],
)
def test_streaming_rows_equal_batch_rows(name, minutes, batch_size):
    model = name and scenes.train_model(name)
    tracks = pd.concat(
        [
            scenes.slice_minutes(scenes.make_busy_tracks(), *span)
            for span in [(0, 20), (24, minutes)]
        ]
    )
    tracks.loc[tracks.index[::37], "altitude"] += 9000
    rows, receipt = rate_stream(split_batches(scenes.to_json_lines(tracks), batch_size), model)
    pd.testing.assert_frame_equal(rows, api.rate(tracks, scenes.BOX, model))
    assert (rows["source"] == "no data").sum() >= 3
    assert receipt.dropped["altitude spikes"] > 0


def test_late_and_malformed_lines_are_dropped_and_counted(capsys):
    feed = scenes.to_json_lines(scenes.make_head_on_tracks())
    report = json.loads(feed[0])
    invalid_lines = [
        json.dumps(report | {"icao24": "1a7e"}).encode(),
        json.dumps(report | {"timestamp": "2030-01-01T00:00:00Z"}).encode(),
        *(b"{cut", b"\xff\xfe\xfd", b"17", b""),
        json.dumps(report | {"latitude": "north"}).encode(),
    ]
    rows, receipt = rate_stream(split_batches(feed[:40] + invalid_lines + feed[40:], 9))
    pd.testing.assert_frame_equal(rows, api.rate(scenes.make_head_on_tracks(), scenes.BOX))
    assert +receipt.dropped == {
        lines.MALFORMED_REASON: 4,
        live.LATE_REASON: 1,
        windowing.TIME_OUTLIER_REASON: 1,
    }
    assert "10:02:00Z: 1 late reports" in capsys.readouterr().err


def make_feed(first_s, last_s):
    """Returns the lines of three slow flights in `scenes.BOX`, reported every 10 s."""
    seconds = np.arange(first_s, last_s + 1, 10)
    flights = [
        traffic.make_flight(
            f"a{n}", seconds, latitude=n / 4, longitude=-0.9 + first_s / 1500, speed=144
        )
        for n in range(3)
    ]
    return scenes.to_json_lines(traffic.concat_tracks(*flights))


def make_timed_batches(feed):
    """Returns the lines of `make_feed` as batches that arrive in real time."""
    return [lines.Batch(b.lines, 10 * n, True) for n, b in enumerate(split_batches(feed, 3))]


def build_live_table(batches, config=CONFIG):
    receipt = Receipt()
    tables = live.iter_snapshot_tables(batches, config, 5, receipt)
    return pd.concat(tables, ignore_index=True), receipt


def get_observed_minutes(table):
    return table["time"][table["has_data"]].drop_duplicates().dt.minute.tolist()


def test_a_stalled_feed_gives_no_data_on_the_wall_clock():
    # The last report is at 10:03:00, and 10:05 closes 30 s after it is due.
    idle_batches = [lines.Batch([], wall_s, True) for wall_s in (10, 100, 151)]
    rows, _ = rate_stream([lines.Batch(make_feed(0, 180), 0, True), *idle_batches])
    assert rows["time"].dt.minute.tolist() == [0, 1, 2, 3, 4, 5]
    assert rows["level"].notna().tolist() == [False, False, True, True, False, False]
    assert rows["source"].tolist()[4:] == ["no data"] * 2


def test_live_states_and_an_outage_equal_those_of_the_replay():
    seconds = range(0, 601, 10)
    lost = [traffic.make_flight(f"a{n}", seconds[:30], latitude=n / 4, speed=200) for n in range(3)]
    tracks = traffic.concat_tracks(*lost, traffic.make_flight("b0", seconds, latitude=5))
    batches = split_batches(scenes.to_json_lines(tracks), 24)
    states = pd.concat(live.iter_state_tables(batches, CONFIG, 5, Receipt()), ignore_index=True)
    (expected,) = pipeline.iter_state_tables(CONFIG, Receipt(), tracks)
    pd.testing.assert_frame_equal(states, expected)
    table, _ = build_live_table(batches)
    pd.testing.assert_frame_equal(table, traffic.build_table(tracks, scenes.BOX))
    assert get_observed_minutes(table) == [2, 3, 4, 5]


def test_three_rows_an_hour_ahead_are_dropped():
    batches = make_timed_batches(make_feed(0, 300))
    expected, _ = build_live_table(batches)
    batches.insert(15, lines.Batch(make_feed(3740, 3740), 141, True))
    table, receipt = build_live_table(batches)
    pd.testing.assert_frame_equal(table, expected)
    assert +receipt.dropped == {windowing.TIME_OUTLIER_REASON: 3}


def test_a_feed_recovers_from_first_rows_an_hour_ahead():
    table, receipt = build_live_table(make_timed_batches(make_feed(3610, 3610) + make_feed(0, 300)))
    assert get_observed_minutes(table) == [2, 3, 4, 5]
    assert not receipt.dropped[live.LATE_REASON]


def test_a_feed_recovers_from_two_minutes_on_a_wrong_clock():
    feed = make_feed(0, 180) + make_feed(790, 900) + make_feed(310, 600)
    table, _ = build_live_table(make_timed_batches(feed))
    assert get_observed_minutes(table.drop_duplicates("time", keep="last")) == [2, 3, 8, 9, 10]


def test_the_wall_clock_waits_for_a_feed_that_has_fallen_behind():
    batches = make_timed_batches(make_feed(0, 600))
    # After 10:03:00 every line arrives 100 s late, so 10:04 times out.
    delayed = [batch._replace(wall_s=batch.wall_s + 100) for batch in batches[19:]]
    table, _ = build_live_table([*batches[:19], lines.Batch([], 285, True), *delayed])
    assert get_observed_minutes(table) == [2, 3, 5, 7, 8, 9, 10]


def test_a_sector_over_the_aircraft_limit_does_not_stop_the_others(monkeypatch, capsys):
    monkeypatch.setattr(sector_table, "MAX_AIRCRAFT", 2)
    config = DataConfig("-", f"full={scenes.BOX};edge=box:-1,-1,1,0.01,FL200,FL660")
    table, _ = build_live_table([lines.Batch(make_feed(0, 180))], config)
    assert get_observed_minutes(table[table["sector"] == "edge"]) == [2, 3]
    assert table["has_data"][table["sector"] == "full"].tolist() == [False] * 4
    assert capsys.readouterr().err.count("Sector full has 3 aircraft") == 1


def test_invalid_values_cost_one_retry_for_each_field(monkeypatch):
    records = [json.loads(line) for line in make_feed(0, 190)]
    for record in records[1::4]:
        record["altitude"] = "high"
    for record in records[2::4]:
        record["timestamp"] = "noon"
    calls, from_json = [], lines.tables.from_json
    monkeypatch.setattr(lines.tables, "from_json", lambda rows: calls.append(1) or from_json(rows))
    receipt = Receipt()
    (reports,), _ = lines.Parser(CONFIG, receipt).parse_lines(
        [json.dumps(r).encode() for r in records]
    )
    assert (len(reports), receipt.dropped[lines.MALFORMED_REASON], len(calls)) == (30, 30, 3)


def test_a_restarted_feed_continues_its_output(tmp_path):
    path = tmp_path / "levels.csv"
    rows = pd.DataFrame({"time": pd.date_range(traffic.T0, periods=4, freq="min"), "why": "a\nb"})
    output.append_tables([rows[:1], rows[1:2]], str(path))
    with path.open("a") as file:
        file.write("2024-03-14T10:02:00Z,interr")
    output.append_tables([rows[:1], rows[1:]], str(path))
    expected = "time,why\n" + "".join(f'2024-03-14T10:0{n}:00Z,"a\nb"\n' for n in range(4))
    assert path.read_text() == expected
    with pytest.raises(errors.InputError, match="does not have the columns"):
        output.append_tables([rows.assign(level=1)], str(path))
    assert path.read_text() == expected


def test_instructions_in_the_feed_equal_those_of_a_log():
    instruction = {"time": "2024-03-14T10:02:45Z", "flight": "EAST1", "kind": "height"}
    instruction["value"] = 37_000
    feed = scenes.to_json_lines(scenes.make_head_on_tracks())
    feed.insert(51, json.dumps(instruction).encode())
    rows, _ = rate_stream(split_batches(feed, 9), None, DataConfig("-", scenes.BOX, "", "-"))
    expected = api.rate(
        scenes.make_head_on_tracks(), scenes.BOX, instructions=pd.DataFrame([instruction])
    )
    assert rows["why"].tolist() == expected["why"].tolist()
    assert rows["why"][3].endswith("EAST1 told to climb 2000 ft")


def test_an_empty_feed_raises_and_an_empty_sector_warns(capsys):
    with pytest.raises(errors.InputError, match="contained no reports"):
        rate_stream([lines.Batch([b""])])
    feed = [lines.Batch(scenes.to_json_lines(scenes.make_head_on_tracks()))]
    rate_stream(feed, config=DataConfig("-", "far=box:10,10,11,11,FL200,FL660"))
    assert "No track has entered far in 4 minutes" in capsys.readouterr().err


def test_a_network_is_not_recompiled_for_later_minutes():
    model = scenes.train_model("gcn", max_epochs=1, num_layers=1, width=4)
    tracks = scenes.slice_minutes(scenes.make_busy_tracks(), 15, 35)
    batches = split_batches(scenes.to_json_lines(tracks), 12)
    # The proxy kernels compile once per size bucket. Cache them, so only the network is measured.
    rate_stream(batches)
    rated = rating.rate_tables(live.iter_snapshot_tables(batches, CONFIG, 5, Receipt()), model, 3)
    for _ in itertools.islice(rated, 2):
        pass
    with compilations.record_compilations() as names:
        counts = [chunk.rows["aircraft"].max() for chunk in rated]
    assert len(set(counts)) > 3
    assert names == []


def test_the_state_of_departed_aircraft_expires():
    window, sizes = live.SlidingWindow(CONFIG, Receipt()), []
    parser = lines.Parser(CONFIG, Receipt())
    for hour in range(8):
        seconds = np.array([0, 10]) + 3600 * hour
        flights = (traffic.make_flight(f"{hour}{n:05}", seconds) for n in range(20))
        (reports,), _ = parser.parse_lines(scenes.to_json_lines(traffic.concat_tracks(*flights)))
        window.add_reports(reports)
        assert len(list(window.close_minutes(traffic.T0_S + 3600 * hour + 60))) == 1
        sizes.append(len(pickle.dumps(window)))
    # Twenty more identifiers would take 160 bytes.
    assert sizes[-1] < sizes[3] + 100


def test_the_command_writes_a_minute_while_the_feed_is_still_open(tmp_path):
    trained.save(scenes.train_model(), tmp_path / "model.npz")
    feed = [line.decode() + "\n" for line in scenes.to_json_lines(scenes.make_head_on_tracks())]
    flags = "--tracks=-", f"--sectors={scenes.BOX}", "--model=model.npz", "--out=-"
    with scenes.start_command("experiments.rate", tmp_path, *flags) as process:
        process.stdin.writelines(feed[:9])
        process.stdin.flush()
        initial_output = process.stdout.readline() + process.stdout.readline()
        process.stdin.writelines(feed[9:])
        process.stdin.close()
        remaining_output = process.stdout.read()
    expected = io.StringIO()
    files.write_csv(
        api.rate(scenes.make_head_on_tracks(), scenes.BOX, scenes.train_model()), expected
    )
    assert process.returncode == 0
    assert (
        "10:00:00Z" in initial_output and initial_output + remaining_output == expected.getvalue()
    )


def make_skewed_batches(skew_s, first_s, is_timed=True):
    """Returns 12 minutes of six flights, of which three are `skew_s` ahead from `first_s`."""
    seconds = np.arange(0, 721, 10)
    flights = [
        traffic.make_flight(f"a{n}", seconds, latitude=n / 8, longitude=-0.9, speed=144)
        for n in range(6)
    ]
    for flight in flights[:3]:
        flight["timestamp"] += pd.to_timedelta(skew_s * (seconds >= first_s), "s")
    polls = zip(*map(scenes.to_json_lines, flights), strict=True)
    return [lines.Batch(list(poll), 10 * n * is_timed, True) for n, poll in enumerate(polls)]


@pytest.mark.parametrize("is_timed", [True, False])
def test_receivers_whose_clocks_jump_ahead_make_no_report_late(is_timed):
    table, receipt = build_live_table(make_skewed_batches(100, 200, is_timed))
    assert not receipt.dropped[live.LATE_REASON]
    assert table["time"][table["flight"] == "a5"].dt.minute.tolist() == list(range(13))


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_feed_that_starts_on_a_clock_ahead_returns_to_the_other(is_timed):
    table, receipt = build_live_table(make_skewed_batches(100, 0, is_timed))
    # The first report closes 10:01, which makes seven polls of three flights late.
    assert receipt.dropped[live.LATE_REASON] == 21
    counts = table[table["has_data"]].groupby(table["time"].dt.minute).size()
    assert counts.loc[:12].to_dict() == dict.fromkeys(range(4, 13), 6)


def test_minutes_have_no_data_while_half_of_the_reports_are_late():
    table, receipt = build_live_table(make_skewed_batches(1800, 0))
    assert receipt.dropped[live.LATE_REASON] == 3 * 73
    assert get_observed_minutes(table) == []


def test_minutes_have_no_data_while_half_of_the_reports_are_stray():
    batches = make_skewed_batches(1800, 190)
    states = pd.concat(live.iter_state_tables(batches, CONFIG, 5, Receipt()))
    assert [minute for minute in get_observed_minutes(states) if minute < 13] == [0, 1, 2, 3]
