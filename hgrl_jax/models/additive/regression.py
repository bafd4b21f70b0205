"""The last step of `hgrl`: a linear map from its networks' summaries to the label.

A summary is `[S, M, K]`, for `S` minutes and `M` members. Its columns are a member's
estimate of the proxy, the count inside, and sums over the aircraft inside.
Imports no JAX.
"""

import numpy as np

from hgrl_jax.evaluation import decisions
from hgrl_jax.models import least_squares

Readout = dict[str, np.ndarray]

# Prior variances of the rating explained by each part of a summary. A few dozen ratings
# are too few to estimate them.
_ESTIMATE_VARIANCE, _COUNT_VARIANCE, _SUMS_VARIANCE = 0.2, 1.0, 1.2
_RIDGE_PENALTY = 6.0
_MAX_GAIN = 1.5


def _build_readout(
    weights: np.ndarray,
    intercept: float,
    fitted: np.ndarray,
    value: np.ndarray,
    cuts: np.ndarray,
) -> Readout:
    rule = decisions.fit_decision_rule(fitted, value, cuts)
    return {"weights": weights, "intercept": np.asarray(intercept, float)} | rule


def fit_linear_readout(summary: np.ndarray, value: np.ndarray, cuts: np.ndarray) -> Readout:
    """Fits a line from the members' mean estimate in `summary` to the `[S]` `value`.

    The networks predict a shrunken mean. The slope undoes the shrinkage, and the intercept
    zeroes the median residual, which minimises the absolute error. `cuts` divide the levels.
    """
    estimate = summary[..., 0].mean(axis=1, dtype=float)
    centered = estimate - estimate.mean()
    slope = centered @ value / max(centered @ centered, 1e-9)
    intercept = np.median(value - slope * estimate)
    weights = np.zeros(summary.shape[1:])
    weights[:, 0] = slope / len(weights)
    return _build_readout(weights, intercept, slope * estimate + intercept, value, cuts)


def fit_ridge_readout(
    summary: np.ndarray, value: np.ndarray, cuts: np.ndarray, reference: np.ndarray
) -> Readout:
    """Fits a ridge regression to `[S]` ratings.

    Args:
        summary: `[S, M, K]` the summaries of the rated minutes.
        value: `[S]` the rating of each minute.
        cuts: `[C - 1]` the thresholds between the levels.
        reference: summaries of minutes, rated or not, by which columns are standardised.
    """
    member_count, column_count = summary.shape[1:]
    std = reference.std(axis=0, dtype=float)
    # The floor avoids amplifying a rarely active unit.
    std[:, 2:] = np.maximum(std[:, 2:], np.median(std) / 4)
    variance = np.r_[
        _ESTIMATE_VARIANCE,
        _COUNT_VARIANCE,
        np.full(column_count - 2, _SUMS_VARIANCE / (column_count - 2)),
    ]
    column_scale = np.sqrt(variance / member_count) / np.where(std > 1e-6, std, np.inf)
    inputs = summary.reshape(len(value), -1)
    fit = least_squares.fit_ridge(inputs, value, column_scale.ravel(), _RIDGE_PENALTY)
    # Regression shrinks towards the middle levels, so rescale to the ratings' deviation.
    gain = min(value.std() / max(fit.fitted.std(), 1e-9), _MAX_GAIN)
    weights = gain * fit.weights.reshape(column_scale.shape)
    offset = (1 - gain) * value.mean()
    intercept, leave_one_out = offset + gain * fit.intercept, offset + gain * fit.leave_one_out
    return _build_readout(weights, intercept, leave_one_out, value, cuts)


def predict_values(readout: Readout, summary: np.ndarray) -> decisions.Regression:
    """Applies `readout` to `summary`."""
    value = np.tensordot(summary, readout["weights"], 2) + readout["intercept"]
    return decisions.Regression(value, readout["cuts"], float(readout["scale"]))
