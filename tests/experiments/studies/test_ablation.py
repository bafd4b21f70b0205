import json
import types

import numpy as np
import pytest

from experiments.runner import cross_validation, data_loading
from experiments.studies import ablation, few_ratings
from hgrl_jax import configs, errors
from hgrl_jax.evaluation import splits
from tests.support import runs, snapshot_tables

pytestmark = pytest.mark.usefixtures("cache_datasets")
EMPTY = configs.EmptyConfig()


def test_scores_are_means_over_the_seeds(tmp_path, monkeypatch):
    config = runs.make_config(seed=5, seeds=3, divide_hour=11)
    data = data_loading.load_dataset(config)
    # The absolute error of each model and seed, before 11:00 and from 11:00.
    seed_errors = {
        "dead_reckoning": {5: (0, 0), 6: (1, 0), 7: (2, 0)},
        "count": {5: (0, 1), 6: (3, 0), 7: (3, 2)},
    }

    def make_result(trial, data, folds, _):
        assert folds == [trial.seed]
        return types.SimpleNamespace(
            index=np.flatnonzero(data.labeled),
            truth=np.repeat([1, 2], [120, 180]),
            errors=np.repeat(seed_errors[trial.name][trial.seed], [120, 180]),
        )

    monkeypatch.setattr(cross_validation, "evaluate_trial", make_result)
    monkeypatch.setattr(cross_validation, "train_folds", lambda *_: None)
    variants = {"hgrl": ("dead_reckoning", EMPTY), "other": ("count", EMPTY)}
    ablation.compare_variants(
        variants, data, lambda seed: [seed], config, runs.open_run_directory(tmp_path, config)
    )
    scores = json.loads((tmp_path / "metrics.json").read_text())["models"]["other"]
    assert scores["mae_by_seed"] == pytest.approx([0.6, 1.2, 2.4])
    assert (scores["mae_early"], scores["mae_late"]) == pytest.approx((2, 1))
    assert scores["mae"] == pytest.approx(1.4)
    assert scores["accuracy"] == pytest.approx((0.4 + 0.6 + 0) / 3)
    assert scores["mae_difference"]["mean"] == pytest.approx(1.4 - 0.4)


def test_scores_are_split_at_divide_hour(tmp_path):
    config = runs.make_config(seeds=1, divide_hour=11)
    data = data_loading.load_dataset(config)
    folds = splits.make_folds("blocked", data.minutes.time_s, data.labeled)
    variants = {"hgrl": ("dead_reckoning", EMPTY), "other": ("count", EMPTY)}
    ablation.compare_variants(
        variants, data, lambda _: folds, config, runs.open_run_directory(tmp_path, config)
    )
    reference, other = json.loads((tmp_path / "metrics.json").read_text())["models"].values()
    # The five hours start at 09:00, so two of them are early.
    assert other["mae"] == pytest.approx(0.4 * other["mae_early"] + 0.6 * other["mae_late"])
    assert other["mae_difference"]["mean"] == pytest.approx(other["mae"] - reference["mae"])
    assert other["mae"] > reference["mae"] > 0


def test_unknown_setting_in_changes_is_rejected(tmp_path):
    config = runs.make_config(changes="waves=0,wavs=0")
    with pytest.raises(errors.InputError, match="changes has 'wavs=0'"):
        ablation.run(config, runs.open_run_directory(tmp_path, config))


def test_the_synthetic_rater_counts_climbs_closing_pairs_and_handovers():
    level = {"minute": 0, "exit_s": 600}
    table = snapshot_tables.from_rows(
        level | {"flight": "a", "vx_kt": 400},
        level | {"flight": "b", "x_nm": 15, "vertical_rate_fpm": -900},
        level | {"flight": "c", "x_nm": 90, "entered": True},
    )
    assert table.map_minutes(few_ratings.compute_workload).tolist() == [3 + 6 + 2]


def test_subsampled_fold_keeps_its_test_set_and_unlabels_other_rows():
    fold = splits.Fold(np.arange(100), np.arange(110, 120), np.arange(130, 140), [150])
    subsampled = few_ratings.sample_fold_ratings(fold, 60, seed=0)
    assert (len(subsampled.train), len(subsampled.validation)) == (60, 0)
    assert sorted([*subsampled.train, *subsampled.unlabelled]) == [*range(100), 150]
    assert subsampled.test is fold.test
