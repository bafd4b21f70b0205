import dataclasses
import functools
import pathlib
import subprocess
import sys

import numpy as np
import pandas as pd
import pyproj
import pytest

from data_tools import pipeline, simulate
from data_tools.simulator import demand, recording, settings
from experiments.studies import realism
from hgrl_jax import errors

SMALL_SIMULATION = settings.Simulation(hours=1)
parametrize_kinds = pytest.mark.parametrize("kind", settings.KINDS)


@functools.cache
def simulate_cached(kind, controller=True):
    return recording.run(settings.Simulation(kind, hours=2, sectors=4, controller=controller))


@parametrize_kinds
def test_controller_makes_losses_of_separation_twenty_times_rarer(kind):
    uncontrolled_losses = realism.count_separation_losses(simulate_cached(kind, controller=False))
    assert uncontrolled_losses >= 20 * max(
        realism.count_separation_losses(simulate_cached(kind)), 1
    )


@parametrize_kinds
def test_every_instruction_is_followed(kind):
    assert set(simulate_cached(kind).instructions.kind) == {"height", "speed", "heading"}
    assert realism.flag_followed_instructions(simulate_cached(kind)).all()


def test_time_shifted_instructions_are_not_followed():
    instructions = simulate_cached("enroute").instructions
    early = instructions.assign(time=instructions.time - pd.Timedelta(minutes=3))
    shifted = dataclasses.replace(simulate_cached("enroute"), instructions=early)
    assert realism.flag_followed_instructions(shifted).mean() < 0.5


def test_level_flights_respond_to_a_height_instruction_after_20_to_50_seconds():
    tracks, instructions = (
        simulate_cached("enroute").tracks,
        simulate_cached("enroute").instructions,
    )
    issue_time = instructions[instructions.kind == "height"].groupby("flight").time.min()
    response_time = tracks[tracks.vertical_rate != 0].groupby("flight_id").timestamp.min()
    first_report_time = tracks.groupby("flight_id").timestamp.min()
    complete_flights = first_report_time.index[first_report_time > first_report_time.min()]
    delay_s = (response_time - issue_time).reindex(complete_flights).dropna().dt.total_seconds()
    assert len(delay_s) > 20
    # 10 to 30 s, then up to one step to act and one more to be reported.
    assert delay_s.between(20, 50).all()


@parametrize_kinds
def test_reported_motion_agrees_with_positions_and_is_within_performance_limits(kind):
    current = simulate_cached(kind).tracks
    previous = current.groupby("flight_id").shift().dropna()
    current = current.loc[previous.index]
    assert (current.timestamp - previous.timestamp == pd.Timedelta(seconds=10)).all()
    bearing_deg, _, meters = pyproj.Geod(ellps="WGS84").inv(
        previous.longitude, previous.latitude, current.longitude, current.latitude
    )
    speed_kt = (current.groundspeed + previous.groundspeed) / 2
    np.testing.assert_allclose(meters / 1852 * 360, speed_kt, atol=1.5)
    turn_deg = (current.track - previous.track + 180) % 360 - 180
    assert abs((previous.track + turn_deg / 2 - bearing_deg + 180) % 360 - 180).max() < 0.5
    climb_fpm = 6 * (current.altitude - previous.altitude)
    np.testing.assert_allclose(climb_fpm, current.vertical_rate, atol=6 * 25 + 32)
    assert abs(turn_deg).max() < 30.2  # the standard rate, and rounding
    assert current.groundspeed.between(130, 520).all()
    assert abs(current.vertical_rate).max() < 3100


def test_seed_determines_the_output_and_sector_layouts_differ():
    first, second = recording.run(SMALL_SIMULATION), recording.run(SMALL_SIMULATION)
    pd.testing.assert_frame_equal(first.tracks, second.tracks)
    pd.testing.assert_frame_equal(first.instructions, second.instructions)
    assert recording.run(dataclasses.replace(SMALL_SIMULATION, seed=1)).sectors != first.sectors
    features = simulate_cached("enroute").sectors["features"]
    assert len({f["geometry"]["coordinates"][0][0][1] for f in features}) == 4


def test_queues_are_scheduled_independently():
    slot_s = demand.schedule_queue_s(np.array([30, 0, 10, 500.0]), np.array([0, 0, 1, 0]), 90)
    np.testing.assert_allclose(slot_s, [90, 0, 10, 500])


@pytest.mark.parametrize(("days", "hours"), [(9, 11), (1, 16)])
def test_covers_flags_the_working_minutes_of_each_day(days, hours):
    time = pd.date_range("2020-01-01", "2020-02-01", freq="min", unit="s")
    working_times = time[settings.Simulation(days=days, hours=hours).covers(time.asi8)]
    assert working_times.normalize().value_counts().tolist() == [60 * hours] * days


@parametrize_kinds
def test_files_pass_the_pipeline_and_every_working_minute_has_a_label(kind, tmp_path):
    simulation = dataclasses.replace(SMALL_SIMULATION, kind=kind)
    table, _ = pipeline.snapshot_table(simulate.write(simulation, tmp_path))
    assert table.simulated.all()
    assert set(table.sector) == {f"simulated-{kind}-1"}
    counts = table.groupby("time").inside.sum()
    assert len(counts["2020-01-06 09:00Z":"2020-01-06 10:01Z"]) == 62
    assert counts["2020-01-06 09:00Z"] >= 3


def test_write_overwrites_only_unmodified_simulator_output(tmp_path):
    simulate.write(SMALL_SIMULATION, tmp_path)
    written = simulate.write(dataclasses.replace(SMALL_SIMULATION, kind="approach"), tmp_path)
    assert "simulated-approach-1" in pathlib.Path(written.sectors).read_text()
    pathlib.Path(written.instructions).write_text("my notes")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(errors.InputError, match=r"instructions\.csv exists"):
        simulate.write(SMALL_SIMULATION, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kind": "tower"}, "'approach' or 'enroute'"),
        ({"days": 0}, "days is 0"),
        ({"hours": 1.5}, "hours is 1.5"),
        ({"seed": -1}, "seed is -1"),
        ({"days": 50, "sectors": 3}, "days=50 times sectors=3"),
    ],
)
def test_invalid_settings_are_rejected(fields, message):
    with pytest.raises(errors.InputError, match=message):
        settings.Simulation(**fields)


def test_help_lists_the_flags_without_importing_pandas():
    command = [sys.executable, "-X", "importtime", "-m", "data_tools.simulate"]
    process = subprocess.run([*command, "--help"], capture_output=True, text=True)
    assert "--kind" in process.stdout
    assert "pandas" not in process.stderr
