import dataclasses
import hashlib
import json
import pathlib
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline, simulate
from data_tools.simulator import settings as simulator
from experiments.runner import cross_validation, data_loading, settings
from experiments.studies import comparison
from hgrl_jax import trained
from tests.support import runs

pytestmark = pytest.mark.usefixtures("cache_datasets")


@pytest.fixture(scope="module")
def completed_run(cache_datasets, tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    comparison.run(runs.make_config(), runs.open_run_directory(path, runs.make_config()))
    return path


def test_outputs_are_consistent_and_name_labels_and_traffic(completed_run):
    scores = json.loads((completed_run / "metrics.json").read_text())
    metadata = scores["labels"], scores["traffic"], scores["split"], scores["samples"]
    assert metadata == ("proxy", "simulated", "blocked", 300)
    rows = pd.read_csv(completed_run / "predictions.csv")
    for name, model_rows in rows.groupby("model"):
        assert model_rows["time"].is_unique and len(model_rows) == 300
        error = (model_rows["level"] - model_rows["true_level"]).abs()
        assert scores["models"][name]["mae"] == pytest.approx(error.mean())
    assert scores["models"]["count"]["accuracy"] > 0.4
    expected_share = model_rows["true_level"].value_counts(normalize=True).max()
    assert scores["models"]["count"]["commonest_share"] == pytest.approx(expected_share)
    model = trained.load(completed_run / "model.npz")
    assert model.source == "hgrl_paper trained on proxy labels of simulated traffic in a quick run"
    np.testing.assert_allclose(model.cuts, model_rows["value"].quantile([0.25, 0.5, 0.75]))
    report = (completed_run / "report.html").read_text()
    assert report.count("data:image/png") == 4
    # A base64 payload can contain "http" by chance.
    markup, image_count = re.subn(r'data:image/png;base64,[^"]+', "", report)
    assert image_count == 4 and "What was read" in markup
    assert "http" not in markup
    best, second = sorted((score["mae"], name) for name, score in scores["models"].items())
    assert f"{best[1]} has the lowest MAE, {second[0] - best[0]:.3f} levels below" in markup
    assert "from 5 blocks" in markup
    assert "are the quartiles of dynamic density" in markup


def test_each_fold_and_the_refit_write_tensorboard_events(completed_run):
    paths = completed_run.glob("tensorboard/hgrl_paper,seed=0,*width=8*/*/events.out.tfevents.*")
    names = sorted(path.parent.name.partition("-")[0] for path in paths)
    assert names == [*(f"fold_{number}" for number in range(1, 6)), "refit"]


def test_resumed_run_trains_only_missing_folds_with_equal_results(completed_run, tmp_path, capsys):
    shutil.copytree(completed_run / "cells", tmp_path / "cells")
    shutil.copy(completed_run / "config.json", tmp_path)
    oldest_first = sorted(
        completed_run.glob("cells/hgrl_paper-*"), key=lambda p: p.stat().st_mtime_ns
    )
    for cache_path in oldest_first[3:]:
        (tmp_path / "cells" / cache_path.name).unlink()
    comparison.run(runs.make_config(), runs.open_run_directory(tmp_path, runs.make_config()))
    progress = capsys.readouterr().err
    assert [f"fold {n} " in progress for n in range(1, 6)] == [0, 0, 0, 1, 1]
    for name in ("metrics.json", "predictions.csv"):
        assert (tmp_path / name).read_text() == (completed_run / name).read_text()


def test_workdir_of_another_config_is_rejected(completed_run):
    with pytest.raises(FileExistsError, match="different run"):
        runs.open_run_directory(completed_run, runs.make_config(seed=1))
    runs.open_run_directory(
        completed_run, runs.make_config(models="hgrl_paper,count,dead_reckoning")
    )


def test_workdir_with_changed_input_is_rejected(completed_run):
    data = data_loading.load_dataset(runs.make_config())
    data = dataclasses.replace(data, value=data.value + 1)
    folds = cross_validation.make_folds(data, "blocked", 0)
    trial = cross_validation.ModelSpec("count", None, 0)
    with pytest.raises(FileExistsError, match="input files have changed"):
        cross_validation.evaluate_trial(
            trial, data, folds, runs.open_run_directory(completed_run, runs.make_config())
        )


def test_ratings_keep_their_scale_and_blanks_are_unlabelled(tmp_path):
    sector = data_loading.load_dataset(runs.make_config()).minutes.sector[0]
    times = pd.date_range("2020-01-06T09:00Z", periods=50, freq="6min")
    level = ["1", "2", "3", "4", ""] * 10
    ratings = pd.DataFrame({"time": times, "sector": sector, "level": level})
    ratings.to_csv(tmp_path / "ratings.csv", index=False)
    config = runs.make_config(models="count", **{"data.ratings": f"{tmp_path}/ratings.csv"})
    comparison.run(config, runs.open_run_directory(tmp_path / "run", config))
    rows = pd.read_csv(tmp_path / "run/predictions.csv").sort_values("time")
    assert rows["true_level"].tolist() == [1, 2, 3, 4] * 10
    assert set(rows["labels"]) == {"ratings"} and set(rows["level"]) <= {1, 2, 3, 4}


def test_the_raters_agreement_is_beside_the_scores(tmp_path, capsys):
    sector = data_loading.load_dataset(runs.make_config()).minutes.sector[0]
    times = pd.date_range("2020-01-06T09:00Z", periods=40, freq="6min")
    for rater, levels in {"ann": [1, 2, 3, 4], "bob": [1, 2, 3, 2]}.items():
        ratings = pd.DataFrame({"time": times, "sector": sector, "level": levels * 10})
        ratings.to_csv(tmp_path / f"{rater}.csv", index=False)
    config = runs.make_config(models="count", **{"data.ratings": f"{tmp_path}/*.csv"})
    comparison.run(config, runs.open_run_directory(tmp_path / "run", config))
    raters = json.loads((tmp_path / "run/metrics.json").read_text())["raters"]
    assert (raters["accuracy"], raters["mae"]) == (0.75, 0.5)
    assert "agree on 75.0% of 40 shared sector-minutes (MAE 0.500" in capsys.readouterr().out


def test_a_saved_model_that_is_not_the_winner_is_named():
    scores = {"hgrl": {"mae": 0.4}, "count": {"mae": 0.3}, "gcn": {"mae": 0.3}}
    (note,) = comparison._describe_saved_model(scores, "hgrl")
    assert "holds hgrl" in note and "To save count" in note
    assert not list(comparison._describe_saved_model(scores, "gcn"))


@pytest.mark.parametrize(
    ("module", "flags", "message"),
    [
        ("run", "--confg=swiss", "Did you mean: config"),
        ("run", "--config=swis", "No config 'swis'"),
        ("run", "--config=swiss:quik", "Unknown variant 'quik'"),
        ("run", "--config.sed=1", "Did you mean: config.seed"),
        ("run", "--config.models=hgrll", "Unknown model 'hgrll'"),
        ("run", "--config.hgrl.width=0", "hgrl.width is 0"),
        ("run", "--config.data.tracks=absent.csv", "absent.csv"),
        ("run", "--config.models=absent.Network", "No module 'absent'"),
        ("sweep", "--grid=sed=1,2", "no key 'sed'"),
        ("sweep", "--grid=seed=1,x", "seed=x"),
        ("sweep", "--grid=gcn.width=8,16", "--config.models=gcn"),
    ],
)
def test_invalid_input_prints_a_one_line_error(module, flags, message, tmp_path, capsys):
    workdir = f"--workdir={tmp_path}/run"
    runs.run_entry_point(f"experiments.{module}", flags, workdir, expected_status=1)
    stderr = capsys.readouterr().err
    assert stderr.count("\n") == 1, stderr
    assert message in stderr
    assert not list(tmp_path.iterdir())


def test_always_empty_sector_has_no_labels(tmp_path):
    simulated = simulate.write(simulator.Simulation(hours=1), tmp_path)
    sector = json.loads(pathlib.Path(simulated.sectors).read_text())["features"][0]
    properties = {"name": "high", "floor_ft": 60_000, "ceiling_ft": 66_000}
    features = [sector, sector | {"properties": properties}]
    path = tmp_path / "two.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    files = {"data.tracks": simulated.tracks, "data.sectors": str(path)}
    data = data_loading.load_dataset(runs.make_config(**files, **{"simulation.kind": ""}))
    assert "high" in data.minutes.sector
    assert set(data.minutes.sector[data.labeled]) == {sector["properties"]["name"]}


@pytest.fixture(scope="module")
def snapshot_table(tmp_path_factory):
    """Twelve simulated hours of one sector."""
    simulation = simulator.Simulation(kind="enroute", hours=12)
    return pipeline.snapshot_table(simulate.write(simulation, tmp_path_factory.mktemp("day")))[0]


def run_on_files(directory, **overrides):
    """Runs `count` with the sample sectors of `swiss` left set; returns metrics and predictions."""
    config = settings.load("swiss")
    config.update_from_flattened_dict({"models": "count"} | overrides)
    comparison.run(config, runs.open_run_directory(directory / "run", config))
    predictions = pd.read_csv(directory / "run/predictions.csv", parse_dates=["time"])
    return json.loads((directory / "run/metrics.json").read_text()), predictions


def test_unobserved_minutes_are_not_samples_and_coverage_is_reported(snapshot_table, tmp_path):
    is_outage = snapshot_table["time"].dt.hour == 12
    snapshot_table.assign(has_data=~is_outage).to_parquet(tmp_path / "table.parquet")
    metrics, rows = run_on_files(tmp_path, **{"data.tracks": f"{tmp_path}/table.parquet"})
    # The labels of 11:58 and 11:59 lie in the outage.
    assert not rows["time"].dt.strftime("%H:%M").between("11:58", "12:59").any()
    (sector,) = metrics["sectors"].values()
    minute_count = snapshot_table["time"].nunique()
    assert sector["observed"] == pytest.approx(1 - 60 / minute_count)
    assert sector["samples"] == len(rows) == minute_count - 64
    assert f"{sector['observed']:.1%}" in (tmp_path / "run/report.html").read_text()
    digest = hashlib.sha256((tmp_path / "table.parquet").read_bytes()).hexdigest()
    record = json.loads((tmp_path / "run/provenance.json").read_text())
    assert record["inputs"] == {f"{tmp_path}/table.parquet": digest}


def test_sector_that_is_mostly_empty_runs(snapshot_table, tmp_path):
    is_inside = snapshot_table["inside"] & (snapshot_table["time"].dt.minute < 15)
    snapshot_table.assign(inside=is_inside).to_parquet(tmp_path / "table.parquet")
    metrics, rows = run_on_files(tmp_path, **{"data.tracks": f"{tmp_path}/table.parquet"})
    assert set(rows["true_level"]) == {1, 2, 3, 4}
    assert set(rows.query("value == 0")["true_level"]) == {1}
    assert metrics["models"]["count"]["commonest_share"] > 0.7


def test_held_out_sector_with_one_level_is_noted(snapshot_table, tmp_path, capsys):
    is_inside = snapshot_table["inside"] & (snapshot_table["time"].dt.minute < 3)
    quiet = snapshot_table.assign(sector="quiet", inside=is_inside)
    table = pd.concat([snapshot_table, quiet]).sort_values(["time", "sector"], kind="stable")
    table.to_parquet(tmp_path / "table.parquet")
    rows = run_on_files(tmp_path, split="sector", **{"data.tracks": f"{tmp_path}/table.parquet"})[1]
    assert rows.groupby("sector")["fold"].unique().map(list).tolist() == [[1], [2]]
    assert "In 1 of 2 folds, over 90%" in capsys.readouterr().out


def test_each_interval_rating_is_tested_in_one_fold(snapshot_table, tmp_path):
    snapshot_table.to_parquet(tmp_path / "table.parquet")
    starts = pd.date_range("2020-01-06T09:30Z", periods=6, freq="110min")
    ratings = {"start": starts, "end": starts + starts.freq, "level": [1, 2, 3, 3, 1, 2]}
    pd.DataFrame(ratings).to_csv(tmp_path / "ratings.csv", index=False)
    files = {"data.tracks": f"{tmp_path}/table.parquet", "data.ratings": f"{tmp_path}/ratings.csv"}
    metrics, rows = run_on_files(tmp_path, **files)
    assert rows["fold"].tolist() == np.repeat([1, 2, 3, 4, 5, 1], 110).tolist()
    assert metrics["models"]["count"]["blocks"] == 6


def test_recordings_with_equal_sector_names_are_held_out_in_turn(snapshot_table, tmp_path):
    paths = [f"{tmp_path}/{name}.parquet" for name in "ab"]
    snapshot_table.to_parquet(paths[0])
    snapshot_table[snapshot_table["time"].dt.hour.between(9, 14)].to_parquet(paths[1])
    metrics, rows = run_on_files(tmp_path, recordings=",".join(paths), split="recording")
    recording = rows["sector"].map({n: s["recording"] for n, s in metrics["sectors"].items()})
    assert set(zip(rows["fold"], recording, strict=True)) == {(1, paths[0]), (2, paths[1])}
    assert np.sum(recording == paths[1]) == 6 * 60 - 2
