"""The ridge solver that all linear models share. Imports no JAX."""

from typing import NamedTuple

import numpy as np


class RidgeFit(NamedTuple):
    """A linear model of `S` samples with `F` inputs.

    Attributes:
        weights: `[F]` the coefficient of each input.
        intercept: the constant term.
        fitted: `[S]` the model's value for each sample.
        leave_one_out: `[S]` the value for each sample of a model fitted to the other samples.
    """

    weights: np.ndarray
    intercept: float
    fitted: np.ndarray
    leave_one_out: np.ndarray


def compute_inverse_std(inputs: np.ndarray) -> np.ndarray:
    """Returns the `[F]` factors that standardise `[S, F]` `inputs`; 1 for a constant column."""
    std = inputs.std(axis=0)
    return 1 / np.where(std > 0, std, 1)


def fit_ridge(
    inputs: np.ndarray, targets: np.ndarray, column_scale: np.ndarray, penalty: np.ndarray | float
) -> RidgeFit:
    """Minimises the squared error plus `sum(penalty * (weights / column_scale)**2)`.

    Args:
        inputs: `[S, F]`.
        targets: `[S]`.
        column_scale: `[F]` the factor of each input before the penalty; 0 excludes the input.
        penalty: positive; a scalar or `[F]`. The intercept has no penalty.
    """
    mean, target_mean = inputs.mean(axis=0, dtype=float), targets.mean()
    design = (inputs - mean) * column_scale
    projection = np.linalg.solve(design.T @ design + penalty * np.eye(len(mean)), design.T)
    slopes = projection @ (targets - target_mean)
    fitted = design @ slopes + target_mean
    leverage = 1 / len(targets) + np.sum(design * projection.T, axis=1)
    leave_one_out = targets - (targets - fitted) / np.maximum(1 - leverage, 1e-9)
    weights = slopes * column_scale
    return RidgeFit(weights, target_mean - mean @ weights, fitted, leave_one_out)
