"""Turns a predicted value into levels: the model's own, or those of the common scale. No JAX."""

from typing import NamedTuple

import numpy as np

from hgrl_jax import levels
from hgrl_jax.evaluation import calibration

_BIN_COUNT = 512
# Adjacent thresholds keep this fraction of the gap between their cuts, so that every level
# has some probability.
_MIN_GAP_FRACTION = 0.2


class Regression(NamedTuple):
    """The output of a model that predicts a value.

    Attributes:
        value: `[S]` predictions.
        thresholds: `[C - 1]` the predictions at which the level changes.
        scale: the scale of the label's logistic distribution around `value`.
        shares: `[R]` each aircraft's part of `value`, if the model is a sum over aircraft.
    """

    value: np.ndarray
    thresholds: np.ndarray
    scale: float
    shares: np.ndarray | None = None

    @property
    def probabilities(self) -> np.ndarray:
        """`[S, C]` uncalibrated probabilities of the model's own levels."""
        return calibration.compute_ordered_logit(self.value, self.thresholds, self.scale)


def fit_thresholds(fitted: np.ndarray, value: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Returns `[C - 1]` thresholds on `[S]` `fitted` that minimise the error in levels.

    A regression predicts a mean, and in a quiet sector the mean lies well above the most likely
    label, so the `cuts` of the label `value` cannot be applied to it. Each threshold minimises
    the samples on its wrong side, counted through a sigmoid that narrows as `S` grows.
    """
    bandwidth = max(float(np.std(value - fitted)), 1e-9) * len(value) ** (-1 / 3)
    quantiles = np.quantile(fitted, np.linspace(0, 1, _BIN_COUNT), method="nearest")
    centers = np.unique(quantiles)
    midpoints = (centers[1:] + centers[:-1]) / 2
    bin_index = np.searchsorted(midpoints, fitted)
    thresholds: list[float] = []
    for cut, gap in zip(cuts, np.diff(cuts, prepend=cuts[0]), strict=True):
        ends = centers[0] - 4 * bandwidth, centers[-1] + 4 * bandwidth
        candidates = np.r_[cut, ends, midpoints]
        excess = np.bincount(bin_index, np.where(value > cut, 1, -1), len(centers))
        loss = np.tanh((candidates[:, None] - centers) / bandwidth) @ excess / 2
        # Among candidates within half a sample of the best, the nearest to the cut wins.
        best = candidates[
            np.where(loss <= loss.min() + 0.5, abs(candidates - cut), np.inf).argmin()
        ]
        thresholds.append(max(best, thresholds[-1] + _MIN_GAP_FRACTION * gap) if gap else best)
    return np.array(thresholds)


def fit_decision_rule(
    fitted: np.ndarray, value: np.ndarray, cuts: np.ndarray
) -> dict[str, np.ndarray]:
    """Returns the state entries `cuts` (the thresholds) and `scale` of a `Regression`.

    The arguments are those of `fit_thresholds`.
    """
    thresholds = fit_thresholds(fitted, value, cuts)
    scale = calibration.fit_logit_scale(fitted, thresholds, levels.assign_levels(value, cuts))
    return {"cuts": thresholds, "scale": np.array(scale)}


def convert_to_load(
    regression: Regression, cuts: np.ndarray, temperature: float, overload_density: np.ndarray
) -> tuple[np.ndarray, calibration.Prediction]:
    """Returns the `[S]` median load of a predicted density, and its level on the common scale.

    Args:
        regression: predictions of the proxy.
        cuts: `[C - 1]` the label's values at the model's thresholds. Their differences from
            the thresholds turn a predicted mean into a median.
        temperature: the calibration of `regression.scale`.
        overload_density: `[S]` the density at a load of 1.
    """
    value, thresholds, scale, _ = regression
    median = np.maximum(value + np.interp(value, thresholds, cuts - thresholds), 0)
    # The error of a sum of rare events grows with the root of its size.
    scale = scale * temperature * np.sqrt((1 + median) / (1 + cuts.mean()))
    load = median / overload_density
    probabilities = calibration.compute_ordered_logit(
        load, levels.LOAD_CUTS, (scale / overload_density)[:, None]
    )
    level = levels.assign_load_levels(load)
    return load, calibration.Prediction(
        probabilities, level, *calibration.select_range(probabilities, level)
    )
