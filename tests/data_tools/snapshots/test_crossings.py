import itertools

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline, stored
from data_tools.airspace import adjacency, sectors
from data_tools.config import DataConfig
from data_tools.receipt import Receipt
from data_tools.snapshots import crossings
from hgrl_jax import columns, errors, minutes
from tests.support import traffic
from tests.support.traffic import concat_tracks, make_flight

# At 450 kt along the equator.
S_PER_DEG = traffic.NM_PER_DEG_EAST * 8
UNIT_BOX = "box:0,-1,1,1,0,FL660"
GRID = (
    "a=box:-0.5,-0.5,0,0.5,FL300,FL350;b=box:0,-0.5,0.5,0.5,FL300,FL350;"
    "c=box:-0.5,-0.5,0.2,0,FL350,FL400;d=box:-0.3,0.01,0.5,0.5,FL330,FL400"
)


def read_sectors(text):
    return sectors.read(DataConfig(sectors=text))


def build_states(*flights):
    """Returns the state table of `flights`, and of a distant one that extends the recording."""
    tracks = concat_tracks(make_flight("ffffff", range(0, 1801, 20), latitude=5), *flights)
    return pd.concat(pipeline.iter_state_tables(DataConfig(), Receipt(), tracks), ignore_index=True)


def measure_group(chunks, airspaces, group):
    """Returns the entries and seconds inside the sectors at the indices `group`, by minute."""
    tracker, parts = crossings.CrossingTracker(airspaces), []
    for states in chunks:
        passages = tracker.find_passages(states)
        inside, recent = (flags.toarray()[:, group].any(axis=1) for flags in passages[2:4])
        weights = inside & ~recent, inside * passages.duration_s
        minute_count = states["time"].nunique()
        parts.append([np.bincount(passages.minute_index, w, minute_count) for w in weights])
    return np.hstack(parts)


def measure_sector(text, *flights):
    """Returns the total entries and seconds inside the first sector of `text`."""
    return measure_group([build_states(*flights)], read_sectors(text), [0]).sum(axis=1).tolist()


@pytest.fixture(scope="module")
def random_states():
    rng = np.random.default_rng(0)
    flights = []
    for index in range(60):
        start_s, interval_s = rng.integers(0, 900), rng.choice([5, 20, 90])
        flight = make_flight(
            f"{index + 1:06x}",
            range(start_s, start_s + rng.integers(100, 700), interval_s),
            latitude=rng.uniform(-0.6, 0.6),
            longitude=rng.uniform(-0.6, 0.6),
            altitude=rng.uniform(29e3, 39e3),
            track=rng.uniform(0, 360),
            rate=rng.choice([-1000.0, 0.0, 1000.0]),
        )
        flights.append(flight)
    return build_states(*flights)


def test_a_transit_is_one_entry_in_the_minute_of_its_crossing():
    # 0.3 degrees take 144 s.
    states = build_states(make_flight(seconds=range(0, 901, 10), longitude=-0.3))
    entries, duration_s = measure_group([states], read_sectors(UNIT_BOX), [0])
    assert np.flatnonzero(entries).tolist() == [3]
    assert entries.sum() == 1
    assert duration_s[3:5] == pytest.approx([180 - 0.3 * S_PER_DEG, 60], abs=0.01)
    assert duration_s.sum() == pytest.approx(S_PER_DEG, abs=0.01)


def test_a_climb_through_a_layer_between_two_minutes_counts():
    climb = make_flight(altitude=30_000, rate=2400.0)
    assert measure_sector("box:-1,-1,1,1,FL305,FL315", climb) == pytest.approx([1, 25], abs=0.01)


@pytest.mark.parametrize(
    ("west", "east", "expected"),
    [(0.01, 0.02, [1, 0.01]), (0.26, 0.27, [1, 0.01]), (0.29, 1, [0, 0]), (-1, -0.01, [0, 0])],
    ids=["first_partial_minute", "last_partial_minute", "after_the_end", "before_the_start"],
)
def test_a_track_extends_from_its_first_report_to_its_last(west, east, expected):
    # The last report, at 140 s, is 0.281 degrees east, and expires before the next minute.
    flight = make_flight(seconds=range(5, 141, 5))
    entries, duration_s = measure_sector(f"box:{west},-1,{east},1,0,FL660", flight)
    assert [entries, duration_s / S_PER_DEG] == pytest.approx(expected, abs=1e-4)


def test_a_state_extrapolated_into_a_sector_is_no_entry():
    # The last report is at 100 s and 0.208 degrees; the state at 120 s is at 0.250.
    table = traffic.build_table(
        concat_tracks(make_flight(seconds=range(0, 101, 10)), make_flight("ffffff", latitude=5)),
        "box:0.23,-1,1,1,0,FL660",
    )
    assert table["inside"].sum() == 1
    assert not table["entries"].any()


def test_jitter_at_a_floor_stays_in_the_upper_sector():
    flight = make_flight(seconds=range(0, 901, 10))
    flight["altitude"] -= 25 * (np.arange(len(flight)) // 18 % 2)
    assert measure_sector("box:-1,-1,3,1,FL350,FL660", flight) == pytest.approx([1, 900], abs=0.01)
    assert measure_sector("box:-1,-1,3,1,FL245,FL350", flight) == [0, 0]


@pytest.mark.parametrize(("gap_s", "expected_entries"), [(1, 1), (59, 1), (61, 2)])
def test_a_return_within_a_minute_is_no_entry(gap_s, expected_entries):
    parts = f"a=box:0,-1,0.5,1,0,FL660;a=box:{0.5 + gap_s / S_PER_DEG},-1,1,1,0,FL660"
    flight = make_flight(seconds=range(0, 901, 10), longitude=-0.3)
    expected = [expected_entries, S_PER_DEG - gap_s]
    assert measure_sector(parts, flight) == pytest.approx(expected, abs=0.01)


def test_a_transit_across_the_antimeridian_is_one_entry():
    flight = make_flight(seconds=range(0, 901, 10), longitude=179.2)
    flight["longitude"] = (flight["longitude"] + 180) % 360 - 180
    measured = measure_sector("box:179.5,-1,-179.5,1,0,FL660", flight)
    assert measured == pytest.approx([1, S_PER_DEG], abs=0.01)


def test_lone_flights_enter_in_unobserved_minutes():
    flights = [make_flight(f"00000{i}", range(1200 * i, 1200 * i + 301, 20)) for i in (1, 2, 3)]
    table = traffic.build_table(concat_tracks(*flights))
    assert table["entries"].sum() == 3
    assert table["entries"][~table["has_data"]].any()


def test_every_group_equals_the_same_volume_as_one_sector(random_states):
    airspaces = read_sectors(GRID)
    for size in (1, 2, 3, 4):
        for group in itertools.combinations(range(4), size):
            merged = adjacency.merge_sectors([airspaces[index] for index in group])
            expected = measure_group([random_states], [merged], [0])
            assert expected[0].sum() > 5
            actual = measure_group([random_states], airspaces, list(group))
            np.testing.assert_allclose(actual, expected, atol=0.02)


def test_passages_do_not_depend_on_chunks_and_reset_when_time_goes_backwards(random_states):
    airspaces = read_sectors(GRID)
    chunks = [states for _, states in random_states.groupby("time")]
    expected = measure_group([random_states], airspaces, [0, 3])
    actual = measure_group([*chunks[:12], random_states[:0], *chunks], airspaces, [0, 3])
    np.testing.assert_allclose(actual, np.hstack([expected[:, :12], expected]), atol=1e-9)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(("dropped", "expected_s"), [([], 135), (["track_ends"], 60)])
def test_a_saved_state_table_needs_track_ends_only_for_partial_minutes(
    suffix, dropped, expected_s, tmp_path
):
    path = str(tmp_path / f"states.{suffix}")
    stored.write([build_states(make_flight(seconds=range(5, 141, 5))).drop(columns=dropped)], path)
    measured = measure_group([stored.read(path, DataConfig())], read_sectors(traffic.BOX), [0])
    assert measured.sum(axis=1) == pytest.approx([1, expected_s], abs=0.01)


def test_malformed_track_ends_are_rejected():
    states = build_states(make_flight()).assign(track_ends="[[1, 2]]")
    with pytest.raises(errors.InputError, match="track_ends is not a JSON list"):
        crossings.CrossingTracker(read_sectors(UNIT_BOX)).find_passages(states)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_saved_snapshot_table_takes_the_limits_declared_beside_it(is_legacy, tmp_path):
    def write_sector(**properties):
        feature = traffic.make_feature(0.2, -1, 1, 1, floor_ft=0, ceiling_fl=660, **properties)
        return traffic.write_geojson(tmp_path, feature)

    flights = concat_tracks(make_flight(), make_flight("3944e2", latitude=0.5))
    table = traffic.build_table(flights, write_sector(hourly_capacity=30, peak_occupancy=5))
    table = table.drop(columns=["entries", *columns.LIMITS] if is_legacy else [])
    stored.write([table], path := str(tmp_path / "snapshots.csv"))
    declared = traffic.build_table(path, write_sector(peak_occupancy=8, reference_density=20))
    for source, peak_occupancy in [(table, np.nan if is_legacy else 5), (declared, 8)]:
        constants = minutes.Minutes.from_table(source).constants
        # Both flights cross 0.2 degrees after 96 s.
        assert constants["entries"].tolist() == [0, 0, 2, 0]
        np.testing.assert_equal(constants["peak_occupancy"], peak_occupancy)
        np.testing.assert_equal(constants["hourly_capacity"], np.nan if is_legacy else 30)
    assert (declared["reference_density"] == 20).all()
