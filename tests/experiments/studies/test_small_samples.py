import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.runner import settings
from experiments.studies import small_samples
from experiments.studies.small_samples import draws, findings, trials, variations
from hgrl_jax import errors, trained
from hgrl_jax.evaluation import splits
from tests.support import factor_samples, runs


def test_the_default_config_is_the_papers_protocol():
    config = settings.load("small_samples")
    settings.check_config(config)
    protocol = config.protocol
    assert (protocol.runs, protocol.test_size, config.proxy_levels) == (60, 1080, 3)
    assert list(protocol.sizes) == [18, *range(30, 570, 30)]
    simulation = settings.get_simulation(settings.load("small_samples:simulated,full"))
    assert (simulation.sectors, simulation.days * simulation.hours * 60) == (6, 960)
    counts = [len(points) for points in variations.STUDIES.values()]
    assert counts == [10, 36, 15, 6, 6, 4]


def test_draws_are_balanced_nested_and_disjoint_from_the_test_set():
    level = np.repeat([0, 1, 2, 3], [50, 300, 100, 100])
    run_draws = draws.draw_runs(level, [], run_count=3, test_size=200, train_size=90, seed=0)
    assert len({tuple(test) for test in run_draws.test}) == 3
    parts = (
        run_draws.test,
        run_draws.get_train_rows(18),
        run_draws.get_train_rows(90),
        run_draws.get_unused_rows(90),
    )
    for test, small_train, large_train, unused in zip(*parts, strict=True):
        assert np.bincount(level[large_train]).tolist() == [0, 30, 30, 30]
        assert set(small_train) < set(large_train)
        assert sorted([*test, *large_train, *unused]) == list(range(50, 550))


def test_small_pool_reserves_a_third_for_testing_and_filters_sizes():
    run_draws = draws.draw_runs(
        np.ones(99, int), [], run_count=2, test_size=1080, train_size=540, seed=0
    )
    assert run_draws.test.shape == (2, 33)
    assert run_draws.filter_sizes((90, 60, 18)) == [18, 60]
    with pytest.raises(errors.InputError, match="66 are left"):
        run_draws.filter_sizes((90,))


def test_blocked_draws_keep_training_ten_minutes_from_the_test():
    time_s, level = 60 * np.arange(600), 1 + np.arange(600) % 3
    folds = splits.make_folds("blocked", time_s, level > 0)
    run_draws = draws.draw_runs(level, folds, run_count=6, test_size=1080, train_size=90, seed=0)
    for test, train in zip(run_draws.test, run_draws.get_train_rows(90), strict=True):
        assert np.abs(test[:, None] - train).min() > 10


@pytest.mark.parametrize("run_count", [2, 20, 60, 1000])
def test_intervals_match_scipy_student_t(run_count):
    values = np.random.default_rng(0).normal(size=run_count)
    expected = stats.t.interval(0.95, run_count - 1, values.mean(), stats.sem(values))
    actual = findings.estimate_mean(np.append(values, np.nan))
    np.testing.assert_allclose(actual, [values.mean(), *expected], rtol=1e-4)


def test_a_verdict_follows_the_interval_of_the_paired_difference():
    base_accuracy, noise = np.linspace(0.4, 0.8, 20), np.resize([0.05, -0.05], 20)
    accuracy = {"gfss_svm": 0, "bpnn_pca": [[-0.01], [0.02]], "atcem": noise}
    curves = {n: {"Acc": base_accuracy + np.zeros((2, 1)) + a} for n, a in accuracy.items()}
    gain = {"tau": np.arange(10) / 1000, "k": np.arange(15) / 100}
    studies = {n: {"Acc": base_accuracy + g[:, None, None]} for n, g in gain.items()}
    measurements = findings.Measurements([90, 270], curves, 270, {}, [90], studies)
    by_name = {finding.difference: finding for finding in findings.evaluate_claims(measurements)}
    for text, mean, status in [
        ("gfss_svm - bpnn_pca, sizes under 270", 1, "holds"),
        ("gfss_svm - bpnn_pca, worst size (270)", -2, "fails"),
        ("gfss_svm - atcem, sizes from 270", 0, "undecided"),
        ("best (tau 0.5) - worst (tau 0.05)", 0.9, "holds"),
        ("best claimed (subset_size 9) - best other (subset_size 17)", -8, "fails"),
    ]:
        assert by_name[f"Acc, {text}"].mean == pytest.approx(mean, abs=1e-9)
        assert by_name[f"Acc, {text}"].verdict == status


def test_study_on_a_table_writes_outputs_and_resumes(tmp_path, monkeypatch):
    factors, level = factor_samples.make_related_factors(180)
    frame = pd.DataFrame(factors).add_prefix("f<b>").assign(level=level)
    frame.to_csv(tmp_path / "factors.csv", index=False)
    config = settings.load("small_samples:quick,curves,appendix")
    config.update(table=str(tmp_path / "factors.csv"), models="gfss_svm,rs_svm,count")
    config.protocol.update(sizes=(18, 60), test_size=90)

    def run_study():
        small_samples.run(config, runs.open_run_directory(tmp_path / "run", config))
        return json.loads((tmp_path / "run/metrics.json").read_text())

    metrics = run_study()
    assert (metrics["labels"], metrics["split"]) == ("ratings", "random")
    assert list(metrics["models"]) == ["gfss_svm", "rs_svm"]
    scores = metrics["models"]["gfss_svm"]
    assert scores["accuracy"] == pytest.approx(scores["curves"]["Acc"]["mean"][1])
    assert scores["accuracy"] > 0.9
    assert np.sum(scores["confusion"]) == 3 * 90
    assert {*scores["curves"], *scores["seconds"]} == {
        *("Acc", "AccL", "AccN", "AccH", "AccBC", "PPT", "PMTT")
    }
    predictions = pd.read_csv(tmp_path / "run/predictions.csv")
    assert predictions["true_level"].tolist() == level[predictions["data_row"] - 1].tolist()
    report = (tmp_path / "run/report.html").read_text()
    assert report.count("<img") == 4
    assert "f<b>" not in report
    monkeypatch.delattr(trials.TrialRunner, "_fit_runs")
    monkeypatch.setattr(small_samples.study.page, "render_page", lambda *_: "")
    assert run_study() == metrics
    frame[::-1].to_csv(tmp_path / "factors.csv", index=False)
    with pytest.raises(FileExistsError, match="other data"):
        run_study()


def test_study_on_tracks_scores_a_baseline_and_saves_a_model(tmp_path):
    config = settings.load("small_samples:quick,simulated,curves")
    config.simulation.update(sectors=1, hours=3)
    config.protocol.update(sizes=(60,), test_size=90)
    config.models = "count,rs_svm"
    small_samples.run(config, runs.open_run_directory(tmp_path, config))
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["labels"], metrics["traffic"]) == ("proxy", "simulated")
    assert min(scores["accuracy"] for scores in metrics["models"].values()) > 0.4
    assert trained.load(tmp_path / "model.npz").name == "count"
