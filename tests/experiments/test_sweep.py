import dataclasses
import socket
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest

from experiments.runner import cross_validation, data_loading, grid, run_directory, settings, sweeps
from hgrl_jax import errors
from tests.support import compilations, runs

pytestmark = pytest.mark.usefixtures("cache_datasets")


def run_sweep(path, config, axes, job=(0, 1)):
    points = grid.expand_points(config, axes)
    directory = run_directory.RunDirectory(
        path, settings.get_effective_config(config) | {"grid": axes}
    )
    sweeps.run(grid.shard_points(points, *job), directory)
    sweeps.write_report(points, directory)
    return pd.read_csv(path / "trials.csv")


def test_sixteen_trials_compile_once_and_equal_separate_runs(tmp_path):
    # No other test compiles this width.
    overrides = {"models": "hgrl_paper", "hgrl_paper.width": 6}
    config = runs.make_config(**overrides)
    axes = {
        "seed": [0, 1, 2, 3],
        "hgrl_paper.learning_rate": [0.01, 0.03],
        "hgrl_paper.weight_decay": [0.0, 0.1],
    }
    with compilations.record_compilations() as names:
        table = run_sweep(tmp_path, config, axes)
    assert sum("epoch" in name for name in names) == 1, names
    assert table["rank"].tolist() == np.repeat([1, 2, 3, 4], 4).tolist()
    by_setting = table.groupby(list(axes)[1:])["validation_mae"]
    np.testing.assert_allclose(table["mean_validation_mae"], by_setting.transform("mean"))
    np.testing.assert_allclose(table["std_validation_mae"], by_setting.transform("std"))
    assert table["mean_validation_mae"].is_monotonic_increasing
    assert table["validation_log_loss"].nunique() == 16
    data = data_loading.load_dataset(config)
    folds = cross_validation.make_folds(data, "blocked", 0, fixed_test=True)
    # One trial of each setting and of each seed.
    for index, row in table[::5].iterrows():
        trial_config = runs.make_config(**overrides, **{key: row[key] for key in axes})
        model_config = settings.get_model_config(trial_config, "hgrl_paper")
        standalone = cross_validation.evaluate_trial(
            cross_validation.ModelSpec("hgrl_paper", model_config, trial_config.seed),
            data,
            folds,
            runs.open_run_directory(tmp_path / str(index), trial_config),
        )
        expected = standalone.validation["log_loss"]
        assert row["validation_log_loss"] == pytest.approx(expected, rel=1e-4)


def test_a_lucky_seed_does_not_win(tmp_path, monkeypatch):
    # The validation MAE of each width and seed; None fails.
    maes = {4: [0.1, 0.9], 8: [0.4, 0.4], 16: [0.2, None]}

    def make_result(trial, *_):
        if (mae := maes[trial.config.width][trial.seed]) is None:
            raise errors.InputError("diverged")
        validation = {"mae": mae, "log_loss": 1.0}
        return mock.Mock(validation=validation, errors=np.zeros(1), truth=np.ones(1, int))

    monkeypatch.setattr(cross_validation, "train_folds", mock.Mock())
    monkeypatch.setattr(cross_validation, "evaluate_trial", make_result)
    axes = {"gcn.width": list(maes), "seed": [0, 1]}
    table = run_sweep(tmp_path, runs.make_config(models="gcn"), axes).dropna(subset="rank")
    assert table["gcn.width"].tolist() == [8, 8, 4, 4, 16]


@pytest.mark.parametrize("split", ["blocked", "random"])
def test_ranking_does_not_depend_on_the_test_labels(split, tmp_path, monkeypatch):
    config, axes = runs.make_config(models="count,dead_reckoning", split=split), {"seed": [0, 1]}
    expected, data = run_sweep(tmp_path / "a", config, axes), data_loading.load_dataset(config)
    value = data.value.copy()
    value[cross_validation.make_folds(data, split, 0)[0].test] = 1000
    monkeypatch.setattr(
        data_loading, "load_dataset", lambda _: dataclasses.replace(data, value=value)
    )
    actual = run_sweep(tmp_path / "b", config, axes)
    pd.testing.assert_frame_equal(actual.filter(like="valid"), expected.filter(like="valid"))
    assert (actual["commonest_share"] == 1).all()
    assert (actual["test_mae"] != expected["test_mae"]).all()


def test_failed_trial_is_recorded_and_jobs_share_the_table(tmp_path, capsys):
    config, axes = runs.make_config(models="count"), {"proxy_levels": [2, 3, 4, 5]}
    partial = run_sweep(tmp_path, config, axes, job=(0, 2)).set_index("proxy_levels")
    assert "proxy_levels is 2" in partial["error"][2]
    assert partial["error"][[4, 5]].tolist() == ["not run yet"] * 2
    complete = run_sweep(tmp_path, config, axes, job=(1, 2))
    assert complete["error"].isna().tolist() == [True, True, True, False]
    capsys.readouterr()
    pd.testing.assert_frame_equal(run_sweep(tmp_path, config, axes), complete)
    assert "fold" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "error",
    [
        errors.InputError("invalid value"),
        FileNotFoundError("absent.csv"),
        MemoryError("Unable to allocate"),
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_input_and_memory_errors_are_recorded_as_failed_trials(error, tmp_path, monkeypatch):
    monkeypatch.setattr(data_loading, "load_dataset", mock.Mock(side_effect=error))
    with pytest.raises(errors.InputError, match="No trial succeeded"):
        run_sweep(tmp_path, runs.make_config(models="count"), {"seed": [0]})
    assert pd.read_csv(tmp_path / "trials.csv")["error"].tolist() == [str(error)]


@pytest.mark.parametrize(
    ("load", "error_type", "message"),
    [
        (lambda _: np.zeros(2) + np.zeros(3), ValueError, "broadcast"),
        (mock.Mock(side_effect=jax.errors.JaxRuntimeError("bug")), RuntimeError, "bug"),
    ],
    ids=["numpy", "jax"],
)
def test_other_errors_propagate(load, error_type, message, tmp_path, monkeypatch):
    monkeypatch.setattr(data_loading, "load_dataset", load)
    with pytest.raises(error_type, match=message):
        run_sweep(tmp_path, runs.make_config(models="count"), {"seed": [0]})
    assert not list(tmp_path.iterdir())


def test_each_model_expands_only_its_applicable_axes():
    axes = grid.parse_axes(["config.gcn.width=8, 16", "seed=0,1,0"], lambda _, text: int(text))
    points = grid.expand_points(runs.make_config(models="gcn,count"), axes)
    assert [
        [(p.model, *p.values.values()) for p in batch] for batch in grid.shard_points(points, 0, 1)
    ] == [
        [("count", 0), ("count", 1)],
        [("gcn", 16, 0), ("gcn", 16, 1)],
        [("gcn", 8, 0), ("gcn", 8, 1)],
    ]


def test_two_processes_match_one_device(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = [f"--config.{key}={value}" for key, value in runs.TINY.items()]
    flags += ["--config=simulated:quick", "--config.models=hgrl_paper", "--grid=seed=0"]
    processes = [
        runs.start_command(
            "experiments.sweep",
            *flags,
            f"--workdir={tmp_path}/hosts",
            JAX_COORDINATOR_ADDRESS=address,
            JAX_NUM_PROCESSES="2",
            JAX_PROCESS_ID=str(index),
            JAX_PLATFORMS="cpu",
            JAX_NUM_CPU_DEVICES="1",
            JAX_DISABLE_MOST_OPTIMIZATIONS="1",
            XDG_CACHE_HOME=str(tmp_path),
        )
        for index in range(2)
    ]
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jax, "devices", lambda: jax.local_devices(backend="cpu")[:1])
            expected = run_sweep(
                tmp_path / "one", runs.make_config(models="hgrl_paper"), {"seed": [0]}
            )
        for process in processes:
            stderr = process.communicate(timeout=240)[1]
            assert process.returncode == 0, stderr
    finally:
        for process in processes:
            process.kill()
    actual = pd.read_csv(tmp_path / "hosts/trials.csv")
    np.testing.assert_allclose(actual["validation_log_loss"], expected["validation_log_loss"], 1e-4)
