"""The HGRL paper's Fig. 10: varies one setting of a model at a time."""

import dataclasses
from typing import Any

import pandas as pd

from experiments.runner import (
    cross_validation,
    data_loading,
    outputs,
    run_directory,
    score_tables,
    settings,
)
from experiments.studies import hgrl_study_figures
from hgrl_jax import errors, models


def _build_trials(config: settings.Config) -> dict[tuple[str, Any], cross_validation.ModelSpec]:
    name, *other_names = settings.get_model_names(config)
    base_config = settings.get_model_config(config, name)
    if other_names or name not in models.GRAPH_MODELS:
        raise errors.InputError(f"models={config.models!r} must name exactly one graph model.")
    trials = {}
    for setting, values in config.vary.items():
        value_type = type(vars(base_config)[setting])
        for value in values:
            if not isinstance(value, value_type | int):
                raise errors.InputError(
                    f"vary.{setting} contains {value!r}. Use values of type {value_type.__name__}."
                )
            changed = dataclasses.replace(base_config, **{setting: value_type(value)})
            trials[setting, value] = cross_validation.ModelSpec(name, changed, config.seed)
    if not trials:
        raise errors.InputError("vary is empty. List at least one value.")
    return trials


def run(config: settings.Config, directory: run_directory.RunDirectory) -> None:
    """Scores each value in `config.vary`, writes to `directory` and prints the table."""
    trials = _build_trials(config)
    data = data_loading.load_dataset(config)
    folds = cross_validation.make_folds(
        data, config.split, config.seed, settings.get_model_names(config)
    )
    results = {
        f"{setting}={value}": cross_validation.evaluate_trial(trial, data, folds, directory)
        for (setting, value), trial in trials.items()
    }
    scores = cross_validation.score_results(results, data)
    curves: dict[str, dict[Any, Any]] = {}
    for (setting, value), name in zip(trials, results, strict=True):
        scores[name]["validation"] = results[name].validation
        curves.setdefault(setting, {})[value] = scores[name]
    predictions = score_tables.build_prediction_table(results, data)
    outputs.write_metrics(directory, data, {"split": config.split, "models": scores}, predictions)
    accuracy = pd.Series([result.validation["accuracy"] for result in results.values()])
    table = score_tables.build_score_table(scores)[["model", "accuracy", "commonest", "MAE"]]
    table["validation accuracy"] = accuracy.map("{:.1%}".format)
    basis = score_tables.describe_basis(data, config.split)
    parts = basis, hgrl_study_figures.plot_sensitivity(curves), table
    outputs.write_report(directory, f"{config.models}: one setting at a time", parts, summary=parts)
