"""Trains the trials of a sweep, and writes their ranked table and plot."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from data_tools import files
from experiments.datasets import dataset
from experiments.reports import page
from experiments.runner import (
    cross_validation,
    data_loading,
    grid,
    outputs,
    run_directory,
    settings,
)
from hgrl_jax import errors, models
from hgrl_jax.evaluation import metrics

# Recorded as a failed trial. Any other exception is a bug and propagates.
_TRIAL_ERRORS = (errors.InputError, FileNotFoundError, MemoryError)
_RANKING_COLUMNS = ["validation_mae", "validation_log_loss"]
_TASK_KEYS = ("data", "simulation", "split", "proxy_levels", "recordings")
_MAX_PLOTTED_SETTINGS = 40


def _get_cache_key(point: grid.Point) -> str:
    parts = point.model, models.get_source_digest(point.model), point.values
    return f"trial-{run_directory.compute_digest(*parts)}"


def _build_trial(point: grid.Point) -> cross_validation.ModelSpec:
    config = point.build_config()
    settings.check_config(config)
    model_config = settings.get_model_config(config, point.model)
    return cross_validation.ModelSpec(point.model, model_config, config.seed)


@contextlib.contextmanager
def _convert_memory_errors() -> Iterator[None]:
    """Raises `MemoryError` if a device runs out of memory, for which JAX has no type."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
            raise MemoryError(str(error)) from error
        raise


def run(batches: Sequence[Sequence[grid.Point]], directory: run_directory.RunDirectory) -> None:
    """Caches in `directory` the scores or the error message of each trial in `batches`."""
    dataset_cache: dict[str, dataset.Dataset] = {}

    def load_folds(point: grid.Point) -> tuple[dataset.Dataset, list]:
        config = point.build_config()
        name = data_loading.compute_dataset_name(config)
        if name not in dataset_cache:
            dataset_cache.clear()
            dataset_cache[name] = data_loading.load_dataset(config)
        data = dataset_cache[name]
        # Neither the trial's seed nor its model may move the test minutes into validation.
        shared = point.base.seed, settings.get_model_names(point.base)
        return data, cross_validation.make_folds(data, config.split, *shared, fixed_test=True)

    def score_point(point: grid.Point) -> dict[str, Any]:
        trial = _build_trial(point)
        data, folds = load_folds(point)
        result = cross_validation.evaluate_trial(trial, data, folds, directory)
        return {f"validation_{name}": value for name, value in result.validation.items()} | {
            "test_mae": result.errors.mean(),
            "test_accuracy": np.mean(result.errors == 0),
            "commonest_share": metrics.compute_commonest_share(result.truth),
            "labels": data.labels,
            "traffic": data.traffic,
            "split": point.build_config().split,
            "quick": directory.is_quick,
        }

    for number, batch in enumerate(batches, 1):
        cross_validation.log_progress(f"Batch {number} of {len(batches)}: {len(batch)} trials")
        trials = []
        for point in batch:
            with contextlib.suppress(errors.InputError):
                trials.append(_build_trial(point))
        # If the batch fails, each trial is retried separately below and records its own error.
        with contextlib.suppress(*_TRIAL_ERRORS), _convert_memory_errors():
            if trials:
                data, folds = load_folds(batch[0])
                cross_validation.train_folds([(t, folds) for t in trials], data, directory)
        for point in batch:
            try:
                with _convert_memory_errors():
                    row = score_point(point)
            except _TRIAL_ERRORS as error:
                row = {"error": " ".join(str(error).split()) or repr(error)}
                label = _format_label(point.model, point.values)
                cross_validation.log_progress(f"{label}: {row['error']}")
                # A missing input file must not overwrite the scores of a completed trial.
                if _RANKING_COLUMNS[0] in (directory.load_result(_get_cache_key(point)) or {}):
                    continue
            directory.save_result(_get_cache_key(point), row)


def _format_label(model: str, values: dict[str, Any]) -> str:
    parts = (f"{key.removeprefix(f'{model}.')}={v}" for key, v in values.items())
    return " ".join([model, *parts])


def _format_setting(point: grid.Point) -> str:
    return _format_label(point.model, {k: v for k, v in point.values.items() if k != "seed"})


def _build_ranking(
    points: Sequence[grid.Point], directory: run_directory.RunDirectory
) -> pd.DataFrame:
    """Returns a row for each trial, best setting first, indexed by position in `points`.

    The seeds of a setting share its rank. One with a missing seed follows the complete ones.
    """
    rows = (
        directory.load_result(_get_cache_key(p)) or {"error": np.array("not run yet")}
        for p in points
    )
    scores = pd.DataFrame({name: v.item() for name, v in row.items()} for row in rows)
    values = pd.DataFrame([{"model": p.model} | p.values for p in points], dtype=object)
    names = dict.fromkeys([*_RANKING_COLUMNS, *scores.columns.drop("error", errors="ignore")])
    scores = scores.reindex(columns=[*names, "error"])
    setting = pd.Series(map(_format_setting, points))
    mae, log_loss = (scores[name].groupby(setting) for name in _RANKING_COLUMNS)
    values["mean_validation_mae"] = mae.transform("mean")
    values["std_validation_mae"] = mae.transform("std")
    order = [
        mae.transform("count") < mae.transform("size"),
        values["mean_validation_mae"].fillna(np.inf),
        log_loss.transform("mean").fillna(np.inf),
        setting,
    ]
    rank = (scores.groupby(order).ngroup() + 1).astype("Int64")
    values.insert(0, "rank", rank.where(scores["error"].isna()))
    table = values.join(scores.drop(columns=values.columns, errors="ignore"))
    return table.sort_values("rank", kind="stable")


def _summarize_settings(points: Sequence[grid.Point], table: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each ranked setting in `table`, with means over its seeds."""
    return pd.DataFrame(
        {
            "rank": rank,
            "setting": _format_setting(points[trials.index[0]]),
            "seeds": len(trials),
            "validation MAE": f"{trials['validation_mae'].mean():.4f}",
            "sd": f"{trials['validation_mae'].std():.4f}" if len(trials) > 1 else "",
            "test MAE": f"{trials['test_mae'].mean():.4f}",
            "test accuracy": f"{trials['test_accuracy'].mean():.1%}",
            "commonest": f"{trials['commonest_share'].mean():.1%}",
        }
        for rank, trials in table.groupby("rank")
    )


@mpl.rc_context(page.STYLE)
def _plot_ranking(points: Sequence[grid.Point], table: pd.DataFrame) -> Figure:
    """Plots the validation MAE of the best settings, with a marker for each seed."""
    labels = pd.Series(map(_format_setting, points))
    mae = table[_RANKING_COLUMNS[0]].sort_index().set_axis(labels).dropna()
    means = mae.groupby(level=0).mean().sort_values()[:_MAX_PLOTTED_SETTINGS]
    figure = Figure(figsize=(9, 1 + 0.28 * len(means)))
    ax = figure.add_subplot()
    for position, label in enumerate(means.index):
        seed_mae = mae.loc[[label]]
        ax.scatter(seed_mae, [position] * len(seed_mae), 16, "#1f4e8c", alpha=0.6)
    ax.scatter(means, range(len(means)), 120, "#d62728", marker="|")
    ax.set_yticks(range(len(means)), means.index)
    ax.set_ylim(len(means) - 0.4, -0.6)
    ax.set_xlabel("validation MAE in levels: each seed, and their mean")
    ax.grid(axis="y", color="#eef0f3")
    return figure


def _describe_ranking(points: Sequence[grid.Point]) -> str:
    note = (
        "Settings are ranked by their mean validation MAE over seeds. The test minutes are "
        "excluded from every fold's training and validation."
    )
    varied_keys = {key for point in points for key in point.values}
    if keys := sorted(key for key in varied_keys if key.partition(".")[0] in _TASK_KEYS):
        note += f" Errors are not comparable across {', '.join(keys)}, which set the task."
    return note


def write_report(points: Sequence[grid.Point], directory: run_directory.RunDirectory) -> None:
    """Writes and prints the ranking of `points`, from the results of all jobs in `directory`."""
    written_table = pd.DataFrame()
    # Another job of the array may finish concurrently, so repeat until the table is stable.
    while not (table := _build_ranking(points, directory)).equals(written_table):
        written_table = table
        files.write_csv(table, directory.get_output_path("trials.csv"))
        notes = [outputs.QUICK_NOTE] * directory.is_quick + [_describe_ranking(points)]
        ranking = _summarize_settings(points, table)
        parts: list[page.Part] = [*notes, ranking, _plot_ranking(points, table)]
        parts += [page.Heading("Trials"), table.round(4)]
        directory.write_text("report.html", page.render_page("Sweep", parts))
    if table["error"].notna().all() and (table["error"] != "not run yet").any():
        raise errors.InputError(f"No trial succeeded; see {directory.path / 'trials.csv'}.")
    print(*notes, ranking.head(20).to_string(index=False), sep="\n")
    if missing_count := table["error"].notna().sum():
        print(f"{missing_count} of {len(table)} trials failed or have not run; see trials.csv.")
    print(f"The results are in {directory.path}; open {directory.path / 'report.html'}.")
