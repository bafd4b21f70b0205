"""Cross-validation inside the training set: the first of the paper's two proposals."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from hgrl_jax.ensembles import settings, stages

_FOLD_COUNT = 3
# One pass of coordinate search, in this order.
CANDIDATES: dict[str, tuple[Any, ...]] = {
    "bandwidth": (0.5, 1.0, 2.0, 4.0),
    "cost": (0.25, 1.0, 4.0, 16.0),
    "alpha": (0.0, 1.0, 2.0, 4.0),
    "beta": (0.0, 1.0, 2.0, 4.0),
    "subset_size": (5, 7, 9, 13),
}


def tune_config(
    config: settings.Scaled, sets: stages.TrainingSets, state: stages.State, key: jax.Array
) -> settings.Scaled:
    """Returns the config with the highest cross-validated accuracy.

    A candidate replaces the current value only if it is strictly better. The folds are
    one array axis, and every candidate gets the same folds and random numbers.

    Args:
        config: the initial values.
        sets: one training set.
        state: the result of `stages.analyze_factors`, which uses no labels.
        key: seeds the factor subsets and the initial weights.
    """
    level = sets.level[0]
    is_held_out = stages.assign_folds(level, _FOLD_COUNT) == np.arange(_FOLD_COUNT)[:, None]
    if is_held_out.all(axis=1).any():
        return config
    folds = stages.TrainingSets(
        sets.factors.repeat(_FOLD_COUNT, 0), level * ~is_held_out, sets.num_levels
    )
    state = jax.tree.map(lambda values: np.asarray(values).repeat(_FOLD_COUNT, 0), state)

    @functools.cache
    def count_correct(candidate: settings.Scaled) -> int:
        trained = stages.train(
            candidate, folds, stages.choose_subsets(candidate, folds, state, key), key
        )
        return np.sum(is_held_out & (stages.predict(trained, folds.factors).level == level))

    for name, values in CANDIDATES.items():
        if name in dataclasses.asdict(config):
            candidates = [dataclasses.replace(config, **{name: value}) for value in values]
            config = max([config, *candidates], key=count_correct)
    return config
