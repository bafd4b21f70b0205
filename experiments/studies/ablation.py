"""Ablation of `hgrl`: changes one setting at a time and averages over seeds."""

import ast
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from experiments.datasets import dataset
from experiments.runner import (
    cross_validation,
    data_loading,
    outputs,
    run_directory,
    score_tables,
    settings,
)
from hgrl_jax import configs, errors, models, units
from hgrl_jax.evaluation import metrics, splits

# Maps a row title to a model name and its config.
Variants = dict[str, tuple[str, Any]]

_MODEL = "hgrl"


def get_model_variants(config: settings.Config) -> Variants:
    """Returns a variant for `hgrl` and for each other model of `config`."""
    names = dict.fromkeys([_MODEL, *settings.get_model_names(config)])
    return {name: (name, settings.get_model_config(config, name)) for name in names}


def _average_scores(
    results: list[cross_validation.CrossValidationResult],
    reference_errors: np.ndarray,
    data: dataset.Dataset,
    divide_hour: int,
) -> dict[str, Any]:
    """Returns means over seeds. `reference_errors` are the `[S]` errors of unmodified `hgrl`."""
    mean_errors = np.mean([result.errors for result in results], axis=0)
    time_s, block = data.minutes.time_s[results[0].index], data.assign_blocks(results[0].index)
    is_early = time_s % units.SECONDS_PER_DAY < divide_hour * units.SECONDS_PER_HOUR
    parts = {"mae_early": mean_errors[is_early], "mae_late": mean_errors[~is_early]}
    return {
        "accuracy": np.mean([result.errors == 0 for result in results]),
        "commonest_share": metrics.compute_commonest_share(results[0].truth),
        "blocks": len(np.unique(block)),
        "mae": mean_errors.mean(),
        **{name: part.mean() for name, part in parts.items() if 0 < len(part) < len(mean_errors)},
        "mae_by_seed": [result.errors.mean() for result in results],
        "mae_difference": metrics.compute_paired_difference(mean_errors, reference_errors, block),
    }


def _build_table(scores: dict[str, Any], divide_hour: int) -> pd.DataFrame:
    titles = {"mae_early": f"before {divide_hour}:00", "mae_late": f"from {divide_hour}:00"}
    template = "{mean:+.3f} ({interval[0]:+.3f} to {interval[1]:+.3f})"
    return pd.DataFrame(
        {"model": name, "accuracy": f"{score['accuracy']:.1%}"}
        | {"commonest": f"{score['commonest_share']:.1%}", "MAE": f"{score['mae']:.3f}"}
        | {title: f"{score[key]:.3f}" for key, title in titles.items() if key in score}
        | {f"MAE less {_MODEL}'s": template.format(**score["mae_difference"])}
        for name, score in scores.items()
    )


def compare_variants(
    variants: Variants,
    data: dataset.Dataset,
    get_folds: Callable[[int], list[splits.Fold]],
    config: settings.Config,
    directory: run_directory.RunDirectory,
    *notes: str,
) -> None:
    """Writes and prints the scores of `variants` on `data`, after `notes`.

    `get_folds(seed)` must return the same test minutes for every seed of `config`.
    """
    configs.check_range(config, "seeds", 1, 100)
    results = {}
    for title, variant in variants.items():
        if models.get(variant[0]).needs_forecast and not data.minutes.has_forecast:
            continue
        cross_validation.log_progress(title)
        seeds = range(config.seed, config.seed + config.seeds)
        jobs = [(cross_validation.ModelSpec(*variant, seed), get_folds(seed)) for seed in seeds]
        cross_validation.train_folds(jobs, data, directory)
        results[title] = [
            cross_validation.evaluate_trial(trial, data, folds, directory) for trial, folds in jobs
        ]
    reference_errors = np.mean([result.errors for result in results[_MODEL]], axis=0)
    scores = {
        title: _average_scores(seed_results, reference_errors, data, config.divide_hour)
        for title, seed_results in results.items()
    }
    outputs.write_metrics(
        directory, data, {"split": config.split, "notes": notes, "models": scores}
    )
    parts = (
        score_tables.describe_basis(data, config.split),
        *notes,
        f"Means of {config.seeds} seeds; paired 95% intervals from "
        f"{scores[_MODEL]['blocks']} blocks of time.",
        _build_table(scores, config.divide_hour),
    )
    outputs.write_report(directory, "Variants of hgrl", parts, summary=parts)


def run(config: settings.Config, directory: run_directory.RunDirectory) -> None:
    """Compares `hgrl` with the other models and with each of `config.changes`."""
    variants = get_model_variants(config)
    for change in filter(None, config.changes.split(",")):
        key, _, text = change.strip().partition("=")
        try:
            value = text if key == "without" else ast.literal_eval(text)
            changed = dataclasses.replace(variants[_MODEL][1], **{key: value})
        except (SyntaxError, TypeError, ValueError) as error:
            raise errors.InputError(f"changes has {change!r}: {error}") from None
        variants[change] = _MODEL, changed
    data = data_loading.load_dataset(config)
    folds = cross_validation.make_folds(
        data, config.split, config.seed, settings.get_model_names(config)
    )
    compare_variants(variants, data, lambda _: folds, config, directory)
