"""The model `pretrained`: a regression on the forecaster's two-minute forecast.

The label is first fitted as a line in the forecast density. A ridge regression on the
terms of dynamic density then explains the rest, as far as leave-one-out error supports it,
so a few dozen ratings suffice.
"""

import jax
import numpy as np

from hgrl_jax import columns, configs, density, errors, levels, minutes
from hgrl_jax.evaluation import calibration, decisions
from hgrl_jax.forecasting import correction
from hgrl_jax.models import base, least_squares, ridge

_REGRESSORS = ("forecast_dynamic_density", "forecast_aircraft")
_PENALTIES = np.geomspace(1, 1e5, 16)
# The logistic scale of the forecast's error at the middle level of en-route traffic.
_DEFAULT_SCALE = 3.0


def check_forecast(table: minutes.Minutes) -> None:
    """Raises `InputError` unless `table` has the forecast of each sector."""
    if any(name not in table.constants for name in _REGRESSORS):
        raise errors.InputError(
            "The pretrained model needs tracks and sectors; a snapshot table holds neither the "
            "outlines nor the distant traffic, and an interpolated trajectory depends on its "
            "future. Pass surveillance tracks, or their state table."
        )


def compute_expected_shares(table: minutes.Minutes) -> np.ndarray:
    """Returns `[R]` each aircraft's expected share of the forecast density in `table`."""
    return density.weight_terms(np.column_stack([table.rows[n] for n in columns.EXPECTED_TERMS]))


def _encode(config: configs.EmptyConfig, table: minutes.Minutes) -> np.ndarray:
    check_forecast(table)
    forecasts = [np.nan_to_num(table.constants[name]) for name in _REGRESSORS]
    entries = table.sum_by_minute(table.rows["entered"])
    return np.column_stack([*forecasts, entries, ridge.DEAD_RECKONING.encode(config, table)])


def _fit(
    _: configs.EmptyConfig, train: base.Samples, validation: base.Samples, key: jax.Array
) -> base.State:
    inputs = train.inputs[train.index]
    column_scale = least_squares.compute_inverse_std(inputs)
    # The forecast density, in column 0, has only the penalty that keeps the system regular.
    penalties = np.outer(_PENALTIES, np.arange(inputs.shape[1]) > 0) + 1e-6
    fit = min(
        (least_squares.fit_ridge(inputs, train.value, column_scale, row) for row in penalties),
        key=lambda fit: float(np.sum((train.value - fit.leave_one_out) ** 2)),
    )
    rule = decisions.fit_decision_rule(fit.fitted, train.value, train.cuts)
    return {"weights": fit.weights, "intercept": np.array(fit.intercept)} | rule


def make_default_state(cuts: np.ndarray) -> base.State:
    """Returns the state that predicts the forecast density unchanged, with thresholds `cuts`."""
    state = {"weights": np.ones(1), "intercept": np.array(0.0), "cuts": cuts}
    return state | {"scale": np.array(_DEFAULT_SCALE)}


def predict_forecast_load(table: minutes.Minutes) -> tuple[np.ndarray, calibration.Prediction]:
    """Returns the `[B]` forecast load in `table`, and the levels of the forecast's distribution."""
    load, variance = (
        np.nan_to_num(table.constants[f"forecast_{name}"]).astype(float)
        for name in ("load", "load_variance")
    )
    exceedance = correction.compute_exceedance(load[:, None], variance[:, None], levels.LOAD_CUTS)
    probabilities = np.abs(np.diff(exceedance, prepend=1, append=0))
    level = levels.assign_load_levels(load)
    return load, calibration.Prediction(
        probabilities, level, *calibration.select_range(probabilities, level)
    )


def _predict_values(
    _: configs.EmptyConfig, state: base.State, samples: base.Samples
) -> decisions.Regression:
    inputs = samples.inputs[samples.index, : len(state["weights"])]
    value = inputs @ state["weights"] + state["intercept"]
    return decisions.Regression(value, state["cuts"], float(state["scale"]))


MODEL = base.make_regression_model(_encode, _fit, _predict_values, needs_forecast=True)
