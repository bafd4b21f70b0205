"""Rating a recording: rows, drivers, output files and input errors."""

import dataclasses
import os

import numpy as np
import pandas as pd
import pytest

from data_tools.config import DataConfig
from experiments import api
from experiments.cli import flag_checks
from experiments.commands import rate as rate_command
from experiments.labeling import sampling
from experiments.reports import rating_report
from hgrl_jax import configs, errors, minutes, trained
from hgrl_jax.explanation import attribution
from tests.support import scenes, snapshot_tables, traffic


def run_rate(directory, tracks, output_path, sectors=scenes.BOX, model=""):
    tracks.to_csv(directory / "tracks.csv", index=False)
    config = DataConfig(str(directory / "tracks.csv"), sectors)
    session = rate_command.Session(
        config,
        trained.load(model) if model else None,
        flag_checks.DRIVERS,
        wait_s=flag_checks.WAIT_S,
    )
    rate_command.run_command(session, str(output_path), "")


def test_without_a_model_the_level_is_that_of_dynamic_density():
    rows = api.rate(scenes.make_head_on_scene(), scenes.BOX)
    # Three aircraft, two of them in conflict at 60, 45, 30 and 15 NM.
    expected = 3 + 2 * np.array([2.11, 2.11, 3.0, 4.0])
    np.testing.assert_allclose(rows["dynamic_density"], expected)
    assert rows["aircraft"].tolist() == [3] * 4
    assert rows["converging_pairs"].tolist() == [1] * 4
    np.testing.assert_allclose(rows["load"], expected / (2.25 * 19.4), atol=1e-6)
    assert rows["level"].tolist() == [1] * 4
    sector = traffic.make_feature(
        -1, -1, 1, 1, name="S", floor_fl=200, ceiling_fl=660, reference_density=4
    )
    # Levels 2, 3 and 4 now begin at 3, 6 and 9.
    assert api.rate(scenes.make_head_on_scene(), sector)["level"].tolist() == [3, 3, 4, 4]


def test_entries_climbs_and_descents_are_counted():
    tracks = traffic.concat_tracks(
        traffic.make_flight("a", latitude=0.5, rate=1500),
        traffic.make_flight("b", latitude=-0.5, rate=-1500),
        traffic.make_flight("c", longitude=-1.2, rate=300),  # 12 NM out, at 7.5 NM a minute
    )
    rows = api.rate(tracks.assign(simulated=True), scenes.BOX)[1:]
    assert rows["entries"].tolist() == [0, 1, 0]
    assert rows["aircraft"].tolist() == [2, 3, 3]
    assert rows["climbing"].tolist() == rows["descending"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", [None, "dead_reckoning", "count"])
def test_a_converging_pair_drives_the_level_and_a_distant_aircraft_does_not(name):
    row = api.rate(scenes.make_head_on_scene(), scenes.BOX, name and scenes.train_model(name)).iloc[
        1
    ]
    assert sorted(row["drivers"].split("; ")) == ["EAST1", "WEST1"]
    assert row["why"] == (
        "EAST1 and WEST1 converging: 45.0 NM and 0 ft apart, closest 0.0 NM and 0 ft in 3.0 min"
    )


def test_drivers_are_converging_aircraft_first_then_those_with_half_the_largest_effect():
    table, shares = snapshot_tables.from_counts([5]), np.array([1.0, 2, 3, 4, 5])
    effects, is_converging = np.array([0.6, 1.0, 0.4, 0.1, np.nan]), np.arange(5) == 3
    assert attribution.select_drivers(table, shares, effects, is_converging, 5).tolist() == [
        3,
        1,
        0,
    ]
    # A model that responds to no aircraft leaves the choice to the shares.
    actual = attribution.select_drivers(table, shares, 0 * effects, is_converging, 5)
    assert actual.tolist() == [3, 2, 1]


def test_batched_removal_equals_removing_each_aircraft_from_the_table():
    tracks = scenes.slice_minutes(scenes.make_busy_tracks(), 0, 30)
    table = minutes.Minutes.from_table(traffic.build_table(tracks, scenes.BOX))

    def score_minutes(copies):
        return trained.predict_probabilities(scenes.train_model(), copies)

    all_rows = np.arange(table.counts.sum())
    probabilities, leave_one_out = attribution.score_leave_one_out(
        score_minutes, table, np.ones(len(table), bool), all_rows >= 0
    )
    np.testing.assert_allclose(probabilities, score_minutes(table))
    for row in all_rows[::17]:
        expected = score_minutes(table.filter_rows(all_rows != row))[table.minute_of_row[row]]
        np.testing.assert_allclose(leave_one_out[row], expected)


def test_a_model_gives_its_calibrated_level_probabilities_and_range():
    rows = api.rate(scenes.make_busy_tracks(), scenes.BOX, scenes.train_model(), drivers=0)
    table = minutes.Minutes.from_table(traffic.build_table(scenes.make_busy_tracks(), scenes.BOX))
    has_data = table.constants["has_data"]
    load, prediction, _ = trained.predict_load(scenes.train_model(), table.take(has_data))
    rows = rows[has_data]
    np.testing.assert_allclose(rows["load"], load, atol=1e-6)
    assert rows["level"].tolist() == [min(1 + int(3 * value), 4) for value in load]
    probabilities = rows[["p1", "p2", "p3", "p4"]]
    np.testing.assert_allclose(probabilities, prediction.probabilities, atol=1e-4)
    levels = rows[["level", "level_low", "level_high"]].to_numpy(int).T
    np.testing.assert_array_equal(levels, prediction[1:])
    assert set(rows["source"]) == {"dead_reckoning trained on proxy labels of real traffic"}
    assert set(rows["unfamiliar"]) == {""}


@pytest.mark.parametrize("name", [None, "dead_reckoning"])
def test_a_minute_without_data_has_no_level(name):
    tracks = scenes.make_head_on_tracks(seconds=[*range(0, 181, 30), *range(330, 481, 30)])
    rows = api.rate(tracks, scenes.BOX, name and scenes.train_model(name))
    # The tracks are alive in minute 4. Minute 5 has no state, so minute 7 lacks its history.
    lacks_data = [True, True, False, False, False, True, False, True, False]
    assert rows["level"].isna().tolist() == rows["aircraft"].isna().tolist() == lacks_data
    assert (rows["source"] == "no data").tolist() == lacks_data


def test_traffic_unlike_the_training_traffic_is_flagged():
    slow = traffic.make_flight(altitude=21_000, speed=250)
    rows = api.rate(slow.assign(simulated=True), scenes.BOX, scenes.train_model())
    assert set(rows["unfamiliar"]) == {"altitude; speed"}


def test_a_model_trained_with_instructions_rejects_traffic_without_a_log():
    model = dataclasses.replace(
        scenes.train_model(), name="hgrl_paper", config=configs.GraphConfig()
    )
    for tracks in (
        scenes.make_head_on_scene(),
        traffic.build_table(scenes.make_head_on_scene(), scenes.BOX),
    ):
        with pytest.raises(errors.InputError, match="trained with controller instructions"):
            api.rate(tracks, scenes.BOX, model)


@pytest.mark.parametrize("name", [None, "dead_reckoning", "svm"])
def test_truncating_a_recording_changes_no_earlier_row(name):
    model = name and scenes.train_model(name)
    full = api.rate(scenes.slice_minutes(scenes.make_busy_tracks(), 0, 40), scenes.BOX, model)
    truncated = api.rate(
        scenes.slice_minutes(scenes.make_busy_tracks(), 0, 30.5), scenes.BOX, model
    )
    assert 15 < len(truncated) < len(full)
    pd.testing.assert_frame_equal(truncated, full[: len(truncated)])


def test_formula_names_are_escaped(tmp_path):
    tracks = scenes.make_head_on_scene(("=1+1", "=2+2"))
    run_rate(tmp_path, tracks, tmp_path / "out.csv", f"@S={scenes.BOX}")
    row = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert row["time"] == "2024-03-14T10:00:00Z"
    assert row["sector"] == "'@S"
    assert row["drivers"] == "'=1+1; =2+2"
    assert row["why"].startswith("'=1+1 and =2+2 converging")


def test_a_failure_preserves_the_earlier_output(tmp_path):
    output_path, model = tmp_path / "out.csv", tmp_path / "model.npz"
    output_path.write_text("earlier")
    with pytest.raises(errors.InputError, match="No track enters box"):
        run_rate(tmp_path, scenes.make_head_on_scene(), output_path, "box:10,10,11,11,FL200,FL660")
    trained.save(scenes.train_model(), model)
    model.write_bytes(model.read_bytes()[:-200])
    with pytest.raises(errors.InputError, match="cut short"):
        run_rate(tmp_path, scenes.make_head_on_scene(), output_path, model=str(model))
    assert output_path.read_text() == "earlier"
    assert sorted(os.listdir(tmp_path)) == ["model.npz", "out.csv", "tracks.csv"]


@pytest.mark.parametrize(
    ("module", "flags", "message"),
    [
        ("rate", "--tracks=in.csv --out=in.csv", "is an input"),
        ("rate", "--tracks=. --out=out.csv", "in the input directory"),
        ("rate", "--tracks=in.csv --out=out.html", "--report=FILE.html"),
        ("rate", "--tracks=in.csv --out=- --model=none.npz", "model.npz"),
        ("rate", "--tracks=none.csv --out=-", "does not exist"),
        ("rate", "--tracks=- --out=in.csv", "is not the output of a feed"),
        ("rate", "--tracks=- --report=day.html", "needs a complete recording"),
        ("label", "--tracks=in.csv --out=page.html --minutes=0", "minutes"),
    ],
)
def test_invalid_flags_print_one_line_before_jax_and_pandas_load(
    tmp_path, monkeypatch, module, flags, message
):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    (tmp_path / "in.csv").write_text("kept")
    code, _, stderr = scenes.run_command(
        f"experiments.{module}", tmp_path, "--sectors=swiss", *flags.split()
    )
    imports = [line for line in stderr.splitlines() if line.startswith("import time")]
    (error_line,) = (line for line in stderr.splitlines() if line not in imports)
    assert code == 1 and message in error_line
    assert not {"jax", "pandas"} & {line.split()[-1] for line in imports}
    assert (tmp_path / "in.csv").read_text() == "kept"


def test_overload_needs_five_consecutive_minutes_without_a_gap():
    level = [4, 4, 4, 4, None, None, 4, 4, 4, 4, 4, 3, 4]
    rows = pd.DataFrame(
        {
            "time_s": [*range(0, 720, 60), 90_000],
            "sector": "S",
            "level": pd.array(level, "Int64"),
            "aircraft": range(13),
            "overload": "load",
            "source": ["no data" if n is None else "model" for n in level],
        }
    )
    assert rating_report.find_sustained_overloads(rows[rows["level"].isin([4])]).to_dict(
        "records"
    ) == [{"sector": "S", "aircraft": 10, "causes": "load", "first_s": 360, "last_s": 600}]
    gaps = rating_report.find_gaps(rows)[["first_s", "last_s"]]
    assert gaps.to_numpy().tolist() == [[240, 300], [720, 89_940]]


def test_sampled_minutes_are_spaced_varied_and_repeatable():
    table = minutes.Minutes.from_table(traffic.build_table(scenes.make_busy_tracks(), scenes.BOX))
    counts = table.inside().counts
    small_sample, large_sample = (
        sampling.sample_minutes(table, 7),
        sampling.sample_minutes(table, 40),
    )
    assert np.diff(np.sort(table.time_s[small_sample])).min() >= 600
    assert counts[small_sample].min() <= np.quantile(counts, 0.25)
    assert counts[small_sample].max() >= np.quantile(counts, 0.9)
    assert (
        len(set(large_sample)) == 40
        and set(small_sample) < set(large_sample)
        and counts[large_sample].all()
    )
    with pytest.raises(errors.InputError, match="have an aircraft"):
        sampling.sample_minutes(table, len(table) + 1)
