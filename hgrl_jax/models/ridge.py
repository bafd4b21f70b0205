"""The two frozen baselines: ridge regressions of the unbinned value on a few counts."""

import jax
import numpy as np

from hgrl_jax import configs, density, minutes
from hgrl_jax.evaluation import decisions
from hgrl_jax.models import base, least_squares

ALPHA = 1.0


def _encode_count(_: configs.EmptyConfig, table: minutes.Minutes) -> np.ndarray:
    return table.inside().counts[:, None]


def _encode_dead_reckoning(_: configs.EmptyConfig, table: minutes.Minutes) -> np.ndarray:
    """Returns `[B, 16]` the terms of dynamic density, now and two minutes ahead."""
    kernels = density.compute_present_terms, density.compute_extrapolated_terms
    return np.hstack([table.sum_by_minute(table.map_rows(kernel)) for kernel in kernels])


def _fit(
    _: configs.EmptyConfig,
    train: base.Samples,
    validation: base.Samples,
    key: jax.Array,
) -> base.State:
    inputs = train.inputs[train.index]
    fit = least_squares.fit_ridge(
        inputs, train.value, least_squares.compute_inverse_std(inputs), ALPHA
    )
    rule = decisions.fit_decision_rule(fit.fitted, train.value, train.cuts)
    return {"weights": fit.weights, "intercept": np.array(fit.intercept)} | rule


def _predict_values(
    _: configs.EmptyConfig, state: base.State, samples: base.Samples
) -> decisions.Regression:
    value = samples.inputs[samples.index] @ state["weights"] + state["intercept"]
    return decisions.Regression(value, state["cuts"], float(state["scale"]))


COUNT = base.make_regression_model(_encode_count, _fit, _predict_values)
DEAD_RECKONING = base.make_regression_model(_encode_dead_reckoning, _fit, _predict_values)
