"""Compares models that are trained on a small number of synthetic ratings.

The synthetic rater scores the current workload. Unlike the proxy, it is noisy, has no
two-minute horizon, and uses other conditions and weights.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments.datasets import dataset
from experiments.runner import cross_validation, data_loading, run_directory, settings
from experiments.studies import ablation
from hgrl_jax import configs, levels, minutes
from hgrl_jax.evaluation import splits
from hgrl_jax.graphs import geometry

# The rater's noise, as a fraction of the workload's standard deviation.
_RELATIVE_NOISE = 0.25
_NO_PRETRAINING_VARIANTS: dict[str, dict[str, Any]] = {
    "hgrl, from nothing": {"without": "proxy", "forecast": False},
    "hgrl, untrained networks": {"learning_rate": 1e-12, "steps": 1},
}


@jax.jit
def compute_workload(padded: minutes.Padded) -> jax.Array:
    """Returns `[B]` sums over the aircraft in `padded` of 1 plus points for each task."""
    pair = geometry.compute_pairs(minutes.get_aircraft(padded))
    is_near = (geometry.compute_range_squared_nm2(pair) < 20**2) & (jnp.abs(pair.dz_ft) < 2500)
    has_closing_pair = jnp.any(
        pair.mask & is_near & (geometry.compute_closure_nm_kt(pair) > 0), axis=-1
    )
    is_changing_level = jnp.abs(padded["vertical_rate_fpm"]) > 500
    is_handover = padded["entered"] | (padded["exit_s"] < 60)
    points = 1 + 3 * is_changing_level + 2 * has_closing_pair + is_handover
    return jnp.sum(points, axis=-1, where=padded["mask"])


def make_rated_dataset(data: dataset.Dataset) -> dataset.Dataset:
    """Returns `data` with each label replaced by a synthetic rating."""
    workload = data.minutes.inside().map_minutes(compute_workload).astype(float)
    workload += np.random.default_rng(0).normal(0, _RELATIVE_NOISE * workload.std(), len(workload))
    level = levels.assign_levels(workload, levels.quantile_cuts(workload, data.num_levels))
    value = np.where(data.labeled, level, np.nan)
    return dataclasses.replace(data, name=f"{data.name}-rated", value=value, labels="ratings")


def sample_fold_ratings(fold: splits.Fold, rating_count: int, seed: int) -> splits.Fold:
    """Returns `fold` with `rating_count` training labels sampled by `seed`, and no validation."""
    train = np.sort(np.random.default_rng(seed).permutation(fold.train)[:rating_count])
    unrated = np.union1d(np.setdiff1d(fold.train, train), fold.unlabelled)
    return splits.Fold(train, fold.validation[:0], fold.test, unrated)


def run(config: settings.Config, directory: run_directory.RunDirectory) -> None:
    """Scores each model of `config` and writes to `directory`. Each seed resamples the ratings."""
    configs.check_range(config, "ratings", 3)
    variants = ablation.get_model_variants(config)
    for title, overrides in _NO_PRETRAINING_VARIANTS.items():
        variants[title] = "hgrl", dataclasses.replace(variants["hgrl"][1], **overrides)
    data = make_rated_dataset(data_loading.load_dataset(config))
    folds = cross_validation.make_folds(
        data, config.split, config.seed, settings.get_model_names(config)
    )
    min_train_size = min(config.ratings, *(len(fold.train) for fold in folds))
    ablation.compare_variants(
        variants,
        data,
        lambda seed: [sample_fold_ratings(fold, config.ratings, seed) for fold in folds],
        config,
        directory,
        f"The ratings are synthetic, and each fold trains on at least {min_train_size}.",
    )
