"""Fits and applies any factor model on plain arrays."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hgrl_jax import errors
from hgrl_jax.ensembles import settings, stages, tuning

MAX_LEVELS = 16
MAX_FACTORS = 256


def fit(
    config: settings.Scaled,
    factors: ArrayLike,
    level: ArrayLike,
    key: jax.Array,
    *,
    num_levels: int | None = None,
    unlabelled: ArrayLike | None = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
) -> stages.State:
    """Returns a trained model, as nested dicts of arrays.

    Args:
        config: an instance of a class in `settings`, which determines the model.
        factors: `[N, F]` finite values in any units.
        level: `[N]` integers from 1.
        key: seeds the factor subsets and the initial weights.
        num_levels: `C`; by default the maximum of `level`.
        unlabelled: `[U, F]` additional samples, used if `config.unlabelled` is positive.
        validation: factors and levels on which `bpnn` selects its iteration, instead
            of a fifth of the training samples. Other models ignore them.
    """
    factors = _validate_factors(factors)
    level = _validate_levels(level, len(factors), num_levels or MAX_LEVELS)
    if not len(level):
        raise errors.InputError("factors has no training samples. Pass at least one row.")
    unlabelled = _validate_factors(
        factors[:0] if unlabelled is None else unlabelled, factors.shape[1]
    )
    state = stages.analyze_factors(config, factors[None], unlabelled[None])
    sets = stages.TrainingSets(factors[None], level[None], int(max(num_levels or level.max(), 2)))
    if validation is not None and config.uses_validation:
        sets = _append_validation(sets, *validation)
    if config.tune:
        config = tuning.tune_config(config, sets, state, key)
    state = stages.train(config, sets, stages.choose_subsets(config, sets, state, key), key)
    return jax.tree.map(lambda values: np.asarray(values)[0], state)


def predict(state: stages.State, factors: ArrayLike) -> stages.Prediction:
    """Returns `[S]` levels, `[S, C]` probabilities and `[S, M]` votes for `[S, F]` `factors`.

    It also works under `jit`, where `factors` cannot be checked and are scaled in float32.
    """
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((state, factors))):
        return stages.predict_traced(state, jnp.asarray(factors))
    factors = _validate_factors(factors, len(state["offset"]))
    batched_state = jax.tree.map(lambda values: np.asarray(values)[None], state)
    return stages.Prediction._make(
        output[0] for output in stages.predict(batched_state, factors[None])
    )


def _append_validation(
    sets: stages.TrainingSets, factors: ArrayLike, level: ArrayLike
) -> stages.TrainingSets:
    _, count, width = sets.factors.shape
    factors = _validate_factors(factors, width)
    level = _validate_levels(level, len(factors), sets.num_levels)
    if not len(level):
        return sets
    return stages.TrainingSets(
        np.concatenate([sets.factors, factors[None]], axis=1),
        np.concatenate([sets.level, level[None]], axis=1),
        sets.num_levels,
        is_validation=np.arange(count + len(level))[None] >= count,
    )


def _validate_factors(factors: ArrayLike, width: int | None = None) -> np.ndarray:
    factors = np.asarray(factors, float)
    if factors.ndim != 2 or not 0 < factors.shape[1] <= MAX_FACTORS:
        raise errors.InputError(
            f"factors has shape {factors.shape}. Pass one row per sample and "
            f"1 to {MAX_FACTORS} columns."
        )
    if width not in (None, factors.shape[1]):
        raise errors.InputError(
            f"factors has {factors.shape[1]} columns. Pass the {width} columns used in training."
        )
    if not np.isfinite(factors).all():
        row, column = np.argwhere(~np.isfinite(factors))[0]
        raise errors.InputError(
            f"factors[{row}, {column}] is {factors[row, column]}. Pass finite numbers."
        )
    return factors


def _validate_levels(level: ArrayLike, count: int, num_levels: int) -> np.ndarray:
    level = np.asarray(level, float)
    if num_levels > MAX_LEVELS:
        raise errors.InputError(f"num_levels={num_levels} must be at most {MAX_LEVELS}.")
    if level.shape != (count,):
        raise errors.InputError(
            f"level has shape {level.shape}. Pass one level for each of {count} rows."
        )
    if len(invalid := np.flatnonzero(~np.isin(level, np.arange(1, num_levels + 1)))):
        raise errors.InputError(
            f"level[{invalid[0]}] is {level[invalid[0]]:g}. Pass integers from 1 to {num_levels}."
        )
    return level.astype(int)
